//! The errors that jobs wrote to their files: the texts that agents have forwarded, and the groups that a caller has found
//! by reading the files itself.

use std::collections::{BTreeSet, HashMap};

use gridscope_error_text::describe_variation;
use gridscope_insight::{Cause, ErrorSource};
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::catalogue::Blame;
use gridscope_schema::document::Document;
use gridscope_schema::facts::{ErrorSignature, ErrorText};
use gridscope_schema::merge::value;

use crate::Result;
use crate::query::QueryContext;

/// The number of causes whose errors are compared. Each further cause gets only its example's text.
const MAX_COMPARED_CAUSES: usize = 20;
/// The number of causes that get a text at all.
const MAX_CAUSES_WITH_TEXT: usize = 1000;

/// The errors that a caller has found in files that only the caller can read. They hold none of the files' text, and count
/// for one request.
#[derive(Default)]
pub struct CallerErrors {
    signatures: Vec<ErrorSignature>,
    /// The index of each attempt's signature, by the attempt's id.
    indexes: HashMap<String, usize>,
}

impl CallerErrors {
    pub fn add(&mut self, signature: ErrorSignature, attempt_ids: Vec<String>) {
        let index = self.signatures.len();
        self.signatures.push(signature);
        self.indexes.extend(attempt_ids.into_iter().map(|id| (id, index)));
    }

    /// Gives an attempt the error that the caller has found for it.
    pub(super) fn apply(&self, attempt: &mut Attempt) {
        if !self.indexes.is_empty()
            && let Some(index) = self.indexes.get(&attempt.id())
        {
            attempt.error = Some(self.signatures[*index].clone());
        }
    }
}

/// Gives an earlier attempt of a job the error of the job's `last` attempt, if both ended in the same way.
///
/// A retry usually overwrites its file, so the earlier attempt's own error is lost. The fault of a machine or a site says
/// nothing about the earlier attempt.
pub(super) fn inherit(earlier: &mut Attempt, last: &Attempt) {
    let Some(error) = &last.error else { return };
    let is_of_place = error.class.as_ref().is_some_and(|class| matches!(class.blame, Blame::Node | Blame::Site));
    let has_failed = matches!(earlier.state, State::Failed | State::Retrying);
    let has_same_end = (earlier.exit_code, earlier.signal) == (last.exit_code, last.signal);
    if earlier.error.is_none() && has_failed && has_same_end && !is_of_place {
        earlier.error = Some(error.clone());
    }
}

/// Returns the stored text of an attempt's error, if the caller may read it.
pub async fn text_of(context: &QueryContext, attempt: &Attempt) -> Result<Option<ErrorText>> {
    let Some(error) = attempt.error.as_ref().filter(|_| context.may_read_files_of(attempt)) else { return Ok(None) };
    let document = context.document_of(attempt).await?;
    Ok(document.and_then(|document| stored_text(&document, &ErrorSource::of(attempt), error.template)))
}

fn stored_text(document: &Document, source: &ErrorSource, template: u32) -> Option<ErrorText> {
    let submissions = document.submissions();
    let runs = submissions.entries().iter().flat_map(|(_, submission)| submission.runs.entries());
    let errors = runs.filter(|(start, _)| source.started.is_none_or(|started| started == *start));
    let error = errors.filter_map(|(_, run)| value(&run.error)).find(|error| error.signature.template == template)?;
    Some(error.text.clone())
}

/// Adds the stored texts to the causes, where the caller may read them.
pub(super) async fn add_texts(context: &QueryContext, causes: &mut [Cause]) -> Result<()> {
    let with_errors = causes.iter_mut().filter(|cause| cause.error.is_some()).take(MAX_CAUSES_WITH_TEXT);
    for (index, cause) in with_errors.enumerate() {
        if !context.may_read_files_of(&cause.attempt) {
            continue;
        }
        let Some(error) = &mut cause.error else { continue };
        let sources = &error.sources[..if index < MAX_COMPARED_CAUSES { error.sources.len() } else { 1 }];
        let ids: BTreeSet<&str> = sources.iter().map(|source| source.document_id.as_str()).collect();
        let documents = context.documents(ids).await?;
        let texts: Vec<ErrorText> = sources
            .iter()
            .filter_map(|source| stored_text(documents.get(&source.document_id)?, source, error.template))
            .collect();
        error.variation = describe_variation(&texts).map(|variation| match texts.len() as u64 {
            compared if compared < cause.jobs => format!("{variation}, in the first {compared} jobs"),
            _ => variation,
        });
        error.text = texts.into_iter().next();
    }
    Ok(())
}
