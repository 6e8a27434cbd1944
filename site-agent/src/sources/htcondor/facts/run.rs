//! The current or last run of a job.
//!
//! Attributes outlive their run: a running job may show the exit code of the run before, and a finished one the
//! signal by which it was once evicted. So each is used only where something else ties it to this run.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Before, Cause, Exit, Outcome, Run, UNKNOWN_START, Usage};

use super::job_status::{HELD, IDLE, RUNNING};
use super::timing::{Stage, Timing, is_first_stay};
use super::{Job, Source, checkpoints, description, site, status, timing};
use crate::sources::htcondor::attributes::Attributes;

/// The hold codes with which a program that HTCondor counts as started never ran.
const CANNOT_START: [i64; 7] = [6, 7, 8, 9, 10, 14, 35];
/// The hold codes for a program that ended by itself, and whose output could not be delivered.
const BAD_OUTPUT: [i64; 2] = [12, 33];

pub fn read(job: &Job) -> Option<(UnixSeconds, Run)> {
    let ad = &job.ad;
    let granted = description::granted(ad);
    let asked = description::run_request(ad);
    let used_millis = cpu_millis(ad, "RemoteUserCpu", "RemoteSysCpu");
    let cpus = granted.and_then(|granted| granted.cpus).or(asked.cpus);
    let least_seconds = used_millis.zip(cpus).map(|(millis, cpus)| millis / 1000 / i64::from(cpus.max(1)));
    let Timing { stage, start, wall_seconds, earlier_seconds, ended_unobserved } = timing::read(job, least_seconds)?;
    // The oldest versions and the standard universe count only launches.
    let starts = ad.count("NumJobStarts").filter(|_| ad.int("JobUniverse") != Some(1)).unwrap_or(job.launches);
    let executing = ad.date("JobCurrentStartExecutingDate");
    let executed =
        job.has_completed() || executing.map_or(starts > 0, |at| Some(at) >= start) || starts >= job.launches;
    let outcome = (stage > Stage::Running).then(|| outcome(job, start, executed));
    let (place, is_own_pool) = site::of_run(ad, job.settings);

    // A negative figure is passed on, so that the attempt is marked for it.
    let negative = |name, scale: i64| Some(ad.int(name).filter(|number| *number < -1)?.saturating_mul(scale));
    let wall_seconds = wall_seconds.or(negative("RemoteWallClockTime", 1).filter(|_| stage == Stage::Booked));
    let cpu_millis = used_millis.or(negative("RemoteUserCpu", 1000)).filter(|_| executed);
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
        ended_unobserved,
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
    let mut request = job.group([&[launch], &nearness[..]].concat(), asked);
    request
        .iter_mut()
        .filter(|_| ad.is_literal("RequestMemory"))
        .for_each(|request| request.version.serial = u64::MAX - job.serial);
    let saved = checkpoints::read(job, start, wall_seconds, outcome.as_ref().map(|(_, outcome)| outcome));
    let run = Run {
        place,
        request,
        // The shadow adds the slot's size some time after the start, in place of the last slot's.
        granted: granted.and_then(|granted| job.group(vec![launch, stage as i64], granted)),
        checkpoints: saved.and_then(|saved| job.group(vec![saved.ends_run.into(), launch, stage as i64], saved)),
        last_contact: timing::last_contact(job, start).and_then(|at| job.group(vec![at], at)),
        usage: job.group(vec![launch, stage as i64, executed.into(), cpu_millis.unwrap_or(0)], usage),
        outcome: outcome.and_then(|(certainty, outcome)| job.group(vec![launch, certainty], outcome)),
        ..Run::default()
    };
    Some((start.unwrap_or(UNKNOWN_START), run))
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

    let exit = exit(ad);
    let took_checkpoint = exit.is_some_and(|exit| checkpoints::is_checkpoint_exit(ad, exit));
    if executed && !was_vacated && !took_checkpoint && has_exited(job, began) {
        return (if is_epoch { 2 } else { 1 }, Outcome { exit, ..Outcome::default() });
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
    let exit = exit.filter(|_| executed && code_is(&BAD_OUTPUT) && !exit_is_stale && !took_checkpoint);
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
