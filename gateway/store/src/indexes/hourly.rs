//! The documents of the usage and capacity indexes. The gateway's search API computes them when asked, and a cluster
//! keeps the same ones for those who ask it directly.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::batch::{Amounts, Capacity};
use gridscope_schema::field::{Field, Scalar};
use gridscope_schema::time::{HOUR, Watermarks, start_of_hour};

use crate::indexes::{HourRow, MEAN_PARTS, USAGE_KEY};
use crate::query::{Filter, UsageBucket, UsageRequest, Values};

/// The attempts that count in usage: all but those whose dates, length or size cannot be right.
pub fn counted() -> Filter {
    Filter::flag(Field::HasImpossibleRun).negated()
}

/// `hours` begins and ends on the hour.
pub fn usage_request(filter: Filter, hours: Range<UnixSeconds>, clocks: Watermarks) -> UsageRequest {
    let boundaries = hours.clone().step_by(HOUR as usize).skip(1).collect();
    UsageRequest { filter, range: hours, boundaries, group_by: USAGE_KEY.into(), clocks }
}

/// From the answer to a [`usage_request`] that begins at `first`.
pub fn usage_rows(first: UnixSeconds, buckets: &[UsageBucket]) -> Vec<HourRow> {
    let mut keys: HashMap<&Values, Arc<Values>> = HashMap::new();
    let mut rows = Vec::with_capacity(buckets.len());
    for UsageBucket { interval, key, usage } in buckets {
        let state = key.last().and_then(|state| state.as_ref()?.text()?.parse::<State>().ok());
        let wasted = if state.is_some_and(State::is_wasted) { usage.lost_core_seconds() } else { 0 };
        let rated = |amount| Some(amount).filter(|_| usage.rated_core_seconds > 0);
        let amounts = [
            Some(usage.core_seconds),
            Some(usage.gpu_seconds),
            Some(wasted),
            rated(usage.rated_cpu_millis),
            rated(usage.rated_core_seconds),
        ];
        rows.push(HourRow {
            start: first + HOUR * *interval as i64,
            key: keys.entry(key).or_insert_with(|| key.clone().into()).clone(),
            amounts: amounts.map(|amount| amount?.try_into().ok()).into(),
        });
    }
    rows
}

/// Two schedds of one pool report the same slots, so a site's readings are averaged and never added.
pub fn capacity_rows(readings: &[(String, Capacity)]) -> Vec<HourRow> {
    let mut hours: BTreeMap<(UnixSeconds, Option<&str>), Vec<&Capacity>> = BTreeMap::new();
    for (origin, reading) in readings {
        hours.entry((start_of_hour(reading.at), reading.site_name(origin))).or_default().push(reading);
    }
    let figures = |reading: &Capacity| {
        let parts = |Amounts { cpus, gpus, memory_bytes }| [cpus, gpus, memory_bytes];
        [&[reading.machines][..], &parts(reading.total), &parts(reading.claimed), &parts(reading.unavailable)].concat()
    };
    let row = |((start, site), readings): ((UnixSeconds, Option<&str>), Vec<&Capacity>)| {
        let all: Vec<Vec<u64>> = readings.into_iter().map(figures).collect();
        let mean = |part: usize| {
            let sum: i128 = all.iter().map(|figures| i128::from(figures[part])).sum();
            (sum * i128::from(MEAN_PARTS) / all.len() as i128).try_into().ok()
        };
        HourRow { start, key: vec![site.map(Scalar::from)].into(), amounts: (0..all[0].len()).map(mean).collect() }
    };
    hours.into_iter().map(row).collect()
}
