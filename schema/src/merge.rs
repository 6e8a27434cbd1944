//! Merging that is commutative, associative and idempotent, so that neither order nor repetition matters.

use serde::{Deserialize, Serialize};

pub trait Merge {
    fn merge(&mut self, other: Self);
}

/// The version of a group of fields. A merge keeps the greater version, compared field by field.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    /// How far the job had progressed, by the scheduler's own counters and times. An agent's clock is never used.
    pub progress: Vec<i64>,
    /// At equal progress, the value that was read by newer code or with newer settings wins, as it may be a correction.
    pub revision: Revision,
    /// How much the source is trusted.
    #[serde(rename = "rank")]
    pub source_rank: u8,
    /// Orders the values from one source, for edits that change no counter.
    pub serial: u64,
}

/// The versions of the code and of the settings with which a fact was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision {
    pub code: u32,
    /// A number that rises each time the settings change.
    pub settings: i64,
}

/// A group of fields that a merge keeps or replaces as a whole. If the versions are equal, the greater value wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: Version,
    pub value: T,
}

/// A versioned group of fields, or `None` if the group has not been read yet.
pub type FieldGroup<T> = Option<Versioned<T>>;

impl<T: Ord> Merge for FieldGroup<T> {
    fn merge(&mut self, other: Self) {
        if other > *self {
            *self = other;
        }
    }
}

/// Returns the fields of a group without their version.
pub fn value<T>(group: &FieldGroup<T>) -> Option<&T> {
    group.as_ref().map(|versioned| &versioned.value)
}

/// Returns the fields of a group for editing. The version stays the same.
pub(crate) fn value_mut<T>(group: &mut FieldGroup<T>) -> Option<&mut T> {
    group.as_mut().map(|versioned| &mut versioned.value)
}

/// A small sorted map whose values merge key by key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(K, V)>", bound(deserialize = "K: Ord + Deserialize<'de>, V: Merge + Deserialize<'de>"))]
pub struct MergeMap<K, V>(Vec<(K, V)>);

impl<K, V> Default for MergeMap<K, V> {
    fn default() -> Self {
        MergeMap(Vec::new())
    }
}

impl<K: Ord, V: Merge> MergeMap<K, V> {
    /// Inserts `value`, or merges it into the value that `key` already has.
    pub fn add(&mut self, key: K, value: V) {
        match self.0.binary_search_by(|(existing_key, _)| existing_key.cmp(&key)) {
            Ok(position) => {
                let (_, existing_value) = &mut self.0[position];
                existing_value.merge(value);
            }
            Err(position) => {
                // Most maps never get a second entry, and a `Vec` would make room for four.
                if self.0.is_empty() {
                    self.0.reserve_exact(1);
                }
                self.0.insert(position, (key, value));
            }
        }
    }

    /// Removes `key`, and returns whether the map had it.
    pub fn remove(&mut self, key: &K) -> bool {
        let old_length = self.0.len();
        self.0.retain(|(existing_key, _)| existing_key != key);
        self.0.len() < old_length
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&K, &mut V) -> bool) {
        self.0.retain_mut(|(key, value)| keep(key, value));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    /// Returns the entries, sorted by key.
    pub fn entries(&self) -> &[(K, V)] {
        &self.0
    }
}

impl<K: Ord, V: Merge> From<Vec<(K, V)>> for MergeMap<K, V> {
    fn from(entries: Vec<(K, V)>) -> Self {
        if entries.is_sorted_by(|(key, _), (next_key, _)| key < next_key) {
            return MergeMap(entries);
        }
        let mut map = MergeMap::default();
        for (key, value) in entries {
            map.add(key, value);
        }
        map
    }
}

impl<K: Ord, V: Merge> Merge for MergeMap<K, V> {
    fn merge(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
            return;
        }
        for (key, value) in other.0 {
            self.add(key, value);
        }
    }
}
