//! Tags and notes: who sees and removes them, and how a store of 0.1.0 keeps them.

use std::sync::Arc;

use gridscope_schema::series::{key, keys_under, to_bytes};

use super::support::{Job, TestGateway, refusal};
use crate::annotations::remarks::{NewRemark, add, list, remove, tags};
use crate::jobs::{self, JobFilter};
use crate::remarks::{self, Remark};

/// Returns a gateway with one job of Alice's, and the job's id.
async fn gateway_with_a_job() -> (TestGateway, String) {
    let gateway = TestGateway::with(&[Job::new(1)]).await;
    let job_id = jobs::find(&gateway.as_admin().await, "1.0", &JobFilter::default()).await.unwrap().unwrap();
    (gateway, job_id)
}

fn tag(text: &str, is_shared: bool) -> NewRemark {
    NewRemark { is_tag: true, text: text.into(), is_shared }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_tag_is_seen_by_its_author_alone() {
    let (gateway, job_id) = gateway_with_a_job().await;
    let alice = gateway.as_user("alice").await;
    let admin = gateway.as_admin().await;
    add(&alice, &job_id, tag("mine", false)).await.unwrap();
    add(&alice, &job_id, tag(" ours ", true)).await.unwrap();

    assert_eq!(tags(&alice, &job_id).await.unwrap(), ["mine", "ours"]);
    assert_eq!(tags(&admin, &job_id).await.unwrap(), ["ours"]);
    let jobs_tagged_mine = remarks::tagged_jobs(admin.records(), "mine", &admin.identity.author()).await;
    assert_eq!(jobs_tagged_mine, Ok(Vec::new()));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_its_author_or_an_admin_removes_a_remark() {
    let (gateway, job_id) = gateway_with_a_job().await;
    let alice = gateway.as_user("alice").await;
    let admin = gateway.as_admin().await;
    let by_admin = add(&admin, &job_id, tag("checked", true)).await.unwrap();
    let by_alice = add(&alice, &job_id, tag("good", true)).await.unwrap();

    assert_eq!(refusal(remove(&alice, &job_id, &by_admin.id).await), "only its author or an admin may remove it");
    assert_eq!(remove(&admin, &job_id, &by_alice.id).await, Ok(true));
    assert_eq!(remove(&admin, &job_id, &by_alice.id).await, Ok(false));
    assert_eq!(list(&alice, &job_id).await.unwrap(), [by_admin]);
    assert_eq!(remarks::tagged_jobs(alice.records(), "good", &by_alice.author).await, Ok(Vec::new()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_the_caller_cannot_see_takes_no_remark() {
    let (gateway, job_id) = gateway_with_a_job().await;
    let result = add(&gateway.as_user("bob").await, &job_id, tag("mine", true)).await;
    assert!(refusal(result).starts_with("no job that you may see"));
}

#[tokio::test(flavor = "multi_thread")]
async fn remarks_move_out_of_the_series_table_once() {
    let (gateway, job_id) = gateway_with_a_job().await;
    let store = gateway.0.store();
    let remark = Remark {
        id: "1".into(),
        job: job_id.clone(),
        author: "alice".into(),
        at: 0,
        is_tag: true,
        text: "good".into(),
        is_shared: true,
        has_lasting_author: false,
    };
    // The second round is what an interrupted migration leaves: the remark is in both tables.
    for _ in 0..2 {
        let value = to_bytes(&vec![remark.clone()]);
        let keys = vec![key(&["remarks", &job_id]), key(&["tagged", "good", &job_id])];
        store.change_series(keys, Arc::new(move |_, _| Ok(Some(value.clone())))).await.unwrap();
        remarks::migrate_from_series(store).await.unwrap();

        assert_eq!(remarks::all(store).await.unwrap(), std::slice::from_ref(&remark));
        assert_eq!(remarks::tagged_jobs(store, "good", "bob").await.unwrap(), std::slice::from_ref(&job_id));
        for kind in ["remarks", "tagged"] {
            assert_eq!(store.series_within(keys_under(&[kind]), 10).await.unwrap(), []);
        }
    }
}
