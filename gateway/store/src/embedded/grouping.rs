//! Gives each group of rows a number that is the same in all segments.
//!
//! Keys stay numeric until the end of a query, because handling texts would take most of the query's time.
//!
//! Each dimension gives each of its values a code. The codes of the first three dimensions are packed into one word,
//! and each distinct word gets a number. That is the first level. Each further level packs the previous level's number
//! with the codes of two more dimensions. The last level's number is the group's number. With a single dimension there
//! is no level, and the code is the group's number.

use foldhash::HashMap;
use gridscope_schema::field::Scalar;
use tantivy::DocId;

use super::columns::Column;
use super::limits::Limits;
use super::row_set::{BLOCK_ROWS, RowSet};
use super::segments::Segment;
use crate::error::Result;
use crate::query::{Dimension, MAX_GROUPS, Values};
use crate::table::{KeyCodes, ranks_of};

const CODE_BITS: usize = 21;
const _: () = assert!(MAX_GROUPS + BLOCK_ROWS < 1 << CODE_BITS);
/// A dictionary with up to this many texts is read whole, which saves a pass over the rows.
const MAX_SMALL_DICTIONARY_TEXTS: usize = 4096;

/// One code for each row of a block.
type BlockCodes = [u32; BLOCK_ROWS];

fn pack([first, second, third]: [u32; 3]) -> u64 {
    (u64::from(first) << CODE_BITS | u64::from(second)) << CODE_BITS | u64::from(third)
}

fn unpack(word: u64) -> [u32; 3] {
    const CODE_MASK: u32 = (1 << CODE_BITS) - 1;
    let first = (word >> (2 * CODE_BITS)) as u32 & CODE_MASK;
    let second = (word >> CODE_BITS) as u32 & CODE_MASK;
    let third = word as u32 & CODE_MASK;
    [first, second, third]
}

/// Gives each distinct word a number, from 0, in the order in which the words first appear.
#[derive(Default)]
pub struct Interner {
    numbers: HashMap<u64, u32>,
    /// The word of each number.
    pub words: Vec<u64>,
}

impl Interner {
    #[inline]
    pub fn intern(&mut self, word: u64) -> u32 {
        self.numbers.get(&word).copied().unwrap_or_else(|| self.insert(word))
    }

    #[cold]
    fn insert(&mut self, word: u64) -> u32 {
        let number = self.words.len() as u32;
        self.numbers.insert(word, number);
        self.words.push(word);
        number
    }
}

/// The codes of one dimension's values. The code 0 is no value.
struct DimensionCodes {
    dimension: Dimension,
    /// For a numeric field: a bucket's code is its number here, plus one.
    buckets: Interner,
    /// For a text field: each text's code.
    code_by_text: HashMap<Vec<u8>, u32>,
    /// For a text field: the code of each ordinal in the current segment's dictionary.
    code_by_ordinal: Vec<u32>,
}

impl DimensionCodes {
    fn new(dimension: Dimension) -> DimensionCodes {
        DimensionCodes {
            dimension,
            buckets: Interner::default(),
            code_by_text: HashMap::default(),
            code_by_ordinal: Vec::new(),
        }
    }

    /// Returns the number of codes, including the code 0.
    fn code_count(&self) -> usize {
        1 + self.buckets.words.len() + self.code_by_text.len()
    }

    /// Gives codes to the texts that `rows` have in a new segment.
    fn start_segment(&mut self, column: &Column, rows: &RowSet, limits: &Limits) -> Result<()> {
        let Some(texts) = column.texts() else { return Ok(()) };
        let dictionary_size = texts.num_terms();
        let needed_ordinals = if dictionary_size <= MAX_SMALL_DICTIONARY_TEXTS.min(rows.count()) {
            RowSet::full(dictionary_size as DocId)
        } else {
            column.ordinals_of(rows)
        };
        // A small dictionary is read whole, including texts that are in no group and must not count against the limit.
        limits.check_groups(needed_ordinals.count().saturating_sub(MAX_SMALL_DICTIONARY_TEXTS))?;

        let sorted_ordinals = Vec::from_iter(needed_ordinals.iter().map(u64::from));
        let mut remaining_ordinals = needed_ordinals.iter();
        self.code_by_ordinal = vec![0; dictionary_size];
        texts.dictionary().sorted_ords_to_term_cb(&sorted_ordinals, |text| {
            let next_code = self.code_by_text.len() as u32 + 1;
            let known_code = self.code_by_text.get(text).copied();
            let code = known_code.unwrap_or_else(|| *self.code_by_text.entry(text.into()).or_insert(next_code));
            if let Some(ordinal) = remaining_ordinals.next() {
                self.code_by_ordinal[ordinal as usize] = code;
            }
        })?;
        limits.check_groups(self.code_count() - 1)
    }

    /// Writes the code of each of `rows` to `codes`. `values` is scratch space.
    fn encode_block(
        &mut self,
        column: &Column,
        rows: &[DocId],
        values: &mut [Option<i64>; BLOCK_ROWS],
        codes: &mut BlockCodes,
    ) {
        column.read(rows, values);
        let pairs = codes.iter_mut().zip(&values[..rows.len()]);
        if column.texts().is_some() {
            pairs.for_each(|(code, ordinal)| {
                *code = ordinal.map_or(0, |ordinal| self.code_by_ordinal[ordinal as usize]);
            });
            return;
        }
        for (code, value) in pairs {
            let bucket = value.and_then(|value| self.dimension.bucket(value));
            *code = bucket.map_or(0, |bucket| self.buckets.intern(bucket as u64) + 1);
        }
    }

    /// Returns the value of each code.
    fn into_values(self) -> Values {
        let mut values = vec![None; self.code_count()];
        for (value, bucket) in values[1..].iter_mut().zip(self.buckets.words) {
            *value = Some((bucket as i64).into());
        }
        for (text, code) in self.code_by_text {
            values[code as usize] = Some(Scalar::from(String::from_utf8_lossy(&text).into_owned()));
        }
        values
    }
}

/// The groups that one query has found so far.
pub struct Grouping {
    dimensions: Vec<DimensionCodes>,
    /// One level for every two dimensions after the first, rounded up.
    levels: Vec<Interner>,
}

impl Grouping {
    pub fn new(dimensions: impl IntoIterator<Item = Dimension>) -> Grouping {
        let dimensions: Vec<DimensionCodes> = dimensions.into_iter().map(DimensionCodes::new).collect();
        let levels = (0..dimensions.len() / 2).map(|_| Interner::default()).collect();
        Grouping { dimensions, levels }
    }

    /// Returns the count of group numbers that have been given out. Some of the groups may have no row.
    pub fn group_count(&self) -> usize {
        if let Some(last_level) = self.levels.last() {
            return last_level.words.len();
        }
        self.dimensions.first().map_or(1, DimensionCodes::code_count)
    }

    /// Calls `visit` with each block of `rows`, the group of each row in the block, and the current group count.
    pub fn for_each_block(
        &mut self,
        segment: Segment,
        rows: &RowSet,
        mut visit: impl FnMut(&[DocId], &[u32], usize) -> Result<()>,
    ) -> Result<()> {
        let columns = segment.columns(self.dimensions.iter().map(|codes| codes.dimension.field()), rows)?;
        for (dimension, column) in self.dimensions.iter_mut().zip(&columns) {
            dimension.start_segment(column, rows, segment.limits)?;
        }
        let mut values = [None; BLOCK_ROWS];
        // With an even number of dimensions, the last level's third code is always 0.
        let mut codes = vec![[0; BLOCK_ROWS]; 1 + 2 * self.levels.len()];
        rows.for_each_block(|block| {
            for ((dimension, column), codes) in self.dimensions.iter_mut().zip(&columns).zip(&mut codes) {
                dimension.encode_block(column, block, &mut values, codes);
                segment.limits.check_groups(dimension.code_count() - 1)?;
            }
            // Each level overwrites the first dimension's codes with its own numbers.
            let (first_codes, later_codes) = codes.split_at_mut(1);
            let groups = &mut first_codes[0][..block.len()];
            let (code_pairs, _) = later_codes.as_chunks();
            for (level, [second_codes, third_codes]) in self.levels.iter_mut().zip(code_pairs) {
                for ((group, second), third) in groups.iter_mut().zip(second_codes).zip(third_codes) {
                    *group = level.intern(pack([*group, *second, *third]));
                }
                segment.limits.check_groups(level.words.len())?;
            }
            visit(block, groups, self.group_count())
        })
    }

    pub fn into_keys(self) -> GroupKeys {
        GroupKeys {
            values: self.dimensions.into_iter().map(DimensionCodes::into_values).collect(),
            levels: self.levels.into_iter().map(|level| level.words).collect(),
        }
    }
}

/// The key of each group number.
pub struct GroupKeys {
    /// For each dimension, the value of each code.
    values: Vec<Values>,
    /// For each level, the word of each number.
    levels: Vec<Vec<u64>>,
}

impl GroupKeys {
    /// Returns each group's position when the groups are sorted by key.
    pub fn ranks(&self) -> Vec<u32> {
        let mut ranks_by_dimension = self.values.iter().map(|values| ranks_of(values.iter()));
        // A missing dimension has only the code 0.
        let mut next_dimension_ranks = || ranks_by_dimension.next().unwrap_or(vec![0]);

        // Packing ranks in the place of codes gives words that sort like the keys.
        let mut ranks = next_dimension_ranks();
        for words in &self.levels {
            let second_ranks = next_dimension_ranks();
            let third_ranks = next_dimension_ranks();
            ranks = ranks_of(words.iter().map(|word| {
                let [first, second, third] = unpack(*word);
                pack([ranks[first as usize], second_ranks[second as usize], third_ranks[third as usize]])
            }));
        }
        ranks
    }

    /// Calls `visit` with the position of each dimension, and the group's code in that dimension.
    fn for_each_code(&self, group: u32, mut visit: impl FnMut(usize, u32)) {
        let mut visit_if_present = |dimension: usize, code: u32| {
            if dimension < self.values.len() {
                visit(dimension, code);
            }
        };
        let mut number = group;
        for (level, words) in self.levels.iter().enumerate().rev() {
            let [previous_number, second, third] = unpack(words[number as usize]);
            visit_if_present(2 * level + 1, second);
            visit_if_present(2 * level + 2, third);
            number = previous_number;
        }
        visit_if_present(0, number);
    }

    pub fn key(&self, group: u32) -> Values {
        let mut key = vec![None; self.values.len()];
        self.for_each_code(group, |dimension, code| key[dimension].clone_from(&self.values[dimension][code as usize]));
        key
    }

    /// Returns the keys of `groups` by column.
    pub fn into_columns(self, groups: &[usize]) -> Vec<KeyCodes> {
        let mut codes = Vec::from_iter(self.values.iter().map(|_| Vec::with_capacity(groups.len())));
        for group in groups {
            self.for_each_code(*group as u32, |dimension, code| codes[dimension].push(code));
        }
        self.values.into_iter().zip(codes).map(|(values, codes)| KeyCodes { values, codes }).collect()
    }
}
