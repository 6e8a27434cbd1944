//! Builds the facts of a job's run: its hosts, request, usage, outcome, steps and script.

use gridscope_runtime::text;
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{
    Accounting, Exit, GpuUsage, Phase, Placement, Resources, Run, RunOutcome, RunUsage, Status, StopCause,
};
use gridscope_schema::merge::FieldGroup;

use super::job::Job;
use super::usage;
use crate::sources::slurm::record::{Column, Record, Tool};

pub const MAX_SCRIPT_BYTES: usize = 32 << 10;
/// The maximum length of a host list that is kept. A search index refuses a term that is much longer.
const MAX_HOST_LIST_BYTES: usize = 8000;
/// The code revision that an ambiguous exit code is stored under.
///
/// In facts stored up to this revision, only the source rank shows that an exit code is the controller's full code. A
/// later revision would override that rank, and reading the accounting again could turn a stored 137 into 9.
const AMBIGUOUS_EXIT_REVISION: u32 = 2;
/// The earliest time at which a job's memory can include the page cache: November 2023, for Slurm 23.11.
const CACHE_COUNTED_SINCE: UnixSeconds = 1_698_796_800;

pub fn has_overlong_host_list(record: &Record) -> bool {
    record.hosts().is_some_and(|list| list.len() > MAX_HOST_LIST_BYTES)
}

pub fn overlong_host_list_warning(jobs: &str) -> String {
    format!("the hosts of {jobs} are not kept, as their list has more than {MAX_HOST_LIST_BYTES} bytes")
}

pub fn build(job: &Job, request: Resources, status: &Status) -> Run {
    let usage = build_usage(job, &request);
    let request_progress = vec![
        job.count_known_amounts(&request),
        request.requested_cpus.is_some().into(),
        request.memory_per.is_some().into(),
        request.billing.is_some().into(),
    ];
    let shares = &job.allocation.shares;
    Run {
        placement: build_place(job),
        request: job.versioned(request_progress, request),
        outcome: build_outcome(job, status),
        host_allocations: if shares.is_empty() { None } else { job.versioned(Vec::new(), shares.clone()) },
        accounting: build_accounts(job, &usage),
        usage: job.versioned(usage_progress(job, &usage), usage),
        script: build_script(job),
        gpu_usage: build_gpu_usage(job, &request),
        ..Run::default()
    }
}

fn build_place(job: &Job) -> FieldGroup<Placement> {
    let host = job.record.hosts().filter(|list| list.len() <= MAX_HOST_LIST_BYTES).map(String::from);
    job.versioned(vec![host.is_some().into()], Placement { site: Some(job.context.settings.own_site()), host })
}

fn build_usage(job: &Job, request: &Resources) -> RunUsage {
    let steps = &job.allocation.steps;
    let elapsed = job.times.elapsed;
    // Slurm's CPU time counts only the steps that have ended.
    let cpu_millis = if job.has_ended() { usage::cpu_millis(job.record).or(steps.cpu_millis) } else { None };

    let step_memory = steps.memory(elapsed);
    let measured_bytes = match &step_memory {
        Some(memory) => Some(memory.bytes),
        None => usage::peak_memory(job.record).total_bytes(),
    };
    let memory_bytes = match (&step_memory, request.memory_bytes) {
        // If the peaks of overlapping steps add up to more than the job had, they were not reached at the same time.
        (Some(memory), Some(limit)) => Some(memory.bytes.min(limit.max(memory.largest_step_bytes))),
        _ => measured_bytes,
    };
    let was_capped = memory_bytes < measured_bytes;
    let predates_cache_counting = job.times.end.is_some_and(|end| end < CACHE_COUNTED_SINCE);
    let may_count_cache = !job.context.accounting_behavior.memory_excludes_cache && !predates_cache_counting;

    let has_measurements = cpu_millis.is_some() || memory_bytes.is_some();
    let has_unmeasured_nodes = !steps.cover_all_nodes(request.nodes.unwrap_or(1), job.record.hosts(), elapsed);
    RunUsage {
        launch: 1,
        executed: true,
        is_wall_time_final: true,
        wall_seconds: if job.has_ended() { elapsed } else { None },
        cpu_millis,
        memory_bytes,
        is_partly_measured: (has_measurements && has_unmeasured_nodes)
            || step_memory.is_some_and(|memory| memory.is_lower_bound),
        memory_may_include_cache: memory_bytes.is_some() && (may_count_cache || was_capped),
        ..RunUsage::default()
    }
}

fn usage_progress(job: &Job, usage: &RunUsage) -> Vec<i64> {
    let record = job.record;
    // A placeholder counts as a value, so that this usage replaces an older one that took it for a real value.
    let has_wall_time = usage.wall_seconds.is_some() || (job.has_ended() && record.placeholder_count > 0);
    let has_memory = usage.memory_bytes.is_some() || job.allocation.steps.has_placeholders;
    let has_cpu_time = usage.cpu_millis.is_some();
    let is_exact = record.get(Column::UsageTotal).is_some() || record.has_column(Column::ElapsedRaw);
    let mut progress =
        vec![has_wall_time.into(), has_cpu_time.into(), has_memory.into(), job.stage as i64, is_exact.into()];
    // Under `sacct --truncate`, the row with the later end is the less truncated row.
    if record.tool == Tool::Accounting
        && let Some(end) = job.end()
    {
        progress.push(end);
    }
    progress
}

/// Builds the outcome of an ended run. A full exit code outranks an ambiguous one, in whichever order they arrive.
fn build_outcome(job: &Job, status: &Status) -> FieldGroup<RunOutcome> {
    if !job.has_ended() {
        return None;
    }
    let exit = job.exit;
    let was_stopped = exit.is_none() && job.phase != Phase::Lost;
    let stop = was_stopped.then(|| StopCause { keyword: status.keyword.clone(), ..StopCause::default() });
    let has_full_exit_code = job.record.has_full_exit_code || job.context.accounting_behavior.has_full_exit_codes;
    let exit_code_is_ambiguous = !has_full_exit_code && matches!(exit, Some(Exit::Code(1..128)));
    let outcome = RunOutcome { exit, stop_cause: stop, exit_code_is_ambiguous, ..RunOutcome::default() };

    let mut versioned = job.versioned(vec![job.stage as i64, exit.is_some().into()], outcome)?;
    if exit_code_is_ambiguous {
        versioned.version.revision.code = AMBIGUOUS_EXIT_REVISION;
    } else {
        versioned.version.progress.push(1);
    }
    Some(versioned)
}

/// Builds the list of steps and the energy, unless there is neither.
fn build_accounts(job: &Job, run_usage: &RunUsage) -> FieldGroup<Accounting> {
    let steps = &job.allocation.steps;
    let accounts = Accounting { energy_joules: usage::energy_joules(job.record), ..steps.accounts_for_job(job.record) };
    if accounts == Accounting::default() {
        return None;
    }
    let progress = vec![
        job.stage as i64,
        accounts.step_count.into(),
        run_usage.cpu_millis.is_some().into(),
        accounts.energy_joules.is_some().into(),
        steps.has_out_of_memory().into(),
    ];
    job.versioned(progress, accounts)
}

/// Builds the use of an ended run's GPUs. Slurm also reports zeros for a job without GPUs, which are left out.
fn build_gpu_usage(job: &Job, request: &Resources) -> FieldGroup<GpuUsage> {
    let steps = &job.allocation.steps;
    let usage = steps.gpus.usage(job.times.elapsed).filter(|_| job.has_ended())?;
    let has_gpus = request.gpus > Some(0) || usage.busy_permille > Some(0) || usage.memory_bytes > Some(0);
    if !has_gpus {
        return None;
    }
    job.versioned(vec![steps.accounts.step_count.into(), job.end().unwrap_or(0)], usage)
}

fn build_script(job: &Job) -> FieldGroup<String> {
    if !job.context.settings.scripts {
        return None;
    }
    let script = job.record.get_raw(Column::Script).filter(|script| !script.is_empty())?;
    job.versioned(Vec::new(), text::truncate(script, MAX_SCRIPT_BYTES))
}
