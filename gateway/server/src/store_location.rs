//! The location of a data folder's store: embedded in the folder, or in a cluster.
//!
//! A cluster's address is saved in the folder, so that every command that is given the folder reaches the same store.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, fs, io};

use anyhow::{Context, ensure};
use gridscope_runtime::text;
use gridscope_store::Store;
use gridscope_store::embedded::Embedded;
use gridscope_store_opensearch as cluster;
use gridscope_store_opensearch::{Address, Cluster};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

/// The file in the data folder that names the cluster. A folder with an embedded store has no such file.
pub(crate) const FILE_NAME: &str = "store.json";
const TEMPORARY_FILE_NAME: &str = "store.json.new";
const FORMAT: u32 = 1;

#[derive(Clone)]
pub enum StoreLocation {
    Embedded,
    Cluster {
        address: Address,
        settings: cluster::Settings,
        /// Whether the store has been opened before. If it is missing later, an empty store must not take its place
        /// unnoticed.
        must_exist: bool,
    },
}

/// The content of `store.json`. It holds no secret, because the settings only name the files that do.
#[derive(Serialize, Deserialize)]
struct ClusterFile {
    format: u32,
    url: String,
    #[serde(default)]
    settings: cluster::Settings,
    #[serde(default)]
    must_exist: bool,
}

impl FromStr for StoreLocation {
    type Err = String;

    /// Parses the value of `--store`: `embedded`, or a cluster's URL.
    fn from_str(text: &str) -> Result<StoreLocation, String> {
        if text == "embedded" {
            return Ok(StoreLocation::Embedded);
        }
        Ok(StoreLocation::Cluster { address: text.parse()?, settings: cluster::Settings::default(), must_exist: false })
    }
}

impl fmt::Display for StoreLocation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            StoreLocation::Embedded => write!(out, "the embedded store"),
            StoreLocation::Cluster { address, .. } => address.fmt(out),
        }
    }
}

impl StoreLocation {
    /// Reads the location that is saved in a data folder.
    pub fn read(folder: &Path) -> anyhow::Result<StoreLocation> {
        let path = folder.join(FILE_NAME);
        StoreLocation::read_file(&path)
            .with_context(|| format!("cannot read {} (`serve --store` writes it anew)", path.display()))
    }

    fn read_file(path: &Path) -> anyhow::Result<StoreLocation> {
        let json = match text::read_file(path) {
            Ok(json) => json,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(StoreLocation::Embedded),
            Err(error) => return Err(error.into()),
        };
        let ClusterFile { format, url, settings, must_exist } = serde_json::from_str(&json)?;
        ensure!(format <= FORMAT, "it has format {format}, which needs a newer gridscope");
        let address = url.parse().map_err(anyhow::Error::msg)?;
        Ok(StoreLocation::Cluster { address, settings, must_exist })
    }

    /// Replaces a cluster's settings with the `[store]` table of a settings file.
    pub(crate) fn set_cluster_settings(&mut self, new_settings: &cluster::Settings) {
        if let StoreLocation::Cluster { settings, .. } = self {
            settings.clone_from(new_settings);
        }
    }

    /// Saves the location in a data folder. Call this after the store has been opened.
    pub fn save(&self, folder: &Path) -> anyhow::Result<()> {
        let path = folder.join(FILE_NAME);
        self.write_file(&path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn write_file(&self, path: &Path) -> io::Result<()> {
        let StoreLocation::Cluster { address, settings, .. } = self else {
            return if path.exists() { fs::remove_file(path) } else { Ok(()) };
        };
        let file =
            ClusterFile { format: FORMAT, url: address.to_string(), settings: settings.clone(), must_exist: true };
        let json = serde_json::to_string_pretty(&file)? + "\n";
        if fs::read(path).is_ok_and(|saved| saved == json.as_bytes()) {
            return Ok(());
        }
        let temporary = path.with_file_name(TEMPORARY_FILE_NAME);
        fs::write(&temporary, json)?;
        fs::File::open(&temporary)?.sync_all()?;
        fs::rename(&temporary, path)
    }

    /// Opens the store. The caller must hold the data folder's lock.
    pub fn open(&self, folder: &Path) -> anyhow::Result<Arc<dyn Store>> {
        match self {
            StoreLocation::Embedded => Ok(Arc::new(Embedded::open(folder)?)),
            StoreLocation::Cluster { address, settings, must_exist } => {
                let may_create = !must_exist;
                Ok(Arc::new(Handle::current().block_on(Cluster::open(address, settings, may_create))?))
            }
        }
    }

    /// Checks that the store may hold simulated jobs. In a cluster the index prefix must contain `demo`, because
    /// someone who reads the indexes directly has only their names to recognise simulated jobs by.
    pub fn check_allows_simulation(&self) -> anyhow::Result<()> {
        if let StoreLocation::Cluster { address, .. } = self {
            ensure!(
                address.prefix().contains("demo"),
                "simulated jobs go into a cluster only under a prefix with \"demo\" in it: end the address in ?prefix=gridscope-demo"
            );
        }
        Ok(())
    }
}
