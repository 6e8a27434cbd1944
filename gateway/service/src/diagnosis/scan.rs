//! Reads attempts with their errors. A diagnosis goes through them twice: first for its evidence, and then for its causes.

use std::collections::HashMap;

use gridscope_schema::attempt::Attempt;
use gridscope_schema::document::{decode, encode};
use gridscope_schema::field::Field;
use gridscope_store::StoreError;
use gridscope_store::query::{Filter, Sort};

use super::errors::{CallerErrors, inherit};
use crate::Result;
use crate::query::QueryContext;

/// If the attempts take more than this, each pass reads them from the store.
const MAX_KEPT_BYTES: usize = 64 << 20;
const FORMAT: u8 = 0;

pub(super) struct AttemptScan<'a> {
    attempts: Filter,
    errors: &'a CallerErrors,
    /// The attempts of the first pass. They are encoded, which takes a fraction of the memory.
    kept: Option<Vec<Box<[u8]>>>,
}

impl<'a> AttemptScan<'a> {
    pub fn new(attempts: Filter, errors: &'a CallerErrors) -> Self {
        AttemptScan { attempts, errors, kept: None }
    }

    /// Visits the attempts, and keeps them for [`AttemptScan::last_pass`].
    pub async fn first_pass(&mut self, context: &QueryContext, mut visit: impl FnMut(&Attempt)) -> Result<()> {
        let mut kept = Vec::new();
        let mut kept_bytes = 0;
        let visit_and_keep = |attempt: &Attempt| {
            visit(attempt);
            if kept_bytes <= MAX_KEPT_BYTES {
                let bytes = Box::from(encode(FORMAT, attempt).as_slice());
                kept_bytes += size_of_val(&*bytes);
                kept.push(bytes);
            }
        };
        scan_jobs(context, self.attempts.clone(), self.errors, visit_and_keep).await?;
        self.kept = (kept_bytes <= MAX_KEPT_BYTES).then_some(kept);
        Ok(())
    }

    pub async fn last_pass(self, context: &QueryContext, mut visit: impl FnMut(&Attempt)) -> Result<()> {
        let Some(kept) = self.kept else { return scan_jobs(context, self.attempts, self.errors, visit).await };
        for bytes in kept {
            visit(&decode(FORMAT, &bytes).map_err(StoreError::from)?);
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}

/// Visits the matching attempts with their errors. The attempts of one job follow one another, oldest first.
async fn scan_jobs(
    context: &QueryContext,
    attempts: Filter,
    errors: &CallerErrors,
    mut visit: impl FnMut(&Attempt),
) -> Result<()> {
    // A resubmission is another job of the scheduler's, and does not follow the job that it tries again.
    let mut last_tries = HashMap::new();
    let keep_last_try = |mut attempt: Attempt| {
        errors.apply(&mut attempt);
        if attempt.error.is_some() {
            last_tries.insert(attempt.work_id().to_owned(), attempt);
        }
    };
    let linked = attempts.clone().and(Filter::flag(Field::IsLinked)).and(Filter::flag(Field::IsLast));
    context.scan(linked, &[], keep_last_try).await?;

    let mut job: Vec<Attempt> = Vec::new();
    let mut finish_job = |job: &mut Vec<Attempt>| {
        let Some((last, earlier)) = job.split_last_mut() else { return };
        if let Some(last_try) = last_tries.get(last.work_id()) {
            inherit(last, last_try);
        }
        for attempt in earlier {
            inherit(attempt, last);
        }
        job.drain(..).for_each(|attempt| visit(&attempt));
    };
    let add = |mut attempt: Attempt| {
        errors.apply(&mut attempt);
        if job.last().is_some_and(|previous| previous.job_id != attempt.job_id) {
            finish_job(&mut job);
        }
        job.push(attempt);
    };
    context.scan(attempts, &[Sort::ascending(Field::JobOrder)], add).await?;
    finish_job(&mut job);
    Ok(())
}
