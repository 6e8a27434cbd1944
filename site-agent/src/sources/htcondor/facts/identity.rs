//! Which task and which job an ad belongs to. Stored jobs are found by these keys, so they must never change.

use gridscope_schema::document::digest;
use gridscope_schema::facts::{JobKey, Role, SubmissionKey, TaskKind, UNKNOWN_USER};

use super::{Source, crab};
use crate::sources::htcondor::attributes::Attributes;

/// A cluster id names another task when it is used again this much later.
const CLUSTER_ERA_SECONDS: i64 = 30 * 86_400;
/// The time of submission in the key of an ad that has none.
const UNKNOWN_SUBMISSION: i64 = -1;

pub struct Identity {
    pub key: JobKey,
    pub submission: SubmissionKey,
    pub id: (u64, u64),
    pub task: String,
    pub task_kind: TaskKind,
    pub job: String,
    pub role: Role,
    pub is_from_factory: bool,
    /// The cluster id in the task's key, if that has one.
    pub root_cluster: Option<u64>,
}

impl Identity {
    pub fn read(ad: &Attributes, source: Source) -> Result<Identity, String> {
        // schedd#cluster.proc#time
        let global = ad.text("GlobalJobId").unwrap_or_default();
        let mut parts = global.rsplitn(3, '#');
        let (global_time, global_id, scheduler) = (parts.next(), parts.next(), parts.next());
        let (global_cluster, global_proc) = global_id.and_then(|id| id.split_once('.')).unzip();
        let required = |name: &str, fallback: Option<&str>| {
            let number = ad.int(name).or_else(|| fallback?.parse().ok()).filter(|number| *number >= 0);
            number
                .ok_or_else(|| ad.damage().map_or_else(|| format!("the ad has no {name}"), |damage| damage.to_string()))
        };
        let (cluster, proc) = (required("ClusterId", global_cluster)?, required("ProcId", global_proc)?);
        // Saved output can be limited to a few attributes, or have had its names taken out. The queue has whole ads.
        let owner = match ad.first_text(&["Owner", "User"]) {
            Some(owner) => owner,
            None if matches!(source, Source::QueueLog { .. }) => return Err("the ad has no Owner".into()),
            None => UNKNOWN_USER.into(),
        };
        let is_undated = source == Source::Listing && !ad.has("QDate") && global_id.is_none();
        let submission = SubmissionKey {
            submitted: if is_undated { UNKNOWN_SUBMISSION } else { required("QDate", global_time)? },
            scheduler: scheduler.map(str::to_owned).or_else(|| ad.text("ScheddName")).unwrap_or_default(),
            scheduler_id: format!("{cluster}.{proc}"),
        };

        let node = ad.text("DAGNodeName").zip(ad.int("DAGManJobId"));
        let is_dagman = ad.int("JobUniverse") == Some(7)
            && (ad.has("DAG_NodesTotal")
                || ad.mentions("Cmd", "condor_dagman")
                || ad.mentions("OtherJobRemoveRequirements", "DAGManJobId"));
        let mut identity = Identity {
            key: JobKey { owner: without_domain(owner), task: String::new(), job: String::new() },
            id: (cluster as u64, proc as u64),
            task: String::new(),
            task_kind: TaskKind::Cluster,
            job: node.as_ref().map_or(&submission.scheduler_id, |(name, _)| name).clone(),
            role: if is_dagman { Role::Manager } else { Role::Work },
            is_from_factory: false,
            root_cluster: None,
            submission,
        };
        if let Some(request) = ad.first_text(&["CRAB_ReqName", "CRAB_Workflow"]) {
            identity.join_crab_task(ad, request, node.map(|(name, _)| name));
        } else if let Some(request) = ad.text("WMAgent_RequestName") {
            identity.join_wmagent_request(ad, request);
        } else if is_dagman || node.is_some() {
            identity.join_dag(ad, node);
        } else {
            identity.join_batch(ad);
        }
        identity.role = super::pilot::role(ad).filter(|_| identity.role == Role::Work).unwrap_or(identity.role);
        Ok(identity)
    }

    /// The key of a job that only this scheduler job can be.
    fn own_key(&self) -> String {
        let SubmissionKey { submitted, scheduler, scheduler_id } = &self.submission;
        format!("{scheduler}#{scheduler_id}#{submitted}")
    }

    fn join_crab_task(&mut self, ad: &Attributes, request: String, node: Option<String>) {
        let stage = ad.first_text(&["CRAB_DAGType", "TaskType"]).unwrap_or_default();
        if crab::dag(ad).is_some() {
            self.role = Role::Manager;
        }
        self.key.job = match ad.text("CRAB_Id") {
            _ if self.role == Role::Manager => format!("manager:{}", node.unwrap_or_default()),
            // Early versions staged a job's output out in a node of its own, under the job's id.
            Some(id) if stage == "ASO" => format!("stage-out:{id}"),
            Some(id) => {
                self.role = if id.starts_with("0-") { Role::Probe } else { Role::Work };
                self.job.clone_from(&id);
                format!("id:{id}")
            }
            None => node.map_or_else(|| self.own_key(), |node| format!("node:{node}")),
        };
        (self.key.task, self.task, self.task_kind) = (format!("crab:{request}"), request, TaskKind::Crab);
    }

    /// Each WMAgent has a schedd of its own, numbers its jobs itself, and submits a retry as a new scheduler job.
    fn join_wmagent_request(&mut self, ad: &Attributes, request: String) {
        let agent = &self.submission.scheduler;
        self.key.job = ad.text("WMAgent_JobID").map_or_else(|| self.own_key(), |id| format!("{agent}#{id}"));
        (self.key.task, self.task, self.task_kind) = (format!("wmagent:{request}"), request, TaskKind::WmAgent);
    }

    /// A sub-DAG's jobs belong to the outermost DAG, whose id they inherit in `JobBatchId` and the default batch name.
    /// The name is no part of the key: DAGMan sets its own only once it runs, and a node may have another.
    fn join_dag(&mut self, ad: &Attributes, node: Option<(String, i64)>) {
        let name = ad.text("JobBatchName");
        let in_id = ad.text("JobBatchId").and_then(|id| id.split('.').next()?.parse().ok());
        let in_name = name.as_ref().and_then(|name| name.rsplit_once(".dag+")?.1.parse().ok());
        let root: i64 = in_id.or(in_name).or(node.as_ref().map(|(_, dag)| *dag)).unwrap_or(self.id.0 as i64);
        self.key.task = format!("dag:{}#{root}", self.submission.scheduler);
        self.root_cluster = root.try_into().ok();
        // A sub-DAG that is retried has a new DAGMan job, but the same log.
        let dag =
            |id: i64| ad.text("DAGManNodesLog").map_or_else(|| id.to_string(), |log| format!("{:x}", digest(&[&log])));
        self.key.job = node.map_or_else(|| "manager".into(), |(name, id)| format!("{}#{}#{name}", dag(id), self.id.1));
        (self.task, self.task_kind) = (name.unwrap_or_else(|| root.to_string()), TaskKind::Dag);
    }

    fn join_batch(&mut self, ad: &Attributes) {
        let SubmissionKey { submitted, scheduler, .. } = &self.submission;
        let cluster = self.id.0;
        (self.key.task, self.task, self.task_kind) = match ad.text("JobBatchName") {
            Some(name) => (format!("batch:{name}"), name, TaskKind::Batch),
            None => {
                let key = format!("cluster:{scheduler}#{cluster}#{}", submitted / CLUSTER_ERA_SECONDS);
                (key, cluster.to_string(), TaskKind::Cluster)
            }
        };
        self.root_cluster = (self.task_kind == TaskKind::Cluster).then_some(cluster);
        self.key.job = self.own_key();
        self.is_from_factory = ad.has("JobMaterializeNextProcId") || ad.has("JobMaterializeDigestFile");
    }
}

pub fn without_domain(mut account: String) -> String {
    account.truncate(account.find('@').unwrap_or(account.len()));
    account
}
