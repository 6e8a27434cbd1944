//! Settings files. Every setting is optional, and a misspelt one is an error.

use std::path::{Path, PathBuf};

use classad::Expr;
use gridscope_runtime::clock;
use gridscope_schema::document::digest;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// The `[htcondor]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HtcondorSettings {
    /// The name of the pool's own machines. Without it they go by the origin's name.
    pub site: Option<String>,
    /// Gives a run's site from its job ad, ahead of the CMS and OSG attributes.
    #[serde(deserialize_with = "expression")]
    pub site_expression: Option<Expr>,
    /// Gives a slot's site from its machine ad, ahead of the CMS and OSG attributes.
    #[serde(deserialize_with = "expression")]
    pub slot_site_expression: Option<Expr>,
    /// The jobs for which this is true, or an error, are left out.
    #[serde(deserialize_with = "expression")]
    pub exclude: Option<Expr>,
    /// Accounts that submit for other people, such as CRAB's. Only their jobs belong to the person in `CRAB_UserHN`,
    /// `CMS_SubmissionUser` or `AcctGroupUser`.
    pub service_accounts: Vec<String>,
    /// More attributes to forward: the first 100 of a job by name, cut to 1 KiB each. A name may end in `*`, as in `"ChirpIO_*"`.
    pub extra_attributes: Vec<String>,
    /// The schedd's folder. By default where `condor_config_val` says. With another one, HTCondor's tools are not used.
    pub spool: Option<PathBuf>,
    /// How often to run `condor_status`.
    pub slot_poll_seconds: u32,
    /// How often to run `condor_q` where the queue log is unreadable.
    pub queue_poll_seconds: u32,
    /// When to give up on one of HTCondor's tools.
    pub command_timeout_seconds: u32,
    /// Facts read under a higher one replace those read under a lower one.
    #[serde(skip)]
    pub revision: i64,
}

impl Default for HtcondorSettings {
    fn default() -> Self {
        HtcondorSettings {
            site: None,
            site_expression: None,
            slot_site_expression: None,
            exclude: None,
            service_accounts: vec!["crabtw".into()],
            extra_attributes: Vec::new(),
            spool: None,
            slot_poll_seconds: 60,
            queue_poll_seconds: 30,
            command_timeout_seconds: 60,
            revision: 0,
        }
    }
}

fn expression<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Expr>, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map(Some).map_err(|error| D::Error::custom(format!("not a ClassAd expression: {error}")))
}

#[derive(Serialize, Deserialize)]
struct UsedSettings {
    format: u32,
    digest: u64,
    revision: i64,
    /// The digest from a file of format 1, whose writer kept no other record of its privacy settings.
    #[serde(default)]
    digest_before_upgrade: Option<u64>,
}

impl UsedSettings {
    const FILE: &str = "settings-revision.json";
    const FORMAT: u32 = 2;

    fn read(folder: &Path) -> Option<UsedSettings> {
        let mut used: UsedSettings = serde_json::from_slice(&std::fs::read(folder.join(Self::FILE)).ok()?).ok()?;
        if used.format == 1 {
            used.digest_before_upgrade = Some(used.digest);
            used.format = Self::FORMAT;
        }
        Some(used)
    }

    fn write(&self, folder: &Path) {
        let path = folder.join(Self::FILE);
        if let Err(error) = crate::sources::watch::save_checkpoint(&path, self) {
            tracing::warn!(file = %path.display(), %error, "cannot record which settings are in use");
        }
    }
}

/// The digest of the settings that were in use in `folder` before privacy settings were reported.
pub fn digest_before_upgrade(folder: &Path) -> Option<u64> {
    UsedSettings::read(folder)?.digest_before_upgrade
}

/// Call this once the gateway has accepted the present privacy settings.
pub fn forget_digest_before_upgrade(folder: &Path) {
    if let Some(used) = UsedSettings::read(folder).filter(|used| used.digest_before_upgrade.is_some()) {
        UsedSettings { digest_before_upgrade: None, ..used }.write(folder);
    }
}

impl HtcondorSettings {
    /// A digest of the settings that decide what an ad's facts are.
    pub fn digest(&self) -> u64 {
        let [site, exclude] =
            [&self.site_expression, &self.exclude].map(|it| it.as_ref().map(ToString::to_string).unwrap_or_default());
        let lists = [&self.service_accounts, &self.extra_attributes].map(|list| list.join(","));
        digest(&[self.site.as_deref().unwrap_or(""), &site, &exclude, &lists[0], &lists[1]])
    }
}

/// A higher revision than that of the last settings that were used in `folder`, unless these are those. Reading a
/// source again then replaces what the earlier settings made of it.
pub fn take_revision(folder: &Path, digest: u64) -> i64 {
    match UsedSettings::read(folder) {
        Some(last) if last.digest == digest => last.revision,
        last => {
            // Going by the clock too keeps it rising if this file is lost, or cannot be written.
            let revision = clock::now().max(last.as_ref().map_or(0, |last| last.revision + 1));
            let digest_before_upgrade = last.and_then(|last| last.digest_before_upgrade);
            UsedSettings { format: UsedSettings::FORMAT, digest, revision, digest_before_upgrade }.write(folder);
            revision
        }
    }
}

#[cfg(test)]
mod tests {
    use gridscope_runtime::settings::parse;

    use super::*;

    #[test]
    fn a_mistake_names_its_line_and_the_fix() {
        let error = |text| parse::<HtcondorSettings>(text).unwrap_err();
        assert_eq!(
            error("site = 'A'\nservice_acounts = []"),
            "2: service_acounts: no such setting; the nearest is `service_accounts`"
        );
        assert!(error("\n\nsite_expression = 'a +'").starts_with("3: site_expression: not a ClassAd expression"));
        assert!(error("site = ").starts_with("1: "));
    }
}
