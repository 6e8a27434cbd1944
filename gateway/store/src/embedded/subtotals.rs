//! A cache of each segment's totals by group, so that a query over months reads only the segments that have changed.
//!
//! An entry's key includes the exact set of rows that was added up, so no filter or deletion can make an entry wrong.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tantivy::index::SegmentId;

use super::grouping::{Grouping, Representatives};
use super::row_set::RowSet;
use super::segments::Segment;
use crate::error::Result;
use crate::query::Dimension;

const MAX_CACHE_BYTES: u64 = 96 << 20;
const IDLE_TIMEOUT: Duration = Duration::from_secs(1800);
/// An allowance for the parts of an entry that are not measured.
const ENTRY_OVERHEAD_BYTES: usize = 1024;
/// The maximum number of dimensions for which subtotals are cached. With more, there are nearly as many groups as rows.
const MAX_DIMENSIONS: usize = 3;
/// Subtotals are cached only if at least one in this many of a segment's rows matches.
const MATCH_RATIO: usize = 8;

/// Whether the subtotals of these rows are worth a cache entry.
pub fn is_worth_caching(segment: Segment, rows: &RowSet, grouping: &Grouping) -> bool {
    grouping.dimensions().len() <= MAX_DIMENSIONS && rows.count() * MATCH_RATIO >= segment.row_count() as usize
}

/// Totals by group number, in a form that can be cached.
pub trait Subtotals: Send + Sync + 'static {
    /// Returns the memory that the totals take, together with the parameters in their cache key.
    fn heap_bytes(&self) -> usize;
}

#[derive(PartialEq, Eq, Hash)]
struct CacheKey<P> {
    segment: SegmentId,
    dimensions: Vec<Dimension>,
    parameters: P,
    rows: RowSet,
}

/// One segment's totals. Their groups have their own numbers, independent of any query's [`Grouping`].
pub struct CacheEntry<T> {
    pub totals: T,
    /// For [`Grouping::translate`], which maps the entry's group numbers to a query's group numbers.
    pub representatives: Representatives,
}

/// A cache of totals of type `T`. The parameters `P` are what the totals depend on besides the rows and the dimensions.
pub struct SubtotalCache<P, T> {
    entries: moka::sync::Cache<CacheKey<P>, Arc<CacheEntry<T>>>,
}

impl<P: Hash + Eq + Send + Sync + 'static, T: Subtotals> SubtotalCache<P, T> {
    pub fn new() -> Self {
        let builder = moka::sync::Cache::builder().weigher(Self::weight);
        SubtotalCache { entries: builder.max_capacity(MAX_CACHE_BYTES).time_to_idle(IDLE_TIMEOUT).build() }
    }

    fn weight(key: &CacheKey<P>, entry: &Arc<CacheEntry<T>>) -> u32 {
        let mut bytes = ENTRY_OVERHEAD_BYTES + key.rows.heap_bytes();
        for dimension in &key.dimensions {
            if let Dimension::Steps(_, starts) = dimension {
                bytes += size_of_val(&starts[..]);
            }
        }
        bytes += entry.representatives.heap_bytes() + entry.totals.heap_bytes();
        bytes.try_into().unwrap_or(u32::MAX)
    }

    /// Evicts the entries of segments that have been merged away.
    pub fn retain_segments(&self, live_segments: &HashSet<SegmentId>) {
        for (key, _) in self.entries.iter() {
            if !live_segments.contains(&key.segment) {
                self.entries.invalidate(&*key);
            }
        }
    }

    /// Returns the totals of `rows` by the dimensions of `grouping`.
    ///
    /// On a cache miss, `compute` is called with a new grouping that has the same dimensions.
    pub fn get_or_compute(
        &self,
        segment: Segment,
        rows: &RowSet,
        grouping: &Grouping,
        parameters: P,
        compute: impl FnOnce(&mut Grouping) -> Result<T>,
    ) -> Result<Arc<CacheEntry<T>>> {
        let key = CacheKey {
            segment: segment.reader.segment_id(),
            dimensions: grouping.dimensions().collect(),
            parameters,
            rows: rows.clone(),
        };
        // A search never waits for another search's totals, as the other search may be cancelled or have a lower limit.
        if let Some(entry) = self.entries.get(&key) {
            return Ok(entry);
        }
        let mut segment_grouping = Grouping::new(grouping.dimensions()).with_representatives(segment);
        let totals = compute(&mut segment_grouping)?;
        let entry = Arc::new(CacheEntry { totals, representatives: segment_grouping.into_representatives() });
        self.entries.insert(key, entry.clone());
        Ok(entry)
    }
}
