//! Node metrics in the store's series table. No scope applies here, so callers check who may see a host or a run.
//!
//! | Key | Value |
//! |---|---|
//! | `host SITE HOST` | a [`hosts::Host`]: the origins that report the host, its hardware and its latest samples |
//! | `hour SITE HOST START ORIGIN` | a [`gridscope_schema::series::HostHour`] of raw samples |
//! | `nodes ORIGIN SCHEDULER` | a scheduler's list of nodes, as a [`hosts::StoredNodeList`] |
//! | `run DOCUMENT START HOST` | an ended run's own samples on one host, which outlive the raw samples |
//! | `shared SITE HOST START ORIGIN` | the part of an hour that ended runs share: see [`shared`] |
//! | `overview DOCUMENT START` | the default charts of a large ended run's report: see [`overview`] |
//! | `running DOCUMENT START` | the figures of a large run that has not ended: see [`running`] |
//! | `measures DOCUMENT START` | the statistics of an ended run that rules need: see [`run_statistics`] |
//! | `imported IMPORT run DOCUMENT START HOST` | nothing: the key says that an import supplied this `run` value |
//! | `due host SITE HOST`, `due jobs SERIAL` | a dirty marker, which says which footprints need to be recomputed |

pub mod deletion;
mod dirty;
mod footprints;
pub mod hosts;
pub mod intake;
mod keys;
pub mod overview;
pub mod raw_ids;
mod recompute;
pub mod renaming;
pub mod restoring;
pub mod retention;
pub mod run_statistics;
pub mod running;
pub mod runs;
pub mod shared;
mod values;
mod write_buffer;

pub use self::footprints::Footprints;
