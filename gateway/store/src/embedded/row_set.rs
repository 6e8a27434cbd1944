//! A set of one segment's rows, as a bitmap.

use tantivy::DocId;

/// The number of rows whose values are read from a column in one call.
pub const BLOCK_ROWS: usize = 512;
/// The number of rows in one word of the bitmap.
const WORD_BITS: usize = 64;

#[derive(Clone)]
pub struct RowSet {
    words: Vec<u64>,
}

impl RowSet {
    /// Returns the empty set for a segment of `row_count` rows.
    pub fn empty(row_count: DocId) -> RowSet {
        RowSet { words: vec![0; (row_count as usize).div_ceil(WORD_BITS)] }
    }

    /// Returns the set of all rows in a segment of `row_count` rows.
    pub fn full(row_count: DocId) -> RowSet {
        let full_words = row_count as usize / WORD_BITS;
        let remaining_bits = row_count as usize % WORD_BITS;
        let partial_word = (remaining_bits > 0).then(|| (1 << remaining_bits) - 1);
        RowSet { words: std::iter::repeat_n(u64::MAX, full_words).chain(partial_word).collect() }
    }

    #[inline]
    pub fn insert(&mut self, row: DocId) {
        self.words[row as usize / WORD_BITS] |= 1 << (row as usize % WORD_BITS);
    }

    pub fn count(&self) -> usize {
        self.words.iter().filter(|word| **word != 0).map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|word| *word == 0)
    }

    pub fn intersect(&mut self, other: &RowSet) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }

    pub fn subtract(&mut self, other: &RowSet) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= !other);
    }

    /// Keeps the rows for which `predicate` is true. It is called for each row of the set, in ascending order.
    pub fn retain(&mut self, mut predicate: impl FnMut(DocId) -> bool) {
        for (first_row, word) in (0..).step_by(WORD_BITS).zip(&mut self.words) {
            *word = set_bits(*word).filter(|bit| predicate(first_row + bit)).fold(0, |kept, bit| kept | 1 << bit);
        }
    }

    /// Keeps the rows whose value satisfies `predicate`. `values` has one value for each row of the segment.
    ///
    /// Unless a word has very few rows, all its 64 values are tested, which the compiler vectorises.
    pub fn retain_by_value<T: Copy>(&mut self, values: &[T], predicate: impl Fn(T) -> bool) {
        const MAX_SPARSE_BITS: usize = 4;
        /// Multiplying by this collects the lowest bit of each byte in the highest byte.
        const GATHER_BITS: u64 = 0x0102_0408_1020_4080;
        for (word, values) in self.words.iter_mut().zip(values.chunks(WORD_BITS)).filter(|(word, _)| **word != 0) {
            // Each step clears the lowest set bit.
            let is_sparse = (0..MAX_SPARSE_BITS).fold(*word, |rest, _| rest & rest.wrapping_sub(1)) == 0;
            if is_sparse {
                *word = set_bits(*word).fold(0, |kept, bit| kept | u64::from(predicate(values[bit as usize])) << bit);
                continue;
            }
            // One byte for each row, 0 or 1, which is then packed into bits, eight bytes at a time.
            let mut matches = [0; WORD_BITS];
            matches.iter_mut().zip(values).for_each(|(is_match, value)| *is_match = predicate(*value).into());
            let (octets, _) = matches.as_chunks::<8>();
            *word &= octets
                .iter()
                .rfold(0, |bits, octet| bits << 8 | u64::from_le_bytes(*octet).wrapping_mul(GATHER_BITS) >> 56);
        }
    }

    /// Returns the rows in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = DocId> {
        (0..)
            .step_by(WORD_BITS)
            .zip(&self.words)
            .flat_map(|(first_row, word): (DocId, _)| set_bits(*word).map(move |bit| first_row + bit))
    }

    /// Calls `visit` with the rows in ascending order, at most [`BLOCK_ROWS`] at a time.
    pub fn for_each_block<E>(&self, mut visit: impl FnMut(&[DocId]) -> Result<(), E>) -> Result<(), E> {
        let mut block = [0; BLOCK_ROWS];
        let mut length = 0;
        for (first_row, word) in (0..).step_by(WORD_BITS).zip(&self.words).filter(|(_, word)| **word != 0) {
            if length + WORD_BITS > BLOCK_ROWS {
                visit(&block[..length])?;
                length = 0;
            }
            for bit in set_bits(*word) {
                block[length] = first_row + bit;
                length += 1;
            }
        }
        if length > 0 { visit(&block[..length]) } else { Ok(()) }
    }
}

/// Returns the positions of a word's set bits, in ascending order.
#[inline]
fn set_bits(mut word: u64) -> impl Iterator<Item = DocId> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(bit)
    })
}
