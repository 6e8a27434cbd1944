//! Counts of jobs by state, over time.

use gridscope_schema::attempt::State;

use super::support::{HOUR, Job, START, TestGateway};
use crate::jobs::JobFilter;
use crate::usage::timeline;

#[tokio::test(flavor = "multi_thread")]
async fn a_timeline_accounts_for_a_job_between_its_retries() {
    let first = Job { wall_seconds: 90, exit_code: 1, ..Job::new(1).crab(State::Retrying) };
    let second = Job { start: START + 390, queue_seconds: 100, wall_seconds: 50, ..Job::new(2).crab(State::Succeeded) };
    let context = TestGateway::with(&[first, second]).await.as_admin().await;

    let moments = timeline::of_jobs(&context, &JobFilter::default(), START - 5..START + 590).await.unwrap();
    let counts = moments.iter().map(|at| [at.pending, at.running, at.retrying, at.succeeded, at.failed]);
    let mut counts = Vec::from_iter(counts);
    counts.dedup();
    let pending = [1, 0, 0, 0, 0];
    let running = [0, 1, 0, 0, 0];
    assert_eq!(counts, [pending, running, [0, 0, 1, 0, 0], pending, running, [0, 0, 0, 1, 0]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeline_counts_only_the_jobs_that_the_caller_may_see() {
    let jobs =
        [Job { wall_seconds: HOUR, ..Job::new(1) }, Job { wall_seconds: HOUR, user: "bob".into(), ..Job::new(2) }];
    let gateway = TestGateway::with(&jobs).await;
    for (context, expected) in [(gateway.as_admin().await, 2), (gateway.as_user("bob").await, 1)] {
        let moments = timeline::of_jobs(&context, &JobFilter::default(), START..START + HOUR).await.unwrap();
        assert_eq!(moments.iter().map(|moment| moment.running).max(), Some(expected));
    }
}
