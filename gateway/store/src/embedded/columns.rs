//! Reading one segment's columns.

use std::sync::Arc;

use gridscope_schema::field::{Field, Kind, Scalar};
use tantivy::columnar::{Cardinality, StrColumn};
use tantivy::{DocId, Searcher, SegmentReader};

use super::limits::Limits;
use super::rows::{BLOCK, Rows};
use super::subtotals::Subtotals;
use super::unpacked::{Cache, Unpacked};
use super::{aggregate, usage};
use crate::Result;
use crate::query::{Metric, UsageRequest, Values};

/// A column is unpacked whole if one in so many of its rows is wanted.
const WORTH_UNPACKING: usize = 8;

/// The index as one commit left it.
#[derive(Clone)]
pub struct Snapshot {
    pub searcher: Searcher,
    unpacked: Cache,
    pub kept: Arc<Kept>,
    /// Of the search that has this copy.
    pub limits: Limits,
}

pub struct Kept {
    pub aggregates: Subtotals<Vec<Metric>, aggregate::Totals>,
    pub usage: Subtotals<UsageRequest, usage::Cells>,
}

#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub reader: &'a SegmentReader,
    pub limits: &'a Limits,
    unpacked: &'a Cache,
}

impl Snapshot {
    pub fn new(searcher: Searcher) -> Snapshot {
        let kept = Kept { aggregates: Subtotals::new(), usage: Subtotals::new() };
        Snapshot { searcher, unpacked: Cache::new(), kept: kept.into(), limits: Limits::default() }
    }

    /// What is known of the segments that stay is kept.
    pub fn move_to(&mut self, searcher: Searcher) {
        let current = searcher.segment_readers().iter().map(SegmentReader::segment_id).collect();
        self.unpacked.keep_to(&current);
        self.kept.aggregates.keep_to(&current);
        self.kept.usage.keep_to(&current);
        self.searcher = searcher;
    }

    pub fn segments(&self) -> impl Iterator<Item = Segment<'_>> {
        self.searcher.segment_readers().iter().map(|reader| Segment {
            reader,
            limits: &self.limits,
            unpacked: &self.unpacked,
        })
    }
}

impl Segment<'_> {
    /// For its bounds, or until it is known how much of it is wanted.
    pub fn packed_column(&self, field: Field) -> Result<Column> {
        let columns = self.reader.fast_fields();
        let open = || {
            let packed = match field.kind() {
                Kind::Key | Kind::Set => None,
                Kind::Label | Kind::Order => columns.str(field.name())?.map(Packed::Texts),
                Kind::Flag | Kind::Number => columns.column_opt(field.name())?.map(Packed::Numbers),
            };
            Ok(packed.unwrap_or(Packed::Absent))
        };
        Ok(Column { field, packed: self.unpacked.opened(self.reader.segment_id(), field, open)?, unpacked: None })
    }

    /// Readies it for reading so many rows.
    pub fn prepare(&self, mut column: Column, rows: usize) -> Column {
        let (id, all) = (self.reader.segment_id(), self.reader.max_doc());
        let ends = column.bounds().and_then(|(least, most, _)| Some((least.checked_sub(1)?, most)));
        column.unpacked = match ends {
            Some((base, most)) if rows * WORTH_UNPACKING >= all as usize => {
                let unpack = || Unpacked::new(all, base, most, |rows, values| column.read(rows, values));
                Some(self.unpacked.get_or(id, column.field, unpack))
            }
            _ => self.unpacked.get(id, column.field),
        };
        column
    }

    pub fn columns(&self, fields: impl IntoIterator<Item = Field>, rows: &Rows) -> Result<Vec<Column>> {
        let rows = rows.count();
        fields.into_iter().map(|field| Ok(self.prepare(self.packed_column(field)?, rows))).collect()
    }
}

#[derive(Clone)]
pub enum Packed {
    Numbers(tantivy::columnar::Column<i64>),
    Texts(StrColumn),
    /// No row of the segment has the field.
    Absent,
}

/// One field in one segment. A text is read as its place in the segment's sorted dictionary.
pub struct Column {
    field: Field,
    packed: Packed,
    unpacked: Option<Arc<Unpacked>>,
}

impl Column {
    pub fn texts(&self) -> Option<&StrColumn> {
        if let Packed::Texts(texts) = &self.packed { Some(texts) } else { None }
    }

    #[inline]
    pub fn get(&self, row: DocId) -> Option<i64> {
        match (&self.unpacked, &self.packed) {
            (Some(unpacked), _) => unpacked.get(row),
            (_, Packed::Numbers(numbers)) => numbers.first(row),
            (_, Packed::Texts(texts)) => texts.ords().first(row).map(|place| place as i64),
            (_, Packed::Absent) => None,
        }
    }

    /// As [`Column::get`], for at most [`BLOCK`] rows.
    pub fn read(&self, rows: &[DocId], values: &mut [Option<i64>; BLOCK]) {
        let values = &mut values[..rows.len()];
        if let Some(unpacked) = &self.unpacked {
            return unpacked.read(rows, values);
        }
        values.fill(None);
        match &self.packed {
            Packed::Numbers(numbers) => numbers.first_vals(rows, values),
            Packed::Texts(texts) => {
                let places = &mut [None; BLOCK][..rows.len()];
                texts.ords().first_vals(rows, places);
                values.iter_mut().zip(places).for_each(|(value, place)| *value = place.map(|place| place as i64));
            }
            Packed::Absent => {}
        }
    }

    /// The range has to overlap the column's [bounds](Column::bounds).
    pub fn retain_within(&self, rows: &mut Rows, low: i64, high: i64) {
        match &self.unpacked {
            Some(unpacked) => unpacked.retain_within(rows, low, high),
            None => rows.retain(|row| self.get(row).is_some_and(|value| low <= value && value <= high)),
        }
    }

    /// No value lies outside these two. The third says that every row has one.
    pub fn bounds(&self) -> Option<(i64, i64, bool)> {
        match &self.packed {
            Packed::Numbers(it) => Some((it.min_value(), it.max_value(), it.get_cardinality() == Cardinality::Full)),
            Packed::Texts(it) => Some((0, it.num_terms() as i64, it.ords().get_cardinality() == Cardinality::Full)),
            Packed::Absent => None,
        }
    }

    /// Turns what [`Column::get`] gave into values. The dictionary is read once, in order.
    pub fn resolve(&self, raw: impl Iterator<Item = Option<i64>> + Clone) -> Result<Values> {
        let Some(texts) = self.texts() else { return Ok(raw.map(|number| number.map(Scalar::Number)).collect()) };
        let mut places: Vec<u64> = raw.clone().flatten().map(|place| place as u64).collect();
        places.sort_unstable();
        places.dedup();
        let mut names = Vec::with_capacity(places.len());
        texts.dictionary().sorted_ords_to_term_cb(&places, |bytes| {
            names.push(String::from_utf8_lossy(bytes).into_owned());
        })?;
        let name = |place: i64| Some(Scalar::from(names.get(places.binary_search(&(place as u64)).ok()?)?.clone()));
        Ok(raw.map(|place| name(place?)).collect())
    }
}
