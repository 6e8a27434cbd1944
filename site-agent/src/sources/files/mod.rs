//! Imports saved scheduler files, and detects the format of each file.
//!
//! [`find`] lists the files, and [`read`] turns them into facts.

mod adstash;
mod cluster_cockpit;
mod detection;
mod event_logs;
mod import;
pub mod input;
mod unreadable;
mod walk;

pub use self::event_logs::is_event_log;
pub use self::import::{ImportSettings, ImportSummary, read};
pub use self::walk::{InputFile, find};
