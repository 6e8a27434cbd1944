//! Adds up the steps' `gres/gpuutil` and `gres/gpumem`.
//!
//! In `TRESUsageInTot`, each is the sum of the tasks' peaks, and 100 is one busy GPU. Slurm keeps no mean, so the use
//! that is computed here is an upper bound.

use gridscope_schema::facts::{GpuUsage, Step};

use super::steps::{SAMPLE_INTERVAL_SECONDS, StepPeak, is_extern, max_concurrent_bytes};
use crate::sources::slurm::record::{Column, Record};
use crate::sources::slurm::values;

#[derive(Clone, Default, Hash)]
pub struct GpuSteps {
    loads: Vec<StepLoad>,
    memory_peaks: Vec<StepPeak>,
    /// Whether a step that was long enough to be sampled has no `gres/gpuutil`.
    has_unmeasured_step: bool,
}

#[derive(Clone, Copy, Hash)]
struct StepLoad {
    percent: i64,
    seconds: Option<i64>,
}

impl GpuSteps {
    pub fn add(&mut self, step: &Step, record: &Record) {
        let amount = |name| values::parse_bytes(record.tres(Column::UsageTotal)?.get(name)?, 1);
        let seconds = step.wall_seconds;
        match amount("gres/gpuutil") {
            Some(percent) => self.loads.push(StepLoad { percent, seconds }),
            None if is_extern(step) => {}
            None => self.has_unmeasured_step |= seconds.is_none_or(|seconds| seconds >= SAMPLE_INTERVAL_SECONDS),
        }
        if let Some(bytes) = amount("gres/gpumem") {
            self.memory_peaks.push(StepPeak { bytes, start: step.started, seconds, is_shell: false });
        }
    }

    /// Returns the use of the GPUs over a run that lasted `run_seconds`, or `None` if no step says anything about it.
    pub fn usage(&self, run_seconds: Option<i64>) -> Option<GpuUsage> {
        let mut busy_percent = 0.0;
        for load in &self.loads {
            let share_of_run = match (load.seconds, run_seconds) {
                (Some(seconds), Some(run_seconds @ 1..)) => (seconds as f64 / run_seconds as f64).clamp(0.0, 1.0),
                _ => 1.0,
            };
            busy_percent += load.percent as f64 * share_of_run;
        }
        let is_measured = !self.loads.is_empty() && !self.has_unmeasured_step;
        let has_memory = !self.memory_peaks.is_empty();
        let usage = GpuUsage {
            busy_permille: is_measured.then(|| (busy_percent * 10.0).round() as u32),
            memory_bytes: has_memory.then(|| max_concurrent_bytes(self.memory_peaks.iter(), run_seconds)),
        };
        (usage != GpuUsage::default()).then_some(usage)
    }
}
