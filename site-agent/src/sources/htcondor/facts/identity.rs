//! Decides which task and which job an ad belongs to.
//!
//! Stored jobs are found by the keys that are built here, so the key of an ad must never change.

use std::borrow::Cow;

use gridscope_schema::document::digest;
use gridscope_schema::facts::{JobKey, Role, SubmissionKey, TaskKind, UNKNOWN_USER};

use super::job::{AdSource, universe};
use super::{crab, router};
use crate::sources::htcondor::attributes::{Attributes, RawText};

/// The length of the periods that divide time in a cluster's task key. A cluster id that is used again in another
/// period names another task.
pub const CLUSTER_ERA_SECONDS: i64 = 30 * 86_400;
/// The submission time in the key of an ad that has none.
pub const UNKNOWN_SUBMISSION_TIME: i64 = -1;
/// The length at which an attribute is cut in an id. It is part of the frozen encoding.
const MAX_ID_BYTES: usize = 512;

/// The frozen encoding of ids: returns the string that stands for `bytes` in a key or in an identity used for access.
///
/// This is not a text decoder, and its output must never change, or stored jobs would get new ids. Valid UTF-8 is kept.
/// Each other byte becomes the character with that number, so names that differ only in such a byte stay different.
/// Input longer than `max_bytes` is cut, and ends in an ellipsis.
pub fn encode_id(bytes: &[u8], max_bytes: usize) -> Cow<'_, str> {
    let is_too_long = bytes.len() > max_bytes;
    if !is_too_long && let Ok(id) = std::str::from_utf8(bytes) {
        return Cow::Borrowed(id);
    }
    let mut id = String::new();
    for chunk in bytes[..bytes.len().min(max_bytes + 4)].utf8_chunks() {
        id.push_str(chunk.valid());
        id.extend(chunk.invalid().iter().map(|byte| char::from(*byte)));
    }
    if is_too_long {
        id.truncate((0..=max_bytes).rfind(|end| id.is_char_boundary(*end)).unwrap_or(0));
        id.push('…');
    }
    Cow::Owned(id)
}

fn to_id(text: &RawText) -> Cow<'_, str> {
    encode_id(text.bytes(), MAX_ID_BYTES)
}

/// Reads an attribute that goes into a key or decides who may see a job. See [`encode_id`].
pub fn read_id(ad: &Attributes, name: &str) -> Option<String> {
    ad.raw_text(name).map(|text| to_id(&text).into_owned())
}

/// Reads the first of several attributes that has any text, as [`read_id`] does.
pub fn read_first_id(ad: &Attributes, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| read_id(ad, name))
}

/// Turns `alice@example.org` into `alice`.
pub fn without_domain(mut account: String) -> String {
    account.truncate(account.find('@').unwrap_or(account.len()));
    account
}

/// A job's `ClusterId` and `ProcId`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobNumber {
    pub cluster: u64,
    pub proc: u64,
}

/// The id of a job or a cluster in the queue. A cluster sorts before its jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId {
    pub cluster: u64,
    /// `None` for the cluster itself.
    pub proc: Option<u64>,
}

impl JobNumber {
    /// Returns the ids that a queued job accounts for: its cluster's and its own.
    pub fn queue_ids(self) -> [QueueId; 2] {
        let JobNumber { cluster, proc } = self;
        [QueueId { cluster, proc: None }, QueueId { cluster, proc: Some(proc) }]
    }
}

/// The keys of an ad's task and job, and their names.
pub struct Identity {
    pub key: JobKey,
    pub submission: SubmissionKey,
    pub number: JobNumber,
    /// The task's name, for display only.
    pub task_name: String,
    pub task_kind: TaskKind,
    /// The job's name. It has the encoding of ids, because the gateway derives the job id of a CRAB DAG from it.
    pub job_name: String,
    pub role: Role,
    pub is_from_factory: bool,
    /// The cluster id in the task's key, if the key has a cluster id.
    pub root_cluster: Option<u64>,
}

/// The parts of a `GlobalJobId`, which is `schedd#cluster.proc#time`.
struct GlobalJobId<'a> {
    schedd: Option<&'a str>,
    has_job_id: bool,
    cluster: Option<&'a str>,
    proc: Option<&'a str>,
    submitted: Option<&'a str>,
}

impl<'a> GlobalJobId<'a> {
    fn parse(text: &'a str) -> Self {
        let mut parts = text.rsplitn(3, '#');
        let submitted = parts.next();
        let job_id = parts.next();
        let schedd = parts.next();
        let (cluster, proc) = job_id.and_then(|job_id| job_id.split_once('.')).unzip();
        GlobalJobId { schedd, has_job_id: job_id.is_some(), cluster, proc, submitted }
    }
}

/// A job's place in a DAG.
struct DagNode {
    name: String,
    dagman_cluster: i64,
}

impl DagNode {
    fn read(ad: &Attributes) -> Option<DagNode> {
        let name = read_id(ad, "DAGNodeName");
        let dagman_cluster = ad.int("DAGManJobId");
        Some(DagNode { name: name?, dagman_cluster: dagman_cluster? })
    }
}

impl Identity {
    /// Reads an ad's identity. An error says which required attribute is missing or damaged.
    pub fn read(ad: &Attributes, source: AdSource) -> Result<Identity, String> {
        let global_text = read_id(ad, "GlobalJobId").unwrap_or_default();
        let global = GlobalJobId::parse(&global_text);
        let cluster = required_number(ad, "ClusterId", global.cluster)?;
        let proc = required_number(ad, "ProcId", global.proc)?;
        // Saved output may be anonymised, or limited to a few attributes. The queue log always has whole ads.
        let owner = match read_first_id(ad, &["Owner", "User"]) {
            Some(owner) => owner,
            None if matches!(source, AdSource::QueueLog { .. }) => return Err("the ad has no Owner".into()),
            None => UNKNOWN_USER.into(),
        };
        let is_undated = source == AdSource::Listing && !ad.has("QDate") && !global.has_job_id;
        let submitted =
            if is_undated { UNKNOWN_SUBMISSION_TIME } else { required_number(ad, "QDate", global.submitted)? };
        let scheduler = global.schedd.map(str::to_owned).or_else(|| read_id(ad, "ScheddName")).unwrap_or_default();
        let submission = SubmissionKey { submitted, scheduler, scheduler_id: format!("{cluster}.{proc}") };

        let node = DagNode::read(ad);
        let is_dagman = is_dagman(ad);
        let mut identity = Identity {
            key: JobKey { owner: without_domain(owner), task: String::new(), job: String::new() },
            number: JobNumber { cluster: cluster as u64, proc: proc as u64 },
            task_name: String::new(),
            task_kind: TaskKind::Cluster,
            job_name: node.as_ref().map_or(&submission.scheduler_id, |node| &node.name).clone(),
            role: if is_dagman { Role::Manager } else { Role::Work },
            is_from_factory: false,
            root_cluster: None,
            submission,
        };
        if let Some(request) = ad.first_raw_text(&["CRAB_ReqName", "CRAB_Workflow"]) {
            identity.join_crab_task(ad, &request, node.map(|node| node.name));
        } else if let Some(request) = ad.raw_text("WMAgent_RequestName") {
            identity.join_wmagent_request(ad, &request);
        } else if is_dagman || node.is_some() {
            identity.join_dag(ad, node);
        } else {
            identity.join_batch_or_cluster(ad);
        }
        if let Some(routed_role) = router::role(ad)
            && identity.role == Role::Work
        {
            identity.role = routed_role;
        }
        Ok(identity)
    }

    /// Returns a job key that no other scheduler job shares, for a job that is never resubmitted.
    fn unique_job_key(&self) -> String {
        let SubmissionKey { submitted, scheduler, scheduler_id } = &self.submission;
        format!("{scheduler}#{scheduler_id}#{submitted}")
    }

    /// Puts the job into a task whose key is `prefix:name`.
    fn set_named_task(&mut self, kind: TaskKind, prefix: &str, name: &RawText) {
        self.key.task = format!("{prefix}:{}", to_id(name));
        self.task_name = name.to_name();
        self.task_kind = kind;
    }

    fn join_crab_task(&mut self, ad: &Attributes, request: &RawText, node_name: Option<String>) {
        self.set_named_task(TaskKind::Crab, "crab", request);
        let stage = read_first_id(ad, &["CRAB_DAGType", "TaskType"]).unwrap_or_default();
        if crab::dag(ad).is_some() {
            self.role = Role::Manager;
        }
        self.key.job = match read_id(ad, "CRAB_Id") {
            _ if self.role == Role::Manager => format!("manager:{}", node_name.unwrap_or_default()),
            // Early versions of CRAB staged a job's output out in a separate node, which had the job's id.
            Some(crab_id) if stage == "ASO" => format!("stage-out:{crab_id}"),
            Some(crab_id) => {
                self.role = if crab_id.starts_with("0-") { Role::Probe } else { Role::Work };
                self.job_name.clone_from(&crab_id);
                format!("id:{crab_id}")
            }
            None => node_name.map_or_else(|| self.unique_job_key(), |name| format!("node:{name}")),
        };
    }

    /// Puts the job into its WMAgent request.
    ///
    /// Each WMAgent has its own schedd, numbers its jobs itself, and submits a retry as a new scheduler job.
    fn join_wmagent_request(&mut self, ad: &Attributes, request: &RawText) {
        self.set_named_task(TaskKind::WmAgent, "wmagent", request);
        self.key.job = match read_id(ad, "WMAgent_JobID") {
            Some(job_id) => format!("{}#{job_id}", self.submission.scheduler),
            None => self.unique_job_key(),
        };
    }

    /// Puts a node job or a DAGMan job into the task of the outermost DAG.
    ///
    /// The jobs of a sub-DAG inherit the outermost DAG's cluster id in `JobBatchId` and in the default batch name. The
    /// batch name itself is not in the key: DAGMan sets its own only once it runs, and a node may have a different
    /// name.
    fn join_dag(&mut self, ad: &Attributes, node: Option<DagNode>) {
        let batch_name = ad.raw_text("JobBatchName");
        let root_from_id = read_id(ad, "JobBatchId").and_then(|batch_id| batch_id.split('.').next()?.parse().ok());
        let root_from_name = batch_name.as_ref().and_then(|name| to_id(name).rsplit_once(".dag+")?.1.parse().ok());
        let parent = node.as_ref().map(|node| node.dagman_cluster);
        let root: i64 = root_from_id.or(root_from_name).or(parent).unwrap_or(self.number.cluster as i64);

        self.key.task = format!("dag:{}#{root}", self.submission.scheduler);
        self.task_name = batch_name.map_or_else(|| root.to_string(), |name| name.to_name());
        self.task_kind = TaskKind::Dag;
        self.root_cluster = root.try_into().ok();
        self.key.job = match node {
            Some(node) => {
                // A sub-DAG that is retried has a new DAGMan job, but the same nodes log.
                let dag = match read_id(ad, "DAGManNodesLog") {
                    Some(log) => format!("{:x}", digest(&[&log])),
                    None => node.dagman_cluster.to_string(),
                };
                format!("{dag}#{}#{}", self.number.proc, node.name)
            }
            None => "manager".into(),
        };
    }

    fn join_batch_or_cluster(&mut self, ad: &Attributes) {
        if let Some(batch_name) = ad.raw_text("JobBatchName") {
            self.set_named_task(TaskKind::Batch, "batch", &batch_name);
        } else {
            let cluster = self.number.cluster;
            let era = self.submission.submitted / CLUSTER_ERA_SECONDS;
            self.key.task = format!("cluster:{}#{cluster}#{era}", self.submission.scheduler);
            self.task_name = cluster.to_string();
            self.task_kind = TaskKind::Cluster;
            self.root_cluster = Some(cluster);
        }
        self.key.job = self.unique_job_key();
        self.is_from_factory = ad.has("JobMaterializeNextProcId") || ad.has("JobMaterializeDigestFile");
    }
}

/// Reads a number that must not be negative. `fallback` is the same number as `GlobalJobId` has it.
fn required_number(ad: &Attributes, name: &str, fallback: Option<&str>) -> Result<i64, String> {
    match ad.int(name).or_else(|| fallback?.parse().ok()) {
        Some(number) if number >= 0 => Ok(number),
        _ => Err(ad.take_syntax_error().map_or_else(|| format!("the ad has no {name}"), |error| error.to_string())),
    }
}

fn is_dagman(ad: &Attributes) -> bool {
    ad.int("JobUniverse") == Some(universe::SCHEDULER)
        && (ad.has("DAG_NodesTotal")
            || ad.mentions("Cmd", "condor_dagman")
            || ad.mentions("OtherJobRemoveRequirements", "DAGManJobId"))
}

#[cfg(test)]
mod tests {
    use classad::Ad;
    use gridscope_schema::facts::JobFacts;
    use gridscope_schema::merge::value;

    use super::*;
    use crate::sources::htcondor::facts;

    /// Reads the ad of job 7.0, which has the `more` attributes too.
    fn read_job(more: &[u8]) -> JobFacts {
        let ad = Ad::parse(&[b"GlobalJobId = \"ap\xe9#7.0#1700000000\"\n", more].concat()).unwrap();
        facts::read(&ad, AdSource::Listing, &Default::default()).unwrap().unwrap().job
    }

    #[test]
    fn an_invalid_byte_keeps_its_frozen_encoding_in_keys_and_identities() {
        let job = read_job(
            b"JobStatus = 1\nOwner = \"zo\xeb\"\nJobBatchName = \"Z\xfcrich\"\nProjectName = \"caf\xe9\"\n\
              x509UserProxySubject = \"/CN=Zo\xeb\"\nAuthTokenIssuer = \"iss\"\nAuthTokenSubject = \"zo\xeb\"\n",
        );
        let key = JobKey { owner: "zoë".into(), task: "batch:Zürich".into(), job: "apé#7.0#1700000000".into() };
        assert_eq!(job.key, key);

        let (submission_key, submission) = &job.submissions.entries()[0];
        assert_eq!(submission_key.scheduler, "apé");
        let description = value(&submission.description).unwrap();
        assert_eq!(description.user, "zoë");
        assert_eq!(description.subject.as_deref(), Some("/CN=Zoë"));
        assert_eq!(description.token_subject.as_deref(), Some("iss,zoë"));
        assert_eq!(description.project.as_deref(), Some("café"));
        assert_eq!(description.task, "Z\u{fffd}rich");
    }

    #[test]
    fn owners_that_differ_in_an_invalid_byte_are_two_people() {
        let first = read_job(b"JobStatus = 1\nOwner = \"zo\xeb\"\n");
        let second = read_job(b"JobStatus = 1\nOwner = \"zo\xe9\"\n");
        assert_ne!(first.key.owner, second.key.owner);
    }

    #[test]
    fn a_hold_without_a_count_is_keyed_by_its_reason_in_the_frozen_encoding() {
        let job = read_job(b"JobStatus = 5\nOwner = \"a\"\nHoldReasonCode = 1\nHoldReason = \"Z\xfcrich\"\n");
        let (_, submission) = &job.submissions.entries()[0];
        let (key, hold) = &submission.holds.entries()[0];
        assert_eq!(*key, -1 - (digest(&["Some(1)/0", "Zürich"]) >> 2) as i64);
        assert_eq!(value(&hold.onset).unwrap().cause.reason.as_deref(), Some("Z\u{fffd}rich"));
    }

    #[test]
    fn an_id_is_cut_only_if_its_bytes_exceed_the_limit() {
        assert_eq!(encode_id(b"\xfc\xfc\xfc\xfc", 4), "üüüü");
        assert_eq!(encode_id(b"a\xfc\xfc\xfc\xfc", 4), "aü…");
        assert_eq!(encode_id(b"abcde", 4), "abcd…");
        assert_eq!(encode_id(b"\xef\xbb\xbfa", 4), "\u{feff}a");
    }
}
