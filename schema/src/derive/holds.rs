//! Gives each hold to the attempt that it interrupted or delayed.

use std::ops::Range;

use crate::UnixSeconds;
use crate::attempt::{Attempt, Hold, State};
use crate::facts::{Cause, Submission};
use crate::merge::value;

/// HTCondor's codes from here on are causes of eviction.
const FIRST_EVICTION_CODE: i64 = 1000;

struct Found {
    hold: Hold,
    /// Unknown for a hold that was only seen afterwards.
    ended_run: Option<bool>,
}

pub(super) fn attach(attempts: &mut [Attempt], submission: &Submission, submitted: UnixSeconds) {
    let mut found = collect(submission, submitted);
    // Of the holds that were seen to begin, only the latest can still last.
    let mut is_held = attempts.last().is_some_and(|last| last.state == State::Held);
    for Found { hold, .. } in found.iter_mut().rev().filter(|found| found.hold.is_active) {
        hold.is_active = hold.until.is_none() && std::mem::take(&mut is_held);
    }
    for Found { mut hold, ended_run } in found {
        let began = |attempt: &Attempt| {
            attempt.false_starts.or(attempt.run).map(|span| span.start).into_iter().chain(attempt.started).min()
        };
        let during = attempts.iter().rposition(|attempt| began(attempt).is_some_and(|start| start <= hold.around));
        let last = attempts.len() - 1;
        let position = match during {
            _ if hold.is_active => last,
            Some(position)
                if ended_run == Some(false) && attempts[position].ended.is_some_and(|end| end <= hold.around) =>
            {
                last.min(position + 1)
            }
            // A rerun can start in the second of the hold before it, and a run that a hold ends did not end well.
            Some(position @ 1..)
                if began(&attempts[position]) == Some(hold.around) && attempts[position].stop.is_none() =>
            {
                position - 1
            }
            other => other.unwrap_or(0),
        };
        let attempt = &mut attempts[position];
        let before_execution = attempt.started.is_some_and(|start| hold.around < start);
        let stopped_it = attempt.stop.as_ref().is_some_and(|stop| stop.code == hold.cause.code);
        if !before_execution && ended_run.unwrap_or(stopped_it) {
            hold.host.clone_from(&attempt.host);
            hold.around = hold.since.or(attempt.ended).unwrap_or(hold.around);
        }
        hold.host = hold.host.or_else(|| host_in(hold.cause.reason.as_deref()?));
        attempt.holds.push(Hold { site: attempt.site.clone(), ..hold });
    }
}

/// A run that ended with a hold's code, which may be the only trace of that hold.
struct Stopped<'a> {
    cause: &'a Cause,
    /// From the run's start to the next one's.
    era: Range<UnixSeconds>,
    at: UnixSeconds,
}

fn stopped_runs(submission: &Submission) -> Vec<Stopped<'_>> {
    let runs = submission.runs.entries();
    let stopped = |position: usize| {
        let (start, run) = &runs[position];
        let cause = value(&run.outcome)?
            .stop
            .as_ref()
            .filter(|cause| cause.code.is_some_and(|code| code < FIRST_EVICTION_CODE))?;
        let at = start.saturating_add(value(&run.usage)?.wall_seconds?);
        Some(Stopped {
            cause,
            era: *start..runs.get(position + 1).map_or(i64::MAX, |(next, _)| next.saturating_add(1)),
            at,
        })
    };
    (0..runs.len()).filter_map(stopped).collect()
}

fn collect(submission: &Submission, submitted: UnixSeconds) -> Vec<Found> {
    let mut found: Vec<Found> = Vec::new();
    let mut stopped = stopped_runs(submission);
    let mut mentioned = Vec::new();
    for (_, facts) in submission.holds.entries() {
        let (onset, release) = (value(&facts.onset), value(&facts.release));
        let Some(cause) = onset.map(|onset| &onset.cause).or(release.map(|release| &release.cause)) else { continue };
        let (since, over_by) = (onset.and_then(|onset| onset.since), release.and_then(|release| release.by));
        let is_its_run = |run: &Stopped| {
            run.cause.code == cause.code
                && since.map_or(over_by.is_none_or(|by| run.era.start < by), |since| run.era.contains(&since))
        };
        let run = stopped.iter().rposition(is_its_run).map(|position| stopped.remove(position));
        let ended_run = onset.map(|onset| onset.ended_run).or(run.as_ref().map(|_| true));
        let around = since.or(run.map(|run| run.at)).or(over_by.map(|by| by.saturating_sub(1))).unwrap_or(submitted);
        // The scheduler's count can rise during one hold.
        if since.is_some() {
            found.retain(|known| {
                (known.hold.since, known.hold.cause.code) != (since, cause.code) || known.hold.until.is_some()
            });
        }
        mentioned.extend(onset.and_then(|onset| onset.previous.as_ref()).map(|previous| (previous, around)));
        let until = over_by.filter(|_| release.is_some_and(|release| release.exact));
        let hold = Hold {
            cause: cause.clone(),
            since,
            until,
            around: around.max(submitted),
            is_active: onset.is_some(),
            ..Hold::default()
        };
        found.push(Found { hold, ended_run });
    }
    // A run can also end with such a code and no hold, so no more are added than the scheduler has counted.
    let counted =
        submission.holds.entries().last().map_or(0, |(count, _)| usize::try_from(*count).unwrap_or(usize::MAX));
    let unexplained = stopped.iter().rev().take(counted.saturating_sub(found.len()));
    let past = |cause: &Cause, around| Hold { cause: cause.clone(), around, ..Hold::default() };
    found.extend(unexplained.map(|run| Found { hold: past(run.cause, run.at), ended_run: Some(true) }));
    for (cause, next) in mentioned {
        let is_it = |hold: &Hold| {
            hold.cause.code == cause.code && (hold.around < next || hold.until.is_some_and(|until| until <= next))
        };
        if !found.iter().any(|known| is_it(&known.hold)) {
            found.push(Found { hold: past(cause, next.saturating_sub(1)), ended_run: None });
        }
    }
    found.sort_by_key(|found| found.hold.around);
    found
}

/// The machine in a reason such as `Error from slot1_8@node7: ...`.
fn host_in(reason: &str) -> Option<String> {
    let (_, rest) = reason.split_once("Error from ").or_else(|| reason.split_once("execution point "))?;
    let (_, host) = rest.split_whitespace().next()?.rsplit_once('@')?;
    Some(host.trim_end_matches([':', '.', ',']).into())
}
