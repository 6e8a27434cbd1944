//! The documents of the nodes and GPUs indexes: means over five minutes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Scalar;
use gridscope_schema::series::{Hour, Part, TimeSeries};

use crate::indexes::{HourRow, Index, MEAN_PARTS};
use crate::query::Values;

pub const STEP_SECONDS: i64 = 300;

/// One row for each step in which any of the tracks has a value. They are in the order of the index's columns.
fn rows_of(key: Values, tracks: &[Option<TimeSeries>]) -> impl Iterator<Item = HourRow> + use<> {
    let mut steps: BTreeMap<UnixSeconds, Vec<(f64, f64)>> = BTreeMap::new();
    for (place, track) in tracks.iter().enumerate() {
        for (at, value) in track.iter().flat_map(|track| &track.points).filter_map(|(at, value)| Some((at, (*value)?)))
        {
            let sums = steps.entry(at - at.rem_euclid(STEP_SECONDS)).or_insert_with(|| vec![(0.0, 0.0); tracks.len()]);
            sums[place] = (sums[place].0 + value, sums[place].1 + 1.0);
        }
    }
    let mean = |(sum, count): (f64, f64)| (count > 0.0).then(|| (sum / count * MEAN_PARTS as f64).round() as i64);
    let key = Arc::new(key);
    steps.into_iter().map(move |(start, sums)| HourRow {
        start,
        key: key.clone(),
        amounts: sums.into_iter().map(mean).collect(),
    })
}

pub fn rows(index: Index, hour: &Hour) -> Vec<HourRow> {
    let (chunk, metrics) = (&hour.chunk, index.metrics());
    let key = |gpu: Option<&str>| {
        [&hour.origin, &hour.site, &hour.host]
            .map(String::as_str)
            .into_iter()
            .chain(gpu)
            .map(|name| Some(Scalar::from(name)))
            .collect()
    };
    if index == Index::Nodes {
        return rows_of(key(None), &Vec::from_iter(metrics.iter().map(|metric| chunk.whole(metric)))).collect();
    }
    let named = |metric| {
        let gpus = chunk.parts_of(metric).into_iter().filter(|(key, _)| key.part == Part::Gpu);
        gpus.map(|(key, track)| (track.name(key), track))
    };
    let all: Vec<BTreeMap<String, &TimeSeries>> = metrics.iter().map(|metric| named(metric).collect()).collect();
    let of_gpu = |gpu: &String| {
        rows_of(key(Some(gpu)), &Vec::from_iter(all.iter().map(|tracks| tracks.get(gpu).map(|track| (*track).clone()))))
    };
    BTreeSet::from_iter(all.iter().flat_map(BTreeMap::keys)).into_iter().flat_map(of_gpu).collect()
}
