//! Decides whether a site is healthy, from which users failed there and how their tasks did at other sites.
//!
//! First, each task's failures are either counted against the site or left out. Then each user is scaled down to at
//! most [`MAX_ATTEMPTS_PER_USER`] attempts, and the user with the most failures is set aside, so that no single user
//! can turn a site red. The result follows from the 95 % Wilson interval of the other users' failure rate.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_runtime::format::{count, counted};
use gridscope_schema::catalogue::Blame;

use crate::rate::{BAD_FRACTION, FailureRate, HOST_P_VALUE, MIN_HOST_FAILURES};

const MAX_ATTEMPTS_PER_USER: f64 = 20.0;
/// The fewest attempts for which a failure rate counts as borderline. With this many, a rate that is neither clearly
/// good nor clearly bad must be close to the threshold.
const MIN_ATTEMPTS_FOR_DEGRADED: f64 = 60.0;
/// The fewest failing users that can make a site bad or degraded.
const MIN_FAILING_USERS: usize = 3;
/// If most users lose this fraction of their attempts, even program errors count against the site.
const OUTAGE_FRACTION: f64 = 0.8;
/// If half of the users lose this fraction of their attempts, the site is not called good, whatever the exit codes say.
const SUSPICIOUS_FRACTION: f64 = 0.4;

/// The numbers of attempts that ended in each way.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttemptCounts {
    pub succeeded: u64,
    /// The number of all failures, including the two kinds below.
    pub failed: u64,
    /// The number of failures whose exit code points to the program.
    program_errors: u64,
    /// The number of failures at a limit of the job's request, or by a policy. They say nothing about a site.
    limit_failures: u64,
}

impl AttemptCounts {
    /// Adds failures, with the blame that the catalogues give them.
    pub fn add_failures(&mut self, blame: Option<Blame>, attempts: u64) {
        self.failed += attempts;
        match blame {
            Some(Blame::Code) => self.program_errors += attempts,
            Some(Blame::Request | Blame::Scheduler) => self.limit_failures += attempts,
            _ => {}
        }
    }

    pub fn add(&mut self, other: AttemptCounts) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.program_errors += other.program_errors;
        self.limit_failures += other.limit_failures;
    }

    /// Returns the failure rate, leaving out the failures at a limit.
    pub fn rate(&self) -> FailureRate {
        let failed = (self.failed - self.limit_failures) as f64;
        FailureRate { failed, ended: failed + self.succeeded as f64 }
    }
}

/// One task's rates at all sites, in one period.
#[derive(Clone, Debug, Default)]
pub struct TaskRates {
    total: FailureRate,
    /// The rates that no other site's rate beats in both failures and successes. A site that is far worse than any
    /// other is far worse than one of these.
    best: Vec<FailureRate>,
}

impl TaskRates {
    pub fn add_site(&mut self, rate: FailureRate) {
        let is_as_good =
            |one: FailureRate, other: FailureRate| one.failed <= other.failed && one.succeeded() >= other.succeeded();
        self.total += rate;
        if !self.best.iter().any(|best| is_as_good(*best, rate)) {
            self.best.retain(|best| !is_as_good(rate, *best));
            self.best.push(rate);
        }
    }
}

/// One task's attempts at the site. A user's tasks that have no failure can be merged into one entry.
#[derive(Clone, Debug, Default)]
pub struct TaskAtSite<'a> {
    /// Any number that tells users apart.
    pub user: u32,
    /// Such a number for a production workflow. One account submits all workflows, but each has its own configuration.
    pub workflow: Option<u32>,
    pub here: AttemptCounts,
    /// The task's rates at all sites, including this one.
    pub everywhere: Option<&'a TaskRates>,
    /// The task's rate on each of the site's hosts for which [`is_suspect_host`] holds. Other hosts may be left out.
    pub on_hosts: BTreeMap<&'a str, FailureRate>,
}

/// Whether a host with this rate over all its tasks fails enough of them that it may be broken.
pub fn is_suspect_host(rate: FailureRate) -> bool {
    rate.failed >= MIN_HOST_FAILURES && rate.fraction() >= 0.5
}

/// The health of a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteHealth {
    Good,
    Degraded,
    Bad,
    Unknown,
}

/// How a task does away from a site or a host, compared with how it does there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Elsewhere {
    Better,
    FailsToo,
    Inconclusive,
}

impl TaskAtSite<'_> {
    fn compare_with_other_sites(&self) -> Elsewhere {
        let here = self.here.rate();
        // The other sites say whose fault a failure is, so a task with no failure here needs no comparison.
        let Some(everywhere) = self.everywhere.filter(|_| self.here.failed > 0) else { return Elsewhere::Inconclusive };
        // Other sites may be broken too, so a single site that is clearly better is enough.
        if everywhere.best.iter().any(|site| here.is_far_worse_than(*site)) {
            return Elsewhere::Better;
        }
        let elsewhere = everywhere.total.without(here);
        if here.is_similar_to(elsewhere) {
            Elsewhere::FailsToo
        } else if here.fraction() > 2.0 * elsewhere.fraction() && here.p_value_against(elsewhere) < 0.05 {
            Elsewhere::Better
        } else {
            Elsewhere::Inconclusive
        }
    }

    fn rate_on(&self, hosts: &BTreeSet<&str>) -> FailureRate {
        self.on_hosts.iter().filter(|(host, _)| hosts.contains(*host)).map(|(_, rate)| *rate).sum()
    }

    /// Returns the task's rate on the rest of the site.
    fn rate_without(&self, hosts: &BTreeSet<&str>) -> FailureRate {
        self.here.rate().without(self.rate_on(hosts))
    }
}

/// One task's attempts on one host.
struct TaskOnHost<'a> {
    task: &'a TaskAtSite<'a>,
    rate: FailureRate,
}

/// Returns the hosts that fail several users' jobs while the rest of the site works.
fn find_broken_hosts<'a>(tasks: &'a [TaskAtSite]) -> BTreeSet<&'a str> {
    let mut tasks_by_host: BTreeMap<&str, Vec<TaskOnHost>> = BTreeMap::new();
    for task in tasks {
        for (host, &rate) in &task.on_hosts {
            tasks_by_host.entry(host).or_default().push(TaskOnHost { task, rate });
        }
    }
    tasks_by_host.retain(|_, on_host| is_suspect_host(on_host.iter().map(|entry| entry.rate).sum()));
    if tasks_by_host.is_empty() {
        return BTreeSet::new();
    }
    let suspects: BTreeSet<&str> = tasks_by_host.keys().copied().collect();

    let mut rest_by_user: BTreeMap<u32, FailureRate> = BTreeMap::new();
    for task in tasks {
        *rest_by_user.entry(task.user).or_default() += task.rate_without(&suspects);
    }
    let rest_of_site: FailureRate = rest_by_user.into_values().map(|rate| rate.capped(MAX_ATTEMPTS_PER_USER)).sum();

    tasks_by_host.retain(|_, on_host| is_broken_host(on_host, &suspects, rest_of_site));
    tasks_by_host.into_keys().collect()
}

fn is_broken_host(on_host: &[TaskOnHost], suspects: &BTreeSet<&str>, rest_of_site: FailureRate) -> bool {
    let mut total = FailureRate::default();
    let mut failing_users = BTreeSet::new();
    for TaskOnHost { task, rate } in on_host {
        let fails_on_other_hosts_too = rate.failed != 0.0 && rate.is_similar_to(task.rate_without(suspects));
        if fails_on_other_hosts_too {
            continue;
        }
        total += *rate;
        if rate.fraction() > BAD_FRACTION {
            failing_users.insert(task.user);
        }
    }
    failing_users.len() >= 2
        && total.fraction() >= 0.5
        && rest_of_site.fraction() < BAD_FRACTION
        && total.p_value_against(rest_of_site) < HOST_P_VALUE
}

/// One user's attempts, without the failures that are known to be the user's own fault.
#[derive(Default)]
struct UserAttempts {
    /// The successes, and the failures that count against the site.
    against_site: FailureRate,
    /// The failures whose exit code points to the program, with no other evidence either way.
    doubtful_failures: f64,
}

impl UserAttempts {
    fn rate_with_doubtful_failures(&self) -> FailureRate {
        self.against_site + FailureRate::all_failed(self.doubtful_failures)
    }

    fn loses_at_least(&self, fraction: f64) -> bool {
        let rate = self.rate_with_doubtful_failures();
        rate.failed >= 3.0 && rate.fraction() >= fraction
    }
}

/// A site's failures, divided by whom they count against.
struct Attribution {
    users: Vec<UserAttempts>,
    /// The number of failures that were left out because their tasks fail at other sites too.
    failures_seen_everywhere: f64,
}

impl Attribution {
    fn new(tasks: &[TaskAtSite], broken_hosts: &BTreeSet<&str>) -> Attribution {
        let mut by_user_and_workflow: BTreeMap<(u32, Option<u32>), UserAttempts> = BTreeMap::new();
        let mut failures_seen_everywhere = 0.0;
        for task in tasks {
            let elsewhere = task.compare_with_other_sites();
            let failed = task.here.rate().failed;
            let against_site = match elsewhere {
                Elsewhere::Better => failed,
                Elsewhere::FailsToo => task.rate_on(broken_hosts).failed.min(failed),
                Elsewhere::Inconclusive => {
                    let without_program_errors = failed - task.here.program_errors as f64;
                    without_program_errors.max(task.rate_on(broken_hosts).failed).min(failed)
                }
            };
            // A production workflow counts as a user of its own if it does better at other sites.
            let workflow = if elsewhere == Elsewhere::Better { task.workflow } else { None };
            let user = by_user_and_workflow.entry((task.user, workflow)).or_default();
            user.against_site += FailureRate { failed: against_site, ended: against_site + task.here.succeeded as f64 };
            if elsewhere == Elsewhere::FailsToo {
                failures_seen_everywhere += failed - against_site;
            } else {
                user.doubtful_failures += failed - against_site;
            }
        }
        let has_attempts = |user: &UserAttempts| user.rate_with_doubtful_failures().ended > 0.0;
        let users = by_user_and_workflow.into_values().filter(has_attempts).collect();
        Attribution { users, failures_seen_everywhere }
    }

    fn count_users_losing(&self, fraction: f64) -> usize {
        self.users.iter().filter(|user| user.loses_at_least(fraction)).count()
    }

    /// Whether several users, and at least half of all users, lose this fraction of their attempts.
    fn half_of_users_lose(&self, fraction: f64) -> bool {
        let losing = self.count_users_losing(fraction);
        losing >= MIN_FAILING_USERS && 2 * losing >= self.users.len()
    }

    /// Whether so many users lose nearly everything that they cannot all have a bug at the same time.
    fn shows_outage(&self) -> bool {
        let losing = self.count_users_losing(OUTAGE_FRACTION);
        self.half_of_users_lose(OUTAGE_FRACTION) && (losing >= 5 || 3 * losing >= 2 * self.users.len())
    }

    /// Returns each user's failure rate. The doubtful failures count only during an outage.
    fn user_rates(&self) -> Vec<FailureRate> {
        if self.shows_outage() {
            self.users.iter().map(UserAttempts::rate_with_doubtful_failures).collect()
        } else {
            self.users.iter().map(|user| user.against_site).collect()
        }
    }
}

/// The health that follows from the users' failure rates alone.
struct RateAssessment {
    health: SiteHealth,
    /// The user with the most failures, plus the other users who lose more than `BAD_FRACTION`.
    failing_users: usize,
}

fn assess_rates(user_rates: &[FailureRate]) -> RateAssessment {
    let mut rates: Vec<FailureRate> = user_rates.iter().map(|rate| rate.capped(MAX_ATTEMPTS_PER_USER)).collect();
    rates.sort_by(|a, b| b.failed.total_cmp(&a.failed));
    let all: FailureRate = rates.iter().copied().sum();
    let without_worst: FailureRate = rates.iter().skip(1).copied().sum();
    let failing_users = 1 + rates.iter().skip(1).filter(|rate| rate.fraction() > BAD_FRACTION).count();
    let several_fail = failing_users >= MIN_FAILING_USERS;
    let is_borderline =
        without_worst.ended >= MIN_ATTEMPTS_FOR_DEGRADED && without_worst.fraction() > BAD_FRACTION / 2.0;
    let health = if several_fail && without_worst.lower_bound() > BAD_FRACTION {
        SiteHealth::Bad
    } else if without_worst.is_good() || all.is_good() {
        SiteHealth::Good
    } else if several_fail && is_borderline {
        SiteHealth::Degraded
    } else {
        SiteHealth::Unknown
    };
    RateAssessment { health, failing_users }
}

/// Returns a clause that says why many failures do not count against the site. It is empty if there are few failures.
fn explain_discounted_failures(tasks: &[TaskAtSite], failures_seen_everywhere: f64) -> String {
    let mut failures_by_user: BTreeMap<u32, u64> = BTreeMap::new();
    for task in tasks {
        *failures_by_user.entry(task.user).or_default() += task.here.failed;
    }
    let failed: u64 = failures_by_user.values().sum();
    let succeeded: u64 = tasks.iter().map(|task| task.here.succeeded).sum();
    let own_faults: u64 = tasks.iter().map(|task| task.here.program_errors + task.here.limit_failures).sum();
    if (failed as f64) < BAD_FRACTION / 2.0 * (failed + succeeded) as f64 {
        String::new()
    } else if failures_by_user.values().any(|user_failures| 2 * user_failures > failed) {
        ", most of them one person's".into()
    } else if 2.0 * failures_seen_everywhere > failed as f64 {
        ", most of them in tasks that fail at other sites too".into()
    } else if own_faults > 0 {
        format!(", {} of them with an exit code or a limit that points to the job itself", count(own_faults))
    } else {
        String::new()
    }
}

fn describe_broken_hosts(hosts: &BTreeSet<&str>) -> String {
    match hosts.first() {
        None => String::new(),
        Some(host) if hosts.len() == 1 => format!("; the machine {host} fails several people's jobs"),
        Some(_) => format!("; {} machines fail several people's jobs", hosts.len()),
    }
}

/// Returns a site's health, and an explanation that names no user.
pub fn assess(tasks: &[TaskAtSite]) -> (SiteHealth, String) {
    let failed: u64 = tasks.iter().map(|task| task.here.failed).sum();
    let succeeded: u64 = tasks.iter().map(|task| task.here.succeeded).sum();
    let ended = failed + succeeded;
    if ended == 0 {
        return (SiteHealth::Unknown, "no attempt succeeded or failed here".into());
    }
    let broken_hosts = find_broken_hosts(tasks);
    let attribution = Attribution::new(tasks, &broken_hosts);
    let RateAssessment { health, failing_users } = assess_rates(&attribution.user_rates());

    let counts = format!("{} of {} failed", count(failed), counted(ended, "attempt"));
    let hosts = describe_broken_hosts(&broken_hosts);
    if matches!(health, SiteHealth::Bad | SiteHealth::Degraded) {
        let users = attribution.users.len();
        return (
            health,
            format!("{counts}; {failing_users} of {users} people lost more than a fifth of theirs{hosts}"),
        );
    }
    if !broken_hosts.is_empty() {
        return (SiteHealth::Degraded, counts + &hosts);
    }
    if attribution.half_of_users_lose(SUSPICIOUS_FRACTION) {
        let doubt = "half of the people here lose many jobs, and too few of their tasks ran elsewhere to tell why";
        return (SiteHealth::Unknown, format!("{counts}: {doubt}"));
    }
    let discounted = explain_discounted_failures(tasks, attribution.failures_seen_everywhere);
    if health == SiteHealth::Good {
        (health, counts + &discounted)
    } else {
        (health, format!("{counts}{discounted}: too few attempts or people to assess the site"))
    }
}

#[cfg(test)]
mod tests {
    use super::SiteHealth::*;
    use super::*;

    fn task(user: usize, succeeded: u64, failed: u64, blame: Blame) -> TaskAtSite<'static> {
        let mut here = AttemptCounts { succeeded, ..AttemptCounts::default() };
        here.add_failures(Some(blame), failed);
        TaskAtSite { user: user as u32, here, ..TaskAtSite::default() }
    }

    /// Returns the health of a site with one task for each user. `users` has each task's successes and failures.
    fn health(users: &[(u64, u64)], blame: Blame, elsewhere: &[(f64, f64)]) -> SiteHealth {
        let tasks = users.iter().enumerate().map(|(user, &(succeeded, failed))| task(user, succeeded, failed, blame));
        let rates_of = |task: TaskAtSite| {
            let mut rates = TaskRates::default();
            rates.add_site(task.here.rate());
            elsewhere.iter().for_each(|&(failed, ended)| rates.add_site(FailureRate { failed, ended }));
            rates
        };
        let rates = Vec::from_iter(tasks.clone().map(rates_of));
        let tasks = tasks.zip(&rates).map(|(task, rates)| TaskAtSite { everywhere: Some(rates), ..task });
        let (health, _) = assess(&Vec::from_iter(tasks));
        health
    }

    #[test]
    fn only_several_people_together_turn_a_site_red_and_few_jobs_never_turn_it_green() {
        for (users, expected) in [
            (vec![], Unknown),
            (vec![(15, 0)], Unknown),
            (vec![(16, 0)], Good),
            (vec![(0, 100_000)], Unknown),
            (vec![(0, 100_000), (3, 0)], Unknown),
            (vec![(0, 100_000), (40, 1), (25, 0)], Good),
            (vec![(0, 5000), (0, 5000), (30, 0)], Unknown),
            (vec![(2, 30), (1, 12), (0, 9)], Bad),
            (vec![(75, 25); 6], Degraded),
            (vec![(97, 3); 6], Good),
        ] {
            assert_eq!(health(&users, Blame::Site, &[]), expected, "{users:?}");
        }
    }

    #[test]
    fn how_tasks_do_elsewhere_outranks_their_exit_codes() {
        let users = [(20, 20); 4];
        for blame in [Blame::Code, Blame::Site] {
            assert_eq!(health(&users, blame, &[(0.0, 30.0)]), Bad);
            assert_eq!(health(&users, blame, &[(15.0, 30.0), (14.0, 30.0)]), Good);
            assert_eq!(health(&users, blame, &[(40.0, 40.0), (40.0, 40.0), (0.0, 60.0)]), Bad);
        }
        assert_eq!(health(&users, Blame::Request, &[(0.0, 30.0)]), Good);
    }

    #[test]
    fn at_the_only_site_programs_errors_count_once_most_people_lose_nearly_everything() {
        let with_healthy = |failing: &[(u64, u64)], healthy| [failing, &vec![(50, 2); healthy]].concat();
        for (users, expected) in [
            (with_healthy(&[(0, 20); 6], 0), Bad),
            (with_healthy(&[(0, 20); 6], 4), Bad),
            (with_healthy(&[(0, 20); 3], 3), Unknown),
            (with_healthy(&[(20, 20); 6], 0), Unknown),
            (with_healthy(&[(0, 20); 6], 30), Good),
            (with_healthy(&[(70, 30); 9], 0), Good),
        ] {
            assert_eq!(health(&users, Blame::Code, &[]), expected, "{users:?}");
        }
    }

    #[test]
    fn a_machine_is_broken_only_by_several_people_whose_tasks_do_well_on_others() {
        let health = |users: usize, failed_on_others: u64| {
            let unlucky = (0..users).map(|user| TaskAtSite {
                on_hosts: [("wn7", FailureRate::all_failed(10.0))].into(),
                ..task(user, 100 - failed_on_others, 10 + failed_on_others, Blame::Code)
            });
            let healthy = (10..40).map(|user| task(user, 100, 0, Blame::Code));
            let (health, _) = assess(&Vec::from_iter(unlucky.chain(healthy)));
            health
        };
        assert_eq!([health(2, 0), health(1, 0), health(2, 100)], [Degraded, Good, Good]);
    }
}
