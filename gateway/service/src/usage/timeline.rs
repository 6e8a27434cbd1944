//! The number of attempts in each state, at evenly spaced moments.

use std::ops::Range;

use gridscope_insight::timeline::Moments;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::start_of_hour;
use gridscope_store::group_type;
use gridscope_store::query::Filter;

use super::coverage::SchedulerRows;
use crate::Result;
use crate::jobs::JobFilter;
use crate::query::{AnonymousQueries, CallerScope, QueryContext};

/// The counts at one moment. The GraphQL type `Moment` describes each.
#[derive(Debug, PartialEq)]
pub struct Moment {
    pub at: UnixSeconds,
    pub running: i64,
    pub pending: i64,
    pub held: i64,
    pub retrying: i64,
    pub stale_running: i64,
    pub stale_queued: i64,
    pub succeeded: i64,
    pub failed: i64,
    pub cancelled: i64,
    pub unknown: i64,
}

/// The rows that a timeline counts. A waiting job has no site yet, so a site's timeline selects its queue separately.
pub(crate) struct TimelineRows {
    /// What counts as running or ended.
    pub placed: Filter,
    /// What counts as pending or held.
    pub queued: Filter,
}

/// For each moment, the number of rows that have started and not yet ended.
struct SpanCounts {
    current: Vec<i64>,
    /// The rows that had not ended when their scheduler stopped reporting. They are not in `current`.
    stale: Vec<i64>,
}

group_type! {
    struct FirstTimes<'a> {
        metrics { wait: Option<i64> = Min(WaitStart), run: Option<i64> = Min(RunStart) }
    }
}

struct Counter<'a> {
    queries: &'a AnonymousQueries<'a>,
    moments: Moments,
}

impl Counter<'_> {
    /// Counts the rows whose time in `field` is before each moment.
    async fn before(&self, rows: &Filter, field: Field) -> Result<Vec<i64>> {
        let rows = rows.clone().and(Filter::Between(field, i64::MIN, self.moments.last() - 1));
        let bins = self.queries.histogram(rows, field, self.moments.step).await?;
        Ok(self.moments.cumulative(bins.into_iter().map(|bin| (bin.start, bin.count))))
    }

    /// Counts, for each moment, the rows whose `start` time has passed and whose `end` time has not.
    async fn during(&self, rows: Filter, start: Field, end: Field) -> Result<SpanCounts> {
        let context = self.queries.context();
        let ended_earlier = Filter::Between(end, i64::MIN, self.moments.first() - 1);
        let rows = rows.and(Filter::Exists(start)).and(ended_earlier.negated());
        // This follows from the other conditions, but lets the store skip the older rows without reading them.
        let rows = rows.and(Filter::active_since(self.moments.first()));
        let started = self.before(&rows, start).await?;
        let ended = self.before(&rows, end).await?;

        let mut stale = vec![0; started.len()];
        let open = self.queries.aggregate(SchedulerRows::query(rows.and(Filter::Exists(end).negated()))).await?;
        for group in open.iter().filter(|group| context.is_stale(group.origin, group.scheduler)) {
            let first_stale = self.moments.first_stale(context.last_reported(group.origin, group.scheduler));
            for count in &mut stale[first_stale..] {
                *count += group.count as i64;
            }
        }
        let current = (0..stale.len()).map(|index| (started[index] - ended[index] - stale[index]).max(0)).collect();
        Ok(SpanCounts { current, stale })
    }

    /// Subtracts the pilots among `rows` from `running`, at the moments in whose hour their site had payloads.
    async fn subtract_covered_pilots(&self, rows: Filter, running: &mut [i64]) -> Result<()> {
        let range = self.moments.first() - 1..self.moments.last();
        for pilots in self.queries.covered_pilots(rows.clone(), &range).await? {
            let counts = self.during(rows.clone().and(pilots.rows), Field::RunStart, Field::RunEnd).await?;
            for ((running, count), moment) in running.iter_mut().zip(counts.current).zip(self.moments.times()) {
                if pilots.hours.contains(&start_of_hour(moment - 1)) {
                    *running -= count;
                }
            }
        }
        Ok(())
    }

    /// Counts the `jobs` that have ended in this state since the first moment.
    async fn ended_as(&self, jobs: &Filter, state: State) -> Result<Vec<i64>> {
        // CRAB cuts its probe jobs off on purpose, so only their successes count.
        let counts = Filter::Any(vec![Filter::has_role(Role::Probe).negated(), Filter::in_states([State::Succeeded])]);
        self.before(&jobs.clone().and(Filter::in_states([state])).and(counts), Field::Until).await
    }

    /// Returns the time of the first stored attempt, kept between the first moment and the last.
    async fn first_known(&self) -> Result<UnixSeconds> {
        let groups = self.queries.aggregate(FirstTimes::query(Filter::in_table(Table::Attempts))).await?;
        let first_times = groups.iter().flat_map(|first| [first.wait, first.run]).flatten();
        Ok(first_times.fold(self.moments.last(), i64::min).max(self.moments.first()))
    }
}

/// Whether a filter selects only pilots, or only some tasks or jobs. Such a timeline counts its pilots in full.
fn selects_one_level(filter: &Filter) -> bool {
    match filter {
        Filter::All(parts) => parts.iter().any(selects_one_level),
        Filter::Any(parts) => !parts.is_empty() && parts.iter().all(selects_one_level),
        Filter::Is(Field::Task | Field::TaskId | Field::JobId, _) => true,
        other => *other == Filter::has_role(Role::Pilot),
    }
}

/// Returns the timeline of the matching jobs that the caller may see.
pub async fn of_jobs(context: &QueryContext, filter: &JobFilter, range: Range<UnixSeconds>) -> Result<Vec<Moment>> {
    let rows = TimelineRows { placed: filter.selection(), queued: filter.selection() };
    count(&context.scoped(CallerScope::Visible).anonymous(), rows, range).await
}

pub(crate) async fn count(
    queries: &AnonymousQueries<'_>,
    rows: TimelineRows,
    range: Range<UnixSeconds>,
) -> Result<Vec<Moment>> {
    let context = queries.context();
    if range.is_empty() {
        return Err("`since` must be before `until`".into());
    }
    let range = range.start..range.end.min(context.now + 1);
    if range.is_empty() {
        return Ok(Vec::new());
    }
    let counter = Counter { queries, moments: Moments::within(range) };
    let moments = &counter.moments;
    let is_one_level = selects_one_level(&rows.placed);
    let placed = rows.placed.and(Filter::in_table(Table::Attempts));
    let queued = rows.queued.clone().and(Filter::in_table(Table::Attempts));
    let holds = rows.queued.and(Filter::in_table(Table::Holds));

    let mut running = counter.during(placed.clone(), Field::RunStart, Field::RunEnd).await?;
    let mut counted = Filter::EVERYTHING;
    if !is_one_level {
        counter.subtract_covered_pilots(placed.clone(), &mut running.current).await?;
        counted = context.counted_attempts(&(moments.first()..moments.last())).await?;
    }
    let waiting = counter.during(queued.clone(), Field::WaitStart, Field::WaitEnd).await?;
    let held = counter.during(holds.clone(), Field::HoldTime, Field::Until).await?;
    let held_waiting =
        counter.during(holds.and(Filter::flag(Field::IsIdleHold)), Field::HoldTime, Field::Until).await?;
    let between_attempts = counter.during(queued.clone(), Field::PreviousEnd, Field::WaitStart).await?;
    let undecided =
        queued.and(Filter::flag(Field::IsLast)).and(Filter::in_states([State::Retrying, State::Transferring]));
    let undecided = counter.before(&undecided, Field::RunEnd).await?;

    let ended = placed.and(counted).and(Filter::flag(Field::IsLast)).and(Filter::Between(
        Field::Until,
        moments.first(),
        i64::MAX,
    ));
    let succeeded = counter.ended_as(&ended, State::Succeeded).await?;
    let failed = counter.ended_as(&ended, State::Failed).await?;
    let cancelled = counter.ended_as(&ended, State::Cancelled).await?;
    let unknown = counter.ended_as(&ended, State::Unknown).await?;

    let moment = |(index, at): (usize, &UnixSeconds)| Moment {
        at: *at,
        running: running.current[index],
        pending: (waiting.current[index] - held_waiting.current[index]).max(0),
        held: held.current[index],
        retrying: between_attempts.current[index] + undecided[index],
        stale_running: running.stale[index],
        stale_queued: waiting.stale[index] + held.stale[index] - held_waiting.stale[index],
        succeeded: succeeded[index],
        failed: failed[index],
        cancelled: cancelled[index],
        unknown: unknown[index],
    };
    // Moments before the first stored attempt are left out: their counts are unknown, not zero.
    let first_known = counter.first_known().await?;
    Ok(moments.times().iter().enumerate().filter(|(_, at)| **at + moments.step > first_known).map(moment).collect())
}
