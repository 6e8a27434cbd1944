//! The third step of the classification: uses the text of the jobs' error, where the statistics have proved nothing.
//!
//! A mount failure or a full scratch disk says what is wrong by itself, so a few jobs are enough.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_runtime::format::counted;
use gridscope_schema::catalogue::Blame;

use super::cases::{CaseGroup, PlaceIndex};
use super::classifier::{Classifier, all_attempts, format_own_rate};
use super::verdicts::{Confidence, Location, Verdict};

/// The most hosts that each get a verdict of their own. More hosts than this are not worth avoiding one by one.
const MAX_BLAMED_HOSTS: usize = 5;
/// A task that has the same error in this many places, and no success, brings the error along itself.
const MIN_PLACES_FOR_OWN_FAULT: usize = 3;
/// The fewest other users whose jobs must have the same error at a site.
const MIN_USERS_WITH_ERROR: u64 = 2;

/// The open cases on one host or at one site.
#[derive(Default)]
struct CasesHere {
    jobs: BTreeSet<usize>,
    places: BTreeSet<PlaceIndex>,
    buckets: BTreeSet<i64>,
}

fn open_cases_by<Key: Ord>(group: &CaseGroup, key: impl Fn(PlaceIndex) -> Option<Key>) -> BTreeMap<Key, CasesHere> {
    let mut by_key: BTreeMap<Key, CasesHere> = BTreeMap::new();
    for case in group.open_cases() {
        let Some(key) = key(case.place) else { continue };
        let here = by_key.entry(key).or_default();
        here.jobs.insert(case.attempt.job);
        here.places.insert(case.place);
        here.buckets.insert(case.bucket());
    }
    by_key
}

impl<'a> Classifier<'a> {
    /// Gives a verdict to the open cases whose error points to a host or a site.
    pub fn blame_places_by_error(&self, group: &mut CaseGroup, verdicts: &mut Vec<Verdict>) {
        let Some(template) = group.error_template else { return };
        if !group.is_blamed_by_error || group.points_to_place() {
            self.blame_sites_with_shared_error(group, template, verdicts);
        }
        if !group.is_blamed_by_error || !group.points_to_place() {
            return;
        }
        let hosts = open_cases_by(group, |place| (!self.history.places[place].host.is_empty()).then_some(place));
        let sites = self.open_cases_by_site(group);
        let place_count = if group.catalogue_blame == Blame::Node { hosts.len() } else { sites.len() };
        let attempts = self.attempt_rate(group, &all_attempts);
        let own_rate =
            format!("{} had this error, on {}", format_own_rate(attempts), counted(hosts.len() as u64, "machine"));
        if place_count >= MIN_PLACES_FOR_OWN_FAULT && self.history.successes.by_place.is_empty() {
            let evidence = format!("{own_rate}, and none succeeded anywhere.");
            let blame = if group.catalogue_blame == Blame::Node { Blame::Code } else { Blame::Unknown };
            group.assign(verdicts, Verdict::new(blame, Confidence::Likely, evidence), |_| true);
            return;
        }

        if group.catalogue_blame == Blame::Node && hosts.len() <= MAX_BLAMED_HOSTS {
            for (&place, here) in &hosts {
                let verdict = self.verdict_on_host(group, place, here);
                group.assign(verdicts, verdict, |case| case.place == place);
            }
        } else {
            for (&site, here) in
                sites.iter().filter(|(site, _)| self.is_better_elsewhere(group, site)).collect::<Vec<_>>()
            {
                let verdict =
                    self.verdict_on_site(group, site, here, Confidence::Likely, ". The error points to the site.");
                group.assign(verdicts, verdict, |case| self.site_of(case.place) == site);
            }
        }
        let place = if group.catalogue_blame == Blame::Node { "the machines" } else { "the site" };
        let attempts = self.attempt_rate(group, &all_attempts);
        let evidence = format!("{} had this error, which points to {place}.", format_own_rate(attempts));
        group.assign(verdicts, Verdict::new(group.catalogue_blame, Confidence::Likely, evidence), |_| true);
    }

    fn open_cases_by_site(&self, group: &CaseGroup) -> BTreeMap<&'a str, CasesHere> {
        open_cases_by(group, |place| Some(self.site_of(place)).filter(|site| !site.is_empty()))
    }

    fn is_better_elsewhere(&self, group: &CaseGroup, site: &str) -> bool {
        let here = self.job_rate(group, &|place, _| self.site_of(place) == site);
        let elsewhere = self.job_rate(group, &|place, _| self.site_of(place) != site);
        here.is_bad() && here.p_value_against(elsewhere) < 0.01
    }

    /// Blames each site at which other users' jobs have the same error, on more than one host.
    fn blame_sites_with_shared_error(&self, group: &mut CaseGroup, template: u32, verdicts: &mut Vec<Verdict>) {
        for (site, here) in self.open_cases_by_site(group) {
            let users = self.controls.users_with_error(site, template);
            // An error of no known kind can be a common phrase, which many users' jobs print for their own reasons.
            let is_telling = group.is_blamed_by_error || self.is_better_elsewhere(group, site);
            let may_be_one_host = here.places.len() == 1 && group.catalogue_blame != Blame::Site;
            if users < MIN_USERS_WITH_ERROR || !is_telling || may_be_one_host {
                continue;
            }
            let reason = format!("; the jobs of {} had the same error there.", counted(users, "other user"));
            let verdict = self.verdict_on_site(group, site, &here, Confidence::Clear, &reason);
            group.assign(verdicts, verdict, |case| self.site_of(case.place) == site);
        }
    }

    fn verdict_on_host(&self, group: &CaseGroup, place: PlaceIndex, here: &CasesHere) -> Verdict {
        let host = &self.history.places[place];
        let evidence = self.place_evidence(group, &format!("on {}", host.host), &|other| other == place, &here.buckets);
        let confidence = if here.jobs.len() >= 2 { Confidence::Clear } else { Confidence::Likely };
        Verdict {
            location: Some(Location { site: host.site.clone(), host: Some(host.host.clone()) }),
            has_recovered: evidence.has_recovered,
            ..Verdict::new(Blame::Node, confidence, format!("{}. The error points to the machine.", evidence.text))
        }
    }

    fn verdict_on_site(
        &self,
        group: &CaseGroup,
        site: &str,
        here: &CasesHere,
        confidence: Confidence,
        reason: &str,
    ) -> Verdict {
        let is_here = |place| self.site_of(place) == site;
        let evidence = self.place_evidence(group, &format!("at {site}"), &is_here, &here.buckets);
        Verdict {
            location: Some(Location { site: site.into(), host: None }),
            has_recovered: evidence.has_recovered,
            ..Verdict::new(Blame::Site, confidence, evidence.text + reason)
        }
    }
}
