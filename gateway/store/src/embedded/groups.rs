//! Numbers the groups of rows, over all segments. Keys stay numbers until the end, as texts would take most of the time.
//!
//! Each part of a key has a code for each of its values. The first part's code and the next two parts' are packed into
//! a word, and that word gets a number. That number and two further codes get the next, and the last is the group's.

use foldhash::HashMap;
use gridscope_schema::field::Scalar;
use tantivy::DocId;

use super::columns::{Column, Segment};
use super::limits::Limits;
use super::rows::{BLOCK, Rows};
use crate::Result;
use crate::query::{Dimension, MAX_GROUPS, Values};

const CODE_BITS: usize = 21;
const _: () = assert!(MAX_GROUPS + BLOCK < 1 << CODE_BITS);
/// A dictionary up to this size is read whole, which spares a pass over the rows.
const FEW_TEXTS: usize = 4096;

type Codes = [u32; BLOCK];

fn pack([first, second, third]: [u32; 3]) -> u64 {
    (u64::from(first) << CODE_BITS | u64::from(second)) << CODE_BITS | u64::from(third)
}

fn unpack(word: u64) -> [u32; 3] {
    [2, 1, 0].map(|place| (word >> (place * CODE_BITS)) as u32 & ((1 << CODE_BITS) - 1))
}

/// Each one's place in their order.
fn ranks<T: Ord>(keys: impl Iterator<Item = T>) -> Vec<u32> {
    let mut sorted = Vec::from_iter(keys.zip(0u32..));
    sorted.sort_unstable();
    let mut ranks = vec![0; sorted.len()];
    (0..).zip(sorted).for_each(|(rank, (_, place))| ranks[place as usize] = rank);
    ranks
}

/// Numbers words from 0, as they come.
#[derive(Default)]
pub struct Numbering {
    numbers: HashMap<u64, u32>,
    pub words: Vec<u64>,
}

impl Numbering {
    #[inline]
    pub fn of(&mut self, word: u64) -> u32 {
        self.numbers.get(&word).copied().unwrap_or_else(|| self.add(word))
    }

    #[cold]
    fn add(&mut self, word: u64) -> u32 {
        let number = self.words.len() as u32;
        self.numbers.insert(word, number);
        self.words.push(word);
        number
    }
}

/// One part of the key. The code 0 is no value.
struct Part {
    dimension: Dimension,
    numbers: Numbering,
    text_codes: HashMap<Vec<u8>, u32>,
    /// In the current segment, by the places in its dictionary.
    local_codes: Vec<u32>,
}

impl Part {
    fn size(&self) -> usize {
        1 + self.numbers.words.len() + self.text_codes.len()
    }

    fn enter(&mut self, column: &Column, rows: &Rows, limits: &Limits) -> Result<()> {
        let Some(texts) = column.texts() else { return Ok(()) };
        let (size, count) = (texts.num_terms(), rows.count());
        let wanted = if size <= FEW_TEXTS.min(count) {
            Rows::all(size as DocId)
        } else {
            let mut used = Rows::none(size as DocId);
            rows.iter().filter_map(|row| column.get(row)).for_each(|place| used.insert(place as DocId));
            used
        };
        // A small dictionary is read whole, with texts that are in no group.
        limits.check(wanted.count().saturating_sub(FEW_TEXTS))?;
        let mut places = wanted.iter();
        self.local_codes = vec![0; size];
        texts.dictionary().sorted_ords_to_term_cb(&Vec::from_iter(wanted.iter().map(u64::from)), |text| {
            let next = self.text_codes.len() as u32 + 1;
            let known = self.text_codes.get(text).copied();
            let code = known.unwrap_or_else(|| *self.text_codes.entry(text.into()).or_insert(next));
            places.next().into_iter().for_each(|place| self.local_codes[place as usize] = code);
        })?;
        limits.check(self.size() - 1)
    }

    fn read(&mut self, column: &Column, rows: &[DocId], values: &mut [Option<i64>; BLOCK], codes: &mut Codes) {
        column.read(rows, values);
        let pairs = codes.iter_mut().zip(&values[..rows.len()]);
        if column.texts().is_some() {
            return pairs.for_each(|(code, place)| *code = place.map_or(0, |place| self.local_codes[place as usize]));
        }
        for (code, value) in pairs {
            let bucket = value.and_then(|value| self.dimension.bucket(value));
            *code = bucket.map_or(0, |bucket| self.numbers.of(bucket as u64) + 1);
        }
    }

    /// By code.
    fn into_values(self) -> Values {
        let mut values = vec![None; self.size()];
        values[1..].iter_mut().zip(self.numbers.words).for_each(|(value, word)| *value = Some((word as i64).into()));
        for (text, code) in self.text_codes {
            values[code as usize] = Some(Scalar::from(String::from_utf8_lossy(&text).into_owned()));
        }
        values
    }
}

/// The first row of each group in one segment. It stands for the group's key, which is then read only from that row.
#[derive(Default)]
pub struct Examples {
    rows: Rows,
    /// In the order of those rows.
    groups: Vec<u32>,
    has_one: Vec<bool>,
}

impl Examples {
    fn note(&mut self, rows: &[DocId], groups: &[u32], size: usize) {
        self.has_one.resize(size, false);
        for (row, group) in rows.iter().zip(groups) {
            if !std::mem::replace(&mut self.has_one[*group as usize], true) {
                self.rows.insert(*row);
                self.groups.push(*group);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.rows.bytes() + size_of_val(&self.groups[..]) + self.has_one.len()
    }
}

pub struct Grouping {
    examples: Option<Examples>,
    parts: Vec<Part>,
    /// One for each two parts after the first.
    levels: Vec<Numbering>,
}

impl Grouping {
    pub fn by(dimensions: impl IntoIterator<Item = Dimension>) -> Grouping {
        let part = |dimension| Part {
            dimension,
            numbers: Numbering::default(),
            text_codes: HashMap::default(),
            local_codes: Vec::new(),
        };
        let parts = Vec::from_iter(dimensions.into_iter().map(part));
        Grouping { examples: None, levels: (0..parts.len() / 2).map(|_| Numbering::default()).collect(), parts }
    }

    /// For one visit, to this segment.
    pub fn with_examples(self, segment: Segment) -> Grouping {
        Grouping {
            examples: Some(Examples { rows: Rows::none(segment.reader.max_doc()), ..Examples::default() }),
            ..self
        }
    }

    pub fn into_examples(self) -> Examples {
        self.examples.unwrap_or_default()
    }

    /// By the number that each group has in the examples.
    pub fn numbers_of(&mut self, segment: Segment, examples: &Examples) -> Result<Vec<Option<u32>>> {
        let (mut numbers, mut theirs) = (vec![None; examples.has_one.len()], examples.groups.iter());
        self.visit(segment, &examples.rows, |_, groups, _| {
            groups.iter().zip(theirs.by_ref()).for_each(|(own, theirs)| numbers[*theirs as usize] = Some(*own));
            Ok(())
        })?;
        Ok(numbers)
    }

    pub fn dimensions(&self) -> impl ExactSizeIterator<Item = Dimension> {
        self.parts.iter().map(|part| part.dimension.clone())
    }

    /// The groups' numbers are below this. Some may have no row.
    pub fn size(&self) -> usize {
        self.levels.last().map(|last| last.words.len()).or(self.parts.first().map(Part::size)).unwrap_or(1)
    }

    /// Visits a block of rows at a time, with each one's group, and with how many groups there may be so far.
    pub fn visit(
        &mut self,
        segment: Segment,
        rows: &Rows,
        mut visit: impl FnMut(&[DocId], &[u32], usize) -> Result<()>,
    ) -> Result<()> {
        let columns = segment.columns(self.parts.iter().map(|part| part.dimension.field()), rows)?;
        self.parts.iter_mut().zip(&columns).try_for_each(|(part, column)| part.enter(column, rows, segment.limits))?;
        // With an even number of parts, the last level's third code is always 0.
        let (mut values, mut codes) = ([None; BLOCK], vec![[0; BLOCK]; 1 + 2 * self.levels.len()]);
        rows.in_blocks(|block| {
            for ((part, column), codes) in self.parts.iter_mut().zip(&columns).zip(&mut codes) {
                part.read(column, block, &mut values, codes);
                segment.limits.check(part.size() - 1)?;
            }
            let (groups, further) = codes.split_at_mut(1);
            let groups = &mut groups[0][..block.len()];
            for (level, [second, third]) in self.levels.iter_mut().zip(further.as_chunks().0) {
                for ((group, second), third) in groups.iter_mut().zip(second).zip(third) {
                    *group = level.of(pack([*group, *second, *third]));
                }
                segment.limits.check(level.words.len())?;
            }
            let size = self.size();
            self.examples.iter_mut().for_each(|examples| examples.note(block, groups, size));
            visit(block, groups, size)
        })
    }

    pub fn into_keys(self) -> Keys {
        let values = Vec::from_iter(self.parts.into_iter().map(Part::into_values));
        let mut of_parts = values.iter().map(|values| ranks(values.iter()));
        let mut next = || of_parts.next().unwrap_or(vec![0]);
        let ranks = self.levels.iter().fold(next(), |before, level| {
            let all = [before, next(), next()];
            let rank = |codes: [u32; 3]| pack([0, 1, 2].map(|place| all[place][codes[place] as usize]));
            ranks(level.words.iter().map(|word| rank(unpack(*word))))
        });
        Keys { values, levels: self.levels.into_iter().map(|level| level.words).collect(), ranks }
    }
}

/// What the groups' numbers stand for.
pub struct Keys {
    /// For each part, by code.
    values: Vec<Values>,
    levels: Vec<Vec<u64>>,
    /// Each group's place in the order of the keys.
    pub ranks: Vec<u32>,
}

impl Keys {
    pub fn of(&self, mut group: u32) -> Values {
        let mut key = vec![None; self.values.len()];
        let mut set = |part: usize, code: u32| {
            if let Some(value) = key.get_mut(part) {
                value.clone_from(&self.values[part][code as usize]);
            }
        };
        for (level, words) in self.levels.iter().enumerate().rev() {
            let [before, second, third] = unpack(words[group as usize]);
            set(2 * level + 1, second);
            set(2 * level + 2, third);
            group = before;
        }
        set(0, group);
        key
    }
}
