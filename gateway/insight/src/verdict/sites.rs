//! The second step of the classification: finds the failures that an outage of a site caused.
//!
//! A site is blamed only if other users' jobs fail there too.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::catalogue::Blame;

use super::cases::{AttemptFilter, CaseGroup, PlaceIndex};
use super::classifier::{BACKGROUND_FAILURE_FRACTION, Classifier};
use super::control_group::ControlGroup;
use super::place_evidence::{describe_other_users, keep_larger_group, with_adjacent_buckets};
use super::signature::FailureSignature;
use super::verdicts::{Confidence, Location, Verdict};
use super::windows::{MAX_WINDOW_MARGIN, TimeWindow, WINDOW_MARGINS, widen, window_around};
use crate::rate::{BAD_FRACTION, FailureRate};

/// An outage that other users' jobs show at a site, at times when the task failed there.
#[derive(Default)]
struct Outage {
    /// The time buckets in which the task failed during the outage.
    buckets: BTreeSet<i64>,
    /// The control group of the window in which most users failed.
    other_users: ControlGroup,
    /// The highest number of users, in any window, who failed with the task's signature.
    users_with_signature: usize,
}

impl Outage {
    fn is_near(&self, bucket: i64) -> bool {
        self.buckets.range(window_around(bucket, 1)).next().is_some()
    }
}

impl<'a> Classifier<'a> {
    /// Gives a verdict to the open cases that an outage of a site caused.
    pub fn blame_sites(&mut self, group: &mut CaseGroup, verdicts: &mut Vec<Verdict>) {
        let mut failure_buckets_by_site: BTreeMap<&str, BTreeSet<i64>> = BTreeMap::new();
        for case in group.open_cases() {
            let site = self.site_of(case.place);
            if !site.is_empty() {
                failure_buckets_by_site.entry(site).or_default().insert(case.bucket());
            }
        }
        let outages = self.find_outages(&failure_buckets_by_site, group.signature);
        let is_near_outage =
            |place, bucket| outages.get(self.site_of(place)).is_some_and(|outage| outage.is_near(bucket));
        let outside_outages = self.job_rate(group, &|place, bucket| !is_near_outage(place, bucket));

        for (&site, outage) in &outages {
            let blamed_buckets =
                with_adjacent_buckets(&outage.buckets, &failure_buckets_by_site[site], outside_outages);
            let is_here = |place| self.site_of(place) == site;
            let is_in_outage = |place, bucket| is_here(place) && blamed_buckets.contains(&bucket);
            let Some(confidence) = self.confidence_in_outage(group, outage, &is_in_outage, outside_outages) else {
                continue;
            };
            let evidence = self.place_evidence(group, &format!("at {site}"), &is_here, &blamed_buckets);
            let last_bucket = blamed_buckets.last().copied().unwrap_or(0);
            let text = format!("{}{}.", evidence.text, describe_other_users(&outage.other_users));
            let verdict = Verdict {
                location: Some(Location { site: site.into(), host: None }),
                has_recovered: evidence.has_recovered || self.has_recovered_for_others(site, last_bucket),
                ..Verdict::new(Blame::Site, confidence, text)
            };
            group.assign(verdicts, verdict, |case| is_in_outage(case.place, case.bucket()));
        }
    }

    fn find_outages(
        &mut self,
        failure_buckets_by_site: &BTreeMap<&'a str, BTreeSet<i64>>,
        signature: FailureSignature,
    ) -> BTreeMap<&'a str, Outage> {
        let mut outages: BTreeMap<&str, Outage> = BTreeMap::new();
        for (&site, buckets) in failure_buckets_by_site {
            for &bucket in buckets {
                let Some(window) = self.outage_window(site, bucket) else { continue };
                let outage = outages.entry(site).or_default();
                outage.buckets.insert(bucket);
                keep_larger_group(&mut outage.other_users, &self.site_statistics(site, &window, None).control_group);
                let with_signature = &self.site_statistics(site, &window, Some(signature)).control_group;
                outage.users_with_signature = outage.users_with_signature.max(with_signature.failing_users);
            }
        }
        outages
    }

    /// Returns a window around a time bucket in which other users' jobs show an outage, if there is such a window.
    fn outage_window(&mut self, site: &'a str, bucket: i64) -> Option<TimeWindow> {
        let mut windows = WINDOW_MARGINS.into_iter().map(|margin| window_around(bucket, margin));
        let conclusive_window = windows.find(|window| {
            let others = &self.site_statistics(site, window, None).control_group;
            others.is_bad() || others.is_good()
        })?;
        let nearby = self.site_statistics(site, &window_around(bucket, 1), None).control_group.attempts;
        let worked_at_that_time = nearby.ended >= 5.0 && nearby.fraction() < BAD_FRACTION;
        if worked_at_that_time {
            return None;
        }
        let wider_window = widen(&conclusive_window, 1);
        [conclusive_window, wider_window].into_iter().find(|window| self.site_statistics(site, window, None).has_outage)
    }

    /// Returns how sure it is that the outage caused the task's failures, or `None` if the site should not be blamed.
    fn confidence_in_outage(
        &self,
        group: &CaseGroup,
        outage: &Outage,
        is_in_outage: AttemptFilter,
        outside_outages: FailureRate,
    ) -> Option<Confidence> {
        let mut jobs: BTreeSet<usize> = BTreeSet::new();
        let mut hosts: BTreeSet<PlaceIndex> = BTreeSet::new();
        for case in group.open_cases().filter(|case| is_in_outage(case.place, case.bucket())) {
            jobs.insert(case.attempt.job);
            hosts.insert(case.place);
        }
        let failed = jobs.len() as f64;
        let in_outage = FailureRate { failed, ended: failed + self.history.successes.total(is_in_outage) };
        let users_with_signature = outage.users_with_signature;

        let is_isolated_failure = jobs.len() == 1 && (users_with_signature < 2 || in_outage.fraction() <= 0.5);
        if in_outage.fraction() < BAD_FRACTION || is_isolated_failure {
            return None;
        }
        let p_value = in_outage.p_value_against(outside_outages);
        let has_baseline = outside_outages.ended >= 3.0;
        let fails_outside_outages = outside_outages.fraction() > BACKGROUND_FAILURE_FRACTION;
        let is_no_worse = in_outage.fraction() <= 2.0 * outside_outages.fraction() || p_value >= 0.05;
        if fails_outside_outages && (users_with_signature == 0 || (has_baseline && is_no_worse)) {
            return None;
        }
        let is_spread_out = jobs.len() >= 3 && hosts.len() >= 2;
        if has_baseline && p_value < 0.01 && (users_with_signature > 0 || is_spread_out) {
            return Some(Confidence::Clear);
        }
        // A bug in the task looks no different during an outage, so other users must fail in the same way.
        let is_likely =
            users_with_signature >= 2 && (!group.points_to_task() || outage.other_users.users_better_elsewhere >= 2);
        is_likely.then_some(Confidence::Likely)
    }

    /// Whether other users' latest jobs, in the hours after `last_bucket`, show that the site works again.
    fn has_recovered_for_others(&self, site: &str, last_bucket: i64) -> bool {
        let end = last_bucket + MAX_WINDOW_MARGIN;
        // The window grows backwards from its end until it is conclusive.
        for start in (last_bucket + 1..=end).rev().step_by(2) {
            let others = self.controls.site_statistics(site, &(start..=end), None).control_group;
            if others.is_good() {
                return true;
            }
            if others.capped_rate.is_bad() {
                return false;
            }
        }
        false
    }
}
