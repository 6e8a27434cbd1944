//! What an agent would have read of the simulation at a given time.

use gridscope_schema::attempt::State;
use gridscope_schema::batch::{Clause, IdRange, MatchClass, MatchVerdict, QueueAnalysis, Resource, Shortfall};
use gridscope_schema::facts::{
    Cause, Description, Exit, HoldFacts, JobFacts, JobKey, Log, Onset, Outcome, Phase, Place, Release, Resources, Site,
    Status, Submission, SubmissionKey, TaskKind, Usage, Verdict,
};
use gridscope_schema::merge::{Group, Version, Versioned};
use gridscope_schema::{UnixSeconds, facts};

use crate::scheduler::{Ending, Job, Run, Scheduler};
use crate::workload::Task;
use crate::world::{CORES_A_NODE, MIB_A_CORE, ORIGINS, SITES, scheduler_name};
use crate::{crab, world};

const GROUPS: [&str; 6] = ["higgs", "top", "exotica", "flavour", "calibration", "heavy-ion"];
const PROJECTS: [&str; 5] = ["lattice-qcd", "astro", "climate", "materials", "machine-learning"];

pub fn group<T>(progress: i64, value: T) -> Group<T> {
    Some(Versioned { version: Version { progress: vec![progress], ..Version::default() }, value })
}

fn describe(task: &Task, job: &Job, resubmission: usize) -> Description {
    let (user, name, is_grid) = (world::account(task.account), task.name(), ORIGINS[task.origin].is_grid());
    let log = |kind: &str, location| Log { kind: kind.into(), location };
    let of_crab = |file: &str| format!("{}{file}.{}.{resubmission}.txt", crab::web_folder(task), job.number + 1);
    let wall_seconds = (task.usual_seconds as i64 * 5 / 2 / 3600 + 1) * 3600;
    let team = GROUPS[task.account % GROUPS.len()];
    Description {
        task_kind: if task.is_crab { TaskKind::Crab } else { TaskKind::Batch },
        job: if task.is_crab { (job.number + 1).to_string() } else { format!("{}.{}", task.cluster, job.number) },
        name: Some(if task.is_crab { "gWMS-CMSRunAnalysis.sh" } else { "run.sh" }.into()),
        resubmission: task.is_crab.then_some(resubmission as u32),
        planned: task.is_crab,
        request: Resources {
            cpus: Some(task.cores * task.nodes as u32),
            gpus: Some(task.gpus),
            nodes: Some(task.nodes as u32),
            memory_bytes: Some(i64::from(task.requested_mib) << 20),
            wall_seconds: Some(if task.is_crab { wall_seconds.min(crab::MAX_WALL_SECONDS) } else { wall_seconds }),
            disk_bytes: None,
            asked_cpus: None,
            memory_per: None,
        },
        group: is_grid.then(|| team.into()),
        project: Some(if is_grid { team } else { PROJECTS[task.account % PROJECTS.len()] }.into()),
        vo: is_grid.then(|| if task.account % 5 == 4 { "neutrino" } else { "collider" }.into()),
        partition: (!is_grid).then(|| ["batch", "gpu"][task.gpus.min(1) as usize].into()),
        software: task.is_crab.then(|| format!("CMSSW_15_0_{}", task.account % 9)),
        dataset: task.is_crab.then(|| {
            format!("/{}/Simulated-v{}/MINIAOD", task.label.split('_').next().unwrap_or_default(), task.cluster % 4 + 1)
        }),
        logs: match task.is_crab {
            true => vec![log("job", of_crab("job_out")), log("post-job", of_crab("postjob"))],
            false => vec![log("stderr", format!("/home/{user}/{}/{}.err", task.label, job.number))],
        },
        task: name,
        user,
        ..Description::default()
    }
}

fn stop(task: &Task, job: &Job, run: &Run, host: &str) -> Option<Cause> {
    let (code, subcode, reason) = match run.ending {
        Ending::Exit(code) => return crab::removal_reason(code).map(|_| Cause::default()),
        Ending::Removed => return Some(Cause::default()),
        Ending::Evicted => {
            return Some(Cause {
                keyword: None,
                code: None,
                subcode: 0,
                reason: Some("the slot was claimed back by its site".into()),
            });
        }
        Ending::OverMemory => {
            (34, 102, format!("the job has gone over its memory limit of {} MB, at {} MB", task.requested_mib, run.mib))
        }
        Ending::MissingInput => (
            13,
            2,
            format!(
                "cannot send the input /data/ntuples/part_{}.root: (errno 2) No such file or directory",
                job.number
            ),
        ),
    };
    Some(Cause { code: Some(code), subcode, reason: Some(format!("Error from slot1@{host}: {reason}")), keyword: None })
}

/// Adds a run that has started by `as_of`, and returns the status that it leaves the job in.
fn add_run(scheduler: &Scheduler, job: &Job, run: &Run, submission: &mut Submission, as_of: UnixSeconds) -> Status {
    let (task, node) = (&scheduler.tasks[job.task], &scheduler.nodes[run.node]);
    let (host, launch, seconds) = (node.name(), submission.runs.entries().len() as u32 + 1, run.end - run.start);
    let status = |phase, since| Status {
        keyword: None,
        phase,
        since: Some(since),
        launches: launch,
        reason: None,
        not_before: None,
        verdict: None,
        last_seen: None,
    };
    let (cause, executed) = (stop(task, job, run, &host), run.ending != Ending::MissingInput);
    let place = group(0, Place { site: Some(Site::Named(SITES[node.site].name.into())), host: Some(host) });
    let begun = Usage { launch, executed, ..Usage::default() };
    if as_of < run.end {
        submission.runs.add(run.start, facts::Run { place, usage: group(0, begun), ..facts::Run::default() });
        return status(Phase::Running, run.start);
    }
    let core_millis = seconds as f64 * 1000.0 * f64::from(task.cores) * task.nodes as f64;
    let usage = Usage {
        wall_seconds: Some(seconds),
        booked: true,
        cpu_millis: executed.then_some((core_millis * f64::from(run.cpu_share)) as i64),
        memory_bytes: executed.then_some(i64::from(run.mib) << 20),
        ..begun
    };
    let exit = if let Ending::Exit(code) = run.ending { Some(Exit::Code(code)) } else { None };
    let exit = exit.filter(|_| cause.is_none());
    let outcome = group(1, Outcome { exit, stop: cause.clone(), false_start: false, exit_code_is_ambiguous: false });
    submission.runs.add(run.start, facts::Run { place, usage: group(1, usage), outcome, ..facts::Run::default() });
    let requeued = run.requeued.filter(|at| *at <= as_of);
    match run.ending {
        Ending::Exit(code) => {
            let state = match code {
                0 => State::Succeeded,
                _ if run.requeued.is_some() && crab::is_recoverable(code) => State::Retrying,
                _ => State::Failed,
            };
            let verdict = task.is_crab.then_some(Verdict { state, exit_code: Some(code) });
            let reason = crab::removal_reason(code).map(String::from);
            let phase = if reason.is_some() { Phase::Removed } else { Phase::Completed };
            Status { verdict, reason, ..status(phase, run.end) }
        }
        Ending::Evicted | Ending::Removed => status(Phase::Pending, run.end),
        Ending::OverMemory | Ending::MissingInput => {
            let cause = cause.unwrap_or_default();
            let over = requeued.or(scheduler.removal(job).filter(|at| run.requeued.is_none() && *at <= as_of));
            let release = over.and_then(|at| group(0, Release { cause: cause.clone(), by: Some(at), exact: true }));
            let onset = group(0, Onset { cause, since: Some(run.end), ended_run: true, previous: None });
            submission.holds.add(submission.holds.entries().len() as i64 + 1, HoldFacts { onset, release });
            requeued.map_or(status(Phase::Held, run.end), |at| status(Phase::Pending, at))
        }
    }
}

/// `None` before it is submitted.
pub fn of_job(scheduler: &Scheduler, job: &Job, as_of: UnixSeconds) -> Option<JobFacts> {
    let task = Some(&scheduler.tasks[job.task]).filter(|task| task.submitted <= as_of)?;
    let (mut submissions, mut runs) = (Vec::new(), job.runs.iter().filter(|run| run.start <= as_of));
    let mut next = Some(task.submitted);
    while let Some(submitted) = next.take() {
        let mut submission =
            Submission { description: group(0, describe(task, job, submissions.len())), ..Submission::default() };
        let mut status = Status {
            keyword: None,
            phase: Phase::Pending,
            since: Some(submitted),
            launches: 0,
            reason: None,
            not_before: None,
            verdict: None,
            last_seen: None,
        };
        let has_ended = |status: &Status| matches!(status.phase, Phase::Completed | Phase::Removed);
        for run in runs.by_ref() {
            status = add_run(scheduler, job, run, &mut submission, as_of);
            if has_ended(&status) {
                next = run.requeued.filter(|at| *at <= as_of);
                break;
            }
        }
        if let Some(at) = scheduler.removal(job).filter(|at| *at <= as_of && !has_ended(&status)) {
            let reason = Some(match task.is_crab {
                true => crab::KILL_REASON.into(),
                false => format!("via condor_rm (by user {})", world::account(task.account)),
            });
            status = Status { phase: Phase::Removed, since: Some(at), reason, ..status };
        }
        submission.status = group(as_of, status);
        let scheduler_id = format!("{}.{}", task.cluster + submissions.len(), job.number);
        submissions
            .push((SubmissionKey { submitted, scheduler: scheduler_name(task.origin), scheduler_id }, submission));
    }
    let owner = if task.is_crab { crab::ACCOUNT.into() } else { world::account(task.account) };
    let key = JobKey { owner, task: task.cluster.to_string(), job: job.number.to_string() };
    Some(JobFacts { key, submissions: submissions.into() })
}

pub fn queue_analysis(scheduler: &Scheduler, origin: usize) -> QueueAnalysis {
    let pool = &scheduler.nodes[scheduler.nodes_of(&ORIGINS[origin].sites)];
    let class = |task: &Task| {
        let (slots, largest) = (pool.len() as u64, CORES_A_NODE * MIB_A_CORE);
        let fits = task.requested_mib <= largest;
        let at_its_sites = || pool.iter().filter(|node| task.sites >> node.site & 1 == 1);
        let suitable = if fits { at_its_sites().count() as u64 } else { 0 };
        let has_room = |node: &&world::Node| fits && node.free_cores >= task.cores && node.free_gpus >= task.gpus;
        let clause = |text: &str, slots| Clause { text: text.into(), slots };
        let shortfall = Shortfall {
            resource: Resource::Memory,
            requested: u64::from(task.requested_mib) << 20,
            largest: u64::from(largest) << 20,
        };
        let verdict = MatchVerdict {
            at: scheduler.heard(origin),
            slots,
            suitable,
            willing: suitable,
            free: at_its_sites().filter(has_room).count() as u64,
            clauses: vec![
                clause("stringListMember(TARGET.Site, DESIRED_Sites)", at_its_sites().count() as u64),
                clause("TARGET.Memory >= RequestMemory", if fits { slots } else { 0 }),
            ],
            shortfalls: (!fits).then_some(shortfall).into_iter().collect(),
        };
        let ids = |resubmission| IdRange {
            prefix: format!("{}.", task.cluster + resubmission),
            first: 0,
            last: task.size as u64,
        };
        MatchClass { jobs: (0..3).map(ids).collect(), verdict }
    };
    let queued =
        scheduler.tasks.iter().filter(|task| task.origin == origin && task.busy_until() > scheduler.heard(origin));
    QueueAnalysis { scheduler: scheduler_name(origin), classes: queued.map(class).collect() }
}
