//! `/es`: as much of Elasticsearch's search API as Grafana's data source uses, read only.
//!
//! A request is parsed whole into our own types, and those are put to the store under the caller's scope. Nothing is
//! forwarded, as a query with a filter added would still reach past it.

mod calendar;
mod condition;
mod formula;
mod hits;
mod hourly;
mod lucene;
mod measured;
mod members;
mod metrics;
mod pattern;
mod pipelines;
mod plan;
mod problem;
mod query;
mod routes;
mod search;
mod source;
mod tree;

pub use self::problem::Problem;
pub use self::routes::{EsRequest, respond};
