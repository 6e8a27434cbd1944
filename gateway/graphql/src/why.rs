//! Why jobs failed, are held or wait.

use async_graphql::{ComplexObject, Enum, SimpleObject};
use gridscope_schema::batch::MatchVerdict;
use gridscope_service::diagnosis::why;
use gridscope_service::query::QueryContext;

use crate::advice::{Advice, Resource};
use crate::incidents::Incident;
use crate::logs::Log;
use crate::scalars::{Blame, Time, convert};

/// An explanation of why the jobs of a task, or a single job, failed, are held, wait or waste resources.
#[derive(SimpleObject)]
pub struct Why {
    /// The causes, ranked: first the faults that still stop a job, and last the causes of the kind `usage`. Otherwise the
    /// cause with more attempts comes first. Empty if nothing is or was wrong.
    causes: Vec<Cause>,
    /// The incidents that any of the causes is part of. An incident means that other people have the same problem.
    incidents: Vec<Incident>,
    /// The changes to the task's request that the causes' advice is based on, with their numbers.
    advice: Vec<Advice>,
    /// The causes' remedies as a POSIX shell script, to read and then run on the submit host.
    script: String,
}

impl Why {
    pub fn new(request: &QueryContext, why: why::Why) -> Why {
        Why {
            script: gridscope_insight::script(&why.causes),
            causes: convert(why.causes),
            incidents: Incident::all(request, why.incidents),
            advice: convert(why.suggestions),
        }
    }
}

/// How firm the verdict on a cause is.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_insight::verdict::Confidence", rename_items = "camelCase")]
pub enum Confidence {
    /// The scheduler, the job's wrapper or the program's own error says what the cause is.
    Recorded,
    /// Both control groups support the verdict: the task's other jobs, and other people's jobs.
    Clear,
    /// One control group supports the verdict, and the other is missing or small. The control groups are the task's
    /// other jobs and other people's jobs.
    Likely,
    /// There is too little evidence for a verdict, and the blame is `unknown`.
    Thin,
}

/// An action that addresses a cause, with the lines to paste.
#[derive(SimpleObject)]
struct Remedy {
    /// What the action does, in plain words.
    text: String,
    /// The lines to paste into a submit file, a CRAB configuration, a batch script or a shell.
    lines: Vec<String>,
    /// Whether the commands are only in the diagnosis's `script`. `lines` then says how to get that script.
    scripted: bool,
    /// Whether the lines are commands that can be run as they are. False for settings, and for commands that help only
    /// after the owner has fixed or decided something.
    ready_to_run: bool,
}

impl From<gridscope_insight::Remedy> for Remedy {
    fn from(remedy: gridscope_insight::Remedy) -> Self {
        Remedy {
            scripted: remedy.needs_script(),
            ready_to_run: remedy.is_ready_to_run(),
            text: remedy.text,
            lines: remedy.lines,
        }
    }
}

/// The kind of event that a cause describes.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_insight::FindingKind", rename_items = "camelCase")]
pub enum CauseKind {
    /// The program failed.
    Failure,
    /// The job is or was held.
    Hold,
    /// The job was removed.
    Removal,
    /// The scheduler interrupted a run.
    Eviction,
    /// The job has not started.
    Waiting,
    /// The task's DAGMan job is held, or has stopped.
    Manager,
    /// The job ran, but used its resources badly or was slowed down.
    Usage,
}

/// One reason why some attempts failed, were held, were interrupted or wait. The texts and logs come from the latest
/// such attempt.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Cause {
    /// Whether the cause is a failure, a hold, a removal, an eviction, a wait, a problem with DAGMan, or poor use of resources.
    kind: CauseKind,
    /// Whose fault the cause is. If `evidence` is present, the blame is the verdict from that evidence. Otherwise the
    /// blame follows from the scheduler's code alone.
    blame: Blame,
    /// How firm the verdict in `blame` is. Null if there is no verdict, as for a wait, an eviction or anything that is
    /// not a fault.
    confidence: Option<Confidence>,
    /// The evidence for the verdict, in plain words. The counts cover the whole task, and counts of other people's jobs
    /// name no person. Null if there is no verdict.
    evidence: Option<String>,
    /// The actions that address the cause, with lines to paste.
    remedies: Vec<Remedy>,
    /// Whether something went wrong. False for a job that was held by hand or waits its turn, for example.
    fault: bool,
    /// The cause, in plain words.
    meaning: String,
    /// The error line that the jobs wrote to their files, with secrets removed. Null if no agent has forwarded it, or if
    /// the caller is not the jobs' owner, support or a site's admin.
    error: Option<String>,
    /// The place of `error` in the job's own source code, such as `fit.jl:88`. Null if unknown.
    error_location: Option<String>,
    /// A few lines of the file around `error`. Empty if `error` is null.
    error_excerpt: Vec<String>,
    /// The path of the file that has `error`. Null if unknown.
    error_file: Option<String>,
    /// What differs between the jobs' errors, such as "5 files, all under /eos/run3". Null if nothing differs.
    error_variation: Option<String>,
    /// A number that the errors of one bug share. Null if the cause has no error.
    error_template: Option<u32>,
    /// The wasted core-hours: idle resources if `kind` is `usage`, and otherwise lost runs. Null if unknown.
    wasted_core_hours: Option<f64>,
    /// The wasted GPU-hours: idle resources if `kind` is `usage`, and otherwise lost runs. Null if unknown.
    wasted_gpu_hours: Option<f64>,
    /// Sentences that give the numbers behind the cause.
    details: Vec<String>,
    /// What to do about the cause.
    advice: String,
    /// The exit code, the hold code or the eviction code. Null if the cause has no code.
    code: Option<i64>,
    /// The other value that the exit code may have had: before Slurm 25.11, `sacct` shows 137 as 9. Null if `code` is
    /// certain.
    alternative_code: Option<i64>,
    /// The subcode that HTCondor gave with a hold. Null if the cause has no subcode.
    subcode: Option<i64>,
    /// The number of the signal that killed the program. Null if no signal killed the program.
    signal: Option<i64>,
    /// The scheduler's own text on the cause. Null if the scheduler gave no reason.
    reason: Option<String>,
    /// The site where the affected attempts ran. Null unless all of them ran at the same known site.
    site: Option<String>,
    /// The machine on which the affected attempts ran. Null unless all of them ran on the same known machine.
    host: Option<String>,
    /// The number of affected attempts at each known site, with the largest number first.
    sites: Vec<SiteCount>,
    /// The number of attempts that the cause affected.
    attempts: u64,
    /// The number of jobs that the cause affected.
    jobs: u64,
    /// The number of affected jobs that have not got past the cause.
    current_jobs: u64,
    #[graphql(skip)]
    affected_jobs: Vec<JobName>,
    /// The time at which the cause first occurred. Null if unknown.
    earliest: Option<Time>,
    /// The time at which the cause last occurred. Null if unknown.
    latest: Option<Time>,
    /// The locations of the logs of the latest affected job.
    logs: Vec<Log>,
    /// How the pool's slots match the requirements of the waiting jobs. Null unless the jobs wait and an agent has
    /// matched them against the pool.
    matching: Option<Matching>,
}

#[ComplexObject]
impl Cause {
    /// The first jobs that the cause affected.
    async fn examples(
        &self,
        #[graphql(default = 10, desc = "The maximum number of jobs to list. At most 10,000 are available.")]
        first: usize,
    ) -> &[JobName] {
        &self.affected_jobs[..first.min(self.affected_jobs.len())]
    }
}

/// The number of attempts that a cause affected at one site.
#[derive(SimpleObject)]
struct SiteCount {
    /// The site's name.
    site: String,
    /// The number of affected attempts at the site.
    attempts: u64,
}

/// The names of a job within its task and at its scheduler.
#[derive(SimpleObject)]
struct JobName {
    /// The job's name within its task: the CRAB id, or else the DAG node, or else the scheduler id.
    job: String,
    /// The scheduler's id for the job, such as `12.0`.
    scheduler_id: String,
    /// The id by which the filter `workId` selects the job.
    work_id: String,
}

impl From<gridscope_insight::AffectedJob> for JobName {
    fn from(job: gridscope_insight::AffectedJob) -> Self {
        JobName { job: job.job, scheduler_id: job.scheduler_id, work_id: job.work_id }
    }
}

/// The result of matching a pending job's `Requirements` against the pool's slots. Each slot is matched as if it were
/// empty.
#[derive(SimpleObject)]
struct Matching {
    /// The time at which the slots were read.
    at: Time,
    /// The number of slots in the pool. A partitionable slot counts once.
    slots: u64,
    /// The number of slots that meet every clause of the job's `Requirements`.
    suitable: u64,
    /// The number of `suitable` slots whose own policy accepts the job.
    willing: u64,
    /// The number of `willing` slots that have room for the job now.
    free: u64,
    /// The clauses of the job's `Requirements`, which are the operands of the outermost `&&`.
    clauses: Vec<Clause>,
    /// The job's requests that are too large for every slot that otherwise matches.
    shortfalls: Vec<Shortfall>,
}

/// One operand of the outermost `&&` in a job's `Requirements`.
#[derive(SimpleObject)]
struct Clause {
    /// The clause, as a ClassAd expression.
    text: String,
    /// The number of slots that meet the clause.
    slots: u64,
}

/// A resource request that is too large for every slot that otherwise matches.
#[derive(SimpleObject)]
struct Shortfall {
    /// The requested resource, which sets the unit of `requested` and `largest`.
    resource: Resource,
    /// The requested amount, in cores, GPUs or bytes.
    requested: f64,
    /// The largest request that would match, in cores, GPUs or bytes.
    largest: f64,
}

impl From<MatchVerdict> for Matching {
    fn from(MatchVerdict { at, slots, suitable, willing, free, clauses, shortfalls, .. }: MatchVerdict) -> Self {
        let clauses = clauses.into_iter().map(|clause| Clause { text: clause.text, slots: clause.slots }).collect();
        let shortfalls = shortfalls
            .into_iter()
            .map(|shortfall| Shortfall {
                resource: shortfall.resource.into(),
                requested: shortfall.requested as f64,
                largest: shortfall.largest as f64,
            })
            .collect();
        Matching { at: Time(at), slots, suitable, willing, free, clauses, shortfalls }
    }
}

impl From<gridscope_insight::Cause> for Cause {
    fn from(cause: gridscope_insight::Cause) -> Self {
        let site = cause.site().map(str::to_owned);
        let host = cause.host().map(str::to_owned);
        let mut sites: Vec<_> = cause
            .attempts_by_site
            .into_iter()
            .filter_map(|(site, attempts)| Some(SiteCount { site: site?, attempts }))
            .collect();
        sites.sort_by_key(|count| std::cmp::Reverse(count.attempts));
        let example = cause.example;
        let text = cause.error.as_ref().and_then(|error| error.text.clone());
        Cause {
            kind: example.kind.into(),
            blame: example.blame.into(),
            fault: example.is_fault,
            meaning: example.meaning,
            error: text.as_ref().map(|text| text.line.clone()),
            error_location: text.as_ref().and_then(|text| text.location.clone()),
            error_file: text.as_ref().map(|text| text.file.clone()).filter(|file| !file.is_empty()),
            error_excerpt: text.map(|text| text.excerpt).unwrap_or_default(),
            error_template: cause.error.as_ref().map(|error| error.template),
            error_variation: cause.error.and_then(|error| error.variation),
            wasted_core_hours: cause.wasted.map(|hours| hours.cores),
            wasted_gpu_hours: cause.wasted.map(|hours| hours.gpus),
            details: example.details,
            advice: example.advice,
            code: example.code,
            alternative_code: example.alternative_code,
            subcode: example.subcode,
            signal: example.signal,
            reason: example.reason,
            site,
            host,
            sites,
            attempts: cause.attempts,
            jobs: cause.jobs,
            current_jobs: cause.current_jobs,
            affected_jobs: convert(cause.affected_jobs),
            confidence: cause.verdict.as_ref().map(|verdict| verdict.confidence.into()),
            evidence: cause.verdict.map(|verdict| verdict.evidence),
            remedies: convert(cause.remedies),
            earliest: cause.since.map(Time),
            latest: example.at.map(Time),
            logs: cause.attempt.description.logs.iter().map(Log::from).collect(),
            matching: example.match_verdict.map(Matching::from),
        }
    }
}
