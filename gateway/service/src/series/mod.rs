//! What is measured on nodes, in the store's series. No scope applies here: callers check who may see a host or a run.
//!
//! | Key | Value |
//! |---|---|
//! | `host SITE HOST` | [`hosts::Host`]: who reports it, its hardware, its latest readings |
//! | `hour SITE HOST START ORIGIN` | an [`gridscope_schema::series::Hour`] of raw readings |
//! | `nodes ORIGIN SCHEDULER` | a scheduler's [`hosts::Listed`] nodes |
//! | `run DOCUMENT START HOST` | the chunk that is kept with an ended run |
//! | `overview DOCUMENT START` | what the report of a large ended run shows by default: an [`overview`] |
//! | `measures DOCUMENT START` | what rules need of an ended run: its [`measures`] |
//! | `imported IMPORT DOCUMENT START HOST` | nothing; it finds an import's runs |
//! | `due ...` | a [`upkeep::Due`] mark of footprints that are to be computed again |

mod footprints;
pub mod forgetting;
pub mod hosts;
pub mod intake;
pub mod measures;
pub mod overview;
pub mod raw_ids;
pub mod renaming;
pub mod restoring;
pub mod runs;
pub mod upkeep;
mod writes;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::series::{from_bytes, to_bytes};
use gridscope_store::{Change, Result, SeriesStore, Step, key_after};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::footprints::Footprints;

const VALUES_AT_ONCE: usize = 2000;

/// Has the store set a damaged value aside and count it. A read goes on without the value even if that fails.
async fn set_aside(store: &dyn SeriesStore, key: String) {
    let keep_if_sound: Change = Arc::new(|key, stored| {
        stored.map(|bytes| restoring::check(key, bytes)).transpose()?;
        Ok(stored.map(Vec::from))
    });
    if let Err(error) = store.change_series(vec![key.clone()], keep_if_sound).await {
        tracing::warn!(key, %error, "cannot set a damaged series value aside");
    }
}

/// A damaged value is set aside, and reads as absent.
async fn fetch<T: DeserializeOwned>(store: &dyn SeriesStore, keys: Vec<String>) -> Result<Vec<Option<T>>> {
    let stored = store.series_at(keys.clone()).await?;
    let mut values = Vec::with_capacity(keys.len());
    for (key, bytes) in keys.into_iter().zip(stored) {
        let value = bytes.as_deref().and_then(|bytes| from_bytes(bytes).ok());
        let is_damaged = bytes.is_some() && value.is_none();
        values.push(value);
        if is_damaged {
            set_aside(store, key).await;
        }
    }
    Ok(values)
}

/// A damaged value is set aside, and listed as `None`.
async fn list_all<T: DeserializeOwned>(
    store: &dyn SeriesStore,
    mut keys: Range<String>,
) -> Result<Vec<(String, Option<T>)>> {
    let mut all = Vec::new();
    loop {
        let page = store.series_within(keys.clone(), VALUES_AT_ONCE).await?;
        let next = page.get(VALUES_AT_ONCE - 1).map(|(last, _)| key_after(last));
        for (key, bytes) in page {
            let value = from_bytes(&bytes).ok();
            let is_damaged = value.is_none();
            all.push((key.clone(), value));
            if is_damaged {
                set_aside(store, key).await;
            }
        }
        let Some(next) = next else { return Ok(all) };
        keys.start = next;
    }
}

async fn list<T: DeserializeOwned>(store: &dyn SeriesStore, keys: Range<String>) -> Result<Vec<(String, T)>> {
    Ok(list_all(store, keys).await?.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

/// Puts each value under its key, or merges it into the one that is there.
fn merging<T>(values: BTreeMap<String, T>, merge: fn(&mut T, T)) -> Step
where
    T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let keys = values.keys().cloned().collect();
    let change: Change = Arc::new(move |key, stored| {
        let Some(mut stored) = stored.map(from_bytes::<T>).transpose()? else {
            return Ok(Some(to_bytes(&values[key])));
        };
        merge(&mut stored, values[key].clone());
        Ok(Some(to_bytes(&stored)))
    });
    (keys, change)
}

async fn merge<T>(store: &dyn SeriesStore, values: BTreeMap<String, T>, merge: fn(&mut T, T)) -> Result<()>
where
    T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    store.change_series_in_order(vec![merging(values, merge)]).await
}

async fn remove(store: &dyn SeriesStore, keys: Vec<String>) -> Result<()> {
    store.change_series(keys, Arc::new(|_, _| Ok(None))).await
}

/// A name from outside as part of a key.
fn plain(name: &str) -> String {
    name.chars().take(255).map(|c| if c.is_control() { '?' } else { c }).collect()
}
