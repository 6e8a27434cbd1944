//! Decides which of the index's segments to merge.
//!
//! On a busy gateway most new rows are updates of running jobs, and are replaced within minutes. A middle-sized segment
//! therefore waits that long before it is merged again. By then little but its finished rows is left, so the large
//! segments hold finished rows only, and each covers a limited time that most filters can skip.

use std::ops::Range;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tantivy::SegmentMeta;
use tantivy::index::SegmentId;
use tantivy::merge_policy::{LogMergePolicy, MergeCandidate, MergePolicy};

/// Segments with more rows are not merged.
const MAX_ROWS_TO_MERGE: usize = 150_000;
/// All segments with fewer rows count as one size.
const MIN_LAYER_ROWS: u32 = 2000;
/// The binary logarithm of the ratio of sizes within which segments are merged together.
const LAYER_WIDTH: f64 = 1.5;
/// The sizes of the segments that wait, by the rows that have not been replaced.
const WAITING_ROWS: Range<u32> = 5000..40_000;
const WAITING_TIME: Duration = Duration::from_secs(360);
/// Each segment slows queries down a little, so beyond this number the oldest wait no longer.
const MAX_WAITING_SEGMENTS: usize = 48;

#[derive(Debug)]
pub struct PatientMergePolicy {
    by_size: LogMergePolicy,
    first_seen: Mutex<HashMap<SegmentId, Instant>>,
}

impl PatientMergePolicy {
    pub fn new() -> PatientMergePolicy {
        let mut by_size = LogMergePolicy::default();
        by_size.set_max_docs_before_merge(MAX_ROWS_TO_MERGE);
        by_size.set_min_layer_size(MIN_LAYER_ROWS);
        by_size.set_level_log_size(LAYER_WIDTH);
        PatientMergePolicy { by_size, first_seen: Mutex::default() }
    }

    /// Returns the ids of the segments that wait. `segments` can be any part of the index.
    fn waiting(&self, segments: &[SegmentMeta]) -> Vec<SegmentId> {
        let mut first_seen = self.first_seen.lock();
        let mut waiting = Vec::new();
        for segment in segments.iter().filter(|segment| WAITING_ROWS.contains(&segment.num_docs())) {
            let age = first_seen.entry(segment.id()).or_insert_with(Instant::now).elapsed();
            if age < WAITING_TIME {
                waiting.push((age, segment.id()));
            }
        }
        first_seen
            .retain(|id, seen| seen.elapsed() < 10 * WAITING_TIME || segments.iter().any(|other| other.id() == *id));
        waiting.sort_unstable();
        waiting.into_iter().take(MAX_WAITING_SEGMENTS).map(|(_, id)| id).collect()
    }
}

impl MergePolicy for PatientMergePolicy {
    fn compute_merge_candidates(&self, segments: &[SegmentMeta]) -> Vec<MergeCandidate> {
        let waiting = self.waiting(segments);
        let others = segments.iter().filter(|segment| !waiting.contains(&segment.id()));
        self.by_size.compute_merge_candidates(&Vec::from_iter(others.cloned()))
    }
}
