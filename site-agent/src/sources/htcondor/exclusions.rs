//! Applies the `exclude` setting, which keeps some jobs from being reported.

use std::collections::BTreeSet;

use classad::{Ad, Context, Expr, Value};

use super::facts::identity::{JobNumber, QueueId};

/// Evaluates the `exclude` expression for a job. Returns whether the job is excluded, or `None` if that is undefined.
///
/// A job for which the evaluation fails is excluded.
pub fn evaluate_exclude(expression: &Expr, ad: &Ad) -> Option<bool> {
    match Context::new(ad).evaluate(expression) {
        Ok(Value::Undefined) => None,
        Ok(Value::Error) | Err(_) => Some(true),
        Ok(value) => Some(value.is_true()),
    }
}

/// The record of what `exclude` has done so far.
#[derive(Default)]
pub(super) struct Exclusions {
    /// The ids of the excluded jobs in the queue, and of their clusters. A queue snapshot must not list these ids.
    pub queued_ids: BTreeSet<QueueId>,
    checked_ads: u64,
    excluded_ads: u64,
    undefined_ads: u64,
    has_logged: bool,
}

impl Exclusions {
    /// Returns whether a job is excluded, and records the result.
    pub fn check(&mut self, expression: &Expr, ad: &Ad, number: JobNumber, is_queued: bool) -> bool {
        let result = evaluate_exclude(expression, ad);
        let is_excluded = result == Some(true);
        self.checked_ads += 1;
        self.excluded_ads += u64::from(is_excluded);
        self.undefined_ads += u64::from(result.is_none());
        if is_queued {
            for id in number.queue_ids() {
                if is_excluded {
                    self.queued_ids.insert(id);
                } else {
                    self.queued_ids.remove(&id);
                }
            }
        }
        is_excluded
    }

    /// Logs the counts, once. A misspelt attribute name is undefined, and would otherwise silently exclude nothing.
    pub fn log_summary_once(&mut self) {
        if self.checked_ads == 0 || self.has_logged {
            return;
        }
        self.has_logged = true;
        let ads = self.checked_ads;
        if self.undefined_ads == ads {
            tracing::warn!(ads, "`exclude` was undefined for every ad so far, and left none out: is a name misspelt?");
        } else {
            tracing::info!(ads, left_out = self.excluded_ads, undefined = self.undefined_ads, "applied `exclude`");
        }
    }
}
