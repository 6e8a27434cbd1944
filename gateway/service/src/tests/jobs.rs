//! Filters, and the limits of anonymous queries.

use gridscope_schema::attempt::State;
use gridscope_store::group_type;
use gridscope_store::query::Filter;

use super::support::{HOUR, Job, START, TestGateway, refusal};
use crate::jobs::paging::{self, Paging};
use crate::jobs::{JobFilter, Retries};
use crate::query::QueryContext;

async fn count(context: &QueryContext, filter: JobFilter, retries: Retries) -> u64 {
    let paging = Paging { first: 1, skip: 0, after: None };
    paging::attempts(context, filter.attempts(retries), Vec::new(), paging).await.unwrap().total
}

#[tokio::test(flavor = "multi_thread")]
async fn an_earlier_failure_matches_only_among_all_retries() {
    let first = Job { exit_code: 8021, ..Job::new(1).crab(State::Retrying) };
    let second = Job { start: START + HOUR, ..Job::new(2).crab(State::Succeeded) };
    let context = TestGateway::with(&[first, second]).await.as_admin().await;
    let failed = JobFilter { exit_code: Some(vec![8021]), ..JobFilter::default() };
    assert_eq!(count(&context, failed.clone(), Retries::Last).await, 0);
    assert_eq!(count(&context, failed, Retries::All).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attempt_that_waits_for_its_retry_has_ended() {
    let context =
        TestGateway::with(&[Job { exit_code: 8021, ..Job::new(1).crab(State::Retrying) }]).await.as_admin().await;
    let ended_since =
        |since| JobFilter { ended_since: Some(since), state: Some(vec![State::Retrying]), ..JobFilter::default() };
    assert_eq!(count(&context, ended_since(START), Retries::All).await, 1);
    assert_eq!(count(&context, ended_since(START + HOUR), Retries::All).await, 0);
}

group_type! {
    struct BySite<'a> {
        by { site: &'a str = Site }
    }
}

group_type! {
    struct BySiteAndUser<'a> {
        by { site: &'a str = Site, user: &'a str = User }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn anonymous_queries_count_everyones_jobs_and_return_no_names() {
    let context = TestGateway::with(&[Job::new(1), Job::new(2)]).await.as_user("bob").await;
    let attempts = JobFilter::default().attempts(Retries::All);
    assert!(context.aggregate(BySite::query(attempts.clone())).await.unwrap().first().is_none());

    let sites = context.all_users().aggregate(BySite::query(attempts)).await.unwrap();
    assert_eq!(sites.first().map(|group| (group.site, group.count)), Some(("north", 2)));
    let by_user = context.all_users().aggregate(BySiteAndUser::query(Filter::EVERYTHING)).await;
    assert_eq!(refusal(by_user), "anonymous counts cannot be grouped by user");
}
