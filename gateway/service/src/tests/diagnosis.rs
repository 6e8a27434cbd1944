//! Whose fault a task's failures are.

use gridscope_insight::Cause;
use gridscope_schema::catalogue::Blame;

use super::support::{Job, TestGateway};
use crate::diagnosis::why;
use crate::jobs::JobFilter;
use crate::tasks;

/// Adds jobs that are spread over four machines.
fn add_jobs(jobs: &mut Vec<Job>, user: &str, site: &str, count: u32, exit_code: i64) {
    for _ in 0..count {
        let cluster = jobs.len() as u32 + 1;
        let host = format!("wn{}.{site}", cluster % 4);
        jobs.push(Job {
            user: user.into(),
            site: site.into(),
            host,
            exit_code,
            wall_seconds: 600,
            ..Job::new(cluster)
        });
    }
}

/// Returns the only cause of Alice's task, as she sees it.
async fn alices_cause(jobs: &[Job]) -> Cause {
    let context = TestGateway::with(jobs).await.as_user("alice").await;
    let task = tasks::find(&context, "fit", &JobFilter::default()).await.unwrap().unwrap();
    let mut causes = why::of_task(&context, &task.selection, &task.managers, &Default::default()).await.unwrap().causes;
    assert_eq!(causes.len(), 1);
    causes.remove(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_site_is_blamed_once_other_people_fail_there_too() {
    let mut jobs = Vec::new();
    add_jobs(&mut jobs, "alice", "north", 10, 1);
    add_jobs(&mut jobs, "alice", "south", 30, 0);
    assert_eq!(alices_cause(&jobs).await.verdict.unwrap().blame, Blame::Unknown);

    for user in ["bob", "carol", "dave"] {
        add_jobs(&mut jobs, user, "north", 8, 1);
        add_jobs(&mut jobs, user, "south", 20, 0);
    }
    let cause = alices_cause(&jobs).await;
    let verdict = cause.verdict.unwrap();
    assert_eq!((verdict.blame, cause.attempts), (Blame::Site, 10));
    assert!(verdict.evidence.contains("3 other users") && !verdict.evidence.contains("bob"), "{}", verdict.evidence);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_code_is_blamed_if_a_task_fails_where_others_succeed() {
    let mut jobs = Vec::new();
    for site in ["north", "south"] {
        add_jobs(&mut jobs, "alice", site, 20, 1);
        add_jobs(&mut jobs, "bob", site, 20, 0);
        add_jobs(&mut jobs, "carol", site, 20, 0);
    }
    let cause = alices_cause(&jobs).await;
    assert_eq!((cause.verdict.unwrap().blame, cause.jobs), (Blame::Code, 40));
}
