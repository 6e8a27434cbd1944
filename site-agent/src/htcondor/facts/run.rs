//! The current or last run of a job.
//!
//! Attributes outlive their run: a running job may show the exit code of the run before, and a finished one the
//! signal by which it was once evicted. So each is used only where something else ties it to this run.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Before, Cause, Exit, Outcome, Run, UNKNOWN_START, Usage};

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
    // The oldest versions and the standard universe count only launches.
    let starts = ad.count("NumJobStarts").filter(|_| ad.int("JobUniverse") != Some(1)).unwrap_or(job.launches);
    let executing = ad.date("JobCurrentStartExecutingDate");
    let executed =
        job.has_completed() || executing.map_or(starts > 0, |at| Some(at) >= start) || starts >= job.launches;
    let outcome = (stage > Stage::Running).then(|| outcome(job, start, executed));
    let (place, is_own_pool) = site::of_run(ad, job.settings);

    let cpu_millis = executed.then(|| cpu_millis(ad, "RemoteUserCpu", "RemoteSysCpu")).flatten();
    let mut before = Before { wall_seconds: earlier_seconds, ..Before::default() };
    if job.launches > 1 {
        let could_not_start =
            ad.nested_int("NumHoldsByReason", "FailedToCreateProcess").unwrap_or(0).clamp(0, starts.into());
        let has_exited = outcome.as_ref().is_some_and(|(_, outcome)| outcome.exit.is_some() && outcome.stop.is_none());
        // A program that restarts itself from a checkpoint counts starts without leaving its machine.
        let stays = ad.count("NumShadowStarts").map_or(u32::MAX, |stays| stays.saturating_sub(1));
        let most = if is_first_stay(job) { 0 } else { stays.max((earlier_seconds > Some(0)).into()) };
        let executions = starts.saturating_sub(u32::from(executed) + could_not_start as u32).min(most);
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
        is_partly_measured: false,
        memory_may_include_cache: false,
    };

    let launch = i64::from(job.launches);
    // A job's ad can lose its match's attributes, so a reading that names the site is the better one.
    let names_site = place.site.is_some() && !is_own_pool;
    let mut place = job.group(vec![launch, place.host.is_some().into()], place);
    place.iter_mut().for_each(|place| place.version.rank += if names_site { 4 } else { 0 });
    // An edited request concerns the next run, so the earliest reading is the best one.
    let nearness = match stage {
        Stage::Running => [2, 0],
        _ if stage == Stage::Ended || job.has_completed() => [1, 0],
        _ => [0, -job.entered.unwrap_or(0)],
    };
    let mut request = job.group([&[launch], &nearness[..]].concat(), description::run_request(ad));
    request
        .iter_mut()
        .filter(|_| ad.is_literal("RequestMemory"))
        .for_each(|request| request.version.serial = u64::MAX - job.serial);
    let run = Run {
        place,
        request,
        usage: job.group(vec![launch, stage as i64, executed.into(), cpu_millis.unwrap_or(0)], usage),
        outcome: outcome.and_then(|(certainty, outcome)| job.group(vec![launch, certainty], outcome)),
        ..Run::default()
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
    let total = ad.amount("RemoteWallClockTime", 1);
    let start = ad.date("JobCurrentStartDate").or_else(|| ad.date("JobStartDate").filter(|_| job.launches <= 1));
    let end = end(job, start);
    let elapsed = end.zip(start).map(|(end, start)| end - start).filter(|seconds| *seconds >= 0);
    if stage < Stage::Booked {
        let start = start.or(job.entered.filter(|_| stage == Stage::Running))?;
        let earlier_seconds = if is_first_stay(job) { Some(0) } else { total.filter(|_| !has_reconnected(ad)) };
        return Some(Timing {
            stage,
            start: Some(start),
            wall_seconds: elapsed.filter(|_| stage == Stage::Ended),
            earlier_seconds,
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
    Some(Timing { stage, start, wall_seconds, earlier_seconds })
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

fn is_first_stay(job: &Job) -> bool {
    let starts = ["JobStartDate", "JobCurrentStartDate"].map(|name| job.ad.date(name));
    job.launches <= 1 || (has_reconnected(&job.ad) && starts[0].is_some() && starts[0] == starts[1])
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
        keyword: None,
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
    (certainty, Outcome { exit, false_start: code_is(&CANNOT_START), stop: Some(stop), exit_code_is_ambiguous: false })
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
    let code = reported.filter(|code| *code > 0).chain(ad.int("ExitCode")).next();
    code.or_else(|| ad.is_true("IsNoopJob").then_some(0)).map(Exit::Code)
}
