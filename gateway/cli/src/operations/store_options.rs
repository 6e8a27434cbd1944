//! The options that most operations have: the data folder and the output format.

use std::path::{Path, PathBuf};

use clap::Args;
use gridscope_server::data_folder::{DEFAULT_NAME, DataFolder};

use crate::output::Output;

#[derive(Args)]
pub struct StoreOptions {
    /// The data folder, whether or not a gateway is running on it. By default ~/.local/state/gridscope.
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

impl StoreOptions {
    pub fn existing_folder(&self) -> anyhow::Result<DataFolder> {
        existing_folder(self.data.as_deref())
    }
}

/// Returns the given data folder, or else the default one. Fails if that folder has no store.
pub fn existing_folder(path: Option<&Path>) -> anyhow::Result<DataFolder> {
    let folder = DataFolder::given_or_default(path, DEFAULT_NAME)?;
    folder.check_has_store()?;
    Ok(folder)
}
