//! Totals by group and by interval.

use gridscope_schema::field::Field;

use super::support::{DAY, HOUR, Job, START, TestGateway, refusal};
use crate::jobs::JobFilter;
use crate::usage::{self, Interval};

fn between(since: i64, until: i64) -> JobFilter {
    JobFilter { since: Some(since), until: Some(until), ..JobFilter::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_is_split_between_the_days_of_the_callers_time_zone() {
    // From 20:00 to 04:00 UTC. Zurich's midnight is at 22:00 UTC.
    let job = Job { start: START - 4 * HOUR, wall_seconds: 8 * HOUR, cpus: 2, ..Job::new(1) };
    let context = TestGateway::with(&[job]).await.as_admin().await;
    for (zone, core_hours) in [("UTC", [8, 8]), ("Europe/Zurich", [4, 12])] {
        let split = Some((Interval::Day, usage::time_zone(zone).unwrap()));
        let report = usage::report(&context, &JobFilter::default(), &[], split).await.unwrap();
        let by_day = Vec::from_iter(report.rows.iter().map(|row| row.usage.total().core_seconds / 3600));
        assert_eq!(by_day, core_hours, "{zone}");
        assert_eq!(report.total.total().core_seconds, 16 * 3600);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn waste_is_the_time_of_failed_attempts_and_idle_time_is_that_of_succeeded_ones() {
    let succeeded = Job { wall_seconds: HOUR, cpus: 4, cpu_seconds: Some(HOUR), ..Job::new(1) };
    let failed = Job { wall_seconds: HOUR, exit_code: 1, cpu_seconds: Some(10), ..Job::new(2) };
    let context = TestGateway::with(&[succeeded, failed]).await.as_admin().await;
    let total = usage::report(&context, &JobFilter::default(), &[], None).await.unwrap().total;
    assert_eq!(total.wasted_core_seconds(), 3600);
    assert_eq!(total.wasted_share(), Some(0.2));
    assert_eq!(total.idle_core_seconds(), Some(3.0 * 3600.0));
    assert_eq!(total.cpu_seconds(), Some(3610.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn cpu_time_that_no_job_reports_is_unknown() {
    let context = TestGateway::with(&[Job::new(1)]).await.as_admin().await;
    let total = usage::report(&context, &JobFilter::default(), &[], None).await.unwrap().total;
    assert_eq!((total.total().core_seconds, total.cpu_seconds(), total.idle_core_seconds()), (60, None, None));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manager_sees_everyones_totals_but_no_single_task() {
    let gateway = TestGateway::with(&[Job::new(1), Job { user: "bob".into(), wall_seconds: 100, ..Job::new(2) }]).await;
    let manager = gateway.as_manager().await;
    let everything = JobFilter::default();

    let report = usage::report(&manager, &everything, &[Field::User], None).await.unwrap();
    assert_eq!(Vec::from_iter(report.rows.iter().map(|row| row.key.user.as_deref())), [Some("bob"), Some("alice")]);
    assert_eq!(report.active_users(&manager).await, Ok(2));

    let one_task = JobFilter { task: Some(vec!["fit".into()]), ..JobFilter::default() };
    assert!(refusal(usage::report(&manager, &one_task, &[], None).await).starts_with("the role manager sees"));
    assert!(refusal(usage::report(&manager, &everything, &[Field::Task], None).await).starts_with("the role manager"));

    let own = usage::report(&gateway.as_user("alice").await, &everything, &[], None).await.unwrap();
    assert_eq!(own.total.total().core_seconds, 60);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reversed_range_and_too_many_intervals_are_refused() {
    let context = TestGateway::with(&[Job::new(1)]).await.as_admin().await;
    let reversed = usage::report(&context, &between(START + 1, START), &[], None).await;
    assert_eq!(refusal(reversed), "`since` is after `until`");

    let by_minute = Some((Interval::Minute, usage::time_zone("UTC").unwrap()));
    let too_fine = usage::report(&context, &between(START, START + 30 * DAY), &[], by_minute).await;
    assert!(refusal(too_fine).contains("intervals"));
}
