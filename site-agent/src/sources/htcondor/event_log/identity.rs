//! Decides which task and which job the events of a scheduler job belong to.
//!
//! Stored jobs are found by the keys that are built here, so they must never change. A key uses nothing that can first
//! appear after the submit event, so it stays the same while a log grows. Every task key starts with `events:`, which
//! no ad's key does.

use std::path::Path;

use gridscope_schema::document::digest;
use gridscope_schema::facts::{Description, JobKey, Role, SubmissionKey, TaskKind, UNKNOWN_USER};

use super::LogFile;
use super::dags::{Dag, outermost};
use super::jobs::LoggedJob;
use crate::sources::htcondor::facts::identity::{CLUSTER_ERA_SECONDS, UNKNOWN_SUBMISSION_TIME};

/// A job's key, and the parts of its description that follow from the key.
pub struct Identity {
    pub key: JobKey,
    pub description: Description,
}

pub fn submission_key(job: &LoggedJob) -> SubmissionKey {
    SubmissionKey {
        submitted: job.submitted().unwrap_or(UNKNOWN_SUBMISSION_TIME),
        scheduler: job.scheduler().into(),
        scheduler_id: format!("{}.{}", job.id.cluster, job.id.proc),
    }
}

fn path_digest(path: &Path) -> u64 {
    digest(&[&path.to_string_lossy()])
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Identity {
    fn new(task_kind: TaskKind, task_key: &str, task: String, job_key: String, job: String) -> Identity {
        let key = JobKey { owner: UNKNOWN_USER.into(), task: format!("events:{task_key}"), job: job_key };
        let mut description = Description { task, task_kind, job, user: UNKNOWN_USER.into(), ..Description::default() };
        description.mark_as_from_event_log();
        Identity { key, description }
    }

    fn in_dag(dags: &[Dag], index: usize, job_key: &str, job_name: String) -> Identity {
        let root = &outermost(dags, index).path;
        let job_key = format!("{:x}#{job_key}", path_digest(&dags[index].path));
        Identity::new(TaskKind::Dag, &format!("dag:{:x}", path_digest(root)), file_name(root), job_key, job_name)
    }

    /// Returns the identity of one of the jobs of a node. All tries of the node share it.
    pub fn of_node(dags: &[Dag], index: usize, node: &str, proc: i64) -> Identity {
        let mut identity = Identity::in_dag(dags, index, &format!("{proc}#{node}"), node.into());
        identity.description.is_planned = proc == 0;
        identity
    }

    /// Returns the identity of a job. `log` is the job's own log, or else another log that has the job.
    pub fn of_job(
        job: &LoggedJob,
        submission: &SubmissionKey,
        dags: &[Dag],
        log: Option<&LogFile>,
        single_task: Option<&str>,
    ) -> Identity {
        let SubmissionKey { submitted, scheduler, scheduler_id } = submission;
        let unique_key = format!("{scheduler}#{scheduler_id}#{submitted}");
        let mut identity = match (job.dag, job.node(), job.managed_dag) {
            (Some(index), Some(node), _) => Identity::of_node(dags, index, node, job.id.proc),
            (_, _, Some(index)) => Identity::in_dag(dags, index, "manager", scheduler_id.clone()),
            (Some(index), None, None) => Identity::in_dag(dags, index, &unique_key, scheduler_id.clone()),
            (None, _, None) => Identity::outside_known_dags(job, submission, unique_key, log, single_task),
        };
        if job.managed_dag.is_some() {
            identity.description.role = Role::Manager;
        }
        identity
    }

    fn outside_known_dags(
        job: &LoggedJob,
        submission: &SubmissionKey,
        unique_key: String,
        log: Option<&LogFile>,
        single_task: Option<&str>,
    ) -> Identity {
        // In a node's own log, the jobs with one node name are tries of one node. In the global log they need not be.
        let own_log = log.filter(|log| !log.is_global && job.node().is_some()).map(|log| Path::new(&log.path));
        let job_key = match own_log.zip(job.node()) {
            Some((log, node)) => format!("{:x}#{}#{node}", path_digest(log), job.id.proc),
            None => unique_key,
        };
        let job_name = job.node().unwrap_or(&submission.scheduler_id).to_owned();
        if let Some(name) = single_task {
            return Identity::new(TaskKind::Batch, &format!("all:{name}"), name.into(), job_key, job_name);
        }
        if let Some(name) = job.submit().and_then(|submit| submit.batch_name.as_ref()) {
            return Identity::new(TaskKind::Batch, &format!("batch:{name}"), name.clone(), job_key, job_name);
        }
        if let Some(folder) = own_log.and_then(Path::parent) {
            let task_key = format!("nodes:{:x}", path_digest(folder));
            return Identity::new(TaskKind::Dag, &task_key, file_name(folder), job_key, job_name);
        }
        let cluster = job.id.cluster;
        let task_key =
            format!("cluster:{}#{cluster}#{}", submission.scheduler, submission.submitted / CLUSTER_ERA_SECONDS);
        let mut identity = Identity::new(TaskKind::Cluster, &task_key, cluster.to_string(), job_key, job_name);
        identity.description.root_cluster = cluster.try_into().ok();
        identity
    }
}
