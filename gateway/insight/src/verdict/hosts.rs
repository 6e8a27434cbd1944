//! The first step of the classification: finds the failures that a broken host caused.
//!
//! A broken host fails its jobs at once, so it is always free and drains the queue. Its failures are therefore taken
//! out before any other rate is tested.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::catalogue::Blame;

use super::cases::{CaseGroup, PlaceIndex};
use super::classifier::{BACKGROUND_FAILURE_FRACTION, Classifier};
use super::control_group::ControlGroup;
use super::place_evidence::{describe_other_users, keep_larger_group, with_adjacent_buckets};
use super::signature::FailureSignature;
use super::site_statistics::SiteStatistics;
use super::verdicts::{Confidence, Location, Place, Verdict};
use super::windows::{TimeWindow, WINDOW_MARGINS, window_around};
use crate::rate::{BAD_FRACTION, FailureRate, HOST_P_VALUE, MIN_HOST_FAILURES};

/// If this fraction of the attempts on a site's other hosts fails, the problem is not one broken host.
const WIDESPREAD_FAILURE_FRACTION: f64 = 0.3;

/// The task's failure rate in each time bucket.
type RateByBucket = BTreeMap<i64, FailureRate>;

type HostsByBucket<'a> = BTreeMap<i64, Vec<&'a str>>;

fn rate_within(rates: &RateByBucket, window: &TimeWindow) -> FailureRate {
    rates.range(window.clone()).map(|(_, rate)| *rate).sum()
}

/// The task's own failure rates on all hosts, for one group of cases. Each job counts once on each host.
///
/// A host is *suspect* if at least three of the task's jobs fail there, and at least half.
struct OwnRates<'a> {
    places: &'a [Place],
    by_place: BTreeMap<PlaceIndex, RateByBucket>,
    totals_by_place: BTreeMap<PlaceIndex, FailureRate>,
    /// The rates at each site, without its suspect hosts.
    by_site: BTreeMap<&'a str, RateByBucket>,
    /// The rates at each site, on all of its hosts.
    by_whole_site: BTreeMap<&'a str, RateByBucket>,
    /// The hosts at each site that have a failure in each time bucket.
    failing_hosts: BTreeMap<&'a str, HostsByBucket<'a>>,
    total: FailureRate,
    total_without_suspects: FailureRate,
}

impl<'a> OwnRates<'a> {
    fn new(classifier: &Classifier<'a>, group: &CaseGroup) -> Self {
        let mut by_place: BTreeMap<PlaceIndex, RateByBucket> = BTreeMap::new();
        for (&place, successes) in &classifier.history.successes.by_place {
            let rates = successes.iter().map(|(&bucket, &count)| (bucket, FailureRate::all_succeeded(count)));
            by_place.insert(place, rates.collect());
        }
        for case in &group.cases {
            let failures = if case.is_first_on_host { 1.0 } else { 0.0 };
            *by_place.entry(case.place).or_default().entry(case.bucket()).or_default() +=
                FailureRate::all_failed(failures);
        }

        let mut totals_by_place = BTreeMap::new();
        let mut by_site: BTreeMap<&str, RateByBucket> = BTreeMap::new();
        let mut by_whole_site: BTreeMap<&str, RateByBucket> = BTreeMap::new();
        let mut failing_hosts: BTreeMap<&str, HostsByBucket> = BTreeMap::new();
        let places = &classifier.history.places;
        let mut total = FailureRate::default();
        let mut total_without_suspects = FailureRate::default();
        for (&place, rates) in &by_place {
            let place_total: FailureRate = rates.values().copied().sum();
            totals_by_place.insert(place, place_total);
            total += place_total;
            let whole_site_rates = by_whole_site.entry(classifier.site_of(place)).or_default();
            let failing_at_site = failing_hosts.entry(classifier.site_of(place)).or_default();
            for (&bucket, &rate) in rates {
                *whole_site_rates.entry(bucket).or_default() += rate;
                if rate.failed > 0.0 {
                    failing_at_site.entry(bucket).or_default().push(&places[place].host);
                }
            }
            let site_rates = by_site.entry(classifier.site_of(place)).or_default();
            if !place_total.is_mostly_failing() {
                total_without_suspects += place_total;
                for (&bucket, &rate) in rates {
                    *site_rates.entry(bucket).or_default() += rate;
                }
            }
        }
        OwnRates {
            places,
            by_place,
            totals_by_place,
            by_site,
            by_whole_site,
            failing_hosts,
            total,
            total_without_suspects,
        }
    }

    fn candidate(&self, index: PlaceIndex) -> CandidateHost<'a, '_> {
        let place = &self.places[index];
        CandidateHost {
            site: &place.site,
            name: &place.host,
            rates: &self.by_place[&index],
            site_rates: &self.by_site[place.site.as_str()],
            whole_site_rates: &self.by_whole_site[place.site.as_str()],
            failing_hosts: &self.failing_hosts[place.site.as_str()],
            elsewhere: self.rate_elsewhere(index),
            is_suspect: self.totals_by_place[&index].is_mostly_failing(),
        }
    }

    /// Returns the task's rate on all other hosts.
    ///
    /// Suspect hosts are left out because they may be broken too, unless the task does not do well on the rest either.
    fn rate_elsewhere(&self, index: PlaceIndex) -> FailureRate {
        let here = self.totals_by_place[&index];
        let mut on_unsuspected_hosts = self.total_without_suspects;
        if !here.is_mostly_failing() {
            on_unsuspected_hosts = on_unsuspected_hosts.without(here);
        }
        if on_unsuspected_hosts.ended >= 5.0 && on_unsuspected_hosts.fraction() < BAD_FRACTION {
            on_unsuspected_hosts
        } else {
            self.total.without(here)
        }
    }
}

/// A host on which the task failed, with the task's own rates on and around it.
struct CandidateHost<'a, 'rates> {
    site: &'a str,
    name: &'a str,
    rates: &'rates RateByBucket,
    /// The rates at the host's site, without the suspect hosts.
    site_rates: &'rates RateByBucket,
    /// The rates on all hosts of the site.
    whole_site_rates: &'rates RateByBucket,
    failing_hosts: &'rates HostsByBucket<'a>,
    /// The rate on other hosts, at any site and time.
    elsewhere: FailureRate,
    is_suspect: bool,
}

/// The result of checking a host within one window.
enum HostCheck {
    /// The host is broken. The control group says how other users fared on it.
    Broken(ControlGroup),
    NotToBlame,
    NeedsWiderWindow,
}

/// The rates on one host and on the rest of its site, within one window.
struct HostComparison<'a> {
    host: &'a CandidateHost<'a, 'a>,
    statistics: &'a SiteStatistics,
    own_on_host: FailureRate,
    /// The task's rate on the site's other hosts that are not suspect.
    own_on_rest: FailureRate,
    others_on_host: ControlGroup,
}

impl<'a> HostComparison<'a> {
    fn new(host: &'a CandidateHost<'a, 'a>, window: &TimeWindow, statistics: &'a SiteStatistics) -> Self {
        let own_on_host = rate_within(host.rates, window);
        let mut own_on_rest = rate_within(host.site_rates, window);
        if !host.is_suspect {
            own_on_rest = own_on_rest.without(own_on_host);
        }
        let others_on_host = statistics.hosts.get(host.name).cloned().unwrap_or_default();
        HostComparison { host, statistics, own_on_host, own_on_rest, others_on_host }
    }

    /// Returns the rate of the task and of other users together on the rest of the site.
    fn combined_on_rest(&self) -> FailureRate {
        self.own_on_rest + self.statistics.rate_without_suspects
    }

    /// Whether many jobs fail on the rest of the site. Other users' jobs decide alone if there are enough of them.
    fn is_rest_failing(&self) -> bool {
        let others_on_rest = self.statistics.rate_without_suspects;
        let rate = if others_on_rest.ended >= 5.0 { others_on_rest } else { self.combined_on_rest() };
        rate.fraction() >= BAD_FRACTION
    }

    fn is_whole_site_failing(&self) -> bool {
        self.statistics.has_outage || (self.is_rest_failing() && self.combined_on_rest().is_bad())
    }

    fn shows_broken_host(&self, signature: FailureSignature) -> bool {
        let own = self.own_on_host;
        let others = &self.others_on_host;
        let elsewhere = self.host.elsewhere;
        let others_have_signature = others.failing_users_by_signature.contains_key(&signature);
        let others_fail_too = others.attempts.fraction() >= 0.5
            && ((others_have_signature && others.failing_users >= 2) || own.failed >= 3.0);

        let own_p_value = own.p_value_against(elsewhere);
        let mut p_value = own_p_value;
        let mut failures = own.failed;
        if others_fail_too {
            p_value *= others.capped_rate.p_value_against(self.statistics.rate_without_suspects);
            failures += others.attempts.failed;
        }
        let is_significant =
            p_value < HOST_P_VALUE || (others_fail_too && self.statistics.broken_hosts.contains(self.host.name));
        let has_enough_data =
            own.fraction() >= 0.5 && failures >= MIN_HOST_FAILURES && self.combined_on_rest().ended >= 5.0;

        // A task that also fails in this way on other hosts must fail clearly more often on this host.
        let fraction_on_rest = if self.own_on_rest.is_bad() { self.own_on_rest.fraction() } else { 0.0 };
        let baseline_fraction = elsewhere.fraction().max(fraction_on_rest);
        let stands_out = if elsewhere.ended < 3.0 {
            others_fail_too && others_have_signature
        } else if baseline_fraction > BACKGROUND_FAILURE_FRACTION {
            own.fraction() > 2.0 * baseline_fraction && own_p_value < 0.05
        } else {
            true
        };
        has_enough_data && !self.is_rest_failing() && stands_out && is_significant
    }
}

impl<'a> Classifier<'a> {
    /// Gives a verdict to the cases that a broken host caused.
    pub fn blame_hosts(&mut self, group: &mut CaseGroup, verdicts: &mut Vec<Verdict>) {
        let own_rates = OwnRates::new(self, group);
        let mut failure_buckets_by_place: BTreeMap<PlaceIndex, BTreeSet<i64>> = BTreeMap::new();
        for case in &group.cases {
            if !self.history.places[case.place].host.is_empty() {
                failure_buckets_by_place.entry(case.place).or_default().insert(case.bucket());
            }
        }

        for (&place, failure_buckets) in &failure_buckets_by_place {
            let host = own_rates.candidate(place);
            // A broken host fails half of the task's jobs in some window, and so in some time bucket.
            if host.rates.values().all(|rate| rate.fraction() < 0.5) {
                continue;
            }
            let mut broken_buckets = BTreeSet::new();
            let mut other_users = ControlGroup::default();
            for &bucket in failure_buckets {
                if let HostCheck::Broken(others_on_host) = self.check_host_around(&host, group.signature, bucket) {
                    broken_buckets.insert(bucket);
                    keep_larger_group(&mut other_users, &others_on_host);
                }
            }
            let blamed_buckets = with_adjacent_buckets(&broken_buckets, failure_buckets, host.elsewhere);
            if blamed_buckets.is_empty() {
                continue;
            }
            let label = format!("on {}", host.name);
            let evidence = self.place_evidence(group, &label, &|other| other == place, &blamed_buckets);
            let other_users = describe_other_users(&other_users);
            let text = format!("{}{other_users}. The site's other machines do not fail this often.", evidence.text);
            let verdict = Verdict {
                location: Some(Location { site: host.site.into(), host: Some(host.name.into()) }),
                has_recovered: evidence.has_recovered,
                ..Verdict::new(Blame::Node, Confidence::Clear, text)
            };
            group.assign(verdicts, verdict, |case| case.place == place && blamed_buckets.contains(&case.bucket()));
        }
    }

    /// Checks a host in wider and wider windows around a time bucket, until one window decides.
    fn check_host_around(
        &mut self,
        host: &CandidateHost<'a, '_>,
        signature: FailureSignature,
        bucket: i64,
    ) -> HostCheck {
        for margin in WINDOW_MARGINS {
            match self.check_host(host, signature, &window_around(bucket, margin)) {
                HostCheck::NeedsWiderWindow => continue,
                decision => return decision,
            }
        }
        HostCheck::NotToBlame
    }

    fn check_host(
        &mut self,
        host: &CandidateHost<'a, '_>,
        signature: FailureSignature,
        window: &TimeWindow,
    ) -> HostCheck {
        let others_on_host = self.site_statistics(host.site, window, None).hosts.get(host.name);
        let works_for_others =
            others_on_host.is_some_and(|others| others.attempts.ended >= 2.0 && others.attempts.fraction() < 0.5);
        if works_for_others || self.other_hosts_fail_too(host, signature, window) {
            return HostCheck::NotToBlame;
        }
        // The second pass counts only failures with the task's signature. While the whole site fails in one way, a
        // broken host stands out by failing in another way.
        let mut is_whole_site_failing = true;
        for counted_signature in [None, Some(signature)] {
            let statistics = self.site_statistics(host.site, window, counted_signature);
            let comparison = HostComparison::new(host, window, statistics);
            if comparison.is_whole_site_failing() {
                continue;
            }
            is_whole_site_failing = false;
            if comparison.shows_broken_host(signature) {
                return HostCheck::Broken(comparison.others_on_host);
            }
        }
        // A wider window would only dilute a fault of the whole site.
        if is_whole_site_failing { HostCheck::NotToBlame } else { HostCheck::NeedsWiderWindow }
    }

    /// Whether the site's other hosts fail in the same way, counting both the task's jobs and other users' jobs.
    fn other_hosts_fail_too(
        &mut self,
        host: &CandidateHost<'a, '_>,
        signature: FailureSignature,
        window: &TimeWindow,
    ) -> bool {
        let with_any_signature = self.site_statistics(host.site, window, None).control_group.attempts;
        let site_fails_often = with_any_signature.fraction() >= WIDESPREAD_FAILURE_FRACTION;

        let statistics = self.site_statistics(host.site, window, Some(signature));
        let others_on_host = statistics.hosts.get(host.name).map(|others| others.attempts).unwrap_or_default();
        let others_on_rest = statistics.attempts.without(others_on_host);
        let own_on_host = rate_within(host.rates, window);
        let own_on_rest = rate_within(host.whole_site_rates, window).without(own_on_host);

        let combined_on_rest = own_on_rest + others_on_rest;
        let is_common = own_on_rest.fraction() >= WIDESPREAD_FAILURE_FRACTION
            || combined_on_rest.fraction() >= WIDESPREAD_FAILURE_FRACTION;
        // One outage gives different codes to different kinds of job, so other users can fail with another signature.
        let failures_on_host = others_on_host.failed + own_on_host.failed;
        let is_spread_out = combined_on_rest.failed >= failures_on_host / 2.0;
        let is_widespread = is_common || (site_fails_often && is_spread_out);
        if !is_widespread {
            return false;
        }
        let failing_for_task = host.failing_hosts.range(window.clone()).flat_map(|(_, names)| names.iter().copied());
        let failing_for_others = statistics.hosts.iter().filter(|(_, others)| others.attempts.failed > 0.0);
        let mut other_failing_hosts =
            failing_for_task.chain(failing_for_others.map(|(name, _)| name.as_str())).filter(|name| *name != host.name);
        let Some(first) = other_failing_hosts.next() else { return false };
        other_failing_hosts.any(|name| name != first)
    }
}
