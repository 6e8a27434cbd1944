//! The index's segments as one search sees them, with a cache of their columns.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gridscope_schema::field::Field;
use parking_lot::RwLock;
use tantivy::index::SegmentId;
use tantivy::{DocId, Searcher, SegmentReader};

use super::columns::{Column, PackedColumn};
use super::limits::Limits;
use super::row_set::RowSet;
use super::unpacked::UnpackedColumn;
use crate::error::Result;

const MAX_UNPACKED_BYTES: u64 = 128 << 20;
/// A whole column is unpacked if a search reads at least one in this many of its rows.
const UNPACK_RATIO: usize = 8;

/// The segments of one commit.
#[derive(Clone)]
pub struct Segments {
    pub searcher: Searcher,
    /// The limits of the search that owns this copy.
    pub limits: Limits,
    column_cache: ColumnCache,
}

impl Segments {
    pub fn new(searcher: Searcher) -> Segments {
        Segments { searcher, limits: Limits::default(), column_cache: ColumnCache::new() }
    }

    /// Switches to a later commit, whose segments are `live_segments`. Cached columns of other segments are evicted.
    pub fn advance_to(&mut self, searcher: Searcher, live_segments: &HashSet<SegmentId>) {
        self.column_cache.retain_segments(live_segments);
        self.searcher = searcher;
    }

    pub fn iter(&self) -> impl Iterator<Item = Segment<'_>> {
        let readers = self.searcher.segment_readers().iter();
        readers.map(|reader| Segment { reader, limits: &self.limits, column_cache: &self.column_cache })
    }
}

#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub reader: &'a SegmentReader,
    pub limits: &'a Limits,
    column_cache: &'a ColumnCache,
}

impl Segment<'_> {
    /// Returns the number of rows, including deleted rows.
    pub fn row_count(&self) -> DocId {
        self.reader.max_doc()
    }

    /// Returns a column without unpacking it, for its bounds or until it is known how many rows will be read.
    pub fn packed_column(&self, field: Field) -> Result<Column> {
        Ok(Column { field, packed: self.column_cache.packed(self.reader, field)?, unpacked: None })
    }

    /// Adds the unpacked form to a column, if that form is cached or if `rows_to_read` makes unpacking worthwhile.
    pub fn prepare_column(&self, mut column: Column, rows_to_read: usize) -> Column {
        let key = (self.reader.segment_id(), column.field);
        let row_count = self.row_count();
        column.unpacked = if rows_to_read * UNPACK_RATIO >= row_count as usize
            && let Some(bounds) = column.bounds()
            && let Some(base) = bounds.min.checked_sub(1)
        {
            let unpack = || UnpackedColumn::new(row_count, base, bounds.max, |rows, values| column.read(rows, values));
            Some(self.column_cache.unpacked.get_with(key, || unpack().into()))
        } else {
            self.column_cache.unpacked.get(&key)
        };
        column
    }

    /// Returns the column of each field, prepared for reading `rows`.
    pub fn columns(&self, fields: impl IntoIterator<Item = Field>, rows: &RowSet) -> Result<Vec<Column>> {
        let rows_to_read = rows.count();
        fields.into_iter().map(|field| Ok(self.prepare_column(self.packed_column(field)?, rows_to_read))).collect()
    }
}

type ColumnKey = (SegmentId, Field);

/// The columns that searches have used. A segment's values never change, so an entry is never stale.
#[derive(Clone)]
struct ColumnCache {
    /// These are cached because opening a column reads the header of each of its blocks.
    packed: Arc<RwLock<HashMap<ColumnKey, PackedColumn>>>,
    unpacked: moka::sync::Cache<ColumnKey, Arc<UnpackedColumn>>,
}

impl ColumnCache {
    fn new() -> ColumnCache {
        let weigher = |_: &ColumnKey, column: &Arc<UnpackedColumn>| column.heap_bytes().try_into().unwrap_or(u32::MAX);
        let unpacked = moka::sync::Cache::builder().weigher(weigher).max_capacity(MAX_UNPACKED_BYTES).build();
        ColumnCache { packed: Arc::default(), unpacked }
    }

    fn packed(&self, segment: &SegmentReader, field: Field) -> Result<PackedColumn> {
        let key = (segment.segment_id(), field);
        if let Some(column) = self.packed.read().get(&key) {
            return Ok(column.clone());
        }
        let column = PackedColumn::open(segment, field)?;
        self.packed.write().insert(key, column.clone());
        Ok(column)
    }

    /// Evicts the columns of segments that have been merged away.
    fn retain_segments(&self, live_segments: &HashSet<SegmentId>) {
        self.packed.write().retain(|(segment, _), _| live_segments.contains(segment));
        for (key, _) in self.unpacked.iter() {
            let (segment, _) = *key;
            if !live_segments.contains(&segment) {
                self.unpacked.invalidate(&*key);
            }
        }
        self.unpacked.run_pending_tasks();
    }
}
