//! The site agent: all code that knows a scheduler or a node.
//!
//! [`sources`] read schedulers, nodes and saved files, and produce [`gridscope_schema::facts`]. [`forward`] spools
//! the facts and sends them to the gateway.

pub mod forward;
pub mod sources;
