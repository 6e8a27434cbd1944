//! What the gateway does, with no HTTP and no GraphQL.
//!
//! A [`Gateway`] owns the store and the parts that work on it. Writes go through [`ingest`]. A read gets a
//! [`query::QueryContext`], which carries the caller's scope, and passes it to the function for its use, such as
//! [`tasks::list`] or [`usage::report`]. Results are plain structs.

pub mod access;
pub mod address;
pub mod agents;
pub mod annotations;
mod background;
pub mod budgets;
pub mod diagnosis;
mod erased;
mod error;
pub mod freshness;
mod gateway;
pub mod incidents;
pub mod ingest;
pub mod jobs;
mod known_names;
pub mod maintenance;
pub mod metadata;
pub mod metrics;
pub mod node_metrics;
pub mod notifications;
pub mod query;
pub mod remarks;
pub mod reports;
pub mod rules;
pub mod series;
pub mod sites;
mod summaries;
pub mod tasks;
pub mod usage;
pub mod watch;

pub use self::error::{Error, Result};
pub use self::gateway::{Gateway, GatewayOptions};

#[cfg(test)]
mod tests;
