//! Expresses privacy settings as a set of restrictions, so that a lost or loosened setting is noticed.
//!
//! Both the gateway and the agent's state folder remember the set, because either copy can be lost.
//!
//! Release 0.1.0 recorded only a digest of its settings, in format 1 of `settings-revision.json`. The functions for
//! legacy digests decide from that digest whether an upgrade may have loosened the settings.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use gridscope_schema::document::digest;
use gridscope_schema::wire::{PrivacyStatus, Restrictions, restriction};
use serde::{Deserialize, Serialize};

use crate::sources::settings::{HtcondorSettings, digest_before_upgrade, forget_digest_before_upgrade};
use crate::sources::slurm::SlurmSettings;
use crate::sources::watch::save_checkpoint;

const FILE_NAME: &str = "privacy.json";
const FORMAT: u32 = 1;

/// Returns one restriction for each exclusion of either scheduler.
///
/// Excluded names and expressions are hashed, because restrictions leave the site.
pub fn from_exclusions(htcondor: &HtcondorSettings, slurm: &SlurmSettings) -> Restrictions {
    let htcondor_expressions: Vec<String> = htcondor.exclude.iter().map(ToString::to_string).collect();
    let values_by_setting = [
        (restriction::HTCONDOR_EXCLUDE, &htcondor_expressions),
        (restriction::SLURM_USERS, &slurm.exclude_users),
        (restriction::SLURM_ACCOUNTS, &slurm.exclude_accounts),
        (restriction::SLURM_PARTITIONS, &slurm.exclude_partitions),
    ];
    let mut restrictions = Restrictions::new();
    for (setting, values) in values_by_setting {
        for value in values {
            let hash = digest(&[setting, value]) as u32;
            restrictions.insert(format!("{setting} {hash:08x}"));
        }
    }
    restrictions
}

/// Returns the format 1 digests of HTCondor settings that are no stricter than `settings`: the same settings, the same
/// without the exclusion, and the defaults.
pub fn legacy_htcondor_digests(settings: &HtcondorSettings) -> Vec<u64> {
    let mut digests = Vec::new();
    // In format 1, `service_accounts` was empty by default.
    for service_accounts in [settings.service_accounts.clone(), Vec::new()] {
        for exclude in [settings.exclude.clone(), None] {
            let service_accounts = service_accounts.clone();
            digests.push(HtcondorSettings { service_accounts, exclude, ..settings.clone() }.digest());
        }
    }
    digests.push(HtcondorSettings { service_accounts: Vec::new(), ..HtcondorSettings::default() }.digest());
    digests
}

/// Returns the format 1 digests of Slurm settings that are no stricter than `settings`: the same settings, the same
/// without the exclusions, and the defaults.
pub fn legacy_slurm_digests(settings: &SlurmSettings) -> Vec<u64> {
    let site_digest = settings.site.as_ref().map_or(0, |site| digest(&[site]));
    vec![site_digest ^ settings.exclusions_digest(), site_digest, 0]
}

/// Returns whether the settings that were used in `folder` before an upgrade may have been stricter.
///
/// Only their digest is known, which is the XOR of the digests of two tables. The settings count as no stricter only if
/// that digest combines one of `first_digests` with one of `second_digests`.
pub fn may_have_been_stricter_before_upgrade(folder: &Path, first_digests: &[u64], second_digests: &[u64]) -> bool {
    let Some(old_digest) = digest_before_upgrade(folder) else { return false };
    let is_known = first_digests.iter().any(|first| second_digests.contains(&(old_digest ^ first)));
    !is_known
}

/// The contents of `privacy.json`.
#[derive(Serialize, Deserialize)]
struct RestrictionsFile {
    format: u32,
    restrictions: Restrictions,
}

/// The current restrictions, compared with those that the state folder remembers from earlier runs.
pub(super) struct RestrictionHistory {
    state_folder: PathBuf,
    /// The current restrictions and the lifted restrictions, as they are reported to the gateway.
    pub report: PrivacyStatus,
}

impl RestrictionHistory {
    /// Reads the remembered restrictions, and adds the `current` restrictions to the file.
    ///
    /// With `may_have_been_stricter`, an unknown restriction is reported as lifted.
    pub fn open(
        state_folder: &Path,
        current: Restrictions,
        may_have_been_stricter: bool,
    ) -> anyhow::Result<RestrictionHistory> {
        let remembered = load(state_folder)?;
        if !current.is_subset(&remembered) {
            save(state_folder, remembered.union(&current).cloned().collect());
        }
        let mut lifted: Restrictions = remembered.difference(&current).cloned().collect();
        if may_have_been_stricter {
            lifted.insert(restriction::UNKNOWN.to_owned());
        }
        let report = PrivacyStatus { restrictions: current, lifted };
        Ok(RestrictionHistory { state_folder: state_folder.into(), report })
    }

    /// Forgets the lifted restrictions. Call this once the gateway has accepted a report that lists them.
    pub fn mark_accepted(&mut self) {
        if !self.report.lifted.is_empty() {
            self.report.lifted.clear();
            save(&self.state_folder, self.report.restrictions.clone());
        }
        forget_digest_before_upgrade(&self.state_folder);
    }
}

/// Reads the remembered restrictions. A damaged file reads as one unknown restriction, which then counts as lifted.
fn load(state_folder: &Path) -> anyhow::Result<Restrictions> {
    let path = state_folder.join(FILE_NAME);
    let bytes = match std::fs::read(&path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Restrictions::new()),
        Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
    };
    match serde_json::from_slice::<RestrictionsFile>(&bytes) {
        Ok(file) => Ok(file.restrictions),
        Err(_) => Ok(Restrictions::from([restriction::UNKNOWN.to_owned()])),
    }
}

/// Writes the remembered restrictions. A failure is only logged, because the gateway keeps the same record.
fn save(state_folder: &Path, restrictions: Restrictions) {
    let path = state_folder.join(FILE_NAME);
    if let Err(error) = save_checkpoint(&path, &RestrictionsFile { format: FORMAT, restrictions }) {
        tracing::warn!(file = %path.display(), %error, "cannot record the privacy settings");
    }
}
