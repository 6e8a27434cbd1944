//! Fetches what sites' health is judged by. It covers everyone's jobs, and only counts of them reach a caller.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gridscope_insight::health;
use gridscope_insight::health::{Outcomes, Task, Verdict};
use gridscope_insight::rate::Rate;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::TaskKind;
use gridscope_schema::field::Field;
use gridscope_store::Result;
use gridscope_store::query::{Aggregation, Bucket, Filter, Metric};
use gridscope_store::scope::Scope;

use crate::controls::largest;
use crate::graphql::state_filter;
use crate::reads::QueryContext;

/// The tasks and the machines with the most failures are compared with others. The rest go by their exit codes.
const MAX_TASKS: usize = 3000;
const MAX_HOSTS: usize = 500;
const MIN_HOST_FAILURES: u64 = 5;

/// One site within one period.
pub struct Assessment {
    pub verdict: Verdict,
    pub grounds: String,
    pub succeeded: u64,
    pub failed: u64,
    pub cpu_efficiency: Option<f64>,
}

impl Assessment {
    pub fn of_idle_site() -> Assessment {
        Assessment::of(&[], None)
    }

    fn of(tasks: &[Task], cpu_efficiency: Option<f64>) -> Assessment {
        let (verdict, grounds) = health::judge(tasks);
        Assessment {
            verdict,
            grounds,
            succeeded: tasks.iter().map(|task| task.here.succeeded).sum(),
            failed: tasks.iter().map(|task| task.here.failed).sum(),
            cpu_efficiency,
        }
    }
}

/// Groups attempts by their blame and then by `key`. The first metric counts the successes.
fn by_outcome(rows: Filter, key: &[Field], more: &[Metric]) -> Aggregation {
    Aggregation::new(rows, &[&[Field::Blame], key].concat(), &[&[Metric::Sum(Field::Succeeded)], more].concat())
}

fn add(outcomes: &mut Outcomes, bucket: &Bucket) {
    let succeeded = bucket.metrics[0].unwrap_or(0.0) as u64;
    outcomes.succeeded += succeeded;
    outcomes.add_failures(bucket.text(0).and_then(|blame| blame.parse().ok()), bucket.count - succeeded);
}

fn texts<const N: usize>(bucket: &Bucket) -> [&str; N] {
    std::array::from_fn(|part| bucket.text(part + 1).unwrap_or_default())
}

/// The values of `field` that have the most failures.
async fn worst(reads: &QueryContext, rows: Filter, field: Field, min_failures: u64, limit: usize) -> Result<Filter> {
    let failed = rows.and(state_filter([State::Succeeded]).negated());
    let buckets = reads.aggregate_within(&Scope::everything(), Aggregation::new(failed, &[field], &[])).await?;
    let counts = buckets.iter().filter(|bucket| bucket.count >= min_failures);
    let names = largest(counts.filter_map(|bucket| Some((bucket.text(0)?, bucket.count))), limit);
    Ok(Filter::one_of(field, BTreeSet::from_iter(names)))
}

/// Judges each site by the `attempts` that succeeded or failed there, or `only` one.
pub async fn assess(reads: &QueryContext, attempts: Filter, only: Option<&str>) -> Result<HashMap<String, Assessment>> {
    let everyone = Scope::everything();
    let anywhere = attempts.and(Filter::Known(Field::Site));
    let here = only.map_or_else(|| anywhere.clone(), |site| anywhere.clone().and(Filter::is(Field::Site, site)));
    let failing_tasks = worst(reads, here.clone(), Field::TaskId, 1, MAX_TASKS).await?;
    let failing_hosts = worst(reads, here.clone(), Field::Host, MIN_HOST_FAILURES, MAX_HOSTS).await?;
    let cpu = [Metric::Sum(Field::RatedCpuMillis), Metric::Sum(Field::RatedCoreMillis)];
    let (site, user, task) = (Field::Site, Field::User, Field::TaskId);
    let on_hosts = here.clone().and(failing_hosts);
    let fetch = |request| reads.aggregate_within(&everyone, request);
    let of_tasks =
        fetch(by_outcome(anywhere.and(failing_tasks.clone()), &[site, user, task, Field::TaskKind], &cpu)).await?;
    let of_rest = fetch(by_outcome(here.and(failing_tasks.clone().negated()), &[site, user], &cpu)).await?;
    let tasks_on_hosts =
        fetch(by_outcome(on_hosts.clone().and(failing_tasks.clone()), &[site, Field::Host, user, task], &[])).await?;
    let rest_on_hosts =
        fetch(by_outcome(on_hosts.and(failing_tasks.negated()), &[site, Field::Host, user], &[])).await?;
    Ok(tokio::task::block_in_place(|| {
        let mut sites = Sites::default();
        for bucket in of_tasks.iter().chain(of_rest.iter()) {
            sites.add_attempts(bucket);
        }
        for bucket in tasks_on_hosts.iter().chain(rest_on_hosts.iter()) {
            sites.add_host(bucket);
        }
        sites.assess(only)
    }))
}

#[derive(Default)]
struct Site<'a> {
    /// By person and task id. Each person's other tasks are together under the empty id.
    tasks: BTreeMap<(&'a str, &'a str), Task>,
    cpu_millis: f64,
    core_millis: f64,
}

#[derive(Default)]
struct Sites<'a>(BTreeMap<&'a str, Site<'a>>);

impl<'a> Sites<'a> {
    fn add_attempts(&mut self, bucket: &'a Bucket) {
        let [site, person, id, kind] = texts(bucket);
        let site = self.0.entry(site).or_default();
        site.cpu_millis += bucket.metrics[1].unwrap_or(0.0);
        site.core_millis += bucket.metrics[2].unwrap_or(0.0);
        let task = site.tasks.entry((person, id)).or_insert_with(|| Task {
            person: person.into(),
            workflow: (kind.parse() == Ok(TaskKind::WmAgent)).then(|| id.into()),
            ..Task::default()
        });
        add(&mut task.here, bucket);
    }

    fn add_host(&mut self, bucket: &'a Bucket) {
        let [site, host, person, id] = texts(bucket);
        if let Some(task) = self.0.get_mut(site).and_then(|site| site.tasks.get_mut(&(person, id))) {
            let mut outcomes = Outcomes::default();
            add(&mut outcomes, bucket);
            *task.on_hosts.entry(host.into()).or_default() += outcomes.rate();
        }
    }

    fn assess(self, only: Option<&str>) -> HashMap<String, Assessment> {
        let mut rates: HashMap<&str, Vec<(&str, Rate)>> = HashMap::new();
        for (name, site) in &self.0 {
            for ((_, id), task) in site.tasks.iter().filter(|((_, id), _)| !id.is_empty()) {
                rates.entry(id).or_default().push((name, task.here.rate()));
            }
        }
        let mut assessments = HashMap::new();
        for (name, site) in self.0.into_iter().filter(|(name, _)| only.is_none_or(|only| only == *name)) {
            let compared = |((_, id), task): ((&str, &str), Task)| {
                let others = rates.get(id).into_iter().flatten().filter(|(other, _)| *other != name);
                Task { elsewhere: others.map(|(_, rate)| *rate).collect(), ..task }
            };
            let tasks = Vec::from_iter(site.tasks.into_iter().map(compared));
            let cpu_efficiency = (site.core_millis > 0.0).then(|| site.cpu_millis / site.core_millis);
            assessments.insert(name.into(), Assessment::of(&tasks, cpu_efficiency));
        }
        assessments
    }
}
