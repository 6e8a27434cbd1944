//! The ground truth of the simulation, against which tests check the gateway's responses.
//!
//! The truth is computed from the simulation's own records, and not from the facts that are made of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gridscope_schema::UnixSeconds;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::gpu_cluster::GpuJob;
use crate::scheduler::{Ending, Scheduler, SimulatedJob, SimulatedRun};
use crate::stories::{BLACK_HOLE_SITE, BLACK_HOLE_START, OUTAGE_SITE, SILENCE_START, SILENT_ORIGIN, outage_period};
use crate::workload::{Task, TaskStory};
use crate::world::{ORIGINS, SITES, account_name};
use crate::{DAY, HOUR, gpu_cluster};

/// Returns the whole truth as JSON.
pub fn compute(scheduler: &Scheduler, gpu_jobs: &[GpuJob]) -> Value {
    let anchor = scheduler.anchor;
    json!({
        "format": 1,
        "anchor": anchor,
        "jobs": scheduler.jobs.len(),
        "guide": guide(scheduler, gpu_jobs),
        "tasks": story_tasks(scheduler),
        "blackHole": black_hole(scheduler),
        "storageOutage": storage_outage(scheduler),
        "silentAgent": { "origin": ORIGINS[SILENT_ORIGIN].name, "since": anchor + SILENCE_START },
        "week": week_usage(scheduler, gpu_jobs),
        "moment": job_counts(scheduler, gpu_jobs),
        "taskEnds": task_ends(scheduler),
        "gpuCluster": { "site": gpu_cluster::NAME, "jobs": story_gpu_jobs(gpu_jobs) },
    })
}

/// Returns the serialised name of a story, which is the story's key in the JSON.
fn story_key(story: impl Serialize) -> String {
    json!(story).as_str().unwrap_or_default().into()
}

/// Returns the guided tour: a title and a page for each story.
fn guide(scheduler: &Scheduler, gpu_jobs: &[GpuJob]) -> Vec<Value> {
    let entry = |title: &str, page: String| json!({ "title": title, "page": page });
    let task_page = |story: TaskStory| {
        let task = scheduler.tasks.iter().find(|task| task.story == Some(story));
        format!("/tasks/{}", task.map(Task::name).unwrap_or_default())
    };
    let outage = outage_period(scheduler.anchor);
    let outage_page =
        format!("/sites/{}?since={}&until={}", SITES[OUTAGE_SITE].name, outage.start - 6 * HOUR, outage.end + 6 * HOUR);
    let mut entries = vec![
        entry("A task with a bug", task_page(TaskStory::BuggyTask)),
        entry("Too little memory requested", task_page(TaskStory::TooLittleMemory)),
        entry("A missing input file", task_page(TaskStory::MissingInput)),
        entry("A node that fails every job", format!("/sites/{}", SITES[BLACK_HOLE_SITE].name)),
        entry("A storage outage", outage_page),
        entry("A silent agent", format!("/sites/{}", ORIGINS[SILENT_ORIGIN].name)),
        entry("A GPU cluster, live", format!("/nodes?site={}", gpu_cluster::NAME)),
    ];
    for scripted in &gpu_cluster::SCRIPTED_JOBS {
        if let Some(job) = gpu_jobs.iter().find(|job| job.story == Some(scripted.story)) {
            entries.push(entry(scripted.title, format!("/jobs/{}", job.id)));
        }
    }
    entries
}

/// Returns the runs of the task's jobs.
fn task_runs<'a>(scheduler: &'a Scheduler, task: &Task) -> impl Iterator<Item = &'a SimulatedRun> + use<'a> {
    scheduler.jobs[task.jobs.clone()].iter().flat_map(|job| &job.runs)
}

/// Returns the outcome so far of each story's task, by story.
fn story_tasks(scheduler: &Scheduler) -> Map<String, Value> {
    let mut tasks = Map::new();
    for task in &scheduler.tasks {
        if let Some(story) = task.story {
            tasks.insert(story_key(story), task_outcome(scheduler, task));
        }
    }
    tasks
}

fn task_outcome(scheduler: &Scheduler, task: &Task) -> Value {
    let ended_runs = || task_runs(scheduler, task).filter(|run| run.end <= scheduler.anchor);
    let final_runs = || ended_runs().filter(|run| run.requeued.is_none());
    json!({
        "task": task.name(),
        "user": account_name(task.account),
        "origin": ORIGINS[task.origin].name,
        "jobs": task.job_count,
        "succeeded": final_runs().filter(|run| run.ending == Ending::Exit(0)).count(),
        "failed": final_runs().filter(|run| run.ending.is_failure()).count(),
        "failedAttempts": ended_runs().filter(|run| run.ending.is_failure()).count(),
        "held": final_runs().filter(|run| run.ending.is_hold()).count(),
        "holds": ended_runs().filter(|run| run.ending.is_hold()).count(),
    })
}

/// Returns the runs that failed within `period`.
fn failed_runs(scheduler: &Scheduler, period: Range<UnixSeconds>) -> impl Iterator<Item = &SimulatedRun> {
    let runs = scheduler.jobs.iter().flat_map(|job| &job.runs);
    runs.filter(move |run| run.ending.is_failure() && period.contains(&run.end))
}

fn black_hole(scheduler: &Scheduler) -> Value {
    let node = scheduler.black_hole_node();
    let since = scheduler.anchor + BLACK_HOLE_START;
    let failure_count = failed_runs(scheduler, since..scheduler.anchor).filter(|run| run.node == node).count();
    json!({
        "site": SITES[BLACK_HOLE_SITE].name,
        "host": scheduler.nodes[node].name(),
        "since": since,
        "until": scheduler.anchor,
        "failed": failure_count,
    })
}

fn storage_outage(scheduler: &Scheduler) -> Value {
    let period = outage_period(scheduler.anchor);
    let failures = failed_runs(scheduler, period.clone()).filter(|run| scheduler.nodes[run.node].site == OUTAGE_SITE);
    json!({ "site": SITES[OUTAGE_SITE].name, "since": period.start, "until": period.end, "failed": failures.count() })
}

/// Returns the usage of a week that ended three days ago, so that every run in the week has ended.
fn week_usage(scheduler: &Scheduler, gpu_jobs: &[GpuJob]) -> Value {
    let since = scheduler.anchor - 10 * DAY;
    let until = scheduler.anchor - 3 * DAY;
    let mut core_seconds_by_site = BTreeMap::<&str, i64>::new();
    let mut active_users = BTreeSet::new();
    let mut failed_core_seconds = 0;
    let mut gpu_seconds = 0;
    for job in &scheduler.jobs {
        let task = scheduler.task_of(job);
        for run in &job.runs {
            let seconds = run.end.min(until) - run.start.max(since);
            if seconds <= 0 {
                continue;
            }
            let core_seconds = seconds * i64::from(task.cores_per_node) * task.nodes_per_job as i64;
            let site = &SITES[scheduler.nodes[run.node].site];
            *core_seconds_by_site.entry(site.name).or_default() += core_seconds;
            active_users.insert(account_name(task.account));
            if run.ending.is_failure() {
                failed_core_seconds += core_seconds;
            }
            gpu_seconds += seconds * i64::from(task.gpus_per_node);
        }
    }
    for job in gpu_jobs.iter().filter(|job| job.start < until && job.end > since) {
        let seconds = job.end.min(until) - job.start.max(since);
        let core_seconds = seconds * i64::from(job.total_cores());
        *core_seconds_by_site.entry(gpu_cluster::NAME).or_default() += core_seconds;
        active_users.insert(job.user.into());
        if job.has_failed {
            failed_core_seconds += core_seconds;
        }
        gpu_seconds += seconds * i64::from(job.total_gpus());
    }
    json!({
        "since": since,
        "until": until,
        "coreSeconds": core_seconds_by_site.values().sum::<i64>(),
        "failedCoreSeconds": failed_core_seconds,
        "gpuSeconds": gpu_seconds,
        "activeUsers": active_users.len(),
        "coreSecondsBySite": core_seconds_by_site,
    })
}

enum QueueState {
    Running,
    Pending,
    Held,
}

/// Returns the state of `job` just before the time `at`, or `None` if the job was not in the queue then.
fn queue_state(scheduler: &Scheduler, job: &SimulatedJob, at: UnixSeconds) -> Option<QueueState> {
    if scheduler.task_of(job).submitted >= at {
        return None;
    }
    let last_run = job.runs.iter().rfind(|run| run.start < at);
    if last_run.is_some_and(|run| run.end >= at) {
        return Some(QueueState::Running);
    }
    if scheduler.removal_time(job).is_some_and(|removed| removed < at) {
        return None;
    }
    let Some(run) = last_run else { return Some(QueueState::Pending) };
    if run.ending == Ending::Evicted || run.requeued.is_some_and(|requeued| requeued < at) {
        return Some(QueueState::Pending);
    }
    run.ending.is_hold().then_some(QueueState::Held)
}

/// Returns the numbers of running, pending and held jobs at one midnight within the week of [`week_usage`].
fn job_counts(scheduler: &Scheduler, gpu_jobs: &[GpuJob]) -> Value {
    let at = (scheduler.anchor - 5 * DAY) / DAY * DAY;
    let mut running = 0;
    let mut pending = 0;
    let mut held = 0;
    for job in &scheduler.jobs {
        match queue_state(scheduler, job, at) {
            Some(QueueState::Running) => running += 1,
            Some(QueueState::Pending) => pending += 1,
            Some(QueueState::Held) => held += 1,
            None => {}
        }
    }
    for job in gpu_jobs.iter().filter(|job| job.submitted < at && job.end >= at) {
        if job.start < at {
            running += 1;
        } else {
            pending += 1;
        }
    }
    json!({ "at": at, "running": running, "pending": pending, "held": held })
}

/// Returns the time at which each unfinished task will end, by task name, if that is within five days.
fn task_ends(scheduler: &Scheduler) -> BTreeMap<String, UnixSeconds> {
    let mut future = scheduler.clone();
    future.run_until(scheduler.anchor + 5 * DAY);
    let mut ends = BTreeMap::new();
    for task in &future.tasks[..scheduler.tasks.len()] {
        if !task.waiting_jobs.is_empty() || task.killed.is_some() {
            continue;
        }
        if let Some(end) = task_runs(&future, task).map(|run| run.end).max()
            && end > scheduler.anchor
        {
            ends.insert(task.name(), end);
        }
    }
    ends
}

/// Returns the details of each story's job on the GPU cluster, by story.
fn story_gpu_jobs(gpu_jobs: &[GpuJob]) -> Map<String, Value> {
    let mut jobs = Map::new();
    for job in gpu_jobs {
        let Some(story) = job.story else { continue };
        let details = json!({
            "id": job.id.to_string(),
            "user": job.user,
            "project": job.project,
            "hosts": job.host_list(),
            "start": job.start,
            "end": job.end,
            "cores": job.total_cores(),
            "gpus": job.total_gpus(),
        });
        jobs.insert(story_key(story), details);
    }
    jobs
}
