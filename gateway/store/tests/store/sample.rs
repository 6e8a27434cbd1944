//! Made-up jobs, and the rows that a store should hold for them.

use std::collections::BTreeMap;

use fastrand::Rng;
use gridscope_schema::batch::{Batch, Capacity, Delivery, Import, ResourceAmounts};
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::*;
use gridscope_schema::field::Row;
use gridscope_schema::merge::{FieldGroup, Version, Versioned};

pub const START: i64 = 1_800_000_000;

fn versioned<T>(progress: i64, value: T) -> FieldGroup<T> {
    Some(Versioned { version: Version { progress: vec![progress], ..Version::default() }, value })
}

/// Returns a job whose random details depend only on `number`. It has ended if `wall_seconds` is given, or else runs.
pub fn job(number: u64, wall_seconds: Option<i64>) -> JobFacts {
    let mut random = Rng::with_seed(number);
    let user = ["alice", "bob", "carol"][random.usize(..3)];
    let task = format!("task{}", random.u8(..12));
    let start = START + random.i64(0..5000);
    let progress = i64::from(wall_seconds.is_some());
    let site =
        random.choice([Some("T1"), Some("T2_A"), Some("T2_B"), None]).unwrap().map(|name| Site::Named(name.into()));
    let exit = Exit::Code(random.choice([0, 0, 1, 8021]).unwrap());
    let cpu_millis = random.bool().then(|| random.i64(0..900_000));
    let run = Run {
        placement: versioned(progress, Placement { site, host: Some(format!("node{}", random.u8(..40))) }),
        request: versioned(
            progress,
            Resources { cpus: Some(random.u32(1..9)), gpus: Some(random.u32(0..2)), ..Resources::default() },
        ),
        usage: versioned(
            progress,
            RunUsage {
                launch: 1,
                executed: true,
                is_wall_time_final: true,
                wall_seconds,
                cpu_millis,
                ..RunUsage::default()
            },
        ),
        outcome: wall_seconds
            .and_then(|_| versioned(progress, RunOutcome { exit: Some(exit), ..RunOutcome::default() })),
        ..Run::default()
    };
    let phase = if wall_seconds.is_some() { Phase::Completed } else { Phase::Running };
    let release = HoldRelease {
        cause: StopCause { code: Some(random.i64(1..4)), ..StopCause::default() },
        ended_by: Some(start),
        is_exact: true,
    };
    let submission = Submission {
        generation: None,
        dependencies: None,
        failed_script: None,
        link: None,
        reported_logs: None,
        description: versioned(
            progress,
            Description { task: task.clone(), job: format!("{number}.0"), user: user.into(), ..Description::default() },
        ),
        status: versioned(
            progress,
            Status {
                phase,
                since: Some(start),
                launches: 1,
                reason: None,
                not_before: None,
                verdict: None,
                keyword: None,
                last_seen: None,
            },
        ),
        plan: None,
        runs: vec![(start, run)].into(),
        holds: Vec::from_iter(
            (random.u8(..4) == 0).then(|| (1, HoldFacts { onset: None, release: versioned(0, release) })),
        )
        .into(),
    };
    let key = SubmissionKey { submitted: START - 10, scheduler: "schedd".into(), scheduler_id: format!("{number}.0") };
    JobFacts {
        key: JobKey { owner: user.into(), task, job: number.to_string() },
        submissions: vec![(key, submission)].into(),
    }
}

/// Returns the job with its submission and its runs shifted by `seconds`.
pub fn shifted(job: JobFacts, seconds: i64) -> JobFacts {
    let (mut key, mut submission) = job.submissions.entries()[0].clone();
    key.submitted += seconds;
    if let Some(since) = &mut submission.status.as_mut().unwrap().value.since {
        *since += seconds;
    }
    submission.runs =
        Vec::from_iter(submission.runs.entries().iter().map(|(start, run)| (start + seconds, run.clone()))).into();
    JobFacts { submissions: vec![(key, submission)].into(), ..job }
}

/// Returns the job with a false start of 300 seconds, which begins `seconds` before the job's run.
pub fn with_false_start(job: JobFacts, seconds: i64) -> JobFacts {
    let (key, mut submission) = job.submissions.entries()[0].clone();
    let (start, mut run) = submission.runs.entries()[0].clone();
    let usage = RunUsage { launch: 1, is_wall_time_final: true, wall_seconds: Some(300), ..RunUsage::default() };
    let false_start = Run { usage: versioned(1, usage), outcome: None, ..run.clone() };
    run.usage.as_mut().unwrap().value.launch = 2;
    submission.status.as_mut().unwrap().value.launches = 2;
    submission.runs = vec![(start - seconds, false_start), (start, run)].into();
    JobFacts { submissions: vec![(key, submission)].into(), ..job }
}

pub fn capacity_sample(site: &str, at: i64, cpus: u64) -> Capacity {
    Capacity {
        site: Some(Site::Named(site.into())),
        at,
        total: ResourceAmounts { cpus, ..ResourceAmounts::default() },
        ..Capacity::default()
    }
}

/// Returns a delivery from the origin `lab`: from the import with this id, or else from an agent.
pub fn delivery(import: Option<&str>, jobs: impl IntoIterator<Item = JobFacts>) -> Delivery {
    let import = import.map(|id| Import { id: id.into(), label: id.into() });
    Delivery { origin: "lab".into(), import, batch: Batch { jobs: jobs.into_iter().collect(), ..Batch::default() } }
}

/// Returns the rows that a store should hold after an agent has delivered `jobs`.
pub fn rows(jobs: &[JobFacts]) -> Vec<Row> {
    let mut documents: BTreeMap<JobKey, Document> = BTreeMap::new();
    for job in jobs {
        documents.entry(job.key.clone()).or_default().add("lab", &None, job.clone());
    }
    documents.iter().flat_map(|(key, document)| derive::rows(JobId::new("lab", key), document)).collect()
}
