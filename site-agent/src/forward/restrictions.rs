//! Privacy settings as a set of restrictions, so that a setting which is lost or loosened is noticed.
//!
//! The gateway and the agent's state folder each remember the set, as either can be lost.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use gridscope_schema::document::digest;
use gridscope_schema::wire::{PrivacyReport, Restrictions, restriction};
use serde::{Deserialize, Serialize};

use crate::sources::settings::{HtcondorSettings, digest_before_upgrade, forget_digest_before_upgrade};
use crate::sources::slurm::SlurmSettings;
use crate::sources::watch::save_checkpoint;

const FILE: &str = "privacy.json";

/// The exclusions of both schedulers. Excluded names and expressions are hashed, as they leave the site.
pub fn of_exclusions(htcondor: &HtcondorSettings, slurm: &SlurmSettings) -> Restrictions {
    let expression = Vec::from_iter(htcondor.exclude.as_ref().map(ToString::to_string));
    let lists = [
        (restriction::HTCONDOR_EXCLUDE, &expression),
        (restriction::SLURM_USERS, &slurm.exclude_users),
        (restriction::SLURM_ACCOUNTS, &slurm.exclude_accounts),
        (restriction::SLURM_PARTITIONS, &slurm.exclude_partitions),
    ];
    let mut restrictions = Restrictions::new();
    for (setting, values) in lists {
        restrictions.extend(values.iter().map(|value| format!("{setting} {:08x}", digest(&[setting, value]) as u32)));
    }
    restrictions
}

/// The digests that a file of format 1 has for these settings, and for the same without exclusions.
pub fn old_htcondor_digests(settings: &HtcondorSettings) -> Vec<u64> {
    let mut digests = Vec::new();
    // That format's default had no service account.
    for service_accounts in [settings.service_accounts.clone(), Vec::new()] {
        for exclude in [settings.exclude.clone(), None] {
            let service_accounts = service_accounts.clone();
            digests.push(HtcondorSettings { service_accounts, exclude, ..settings.clone() }.digest());
        }
    }
    digests.push(HtcondorSettings { service_accounts: Vec::new(), ..HtcondorSettings::default() }.digest());
    digests
}

/// As [`old_htcondor_digests`], for Slurm.
pub fn old_slurm_digests(settings: &SlurmSettings) -> Vec<u64> {
    let site = settings.site.as_ref().map_or(0, |site| digest(&[site]));
    vec![site ^ settings.exclusions_digest(), site, 0]
}

/// Whether the settings before an upgrade may have been stricter. Only their digest is known, so they are safe only if
/// it combines one of `first` with one of `second`.
pub fn is_changed_by_upgrade(folder: &Path, first: &[u64], second: &[u64]) -> bool {
    digest_before_upgrade(folder).is_some_and(|old| first.iter().all(|part| !second.contains(&(old ^ part))))
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    restrictions: Restrictions,
}

/// The restrictions that a state folder remembers, compared with the present ones.
pub(crate) struct Remembered {
    folder: PathBuf,
    pub report: PrivacyReport,
}

impl Remembered {
    /// Adds the present restrictions to the folder's record. A damaged record counts as a lost setting.
    pub fn open(folder: &Path, restrictions: Restrictions, is_changed_by_upgrade: bool) -> anyhow::Result<Remembered> {
        let path = folder.join(FILE);
        let unknown = || Restrictions::from([restriction::UNKNOWN.to_owned()]);
        let earlier = match std::fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_or_else(|_| unknown(), |old: Stored| old.restrictions),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Restrictions::new(),
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        };
        if !restrictions.is_subset(&earlier) {
            save(folder, &earlier | &restrictions);
        }
        let mut lifted = &earlier - &restrictions;
        if is_changed_by_upgrade {
            lifted.extend(unknown());
        }
        Ok(Remembered { folder: folder.into(), report: PrivacyReport { restrictions, lifted } })
    }

    /// Forgets the lifted restrictions, once the gateway has accepted a report that names them.
    pub fn accept(&mut self) {
        if !std::mem::take(&mut self.report.lifted).is_empty() {
            save(&self.folder, self.report.restrictions.clone());
        }
        forget_digest_before_upgrade(&self.folder);
    }
}

/// A full disk does not stop the agent, as the gateway keeps the same record.
fn save(folder: &Path, restrictions: Restrictions) {
    let path = folder.join(FILE);
    if let Err(error) = save_checkpoint(&path, &Stored { format: 1, restrictions }) {
        tracing::warn!(file = %path.display(), %error, "cannot record the privacy settings");
    }
}
