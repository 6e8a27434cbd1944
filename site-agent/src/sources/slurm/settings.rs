//! The `[slurm]` table of the settings file.

use std::time::Duration;

use gridscope_schema::document::digest;
use gridscope_schema::facts::Site;
use serde::Deserialize;

/// How a Slurm cluster is read.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SlurmSettings {
    /// The site name under which the cluster's nodes and jobs are shown. By default it is the name of the origin.
    pub site: Option<String>,
    /// The number of seconds between two polls of the cluster. A slow controller is polled less often, so that it
    /// spends at most a tenth of its time on the agent's queries.
    pub poll_seconds: u32,
    /// The number of past days that are read from `sacct` at the first start. Older records can be loaded with
    /// `gridscope import`.
    pub history_days: u32,
    /// The number of seconds after which a Slurm command, such as `squeue` or `sacct`, is killed and counts as failed.
    pub command_timeout_seconds: u32,
    /// Whether jobs' batch scripts are sent to the gateway, and are kept when a ClusterCockpit archive is imported.
    /// The agent's account must be a Slurm operator. A script is fetched while its job runs, so a job that is never
    /// seen running has no script.
    pub scripts: bool,
    /// The names of the users whose jobs are not reported.
    pub exclude_users: Vec<String>,
    /// The names of the Slurm accounts whose jobs are not reported.
    pub exclude_accounts: Vec<String>,
    /// The names of the partitions whose jobs are not reported.
    pub exclude_partitions: Vec<String>,
    /// The revision of these settings. Facts that were read under a higher revision replace facts from a lower one.
    #[serde(skip)]
    pub revision: i64,
    /// Whether the jobs are the caller's own, so that the files of their scripts may be read.
    #[serde(skip)]
    pub may_read_script_files: bool,
}

impl Default for SlurmSettings {
    fn default() -> Self {
        SlurmSettings {
            site: None,
            poll_seconds: 30,
            history_days: 30,
            command_timeout_seconds: 300,
            scripts: false,
            exclude_users: Vec::new(),
            exclude_accounts: Vec::new(),
            exclude_partitions: Vec::new(),
            revision: 0,
            may_read_script_files: false,
        }
    }
}

impl SlurmSettings {
    pub(super) fn command_timeout(&self) -> Duration {
        Duration::from_secs(self.command_timeout_seconds.max(1).into())
    }

    /// Returns a hash of the settings that exclude jobs, or 0 if no job is excluded.
    pub fn exclusions_digest(&self) -> u64 {
        let lists = [&self.exclude_users, &self.exclude_accounts, &self.exclude_partitions];
        if lists.iter().all(|list| list.is_empty()) { 0 } else { digest(&[&format!("{lists:?}")]) }
    }

    /// Returns a hash of the settings that decide which facts a record gives.
    pub fn digest(&self) -> u64 {
        let site_digest = self.site.as_ref().map_or(0, |site| digest(&[site]));
        self.exclusions_digest() ^ site_digest
    }

    pub(super) fn own_site(&self) -> Site {
        self.site.clone().map_or(Site::Local, Site::Own)
    }
}
