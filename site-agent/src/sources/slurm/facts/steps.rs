//! Collects a run's steps, and adds up their CPU time and memory.

use std::collections::{BTreeMap, HashMap};

use gridscope_schema::facts::{Accounting, Exit, Step};
use gridscope_schema::{UnixSeconds, hostlist};

use super::gpus::GpuSteps;
use super::timing::Times;
use super::usage::PeakMemory;
use super::{state, truncate, usage};
use crate::sources::slurm::record::{Column, Record};
use crate::sources::slurm::times::TimeParser;
use crate::sources::slurm::values;

/// The limit on the steps that are kept for one run. A failed step is still kept up to twice this limit, and a step
/// that ran out of memory up to three times this limit.
const MAX_STEPS_PER_KIND: usize = 50;
/// Slurm's default `JobAcctGatherFrequency`. A shorter step may end before its first sample.
pub const SAMPLE_INTERVAL_SECONDS: i64 = 30;
/// The most memory that a batch script can use and still count as only waiting for its steps.
const MAX_IDLE_SHELL_BYTES: i64 = 8 << 20;

/// A run's steps, with totals that also cover the steps that are not kept.
#[derive(Clone, Default, Hash)]
pub struct Steps {
    /// The steps that are kept, and the number of all steps.
    pub accounts: Accounting,
    pub cpu_millis: Option<i64>,
    /// Whether some step had a placeholder in place of a value.
    pub has_placeholders: bool,
    pub gpus: GpuSteps,
    peaks: Vec<StepPeak>,
    out_of_memory_steps: Vec<OutOfMemoryStep>,
    /// The total duration of the measured steps on each set of nodes.
    measured_seconds: BTreeMap<NodeSet, i64>,
    /// Whether some step with several tasks reports only the memory of its largest task. Any total would then mislead.
    has_unusable_memory: bool,
    /// Whether some step's memory is missing, or may be that of its largest task alone.
    has_incomplete_memory: bool,
}

/// One step's peak memory, summed over its tasks.
#[derive(Clone, Copy, Hash)]
pub struct StepPeak {
    pub bytes: i64,
    pub start: Option<UnixSeconds>,
    pub seconds: Option<i64>,
    /// Whether this is the batch script, or another step that Slurm keeps open for the whole job.
    pub is_shell: bool,
}

/// A kept step that ran out of memory.
#[derive(Clone, Copy, Hash)]
struct OutOfMemoryStep {
    /// The step's index in [`Accounting::steps`].
    index: usize,
    limits: MemoryLimits,
}

/// The nodes of a step, as far as its record says.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct NodeSet {
    hosts: Option<String>,
    count: Option<u32>,
}

/// The peak memory of a run, derived from its steps.
pub struct RunMemory {
    /// The most memory that the steps held at the same time.
    pub bytes: i64,
    /// The most memory that any one step held.
    pub largest_step_bytes: i64,
    pub is_lower_bound: bool,
}

impl Steps {
    /// Adds a step. `id` is the part of the step's id after the dot, such as `batch` or `0`.
    pub fn add(&mut self, id: &str, record: &Record, time_parser: &TimeParser) -> Result<(), String> {
        let times = Times::parse(record, time_parser)?;
        let state_name = state::full_name(record);
        let exit = state::exit(record, state_name.as_deref())?;
        // A crash counts as the step's exit, whatever the step's state is.
        let crash = state::exit(record, None)?.filter(Exit::is_crash);
        let memory = usage::peak_memory(record);
        let step = Step {
            id: id.into(),
            name: record.get(Column::Name).map(truncate),
            exit: exit.or(crash),
            state: state_name,
            started: times.start,
            wall_seconds: times.elapsed,
            cpu_millis: usage::cpu_millis(record),
            memory_bytes: memory.total_bytes(),
            has_own_memory_limit: false,
        };
        self.has_placeholders |= record.placeholder_count > 0;
        self.add_to_totals(&step, &times);
        self.gpus.add(&step, record);
        if !is_extern(&step) {
            self.track_coverage(&step, record, memory);
        }
        self.keep_if_room(step, record);
        Ok(())
    }

    fn add_to_totals(&mut self, step: &Step, times: &Times) {
        self.accounts.step_count = self.accounts.step_count.saturating_add(1);
        if let Some(millis) = step.cpu_millis {
            self.cpu_millis = Some(self.cpu_millis.unwrap_or(0).saturating_add(millis));
        }
        if let Some(bytes) = step.memory_bytes {
            let start_to_end = times.start.zip(times.end).map(|(start, end)| end.saturating_sub(start));
            let seconds = start_to_end.or(times.elapsed);
            self.peaks.push(StepPeak { bytes, start: times.start, seconds, is_shell: is_shell(step) });
        }
    }

    /// Notes which nodes the step's measurements cover, and whether its memory is incomplete.
    fn track_coverage(&mut self, step: &Step, record: &Record, memory: PeakMemory) {
        self.has_unusable_memory |= memory == PeakMemory::LargestTaskOnly;
        self.has_incomplete_memory |= if step.memory_bytes.is_some() {
            !is_shell(step) && usage::may_be_largest_task_only(record)
        } else {
            step.wall_seconds.is_none_or(|seconds| seconds >= SAMPLE_INTERVAL_SECONDS)
        };
        if step.cpu_millis.is_some() || step.memory_bytes.is_some() {
            let count_in_tres = || record.tres(Column::AllocTres)?.count("node");
            let count = record.get(Column::Nodes).and_then(values::parse_exact_count).or_else(count_in_tres);
            let nodes = NodeSet { hosts: record.hosts().map(String::from), count };
            let total = self.measured_seconds.entry(nodes).or_default();
            *total = total.saturating_add(step.wall_seconds.unwrap_or(i64::MAX));
        }
    }

    fn keep_if_room(&mut self, step: Step, record: &Record) {
        let kind_count = 1 + usize::from(step.has_failed()) + usize::from(is_out_of_memory(&step));
        let index = self.accounts.steps.len();
        if index >= MAX_STEPS_PER_KIND * kind_count {
            return;
        }
        if is_out_of_memory(&step)
            && !is_shell(&step)
            && let Some(limits) = MemoryLimits::of(record)
        {
            self.out_of_memory_steps.push(OutOfMemoryStep { index, limits });
        }
        self.accounts.steps.push(step);
    }

    /// Returns the kept steps. A step that ran out of memory under a lower limit than the job's is marked.
    pub fn accounts_for_job(&self, job: &Record) -> Accounting {
        let mut accounts = self.accounts.clone();
        if let Some(job_limits) = MemoryLimits::of(job) {
            for step in &self.out_of_memory_steps {
                accounts.steps[step.index].has_own_memory_limit = step.limits.are_lower_than(job_limits);
            }
        }
        accounts
    }

    pub fn has_out_of_memory(&self) -> bool {
        self.accounts.steps.iter().any(is_out_of_memory)
    }

    /// Returns the peak memory of a run that lasted `run_seconds`, or `None` if the steps do not tell.
    pub fn memory(&self, run_seconds: Option<i64>) -> Option<RunMemory> {
        if self.has_unusable_memory {
            return None;
        }
        let largest_step_bytes = self.peaks.iter().map(|peak| peak.bytes).max()?;
        let with_shells = max_concurrent_bytes(self.peaks.iter(), run_seconds);
        let without_shells = max_concurrent_bytes(self.peaks.iter().filter(|peak| !peak.is_shell), run_seconds);
        let are_shells_idle = without_shells > 0 && with_shells - without_shells <= MAX_IDLE_SHELL_BYTES;
        let are_shells_negligible = are_shells_idle || is_within_one_percent(without_shells, with_shells);
        let bytes = if are_shells_negligible { without_shells } else { with_shells };

        let sum_of_peaks = self.peaks.iter().map(|peak| peak.bytes).fold(0, i64::saturating_add);
        let has_untimed_step = self.peaks.iter().any(|peak| peak.start.is_none() || peak.seconds.is_none());
        let may_overlap_more = has_untimed_step && sum_of_peaks > bytes && !is_within_one_percent(bytes, sum_of_peaks);
        Some(RunMemory { bytes, largest_step_bytes, is_lower_bound: self.has_incomplete_memory || may_overlap_more })
    }

    /// Whether each of the job's nodes had measured steps for half of the run.
    ///
    /// Slurm does not measure the processes that a job starts over SSH.
    pub fn cover_all_nodes(&self, node_count: u32, job_hosts: Option<&str>, run_seconds: Option<i64>) -> bool {
        if node_count <= 1 {
            return true;
        }
        let mut seconds_on_all_nodes: Option<i64> = None;
        let mut seconds_by_host = HashMap::<String, i64>::new();
        for (nodes, &seconds) in &self.measured_seconds {
            let has_all_nodes = nodes.count.is_some_and(|count| count >= node_count)
                || (nodes.hosts.is_some() && nodes.hosts.as_deref() == job_hosts);
            if has_all_nodes {
                seconds_on_all_nodes = Some(seconds_on_all_nodes.unwrap_or(0).saturating_add(seconds));
            } else if let Some(hosts) = &nodes.hosts {
                for host in hostlist::expand(hosts).unwrap_or_default() {
                    let total = seconds_by_host.entry(host).or_default();
                    *total = total.saturating_add(seconds);
                }
            }
        }
        let required_seconds = run_seconds.unwrap_or(0) / 2;
        if seconds_on_all_nodes.is_some_and(|seconds| seconds >= required_seconds) {
            return true;
        }
        let is_covered = |seconds: &&i64| seconds.saturating_add(seconds_on_all_nodes.unwrap_or(0)) >= required_seconds;
        seconds_by_host.values().filter(is_covered).count() >= node_count as usize
    }
}

/// Whether this is the `extern` step. A fixed-width table truncates that name.
pub fn is_extern(step: &Step) -> bool {
    step.id.starts_with("ex")
}

/// Whether Slurm keeps this step open for the whole job. Such steps have names, like `batch`, and not numbers.
fn is_shell(step: &Step) -> bool {
    step.id.starts_with(|first: char| first.is_ascii_alphabetic())
}

fn is_out_of_memory(step: &Step) -> bool {
    step.state.as_deref() == Some("OUT_OF_MEMORY")
}

/// Whether `larger` exceeds `bytes` by less than 1 %, which is below the error of Slurm's sampling.
fn is_within_one_percent(bytes: i64, larger: i64) -> bool {
    larger.saturating_sub(bytes) < bytes / 100
}

/// The start or the end of a step. At the same time, ends are sorted before starts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MemoryChange {
    at: UnixSeconds,
    bytes: i64,
}

/// Returns the largest sum of the peaks of steps that ran at the same time.
pub fn max_concurrent_bytes<'a>(peaks: impl Iterator<Item = &'a StepPeak>, run_seconds: Option<i64>) -> i64 {
    let mut changes = Vec::new();
    let mut max_bytes = 0;
    let mut bytes_at_midpoint: i64 = 0;
    for peak in peaks {
        max_bytes = max_bytes.max(peak.bytes);
        match (peak.start, peak.seconds) {
            (Some(start), Some(seconds @ 1..)) => {
                // Times are whole seconds, so one second of overlap proves nothing.
                let end = start.saturating_add((seconds - 1).max(1));
                changes.push(MemoryChange { at: start, bytes: peak.bytes });
                changes.push(MemoryChange { at: end, bytes: -peak.bytes });
            }
            // Steps that each last more than half of the run overlap at its midpoint, whenever they started.
            (None, Some(seconds)) if run_seconds.is_some_and(|run_seconds| seconds > run_seconds / 2) => {
                bytes_at_midpoint = bytes_at_midpoint.saturating_add(peak.bytes);
            }
            _ => {}
        }
    }
    changes.sort_unstable();
    let mut current_bytes: i64 = 0;
    for change in changes {
        current_bytes = current_bytes.saturating_add(change.bytes);
        max_bytes = max_bytes.max(current_bytes);
    }
    max_bytes.max(bytes_at_midpoint)
}

/// The memory that a job or a step was allocated.
#[derive(Clone, Copy, Hash)]
struct MemoryLimits {
    bytes_per_node: i64,
    bytes_per_cpu: i64,
}

impl MemoryLimits {
    fn of(record: &Record) -> Option<MemoryLimits> {
        let tres = record.tres(Column::AllocTres)?;
        let total_bytes = tres.requested_memory_bytes().filter(|bytes| *bytes > 0)?;
        Some(MemoryLimits {
            bytes_per_node: total_bytes.checked_div(tres.count("node")?.into())?,
            bytes_per_cpu: total_bytes.checked_div(tres.count("cpu")?.into())?,
        })
    }

    /// Whether both limits are clearly lower than those of `other`.
    fn are_lower_than(self, other: MemoryLimits) -> bool {
        let is_lower = |bytes: i64, other_bytes: i64| bytes < other_bytes && !is_within_one_percent(bytes, other_bytes);
        is_lower(self.bytes_per_node, other.bytes_per_node) && is_lower(self.bytes_per_cpu, other.bytes_per_cpu)
    }
}
