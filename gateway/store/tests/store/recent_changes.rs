//! The embedded engine appends changes, and folds them in later. No reader may notice, also not after a crash.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use fastrand::Rng;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_store::embedded::Embedded;
use gridscope_store::{ExportPart, JobStore, RecordStore, RecordTable, SeriesStore, Store, group_commit};
use tempfile::TempDir;

use crate::sample::{delivery, job};
use crate::suite::{all_rows, count};

/// What a store should hold.
#[derive(Default)]
struct Model {
    documents: BTreeMap<JobId, Document>,
    series: BTreeMap<String, Vec<u8>>,
    records: BTreeMap<String, String>,
}

fn key(random: &mut Rng) -> String {
    format!("{:02}", random.u8(..40))
}

impl Model {
    async fn change(&mut self, store: &Embedded, random: &mut Rng) {
        match random.u8(..10) {
            0..3 => {
                let import = random.choice([None, Some("late")]).unwrap();
                let mut jobs =
                    Vec::from_iter((0..5).map(|_| job(random.u64(..60), random.bool().then(|| random.i64(0..900)))));
                // Some documents are large enough to be compressed.
                if let Some((key, mut submission)) = jobs[0].submissions.entries().first().cloned() {
                    submission.description.as_mut().unwrap().value.dataset = Some("x".repeat(random.usize(..3000)));
                    jobs[0].submissions.add(key, submission);
                }
                for facts in &jobs {
                    let document = self.documents.entry(JobId::new("lab", &facts.key)).or_default();
                    document.add("lab", &import.map(String::from), facts.clone());
                }
                store.ingest(delivery(import, jobs)).await.unwrap();
            }
            3 => {
                let provenance = Some("late".to_owned());
                self.documents.values_mut().for_each(|document| _ = document.withdraw(&provenance));
                store.withdraw("lab", &provenance).await.unwrap();
            }
            4..7 => {
                let (key, length) = (key(random), random.choice([0, 0, 10, 20, 40_000]).unwrap());
                let value = (length > 0).then(|| vec![random.u8(..); length]);
                self.series.remove(&key);
                self.series.extend(value.clone().map(|value| (key.clone(), value)));
                store.change_series(vec![key], Arc::new(move |_, _| Ok(value.clone()))).await.unwrap();
            }
            7 => {
                let (key, json) = (key(random), random.bool().then(|| random.u8(..).to_string()));
                self.records.remove(&key);
                self.records.extend(json.clone().map(|json| (key.clone(), json)));
                store.put(RecordTable::Notices, &key, json).await.unwrap();
            }
            // A write that fails halfway leaves nothing.
            8 => {
                let fail_last = |key: &str, _: Option<&[u8]>| match key {
                    "last" => Err(gridscope_store::StoreError::Refused("no".into())),
                    _ => Ok(Some(vec![1])),
                };
                store.change_series(vec![key(random), "last".into()], Arc::new(fail_last)).await.unwrap_err();
            }
            _ => store.fold_changes().await.unwrap(),
        }
    }

    async fn compare(&self, store: &Embedded, random: &mut Rng) {
        let stored = store.documents_by_id(self.documents.keys().copied().collect()).await.unwrap();
        assert_eq!(BTreeMap::from_iter(stored), self.documents);
        let mut exported = self.documents.clone();
        exported.retain(|_, document| *document != Document::default());
        assert_eq!(store.export(ExportPart::Jobs, None).await.unwrap().documents, Vec::from_iter(exported));

        let (start, limit) = (key(random), random.usize(1..30));
        let expected = self.series.range(start.clone()..).take(limit).map(|(key, value)| (key.clone(), value.clone()));
        assert_eq!(store.series_within(start.clone().."z".into(), limit).await.unwrap(), Vec::from_iter(expected));
        assert_eq!(store.series_at(vec![start.clone()]).await.unwrap(), [self.series.get(&start).cloned()]);
        assert_eq!(store.list(RecordTable::Notices).await.unwrap(), Vec::from_iter(self.records.clone()));
    }

    async fn compare_rows(&self, store: &Embedded) {
        store.refresh().await.unwrap();
        let mut expected = Vec::from_iter(self.documents.iter().flat_map(|(id, document)| derive::rows(*id, document)));
        let mut found = all_rows(store).await;
        expected.sort_by_key(|row| row.id());
        found.sort_by_key(|row| row.id());
        assert_eq!(found, expected);
    }
}

/// Copies the database of an open store, as a crash would leave it. The copy has no index.
fn crashed_copy(folder: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    for name in ["store.sqlite", "store.sqlite-wal"] {
        fs::copy(folder.path().join(name), copy.path().join(name)).unwrap();
    }
    copy
}

#[tokio::test]
async fn reads_see_every_change_through_folds_crashes_and_restarts() {
    let seed = std::env::var("GRIDSCOPE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut model, mut random) = (Model::default(), Rng::with_seed(seed));
    let mut folder = TempDir::new().unwrap();
    for round in 0..8 {
        let store = Embedded::open(folder.path()).unwrap();
        for _ in 0..60 {
            model.change(&store, &mut random).await;
            // A reader that has been idle has several turns to catch up on.
            if random.u8(..if round % 2 == 0 { 2 } else { 25 }) == 0 {
                model.compare(&store, &mut random).await;
            }
        }
        model.compare(&store, &mut random).await;
        model.compare_rows(&store).await;
        let copy = (round % 3 != 2).then(|| crashed_copy(&folder));
        drop(store);
        folder = copy.unwrap_or(folder);
    }
}

#[tokio::test]
async fn jobs_that_change_during_a_rebuild_are_indexed_once() {
    let folder = TempDir::new().unwrap();
    let store = Embedded::open(folder.path()).unwrap();
    store.ingest(delivery(None, (0..12_000).map(|number| job(number, None)))).await.unwrap();
    store.ingest(delivery(None, (0..12_000).step_by(3).map(|number| job(number, Some(60))))).await.unwrap();
    let copy = crashed_copy(&folder);
    let store = Embedded::open(copy.path()).unwrap();
    for first in 0..10 {
        store.ingest(delivery(None, (first..12_010).step_by(500).map(|number| job(number, Some(90))))).await.unwrap();
        store.fold_changes().await.unwrap();
    }
    store.refresh().await.unwrap();
    assert_eq!(count(&store).await, 12_010);
}

#[tokio::test]
async fn an_erasure_leaves_no_earlier_version_in_the_file() {
    let folder = TempDir::new().unwrap();
    let store = Embedded::open(folder.path()).unwrap();
    let files_have_name = || {
        let bytes =
            ["store.sqlite", "store.sqlite-wal"].map(|name| fs::read(folder.path().join(name)).unwrap()).concat();
        bytes.windows(8).any(|window| window == b"singular")
    };
    store.put(RecordTable::Notices, "a", Some("singular".into())).await.unwrap();
    store.put(RecordTable::Notices, "a", None).await.unwrap();
    assert!(files_have_name());
    store.scrub().await.unwrap();
    assert!(!files_have_name());
}

#[tokio::test(flavor = "multi_thread")]
async fn many_small_writes_share_their_commits() {
    let folder = TempDir::new().unwrap();
    let store = Arc::new(Embedded::open(folder.path()).unwrap());
    let put = async |store: Arc<Embedded>, number: u32| {
        let key = format!("{number:04}");
        group_commit::allow_if(true, store.put(RecordTable::Notices, &key, Some("{}".into()))).await.unwrap();
    };
    let log_bytes = || folder.path().join("store.sqlite-wal").metadata().unwrap().len();
    let at_start = log_bytes();
    for number in 0..199 {
        put(store.clone(), number).await;
    }
    let one_by_one = log_bytes() - at_start;
    futures_util::future::join_all((199..1000).map(|number| put(store.clone(), number))).await;
    assert!(log_bytes() - at_start - one_by_one < one_by_one / 4);
    let crashed = crashed_copy(&folder);
    assert_eq!(Embedded::open(crashed.path()).unwrap().list(RecordTable::Notices).await.unwrap().len(), 1000);
}
