//! Reads the values of one field in one segment.

use std::sync::Arc;

use gridscope_schema::field::{Field, FieldKind, Scalar};
use tantivy::columnar::{Cardinality, StrColumn};
use tantivy::{DocId, SegmentReader};

use super::row_set::{BLOCK_ROWS, RowSet};
use super::unpacked::UnpackedColumn;
use crate::error::Result;
use crate::query::Values;

/// A column in tantivy's own bit-packed form.
#[derive(Clone)]
pub enum PackedColumn {
    Numbers(tantivy::columnar::Column<i64>),
    Texts(StrColumn),
    /// No row of the segment has a value for the field.
    Absent,
}

impl PackedColumn {
    pub fn open(segment: &SegmentReader, field: Field) -> Result<PackedColumn> {
        let columns = segment.fast_fields();
        let column = match field.kind() {
            FieldKind::Key | FieldKind::Set => None,
            FieldKind::Label | FieldKind::Order => columns.str(field.name())?.map(PackedColumn::Texts),
            FieldKind::Flag | FieldKind::Number => columns.column_opt(field.name())?.map(PackedColumn::Numbers),
        };
        Ok(column.unwrap_or(PackedColumn::Absent))
    }
}

/// A range that includes all raw values of a column.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub min: i64,
    pub max: i64,
    /// Whether every row has a value.
    pub is_full: bool,
}

/// One field in one segment.
///
/// A column yields raw values. A number's raw value is the number, and a text's raw value is its ordinal, which is
/// the text's position in the segment's sorted dictionary.
pub struct Column {
    pub field: Field,
    pub packed: PackedColumn,
    /// A faster copy of the raw values, which is read instead of `packed` if it is present.
    pub unpacked: Option<Arc<UnpackedColumn>>,
}

impl Column {
    /// Returns tantivy's column if the field holds text.
    pub fn texts(&self) -> Option<&StrColumn> {
        if let PackedColumn::Texts(texts) = &self.packed { Some(texts) } else { None }
    }

    /// Returns a row's raw value.
    #[inline]
    pub fn get(&self, row: DocId) -> Option<i64> {
        match (&self.unpacked, &self.packed) {
            (Some(unpacked), _) => unpacked.get(row),
            (None, PackedColumn::Numbers(numbers)) => numbers.first(row),
            (None, PackedColumn::Texts(texts)) => texts.ords().first(row).map(|ordinal| ordinal as i64),
            (None, PackedColumn::Absent) => None,
        }
    }

    /// Writes the raw value of each of `rows` to `values`. `rows` has at most [`BLOCK_ROWS`] rows.
    pub fn read(&self, rows: &[DocId], values: &mut [Option<i64>; BLOCK_ROWS]) {
        let values = &mut values[..rows.len()];
        if let Some(unpacked) = &self.unpacked {
            unpacked.read(rows, values);
            return;
        }
        values.fill(None);
        match &self.packed {
            PackedColumn::Numbers(numbers) => numbers.first_vals(rows, values),
            PackedColumn::Texts(texts) => {
                let ordinals = &mut [None; BLOCK_ROWS][..rows.len()];
                texts.ords().first_vals(rows, ordinals);
                let pairs = values.iter_mut().zip(ordinals);
                pairs.for_each(|(value, ordinal)| *value = ordinal.map(|ordinal| ordinal as i64));
            }
            PackedColumn::Absent => {}
        }
    }

    /// Returns the ordinals of the texts that `rows` have.
    pub fn ordinals_of(&self, rows: &RowSet) -> RowSet {
        let mut ordinals = RowSet::empty(self.texts().map_or(0, |texts| texts.num_terms()) as DocId);
        rows.iter().filter_map(|row| self.get(row)).for_each(|ordinal| ordinals.insert(ordinal as DocId));
        ordinals
    }

    /// Keeps the rows whose raw value is in `low..=high`. That range must overlap the column's [`Bounds`].
    pub fn retain_between(&self, rows: &mut RowSet, low: i64, high: i64) {
        match &self.unpacked {
            Some(unpacked) => unpacked.retain_between(rows, low, high),
            None => rows.retain(|row| self.get(row).is_some_and(|value| low <= value && value <= high)),
        }
    }

    /// Returns the bounds of the raw values, or `None` if the segment has no such column.
    pub fn bounds(&self) -> Option<Bounds> {
        match &self.packed {
            PackedColumn::Numbers(numbers) => Some(Bounds {
                min: numbers.min_value(),
                max: numbers.max_value(),
                is_full: numbers.get_cardinality() == Cardinality::Full,
            }),
            PackedColumn::Texts(texts) => Some(Bounds {
                min: 0,
                max: texts.num_terms() as i64,
                is_full: texts.ords().get_cardinality() == Cardinality::Full,
            }),
            PackedColumn::Absent => None,
        }
    }

    /// Converts raw values to numbers or texts. The dictionary is read once, in order.
    pub fn resolve(&self, raw_values: impl Iterator<Item = Option<i64>> + Clone) -> Result<Values> {
        let Some(column) = self.texts() else {
            return Ok(raw_values.map(|number| number.map(Scalar::Number)).collect());
        };
        let mut ordinals: Vec<u64> = raw_values.clone().flatten().map(|ordinal| ordinal as u64).collect();
        ordinals.sort_unstable();
        ordinals.dedup();
        let mut texts = Vec::with_capacity(ordinals.len());
        column.dictionary().sorted_ords_to_term_cb(&ordinals, |bytes| {
            texts.push(String::from_utf8_lossy(bytes).into_owned());
        })?;
        let text_of = |ordinal: i64| {
            let position = ordinals.binary_search(&(ordinal as u64)).ok()?;
            Some(Scalar::from(texts.get(position)?.clone()))
        };
        Ok(raw_values.map(|ordinal| text_of(ordinal?)).collect())
    }
}
