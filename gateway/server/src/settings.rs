//! `gridscope.toml`

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use gridscope_agent::sources::node::NodeSettings;
use gridscope_agent::sources::settings::{HtcondorSettings, assign_revision};
use gridscope_agent::sources::slurm::SlurmSettings;
use gridscope_runtime::settings::load;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whose certificates and tokens count, and their roles.
    pub auth: gridscope_auth::Settings,
    /// How `up` and `import` read HTCondor.
    pub htcondor: HtcondorSettings,
    /// How `up` and `import` read Slurm.
    pub slurm: SlurmSettings,
    /// How `up` samples its host, and what other collectors' metrics are called.
    pub node: NodeSettings,
    /// The way into OpenSearch or Elasticsearch, where that is the store. Its files are relative to the settings file.
    pub store: Option<gridscope_store_opensearch::Settings>,
    /// The gateway's address and pace.
    pub server: ServerSettings,
    /// When records expire. What has no limit is kept for ever.
    pub retention: gridscope_service::maintenance::Retention,
    /// Mail and webhooks.
    pub notify: gridscope_service::notifications::Settings,
}

impl Settings {
    /// So that what is read from now on replaces what other settings made of it.
    pub fn take_revision(&mut self, folder: &Path) {
        let revision = assign_revision(folder, self.htcondor.digest() ^ self.slurm.digest());
        (self.htcondor.revision, self.slurm.revision) = (revision, revision);
    }
}

#[derive(Args, Clone, Default)]
pub struct SettingsFile {
    /// The settings file. By default gridscope.toml in the data folder, if there is one.
    #[arg(long, value_name = "FILE", env = "GRIDSCOPE_CONFIG")]
    pub config: Option<PathBuf>,
}

impl SettingsFile {
    pub fn path(&self, data_folder: Option<&Path>) -> Option<PathBuf> {
        self.config
            .clone()
            .or_else(|| Some(data_folder?.join("gridscope.toml")).filter(|path| path.symlink_metadata().is_ok()))
    }

    pub fn load(&self, data_folder: Option<&Path>) -> anyhow::Result<Settings> {
        let Some(path) = self.path(data_folder) else { return Ok(Settings::default()) };
        let mut settings: Settings = load(&path)?;
        if let Some(folder) = std::path::absolute(&path)?.parent() {
            settings.store.iter_mut().for_each(|store| store.resolve_paths(folder));
            settings.notify.anchor_at(folder);
        }
        Ok(settings)
    }
}

/// The `[server]` settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// The address under which others reach the gateway: in invitations, in links, and as tokens' audience. By default
    /// the one that it listens on, or the host's name.
    pub url: Option<String>,
    /// The limit for each caller. Twice as many may come at once.
    pub(crate) requests_per_second: NonZeroU32,
    /// Between two looks for incidents, and for news to send.
    pub(crate) watch_seconds: NonZeroU32,
    /// After this long a query is stopped. By default 30, or with the store in a cluster 180.
    pub(crate) query_timeout_seconds: Option<NonZeroU32>,
}

impl ServerSettings {
    pub(crate) fn query_timeout(&self, is_store_remote: bool) -> Duration {
        let default = if is_store_remote { 180 } else { 30 };
        Duration::from_secs(self.query_timeout_seconds.map_or(default, NonZeroU32::get).into())
    }
}

impl Default for ServerSettings {
    fn default() -> Self {
        ServerSettings {
            url: None,
            query_timeout_seconds: None,
            watch_seconds: const { NonZeroU32::new(30).unwrap() },
            requests_per_second: const { NonZeroU32::new(100).unwrap() },
        }
    }
}
