//! Assesses each site's health from the outcomes of everyone's attempts. [`gridscope_insight::health`] has the rules.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gridscope_insight::health;
use gridscope_insight::health::{AttemptCounts, SiteHealth, TaskAtSite};
use gridscope_insight::rate::FailureRate;
use gridscope_schema::attempt::State;
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::TaskKind;
use gridscope_schema::field::Field;
use gridscope_store::query::Filter;
use gridscope_store::{Result, group_type};

use super::{AnonymousQueries, largest};

/// The maximum number of tasks that are compared across sites, starting with the task that has the most failures. The
/// failures of the other tasks are classified by their exit codes.
const MAX_TASKS: usize = 3000;
/// The maximum number of machines that are compared with the rest of their site, starting with the machine that has the
/// most failures.
const MAX_HOSTS: usize = 500;
const MIN_HOST_FAILURES: u64 = 5;
/// The placeholder task id for all of a user's tasks that are not compared across sites.
const OTHER_TASKS: &str = "";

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

group_type! {
    struct TaskFailures<'a> {
        by { task_id: Option<&'a str> = TaskId }
    }
}

group_type! {
    struct HostFailures<'a> {
        by { host: Option<&'a str> = Host }
    }
}

group_type! {
    struct TaskGroup<'a> {
        by {
            blame: Option<Blame> = Blame,
            site: &'a str = Site,
            user: &'a str = User,
            task_id: &'a str = TaskId,
            task_kind: Option<TaskKind> = TaskKind,
        }
        metrics {
            succeeded: u64 = Sum(Succeeded),
            cpu_millis: f64 = Sum(RatedCpuMillis),
            core_millis: f64 = Sum(RatedCoreMillis),
        }
    }
}

group_type! {
    struct UserAtSite<'a> {
        by { blame: Option<Blame> = Blame, site: &'a str = Site, user: &'a str = User }
        metrics {
            succeeded: u64 = Sum(Succeeded),
            cpu_millis: f64 = Sum(RatedCpuMillis),
            core_millis: f64 = Sum(RatedCoreMillis),
        }
    }
}

group_type! {
    struct TaskOnHost<'a> {
        by {
            blame: Option<Blame> = Blame,
            site: &'a str = Site,
            host: &'a str = Host,
            user: &'a str = User,
            task_id: &'a str = TaskId,
        }
        metrics { succeeded: u64 = Sum(Succeeded) }
    }
}

group_type! {
    struct UserOnHost<'a> {
        by { blame: Option<Blame> = Blame, site: &'a str = Site, host: &'a str = Host, user: &'a str = User }
        metrics { succeeded: u64 = Sum(Succeeded) }
    }
}

impl AnonymousQueries<'_> {
    /// Assesses each site, or only one, from the `attempts` that succeeded or failed there.
    pub(crate) async fn assess_sites(
        &self,
        attempts: Filter,
        only: Option<&str>,
    ) -> Result<HashMap<String, Assessment>> {
        let queries = &self.0;
        let anywhere = attempts.and(Filter::Exists(Field::Site));
        let here = match only {
            Some(site) => anywhere.clone().and(Filter::is(Field::Site, site)),
            None => anywhere.clone(),
        };
        let failed = here.clone().and(Filter::in_states([State::Succeeded]).negated());

        let by_task = queries.aggregate(TaskFailures::query(failed.clone())).await?;
        let counts = by_task.iter().filter_map(|group| Some((group.task_id?, group.count)));
        let failing_tasks = Filter::one_of(Field::TaskId, BTreeSet::from_iter(largest(counts, MAX_TASKS)));
        let other_tasks = failing_tasks.clone().negated();

        let by_host = queries.aggregate(HostFailures::query(failed)).await?;
        let counts = by_host.iter().filter(|group| group.count >= MIN_HOST_FAILURES);
        let counts = counts.filter_map(|group| Some((group.host?, group.count)));
        let failing_hosts = Filter::one_of(Field::Host, BTreeSet::from_iter(largest(counts, MAX_HOSTS)));
        let on_hosts = here.clone().and(failing_hosts);

        let tasks_at_sites = queries.aggregate(TaskGroup::query(anywhere.and(failing_tasks.clone()))).await?;
        let others_at_sites = queries.aggregate(UserAtSite::query(here.and(other_tasks.clone()))).await?;
        let tasks_on_hosts = queries.aggregate(TaskOnHost::query(on_hosts.clone().and(failing_tasks))).await?;
        let others_on_hosts = queries.aggregate(UserOnHost::query(on_hosts.and(other_tasks))).await?;

        // Runs in `block_in_place`: hundreds of thousands of groups would stall this Tokio worker.
        Ok(tokio::task::block_in_place(|| {
            let mut sites = Sites::default();
            for group in tasks_at_sites.iter() {
                sites.add_attempts(group);
            }
            for UserAtSite { blame, site, user, succeeded, cpu_millis, core_millis, count, key } in
                others_at_sites.iter()
            {
                let task_id = OTHER_TASKS;
                sites.add_attempts(TaskGroup {
                    blame,
                    site,
                    user,
                    task_id,
                    task_kind: None,
                    succeeded,
                    cpu_millis,
                    core_millis,
                    count,
                    key,
                });
            }
            for group in tasks_on_hosts.iter() {
                sites.add_host(group);
            }
            for UserOnHost { blame, site, host, user, succeeded, count, key } in others_on_hosts.iter() {
                sites.add_host(TaskOnHost { blame, site, host, user, task_id: OTHER_TASKS, succeeded, count, key });
            }
            sites.assess(only)
        }))
    }
}

#[derive(Default)]
struct Site<'a> {
    /// By user and task id.
    tasks: BTreeMap<(&'a str, &'a str), TaskAtSite>,
    cpu_millis: f64,
    core_millis: f64,
}

#[derive(Default)]
struct Sites<'a>(BTreeMap<&'a str, Site<'a>>);

impl<'a> Sites<'a> {
    fn add_attempts(&mut self, group: TaskGroup<'a>) {
        let site = self.0.entry(group.site).or_default();
        site.cpu_millis += group.cpu_millis;
        site.core_millis += group.core_millis;
        let task = site.tasks.entry((group.user, group.task_id)).or_insert_with(|| TaskAtSite {
            user: group.user.into(),
            workflow: (group.task_kind == Some(TaskKind::WmAgent)).then(|| group.task_id.into()),
            ..TaskAtSite::default()
        });
        task.here.succeeded += group.succeeded;
        task.here.add_failures(group.blame, group.count - group.succeeded);
    }

    fn add_host(&mut self, group: TaskOnHost<'a>) {
        let site = self.0.get_mut(group.site);
        let Some(task) = site.and_then(|site| site.tasks.get_mut(&(group.user, group.task_id))) else { return };
        let mut outcomes = AttemptCounts::default();
        outcomes.succeeded += group.succeeded;
        outcomes.add_failures(group.blame, group.count - group.succeeded);
        *task.on_hosts.entry(group.host.into()).or_default() += outcomes.rate();
    }

    fn assess(self, only: Option<&str>) -> HashMap<String, Assessment> {
        let mut rates_by_task: HashMap<&str, Vec<(&str, FailureRate)>> = HashMap::new();
        for (name, site) in &self.0 {
            for ((_, task_id), task) in &site.tasks {
                if *task_id != OTHER_TASKS {
                    rates_by_task.entry(task_id).or_default().push((name, task.here.rate()));
                }
            }
        }
        let mut assessments = HashMap::new();
        for (name, site) in self.0.into_iter().filter(|(name, _)| only.is_none_or(|only| only == *name)) {
            let mut tasks = Vec::with_capacity(site.tasks.len());
            for ((_, task_id), task) in site.tasks {
                // The other sites say whose fault a failure is, so a task with no failure here needs no comparison.
                let rates = rates_by_task.get(task_id).filter(|_| task.here.failed > 0);
                let elsewhere = rates.into_iter().flatten().filter(|(other, _)| *other != name);
                tasks.push(TaskAtSite { elsewhere: elsewhere.map(|(_, rate)| *rate).collect(), ..task });
            }
            let cpu_efficiency = (site.core_millis > 0.0).then(|| site.cpu_millis / site.core_millis);
            assessments.insert(name.into(), Assessment::of(&tasks, cpu_efficiency));
        }
        assessments
    }
}
