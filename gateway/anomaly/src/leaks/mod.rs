//! Checks the leak detector's spans against the memory of the whole run.
//!
//! The trees see a few minutes at a time, in which every steady rise looks like a leak. A leak is memory that is not
//! given back over the run, so three kinds of rise are dismissed: a cycle, a rise that levels off, and a rise that
//! ended long before the run did. No rise is dismissed while the memory's floor keeps rising.

mod floor;
mod rise;
#[cfg(test)]
mod tests;

use self::rise::Rise;
use crate::detector::Span;
use crate::signals::Sample;
use crate::statistics::moving_median;

/// The shortest time without a rise which shows that growth has ended.
const MIN_QUIET_SECONDS: f64 = 1200.0;
/// The number of earlier rises with which each rise is compared.
const MAX_COMPARED_RISES: usize = 32;
/// A rise may still be under way if it ends this close to the last sample.
const UNDER_WAY_SECONDS: f64 = 120.0;
/// The number of cycles that a part of the run must hold before its floor is compared.
const MIN_CYCLES_FOR_FLOOR: f64 = 8.0;
/// The shortest rise of a sawtooth. A shorter rise can be one of a memory eater's cycles.
const MIN_TOOTH_SECONDS: f64 = 150.0;

/// Returns the spans that are leaks in view of the whole run. Both `spans` and `memory` must be in order of time.
pub fn confirm(spans: Vec<Span>, memory: &[Sample]) -> Vec<Span> {
    let Some(last_sample) = memory.last().filter(|_| !spans.is_empty()) else { return spans };
    let run_end = last_sample.time;
    let memory = without_spikes(memory);
    let rises: Vec<Rise> =
        spans.iter().enumerate().flat_map(|(index, span)| rise::find(index, samples_within(span, &memory))).collect();

    let is_cyclic = find_cycles(&rises, run_end);
    let mut cycle_seconds: f64 = 0.0;
    let mut steady_rises = Vec::new();
    for (rise, is_cyclic) in rises.iter().zip(is_cyclic) {
        if is_cyclic {
            cycle_seconds = cycle_seconds.max(rise.seconds());
        } else if !rise.levels_off {
            steady_rises.push(rise);
        }
    }
    let open_rises = without_ended_growth(&steady_rises, run_end);
    // In a short run without cycles, the floor would only follow a single rise, even one that levels off.
    let has_floor = cycle_seconds > 0.0 || run_end - memory[0].time >= MIN_QUIET_SECONDS;
    let min_part_seconds = MIN_QUIET_SECONDS.max(MIN_CYCLES_FOR_FLOOR * cycle_seconds);
    let floor_rises_since = if has_floor { floor::rising_since(&memory, min_part_seconds) } else { None };

    let mut leaks = Vec::new();
    for (index, mut span) in spans.into_iter().enumerate() {
        let next_open_rise = open_rises.get(open_rises.partition_point(|rise| rise.span_index < index));
        let by_rise = next_open_rise.filter(|rise| rise.span_index == index).map(|rise| rise.start);
        let by_floor = floor_rises_since.filter(|since| *since < span.end);
        let Some(leak_start) = by_rise.into_iter().chain(by_floor).reduce(f64::min) else { continue };
        // One span can cover many cycles and then a leak.
        if leak_start - span.start > MIN_QUIET_SECONDS {
            span.start = leak_start;
        }
        leaks.push(span);
    }
    leaks
}

/// Returns the spans of the memory eater's detector that are not explained by a sawtooth, whose peaks resemble an
/// eater's plateaus.
pub fn without_sawteeth(mut spans: Vec<Span>, memory: &[Sample]) -> Vec<Span> {
    let Some(last_sample) = memory.last().filter(|_| !spans.is_empty()) else { return spans };
    let mut rises = rise::find(0, &without_spikes(memory));
    rises.retain(|rise| rise.seconds() >= MIN_TOOTH_SECONDS);
    let teeth = cyclic_rises(&rises, &find_cycles(&rises, last_sample.time));
    spans.retain(|span| {
        // A rise ends a little before its peak.
        let next_tooth = teeth.get(teeth.partition_point(|tooth| tooth.end + tooth.seconds() / 4.0 < span.start));
        next_tooth.is_none_or(|tooth| tooth.start > span.end)
    });
    spans
}

fn samples_within<'a>(span: &Span, memory: &'a [Sample]) -> &'a [Sample] {
    let first = memory.partition_point(|sample| sample.time < span.start);
    let end = memory.partition_point(|sample| sample.time <= span.end);
    &memory[first..end]
}

fn cyclic_rises<'a>(rises: &'a [Rise], is_cyclic: &[bool]) -> Vec<&'a Rise> {
    rises.iter().zip(is_cyclic).filter_map(|(rise, is_cyclic)| is_cyclic.then_some(rise)).collect()
}

fn without_spikes(memory: &[Sample]) -> Vec<Sample> {
    let values: Vec<f64> = memory.iter().map(|sample| sample.value).collect();
    memory.iter().zip(moving_median(&values, 1)).map(|(sample, value)| Sample { time: sample.time, value }).collect()
}

/// Returns for each rise whether it is part of a cycle, in which the same memory is taken, freed and taken again.
fn find_cycles(rises: &[Rise], run_end: f64) -> Vec<bool> {
    let mut is_cyclic = vec![false; rises.len()];
    for (later, rise) in rises.iter().enumerate() {
        for (earlier, earlier_rise) in rises[..later].iter().enumerate().skip(later.saturating_sub(MAX_COMPARED_RISES))
        {
            if rise.repeats(earlier_rise) || (is_cyclic[earlier] && rise.stays_within(earlier_rise)) {
                is_cyclic[earlier] = true;
                is_cyclic[later] = true;
            }
        }
    }

    // Two unlike rises that have both ended may be two processes that leaked until they were stopped.
    if let [first, second] = cyclic_rises(rises, &is_cyclic)[..]
        && !second.peaks_like(first)
        && run_end - second.end > UNDER_WAY_SECONDS
    {
        is_cyclic.fill(false);
    }
    is_cyclic
}

/// Returns the rises since the last quiet time. A quiet time has no rise, and is at least as long as the growth before
/// it.
fn without_ended_growth<'a>(rises: &'a [&'a Rise], run_end: f64) -> &'a [&'a Rise] {
    let mut first_open = 0;
    for (index, rise) in rises.iter().enumerate() {
        let growth_seconds = rise.end - rises[first_open].start;
        let quiet_seconds = rises.get(index + 1).map_or(run_end, |next| next.start) - rise.end;
        if quiet_seconds >= growth_seconds.max(MIN_QUIET_SECONDS) {
            first_open = index + 1;
        }
    }
    &rises[first_open..]
}
