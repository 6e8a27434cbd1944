//! The checksums of the finished rows by hour, which say which summaries are up to date.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use gridscope_schema::field::Field;
use parking_lot::Mutex;
use tantivy::index::SegmentId;

use super::row_set::{BLOCK_ROWS, RowSet};
use super::segments::{Segment, Segments};
use crate::error::Result;
use crate::summaries::{CHECKSUM_FIELDS, Checksum, HourChecksums};

/// The checksums of one segment, by hour.
struct SegmentChecksums {
    /// A segment's rows never change, but more of them can be deleted.
    deleted_rows: u32,
    by_hour: HashMap<i64, Checksum>,
}

/// Keeps the checksums of each segment, so that after a commit only the changed segments are read again.
#[derive(Clone, Default)]
pub struct ChecksumCache {
    /// Shared by the searchers of all commits.
    by_segment: Arc<Mutex<HashMap<SegmentId, SegmentChecksums>>>,
    /// Shared by the searchers of one commit.
    of_commit: Arc<Mutex<Option<Arc<HourChecksums>>>>,
}

impl ChecksumCache {
    /// Switches to a later commit.
    pub fn advance(&mut self) {
        self.of_commit = Arc::default();
    }

    pub fn get(&self, segments: &Segments) -> Result<Arc<HourChecksums>> {
        let mut of_commit = self.of_commit.lock();
        if let Some(checksums) = &*of_commit {
            return Ok(checksums.clone());
        }
        let mut by_segment = self.by_segment.lock();
        let deleted_rows: HashMap<SegmentId, u32> =
            segments.iter().map(|segment| (segment.reader.segment_id(), segment.reader.num_deleted_docs())).collect();
        by_segment.retain(|id, cached| deleted_rows.get(id) == Some(&cached.deleted_rows));
        for segment in segments.iter() {
            if let Entry::Vacant(entry) = by_segment.entry(segment.reader.segment_id()) {
                entry.insert(read_segment(segment)?);
            }
        }
        let hours = by_segment.values().flat_map(|segment| &segment.by_hour);
        let checksums = hours.map(|(hour, checksum)| (*hour, *checksum)).collect();
        Ok(of_commit.insert(Arc::new(checksums)).clone())
    }
}

fn read_segment(segment: Segment) -> Result<SegmentChecksums> {
    let mut rows = RowSet::full(segment.row_count());
    if let Some(alive) = segment.reader.alive_bitset() {
        rows.retain(|row| alive.is_alive(row));
    }
    let [low, high] = CHECKSUM_FIELDS;
    let columns =
        [segment.packed_column(Field::FinishedHour)?, segment.packed_column(low)?, segment.packed_column(high)?];
    let mut values = [[None; BLOCK_ROWS]; 3];
    let mut by_hour: HashMap<i64, Checksum> = HashMap::default();
    rows.for_each_block(|block| {
        columns.iter().zip(&mut values).for_each(|(column, values)| column.read(block, values));
        let [hours, lows, highs] = &values;
        for ((hour, low), high) in hours[..block.len()].iter().zip(lows).zip(highs) {
            if let Some(hour) = hour {
                let sums = [low, high].map(|half| half.unwrap_or(0) as u64);
                *by_hour.entry(*hour).or_default() += Checksum { rows: 1, sums };
            }
        }
        segment.limits.check_cancelled()
    })?;
    Ok(SegmentChecksums { deleted_rows: segment.reader.num_deleted_docs(), by_hour })
}
