//! Turns the runs of one submission into a sequence of attempts.
//!
//! A run in which the program never started is no attempt of its own: it joins the next attempt as a false start. Runs
//! that only the scheduler's counters prove are estimated by [`gaps`].

mod checkpoints;
mod gaps;

use self::checkpoints::CheckpointTotals;
pub use self::gaps::MAX_ESTIMATED_ATTEMPTS;
use crate::UnixSeconds;
use crate::attempt::{Attempt, Span, State};
use crate::facts::{
    Description, Exit, GrantedResources, Phase, Placement, Run, RunOutcome, RunUsage, Site, Status, Submission,
    UNKNOWN_START,
};
use crate::merge::value;

/// The attempts of one submission, as they are built up run by run.
pub struct Timeline<'a> {
    origin: &'a str,
    description: &'a Description,
    attempts: Vec<Attempt>,
    /// The runs since the last execution, none of which started the program. They join the next attempt.
    unexecuted: Option<Attempt>,
    totals: Totals,
    /// Whether the wall time of the last run is the scheduler's own final value.
    is_last_wall_time_final: bool,
    checkpoints: CheckpointTotals,
}

/// The totals of all runs in a timeline so far, to compare with the scheduler's counters for the next run.
#[derive(Default)]
struct Totals {
    launches: u32,
    executions: u32,
    exits: u32,
    wall_seconds: i64,
    cpu_millis: i64,
}

impl<'a> Timeline<'a> {
    /// Builds the timeline of all runs of `submission`.
    pub fn new(origin: &'a str, submission: &Submission, description: &'a Description) -> Self {
        let mut timeline = Timeline {
            origin,
            description,
            attempts: Vec::new(),
            unexecuted: None,
            totals: Totals::default(),
            is_last_wall_time_final: true,
            checkpoints: CheckpointTotals::default(),
        };
        // A run with an unknown start is used only if the submission has no other run.
        let runs = match submission.runs.entries() {
            [(UNKNOWN_START, _), dated_runs @ ..] if !dated_runs.is_empty() => dated_runs,
            all_runs => all_runs,
        };
        for (index, (start, run)) in runs.iter().enumerate() {
            let start = Some(*start).filter(|start| *start != UNKNOWN_START);
            let is_latest = index + 1 == runs.len();
            timeline.add_run(run, start, is_latest);
        }
        for (start, run) in runs {
            if let Some(last_contact) = value(&run.last_contact) {
                timeline.extend_to_last_contact(*start, *last_contact);
            }
        }
        timeline
    }

    /// Returns the number of launches that the runs account for.
    pub fn launches(&self) -> u32 {
        self.totals.launches
    }

    /// Returns the attempts, of which there is at least one. The last is the attempt that `status` describes.
    pub fn finish(mut self, status: Option<&Status>) -> Vec<Attempt> {
        if let Some(next) = self.unstarted_attempt(status) {
            if let Some(previous) = self.attempts.last_mut()
                && previous.is_open
            {
                previous.is_open = false;
                previous.state = State::Evicted;
            }
            self.push_attempt(next);
        }
        self.attempts
    }

    /// Returns the attempt that follows the last known execution, if the job has such an attempt.
    fn unstarted_attempt(&self, status: Option<&Status>) -> Option<Attempt> {
        let phase = status.map(|status| status.phase);
        let has_unseen_run = status.is_some_and(|status| status.launches > self.totals.launches);
        let failed_launches = self.unexecuted.as_ref().map_or(0, |unexecuted| unexecuted.failed_launches);
        let pending = Attempt { request: self.description.request, failed_launches, ..Attempt::default() };
        if phase == Some(Phase::Pending) {
            return Some(pending);
        }
        if phase.is_some_and(Phase::is_on_machine) && (has_unseen_run || self.attempts.is_empty()) {
            return Some(Attempt { state: State::Running, ..pending });
        }
        if self.unexecuted.is_some() {
            return self.unexecuted.clone();
        }
        self.attempts.is_empty().then_some(pending)
    }

    fn add_run(&mut self, run: &Run, start: Option<UnixSeconds>, is_latest: bool) {
        let Some(usage) = value(&run.usage) else { return };
        let attempt = self.run_as_attempt(run, usage, start, is_latest);
        self.fill_gap(usage, &attempt);
        let is_false_start = value(&run.outcome).is_some_and(|outcome| outcome.false_start);
        self.add_launch(attempt, usage, usage.executed && !is_false_start);
        if let Some(checkpoints) = value(&run.checkpoints)
            && !checkpoints.ends_run
        {
            self.distribute_saved_time(checkpoints.saved_seconds);
        }
    }

    fn site_name(&self, placement: Option<&Placement>) -> Option<String> {
        let site = placement?.site.as_ref()?;
        Some(site.name(self.origin).into())
    }

    /// Returns the attempt that `run` would be by itself.
    fn run_as_attempt(&self, run: &Run, usage: &RunUsage, start: Option<UnixSeconds>, is_latest: bool) -> Attempt {
        let outcome = value(&run.outcome).cloned().unwrap_or_default();
        let is_open = is_latest && usage.wall_seconds.is_none() && run.outcome.is_none();
        let exited_to_checkpoint = value(&run.checkpoints).is_some_and(|checkpoints| checkpoints.ends_run);
        let state = if is_open {
            State::Running
        } else if exited_to_checkpoint {
            State::Succeeded
        } else {
            outcome_state(&outcome, self.description.success_code)
        };
        let placement = value(&run.placement);
        let mut attempt = Attempt {
            state,
            started: start,
            ended: start.zip(usage.wall_seconds).map(|(start, seconds)| start.saturating_add(seconds)),
            run: usage.wall_seconds.map(|seconds| Span { start: start.unwrap_or(UNKNOWN_START), seconds }),
            is_open,
            site: self.site_name(placement),
            is_on_own_machines: placement
                .is_some_and(|placement| matches!(placement.site, Some(Site::Own(_) | Site::Local))),
            host: placement.and_then(|placement| placement.host.clone()),
            request: value(&run.request).copied().unwrap_or(self.description.request),
            cpu_millis: usage.cpu_millis,
            memory_bytes: usage.memory_bytes,
            disk_bytes: usage.disk_bytes,
            is_partly_measured: usage.is_partly_measured,
            memory_may_include_cache: usage.memory_may_include_cache,
            ended_unobserved: usage.ended_unobserved,
            exit_code_is_ambiguous: outcome.exit_code_is_ambiguous,
            keyword: outcome.stop_cause.as_ref().and_then(|cause| cause.keyword.clone()),
            stop_cause: outcome.stop_cause,
            host_allocations: value(&run.host_allocations).cloned().unwrap_or_default(),
            accounting: value(&run.accounting).cloned().unwrap_or_default(),
            gpu_usage: value(&run.gpu_usage).copied(),
            error: value(&run.error).map(|error| error.signature.clone()),
            footprint: value(&run.footprint).filter(|footprint| !footprint.metrics.is_empty()).cloned(),
            ..Attempt::default()
        };
        match outcome.exit {
            Some(Exit::Code(code)) => attempt.exit_code = Some(code),
            Some(Exit::Signal(signal)) => attempt.signal = Some(signal),
            None => {}
        }
        if let Some(granted) = value(&run.granted) {
            apply_granted_resources(&mut attempt, granted);
        }
        attempt
    }

    /// Adds a run as an attempt if the program started or may yet start, and otherwise as a false start.
    fn add_launch(&mut self, mut attempt: Attempt, usage: &RunUsage, has_executed: bool) {
        self.totals.launches = self.totals.launches.max(usage.launch);
        self.totals.wall_seconds = self.totals.wall_seconds.saturating_add(usage.wall_seconds.unwrap_or(0));
        self.is_last_wall_time_final = usage.is_wall_time_final;
        if !has_executed {
            let unexecuted_launches = usage.launch.saturating_sub(self.totals.executions);
            attempt.failed_launches = unexecuted_launches.saturating_sub(attempt.is_open.into());
        }
        if has_executed || attempt.is_open {
            self.totals.cpu_millis = self.totals.cpu_millis.saturating_add(attempt.cpu_millis.unwrap_or(0));
            self.push_attempt(attempt);
        } else {
            attempt.false_starts = join_spans(self.take_false_starts(), attempt.run.take());
            self.unexecuted = Some(Attempt { started: None, ended: None, cpu_millis: None, ..attempt });
        }
    }

    /// Numbers `attempt`, gives it the preceding false starts, and appends it.
    fn push_attempt(&mut self, mut attempt: Attempt) {
        attempt.false_starts = self.take_false_starts();
        attempt.retry = self.totals.executions;
        self.totals.executions = self.totals.executions.saturating_add(1);
        if attempt.exit_code.is_some() || attempt.signal.is_some() {
            self.totals.exits = self.totals.exits.saturating_add(1);
        }
        self.attempts.push(attempt);
    }

    fn take_false_starts(&mut self) -> Option<Span> {
        self.unexecuted.take()?.false_starts
    }

    /// Lengthens the run that began at `start`, if its recorded wall time ends before its last contact. A schedd that
    /// stops forgets the time of its current runs.
    fn extend_to_last_contact(&mut self, start: UnixSeconds, last_contact: UnixSeconds) {
        let observed_seconds = last_contact.saturating_sub(start);
        let is_too_short = |attempt: &&mut Attempt| {
            let recorded_seconds = attempt.run.map_or(0, |run| run.seconds);
            attempt.started == Some(start)
                && !attempt.is_open
                && !attempt.is_estimated
                && recorded_seconds < observed_seconds
        };
        if let Some(attempt) = self.attempts.iter_mut().find(is_too_short) {
            attempt.run = Some(Span { start, seconds: observed_seconds });
            attempt.ended = Some(last_contact);
            attempt.ended_unobserved = true;
        }
    }
}

/// Returns the state of a run that has ended with `outcome`.
fn outcome_state(outcome: &RunOutcome, success_code: i64) -> State {
    if let Some(exit) = outcome.exit {
        if exit != Exit::Code(success_code) {
            return State::Failed;
        }
        if outcome.stop_cause.is_none() {
            return State::Succeeded;
        }
    }
    match outcome.stop_cause.as_ref().and_then(|cause| cause.keyword.as_deref()) {
        Some("NODE_FAIL" | "BOOT_FAIL" | "TIMEOUT" | "OUT_OF_MEMORY") => State::Failed,
        _ => State::Evicted,
    }
}

/// Replaces the attempt's request with what its slot had. A request that was smaller is kept in a separate field.
fn apply_granted_resources(attempt: &mut Attempt, granted: &GrantedResources) {
    let request = &mut attempt.request;
    if let Some(granted_cpus) = granted.cpus {
        request.requested_cpus = request.cpus.filter(|requested| *requested < granted_cpus);
        request.cpus = Some(granted_cpus);
    }
    if let Some(granted_gpus) = granted.gpus {
        attempt.requested_gpus = request.gpus.filter(|requested| *requested < granted_gpus);
        request.gpus = Some(granted_gpus);
    }
}

/// Returns one span with the start of the earlier span and the length of both.
fn join_spans(earlier: Option<Span>, later: Option<Span>) -> Option<Span> {
    match (earlier, later) {
        (Some(earlier), Some(later)) => {
            Some(Span { start: earlier.start, seconds: earlier.seconds.saturating_add(later.seconds) })
        }
        _ => earlier.or(later),
    }
}
