//! Work on the whole store, for the data folder's owner: export, restore, expiry, erasure, renaming and the check.
//!
//! Each is done in short steps, so that ingest goes on beside it. Any step may be taken twice.

mod check;
mod erasure;
mod export;
mod pending;
mod rename;
mod restore;
mod retention;
pub mod withdrawals;

use std::collections::BTreeMap;

use gridscope_store::{ExportPage, ExportPart, Result, Store, damage};
use serde::{Deserialize, Serialize};

pub use self::export::FORMAT;
pub use self::rename::Request as RenameRequest;
pub use self::retention::{Cutoffs, Retention, retain};
use crate::gateway::Gateway;

#[derive(Clone, Serialize, Deserialize)]
pub enum Operation {
    /// Only a backup has tokens and subscriptions.
    Export {
        is_backup: bool,
    },
    /// Some lines of an export, of which the first has this number.
    Restore {
        lines: String,
        first_line: u64,
        with_tokens: bool,
    },
    Expire {
        cutoffs: Cutoffs,
        is_dry_run: bool,
    },
    /// Each name is a subject, or a [`gridscope_auth::account_name`]. With none, earlier erasures are repeated.
    Erase {
        names: Vec<String>,
        is_dry_run: bool,
    },
    /// With `None`, earlier renames are repeated.
    Rename(Option<RenameRequest>),
    Check,
}

/// Where an operation goes on. It begins at the default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    stage: usize,
    after: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    /// Of an export.
    pub lines: String,
    /// By the names that the commands print as JSON.
    pub counts: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    /// What could not be read or mended.
    pub problems: Vec<String>,
    /// `None` at the end.
    pub next: Option<Cursor>,
}

impl Outcome {
    fn count(&mut self, name: &str, more: usize) {
        *self.counts.entry(name.into()).or_default() += more as u64;
    }

    /// The next documents. Those that are damaged become problems.
    async fn documents(&mut self, store: &dyn Store, after: Option<String>) -> Result<ExportPage> {
        let page = store.export(ExportPart::Jobs, after).await?;
        let damaged = page.damaged.iter();
        self.problems.extend(damaged.map(|(id, problem)| format!("the job {} is damaged: {problem}", id.to_hex())));
        Ok(page)
    }
}

/// Takes one step.
pub async fn operate(gateway: &Gateway, operation: Operation, Cursor { stage, after }: Cursor) -> Result<Outcome> {
    let mut outcome = Outcome::default();
    let (stages, after) = match operation {
        Operation::Export { is_backup } => {
            (export::STAGES, export::step(gateway.store(), is_backup, stage, after, &mut outcome).await?)
        }
        Operation::Restore { lines, first_line, with_tokens } => {
            gateway.ingest.check_not_simulated()?;
            (1, restore::lines(gateway, &lines, first_line, with_tokens, after, &mut outcome).await?)
        }
        Operation::Expire { cutoffs, is_dry_run } => {
            if !is_dry_run {
                gateway.store().release_reserved_space().await?;
            }
            if !is_dry_run && stage == 0 && cutoffs.identities.is_some() {
                damage::drop_bytes(gateway.store()).await?;
            }
            (retention::STAGES, retention::step(gateway, cutoffs, is_dry_run, stage, after, &mut outcome).await?)
        }
        Operation::Erase { names, is_dry_run } => {
            if !is_dry_run && stage == 0 && after.is_none() {
                gateway.store().release_reserved_space().await?;
                damage::drop_bytes(gateway.store()).await?;
            }
            (erasure::STAGES, erasure::step(gateway, &names, is_dry_run, stage, after, &mut outcome).await?)
        }
        Operation::Rename(request) => {
            (rename::STAGES, rename::step(gateway, request.as_ref(), stage, after, &mut outcome).await?)
        }
        Operation::Check => (check::STAGES, check::step(gateway, stage, after, &mut outcome).await?),
    };
    let stage = if after.is_some() { stage } else { stage + 1 };
    outcome.next = (stage < stages).then_some(Cursor { stage, after });
    gateway.metadata.invalidate_deletions().await;
    gateway.metadata.invalidate_warnings().await;
    Ok(outcome)
}
