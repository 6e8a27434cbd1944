//! A set of one segment's rows, as a bit for each.

use tantivy::DocId;

/// How many rows are read at once.
pub const BLOCK: usize = 512;
/// How many rows share a word.
pub const WORD: usize = 64;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Rows(Vec<u64>);

impl Rows {
    pub fn none(of: DocId) -> Rows {
        Rows(vec![0; (of as usize).div_ceil(WORD)])
    }

    pub fn all(of: DocId) -> Rows {
        let (whole, rest) = (of as usize / WORD, of as usize % WORD);
        Rows(std::iter::repeat_n(u64::MAX, whole).chain((rest > 0).then(|| (1 << rest) - 1)).collect())
    }

    #[inline]
    pub fn insert(&mut self, row: DocId) {
        self.0[row as usize / WORD] |= 1 << (row as usize % WORD);
    }

    pub fn count(&self) -> usize {
        self.0.iter().filter(|word| **word != 0).map(|word| word.count_ones() as usize).sum()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn intersect(&mut self, other: &Rows) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= other);
    }

    pub fn remove(&mut self, other: &Rows) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= !other);
    }

    /// Asks about each row, in rising order.
    pub fn retain(&mut self, mut keeps: impl FnMut(DocId) -> bool) {
        for (first, word) in (0..).step_by(WORD).zip(&mut self.0) {
            *word = members(*word).filter(|bit| keeps(first + bit)).fold(0, |kept, bit| kept | 1 << bit);
        }
    }

    /// `values` has one for each of the segment's rows. Unless a word has few, all are tested, which the compiler does
    /// in vectors.
    pub fn retain_by<T: Copy>(&mut self, values: &[T], keeps: impl Fn(T) -> bool) {
        const FEW: usize = 4;
        /// Moves the lowest bit of each byte into the highest byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        for (word, values) in self.0.iter_mut().zip(values.chunks(WORD)).filter(|(word, _)| **word != 0) {
            if (0..FEW).fold(*word, |rest, _| rest & rest.wrapping_sub(1)) == 0 {
                *word = members(*word).fold(0, |kept, bit| kept | u64::from(keeps(values[bit as usize])) << bit);
                continue;
            }
            let mut answers = [0; WORD];
            answers.iter_mut().zip(values).for_each(|(answer, value)| *answer = keeps(*value).into());
            let eights = answers.as_chunks::<8>().0.iter();
            *word &= eights.rfold(0, |bits, eight| bits << 8 | u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56);
        }
    }

    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = DocId> {
        (0..)
            .step_by(WORD)
            .zip(&self.0)
            .flat_map(|(first, word): (DocId, _)| members(*word).map(move |bit| first + bit))
    }

    /// Visits them in rising order, at most [`BLOCK`] at a time.
    pub fn in_blocks<E>(&self, mut visit: impl FnMut(&[DocId]) -> Result<(), E>) -> Result<(), E> {
        let (mut block, mut length) = ([0; BLOCK], 0);
        for (first, word) in (0..).step_by(WORD).zip(&self.0).filter(|(_, word)| **word != 0) {
            if length + WORD > BLOCK {
                visit(&block[..std::mem::take(&mut length)])?;
            }
            for bit in members(*word) {
                block[length] = first + bit;
                length += 1;
            }
        }
        if length > 0 { visit(&block[..length]) } else { Ok(()) }
    }
}

#[inline]
fn members(mut word: u64) -> impl Iterator<Item = DocId> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(bit)
    })
}
