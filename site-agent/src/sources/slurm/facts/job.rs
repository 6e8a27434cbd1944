//! A job's parsed record, and its description, status and hold.
//!
//! Each group of facts has a `progress`: a list of numbers that is compared from left to right when two versions of the
//! group are merged. Stored facts have such lists too, so a new number may only be added at the end.

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{
    Description, Exit, HoldFacts, HoldOnset, Log, ManagerVerdict, Phase, Resources, Status, StopCause, TaskKind,
    UNKNOWN_USER,
};
use gridscope_schema::merge::{FieldGroup, Version, Versioned};

use super::submit_line::SubmitLine;
use super::timing::Times;
use super::{Allocation, Context, files, relations, resources, revision, state, truncate};
use crate::sources::slurm::job_id::JobId;
use crate::sources::slurm::record::{Column, Record, Tool};

const MAX_KEYWORD_CHARS: usize = 80;

/// How far a job has come. The numbers are stored as part of a version's progress.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Waiting = 1,
    Running = 2,
    /// The job has ended, but how is unknown.
    Lost = 3,
    Ended = 4,
}

impl Stage {
    fn of(phase: Phase) -> Stage {
        match phase {
            Phase::Pending | Phase::Held => Stage::Waiting,
            Phase::Running | Phase::Suspended | Phase::Transferring => Stage::Running,
            Phase::Lost => Stage::Lost,
            Phase::Completed | Phase::Removed => Stage::Ended,
        }
    }
}

/// An allocation, with the parsed values that all groups of its facts depend on.
pub struct Job<'a> {
    pub allocation: &'a Allocation,
    pub record: &'a Record,
    pub context: &'a Context<'a>,
    /// The full name of Slurm's state, such as `NODE_FAIL`.
    state_name: Option<String>,
    pub phase: Phase,
    pub stage: Stage,
    pub times: Times,
    pub exit: Option<Exit>,
    pub has_run: bool,
    /// The command that submitted the job, if the record has it and it is `sbatch`.
    pub submit_line: Option<SubmitLine<'a>>,
}

impl<'a> Job<'a> {
    /// Parses the allocation's times and state. Returns `Ok(None)` for a job in a transient state.
    pub fn parse(allocation: &'a Allocation, context: &'a Context<'a>) -> Result<Option<Job<'a>>, String> {
        let record = &allocation.record;
        let mut times = Times::parse(record, context.time_parser)?;
        let state_name = state::full_name(record);
        let exit = state::exit(record, state_name.as_deref())?;
        let phase = match &state_name {
            Some(name) => state::phase(name, record),
            None if record.has_column(Column::State) => return Err("the row has no State".into()),
            None => Some(infer_phase(record, &times, exit)),
        };
        let Some(phase) = phase else { return Ok(None) };
        let stage = Stage::of(phase);
        if stage <= Stage::Running && !record.has_column(Column::Elapsed) && !record.has_column(Column::ElapsedRaw) {
            // The time was calculated from the end, which is only a forecast.
            times.elapsed = None;
        }
        let has_run = match stage {
            Stage::Waiting => false,
            Stage::Running => true,
            Stage::Lost | Stage::Ended => has_ended_job_run(allocation, state_name.as_deref(), &times),
        };
        let submit_line = SubmitLine::parse(record);
        Ok(Some(Job { allocation, record, context, state_name, phase, stage, times, exit, has_run, submit_line }))
    }

    pub fn has_ended(&self) -> bool {
        self.stage > Stage::Running
    }

    /// Returns the start of the job's run. The start in a waiting job's record is only a forecast.
    pub fn start(&self) -> Option<UnixSeconds> {
        if self.has_run { self.times.start } else { None }
    }

    /// Returns the job's end. The end in an unfinished job's record is only a forecast.
    pub fn end(&self) -> Option<UnixSeconds> {
        if self.has_ended() { self.times.end } else { None }
    }

    /// Gives a group of facts its version.
    ///
    /// The controller outranks the accounting, as it has the full exit code, the name as typed, and the current reason.
    pub fn versioned<T>(&self, progress: Vec<i64>, value: T) -> FieldGroup<T> {
        let version = Version {
            progress,
            revision: revision(self.context.settings),
            source_rank: (self.record.tool == Tool::Controller).into(),
            serial: self.context.serial,
        };
        Some(Versioned { version, value })
    }

    /// Counts the known amounts in a request.
    ///
    /// A placeholder such as `NO_VAL` counts as known, so that these facts replace older ones that took the placeholder
    /// for an amount.
    pub fn count_known_amounts(&self, request: &Resources) -> i64 {
        let is_known = [
            request.cpus.is_some(),
            request.gpus.is_some(),
            request.nodes.is_some(),
            request.memory_bytes.is_some(),
            request.wall_seconds.is_some(),
        ];
        let known_count: i64 = is_known.into_iter().map(i64::from).sum();
        (known_count + i64::from(self.record.placeholder_count)).min(is_known.len() as i64)
    }

    pub fn description(&self, id: JobId, reported_logs: Option<Vec<Log>>) -> Result<Description, String> {
        let text = |column| self.record.get(column).map(truncate);
        let user = text(Column::User).or_else(|| text(Column::Uid).map(|uid| format!("uid {uid}")));
        // A range of array tasks has no raw id of its own.
        let raw_id = if id.is_range() { None } else { text(Column::RawId) };
        Ok(Description {
            task: id.task.into(),
            task_kind: TaskKind::Slurm,
            user: user.unwrap_or_else(|| UNKNOWN_USER.into()),
            request: resources::parse(self.record, self.times.elapsed)?,
            project: text(Column::Account),
            partition: text(Column::Partition),
            qos: text(Column::Qos),
            name: text(Column::Name),
            // The raw id is dropped if it repeats the JobID column. If the source has no JobID column, the raw id is
            // kept although it equals the job's id. That equality shows that the job may be an array's task.
            raw_id: raw_id.filter(|raw_id| Some(raw_id.as_str()) != self.record.get(Column::JobId)),
            logs: reported_logs.unwrap_or_else(|| files::guessed_logs(self, id)),
            program: files::program(self),
            working_folder: text(Column::WorkDir),
            workflow: relations::workflow(self, id),
            retry_of: relations::retry_of(self),
            ..Description::default()
        })
    }

    /// Returns the progress of a description. The description that knows more wins.
    pub fn description_progress(&self, description: &Description, id: JobId, reported_log_count: usize) -> Vec<i64> {
        let has_raw_id = self.record.get(Column::RawId).is_some() && !id.is_range();
        let names = [&description.name, &description.project, &description.partition];
        let known_text_count = names.into_iter().flatten().count() + usize::from(has_raw_id) + reported_log_count;
        let details = [&description.program, &description.working_folder, &description.retry_of];
        let known_detail_count = details.into_iter().flatten().count() + usize::from(description.workflow.is_some());
        // A fixed-width table ends a truncated name with `+`.
        let has_full_user_name = self.record.get(Column::User).is_some_and(|name| !name.ends_with('+'));
        vec![
            (description.user != UNKNOWN_USER).into(),
            self.has_run.into(),
            known_text_count as i64 + self.count_known_amounts(&description.request),
            has_full_user_name.into(),
            description.request.memory_per.is_some().into(),
            known_detail_count as i64,
            i64::from(description.qos.is_some()) + i64::from(description.request.billing.is_some()),
        ]
    }

    pub fn status(&self) -> Status {
        let reason = if self.stage == Stage::Waiting { state::reason(self.record) } else { None };
        let reason_with_dependency = reason.map(|reason| match self.record.get(Column::Dependency) {
            Some(dependency) => truncate(&format!("{reason}: {dependency}")),
            None => truncate(reason),
        });
        let verdict = match self.state_name.as_deref() {
            Some("REQUEUED" | "RESIZING") => Some(ManagerVerdict { state: State::Evicted, exit_code: None }),
            Some("COMPLETED") => Some(ManagerVerdict { state: State::Succeeded, exit_code: None }),
            _ => None,
        };
        let keyword = self.keyword_source(reason).map(state::reason_keyword);
        Status {
            phase: self.phase,
            since: if self.has_ended() { self.end() } else { self.start() },
            launches: self.has_run.into(),
            reason: reason_with_dependency,
            not_before: if reason == Some("BeginTime") { self.times.start } else { None },
            verdict,
            keyword: keyword.map(|keyword| keyword.chars().take(MAX_KEYWORD_CHARS).collect()),
            last_seen: None,
        }
    }

    /// Returns the text that the status keyword is made from: a pending job's reason, or an unusual state.
    fn keyword_source(&self, reason: Option<&'a str>) -> Option<&str> {
        match self.state_name.as_deref() {
            Some("PENDING") | None if self.stage == Stage::Waiting => match self.record.tool {
                // From the controller, even the reason `None` is information.
                Tool::Controller => reason.or(self.record.get_raw(Column::Reason)),
                Tool::Accounting => reason,
            },
            Some("CANCELLED") => Some(state::cancellation_keyword(self.record)),
            Some("RUNNING" | "CONFIGURING" | "SIGNALING" | "COMPLETED") => None,
            Some(name) => Some(name),
            None => (self.phase == Phase::Lost).then_some("UNKNOWN_END"),
        }
    }

    pub fn status_progress(&self, status: &Status) -> Vec<i64> {
        // A placeholder counts as an end, so that this status replaces an older one that took it for a time.
        let has_end = self.end().is_some() || (self.has_ended() && self.record.placeholder_count > 0);
        let says_who_cancelled = status.keyword.as_ref().is_some_and(|keyword| keyword.starts_with("CANCELLED_"));
        let mut progress = vec![self.stage as i64, has_end.into(), says_who_cancelled.into()];
        if let Some(end) = self.end() {
            // `sacct --truncate` gives a job an earlier end in each window but the last. The controller never does.
            progress.push(if self.record.tool == Tool::Controller { i64::MAX } else { end });
        }
        progress
    }

    /// Returns the key and the facts of a held job's hold.
    ///
    /// Slurm neither counts nor dates holds, so the key is a negative number that is derived from the reason.
    pub fn hold(&self, status: &Status) -> (i64, HoldFacts) {
        let key = -1 - (digest(&[status.keyword.as_deref().unwrap_or_default()]) >> 2) as i64;
        let cause =
            StopCause { keyword: status.keyword.clone(), reason: status.keyword.clone(), ..StopCause::default() };
        let onset = self.versioned(Vec::new(), HoldOnset { cause, since: None, ended_run: false, previous: None });
        (key, HoldFacts { onset, release: None })
    }
}

/// Infers the phase of a job from a table that has no State column.
fn infer_phase(record: &Record, times: &Times, exit: Option<Exit>) -> Phase {
    if exit.is_some() {
        Phase::Completed
    } else if times.end.is_some() || !record.has_column(Column::End) {
        Phase::Lost
    } else if times.start.is_some() {
        Phase::Running
    } else {
        Phase::Pending
    }
}

/// Whether a job that has ended ever ran. A start proves nothing: a job that was cancelled while it waited may have its
/// end as its start.
fn has_ended_job_run(allocation: &Allocation, state_name: Option<&str>, times: &Times) -> bool {
    let record = &allocation.record;
    if record.hosts().is_some() || allocation.steps.accounts.step_count > 0 {
        return true;
    }
    let is_blank = |column| record.has_column(column) && record.get(column).is_none();
    if is_blank(Column::NodeList) || is_blank(Column::Start) || record.get(Column::Cpus) == Some("0") {
        return false;
    }
    match state_name {
        Some("CANCELLED" | "DEADLINE" | "REVOKED") | None => times.elapsed.is_some_and(|seconds| seconds > 0),
        Some(_) => true,
    }
}
