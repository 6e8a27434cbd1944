//! The facts that a Slurm agent would have sent about a job on the GPU cluster.

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{
    Accounting, Description, Exit, HostAllocation, JobFacts, JobKey, Phase, Placement, Resources, Run, RunOutcome,
    RunUsage, Site, Status, Step, StopCause, Submission, SubmissionKey, TaskKind,
};

use super::plan::{GpuJob, GpuStory};
use super::samples::job_load;
use crate::HOUR;
use crate::builders::{plain_status, versioned};

/// The name of the Slurm cluster.
pub const SCHEDULER_NAME: &str = "zenith";

/// How a job or a step ends.
#[derive(Clone, Copy)]
struct SlurmEnding {
    state: &'static str,
    /// `None` if Slurm kills the program.
    exit: Option<Exit>,
}

const COMPLETED: SlurmEnding = SlurmEnding { state: "COMPLETED", exit: Some(Exit::Code(0)) };

fn ending(job: &GpuJob) -> SlurmEnding {
    if job.story == Some(GpuStory::MemoryLeak) {
        SlurmEnding { state: "OUT_OF_MEMORY", exit: None }
    } else if job.has_failed {
        SlurmEnding { state: "FAILED", exit: Some(Exit::Code(1)) }
    } else {
        COMPLETED
    }
}

/// Returns the facts about `job` at the time `now`.
pub fn job_facts(job: &GpuJob, now: UnixSeconds) -> JobFacts {
    let id = job.id.to_string();
    let mut submission = Submission {
        description: versioned(0, describe(job)),
        status: versioned(now, status(job, now)),
        ..Submission::default()
    };
    if now >= job.start {
        let run = if now < job.end { started_run(job) } else { ended_run(job) };
        submission.runs.add(job.start, run);
    }
    let submission_key =
        SubmissionKey { submitted: job.submitted, scheduler: SCHEDULER_NAME.into(), scheduler_id: id.clone() };
    JobFacts {
        key: JobKey { owner: job.user.into(), task: id.clone(), job: id },
        submissions: vec![(submission_key, submission)].into(),
    }
}

/// Returns the job's time limit: a quarter more than the job needs, rounded up to the next hour.
fn time_limit_hours(job: &GpuJob) -> i64 {
    (job.end - job.start) * 5 / 4 / HOUR + 1
}

const BILLING_UNITS_PER_GPU: u32 = 16;

fn describe(job: &GpuJob) -> Description {
    let node_count = job.nodes.len();
    let request = Resources {
        cpus: Some(job.total_cores()),
        gpus: Some(job.total_gpus()),
        nodes: Some(node_count as u32),
        memory_bytes: Some(job.memory_limit() as i64 * node_count as i64),
        wall_seconds: Some(time_limit_hours(job) * HOUR),
        billing: Some(job.total_cores() + BILLING_UNITS_PER_GPU * job.total_gpus()),
        ..Resources::default()
    };
    Description {
        task: job.id.to_string(),
        task_kind: TaskKind::Slurm,
        job: job.id.to_string(),
        user: job.user.into(),
        name: Some(job.name.into()),
        project: Some(job.project.into()),
        partition: Some("gpu".into()),
        qos: Some(if time_limit_hours(job) > 12 { "long" } else { "normal" }.into()),
        request,
        ..Description::default()
    }
}

fn status(job: &GpuJob, now: UnixSeconds) -> Status {
    if now < job.start {
        return Status { keyword: Some("Resources".into()), ..plain_status(Phase::Pending, job.submitted, 0) };
    }
    if now < job.end {
        return plain_status(Phase::Running, job.start, 1);
    }
    let keyword = job.has_failed.then(|| ending(job).state.into());
    Status { keyword, ..plain_status(Phase::Completed, job.end, 1) }
}

/// Returns the facts that are known from the start of the job's run.
fn started_run(job: &GpuJob) -> Run {
    let allocation = HostAllocation {
        hosts: job.host_list(),
        cpus: Some(job.cores().len() as u32),
        memory_bytes: None,
        gpus: job.gpus.clone().collect(),
    };
    let script = format!(
        "#!/bin/bash\n#SBATCH --nodes={} --gpus-per-node={} --time={}:00:00\n\nsrun stage_in\nsrun python3 {}.py",
        job.nodes.len(),
        job.gpus.len(),
        time_limit_hours(job),
        job.name
    );
    Run {
        placement: versioned(0, Placement { site: Some(Site::Local), host: Some(job.host_list()) }),
        usage: versioned(0, RunUsage { launch: 1, executed: true, ..RunUsage::default() }),
        host_allocations: versioned(0, vec![allocation]),
        script: versioned(0, script),
        ..Run::default()
    }
}

/// Returns all facts about the job's run, once the run has ended.
fn ended_run(job: &GpuJob) -> Run {
    let usage = RunUsage {
        launch: 1,
        executed: true,
        is_wall_time_final: true,
        wall_seconds: Some(job.end - job.start),
        cpu_millis: Some(total_cpu_millis(job)),
        memory_bytes: Some(final_memory_bytes(job)),
        ..RunUsage::default()
    };
    let SlurmEnding { state, exit } = ending(job);
    let kill_cause = exit.is_none().then(|| StopCause { keyword: Some(state.into()), ..StopCause::default() });
    Run {
        accounting: versioned(1, accounting(job, &usage)),
        usage: versioned(1, usage),
        outcome: versioned(1, RunOutcome { exit, stop_cause: kill_cause, ..RunOutcome::default() }),
        ..started_run(job)
    }
}

/// Returns the job's CPU time on all its nodes, from its load at every tenth minute.
fn total_cpu_millis(job: &GpuJob) -> i64 {
    let times = (job.start..job.end).step_by(600);
    let mean_busy_cores = |node: usize| {
        let load_sum: f64 = times.clone().map(|at| job_load(job, node, at).cpu).sum();
        load_sum / times.clone().count() as f64 * job.cores().len() as f64
    };
    let busy_cores: f64 = job.nodes.clone().map(mean_busy_cores).sum();
    (busy_cores * (job.end - job.start) as f64 * 1000.0) as i64
}

/// Returns the memory that the job uses at its end, on all its nodes.
fn final_memory_bytes(job: &GpuJob) -> i64 {
    job.nodes.clone().map(|node| (job_load(job, node, job.end).memory * job.memory_limit()) as i64).sum()
}

/// Returns the job's steps: the batch script, a short staging step, and the main step, which has all of `usage`.
fn accounting(job: &GpuJob, usage: &RunUsage) -> Accounting {
    let step = |id: &str, name: &str, period: Range<UnixSeconds>, ending: SlurmEnding| Step {
        id: id.into(),
        name: Some(name.into()),
        state: Some(ending.state.into()),
        exit: ending.exit,
        started: Some(period.start),
        wall_seconds: Some(period.end - period.start),
        ..Step::default()
    };
    let staging_end = job.start + (job.end - job.start) / 30;
    let steps = vec![
        step("batch", "batch", job.start..job.end, ending(job)),
        step("0", "stage_in", job.start..staging_end, COMPLETED),
        Step {
            cpu_millis: usage.cpu_millis,
            memory_bytes: usage.memory_bytes,
            ..step("1", "python3", staging_end..job.end, ending(job))
        },
    ];
    Accounting { step_count: steps.len() as u32, steps, ..Accounting::default() }
}
