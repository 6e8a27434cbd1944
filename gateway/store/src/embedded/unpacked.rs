//! A column as a plain array in memory, which is several times faster to read than tantivy's bit-packed form.

use std::convert::Infallible;

use tantivy::DocId;

use super::row_set::{BLOCK_ROWS, RowSet};

/// Each row's value as an offset from a base, in the narrowest type that holds all offsets. The offset 0 is no value.
enum Offsets {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
    U64(Vec<u64>),
}

/// Evaluates an expression with the vector inside [`Offsets`], so that each width gets its own compiled loop.
macro_rules! with_offsets {
    ($offsets:expr, $vector:ident => $body:expr) => {
        match $offsets {
            Offsets::U8($vector) => $body,
            Offsets::U16($vector) => $body,
            Offsets::U32($vector) => $body,
            Offsets::U64($vector) => $body,
        }
    };
}

pub struct UnpackedColumn {
    /// The column's minimum, less one.
    base: i64,
    max: i64,
    offsets: Offsets,
}

impl UnpackedColumn {
    /// Unpacks a whole column with `read_block`. Every value must be greater than `base`, and at most `max`.
    pub fn new(
        row_count: DocId,
        base: i64,
        max: i64,
        read_block: impl Fn(&[DocId], &mut [Option<i64>; BLOCK_ROWS]),
    ) -> UnpackedColumn {
        let capacity = row_count as usize;
        let mut offsets = match max.abs_diff(base) {
            ..=0xff => Offsets::U8(Vec::with_capacity(capacity)),
            0x100..=0xffff => Offsets::U16(Vec::with_capacity(capacity)),
            0x1_0000..=0xffff_ffff => Offsets::U32(Vec::with_capacity(capacity)),
            _ => Offsets::U64(Vec::with_capacity(capacity)),
        };
        let mut values = [None; BLOCK_ROWS];
        let Ok(()) = RowSet::full(row_count).for_each_block(|block| {
            read_block(block, &mut values);
            with_offsets!(&mut offsets, offsets => push_offsets(offsets, base, &values[..block.len()]));
            Ok::<_, Infallible>(())
        });
        UnpackedColumn { base, max, offsets }
    }

    #[inline]
    pub fn get(&self, row: DocId) -> Option<i64> {
        with_offsets!(&self.offsets, offsets => value_at(self.base, offsets[row as usize]))
    }

    /// Writes the value of each of `rows` to `values`.
    pub fn read(&self, rows: &[DocId], values: &mut [Option<i64>]) {
        let pairs = values.iter_mut().zip(rows);
        with_offsets!(&self.offsets, offsets => {
            pairs.for_each(|(value, row)| *value = value_at(self.base, offsets[*row as usize]))
        });
    }

    /// Keeps the rows whose value is in `low..=high`. That range must overlap the range of the column's values.
    pub fn retain_between(&self, rows: &mut RowSet, low: i64, high: i64) {
        let low_offset = low.max(self.base + 1).abs_diff(self.base);
        let high_offset = high.min(self.max).abs_diff(self.base);
        with_offsets!(&self.offsets, offsets => retain_between_offsets(rows, offsets, low_offset, high_offset));
    }

    pub fn heap_bytes(&self) -> usize {
        with_offsets!(&self.offsets, offsets => size_of_val(&offsets[..]))
    }
}

#[inline]
fn value_at(base: i64, offset: impl Into<u64>) -> Option<i64> {
    let offset: u64 = offset.into();
    (offset != 0).then_some(base.wrapping_add_unsigned(offset))
}

fn push_offsets<T: TryFrom<u64> + Default>(offsets: &mut Vec<T>, base: i64, values: &[Option<i64>]) {
    let to_offset =
        |value: &Option<i64>| T::try_from(value.map_or(0, |value| value.abs_diff(base))).unwrap_or_default();
    offsets.extend(values.iter().map(to_offset));
}

fn retain_between_offsets<T: TryFrom<u64> + Copy + Ord>(rows: &mut RowSet, offsets: &[T], low: u64, high: u64) {
    let (Ok(low), Ok(high)) = (T::try_from(low), T::try_from(high)) else {
        unreachable!("the type holds the greatest offset")
    };
    // `&` has no branch, unlike `&&`, which lets the compiler vectorise the test.
    rows.retain_by_value(offsets, |offset| (low <= offset) & (offset <= high));
}
