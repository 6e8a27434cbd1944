//! Typed records with a format version.
//!
//! A record is stored as a JSON object with its own fields and `format`. A record of a newer format is not used and not
//! overwritten. A record that cannot be decoded is reported as damage, which `freshness` and `gridscope check` show.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::damage;
use crate::error::{Result, StoreError};
use crate::record_table::{RecordStore, RecordTable};

pub trait Record: Serialize + DeserializeOwned + Send + Sync {
    const TABLE: RecordTable;
    /// Raise this when an older gateway would misread the record.
    const FORMAT: u32 = 1;
    /// Whether a record of a newer format is used if it can be decoded. True only where ignoring it does more harm.
    const USES_NEWER_FORMATS: bool = false;
}

/// What a key holds.
pub enum Stored<R> {
    Absent,
    Valid(R),
    /// A newer release wrote the record.
    Newer,
    /// The record cannot be decoded, for this reason.
    Damaged(String),
}

impl<R: Record> Stored<R> {
    pub fn decode(json: &str) -> Stored<R> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let is_newer = match serde_json::from_str::<Header>(json) {
            Ok(header) => header.format > R::FORMAT,
            Err(error) => return Stored::Damaged(error.to_string()),
        };
        match serde_json::from_str(json) {
            Ok(record) if !is_newer || R::USES_NEWER_FORMATS => Stored::Valid(record),
            Err(error) if !is_newer => Stored::Damaged(error.to_string()),
            _ => Stored::Newer,
        }
    }

    /// Returns the record if it is valid. For callers that can do without a damaged record, or that write it again.
    pub fn valid(self) -> Option<R> {
        match self {
            Stored::Valid(record) => Some(record),
            Stored::Absent | Stored::Newer | Stored::Damaged(_) => None,
        }
    }
}

/// Returns a record's stored form.
pub fn encode<R: Record>(record: &R) -> String {
    #[derive(Serialize)]
    struct Versioned<'a, R> {
        format: u32,
        #[serde(flatten)]
        record: &'a R,
    }
    serde_json::to_string(&Versioned { format: R::FORMAT, record }).expect("a record is a struct with string keys")
}

/// The stored text of a record when it was read, for a later [`Records::replace`].
#[derive(Clone, Default, PartialEq)]
pub struct Revision(Option<String>);

/// The records of one type.
pub struct Records<'a, R> {
    store: &'a dyn RecordStore,
    record_type: PhantomData<R>,
}

impl<'a, R: Record> Records<'a, R> {
    pub fn new(store: &'a dyn RecordStore) -> Self {
        Records { store, record_type: PhantomData }
    }

    async fn decode(&self, key: &str, json: Option<&str>) -> Stored<R> {
        let Some(json) = json else { return Stored::Absent };
        let stored = Stored::decode(json);
        if let Stored::Damaged(problem) = &stored {
            damage::report_record(self.store, R::TABLE, key, json, problem).await;
        }
        stored
    }

    /// Returns a record. A damaged record is an error, and one of a newer format is `None`.
    pub async fn get(&self, key: &str) -> Result<Option<R>> {
        match self.load(key).await?.0 {
            Stored::Damaged(_) => {
                let name = damage::record(R::TABLE, key);
                Err(StoreError::Damaged(format!("{name} is damaged; the gateway's admin runs `gridscope check`")))
            }
            stored => Ok(stored.valid()),
        }
    }

    /// Returns what a key holds, for callers that handle damage themselves or go on to [`Records::replace`].
    pub async fn load(&self, key: &str) -> Result<(Stored<R>, Revision)> {
        let json = self.store.get(R::TABLE, key).await?;
        Ok((self.decode(key, json.as_deref()).await, Revision(json)))
    }

    /// Returns the valid records among these keys.
    pub async fn get_many(&self, keys: Vec<String>) -> Result<Vec<(String, R)>> {
        let values = self.store.get_many(R::TABLE, keys.clone()).await?;
        self.decode_valid(keys.into_iter().zip(values).filter_map(|(key, json)| Some((key, json?))).collect()).await
    }

    /// Returns the table's valid records, sorted by key. One damaged record does not hide the others.
    pub async fn list(&self) -> Result<Vec<(String, R)>> {
        self.list_prefixed("").await
    }

    /// Like [`Records::list`], for the keys that start with `prefix`.
    pub async fn list_prefixed(&self, prefix: &str) -> Result<Vec<(String, R)>> {
        self.decode_valid(self.store.list_prefixed(R::TABLE, prefix).await?).await
    }

    async fn decode_valid(&self, stored: Vec<(String, String)>) -> Result<Vec<(String, R)>> {
        let mut records = Vec::with_capacity(stored.len());
        for (key, json) in stored {
            if let Stored::Valid(record) = self.decode(&key, Some(&json)).await {
                records.push((key, record));
            }
        }
        Ok(records)
    }

    pub async fn put(&self, key: &str, record: &R) -> Result<()> {
        self.store.put(R::TABLE, key, Some(encode(record))).await
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.store.put(R::TABLE, key, None).await
    }

    /// Writes a record, or deletes it if `record` is `None`, unless the stored record has changed since `read`. Returns
    /// the new revision, or `None` if the stored record had changed.
    pub async fn replace(&self, key: &str, read: &Revision, record: Option<&R>) -> Result<Option<Revision>> {
        let written = Revision(record.map(encode));
        let is_swapped = self.store.swap(R::TABLE, key, read.0.as_deref(), written.0.clone()).await?;
        Ok(is_swapped.then_some(written))
    }

    /// Replaces a record atomically with the result of `change`, which is called again after a write conflict.
    ///
    /// `change` gets `None` if the record is absent or damaged, and returns `None` to delete the record. A record of a
    /// newer format is left alone, and `change` is not called.
    pub async fn update(&self, key: &str, change: impl Fn(Option<R>) -> Result<Option<R>>) -> Result<()> {
        loop {
            let (stored, read) = self.load(key).await?;
            if matches!(stored, Stored::Newer) {
                return Ok(());
            }
            let changed = change(stored.valid())?;
            let is_unchanged = changed.as_ref().map(encode) == read.0;
            if is_unchanged || self.replace(key, &read, changed.as_ref()).await?.is_some() {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::embedded::Embedded;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Counter {
        count: u32,
    }

    impl Record for Counter {
        const TABLE: RecordTable = RecordTable::Notices;
    }

    fn increment(counter: Option<Counter>) -> Result<Option<Counter>> {
        Ok(Some(Counter { count: counter.map_or(1, |counter| counter.count + 1) }))
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_record_is_stored_with_its_format() {
        let store = Embedded::in_memory().unwrap();
        let counters = Records::<Counter>::new(&store);
        counters.update("a", increment).await.unwrap();
        counters.update("a", increment).await.unwrap();
        assert_eq!(store.get(Counter::TABLE, "a").await.unwrap().unwrap(), r#"{"format":1,"count":2}"#);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_damaged_record_is_reported_and_hides_no_other() {
        let store = Embedded::in_memory().unwrap();
        let counters = Records::<Counter>::new(&store);
        counters.put("good", &Counter { count: 1 }).await.unwrap();
        store.put(Counter::TABLE, "bad", Some(r#"{"format":1,"count":"x"}"#.into())).await.unwrap();

        assert!(matches!(counters.get("bad").await, Err(StoreError::Damaged(_))));
        assert_eq!(counters.list().await.unwrap(), [("good".into(), Counter { count: 1 })]);
        let reported = damage::list(&store).await.unwrap();
        assert_eq!(Vec::from_iter(reported.iter().map(|(name, _)| name.as_str())), [r#""bad" in notices"#]);

        damage::clear(&store).await.unwrap();
        assert_eq!(counters.get("bad").await, Ok(None));
        assert_eq!(counters.list().await.unwrap().len(), 1);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn clearing_damage_keeps_a_record_that_was_written_again() {
        let store = Embedded::in_memory().unwrap();
        let counters = Records::<Counter>::new(&store);
        store.put(Counter::TABLE, "a", Some("{".into())).await.unwrap();
        counters.update("a", increment).await.unwrap();
        assert_eq!(damage::list(&store).await.unwrap().len(), 1);
        damage::clear(&store).await.unwrap();
        assert_eq!(counters.get("a").await, Ok(Some(Counter { count: 1 })));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_record_of_a_newer_format_is_neither_used_nor_overwritten() {
        let store = Embedded::in_memory().unwrap();
        let counters = Records::<Counter>::new(&store);
        let newer = r#"{"format":2,"count":7}"#;
        store.put(Counter::TABLE, "a", Some(newer.into())).await.unwrap();
        counters.update("a", increment).await.unwrap();
        assert_eq!(counters.get("a").await, Ok(None));
        assert_eq!(store.get(Counter::TABLE, "a").await.unwrap().unwrap(), newer);
        assert_eq!(damage::list(&store).await.unwrap(), []);
    }
}
