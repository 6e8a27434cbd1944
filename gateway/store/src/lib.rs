//! The store's interface, its query types, and the embedded engine.
//!
//! A store has three parts, each with a small trait: jobs, series and records. [`Store`] is all of them together.
//! Jobs are written as facts, and read as rows. Every read of rows takes the caller's [`scope::Scope`].

pub mod damage;
pub mod deletion_log;
pub mod embedded;
mod error;
pub mod export;
pub mod group_commit;
pub mod groups;
pub mod heartbeats;
pub mod indexes;
mod jobs;
pub mod migration;
pub mod pilots;
pub mod query;
mod record_table;
pub mod records;
pub mod renames;
pub mod scope;
mod series;
mod snapshot;
mod store;
pub mod summaries;
pub mod table;
pub mod usage;
pub mod validation;

pub use self::error::{Result, StoreError, blocking};
pub use self::export::{ExportPage, ExportPart};
pub use self::heartbeats::SchedulerStatus;
pub use self::jobs::{CAPACITY_STEP_SECONDS, Edit, JobQueries, JobStore, Receipt, RowScan, merge_documents};
pub use self::record_table::{RecordStore, RecordTable};
pub use self::series::{Change, SeriesPage, SeriesStore, Step, key_after};
pub use self::snapshot::IndexSnapshot;
pub use self::store::{DiskSpace, IntegrityReport, Store, await_index};
