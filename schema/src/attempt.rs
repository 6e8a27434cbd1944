//! Attempts, which are derived from a job's facts. Every query about jobs is computed from attempts.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::facts::{
    Accounting, Description, ErrorSignature, FailedScript, Footprint, GpuUsage, HostAllocation, Plan, Resources,
    StopCause, TaskKind,
};
pub use crate::state::State;
use crate::{UnixSeconds, hostlist, series};

/// The dates that a scheduler record can have: from 1990 up to 2100.
pub const PLAUSIBLE_DATES: Range<UnixSeconds> = 631_152_000..4_102_444_800;
/// The longest plausible wall time of an attempt: two years.
pub const MAX_PLAUSIBLE_RUN_SECONDS: i64 = 2 * 365 * 86_400;
/// The number of failed launches from which a job counts as failing to start. One or two launches can be lost to a
/// restart of the scheduler.
const MIN_REPEATED_LAUNCH_FAILURES: u32 = 3;

/// A period that a job spent on a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub start: UnixSeconds,
    pub seconds: i64,
}

impl Span {
    pub(crate) fn end(self) -> UnixSeconds {
        self.start.saturating_add(self.seconds)
    }
}

/// One try at a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// 32 hexadecimal digits.
    pub job_id: String,
    pub origin: String,
    pub scheduler: String,
    pub scheduler_id: String,
    pub description: Description,
    /// The number of the attempt, from 0. Retries that were never seen are counted too.
    pub retry: u32,
    pub is_last: bool,
    pub state: State,
    /// The time of submission, or 0 if unknown.
    pub submitted: UnixSeconds,
    /// When the attempt began to wait: at the submission, or at the end of the previous attempt.
    pub queued: Option<UnixSeconds>,
    /// The end of the previous attempt, if a workflow manager resubmitted the job for this attempt.
    pub previous_end: Option<UnixSeconds>,
    pub started: Option<UnixSeconds>,
    pub ended: Option<UnixSeconds>,
    /// The time of the attempt's latest known change.
    pub updated: UnixSeconds,
    pub site: Option<String>,
    pub host: Option<String>,
    pub request: Resources,
    /// Whether the attempt is still on its machine. Its wall time then grows with its scheduler's watermark.
    pub is_open: bool,
    /// The run that executed the program, once that run has ended. The start may be an estimate.
    pub run: Option<Span>,
    /// The earlier runs in which the program never started, added up.
    pub false_starts: Option<Span>,
    /// The number of launches that have failed, while the program has yet to start.
    pub failed_launches: u32,
    pub is_suspended: bool,
    pub cpu_millis: Option<i64>,
    pub memory_bytes: Option<i64>,
    pub disk_bytes: Option<i64>,
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    /// Why the scheduler ended the run.
    #[serde(rename = "stop")]
    pub stop_cause: Option<StopCause>,
    /// Why the job was removed or, while it is pending, why the scheduler last failed to place it.
    pub reason: Option<String>,
    /// The earliest time at which the scheduler will start the job.
    pub not_before: Option<UnixSeconds>,
    pub holds: Vec<Hold>,
    /// The holds of all the job's earlier attempts. Only the last attempt has this list.
    pub earlier_holds: Vec<Hold>,
    /// The work that the job is to submit, if the job is a manager.
    pub plan: Option<Plan>,
    /// Whether only the scheduler's counters show the attempt. Its times are then a share of the counters' totals.
    pub is_estimated: bool,
    /// Whether a date, the length or the size of the attempt cannot be right. The attempt then counts in no usage.
    pub is_implausible: bool,
    /// Whether the CPU time is more than the machines could have delivered. The CPU time then counts in no total.
    pub has_impossible_cpu_time: bool,
    /// The number of seconds at the start of `run` that a checkpoint saved for a later attempt. They never count as
    /// wasted.
    pub checkpointed_seconds: Option<i64>,
    /// Whether some machines or steps were not measured. CPU time and memory are then lower bounds.
    pub is_partly_measured: bool,
    /// Whether `memory_bytes` may include the page cache, which makes it an upper bound.
    pub memory_may_include_cache: bool,
    /// Whether the true exit code may be 128 more than `exit_code`.
    pub exit_code_is_ambiguous: bool,
    /// Slurm's reason for a pending job, or Slurm's state for an ended job.
    pub keyword: Option<String>,
    #[serde(rename = "shares")]
    pub host_allocations: Vec<HostAllocation>,
    #[serde(rename = "accounts")]
    pub accounting: Accounting,
    pub footprint: Option<Footprint>,
    /// The id of the job's document, if that id is not `job_id`.
    pub document_id: Option<String>,
    /// The GPUs that the job requested, if its slot had more. `request.gpus` is then the slot's number.
    #[serde(rename = "asked_gpus")]
    pub requested_gpus: Option<u32>,
    /// Whether the attempt ended while out of contact with its scheduler. The wall time is then a lower bound.
    pub ended_unobserved: bool,
    /// Whether the attempt ran on its scheduler's own machines, and therefore in no pilot.
    #[serde(default)]
    pub is_on_own_machines: bool,
    /// The id of the job's task, if that id is not the first half of `job_id`.
    #[serde(default)]
    pub task_id: Option<String>,
    /// The HTCondor cluster, or the Slurm job or array, with which the job was first submitted.
    #[serde(default)]
    pub submission_id: String,
    /// The id of the first try, if the job is one of several tries of the same work. See [`Link`](crate::facts::Link).
    #[serde(default)]
    pub first_job_id: Option<String>,
    /// Whether a later try has taken over the job's work. Only a manager's attempt is then still the last.
    #[serde(default)]
    pub is_superseded: bool,
    #[serde(default)]
    pub error: Option<ErrorSignature>,
    #[serde(default)]
    pub gpu_usage: Option<GpuUsage>,
    /// The scheduler ids of the jobs or arrays that the job waited for.
    #[serde(default)]
    pub dependencies: Vec<String>,
    #[serde(default)]
    pub failed_script: Option<FailedScript>,
}

/// A hold of a job, current or past.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub cause: StopCause,
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    /// The start of the hold if that is known, or else the nearest known time.
    #[serde(rename = "around")]
    pub approximate_time: UnixSeconds,
    pub is_active: bool,
    /// The site of the hold's attempt.
    pub site: Option<String>,
    pub host: Option<String>,
}

impl Attempt {
    /// Returns the id by which the API names the attempt.
    pub fn id(&self) -> String {
        format!("{}-{}", self.job_id, self.retry)
    }

    pub fn task_id(&self) -> &str {
        self.task_id.as_deref().unwrap_or(self.job_id_prefix())
    }

    /// Returns the first half of the job's id. It is the task's id, unless a name, a workflow or a link groups the job.
    pub fn job_id_prefix(&self) -> &str {
        self.job_id.get(..16).unwrap_or_default()
    }

    /// Returns an id that all tries of one piece of work share.
    pub fn work_id(&self) -> &str {
        self.first_job_id.as_ref().unwrap_or(&self.job_id)
    }

    /// Returns the mean use of the attempt's GPUs in percent, by the scheduler's own measurement.
    pub fn reported_gpu_percent(&self) -> Option<f64> {
        let gpus = self.request.gpus.filter(|gpus| *gpus > 0)?;
        let percent = f64::from(self.gpu_usage?.busy_permille?) / 10.0 / f64::from(gpus);
        Some(percent.min(100.0))
    }

    pub fn document_id(&self) -> &str {
        self.document_id.as_ref().unwrap_or(&self.job_id)
    }

    /// Whether the outcome is unknown, as when the job left the queue unseen.
    pub fn is_lost(&self) -> bool {
        self.state == State::Unknown
    }

    /// Whether the attempt has holds or a failed step, is suspended, or keeps failing to start.
    pub fn is_notable(&self) -> bool {
        !self.holds.is_empty()
            || self.is_suspended
            || self.accounting.steps.iter().any(|step| step.has_failed())
            || self.keeps_failing_to_start()
    }

    pub fn is_slurm(&self) -> bool {
        self.description.task_kind == TaskKind::Slurm
    }

    pub fn is_cms(&self) -> bool {
        matches!(self.description.task_kind, TaskKind::Crab | TaskKind::WmAgent)
    }

    /// Returns the short names of the attempt's machines.
    pub fn hosts(&self) -> Vec<String> {
        let Some(list) = &self.host else { return Vec::new() };
        let names = hostlist::expand(list).unwrap_or_default();
        names.iter().map(|name| hostlist::short_name(name)).collect()
    }

    /// Returns the [`series::job_tag`] by which nodes name the job.
    pub fn job_tag(&self) -> String {
        if self.is_slurm() {
            series::job_tag::slurm(self.description.raw_id.as_ref().unwrap_or(&self.scheduler_id))
        } else {
            series::job_tag::htcondor(&self.scheduler, &self.scheduler_id)
        }
    }

    /// Returns the energy that the attempt used. Samples of whole nodes' power are preferred, then the scheduler's
    /// accounting, then samples of the power of some parts.
    pub fn energy_joules(&self) -> Option<i64> {
        let Some(footprint) = &self.footprint else { return self.accounting.energy_joules };
        if footprint.energy_from == ["node_power"] {
            footprint.energy_joules.or(self.accounting.energy_joules)
        } else {
            self.accounting.energy_joules.or(footprint.energy_joules)
        }
    }

    /// Returns the time spent on machines, false starts included. `None` while the attempt is open.
    pub fn wall_seconds(&self) -> Option<i64> {
        if self.is_open {
            return None;
        }
        let spans = [self.run, self.false_starts].into_iter().flatten();
        spans.map(|span| span.seconds).reduce(i64::saturating_add)
    }

    /// Returns the time spent on machines, false starts included. An open attempt counts up to `as_of`.
    pub fn wall_seconds_at(&self, as_of: Option<UnixSeconds>) -> Option<i64> {
        if !self.is_open {
            return self.wall_seconds();
        }
        let running_seconds = as_of?.saturating_sub(self.started?).max(0);
        let false_start_seconds = self.false_starts.map_or(0, |span| span.seconds);
        Some(running_seconds.saturating_add(false_start_seconds))
    }

    /// Returns the CPU time and the claimed core time of an ended attempt, if both are known and reliable. The CPU
    /// efficiency of a group of attempts is the ratio of the two sums.
    pub fn rated_millis(&self) -> Option<(i64, i64)> {
        if self.has_impossible_cpu_time || self.ended_unobserved {
            return None;
        }
        let cpu_millis = self.cpu_millis?;
        let claimed_millis = self.core_seconds()?.saturating_mul(1000);
        (claimed_millis > 0).then_some((cpu_millis, claimed_millis))
    }

    /// Returns the wall time of an ended attempt, times its cores.
    pub(crate) fn core_seconds(&self) -> Option<i64> {
        Some(self.wall_seconds()?.saturating_mul(self.request.cpus?.into()))
    }

    /// Returns the used share of the claimed core time. The share is above 1 if the job used more than it claimed.
    pub fn cpu_efficiency(&self) -> Option<f64> {
        let (cpu_millis, claimed_millis) = self.rated_millis()?;
        Some(cpu_millis as f64 / claimed_millis as f64)
    }

    /// Whether the job is still queued, and several of its launches have failed before the program started.
    pub fn keeps_failing_to_start(&self) -> bool {
        self.failed_launches >= MIN_REPEATED_LAUNCH_FAILURES && matches!(self.state, State::Pending | State::Running)
    }

    /// Returns the time at which the attempt started or was given up. `None` while the attempt waits, or if the start
    /// of the wait is unknown.
    pub fn wait_end(&self) -> Option<UnixSeconds> {
        let queued = self.queued?;
        let is_waiting = self.is_last && matches!(self.state, State::Pending | State::Held);
        let end = match self.start_or_estimate() {
            Some(start) => start,
            None if is_waiting => return None,
            None => self.ended.unwrap_or(self.updated),
        };
        Some(end.max(queued))
    }

    /// Returns the time from queueing to the start.
    pub fn wait_seconds(&self) -> Option<i64> {
        let seconds = self.started?.saturating_sub(self.queued?);
        (seconds >= 0).then_some(seconds)
    }

    /// Returns the recorded start, or else the estimated start of the run.
    pub(crate) fn start_or_estimate(&self) -> Option<UnixSeconds> {
        self.started.or(self.run.map(|run| run.start))
    }
}
