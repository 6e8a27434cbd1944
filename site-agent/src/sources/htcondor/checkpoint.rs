//! How far each source has been read. It is saved only once all that was read before is durable.

use gridscope_schema::merge::Revision;
use serde::{Deserialize, Serialize};

use super::{history, queue_log};
use crate::sources::watch;
use crate::sources::watch::Place;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    format: u32,
    revision: Revision,
    #[serde(default)]
    round: u64,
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
    pub fn load(place: &Place, revision: Revision) -> Checkpoint {
        match watch::load_checkpoint::<Checkpoint>(place).filter(|saved| saved.round == place.round) {
            Some(saved) if (saved.format, saved.revision) == (FORMAT, revision) => return saved,
            Some(_) => tracing::info!("the version or the settings have changed; reading the schedd's files again"),
            None => {}
        }
        Checkpoint { format: FORMAT, revision, round: place.round, ..Checkpoint::default() }
    }
}
