//! How far each source has been read. It is saved only once all that was read before is durable.
//!
//! Losing it loses nothing: the sources are read again, and facts that repeat change nothing.

use std::io::{self, Write};
use std::path::Path;

use gridscope_schema::merge::Revision;
use serde::{Deserialize, Serialize};

use super::{history, queue_log};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    format: u32,
    revision: Revision,
    pub queue_log: Option<queue_log::Position>,
    pub history: history::Positions,
    pub epochs: history::Positions,
    /// The names under which the schedd's jobs were stored.
    pub schedulers: Vec<String>,
    /// Those of them that its queue last had, for when it is empty.
    #[serde(default)]
    pub queue_schedulers: Vec<String>,
}

impl Checkpoint {
    /// Starts afresh if the file is missing or damaged, or was saved under other code or settings.
    pub fn load(path: &Path, revision: Revision) -> Checkpoint {
        let fresh = Checkpoint { format: FORMAT, revision, ..Checkpoint::default() };
        let saved = std::fs::read(path).and_then(|bytes| Ok(serde_json::from_slice::<Checkpoint>(&bytes)?));
        match saved {
            Ok(saved) if (saved.format, saved.revision) == (FORMAT, revision) => return saved,
            Ok(_) => tracing::info!("the version or the settings have changed; reading the schedd's files again"),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                tracing::warn!(file = %path.display(), %error, "the checkpoint is damaged; reading the schedd's files again")
            }
        }
        fresh
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    }
}
