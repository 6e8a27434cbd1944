//! A run's steps, and what they add up to.

use std::collections::{BTreeMap, HashMap};

use gridscope_schema::facts::{Accounts, Exit, Step};
use gridscope_schema::{UnixSeconds, hostlist};

use super::{figures, state};
use crate::sources::slurm::record::{Column, Record};
use crate::sources::slurm::times::Clock;
use crate::sources::slurm::values;
use crate::sources::slurm::values::Tres;

/// Of a run's steps, this many are kept, then as many that failed, then as many that ran out of memory.
const MAX_STEPS: usize = 50;
/// Slurm's default `JobAcctGatherFrequency`. A shorter step may end before its first sample.
const SAMPLE_SECONDS: i64 = 30;

/// A batch script that takes no more than this only waits for its steps.
const IDLE_SHELL_BYTES: i64 = 8 << 20;

/// One step's peak memory, summed over its tasks.
#[derive(Clone, Copy, Hash)]
struct Peak {
    bytes: i64,
    start: Option<UnixSeconds>,
    seconds: Option<i64>,
    /// The batch script or another step that Slurm keeps open for the whole job.
    is_shell: bool,
}

/// A run's steps, with totals that also cover the steps that are not kept.
#[derive(Clone, Default, Hash)]
pub struct Steps {
    pub accounts: Accounts,
    pub cpu_millis: Option<i64>,
    /// Whether a step had a placeholder in the place of a figure.
    pub has_placeholders: bool,
    peaks: Vec<Peak>,
    /// For each kept step that ran out of memory, by its place: its limit for each node and for each CPU.
    exhausted_limits: Vec<(usize, [i64; 2])>,
    /// The measured steps' seconds, by their host list and count of nodes.
    measured_seconds: BTreeMap<(Option<String>, Option<u32>), i64>,
    /// Only the largest of some step's several tasks is known, so any total would mislead.
    lacks_memory: bool,
    /// Some step's memory is missing, or may be that of its largest task alone.
    has_memory_gap: bool,
}

/// The most memory that a run's steps held at once.
pub struct Memory {
    pub bytes: i64,
    /// The most that any one step held.
    pub largest_step_bytes: i64,
    pub is_lower_bound: bool,
}

/// Whether `more` is within 1 % of `bytes`, which is less than the error of Slurm's sampling.
fn is_about(bytes: i64, more: i64) -> bool {
    more.saturating_sub(bytes) < bytes / 100
}

/// The largest sum of the peaks of steps that ran at the same time.
fn concurrent_bytes<'a>(peaks: impl Iterator<Item = &'a Peak>, run_seconds: Option<i64>) -> i64 {
    let mut changes = Vec::new();
    let mut largest = 0;
    let mut at_midpoint: i64 = 0;
    for peak in peaks {
        largest = largest.max(peak.bytes);
        match (peak.start, peak.seconds) {
            (Some(start), Some(seconds @ 1..)) => {
                // Times are whole seconds, so one second of overlap proves nothing.
                let end = start.saturating_add((seconds - 1).max(1));
                changes.extend([(start, peak.bytes), (end, -peak.bytes)]);
            }
            // Steps that each last more than half of the run overlap, whenever they began.
            (None, Some(seconds)) if run_seconds.is_some_and(|run| seconds > run / 2) => {
                at_midpoint = at_midpoint.saturating_add(peak.bytes);
            }
            _ => {}
        }
    }
    changes.sort_unstable();
    let mut held: i64 = 0;
    for (_, change) in changes {
        held = held.saturating_add(change);
        largest = largest.max(held);
    }
    largest.max(at_midpoint)
}

impl Steps {
    pub fn add(&mut self, id: &str, record: &Record, clock: &Clock) -> Result<(), String> {
        let times = figures::times(record, clock)?;
        let word = state::word(record);
        let memory = figures::memory_bytes(record);
        let step = Step {
            id: id.into(),
            name: record.get(Column::Name).map(super::short),
            exit: state::exit(record, word.as_deref())?.or(state::exit(record, None)?.filter(Exit::is_crash)),
            state: word,
            started: times.start,
            wall_seconds: times.elapsed,
            cpu_millis: figures::cpu_millis(record),
            memory_bytes: memory.flatten(),
            has_own_memory_limit: false,
        };
        // A fixed-width table cuts the name short.
        let is_extern = id.starts_with("ex");
        let is_shell = id.starts_with(|first: char| first.is_ascii_alphabetic());
        self.has_placeholders |= record.placeholders > 0;
        self.cpu_millis = self.cpu_millis.into_iter().chain(step.cpu_millis).reduce(i64::saturating_add);
        if let Some(bytes) = step.memory_bytes {
            let span = times.start.zip(times.end).map(|(start, end)| end.saturating_sub(start));
            self.peaks.push(Peak { bytes, start: times.start, seconds: span.or(times.elapsed), is_shell });
        }
        if !is_extern {
            self.lacks_memory |= memory == Some(None);
            self.has_memory_gap |= match step.memory_bytes {
                Some(_) => !is_shell && figures::may_be_one_of_several_tasks(record),
                None => times.elapsed.is_none_or(|seconds| seconds >= SAMPLE_SECONDS),
            };
            if step.cpu_millis.is_some() || step.memory_bytes.is_some() {
                self.add_measured(record, times.elapsed);
            }
        }
        self.accounts.step_count = self.accounts.step_count.saturating_add(1);
        let groups = 1 + usize::from(step.has_failed()) + usize::from(is_out_of_memory(&step));
        if self.accounts.steps.len() < MAX_STEPS * groups {
            if let Some(limits) = memory_limits(record).filter(|_| is_out_of_memory(&step) && !is_shell) {
                self.exhausted_limits.push((self.accounts.steps.len(), limits));
            }
            self.accounts.steps.push(step);
        }
        Ok(())
    }

    fn add_measured(&mut self, record: &Record, seconds: Option<i64>) {
        let in_tres = || Tres(record.get(Column::AllocTres)?).count("node");
        let nodes = record.get(Column::Nodes).and_then(values::count).flatten().or_else(in_tres);
        let total = self.measured_seconds.entry((figures::hosts(record).map(String::from), nodes)).or_default();
        *total = total.saturating_add(seconds.unwrap_or(i64::MAX));
    }

    /// The steps, compared with their job's record.
    pub fn accounts_within(&self, job: &Record) -> Accounts {
        let mut accounts = self.accounts.clone();
        let Some(of_job) = memory_limits(job) else { return accounts };
        for (place, limits) in &self.exhausted_limits {
            let is_lower = |(own, of_job): (&i64, i64)| *own < of_job && !is_about(*own, of_job);
            accounts.steps[*place].has_own_memory_limit = limits.iter().zip(of_job).all(is_lower);
        }
        accounts
    }

    pub fn has_out_of_memory(&self) -> bool {
        self.accounts.steps.iter().any(is_out_of_memory)
    }

    pub fn memory(&self, run_seconds: Option<i64>) -> Option<Memory> {
        let largest_step_bytes = self.peaks.iter().map(|peak| peak.bytes).max().filter(|_| !self.lacks_memory)?;
        let with_shells = concurrent_bytes(self.peaks.iter(), run_seconds);
        let without_shells = concurrent_bytes(self.peaks.iter().filter(|peak| !peak.is_shell), run_seconds);
        let only_waits = without_shells > 0 && with_shells - without_shells <= IDLE_SHELL_BYTES;
        let bytes = if only_waits || is_about(without_shells, with_shells) { without_shells } else { with_shells };
        let sum = self.peaks.iter().map(|peak| peak.bytes).fold(0, i64::saturating_add);
        let may_overlap_more = self.peaks.iter().any(|peak| peak.start.and(peak.seconds).is_none())
            && sum > bytes
            && !is_about(bytes, sum);
        Some(Memory { bytes, largest_step_bytes, is_lower_bound: self.has_memory_gap || may_overlap_more })
    }

    /// Whether each node had a measured step for half of the run. Slurm does not see what a job starts over SSH.
    pub fn cover(&self, nodes: u32, hosts: Option<&str>, run_seconds: Option<i64>) -> bool {
        if nodes <= 1 {
            return true;
        }
        let mut on_all: Option<i64> = None;
        let mut by_host = HashMap::<String, i64>::new();
        for ((list, count), seconds) in &self.measured_seconds {
            if *count >= Some(nodes) || (list.is_some() && list.as_deref() == hosts) {
                on_all = Some(seconds.saturating_add(on_all.unwrap_or(0)));
            } else if let Some(list) = list {
                for host in hostlist::expand(list).unwrap_or_default() {
                    let total = by_host.entry(host).or_default();
                    *total = total.saturating_add(*seconds);
                }
            }
        }
        let needed = run_seconds.unwrap_or(0) / 2;
        let covered = by_host.values().filter(|seconds| seconds.saturating_add(on_all.unwrap_or(0)) >= needed);
        on_all >= Some(needed) || covered.count() >= nodes as usize
    }
}

/// The allocated memory for each node, and for each CPU.
fn memory_limits(record: &Record) -> Option<[i64; 2]> {
    let tres = Tres(record.get(Column::AllocTres)?);
    let bytes = tres.requested_memory().filter(|bytes| *bytes > 0)?;
    let each = |name| bytes.checked_div(tres.count(name)?.into());
    Some([each("node")?, each("cpu")?])
}

fn is_out_of_memory(step: &Step) -> bool {
    step.state.as_deref() == Some("OUT_OF_MEMORY")
}
