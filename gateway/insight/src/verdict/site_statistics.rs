//! Computes the control groups for one site and for each of its hosts, and finds the broken hosts.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::UnixSeconds;

use super::control_group::{ControlGroup, ControlTask, TaskTotals};
use super::signature::FailureSignature;
use super::windows::{TimeWindow, time_bucket};
use crate::rate::{BAD_FRACTION, FailureRate, HOST_P_VALUE, MIN_HOST_FAILURES};

/// A `ControlCount`, with indexes in place of the names of the user and the task.
pub(super) struct IndexedCount {
    pub user: usize,
    pub task: usize,
    pub at: UnixSeconds,
    pub failure: Option<FailureSignature>,
    pub count: f64,
}

/// The counts for one site or one host, by time bucket.
#[derive(Default)]
pub(super) struct BucketedCounts {
    by_bucket: BTreeMap<i64, Vec<IndexedCount>>,
}

impl BucketedCounts {
    pub fn add(&mut self, count: IndexedCount) {
        self.by_bucket.entry(time_bucket(count.at)).or_default().push(count);
    }

    fn total_attempts(&self) -> f64 {
        self.by_bucket.values().flatten().map(|entry| entry.count).sum()
    }

    /// Sums each task's counts within a window. The result is sorted by task index.
    ///
    /// With a `signature`, failures with any other signature count as successes.
    fn by_task(&self, window: &TimeWindow, signature: Option<FailureSignature>) -> Vec<ControlTask> {
        let mut entries: Vec<&IndexedCount> =
            self.by_bucket.range(window.clone()).flat_map(|(_, entries)| entries).collect();
        entries.sort_by_key(|entry| entry.task);
        entries.chunk_by(|a, b| a.task == b.task).map(|entries| sum_task(entries, signature)).collect()
    }
}

fn sum_task(entries: &[&IndexedCount], only_signature: Option<FailureSignature>) -> ControlTask {
    let mut task = ControlTask::default();
    for entry in entries {
        task.task = entry.task;
        task.user = entry.user;
        let failure = entry.failure.filter(|signature| only_signature.is_none_or(|only| only == *signature));
        task.rate += FailureRate::from_outcome(failure.is_some(), entry.count);
        if let Some(signature) = failure {
            task.failures.add(Some(entry.at), &[signature]);
        }
    }
    task
}

/// All counts that were fetched for one site.
#[derive(Default)]
pub(super) struct SiteCounts {
    pub whole_site: BucketedCounts,
    /// The counts for single hosts. They are also included in `whole_site`, and not every host has them.
    pub hosts: BTreeMap<String, BucketedCounts>,
    pub task_totals: TaskTotals,
}

impl SiteCounts {
    /// Whether all of the site's attempts ran on one host.
    fn has_single_host(&self) -> bool {
        self.hosts.len() == 1
            && self.hosts.values().all(|host| host.total_attempts() == self.whole_site.total_attempts())
    }
}

/// How other users' jobs fared at one site within one window.
#[derive(Default)]
pub struct SiteStatistics {
    /// The control group for the site without its broken hosts.
    pub control_group: ControlGroup,
    /// Whether `control_group` is bad, and stays bad when the worst of its hosts is left out too.
    pub has_outage: bool,
    /// The unscaled failure rate on all hosts.
    pub attempts: FailureRate,
    /// The control group for each host.
    pub hosts: BTreeMap<String, ControlGroup>,
    /// The capped failure rate without the suspect hosts, which are those that fail half of their jobs.
    pub rate_without_suspects: FailureRate,
    /// The hosts that fail several users' jobs while the rest of the site works.
    pub broken_hosts: BTreeSet<String>,
}

impl SiteStatistics {
    pub(super) fn new(
        site: &SiteCounts,
        totals_everywhere: &TaskTotals,
        window: &TimeWindow,
        signature: Option<FailureSignature>,
    ) -> SiteStatistics {
        let tasks = SiteTasks::new(site, totals_everywhere, window, signature);
        let hosts = tasks.host_groups();
        let without_suspects = tasks.group_without(|host| hosts[host].attempts.is_mostly_failing());
        let broken_hosts: BTreeSet<String> = hosts
            .iter()
            .filter(|(_, on_host)| is_broken_host(on_host, &without_suspects))
            .map(|(host, _)| host.clone())
            .collect();
        let control_group = tasks.group_without(|host| broken_hosts.contains(host));

        // A broken host that is not proven yet would make its site look bad, so an outage must show without the worst
        // host too. A site with a single host is that host, and nothing is left out.
        let worst_host = if site.has_single_host() { None } else { host_with_most_failures(&hosts, &broken_hosts) };
        let has_outage = control_group.is_bad()
            && tasks.group_without(|host| broken_hosts.contains(host) || Some(host) == worst_host).is_bad();

        SiteStatistics {
            control_group,
            has_outage,
            attempts: tasks.whole_site_group.attempts,
            hosts,
            rate_without_suspects: without_suspects.capped_rate,
            broken_hosts,
        }
    }
}

fn is_broken_host(on_host: &ControlGroup, without_suspects: &ControlGroup) -> bool {
    on_host.attempts.is_mostly_failing()
        && on_host.failing_users >= 2
        && on_host.attempts.failed >= MIN_HOST_FAILURES
        && without_suspects.capped_rate.fraction() < BAD_FRACTION
        && on_host.attempts.p_value_against(without_suspects.attempts) < HOST_P_VALUE
}

fn host_with_most_failures<'a>(
    hosts: &'a BTreeMap<String, ControlGroup>,
    excluded: &BTreeSet<String>,
) -> Option<&'a str> {
    let candidates = hosts.iter().filter(|(host, _)| !excluded.contains(*host));
    let (host, _) = candidates.max_by_key(|(_, group)| group.attempts.failed as u64)?;
    Some(host)
}

/// The tasks that ran at one site within one window, from which control groups are built.
struct SiteTasks<'a> {
    /// The tasks on the whole site, sorted by task index.
    whole_site: Vec<ControlTask>,
    whole_site_group: ControlGroup,
    by_host: BTreeMap<&'a str, Vec<ControlTask>>,
    totals_at_site: &'a TaskTotals,
    totals_everywhere: &'a TaskTotals,
}

impl<'a> SiteTasks<'a> {
    fn new(
        site: &'a SiteCounts,
        totals_everywhere: &'a TaskTotals,
        window: &TimeWindow,
        signature: Option<FailureSignature>,
    ) -> Self {
        let whole_site = site.whole_site.by_task(window, signature);
        let totals_at_site = &site.task_totals;
        let whole_site_group = ControlGroup::new(with_full_rates(&whole_site), totals_at_site, totals_everywhere);
        let by_host =
            site.hosts.iter().map(|(host, counts)| (host.as_str(), counts.by_task(window, signature))).collect();
        SiteTasks { whole_site, whole_site_group, by_host, totals_at_site, totals_everywhere }
    }

    fn host_groups(&self) -> BTreeMap<String, ControlGroup> {
        let mut groups = BTreeMap::new();
        for (&host, tasks) in &self.by_host {
            let group = ControlGroup::new(with_full_rates(tasks), self.totals_at_site, self.totals_everywhere);
            groups.insert(host.to_owned(), group);
        }
        groups
    }

    /// Returns the site's control group without the attempts on some hosts.
    fn group_without(&self, is_excluded: impl Fn(&str) -> bool) -> ControlGroup {
        let excluded_hosts = self.by_host.iter().filter(|(host, _)| is_excluded(host));
        let mut excluded_tasks = excluded_hosts.flat_map(|(_, tasks)| tasks).peekable();
        if excluded_tasks.peek().is_none() {
            return self.whole_site_group.clone();
        }
        let mut rates: Vec<FailureRate> = self.whole_site.iter().map(|task| task.rate).collect();
        for excluded in excluded_tasks {
            if let Ok(index) = self.whole_site.binary_search_by_key(&excluded.task, |task| task.task) {
                rates[index] = rates[index].without(excluded.rate);
            }
        }
        ControlGroup::new(self.whole_site.iter().zip(rates), self.totals_at_site, self.totals_everywhere)
    }
}

fn with_full_rates(tasks: &[ControlTask]) -> impl Iterator<Item = (&ControlTask, FailureRate)> {
    tasks.iter().map(|task| (task, task.rate))
}
