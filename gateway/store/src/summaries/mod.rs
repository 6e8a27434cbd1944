//! Summaries of finished attempts, which keep the cost of a query from growing with the history.
//!
//! Rows are partitioned by the hour in which they finished, and the hours form a tree of [blocks](block). A block
//! with enough rows has several narrow summaries, which [`definition`] lists. A query reads the largest blocks that
//! its filter does not cut, and scans the rest: the unfinished attempts, the edges of its range, and the blocks that
//! have no summary yet.
//!
//! A summary is stored under the checksum of its block's rows, and a query looks it up by the checksum that those rows
//! have now. A late fact, a withdrawal or an erasure changes the checksum, so an outdated summary is never found. No
//! write has to mark anything, no crash can leave a wrong total, and several gateways need no lock.
//!
//! Both engines use this module. Each supplies a [`Source`].

mod block;
mod cells;
mod compute;
mod counts;
mod definition;
mod filters;
mod header;
mod loaded;
mod plan;
mod storage;
mod totals;
mod update;
mod usage;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Row;
use parking_lot::Mutex;

use self::block::Block;
pub use self::block::{CHECKSUM_FIELDS, Checksum, HourChecksums, finished_in, row_checksum};
use self::storage::ValueCache;
pub use self::update::{SummaryPass, SummaryStatus};
use crate::error::Result;
use crate::query::{Aggregation, UsageBucket, UsageRequest};
use crate::table::GroupTable;

/// A block with fewer rows is scanned faster than its summaries are found and read.
const DEFAULT_MIN_BLOCK_ROWS: u64 = 10_000;
/// The longest period that the pages ask about by default, and a few days more.
const RECENT_SECONDS: i64 = 35 * 86_400;

/// An engine's rows, and its table of summaries. No scope applies.
#[async_trait]
pub trait Source: Send + Sync {
    /// Returns the checksums of the rows. All later scans of this source must see exactly these rows.
    async fn checksums(&self) -> Result<Arc<HourChecksums>>;

    async fn scan_aggregate(&self, max_groups: usize, request: Aggregation) -> Result<GroupTable>;

    async fn scan_usage(&self, max_groups: usize, request: UsageRequest) -> Result<Vec<UsageBucket>>;

    /// Returns the rows that finished in these hours, if fetching them is quicker than one scan for each summary.
    async fn fetch_rows(&self, _hours: &[Range<i64>]) -> Result<Option<Vec<Row>>> {
        Ok(None)
    }

    /// Whether any summary is stored. A wrong result costs only time.
    async fn has_summaries(&self) -> Result<bool>;

    async fn summary_keys(&self) -> Result<Vec<String>>;

    async fn summaries_at(&self, keys: Vec<String>) -> Result<Vec<Option<Vec<u8>>>>;

    /// Stores each value, or deletes the key if the value is `None`.
    async fn write_summaries(&self, values: Vec<(String, Option<Vec<u8>>)>) -> Result<()>;
}

/// Answers queries from one store's summaries, and keeps the summaries up to date.
pub struct Summaries {
    min_block_rows: u64,
    min_recent_block_rows: u64,
    headers: ValueCache<header::Header>,
    cells: ValueCache<cells::Cells>,
    /// The number of summaries that queries have read.
    read_count: AtomicU64,
    /// The checksums at the last [`SummaryPass::Step`].
    previous_checksums: Mutex<Arc<HourChecksums>>,
    update_lock: tokio::sync::Mutex<()>,
}

impl Default for Summaries {
    fn default() -> Self {
        Summaries::new(DEFAULT_MIN_BLOCK_ROWS)
    }
}

impl Summaries {
    /// Only the blocks with at least `min_block_rows` rows get summaries.
    pub fn new(min_block_rows: u64) -> Summaries {
        Summaries {
            min_block_rows,
            min_recent_block_rows: min_block_rows,
            headers: ValueCache::new(8 << 20),
            cells: ValueCache::new(96 << 20),
            read_count: AtomicU64::new(0),
            previous_checksums: Mutex::default(),
            update_lock: tokio::sync::Mutex::default(),
        }
    }

    /// Gives summaries to smaller blocks of the last few weeks, for an engine that is slow to scan a period's edges.
    pub fn with_min_recent_block_rows(self, rows: u64) -> Summaries {
        Summaries { min_recent_block_rows: rows, ..self }
    }

    /// Whether a block has enough rows to get summaries.
    fn is_large(&self, block: Block, checksums: &HourChecksums, now: UnixSeconds) -> bool {
        let is_recent = block.seconds().end > now - RECENT_SECONDS;
        checksums.of(block.hours()).rows >= if is_recent { self.min_recent_block_rows } else { self.min_block_rows }
    }
}
