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

use crate::sample::{START, delivery, job, moved, reading, rows};
use crate::suite::{all_rows, count};

/// A prefix of its own. Its indexes go when it is dropped.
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
        // Several shards, as totals by group must not depend on there being one.
        Cluster::open(&address, &Settings { shards: 3.try_into().ok(), ..Settings::default() }, true).await
    }

    async fn open(&self) -> Cluster {
        self.try_open().await.unwrap()
    }

    /// `PREFIX` in the path stands for the prefix.
    fn ask(&self, method: &str, path: &str, body: Value) -> Value {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "-X", method, "-H", "content-type: application/json"]);
        curl.args((!body.is_null()).then(|| ["-d".into(), body.to_string()]).into_iter().flatten());
        let output = curl.arg(format!("{}/{}", self.url, path.replace("PREFIX", &self.prefix))).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    fn documents(&self, index: Index) -> Vec<String> {
        let answer = self.ask("POST", &format!("PREFIX-{}/_search", index.suffix()), json!({ "size": 10_000 }));
        sorted(answer["hits"]["hits"].as_array().unwrap().iter().map(|hit| hit["_source"].clone()))
    }

    fn set_versions(&self, versions: Value) {
        let script =
            json!({ "source": "ctx._source.kept.value = params.value", "params": { "value": versions.to_string() } });
        self.ask("POST", "PREFIX-state/_refresh", Value::Null);
        let update = json!({ "query": { "term": { "key": "versions" } }, "script": script });
        assert_eq!(self.ask("POST", "PREFIX-state/_update_by_query", update)["updated"], 1);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.ask("DELETE", "PREFIX-v*", Value::Null);
        self.ask("DELETE", "_index_template/PREFIX-v*", Value::Null);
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
    let store = scratch.open().await;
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
    // Each knows other submissions of the same jobs, and each of those moves the rows after it to another month.
    let facts = |which: i64| (0..60).map(move |n| moved(job(n, Some(60)), -(which + 3) * 40 * 86_400));
    let feed = async |(store, first): (&Cluster, i64)| {
        for which in [first, first + 4, first + 8] {
            store.ingest(delivery(None, facts(which))).await.unwrap();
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

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn ten_thousand_custom_attributes_add_no_field_and_odd_dates_no_partition() {
    let (scratch, store) = open().await;
    let mappings = || scratch.ask("GET", "PREFIX-v*/_mapping", Value::Null);
    let before = mappings();
    let with_attributes = |n: u64| {
        let mut entries =
            moved(job(n, Some(60)), [-START, 1 << 32, 1 << 55][n as usize % 3]).submissions.entries().to_vec();
        entries[0].1.description.as_mut().unwrap().value.extra =
            (0..100).map(|m| (format!("Custom{n}_{m}"), "x".into())).collect();
        gridscope_schema::facts::JobFacts { submissions: entries.into(), ..job(n, None) }
    };
    store.ingest(delivery(None, (0..100).map(with_attributes))).await.unwrap();
    store.refresh().await.unwrap();
    store.keep_up().await.unwrap();
    let attempts = all_rows(&store).await.into_iter().filter(|row| row.table == Table::Attempts);
    assert_eq!(attempts.map(|row| row.attempt.description.extra.len()).sum::<usize>(), 10_000);
    assert_eq!(mappings(), before);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn the_hourly_indexes_follow_late_ends_clocks_and_withdrawals() {
    let (scratch, store) = open().await;
    let then = start_of_hour(jiff::Timestamp::now().as_second()) - 100 * HOUR;
    let check = async |least_rows: usize| {
        store.keep_up().await.unwrap();
        store.refresh().await.unwrap();
        let request = hourly::usage_request(
            Filter::EVERYTHING,
            then..then + 100 * HOUR,
            store.snapshot().await.unwrap().watermarks(),
        );
        let usage = hourly::usage_rows(then, &store.usage(&Scope::everything(), request).await.unwrap());
        let capacity = hourly::capacity_rows(&store.capacity(0..i64::MAX).await.unwrap());
        assert!(usage.len() >= least_rows, "{}", usage.len());
        for (index, rows) in [(Index::Usage, usage), (Index::Capacity, capacity)] {
            assert_eq!(scratch.documents(index), sorted(rows.iter().map(|row| index.document(row).into())));
        }
    };
    let at = |import, jobs: std::ops::Range<u64>, wall, hours: Option<i64>| {
        let mut delivery = delivery(import, jobs.map(|n| moved(job(n, wall), then - START + 10)));
        let beat = |hours| Heartbeat {
            scheduler: "schedd".into(),
            as_of: Some(then + hours * HOUR + 5),
            ..Heartbeat::default()
        };
        delivery.batch.heartbeats.extend(hours.map(beat));
        delivery.batch.capacity.extend(hours.map(|hours| reading("T1", then + hours * HOUR, 8)));
        store.ingest(delivery)
    };
    at(None, 0..30, None, None).await.unwrap();
    check(0).await;
    at(None, 0..0, None, Some(3)).await.unwrap();
    check(20).await;
    at(None, 0..0, None, Some(60)).await.unwrap();
    check(500).await;
    // They turn out to have ended long before, so the hours in between empty again.
    at(None, 0..25, Some(600), None).await.unwrap();
    check(100).await;
    at(Some("old"), 100..130, Some(200_000), Some(70)).await.unwrap();
    check(500).await;
    store.withdraw("lab", &Some("old".into())).await.unwrap();
    check(100).await;
    assert_eq!(scratch.documents(Index::Capacity).len(), 2);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn older_rows_are_written_anew_and_a_newer_store_is_left_alone() {
    let (scratch, store) = open().await;
    store.ingest(delivery(None, (0..50).map(|n| job(n, Some(60))))).await.unwrap();
    store.close().await;
    scratch.ask("DELETE", "PREFIX-v1-rows-*", Value::Null);
    scratch.set_versions(json!({ "format": 1, "rows": 0, "rewriting": null }));
    let store = scratch.open().await;
    assert!(!store.snapshot().await.unwrap().is_complete);
    store.keep_up().await.unwrap();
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
    let job = |n, wall| moved(job(n, wall), -400 * 86_400);
    store.ingest(delivery(None, (0..50).map(|n| job(n, Some(60))))).await.unwrap();
    // The next write makes the partition anew, with that one row.
    scratch.ask("DELETE", "PREFIX-v1-rows-2*", Value::Null);
    store.ingest(delivery(None, [job(50, Some(60))])).await.unwrap();
    store.keep_up().await.unwrap();
    store.refresh().await.unwrap();
    assert_eq!(count(&store).await, 51);
    let usage = scratch.documents(Index::Usage);
    store.close().await;

    scratch.ask("DELETE", "PREFIX-v1-rows*,PREFIX-v1-usage*", Value::Null);
    let store = scratch.open().await;
    assert!(!store.snapshot().await.unwrap().is_complete);
    // One pass writes the rows, and the next computes the hours that those have marked.
    store.keep_up().await.unwrap();
    store.keep_up().await.unwrap();
    store.refresh().await.unwrap();
    assert_eq!((store.snapshot().await.unwrap().is_complete, count(&store).await), (true, 51));
    assert!(!usage.is_empty() && scratch.documents(Index::Usage) == usage);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn a_node_that_hangs_is_passed_over() {
    let (scratch, hung) = (Scratch::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = format!("http://{},{}?prefix={}", hung.local_addr().unwrap(), scratch.url, scratch.prefix);
    let store = Cluster::open(&address.parse().unwrap(), &Settings::default(), true).await.unwrap();
    assert_eq!(store.ingest(delivery(None, [job(0, None)])).await.unwrap().new_jobs, 1);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run tests/run --all"]
async fn percentiles_and_distinct_counts_of_very_many_values_are_close() {
    let (_scratch, store) = open().await;
    // A job with many attempts is the quickest way to many rows.
    let attempts = |n: u64| (0..101).map(move |m| moved(job(n, Some((n as i64 * 101 + m) * 7919 % 90_000 + 1)), m));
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
async fn a_store_comes_back_whole_from_a_cluster_and_a_copy_that_is_cut_off_goes_on() {
    let (first, (_scratch, cluster), last) =
        (Embedded::in_memory().unwrap(), open().await, Embedded::in_memory().unwrap());
    first.ingest(delivery(None, (0..5000).map(|n| job(n, None)))).await.unwrap();
    let mut imported = delivery(Some("old"), (4900..5100).map(|n| job(n, Some(60))));
    imported.batch.capacity = (0..2500).map(|step| reading("T1", START + step * 300, 8)).collect();
    imported.batch.heartbeats.push(Heartbeat {
        scheduler: "schedd".into(),
        as_of: Some(START),
        ..Heartbeat::default()
    });
    first.ingest(imported).await.unwrap();
    first.put(RecordTable::Tokens, "a", Some("1".into())).await.unwrap();
    let keys = Vec::from_iter((0..450).map(|number| format!("test\t{number}\t")));
    first.change_series(keys.clone(), std::sync::Arc::new(|key, _| Ok(Some(key.into())))).await.unwrap();

    let (stop, mut copied) = (tokio::sync::Notify::new(), 0);
    let until_half = |jobs| {
        copied += jobs;
        (copied > 3000).then(|| stop.notify_one());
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
