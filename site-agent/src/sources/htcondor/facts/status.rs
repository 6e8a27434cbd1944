//! A job's standing in the queue, and its holds.

use gridscope_schema::attempt::State;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{Cause, HoldFacts, Onset, Phase, Release, Status, Submission};

use super::job_status::{BLOCKED, COMPLETED, HELD, IDLE, REMOVED, RUNNING, SUSPENDED, TRANSFERRING};
use super::{Job, Source, crab};
use crate::sources::htcondor::attributes::Attributes;

/// Orders a job's ads. Counters come before the time, which has only whole seconds and may be wrong.
pub fn progress(job: &Job) -> Vec<i64> {
    let ad = &job.ad;
    let has_ended =
        matches!(job.status, COMPLETED | REMOVED) || matches!(job.source, Source::QueueLog { is_leaving: true, .. });
    // With the same counters, a job is running before it is held, and held before it is idle again.
    let step = match job.status {
        RUNNING | SUSPENDED => 1,
        TRANSFERRING => 2,
        HELD => 3,
        COMPLETED => 5,
        REMOVED => 6,
        _ if job.launches == 0 && ad.int("LastJobStatus") != Some(HELD) => 0,
        _ => 4,
    };
    let post_job = match crab::post_job_state(ad) {
        None => 0,
        Some(State::Transferring) => 1,
        Some(_) => 2,
    };
    vec![
        has_ended.into(),
        job.launches.into(),
        ad.count("NumHolds").unwrap_or(0).into(),
        job.entered.unwrap_or(0),
        step,
        post_job,
        ad.date("CRAB_PostJobLastUpdate").unwrap_or(0),
    ]
}

pub fn read(job: &Job) -> Status {
    let ad = &job.ad;
    let phase = match job.status {
        _ if job.has_completed() && !crab::is_killed_in_transfer(job) => Phase::Completed,
        REMOVED => Phase::Removed,
        _ if matches!(job.source, Source::QueueLog { is_leaving: true, .. }) => Phase::Removed,
        RUNNING if ad.is_true("TransferringOutput") => Phase::Transferring,
        RUNNING => Phase::Running,
        SUSPENDED => Phase::Suspended,
        TRANSFERRING => Phase::Transferring,
        HELD => Phase::Held,
        _ => Phase::Pending,
    };
    let is_pending = phase == Phase::Pending;
    // The reason outlives the wait that it explains.
    let was_passed_over = || ad.date("LastRejMatchTime") >= job.entered;
    Status {
        phase,
        since: job.entered,
        launches: job.launches,
        keyword: None,
        reason: match phase {
            Phase::Removed => ad.sentence("RemoveReason"),
            Phase::Pending if job.status == BLOCKED => {
                Some("it waits for its common input files to be transferred".into())
            }
            Phase::Pending if job.status != IDLE => {
                Some(format!("HTCondor gives it the unknown status {}", job.status))
            }
            Phase::Pending if was_passed_over() => ad.sentence("LastRejMatchReason"),
            _ => None,
        },
        not_before: is_pending.then(|| ad.date("DeferralTime").max(ad.date("JobCoolDownExpiration"))).flatten(),
        verdict: matches!(phase, Phase::Completed | Phase::Removed).then(|| crab::verdict(job)).flatten(),
        last_seen: None,
    }
}

/// `prefix` is empty for the current hold and `Last` for the one before.
pub fn hold_cause(ad: &Attributes, prefix: &str) -> Option<Cause> {
    let [code, subcode, reason] = match prefix {
        "" => ["HoldReasonCode", "HoldReasonSubCode", "HoldReason"],
        _ => ["LastHoldReasonCode", "LastHoldReasonSubCode", "LastHoldReason"],
    };
    let (code, reason) = (ad.int(code), ad.sentence(reason));
    (code.is_some() || reason.is_some()).then(|| Cause {
        code,
        subcode: ad.int(subcode).unwrap_or(0),
        reason,
        keyword: None,
    })
}

pub fn add_holds(job: &Job, submission: &mut Submission) {
    let ad = &job.ad;
    let (current, last) = (hold_cause(ad, ""), hold_cause(ad, "Last"));
    let previous_status = ad.int("LastJobStatus");
    let key = |cause: &Cause| match ad.count("NumHolds") {
        Some(count @ 1..) => i64::from(count),
        _ => {
            -1 - (digest(&[&format!("{:?}/{}", cause.code, cause.subcode), cause.reason.as_deref().unwrap_or("")]) >> 2)
                as i64
        }
    };
    if job.status == HELD {
        let cause = current.unwrap_or_default();
        let key = key(&cause);
        let ended_run = matches!(previous_status, Some(RUNNING | TRANSFERRING | SUSPENDED | COMPLETED));
        let onset = Onset { cause, since: job.entered, ended_run, previous: last };
        submission.holds.add(key, HoldFacts { onset: job.group(vec![job.entered.unwrap_or(0)], onset), release: None });
        return;
    }
    let just_ended = previous_status == Some(HELD) && !matches!(job.source, Source::Epoch { .. });
    let cause = match (current, last) {
        (None, Some(last)) => last,
        // Older versions leave the reason in place when a held job is removed.
        (Some(current), _) if just_ended && job.status == REMOVED => current,
        // A policy is about to hold the job, and the count is still rising.
        _ => return,
    };
    let has_run_since = job.is_on_machine() || previous_status != Some(IDLE) || job.status == COMPLETED;
    let run_start = ad.date("JobCurrentStartDate").filter(|_| !just_ended && has_run_since);
    let release = Release { by: run_start.or(job.entered), exact: just_ended, cause };
    let progress = vec![just_ended.into(), -release.by.unwrap_or(i64::MAX)];
    submission.holds.add(key(&release.cause), HoldFacts { onset: None, release: job.group(progress, release) });
}
