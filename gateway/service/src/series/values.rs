//! Reads and writes typed values in the series table. A damaged value is reported, and reads as absent.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::series::{from_bytes, to_bytes};
use gridscope_store::{Change, Result, SeriesStore, Step, key_after};
use serde::Serialize;
use serde::de::DeserializeOwned;

const PAGE_SIZE: usize = 2000;

/// A type that can be stored in the series table.
pub trait SeriesValue: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> SeriesValue for T {}

/// Decodes a stored value. A damaged value is set aside, and gives `None`.
async fn decode<T: SeriesValue>(store: &dyn SeriesStore, key: &str, bytes: &[u8]) -> Option<T> {
    let value = from_bytes(bytes).ok();
    if value.is_none() {
        set_aside::<T>(store, key).await;
    }
    value
}

/// Makes the store report and remove a value, if the value is still damaged. A failure is only logged, so that the read
/// which found the damage can continue.
async fn set_aside<T: SeriesValue>(store: &dyn SeriesStore, key: &str) {
    // The store sets a value aside when a change fails to decode that value.
    let keep_if_valid: Change = Arc::new(|_, stored| {
        let Some(bytes) = stored else { return Ok(None) };
        from_bytes::<T>(bytes)?;
        Ok(Some(bytes.to_vec()))
    });
    if let Err(error) = store.change_series(vec![key.into()], keep_if_valid).await {
        tracing::warn!(key, %error, "cannot set a damaged series value aside");
    }
}

pub async fn get<T: SeriesValue>(store: &dyn SeriesStore, key: String) -> Result<Option<T>> {
    Ok(get_many(store, vec![key]).await?.pop())
}

/// Returns the values that exist under these keys, in the order of the keys.
pub async fn get_many<T: SeriesValue>(store: &dyn SeriesStore, keys: Vec<String>) -> Result<Vec<T>> {
    let stored = store.series_at(keys.clone()).await?;
    let mut values = Vec::with_capacity(keys.len());
    for (key, bytes) in keys.into_iter().zip(stored) {
        if let Some(bytes) = bytes
            && let Some(value) = decode(store, &key, &bytes).await
        {
            values.push(value);
        }
    }
    Ok(values)
}

/// Returns the valid values in a range of keys.
pub async fn list<T: SeriesValue>(store: &dyn SeriesStore, key_range: Range<String>) -> Result<Vec<(String, T)>> {
    let entries = list_with_damaged(store, key_range).await?;
    Ok(entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

/// Like [`list`], but includes the key of each damaged value, with `None`.
pub async fn list_with_damaged<T: SeriesValue>(
    store: &dyn SeriesStore,
    mut key_range: Range<String>,
) -> Result<Vec<(String, Option<T>)>> {
    let mut entries = Vec::new();
    loop {
        let page = store.series_within(key_range.clone(), PAGE_SIZE).await?;
        let next_start = next_page_start(&page, PAGE_SIZE);
        for (key, bytes) in page {
            let value = decode(store, &key, &bytes).await;
            entries.push((key, value));
        }
        let Some(next_start) = next_start else { return Ok(entries) };
        key_range.start = next_start;
    }
}

/// Returns the key at which a scan continues after `page`, or `None` if the page is not full and so is the last.
pub fn next_page_start(page: &[(String, Vec<u8>)], page_size: usize) -> Option<String> {
    page.get(page_size - 1).map(|(last_key, _)| key_after(last_key))
}

/// Stores each value under its key. If the key has a value, calls `merge_into(stored, new)` instead.
pub async fn merge<T: SeriesValue>(
    store: &dyn SeriesStore,
    values: BTreeMap<String, T>,
    merge_into: fn(&mut T, T),
) -> Result<()> {
    store.change_series_in_order(vec![merge_step(values, merge_into)]).await
}

/// Like [`merge`], as one step of a larger write.
pub fn merge_step<T: SeriesValue>(values: BTreeMap<String, T>, merge_into: fn(&mut T, T)) -> Step {
    let keys = values.keys().cloned().collect();
    let change: Change = Arc::new(move |key, stored| {
        let new_value = &values[key];
        let Some(bytes) = stored else { return Ok(Some(to_bytes(new_value))) };
        let mut merged: T = from_bytes(bytes)?;
        merge_into(&mut merged, new_value.clone());
        Ok(Some(to_bytes(&merged)))
    });
    (keys, change)
}

/// Stores keys that have no value of their own.
pub async fn put_keys(store: &dyn SeriesStore, keys: Vec<String>) -> Result<()> {
    let values = keys.into_iter().map(|key| (key, ())).collect();
    merge(store, values, |(), ()| {}).await
}

pub async fn delete(store: &dyn SeriesStore, keys: Vec<String>) -> Result<()> {
    store.change_series(keys, Arc::new(|_, _| Ok(None))).await
}
