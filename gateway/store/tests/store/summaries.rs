//! The tests of summaries that every engine must pass. Results are compared with plain loops over the derived rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::{JobFacts, Role};
use gridscope_schema::field::{Field, Row, Scalar, Table, pilot_hour};
use gridscope_schema::time::{HOUR, Watermarks, start_of_hour};
use gridscope_store::query::*;
use gridscope_store::scope::Scope;
use gridscope_store::summaries::SummaryPass;
use gridscope_store::{Edit, Store, usage};

use crate::sample::{START, delivery, job, shifted, with_false_start};

/// The stores under test give summaries to blocks with this many rows.
pub const MIN_BLOCK_ROWS: u64 = 60;
/// Only blocks that are over get summaries, so the jobs are long past.
const FIRST: i64 = 1_700_000_000;
const HOURS: i64 = 300;
const JOBS: u64 = 900;

/// Returns a job that has ended or still runs. Most start within a few hours, so that blocks of every size have rows.
fn spread_job(number: u64, has_ended: bool) -> JobFacts {
    let mut random = Rng::with_seed(!number);
    let hour = if random.bool() { random.i64(100..104) } else { random.i64(0..HOURS) };
    let seconds = if random.u8(..12) == 0 { random.i64(0..40 * HOUR) } else { random.i64(0..HOUR) };
    let mut facts = shifted(job(number, has_ended.then_some(seconds)), FIRST - START + hour * HOUR);
    if random.u8(..20) == 0 {
        facts = with_false_start(facts, 5 * HOUR);
    }
    let mut submissions = facts.submissions.entries().to_vec();
    if random.u8(..10) == 0 {
        submissions[0].1.description.as_mut().unwrap().value.role = Role::Pilot;
    }
    JobFacts { submissions: submissions.into(), ..facts }
}

/// A store, and the documents that it should have.
struct Model<'a> {
    store: &'a dyn Store,
    documents: BTreeMap<JobId, Document>,
    random: Rng,
}

impl Model<'_> {
    async fn deliver(&mut self, import: Option<&str>, jobs: Vec<JobFacts>) {
        for facts in &jobs {
            let document = self.documents.entry(JobId::new("lab", &facts.key)).or_default();
            document.add("lab", &import.map(String::from), facts.clone());
        }
        self.store.ingest(delivery(import, jobs)).await.unwrap();
    }

    /// Applies an edit to a few random jobs.
    async fn edit(&mut self, edit: Edit) {
        let ids = self.random.choose_multiple(self.documents.keys().copied(), 4);
        ids.iter().for_each(|id| _ = edit(*id, self.documents.get_mut(id).unwrap()));
        self.store.edit(ids, edit).await.unwrap();
    }

    fn some_jobs(&mut self, has_ended: bool) -> Vec<JobFacts> {
        (0..4).map(|_| spread_job(self.random.u64(..JOBS + 50), has_ended)).collect()
    }

    async fn change(&mut self, kind: u64) {
        match kind {
            // Late ends, new jobs, and replays of what is stored.
            0 | 1 => {
                let jobs = self.some_jobs(kind == 0);
                self.deliver(None, jobs).await
            }
            2 => {
                let jobs = self.some_jobs(true);
                self.deliver(Some("late"), jobs).await
            }
            3 => {
                let provenance = Some("late".to_owned());
                self.documents.values_mut().for_each(|document| _ = document.withdraw(&provenance));
                self.store.withdraw("lab", &provenance).await.unwrap();
            }
            // An expiry, and an erasure, which also removes the names.
            _ => {
                let reduce = move |_, document: &mut Document| {
                    document.reduce_to_usage(&Watermarks::new());
                    let records = document.tombstone.iter_mut().flat_map(|tombstone| &mut tombstone.usage_records);
                    records.filter(|_| kind == 4).for_each(|record| record.anonymise());
                    true
                };
                self.edit(Arc::new(reduce)).await
            }
        }
        self.store.refresh().await.unwrap();
    }

    fn time(&mut self) -> i64 {
        let hour = if self.random.bool() { self.random.i64(98..108) } else { self.random.i64(-5..HOURS + 50) };
        start_of_hour(FIRST) + hour * HOUR + if self.random.u8(..5) == 0 { self.random.i64(0..HOUR) } else { 0 }
    }

    fn filter(&mut self, depth: u8) -> Filter {
        match self.random.u8(..if depth == 0 { 11 } else { 16 }) {
            0 => Filter::one_of(Field::Site, ["T1", "T2_A", "nowhere"]),
            1 => Filter::contains(Field::User, "O"),
            2 => Filter::in_states([gridscope_schema::attempt::State::Failed]),
            3 => Filter::in_table(self.random.choice([Table::Attempts, Table::Holds, Table::Usage]).unwrap()),
            4 => Filter::active_since(self.time()),
            5 => Filter::Between(self.random.choice([Field::Begins, Field::RunEnd]).unwrap(), 0, self.time()),
            6 => Filter::flag(self.random.choice([Field::IsOpen, Field::IsLast]).unwrap()),
            7 => Filter::Exists(self.random.choice([Field::Site, Field::FalseStart]).unwrap()),
            8 => Filter::is(Field::PilotHours, pilot_hour("lab", "T1", None, start_of_hour(self.time()))),
            9 | 10 => Filter::EVERYTHING,
            11 | 12 => Filter::All(vec![self.filter(depth - 1), self.filter(depth - 1)]),
            13 => Filter::Any(vec![self.filter(depth - 1), self.filter(depth - 1)]),
            _ => self.filter(depth - 1).negated(),
        }
    }

    async fn compare_queries(&mut self, count: usize) {
        let rows = Vec::from_iter(self.documents.iter().flat_map(|(id, document)| derive::rows(*id, document)));
        for _ in 0..count {
            let scopes = [Scope::account("lab", "bob"), Scope::sites(&["T1".into()])];
            let scope = scopes.get(self.random.usize(..6)).cloned().unwrap_or(Scope::everything());
            let filter = self.filter(2);
            let visible = Vec::from_iter(rows.iter().filter(|row| scope.includes(row) && filter.matches(row)));
            let fields = [Field::Site, Field::User, Field::State, Field::Origin, Field::Role];
            let field_count = self.random.usize(..3);
            let group_by = self.random.choose_multiple(fields, field_count);

            let metrics = [
                Metric::Max(Field::Updated),
                Metric::Count(Field::IsOpen),
                Metric::Sum(Field::RatedCpuMillis),
                Metric::Min(Field::FalseStart),
            ];
            let mut request = Aggregation::new(filter.clone(), &group_by, &metrics[..self.random.usize(..=4)]);
            let histograms = [Dimension::Histogram(Field::Timestamp, 24 * HOUR), Dimension::Histogram(Field::Cpus, 2)];
            request.group_by.extend(histograms.get(self.random.usize(..6)).cloned());
            let found = self.store.aggregate(&scope, request.clone()).await.unwrap();
            assert_eq!(found, plain_aggregate(&visible, &request), "{scope:?} {request:?}");

            let key_count = self.random.usize(1..4);
            let keys = self.random.choose_multiple([Field::Site, Field::Blame, Field::TaskId, Field::Host], key_count);
            let request = Aggregation::new(filter.clone(), &keys, &[Metric::Sum(Field::Succeeded)]);
            let found = self.store.tabulate(MAX_GROUPS, &scope, request.clone()).await.unwrap();
            assert_eq!(found.to_buckets(), plain_aggregate(&visible, &request), "{scope:?} {request:?}");

            let edge_count = self.random.usize(2..7);
            let mut edges = Vec::from_iter((0..edge_count).map(|_| self.time()));
            edges.extend(self.random.bool().then_some([i64::MIN, i64::MAX]).into_iter().flatten());
            edges.sort_unstable();
            let watermarks = [(("lab".into(), "schedd".into()), self.time())].into();
            let range = edges[0]..edges[edges.len() - 1];
            let mut boundaries = edges[1..edges.len() - 1].to_vec();
            boundaries.dedup();
            let request = UsageRequest { filter, range, boundaries, group_by, watermarks };
            let found = self.store.usage(&scope, request.clone()).await.unwrap();
            assert_eq!(found, plain_usage(&visible, &request), "{scope:?} {request:?}");
        }
    }
}

fn plain_aggregate(rows: &[&Row], request: &Aggregation) -> Vec<Bucket> {
    let mut groups: BTreeMap<Values, Vec<&Row>> = BTreeMap::new();
    for row in rows {
        let part = |dimension: &Dimension| match (dimension, row.get(dimension.field())?) {
            (Dimension::Histogram(_, width), Scalar::Number(time)) => Some(Scalar::Number(time / width * width)),
            (_, value) => Some(value.into_owned()),
        };
        groups.entry(request.group_by.iter().map(part).collect()).or_default().push(row);
    }
    let bucket = |(key, rows): (Values, Vec<&Row>)| {
        let metric = |metric: &Metric| {
            let values = rows.iter().filter_map(|row| row.get(metric.field())?.number());
            let value = match metric {
                Metric::Count(_) => Some(values.count() as i64),
                Metric::Min(_) => values.min(),
                Metric::Max(_) => values.max(),
                _ => values.reduce(|sum, value| sum + value),
            };
            value.map(|value| value as f64)
        };
        Bucket { key, count: rows.len() as u64, metrics: request.metrics.iter().map(metric).collect() }
    };
    groups.into_iter().map(bucket).collect()
}

fn plain_usage(rows: &[&Row], request: &UsageRequest) -> Vec<UsageBucket> {
    let mut cells: BTreeMap<(usize, Values), UsageTotals> = BTreeMap::new();
    for row in rows.iter().filter(|row| Filter::in_usage_tables().matches(row)) {
        let key = Values::from_iter(request.group_by.iter().map(|field| row.get(*field).map(Scalar::into_owned)));
        let inputs = usage::INPUT_FIELDS.map(|field| row.get(field)?.number());
        let open_until = row.get(Field::IsOpen).map(|_| request.watermarks.values().next().copied());
        usage::split(request, inputs, open_until, |interval, totals| {
            *cells.entry((interval, key.clone())).or_default() += totals;
        });
    }
    cells.into_iter().map(|((interval, key), usage)| UsageBucket { interval, key, usage }).collect()
}

pub async fn summaries_equal_a_plain_scan_after_any_change(store: &dyn Store) {
    let seed = std::env::var("GRIDSCOPE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut model = Model { store, documents: BTreeMap::new(), random: Rng::with_seed(seed) };
    model.deliver(None, (0..JOBS).map(|number| spread_job(number, number % 7 != 0)).collect()).await;
    store.refresh().await.unwrap();
    let built = store.update_summaries(SummaryPass::Complete).await.unwrap();
    assert!(built.blocks >= 10 && built.computed_blocks == built.blocks, "{built:?}");
    model.compare_queries(100).await;
    let reads = store.update_summaries(SummaryPass::RemoveOutdated).await.unwrap().reads - built.reads;
    assert!(reads > 100, "only {reads} summaries were read");

    for round in 0..12 {
        let kind = if round < 6 { round } else { model.random.u64(..6) };
        model.change(kind).await;
        // The outdated summaries are still stored.
        model.compare_queries(8).await;
        // An update that is cut off at any point stands for a gateway that is killed.
        let lifetime = Duration::from_millis(model.random.u64(..200));
        _ = tokio::time::timeout(lifetime, store.update_summaries(SummaryPass::Complete)).await;
        model.compare_queries(8).await;
    }
    store.update_summaries(SummaryPass::Complete).await.unwrap();
    model.compare_queries(30).await;
    let checked = store.update_summaries(SummaryPass::Check).await.unwrap();
    assert_eq!((checked.computed_blocks, checked.repaired_blocks), (checked.blocks, 0));
}

pub async fn a_late_fact_outdates_only_the_blocks_of_its_hour(store: &dyn Store) {
    store.ingest(delivery(None, (0..JOBS).map(|number| spread_job(number, true)))).await.unwrap();
    store.refresh().await.unwrap();
    let step = async || store.update_summaries(SummaryPass::Step).await.unwrap();
    let first = step().await;
    assert_eq!((first.computed_blocks, first.missing_blocks), (0, first.blocks));
    while step().await.missing_blocks > 0 {}

    // A replay changes nothing.
    store.ingest(delivery(None, [spread_job(1, true)])).await.unwrap();
    store.refresh().await.unwrap();
    assert_eq!(step().await.missing_blocks, 0);
    store.ingest(delivery(None, [shifted(job(JOBS, Some(60)), FIRST - START + 101 * HOUR)])).await.unwrap();
    store.refresh().await.unwrap();
    assert!((1..=10).contains(&step().await.missing_blocks));
}

pub async fn tasks_are_counted_exactly_up_to_a_limit(store: &dyn Store) {
    for step in 0..3 {
        store.ingest(delivery(None, (step * 200..step * 200 + 200).map(|number| job(number, None)))).await.unwrap();
        store.refresh().await.unwrap();
    }
    let count = async |scope: Scope, limit| store.count_tasks(&scope, Filter::EVERYTHING, limit).await.unwrap();
    // Each of three users has twelve tasks.
    assert_eq!([count(Scope::everything(), u64::MAX).await, count(Scope::everything(), 7).await], [36, 7]);
    assert_eq!([count(Scope::account("lab", "bob"), 13).await, count(Scope::nothing(), 13).await], [12, 0]);
}
