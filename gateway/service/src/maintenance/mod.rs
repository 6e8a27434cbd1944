//! Operations on the whole store, for the data folder's owner: export, restore, expiry, erasure, renaming and checking.
//!
//! An operation runs in short steps, so that ingest continues meanwhile. Repeating a step does no harm.

mod check;
mod daily_expiry;
mod erasure;
mod expiry;
mod export;
mod operation;
mod pending_erasures;
mod rename;
mod restore;
mod retention;
mod step;
pub mod withdrawals;

pub use self::daily_expiry::expire_daily;
pub use self::export::EXPORT_FORMAT;
pub use self::operation::{Operation, run_step};
pub use self::rename::RenameRequest;
pub use self::retention::{Cutoffs, RetentionSettings};
pub use self::step::{StepCursor, StepOutcome};
