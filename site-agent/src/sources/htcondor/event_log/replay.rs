//! Replays one job's events, to find its launches, its holds and its last status.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Exit, Phase, StopCause};

use super::event::{Body, Event, RemoteError, RunEnd, Slot, TransferStep, stop_code};
use super::job_attributes::JobAttributes;

/// The longest time between two events that tell of the same end of a run, such as an eviction and a hold.
const MAX_ENDING_SECONDS: i64 = 10;
/// The longest time that a shadow takes to stop a job that has been held or removed.
const MAX_VACATE_SECONDS: i64 = 1200;
/// The longest time by which the shadow logs the start of the input transfer after the start of the program.
const MAX_TRANSFER_LAG_SECONDS: i64 = 5;
const OUTPUT_TRANSFER_ERROR: i64 = 12;
const INPUT_TRANSFER_ERROR: i64 = 13;

/// The type of the event that ended a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The job was evicted or has terminated.
    Reported,
    /// The shadow failed, or lost contact with the machine.
    ShadowFailure,
    /// The job was held or removed.
    Interrupted,
    /// The next launch began, and no event had ended this launch.
    Unobserved,
}

/// One period on a machine, whether or not the program started.
#[derive(Default)]
pub struct Launch<'a> {
    /// The time of the launch's first event.
    pub began: UnixSeconds,
    /// When the program started, if the log shows that.
    pub executed_at: Option<UnixSeconds>,
    pub has_executed: bool,
    /// The time of the launch's last event, which is its end if the launch has an `ending`.
    pub last_time: UnixSeconds,
    pub ending: Option<Ending>,
    pub slot: Option<&'a Slot>,
    pub transfer_host: Option<&'a str>,
    /// The site that a job ad information event names.
    pub site: Option<&'a str>,
    pub error: Option<&'a RemoteError>,
    pub report: Option<&'a RunEnd>,
    pub stop_cause: Option<StopCause>,
    pub peak_memory_bytes: Option<i64>,
    /// The number of machines of a parallel job, and otherwise 0.
    pub parallel_machines: u32,
    /// The time up to which a checkpoint has saved the run's work.
    pub checkpointed_at: Option<UnixSeconds>,
    /// When an output transfer last finished. If the run goes on, the transfer was a checkpoint.
    output_sent_at: Option<UnixSeconds>,
    has_started_input: bool,
}

impl Launch<'_> {
    pub fn exit(&self) -> Option<Exit> {
        self.report?.exit
    }

    /// Returns the cause that an error on the machine gives.
    fn error_cause(&self) -> Option<StopCause> {
        let mut cause = self.error?.cause.clone();
        // The starter uses these two codes for the direction of the copy, and a hold uses them for input and output.
        if matches!(cause.code, Some(OUTPUT_TRANSFER_ERROR | INPUT_TRANSFER_ERROR)) {
            cause.code = Some(if self.has_executed { OUTPUT_TRANSFER_ERROR } else { INPUT_TRANSFER_ERROR });
        }
        Some(cause)
    }

    fn end(&mut self, time: UnixSeconds, ending: Ending) {
        self.last_time = time;
        self.ending = Some(ending);
        self.checkpointed_at =
            self.checkpointed_at.max(self.output_sent_at.filter(|at| time - at > MAX_ENDING_SECONDS));
    }

    fn has_ended_within(&self, seconds: i64, time: UnixSeconds) -> bool {
        self.ending.is_some() && time - self.last_time <= seconds
    }
}

pub struct Hold<'a> {
    pub cause: &'a StopCause,
    pub since: UnixSeconds,
    pub ended_run: bool,
    pub release: Option<Release>,
}

#[derive(Clone, Copy)]
pub struct Release {
    pub by: UnixSeconds,
    pub is_exact: bool,
}

/// All that one job's events say.
pub struct History<'a> {
    pub launches: Vec<Launch<'a>>,
    pub holds: Vec<Hold<'a>>,
    pub phase: Phase,
    pub phase_since: UnixSeconds,
    pub removal_reason: Option<&'a str>,
    pub was_skipped: bool,
    pub attributes: JobAttributes,
}

impl<'a> History<'a> {
    pub fn replay(events: &'a [Event]) -> History<'a> {
        let mut history = History {
            launches: Vec::new(),
            holds: Vec::new(),
            phase: Phase::Pending,
            phase_since: events.first().map_or(0, |event| event.time),
            removal_reason: None,
            was_skipped: false,
            attributes: JobAttributes::default(),
        };
        // A log that has lost its start may show a running job by nothing but its size.
        if let Some(Event { time, body: Body::ImageSize { .. }, .. }) = events.first() {
            history.begin_launch(*time).has_executed = true;
        }
        for event in events {
            history.apply(&event.body, event.time);
        }
        history
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Completed | Phase::Removed | Phase::Lost)
    }

    pub fn has_succeeded(&self) -> bool {
        let exit = self.launches.last().and_then(Launch::exit);
        self.phase == Phase::Completed && (self.was_skipped || exit == Some(Exit::Code(0)))
    }

    fn apply(&mut self, body: &'a Body, time: UnixSeconds) {
        match body {
            Body::Transfer { step, host } => self.transfer(*step, host.as_deref(), time),
            Body::Execute(slot) => self.execute(slot, time),
            Body::NodeExecute => self.current_or_new_launch(time).parallel_machines += 1,
            Body::ImageSize { memory_bytes } => {
                if let Some(launch) = self.touch_launch(time) {
                    launch.peak_memory_bytes = launch.peak_memory_bytes.max(*memory_bytes);
                }
            }
            Body::Checkpointed => {
                if let Some(launch) = self.touch_launch(time) {
                    launch.checkpointed_at = Some(time);
                }
            }
            Body::Suspended => self.enter_on_machine(Phase::Suspended, time),
            Body::Unsuspended => self.enter_on_machine(Phase::Running, time),
            Body::RemoteError(error) if self.may_fail_at(time) => self.current_or_new_launch(time).error = Some(error),
            Body::Evicted(report) => self.evict(report, time),
            Body::Terminated(report) => self.terminate(report, time),
            Body::ShadowException { reason } => self.fail(stop_code::SHADOW_EXCEPTION, reason, time),
            Body::ReconnectFailed { reason } => self.fail(stop_code::RECONNECT_FAILED, reason, time),
            Body::Held(cause) => self.hold(cause, time),
            Body::Released if self.phase == Phase::Held => {
                self.release(Release { by: time, is_exact: true });
                self.enter(Phase::Pending, time);
            }
            Body::Aborted { reason } => self.abort(reason.as_deref(), time),
            Body::Skipped => {
                self.was_skipped = true;
                self.enter(Phase::Completed, time);
            }
            Body::JobAd(attributes) => {
                self.attributes.update(attributes);
                if let Some(launch) = self.launches.last_mut()
                    && (launch.ending.is_none() || (launch.site.is_none() && launch.has_ended_within(1, time)))
                {
                    launch.site = attributes.site.as_deref().or(launch.site);
                }
            }
            _ => {}
        }
    }

    fn is_queued_to_run(&self) -> bool {
        !self.has_ended() && self.phase != Phase::Held
    }

    /// Whether a failure at `time` can be that of the current launch or of a new launch. Otherwise the failure is more
    /// news of the launch that has just ended.
    fn may_fail_at(&self, time: UnixSeconds) -> bool {
        self.is_queued_to_run() && !self.launches.last().is_some_and(|launch| launch.has_ended_within(1, time))
    }

    fn enter(&mut self, phase: Phase, time: UnixSeconds) {
        if self.phase != phase {
            self.phase = phase;
            self.phase_since = time;
        }
    }

    fn enter_on_machine(&mut self, phase: Phase, time: UnixSeconds) {
        if self.touch_launch(time).is_some() {
            self.enter(phase, time);
        }
    }

    fn current_launch(&mut self) -> Option<&mut Launch<'a>> {
        self.launches.last_mut().filter(|launch| launch.ending.is_none())
    }

    /// Returns the current launch, and notes that the launch was alive at `time`.
    fn touch_launch(&mut self, time: UnixSeconds) -> Option<&mut Launch<'a>> {
        let launch = self.current_launch()?;
        launch.last_time = time;
        Some(launch)
    }

    fn begin_launch(&mut self, time: UnixSeconds) -> &mut Launch<'a> {
        if let Some(previous) = self.current_launch() {
            previous.stop_cause = Some(previous.error_cause().unwrap_or_default());
            previous.end(previous.last_time, Ending::Unobserved);
        }
        self.release(Release { by: time, is_exact: false });
        self.phase = Phase::Running;
        self.phase_since = time;
        let index = self.launches.len();
        self.launches.push(Launch { began: time, last_time: time, ..Launch::default() });
        &mut self.launches[index]
    }

    fn current_or_new_launch(&mut self, time: UnixSeconds) -> &mut Launch<'a> {
        if self.touch_launch(time).is_none() {
            self.begin_launch(time);
        }
        let index = self.launches.len() - 1;
        &mut self.launches[index]
    }

    fn transfer(&mut self, step: TransferStep, host: Option<&'a str>, time: UnixSeconds) {
        match step {
            TransferStep::InputQueued | TransferStep::InputStarted if self.is_queued_to_run() => {
                let is_of_next_launch = self.current_launch().is_some_and(|launch| {
                    launch.has_started_input
                        || launch.executed_at.is_some_and(|at| time - at > MAX_TRANSFER_LAG_SECONDS)
                });
                let launch = if is_of_next_launch { self.begin_launch(time) } else { self.current_or_new_launch(time) };
                launch.has_started_input = step == TransferStep::InputStarted;
                launch.transfer_host = host;
            }
            TransferStep::OutputQueued | TransferStep::OutputStarted => {
                self.enter_on_machine(Phase::Transferring, time)
            }
            TransferStep::OutputFinished => {
                self.enter_on_machine(Phase::Running, time);
                if let Some(launch) = self.current_launch() {
                    launch.checkpointed_at = launch.checkpointed_at.max(launch.output_sent_at.replace(time));
                }
            }
            _ => _ = self.touch_launch(time),
        }
    }

    fn execute(&mut self, slot: &'a Slot, time: UnixSeconds) {
        if let Some(launch) = self.current_launch().filter(|launch| launch.has_executed) {
            // A program that restarts from a checkpoint, or a shadow that reconnects, can repeat the event.
            let is_same_slot = launch.slot == Some(slot) && slot.name.is_some();
            if is_same_slot || launch.executed_at == Some(time) {
                launch.last_time = time;
                return;
            }
            self.begin_launch(time);
        }
        let launch = self.current_or_new_launch(time);
        launch.slot = Some(slot);
        launch.executed_at = Some(time);
        launch.has_executed = true;
        self.phase_since = time;
    }

    fn evict(&mut self, report: &'a RunEnd, time: UnixSeconds) {
        let is_queued_to_run = self.is_queued_to_run();
        // The eviction may follow another event about the same end.
        if let Some(launch) = self.launches.last_mut().filter(|launch| launch.report.is_none()) {
            let is_same_end = match launch.ending {
                Some(Ending::ShadowFailure) => launch.has_ended_within(MAX_ENDING_SECONDS, time),
                Some(Ending::Interrupted) => launch.has_ended_within(MAX_VACATE_SECONDS, time),
                _ => false,
            };
            if is_same_end {
                launch.report = Some(report);
                return;
            }
        }
        if !is_queued_to_run {
            return;
        }
        let launch = self.current_or_new_launch(time);
        launch.report = Some(report);
        launch.has_executed |= report.exit.is_some() || (launch.error.is_none() && report.cpu_seconds > Some(0));
        if report.exit.is_none() {
            let error_cause = launch.error_cause().filter(|_| report.cause.code.is_none());
            launch.stop_cause = Some(match error_cause {
                Some(cause) => StopCause { reason: report.cause.reason.clone().or(cause.reason), ..cause },
                None => report.cause.clone(),
            });
        }
        launch.end(time, Ending::Reported);
        if report.was_checkpointed {
            launch.checkpointed_at = Some(time);
        }
        self.enter(Phase::Pending, time);
    }

    fn terminate(&mut self, report: &'a RunEnd, time: UnixSeconds) {
        // A shadow that cannot update the queue logs the termination again.
        if self.phase == Phase::Completed {
            return;
        }
        // The program may have ended just as its shadow failed, or as the job was held or removed.
        let was_cut_short = |launch: &&mut Launch| {
            let is_cut_short = matches!(launch.ending, Some(Ending::ShadowFailure | Ending::Interrupted));
            is_cut_short && launch.has_executed && launch.report.is_none()
        };
        if let Some(launch) = self.launches.last_mut().filter(was_cut_short) {
            launch.report = Some(report);
            launch.stop_cause = None;
        } else if self.phase != Phase::Removed {
            let launch = self.current_or_new_launch(time);
            launch.report = Some(report);
            launch.has_executed = true;
            launch.end(time, Ending::Reported);
        } else {
            return;
        }
        self.enter(if report.exit.is_some() { Phase::Completed } else { Phase::Lost }, time);
    }

    fn fail(&mut self, code: i64, reason: &Option<String>, time: UnixSeconds) {
        if !self.may_fail_at(time) {
            return;
        }
        let launch = self.current_or_new_launch(time);
        let error_cause = launch.error_cause().filter(|cause| cause.code.is_some_and(|code| code != 0));
        let own_cause = || StopCause { code: Some(code), reason: reason.clone(), ..StopCause::default() };
        launch.stop_cause = Some(error_cause.unwrap_or_else(own_cause));
        launch.end(time, Ending::ShadowFailure);
        self.enter(Phase::Pending, time);
    }

    fn hold(&mut self, cause: &'a StopCause, time: UnixSeconds) {
        let is_repeated =
            self.phase == Phase::Held && self.holds.last().is_some_and(|hold| hold.cause.code == cause.code);
        if is_repeated || self.has_ended() {
            return;
        }
        self.release(Release { by: time, is_exact: false });
        let mut ended_run = false;
        if let Some(launch) = self.launches.last_mut() {
            if launch.ending.is_none() {
                launch.end(time, Ending::Interrupted);
                ended_run = true;
            } else if launch.has_ended_within(MAX_ENDING_SECONDS, time)
                && self.holds.last().is_none_or(|previous| previous.since < launch.last_time)
                && let Some(stop) = &launch.stop_cause
            {
                // A policy can also hold a job that has just been evicted for another reason.
                ended_run =
                    stop.code.is_none_or(|code| Some(code) == cause.code || code == stop_code::SHADOW_EXCEPTION)
                        || (launch.error.is_some() && stop.reason == cause.reason);
            }
            if ended_run {
                launch.stop_cause = Some(cause.clone());
            }
        }
        self.holds.push(Hold { cause, since: time, ended_run, release: None });
        self.phase = Phase::Held;
        self.phase_since = time;
    }

    fn release(&mut self, release: Release) {
        if let Some(hold) = self.holds.last_mut() {
            hold.release.get_or_insert(release);
        }
    }

    fn abort(&mut self, reason: Option<&'a str>, time: UnixSeconds) {
        // When DAGMan exits, it removes the node jobs that have completed but are still queued.
        if self.has_ended() {
            return;
        }
        if let Some(launch) = self.current_launch() {
            launch.stop_cause = Some(launch.error_cause().unwrap_or_default());
            launch.end(time, Ending::Interrupted);
        }
        self.release(Release { by: time, is_exact: true });
        self.removal_reason = reason;
        self.enter(Phase::Removed, time);
    }
}
