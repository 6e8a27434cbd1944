//! The cluster engine, on the OpenSearch node at `GRIDSCOPE_TEST_CLUSTER`.

use std::process::Command;

use futures_util::future::join_all;
use gridscope_schema::batch::Heartbeat;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::{HOUR, start_of_hour};
use gridscope_store::embedded::Embedded;
use gridscope_store::indexes::{Index, hourly};
use gridscope_store::query::*;
use gridscope_store::scope::Scope;
use gridscope_store::{JobQueries, JobStore, RecordStore, RecordTable, SeriesStore, migration};
use gridscope_store_opensearch::{Cluster, Settings};
use serde_json::{Value, json};

use crate::sample::{START, capacity_sample, delivery, job, rows, shifted};
use crate::suite::{all_rows, count};
use crate::summaries::MIN_BLOCK_ROWS;

/// A random index prefix for one test. Dropping it deletes the prefix's indexes and templates.
struct Scratch {
    url: String,
    prefix: String,
}

impl Scratch {
    fn new() -> Scratch {
        Scratch {
            url: std::env::var("GRIDSCOPE_TEST_CLUSTER").unwrap(),
            prefix: format!("t{:016x}", fastrand::u64(..)),
        }
    }

    async fn try_open(&self) -> gridscope_store::Result<Cluster> {
        let address = format!("{}?prefix={}", self.url, self.prefix).parse().unwrap();
        // Totals by group must be right with several shards.
        Cluster::open(&address, &Settings { shards: 3.try_into().ok(), ..Settings::default() }, true).await
    }

    async fn open(&self) -> Cluster {
        self.try_open().await.unwrap()
    }

    /// Sends a request directly to the cluster. `PREFIX` in the path stands for the prefix.
    fn request(&self, method: &str, path: &str, body: Value) -> Value {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "-X", method, "-H", "content-type: application/json"]);
        if !body.is_null() {
            curl.arg("-d").arg(body.to_string());
        }
        let output = curl.arg(format!("{}/{}", self.url, path.replace("PREFIX", &self.prefix))).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    fn documents(&self, index: Index) -> Vec<String> {
        let response = self.request("POST", &format!("PREFIX-{}/_search", index.suffix()), json!({ "size": 10_000 }));
        sorted(response["hits"]["hits"].as_array().unwrap().iter().map(|hit| hit["_source"].clone()))
    }

    fn set_versions(&self, versions: Value) {
        let script =
            json!({ "source": "ctx._source.kept.value = params.value", "params": { "value": versions.to_string() } });
        self.request("POST", "PREFIX-state/_refresh", Value::Null);
        let update = json!({ "query": { "term": { "key": "versions" } }, "script": script });
        assert_eq!(self.request("POST", "PREFIX-state/_update_by_query", update)["updated"], 1);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.request("DELETE", "PREFIX-v*", Value::Null);
        self.request("DELETE", "_index_template/PREFIX-v*", Value::Null);
    }
}

fn sorted(documents: impl Iterator<Item = Value>) -> Vec<String> {
    let text = |mut document: Value| {
        document.sort_all_objects();
        document.to_string()
    };
    let mut all: Vec<String> = documents.map(text).collect();
    all.sort();
    all
}

async fn open() -> (Scratch, Cluster) {
    let scratch = Scratch::new();
    let store = scratch.open().await.with_min_block_rows(MIN_BLOCK_ROWS);
    (scratch, store)
}

crate::store_suite!(
    #[ignore = "needs OpenSearch: run tests/run --all"]
    open().await
);

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn gateways_that_start_together_and_merge_the_same_jobs_lose_nothing() {
    let scratch = Scratch::new();
    let stores = join_all((0..4).map(|_| scratch.open())).await;
    // Each gateway gets different submissions of the same jobs. Each submission moves the later rows to another month.
    let facts = |submission: i64| (0..60).map(move |n| shifted(job(n, Some(60)), -(submission + 3) * 40 * 86_400));
    let feed = async |(store, first): (&Cluster, i64)| {
        for submission in [first, first + 4, first + 8] {
            store.ingest(delivery(None, facts(submission))).await.unwrap();
        }
    };
    join_all(stores.iter().zip(0..).map(feed)).await;
    let expected = rows(&(0..12).flat_map(facts).collect::<Vec<_>>());
    stores[0].refresh().await.unwrap();
    let found = all_rows(&stores[0]).await;
    assert!(found.len() == expected.len() && expected.iter().all(|row| found.contains(row)));
    let counts = [Index::Jobs, Index::Attempts].map(|index| scratch.documents(index).len());
    assert_eq!(counts, [60, 60 * 12]);

    stores[0].put(RecordTable::Sessions, "link", Some("1".into())).await.unwrap();
    let taken = join_all(stores.iter().map(|store| store.swap(RecordTable::Sessions, "link", Some("1"), None))).await;
    assert_eq!(taken.into_iter().filter(|taken| *taken.as_ref().unwrap()).count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn a_result_of_several_pages_counts_each_attempt_once_while_attempts_end() {
    const JOBS: u64 = 10_400;
    let (_scratch, store) = open().await;
    store.ingest(delivery(None, (0..JOBS).map(|n| job(n, None)))).await.unwrap();
    store.refresh().await.unwrap();
    // An attempt that fails moves to the first page, and one that succeeds to the last.
    let end_jobs = async {
        for first in (0..JOBS).step_by(20) {
            store.ingest(delivery(None, (first..first + 20).map(|n| job(n, Some(60))))).await.unwrap();
            store.refresh().await.unwrap();
        }
    };
    let count_attempts = async {
        let request = Aggregation::new(Filter::in_table(Table::Attempts), &[Field::State, Field::Job], &[]);
        let mut running = Vec::new();
        while running.len() < 4 {
            let buckets = store.aggregate(&Scope::everything(), request.clone()).await.unwrap();
            assert_eq!(buckets.len() as u64, JOBS);
            running.push(buckets.iter().filter(|bucket| bucket.key[0] == Some("running".into())).count());
            running.dedup();
        }
    };
    tokio::select! {
        () = end_jobs => panic!("the jobs ended too early"),
        () = count_attempts => {}
    }
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn ten_thousand_custom_attributes_add_no_field_and_odd_dates_no_partition() {
    let (scratch, store) = open().await;
    let mappings = || scratch.request("GET", "PREFIX-v*/_mapping", Value::Null);
    let before = mappings();
    let with_attributes = |n: u64| {
        let mut entries =
            shifted(job(n, Some(60)), [-START, 1 << 32, 1 << 55][n as usize % 3]).submissions.entries().to_vec();
        entries[0].1.description.as_mut().unwrap().value.extra =
            (0..100).map(|m| (format!("Custom{n}_{m}"), "x".into())).collect();
        gridscope_schema::facts::JobFacts { submissions: entries.into(), ..job(n, None) }
    };
    store.ingest(delivery(None, (0..100).map(with_attributes))).await.unwrap();
    store.refresh().await.unwrap();
    store.run_maintenance().await.unwrap();
    let attempts = all_rows(&store).await.into_iter().filter(|row| row.table == Table::Attempts);
    assert_eq!(attempts.map(|row| row.attempt.description.extra.len()).sum::<usize>(), 10_000);
    assert_eq!(mappings(), before);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn the_hourly_indexes_follow_late_ends_watermarks_and_withdrawals() {
    let (scratch, store) = open().await;
    let start = start_of_hour(jiff::Timestamp::now().as_second()) - 100 * HOUR;
    let check = async |min_rows: usize| {
        store.run_maintenance().await.unwrap();
        store.refresh().await.unwrap();
        let request = hourly::usage_request(
            Filter::EVERYTHING,
            start..start + 100 * HOUR,
            store.snapshot().await.unwrap().watermarks(),
        );
        let usage = hourly::usage_rows(&request, &store.usage(&Scope::everything(), request.clone()).await.unwrap());
        let capacity = hourly::capacity_rows(&store.capacity(0..i64::MAX).await.unwrap());
        assert!(usage.len() >= min_rows, "{}", usage.len());
        for (index, rows) in [(Index::Usage, usage), (Index::Capacity, capacity)] {
            assert_eq!(scratch.documents(index), sorted(rows.iter().map(|row| index.document(row).into())));
        }
    };
    let ingest = |import, jobs: std::ops::Range<u64>, wall, hours: Option<i64>| {
        let mut delivery = delivery(import, jobs.map(|n| shifted(job(n, wall), start - START + 10)));
        let heartbeat = |hours| Heartbeat {
            scheduler: "schedd".into(),
            as_of: Some(start + hours * HOUR + 5),
            ..Heartbeat::default()
        };
        delivery.batch.heartbeats.extend(hours.map(heartbeat));
        delivery.batch.capacity.extend(hours.map(|hours| capacity_sample("T1", start + hours * HOUR, 8)));
        store.ingest(delivery)
    };
    ingest(None, 0..30, None, None).await.unwrap();
    check(0).await;
    ingest(None, 0..0, None, Some(3)).await.unwrap();
    check(20).await;
    ingest(None, 0..0, None, Some(60)).await.unwrap();
    check(500).await;
    // Most jobs turn out to have ended long ago, so the hours since then lose their usage.
    ingest(None, 0..25, Some(600), None).await.unwrap();
    check(100).await;
    ingest(Some("old"), 100..130, Some(200_000), Some(70)).await.unwrap();
    check(500).await;
    store.withdraw("lab", &Some("old".into())).await.unwrap();
    check(100).await;
    assert_eq!(scratch.documents(Index::Capacity).len(), 2);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn older_rows_are_rewritten_and_a_newer_store_is_left_alone() {
    let (scratch, store) = open().await;
    store.ingest(delivery(None, (0..50).map(|n| job(n, Some(60))))).await.unwrap();
    store.close().await;
    scratch.request("DELETE", "PREFIX-v1-rows-*", Value::Null);
    scratch.set_versions(json!({ "format": 1, "rows": 0, "rewriting": null }));
    let store = scratch.open().await;
    assert!(!store.snapshot().await.unwrap().is_complete);
    store.run_maintenance().await.unwrap();
    store.refresh().await.unwrap();
    assert_eq!((store.snapshot().await.unwrap().is_complete, count(&store).await), (true, 50));

    scratch.set_versions(json!({ "format": 2, "rows": 0, "rewriting": null }));
    let refusals = [store.ingest(delivery(None, [job(99, None)])).await.err(), scratch.try_open().await.err()];
    assert!(refusals.iter().all(|refusal| refusal.as_ref().unwrap().to_string().contains("a newer gridscope")));
    assert_eq!(count(&store).await, 50);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn derived_indexes_that_are_lost_are_filled_again() {
    let (scratch, store) = open().await;
    let job = |n, wall| shifted(job(n, wall), -400 * 86_400);
    store.ingest(delivery(None, (0..50).map(|n| job(n, Some(60))))).await.unwrap();
    // The next write recreates the partition, with only the new row.
    scratch.request("DELETE", "PREFIX-v1-rows-2*", Value::Null);
    store.ingest(delivery(None, [job(50, Some(60))])).await.unwrap();
    store.run_maintenance().await.unwrap();
    store.refresh().await.unwrap();
    assert_eq!(count(&store).await, 51);
    let usage = scratch.documents(Index::Usage);
    store.close().await;

    scratch.request("DELETE", "PREFIX-v1-rows*,PREFIX-v1-usage*", Value::Null);
    let store = scratch.open().await;
    assert!(!store.snapshot().await.unwrap().is_complete);
    // The first pass writes the rows and their dirty markers. The second pass recomputes the marked hours.
    store.run_maintenance().await.unwrap();
    store.run_maintenance().await.unwrap();
    store.refresh().await.unwrap();
    assert_eq!((store.snapshot().await.unwrap().is_complete, count(&store).await), (true, 51));
    assert!(!usage.is_empty() && scratch.documents(Index::Usage) == usage);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn a_node_that_hangs_is_skipped() {
    let scratch = Scratch::new();
    let hung = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{},{}?prefix={}", hung.local_addr().unwrap(), scratch.url, scratch.prefix);
    let store = Cluster::open(&address.parse().unwrap(), &Settings::default(), true).await.unwrap();
    assert_eq!(store.ingest(delivery(None, [job(0, None)])).await.unwrap().new_jobs, 1);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn percentiles_and_distinct_counts_of_very_many_values_are_close() {
    let (_scratch, store) = open().await;
    // A job with many attempts is the quickest way to many rows.
    let attempts = |n: u64| (0..101).map(move |m| shifted(job(n, Some((n as i64 * 101 + m) * 7919 % 90_000 + 1)), m));
    store.ingest(delivery(None, (0..1000).flat_map(attempts))).await.unwrap();
    store.refresh().await.unwrap();
    let metrics = [
        Metric::Count(Field::WallSeconds),
        Metric::Percentile(Field::WallSeconds, 95),
        Metric::Distinct(Field::WallSeconds),
    ];
    let request = Aggregation::new(Filter::in_table(Table::Attempts), &[], &metrics);
    let found = store.aggregate(&Scope::everything(), request).await.unwrap().remove(0).metrics;
    assert_eq!(found[0], Some(101_000.0));
    assert!(
        (found[1].unwrap() / 85_500.0 - 1.0).abs() < 0.02 && (found[2].unwrap() / 90_000.0 - 1.0).abs() < 0.02,
        "{found:?}"
    );
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn a_store_survives_a_round_trip_through_a_cluster_and_an_interrupted_copy_resumes() {
    let first = Embedded::in_memory().unwrap();
    let (_scratch, cluster) = open().await;
    let last = Embedded::in_memory().unwrap();
    first.ingest(delivery(None, (0..5000).map(|n| job(n, None)))).await.unwrap();
    let mut imported = delivery(Some("old"), (4900..5100).map(|n| job(n, Some(60))));
    imported.batch.capacity = (0..2500).map(|step| capacity_sample("T1", START + step * 300, 8)).collect();
    imported.batch.heartbeats.push(Heartbeat {
        scheduler: "schedd".into(),
        as_of: Some(START),
        ..Heartbeat::default()
    });
    first.ingest(imported).await.unwrap();
    first.put(RecordTable::Tokens, "a", Some("1".into())).await.unwrap();
    let keys = Vec::from_iter((0..450).map(|number| format!("test\t{number}\t")));
    first.change_series(keys.clone(), std::sync::Arc::new(|key, _| Ok(Some(key.into())))).await.unwrap();

    let stop = tokio::sync::Notify::new();
    let mut copied = 0;
    let until_half = |jobs| {
        copied += jobs;
        if copied > 3000 {
            stop.notify_one();
        }
    };
    tokio::select! {
        _ = migration::migrate("first", &first, &cluster, until_half) => panic!("it was not cut off"),
        () = stop.notified() => assert!(migration::is_unfinished(&cluster).await.unwrap()),
    }
    let other = migration::migrate("other", &last, &cluster, drop).await;
    assert!(other.err().unwrap().to_string().contains("an unfinished copy of first"));
    let mut rest = 0;
    let outcome = migration::migrate("first", &first, &cluster, |jobs| rest += jobs).await.unwrap();
    assert!(outcome.was_resumed && rest < 3500 && outcome.totals["attempts"] == 5100, "{rest}");
    let again = migration::migrate("first", &first, &cluster, drop).await;
    assert!(again.err().unwrap().to_string().contains("not empty"));

    migration::migrate("cluster", &cluster, &last, drop).await.unwrap();
    assert!(all_rows(&last).await == all_rows(&first).await);
    assert_eq!(last.capacity(0..i64::MAX).await.unwrap(), first.capacity(0..i64::MAX).await.unwrap());
    assert_eq!(last.snapshot().await.unwrap().schedulers, first.snapshot().await.unwrap().schedulers);
    assert_eq!(last.series_at(keys.clone()).await.unwrap(), first.series_at(keys).await.unwrap());
    assert_eq!(last.list(RecordTable::Tokens).await.unwrap(), [("a".into(), "1".into())]);
    assert_eq!(last.withdraw("lab", &Some("old".into())).await.unwrap(), 200);
}
