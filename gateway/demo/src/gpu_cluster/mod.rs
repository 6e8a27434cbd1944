//! A small Slurm cluster with GPUs, whose nodes have been sampled for the last half day.

mod plan;
mod readings;

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Amounts, Batch, Capacity, Heartbeat};
use gridscope_schema::facts::{
    Accounts, Cause, Description, Exit, JobFacts, JobKey, Outcome, Phase, Place, Resources, Run, Share, Site, Status,
    Step, Submission, SubmissionKey, TaskKind, Usage,
};
use gridscope_schema::series::{NodeList, NodeState};

use self::plan::{CORES, DRAINED, GPUS, NODE_BYTES, NODES, Story};
pub use self::plan::{Job, STORIES};
use crate::facts::group;
use crate::{HOUR, PERIOD_SECONDS, Report};

/// Its origin's name, and its site's.
pub const NAME: &str = "GPU_Zenith";
const SCHEDULER: &str = "zenith";
const SAMPLED: i64 = 12 * HOUR;
const CAPACITY_STEP: i64 = 300;

pub struct Cluster {
    pub jobs: Vec<Job>,
    anchor: UnixSeconds,
    reported_until: UnixSeconds,
    /// Readings go by themselves, from the oldest on.
    sampled_until: UnixSeconds,
}

fn ending(job: &Job) -> (&'static str, Option<Exit>) {
    match (job.story, job.has_failed) {
        (Some(Story::MemoryLeak), _) => ("OUT_OF_MEMORY", None),
        (_, true) => ("FAILED", Some(Exit::Code(1))),
        (_, false) => ("COMPLETED", Some(Exit::Code(0))),
    }
}

fn ended(job: &Job, run: Run) -> Run {
    let (seconds, (word, exit)) = (job.end - job.start, ending(job));
    let times = || (job.start..job.end).step_by(600);
    let cores = |node| {
        times().map(|at| readings::work(job, node, at).cpu).sum::<f64>() / times().count() as f64
            * job.cores().len() as f64
    };
    let cpu_millis = Some((job.nodes.clone().map(cores).sum::<f64>() * seconds as f64 * 1000.0) as i64);
    let memory_bytes = Some(
        job.nodes.clone().map(|node| (readings::work(job, node, job.end).memory * job.memory_limit()) as i64).sum(),
    );
    let step = |id: &str, name: &str, time: Range<i64>, word: &str, exit| Step {
        id: id.into(),
        name: Some(name.into()),
        state: Some(word.into()),
        exit,
        started: Some(job.start + time.start),
        wall_seconds: Some(time.end - time.start),
        ..Step::default()
    };
    let steps = vec![
        step("batch", "batch", 0..seconds, word, exit),
        step("0", "stage_in", 0..seconds / 30, "COMPLETED", Some(Exit::Code(0))),
        Step { cpu_millis, memory_bytes, ..step("1", "python3", seconds / 30..seconds, word, exit) },
    ];
    let usage = Usage {
        launch: 1,
        executed: true,
        booked: true,
        wall_seconds: Some(seconds),
        cpu_millis,
        memory_bytes,
        ..Usage::default()
    };
    let stop = exit.is_none().then(|| Cause { keyword: Some(word.into()), ..Cause::default() });
    Run {
        usage: group(1, usage),
        outcome: group(1, Outcome { exit, stop, false_start: false, exit_code_is_ambiguous: false }),
        accounts: group(1, Accounts { steps, step_count: 3, energy_joules: None }),
        ..run
    }
}

fn facts(job: &Job, now: UnixSeconds) -> JobFacts {
    let (id, nodes, hours) = (job.id.to_string(), job.nodes.len(), (job.end - job.start) * 5 / 4 / HOUR + 1);
    let request = Resources {
        cpus: Some(job.all_cores()),
        gpus: Some(job.all_gpus()),
        nodes: Some(nodes as u32),
        memory_bytes: Some(job.memory_limit() as i64 * nodes as i64),
        wall_seconds: Some(hours * HOUR),
        disk_bytes: None,
        asked_cpus: None,
        memory_per: None,
    };
    let description = Description {
        task: id.clone(),
        task_kind: TaskKind::Slurm,
        job: id.clone(),
        user: job.user.into(),
        name: Some(job.name.into()),
        project: Some(job.project.into()),
        partition: Some("gpu".into()),
        request,
        ..Description::default()
    };
    let (phase, since, keyword) = match now {
        _ if now < job.start => (Phase::Pending, job.submitted, Some("Resources")),
        _ if now < job.end => (Phase::Running, job.start, None),
        _ => (Phase::Completed, job.end, job.has_failed.then(|| ending(job).0)),
    };
    let (launches, keyword) = ((now >= job.start).into(), keyword.map(String::from));
    let status = Status {
        phase,
        since: Some(since),
        launches,
        reason: None,
        not_before: None,
        verdict: None,
        keyword,
        last_seen: None,
    };
    let mut submission =
        Submission { description: group(0, description), status: group(now, status), ..Submission::default() };
    if now >= job.start {
        let share = Share {
            hosts: job.hosts(),
            cpus: Some(job.cores().len() as u32),
            memory_bytes: None,
            gpus: job.gpus.clone().collect(),
        };
        let script = format!(
            "#!/bin/bash\n#SBATCH --nodes={nodes} --gpus-per-node={} --time={hours}:00:00\n\nsrun stage_in\nsrun python3 {}.py",
            job.gpus.len(),
            job.name
        );
        let run = Run {
            place: group(0, Place { site: Some(Site::Local), host: Some(job.hosts()) }),
            usage: group(0, Usage { launch: 1, executed: true, ..Usage::default() }),
            shares: group(0, vec![share]),
            script: group(0, script),
            ..Run::default()
        };
        submission.runs.add(job.start, if now < job.end { run } else { ended(job, run) });
    }
    let key = SubmissionKey { submitted: job.submitted, scheduler: SCHEDULER.into(), scheduler_id: id.clone() };
    JobFacts {
        key: JobKey { owner: job.user.into(), task: id.clone(), job: id },
        submissions: vec![(key, submission)].into(),
    }
}

impl Cluster {
    pub fn new(seed: u64, anchor: UnixSeconds) -> Cluster {
        Cluster {
            jobs: plan::jobs(seed, anchor),
            anchor,
            reported_until: anchor - crate::HISTORY,
            sampled_until: anchor - SAMPLED,
        }
    }

    /// Those that are queued or running at some time from `since` to `until`.
    fn active(&self, since: UnixSeconds, until: UnixSeconds) -> Vec<&Job> {
        self.jobs.iter().take_while(|job| job.submitted <= until).filter(|job| job.end >= since).collect()
    }

    fn node_list(&self, at: UnixSeconds) -> NodeList {
        let (running, pending): (Vec<&Job>, _) = self.active(at + 1, at).into_iter().partition(|job| job.start <= at);
        let state = |node: usize| {
            let gpus = running.iter().filter(|job| job.nodes.contains(&node)).map(|job| job.gpus.len() as u32).sum();
            let is_drained = node == NODES - 1 && at >= self.anchor - DRAINED;
            let word = if is_drained {
                "drained"
            } else {
                ["idle", "mixed", "allocated"][usize::from(gpus > 0) + usize::from(gpus == GPUS)]
            };
            NodeState {
                name: plan::node_name(node),
                state: word.into(),
                takes_jobs: !is_drained,
                reason: is_drained.then(|| "GPU 1 has fallen off the bus".into()),
                partitions: vec!["gpu".into()],
                cpus: Some(CORES),
                claimed_cpus: Some(gpus * CORES / GPUS),
                gpus: Some(GPUS),
                claimed_gpus: Some(gpus),
                memory_bytes: Some(NODE_BYTES as u64),
                claimed_memory_bytes: Some((f64::from(gpus) * plan::JOB_BYTES) as u64),
                switch: Some(format!("leaf{}", node / 12 + 1)),
            }
        };
        let expected_starts = pending.iter().map(|job| (job.id.to_string(), job.start)).collect();
        NodeList {
            scheduler: SCHEDULER.into(),
            site: Some(Site::Local),
            at,
            nodes: (0..NODES).map(state).collect(),
            expected_starts,
        }
    }

    fn capacity(&self, at: UnixSeconds) -> Capacity {
        let amounts = |gpus: u64| Amounts {
            cpus: gpus * u64::from(CORES / GPUS),
            gpus,
            memory_bytes: gpus * NODE_BYTES as u64 / u64::from(GPUS),
        };
        let claimed =
            self.active(at + 1, at).iter().filter(|job| job.start <= at).map(|job| u64::from(job.all_gpus())).sum();
        let (total, drained) =
            (NODES as u64 * u64::from(GPUS), u64::from(GPUS) * u64::from(at >= self.anchor - DRAINED));
        let [total, claimed, unavailable] = [total, claimed, drained].map(amounts);
        Capacity { site: Some(Site::Local), at, machines: NODES as u64, total, claimed, unavailable }
    }

    /// What its scheduler's agent has to say of the time up to `now`.
    pub fn advance(&mut self, now: UnixSeconds) -> Report {
        let since = std::mem::replace(&mut self.reported_until, now);
        let has_changed = |job: &&Job| [job.submitted, job.start, job.end].iter().any(|at| (since..=now).contains(at));
        let steps = (since / CAPACITY_STEP + 1..=now / CAPACITY_STEP).map(|step| step * CAPACITY_STEP);
        let period_seconds = Some(PERIOD_SECONDS);
        let batch = Batch {
            jobs: self.active(since, now).into_iter().filter(has_changed).map(|job| facts(job, now)).collect(),
            capacity: steps.filter(|at| now - at < HOUR || at % (HOUR / 2) == 0).map(|at| self.capacity(at)).collect(),
            node_lists: vec![self.node_list(now)],
            heartbeats: vec![Heartbeat {
                scheduler: SCHEDULER.into(),
                as_of: Some(now),
                period_seconds,
                ..Heartbeat::default()
            }],
            ..Batch::default()
        };
        Report { origin: NAME, at: now, batch }
    }

    /// Its nodes' next readings, to the end of an hour at most. `None` until there is a whole step of them.
    pub fn sample(&mut self) -> Option<Report> {
        let times = self.sampled_until..((self.sampled_until / HOUR + 1) * HOUR).min(self.reported_until);
        if self.reported_until - times.start < readings::STEP {
            return None;
        }
        self.sampled_until = times.end;
        let jobs = self.active(times.start, times.end);
        let samples = (0..NODES).filter_map(|node| readings::sample(node, &jobs, times.clone(), self.anchor)).collect();
        Some(Report { origin: NAME, at: self.reported_until, batch: Batch { samples, ..Batch::default() } })
    }
}
