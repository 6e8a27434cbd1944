//! Attempts.

use async_graphql::{ComplexObject, Context, Result, SimpleObject};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::{catalogue, facts};
use gridscope_service::annotations::remarks;
use gridscope_service::diagnosis::{anomalies, findings, why};
use gridscope_service::{jobs, node_metrics};

use crate::allocation::{Share, Step};
use crate::anomalies::Anomalies;
use crate::context::request;
use crate::findings::Finding;
use crate::holds::Hold;
use crate::limits::{REPORT, SEARCH};
use crate::paging::page_type;
use crate::scalars::{State, Time, convert};
use crate::series::{Footprint, NodeEvent, Series, SeriesChoice};

/// A file that tells what a job did.
#[derive(SimpleObject, Clone)]
pub struct Log {
    /// `stdout`, `stderr`, `events`, `dagman`, or for CRAB `job`, `post-job` and `web`.
    kind: String,
    /// A path on the submit host, or an address.
    location: String,
    /// The location, if it is an http(s) address.
    url: Option<String>,
}

impl From<&facts::Log> for Log {
    fn from(log: &facts::Log) -> Self {
        let is_link = log.location.starts_with("https://") || log.location.starts_with("http://");
        Log { kind: log.kind.clone(), location: log.location.clone(), url: is_link.then(|| log.location.clone()) }
    }
}

/// An attribute that the site has added to the allow-list.
#[derive(SimpleObject)]
pub struct Attribute {
    /// As the job spells it.
    name: String,
    /// As text.
    value: String,
}

/// A hold, with the attempt that it interrupted or delayed.
#[derive(SimpleObject)]
pub struct HoldRecord {
    #[graphql(flatten)]
    hold: Hold,
    /// The attempt, with this hold alone.
    attempt: AttemptNode,
}

impl From<Attempt> for HoldRecord {
    fn from(attempt: Attempt) -> Self {
        let hold = Hold::new(attempt.holds.first().unwrap_or(&Default::default()), &attempt);
        HoldRecord { hold, attempt: attempt.into() }
    }
}

/// One try at a job. Null means unknown, never zero.
#[derive(SimpleObject)]
#[graphql(name = "Attempt", complex)]
pub struct AttemptNode {
    /// The CRAB or WMAgent request, the batch name, or the cluster id.
    task: String,
    /// Tells apart tasks of the same name.
    task_id: String,
    /// The CRAB id, else the DAG node, else the scheduler id.
    job: String,
    /// The same for all of a job's attempts.
    job_id: String,
    /// Such as `12.0` or `1015_3`. A retry in a DAG has a new one.
    scheduler_id: String,
    /// The schedd's name, or the Slurm cluster's.
    scheduler: String,
    /// Who reported it.
    origin: String,
    /// The job's description, or its program's name.
    name: Option<String>,
    /// The account, without its domain.
    user: String,
    /// The accounting group.
    group: Option<String>,
    /// The project.
    project: Option<String>,
    /// The virtual organisation of the job's proxy.
    vo: Option<String>,
    /// The batch system's queue.
    partition: Option<String>,
    /// Where it ran.
    site: Option<String>,
    /// The machine, or a list such as `n[01-04]`.
    host: Option<String>,
    /// Where it stands.
    state: State,
    /// From 0. It also counts retries that were never seen.
    retry: u32,
    /// Whether it is its job's last.
    last: bool,
    /// Whether it is one of CRAB's probe jobs.
    probe: bool,
    /// It came through a compute element, to run other jobs inside it.
    pilot: bool,
    /// When its scheduler job was submitted.
    submitted: Option<Time>,
    /// When it was given its machine.
    started: Option<Time>,
    /// When it left its machine, or was removed.
    ended: Option<Time>,
    /// From its submission, or the end of the attempt before, to its start.
    wait_seconds: Option<i64>,
    /// User and system time of this attempt alone. While it runs, this can be 15 minutes old.
    cpu_seconds: Option<f64>,
    /// CPU time over claimed core time, once it has ended. 1 is full use; more is more than it claimed.
    cpu_efficiency: Option<f64>,
    /// The first seconds of its run, whose work a checkpoint saved. They are no waste.
    checkpointed_seconds: Option<i64>,
    /// Cores claimed.
    cpus: Option<u32>,
    /// GPUs claimed.
    gpus: Option<u32>,
    /// The machines that it claimed.
    nodes: Option<u32>,
    /// When it began to wait: its submission, or the end of the attempt before.
    queued: Option<Time>,
    /// Peak memory.
    memory_bytes: Option<f64>,
    /// Disk used.
    disk_bytes: Option<f64>,
    /// Memory asked for.
    requested_memory_bytes: Option<f64>,
    /// Disk asked for.
    requested_disk_bytes: Option<f64>,
    /// Its time limit.
    requested_wall_seconds: Option<i64>,
    /// The application's full code where there is one. Null while it runs, and when the scheduler ended the run.
    exit_code: Option<i64>,
    /// What the exit code may also have been: before Slurm 25.11, `sacct` shows 137 as 9. Null if `exitCode` is certain.
    alternative_exit_code: Option<i64>,
    /// The signal that the program died of. Null when that was the scheduler's own.
    signal: Option<i64>,
    /// The scheduler's words on why it was removed, evicted or passed over.
    reason: Option<String>,
    /// Only the scheduler's counters show that it happened, and its times are a share of their totals.
    estimated: bool,
    /// One of its dates or figures cannot be right, and is left out of totals.
    implausible: bool,
    /// It left the queue unseen, so its outcome is unknown. Its `state` is `unknown`.
    lost: bool,
    #[graphql(skip)]
    record: Box<Attempt>,
}

impl From<Attempt> for AttemptNode {
    fn from(attempt: Attempt) -> Self {
        let description = &attempt.description;
        let request = attempt.request;
        let float = |bytes: Option<i64>| bytes.map(|bytes| bytes as f64);
        AttemptNode {
            task: description.task.clone(),
            task_id: attempt.task_id().into(),
            job: description.job.clone(),
            job_id: attempt.job_id.clone(),
            scheduler_id: attempt.scheduler_id.clone(),
            scheduler: attempt.scheduler.clone(),
            origin: attempt.origin.clone(),
            name: description.name.clone(),
            user: description.user.clone(),
            group: description.group.clone(),
            project: description.project.clone(),
            vo: description.vo.clone(),
            site: attempt.site.clone(),
            host: attempt.host.clone(),
            state: attempt.state.into(),
            retry: attempt.retry,
            last: attempt.is_last,
            probe: description.role == facts::Role::Probe,
            pilot: description.role == facts::Role::Pilot,
            submitted: Some(attempt.submitted).filter(|at| *at != 0).map(Time),
            started: attempt.started.map(Time),
            ended: attempt.ended.map(Time),
            wait_seconds: attempt.wait_seconds(),
            cpu_seconds: attempt.cpu_millis.map(|millis| millis as f64 / 1000.0),
            cpu_efficiency: attempt.cpu_efficiency(),
            checkpointed_seconds: attempt.checkpointed_seconds,
            cpus: request.cpus,
            gpus: request.gpus,
            nodes: request.nodes,
            queued: attempt.queued.map(Time),
            partition: description.partition.clone(),
            memory_bytes: float(attempt.memory_bytes),
            disk_bytes: float(attempt.disk_bytes),
            requested_memory_bytes: float(request.memory_bytes),
            requested_disk_bytes: float(request.disk_bytes),
            requested_wall_seconds: request.wall_seconds,
            exit_code: attempt.exit_code,
            alternative_exit_code: catalogue::ambiguous_exit(&attempt)
                .and(attempt.exit_code)
                .map(|code| code + catalogue::SHELL_SIGNAL_OFFSET),
            signal: attempt.signal,
            reason: attempt
                .reason
                .clone()
                .or_else(|| attempt.stop_cause.as_ref()?.reason.clone())
                .or_else(|| attempt.keyword.clone()),
            estimated: attempt.is_estimated,
            implausible: attempt.is_implausible || attempt.has_impossible_cpu_time,
            lost: attempt.is_lost(),
            record: attempt.into(),
        }
    }
}

#[ComplexObject]
impl AttemptNode {
    /// Why it has not started, if it is pending.
    async fn waits_because(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(why::waits_because(request(context), &self.record).await?)
    }

    /// When Slurm plans to start it, if it is pending and has been planned. Of an array, only the next task has one.
    async fn expected_start(&self, context: &Context<'_>) -> Result<Option<Time>> {
        Ok(jobs::attempt::expected_start(request(context), &self.record).await?.map(Time))
    }

    /// Its job's tags: the shared ones, and the caller's own.
    #[graphql(complexity = 20)]
    async fn tags(&self, context: &Context<'_>) -> Result<Vec<String>> {
        Ok(remarks::tags(request(context), &self.job_id).await?)
    }

    /// The job's id and the retry. It changes if an earlier retry that was unknown comes to light.
    async fn id(&self) -> async_graphql::ID {
        format!("{}-{}", self.job_id, self.retry).into()
    }

    /// This attempt's time on machines. While it runs, up to when its scheduler was last heard from.
    async fn wall_seconds(&self, context: &Context<'_>) -> Option<i64> {
        jobs::attempt::wall_seconds(request(context), &self.record)
    }

    /// It has not ended, and its scheduler is not being heard from: it may have moved on.
    async fn stale(&self, context: &Context<'_>) -> bool {
        jobs::attempt::is_stale(request(context), &self.record)
    }

    /// Why it came to nothing, in a few words.
    async fn meaning(&self) -> Option<String> {
        gridscope_insight::outcome_meaning(&self.record)
    }

    /// This attempt's holds.
    async fn holds(&self) -> Vec<Hold> {
        self.record.holds.iter().map(|hold| Hold::new(hold, &self.record)).collect()
    }

    /// On a last attempt, the holds of all the job's attempts. On another, its own.
    async fn job_holds(&self, context: &Context<'_>) -> Vec<Hold> {
        jobs::attempt::job_holds(request(context), &self.record)
            .into_iter()
            .map(|hold| Hold::new(hold, &self.record))
            .collect()
    }

    /// A Slurm job's steps, once it has ended: the first 50, and up to as many more that failed.
    async fn steps(&self) -> Vec<Step> {
        self.record.accounting.steps.iter().map(Step::from).collect()
    }

    /// How many steps it had in all.
    async fn step_count(&self) -> u32 {
        self.record.accounting.step_count
    }

    /// A Slurm job's CPUs and GPUs on each node, if it was seen running.
    async fn allocation(&self) -> Vec<Share> {
        self.record.host_allocations.iter().map(Share::from).collect()
    }

    /// Once it has ended: from its nodes' power, else Slurm's accounts, else the parts that were measured.
    async fn energy_joules(&self) -> Option<f64> {
        self.record.energy_joules().map(|joules| joules as f64)
    }

    /// Its readings in a few figures, so far. Null if there are none.
    #[graphql(complexity = "20 + child_complexity")]
    async fn footprint(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "Gives null for a running attempt with more nodes, as it is computed when asked.")]
        live_up_to_nodes: Option<u32>,
    ) -> Result<Option<Footprint>> {
        Ok(node_metrics::attempt::footprint(request(context), &self.record, live_up_to_nodes)
            .await?
            .map(Footprint::from))
    }

    /// What was measured of it, and on its nodes and GPUs. Live while it runs.
    #[graphql(complexity = "4 * SEARCH + child_complexity")]
    async fn series(&self, context: &Context<'_>, #[graphql(default)] choice: SeriesChoice) -> Result<Vec<Series>> {
        Ok(convert(node_metrics::attempt::series(request(context), &self.record, &choice.into()).await?))
    }

    /// What went wrong on its nodes while it ran, oldest first. On a shared node, only what is its own or the hardware's.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn events(&self, context: &Context<'_>) -> Result<Vec<NodeEvent>> {
        Ok(convert(node_metrics::attempt::events(request(context), &self.record).await?))
    }

    /// What each rule says of it, so far. Empty if it has not run, or its times are estimates.
    #[graphql(complexity = "SEARCH + 20 * child_complexity")]
    async fn findings(&self, context: &Context<'_>) -> Result<Vec<Finding>> {
        Ok(convert(findings::of_attempt(request(context), &self.record, None).await?))
    }

    /// What the anomaly model sees on its nodes, so far. Null if it has no readings.
    #[graphql(complexity = "REPORT + child_complexity")]
    async fn anomalies(&self, context: &Context<'_>) -> Result<Option<Anomalies>> {
        Ok(anomalies::of_attempt(request(context), &self.record).await?.map(Anomalies::from))
    }

    /// Where to read what it did.
    async fn logs(&self) -> Vec<Log> {
        self.record.description.logs.iter().map(Log::from).collect()
    }

    /// The attributes that the site has added to the allow-list.
    async fn attributes(&self) -> Vec<Attribute> {
        self.record.description.extra.iter().cloned().map(|(name, value)| Attribute { name, value }).collect()
    }
}

page_type!(AttemptPage, AttemptNode, Attempt);
page_type!(HoldPage, HoldRecord, Attempt);
