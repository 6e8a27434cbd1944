//! A task at a glance: what stops most of its jobs, and when it may finish. Neither reads more than one job.

use gridscope_insight::Finding;
use gridscope_insight::forecast::TaskPace;
use gridscope_runtime::format::{counted, duration};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, Table};
use gridscope_store::group_type;
use gridscope_store::query::{Aggregation, Filter, Sort};

use super::task::Task;
use crate::Result;
use crate::diagnosis::why;
use crate::query::QueryContext;

/// The most common exit code or hold among a task's failed and held jobs.
pub struct MainCause {
    /// The explanation of the latest such job.
    pub example: Finding,
    pub is_held: bool,
    pub jobs: u64,
}

/// When a task's last job may end, if the task keeps the slots that it has. Held jobs are left out.
pub struct Estimate {
    pub at: UnixSeconds,
    /// The numbers behind the estimate, in a sentence.
    pub grounds: String,
}

/// The jobs with one exit code or one cause of a hold.
struct Stopped {
    rows: Filter,
    jobs: u64,
}

/// Returns the largest group of `rows` by some fields. Of equally large groups, it returns the first.
async fn largest_group(context: &QueryContext, rows: Filter, by: &[Field]) -> Result<Option<Stopped>> {
    let buckets = context.buckets(Aggregation::new(rows.clone(), by, &[])).await?;
    let largest = buckets.iter().rev().max_by_key(|bucket| bucket.count);
    Ok(largest.map(|bucket| Stopped { rows: rows.and(Filter::in_group(by, &bucket.key)), jobs: bucket.count }))
}

group_type! {
    struct RunTimes<'a> {
        by { state: State = State }
        metrics {
            mean_seconds: Option<f64> = Mean(WallSeconds),
            p95_seconds: Option<f64> = Percentile(WallSeconds, 95),
            mean_start: Option<f64> = Mean(Started),
            last_start: Option<f64> = Max(Started),
        }
    }
}

impl Task {
    /// Returns the most common cause among the task's failed and held jobs, or `None` if no job is failed or held.
    pub async fn main_cause(&self, context: &QueryContext) -> Result<Option<MainCause>> {
        let jobs = self.rows().and(Filter::flag(Field::IsLast)).and(Filter::has_role(Role::Probe).negated());
        let mut failed = None;
        if self.jobs.get(State::Failed) + self.jobs.get(State::Retrying) > 0 {
            let rows = jobs
                .clone()
                .and(Filter::in_table(Table::Attempts))
                .and(Filter::in_states([State::Failed, State::Retrying]));
            failed = largest_group(context, rows, &[Field::ExitCode, Field::Signal, Field::ErrorTemplate]).await?;
        }
        let mut held = None;
        if self.jobs.get(State::Held) > 0 {
            let rows = jobs.and(Filter::in_table(Table::Holds)).and(Filter::flag(Field::IsActiveHold));
            held = largest_group(context, rows, &[Field::HoldCode, Field::HoldSubcode, Field::HoldMeaning]).await?;
        }
        let is_held = held.as_ref().map(|held| held.jobs) > failed.as_ref().map(|failed| failed.jobs);
        let Some(Stopped { rows, jobs }) = (if is_held { held } else { failed }) else { return Ok(None) };
        let Some(latest) = context.first_attempt(rows, &[Sort::descending(Field::Updated)]).await? else {
            return Ok(None);
        };
        Ok(why::own_finding(context, &latest).await?.map(|example| MainCause { example, is_held, jobs }))
    }

    /// Estimates when the task will finish. Returns `None` if no job is running, or too little is known.
    pub async fn estimate(&self, context: &QueryContext) -> Result<Option<Estimate>> {
        if self.is_stale || self.jobs.get(State::Running) == 0 {
            return Ok(None);
        }
        let rows = self
            .rows()
            .and(Filter::in_table(Table::Attempts))
            .and(Filter::flag(Field::IsLast))
            .and(Filter::has_role(Role::Work));
        let by_state = context.aggregate(RunTimes::query(rows)).await?;
        Ok(self.estimate_from(&by_state.to_vec(), context.now))
    }

    fn estimate_from(&self, by_state: &[RunTimes], now: UnixSeconds) -> Option<Estimate> {
        let succeeded = by_state.iter().find(|times| times.state == State::Succeeded)?;
        let running = by_state.iter().find(|times| times.state == State::Running)?;
        let queued: u64 =
            [State::Pending, State::Retrying, State::Evicted].map(|state| self.jobs.get(state)).iter().sum();
        let pace = TaskPace {
            succeeded: succeeded.count,
            mean_seconds: succeeded.mean_seconds?,
            p95_seconds: succeeded.p95_seconds?,
            running: running.count,
            mean_age_seconds: now as f64 - running.mean_start?,
            min_age_seconds: now as f64 - running.last_start?,
            waiting: queued + self.progress.unsubmitted,
        };
        let grounds = format!(
            "{} took {} on average; {} running and {} waiting",
            counted(pace.succeeded, "job"),
            duration(pace.mean_seconds as i64),
            pace.running,
            pace.waiting
        );
        Some(Estimate { at: now + pace.seconds_left()?, grounds })
    }
}
