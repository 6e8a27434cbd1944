//! Which store a data folder stands for: its own, or one in a cluster. The folder remembers a cluster, so that every
//! command which is given the folder reaches the same store.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, fs, io};

use anyhow::Context;
use gridscope_store::Store;
use gridscope_store::embedded::Embedded;
use gridscope_store_opensearch as cluster;
use gridscope_store_opensearch::{Address, Cluster};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

pub const FILE: &str = "store.json";
const FORMAT: u32 = 1;

#[derive(Clone)]
pub enum StoreChoice {
    Embedded,
    Cluster { address: Address, settings: cluster::Settings, must_exist: bool },
}

/// The settings name files, and hold no secret.
#[derive(Serialize, Deserialize)]
struct Remembered {
    format: u32,
    url: String,
    #[serde(default)]
    settings: cluster::Settings,
    /// The store has been opened. If it is not there later, an empty one must not take its place unnoticed.
    #[serde(default)]
    must_exist: bool,
}

impl FromStr for StoreChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<StoreChoice, String> {
        Ok(if text == "embedded" {
            StoreChoice::Embedded
        } else {
            StoreChoice::Cluster { address: text.parse()?, settings: Default::default(), must_exist: false }
        })
    }
}

impl fmt::Display for StoreChoice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            StoreChoice::Embedded => write!(out, "the embedded store"),
            StoreChoice::Cluster { address, .. } => address.fmt(out),
        }
    }
}

impl StoreChoice {
    pub fn of(folder: &Path) -> anyhow::Result<StoreChoice> {
        let path = folder.join(FILE);
        let read = || {
            let text = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(StoreChoice::Embedded),
                other => other?,
            };
            let Remembered { format, url, settings, must_exist } =
                serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
            anyhow::ensure!(format <= FORMAT, "it has format {format}, which needs a newer gridscope");
            Ok(StoreChoice::Cluster { address: url.parse().map_err(anyhow::Error::msg)?, settings, must_exist })
        };
        read().with_context(|| format!("cannot read {} (`serve --store` writes it anew)", path.display()))
    }

    /// With the `[store]` settings, if the settings file has any.
    pub fn with(mut self, given: Option<&cluster::Settings>) -> StoreChoice {
        if let (StoreChoice::Cluster { settings, .. }, Some(given)) = (&mut self, given) {
            settings.clone_from(given);
        }
        self
    }

    pub fn remember(&self, folder: &Path) -> anyhow::Result<()> {
        let (path, draft) = (folder.join(FILE), folder.join("store.json.new"));
        let write = || {
            let StoreChoice::Cluster { address, settings, .. } = self else {
                return path.exists().then(|| fs::remove_file(&path)).transpose().map(drop);
            };
            let remembered =
                Remembered { format: FORMAT, url: address.to_string(), settings: settings.clone(), must_exist: true };
            let text = serde_json::to_string_pretty(&remembered)? + "\n";
            if fs::read_to_string(&path).is_ok_and(|known| known == text) {
                return Ok(());
            }
            fs::write(&draft, text)
                .and_then(|()| fs::File::open(&draft)?.sync_all())
                .and_then(|()| fs::rename(&draft, &path))
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// The caller has locked the folder.
    pub fn open(&self, folder: &Path) -> anyhow::Result<Arc<dyn Store>> {
        Ok(match self {
            StoreChoice::Embedded => Arc::new(Embedded::open(folder)?),
            StoreChoice::Cluster { address, settings, must_exist } => {
                Arc::new(Handle::current().block_on(Cluster::open(address, settings, !must_exist))?)
            }
        })
    }

    /// Whoever reads a cluster's indexes directly has only their names to tell simulated jobs by.
    pub fn check_fit_for_simulation(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !matches!(self, StoreChoice::Cluster { address, .. } if !address.prefix().contains("demo")),
            "simulated jobs go into a cluster only under a prefix with \"demo\" in it: end the address in ?prefix=gridscope-demo"
        );
        Ok(())
    }
}
