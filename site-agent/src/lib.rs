//! The site agent: all code that knows a scheduler or a node.
//!
//! [`sources`] read schedulers, nodes and saved files, and produce [`gridscope_schema::facts`]. [`forward`] spools
//! the facts and sends them to the gateway. [`settings`] describes `agent.toml`.
//!
//! `forward` depends on the other two modules, and `settings` depends on `sources`.

pub mod forward;
pub mod settings;
pub mod sources;
