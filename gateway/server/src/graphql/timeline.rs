//! How many attempts were in each state, moment by moment: those that had entered it, less those that had left.

use std::ops::Range;

use async_graphql::{Result, SimpleObject};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::start_of_hour;
use gridscope_store::pilots;
use gridscope_store::pilots::Pilots;
use gridscope_store::query::{Aggregation, Dimension, Filter, Metric};
use gridscope_store::scope::Scope;

use super::filter::state_filter;
use super::scalars::Time;
use crate::reads::QueryContext;

const MAX_MOMENTS: i64 = 200;
const STEPS: [i64; 14] = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 86_400];

/// Counts at one moment. They are exact for it, and say nothing of the time between two moments.
#[derive(SimpleObject)]
pub struct Moment {
    /// When.
    at: Time,
    /// On a machine.
    running: i64,
    /// Waiting for a slot.
    pending: i64,
    /// Held, as far as the holds' times are known.
    held: i64,
    /// Off their machine, and waiting for their workflow to judge or to retry them.
    retrying: i64,
    /// Running when their scheduler was last heard from, before this moment.
    stale_running: i64,
    /// Pending or held then.
    stale_queued: i64,
    /// Jobs whose last attempt had succeeded since the first moment.
    succeeded: i64,
    /// Jobs whose last attempt had failed since then.
    failed: i64,
    /// Jobs that had been removed since then.
    cancelled: i64,
    /// Jobs that had left since then with an unknown outcome.
    unknown: i64,
}

struct Counter<'a> {
    reads: &'a QueryContext,
    scope: &'a Scope,
    step: i64,
    moments: Vec<UnixSeconds>,
}

impl Counter<'_> {
    /// For each moment, the rows whose `field` lies before it.
    async fn before(&self, rows: &Filter, field: Field) -> Result<Vec<i64>> {
        let last = self.moments.last().map_or(0, |last| last - 1);
        let filter = rows.clone().and(Filter::Between(field, i64::MIN, last));
        let request =
            Aggregation { filter, group_by: vec![Dimension::Histogram(field, self.step)], metrics: Vec::new() };
        let buckets = self.reads.aggregate_within(self.scope, request).await?;
        let (mut buckets, mut sum) = (buckets.iter().peekable(), 0);
        let count = |moment: &UnixSeconds| {
            while let Some(bucket) = buckets.next_if(|bucket| bucket.number(0) < Some(*moment)) {
                sum += bucket.count as i64;
            }
            sum
        };
        Ok(self.moments.iter().map(count).collect())
    }

    /// Subtracts from `running` the pilots among `rows`, at the moments in whose hour their site had payloads.
    async fn take_out_pilots(&self, rows: Filter, running: &mut [i64]) -> Result<()> {
        let Counter { reads, moments, .. } = self;
        let range = moments[0] - 1..moments[moments.len() - 1];
        for pilots in Pilots::find(*reads, self.scope, rows.clone(), &range, &reads.clocks).await? {
            let mut hours = pilots.payload_hours(*reads, &range, &reads.clocks).await?;
            if reads.has_payloads_now(&pilots).await? {
                hours.push(start_of_hour(reads.now));
            }
            if hours.is_empty() {
                continue;
            }
            let [counts, _] = self.during(rows.clone().and(pilots.rows()), Field::RunStart, Field::RunEnd).await?;
            for ((running, count), moment) in running.iter_mut().zip(counts).zip(moments) {
                if hours.contains(&start_of_hour(moment - 1)) {
                    *running -= count;
                }
            }
        }
        Ok(())
    }

    /// The time of the first record, or the first moment if that is later. At the latest it is `until`.
    async fn first_known(&self, until: UnixSeconds) -> Result<UnixSeconds> {
        let (attempts, fields) = (Filter::in_table(Table::Attempts), [Field::WaitStart, Field::RunStart]);
        let earlier = Filter::Any(fields.map(|field| Filter::Between(field, i64::MIN, self.moments[0])).into());
        let earlier = Aggregation::new(attempts.clone().and(earlier), &[], &[]);
        if self.reads.aggregate_within(self.scope, earlier).await?.iter().any(|all| all.count > 0) {
            return Ok(self.moments[0]);
        }
        let firsts =
            self.reads.aggregate_within(self.scope, Aggregation::new(attempts, &[], &fields.map(Metric::Min))).await?;
        Ok(firsts.iter().flat_map(|bucket| bucket.metrics.iter().flatten()).fold(until, |min, at| min.min(*at as i64)))
    }

    /// For each moment, the rows that lasted from `start` to `end`, apart from those of a silent scheduler.
    /// Then those.
    async fn during(&self, rows: Filter, start: Field, end: Field) -> Result<[Vec<i64>; 2]> {
        let rows = rows.and(Filter::Known(start)).and(Filter::Between(end, i64::MIN, self.moments[0] - 1).negated());
        let (began, ended) = (self.before(&rows, start).await?, self.before(&rows, end).await?);
        let open = Aggregation::new(rows.and(Filter::Known(end).negated()), &[Field::Origin, Field::Scheduler], &[]);
        let mut stale = vec![0; self.moments.len()];
        for bucket in self.reads.aggregate_within(self.scope, open).await?.iter() {
            let names: (String, String) = [0, 1].map(|part| bucket.text(part).unwrap_or_default().to_owned()).into();
            if self.reads.is_stale(&names.0, &names.1) {
                let known_until = self.reads.clocks.get(&names).map_or(self.moments.len() - 1, |clock| {
                    self.moments.partition_point(|at| *at <= clock + self.step)
                });
                stale[known_until..].iter_mut().for_each(|count| *count += bucket.count as i64);
            }
        }
        Ok([(0..stale.len()).map(|at| (began[at] - ended[at] - stale[at]).max(0)).collect(), stale])
    }
}

/// Whether the filter asks for pilots alone, or for one task or job, which is then shown whole.
fn picks_one_level(filter: &Filter) -> bool {
    match filter {
        Filter::All(parts) => parts.iter().any(picks_one_level),
        Filter::Any(parts) => !parts.is_empty() && parts.iter().all(picks_one_level),
        Filter::Is(Field::Task | Field::TaskId | Field::JobId, _) => true,
        other => *other == pilots::is_pilot(),
    }
}

/// `placed` picks what counts as running or ended, and `queued` what counts as pending or held.
pub async fn moments(
    reads: &QueryContext,
    scope: &Scope,
    placed: Filter,
    queued: Filter,
    range: Range<UnixSeconds>,
) -> Result<Vec<Moment>> {
    let (since, until) = (range.start, range.end.min(reads.now + 1));
    if range.is_empty() {
        return Err("`since` must be before `until`".into());
    }
    if since >= until {
        return Ok(Vec::new());
    }
    let least = (until - since) / MAX_MOMENTS + 1;
    let step = STEPS.into_iter().find(|step| *step >= least).unwrap_or((least / 86_400 + 1) * 86_400);
    let mut moments: Vec<_> =
        (since.div_euclid(step)..).map(|number| number * step).take_while(|at| *at < until).collect();
    moments.push(until);
    let counter = Counter { reads, scope, step, moments };

    let attempts = |rows: &Filter| rows.clone().and(Filter::in_table(Table::Attempts));
    let holds = queued.clone().and(Filter::in_table(Table::Holds));
    let [mut running, stale_running] = counter.during(attempts(&placed), Field::RunStart, Field::RunEnd).await?;
    let mut level = Filter::EVERYTHING;
    if !picks_one_level(&placed) {
        counter.take_out_pilots(attempts(&placed), &mut running).await?;
        level = reads.counted_attempts(&(counter.moments[0]..until)).await?;
    }
    let [waiting, stale_waiting] = counter.during(attempts(&queued), Field::WaitStart, Field::WaitEnd).await?;
    let [held, stale_held] = counter.during(holds.clone(), Field::HoldTime, Field::Until).await?;
    let [held_idle, stale_held_idle] =
        counter.during(holds.and(Filter::flag(Field::IsIdleHold)), Field::HoldTime, Field::Until).await?;
    let [retried, _] = counter.during(attempts(&queued), Field::PreviousEnd, Field::WaitStart).await?;
    let undecided =
        attempts(&queued).and(Filter::flag(Field::IsLast)).and(state_filter([State::Retrying, State::Transferring]));
    let undecided = counter.before(&undecided, Field::RunEnd).await?;
    let mut ended = Vec::new();
    let jobs = attempts(&placed).and(level).and(Filter::flag(Field::IsLast)).and(Filter::Between(
        Field::Until,
        counter.moments[0],
        i64::MAX,
    ));
    for state in [State::Succeeded, State::Failed, State::Cancelled, State::Unknown] {
        // CRAB cuts its probes off on purpose.
        let counts = Filter::Any(vec![Filter::is(Field::Role, "probe").negated(), state_filter([State::Succeeded])]);
        ended.push(counter.before(&jobs.clone().and(state_filter([state])).and(counts), Field::Until).await?);
    }
    let moment = |(at, time): (usize, &UnixSeconds)| Moment {
        at: Time(*time),
        running: running[at],
        pending: (waiting[at] - held_idle[at]).max(0),
        held: held[at],
        retrying: retried[at] + undecided[at],
        stale_running: stale_running[at],
        stale_queued: stale_waiting[at] + stale_held[at] - stale_held_idle[at],
        succeeded: ended[0][at],
        failed: ended[1][at],
        cancelled: ended[2][at],
        unknown: ended[3][at],
    };
    // Before the first record nothing is known, which is not the same as nothing having run.
    let first = counter.first_known(until).await?;
    Ok(counter.moments.iter().enumerate().filter(|(_, at)| **at + step > first).map(moment).collect())
}
