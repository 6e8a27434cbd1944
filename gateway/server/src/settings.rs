//! The gateway's settings file, `gridscope.toml`.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use gridscope_agent::forward::errors::ErrorScope;
use gridscope_agent::settings::ErrorSettings;
use gridscope_agent::sources::node::NodeSettings;
use gridscope_agent::sources::settings::{HtcondorSettings, assign_revision};
use gridscope_agent::sources::slurm::SlurmSettings;
use gridscope_runtime::settings::load;
use schemars::JsonSchema;
use serde::Deserialize;

/// The name of the settings file in a data folder.
pub(crate) const FILE_NAME: &str = "gridscope.toml";

/// The settings of a gateway.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Which certificates and tokens are accepted, and which roles their holders get.
    pub auth: gridscope_auth::Settings,
    /// How `up` and `import` read HTCondor.
    pub htcondor: HtcondorSettings,
    /// How `up` and `import` read Slurm.
    pub slurm: SlurmSettings,
    /// How `up` samples its host, and how the metrics of other collectors are named.
    pub node: NodeSettings,
    /// Whose error files `up` reads.
    pub privacy: LocalPrivacySettings,
    /// How `up` and `why` find errors in the files of failed jobs.
    pub errors: ErrorSettings,
    /// How to connect to OpenSearch or Elasticsearch, if the store is there. Paths in this table are relative to the
    /// settings file.
    pub store: Option<gridscope_store_opensearch::Settings>,
    /// The gateway's address, limits and intervals.
    pub server: ServerSettings,
    /// When records expire. Records without a limit are kept for ever.
    pub retention: gridscope_service::maintenance::RetentionSettings,
    /// How notifications are sent, by mail and to webhooks.
    pub notify: gridscope_service::notifications::NotifySettings,
}

impl Settings {
    /// Gives the schedulers' settings their revision, which rises when those settings change. Facts that are read from
    /// now on then replace the facts that were read under earlier settings.
    pub fn assign_revision(&mut self, folder: &Path) {
        let privacy_digest = u64::from(self.privacy.error_excerpts == Some(true));
        let revision = assign_revision(folder, self.htcondor.digest() ^ self.slurm.digest() ^ privacy_digest);
        self.htcondor.revision = revision;
        self.slurm.revision = revision;
    }
}

/// The `[privacy]` table.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LocalPrivacySettings {
    /// Whether `up` reads the files of failed jobs, and stores a few lines with the error, without secrets. By default
    /// it does so only for the jobs of the account that runs it. `true` adds other people's jobs, and `false` reads
    /// none.
    pub error_excerpts: Option<bool>,
}

impl LocalPrivacySettings {
    pub(crate) fn error_scope(self) -> Option<ErrorScope> {
        match self.error_excerpts {
            None => Some(ErrorScope::OwnAccount),
            Some(true) => Some(ErrorScope::OwnAccountAndPeople),
            Some(false) => None,
        }
    }
}

#[derive(Args, Clone, Default)]
pub struct SettingsFile {
    /// The settings file. By default gridscope.toml in the data folder, if there is one.
    #[arg(long, value_name = "FILE", env = "GRIDSCOPE_CONFIG")]
    pub config: Option<PathBuf>,
}

impl SettingsFile {
    /// Returns the file given by `--config`, or else the data folder's settings file if it has one.
    pub fn path(&self, data_folder: Option<&Path>) -> Option<PathBuf> {
        if let Some(path) = &self.config {
            return Some(path.clone());
        }
        let path = data_folder?.join(FILE_NAME);
        // A broken link counts as a file, so that it causes an error and not the default settings.
        path.symlink_metadata().is_ok().then_some(path)
    }

    /// Reads the settings file. Without a file, returns the defaults.
    pub fn load(&self, data_folder: Option<&Path>) -> anyhow::Result<Settings> {
        let Some(path) = self.path(data_folder) else { return Ok(Settings::default()) };
        let mut settings: Settings = load(&path)?;
        if let Some(folder) = std::path::absolute(&path)?.parent() {
            if let Some(store) = &mut settings.store {
                store.resolve_paths(folder);
            }
            settings.errors.resolve_paths(folder);
            settings.notify.resolve_paths(folder);
            settings.auth.resolve_paths(folder);
        }
        Ok(settings)
    }
}

/// The `[server]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// The address under which others reach the gateway. It is used in invitations, in links, and as the audience of
    /// tokens. By default it is the address that the gateway listens on, or the host's name.
    pub url: Option<String>,
    /// The number of requests that each caller may make in a second. A burst of twice as many is allowed.
    pub(crate) requests_per_second: NonZeroU32,
    /// The number of seconds between two checks for incidents, and between two checks for notifications to send.
    pub(crate) watch_seconds: NonZeroU32,
    /// The number of seconds after which a query is stopped. By default 30, or 180 if the store is in a cluster.
    pub(crate) query_timeout_seconds: Option<NonZeroU32>,
    /// Whether `up` signs this host's accounts in on a socket in `/run/gridscope`, each as a plain user.
    pub(crate) sign_in_socket: bool,
}

impl ServerSettings {
    pub(crate) fn query_timeout(&self, is_store_remote: bool) -> Duration {
        let default_seconds = if is_store_remote { 180 } else { 30 };
        let seconds = self.query_timeout_seconds.map_or(default_seconds, NonZeroU32::get);
        Duration::from_secs(seconds.into())
    }

    pub(crate) fn watch_interval(&self) -> Duration {
        Duration::from_secs(self.watch_seconds.get().into())
    }
}

impl Default for ServerSettings {
    fn default() -> Self {
        ServerSettings {
            url: None,
            query_timeout_seconds: None,
            sign_in_socket: true,
            watch_seconds: const { NonZeroU32::new(30).unwrap() },
            requests_per_second: const { NonZeroU32::new(100).unwrap() },
        }
    }
}
