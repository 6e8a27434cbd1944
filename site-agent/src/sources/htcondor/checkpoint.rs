//! The record of how far each of a schedd's files has been read.

use gridscope_schema::merge::Revision;
use serde::{Deserialize, Serialize};

use super::{history, queue_log};
use crate::sources::watch;
use crate::sources::watch::CheckpointFile;

const FORMAT: u32 = 1;

/// The content of the checkpoint file. It is saved only once all the records that it covers are durable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    format: u32,
    revision: Revision,
    /// The spool's checkpoint epoch, which has nothing to do with HTCondor's epoch files.
    #[serde(rename = "round")]
    checkpoint_epoch: u64,
    pub queue_log: Option<queue_log::Position>,
    /// The positions in the history files.
    pub history: history::Positions,
    /// The positions in the epoch files.
    pub epochs: history::Positions,
    /// The schedd names under which jobs were stored.
    pub schedulers: Vec<String>,
    /// The schedd names that the queue last had. An empty queue has no ad to take a name from.
    pub queue_schedulers: Vec<String>,
}

impl Checkpoint {
    /// Loads the checkpoint.
    ///
    /// Returns an empty checkpoint if the file is missing or damaged, or is from another checkpoint epoch or revision.
    pub fn load(file: &CheckpointFile, revision: Revision) -> Checkpoint {
        if let Some(saved) = watch::load_checkpoint::<Checkpoint>(file)
            && saved.checkpoint_epoch == file.epoch
        {
            if saved.format == FORMAT && saved.revision == revision {
                return saved;
            }
            tracing::info!("the version or the settings have changed; reading the schedd's files again");
        }
        Checkpoint { format: FORMAT, revision, checkpoint_epoch: file.epoch, ..Checkpoint::default() }
    }
}
