//! What is derived from a job's facts, and what every answer is made of.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::facts::{Accounts, Cause, Description, Footprint, Plan, Resources, Share, TaskKind};
use crate::{UnixSeconds, catalogue, hostlist, series};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum State {
    #[default]
    Pending,
    Running,
    Held,
    Transferring,
    Succeeded,
    Failed,
    Cancelled,
    Evicted,
    /// Failed, with a retry due. Once that retry exists, the attempt is `Failed`.
    Retrying,
    /// It has ended, and there is no record of how.
    Unknown,
}

impl State {
    /// Whether the time of an attempt in this state has produced nothing.
    pub fn is_wasted(self) -> bool {
        matches!(self, State::Failed | State::Retrying | State::Cancelled | State::Evicted | State::Held)
    }

    /// Whether a job in this state may still change.
    pub fn is_active(self) -> bool {
        !matches!(self, State::Succeeded | State::Failed | State::Cancelled | State::Unknown)
    }
}

/// A stretch of time on a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub start: UnixSeconds,
    pub seconds: i64,
}

/// One try at a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// 32 hexadecimal digits, of which the first 16 are the task's id.
    pub job_id: String,
    pub origin: String,
    pub scheduler: String,
    pub scheduler_id: String,
    pub description: Description,
    /// From 0. It also counts retries that were never seen.
    pub retry: u32,
    pub is_last: bool,
    pub state: State,
    /// 0 where it is unknown.
    pub submitted: UnixSeconds,
    /// When it began to wait: the submission, or the end of the attempt before.
    pub queued: Option<UnixSeconds>,
    /// Where a workflow manager submitted the job again for this attempt, the end of the one before.
    pub previous_end: Option<UnixSeconds>,
    pub started: Option<UnixSeconds>,
    pub ended: Option<UnixSeconds>,
    /// The latest time at which anything is known to have happened to it.
    pub updated: UnixSeconds,
    pub site: Option<String>,
    pub host: Option<String>,
    pub request: Resources,
    /// Still on its machine, so its wall time grows with its scheduler's clock.
    pub is_open: bool,
    /// The run that executed, once it has ended. The start may be an estimate.
    pub run: Option<Span>,
    /// Earlier stays on a machine in which the program never started.
    pub false_starts: Option<Span>,
    /// While its program has yet to start: how many launches have come to nothing.
    pub failed_launches: u32,
    pub is_suspended: bool,
    pub cpu_millis: Option<i64>,
    pub memory_bytes: Option<i64>,
    pub disk_bytes: Option<i64>,
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    /// Why the scheduler ended the run.
    pub stop: Option<Cause>,
    /// Why the job was removed or, while it is pending, why it was last not placed.
    pub reason: Option<String>,
    pub not_before: Option<UnixSeconds>,
    pub holds: Vec<Hold>,
    /// On the last attempt, the holds of all the others.
    pub earlier_holds: Vec<Hold>,
    pub plan: Option<Plan>,
    /// Only the scheduler's counters show that it happened, and its times are a share of their totals.
    pub is_estimated: bool,
    /// One of its dates or its length cannot be right, so it counts in no usage.
    pub is_implausible: bool,
    /// Its CPU time is more than its machines could have delivered, and counts in no total.
    pub has_impossible_cpu_time: bool,
    /// The first seconds of `run`, whose work a checkpoint saved for a later attempt. They are never waste.
    pub checkpointed_seconds: Option<i64>,
    /// Some of its machines or steps were not measured, so its CPU time and memory are lower bounds.
    pub is_partly_measured: bool,
    /// `memory_bytes` may include the page cache, so it is an upper bound.
    pub memory_may_include_cache: bool,
    /// The true exit code may be 128 more than `exit_code`.
    pub exit_code_is_ambiguous: bool,
    /// Slurm's word for why it waits, or for how it ended.
    pub keyword: Option<String>,
    pub shares: Vec<Share>,
    pub accounts: Accounts,
    pub footprint: Option<Footprint>,
    /// Where that is not `job_id`.
    pub document_id: Option<String>,
    /// The GPUs that the job asked for, where its slot had more. `request.gpus` is then what it was given.
    pub asked_gpus: Option<u32>,
    /// It ended while its scheduler could not hear from it. Its wall time is what was observed, so a lower bound.
    pub ended_unobserved: bool,
    /// It ran on its scheduler's own machines, and so in no pilot.
    #[serde(default)]
    pub is_on_own_machines: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub cause: Cause,
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    /// `since`, or else the nearest time that is known.
    pub around: UnixSeconds,
    pub is_active: bool,
    /// Its attempt's.
    pub site: Option<String>,
    pub host: Option<String>,
}

/// No scheduler record is older than 1990, and none is yet from 2100.
pub const PLAUSIBLE_DATES: std::ops::Range<UnixSeconds> = 631_152_000..4_102_444_800;
/// Two years.
pub const LONGEST_PLAUSIBLE_RUN: i64 = 2 * 365 * 86_400;

impl Attempt {
    pub fn task_id(&self) -> &str {
        self.job_id.get(..16).unwrap_or_default()
    }

    pub fn document_id(&self) -> &str {
        self.document_id.as_ref().unwrap_or(&self.job_id)
    }

    /// Whether its outcome is unknown, as when it left the queue unseen.
    pub fn is_lost(&self) -> bool {
        self.state == State::Unknown
    }

    pub fn is_slurm(&self) -> bool {
        self.description.task_kind == TaskKind::Slurm
    }

    /// What Slurm's word for it means.
    pub fn slurm_entry(&self) -> Option<&'static catalogue::Entry> {
        self.keyword.as_deref().map(catalogue::slurm)
    }

    /// Its machines, by their short names.
    pub fn hosts(&self) -> Vec<String> {
        let names = self.host.as_deref().and_then(|list| hostlist::expand(list).ok()).unwrap_or_default();
        names.iter().map(|name| hostlist::short_name(name)).collect()
    }

    /// How its nodes name it.
    pub fn tag(&self) -> String {
        match self.is_slurm() {
            true => series::tag::slurm(self.description.raw_id.as_ref().unwrap_or(&self.scheduler_id)),
            false => series::tag::htcondor(&self.scheduler, &self.scheduler_id),
        }
    }

    /// By its nodes' readings, or else by the scheduler's accounting.
    pub fn energy_joules(&self) -> Option<i64> {
        let measured =
            self.footprint.as_ref().and_then(|it| Some((it.energy_joules?, it.energy_from == ["node_power"])));
        match measured {
            Some((joules, true)) => Some(joules),
            partial => self.accounts.energy_joules.or(partial.map(|(joules, _)| joules)),
        }
    }

    pub fn is_cms(&self) -> bool {
        matches!(self.description.task_kind, TaskKind::Crab | TaskKind::WmAgent)
    }

    /// Its time on machines, once it has left them.
    pub fn wall_seconds(&self) -> Option<i64> {
        let spans = [self.run, self.false_starts].into_iter().flatten();
        spans.map(|span| span.seconds).reduce(i64::saturating_add).filter(|_| !self.is_open)
    }

    /// Like [`Attempt::wall_seconds`], with an open attempt counted up to `as_of`.
    pub fn wall_seconds_at(&self, as_of: Option<UnixSeconds>) -> Option<i64> {
        if !self.is_open {
            return self.wall_seconds();
        }
        let running = as_of?.saturating_sub(self.started?).max(0);
        Some(running.saturating_add(self.false_starts.map_or(0, |span| span.seconds)))
    }

    /// The CPU time and the claimed core time of an ended attempt that has both. Efficiency is the ratio of their sums.
    pub fn rated_millis(&self) -> Option<(i64, i64)> {
        let claimed = self.wall_seconds()?.saturating_mul(self.request.cpus?.into()).saturating_mul(1000);
        Some((self.cpu_millis?, claimed))
            .filter(|_| claimed > 0 && !self.has_impossible_cpu_time && !self.ended_unobserved)
    }

    /// 1 is every claimed core fully used. A job that used more than it claimed shows more.
    pub fn cpu_efficiency(&self) -> Option<f64> {
        self.rated_millis().map(|(used, claimed)| used as f64 / claimed as f64)
    }

    /// A launch or two can be lost to a restart of the scheduler.
    pub fn keeps_failing_to_start(&self) -> bool {
        self.failed_launches >= 3 && matches!(self.state, State::Pending | State::Running)
    }

    /// When it started, or was given up. `None` while it waits, or if it is not known when it began to.
    pub fn wait_end(&self) -> Option<UnixSeconds> {
        let waits = self.is_last && matches!(self.state, State::Pending | State::Held);
        let start = self.started.or(self.run.map(|run| run.start));
        Some(start.or((!waits).then(|| self.ended.unwrap_or(self.updated)))?.max(self.queued?))
    }

    pub fn wait_seconds(&self) -> Option<i64> {
        Some(self.started?.saturating_sub(self.queued?)).filter(|seconds| *seconds >= 0)
    }
}
