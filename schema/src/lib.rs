//! The types and formats that agents and the gateway share. This crate does no I/O.
//!
//! Agents send [`facts`] about jobs. The gateway [`merge`]s each job's facts into one [`document`], from which
//! [`derive`] computes the job's [`attempt`]s. Stores index the [`field`]s of each attempt.

pub mod applications;
pub mod attempt;
pub mod batch;
pub mod catalogue;
pub mod derive;
pub mod document;
mod encoding;
pub mod facts;
pub mod field;
pub mod hostlist;
mod ids;
pub mod merge;
pub mod metrics;
mod plausibility;
pub mod queue;
pub mod series;
mod state;
pub mod time;
pub mod tombstone;
pub mod wire;

/// Seconds since 1970, UTC.
pub type UnixSeconds = i64;
