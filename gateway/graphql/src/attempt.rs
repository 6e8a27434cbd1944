//! Attempts.

use async_graphql::{ComplexObject, Context, Result, SimpleObject};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::{catalogue, facts};
use gridscope_service::annotations::remarks;
use gridscope_service::diagnosis::{anomalies, errors, findings, why};
use gridscope_service::{jobs, node_metrics};

use crate::allocation::{Share, Step};
use crate::anomalies::Anomalies;
use crate::context::request;
use crate::errors::{ErrorGroup, JobError, caller_errors};
use crate::findings::Finding;
use crate::holds::Hold;
use crate::limits::{REPORT_COST, SEARCH_COST};
use crate::logs::Log;
use crate::paging::page_type;
use crate::queue::Queue;
use crate::scalars::{State, Time, convert};
use crate::series::{Footprint, NodeEvent, Series, SeriesChoice};
use crate::why::Why;

/// A job attribute that the site has added to its agent's allow-list.
#[derive(SimpleObject)]
pub struct Attribute {
    /// The attribute's name, spelled as in the job.
    name: String,
    /// The attribute's value, as text.
    value: String,
}

/// A hold, with the attempt that the hold interrupted or delayed.
#[derive(SimpleObject)]
pub struct HoldRecord {
    #[graphql(flatten)]
    hold: Hold,
    /// The attempt that the hold interrupted or delayed. The attempt's `holds` lists only this hold.
    attempt: AttemptNode,
}

impl From<Attempt> for HoldRecord {
    fn from(attempt: Attempt) -> Self {
        let hold = Hold::new(attempt.holds.first().unwrap_or(&Default::default()), &attempt);
        HoldRecord { hold, attempt: attempt.into() }
    }
}

/// One try at a job. A null value means unknown or not applicable, and never zero.
#[derive(SimpleObject)]
#[graphql(name = "Attempt", complex)]
pub struct AttemptNode {
    /// The name of the attempt's task: the CRAB or WMAgent request, the batch name, or the cluster id.
    task: String,
    /// The id of the attempt's task. The id tells apart tasks that have the same name.
    task_id: String,
    /// The job's name within its task: the CRAB id, or else the DAG node, or else the scheduler id.
    job: String,
    /// gridscope's id for the job. All attempts of a job have the same id.
    job_id: String,
    /// The scheduler's id for the job, such as `12.0` in HTCondor or `1015_3` in Slurm. A retry in a DAG gets a new
    /// scheduler id.
    scheduler_id: String,
    /// The name of the schedd or the Slurm cluster that has the job.
    scheduler: String,
    /// The origin that reported the job.
    origin: String,
    /// The job's description, or the name of its program. Null if unknown.
    name: Option<String>,
    /// The account that owns the job, without its domain.
    user: String,
    /// The job's accounting group. Null if the job has none on record.
    group: Option<String>,
    /// The job's project. Null if the job has none on record.
    project: Option<String>,
    /// The virtual organisation of the job's proxy. Null if the job has none on record.
    vo: Option<String>,
    /// The job's queue in the batch system, such as its Slurm partition. Null if the job has none on record.
    partition: Option<String>,
    /// The job's quality of service in Slurm. Null if the job has none on record.
    qos: Option<String>,
    /// Slurm's billing units for the attempt's allocation. Null if unknown.
    billing: Option<u32>,
    /// The application that the attempt ran, by the names of its processes, its steps and its program. Null if none
    /// was recognised.
    application: Option<String>,
    /// The site where the attempt ran. Null if the attempt has not been placed, or the site is unknown.
    site: Option<String>,
    /// The machine on which the attempt ran, or for several machines a host list such as `n[01-04]`. Null if the
    /// attempt has not been placed, or the machine is unknown.
    host: Option<String>,
    /// The attempt's state.
    state: State,
    /// The attempt's number within its job, from 0. Retries of which there is no record are counted too.
    retry: u32,
    /// Whether the attempt is its job's last attempt.
    last: bool,
    /// Whether the job is a probe job, which CRAB runs to size a task's real jobs.
    probe: bool,
    /// Whether the job is a pilot: a job that came through a compute element, to run other jobs inside itself.
    pilot: bool,
    /// The time at which the job was submitted under this attempt's scheduler id. Null if unknown.
    submitted: Option<Time>,
    /// The time at which the attempt was given its machine. Null if the attempt has not started, or the time is
    /// unknown.
    started: Option<Time>,
    /// The time at which the attempt left its machine or was removed. Null if the attempt has not ended, or the time is
    /// unknown.
    ended: Option<Time>,
    /// How long the attempt waited, from `queued` to `started`, in seconds. Null if the attempt has not started, or
    /// either time is unknown.
    wait_seconds: Option<i64>,
    /// The user and system CPU time of this attempt alone, in seconds. While the attempt runs, the value can be 15
    /// minutes old. Null if unknown.
    cpu_seconds: Option<f64>,
    /// The attempt's CPU time divided by its claimed core time. 1 is full use, and more than 1 means that the attempt
    /// used more cores than it claimed. Null until the attempt has ended, and if either time is unknown or unreliable.
    cpu_efficiency: Option<f64>,
    /// The number of seconds at the start of the run whose work a checkpoint saved. That time does not count as wasted.
    /// Null if no checkpoint is on record.
    checkpointed_seconds: Option<i64>,
    /// The number of cores that the attempt claimed. Null if unknown.
    cpus: Option<u32>,
    /// The number of GPUs that the attempt claimed. Null if unknown.
    gpus: Option<u32>,
    /// The number of machines that the attempt claimed. Null if unknown.
    nodes: Option<u32>,
    /// The time at which the attempt began to wait: its submission, or the end of the previous attempt. Null if
    /// unknown.
    queued: Option<Time>,
    /// The attempt's peak memory as its scheduler reports it, in bytes. Null if unknown.
    memory_bytes: Option<f64>,
    /// The disk space that the attempt used, in bytes. Null if unknown.
    disk_bytes: Option<f64>,
    /// The memory that the attempt requested, in bytes. Null if no request is on record.
    requested_memory_bytes: Option<f64>,
    /// The disk space that the attempt requested, in bytes. Null if no request is on record.
    requested_disk_bytes: Option<f64>,
    /// The attempt's time limit, in seconds. Null if no limit is on record.
    requested_wall_seconds: Option<i64>,
    /// The attempt's exit code. Where the application has a longer code of its own, this is the full code: 8021, not
    /// 85. Null while the attempt runs, and if the scheduler ended the run.
    exit_code: Option<i64>,
    /// The other value that the exit code may have had: before Slurm 25.11, `sacct` shows 137 as 9. Null if `exitCode`
    /// is certain.
    alternative_exit_code: Option<i64>,
    /// The number of the signal that killed the program. Null if no signal killed the program, or if the scheduler sent
    /// the signal.
    signal: Option<i64>,
    /// The scheduler's own text on why the attempt was removed, was evicted or has not been placed. Null if the
    /// scheduler gave no reason.
    reason: Option<String>,
    /// Whether only the scheduler's counters show that the attempt happened. The attempt's times are then a share of
    /// the counters' totals.
    estimated: bool,
    /// Whether the attempt has a date or a value that cannot be right. Such values are left out of totals.
    implausible: bool,
    /// Whether the attempt left the queue with no record of its outcome. The attempt's `state` is then `unknown`.
    lost: bool,
    #[graphql(skip)]
    record: Box<Attempt>,
}

fn alternative_exit_code(attempt: &Attempt) -> Option<i64> {
    catalogue::ambiguous_exit(attempt)?;
    Some(attempt.exit_code? + catalogue::SHELL_SIGNAL_OFFSET)
}

fn scheduler_reason(attempt: &Attempt) -> Option<&String> {
    let stop_reason = attempt.stop_cause.as_ref().and_then(|cause| cause.reason.as_ref());
    attempt.reason.as_ref().or(stop_reason).or(attempt.keyword.as_ref())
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
            submitted: (attempt.submitted != 0).then_some(Time(attempt.submitted)),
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
            qos: description.qos.clone(),
            billing: attempt.request.billing,
            application: gridscope_schema::applications::of_attempt(&attempt).map(String::from),
            memory_bytes: float(attempt.memory_bytes),
            disk_bytes: float(attempt.disk_bytes),
            requested_memory_bytes: float(request.memory_bytes),
            requested_disk_bytes: float(request.disk_bytes),
            requested_wall_seconds: request.wall_seconds,
            exit_code: attempt.exit_code,
            alternative_exit_code: alternative_exit_code(&attempt),
            signal: attempt.signal,
            reason: scheduler_reason(&attempt).cloned(),
            estimated: attempt.is_estimated,
            implausible: attempt.is_implausible || attempt.has_impossible_cpu_time,
            lost: attempt.is_lost(),
            record: attempt.into(),
        }
    }
}

#[ComplexObject]
impl AttemptNode {
    /// Why the attempt has not started, in plain words. Null if the attempt is not pending.
    async fn waits_because(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(why::waits_because(request(context), &self.record).await?)
    }

    /// The time at which Slurm plans to start the attempt. Null unless the attempt is pending and Slurm has planned its
    /// start. In a job array, only the next job to start has a planned time.
    async fn expected_start(&self, context: &Context<'_>) -> Result<Option<Time>> {
        Ok(jobs::attempt::expected_start(request(context), &self.record).await?.map(Time))
    }

    /// Where the attempt stands in its scheduler's queue. Null unless the attempt is pending, and is among the first
    /// 10,000 jobs or arrays in the queue of a scheduler that is read live. A job that is deferred or waits for a
    /// dependency is not in the queue yet.
    async fn queue(&self, context: &Context<'_>) -> Result<Option<Queue>> {
        Ok(jobs::attempt::queue_standing(request(context), &self.record).await?.map(Queue::from))
    }

    /// The tags on the attempt's job, sorted: all shared tags, and the caller's own.
    #[graphql(complexity = 20)]
    async fn tags(&self, context: &Context<'_>) -> Result<Vec<String>> {
        Ok(remarks::tags(request(context), &self.job_id).await?)
    }

    /// The attempt's id, which is made of `jobId` and `retry`. The id changes if an earlier retry that was unknown is
    /// reported later.
    async fn id(&self) -> async_graphql::ID {
        self.record.id().into()
    }

    /// The time that this attempt spent on machines, in seconds. A running attempt counts until its scheduler last
    /// reported. Null if the attempt has not run, or the time is unknown.
    async fn wall_seconds(&self, context: &Context<'_>) -> Option<i64> {
        jobs::attempt::wall_seconds(request(context), &self.record)
    }

    /// Whether the attempt is unfinished and its scheduler has stopped reporting. The attempt's state may then be out
    /// of date.
    async fn stale(&self, context: &Context<'_>) -> bool {
        jobs::attempt::is_stale(request(context), &self.record)
    }

    /// Why the attempt failed, was interrupted or was lost, in a few words. Null for any other attempt.
    async fn meaning(&self) -> Option<String> {
        gridscope_insight::outcome_meaning(&self.record)
    }

    /// The holds of this attempt, including holds that were released.
    async fn holds(&self) -> Vec<Hold> {
        self.record.holds.iter().map(|hold| Hold::new(hold, &self.record)).collect()
    }

    /// For a job's last attempt, the holds of all the job's attempts. For any other attempt, the same as `holds`.
    async fn job_holds(&self, context: &Context<'_>) -> Vec<Hold> {
        let holds = jobs::attempt::job_holds(request(context), &self.record);
        holds.into_iter().map(|hold| Hold::new(hold, &self.record)).collect()
    }

    /// The steps of a Slurm job that has ended: the first 50 steps, and up to 50 further steps that failed. Empty for
    /// any other job.
    async fn steps(&self) -> Vec<Step> {
        self.record.accounting.steps.iter().map(Step::from).collect()
    }

    /// The number of steps that a Slurm job had, including any that `steps` leaves out.
    async fn step_count(&self) -> u32 {
        self.record.accounting.step_count
    }

    /// The CPUs, memory and GPUs that a Slurm job has on each of its nodes. Empty unless an agent saw the job while it
    /// ran.
    async fn allocation(&self) -> Vec<Share> {
        self.record.host_allocations.iter().map(Share::from).collect()
    }

    /// The energy that the attempt used, in joules. The value comes from its nodes' power, or else from Slurm's
    /// accounting, or else from the components that were measured. Null until the attempt has ended, and if energy was
    /// not measured.
    async fn energy_joules(&self) -> Option<f64> {
        self.record.energy_joules().map(|joules| joules as f64)
    }

    /// Summary statistics of the attempt's samples so far. Null if the attempt has no samples.
    #[graphql(complexity = "20 + child_complexity")]
    async fn footprint(
        &self,
        context: &Context<'_>,
        #[graphql(
            desc = "Returns null for a running attempt with more nodes than this. A running attempt's footprint is \
                    computed for each request. By default there is no limit."
        )]
        live_up_to_nodes: Option<u32>,
    ) -> Result<Option<Footprint>> {
        let footprint = node_metrics::attempt::footprint(request(context), &self.record, live_up_to_nodes).await?;
        Ok(footprint.map(Footprint::from))
    }

    /// The time series that were measured for the attempt, and on its nodes and GPUs. A running attempt has its samples
    /// so far.
    #[graphql(complexity = "4 * SEARCH_COST + child_complexity")]
    async fn series(&self, context: &Context<'_>, #[graphql(default)] choice: SeriesChoice) -> Result<Vec<Series>> {
        Ok(convert(node_metrics::attempt::series(request(context), &self.record, &choice.into()).await?))
    }

    /// The errors that were logged on the attempt's nodes while it ran, oldest first, up to 1,000. From a node that
    /// other jobs share, only the attempt's own errors and hardware errors are listed.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn events(&self, context: &Context<'_>) -> Result<Vec<NodeEvent>> {
        Ok(convert(node_metrics::attempt::events(request(context), &self.record).await?))
    }

    /// The outcome of each rule for the attempt so far. Empty if the attempt has not run, or if its times are estimated
    /// or implausible.
    #[graphql(complexity = "SEARCH_COST + 20 * child_complexity")]
    async fn findings(&self, context: &Context<'_>) -> Result<Vec<Finding>> {
        Ok(convert(findings::of_attempt(request(context), &self.record, None).await?))
    }

    /// The anomaly model's results for the attempt's nodes so far. Null if the attempt has no samples.
    #[graphql(complexity = "REPORT_COST + child_complexity")]
    async fn anomalies(&self, context: &Context<'_>) -> Result<Option<Anomalies>> {
        Ok(anomalies::of_attempt(request(context), &self.record).await?.map(Anomalies::from))
    }

    /// The locations of the job's logs.
    async fn logs(&self) -> Vec<Log> {
        self.record.description.logs.iter().map(Log::from).collect()
    }

    /// The path of the job's executable or batch script, without arguments. Null if unknown.
    async fn program(&self) -> Option<&str> {
        self.record.description.program.as_deref()
    }

    /// The job's working folder on the submit host. Null if unknown.
    async fn working_folder(&self) -> Option<&str> {
        self.record.description.working_folder.as_deref()
    }

    /// The job's Snakemake rule, Nextflow process or Parsl executor. Null for a job outside such a workflow.
    async fn workflow_step(&self) -> Option<&str> {
        self.record.description.workflow.as_ref()?.step.as_deref()
    }

    /// The ids of the Slurm jobs and arrays that the job waits or waited for.
    async fn depends_on(&self) -> &[String] {
        &self.record.dependencies
    }

    /// The error that the attempt wrote to its files. Null if no agent has forwarded it, or if the caller is not the job's
    /// owner, support or a site's admin.
    #[graphql(complexity = "20 + child_complexity")]
    async fn error(&self, context: &Context<'_>) -> Result<Option<JobError>> {
        Ok(errors::text_of(request(context), &self.record).await?.map(JobError::from))
    }

    /// A number that the errors of one bug share. Null if no agent has forwarded the attempt's error.
    async fn error_template(&self) -> Option<u32> {
        Some(self.record.error.as_ref()?.template)
    }

    /// Why this attempt failed, was held, waits or wasted resources.
    #[graphql(complexity = "8 * SEARCH_COST + child_complexity")]
    async fn why(
        &self,
        context: &Context<'_>,
        #[graphql(default, desc = "The errors that the caller has found by reading the jobs' files itself.")]
        errors: Vec<ErrorGroup>,
    ) -> Result<Why> {
        Ok(Why::new(
            request(context),
            why::of_attempt(request(context), &self.record, None, &caller_errors(errors)).await?,
        ))
    }

    /// The job's values for the attributes that the site has added to its agent's allow-list.
    async fn attributes(&self) -> Vec<Attribute> {
        self.record.description.extra.iter().cloned().map(|(name, value)| Attribute { name, value }).collect()
    }
}

page_type!(AttemptPage, AttemptNode, Attempt);
page_type!(HoldPage, HoldRecord, Attempt);
