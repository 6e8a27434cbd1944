//! HTCondor: from a schedd's files and commands to facts.
//!
//! Sources ([`queue_log`], [`history`], [`crate::sources::commands`]) produce ads. An [`Intake`] turns each into [`facts`], and shows
//! the idle ones to the [`matching`] against [`slots`]. [`monitor`] keeps all that going, and [`own_jobs`] does it once.

mod attributes;
mod checkpoint;
pub mod discover;
pub(crate) mod exclusions;
mod facts;
mod history;
mod intake;
mod integrity;
mod matching;
pub mod monitor;
pub mod own_jobs;
pub(crate) mod queue_log;
mod slot_watch;
mod slots;

pub(crate) use facts::Source;
pub(crate) use intake::Intake;
pub(crate) use slots::is_slot;
