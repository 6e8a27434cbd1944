//! Core time by interval, computed from the attempts when asked, and so exact for any range.

use std::ops::Range;

use foldhash::HashMap;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_schema::time::Watermarks;
use tantivy::DocId;

use super::columns::{Column, Segment, Snapshot};
use super::groups::{Grouping, Numbering};
use super::rows::{BLOCK, Rows};
use super::{matching, subtotals};
use crate::query::{Dimension, Filter, UsageBucket, UsageRequest, UsageTotals};
use crate::{Result, usage};

/// The time up to which each open attempt is known to have run.
struct OpenUntil<'a> {
    request: &'a UsageRequest,
    names: Vec<Column>,
    known: HashMap<[Option<i64>; 2], Option<UnixSeconds>>,
}

impl OpenUntil<'_> {
    fn get(&mut self, row: DocId) -> Result<Option<UnixSeconds>> {
        let raw = [self.names[0].get(row), self.names[1].get(row)];
        if let Some(clock) = self.known.get(&raw) {
            return Ok(*clock);
        }
        let name = |part: usize| -> Result<String> {
            let values = self.names[part].resolve(std::iter::once(raw[part]))?;
            Ok(values.iter().flatten().filter_map(|value| value.text()).collect())
        };
        let clock = self.request.clocks.get(&(name(0)?, name(1)?)).copied();
        self.known.insert(raw, clock);
        Ok(clock)
    }
}

/// The totals of each group in each interval.
pub struct Cells {
    intervals: usize,
    /// For the first groups, each cell's number plus one, so that most questions need no hashing.
    table: Vec<u32>,
    numbering: Numbering,
    totals: Vec<UsageTotals>,
}

impl subtotals::Totals for Cells {
    fn bytes(&self) -> usize {
        let numbering = size_of::<u64>() * (4 * self.numbering.words.len() + self.intervals);
        self.table.capacity() * size_of::<u32>() + numbering + self.totals.capacity() * size_of::<UsageTotals>()
    }
}

impl Cells {
    const MAX_IN_TABLE: usize = 1 << 20;

    fn of(request: &UsageRequest) -> Cells {
        Cells {
            intervals: request.boundaries.len() + 1,
            table: vec![],
            numbering: Numbering::default(),
            totals: vec![],
        }
    }

    fn make_room(&mut self, groups: usize) {
        self.table.resize((groups * self.intervals).min(Cells::MAX_IN_TABLE), 0);
    }

    #[inline]
    fn at(&mut self, group: u32, interval: usize) -> &mut UsageTotals {
        let cell = group as usize * self.intervals + interval;
        let number = match self.table.get(cell) {
            Some(known @ 1..) => known - 1,
            _ => self.find(cell),
        };
        &mut self.totals[number as usize]
    }

    fn find(&mut self, cell: usize) -> u32 {
        let number = self.numbering.of(cell as u64);
        self.totals.resize(self.numbering.words.len(), UsageTotals::default());
        self.table.get_mut(cell).into_iter().for_each(|known| *known = number + 1);
        number
    }

    /// Each with its interval and its group.
    fn iter(&self) -> impl Iterator<Item = (usize, usize, &UsageTotals)> {
        let cells = self.numbering.words.iter().map(|cell| *cell as usize).zip(&self.totals);
        cells.map(|(cell, totals)| (cell % self.intervals, cell / self.intervals, totals))
    }

    fn add_rows(
        &mut self,
        request: &UsageRequest,
        grouping: &mut Grouping,
        segment: Segment,
        rows: &Rows,
    ) -> Result<()> {
        let columns = segment.columns([Field::IsOpen].into_iter().chain(usage::MEASURED), rows)?;
        let names = segment.columns([Field::Origin, Field::Scheduler], rows)?;
        let mut open_until = OpenUntil { request, names, known: HashMap::default() };
        let mut values = vec![[None; BLOCK]; 1 + usage::MEASURED.len()];
        grouping.visit(segment, rows, |block, groups, size| {
            self.make_room(size);
            columns.iter().zip(&mut values).for_each(|(column, values)| column.read(block, values));
            let [is_open, measured @ ..] = &values.as_chunks::<{ 1 + usage::MEASURED.len() }>().0[0];
            for (place, (row, group)) in (0..BLOCK).zip(block.iter().zip(groups)) {
                let until = if is_open[place].is_some() { Some(open_until.get(*row)?) } else { None };
                let measured = std::array::from_fn(|field| measured[field][place]);
                usage::split(request, measured, until, |interval, totals| *self.at(*group, interval) += totals);
                segment.limits.check(self.totals.len())?;
            }
            Ok(())
        })
    }

    /// For attempts that are not open, whose usage no clock changes.
    fn add_ended(
        &mut self,
        request: &UsageRequest,
        grouping: &mut Grouping,
        snapshot: &Snapshot,
        (segment, rows): (Segment, &Rows),
    ) -> Result<()> {
        let (own, first_interval) = narrowed(request, span(segment)?);
        let add_up = |grouping: &mut Grouping| {
            let mut cells = Cells::of(&own);
            cells.add_rows(&own, grouping, segment, rows).map(|()| cells)
        };
        let merge = |other: &Cells, numbers: &[Option<u32>], size| {
            self.make_room(size);
            for (interval, group, totals) in other.iter() {
                numbers[group].into_iter().for_each(|group| *self.at(group, first_interval + interval) += *totals);
            }
            segment.limits.check(self.totals.len())
        };
        snapshot.kept.usage.merge_into(grouping, (segment, rows, own.clone()), add_up, merge)
    }
}

/// No ended attempt of the segment has time outside it.
fn span(segment: Segment) -> Result<Range<UnixSeconds>> {
    let fields = [Field::RunStart, Field::RunEnd, Field::FalseStart, Field::FalseStartSeconds];
    let [start, end, false_start, false_seconds] =
        fields.map(|field| segment.packed_column(field).map(|it| it.bounds()));
    let runs = start?.zip(end?).map(|(start, end)| start.0..end.1);
    let false_starts =
        false_start?.zip(false_seconds?).map(|(start, seconds)| start.0..start.1.saturating_add(seconds.1));
    Ok(runs.into_iter().chain(false_starts).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0))
}

/// The part of the question that bears on `span`, which stays the same as the question's range moves on. With it comes
/// the number of its first interval.
fn narrowed(request: &UsageRequest, span: Range<UnixSeconds>) -> (UsageRequest, usize) {
    let first = request.boundaries.partition_point(|at| *at <= span.start);
    let own = UsageRequest {
        filter: Filter::EVERYTHING,
        range: request.range.start.max(span.start)..request.range.end.min(span.end),
        boundaries: request.boundaries[first..].iter().copied().take_while(|at| *at < span.end).collect(),
        group_by: Vec::new(),
        clocks: Watermarks::new(),
    };
    (own, first)
}

pub fn usage(snapshot: &Snapshot, request: &UsageRequest) -> Result<Vec<UsageBucket>> {
    let filter = request.filter.clone().and(Filter::with_usage()).and(usage::may_overlap(&request.range));
    let (mut grouping, mut cells) =
        (Grouping::by(request.group_by.iter().copied().map(Dimension::Terms)), Cells::of(request));
    for segment in snapshot.segments() {
        let Some(mut rows) = matching::rows(segment, &filter)? else { continue };
        let mut ended = rows.clone();
        matching::rows(segment, &Filter::flag(Field::IsOpen))?.iter().for_each(|open| ended.remove(open));
        if subtotals::are_worth_it(segment, &ended, &grouping) {
            cells.add_ended(request, &mut grouping, snapshot, (segment, &ended))?;
            rows.remove(&ended);
        }
        if !rows.is_empty() {
            cells.add_rows(request, &mut grouping, segment, &rows)?;
        }
    }
    snapshot.limits.check_wanted()?;
    let keys = grouping.into_keys();
    let mut found = Vec::from_iter(cells.iter());
    found.sort_unstable_by_key(|(interval, group, _)| (*interval, keys.ranks[*group]));
    let bucket =
        |(interval, group, usage): (_, _, &_)| UsageBucket { interval, key: keys.of(group as u32), usage: *usage };
    Ok(found.into_iter().map(bucket).collect())
}
