//! Converts a file's fields to the model's signals. LDMS's counters become rates and percentages.

use std::collections::BTreeMap;

use super::fields::{Field, TICKS};
use super::rows::SamplesByField;
use crate::signals::{NodeSamples, Sample, Signal, median_interval};

/// The kernel counts this many ticks a second for each hardware thread.
const TICKS_PER_SECOND: f64 = 100.0;

/// The fields that are used as signals without conversion. Of two fields for one signal, the later is preferred.
const DIRECT_SIGNALS: [(Field, Signal); 7] = [
    (Field::JobMemory, Signal::Memory),
    (Field::MemoryUsed, Signal::Memory),
    (Field::CpuUser, Signal::CpuUser),
    (Field::CpuSystem, Signal::CpuSystem),
    (Field::PageFaults, Signal::PageFaults),
    (Field::RunningTasks, Signal::RunningTasks),
    (Field::ProcsRunning, Signal::RunningTasks),
];

/// Returns a counter's increase per second. A counter that falls has been reset, which leaves a gap.
fn rates(counter: &[Sample]) -> Vec<Sample> {
    let mut rates = Vec::with_capacity(counter.len());
    for (earlier, later) in counter.iter().zip(counter.iter().skip(1)) {
        if later.value >= earlier.value {
            let value = (later.value - earlier.value) / (later.time - earlier.time);
            rates.push(Sample { time: later.time, value });
        }
    }
    // The first sample has no rate of its own, and takes the first rate that is known.
    if let Some(&Sample { value, .. }) = rates.first() {
        rates.insert(0, Sample { time: counter[0].time, value });
    }
    rates
}

fn value_at_exactly(samples: &[Sample], time: f64) -> Option<f64> {
    let index = samples.binary_search_by(|sample| sample.time.total_cmp(&time)).ok()?;
    Some(samples[index].value)
}

fn used_memory_bytes(total_kib: &[Sample], available_kib: &[Sample]) -> Vec<Sample> {
    let used = |available: &Sample| {
        let total = value_at_exactly(total_kib, available.time)?;
        Some(Sample { time: available.time, value: 1024.0 * (total - available.value) })
    };
    available_kib.iter().filter_map(used).collect()
}

/// The ticks per second of each kind of CPU time that a file has.
struct TickRates(SamplesByField);

impl TickRates {
    /// Returns `None` unless the user, system and idle ticks are there.
    fn of(fields: &SamplesByField) -> Option<TickRates> {
        let required = [Field::UserTicks, Field::SystemTicks, Field::IdleTicks];
        if !required.iter().all(|field| fields.contains_key(field)) {
            return None;
        }
        Some(TickRates(TICKS.iter().filter_map(|field| Some((*field, rates(fields.get(field)?)))).collect()))
    }

    fn times(&self) -> impl Iterator<Item = f64> {
        self.0[&Field::UserTicks].iter().map(|sample| sample.time)
    }

    /// Returns the sum of some kinds of ticks, or `None` if one of them has a gap at that time.
    fn sum(&self, kinds: &[Field], time: f64) -> Option<f64> {
        kinds.iter().filter_map(|kind| self.0.get(kind)).map(|rates| value_at_exactly(rates, time)).sum()
    }

    /// Returns some kinds of ticks in percent of all ticks.
    fn percentage(&self, kinds: &[Field]) -> Vec<Sample> {
        let sample_at = |time: f64| {
            let value = 100.0 * self.sum(kinds, time)? / self.sum(&TICKS, time)?.max(1.0);
            Some(Sample { time, value })
        };
        self.times().filter_map(sample_at).collect()
    }

    /// Estimates the number of hardware threads from the median rate of all ticks.
    fn threads(&self) -> Option<f64> {
        let mut totals: Vec<f64> = self.times().filter_map(|time| self.sum(&TICKS, time)).collect();
        totals.sort_unstable_by(f64::total_cmp);
        let median = totals.get(totals.len() / 2)?;
        Some((median / TICKS_PER_SECOND).round())
    }
}

/// Converts one node's sorted samples. Where a signal has both an LDMS source and one of gridscope's, LDMS's is used.
pub fn to_signals(node: Option<String>, mut fields: SamplesByField, is_context_switch_counter: bool) -> NodeSamples {
    let mut signals = BTreeMap::new();
    for (field, signal) in DIRECT_SIGNALS {
        if let Some(samples) = fields.remove(&field) {
            signals.insert(signal, samples);
        }
    }
    if let Some(samples) = fields.remove(&Field::ContextSwitches) {
        signals.insert(Signal::ContextSwitches, if is_context_switch_counter { rates(&samples) } else { samples });
    }
    if let Some(counter) = fields.get(&Field::PageFaultCounter) {
        signals.insert(Signal::PageFaults, rates(counter));
    }
    if let Some(total) = fields.get(&Field::MemTotal)
        && let Some(available) = fields.get(&Field::MemAvailable)
    {
        signals.insert(Signal::Memory, used_memory_bytes(total, available));
    }
    let mut threads = fields.get(&Field::Threads).and_then(|samples| Some(samples.first()?.value));
    if let Some(ticks) = TickRates::of(&fields) {
        signals.insert(Signal::CpuUser, ticks.percentage(&[Field::UserTicks, Field::NiceTicks]));
        signals.insert(Signal::CpuSystem, ticks.percentage(&[Field::SystemTicks]));
        threads = ticks.threads().or(threads);
    }
    signals.retain(|_, samples| median_interval(samples).is_some());
    NodeSamples { node, signals, threads: threads.filter(|threads| *threads >= 1.0) }
}
