//! The sites and machines that a task's jobs should avoid.

use std::collections::BTreeSet;

use gridscope_schema::catalogue::Audience;

use super::quoting::is_safe_to_paste;
use crate::verdict::TaskVerdicts;

/// Whether a name has the form of `T2_CH_CERN`. CRAB refuses any other name in a list of sites.
fn is_cms_site(name: &str) -> bool {
    let parts: Vec<&str> = name.split('_').collect();
    let is_alphanumeric = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let has_tier_and_country = matches!(parts[..], ["T1" | "T2" | "T3", country, _, ..] if country.len() == 2);
    has_tier_and_country && parts.iter().all(is_alphanumeric)
}

/// The sites and hosts that the task should avoid for now.
///
/// Each list is empty unless the task has succeeded somewhere that is not on the list, or Slurm checks the list.
#[derive(Default)]
pub(super) struct Exclusions<'a> {
    pub sites: Vec<&'a str>,
    pub hosts: Vec<&'a str>,
}

impl<'a> Exclusions<'a> {
    pub fn new(verdicts: &'a TaskVerdicts, audience: Audience) -> Exclusions<'a> {
        let mut failing_sites = BTreeSet::new();
        let mut failing_hosts = BTreeSet::new();
        let ongoing = verdicts.all.iter().filter(|verdict| !verdict.has_recovered);
        for location in ongoing.filter_map(|verdict| verdict.location.as_ref()) {
            match &location.host {
                Some(host) => failing_hosts.insert(host.as_str()),
                None => failing_sites.insert(location.site.as_str()),
            };
        }

        let working_places =
            || verdicts.places_with_successes.iter().filter(|place| !failing_hosts.contains(place.host.as_str()));
        let has_other_site =
            working_places().any(|place| !place.site.is_empty() && !failing_sites.contains(place.site.as_str()));
        let has_other_host = working_places().any(|place| !place.host.is_empty());

        let mut exclusions = Exclusions::default();
        if has_other_site {
            let can_be_listed = |site: &&str| is_safe_to_paste(site) && (!audience.is_crab() || is_cms_site(site));
            exclusions.sites = failing_sites.into_iter().filter(can_be_listed).collect();
        }
        // sbatch refuses a job that no node is left for, so an exclusion cannot leave a Slurm job waiting for ever.
        if has_other_host || audience == Audience::Slurm {
            exclusions.hosts = failing_hosts.into_iter().filter(|host| is_safe_to_paste(host)).collect();
        }
        exclusions
    }

    pub fn crab_line(&self) -> Option<String> {
        if self.sites.is_empty() {
            return None;
        }
        let quoted_sites: Vec<String> = self.sites.iter().map(|site| format!("'{site}'")).collect();
        Some(format!("config.Site.blacklist = [{}]", quoted_sites.join(", ")))
    }

    pub fn slurm_line(&self) -> Option<String> {
        if self.hosts.is_empty() {
            return None;
        }
        Some(format!("#SBATCH --exclude={}", self.hosts.join(",")))
    }

    pub fn is_empty(&self) -> bool {
        self.sites.is_empty() && self.hosts.is_empty()
    }

    /// Returns the ClassAd expression that avoids the sites and hosts.
    pub fn htcondor_clause(&self) -> Option<String> {
        let site_clauses =
            self.sites.iter().map(|site| format!("GLIDEIN_Site =!= \"{site}\" && GLIDEIN_CMSSite =!= \"{site}\""));
        let host_clauses = self.hosts.iter().map(|host| format!("Machine =!= \"{host}\""));
        let clauses: Vec<String> = site_clauses.chain(host_clauses).collect();
        if clauses.is_empty() {
            return None;
        }
        Some(clauses.join(" && "))
    }
}
