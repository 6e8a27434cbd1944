//! How much of a period has data.

use std::ops::Range;

use async_graphql::{Result, SimpleObject};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::field::Field;
use gridscope_store::query::{Aggregation, Filter, Metric};
use gridscope_store::scope::Scope;

use crate::reads::QueryContext;

/// A scheduler is known from its first job on record up to when it was last read. History that is missing in between
/// cannot be told from idleness.
#[derive(SimpleObject)]
pub struct Coverage {
    /// The mean over the schedulers of the share of the period, up to now, that each is known for.
    /// Null if the period has no beginning, or lies in the future.
    pub share: Option<f64>,
    /// The origins that are known for less than 99 % of it.
    pub partial: Vec<String>,
    /// The origin of each scheduler in that mean. Periods that differ in this cannot fairly be compared.
    origins: Vec<String>,
}

struct Source {
    origin: String,
    known: Range<UnixSeconds>,
    /// An agent reports it, so its silence is a gap. Imported files are not expected to go on.
    is_live: bool,
}

pub struct Sources {
    all: Vec<Source>,
    now: UnixSeconds,
}

impl Sources {
    /// The schedulers that have any attempt which `filter` picks, at any time.
    pub async fn behind(reads: &QueryContext, scope: &Scope, filter: Filter) -> Result<Sources> {
        let (names, attempts) = ([Field::Origin, Field::Scheduler], Filter::with_usage());
        let used = reads.aggregate_within(scope, Aggregation::new(filter.and(attempts.clone()), &names, &[])).await?;
        let dated = attempts.and(Filter::Between(Field::Begins, PLAUSIBLE_DATES.start, PLAUSIBLE_DATES.end));
        let extents = Aggregation::new(dated, &names, &[Metric::Min(Field::Begins), Metric::Max(Field::Updated)]);
        let extents = reads.aggregate_within(&Scope::everything(), extents).await?;
        let source = |bucket: &gridscope_store::query::Bucket| {
            let [origin, scheduler] = [0, 1].map(|part| bucket.text(part).unwrap_or_default().to_owned());
            let is_agents = |report: &gridscope_store::SchedulerStatus| {
                report.supplier.is_none() && report.origin == origin && report.heartbeat.scheduler == scheduler
            };
            let clock = reads.clocks.get(&(origin.clone(), scheduler.clone())).copied();
            let last = if reads.is_stale(&origin, &scheduler) {
                clock.unwrap_or(bucket.metrics[1]? as i64)
            } else {
                reads.now
            };
            Some(Source {
                is_live: reads.view.schedulers.iter().any(is_agents),
                known: bucket.metrics[0]? as i64..last,
                origin,
            })
        };
        let all = extents.iter().filter(|bucket| used.binary_search_by(|other| other.key.cmp(&bucket.key)).is_ok());
        Ok(Sources { all: all.filter_map(source).collect(), now: reads.now })
    }

    pub fn coverage(&self, period: &Range<UnixSeconds>) -> Coverage {
        let (start, end) = (period.start, period.end.min(self.now));
        if start == i64::MIN || start >= end {
            return Coverage { share: None, partial: Vec::new(), origins: Vec::new() };
        }
        let share = |source: &Source| {
            (source.known.end.min(end) - source.known.start.max(start)).max(0) as f64 / (end - start) as f64
        };
        let expected: Vec<&Source> =
            self.all.iter().filter(|it| share(it) > 0.0 || (it.is_live && it.known.start < end)).collect();
        let mut partial: Vec<String> =
            expected.iter().filter(|it| share(it) < 0.99).map(|it| it.origin.clone()).collect();
        partial.dedup();
        Coverage {
            share: Some(expected.iter().map(|it| share(it)).sum::<f64>() / expected.len().max(1) as f64 + 0.0),
            partial,
            origins: expected.iter().map(|it| it.origin.clone()).collect(),
        }
    }
}
