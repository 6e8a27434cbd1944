//! The mark that a restore has brought erasures which are yet to be repeated on the store's own records.
//!
//! It outlasts a kill, and only a whole pass that began after the last such erasure takes it away. No backup has it.

use gridscope_store::{RecordStore, RecordTable, Result};

const KEY: &str = "pending erasures";
const WAITING: &str = r#"{"format":1,"is_begun":false}"#;
const BEGUN: &str = r#"{"format":1,"is_begun":true}"#;

pub async fn add(store: &dyn RecordStore) -> Result<()> {
    store.put(RecordTable::Gateway, KEY, Some(WAITING.into())).await
}

pub async fn exists(store: &dyn RecordStore) -> Result<bool> {
    Ok(store.get(RecordTable::Gateway, KEY).await?.is_some())
}

pub async fn begin(store: &dyn RecordStore) -> Result<()> {
    store.swap(RecordTable::Gateway, KEY, Some(WAITING), Some(BEGUN.into())).await.map(drop)
}

/// The mark stays if another restore has added to it meanwhile.
pub async fn finish(store: &dyn RecordStore) -> Result<()> {
    store.swap(RecordTable::Gateway, KEY, Some(BEGUN), None).await.map(drop)
}
