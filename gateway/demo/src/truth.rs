//! What really happened in the simulation, counted from its own records and not from the facts made of them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::gpu_cluster::Job;
use crate::scheduler::{Ending, Run, Scheduler};
use crate::stories::{BLACK_HOLE, SILENT_AGENT, STORAGE_OUTAGE, Story};
use crate::workload::Task;
use crate::world::{ORIGINS, SITES};
use crate::{DAY, HOUR, gpu_cluster, world};

fn runs(scheduler: &Scheduler) -> impl Iterator<Item = (&Task, &Run)> {
    scheduler.jobs.iter().flat_map(|job| job.runs.iter().map(|run| (&scheduler.tasks[job.task], run)))
}

fn has_failed(run: &Run) -> bool {
    matches!(run.ending, Ending::Exit(1..))
}

fn of_task(scheduler: &Scheduler, task: &Task) -> Value {
    let jobs = &scheduler.jobs[task.jobs.clone()];
    let ended = || jobs.iter().flat_map(|job| &job.runs).filter(|run| run.end <= scheduler.anchor);
    let is_held = |run: &&Run| matches!(run.ending, Ending::OverMemory | Ending::MissingInput);
    let last = || ended().filter(|run| run.requeued.is_none());
    json!({
        "task": task.name(),
        "user": world::account(task.account),
        "origin": ORIGINS[task.origin].name,
        "jobs": task.size,
        "succeeded": last().filter(|run| run.ending == Ending::Exit(0)).count(),
        "failed": last().filter(|run| has_failed(run)).count(),
        "failedAttempts": ended().filter(|run| has_failed(run)).count(),
        "held": last().filter(is_held).count(),
        "holds": ended().filter(is_held).count(),
    })
}

/// A week that is long over, so that every run in it has ended.
fn of_week(scheduler: &Scheduler, on_gpus: &[Job]) -> Value {
    let (since, until) = (scheduler.anchor - 10 * DAY, scheduler.anchor - 3 * DAY);
    let (mut by_site, mut accounts, mut failed, mut gpu_seconds) = (BTreeMap::<_, i64>::new(), BTreeSet::new(), 0, 0);
    for (task, run) in runs(scheduler) {
        let seconds = run.end.min(until) - run.start.max(since);
        if seconds > 0 {
            let core_seconds = seconds * i64::from(task.cores) * task.nodes as i64;
            *by_site.entry(SITES[scheduler.nodes[run.node].site].name).or_default() += core_seconds;
            accounts.insert(world::account(task.account));
            failed += if has_failed(run) { core_seconds } else { 0 };
            gpu_seconds += seconds * i64::from(task.gpus);
        }
    }
    for job in on_gpus.iter().filter(|job| job.start < until && job.end > since) {
        let seconds = job.end.min(until) - job.start.max(since);
        *by_site.entry(gpu_cluster::NAME).or_default() += seconds * i64::from(job.all_cores());
        accounts.insert(job.user.into());
        failed += if job.has_failed { seconds * i64::from(job.all_cores()) } else { 0 };
        gpu_seconds += seconds * i64::from(job.all_gpus());
    }
    json!({
        "since": since,
        "until": until,
        "coreSeconds": by_site.values().sum::<i64>(),
        "failedCoreSeconds": failed,
        "gpuSeconds": gpu_seconds,
        "activeUsers": accounts.len(),
        "coreSecondsBySite": by_site,
    })
}

/// What runs, waits and is held at one moment of that week.
fn of_moment(scheduler: &Scheduler, on_gpus: &[Job]) -> Value {
    let at = (scheduler.anchor - 5 * DAY) / DAY * DAY;
    let (mut running, mut pending, mut held) = (0, 0, 0);
    for job in scheduler.jobs.iter().filter(|job| scheduler.tasks[job.task].submitted < at) {
        let is_removed = scheduler.removal(job).is_some_and(|removed| removed < at);
        match job.runs.iter().rfind(|run| run.start < at) {
            Some(run) if run.end >= at => running += 1,
            _ if is_removed => {}
            Some(run) if run.ending != Ending::Evicted && run.requeued.is_none_or(|again| again >= at) => {
                held += i32::from(matches!(run.ending, Ending::OverMemory | Ending::MissingInput));
            }
            _ => pending += 1,
        }
    }
    for job in on_gpus.iter().filter(|job| job.submitted < at && job.end >= at) {
        *if job.start < at { &mut running } else { &mut pending } += 1;
    }
    json!({ "at": at, "running": running, "pending": pending, "held": held })
}

/// When each task that is under way will be done, if that is within five days.
fn task_ends(scheduler: &Scheduler) -> BTreeMap<String, i64> {
    let mut future = scheduler.clone();
    future.run_until(scheduler.anchor + 5 * DAY);
    let end = |task: &Task| future.jobs[task.jobs.clone()].iter().flat_map(|job| &job.runs).map(|run| run.end).max();
    let done =
        future.tasks[..scheduler.tasks.len()].iter().filter(|task| task.waiting.is_empty() && task.killed.is_none());
    done.filter_map(|task| Some((task.name(), end(task).filter(|end| *end > scheduler.anchor)?))).collect()
}

fn of_gpu_stories(jobs: &[Job]) -> serde_json::Map<String, Value> {
    let told = |job: &Job| {
        let truth = json!({
            "id": job.id.to_string(), "user": job.user, "project": job.project, "hosts": job.hosts(), "start": job.start, "end": job.end,
            "cores": job.all_cores(), "gpus": job.all_gpus(),
        });
        Some((json!(job.story?).as_str()?.into(), truth))
    };
    jobs.iter().filter_map(told).collect()
}

pub fn of(scheduler: &Scheduler, on_gpus: &[Job]) -> Value {
    let anchor = scheduler.anchor;
    let mut tasks = serde_json::Map::new();
    for (story, task) in scheduler.tasks.iter().filter_map(|task| Some((task.story?, task))) {
        tasks.insert(json!(story).as_str().unwrap_or_default().into(), of_task(scheduler, task));
    }
    let task_page = |story: Story| {
        format!("/tasks/{}", tasks[json!(story).as_str().unwrap_or_default()]["task"].as_str().unwrap_or_default())
    };
    let failures = |is_there: &dyn Fn(usize) -> bool, since: i64, until: i64| {
        runs(scheduler)
            .filter(|(_, run)| is_there(run.node) && has_failed(run) && (since..until).contains(&run.end))
            .count()
    };
    let hole = scheduler.nodes_of(&(BLACK_HOLE.0..BLACK_HOLE.0 + 1)).start;
    let (hole_site, hole_since) = (SITES[BLACK_HOLE.0].name, anchor + BLACK_HOLE.1);
    let (site, outage) = (SITES[STORAGE_OUTAGE.0].name, anchor + STORAGE_OUTAGE.1.start..anchor + STORAGE_OUTAGE.1.end);
    let silent = ORIGINS[SILENT_AGENT.0].name;
    let guide = |title: &str, page: String| json!({ "title": title, "page": page });
    let job_page = |(story, title, ..): &(_, &str, _, _, _)| {
        Some(guide(title, format!("/jobs/{}", on_gpus.iter().find(|job| job.story == Some(*story))?.id)))
    };
    let mut truth = json!({
        "format": 1,
        "anchor": anchor,
        "jobs": scheduler.jobs.len(),
        "guide": [
            guide("A task with a bug", task_page(Story::BuggyTask)),
            guide("Too little memory requested", task_page(Story::TooLittleMemory)),
            guide("A missing input file", task_page(Story::MissingInput)),
            guide("A node that fails every job", format!("/sites/{hole_site}")),
            guide("A storage outage", format!("/sites/{site}?since={}&until={}", outage.start - 6 * HOUR, outage.end + 6 * HOUR)),
            guide("A silent agent", format!("/sites/{silent}")),
            guide("A GPU cluster, live", format!("/nodes?site={}", gpu_cluster::NAME)),
        ],
        "tasks": tasks,
        "blackHole": {
            "site": hole_site, "host": scheduler.nodes[hole].name(), "since": hole_since, "until": anchor,
            "failed": failures(&|node| node == hole, hole_since, anchor),
        },
        "storageOutage": {
            "site": site, "since": outage.start, "until": outage.end,
            "failed": failures(&|node| scheduler.nodes[node].site == STORAGE_OUTAGE.0, outage.start, outage.end),
        },
        "silentAgent": { "origin": silent, "since": anchor + SILENT_AGENT.1 },
        "week": of_week(scheduler, on_gpus),
        "moment": of_moment(scheduler, on_gpus),
        "taskEnds": task_ends(scheduler),
        "gpuCluster": { "site": gpu_cluster::NAME, "jobs": of_gpu_stories(on_gpus) },
    });
    truth["guide"]
        .as_array_mut()
        .into_iter()
        .for_each(|guide| guide.extend(gpu_cluster::STORIES.iter().filter_map(job_page)));
    truth
}
