//! The HTCondor settings, and the revision number that tells newer settings from older ones.
//!
//! Every setting is optional, and a misspelt key is an error.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use classad::Expr;
use gridscope_error_text::Catalogue;
use gridscope_runtime::clock;
use gridscope_schema::document::digest;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// How gridscope reads an HTCondor schedd and its pool.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HtcondorSettings {
    /// The site name for the pool's own machines, as opposed to glideins. By default the origin's name.
    pub site: Option<String>,
    /// A ClassAd expression that is evaluated in a job ad and gives the name of the site where the job ran. If it
    /// gives no name, the standard CMS and OSG attributes are used.
    #[serde(deserialize_with = "parse_expression")]
    #[schemars(with = "Option<String>")]
    pub site_expression: Option<Expr>,
    /// A ClassAd expression that is evaluated in a machine ad and gives the name of the slot's site. If it gives no
    /// name, the standard CMS and OSG attributes are used.
    #[serde(deserialize_with = "parse_expression")]
    #[schemars(with = "Option<String>")]
    pub slot_site_expression: Option<Expr>,
    /// A ClassAd expression that is evaluated in each job ad. A job is not reported if the result is true or an error.
    /// If the result is undefined, the job is reported.
    #[serde(deserialize_with = "parse_expression")]
    #[schemars(with = "Option<String>")]
    pub exclude: Option<Expr>,
    /// The accounts that submit jobs for other people, such as CRAB's. A job of one of these accounts belongs to the
    /// person named in `CRAB_UserHN`, `CMS_SubmissionUser` or `AcctGroupUser`. Any other job belongs to its owner.
    pub service_accounts: Vec<String>,
    /// The names of more job attributes to forward. A name may end in `*`, as in `"ChirpIO_*"`. For each job, the first
    /// 100 in order of name are forwarded, and each value is cut to 1 KiB. Secrets, such as the environment, the
    /// arguments and claim ids, are never forwarded.
    pub extra_attributes: Vec<String>,
    /// The schedd's spool folder, which holds `job_queue.log` and the history files. By default the folder that
    /// `condor_config_val SPOOL` prints. If you name another folder, gridscope reads only the files in it, and runs
    /// neither `condor_q` nor `condor_status`.
    pub spool: Option<PathBuf>,
    /// The number of seconds between two runs of `condor_status`, which lists the pool's slots.
    pub slot_poll_seconds: u32,
    /// The number of seconds between two runs of `condor_q`. It is run only while `job_queue.log` cannot be read.
    pub queue_poll_seconds: u32,
    /// The number of seconds after which an HTCondor tool that has not finished is killed.
    pub command_timeout_seconds: u32,
    /// The revision of these settings. Facts read under a higher revision replace facts read under a lower one.
    #[serde(skip)]
    pub revision: i64,
    /// The catalogue with which exception messages in job ads are read. Without it, the messages are ignored.
    #[serde(skip)]
    pub error_catalogue: Option<Arc<Catalogue>>,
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
            error_catalogue: None,
        }
    }
}

impl HtcondorSettings {
    pub fn command_timeout(&self) -> Duration {
        Duration::from_secs(self.command_timeout_seconds.max(1).into())
    }

    /// Returns a digest of the settings that affect the facts read from a job ad.
    pub fn digest(&self) -> u64 {
        let to_text = |expression: &Option<Expr>| expression.as_ref().map(Expr::to_string).unwrap_or_default();
        digest(&[
            self.site.as_deref().unwrap_or(""),
            &to_text(&self.site_expression),
            &to_text(&self.exclude),
            &self.service_accounts.join(","),
            &self.extra_attributes.join(","),
        ])
    }
}

fn parse_expression<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Expr>, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map(Some).map_err(|error| D::Error::custom(format!("not a ClassAd expression: {error}")))
}

/// The digest and revision of the settings that were last used with a state folder.
#[derive(Serialize, Deserialize)]
struct RevisionFile {
    format: u32,
    digest: u64,
    revision: i64,
    /// The digest from a file of format 1, whose writer kept no other record of its privacy settings.
    #[serde(default)]
    digest_before_upgrade: Option<u64>,
}

impl RevisionFile {
    const NAME: &str = "settings-revision.json";
    const FORMAT: u32 = 2;

    fn read(folder: &Path) -> Option<RevisionFile> {
        let bytes = std::fs::read(folder.join(Self::NAME)).ok()?;
        let mut file: RevisionFile = serde_json::from_slice(&bytes).ok()?;
        if file.format == 1 {
            file.digest_before_upgrade = Some(file.digest);
            file.format = Self::FORMAT;
        }
        Some(file)
    }

    fn write(&self, folder: &Path) {
        let path = folder.join(Self::NAME);
        if let Err(error) = crate::sources::watch::save_checkpoint(&path, self) {
            tracing::warn!(file = %path.display(), %error, "cannot record which settings are in use");
        }
    }
}

/// Returns the revision of the settings with this digest, and records it in `folder`.
///
/// Unchanged settings keep their revision. Changed settings get a higher one, so that reading a source again replaces
/// the facts that were read under the earlier settings.
pub fn assign_revision(folder: &Path, digest: u64) -> i64 {
    let previous = RevisionFile::read(folder);
    if let Some(previous) = &previous
        && previous.digest == digest
    {
        return previous.revision;
    }
    // The clock keeps the revision rising even if the file is lost, or cannot be written.
    let revision = clock::now().max(previous.as_ref().map_or(0, |previous| previous.revision + 1));
    let digest_before_upgrade = previous.and_then(|previous| previous.digest_before_upgrade);
    RevisionFile { format: RevisionFile::FORMAT, digest, revision, digest_before_upgrade }.write(folder);
    revision
}

/// Returns the digest of the settings that were used in `folder` by a release that did not report privacy settings.
pub fn digest_before_upgrade(folder: &Path) -> Option<u64> {
    RevisionFile::read(folder)?.digest_before_upgrade
}

/// Deletes the [`digest_before_upgrade`]. Call this once the gateway has accepted the current privacy settings.
pub fn forget_digest_before_upgrade(folder: &Path) {
    if let Some(file) = RevisionFile::read(folder)
        && file.digest_before_upgrade.is_some()
    {
        RevisionFile { digest_before_upgrade: None, ..file }.write(folder);
    }
}

#[cfg(test)]
mod tests {
    use gridscope_runtime::settings::parse;

    use super::*;

    #[test]
    fn an_error_names_the_line_and_the_fix() {
        let error = |text| parse::<HtcondorSettings>(text).unwrap_err();
        assert_eq!(
            error("site = 'A'\nservice_acounts = []"),
            "2: service_acounts: no such setting; the nearest is `service_accounts`"
        );
        assert!(error("\n\nsite_expression = 'a +'").starts_with("3: site_expression: not a ClassAd expression"));
        assert!(error("site = ").starts_with("1: "));
    }
}
