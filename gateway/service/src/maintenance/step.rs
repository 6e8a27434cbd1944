//! The position and the result of one step of an operation.

use std::collections::BTreeMap;

use gridscope_schema::document::{Document, JobId};
use gridscope_store::{ExportPage, ExportPart, Result, Store};
use serde::{Deserialize, Serialize};

/// The position of an operation's next step. The default is the start of the operation.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StepCursor {
    /// An index into the operation's list of stages.
    stage: usize,
    /// The position within the stage, or `None` at the start of the stage.
    pub(super) after: Option<String>,
}

impl StepCursor {
    /// Returns the current stage. An index past the end stands for the last stage.
    pub(super) fn stage_in<Stage: Copy>(&self, stages: &[Stage]) -> Stage {
        stages[self.stage.min(stages.len() - 1)]
    }

    /// Returns the cursor of the next step, or `None` after the last stage. `after` is `None` if the stage is complete.
    pub(super) fn advance(&self, stage_count: usize, after: Option<String>) -> Option<StepCursor> {
        let stage = if after.is_some() { self.stage } else { self.stage + 1 };
        (stage < stage_count).then_some(StepCursor { stage, after })
    }
}

/// The result of one step.
#[derive(Default, Serialize, Deserialize)]
pub struct StepOutcome {
    /// The JSON Lines that an export has produced.
    pub lines: String,
    /// The counts, under the names that the commands print as JSON.
    pub counts: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    /// A message for each value that could not be read or fixed.
    pub problems: Vec<String>,
    /// The cursor of the next step, or `None` if the operation is complete.
    pub next: Option<StepCursor>,
}

impl StepOutcome {
    pub(super) fn add_count(&mut self, name: &str, amount: usize) {
        *self.counts.entry(name.into()).or_default() += amount as u64;
    }
}

/// Reads the next page of documents, and adds a problem to `outcome` for each damaged document.
pub(super) async fn read_documents(
    store: &dyn Store,
    after: Option<String>,
    outcome: &mut StepOutcome,
) -> Result<ExportPage> {
    let page = store.export(ExportPart::Jobs, after).await?;
    for (id, problem) in &page.damaged {
        outcome.problems.push(format!("the job {} is damaged: {problem}", id.to_hex()));
    }
    Ok(page)
}

/// Returns the number of documents that count as jobs.
pub(super) fn count_jobs(documents: &[(JobId, Document)]) -> usize {
    documents.iter().filter(|(_, document)| document.counts_as_job()).count()
}

pub(super) fn ids_of(documents: &[(JobId, Document)]) -> Vec<JobId> {
    documents.iter().map(|(id, _)| *id).collect()
}
