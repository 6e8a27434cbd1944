//! `/es`: the read-only part of Elasticsearch's search API that Grafana's data source uses.
//!
//! A request is parsed in full into this crate's types, which then query the store within the caller's scope. No
//! request is forwarded to a search cluster, because some queries reach past a filter that is added to them.
//!
//! `routes` dispatches a request to `search`. A search has a `query`, which selects `documents`, and returns their
//! `hits` and `aggregations`.

mod aggregations;
mod dates;
mod documents;
mod error;
mod hits;
mod indexes;
mod json;
mod multi_search;
mod pattern;
mod query;
mod routes;
mod search;

pub use self::error::EsError;
pub use self::routes::{EsRequest, respond};
