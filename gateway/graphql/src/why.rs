//! Why jobs failed, are held or wait.

use async_graphql::{ComplexObject, Enum, SimpleObject};
use gridscope_schema::batch::MatchVerdict;
use gridscope_service::diagnosis::why;
use gridscope_service::query::QueryContext;

use crate::advice::Resource;
use crate::attempt::Log;
use crate::incidents::Incident;
use crate::scalars::{Blame, Time, convert};

/// What has gone wrong, or keeps jobs waiting.
#[derive(SimpleObject)]
pub struct Why {
    /// For a task, the cause with the most attempts comes first. Empty if nothing is or was wrong.
    causes: Vec<Cause>,
    /// The incidents that some of it is part of: other people have the same trouble.
    incidents: Vec<Incident>,
}

impl Why {
    pub fn new(request: &QueryContext, why: why::Why) -> Why {
        Why { causes: convert(why.causes), incidents: Incident::all(request, why.incidents) }
    }
}

/// How firm a verdict is.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_insight::verdict::Confidence", rename_items = "camelCase")]
pub enum Confidence {
    /// The scheduler, or the job's wrapper, has said what it did and why.
    Recorded,
    /// The task's other jobs and other people's agree.
    Clear,
    /// One of the two controls is missing or thin.
    Likely,
    /// The evidence is too thin, so the blame is `unknown`.
    Thin,
}

/// Something to do about a cause.
#[derive(SimpleObject)]
struct Remedy {
    /// What the lines are for.
    text: String,
    /// For a submit file, a CRAB configuration, a batch script or a shell.
    lines: Vec<String>,
}

/// What kind of thing happened.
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
    /// DAGMan itself is held, or has stopped.
    Manager,
}

/// One thing that happened to some attempts. Its words and logs are those of the latest.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Cause {
    /// What kind of thing.
    kind: CauseKind,
    /// Whose fault it is: the verdict where there is `evidence`, and otherwise by the scheduler's code.
    blame: Blame,
    /// How firm the verdict is. Null for a wait, an eviction, and what is no fault.
    confidence: Option<Confidence>,
    /// What the verdict rests on. Its counts are of the whole task, and of other people they name no one.
    evidence: Option<String>,
    /// Lines to paste.
    remedies: Vec<Remedy>,
    /// False where nothing went wrong, as when a job is held by hand or waits its turn.
    fault: bool,
    /// In plain words.
    meaning: String,
    /// Sentences with the figures behind it.
    details: Vec<String>,
    /// What to do.
    advice: String,
    /// The exit code, or the hold or eviction code.
    code: Option<i64>,
    /// What the exit code may really have been. Older Slurm releases record 137 as 9.
    alternative_code: Option<i64>,
    /// A hold's subcode.
    subcode: Option<i64>,
    /// The signal that the program died of.
    signal: Option<i64>,
    /// The scheduler's own words.
    reason: Option<String>,
    /// The site, if it all happened at one.
    site: Option<String>,
    /// The machine, if it all happened on one.
    host: Option<String>,
    /// The attempts at each known site, the most first.
    sites: Vec<SiteCount>,
    /// How many attempts it happened to.
    attempts: u64,
    /// How many jobs those belong to.
    jobs: u64,
    /// How many of those jobs have not got past it.
    current_jobs: u64,
    #[graphql(skip)]
    members: Vec<JobName>,
    /// When it first happened, if that is known.
    earliest: Option<Time>,
    /// When it last happened, if that is known.
    latest: Option<Time>,
    /// Where to read more.
    logs: Vec<Log>,
    /// For waiting jobs, how the pool's slots answer them.
    matching: Option<Matching>,
}

#[ComplexObject]
impl Cause {
    /// The first of the jobs, of at most 10,000.
    async fn examples(&self, #[graphql(default = 10)] first: usize) -> &[JobName] {
        &self.members[..first.min(self.members.len())]
    }
}

/// How often something happened at a site.
#[derive(SimpleObject)]
struct SiteCount {
    /// The site.
    site: String,
    /// The attempts there.
    attempts: u64,
}

/// Names a job within its task.
#[derive(SimpleObject)]
struct JobName {
    /// The CRAB id, else the DAG node, else the scheduler id.
    job: String,
    /// Such as `12.0`.
    scheduler_id: String,
}

/// A job's `Requirements` against the pool's slots, each taken as if empty.
#[derive(SimpleObject)]
struct Matching {
    /// When the slots were read.
    at: Time,
    /// All the slots. A partitionable slot counts once.
    slots: u64,
    /// Those that meet every clause.
    suitable: u64,
    /// Those of them whose own policy accepts the job.
    willing: u64,
    /// Those of them that have room now.
    free: u64,
    /// The operands of the outermost `&&`.
    clauses: Vec<Clause>,
    /// The requests that are too large.
    shortfalls: Vec<Shortfall>,
}

/// One part of a job's `Requirements`.
#[derive(SimpleObject)]
struct Clause {
    /// As a ClassAd expression.
    text: String,
    /// How many slots meet it.
    slots: u64,
}

/// A request that is larger than any otherwise matching slot.
#[derive(SimpleObject)]
struct Shortfall {
    /// What is asked for.
    resource: Resource,
    /// How much.
    requested: f64,
    /// The largest request that would match.
    largest: f64,
}

impl From<MatchVerdict> for Matching {
    fn from(MatchVerdict { at, slots, suitable, willing, free, clauses, shortfalls }: MatchVerdict) -> Self {
        let clauses = clauses.into_iter().map(|clause| Clause { text: clause.text, slots: clause.slots }).collect();
        let shortfalls = shortfalls
            .into_iter()
            .map(|gap| Shortfall {
                resource: gap.resource.into(),
                requested: gap.requested as f64,
                largest: gap.largest as f64,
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
        Cause {
            kind: example.kind.into(),
            blame: example.blame.into(),
            fault: example.is_fault,
            meaning: example.meaning,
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
            members: cause
                .affected_jobs
                .into_iter()
                .map(|member| JobName { job: member.job, scheduler_id: member.scheduler_id })
                .collect(),
            confidence: cause.verdict.as_ref().map(|verdict| verdict.confidence.into()),
            evidence: cause.verdict.map(|verdict| verdict.evidence),
            remedies: cause.remedies.into_iter().map(|step| Remedy { text: step.text, lines: step.lines }).collect(),
            earliest: cause.since.map(Time),
            latest: example.at.map(Time),
            logs: cause.logs.iter().map(Log::from).collect(),
            matching: example.match_verdict.map(Matching::from),
        }
    }
}
