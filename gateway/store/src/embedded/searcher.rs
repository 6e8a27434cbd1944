//! The entry to the query engine: runs the three kinds of request on one commit of the index.

use std::sync::Arc;

use tantivy::{Index, Searcher, SegmentReader};

use super::limits::Limits;
use super::segments::Segments;
use super::subtotals::SubtotalCache;
use super::{aggregate, page, usage};
use crate::error::Result;
use crate::query::{Aggregation, Bucket, Page, PageRequest, UsageBucket, UsageRequest};

/// One commit of the index. Each search takes a clone, and all clones share their caches.
#[derive(Clone)]
pub struct RowSearcher {
    segments: Segments,
    aggregate_cache: Arc<aggregate::Cache>,
    usage_cache: Arc<usage::Cache>,
}

impl RowSearcher {
    pub fn new(searcher: Searcher) -> RowSearcher {
        RowSearcher {
            segments: Segments::new(searcher),
            aggregate_cache: SubtotalCache::new().into(),
            usage_cache: SubtotalCache::new().into(),
        }
    }

    /// Switches to a later commit. The caches keep their entries for the segments that still exist.
    pub fn advance_to(&mut self, searcher: Searcher) {
        let live_segments = searcher.segment_readers().iter().map(SegmentReader::segment_id).collect();
        self.segments.advance_to(searcher, &live_segments);
        self.aggregate_cache.retain_segments(&live_segments);
        self.usage_cache.retain_segments(&live_segments);
    }

    pub fn with_limits(mut self, limits: Limits) -> RowSearcher {
        self.segments.limits = limits;
        self
    }

    pub fn index(&self) -> &Index {
        self.segments.searcher.index()
    }

    pub fn page(&self, request: &PageRequest) -> Result<Page> {
        page::page(&self.segments, request)
    }

    pub fn aggregate(&self, request: &Aggregation) -> Result<Vec<Bucket>> {
        aggregate::aggregate(&self.segments, &self.aggregate_cache, request)
    }

    pub fn usage(&self, request: &UsageRequest) -> Result<Vec<UsageBucket>> {
        usage::usage(&self.segments, &self.usage_cache, request)
    }
}
