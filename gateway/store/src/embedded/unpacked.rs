//! Columns as plain arrays in memory. Reading one is several times as fast as reading tantivy's packed form.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gridscope_schema::field::Field;
use parking_lot::RwLock;
use tantivy::DocId;
use tantivy::index::SegmentId;

use super::columns::Packed;
use super::rows::{BLOCK, Rows};
use crate::Result;

const CACHED_BYTES: u64 = 384 << 20;

/// Each row's distance from `base`, in the narrowest type that holds them all. 0 is no value.
enum Distances {
    Bytes(Vec<u8>),
    Shorts(Vec<u16>),
    Words(Vec<u32>),
    Longs(Vec<u64>),
}

macro_rules! with_distances {
    ($distances:expr, $name:ident => $work:expr) => {
        match $distances {
            Distances::Bytes($name) => $work,
            Distances::Shorts($name) => $work,
            Distances::Words($name) => $work,
            Distances::Longs($name) => $work,
        }
    };
}

pub struct Unpacked {
    /// One below the least value.
    base: i64,
    most: i64,
    distances: Distances,
}

#[inline]
fn value(base: i64, distance: impl Into<u64>) -> Option<i64> {
    let distance: u64 = distance.into();
    (distance != 0).then_some(base.wrapping_add_unsigned(distance))
}

fn extend<T: TryFrom<u64> + Default>(distances: &mut Vec<T>, base: i64, values: &[Option<i64>]) {
    let distance = |value: &Option<i64>| T::try_from(value.map_or(0, |value| value.abs_diff(base))).unwrap_or_default();
    distances.extend(values.iter().map(distance));
}

fn retain_within<T: TryFrom<u64> + Copy + Ord>(rows: &mut Rows, distances: &[T], low: u64, high: u64) {
    let [Ok(low), Ok(high)] = [low, high].map(T::try_from) else {
        unreachable!("the type holds the greatest distance")
    };
    rows.retain_by(distances, |distance| (low <= distance) & (distance <= high));
}

impl Unpacked {
    /// All values are above `base`, and at most `most`.
    pub fn new(rows: DocId, base: i64, most: i64, read: impl Fn(&[DocId], &mut [Option<i64>; BLOCK])) -> Unpacked {
        let mut distances = match most.abs_diff(base) {
            ..=0xff => Distances::Bytes(Vec::with_capacity(rows as usize)),
            0x100..=0xffff => Distances::Shorts(Vec::with_capacity(rows as usize)),
            0x1_0000..=0xffff_ffff => Distances::Words(Vec::with_capacity(rows as usize)),
            _ => Distances::Longs(Vec::with_capacity(rows as usize)),
        };
        let mut values = [None; BLOCK];
        let Ok(()) = Rows::all(rows).in_blocks(|block| {
            read(block, &mut values);
            with_distances!(&mut distances, all => extend(all, base, &values[..block.len()]));
            Ok::<_, std::convert::Infallible>(())
        });
        Unpacked { base, most, distances }
    }

    #[inline]
    pub fn get(&self, row: DocId) -> Option<i64> {
        with_distances!(&self.distances, all => value(self.base, all[row as usize]))
    }

    pub fn read(&self, rows: &[DocId], values: &mut [Option<i64>]) {
        let pairs = values.iter_mut().zip(rows);
        with_distances!(&self.distances, all => pairs.for_each(|(it, row)| *it = value(self.base, all[*row as usize])));
    }

    /// The range has to overlap that of the values.
    pub fn retain_within(&self, rows: &mut Rows, low: i64, high: i64) {
        let [low, high] = [low.max(self.base + 1), high.min(self.most)].map(|end| end.abs_diff(self.base));
        with_distances!(&self.distances, all => retain_within(rows, all, low, high));
    }

    fn bytes(&self) -> usize {
        with_distances!(&self.distances, all => size_of_val(&all[..]))
    }
}

/// A segment's values never change, so none of these can be out of date.
#[derive(Clone)]
pub struct Cache {
    unpacked: moka::sync::Cache<(SegmentId, Field), Arc<Unpacked>>,
    /// Opening a column reads the head of each of its blocks.
    opened: Arc<RwLock<HashMap<(SegmentId, Field), Packed>>>,
}

impl Cache {
    pub fn new() -> Cache {
        let weight = |_: &_, column: &Arc<Unpacked>| column.bytes().try_into().unwrap_or(u32::MAX);
        let unpacked = moka::sync::Cache::builder().weigher(weight).max_capacity(CACHED_BYTES).build();
        Cache { unpacked, opened: Arc::default() }
    }

    pub fn opened(&self, segment: SegmentId, field: Field, open: impl FnOnce() -> Result<Packed>) -> Result<Packed> {
        if let Some(known) = self.opened.read().get(&(segment, field)) {
            return Ok(known.clone());
        }
        open().inspect(|column| _ = self.opened.write().insert((segment, field), column.clone()))
    }

    pub fn get(&self, segment: SegmentId, field: Field) -> Option<Arc<Unpacked>> {
        self.unpacked.get(&(segment, field))
    }

    pub fn get_or(&self, segment: SegmentId, field: Field, unpack: impl FnOnce() -> Unpacked) -> Arc<Unpacked> {
        self.unpacked.get_with((segment, field), || unpack().into())
    }

    /// Forgets the segments that have been merged away.
    pub fn keep_to(&self, current: &HashSet<SegmentId>) {
        self.opened.write().retain(|(segment, _), _| current.contains(segment));
        let gone = self.unpacked.iter().filter(|(key, _)| !current.contains(&key.0));
        gone.for_each(|(key, _)| self.unpacked.invalidate(&*key));
        self.unpacked.run_pending_tasks();
    }
}
