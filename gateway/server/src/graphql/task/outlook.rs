//! A task at a glance: what stops it, and when it may be done. Neither reads more than one of its jobs.

use async_graphql::{Result, SimpleObject};
use gridscope_insight::forecast::Pace;
use gridscope_runtime::format::{counted, duration};
use gridscope_schema::attempt::State;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Aggregation, Filter, Metric, PageRequest, Sort};

use super::Task;
use crate::graphql::filter::state_filter;
use crate::graphql::scalars::{Blame, Time};
use crate::graphql::why;
use crate::reads::QueryContext;

/// The commonest exit code or hold among the jobs that are failed or held.
#[derive(SimpleObject)]
pub struct MainCause {
    /// In plain words.
    meaning: String,
    /// Whose fault it is, going by the code alone.
    blame: Blame,
    /// Whether they are held, and not failed.
    held: bool,
    /// The exit code, or the hold's code.
    code: Option<i64>,
    /// How many jobs.
    jobs: u64,
}

/// It assumes that the task keeps the slots that it has, and leaves held jobs out.
#[derive(SimpleObject)]
pub struct Estimate {
    /// When the last job may end.
    at: Time,
    /// What that rests on, in a sentence.
    grounds: String,
}

pub async fn main_cause(reads: &QueryContext, task: &Task) -> Result<Option<MainCause>> {
    let jobs = task.rows().and(Filter::flag(Field::IsLast)).and(Filter::is(Field::Role, "probe").negated());
    let failed =
        jobs.clone().and(Filter::in_table(Table::Attempts)).and(state_filter([State::Failed, State::Retrying]));
    let held = jobs.and(Filter::in_table(Table::Holds)).and(Filter::flag(Field::IsActiveHold));
    let counts = &task.last_retry.0;
    let mut largest: Option<(u64, Filter)> = None;
    for (count, rows, key) in [
        (counts.get(State::Failed) + counts.get(State::Retrying), failed, [Field::ExitCode, Field::Signal]),
        (counts.get(State::Held), held, [Field::HoldCode, Field::HoldSubcode]),
    ] {
        if count == 0 {
            continue;
        }
        for bucket in reads.aggregate(Aggregation::new(rows.clone(), &key, &[])).await?.iter() {
            if largest.as_ref().is_none_or(|(most, _)| bucket.count > *most) {
                largest = Some((bucket.count, rows.clone().and(Filter::in_group(&key, &bucket.key))));
            }
        }
    }
    let Some((jobs, rows)) = largest else { return Ok(None) };
    let Some(row) = reads.page(PageRequest::first(rows, &[Sort::descending(Field::Updated)], 1)).await?.rows.pop()
    else {
        return Ok(None);
    };
    let finding = why::of_attempt(reads, &row.attempt).await?;
    Ok(finding.map(|it| MainCause {
        meaning: it.meaning,
        blame: it.blame.into(),
        held: row.table == Table::Holds,
        code: it.code,
        jobs,
    }))
}

pub async fn estimate(reads: &QueryContext, task: &Task) -> Result<Option<Estimate>> {
    let counts = &task.last_retry.0;
    if task.stale || counts.get(State::Running) == 0 {
        return Ok(None);
    }
    let rows = task
        .rows()
        .and(Filter::in_table(Table::Attempts))
        .and(Filter::flag(Field::IsLast))
        .and(Filter::is(Field::Role, "work"));
    let metrics = [
        Metric::Mean(Field::WallSeconds),
        Metric::Percentile(Field::WallSeconds, 95),
        Metric::Mean(Field::Started),
        Metric::Max(Field::Started),
    ];
    let buckets = reads.aggregate(Aggregation::new(rows, &[Field::State], &metrics)).await?;
    let of = |state: State| buckets.iter().find(|bucket| bucket.text(0) == Some(state.into()));
    let estimate = || {
        let (done, running) = (of(State::Succeeded)?, of(State::Running)?);
        let pace = Pace {
            succeeded: done.count,
            mean_seconds: done.metrics[0]?,
            p95_seconds: done.metrics[1]?,
            running: running.count,
            mean_age_seconds: reads.now as f64 - running.metrics[2]?,
            least_age_seconds: reads.now as f64 - running.metrics[3]?,
            waiting: [State::Pending, State::Retrying, State::Evicted]
                .map(|state| counts.get(state))
                .iter()
                .sum::<u64>()
                + task.unsubmitted,
        };
        let grounds = format!(
            "{} took {} on average; {} running and {} waiting",
            counted(pace.succeeded, "job"),
            duration(pace.mean_seconds as i64),
            pace.running,
            pace.waiting
        );
        Some(Estimate { at: Time(reads.now + pace.seconds_left()?), grounds })
    };
    Ok(estimate())
}
