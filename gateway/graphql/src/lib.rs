//! The GraphQL API.
//!
//! This crate is an adapter: a resolver converts its arguments, calls [`gridscope_service`], and converts the result.
//! The doc comments on types, fields and resolvers are the descriptions in the schema.

mod access;
mod advice;
mod agents;
mod allocation;
mod annotations;
mod anomalies;
mod attempt;
mod board;
mod budgets;
mod cluster;
mod context;
mod errors;
mod execute;
mod filter;
mod findings;
mod freshness;
mod groups;
mod holds;
mod incidents;
mod job;
mod limits;
mod logs;
mod mutation;
mod nodes;
mod notices;
mod notifications;
mod paging;
mod query;
mod queue;
mod report_types;
mod scalars;
mod search;
mod series;
mod sites;
mod sort;
mod task;
mod task_parts;
mod timeline;
mod unset_variables;
mod usage;
mod why;

pub use async_graphql::{Request, Response, Variables};

pub use self::execute::{error_response, execute, schema_text};
