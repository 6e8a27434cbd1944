//! Reads a job's status in the queue, and its holds.

use gridscope_schema::attempt::State;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{HoldFacts, HoldOnset, HoldRelease, Phase, Status, StopCause, Submission};

use super::crab;
use super::identity::encode_id;
use super::job::Job;
use super::job::job_status::{BLOCKED, COMPLETED, HELD, IDLE, REMOVED, RUNNING, SUSPENDED, TRANSFERRING};
use crate::sources::htcondor::attributes::{Attributes, RawText, withhold_arguments};

/// The length at which a reason is cut in a hold's key. Stored holds are found by their keys, so it must never change.
const MAX_KEY_REASON_BYTES: usize = 2048;

/// Returns the values that order a job's ads from earlier to later.
///
/// The counters come before the timestamp, which has only whole seconds and may be wrong.
pub fn progress(job: &Job) -> Vec<i64> {
    let ad = &job.ad;
    let has_ended = matches!(job.status, COMPLETED | REMOVED) || job.is_leaving_queue();
    // With the same counters, a job is running before it is held, and held before it is idle again.
    let status_order = match job.status {
        RUNNING | SUSPENDED => 1,
        TRANSFERRING => 2,
        HELD => 3,
        COMPLETED => 5,
        REMOVED => 6,
        _ if job.launches == 0 && ad.int("LastJobStatus") != Some(HELD) => 0,
        _ => 4,
    };
    let post_job_order = match crab::post_job_state(ad) {
        None => 0,
        Some(State::Transferring) => 1,
        Some(_) => 2,
    };
    vec![
        has_ended.into(),
        job.launches.into(),
        ad.count("NumHolds").unwrap_or(0).into(),
        job.status_since.unwrap_or(0),
        status_order,
        post_job_order,
        ad.date("CRAB_PostJobLastUpdate").unwrap_or(0),
    ]
}

pub fn read(job: &Job) -> Status {
    let phase = phase(job);
    let mut status = Status {
        phase,
        since: job.status_since,
        launches: job.launches,
        keyword: None,
        reason: None,
        not_before: None,
        verdict: None,
        last_seen: None,
    };
    match phase {
        Phase::Pending => {
            status.reason = pending_reason(job);
            status.not_before = job.ad.date("DeferralTime").max(job.ad.date("JobCoolDownExpiration"));
        }
        Phase::Removed => {
            status.reason = job.ad.reason("RemoveReason");
            status.verdict = crab::verdict(job);
        }
        Phase::Completed => status.verdict = crab::verdict(job),
        _ => {}
    }
    status
}

fn phase(job: &Job) -> Phase {
    if job.has_completed() && !crab::is_killed_in_transfer(job) {
        return Phase::Completed;
    }
    if job.status == REMOVED || job.is_leaving_queue() {
        return Phase::Removed;
    }
    match job.status {
        RUNNING if job.ad.is_true("TransferringOutput") => Phase::Transferring,
        RUNNING => Phase::Running,
        SUSPENDED => Phase::Suspended,
        TRANSFERRING => Phase::Transferring,
        HELD => Phase::Held,
        _ => Phase::Pending,
    }
}

fn pending_reason(job: &Job) -> Option<String> {
    match job.status {
        BLOCKED => Some("it waits for its common input files to be transferred".into()),
        IDLE if job.ad.date("LastRejMatchTime") >= job.status_since => job.ad.reason("LastRejMatchReason"),
        // Any `LastRejMatchReason` is left over from an earlier wait.
        IDLE => None,
        unknown => Some(format!("HTCondor gives it the unknown status {unknown}")),
    }
}

/// A hold, as an ad describes it.
#[derive(Default)]
struct Hold {
    cause: StopCause,
    /// The reason before it was decoded for display.
    raw_reason: Option<RawText>,
}

impl Hold {
    fn current(ad: &Attributes) -> Option<Hold> {
        Hold::read(ad, "HoldReasonCode", "HoldReasonSubCode", "HoldReason")
    }

    fn previous(ad: &Attributes) -> Option<Hold> {
        Hold::read(ad, "LastHoldReasonCode", "LastHoldReasonSubCode", "LastHoldReason")
    }

    fn read(ad: &Attributes, code_name: &str, subcode_name: &str, reason_name: &str) -> Option<Hold> {
        let code = ad.int(code_name);
        let raw_reason = ad.raw_text(reason_name);
        if code.is_none() && raw_reason.is_none() {
            return None;
        }
        let subcode = ad.int(subcode_name).unwrap_or(0);
        let reason = raw_reason.as_ref().map(RawText::to_reason);
        Some(Hold { cause: StopCause { code, subcode, reason, keyword: None }, raw_reason })
    }

    /// Returns the key of the job's latest hold: `NumHolds` or, in an ad without that count, a negative digest of the
    /// cause.
    fn key(&self, ad: &Attributes) -> i64 {
        if let Some(count @ 1..) = ad.count("NumHolds") {
            return count.into();
        }
        let codes = format!("{:?}/{}", self.cause.code, self.cause.subcode);
        let raw_reason = self.raw_reason.as_ref().map(RawText::bytes).unwrap_or_default();
        let reason = withhold_arguments(encode_id(raw_reason, MAX_KEY_REASON_BYTES).into_owned());
        -1 - (digest(&[&codes, &reason]) >> 2) as i64
    }
}

/// Returns the cause that `HoldReason` and its codes give.
pub fn current_hold_cause(ad: &Attributes) -> Option<StopCause> {
    Hold::current(ad).map(|hold| hold.cause)
}

/// Adds the job's latest hold to `submission`: its onset if the job is held now, and otherwise its release.
pub fn add_hold(job: &Job, submission: &mut Submission) {
    let ad = &job.ad;
    let current = Hold::current(ad);
    let previous = Hold::previous(ad);
    let previous_status = ad.int("LastJobStatus");
    if job.status == HELD {
        let hold = current.unwrap_or_default();
        let key = hold.key(ad);
        let onset = HoldOnset {
            cause: hold.cause,
            since: job.status_since,
            ended_run: matches!(previous_status, Some(RUNNING | TRANSFERRING | SUSPENDED | COMPLETED)),
            previous: previous.map(|hold| hold.cause),
        };
        let onset = job.versioned(vec![job.status_since.unwrap_or(0)], onset);
        submission.holds.add(key, HoldFacts { onset, release: None });
        return;
    }

    let was_just_released = previous_status == Some(HELD) && !job.is_from_epoch();
    let hold = match (current, previous) {
        (None, Some(previous)) => previous,
        // Older versions of HTCondor leave `HoldReason` in place when a held job is removed.
        (Some(current), _) if was_just_released && job.status == REMOVED => current,
        // The job was never held, or a policy is about to hold the job and `NumHolds` is still to rise.
        _ => return,
    };
    let has_run_since = job.is_on_machine() || previous_status != Some(IDLE) || job.status == COMPLETED;
    let released_by = match ad.date("JobCurrentStartDate") {
        Some(run_start) if !was_just_released && has_run_since => Some(run_start),
        _ => job.status_since,
    };
    let key = hold.key(ad);
    // An exact time wins, and then the earliest upper bound.
    let progress = vec![was_just_released.into(), -released_by.unwrap_or(i64::MAX)];
    let release = HoldRelease { ended_by: released_by, is_exact: was_just_released, cause: hold.cause };
    submission.holds.add(key, HoldFacts { onset: None, release: job.versioned(progress, release) });
}
