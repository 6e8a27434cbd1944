//! The entry to the query engine: runs each kind of request on one commit of the index.

use std::sync::Arc;

use gridscope_schema::field::{Field, Row};
use tantivy::{Index, Searcher, SegmentReader};

use super::checksums::ChecksumCache;
use super::limits::Limits;
use super::segments::Segments;
use super::{aggregate, distinct, page, usage};
use crate::error::Result;
use crate::query::{Aggregation, Filter, PageRequest, UsageBucket, UsageRequest};
use crate::summaries::HourChecksums;
use crate::table::GroupTable;

/// One commit of the index. Each search takes a clone, and all clones share their caches.
#[derive(Clone)]
pub struct RowSearcher {
    segments: Segments,
    checksums: ChecksumCache,
}

impl RowSearcher {
    pub fn new(searcher: Searcher) -> RowSearcher {
        RowSearcher { segments: Segments::new(searcher), checksums: ChecksumCache::default() }
    }

    /// Switches to a later commit. The caches keep their entries for the segments that still exist.
    pub fn advance_to(&mut self, searcher: Searcher) {
        let live_segments = searcher.segment_readers().iter().map(SegmentReader::segment_id).collect();
        self.segments.advance_to(searcher, &live_segments);
        self.checksums.advance();
    }

    pub fn with_limits(mut self, limits: Limits) -> RowSearcher {
        self.segments.limits = limits;
        self
    }

    pub fn index(&self) -> &Index {
        self.segments.searcher.index()
    }

    pub fn rows(&self, request: &PageRequest) -> Result<Vec<Row>> {
        page::rows(&self.segments, request)
    }

    pub fn aggregate(&self, request: &Aggregation) -> Result<GroupTable> {
        aggregate::aggregate(&self.segments, request)
    }

    pub fn usage(&self, request: &UsageRequest) -> Result<Vec<UsageBucket>> {
        usage::usage(&self.segments, request)
    }

    pub fn count_tasks(&self, filter: &Filter, limit: u64) -> Result<u64> {
        distinct::count_texts(&self.segments, filter, Field::TaskId, limit)
    }

    pub fn checksums(&self) -> Result<Arc<HourChecksums>> {
        self.checksums.get(&self.segments)
    }
}
