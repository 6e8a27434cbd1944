//! The documents of the usage and capacity indexes.
//!
//! The gateway's search API computes these documents for each request. A cluster stores the same documents, for
//! clients that query the cluster directly.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::batch::Capacity;
use gridscope_schema::field::{Field, Scalar};
use gridscope_schema::time::{HOUR, Watermarks, start_of_hour};

use crate::indexes::{IntervalRow, MEAN_SCALE, USAGE_KEY};
use crate::query::{Filter, UsageBucket, UsageRequest, UsageTotals, Values};

/// Returns the filter for the attempts that count as usage: all except those with impossible dates, length or size.
pub fn plausible_runs() -> Filter {
    Filter::flag(Field::HasImpossibleRun).negated()
}

/// Returns the request for the usage in each hour, grouped by [`USAGE_KEY`]. `hours` starts and ends on the hour.
pub fn usage_request(filter: Filter, hours: Range<UnixSeconds>, watermarks: Watermarks) -> UsageRequest {
    let boundaries = hours.clone().step_by(HOUR as usize).skip(1).collect();
    UsageRequest { filter, range: hours, boundaries, group_by: USAGE_KEY.into(), watermarks }
}

/// Returns the rows of the usage index, from the result of a [`usage_request`].
///
/// If boundaries or fields have been taken out of the request, each row is a sum of rows. It starts at the first hour of
/// its interval, and lacks those fields.
pub fn usage_rows(request: &UsageRequest, buckets: &[UsageBucket]) -> Vec<IntervalRow> {
    let positions = USAGE_KEY.map(|field| request.group_by.iter().position(|other| *other == field));
    let mut full_keys: HashMap<&Values, Arc<Values>> = HashMap::new();
    let mut rows = Vec::with_capacity(buckets.len());
    for UsageBucket { interval, key, usage } in buckets {
        // The state is the last field of `USAGE_KEY`.
        let state = key.last().and_then(|state| state.as_ref()?.text()?.parse::<State>().ok());
        let full_key = || Arc::new(positions.iter().map(|position| key[(*position)?].clone()).collect());
        rows.push(IntervalRow {
            start: interval.checked_sub(1).map_or(request.range.start, |previous| request.boundaries[previous]),
            key: full_keys.entry(key).or_insert_with(full_key).clone(),
            amounts: usage_amounts(usage, state).into(),
        });
    }
    rows
}

/// Returns the amounts of a usage row, in the order that the index's columns refer to.
fn usage_amounts(usage: &UsageTotals, state: Option<State>) -> [Option<i64>; 5] {
    let wasted_core_seconds = if state.is_some_and(State::is_wasted) { usage.lost_core_seconds() } else { 0 };
    let is_rated = usage.rated_core_seconds > 0;
    let amounts = [
        Some(usage.core_seconds),
        Some(usage.gpu_seconds),
        Some(wasted_core_seconds),
        is_rated.then_some(usage.rated_cpu_millis),
        is_rated.then_some(usage.rated_core_seconds),
    ];
    amounts.map(|amount| amount?.try_into().ok())
}

/// Returns the rows of the capacity index, from capacity samples with their origins.
///
/// Two schedds of one pool report the same slots, so a site's samples are averaged and never added.
pub fn capacity_rows(samples: &[(String, Capacity)]) -> Vec<IntervalRow> {
    let mut by_hour_and_site: BTreeMap<(UnixSeconds, Option<&str>), Vec<&Capacity>> = BTreeMap::new();
    for (origin, sample) in samples {
        by_hour_and_site.entry((start_of_hour(sample.at), sample.site_name(origin))).or_default().push(sample);
    }
    let mut rows = Vec::with_capacity(by_hour_and_site.len());
    for ((start, site), samples) in by_hour_and_site {
        rows.push(IntervalRow {
            start,
            key: vec![site.map(Scalar::from)].into(),
            amounts: mean_amounts(&samples).into(),
        });
    }
    rows
}

const CAPACITY_AMOUNTS: usize = 10;

/// Returns a sample's amounts, in the order that the index's columns refer to.
fn capacity_amounts(sample: &Capacity) -> [u64; CAPACITY_AMOUNTS] {
    let Capacity { machines, total, claimed, unavailable, .. } = sample;
    [
        *machines,
        total.cpus,
        total.gpus,
        total.memory_bytes,
        claimed.cpus,
        claimed.gpus,
        claimed.memory_bytes,
        unavailable.cpus,
        unavailable.gpus,
        unavailable.memory_bytes,
    ]
}

/// Returns the mean of each amount, times [`MEAN_SCALE`]. `samples` is not empty.
fn mean_amounts(samples: &[&Capacity]) -> [Option<i64>; CAPACITY_AMOUNTS] {
    let mut sums = [0i128; CAPACITY_AMOUNTS];
    for sample in samples {
        for (sum, amount) in sums.iter_mut().zip(capacity_amounts(sample)) {
            *sum += i128::from(amount);
        }
    }
    sums.map(|sum| (sum * i128::from(MEAN_SCALE) / samples.len() as i128).try_into().ok())
}
