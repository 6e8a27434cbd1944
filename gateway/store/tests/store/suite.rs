//! The tests that every engine must pass. Results are compared with plain loops over the same rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use gridscope_schema::batch::{Capacity, Heartbeat, MatchClass, QueueAnalysis};
use gridscope_schema::field::{Field, Row, Scalar, Table};
use gridscope_schema::time::Watermarks;
use gridscope_store::query::{Sort, *};
use gridscope_store::scope::Scope;
use gridscope_store::{Change, Receipt, RecordTable, Store};

use crate::sample::{START, capacity_sample, delivery, job, rows, shifted, with_false_start};

/// Fills the store in several steps, which also end some running jobs. Returns the rows that the store should hold.
async fn fill(store: &dyn Store) -> Vec<Row> {
    let mut all = Vec::new();
    for step in 0..4 {
        let jobs: Vec<_> = (step * 150..step * 150 + 200)
            .map(|n| job(n, (n < step * 150 + 140).then_some(n as i64 * 7 % 3000)))
            .collect();
        store.ingest(delivery(None, jobs.clone())).await.unwrap();
        store.refresh().await.unwrap();
        all.extend(jobs);
    }
    rows(&all)
}

fn random_filter(random: &mut Rng, depth: u8) -> Filter {
    let parts = |random: &mut Rng| (0..random.u8(..4)).map(|_| random_filter(random, depth - 1)).collect();
    match random.u8(..if depth == 0 { 8 } else { 13 }) {
        0 => Filter::is(Field::Site, random.choice(["T1", "T2_A", "nowhere"]).unwrap()),
        1 => Filter::is(Field::ExitCode, random.choice([0, 8021, 5]).unwrap()),
        2 => Filter::StartsWith(Field::Task, random.choice(["task1", "task", "tasks", ""]).unwrap().into()),
        3 => Filter::Between(Field::WallSeconds, random.i64(-10..2000), random.i64(500..4000)),
        4 => Filter::Exists(
            random.choice([Field::Site, Field::CpuMillis, Field::Signal, Field::Job, Field::Vo]).unwrap(),
        ),
        5 => Filter::flag(Field::IsOpen),
        6 => Filter::in_table(random.choice([Table::Attempts, Table::Holds]).unwrap()),
        7 => Filter::active_since(START + random.i64(0..8000)),
        8 | 9 => Filter::All(parts(random)),
        10 | 11 => Filter::Any(parts(random)),
        _ => random_filter(random, depth - 1).negated(),
    }
}

fn random_scope(random: &mut Rng) -> Scope {
    match random.u8(..5) {
        0 => Scope::account("lab", "alice"),
        1 => Scope::account("elsewhere", "alice").or(Scope::sites(&["T1".into()])),
        _ => Scope::everything(),
    }
}

/// Returns the number of attempts in the store.
pub async fn count(store: &dyn Store) -> u64 {
    store.page(&Scope::everything(), PageRequest::first(Filter::in_table(Table::Attempts), &[], 0)).await.unwrap().total
}

pub async fn all_rows(store: &dyn Store) -> Vec<Row> {
    store.page(&Scope::everything(), PageRequest::first(Filter::EVERYTHING, &[], 100_000)).await.unwrap().rows
}

pub async fn pages_hold_each_matching_row_once_and_in_order(store: &dyn Store) {
    let all = fill(store).await;
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        let fields = [Field::Site, Field::WallSeconds, Field::JobOrder, Field::Host, Field::Vo, Field::ExitCode];
        let sort: Vec<_> = (0..random.u8(..3))
            .map(|_| Sort { field: random.choice(fields).unwrap(), descending: random.bool() })
            .collect();
        let scope = random_scope(&mut random);
        let mut request = PageRequest::first(random_filter(&mut random, 3), &sort, random.usize(40..300));
        let visible = scope.restrict(request.filter.clone());
        let mut expected: Vec<&Row> = all.iter().filter(|row| visible.matches(row)).collect();
        for sort in request.total_sort().collect::<Vec<_>>().into_iter().rev() {
            expected.sort_by(|a, b| match (a.get(sort.field), b.get(sort.field)) {
                (Some(a), Some(b)) if sort.descending => b.cmp(&a),
                (a, b) => (a.is_none(), a).cmp(&(b.is_none(), b)),
            });
        }
        let mut found = Vec::new();
        loop {
            let page = store.page(&scope, request.clone()).await.unwrap();
            assert_eq!(page.total, expected.len() as u64, "{visible:?}");
            request.after = page.rows.last().map(|row| request.cursor(row));
            found.extend(page.rows);
            if !page.has_more {
                break;
            }
        }
        assert!(found.iter().eq(expected), "{request:?}");
    }
}

pub async fn aggregates_are_exact(store: &dyn Store) {
    let all = fill(store).await;
    let mut random = Rng::with_seed(2);
    let wall = Field::WallSeconds;
    let metrics = [
        Metric::Count(wall),
        Metric::Sum(wall),
        Metric::Min(wall),
        Metric::Max(wall),
        Metric::Mean(wall),
        Metric::Percentile(wall, 50),
        Metric::Distinct(wall),
    ];
    for _ in 0..200 {
        let dimensions = [
            Dimension::Terms(Field::Site),
            Dimension::Terms(Field::ExitCode),
            Dimension::Terms(Field::TaskId),
            Dimension::Histogram(Field::Ended, 3600),
            Dimension::Steps(Field::WallSeconds, [100, 700, 2000].into()),
        ];
        let group_by: Vec<_> = (0..random.u8(..3)).map(|_| random.choice(&dimensions).unwrap().clone()).collect();
        let scope = random_scope(&mut random);
        let filter = random_filter(&mut random, 2);
        let mut groups: BTreeMap<Values, Vec<Option<i64>>> = BTreeMap::new();
        for row in all.iter().filter(|row| scope.restrict(filter.clone()).matches(row)) {
            let part = |dimension: &Dimension| match *dimension {
                Dimension::Terms(field) => row.get(field).map(Scalar::into_owned),
                Dimension::Histogram(field, width) => Some(Scalar::Number(row.get(field)?.number()? / width * width)),
                Dimension::Steps(field, ref starts) => {
                    starts.iter().rfind(|start| row.get(field) >= Some((**start).into())).map(|start| (*start).into())
                }
            };
            groups.entry(group_by.iter().map(part).collect()).or_default().push(row.attempt.wall_seconds());
        }
        let bucket = |(key, walls): (Values, Vec<Option<i64>>)| {
            let mut known: Vec<f64> = walls.iter().flatten().map(|wall| *wall as f64).collect();
            known.sort_by(f64::total_cmp);
            let sum = known.iter().copied().reduce(|sum, wall| sum + wall);
            let count = known.len();
            let distinct = walls.iter().flatten().collect::<BTreeSet<_>>().len() as f64;
            let median = known.get(count.saturating_sub(1) / 2).copied();
            let metrics = vec![
                Some(count as f64),
                sum,
                known.first().copied(),
                known.last().copied(),
                sum.map(|sum| sum / count as f64),
                median,
                Some(distinct),
            ];
            Bucket { key, count: walls.len() as u64, metrics }
        };
        let expected: Vec<Bucket> = groups.into_iter().map(bucket).collect();
        let request = Aggregation { filter, group_by, metrics: metrics.into() };
        assert_eq!(store.aggregate(&scope, request).await.unwrap(), expected);
    }
}

pub async fn usage_is_split_between_intervals_and_stops_at_the_watermark(store: &dyn Store) {
    let all = fill(store).await;
    let watermark = START + 4000;
    let usage = async |edges: &[i64], scope: Scope| {
        let request = UsageRequest {
            filter: Filter::EVERYTHING,
            range: edges[0]..edges[edges.len() - 1],
            boundaries: edges[1..edges.len() - 1].into(),
            group_by: vec![Field::User],
            watermarks: [(("lab".into(), "schedd".into()), watermark)].into(),
        };
        store.usage(&scope, request).await.unwrap()
    };
    let edges = [START + 500, START + 1000, START + 1001, START + 3600, START + 6000];
    let mut expected: BTreeMap<(usize, Values), i128> = BTreeMap::new();
    for attempt in all.iter().filter(|row| row.table == Table::Attempts).map(|row| &row.attempt) {
        for second in attempt.started.unwrap()..attempt.ended.unwrap_or(watermark) {
            if let Some(interval) = edges.windows(2).position(|edge| (edge[0]..edge[1]).contains(&second)) {
                *expected.entry((interval, vec![Some(attempt.description.user.clone().into())])).or_default() +=
                    i128::from(attempt.request.cpus.unwrap());
            }
        }
    }
    let found = usage(&edges, Scope::everything())
        .await
        .into_iter()
        .map(|bucket| ((bucket.interval, bucket.key), bucket.usage.core_seconds));
    assert_eq!(found.collect::<Vec<_>>(), expected.into_iter().collect::<Vec<_>>());

    let split = usage(&[0, START + 777, START + 2345, i64::MAX], Scope::account("lab", "bob")).await;
    let bobs = all.iter().filter(|row| row.table == Table::Attempts && row.attempt.description.user == "bob");
    let cpu_millis: i64 = bobs.filter_map(|row| Some(row.attempt.rated_millis()?.0)).sum();
    assert_eq!(split.iter().map(|bucket| bucket.usage.rated_cpu_millis).sum::<i128>(), i128::from(cpu_millis));
}

pub async fn repeated_queries_follow_their_range_and_each_change(store: &dyn Store) {
    const DAY: i64 = 86_400;
    let mut jobs = Vec::new();
    let mut random = Rng::with_seed(3);
    for step in 0..8 {
        // Each step adds a day, and the first few steps end some of the first day's jobs.
        let new_jobs = (step * 100..step * 100 + 100).map(|n| {
            let job = shifted(job(n, (n >= 60).then_some(900)), step as i64 * DAY);
            if n % 100 == 99 && step > 0 { with_false_start(job, DAY / 2) } else { job }
        });
        let ended_jobs = (step * 5..20.min(step * 5 + 5)).map(|n| job(n, Some(2 * DAY)));
        let changes = Vec::from_iter(new_jobs.chain(ended_jobs));
        store.ingest(delivery(None, changes.clone())).await.unwrap();
        store.refresh().await.unwrap();
        jobs.extend(changes);
        let attempts = Vec::from_iter(rows(&jobs).into_iter().filter(|row| row.table == Table::Attempts));
        assert_eq!(attempts.iter().filter(|row| row.attempt.false_starts.is_some()).count() as u64, step);
        for _ in 0..12 {
            let mut edge = |day: i64| START + day * DAY + [-9, 0, 2500, 9000][random.usize(..4)];
            let edges = Vec::from_iter((step as i64 % 3..8).map(&mut edge));
            let watermark = edge(1);
            let user = random.choice(["alice", "bob"]).unwrap();
            let filter = Filter::is(Field::User, user).negated();
            let mut expected: BTreeMap<(usize, Values), i128> = BTreeMap::new();
            for row in attempts.iter().filter(|row| filter.matches(row)) {
                for (interval, edge) in edges.windows(2).enumerate() {
                    let attempt = &row.attempt;
                    let within = |start: i64, end: i64| (end.min(edge[1]) - start.max(edge[0])).max(0);
                    let seconds = within(attempt.started.unwrap(), attempt.ended.unwrap_or(watermark))
                        + attempt.false_starts.map_or(0, |span| within(span.start, span.start + span.seconds));
                    if seconds > 0 {
                        *expected.entry((interval, vec![row.get(Field::Site).map(Scalar::into_owned)])).or_default() +=
                            i128::from(seconds) * i128::from(attempt.request.cpus.unwrap());
                    }
                }
            }
            let request = UsageRequest {
                filter: filter.clone(),
                range: edges[0]..edges[edges.len() - 1],
                boundaries: edges[1..edges.len() - 1].into(),
                group_by: vec![Field::Site],
                watermarks: [(("lab".into(), "schedd".into()), watermark)].into(),
            };
            let found = store.usage(&Scope::everything(), request).await.unwrap();
            let found = found.into_iter().map(|bucket| ((bucket.interval, bucket.key), bucket.usage.core_seconds));
            assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));

            let walls = attempts.iter().filter(|row| filter.matches(row)).map(|row| row.attempt.wall_seconds());
            let count = walls.clone().count() as u64;
            let sum = walls.flatten().sum::<i64>() as f64;
            let request = Aggregation::new(
                filter.and(Filter::in_table(Table::Attempts)),
                &[],
                &[Metric::Sum(Field::WallSeconds)],
            );
            let found = store.aggregate(&Scope::everything(), request).await.unwrap();
            assert_eq!(found, [Bucket { key: vec![], count, metrics: vec![Some(sum)] }]);
        }
    }
}

pub async fn a_replayed_batch_is_counted_once(store: &dyn Store) {
    let batch = delivery(None, (0..100).map(|n| job(n, Some(60))));
    assert_eq!(store.ingest(batch.clone()).await.unwrap(), Receipt { new_jobs: 100, ..Receipt::default() });
    assert_eq!(store.ingest(batch).await.unwrap(), Receipt::default());
    store.refresh().await.unwrap();
    let request = Aggregation::new(Filter::in_table(Table::Attempts), &[], &[Metric::Sum(Field::WallSeconds)]);
    assert_eq!(
        store.aggregate(&Scope::everything(), request).await.unwrap(),
        [Bucket { key: vec![], count: 100, metrics: vec![Some(6000.0)] }]
    );
}

pub async fn a_page_can_begin_at_any_row(store: &dyn Store) {
    for numbers in [0..40, 40..90] {
        store.ingest(delivery(None, numbers.map(|n| job(n, Some(60))))).await.unwrap();
        store.refresh().await.unwrap();
    }
    let page = async |skip, limit| {
        let request =
            PageRequest { skip, ..PageRequest::first(Filter::EVERYTHING, &[Sort::descending(Field::Host)], limit) };
        store.page(&Scope::everything(), request).await.unwrap()
    };
    let all = page(0, 1000).await.rows;
    let middle = page(37, 20).await;
    let end = page(all.len() - 5, 20).await;
    let beyond = page(5000, 20).await;
    assert!(middle.rows == all[37..57] && middle.has_more && middle.total == all.len() as u64);
    assert!(end.rows == all[all.len() - 5..] && !end.has_more && beyond.rows.is_empty());
}

pub async fn pages_and_groups_go_past_ten_thousand(store: &dyn Store) {
    store.ingest(delivery(None, (0..10_500).map(|n| job(n, Some(60))))).await.unwrap();
    store.refresh().await.unwrap();
    let attempts = Filter::in_table(Table::Attempts);
    let everything = Scope::everything();
    let names = async |skip, limit| {
        let request =
            PageRequest { skip, ..PageRequest::first(attempts.clone(), &[Sort::ascending(Field::JobOrder)], limit) };
        Vec::from_iter(
            store.page(&everything, request).await.unwrap().rows.into_iter().map(|row| row.attempt.description.job),
        )
    };
    assert_eq!(names(10_250, 2).await, ["10250.0", "10251.0"]);
    assert!(names(0, 20_000).await.into_iter().eq((0..10_500).map(|n| format!("{n}.0"))));
    let groups = store.aggregate(&everything, Aggregation::new(attempts, &[Field::Job], &[])).await.unwrap();
    assert!(groups.len() == 10_500 && groups.iter().all(|group| group.count == 1));

    // The cluster engine reads the later groups in slices by site, and some slices take several pages. A quarter of the
    // jobs have no site.
    let all = Vec::from_iter(all_rows(store).await.into_iter().filter(|row| row.table == Table::Attempts));
    let group_by = [Field::Job, Field::Site];
    let key = |row: &Row| Values::from_iter(group_by.map(|field| row.get(field).map(Scalar::into_owned)));
    let expected = BTreeMap::from_iter(all.iter().map(|row| (key(row), 60 * row.attempt.request.cpus.unwrap())));
    let request = Aggregation::new(Filter::in_table(Table::Attempts), &group_by, &[Metric::Sum(Field::Cpus)]);
    let groups = store.aggregate(&everything, request).await.unwrap().into_iter();
    assert!(groups.map(|bucket| (bucket.key, 60 * bucket.metrics[0].unwrap() as u32)).eq(expected.clone()));
    let request = UsageRequest {
        filter: Filter::EVERYTHING,
        range: 0..2 * START,
        boundaries: Vec::new(),
        group_by: group_by.into(),
        watermarks: Watermarks::new(),
    };
    let usage = store.usage(&everything, request).await.unwrap().into_iter();
    assert!(usage.map(|bucket| (bucket.key, bucket.usage.core_seconds as u32)).eq(expected));
}

pub async fn usage_counts_absurd_attempts_as_they_are(store: &dyn Store) {
    let jobs = [job(1, Some(1 << 61)), shifted(job(2, Some(50)), -START - 9000), job(3, Some(70))];
    store.ingest(delivery(None, jobs.clone())).await.unwrap();
    store.refresh().await.unwrap();
    let request = UsageRequest {
        filter: Filter::EVERYTHING,
        range: i64::MIN..i64::MAX,
        boundaries: vec![0],
        group_by: Vec::new(),
        watermarks: Watermarks::new(),
    };
    let buckets = store.usage(&Scope::everything(), request).await.unwrap();
    let found: i128 = buckets.iter().map(|bucket| bucket.usage.core_seconds).sum();
    let attempts = rows(&jobs).into_iter().filter(|row| row.table == Table::Attempts).map(|row| row.attempt);
    let expected: i128 = attempts
        .map(|attempt| i128::from(attempt.wall_seconds().unwrap()) * i128::from(attempt.request.cpus.unwrap()))
        .sum();
    assert_eq!(found, expected);
}

pub async fn capacity_keeps_the_last_sample_of_each_five_minutes(store: &dyn Store) {
    let send = async |import, samples: &[(&str, i64, u64)]| {
        let mut delivery = delivery(import, []);
        delivery.batch.capacity =
            samples.iter().map(|(site, at, cpus)| capacity_sample(site, START + at, *cpus)).collect();
        delivery
            .batch
            .queue_analyses
            .push(QueueAnalysis { scheduler: "schedd".into(), classes: vec![MatchClass::default()] });
        store.ingest(delivery).await.unwrap();
    };
    let cpus = |samples: Vec<(String, Capacity)>| Vec::from_iter(samples.iter().map(|(_, sample)| sample.total.cpus));
    send(None, &[("T1", 20, 2), ("T1", 10, 1), ("T2", 15, 3), ("T1", 310, 4)]).await;
    for _ in 0..2 {
        send(Some("old"), &[("T1", 30, 5), ("T2", 900, 6)]).await;
        assert_eq!(cpus(store.capacity(START..START + 900).await.unwrap()), [3, 5, 4]);
        assert_eq!(cpus(store.latest_capacity(i64::MIN..i64::MAX).await.unwrap()), [4, 6]);
        assert_eq!(store.match_classes("lab", "schedd").await.unwrap().len(), 2);
        store.withdraw("lab", &Some("old".into())).await.unwrap();
        assert_eq!(cpus(store.capacity(i64::MIN..i64::MAX).await.unwrap()), [3, 2, 4]);
        assert_eq!(store.match_classes("lab", "schedd").await.unwrap().len(), 1);
    }
    assert_eq!(store.match_classes("lab", "sched").await.unwrap(), []);
}

pub async fn withdrawing_an_import_leaves_what_others_supplied(store: &dyn Store) {
    let running: Vec<_> = (0..10).map(|n| job(n, None)).collect();
    store.ingest(delivery(None, running.clone())).await.unwrap();
    store.ingest(delivery(Some("old"), (5..20).map(|n| job(n, Some(60))))).await.unwrap();
    store.refresh().await.unwrap();
    assert_eq!(count(store).await, 20);
    assert_eq!(store.withdraw("another origin", &None).await.unwrap(), 0);
    assert_eq!(store.withdraw("lab", &Some("old".into())).await.unwrap(), 15);
    store.refresh().await.unwrap();
    let left = store.page(&Scope::everything(), PageRequest::first(Filter::EVERYTHING, &[], 100)).await.unwrap().rows;
    assert_eq!(left.len(), rows(&running).len());
    assert!(rows(&running).iter().all(|row| left.contains(row)));
}

pub async fn a_heartbeat_shows_only_with_its_jobs_and_never_goes_back(store: &dyn Store) {
    for (as_of, expected) in [(Some(50), 50), (None, 50), (Some(40), 50), (Some(60), 60)] {
        let mut delivery = delivery(None, (0..expected as u64 * 20).map(|n| job(n, None)));
        delivery.batch.heartbeats.push(Heartbeat { scheduler: "schedd".into(), as_of, ..Heartbeat::default() });
        store.ingest(delivery).await.unwrap();
        let watermark = store.snapshot().await.unwrap().watermarks().into_values().next().unwrap_or(0);
        assert!(count(store).await >= watermark as u64 * 20);
        store.refresh().await.unwrap();
        assert_eq!(store.snapshot().await.unwrap().watermarks().into_values().collect::<Vec<_>>(), [expected]);
    }
}

pub async fn record_tables_keep_their_records_apart(store: &dyn Store) {
    store.put(RecordTable::Tokens, "a", Some("1".into())).await.unwrap();
    store.put(RecordTable::Imports, "a", Some("2".into())).await.unwrap();
    store.put(RecordTable::Tokens, "a", None).await.unwrap();
    assert_eq!(store.get(RecordTable::Tokens, "a").await.unwrap(), None);
    assert_eq!(store.list(RecordTable::Imports).await.unwrap(), [("a".into(), "2".into())]);
    for (expected, is_swapped) in [(None, false), (Some("1"), false), (Some("2"), true), (Some("2"), false)] {
        assert_eq!(store.swap(RecordTable::Imports, "a", expected, Some("3".into())).await.unwrap(), is_swapped);
    }
}

pub async fn get_many_returns_each_keys_record_in_the_order_of_the_keys(store: &dyn Store) {
    for (key, json) in [("a", "1"), ("b", "2"), ("deleted", "3")] {
        store.put(RecordTable::Remarks, key, Some(json.into())).await.unwrap();
    }
    store.put(RecordTable::Remarks, "deleted", None).await.unwrap();
    store.put(RecordTable::Tags, "elsewhere", Some("4".into())).await.unwrap();

    let keys = ["b", "absent", "a", "deleted", "elsewhere", "b"].map(String::from);
    let records = store.get_many(RecordTable::Remarks, keys.into()).await.unwrap();
    let records: Vec<Option<&str>> = records.iter().map(Option::as_deref).collect();
    assert_eq!(records, [Some("2"), None, Some("1"), None, None, Some("2")]);
    assert!(store.get_many(RecordTable::Remarks, Vec::new()).await.unwrap().is_empty());
}

pub async fn list_prefixed_returns_the_keys_with_that_prefix_in_order(store: &dyn Store) {
    for key in ["tag é", "tag b", "tags", "tag ", "Tag c", "tag a", "tag", "t% x", "tag deleted"] {
        store.put(RecordTable::Tags, key, Some(format!("{key:?}"))).await.unwrap();
    }
    store.put(RecordTable::Tags, "tag deleted", None).await.unwrap();
    store.put(RecordTable::Remarks, "tag elsewhere", Some("1".into())).await.unwrap();

    let cases: [(&str, &[&str]); 5] = [
        ("tag ", &["tag ", "tag a", "tag b", "tag é"]),
        ("tag é", &["tag é"]),
        // No character of a prefix is a wildcard.
        ("t%", &["t% x"]),
        ("t*", &[]),
        ("", &["Tag c", "t% x", "tag", "tag ", "tag a", "tag b", "tag é", "tags"]),
    ];
    for (prefix, keys) in cases {
        let expected: Vec<(String, String)> = keys.iter().map(|key| (key.to_string(), format!("{key:?}"))).collect();
        assert_eq!(store.list_prefixed(RecordTable::Tags, prefix).await.unwrap(), expected, "{prefix:?}");
    }
}

pub async fn changes_to_the_series_at_the_same_time_lose_nothing(store: &dyn Store) {
    let keys = |names: &[&str]| Vec::from_iter(names.iter().map(|name| format!("test\t{name}\t")));
    let increment: Change = Arc::new(|_, stored| Ok(Some(vec![stored.map_or(1, |count| count[0] + 1)])));
    let changes = (0..6).map(|_| store.change_series(keys(&["b", "a", "é"]), increment.clone()));
    futures_util::future::try_join_all(changes).await.unwrap();
    store.change_series(keys(&["b", "absent"]), Arc::new(|_, _| Ok(None))).await.unwrap();
    assert_eq!(store.series_at(keys(&["a", "b"])).await.unwrap(), [Some(vec![6]), None]);
    let mut all = gridscope_schema::series::keys_under(&["test"]);
    assert_eq!(store.series_within(all.clone(), 1).await.unwrap(), [("test\ta\t".into(), vec![6])]);
    all.start = gridscope_store::key_after("test\ta\t");
    assert_eq!(store.series_within(all, 10).await.unwrap(), [("test\té\t".into(), vec![6])]);
    let double: Change = Arc::new(|_, stored| Ok(stored.map(|count| vec![count[0] * 2])));
    let steps = vec![(keys(&["a", "c"]), increment.clone()), (Vec::new(), increment), (keys(&["a"]), double)];
    store.change_series_in_order(steps).await.unwrap();
    assert_eq!(store.series_at(keys(&["a", "c"])).await.unwrap(), [Some(vec![14]), Some(vec![1])]);
}

/// Declares a test for each function of the suite, with the given attribute.
///
/// `$open` evaluates to a guard that must outlive the store, and an empty store.
#[macro_export]
macro_rules! store_suite {
    (#[$attribute:meta] $open:expr) => {
        $crate::store_suite!(#[$attribute] $open;
            suite: pages_hold_each_matching_row_once_and_in_order,
            aggregates_are_exact,
            usage_is_split_between_intervals_and_stops_at_the_watermark,
            repeated_queries_follow_their_range_and_each_change,
            a_replayed_batch_is_counted_once,
            a_page_can_begin_at_any_row,
            pages_and_groups_go_past_ten_thousand,
            usage_counts_absurd_attempts_as_they_are,
            capacity_keeps_the_last_sample_of_each_five_minutes,
            withdrawing_an_import_leaves_what_others_supplied,
            a_heartbeat_shows_only_with_its_jobs_and_never_goes_back,
            record_tables_keep_their_records_apart,
            get_many_returns_each_keys_record_in_the_order_of_the_keys,
            list_prefixed_returns_the_keys_with_that_prefix_in_order,
            changes_to_the_series_at_the_same_time_lose_nothing
        );
        $crate::store_suite!(#[$attribute] $open;
            summaries: summaries_equal_a_plain_scan_after_any_change,
            a_late_fact_outdates_only_the_blocks_of_its_hour,
            tasks_are_counted_exactly_up_to_a_limit
        );
    };
    (#[$attribute:meta] $open:expr; $module:ident: $($name:ident),*) => {$(
        #[tokio::test]
        #[$attribute]
        async fn $name() {
            let (_guard, store) = $open;
            $crate::$module::$name(&store).await;
        }
    )*};
}
