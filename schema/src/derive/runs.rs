//! Lays a submission's runs out as attempts, and fills the gaps that the scheduler's counters prove.

use crate::UnixSeconds;
use crate::attempt::{Attempt, Span, State};
use crate::facts::{
    Before, Checkpoints, Description, Exit, Granted, Outcome, Phase, Place, Run, Site, Status, Submission,
    UNKNOWN_START, Usage,
};
use crate::merge::value;

/// The most attempts made up for one gap. The first of them stands for any others, which `retry` still counts.
pub const MAX_ESTIMATES: u32 = 100;

pub(super) struct Timeline<'a> {
    origin: &'a str,
    pub attempts: Vec<Attempt>,
    pub launches: u32,
    /// The runs since the last execution, none of which started the program. They join the next attempt.
    waiting: Option<Attempt>,
    /// Totals of all that is laid out so far, to compare with a run's [`Before`].
    executions: u32,
    exits: u32,
    wall_seconds: i64,
    cpu_millis: i64,
    /// Whether the last run's wall time is the scheduler's own figure.
    is_booked: bool,
    /// How many of the attempts have had their share of the time that checkpoints saved, and how much that is.
    checkpointed_attempts: usize,
    checkpointed_seconds: i64,
}

pub(super) fn timeline<'a>(origin: &'a str, submission: &Submission, description: &Description) -> Timeline<'a> {
    let mut timeline = Timeline {
        origin,
        attempts: Vec::new(),
        launches: 0,
        waiting: None,
        executions: 0,
        exits: 0,
        wall_seconds: 0,
        cpu_millis: 0,
        is_booked: true,
        checkpointed_attempts: 0,
        checkpointed_seconds: 0,
    };
    let runs = match submission.runs.entries() {
        [(UNKNOWN_START, _), dated @ ..] if !dated.is_empty() => dated,
        all => all,
    };
    for (position, (start, run)) in runs.iter().enumerate() {
        let Some(usage) = value(&run.usage) else { continue };
        let start = Some(*start).filter(|start| *start != UNKNOWN_START);
        let attempt = timeline.attempt_of(run, usage, start, description, position + 1 == runs.len());
        timeline.fill_gap(usage, &attempt, description);
        let false_start = value(&run.outcome).is_some_and(|outcome| outcome.false_start);
        timeline.add(attempt, usage, usage.executed && !false_start);
        if let Some(checkpoints) = value(&run.checkpoints).filter(|checkpoints| !checkpoints.ends_run) {
            timeline.share_out(checkpoints);
        }
    }
    for (start, run) in runs {
        if let Some(contact) = value(&run.last_contact) {
            timeline.keep_observed_time(*start, *contact);
        }
    }
    timeline
}

/// Puts what the slot gave in place of the request, and keeps a smaller request beside it.
fn apply_grant(attempt: &mut Attempt, granted: Granted) {
    let request = &mut attempt.request;
    if granted.cpus.is_some() {
        request.asked_cpus = request.cpus.filter(|asked| Some(*asked) < granted.cpus);
        request.cpus = granted.cpus;
    }
    if granted.gpus.is_some() {
        attempt.asked_gpus = request.gpus.filter(|asked| Some(*asked) < granted.gpus);
        request.gpus = granted.gpus;
    }
}

impl Timeline<'_> {
    fn site_name(&self, place: Option<&Place>) -> Option<String> {
        match place?.site.as_ref()? {
            Site::Local => Some(self.origin.into()),
            Site::Named(name) | Site::Own(name) => Some(name.clone()),
        }
    }

    fn attempt_of(
        &self,
        run: &Run,
        usage: &Usage,
        start: Option<UnixSeconds>,
        description: &Description,
        is_latest: bool,
    ) -> Attempt {
        let Outcome { exit, stop, exit_code_is_ambiguous, .. } = value(&run.outcome).cloned().unwrap_or_default();
        let keyword = stop.as_ref().and_then(|stop| stop.keyword.clone());
        let is_open = is_latest && usage.wall_seconds.is_none() && run.outcome.is_none();
        let exited_to_continue = value(&run.checkpoints).is_some_and(|checkpoints| checkpoints.ends_run);
        let mut attempt = Attempt {
            state: match exit {
                _ if is_open => State::Running,
                _ if exited_to_continue => State::Succeeded,
                Some(exit) if exit != Exit::Code(description.success_code) => State::Failed,
                Some(_) if stop.is_none() => State::Succeeded,
                _ if matches!(keyword.as_deref(), Some("NODE_FAIL" | "BOOT_FAIL" | "TIMEOUT" | "OUT_OF_MEMORY")) => {
                    State::Failed
                }
                _ => State::Evicted,
            },
            started: start,
            ended: start.zip(usage.wall_seconds).map(|(start, seconds)| start.saturating_add(seconds)),
            run: usage.wall_seconds.map(|seconds| Span { start: start.unwrap_or(UNKNOWN_START), seconds }),
            is_open,
            site: self.site_name(value(&run.place)),
            is_on_own_machines: value(&run.place)
                .is_some_and(|place| matches!(place.site, Some(Site::Own(_) | Site::Local))),
            host: value(&run.place).and_then(|place| place.host.clone()),
            request: value(&run.request).copied().unwrap_or(description.request),
            cpu_millis: usage.cpu_millis,
            memory_bytes: usage.memory_bytes,
            disk_bytes: usage.disk_bytes,
            is_partly_measured: usage.is_partly_measured,
            memory_may_include_cache: usage.memory_may_include_cache,
            exit_code_is_ambiguous,
            exit_code: if let Some(Exit::Code(code)) = exit { Some(code) } else { None },
            signal: if let Some(Exit::Signal(signal)) = exit { Some(signal) } else { None },
            stop,
            keyword,
            shares: value(&run.shares).cloned().unwrap_or_default(),
            accounts: value(&run.accounts).cloned().unwrap_or_default(),
            footprint: value(&run.footprint).filter(|it| !it.metrics.is_empty()).cloned(),
            ended_unobserved: usage.ended_unobserved,
            ..Attempt::default()
        };
        apply_grant(&mut attempt, value(&run.granted).copied().unwrap_or_default());
        attempt
    }

    /// Divides the newly saved time among the attempts since the last such figure, in proportion to their lengths.
    fn share_out(&mut self, checkpoints: &Checkpoints) {
        let has_exited = |attempt: &Attempt| attempt.stop.is_none() && attempt.state != State::Evicted;
        // The figure leaves out a last run that exited. One that is still going has no length yet.
        let is_left_out = self.waiting.is_none() && self.attempts.last().is_some_and(has_exited);
        let count = self.attempts.len() - usize::from(is_left_out);
        let attempts = self.attempts.get_mut(self.checkpointed_attempts..count).unwrap_or_default();
        let length = |attempt: &Attempt| attempt.run.map_or(0, |run| run.seconds.max(0));
        // The scheduler counts the whole of a run that exited as saved, even one that failed.
        let of_exits = attempts.iter().filter(|attempt| has_exited(attempt)).map(length).fold(0, i64::saturating_add);
        let mut room = attempts.iter().filter(|attempt| !has_exited(attempt)).map(length).fold(0, i64::saturating_add);
        let unshared = checkpoints.saved_seconds.saturating_sub(self.checkpointed_seconds).saturating_sub(of_exits);
        let mut seconds = unshared.clamp(0, room);
        self.checkpointed_seconds = self.checkpointed_seconds.saturating_add(seconds).saturating_add(of_exits);
        for attempt in attempts.iter_mut().filter(|attempt| !has_exited(attempt) && length(attempt) > 0) {
            let share = (i128::from(seconds) * i128::from(length(attempt)) / i128::from(room.max(1))) as i64;
            let share = share.clamp(0, seconds.min(length(attempt)));
            seconds -= share;
            room = room.saturating_sub(length(attempt));
            attempt.checkpointed_seconds = Some(share).filter(|share| *share > 0);
        }
        self.checkpointed_attempts = self.checkpointed_attempts.max(count);
    }

    /// A schedd that stops forgets the time of the runs that it had. Such a run lasted at least until its last contact.
    fn keep_observed_time(&mut self, start: UnixSeconds, contact: UnixSeconds) {
        let seconds = contact.saturating_sub(start);
        let is_cut_short = |attempt: &&mut Attempt| {
            let booked = attempt.run.map_or(0, |run| run.seconds);
            attempt.started == Some(start) && !attempt.is_open && !attempt.is_estimated && booked < seconds
        };
        if let Some(attempt) = self.attempts.iter_mut().find(is_cut_short) {
            attempt.run = Some(Span { start, seconds });
            attempt.ended = Some(contact);
            attempt.ended_unobserved = true;
        }
    }

    fn add(&mut self, mut attempt: Attempt, usage: &Usage, executed: bool) {
        self.launches = self.launches.max(usage.launch);
        self.is_booked = usage.booked;
        if !executed {
            attempt.failed_launches =
                usage.launch.saturating_sub(self.executions).saturating_sub(attempt.is_open.into());
        }
        self.wall_seconds = self.wall_seconds.saturating_add(usage.wall_seconds.unwrap_or(0));
        if executed || attempt.is_open {
            self.cpu_millis = self.cpu_millis.saturating_add(attempt.cpu_millis.unwrap_or(0));
            self.push(attempt);
        } else {
            let earlier = self.waiting.take().and_then(|waiting| waiting.false_starts);
            attempt.false_starts = joined(earlier, attempt.run.take());
            self.waiting = Some(Attempt { started: None, ended: None, cpu_millis: None, ..attempt });
        }
    }

    fn push(&mut self, mut attempt: Attempt) {
        attempt.false_starts = self.waiting.take().and_then(|waiting| waiting.false_starts);
        attempt.retry = self.executions;
        self.executions = self.executions.saturating_add(1);
        self.exits = self.exits.saturating_add(attempt.exit_code.or(attempt.signal).is_some().into());
        self.attempts.push(attempt);
    }

    /// Accounts for whatever the counters of the run `next` have that the timeline lacks.
    fn fill_gap(&mut self, usage: &Usage, next: &Attempt, description: &Description) {
        let before = &usage.before;
        let missed = before.executions.saturating_sub(self.executions);
        let mut seconds = before.wall_seconds.map(|total| total.saturating_sub(self.wall_seconds));
        if let Some(seconds) = &mut seconds {
            *seconds = seconds.saturating_sub(self.correct_previous(*seconds, missed, next));
        }
        let seconds = seconds.filter(|seconds| *seconds >= 0);
        let earliest = self.attempts.last().map_or(before.first_start, |previous| previous.ended);
        let latest = next.started.map(|start| start.saturating_sub(seconds.unwrap_or(0)));
        let start = [earliest, latest].into_iter().flatten().min().unwrap_or(UNKNOWN_START);
        if missed > 0 {
            self.estimate(missed, start, seconds, usage, next, description);
        } else if let Some(seconds @ 1..) = seconds {
            let waiting = self.waiting.get_or_insert_default();
            waiting.false_starts = joined(waiting.false_starts, Some(Span { start, seconds }));
        }
        self.wall_seconds = self.wall_seconds.max(before.wall_seconds.unwrap_or(0));
    }

    /// Gives the last run, if its final figure was not seen, its part of the `surplus` seconds. Returns that part.
    fn correct_previous(&mut self, surplus: i64, missed: u32, next: &Attempt) -> i64 {
        let span = match (&mut self.waiting, self.attempts.last_mut()) {
            _ if self.is_booked => None,
            (Some(waiting), _) => waiting.false_starts.as_mut(),
            (None, Some(previous @ Attempt { run: None, started: Some(_), .. })) => {
                let start = previous.started.unwrap_or_default();
                let room = next.started.map_or(i64::MAX, |next| next.saturating_sub(start));
                let seconds = (surplus / (i64::from(missed) + 1)).min(room).max(0);
                previous.run = Some(Span { start, seconds });
                previous.ended = Some(start.saturating_add(seconds));
                previous.is_estimated = missed > 0;
                // Its last reading of CPU time is from some time before its end.
                self.cpu_millis = self.cpu_millis.saturating_sub(previous.cpu_millis.take().unwrap_or(0));
                return seconds;
            }
            (None, previous) => previous.and_then(|previous| previous.run.as_mut()),
        };
        let Some(span) = span.filter(|_| missed == 0) else { return 0 };
        let part = surplus.max(span.seconds.saturating_neg());
        span.seconds = span.seconds.saturating_add(part);
        part
    }

    /// Adds attempts for `missed` executions, which share `seconds` from `start` on.
    fn estimate(
        &mut self,
        missed: u32,
        mut start: UnixSeconds,
        seconds: Option<i64>,
        usage: &Usage,
        next: &Attempt,
        description: &Description,
    ) {
        let Before { first_start, previous_start, places, .. } = &usage.before;
        let cpu_is_known = self.attempts.iter().all(|attempt| attempt.cpu_millis.is_some());
        let cpu_millis = usage.before.cpu_millis.map(|total| total.saturating_sub(self.cpu_millis));
        let cpu_millis = cpu_millis.filter(|millis| cpu_is_known && *millis >= 0);
        // With launches that never executed among them, the scheduler's earlier dates and places may be theirs.
        let all_executed = usage.launch.saturating_sub(self.launches) <= missed.saturating_add(1);
        let exits = usage.before.exits.saturating_sub(self.exits);
        let shown = missed.min(MAX_ESTIMATES);
        for later in (0..shown).rev() {
            let stands_for = if later + 1 == shown { missed - later } else { 1 };
            let share = |total: i64| {
                let of = |count: u32| (i128::from(total) * i128::from(count) / i128::from(missed)) as i64;
                of(later + stands_for) - of(later)
            };
            let is_first = self.launches == 0 && later + 1 == shown;
            let started = if is_first { *first_start } else { previous_start.filter(|_| later == 0) };
            let place = places.get(later as usize).filter(|_| all_executed);
            // A schedd that restarts can lose a run's time altogether.
            let run = seconds.filter(|total| *total > 0).map(|total| Span { start, seconds: share(total) });
            if start != UNKNOWN_START {
                start = start.saturating_add(run.map_or(0, |run| run.seconds));
            }
            self.executions = self.executions.saturating_add(stands_for - 1);
            self.push(Attempt {
                state: match later < exits {
                    false => State::Evicted,
                    true if description.reruns_on_failure => State::Failed,
                    true => State::Succeeded,
                },
                started: started.filter(|_| all_executed),
                run,
                site: if usage.before.same_site { next.site.clone() } else { self.site_name(place) },
                host: place.and_then(|place| place.host.clone()),
                request: next.request,
                asked_gpus: next.asked_gpus,
                is_on_own_machines: usage.before.same_site && next.is_on_own_machines,
                cpu_millis: cpu_millis.map(share),
                is_estimated: true,
                ..Attempt::default()
            });
        }
        self.exits = self.exits.max(usage.before.exits);
        self.cpu_millis = self.cpu_millis.saturating_add(cpu_millis.unwrap_or(0));
    }

    /// Adds the attempt that has yet to start, if the job has one.
    pub fn close(&mut self, status: Option<&Status>, description: &Description) {
        let phase = status.map(|status| status.phase);
        let is_unseen_run = status.is_some_and(|status| status.launches > self.launches);
        let is_running = phase.is_some_and(Phase::is_on_machine);
        let failed_launches = self.waiting.as_ref().map_or(0, |waiting| waiting.failed_launches);
        let fresh = Attempt { request: description.request, failed_launches, ..Attempt::default() };
        let next = match self.waiting.clone() {
            _ if phase == Some(Phase::Pending) => fresh,
            _ if is_running && (is_unseen_run || self.attempts.is_empty()) => {
                Attempt { state: State::Running, ..fresh }
            }
            Some(waiting) => waiting,
            None if self.attempts.is_empty() => fresh,
            None => return,
        };
        if let Some(previous @ Attempt { is_open: true, .. }) = self.attempts.last_mut() {
            (previous.is_open, previous.state) = (false, State::Evicted);
        }
        self.push(next);
    }
}

fn joined(earlier: Option<Span>, later: Option<Span>) -> Option<Span> {
    let spans = [earlier, later].into_iter().flatten();
    spans.reduce(|earlier, later| Span { seconds: earlier.seconds.saturating_add(later.seconds), ..earlier })
}
