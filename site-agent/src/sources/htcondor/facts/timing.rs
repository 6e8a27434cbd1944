//! When a job's current or last run began, and how long it lasted.

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;

use super::job_status::RUNNING;
use super::{Job, Source};
use crate::sources::htcondor::attributes::Attributes;

/// How far apart the dates can be that the schedd and its shadow write for one event.
const SLACK_SECONDS: i64 = 5;

/// How much of a run an ad has seen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Running,
    /// Over, but not yet in `RemoteWallClockTime`.
    Ended,
    Booked,
}

pub struct Timing {
    pub stage: Stage,
    pub start: Option<UnixSeconds>,
    pub wall_seconds: Option<i64>,
    /// Of all the runs before.
    pub earlier_seconds: Option<i64>,
    /// It ended at an unknown time while the schedd could not hear from it, so `wall_seconds` is a lower bound.
    pub ended_unobserved: bool,
}

/// `least_seconds` is the shortest time in which the run could have used its CPU time.
pub fn read(job: &Job, least_seconds: Option<i64>) -> Option<Timing> {
    let mut timing = by_the_schedd(job)?;
    if let (Some(start), Some(seconds)) = (timing.start, timing.wall_seconds) {
        let ad = &job.ad;
        let end = start + seconds;
        if let Some(exit) = exit_before_reconnection(ad, start, end) {
            timing.wall_seconds = Some(exit - start);
        } else if has_reconnected(ad) && missed_the_exit(ad) {
            // The starter waits no longer than its lease for the schedd to return.
            let by_lease = ad.amount("JobLeaseDuration", 1).map(|lease| seconds - lease);
            let booked =
                ad.amount("RemoteWallClockTime", 1).map(|total| total - timing.earlier_seconds.unwrap_or(total));
            let observed = [by_lease, booked, least_seconds].into_iter().flatten().max();
            timing.wall_seconds = observed.filter(|observed| *observed > 0).map(|observed| observed.min(seconds));
            timing.ended_unobserved = true;
        }
    }
    Some(timing)
}

/// The last time at which the shadow heard from a run that is going on, before any restart of the schedd.
pub fn last_contact(job: &Job, start: Option<UnixSeconds>) -> Option<UnixSeconds> {
    // A new run's status is written one transaction before its start date.
    let is_this_run = job.is_on_machine() && job.entered? <= start? + SLACK_SECONDS;
    job.ad.date("LastJobLeaseRenewal").filter(|at| is_this_run && Some(*at) > start && !has_reconnected(&job.ad))
}

/// When the program exited, if that is on record and was before the shadow that reported it had started.
fn exit_before_reconnection(ad: &Attributes, start: UnixSeconds, end: UnixSeconds) -> Option<UnixSeconds> {
    if !has_reconnected(ad) || ad.has("SuccessCheckpointExitCode") {
        return None;
    }
    let reconnection =
        end - ad.amount("LastRemoteWallClockTime", 1).filter(|seconds| *seconds < end - start).unwrap_or(0);
    let by_duration = || {
        let seconds = ad.amount("ActivationExecutionDuration", 1).filter(|_| !missed_the_exit(ad))?;
        Some(ad.date("JobCurrentStartExecutingDate")? + seconds)
    };
    let exit = ad.nested_int("ToE", "When").or_else(by_duration)?;
    (start..reconnection - SLACK_SECONDS).contains(&exit).then_some(exit)
}

/// A shadow that is never told of the program's exit counts the time since then from 1970.
fn missed_the_exit(ad: &Attributes) -> bool {
    ad.int("ActivationTeardownDuration").is_some_and(|seconds| PLAUSIBLE_DATES.contains(&seconds))
}

fn by_the_schedd(job: &Job) -> Option<Timing> {
    let ad = &job.ad;
    let stage = match job.source {
        Source::Epoch { .. } => Stage::Ended,
        _ if job.is_on_machine() => Stage::Running,
        _ if job.has_left_queue() || !ad.has("RemoteHost") || ad.date("CompletionDate").is_some() => Stage::Booked,
        _ => Stage::Ended,
    };
    let total = ad.amount("RemoteWallClockTime", 1);
    let start = ad.date("JobCurrentStartDate").or_else(|| ad.date("JobStartDate").filter(|_| job.launches <= 1));
    let end = end(job, start);
    let lost_contact = end.and_then(|end| contact_before_lease_expiry(job, start, end));
    let end = lost_contact.or(end);
    let elapsed = end.zip(start).map(|(end, start)| end - start).filter(|seconds| *seconds >= 0);
    if stage < Stage::Booked {
        let start = start.or(job.entered.filter(|_| stage == Stage::Running))?;
        let earlier_seconds = if is_first_stay(job) { Some(0) } else { total.filter(|_| !has_reconnected(ad)) };
        return Some(Timing {
            stage,
            start: Some(start),
            wall_seconds: elapsed.filter(|_| stage == Stage::Ended),
            earlier_seconds,
            ended_unobserved: stage == Stage::Ended && lost_contact.is_some(),
        });
    }
    if start.is_none() && !job.has_completed() && (job.launches == 0 || total.unwrap_or(0) == 0) {
        return None;
    }
    // Grid jobs have dates but no total.
    let total = total.filter(|total| *total > 0 || elapsed.is_none() || ad.has("LastRemoteWallClockTime"));
    let last = ad.amount("LastRemoteWallClockTime", 1).or(elapsed).filter(|_| job.launches > 1);
    let booked = total.map(|total| last.map_or(total, |last| last.min(total)));
    let wall_seconds = if has_reconnected(ad) { booked.max(elapsed) } else { booked.or(elapsed) };
    let earlier_seconds = total.zip(wall_seconds).zip(booked).map(|((total, wall), booked)| match total - wall {
        _ if is_first_stay(job) => 0,
        ..0 => total - booked,
        rest => rest,
    });
    let start = start.or_else(|| Some(end? - wall_seconds.filter(|seconds| *seconds > 0)?));
    let ended_unobserved = lost_contact.is_some() && wall_seconds == elapsed;
    Some(Timing { stage, start, wall_seconds, earlier_seconds, ended_unobserved })
}

/// The last contact with a run that the schedd gave up at `end`, because its lease had run out by then.
fn contact_before_lease_expiry(job: &Job, start: Option<UnixSeconds>, end: UnixSeconds) -> Option<UnixSeconds> {
    let contact = job.ad.date("LastJobLeaseRenewal").filter(|at| Some(*at) >= start && !job.has_completed())?;
    let lease = job.ad.amount("JobLeaseDuration", 1).filter(|lease| *lease > 0)?;
    (end - contact >= lease).then_some(contact)
}

/// When the last run ended, if it has.
fn end(job: &Job, start: Option<UnixSeconds>) -> Option<UnixSeconds> {
    if let Source::Epoch { written } = job.source {
        return written;
    }
    let ad = &job.ad;
    // Unless it came straight from the run, the job's present status may have begun much later.
    let last_contact = ad.date("LastJobLeaseRenewal").filter(|_| ad.int("LastJobStatus") != Some(RUNNING));
    [ad.date("CompletionDate"), ad.date("LastVacateTime"), last_contact, job.entered]
        .into_iter()
        .flatten()
        .find(|end| Some(*end) >= start)
}

/// A schedd that restarts during a run launches a new shadow for it. `RemoteWallClockTime` then has the time before
/// the restart as if it were an earlier run's or, after a crash, not at all.
fn has_reconnected(ad: &Attributes) -> bool {
    let shadows = ad.count("NumShadowStarts");
    ad.count("NumJobReconnects") > Some(0)
        || (shadows > ad.count("NumJobStarts")
            && ad.count("NumJobMatches").is_some_and(|matches| shadows > Some(matches)))
}

pub fn is_first_stay(job: &Job) -> bool {
    let starts = ["JobStartDate", "JobCurrentStartDate"].map(|name| job.ad.date(name));
    job.launches <= 1 || (has_reconnected(&job.ad) && starts[0].is_some() && starts[0] == starts[1])
}
