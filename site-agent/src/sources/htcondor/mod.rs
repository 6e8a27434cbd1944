//! Reads an HTCondor schedd's files and tools, and turns their ads into facts.
//!
//! Job ads come from the [`queue_log`], from [`history`] files and from tools such as `condor_q`. An [`Intake`] turns
//! each ad into [`facts`], and keeps the idle jobs for [`matching`] against the pool's [`slots`]. The [`monitor`] does
//! all this continuously, and [`own_jobs`] does it once for one account. The [`event_log`] module reads saved event
//! logs, which have no ads.

mod attributes;
mod checkpoint;
mod concurrency;
pub mod discover;
pub(crate) mod event_log;
pub(crate) mod exclusions;
mod facts;
mod history;
mod idle_jobs;
mod intake;
mod integrity;
mod matching;
pub mod monitor;
pub mod own_jobs;
mod projection;
pub(crate) mod queue_log;
mod queue_order;
mod slot_poller;
mod slots;

pub(crate) use facts::AdSource;
pub(crate) use intake::Intake;
pub(crate) use slots::is_slot;
