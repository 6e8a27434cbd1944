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
//! | `remarks JOB`, `tagged TAG JOB` | the [`remarks`] on a job, and those of them that are one tag |

pub mod forgetting;
pub mod hosts;
pub mod intake;
pub mod measures;
pub mod overview;
pub mod raw_ids;
pub mod remarks;
pub mod restoring;
pub mod runs;
pub mod upkeep;
mod writes;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::series::{from_bytes, to_bytes};
use gridscope_store::{Change, Result, Step, Store, after};
use serde::Serialize;
use serde::de::DeserializeOwned;

const VALUES_AT_ONCE: usize = 2000;

async fn fetch<T: DeserializeOwned>(store: &dyn Store, keys: Vec<String>) -> Result<Vec<Option<T>>> {
    Ok(store
        .series_at(keys)
        .await?
        .iter()
        .map(|bytes| bytes.as_deref().map(from_bytes).transpose())
        .collect::<std::result::Result<_, _>>()?)
}

async fn list<T: DeserializeOwned>(store: &dyn Store, mut keys: Range<String>) -> Result<Vec<(String, T)>> {
    let mut all = Vec::new();
    loop {
        let page = store.series_within(keys.clone(), VALUES_AT_ONCE).await?;
        let next = page.get(VALUES_AT_ONCE - 1).map(|(last, _)| after(last));
        for (key, bytes) in page {
            all.push((key, from_bytes(&bytes)?));
        }
        let Some(next) = next else { return Ok(all) };
        keys.start = next;
    }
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

async fn merge<T>(store: &dyn Store, values: BTreeMap<String, T>, merge: fn(&mut T, T)) -> Result<()>
where
    T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    store.change_series_in_order(vec![merging(values, merge)]).await
}

async fn remove(store: &dyn Store, keys: Vec<String>) -> Result<()> {
    store.change_series(keys, Arc::new(|_, _| Ok(None))).await
}

/// A name from outside as part of a key.
fn plain(name: &str) -> String {
    name.chars().take(255).map(|c| if c.is_control() { '?' } else { c }).collect()
}
