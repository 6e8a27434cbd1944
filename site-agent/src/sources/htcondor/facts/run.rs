//! Reads the current or last run of a job.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{EarlierRuns, GpuUsage, Placement, Resources, Run, RunOutcome, RunUsage, UNKNOWN_START};
use gridscope_schema::merge::FieldGroup;

use super::job::{Job, universe};
use super::site::RunLocation;
use super::timing::{Stage, Timing};
use super::{checkpoints, outcome, resources, site, timing};
use crate::sources::htcondor::attributes::Attributes;

/// The amount added to a placement's source rank if the placement names a site. It outweighs the rank of any source.
const NAMED_SITE_RANK: u8 = 4;

/// Returns the current or last run with its start time, which is its key. Returns `None` if the job has not run.
pub fn read(job: &Job) -> Option<(UnixSeconds, Run)> {
    let ad = &job.ad;
    let granted = resources::granted(ad);
    let request = resources::run_request(ad);
    let cpu_millis = sum_cpu_millis(ad, "RemoteUserCpu", "RemoteSysCpu");
    let cpus = granted.and_then(|granted| granted.cpus).or(request.cpus);
    let min_seconds = cpu_millis.zip(cpus).map(|(millis, cpus)| millis / 1000 / i64::from(cpus.max(1)));
    let timing = timing::read(job, min_seconds)?;

    let program_starts = count_program_starts(job);
    let executed = has_executed(job, timing.start, program_starts);
    let ending = (timing.stage > Stage::Running).then(|| outcome::read(job, timing.start, executed));
    let outcome = ending.as_ref().map(|ending| &ending.outcome);
    let location = site::of_run(ad, job.settings);

    let mut usage = usage(job, &timing, executed, cpu_millis);
    if job.launches > 1 {
        usage.earlier_runs = earlier_runs(job, &timing, &usage, program_starts, outcome, location.is_own_pool);
    }
    if executed {
        usage.memory_bytes = memory_bytes(ad);
        usage.disk_bytes = ad.amount("DiskUsage_RAW", 1024).or_else(|| ad.amount("DiskUsage", 1024));
    }

    let launch = i64::from(job.launches);
    let stage = timing.stage as i64;
    let request = versioned_request(job, timing.stage, request);
    let saved = checkpoints::read(job, timing.start, usage.wall_seconds, outcome);
    // Until a later run's first report, the ad has the values of the run before.
    let has_own_gpu_usage = executed && (job.launches <= 1 || timing.stage > Stage::Running);
    let gpu_usage = if has_own_gpu_usage { gpu_usage(ad) } else { None };
    let run = Run {
        gpu_usage: gpu_usage.and_then(|gpus| job.versioned(vec![launch, stage, cpu_millis.unwrap_or(0)], gpus)),
        placement: versioned_place(job, location),
        request,
        // Some time after the start, the shadow replaces the size of the previous slot with the size of this slot.
        granted: granted.and_then(|granted| job.versioned(vec![launch, stage], granted)),
        checkpoints: saved.and_then(|saved| job.versioned(vec![saved.ends_run.into(), launch, stage], saved)),
        last_contact: timing::last_contact(job, timing.start).and_then(|at| job.versioned(vec![at], at)),
        usage: job.versioned(vec![launch, stage, executed.into(), usage.cpu_millis.unwrap_or(0)], usage),
        outcome: ending.and_then(|ending| job.versioned(vec![launch, ending.certainty as i64], ending.outcome)),
        ..Run::default()
    };
    Some((timing.start.unwrap_or(UNKNOWN_START), run))
}

/// Returns how often the program has started. The oldest versions and the standard universe count only launches.
fn count_program_starts(job: &Job) -> u32 {
    match job.ad.count("NumJobStarts") {
        Some(starts) if job.ad.int("JobUniverse") != Some(universe::STANDARD) => starts,
        _ => job.launches,
    }
}

/// Returns whether the program got to start in the run that began at `start`.
fn has_executed(job: &Job, start: Option<UnixSeconds>, program_starts: u32) -> bool {
    let started_in_this_run = match job.ad.date("JobCurrentStartExecutingDate") {
        Some(execution_start) => Some(execution_start) >= start,
        None => program_starts > 0,
    };
    job.has_completed() || started_in_this_run || program_starts >= job.launches
}

/// Returns a run's wall time and CPU time. The caller adds memory, disk and the earlier runs.
fn usage(job: &Job, timing: &Timing, executed: bool, cpu_millis: Option<i64>) -> RunUsage {
    // A negative time is passed on, so that the gateway marks the attempt as implausible.
    let negative_wall_seconds = negative_amount(&job.ad, "RemoteWallClockTime", 1);
    let negative_cpu_millis = negative_amount(&job.ad, "RemoteUserCpu", 1000);
    let booked = timing.stage == Stage::Booked;
    RunUsage {
        launch: job.launches,
        executed,
        wall_seconds: if booked { timing.wall_seconds.or(negative_wall_seconds) } else { timing.wall_seconds },
        is_wall_time_final: booked,
        cpu_millis: if executed { cpu_millis.or(negative_cpu_millis) } else { None },
        earlier_runs: EarlierRuns { wall_seconds: timing.earlier_seconds, ..EarlierRuns::default() },
        ended_unobserved: timing.ended_unobserved,
        ..RunUsage::default()
    }
}

/// Returns the GPU monitor's values. The use is summed over the job's GPUs, and the memory is that of the fullest GPU.
fn gpu_usage(ad: &Attributes) -> Option<GpuUsage> {
    let busy_permille = ad.amount("GPUsAverageUsage", 1000).or_else(|| ad.amount("GPUsUsage", 1000));
    let usage = GpuUsage {
        busy_permille: busy_permille.and_then(|permille| permille.try_into().ok()),
        memory_bytes: ad.amount("GPUsMemoryUsage", 1 << 20),
    };
    (usage != GpuUsage::default()).then_some(usage)
}

/// Reads a value below -1, and multiplies it by `scale`.
fn negative_amount(ad: &Attributes, name: &str, scale: i64) -> Option<i64> {
    let number = ad.int(name).filter(|number| *number < -1)?;
    Some(number.saturating_mul(scale))
}

/// Returns what the job's counters prove about the runs before the run that `timing`, `usage` and `outcome` describe.
fn earlier_runs(
    job: &Job,
    timing: &Timing,
    usage: &RunUsage,
    program_starts: u32,
    outcome: Option<&RunOutcome>,
    is_own_pool: bool,
) -> EarlierRuns {
    let ad = &job.ad;
    let executions = count_earlier_executions(job, timing, usage.executed, program_starts);
    let this_run_exited = outcome.is_some_and(|outcome| outcome.exit.is_some() && outcome.stop_cause.is_none());
    let total_cpu_millis = sum_cpu_millis(ad, "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu");
    let earlier_cpu_millis = total_cpu_millis.zip(usage.cpu_millis).map(|(total, this_run)| total - this_run);
    let is_earlier = |start: &UnixSeconds| Some(*start) < timing.start;
    EarlierRuns {
        executions,
        exits: ad.count("NumJobCompletions").unwrap_or(0).saturating_sub(this_run_exited.into()),
        wall_seconds: timing.earlier_seconds,
        cpu_millis: earlier_cpu_millis.filter(|millis| *millis >= 0),
        first_start: ad.date("JobStartDate").filter(is_earlier),
        previous_start: ad.date("JobLastStartDate").filter(is_earlier),
        placements: site::of_earlier_runs(ad, job.settings, executions),
        same_site: is_own_pool,
    }
}

/// Returns the number of earlier runs in which the program got to start.
fn count_earlier_executions(job: &Job, timing: &Timing, executed: bool, program_starts: u32) -> u32 {
    let failed_starts = job.ad.nested_int("NumHoldsByReason", "FailedToCreateProcess").unwrap_or(0);
    let failed_starts = failed_starts.clamp(0, program_starts.into()) as u32;
    // A program that restarts from a checkpoint counts a start without leaving its machine. Only a new shadow is a new
    // run.
    let earlier_shadows = job.ad.count("NumShadowStarts").map_or(u32::MAX, |shadows| shadows.saturating_sub(1));
    let has_earlier_time = timing.earlier_seconds > Some(0);
    let max_executions = if timing::is_first_run(job) { 0 } else { earlier_shadows.max(has_earlier_time.into()) };
    program_starts.saturating_sub(u32::from(executed) + failed_starts).min(max_executions)
}

/// Gives a run's placement its version. An ad can lose the attributes of its match, so an ad that names the site is
/// preferred.
fn versioned_place(job: &Job, location: RunLocation) -> FieldGroup<Placement> {
    let RunLocation { place, is_own_pool } = location;
    let names_site = place.site.is_some() && !is_own_pool;
    let mut versioned = job.versioned(vec![job.launches.into(), place.host.is_some().into()], place)?;
    if names_site {
        versioned.version.source_rank += NAMED_SITE_RANK;
    }
    Some(versioned)
}

/// Gives a run's request its version. An edited request applies only to the next run, so the earliest ad is preferred.
fn versioned_request(job: &Job, stage: Stage, request: Resources) -> FieldGroup<Resources> {
    let launch = i64::from(job.launches);
    let progress = if stage == Stage::Running {
        vec![launch, 2, 0]
    } else if stage == Stage::Ended || job.has_completed() {
        vec![launch, 1, 0]
    } else {
        vec![launch, 0, -job.status_since.unwrap_or(0)]
    };
    let mut versioned = job.versioned(progress, request)?;
    if job.ad.is_literal("RequestMemory") {
        versioned.version.serial = u64::MAX - job.serial;
    }
    Some(versioned)
}

fn sum_cpu_millis(ad: &Attributes, user_attribute: &str, system_attribute: &str) -> Option<i64> {
    Some(ad.amount(user_attribute, 1000)? + ad.amount(system_attribute, 1000).unwrap_or(0))
}

/// Returns the run's memory. The raw size is preferred, as `MemoryUsage` is usually `ResidentSetSize` rounded up twice.
fn memory_bytes(ad: &Attributes) -> Option<i64> {
    let is_resident_size = !ad.has("MemoryUsage") || ad.mentions("MemoryUsage", "ResidentSetSize");
    let raw_bytes = if is_resident_size { ad.amount("ResidentSetSize_RAW", 1024) } else { None };
    raw_bytes
        .or_else(|| ad.amount("MemoryUsage", 1 << 20))
        .or_else(|| ad.amount("ResidentSetSize", 1024))
        .filter(|bytes| *bytes > 0)
}
