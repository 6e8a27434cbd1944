//! Keeps totals from counting the same cores twice: as a pilot, and as the jobs inside the pilot, its payloads.
//!
//! Payloads and ordinary jobs always count. A pilot counts only in the UTC hours in which the store has no payload of
//! the pilot's VO at its site. The hours with payloads are looked up among everyone's jobs, so they depend on no range,
//! filter or caller.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::{Field, Scalar, pilot_hour};
use gridscope_schema::time::{HOUR, Watermarks, start_of_hour};

use crate::error::Result;
use crate::groups::Groups;
use crate::indexes::hourly;
use crate::query::{Aggregation, Bucket, Filter, UsageBucket, UsageRequest, UsageTotals, Values};
use crate::scope::Scope;
use crate::usage;

/// The two queries that this module runs, either directly on a store or through a cache.
#[async_trait]
pub trait Queries: Sync {
    async fn aggregate(&self, scope: &Scope, request: Aggregation) -> Result<Arc<Vec<Bucket>>>;
    async fn usage(&self, scope: &Scope, request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>>;
}

pub fn is_pilot() -> Filter {
    Filter::is(Field::Role, "pilot")
}

crate::group_type! {
    /// When one origin's pilots of one VO ran at one site.
    struct PilotTimes<'a> {
        by { origin: Option<&'a str> = Origin, site: Option<&'a str> = Site, vo: Option<&'a str> = Vo }
        metrics {
            first_run_start: Option<i64> = Min(RunStart),
            first_false_start: Option<i64> = Min(FalseStart),
            last_run_end: Option<i64> = Max(RunEnd),
            last_false_start: Option<i64> = Max(FalseStart),
            max_false_start_seconds: Option<i64> = Max(FalseStartSeconds),
            open_attempts: u64 = Count(IsOpen),
        }
    }
}

impl PilotTimes<'_> {
    /// Returns the whole hours from the first pilot's start to the last pilot's end.
    fn active_hours(&self, watermarks: &Watermarks) -> Option<Range<UnixSeconds>> {
        let start = self.first_run_start.into_iter().chain(self.first_false_start).min()?;
        let false_starts_end =
            self.last_false_start.zip(self.max_false_start_seconds).map(|(start, seconds)| start + seconds);
        let open_until = if self.open_attempts > 0 { watermarks.values().max().copied() } else { None };
        let end = self.last_run_end.max(false_starts_end).max(open_until)?;
        Some(start_of_hour(start.max(0))..start_of_hour(end) + HOUR)
    }
}

/// One origin's pilots of one VO at one site.
pub struct Pilots {
    pub origin: String,
    site: String,
    vo: Option<String>,
    /// The whole hours from the first pilot's start to the last pilot's end.
    active_hours: Range<UnixSeconds>,
}

impl Pilots {
    /// Finds the pilots that match `filter` and were on machines within `range`. Returns one [`Pilots`] for each
    /// combination of origin, site and VO.
    pub async fn find(
        queries: &impl Queries,
        scope: &Scope,
        filter: Filter,
        range: &Range<UnixSeconds>,
        watermarks: &Watermarks,
    ) -> Result<Vec<Pilots>> {
        let rows = Filter::All(vec![
            is_pilot(),
            filter,
            Filter::in_usage_tables(),
            hourly::plausible_runs(),
            usage::may_overlap(range),
        ]);
        let buckets = queries.aggregate(scope, PilotTimes::query(rows).aggregation).await?;
        let groups = Groups::<PilotTimes>::new(buckets);
        Ok(groups.iter().filter_map(|group| Pilots::from_group(group, watermarks)).collect())
    }

    fn from_group(group: PilotTimes, watermarks: &Watermarks) -> Option<Pilots> {
        Some(Pilots {
            active_hours: group.active_hours(watermarks)?,
            origin: group.origin?.into(),
            site: group.site?.into(),
            vo: group.vo.map(String::from),
        })
    }

    /// Returns the filter for the pilots' own rows.
    pub fn rows(&self) -> Filter {
        let key: Values = vec![
            Some(self.origin.as_str().into()),
            Some(self.site.as_str().into()),
            self.vo.as_deref().map(Scalar::from),
        ];
        Filter::in_group(&[Field::Origin, Field::Site, Field::Vo], &key).and(is_pilot())
    }

    /// Returns the filter for the jobs that may have run inside the pilots.
    ///
    /// A payload comes from another scheduler than the site's own. A pilot whose VO is unknown may hold any payload.
    pub fn payloads(&self) -> Filter {
        let has_same_vo = match &self.vo {
            Some(vo) => Filter::is(Field::Vo, vo.as_str()),
            None => Filter::is(Field::Origin, self.origin.as_str()).negated(),
        };
        Filter::All(vec![
            Filter::is(Field::Site, self.site.as_str()),
            Filter::is(Field::Origin, self.site.as_str()).negated(),
            Filter::flag(Field::IsOnOwnMachines).negated(),
            is_pilot().negated(),
            has_same_vo,
            hourly::plausible_runs(),
        ])
    }

    /// Returns the start of each hour that has payloads and overlaps both `range` and the pilots, in ascending order.
    pub async fn payload_hours(
        &self,
        queries: &impl Queries,
        range: &Range<UnixSeconds>,
        watermarks: &Watermarks,
    ) -> Result<Vec<UnixSeconds>> {
        let from = start_of_hour(range.start.max(self.active_hours.start));
        let last_second = range.end.min(self.active_hours.end).saturating_sub(1);
        let to = start_of_hour(last_second).saturating_add(HOUR);
        if from >= to {
            return Ok(Vec::new());
        }
        let by_hour = hourly::usage_request(self.payloads(), from..to, watermarks.clone());
        let request = UsageRequest { group_by: Vec::new(), ..by_hour };
        let buckets = queries.usage(&Scope::everything(), request).await?;
        Ok(buckets.iter().map(|bucket| from + HOUR * bucket.interval as i64).collect())
    }

    /// Returns a filter for each of `hours`, which matches the ended pilots that were on their machines in that hour.
    pub fn ended_in(&self, hours: &[UnixSeconds]) -> impl Iterator<Item = Filter> {
        hours.iter().map(|hour| {
            let term = pilot_hour(&self.origin, &self.site, self.vo.as_deref(), *hour);
            Filter::is(Field::PilotHours, term)
        })
    }
}

/// Like [`crate::JobQueries::usage`], but without impossible runs, and without pilots in the hours that have payloads.
pub async fn counted_usage(
    queries: &impl Queries,
    scope: &Scope,
    mut request: UsageRequest,
) -> Result<Arc<Vec<UsageBucket>>> {
    request.filter = request.filter.and(hourly::plausible_runs());
    let mut pilots_with_payloads = Vec::new();
    for pilots in Pilots::find(queries, scope, request.filter.clone(), &request.range, &request.watermarks).await? {
        let payload_hours = pilots.payload_hours(queries, &request.range, &request.watermarks).await?;
        if !payload_hours.is_empty() {
            pilots_with_payloads.push((pilots, payload_hours));
        }
    }
    if pilots_with_payloads.is_empty() {
        return queries.usage(scope, request).await;
    }

    let partly_counted = Filter::Any(pilots_with_payloads.iter().map(|(pilots, _)| pilots.rows()).collect());
    let fully_counted = request.filter.clone().and(partly_counted.negated());
    let mut totals: BTreeMap<(usize, Values), UsageTotals> = BTreeMap::new();
    for bucket in queries.usage(scope, UsageRequest { filter: fully_counted, ..request.clone() }).await?.iter() {
        totals.insert((bucket.interval, bucket.key.clone()), bucket.usage);
    }

    for (pilots, payload_hours) in pilots_with_payloads {
        let boundaries = boundaries_around(&payload_hours, &request);
        let filter = request.filter.clone().and(pilots.rows());
        let finer_request = UsageRequest { filter, boundaries: boundaries.clone(), ..request.clone() };
        for bucket in queries.usage(scope, finer_request).await?.iter() {
            let start = bucket.interval.checked_sub(1).map_or(request.range.start, |previous| boundaries[previous]);
            let has_payloads = payload_hours.binary_search(&start_of_hour(start)).is_ok();
            if !has_payloads {
                let interval = request.boundaries.partition_point(|boundary| *boundary <= start);
                *totals.entry((interval, bucket.key.clone())).or_default() += bucket.usage;
            }
        }
    }
    let buckets = totals.into_iter().map(|((interval, key), usage)| UsageBucket { interval, key, usage });
    Ok(Arc::new(buckets.collect()))
}

/// Returns the request's boundaries, plus each time in its range at which a run of consecutive `hours` starts or ends.
fn boundaries_around(hours: &[UnixSeconds], request: &UsageRequest) -> Vec<UnixSeconds> {
    let mut boundaries = request.boundaries.clone();
    for consecutive in hours.chunk_by(|earlier, later| earlier + HOUR == *later) {
        boundaries.push(consecutive[0]);
        boundaries.push(consecutive[consecutive.len() - 1] + HOUR);
    }
    boundaries.retain(|boundary| request.range.start < *boundary && *boundary < request.range.end);
    boundaries.sort_unstable();
    boundaries.dedup();
    boundaries
}
