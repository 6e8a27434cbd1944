//! Deliveries, however often and by whichever origins they are made.

use std::sync::Arc;

use gridscope_schema::document::{Document, JobId};
use gridscope_store::embedded::Embedded;

use super::support::{Job, ORIGIN, TestGateway, delivery, refusal};
use crate::jobs::JobFilter;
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

#[tokio::test(flavor = "multi_thread")]
async fn the_demos_store_accepts_no_real_jobs() {
    let options = GatewayOptions { simulation: Some(serde_json::json!({})), ..GatewayOptions::default() };
    let gateway = Gateway::open(Arc::new(Embedded::in_memory().unwrap()), options).await;
    let result = gateway.ingest.deliver(delivery(ORIGIN, &[Job::new(1)])).await;
    assert!(refusal(result).contains("holds the demo's simulated jobs"));
}
