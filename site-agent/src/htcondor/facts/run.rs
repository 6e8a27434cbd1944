//! The current or last run of a job.
//!
//! Attributes outlive their run: a running job may show the exit code of the run before, and a finished one the
//! signal by which it was once evicted. So each is used only where something else ties it to this run.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Before, Cause, Exit, Outcome, Run, Site, UNKNOWN_START, Usage};

use super::job_status::{HELD, IDLE, RUNNING};
use super::{Job, Source, description, site, status};
use crate::htcondor::attributes::Attributes;

/// The hold codes with which a program that HTCondor counts as started never ran.
const CANNOT_START: [i64; 7] = [6, 7, 8, 9, 10, 14, 35];
/// The hold codes for a program that ended by itself, and whose output could not be delivered.
const BAD_OUTPUT: [i64; 2] = [12, 33];

/// How much of a run an ad has seen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Running,
    /// Over, but not yet in `RemoteWallClockTime`.
    Ended,
    Booked,
}

struct Timing {
    stage: Stage,
    start: Option<UnixSeconds>,
    wall_seconds: Option<i64>,
    /// Of all the runs before.
    earlier_seconds: Option<i64>,
}

pub fn read(job: &Job) -> Option<(UnixSeconds, Run)> {
    let ad = &job.ad;
    let Timing { stage, start, wall_seconds, earlier_seconds } = timing(job)?;
    let starts = ad.count("NumJobStarts").unwrap_or(0);
    let executing = ad.date("JobCurrentStartExecutingDate");
    let executed = job.has_completed()
        || executing.map_or(starts > 0, |at| Some(at) >= start)
        || starts >= job.launches.max(1)
        || (!ad.has("NumJobStarts") && executing.is_none());
    let outcome = (stage > Stage::Running).then(|| outcome(job, start, executed));
    let (place, is_own_pool) = site::of_run(ad, job.settings);

    let cpu_millis = executed.then(|| cpu_millis(ad, "RemoteUserCpu", "RemoteSysCpu")).flatten();
    let mut before = Before { wall_seconds: earlier_seconds, ..Before::default() };
    if job.launches > 1 {
        let could_not_start =
            ad.nested_int("NumHoldsByReason", "FailedToCreateProcess").unwrap_or(0).clamp(0, starts.into());
        let has_exited = outcome.as_ref().is_some_and(|(_, outcome)| outcome.exit.is_some() && outcome.stop.is_none());
        // A program that restarts itself from a checkpoint counts starts without leaving its machine.
        let has_one_stay = ad.count("NumShadowStarts") == Some(1) && earlier_seconds == Some(0);
        let executions =
            if has_one_stay { 0 } else { starts.saturating_sub(u32::from(executed) + could_not_start as u32) };
        let all_cpu_millis = self::cpu_millis(ad, "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu");
        before = Before {
            executions,
            exits: ad.count("NumJobCompletions").unwrap_or(0).saturating_sub(has_exited.into()),
            cpu_millis: all_cpu_millis.zip(cpu_millis).map(|(all, own)| all - own).filter(|millis| *millis >= 0),
            first_start: ad.date("JobStartDate").filter(|first| Some(*first) < start),
            previous_start: ad.date("JobLastStartDate").filter(|previous| Some(*previous) < start),
            places: site::of_earlier_runs(ad, job.settings, executions),
            same_site: is_own_pool,
            ..before
        };
    }
    let usage = Usage {
        launch: job.launches,
        executed,
        wall_seconds,
        booked: stage == Stage::Booked,
        cpu_millis,
        memory_bytes: executed.then(|| memory_bytes(ad)).flatten(),
        disk_bytes: executed
            .then(|| ad.amount("DiskUsage_RAW", 1024).or_else(|| ad.amount("DiskUsage", 1024)))
            .flatten(),
        before,
    };

    let launch = i64::from(job.launches);
    // A job's ad can lose its match's attributes, and a held job's request is often raised. Both concern the next run.
    let has_site = matches!(place.site, Some(Site::Named(_))) && !is_own_pool || job.settings.site_expression.is_some();
    let is_untouched = stage < Stage::Booked || job.has_completed();
    let run = Run {
        place: job.group(vec![launch, place.host.is_some().into(), has_site.into()], place),
        request: job.group(
            vec![launch, is_untouched.into(), -job.entered.filter(|_| !is_untouched).unwrap_or(0)],
            description::run_request(ad),
        ),
        usage: job.group(vec![launch, stage as i64, executed.into(), cpu_millis.unwrap_or(0)], usage),
        outcome: outcome.and_then(|(certainty, outcome)| job.group(vec![launch, certainty], outcome)),
    };
    Some((start.unwrap_or(UNKNOWN_START), run))
}

fn timing(job: &Job) -> Option<Timing> {
    let ad = &job.ad;
    let stage = match job.source {
        Source::Epoch { .. } => Stage::Ended,
        _ if job.is_on_machine() => Stage::Running,
        _ if job.has_left_queue() || !ad.has("RemoteHost") || ad.date("CompletionDate").is_some() => Stage::Booked,
        _ => Stage::Ended,
    };
    let is_only_run = job.launches <= 1;
    let total = ad.amount("RemoteWallClockTime", 1);
    let start = ad.date("JobCurrentStartDate").or_else(|| ad.date("JobStartDate").filter(|_| is_only_run));
    let end = match job.source {
        Source::Epoch { written } => written,
        _ => {
            let dates = ["CompletionDate", "LastVacateTime"].into_iter().filter_map(|name| ad.date(name));
            dates.chain(job.entered).find(|end| Some(*end) >= start)
        }
    };
    let elapsed = end.zip(start).map(|(end, start)| end - start).filter(|seconds| *seconds >= 0);
    if stage < Stage::Booked {
        let start = start.or(job.entered.filter(|_| stage == Stage::Running))?;
        let wall_seconds = elapsed.filter(|_| stage == Stage::Ended);
        return Some(Timing {
            stage,
            start: Some(start),
            wall_seconds,
            earlier_seconds: if is_only_run { Some(0) } else { total },
        });
    }
    if start.is_none() && !job.has_completed() && (job.launches == 0 || total.unwrap_or(0) == 0) {
        return None;
    }
    // Grid jobs, and those that a crash of the schedd cut off, have dates but no total.
    let total = total.filter(|total| *total > 0 || elapsed.is_none() || ad.has("LastRemoteWallClockTime"));
    let wall_seconds = match total {
        Some(total) if is_only_run => Some(total),
        Some(total) => Some(ad.amount("LastRemoteWallClockTime", 1).or(elapsed).map_or(total, |last| last.min(total))),
        None => elapsed,
    };
    let start = start.or_else(|| Some(end? - wall_seconds.filter(|seconds| *seconds > 0)?));
    Some(Timing {
        stage,
        start,
        wall_seconds,
        earlier_seconds: total.zip(wall_seconds).map(|(total, last)| total - last),
    })
}

fn cpu_millis(ad: &Attributes, user: &str, system: &str) -> Option<i64> {
    Some(ad.amount(user, 1000)? + ad.amount(system, 1000).unwrap_or(0))
}

/// `MemoryUsage` is usually `ResidentSetSize`, rounded up twice.
fn memory_bytes(ad: &Attributes) -> Option<i64> {
    let is_resident_size = !ad.has("MemoryUsage") || ad.mentions("MemoryUsage", "ResidentSetSize");
    let exact = is_resident_size.then(|| ad.amount("ResidentSetSize_RAW", 1024)).flatten();
    exact
        .or_else(|| ad.amount("MemoryUsage", 1 << 20))
        .or_else(|| ad.amount("ResidentSetSize", 1024))
        .filter(|bytes| *bytes > 0)
}

/// How the run ended, and how sure that is.
fn outcome(job: &Job, start: Option<UnixSeconds>, executed: bool) -> (i64, Outcome) {
    let ad = &job.ad;
    if job.has_completed() {
        return (3, Outcome { exit: exit(ad), ..Outcome::default() });
    }
    let is_epoch = matches!(job.source, Source::Epoch { .. });
    let began = start.max(ad.date("JobCurrentStartExecutingDate"));
    let vacate_code = ad.int("VacateReasonCode");
    // An eviction can fall in the second in which the next run starts.
    let was_vacated = ad
        .date("LastVacateTime")
        .is_some_and(|at| Some(at) >= began && (Some(at) > start || job.launches <= 1 || vacate_code.is_some()));
    let ended_in_hold = is_epoch || (job.status == HELD && ad.int("LastJobStatus") != Some(IDLE));
    let hold = ended_in_hold.then(|| status::hold_cause(ad, "")).flatten();

    if executed && !was_vacated && has_exited(job, began) {
        return (if is_epoch { 2 } else { 1 }, Outcome { exit: exit(ad), ..Outcome::default() });
    }
    let vacate = || Cause {
        code: vacate_code,
        subcode: ad.int("VacateReasonSubCode").unwrap_or(0),
        reason: ad.sentence("VacateReason"),
    };
    let stop = hold.unwrap_or_else(vacate);
    let code_is = |codes: &[i64]| stop.code.is_some_and(|code| codes.contains(&code));
    let exit_is_stale = ad.nested_int("ToE", "When").is_some_and(|at| Some(at) < began);
    let exit = (executed && code_is(&BAD_OUTPUT) && !exit_is_stale).then(|| exit(ad)).flatten();
    let certainty = match stop.code {
        Some(_) => 2,
        None => i64::from(was_vacated || ad.int("LastJobStatus") == Some(RUNNING)) - 1,
    };
    (certainty, Outcome { exit, false_start: code_is(&CANNOT_START), stop: Some(stop) })
}

/// Whether the last exit that the ad counts is this run's.
fn has_exited(job: &Job, began: Option<UnixSeconds>) -> bool {
    let ad = &job.ad;
    let Some(exits @ 1..) = ad.count("NumJobCompletions") else { return false };
    exits + ad.count("NumVacates").unwrap_or(0) >= job.launches
        || ad.nested_int("ToE", "When").is_some_and(|at| Some(at) >= began)
        || ad.date("JobCurrentStartTransferOutputDate").is_some_and(|at| Some(at) >= began)
}

/// `ExitCode` keeps only the low byte of the code that a CMS application reports.
fn exit(ad: &Attributes) -> Option<Exit> {
    if ad.is_true("ExitBySignal") {
        return ad.int("ExitSignal").map(Exit::Signal);
    }
    let reported =
        ["Chirp_CRAB3_Job_ExitCode", "Chirp_WMCore_cmsRun_ExitCode"].into_iter().filter_map(|name| ad.int(name));
    reported.filter(|code| *code > 0).chain(ad.int("ExitCode")).next().map(Exit::Code)
}
