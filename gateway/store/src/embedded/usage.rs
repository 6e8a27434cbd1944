//! Core time by interval, computed from the attempts when asked, and so exact for any range.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::query::{Filter, MOST_GROUPS, UsageBucket, UsageRequest, UsageTotals};
use tantivy::{DocId, Searcher, SegmentReader};

use super::columns::{Column, Matches, RawKey, merge_groups};
use crate::{Result, StoreError};

const MEASURED: [Field; 8] = [
    Field::FalseStart,
    Field::FalseStartSeconds,
    Field::RunStart,
    Field::RunSeconds,
    Field::IsOpen,
    Field::Cpus,
    Field::Gpus,
    Field::RatedCpuMillis,
];

/// The time up to which each open attempt is known to have run.
struct OpenUntil<'a> {
    request: &'a UsageRequest,
    names: Vec<Column>,
    known: HashMap<[Option<i64>; 2], Option<UnixSeconds>>,
}

impl OpenUntil<'_> {
    fn get(&mut self, row: DocId) -> Result<Option<UnixSeconds>> {
        let raw = [self.names[0].get(row), self.names[1].get(row)];
        if let Some(clock) = self.known.get(&raw) {
            return Ok(*clock);
        }
        let name = |part: usize| -> Result<String> {
            let values = self.names[part].resolve(std::iter::once(raw[part]))?;
            Ok(values.iter().flatten().filter_map(|value| value.text()).collect())
        };
        let clock = self.request.clocks.get(&(name(0)?, name(1)?)).copied();
        self.known.insert(raw, clock);
        Ok(clock)
    }
}

pub fn usage(searcher: &Searcher, request: &UsageRequest) -> Result<Vec<UsageBucket>> {
    let matches = Matches::of(searcher, &request.filter.clone().and(Filter::in_table(Table::Attempts)))?;
    let mut all = BTreeMap::new();
    for segment in searcher.segment_readers() {
        let keys = Column::open_all(segment, request.group_by.iter().copied())?;
        let groups = in_segment(segment, matches.in_segment(segment)?, &keys, request)?;
        merge_groups(&mut all, groups, &keys, |known, more| *known += more)?;
    }
    let mut buckets: Vec<UsageBucket> = Vec::with_capacity(all.len());
    for (mut key, usage) in all {
        let interval = key.pop().flatten().and_then(|interval| interval.number()).unwrap_or(0) as usize;
        buckets.push(UsageBucket { interval, key, usage });
    }
    buckets.sort_by_key(|bucket| bucket.interval);
    Ok(buckets)
}

/// The last part of each key is the interval.
fn in_segment(
    segment: &SegmentReader,
    rows: Vec<DocId>,
    keys: &[Column],
    request: &UsageRequest,
) -> Result<HashMap<RawKey, UsageTotals>> {
    let columns = Column::open_all(segment, MEASURED)?;
    let names = Column::open_all(segment, [Field::Origin, Field::Scheduler])?;
    let mut open_until = OpenUntil { request, names, known: HashMap::default() };
    let mut groups: HashMap<RawKey, UsageTotals> = HashMap::default();
    for row in rows {
        let [false_start, false_seconds, start, mut seconds, is_open, cpus, gpus, cpu_millis] =
            std::array::from_fn(|at| columns[at].get(row));
        if is_open.is_some() {
            seconds = open_until.get(row)?.zip(start).map(|(until, start)| until.saturating_sub(start));
        }
        // The program ran in the second span. If that took no time, its CPU time goes with the first.
        let cpu_is_first = seconds.is_none_or(|seconds| seconds <= 0);
        for (start, seconds, has_cpu) in [(false_start, false_seconds, cpu_is_first), (start, seconds, !cpu_is_first)] {
            let (Some(start), Some(seconds @ 1..)) = (start, seconds) else { continue };
            let cpu_by = |at: i64| {
                i128::from(cpu_millis.filter(|_| has_cpu).unwrap_or(0)) * i128::from(at - start) / i128::from(seconds)
            };
            let (mut from, end) =
                (start.max(request.range.start), start.saturating_add(seconds).min(request.range.end));
            while from < end {
                let interval = request.boundaries.partition_point(|boundary| *boundary <= from);
                let to = request.boundaries.get(interval).map_or(end, |next| end.min(*next));
                let core_seconds = i128::from(to - from) * i128::from(cpus.unwrap_or(0));
                let key = keys.iter().map(|column| column.get(row)).chain([Some(interval as i64)]).collect();
                *groups.entry(key).or_default() += UsageTotals {
                    core_seconds,
                    gpu_seconds: i128::from(to - from) * i128::from(gpus.unwrap_or(0)),
                    rated_cpu_millis: cpu_by(to) - cpu_by(from),
                    rated_core_seconds: if cpu_millis.is_some() { core_seconds } else { 0 },
                };
                from = to;
            }
        }
        if groups.len() > MOST_GROUPS {
            return Err(StoreError::too_many_groups());
        }
    }
    Ok(groups)
}
