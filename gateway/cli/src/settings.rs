//! `gridscope.toml`

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use gridscope_agent::settings::{HtcondorSettings, load};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub auth: gridscope_auth::Settings,
    pub htcondor: HtcondorSettings,
}

#[derive(Args, Clone, Default)]
pub struct SettingsFile {
    /// The settings file. By default gridscope.toml in the data folder, if there is one.
    #[arg(long, value_name = "FILE", env = "GRIDSCOPE_CONFIG")]
    pub config: Option<PathBuf>,
}

impl SettingsFile {
    pub fn path(&self, data_folder: Option<&Path>) -> Option<PathBuf> {
        self.config.clone().or_else(|| Some(data_folder?.join("gridscope.toml")).filter(|path| path.exists()))
    }

    pub fn load(&self, data_folder: Option<&Path>) -> anyhow::Result<Settings> {
        self.path(data_folder).map_or_else(|| Ok(Settings::default()), |path| load(&path))
    }
}

impl Settings {
    /// Gives these settings a higher revision than the last that were used on the data folder, unless they are those.
    /// Reading a source again then replaces what the earlier settings made of it.
    pub fn take_revision(&mut self, data_folder: &Path) -> anyhow::Result<()> {
        let path = data_folder.join("settings-revision.json");
        let last: Option<UsedSettings> =
            std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let digest = self.htcondor.digest();
        self.htcondor.revision = match last {
            Some(last) if last.digest == digest => last.revision,
            _ => {
                // Going by the clock too keeps it rising if this file is lost.
                let revision = gridscope_agent::now().max(last.map_or(0, |last| last.revision + 1));
                let used = serde_json::to_vec(&UsedSettings { format: 1, digest, revision })?;
                std::fs::write(&path, used).with_context(|| format!("cannot write {}", path.display()))?;
                revision
            }
        };
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct UsedSettings {
    format: u32,
    digest: u64,
    revision: i64,
}
