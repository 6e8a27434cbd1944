//! Splits an attempt's time on machines between the intervals of a question.

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;

use crate::query::{Filter, UsageRequest, UsageTotals};

pub const MEASURED: [Field; 8] = [
    Field::FalseStart,
    Field::FalseStartSeconds,
    Field::RunStart,
    Field::RunSeconds,
    Field::Cpus,
    Field::Gpus,
    Field::RatedCpuMillis,
    Field::CheckpointedSeconds,
];

/// The attempts that may have time within the range.
pub fn may_overlap(range: &Range<UnixSeconds>) -> Filter {
    let begins = |field| Filter::Between(field, i64::MIN, range.end);
    let is_over = Filter::Between(Field::RunEnd, i64::MIN, range.start).and(Filter::flag(Field::IsOpen).negated());
    Filter::Any(vec![begins(Field::FalseStart), is_over.negated().and(begins(Field::RunStart))])
}

/// Calls `add` with each interval that the attempt has time in. `open_until` is given for an open attempt, and holds
/// its scheduler's clock if that is known. `cluster/usage.painless` does the same within a cluster.
#[inline(always)]
pub fn split(
    request: &UsageRequest,
    [false_start, false_seconds, start, seconds, cpus, gpus, cpu_millis, checkpointed]: [Option<i64>; MEASURED.len()],
    open_until: Option<Option<UnixSeconds>>,
    mut add: impl FnMut(usize, UsageTotals),
) {
    let seconds = open_until.map_or(seconds, |until| Some(until?.saturating_sub(start?)));
    // The program ran in the second span. If that took no time, its CPU time goes with the first.
    let cpu_is_first = seconds.is_none_or(|seconds| seconds <= 0);
    let spans = [(false_start, false_seconds, cpu_is_first, None), (start, seconds, !cpu_is_first, checkpointed)];
    for (start, seconds, has_cpu, checkpointed) in spans {
        let (Some(start), Some(seconds @ 1..)) = (start, seconds) else { continue };
        let millis = cpu_millis.filter(|_| has_cpu).unwrap_or(0);
        let saved_until = start.saturating_add(checkpointed.unwrap_or(0));
        // Dividing is slow, and in 128 bits more so.
        let cpu_by = |at: i64| match at - start {
            0 => 0,
            part if part == seconds => millis.into(),
            part => {
                let wide = || i128::from(millis) * i128::from(part) / i128::from(seconds);
                millis.checked_mul(part).map_or_else(wide, |product| (product / seconds).into())
            }
        };
        let (mut from, end) = (start.max(request.range.start), start.saturating_add(seconds).min(request.range.end));
        if from >= end {
            continue;
        }
        let (mut interval, mut cpu_so_far) = (request.boundaries.partition_point(|at| *at <= from), cpu_by(from));
        while from < end {
            let to = request.boundaries.get(interval).map_or(end, |next| end.min(*next));
            let core_seconds = i128::from(to - from) * i128::from(cpus.unwrap_or(0));
            let cpu_before = std::mem::replace(&mut cpu_so_far, cpu_by(to));
            let saved = i128::from(saved_until.clamp(from, to) - from);
            let totals = UsageTotals {
                checkpointed_core_seconds: saved * i128::from(cpus.unwrap_or(0)),
                checkpointed_gpu_seconds: saved * i128::from(gpus.unwrap_or(0)),
                core_seconds,
                gpu_seconds: i128::from(to - from) * i128::from(gpus.unwrap_or(0)),
                rated_cpu_millis: cpu_so_far - cpu_before,
                rated_core_seconds: if cpu_millis.is_some() { core_seconds } else { 0 },
            };
            add(interval, totals);
            (from, interval) = (to, interval + 1);
        }
    }
}
