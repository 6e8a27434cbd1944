//! Turns the jobs of event logs into facts.

use std::collections::HashSet;
use std::path::Path;

use gridscope_schema::attempt::State;
use gridscope_schema::facts::{
    Description, Exit, FailedScript, HoldFacts, HoldOnset, HoldRelease, JobFacts, Log, ManagerVerdict, Phase,
    ScriptStage, Status, Submission, SubmissionKey,
};
use gridscope_schema::merge::{FieldGroup, Revision, Version, Versioned};

use super::LogFile;
use super::dags::{Dag, DagFile, script_results_by_node};
use super::event::Body;
use super::identity::{Identity, submission_key};
use super::jobs::LoggedJob;
use super::replay::{History, Launch};
use super::runs::{RunReader, requeued_to_continue, stated_request};
use crate::sources::htcondor::facts::identity::without_domain;
use crate::sources::settings::HtcondorSettings;

/// The revision of the code in `event_log`. Raise it when the same events would give other facts.
const CODE_REVISION: u32 = 1;
const SUCCESS: ManagerVerdict = ManagerVerdict { state: State::Succeeded, exit_code: None };

/// Gives one job's facts their versions, so that the facts from a longer or a more detailed log win a merge.
pub struct Versions {
    revision: Revision,
    /// The time of the last event that every kind of log has.
    changed_at: i64,
    has_ended: bool,
    /// Whether an event log has the job, and not only `*.dagman.out`.
    is_logged: bool,
    /// A number that rises with each event, and when a cut event becomes whole.
    detail: i64,
}

impl Versions {
    fn new(job: &LoggedJob, history: &History, revision: Revision) -> Versions {
        let is_common = |body: &Body| {
            use Body::*;
            matches!(body, Submit(_) | Execute(_) | Evicted(_) | Terminated(_) | Held(_) | Released | Aborted { .. })
        };
        let common_times = job.events.iter().filter(|event| is_common(&event.body)).map(|event| event.time);
        Versions {
            revision,
            changed_at: common_times.max().unwrap_or(0),
            has_ended: history.has_ended(),
            is_logged: !job.files.is_empty(),
            detail: job.events.iter().map(|event| 1 + i64::from(event.is_whole)).sum(),
        }
    }

    pub fn of_run<T>(&self, launch: &Launch, value: T) -> FieldGroup<T> {
        let progress =
            vec![launch.has_executed.into(), launch.ending.is_some().into(), self.is_logged.into(), self.detail];
        versioned(self.revision, progress, value)
    }

    fn of_job<T>(&self, value: T) -> FieldGroup<T> {
        versioned(self.revision, vec![self.is_logged.into(), self.changed_at, self.detail], value)
    }

    fn of_status(&self, status: Status, has_post_script: bool) -> FieldGroup<Status> {
        let progress =
            vec![self.changed_at, self.has_ended.into(), has_post_script.into(), self.is_logged.into(), self.detail];
        versioned(self.revision, progress, status)
    }
}

fn versioned<T>(revision: Revision, progress: Vec<i64>, value: T) -> FieldGroup<T> {
    Some(Versioned { version: Version { progress, revision, ..Version::default() }, value })
}

/// What decides the result of one try of a DAG node.
#[derive(Clone, Copy)]
struct NodeResult {
    post_script_exit: Option<Exit>,
    have_all_jobs_succeeded: bool,
}

pub struct FactBuilder<'a> {
    pub files: &'a [LogFile],
    pub dags: &'a [Dag],
    pub settings: &'a HtcondorSettings,
    pub single_task: Option<&'a str>,
}

impl FactBuilder<'_> {
    fn revision(&self) -> Revision {
        Revision { code: CODE_REVISION, settings: self.settings.revision }
    }

    /// Returns the facts of jobs that have the same cluster id.
    pub fn of_cluster<'a>(&'a self, jobs: &'a [LoggedJob]) -> impl Iterator<Item = JobFacts> + 'a {
        // A node's POST script has an event for one of the node's jobs, and decides for all of them.
        let mut results_by_dag: Vec<(usize, NodeResult)> = Vec::new();
        for job in jobs {
            let Some(dag) = job.dag else { continue };
            let has_succeeded = History::replay(&job.events).has_succeeded();
            let post_script_exit = job.post_script_exit();
            match results_by_dag.iter_mut().find(|(known_dag, _)| *known_dag == dag) {
                Some((_, result)) => {
                    result.have_all_jobs_succeeded &= has_succeeded;
                    result.post_script_exit = result.post_script_exit.or(post_script_exit);
                }
                None => {
                    results_by_dag.push((dag, NodeResult { post_script_exit, have_all_jobs_succeeded: has_succeeded }))
                }
            }
        }
        jobs.iter().map(move |job| {
            let node_result = results_by_dag.iter().find(|(dag, _)| Some(*dag) == job.dag).map(|(_, result)| *result);
            self.of_job(job, node_result)
        })
    }

    fn of_job(&self, job: &LoggedJob, node_result: Option<NodeResult>) -> JobFacts {
        let history = History::replay(&job.events);
        let versions = Versions::new(job, &history, self.revision());
        let submission_key = submission_key(job);
        let log = job.files.iter().map(|index| &self.files[*index]).min_by_key(|file| file.preference());
        let Identity { key, mut description } =
            Identity::of_job(job, &submission_key, self.dags, log, self.single_task);
        describe(&mut description, &history);
        self.add_logs(&mut description, job, log);

        let runs =
            RunReader { history: &history, scheduler: job.scheduler(), settings: self.settings, versions: &versions };
        let mut submission =
            Submission { description: versions.of_job(description), runs: runs.runs(), ..Submission::default() };
        add_holds(&mut submission, &history, &versions);

        let mut status = status(&history);
        let post_script_exit = node_result.and_then(|result| result.post_script_exit).filter(|_| history.has_ended());
        if let Some(result) = node_result {
            match post_script_exit {
                Some(Exit::Code(0)) => status.verdict = Some(SUCCESS),
                Some(exit) if result.have_all_jobs_succeeded || !history.has_succeeded() => {
                    submission.failed_script = versions.of_job(FailedScript { stage: ScriptStage::Post, exit });
                }
                // Without a verdict, the job would count as failed once the DAG is run again from the start.
                None if result.have_all_jobs_succeeded => status.verdict = Some(SUCCESS),
                _ => {}
            }
        }
        submission.status = versions.of_status(status, post_script_exit.is_some());
        if let Some(counts) = job.managed_dag.and_then(|index| self.dags[index].out.plans.get(&job.id.cluster)) {
            let waiting = counts.plan.waiting.unwrap_or(0) as i64;
            submission.plan = versioned(self.revision(), vec![counts.time, -waiting], counts.plan);
        }
        JobFacts { key, submissions: vec![(submission_key, submission)].into() }
    }

    fn add_logs(&self, description: &mut Description, job: &LoggedJob, log: Option<&LogFile>) {
        if let Some(log) = log.filter(|log| !log.path.is_empty()) {
            description.logs.push(Log { kind: "events".into(), location: log.path.clone() });
        }
        if let Some(index) = job.managed_dag.or(job.dag) {
            add_dag_logs(description, &self.dags[index]);
        }
    }

    /// Returns the facts of the tries in which a script decided the result of a node, and no job was submitted.
    pub fn of_scripts(&self, index: usize, nodes_with_jobs: &HashSet<(usize, &str)>) -> Vec<JobFacts> {
        let dag = &self.dags[index];
        let mut facts = Vec::new();
        for (node, results) in script_results_by_node(dag) {
            let Identity { key, mut description } = Identity::of_node(self.dags, index, node, 0);
            add_dag_logs(&mut description, dag);
            let mut submissions = Vec::new();
            for (position, result) in results.iter().enumerate() {
                // A node that succeeds at once without a job is no job.
                if result.failure.is_none() && submissions.is_empty() && !nodes_with_jobs.contains(&(index, node)) {
                    continue;
                }
                let status = Status {
                    phase: Phase::Completed,
                    since: Some(result.time),
                    launches: 0,
                    reason: None,
                    not_before: None,
                    verdict: result.failure.is_none().then_some(SUCCESS),
                    keyword: None,
                    last_seen: None,
                };
                let submission = Submission {
                    description: versioned(self.revision(), Vec::new(), description.clone()),
                    status: versioned(self.revision(), Vec::new(), status),
                    failed_script: result.failure.and_then(|failure| versioned(self.revision(), Vec::new(), failure)),
                    ..Submission::default()
                };
                // Tries in one second are ordered by the length of their ids, so this id is shorter than any job's.
                let same_second = results[..position].iter().rev().take_while(|earlier| earlier.time == result.time);
                let scheduler_id = format!("#{}", same_second.count() + 1);
                let key = SubmissionKey { submitted: result.time, scheduler: dag.scheduler.clone(), scheduler_id };
                submissions.push((key, submission));
            }
            if !submissions.is_empty() {
                facts.push(JobFacts { key, submissions: submissions.into() });
            }
        }
        facts
    }
}

fn add_dag_logs(description: &mut Description, dag: &Dag) {
    let nodes_log = DagFile::NodesLog.path(&dag.path).to_string_lossy().into_owned();
    if !description.logs.iter().any(|log| log.location.starts_with(&nodes_log)) {
        description.logs.push(Log { kind: "events".into(), location: nodes_log });
    }
    description.logs.extend(dag.out_path.clone().map(|location| Log { kind: "dagman".into(), location }));
}

/// Adds what the job's events say to a description.
fn describe(description: &mut Description, history: &History) {
    let attributes = &history.attributes;
    if let Some(owner) = &attributes.owner {
        description.user = without_domain(owner.clone());
    }
    description.project.clone_from(&attributes.project);
    description.group.clone_from(&attributes.group);
    description.program.clone_from(&attributes.program);
    description.working_folder.clone_from(&attributes.working_folder);
    description.name = attributes.program.as_deref().and_then(|path| path.rsplit(['/', '\\']).next()).map(Into::into);
    for (kind, path) in [("stdout", &attributes.stdout), ("stderr", &attributes.stderr)] {
        let Some(path) = path.as_deref().filter(|path| *path != "/dev/null" && !path.contains("://")) else { continue };
        let location = Path::new(attributes.working_folder.as_deref().unwrap_or_default()).join(path);
        description.logs.push(Log { kind: kind.into(), location: location.to_string_lossy().into() });
    }

    let launches = &history.launches;
    let earlier_launches = &launches[..launches.len().saturating_sub(history.has_ended().into())];
    let has_failed = |launch: &Launch| launch.exit().is_some_and(|exit| exit != Exit::Code(0));
    description.reruns_on_failure =
        earlier_launches.iter().any(|launch| has_failed(launch) && !requeued_to_continue(launch));
    description.is_local = launches.iter().any(|launch| launch.slot.is_some_and(|slot| slot.is_schedd));
    description.request = launches.iter().rev().find_map(stated_request).unwrap_or_default();
}

fn status(history: &History) -> Status {
    Status {
        phase: history.phase,
        since: Some(history.phase_since),
        launches: u32::try_from(history.launches.len()).unwrap_or(u32::MAX),
        reason: history.removal_reason.map(Into::into),
        not_before: None,
        verdict: history.was_skipped.then_some(SUCCESS),
        keyword: None,
        last_seen: None,
    }
}

fn add_holds(submission: &mut Submission, history: &History, versions: &Versions) {
    for (number, hold) in (1..).zip(&history.holds) {
        let cause = || hold.cause.clone();
        let onset = HoldOnset { cause: cause(), since: Some(hold.since), ended_run: hold.ended_run, previous: None };
        let release = hold.release.and_then(|release| {
            versions.of_job(HoldRelease { cause: cause(), ended_by: Some(release.by), is_exact: release.is_exact })
        });
        submission.holds.add(number, HoldFacts { onset: versions.of_job(onset), release });
    }
}
