//! Splits an attempt's time on machines between the intervals of a usage request.

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;

use crate::query::{Filter, UsageRequest, UsageTotals};

/// The fields of an attempt that [`split`] needs, in the order in which it takes their values.
pub const INPUT_FIELDS: [Field; 10] = [
    Field::FalseStart,
    Field::FalseStartSeconds,
    Field::RunStart,
    Field::RunSeconds,
    Field::Cpus,
    Field::Gpus,
    Field::RatedCpuMillis,
    Field::CheckpointedSeconds,
    Field::Billing,
    Field::EnergyJoules,
];

/// Returns the filter for the attempts that may have been on a machine within `range`.
pub fn may_overlap(range: &Range<UnixSeconds>) -> Filter {
    let by_range_end = |field| Filter::Between(field, i64::MIN, range.end);
    let is_closed = Filter::flag(Field::IsOpen).negated();
    let ended_before_range = Filter::Between(Field::RunEnd, i64::MIN, range.start).and(is_closed);
    let run_overlaps = ended_before_range.negated().and(by_range_end(Field::RunStart));
    Filter::Any(vec![by_range_end(Field::FalseStart), run_overlaps])
}

/// One of an attempt's two periods on machines: its false starts, or its run.
struct Span {
    start: Option<UnixSeconds>,
    seconds: Option<i64>,
    /// Whether the attempt's CPU time and energy are booked to this period.
    has_cpu_time: bool,
    checkpointed_seconds: Option<i64>,
}

/// Calls `add` with the number and the usage of each interval in which an attempt was on a machine.
///
/// `values` are the attempt's [`INPUT_FIELDS`]. `open_until` is `Some` for an open attempt, and then holds its
/// scheduler's watermark, if there is a watermark. The cluster engine's `usage.painless` does the same in a cluster.
#[inline(always)]
pub fn split(
    request: &UsageRequest,
    values: [Option<i64>; INPUT_FIELDS.len()],
    open_until: Option<Option<UnixSeconds>>,
    mut add: impl FnMut(usize, UsageTotals),
) {
    let [
        false_start,
        false_start_seconds,
        run_start,
        run_seconds,
        cpus,
        gpus,
        cpu_millis,
        checkpointed_seconds,
        billing,
        joules,
    ] = values;
    let run_seconds = open_until.map_or(run_seconds, |watermark| Some(watermark?.saturating_sub(run_start?)));
    // The program executed in the run. If the run took no time, the CPU time is booked to the false starts.
    let is_run_empty = run_seconds.is_none_or(|seconds| seconds <= 0);
    let spans = [
        Span {
            start: false_start,
            seconds: false_start_seconds,
            has_cpu_time: is_run_empty,
            checkpointed_seconds: None,
        },
        Span { start: run_start, seconds: run_seconds, has_cpu_time: !is_run_empty, checkpointed_seconds },
    ];
    for span in spans {
        let (Some(start), Some(seconds @ 1..)) = (span.start, span.seconds) else { continue };
        let span_cpu_millis = if span.has_cpu_time { cpu_millis.unwrap_or(0) } else { 0 };
        let span_joules = if span.has_cpu_time { joules.unwrap_or(0) } else { 0 };
        let checkpointed_until = start.saturating_add(span.checkpointed_seconds.unwrap_or(0));
        let mut from = start.max(request.range.start);
        let end = start.saturating_add(seconds).min(request.range.end);
        if from >= end {
            continue;
        }
        let mut interval = request.boundaries.partition_point(|boundary| *boundary <= from);
        let mut cpu_millis_before = prorate(span_cpu_millis, from - start, seconds);
        while from < end {
            let to = request.boundaries.get(interval).map_or(end, |boundary| end.min(*boundary));
            let core_seconds = i128::from(to - from) * i128::from(cpus.unwrap_or(0));
            let cpu_millis_after = prorate(span_cpu_millis, to - start, seconds);
            let checkpointed = i128::from(checkpointed_until.clamp(from, to) - from);
            let totals = UsageTotals {
                checkpointed_core_seconds: checkpointed * i128::from(cpus.unwrap_or(0)),
                checkpointed_gpu_seconds: checkpointed * i128::from(gpus.unwrap_or(0)),
                core_seconds,
                gpu_seconds: i128::from(to - from) * i128::from(gpus.unwrap_or(0)),
                rated_cpu_millis: cpu_millis_after - cpu_millis_before,
                rated_core_seconds: if cpu_millis.is_some() { core_seconds } else { 0 },
                billing_seconds: i128::from(to - from) * i128::from(billing.unwrap_or(0)),
                billed_core_seconds: if billing.is_some() { core_seconds } else { 0 },
                energy_joules: prorate(span_joules, to - start, seconds) - prorate(span_joules, from - start, seconds),
                metered_core_seconds: if joules.is_some() { core_seconds } else { 0 },
            };
            add(interval, totals);
            cpu_millis_before = cpu_millis_after;
            from = to;
            interval += 1;
        }
    }
}

/// Returns `amount * elapsed / total`. Division is slow, above all in 128 bits, so the common cases avoid it.
#[inline(always)]
fn prorate(amount: i64, elapsed: i64, total: i64) -> i128 {
    if elapsed == 0 || amount == 0 {
        return 0;
    }
    if elapsed == total {
        return amount.into();
    }
    match amount.checked_mul(elapsed) {
        Some(product) => (product / total).into(),
        None => i128::from(amount) * i128::from(elapsed) / i128::from(total),
    }
}
