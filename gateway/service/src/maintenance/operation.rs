//! The list of operations, and the function that runs a step of any of them.

use gridscope_store::Result;
use serde::{Deserialize, Serialize};

use super::rename::RenameRequest;
use super::retention::Cutoffs;
use super::step::{StepCursor, StepOutcome};
use super::{check, erasure, expiry, export, rename, restore};
use crate::gateway::Gateway;

#[derive(Clone, Serialize, Deserialize)]
pub enum Operation {
    /// Writes the store as JSON Lines. Only a backup includes tokens and subscriptions.
    Export { is_backup: bool },
    /// Merges some lines of an export into the store. `first_line` is the line number of the first of `lines`.
    Restore { lines: String, first_line: u64, with_tokens: bool },
    /// Deletes the data that is older than the cutoffs.
    Expire { cutoffs: Cutoffs, is_dry_run: bool },
    /// Erases people. Each name is a subject or a [`gridscope_auth::account_name`]. With no names, the earlier erasures
    /// are repeated.
    Erase { names: Vec<String>, is_dry_run: bool },
    /// Renames an origin or a site. With `None`, the earlier renames are repeated.
    Rename(Option<RenameRequest>),
    /// Finds and removes damaged values, and repairs the index.
    Check,
}

/// Runs one step of an operation.
pub async fn run_step(gateway: &Gateway, operation: Operation, cursor: StepCursor) -> Result<StepOutcome> {
    let mut outcome = StepOutcome::default();
    outcome.next = match operation {
        Operation::Export { is_backup } => export::step(gateway.store(), is_backup, cursor, &mut outcome).await?,
        Operation::Restore { lines, first_line, with_tokens } => {
            restore::step(gateway, &lines, first_line, with_tokens, cursor, &mut outcome).await?
        }
        Operation::Expire { cutoffs, is_dry_run } => {
            expiry::step(gateway, cutoffs, is_dry_run, cursor, &mut outcome).await?
        }
        Operation::Erase { names, is_dry_run } => {
            erasure::step(gateway, &names, is_dry_run, cursor, &mut outcome).await?
        }
        Operation::Rename(request) => rename::step(gateway, request.as_ref(), cursor, &mut outcome).await?,
        Operation::Check => check::step(gateway, cursor, &mut outcome).await?,
    };
    gateway.metadata.invalidate_deletions().await;
    gateway.metadata.invalidate_warnings().await;
    Ok(outcome)
}
