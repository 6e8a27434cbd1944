//! Usage by interval and group, from the columns of the attempts.

use foldhash::HashMap;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_schema::time::Watermarks;
use tantivy::DocId;

use super::columns::Column;
use super::grouping::{Grouping, Interner};
use super::matching::matching_rows;
use super::row_set::{BLOCK_ROWS, RowSet};
use super::segments::{Segment, Segments};
use crate::error::Result;
use crate::query::{Dimension, Filter, UsageBucket, UsageRequest, UsageTotals};
use crate::usage::{INPUT_FIELDS, may_overlap, split};

/// The number of cells that are found by array index. Any further cells are found by hashing.
const MAX_DENSE_CELLS: usize = 1 << 20;
/// The columns that are read for each row: [`Field::IsOpen`] and the [`INPUT_FIELDS`].
const COLUMN_COUNT: usize = 1 + INPUT_FIELDS.len();

pub fn usage(segments: &Segments, request: &UsageRequest) -> Result<Vec<UsageBucket>> {
    let filter = request.filter.clone().and(Filter::in_usage_tables()).and(may_overlap(&request.range));
    let mut grouping = Grouping::new(request.group_by.iter().copied().map(Dimension::Terms));
    let mut grid = UsageGrid::new(request);
    for segment in segments.iter() {
        let Some(rows) = matching_rows(segment, &filter)? else { continue };
        grid.add_rows(request, &mut grouping, segment, &rows)?;
    }

    segments.limits.check_cancelled()?;
    let keys = grouping.into_keys();
    let ranks = keys.ranks();
    let mut cells: Vec<Cell> = grid.cells().collect();
    cells.sort_unstable_by_key(|cell| (cell.interval, ranks[cell.group]));
    let to_bucket =
        |cell: Cell| UsageBucket { interval: cell.interval, key: keys.key(cell.group as u32), usage: *cell.totals };
    Ok(cells.into_iter().map(to_bucket).collect())
}

/// The usage of one group in one interval.
struct Cell<'a> {
    group: usize,
    interval: usize,
    totals: &'a UsageTotals,
}

/// The totals of each group in each interval. Only the cells that have usage take a slot in `totals`.
struct UsageGrid {
    interval_count: usize,
    /// The slot of each cell index, which is `group * interval_count + interval`.
    slots: Interner,
    /// For the first cell indexes, the slot plus one, or 0 if there is no slot yet. Most queries then need no hashing.
    dense_slots: Vec<u32>,
    totals: Vec<UsageTotals>,
}

impl UsageGrid {
    fn new(request: &UsageRequest) -> UsageGrid {
        UsageGrid {
            interval_count: request.boundaries.len() + 1,
            slots: Interner::default(),
            dense_slots: Vec::new(),
            totals: Vec::new(),
        }
    }

    fn resize(&mut self, group_count: usize) {
        self.dense_slots.resize((group_count * self.interval_count).min(MAX_DENSE_CELLS), 0);
    }

    #[inline]
    fn totals_mut(&mut self, group: u32, interval: usize) -> &mut UsageTotals {
        let cell_index = group as usize * self.interval_count + interval;
        let slot = match self.dense_slots.get(cell_index) {
            Some(slot_plus_one @ 1..) => slot_plus_one - 1,
            _ => self.find_or_add_slot(cell_index),
        };
        &mut self.totals[slot as usize]
    }

    fn find_or_add_slot(&mut self, cell_index: usize) -> u32 {
        let slot = self.slots.intern(cell_index as u64);
        self.totals.resize(self.slots.words.len(), UsageTotals::default());
        if let Some(slot_plus_one) = self.dense_slots.get_mut(cell_index) {
            *slot_plus_one = slot + 1;
        }
        slot
    }

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.slots.words.iter().zip(&self.totals).map(|(cell_index, totals)| Cell {
            group: *cell_index as usize / self.interval_count,
            interval: *cell_index as usize % self.interval_count,
            totals,
        })
    }

    /// Adds the usage of `rows` by reading their columns.
    fn add_rows(
        &mut self,
        request: &UsageRequest,
        grouping: &mut Grouping,
        segment: Segment,
        rows: &RowSet,
    ) -> Result<()> {
        let columns = segment.columns([Field::IsOpen].into_iter().chain(INPUT_FIELDS), rows)?;
        let mut watermarks = WatermarkLookup::new(&request.watermarks, segment, rows)?;
        let mut values = vec![[None; BLOCK_ROWS]; COLUMN_COUNT];
        grouping.for_each_block(segment, rows, |block, groups, group_count| {
            self.resize(group_count);
            columns.iter().zip(&mut values).for_each(|(column, values)| column.read(block, values));
            // An array of known length, and positions below `BLOCK_ROWS`, keep bounds checks out of the loop.
            let (arrays, _) = values.as_chunks::<COLUMN_COUNT>();
            let [is_open, inputs @ ..] = &arrays[0];
            for (position, (row, group)) in (0..BLOCK_ROWS).zip(block.iter().zip(groups)) {
                let open_until = if is_open[position].is_some() { Some(watermarks.of_row(*row)?) } else { None };
                let inputs = std::array::from_fn(|field| inputs[field][position]);
                split(request, inputs, open_until, |interval, totals| *self.totals_mut(*group, interval) += totals);
                segment.limits.check_groups(self.totals.len())?;
            }
            Ok(())
        })
    }
}

/// Finds the watermark of each open attempt's scheduler, within one segment.
struct WatermarkLookup<'a> {
    watermarks: &'a Watermarks,
    origins: Column,
    schedulers: Column,
    /// The watermarks found so far, by the ordinals of the origin and the scheduler.
    by_ordinals: HashMap<[Option<i64>; 2], Option<UnixSeconds>>,
}

impl<'a> WatermarkLookup<'a> {
    fn new(watermarks: &'a Watermarks, segment: Segment, rows: &RowSet) -> Result<Self> {
        let rows_to_read = rows.count();
        Ok(WatermarkLookup {
            watermarks,
            origins: segment.prepare_column(segment.packed_column(Field::Origin)?, rows_to_read),
            schedulers: segment.prepare_column(segment.packed_column(Field::Scheduler)?, rows_to_read),
            by_ordinals: HashMap::default(),
        })
    }

    fn of_row(&mut self, row: DocId) -> Result<Option<UnixSeconds>> {
        let origin = self.origins.get(row);
        let scheduler = self.schedulers.get(row);
        if let Some(watermark) = self.by_ordinals.get(&[origin, scheduler]) {
            return Ok(*watermark);
        }
        let names = (text_or_empty(&self.origins, origin)?, text_or_empty(&self.schedulers, scheduler)?);
        let watermark = self.watermarks.get(&names).copied();
        self.by_ordinals.insert([origin, scheduler], watermark);
        Ok(watermark)
    }
}

fn text_or_empty(column: &Column, ordinal: Option<i64>) -> Result<String> {
    let values = column.resolve(std::iter::once(ordinal))?;
    Ok(values.iter().flatten().filter_map(|value| value.text()).collect())
}
