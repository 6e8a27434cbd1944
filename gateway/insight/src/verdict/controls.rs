//! Holds the outcomes of other users' jobs. Only counts can be read back, and they name no user or task.

use std::cell::RefCell;
use std::collections::BTreeMap;

use foldhash::HashMap;
use gridscope_schema::UnixSeconds;

use super::control_group::TaskTotals;
use super::signature::FailureSignature;
use super::site_statistics::{IndexedCount, SiteCounts, SiteStatistics};
use super::windows::{TimeWindow, enclose};
use crate::rate::FailureRate;

/// The number of attempts of one task that ended with the same outcome in one time bucket.
pub struct ControlCount<'a> {
    pub site: &'a str,
    /// The host, or `None` for a count that covers the whole site.
    pub host: Option<&'a str>,
    pub user: &'a str,
    pub task: &'a str,
    /// The time at which the first of the attempts ended.
    pub at: UnixSeconds,
    /// How the attempts failed, or `None` if they succeeded.
    pub failure: Option<FailureSignature>,
    pub count: u64,
}

/// The outcomes of other users' jobs, by site, host and time.
#[derive(Default)]
pub struct Controls {
    sites: HashMap<String, SiteCounts>,
    user_indexes: HashMap<String, usize>,
    task_indexes: HashMap<String, usize>,
    site_indexes: HashMap<String, usize>,
    /// Each task's failure rate over all time and all sites.
    task_totals: TaskTotals,
    /// The number of other users whose jobs had an error, by site and template.
    users_with_errors: HashMap<(String, u32), u64>,
    /// The sites for which only one window was fetched, with that window.
    pub fetched_windows: BTreeMap<String, TimeWindow>,
    /// The sites whose attempts before some time could not be fetched. `i64::MAX` means that none could be fetched.
    pub missing_before: BTreeMap<String, UnixSeconds>,
    /// The partly fetched sites that were queried outside their window, with a window that covers all those queries.
    windows_to_fetch: RefCell<BTreeMap<String, TimeWindow>>,
}

impl Controls {
    /// Adds a count. Accounts with the same name are one user, whatever their origin.
    pub fn add(&mut self, ControlCount { site, host, user, task, at, failure, count }: ControlCount) {
        let user = intern(&mut self.user_indexes, user);
        let task = intern(&mut self.task_indexes, task);
        let site = self.sites.entry(site.into()).or_default();
        let counts = match host {
            Some(host) => site.hosts.entry(host.into()).or_default(),
            None => &mut site.whole_site,
        };
        counts.add(IndexedCount { user, task, at, failure, count: count as f64 });
    }

    /// Adds a task's attempts at any one site over all time. Call this after `add`, for tasks that have a count.
    pub fn add_task_total(&mut self, task: &str, site: &str, has_failed: bool, count: u64) {
        let task = intern(&mut self.task_indexes, task);
        let rate = FailureRate::from_outcome(has_failed, count as f64);
        self.task_totals.add_at_site(task, intern(&mut self.site_indexes, site), rate);
        if let Some(site) = self.sites.get_mut(site) {
            site.task_totals.add(task, rate);
        }
    }

    /// Counts one more user whose jobs had the error with this template at a site.
    pub fn add_user_with_error(&mut self, site: &str, template: u32) {
        *self.users_with_errors.entry((site.into(), template)).or_default() += 1;
    }

    pub(super) fn users_with_error(&self, site: &str, template: u32) -> u64 {
        self.users_with_errors.get(&(site.into(), template)).copied().unwrap_or(0)
    }

    /// Whether the controls for this site and time could not be fetched.
    pub(super) fn is_missing(&self, site: &str, at: UnixSeconds) -> bool {
        self.missing_before.get(site).is_some_and(|covered_from| at < *covered_from)
    }

    /// Returns the wider windows that were needed at partly fetched sites.
    ///
    /// Verdicts that were computed from these controls are valid only if the result is empty.
    pub fn into_windows_to_fetch(self) -> BTreeMap<String, TimeWindow> {
        self.windows_to_fetch.into_inner()
    }

    /// Computes how other users' jobs fared at a site within a window.
    ///
    /// With a `signature`, failures with any other signature count as successes.
    pub fn site_statistics(
        &self,
        site: &str,
        window: &TimeWindow,
        signature: Option<FailureSignature>,
    ) -> SiteStatistics {
        self.note_if_not_fetched(site, window);
        match self.sites.get(site) {
            Some(counts) => SiteStatistics::new(counts, &self.task_totals, window, signature),
            None => SiteStatistics::default(),
        }
    }

    fn note_if_not_fetched(&self, site: &str, window: &TimeWindow) {
        let Some(fetched) = self.fetched_windows.get(site) else { return };
        if window.start() < fetched.start() || window.end() > fetched.end() {
            let mut windows_to_fetch = self.windows_to_fetch.borrow_mut();
            let to_fetch = windows_to_fetch.entry(site.into()).or_insert(fetched.clone());
            *to_fetch = enclose(to_fetch, window);
        }
    }
}

/// Returns the index of a name, and gives a new name the next free index.
fn intern(indexes: &mut HashMap<String, usize>, name: &str) -> usize {
    if let Some(index) = indexes.get(name) {
        return *index;
    }
    let index = indexes.len();
    indexes.insert(name.into(), index);
    index
}
