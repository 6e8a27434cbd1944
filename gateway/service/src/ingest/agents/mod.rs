//! Receives the requests of agents, and stores each agent's state and privacy settings.

mod intake;
mod limits;
pub mod privacy;
pub mod pseudonyms;
mod refusal;
mod registry;
mod validation;

use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, Result};

pub use self::intake::{AgentIntake, Upload};
pub use self::refusal::{IntakeError, Refusal, RefusalKind};
pub use self::registry::{StoredAgent, forget, forget_origin, list};

/// Whether a key of [`RecordTable::Gateway`] holds an origin's pseudonym or privacy settings. Backups include these.
pub fn is_settings_key(key: &str) -> bool {
    key.starts_with(pseudonyms::PREFIX) || key.starts_with(privacy::PREFIX)
}

/// Moves the records of agents, and their pseudonym and privacy settings, to their origins' current names.
pub async fn rename(store: &dyn RecordStore, renames: &Renames) -> Result<()> {
    for (old_key, json) in store.list(RecordTable::Gateway).await? {
        let Some(new_key) = renamed_settings_key(&old_key, renames) else { continue };
        if old_key.starts_with(privacy::PREFIX) {
            privacy::merge(store, &new_key, &json).await?;
        } else {
            store.swap(RecordTable::Gateway, &new_key, None, Some(json)).await?;
        }
        store.put(RecordTable::Gateway, &old_key, None).await?;
    }
    registry::apply_renames(store, renames).await
}

/// Returns the new key of a settings record whose origin has been renamed, and `None` for any other key.
///
/// A settings key is `PREFIX ORIGIN` or `PREFIX ORIGIN LOCATION`.
fn renamed_settings_key(key: &str, renames: &Renames) -> Option<String> {
    if !is_settings_key(key) {
        return None;
    }
    let mut parts: Vec<&str> = key.split(' ').collect();
    let origin = parts.get_mut(1)?;
    if !renames.is_former(origin) {
        return None;
    }
    *origin = renames.current(origin);
    Some(parts.join(" "))
}
