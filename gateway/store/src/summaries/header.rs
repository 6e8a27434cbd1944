//! A block's header, from which a query decides whether it can use the block's summaries.

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::field::{Field, Scalar};
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::cells::Cells;
use super::definition::{BOUNDED_FIELDS, Definition};
use super::filters::simplify;
use crate::query::{Dimension, Filter};

/// The values that one field has in a block.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Bounds {
    min: i64,
    max: i64,
    /// Whether every row has a value.
    is_full: bool,
}

/// Returns whether a condition accepts all rows or none, or `None` if it may accept some. Without `bounds`, no row has
/// the field.
fn decide(condition: &Filter, bounds: Option<Bounds>) -> Option<bool> {
    let Some(Bounds { min, max, is_full }) = bounds else { return Some(false) };
    let (low, high) = match *condition {
        Filter::Between(_, low, high) => (low, high),
        Filter::Is(_, Scalar::Number(number)) => (number, number),
        Filter::Exists(_) => (i64::MIN, i64::MAX),
        _ => return None,
    };
    if high < min || max < low {
        return Some(false);
    }
    (is_full && low <= min && max <= high).then_some(true)
}

/// Whether a filter can match a row of the block, as far as the block's hours show.
pub fn may_match(block: Block, filter: &Filter) -> bool {
    let decide_by_hours = |condition: &Filter| {
        let values = match condition.field()? {
            Field::FinishedHour => block.hours(),
            Field::Until => block.seconds(),
            _ => return None,
        };
        decide(condition, Some(Bounds { min: values.start, max: values.end - 1, is_full: true }))
    };
    simplify(filter, &decide_by_hours) != Filter::NOTHING
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// For each of [`BOUNDED_FIELDS`].
    bounds: Vec<Option<Bounds>>,
    /// The names of the block's summaries. A summary that would not be much smaller than the rows is left out.
    pub summaries: Vec<String>,
}

impl Header {
    /// Returns a header with no summaries, from the block's summary [`super::definition::BOUNDS`].
    pub fn new(cells: &Cells) -> Header {
        let mut amounts = cells.amounts.iter().map(|column| column.get(0));
        let mut next = || amounts.next().flatten();
        let row_count = next();
        let bounds = BOUNDED_FIELDS.map(|_| {
            let [count, min, max] = [next(), next(), next()];
            Some(Bounds { min: min?, max: max?, is_full: count == row_count })
        });
        Header { bounds: bounds.into(), summaries: Vec::new() }
    }

    /// Returns `None` for a field that is not bounded, and `Some(None)` if no row has the field.
    fn bounds_of(&self, field: Field) -> Option<Option<Bounds>> {
        BOUNDED_FIELDS.iter().position(|bounded| *bounded == field).map(|position| self.bounds[position])
    }

    pub fn has(&self, definition: &Definition) -> bool {
        self.summaries.iter().any(|name| name == definition.name)
    }

    /// Returns the filter without the conditions that the bounds decide.
    pub fn simplify(&self, filter: &Filter) -> Filter {
        simplify(filter, &|condition| decide(condition, self.bounds_of(condition.field()?)?))
    }

    /// Returns the key of a dimension, if the bounds show that all rows have the same key.
    pub fn common_key(&self, dimension: &Dimension) -> Option<Option<Scalar<'static>>> {
        let Some(Bounds { min, max, is_full }) = self.bounds_of(dimension.field())? else { return Some(None) };
        let key = dimension.bucket(min);
        (is_full && key == dimension.bucket(max)).then(|| key.map(Scalar::Number))
    }

    /// Returns a range that includes all the time on machines of the block's rows, or `None` if there is no such time.
    pub fn time_on_machines(&self) -> Option<Range<UnixSeconds>> {
        let bounds = |field| self.bounds_of(field).flatten();
        let runs = bounds(Field::RunStart).zip(bounds(Field::RunEnd)).map(|(start, end)| start.min..end.max);
        let false_starts = bounds(Field::FalseStart)
            .zip(bounds(Field::FalseStartSeconds))
            .map(|(start, seconds)| start.min..start.max.saturating_add(seconds.max));
        runs.into_iter().chain(false_starts).reduce(|runs, other| runs.start.min(other.start)..runs.end.max(other.end))
    }
}
