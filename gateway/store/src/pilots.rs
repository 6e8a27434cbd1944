//! Which level of the grid a total counts. A pilot and the jobs inside it, its payloads, are the same cores.
//!
//! Payloads and ordinary jobs always count. A pilot counts only in the UTC hours in which no payload of its VO is on
//! record at its site. Those hours are found among everyone's jobs, so they depend on no range, filter or caller.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::{Field, pilot_hour};
use gridscope_schema::time::{HOUR, Watermarks, start_of_hour};

use crate::indexes::hourly;
use crate::query::{Aggregation, Bucket, Filter, Metric, UsageBucket, UsageRequest, UsageTotals, Values};
use crate::scope::Scope;
use crate::{Result, usage};

/// The two queries that the rule needs, from a store or through a cache.
#[async_trait]
pub trait Queries: Sync {
    async fn aggregate(&self, scope: &Scope, request: Aggregation) -> Result<Arc<Vec<Bucket>>>;
    async fn usage(&self, scope: &Scope, request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>>;
}

pub fn is_pilot() -> Filter {
    Filter::is(Field::Role, "pilot")
}

/// One origin's pilots of one VO at one site.
pub struct Pilots {
    pub origin: String,
    site: String,
    vo: Option<String>,
    /// The whole hours from the first pilot's start to the last one's end.
    extent: Range<UnixSeconds>,
}

impl Pilots {
    /// The groups that had pilots on machines within `range`, among the rows that `filter` picks.
    pub async fn find(
        queries: &impl Queries,
        scope: &Scope,
        filter: Filter,
        range: &Range<UnixSeconds>,
        clocks: &Watermarks,
    ) -> Result<Vec<Pilots>> {
        let rows =
            Filter::All(vec![is_pilot(), filter, Filter::with_usage(), hourly::counted(), usage::may_overlap(range)]);
        let metrics = [
            Metric::Min(Field::RunStart),
            Metric::Min(Field::FalseStart),
            Metric::Max(Field::RunEnd),
            Metric::Max(Field::FalseStart),
            Metric::Max(Field::FalseStartSeconds),
            Metric::Count(Field::IsOpen),
        ];
        let request = Aggregation::new(rows, &[Field::Origin, Field::Site, Field::Vo], &metrics);
        let group = |bucket: &Bucket| {
            let [run_start, false_start, run_end, last_false_start, false_seconds, open] =
                std::array::from_fn(|place| bucket.metrics[place].map(|value| value as i64));
            let first = run_start.into_iter().chain(false_start).min()?;
            let false_end = last_false_start.zip(false_seconds).map(|(start, seconds)| start + seconds);
            let clock = clocks.values().max().copied().filter(|_| open > Some(0));
            let last = run_end.max(false_end).max(clock)?;
            Some(Pilots {
                origin: bucket.text(0)?.into(),
                site: bucket.text(1)?.into(),
                vo: bucket.text(2).map(String::from),
                extent: start_of_hour(first.max(0))..start_of_hour(last) + HOUR,
            })
        };
        Ok(queries.aggregate(scope, request).await?.iter().filter_map(group).collect())
    }

    pub fn rows(&self) -> Filter {
        let key = [Some(self.origin.as_str()), Some(self.site.as_str()), self.vo.as_deref()];
        let values: Values = key.map(|part| part.map(Into::into)).into();
        Filter::in_group(&[Field::Origin, Field::Site, Field::Vo], &values).and(is_pilot())
    }

    /// A payload comes from another scheduler than the site's own. A pilot whose VO is unknown may hold any payload.
    pub fn payloads(&self) -> Filter {
        let is_theirs = match &self.vo {
            Some(vo) => Filter::is(Field::Vo, vo.as_str()),
            None => Filter::is(Field::Origin, self.origin.as_str()).negated(),
        };
        Filter::All(vec![
            Filter::is(Field::Site, self.site.as_str()),
            Filter::is(Field::Origin, self.site.as_str()).negated(),
            Filter::flag(Field::IsOnOwnMachines).negated(),
            is_pilot().negated(),
            is_theirs,
            hourly::counted(),
        ])
    }

    /// The starts of the hours with payloads, in rising order, as far as they overlap both `range` and these pilots.
    pub async fn payload_hours(
        &self,
        queries: &impl Queries,
        range: &Range<UnixSeconds>,
        clocks: &Watermarks,
    ) -> Result<Vec<UnixSeconds>> {
        let from = start_of_hour(range.start.max(self.extent.start));
        let to = start_of_hour(range.end.min(self.extent.end).saturating_sub(1)).saturating_add(HOUR);
        if from >= to {
            return Ok(Vec::new());
        }
        let request =
            UsageRequest { group_by: Vec::new(), ..hourly::usage_request(self.payloads(), from..to, clocks.clone()) };
        let buckets = queries.usage(&Scope::everything(), request).await?;
        Ok(buckets.iter().map(|bucket| from + HOUR * bucket.interval as i64).collect())
    }

    /// The ended pilots that were on their machines in any of these hours.
    pub fn ended_in(&self, hours: &[UnixSeconds]) -> impl Iterator<Item = Filter> {
        let name = |hour: &UnixSeconds| pilot_hour(&self.origin, &self.site, self.vo.as_deref(), *hour);
        hours.iter().map(move |hour| Filter::is(Field::PilotHours, name(hour)))
    }
}

/// As [`crate::Store::usage`], without the pilots' hours that their payloads stand for, and without impossible runs.
pub async fn counted_usage(
    queries: &impl Queries,
    scope: &Scope,
    mut request: UsageRequest,
) -> Result<Arc<Vec<UsageBucket>>> {
    request.filter = request.filter.and(hourly::counted());
    let mut covered = Vec::new();
    for pilots in Pilots::find(queries, scope, request.filter.clone(), &request.range, &request.clocks).await? {
        let hours = pilots.payload_hours(queries, &request.range, &request.clocks).await?;
        if !hours.is_empty() {
            covered.push((pilots, hours));
        }
    }
    if covered.is_empty() {
        return queries.usage(scope, request).await;
    }
    let mut totals: BTreeMap<(usize, Values), UsageTotals> = BTreeMap::new();
    let in_part = Filter::Any(covered.iter().map(|(pilots, _)| pilots.rows()).collect());
    let in_full = UsageRequest { filter: request.filter.clone().and(in_part.negated()), ..request.clone() };
    for bucket in queries.usage(scope, in_full).await?.iter() {
        totals.insert((bucket.interval, bucket.key.clone()), bucket.usage);
    }
    for (pilots, hours) in covered {
        let cuts = cuts(&request, &hours);
        let filter = request.filter.clone().and(pilots.rows());
        let pieces = queries.usage(scope, UsageRequest { filter, boundaries: cuts.clone(), ..request.clone() }).await?;
        for piece in pieces.iter() {
            let start = piece.interval.checked_sub(1).map_or(request.range.start, |before| cuts[before]);
            if hours.binary_search(&start_of_hour(start)).is_err() {
                let interval = request.boundaries.partition_point(|boundary| *boundary <= start);
                *totals.entry((interval, piece.key.clone())).or_default() += piece.usage;
            }
        }
    }
    Ok(Arc::new(totals.into_iter().map(|((interval, key), usage)| UsageBucket { interval, key, usage }).collect()))
}

/// The request's boundaries, and each time within its range at which a stretch of `hours` begins or ends.
fn cuts(request: &UsageRequest, hours: &[UnixSeconds]) -> Vec<UnixSeconds> {
    let stretches = hours.chunk_by(|earlier, later| earlier + HOUR == *later);
    let edges = stretches.flat_map(|stretch| [stretch[0], stretch[stretch.len() - 1] + HOUR]);
    let mut cuts = Vec::from_iter(edges.chain(request.boundaries.iter().copied()));
    cuts.retain(|cut| request.range.start < *cut && *cut < request.range.end);
    cuts.sort_unstable();
    cuts.dedup();
    cuts
}
