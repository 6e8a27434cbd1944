//! The facts about one simulated job.

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::{
    Description, Exit, HoldFacts, HoldOnset, HoldRelease, JobFacts, JobKey, Log, ManagerVerdict, Phase, Placement,
    Resources, Run, RunOutcome, RunUsage, Site, Status, StopCause, Submission, SubmissionKey, TaskKind,
};

use crate::builders::{plain_status, versioned};
use crate::scheduler::{Ending, Scheduler, SimulatedJob, SimulatedRun};
use crate::workload::Task;
use crate::world::{ORIGINS, SITES, account_name, scheduler_name};
use crate::{HOUR, crab};

const GROUPS: [&str; 6] = ["higgs", "top", "exotica", "flavour", "calibration", "heavy-ion"];
const PROJECTS: [&str; 5] = ["lattice-qcd", "astro", "climate", "materials", "machine-learning"];

/// Returns the facts about `job` at the time `as_of`, or `None` if the job is not yet submitted.
pub fn job_facts(scheduler: &Scheduler, job: &SimulatedJob, as_of: UnixSeconds) -> Option<JobFacts> {
    let task = scheduler.task_of(job);
    if as_of < task.submitted {
        return None;
    }
    let snapshot = JobSnapshot { scheduler, task, job, as_of };
    let mut started_runs = job.runs.iter().filter(|run| run.start <= as_of);
    let mut submissions = Vec::new();
    let mut next_submitted = Some(task.submitted);
    while let Some(submitted) = next_submitted {
        let resubmission = submissions.len();
        let (submission, resubmitted) = snapshot.submission(resubmission, submitted, &mut started_runs);
        let scheduler_id = format!("{}.{}", task.cluster + resubmission, job.number);
        submissions
            .push((SubmissionKey { submitted, scheduler: scheduler_name(task.origin), scheduler_id }, submission));
        next_submitted = resubmitted;
    }
    let owner = if task.is_crab { crab::ACCOUNT.into() } else { account_name(task.account) };
    let key = JobKey { owner, task: task.cluster.to_string(), job: job.number.to_string() };
    Some(JobFacts { key, submissions: submissions.into() })
}

/// A job as it is at the time `as_of`.
struct JobSnapshot<'a> {
    scheduler: &'a Scheduler,
    task: &'a Task,
    job: &'a SimulatedJob,
    as_of: UnixSeconds,
}

impl JobSnapshot<'_> {
    /// Returns `time` only if that time has been reached.
    fn if_reached(&self, time: Option<UnixSeconds>) -> Option<UnixSeconds> {
        time.filter(|time| *time <= self.as_of)
    }

    /// Builds one submission, taking runs from `runs` up to the first run after which the job leaves the queue. Also
    /// returns the time of the next submission, if the job has been resubmitted.
    fn submission<'r>(
        &self,
        resubmission: usize,
        submitted: UnixSeconds,
        runs: &mut impl Iterator<Item = &'r SimulatedRun>,
    ) -> (Submission, Option<UnixSeconds>) {
        let description = describe(self.task, self.job, resubmission);
        let mut submission = Submission { description: versioned(0, description), ..Submission::default() };
        let mut status = plain_status(Phase::Pending, submitted, 0);
        for run in runs {
            status = self.add_run(&mut submission, run);
            if matches!(status.phase, Phase::Completed | Phase::Removed) {
                submission.status = versioned(self.as_of, status);
                return (submission, self.if_reached(run.requeued));
            }
        }
        if let Some(removed) = self.if_reached(self.scheduler.removal_time(self.job)) {
            status.phase = Phase::Removed;
            status.since = Some(removed);
            status.reason = Some(kill_reason(self.task));
        }
        submission.status = versioned(self.as_of, status);
        (submission, None)
    }

    /// Adds a run that has started, with any hold that ended the run. Returns the status that the job has afterwards.
    fn add_run(&self, submission: &mut Submission, run: &SimulatedRun) -> Status {
        let node = &self.scheduler.nodes[run.node];
        let host = node.name();
        let launch = submission.runs.entries().len() as u32 + 1;
        let cause = stop_cause(self.task, self.job, run, &host);
        let site = Site::Named(SITES[node.site].name.into());
        let mut run_facts =
            Run { placement: versioned(0, Placement { site: Some(site), host: Some(host) }), ..Run::default() };
        let initial_usage = RunUsage { launch, executed: run.ending != Ending::MissingInput, ..RunUsage::default() };
        if self.as_of < run.end {
            run_facts.usage = versioned(0, initial_usage);
            submission.runs.add(run.start, run_facts);
            return plain_status(Phase::Running, run.start, launch);
        }

        let exit = match run.ending {
            Ending::Exit(code) if cause.is_none() => Some(Exit::Code(code)),
            _ => None,
        };
        run_facts.usage = versioned(1, final_usage(self.task, run, initial_usage));
        run_facts.outcome = versioned(1, RunOutcome { exit, stop_cause: cause.clone(), ..RunOutcome::default() });
        submission.runs.add(run.start, run_facts);
        match run.ending {
            Ending::Exit(code) => status_after_exit(self.task, run, code, launch),
            Ending::Evicted | Ending::Removed => plain_status(Phase::Pending, run.end, launch),
            Ending::OverMemory | Ending::MissingInput => {
                let hold_number = submission.holds.entries().len() as i64 + 1;
                submission.holds.add(hold_number, self.hold_after(run, cause.unwrap_or_default()));
                match self.if_reached(run.requeued) {
                    Some(released) => plain_status(Phase::Pending, released, launch),
                    None => plain_status(Phase::Held, run.end, launch),
                }
            }
        }
    }

    /// Returns the hold that ended `run`. The hold lasts until the job is released or removed.
    fn hold_after(&self, run: &SimulatedRun, cause: StopCause) -> HoldFacts {
        let hold_end = self.if_reached(run.requeued.or_else(|| self.scheduler.removal_time(self.job)));
        let release = hold_end
            .and_then(|end| versioned(0, HoldRelease { cause: cause.clone(), ended_by: Some(end), is_exact: true }));
        let onset = versioned(0, HoldOnset { cause, since: Some(run.end), ended_run: true, previous: None });
        HoldFacts { onset, release }
    }
}

fn describe(task: &Task, job: &SimulatedJob, resubmission: usize) -> Description {
    let mut description = Description {
        task: task.name(),
        user: account_name(task.account),
        request: request(task),
        ..Description::default()
    };
    add_accounting_fields(&mut description, task);
    if task.is_crab {
        add_crab_fields(&mut description, task, job, resubmission);
    } else {
        let stderr_path = format!("/home/{}/{}/{}.err", description.user, task.label, job.number);
        description.task_kind = TaskKind::Batch;
        description.job = format!("{}.{}", task.cluster, job.number);
        description.name = Some("run.sh".into());
        description.logs = vec![Log { kind: "stderr".into(), location: stderr_path }];
    }
    description
}

fn request(task: &Task) -> Resources {
    // Owners request two and a half times the median run time, rounded up to the next hour.
    let mut wall_seconds = (task.median_seconds as i64 * 5 / 2 / HOUR + 1) * HOUR;
    if task.is_crab {
        wall_seconds = wall_seconds.min(crab::MAX_WALL_SECONDS);
    }
    Resources {
        cpus: Some(task.cores_per_node * task.nodes_per_job as u32),
        gpus: Some(task.gpus_per_node),
        nodes: Some(task.nodes_per_job as u32),
        memory_bytes: Some(i64::from(task.requested_mib) << 20),
        wall_seconds: Some(wall_seconds),
        ..Resources::default()
    }
}

/// Sets the group, project and VO of a grid job, or the project and partition of any other job.
fn add_accounting_fields(description: &mut Description, task: &Task) {
    if ORIGINS[task.origin].is_grid() {
        let group = GROUPS[task.account % GROUPS.len()];
        let vo = if task.account % 5 == 4 { "neutrino" } else { "collider" };
        description.group = Some(group.into());
        description.project = Some(group.into());
        description.vo = Some(vo.into());
    } else {
        let partition = if task.gpus_per_node > 0 { "gpu" } else { "batch" };
        description.project = Some(PROJECTS[task.account % PROJECTS.len()].into());
        description.partition = Some(partition.into());
    }
}

fn add_crab_fields(description: &mut Description, task: &Task, job: &SimulatedJob, resubmission: usize) {
    let crab_number = job.number + 1;
    let study = task.label.split('_').next().unwrap_or_default();
    let log = |kind: &str, file: &str| Log {
        kind: kind.into(),
        location: format!("{}{file}.{crab_number}.{resubmission}.txt", task.crab_web_folder()),
    };
    description.task_kind = TaskKind::Crab;
    description.job = crab_number.to_string();
    description.name = Some("gWMS-CMSRunAnalysis.sh".into());
    description.resubmission = Some(resubmission as u32);
    description.is_planned = true;
    description.software = Some(format!("CMSSW_15_0_{}", task.account % 9));
    description.dataset = Some(format!("/{study}/Simulated-v{}/MINIAOD", task.cluster % 4 + 1));
    description.logs = vec![log("job", "job_out"), log("post-job", "postjob")];
}

/// Returns the usage of a run that has ended, from its usage at the start.
fn final_usage(task: &Task, run: &SimulatedRun, initial: RunUsage) -> RunUsage {
    let seconds = run.end - run.start;
    let core_millis = seconds as f64 * 1000.0 * f64::from(task.cores_per_node) * task.nodes_per_job as f64;
    RunUsage {
        wall_seconds: Some(seconds),
        is_wall_time_final: true,
        cpu_millis: initial.executed.then_some((core_millis * f64::from(run.cpu_efficiency)) as i64),
        memory_bytes: initial.executed.then_some(i64::from(run.memory_mib) << 20),
        ..initial
    }
}

/// Returns why the scheduler ends `run`, or `None` if the program exits by itself.
fn stop_cause(task: &Task, job: &SimulatedJob, run: &SimulatedRun, host: &str) -> Option<StopCause> {
    let hold_cause = |code: i64, subcode: i64, problem: String| StopCause {
        code: Some(code),
        subcode,
        reason: Some(format!("Error from slot1@{host}: {problem}")),
        keyword: None,
    };
    match run.ending {
        Ending::Exit(code) => crab::removal_reason(code).is_some().then(StopCause::default),
        Ending::Removed => Some(StopCause::default()),
        Ending::Evicted => {
            Some(StopCause { reason: Some("the slot was claimed back by its site".into()), ..StopCause::default() })
        }
        Ending::OverMemory => {
            let problem = format!(
                "the job has gone over its memory limit of {} MB, at {} MB",
                task.requested_mib, run.memory_mib
            );
            Some(hold_cause(34, 102, problem))
        }
        Ending::MissingInput => {
            let problem = format!(
                "cannot send the input /data/ntuples/part_{}.root: (errno 2) No such file or directory",
                job.number
            );
            Some(hold_cause(13, 2, problem))
        }
    }
}

fn status_after_exit(task: &Task, run: &SimulatedRun, exit_code: i64, launches: u32) -> Status {
    let removal_reason = crab::removal_reason(exit_code);
    let phase = if removal_reason.is_some() { Phase::Removed } else { Phase::Completed };
    let mut status = plain_status(phase, run.end, launches);
    status.reason = removal_reason.map(String::from);
    if task.is_crab {
        let state = if exit_code == 0 {
            State::Succeeded
        } else if run.requeued.is_some() && crab::is_recoverable(exit_code) {
            State::Retrying
        } else {
            State::Failed
        };
        status.verdict = Some(ManagerVerdict { state, exit_code: Some(exit_code) });
    }
    status
}

/// Returns the removal reason of a job that its owner removes.
fn kill_reason(task: &Task) -> String {
    if task.is_crab {
        crab::KILL_REASON.into()
    } else {
        format!("via condor_rm (by user {})", account_name(task.account))
    }
}
