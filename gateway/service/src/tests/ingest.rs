//! Deliveries, however often and by whichever origins they are made.

use std::sync::Arc;

use gridscope_schema::batch::{Delivery, Import};
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::{TaskKind, UNKNOWN_USER};
use gridscope_store::embedded::Embedded;

use super::support::{HOUR, Job, ORIGIN, START, TestGateway, delivery, refusal};
use crate::jobs::JobFilter;
use crate::maintenance::withdrawals::withdraw_import;
use crate::{Gateway, GatewayOptions, usage};

async fn core_seconds(gateway: &TestGateway) -> i128 {
    let report = usage::report(&gateway.as_admin().await, &JobFilter::default(), &[], None).await.unwrap();
    report.total.total().core_seconds
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_delivery_counts_once() {
    let jobs = [Job::new(1), Job::new(2)];
    let gateway = TestGateway::with(&jobs).await;
    gateway.deliver(delivery(ORIGIN, &jobs)).await;
    assert_eq!(core_seconds(&gateway).await, 120);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_two_origins_report_counts_once() {
    let gateway = TestGateway::with(&[Job::new(1), Job::new(2)]).await;
    gateway.deliver(delivery("other", &[Job::new(2), Job::new(3)])).await;
    assert_eq!(core_seconds(&gateway).await, 180);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resend_completes_an_interrupted_handover() {
    let gateway = TestGateway::with(&[Job::new(1)]).await;
    let copy = || delivery("other", &[Job::new(1)]);
    gateway.deliver(copy()).await;

    // The first of a handover's two writes removes the mark from the document that gains the job.
    let id = JobId::new("other", &copy().batch.jobs[0].key);
    let unmark = |_, document: &mut Document| !std::mem::take(&mut document.duplicates).is_empty();
    gateway.0.store().edit(vec![id], Arc::new(unmark)).await.unwrap();
    gateway.0.ingest.refresh().await.unwrap();
    assert_eq!(core_seconds(&gateway).await, 120);

    gateway.deliver(copy()).await;
    assert_eq!(core_seconds(&gateway).await, 60);
}

/// Returns an import of one cluster. `is_from_event_log` marks its job as an event log's.
fn import_of_cluster(origin: &str, job: Job, is_from_event_log: bool) -> Delivery {
    let cluster = job.cluster;
    let id = if is_from_event_log { "log" } else { "ads" };
    let mut imported = delivery(origin, &[Job { kind: TaskKind::Cluster, task: format!("{id}:{cluster}"), ..job }]);
    imported.import = Some(Import { id: id.into(), label: id.into() });
    for submission in imported.batch.jobs[0].submissions.values_mut() {
        let description = &mut submission.description.as_mut().unwrap().value;
        description.root_cluster = Some(cluster.into());
        if is_from_event_log {
            description.mark_as_from_event_log();
        }
    }
    imported
}

/// Returns an event log's copy of `Job::new(1)`. It ran for 50 seconds, and its times are `shift` seconds later.
fn event_log(origin: &str, shift: i64) -> Delivery {
    let job = Job { user: UNKNOWN_USER.into(), start: START + shift, wall_seconds: 50, ..Job::new(1) };
    import_of_cluster(origin, job, true)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_with_an_ad_and_an_event_log_counts_once_by_its_ad() {
    for (origin, shift) in [(ORIGIN, 3), ("other", 2 - 6 * HOUR)] {
        let ad = import_of_cluster(ORIGIN, Job::new(1), false);
        let log = event_log(origin, shift);
        for deliveries in [[&ad, &log, &ad], [&log, &ad, &log]] {
            let gateway = TestGateway::with(&[]).await;
            for next in deliveries {
                gateway.deliver(next.clone()).await;
            }
            assert_eq!(core_seconds(&gateway).await, 60, "{origin}");

            // The later submit event is no reuse of the cluster id.
            let ids = vec![JobId::new(ORIGIN, &ad.batch.jobs[0].key), JobId::new(origin, &log.batch.jobs[0].key)];
            let documents = gateway.0.store().documents(ids).await.unwrap();
            assert_eq!(documents.len(), 2);
            for document in &documents {
                assert!(document.submissions().entries().iter().all(|(_, submission)| submission.generation.is_none()));
            }
            assert_eq!(gateway.0.ingest.duplicates.resolve(documents).await.unwrap(), 0);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_log_counts_again_once_the_ad_is_withdrawn() {
    let gateway = TestGateway::with(&[]).await;
    gateway.deliver(event_log(ORIGIN, 3)).await;
    gateway.deliver(import_of_cluster(ORIGIN, Job::new(1), false)).await;
    withdraw_import(&gateway.0, &gateway.as_admin().await, "ads").await.unwrap();
    gateway.0.ingest.refresh().await.unwrap();
    assert_eq!(core_seconds(&gateway).await, 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_log_of_a_later_job_with_the_same_id_counts_too() {
    let gateway = TestGateway::with(&[Job::new(1)]).await;
    gateway.deliver(event_log(ORIGIN, 72 * HOUR)).await;
    assert_eq!(core_seconds(&gateway).await, 110);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demos_store_accepts_no_real_jobs() {
    let options = GatewayOptions { simulation: Some(serde_json::json!({})), ..GatewayOptions::default() };
    let gateway = Gateway::open(Arc::new(Embedded::in_memory().unwrap()), options).await;
    let result = gateway.ingest.deliver(delivery(ORIGIN, &[Job::new(1)])).await;
    assert!(refusal(result).contains("holds the demo's simulated jobs"));
}
