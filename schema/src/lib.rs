//! What agents and the gateway agree on. No I/O.
//!
//! Agents send [`facts`]. The gateway [`merge`]s each job's facts into one [`document`], from which [`derive`]
//! computes [`attempt`]s. Stores index each attempt's [`field`]s.

pub mod attempt;
pub mod batch;
pub mod catalogue;
pub mod derive;
pub mod document;
pub mod facts;
pub mod field;
pub mod hostlist;
pub mod merge;
pub mod metrics;
pub mod remains;
pub mod series;
pub mod time;
pub mod wire;

/// Seconds since 1970, UTC.
pub type UnixSeconds = i64;
