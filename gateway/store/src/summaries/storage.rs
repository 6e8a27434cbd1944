//! The keys and the bytes of stored summaries, and the cache of decoded ones.
//!
//! A block's header has the key `VERSION LEVEL INDEX CHECKSUM`. Each summary's key adds a slash and its name. The value
//! under a key never changes, so the cache is never out of date.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use gridscope_schema::derive;
use gridscope_schema::document::digest;
use gridscope_schema::series::{from_bytes, to_bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Source;
use super::block::{Block, Checksum};
use super::cells::Cells;
use super::definition::{self, Definition};
use super::header::Header;
use crate::error::{Result, blocking};

/// Raise this when the same rows and definitions would give other bytes.
const FORMAT: u32 = 1;
const HASH_BYTES: usize = 8;
const IDLE_TIMEOUT: Duration = Duration::from_secs(1800);

static VERSION: LazyLock<u32> =
    LazyLock::new(|| digest(&[&format!("{FORMAT} {} {:?}", derive::VERSION, *definition::ALL)]) as u32);

pub fn header_key(block: Block, Checksum { rows, sums: [low, high] }: Checksum) -> String {
    format!("{:08x} {} {} {rows}-{low:x}-{high:x}", *VERSION, block.level, block.index)
}

pub fn summary_key(header_key: &str, definition: &Definition) -> String {
    format!("{header_key}/{}", definition.name)
}

/// Returns the key of the header to which a stored key belongs.
pub fn header_key_of(key: &str) -> &str {
    key.split_once('/').map_or(key, |(header_key, _)| header_key)
}

/// Encodes a value, after a hash of its bytes. A damaged amount could otherwise be read as another number.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let bytes = to_bytes(value);
    [&blake3::hash(&bytes).as_bytes()[..HASH_BYTES], &bytes].concat()
}

pub fn decode<T: DeserializeOwned>(stored: &[u8]) -> Option<T> {
    let (hash, bytes) = stored.split_at_checked(HASH_BYTES)?;
    if blake3::hash(bytes).as_bytes().starts_with(hash) { from_bytes(bytes).ok() } else { None }
}

pub trait StoredValue: DeserializeOwned + Send + Sync + 'static {
    fn cache_bytes(&self) -> usize;
}

impl StoredValue for Header {
    fn cache_bytes(&self) -> usize {
        1024
    }
}

impl StoredValue for Cells {
    fn cache_bytes(&self) -> usize {
        1024 + self.heap_bytes()
    }
}

pub struct ValueCache<T>(moka::sync::Cache<String, Arc<T>>);

impl<T: StoredValue> ValueCache<T> {
    pub fn new(max_bytes: u64) -> Self {
        let weigher = |_: &String, value: &Arc<T>| value.cache_bytes().try_into().unwrap_or(u32::MAX);
        let builder = moka::sync::Cache::builder().weigher(weigher).max_capacity(max_bytes);
        ValueCache(builder.time_to_idle(IDLE_TIMEOUT).build())
    }

    pub fn clear(&self) {
        self.0.invalidate_all();
    }

    /// Returns the value under each key. A damaged value counts as absent, so its block is scanned.
    pub async fn load(&self, source: &dyn Source, keys: &[String]) -> Result<Vec<Option<Arc<T>>>> {
        let mut values = Vec::from_iter(keys.iter().map(|key| self.0.get(key)));
        let missing = Vec::from_iter((0..keys.len()).filter(|position| values[*position].is_none()));
        if missing.is_empty() {
            return Ok(values);
        }
        let stored = source.summaries_at(missing.iter().map(|position| keys[*position].clone()).collect()).await?;
        let decode_all = move || Ok(Vec::from_iter(stored.into_iter().map(|bytes| decode(&bytes?).map(Arc::new))));
        for (position, value) in missing.into_iter().zip(blocking(decode_all).await?) {
            if let Some(value) = &value {
                self.0.insert(keys[position].clone(), Arc::clone(value));
            }
            values[position] = value;
        }
        Ok(values)
    }
}
