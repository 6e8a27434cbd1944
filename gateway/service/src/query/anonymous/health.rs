//! Assesses each site's health from the outcomes of everyone's attempts. [`gridscope_insight::health`] has the rules.

use std::collections::HashMap;
use std::sync::Arc;

use gridscope_insight::health;
use gridscope_insight::health::{AttemptCounts, SiteHealth, TaskAtSite, TaskRates, is_suspect_host};
use gridscope_schema::attempt::State;
use gridscope_schema::facts::TaskKind;
use gridscope_schema::field::Field;
use gridscope_store::Result;
use gridscope_store::query::{Aggregation, Filter, Metric};
use gridscope_store::table::GroupTable;
use tokio::task::block_in_place;

use super::outcomes::{Names, Outcome};
use super::{AnonymousQueries, largest, outcomes};

/// The maximum number of tasks that are compared across sites, starting with the task that has the most failures. The
/// failures of the other tasks are classified by their exit codes.
const MAX_TASKS: usize = 3000;
/// The maximum number of machines that are compared with the rest of their site, starting with the machine that has the
/// most failures.
const MAX_HOSTS: usize = 500;

const WITH_CPU_TIME: [Metric; 3] =
    [Metric::Sum(Field::Succeeded), Metric::Sum(Field::RatedCpuMillis), Metric::Sum(Field::RatedCoreMillis)];
const WITHOUT_CPU_TIME: [Metric; 1] = [Metric::Sum(Field::Succeeded)];

/// The health of one site in one period.
#[derive(Clone)]
pub struct Assessment {
    pub verdict: SiteHealth,
    /// The reason for the verdict, in a sentence.
    pub grounds: String,
    pub succeeded: u64,
    pub failed: u64,
    pub cpu_efficiency: Option<f64>,
}

impl Assessment {
    pub(crate) fn of_idle_site() -> Assessment {
        Assessment::of(&[], None)
    }

    fn of(tasks: &[TaskAtSite], cpu_efficiency: Option<f64>) -> Assessment {
        let (verdict, grounds) = health::assess(tasks);
        Assessment {
            verdict,
            grounds,
            succeeded: tasks.iter().map(|task| task.here.succeeded).sum(),
            failed: tasks.iter().map(|task| task.here.failed).sum(),
            cpu_efficiency,
        }
    }

    pub fn success_rate(&self) -> Option<f64> {
        let ended = self.succeeded + self.failed;
        (ended > 0).then(|| self.succeeded as f64 / ended as f64)
    }
}

impl AnonymousQueries<'_> {
    async fn table(&self, rows: Filter, keys: &[Field], metrics: &[Metric]) -> Result<Arc<GroupTable>> {
        self.context().table_in(&self.0.scope, Aggregation::new(rows, keys, metrics)).await
    }

    /// Assesses each site, or only one, from the `attempts` that succeeded or failed there.
    pub(crate) async fn assess_sites(
        &self,
        attempts: Filter,
        only: Option<&str>,
    ) -> Result<HashMap<String, Assessment>> {
        use Field::{Blame, Host, Site, TaskId, User};

        let anywhere = attempts.and(Filter::Exists(Site));
        let here = match only {
            Some(site) => anywhere.clone().and(Filter::is(Site, site)),
            None => anywhere.clone(),
        };
        let failed = here.clone().and(Filter::in_states([State::Succeeded]).negated());
        let (by_task, by_host) = tokio::try_join!(
            self.table(failed, &[TaskId], &[]),
            self.table(here.clone(), &[Site, Host, Blame], &WITHOUT_CPU_TIME),
        )?;
        let (failing_tasks, suspect_hosts) = block_in_place(|| (failing_tasks(&by_task), suspect_hosts(&by_host)));
        let other_tasks = failing_tasks.clone().negated();

        let (of_tasks, of_others) = tokio::try_join!(
            self.table(
                anywhere.and(failing_tasks.clone()),
                &[Site, User, TaskId, Field::TaskKind, Blame],
                &WITH_CPU_TIME
            ),
            self.table(here.clone().and(other_tasks.clone()), &[Site, User, Blame], &WITH_CPU_TIME),
        )?;
        let mut on_hosts = Vec::new();
        if suspect_hosts != Filter::NOTHING {
            let rows = here.and(suspect_hosts);
            let by_task = [Site, Host, User, TaskId, Blame];
            on_hosts.push(self.table(rows.clone().and(failing_tasks), &by_task, &WITHOUT_CPU_TIME).await?);
            on_hosts.push(self.table(rows.and(other_tasks), &[Site, Host, User, Blame], &WITHOUT_CPU_TIME).await?);
        }
        // Runs in `block_in_place`: hundreds of thousands of groups would stall this Tokio worker.
        Ok(block_in_place(|| assess(&[of_tasks, of_others], &on_hosts, only)))
    }
}

/// Returns the filter for the tasks with the most failures.
fn failing_tasks(failures: &GroupTable) -> Filter {
    let ids = failures.find_key(Field::TaskId);
    let counts =
        failures.counts.iter().enumerate().filter_map(|(group, count)| Some((ids?.value(group)?.text()?, *count)));
    largest_of(Field::TaskId, counts.collect(), MAX_TASKS)
}

/// Returns the filter for the hosts that may be broken.
fn suspect_hosts(by_host: &GroupTable) -> Filter {
    let names = Names::of([by_host]);
    let mut counts: HashMap<(u32, u32), AttemptCounts> = HashMap::new();
    for outcome in outcomes::read(by_host, &names) {
        if let Some(host) = outcome.host {
            counts.entry((outcome.site, host)).or_default().add(outcome.counts);
        }
    }
    let suspects = counts.into_iter().filter(|(_, counts)| is_suspect_host(counts.rate()));
    largest_of(
        Field::Host,
        suspects.map(|((_, host), counts)| (names.hosts[host as usize], counts.failed)).collect(),
        MAX_HOSTS,
    )
}

fn largest_of(field: Field, mut counts: Vec<(&str, u64)>, limit: usize) -> Filter {
    // Equal counts are taken in the order of their names, so that every request takes the same.
    counts.sort_unstable();
    Filter::one_of(field, largest(counts, limit))
}

/// Sorts outcomes by user and task, and adds up those of each task. All of a user's tasks that are not compared across
/// sites become one.
fn merge_by_task(outcomes: &mut Vec<Outcome>) {
    outcomes.sort_unstable_by_key(|outcome| (outcome.user, outcome.task));
    outcomes.dedup_by(|outcome, kept| {
        let is_same_task = (outcome.user, outcome.task) == (kept.user, kept.task);
        if is_same_task {
            kept.counts.add(outcome.counts);
            kept.cpu_millis += outcome.cpu_millis;
            kept.core_millis += outcome.core_millis;
        }
        is_same_task
    });
}

fn assess(
    at_sites: &[Arc<GroupTable>],
    on_hosts: &[Arc<GroupTable>],
    only: Option<&str>,
) -> HashMap<String, Assessment> {
    let names = Names::of(at_sites.iter().chain(on_hosts).map(|table| &**table));
    let by_site = |tables: &[Arc<GroupTable>]| {
        let mut sites = vec![Vec::new(); names.sites.len()];
        for table in tables {
            outcomes::read(table, &names).for_each(|outcome| sites[outcome.site as usize].push(outcome));
        }
        sites
    };
    let mut sites = by_site(at_sites);
    sites.iter_mut().for_each(merge_by_task);
    let mut rates = vec![TaskRates::default(); names.tasks.len()];
    for outcome in sites.iter().flatten() {
        if let Some(task) = outcome.task {
            rates[task as usize].add_site(outcome.counts.rate());
        }
    }

    let mut assessments = HashMap::new();
    for ((site, outcomes), host_outcomes) in names.sites.iter().zip(&sites).zip(by_site(on_hosts)) {
        if outcomes.is_empty() || only.is_some_and(|only| only != *site) {
            continue;
        }
        let to_task = |outcome: &Outcome| TaskAtSite {
            user: outcome.user,
            workflow: outcome.task.filter(|_| outcome.task_kind == Some(TaskKind::WmAgent)),
            here: outcome.counts,
            everywhere: outcome.task.map(|task| &rates[task as usize]),
            ..TaskAtSite::default()
        };
        let mut tasks = Vec::from_iter(outcomes.iter().map(to_task));
        for Outcome { user, task, host, counts, .. } in host_outcomes {
            let position = outcomes.binary_search_by_key(&(user, task), |outcome| (outcome.user, outcome.task));
            if let (Ok(position), Some(host)) = (position, host) {
                *tasks[position].on_hosts.entry(names.hosts[host as usize]).or_default() += counts.rate();
            }
        }
        let cpu_millis: f64 = outcomes.iter().map(|outcome| outcome.cpu_millis).sum();
        let core_millis: f64 = outcomes.iter().map(|outcome| outcome.core_millis).sum();
        assessments
            .insert(site.to_string(), Assessment::of(&tasks, (core_millis > 0.0).then(|| cpu_millis / core_millis)));
    }
    assessments
}
