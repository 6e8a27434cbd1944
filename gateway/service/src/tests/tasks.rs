//! Listing and finding tasks.

use gridscope_schema::attempt::State;

use super::support::{HOUR, Job, START, TestGateway, refusal};
use crate::jobs::JobFilter;
use crate::jobs::paging::Paging;
use crate::query::QueryContext;
use crate::tasks::{self, TaskListRequest, TaskOrder};

/// Returns one job for each name. A later name is submitted later.
fn tasks_named(names: &[&str]) -> Vec<Job> {
    let job = |(cluster, name): (u32, &&str)| Job {
        task: name.to_string(),
        start: START + i64::from(cluster) * HOUR,
        ..Job::new(cluster)
    };
    (1..).zip(names).map(job).collect()
}

async fn find(context: &QueryContext, name: &str) -> crate::Result<Option<String>> {
    Ok(tasks::find(context, name, &JobFilter::default()).await?.map(|task| task.name))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_is_found_by_its_name_then_a_cluster_then_a_prefix_then_any_part() {
    let context = TestGateway::with(&tasks_named(&["fit", "fit-muons", "skim-jets", "57"])).await.as_admin().await;
    for (given, found) in [("fit", "fit"), ("3", "skim-jets"), ("fit-", "fit-muons"), ("jets", "skim-jets")] {
        assert_eq!(find(&context, given).await, Ok(Some(found.into())), "{given}");
    }
    for given in ["", "5", "absent"] {
        assert_eq!(find(&context, given).await, Ok(None), "{given}");
    }
    let ambiguous = refusal(find(&context, "fi").await);
    assert!(ambiguous.starts_with("2 tasks match \"fi\"") && ambiguous.contains("fit-muons"), "{ambiguous}");
}

#[tokio::test(flavor = "multi_thread")]
async fn another_persons_task_is_neither_found_nor_makes_a_name_ambiguous() {
    let gateway = TestGateway::with(&[Job::new(1), Job { user: "bob".into(), ..Job::new(2) }]).await;
    assert!(find(&gateway.as_admin().await, "fit").await.is_err());
    assert_eq!(find(&gateway.as_user("bob").await, "fit").await, Ok(Some("fit".into())));
    assert_eq!(find(&gateway.as_user("carol").await, "fit").await, Ok(None));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pages_of_a_list_hold_each_task_once_in_order() {
    let context = TestGateway::with(&tasks_named(&["c", "a", "e", "b", "d"])).await.as_admin().await;
    for (order, expected) in
        [(TaskOrder::Name, "abcde"), (TaskOrder::Submitted, "dbeac"), (TaskOrder::Updated, "dbeac")]
    {
        let mut names = String::new();
        let mut after = None;
        loop {
            let paging = Paging { first: 2, skip: 0, after };
            let request =
                TaskListRequest { filter: JobFilter::default(), only_own: false, only_others: false, order, paging };
            let page = tasks::list(&context, request).await.unwrap();
            assert_eq!(page.all_pages.count(&context, None).await.unwrap(), 5);
            assert_eq!(page.all_pages.count(&context, Some(3)).await.unwrap(), 3);
            names.extend(page.tasks.into_iter().map(|task| task.name));
            if !page.has_next_page {
                break;
            }
            after = page.end_cursor;
        }
        assert_eq!(names, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_counts_by_its_last_attempt() {
    let first = Job { exit_code: 8021, ..Job::new(1).crab(State::Retrying) };
    let second = Job { start: START + HOUR, ..Job::new(2).crab(State::Succeeded) };
    let context = TestGateway::with(&[second, first]).await.as_admin().await;
    let task = tasks::find(&context, "fit", &JobFilter::default()).await.unwrap().unwrap();
    assert_eq!((task.progress.state, task.progress.size), (State::Succeeded, 1));
    assert_eq!((task.jobs.get(State::Failed), task.attempts.get(State::Failed)), (0, 1));
}
