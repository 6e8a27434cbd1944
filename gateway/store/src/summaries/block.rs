//! The tree of blocks of hours, and the checksums of their rows.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};

use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_schema::time::HOUR;

use crate::query::Filter;

const CHILD_COUNT: i64 = 8;
/// The level of the largest blocks, which have 4,096 hours.
const TOP_LEVEL: u32 = 4;

/// The fields that hold a [`row_checksum`].
pub const CHECKSUM_FIELDS: [Field; 2] = [Field::ChecksumLow, Field::ChecksumHigh];
/// A cluster adds numbers as doubles. With this many bits, its sums are exact for 33 million rows in one hour.
const CHECKSUM_BITS: u32 = 28;

/// Returns the values of [`CHECKSUM_FIELDS`] for an encoded row.
pub fn row_checksum(encoded_row: &[u8]) -> [i64; 2] {
    let hash = blake3::hash(encoded_row).as_bytes().first_chunk().copied().map_or(0, i64::from_le_bytes);
    [hash, hash >> CHECKSUM_BITS].map(|bits| bits & ((1 << CHECKSUM_BITS) - 1))
}

/// The hours `index * 8^level` up to the next such multiple.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub level: u32,
    pub index: i64,
}

impl Block {
    /// Returns the block's values of [`Field::FinishedHour`].
    pub fn hours(self) -> Range<i64> {
        let length = CHILD_COUNT.pow(self.level);
        self.index * length..(self.index + 1) * length
    }

    pub fn seconds(self) -> Range<UnixSeconds> {
        let hours = self.hours();
        hours.start * HOUR..hours.end * HOUR
    }

    /// Returns the blocks that this block consists of, oldest first. A single hour has none.
    pub fn children(self) -> Vec<Block> {
        let Some(level) = self.level.checked_sub(1) else { return Vec::new() };
        (0..CHILD_COUNT).map(|offset| Block { level, index: self.index * CHILD_COUNT + offset }).collect()
    }
}

/// Returns the filter for the rows that finished in these hours.
pub fn finished_in(hours: &Range<i64>) -> Filter {
    Filter::Between(Field::FinishedHour, hours.start, hours.end - 1)
}

/// The number of some rows, and the sums of their [`CHECKSUM_FIELDS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum {
    pub rows: u64,
    pub sums: [u64; 2],
}

impl AddAssign for Checksum {
    fn add_assign(&mut self, other: Checksum) {
        self.rows += other.rows;
        self.sums = [0, 1].map(|half| self.sums[half].wrapping_add(other.sums[half]));
    }
}

/// The checksums of all finished rows, by hour.
#[derive(Default)]
pub struct HourChecksums {
    /// Each hour that has rows, in ascending order, with the total of all hours up to and including that hour.
    running_totals: Vec<(i64, Checksum)>,
}

impl FromIterator<(i64, Checksum)> for HourChecksums {
    /// An hour may appear several times, in any order.
    fn from_iter<T: IntoIterator<Item = (i64, Checksum)>>(checksums: T) -> Self {
        let mut by_hour = BTreeMap::<i64, Checksum>::new();
        for (hour, checksum) in checksums {
            *by_hour.entry(hour).or_default() += checksum;
        }
        let mut total = Checksum::default();
        let add_to_total = |(hour, checksum)| {
            total += checksum;
            (hour, total)
        };
        HourChecksums { running_totals: by_hour.into_iter().map(add_to_total).collect() }
    }
}

impl HourChecksums {
    fn before(&self, hour: i64) -> Checksum {
        let earlier = self.running_totals.partition_point(|(other, _)| *other < hour);
        self.running_totals[..earlier].last().map(|(_, total)| *total).unwrap_or_default()
    }

    pub(super) fn of(&self, hours: Range<i64>) -> Checksum {
        let before = self.before(hours.start);
        let through = self.before(hours.end);
        let sums = [0, 1].map(|half| through.sums[half].wrapping_sub(before.sums[half]));
        Checksum { rows: through.rows - before.rows, sums }
    }

    /// Returns the largest blocks that have rows, oldest first.
    pub(super) fn top_blocks(&self) -> Vec<Block> {
        let block_of = |hour: i64| Block { level: TOP_LEVEL, index: hour.div_euclid(CHILD_COUNT.pow(TOP_LEVEL)) };
        let mut blocks = Vec::from_iter(self.running_totals.iter().map(|(hour, _)| block_of(*hour)));
        blocks.dedup();
        blocks
    }
}
