//! Made-up jobs, and a gateway in memory that holds them.

use std::sync::Arc;

use gridscope_auth::{Grant, Identity, Role};
use gridscope_schema::attempt::State;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::facts::{
    Description, Exit, JobFacts, JobKey, ManagerVerdict, Phase, Placement, Resources, Run, RunOutcome, RunUsage, Site,
    Status, Submission, SubmissionKey, TaskKind,
};
use gridscope_schema::merge::{FieldGroup, Version, Versioned};
use gridscope_store::embedded::Embedded;

use crate::query::QueryContext;
use crate::{Gateway, GatewayOptions};

pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;
/// When a made-up job starts by default: 2026-05-28 00:00 UTC.
pub const START: i64 = 1_779_926_400;
pub const ORIGIN: &str = "lab";

/// One submission of a job, which has run once and has ended.
#[derive(Clone)]
pub struct Job {
    pub cluster: u32,
    /// The job's name within its task. Retries of one job have the same name. By default it is the scheduler's id.
    pub name: Option<String>,
    pub user: String,
    pub task: String,
    pub kind: TaskKind,
    pub site: String,
    pub host: String,
    pub queue_seconds: i64,
    pub start: i64,
    pub wall_seconds: i64,
    pub cpu_seconds: Option<i64>,
    pub cpus: u32,
    pub exit_code: i64,
    /// What the job's workflow manager has decided.
    pub verdict: Option<State>,
}

impl Job {
    /// Returns a job of Alice's that succeeded after a minute on one core.
    pub fn new(cluster: u32) -> Job {
        Job {
            cluster,
            name: None,
            user: "alice".into(),
            task: "fit".into(),
            kind: TaskKind::Batch,
            site: "north".into(),
            host: "wn1".into(),
            queue_seconds: 10,
            start: START,
            wall_seconds: 60,
            cpu_seconds: None,
            cpus: 1,
            exit_code: 0,
            verdict: None,
        }
    }

    /// Makes the job a try of the CRAB job "1", with its post-job's verdict.
    pub fn crab(self, verdict: State) -> Job {
        Job { kind: TaskKind::Crab, name: Some("1".into()), verdict: Some(verdict), ..self }
    }

    fn facts(&self) -> JobFacts {
        let scheduler_id = format!("{}.0", self.cluster);
        let name = self.name.clone().unwrap_or_else(|| scheduler_id.clone());
        let request = Resources { cpus: Some(self.cpus), ..Resources::default() };
        let run = Run {
            placement: reported(Placement {
                site: Some(Site::Named(self.site.clone())),
                host: Some(self.host.clone()),
            }),
            request: reported(request),
            usage: reported(RunUsage {
                launch: 1,
                executed: true,
                is_wall_time_final: true,
                wall_seconds: Some(self.wall_seconds),
                cpu_millis: self.cpu_seconds.map(|seconds| seconds * 1000),
                ..RunUsage::default()
            }),
            outcome: reported(RunOutcome { exit: Some(Exit::Code(self.exit_code)), ..RunOutcome::default() }),
            ..Run::default()
        };
        let submission = Submission {
            description: reported(Description {
                task: self.task.clone(),
                task_kind: self.kind,
                job: name.clone(),
                user: self.user.clone(),
                request,
                ..Description::default()
            }),
            status: reported(Status {
                phase: Phase::Completed,
                since: Some(self.start + self.wall_seconds),
                launches: 1,
                reason: None,
                not_before: None,
                verdict: self.verdict.map(|state| ManagerVerdict { state, exit_code: None }),
                keyword: None,
                last_seen: None,
            }),
            runs: vec![(self.start, run)].into(),
            ..Submission::default()
        };
        let key =
            SubmissionKey { submitted: self.start - self.queue_seconds, scheduler: "schedd".into(), scheduler_id };
        JobFacts {
            key: JobKey { owner: self.user.clone(), task: self.task.clone(), job: name },
            submissions: vec![(key, submission)].into(),
        }
    }
}

fn reported<T>(value: T) -> FieldGroup<T> {
    Some(Versioned { version: Version::default(), value })
}

pub fn delivery(origin: &str, jobs: &[Job]) -> Delivery {
    let batch = Batch { jobs: jobs.iter().map(Job::facts).collect(), ..Batch::default() };
    Delivery { origin: origin.into(), import: None, batch }
}

pub struct TestGateway(pub Arc<Gateway>);

impl TestGateway {
    pub async fn with(jobs: &[Job]) -> TestGateway {
        let store = Arc::new(Embedded::in_memory().unwrap());
        let gateway = TestGateway(Gateway::open(store, GatewayOptions::default()).await);
        gateway.deliver(delivery(ORIGIN, jobs)).await;
        gateway
    }

    /// Returns once the jobs are searchable.
    pub async fn deliver(&self, delivery: Delivery) {
        self.0.ingest.deliver(delivery).await.unwrap();
        self.0.ingest.refresh().await.unwrap();
    }

    pub async fn as_admin(&self) -> QueryContext {
        self.as_caller("admin", Grant::admin(ORIGIN)).await
    }

    pub async fn as_manager(&self) -> QueryContext {
        self.as_caller("manager", Grant { role: Role::Manager, ..Grant::admin(ORIGIN) }).await
    }

    pub async fn as_user(&self, user: &str) -> QueryContext {
        self.as_caller(user, Grant { role: Role::User, user: Some(user.into()), ..Grant::admin(ORIGIN) }).await
    }

    pub async fn as_caller(&self, subject: &str, grant: Grant) -> QueryContext {
        self.0.queries.context(Identity::with_grant(subject.into(), grant, "a test"), None).await.unwrap()
    }
}

/// Returns the message of a request that must fail.
#[track_caller]
pub fn refusal<T, E: ToString>(result: Result<T, E>) -> String {
    result.err().expect("the request succeeded").to_string()
}
