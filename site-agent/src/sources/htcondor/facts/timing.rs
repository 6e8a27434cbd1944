//! Works out when a job's current or last run began, and how long the run lasted.

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;

use super::job::job_status::RUNNING;
use super::job::{AdSource, Job};
use crate::sources::htcondor::attributes::Attributes;

/// How far apart the timestamps can be that the schedd and the shadow write for one event.
const SLACK_SECONDS: i64 = 5;

/// How far a run had come when the ad was written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Running,
    /// The run is over, but the schedd has not yet added it to `RemoteWallClockTime`.
    Ended,
    /// The run is over, and is included in `RemoteWallClockTime`.
    Booked,
}

pub struct Timing {
    pub stage: Stage,
    pub start: Option<UnixSeconds>,
    pub wall_seconds: Option<i64>,
    /// The wall time of all the runs before this run.
    pub earlier_seconds: Option<i64>,
    /// Whether the run ended at an unknown time, out of contact with the schedd. `wall_seconds` is then a lower bound.
    pub ended_unobserved: bool,
}

/// Returns the timing of the current or last run, or `None` if the job has not run.
///
/// `min_seconds` is the shortest time in which the run could have used its CPU time.
pub fn read(job: &Job, min_seconds: Option<i64>) -> Option<Timing> {
    let mut timing = as_recorded(job)?;
    correct_for_reconnection(&job.ad, &mut timing, min_seconds);
    Some(timing)
}

/// Shortens a run whose program exited while the schedd was down. The schedd counts until it reconnects.
fn correct_for_reconnection(ad: &Attributes, timing: &mut Timing, min_seconds: Option<i64>) {
    let Timing { start: Some(start), wall_seconds: Some(recorded_seconds), earlier_seconds, .. } = *timing else {
        return;
    };
    if let Some(exit) = exit_before_reconnection(ad, start, start + recorded_seconds) {
        timing.wall_seconds = Some(exit - start);
    } else if has_reconnected(ad) && shadow_missed_exit(ad) {
        // The starter waits no longer than its lease for the schedd to return.
        let bound_from_lease = ad.amount("JobLeaseDuration", 1).map(|lease| recorded_seconds - lease);
        let booked_seconds = ad.amount("RemoteWallClockTime", 1).map(|total| total - earlier_seconds.unwrap_or(total));
        let lower_bound = bound_from_lease.max(booked_seconds).max(min_seconds);
        timing.wall_seconds = lower_bound.filter(|seconds| *seconds > 0).map(|seconds| seconds.min(recorded_seconds));
        timing.ended_unobserved = true;
    }
}

/// Returns when the shadow last heard from the current run, unless the schedd has restarted during the run.
pub fn last_contact(job: &Job, start: Option<UnixSeconds>) -> Option<UnixSeconds> {
    // A new run's status is written one transaction before its start date, so `start` may be the previous run's.
    let is_current_run = job.is_on_machine() && job.status_since? <= start? + SLACK_SECONDS;
    let renewal = job.ad.date("LastJobLeaseRenewal")?;
    (is_current_run && Some(renewal) > start && !has_reconnected(&job.ad)).then_some(renewal)
}

/// Returns when the program exited, if the ad records that time and it was before the new shadow reconnected.
fn exit_before_reconnection(ad: &Attributes, start: UnixSeconds, end: UnixSeconds) -> Option<UnixSeconds> {
    if !has_reconnected(ad) || ad.has("SuccessCheckpointExitCode") {
        return None;
    }
    let last_shadow_seconds = ad.amount("LastRemoteWallClockTime", 1).filter(|seconds| *seconds < end - start);
    let reconnection = end - last_shadow_seconds.unwrap_or(0);
    let exit = ad.nested_int("ToE", "When").or_else(|| exit_from_duration(ad))?;
    (start..reconnection - SLACK_SECONDS).contains(&exit).then_some(exit)
}

fn exit_from_duration(ad: &Attributes) -> Option<UnixSeconds> {
    let seconds = ad.amount("ActivationExecutionDuration", 1)?;
    if shadow_missed_exit(ad) {
        return None;
    }
    Some(ad.date("JobCurrentStartExecutingDate")? + seconds)
}

/// Returns whether the shadow never learnt when the program exited. Such a shadow counts the teardown time from 1970.
fn shadow_missed_exit(ad: &Attributes) -> bool {
    ad.int("ActivationTeardownDuration").is_some_and(|seconds| PLAUSIBLE_DATES.contains(&seconds))
}

/// The start and end of a run, as the ad's timestamps give them.
struct Dates {
    start: Option<UnixSeconds>,
    end: Option<UnixSeconds>,
    /// Whether `end` is only the last contact with a run whose lease then expired.
    lost_contact: bool,
}

impl Dates {
    fn read(job: &Job) -> Dates {
        let start = job.ad.date("JobCurrentStartDate").or_else(|| {
            let first_start = job.ad.date("JobStartDate")?;
            (job.launches <= 1).then_some(first_start)
        });
        let recorded_end = recorded_end(job, start);
        let last_contact = recorded_end.and_then(|end| contact_before_lease_expiry(job, start, end));
        Dates { start, end: last_contact.or(recorded_end), lost_contact: last_contact.is_some() }
    }

    fn elapsed_seconds(&self) -> Option<i64> {
        let seconds = self.end? - self.start?;
        (seconds >= 0).then_some(seconds)
    }
}

/// Returns the timing as the schedd has recorded it.
fn as_recorded(job: &Job) -> Option<Timing> {
    let stage = stage(job);
    let total_seconds = job.ad.amount("RemoteWallClockTime", 1);
    let dates = Dates::read(job);
    if stage == Stage::Booked {
        booked_timing(job, &dates, total_seconds)
    } else {
        unbooked_timing(job, stage, &dates, total_seconds)
    }
}

fn stage(job: &Job) -> Stage {
    if job.is_from_epoch() {
        Stage::Ended
    } else if job.is_on_machine() {
        Stage::Running
    } else if job.has_left_queue() || !job.ad.has("RemoteHost") || job.ad.date("CompletionDate").is_some() {
        Stage::Booked
    } else {
        Stage::Ended
    }
}

/// Returns the timing of a run that `total_seconds`, the job's `RemoteWallClockTime`, does not include yet.
fn unbooked_timing(job: &Job, stage: Stage, dates: &Dates, total_seconds: Option<i64>) -> Option<Timing> {
    let has_ended = stage == Stage::Ended;
    let start = if has_ended { dates.start? } else { dates.start.or(job.status_since)? };
    let earlier_seconds = match total_seconds {
        _ if is_first_run(job) => Some(0),
        Some(seconds) if !has_reconnected(&job.ad) => Some(seconds),
        _ => None,
    };
    Some(Timing {
        stage,
        start: Some(start),
        wall_seconds: if has_ended { dates.elapsed_seconds() } else { None },
        earlier_seconds,
        ended_unobserved: has_ended && dates.lost_contact,
    })
}

/// Returns the timing of a run that `total_seconds`, the job's `RemoteWallClockTime`, includes.
fn booked_timing(job: &Job, dates: &Dates, total_seconds: Option<i64>) -> Option<Timing> {
    let ad = &job.ad;
    let has_never_run =
        dates.start.is_none() && !job.has_completed() && (job.launches == 0 || total_seconds.unwrap_or(0) == 0);
    if has_never_run {
        return None;
    }
    let elapsed = dates.elapsed_seconds();
    // A grid job has dates, but its total stays 0.
    let total = total_seconds.filter(|total| *total > 0 || elapsed.is_none() || ad.has("LastRemoteWallClockTime"));
    let last_run = ad.amount("LastRemoteWallClockTime", 1).or(elapsed);
    // The part of the total that belongs to this run.
    let booked = match (total, last_run) {
        (Some(total), Some(last_run)) if job.launches > 1 => Some(last_run.min(total)),
        _ => total,
    };
    let wall_seconds = if has_reconnected(ad) { booked.max(elapsed) } else { booked.or(elapsed) };
    let earlier_seconds = match (total, booked, wall_seconds) {
        (Some(_), Some(_), Some(_)) if is_first_run(job) => Some(0),
        (Some(total), Some(booked), Some(wall)) if wall > total => Some(total - booked),
        (Some(total), Some(_), Some(wall)) => Some(total - wall),
        _ => None,
    };
    Some(Timing {
        stage: Stage::Booked,
        start: dates.start.or_else(|| Some(dates.end? - wall_seconds.filter(|seconds| *seconds > 0)?)),
        wall_seconds,
        earlier_seconds,
        ended_unobserved: dates.lost_contact && wall_seconds == elapsed,
    })
}

/// Returns the last contact with a run, if the schedd gave the run up at `end` because its lease had expired.
fn contact_before_lease_expiry(job: &Job, start: Option<UnixSeconds>, end: UnixSeconds) -> Option<UnixSeconds> {
    let contact = job.ad.date("LastJobLeaseRenewal")?;
    if Some(contact) < start || job.has_completed() {
        return None;
    }
    let lease_seconds = job.ad.amount("JobLeaseDuration", 1).filter(|seconds| *seconds > 0)?;
    (end - contact >= lease_seconds).then_some(contact)
}

/// Returns when the last run ended, by the first of several timestamps that is not before `start`.
fn recorded_end(job: &Job, start: Option<UnixSeconds>) -> Option<UnixSeconds> {
    if let AdSource::Epoch { written } = job.source {
        return written;
    }
    let ad = &job.ad;
    // Unless the job went straight from the run to its current status, that status may have begun long after the run.
    let last_contact = match ad.date("LastJobLeaseRenewal") {
        Some(renewal) if ad.int("LastJobStatus") != Some(RUNNING) => Some(renewal),
        _ => None,
    };
    let candidates = [ad.date("CompletionDate"), ad.date("LastVacateTime"), last_contact, job.status_since];
    candidates.into_iter().flatten().find(|end| Some(*end) >= start)
}

/// Returns whether the schedd has restarted during one of the job's runs, and launched a new shadow for that run.
///
/// `RemoteWallClockTime` then counts the time before the restart as an earlier run or, after a crash, not at all.
fn has_reconnected(ad: &Attributes) -> bool {
    let shadows = ad.count("NumShadowStarts");
    ad.count("NumJobReconnects") > Some(0)
        || (shadows > ad.count("NumJobStarts")
            && ad.count("NumJobMatches").is_some_and(|matches| shadows > Some(matches)))
}

/// Returns whether the current or last run is the job's first. A reconnection adds a launch, but not a run.
pub fn is_first_run(job: &Job) -> bool {
    let first_start = job.ad.date("JobStartDate");
    let current_start = job.ad.date("JobCurrentStartDate");
    job.launches <= 1 || (has_reconnected(&job.ad) && first_start.is_some() && first_start == current_start)
}
