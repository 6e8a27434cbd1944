//! Combines the outcomes of other users' tasks into a control group, in which no single user dominates.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gridscope_schema::UnixSeconds;

use super::signature::FailureSignature;
use crate::rate::{BAD_FRACTION, FailureRate};
use crate::time::earliest;

/// The number of attempts to which each user's rate is scaled down.
const MAX_ATTEMPTS_PER_USER: f64 = 10.0;

/// The failure rate of each task over all time, by the task's index.
#[derive(Default)]
pub(super) struct TaskTotals {
    rates: Vec<FailureRate>,
    /// By the task's index, and then by the site's.
    rates_by_site: Vec<Vec<FailureRate>>,
}

impl TaskTotals {
    pub fn add(&mut self, task: usize, rate: FailureRate) {
        *entry(&mut self.rates, task) += rate;
    }

    pub fn add_at_site(&mut self, task: usize, site: usize, rate: FailureRate) {
        self.add(task, rate);
        *entry(entry(&mut self.rates_by_site, task), site) += rate;
    }

    /// Whether the task does far better than `rate` at some site. The task's other sites may be broken too.
    fn has_far_better_site(&self, task: usize, rate: FailureRate) -> bool {
        let mut sites = self.rates_by_site.get(task).into_iter().flatten();
        sites.any(|site| site.ended > 0.0 && rate.is_far_worse_than(*site))
    }

    fn get(&self, task: usize) -> FailureRate {
        self.rates.get(task).copied().unwrap_or_default()
    }
}

/// Returns an element, and first extends the list to it with default values.
fn entry<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}

/// When some failures began, and their distinct signatures.
#[derive(Default)]
pub(super) struct FailureSummary {
    since: Option<UnixSeconds>,
    signatures: Vec<FailureSignature>,
}

impl FailureSummary {
    pub fn add(&mut self, since: Option<UnixSeconds>, signatures: &[FailureSignature]) {
        self.since = earliest(self.since, since);
        for signature in signatures {
            if !self.signatures.contains(signature) {
                self.signatures.push(*signature);
            }
        }
    }
}

/// The attempts of another user's task at one site or on one host, within a window.
#[derive(Default)]
pub(super) struct ControlTask {
    pub task: usize,
    pub user: usize,
    pub rate: FailureRate,
    pub failures: FailureSummary,
}

/// The attempts of one other user's tasks.
#[derive(Default)]
struct ControlUser {
    rate: FailureRate,
    failures: FailureSummary,
    /// Whether one of the user's tasks does significantly better at other sites or times.
    does_better_elsewhere: bool,
}

/// How other users' jobs fared at one site or on one host, within a window.
#[derive(Clone, Debug, Default)]
pub struct ControlGroup {
    /// The failure rate after each user has been scaled down to a few attempts.
    pub capped_rate: FailureRate,
    /// The failure rate without scaling.
    pub attempts: FailureRate,
    pub users: usize,
    /// The number of users who lose more than a fifth of their attempts.
    pub failing_users: usize,
    /// The number of failing users whose tasks do better at other sites or times.
    pub users_better_elsewhere: usize,
    /// The time of the failing users' first failure.
    pub since: Option<UnixSeconds>,
    /// The number of failing users who have each signature.
    pub(super) failing_users_by_signature: HashMap<FailureSignature, usize>,
    /// The number of users, for each signature, with a task that was left out because it fails at other sites too.
    pub(super) excluded_users_by_signature: HashMap<FailureSignature, usize>,
}

impl ControlGroup {
    /// Builds the group from tasks, each paired with the part of its rate that should count.
    pub(super) fn new<'a>(
        tasks: impl Iterator<Item = (&'a ControlTask, FailureRate)>,
        totals_at_site: &TaskTotals,
        totals_everywhere: &TaskTotals,
    ) -> ControlGroup {
        let mut users: BTreeMap<usize, ControlUser> = BTreeMap::new();
        let mut excluded_users: BTreeSet<(FailureSignature, usize)> = BTreeSet::new();
        for (task, rate) in tasks.filter(|(_, rate)| rate.ended > 0.0) {
            let everywhere = totals_everywhere.get(task.task);
            let at_other_sites = everywhere.without(totals_at_site.get(task.task));
            let fails_elsewhere_too = rate.failed > 0.0 && rate.is_similar_to(at_other_sites);
            if fails_elsewhere_too && !totals_everywhere.has_far_better_site(task.task, rate) {
                excluded_users.extend(task.failures.signatures.iter().map(|signature| (*signature, task.user)));
                continue;
            }
            let user = users.entry(task.user).or_default();
            user.rate += rate;
            user.failures.add(task.failures.since, &task.failures.signatures);
            if !user.does_better_elsewhere {
                let baseline = if at_other_sites.ended >= 3.0 { at_other_sites } else { everywhere.without(rate) };
                user.does_better_elsewhere = fails_elsewhere_too || rate.p_value_against(baseline) < 0.05;
            }
        }

        let mut group = ControlGroup::default();
        for (signature, _user) in excluded_users {
            *group.excluded_users_by_signature.entry(signature).or_default() += 1;
        }
        for user in users.into_values() {
            group.add_user(user);
        }
        group
    }

    fn add_user(&mut self, user: ControlUser) {
        self.users += 1;
        self.capped_rate += user.rate.capped(MAX_ATTEMPTS_PER_USER);
        self.attempts += user.rate;
        if user.rate.fraction() > BAD_FRACTION {
            self.failing_users += 1;
            self.users_better_elsewhere += usize::from(user.does_better_elsewhere);
            self.since = earliest(self.since, user.failures.since);
            for signature in user.failures.signatures {
                *self.failing_users_by_signature.entry(signature).or_default() += 1;
            }
        }
    }

    /// Whether the group's failures point to the place.
    ///
    /// Two users could each have a bug. Two thirds of the users must therefore fail, or two must do better elsewhere.
    pub fn is_bad(&self) -> bool {
        let most_users_fail = 3 * self.failing_users >= 2 * self.users;
        self.capped_rate.is_bad() && self.failing_users >= 2 && (self.users_better_elsewhere >= 2 || most_users_fail)
    }

    pub fn is_good(&self) -> bool {
        self.capped_rate.is_good()
    }
}
