//! Made-up jobs, and the rows that a store should hold for them.

use std::collections::BTreeMap;

use fastrand::Rng;
use gridscope_schema::batch::{Amounts, Batch, Capacity, Delivery, Import};
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::*;
use gridscope_schema::field::Row;
use gridscope_schema::merge::{Group, Version, Versioned};

pub const START: i64 = 1_800_000_000;

fn group<T>(step: i64, value: T) -> Group<T> {
    Some(Versioned { version: Version { progress: vec![step], ..Version::default() }, value })
}

/// Job `number`, running or, with `wall_seconds`, ended.
pub fn job(number: u64, wall_seconds: Option<i64>) -> JobFacts {
    let mut random = Rng::with_seed(number);
    let (user, task) = (["alice", "bob", "carol"][random.usize(..3)], format!("task{}", random.u8(..12)));
    let (start, step) = (START + random.i64(0..5000), i64::from(wall_seconds.is_some()));
    let site =
        random.choice([Some("T1"), Some("T2_A"), Some("T2_B"), None]).unwrap().map(|name| Site::Named(name.into()));
    let exit = Exit::Code(random.choice([0, 0, 1, 8021]).unwrap());
    let cpu_millis = random.bool().then(|| random.i64(0..900_000));
    let run = Run {
        place: group(step, Place { site, host: Some(format!("node{}", random.u8(..40))) }),
        request: group(
            step,
            Resources { cpus: Some(random.u32(1..9)), gpus: Some(random.u32(0..2)), ..Resources::default() },
        ),
        usage: group(
            step,
            Usage { launch: 1, executed: true, booked: true, wall_seconds, cpu_millis, ..Usage::default() },
        ),
        outcome: wall_seconds.and_then(|_| group(step, Outcome { exit: Some(exit), ..Outcome::default() })),
        ..Run::default()
    };
    let phase = if wall_seconds.is_some() { Phase::Completed } else { Phase::Running };
    let release =
        Release { cause: Cause { code: Some(random.i64(1..4)), ..Cause::default() }, by: Some(start), exact: true };
    let submission = Submission {
        generation: None,
        description: group(
            step,
            Description { task: task.clone(), job: format!("{number}.0"), user: user.into(), ..Description::default() },
        ),
        status: group(
            step,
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
            (random.u8(..4) == 0).then(|| (1, HoldFacts { onset: None, release: group(0, release) })),
        )
        .into(),
    };
    let key = SubmissionKey { submitted: START - 10, scheduler: "schedd".into(), scheduler_id: format!("{number}.0") };
    JobFacts {
        key: JobKey { owner: user.into(), task, job: number.to_string() },
        submissions: vec![(key, submission)].into(),
    }
}

/// The job as if it had been submitted, and had run, this much later.
pub fn moved(job: JobFacts, seconds: i64) -> JobFacts {
    let (mut key, mut submission) = job.submissions.entries()[0].clone();
    key.submitted += seconds;
    submission.status.as_mut().unwrap().value.since.iter_mut().for_each(|since| *since += seconds);
    submission.runs =
        Vec::from_iter(submission.runs.entries().iter().map(|(start, run)| (start + seconds, run.clone()))).into();
    JobFacts { submissions: vec![(key, submission)].into(), ..job }
}

/// The job with a launch that never executed, for 300 seconds from this long before its run.
pub fn after_a_false_start(job: JobFacts, seconds: i64) -> JobFacts {
    let (key, mut submission) = job.submissions.entries()[0].clone();
    let (start, mut run) = submission.runs.entries()[0].clone();
    let usage = Usage { launch: 1, booked: true, wall_seconds: Some(300), ..Usage::default() };
    let false_start = Run { usage: group(1, usage), outcome: None, ..run.clone() };
    run.usage.as_mut().unwrap().value.launch = 2;
    submission.status.as_mut().unwrap().value.launches = 2;
    submission.runs = vec![(start - seconds, false_start), (start, run)].into();
    JobFacts { submissions: vec![(key, submission)].into(), ..job }
}

pub fn reading(site: &str, at: i64, cpus: u64) -> Capacity {
    Capacity {
        site: Some(Site::Named(site.into())),
        at,
        total: Amounts { cpus, ..Amounts::default() },
        ..Capacity::default()
    }
}

pub fn delivery(import: Option<&str>, jobs: impl IntoIterator<Item = JobFacts>) -> Delivery {
    let import = import.map(|id| Import { id: id.into(), label: id.into() });
    Delivery { origin: "lab".into(), import, batch: Batch { jobs: jobs.into_iter().collect(), ..Batch::default() } }
}

pub fn rows(jobs: &[JobFacts]) -> Vec<Row> {
    let mut documents: BTreeMap<JobKey, Document> = BTreeMap::new();
    jobs.iter().for_each(|job| documents.entry(job.key.clone()).or_default().add("lab", &None, job.clone()));
    documents.iter().flat_map(|(key, document)| derive::rows(JobId::new("lab", key), document)).collect()
}
