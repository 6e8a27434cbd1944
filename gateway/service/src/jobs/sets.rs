//! Counts jobs by submission and by workflow step, and follows the dependencies between Slurm jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gridscope_insight::StateCounts;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, Table};
use gridscope_store::group_type;
use gridscope_store::query::{Filter, PageRequest, Sort};

use crate::Result;
use crate::query::QueryContext;

/// The maximum number of jobs that are fetched as the other ends of some dependencies.
const MAX_RELATED_JOBS: usize = 500;

/// The jobs of one submission or of one workflow step.
pub struct JobSet {
    /// The submission's scheduler id, or the step's name.
    pub name: String,
    pub first_submitted: Option<UnixSeconds>,
    /// The jobs, by the state of their last attempt.
    pub jobs: StateCounts,
}

group_type! {
    struct InSubmission<'a> {
        by { name: Option<&'a str> = SubmissionId, state: State = State, role: Role = Role }
        metrics { first_submitted: Option<i64> = Min(Submitted) }
    }
}

group_type! {
    struct InStep<'a> {
        by { name: Option<&'a str> = Step, state: State = State, role: Role = Role }
        metrics { first_submitted: Option<i64> = Min(Submitted) }
    }
}

#[derive(Default)]
struct JobSets(BTreeMap<String, JobSet>);

impl JobSets {
    /// Returns the counts of the set `name`, and notes that one of its jobs was submitted at `submitted`.
    fn jobs_of(&mut self, name: &str, submitted: Option<UnixSeconds>) -> &mut StateCounts {
        let new_set = || JobSet { name: name.into(), first_submitted: submitted, jobs: StateCounts::default() };
        let set = self.0.entry(name.into()).or_insert_with(new_set);
        set.first_submitted = set.first_submitted.into_iter().chain(submitted).min();
        &mut set.jobs
    }
}

pub(crate) fn last_attempts(rows: Filter) -> Filter {
    rows.and(Filter::in_table(Table::Attempts)).and(Filter::flag(Field::IsLast))
}

/// Returns the submissions among `rows`, the latest first.
pub(crate) async fn submissions(context: &QueryContext, rows: Filter) -> Result<Vec<JobSet>> {
    let mut sets = JobSets::default();
    for group in context.aggregate(InSubmission::query(last_attempts(rows))).await?.iter() {
        let Some(name) = group.name else { continue };
        sets.jobs_of(name, group.first_submitted).add(group.state, group.role, group.count);
    }
    let mut sets: Vec<JobSet> = sets.0.into_values().collect();
    sets.sort_by_cached_key(|set| Reverse((set.first_submitted, set.name.parse::<u64>().ok())));
    Ok(sets)
}

/// Returns the last attempts of the Slurm jobs and arrays that `attempts` waited for.
pub(crate) async fn prerequisites(context: &QueryContext, attempts: &[Attempt]) -> Result<Vec<Attempt>> {
    let ids: BTreeSet<&str> = attempts.iter().flat_map(|attempt| &attempt.dependencies).map(String::as_str).collect();
    let Some(latest) = attempts.iter().max_by_key(|attempt| attempt.submitted).filter(|_| !ids.is_empty()) else {
        return Ok(Vec::new());
    };
    let id_fields = [Field::SubmissionId, Field::SchedulerId, Field::RawId];
    let named = Filter::Any(id_fields.map(|field| Filter::one_of(field, ids.iter().copied())).into());
    // A job that was submitted later only has the same id.
    let is_later = Filter::Between(Field::Submitted, latest.submitted.max(1) + 1, i64::MAX);
    let not_later = if latest.submitted > 0 { is_later.negated() } else { Filter::EVERYTHING };
    related_jobs(context, latest, named.and(not_later)).await
}

/// Returns some of the matching jobs at the scheduler of `attempt`, starting with the jobs that have failed.
pub(crate) async fn related_jobs(context: &QueryContext, attempt: &Attempt, rows: Filter) -> Result<Vec<Attempt>> {
    let rows = last_attempts(rows)
        .and(Filter::is(Field::Origin, attempt.origin.as_str()))
        .and(Filter::is(Field::Scheduler, attempt.scheduler.as_str()));
    let sort = [Sort::ascending(Field::Succeeded), Sort::descending(Field::Failed)];
    let page = context.page(PageRequest::first(rows, &sort, MAX_RELATED_JOBS)).await?;
    Ok(page.rows.into_iter().map(|row| row.attempt).collect())
}

/// Returns the workflow steps among `rows`, in the order in which they began.
pub(crate) async fn steps(context: &QueryContext, rows: Filter) -> Result<Vec<JobSet>> {
    let mut sets = JobSets::default();
    for group in context.aggregate(InStep::query(last_attempts(rows))).await?.iter() {
        let Some(name) = group.name else { continue };
        sets.jobs_of(name, group.first_submitted).add(group.state, group.role, group.count);
    }
    let mut sets: Vec<JobSet> = sets.0.into_values().collect();
    sets.sort_by_key(|set| set.first_submitted);
    Ok(sets)
}
