//! Gives each hold to the attempt that it interrupted or delayed.

use crate::UnixSeconds;
use crate::attempt::{Attempt, Hold, State};
use crate::facts::{Cause, Submission};
use crate::merge::value;

struct Found {
    hold: Hold,
    /// Unknown for a hold that was only seen afterwards.
    ended_run: Option<bool>,
}

pub(super) fn attach(attempts: &mut [Attempt], submission: &Submission, submitted: UnixSeconds) {
    let mut found = collect(submission, submitted);
    let is_held = attempts.last().is_some_and(|last| last.state == State::Held);
    if let Some(latest) = found.iter_mut().rfind(|found| found.ended_run.is_some() && found.hold.until.is_none()) {
        latest.hold.is_active = is_held;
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
        attempt.holds.push(hold);
    }
}

fn collect(submission: &Submission, submitted: UnixSeconds) -> Vec<Found> {
    let mut found: Vec<Found> = Vec::new();
    for (_, facts) in submission.holds.entries() {
        let (onset, release) = (value(&facts.onset), value(&facts.release));
        let Some(cause) = onset.map(|onset| &onset.cause).or(release.map(|release| &release.cause)) else { continue };
        let since = onset.and_then(|onset| onset.since);
        let until = release.filter(|release| release.exact).and_then(|release| release.by);
        let around =
            since.or(release.and_then(|release| release.by).map(|by| by.saturating_sub(1))).unwrap_or(submitted);
        if let Some(previous) = onset.and_then(|onset| onset.previous.as_ref())
            && !is_known(submission, previous, facts)
        {
            let hold = Hold { cause: previous.clone(), around: around.saturating_sub(1), ..Hold::default() };
            found.push(Found { hold, ended_run: None });
        }
        // The scheduler's count can rise during one hold.
        if since.is_some() {
            found.retain(|known| {
                (known.hold.since, known.hold.cause.code) != (since, cause.code) || known.hold.until.is_some()
            });
        }
        let hold = Hold { cause: cause.clone(), since, until, around: around.max(submitted), ..Hold::default() };
        found.push(Found { hold, ended_run: onset.map(|onset| onset.ended_run) });
    }
    found.sort_by_key(|found| found.hold.around);
    found
}

/// Whether a hold other than `except` has this cause.
fn is_known(submission: &Submission, cause: &Cause, except: &crate::facts::HoldFacts) -> bool {
    let others = submission.holds.entries().iter().filter(|(_, facts)| !std::ptr::eq(facts, except));
    others
        .flat_map(|(_, facts)| [value(&facts.onset).map(|o| &o.cause), value(&facts.release).map(|r| &r.cause)])
        .any(|known| known.is_some_and(|known| (known.code, known.subcode) == (cause.code, cause.subcode)))
}

/// The machine in a reason such as `Error from slot1_8@node7: ...`.
fn host_in(reason: &str) -> Option<String> {
    let (_, rest) = reason.split_once("Error from ").or_else(|| reason.split_once("execution point "))?;
    let (_, host) = rest.split_whitespace().next()?.rsplit_once('@')?;
    Some(host.trim_end_matches([':', '.', ',']).into())
}
