//! Forwards what the [sources](crate::sources) read to a gateway.
//!
//! The `reader` and the node sampler fill the `outbox`, which applies the `privacy` settings and writes records to the
//! `spool`. On the way, `errors` adds the errors of failed runs, if the site allows that.
//!
//! The `sender` empties the outbox through the `gateway_client`. [`run`] starts all of these.
//!
//! Each module depends only on modules in the rows below its own:
//!
//! ```text
//! run, preview, doctor
//! reader, sender, relay, endpoints, sign_in
//! agent
//! outbox, configured_sources
//! spool
//! errors, privacy, restrictions, pending_status, gateway_client, health
//! ```

mod agent;
mod configured_sources;
pub mod doctor;
mod endpoints;
pub mod errors;
mod gateway_client;
mod health;
mod outbox;
mod pending_status;
pub mod preview;
mod privacy;
mod reader;
mod relay;
pub mod restrictions;
pub mod run;
mod sender;
pub mod sign_in;
mod spool;
