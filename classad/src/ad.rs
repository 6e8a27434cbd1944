//! An ad as unparsed text with a case-insensitive index of its attribute names.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Damage, Expr, Next, ParseError, Reader, limits};

/// How the values of an ad are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    /// `Name = value` on each line, as in `-long` output, history files and the queue log.
    #[default]
    Old,
    /// `[ name = value; ... ]`. Ads read from XML are held in this form too.
    New,
    Json,
}

/// The ad would exceed [`limits::AD_BYTES`] or [`limits::AD_ATTRIBUTES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ad is over the limit of {} MiB or {} attributes", limits::AD_BYTES >> 20, limits::AD_ATTRIBUTES)]
pub struct TooLarge;

/// The start and end of one attribute's name and value in the text of an ad.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    name: (u32, u32),
    /// Empty once the attribute is removed.
    value: (u32, u32),
}

impl Entry {
    pub(crate) fn name(&self) -> Range<usize> {
        self.name.0 as usize..self.name.1 as usize
    }

    pub(crate) fn new(name: Range<usize>, value: Range<usize>) -> Self {
        Entry { name: (name.start as u32, name.end as u32), value: (value.start as u32, value.end as u32) }
    }
}

/// A set of named expressions. Names ignore case, and the last of a repeated name wins.
#[derive(Debug, Default)]
pub struct Ad {
    syntax: Syntax,
    pub(crate) text: Vec<u8>,
    /// The attributes in the order written, repeats included.
    pub(crate) entries: Vec<Entry>,
    /// A hash table with open addressing, whose size is a power of two. A slot holds an entry's position plus one, or
    /// zero if the slot is empty.
    slots: Vec<u16>,
    repeats: usize,
    parsed: Mutex<HashMap<usize, Arc<Expr>>>,
}

impl Clone for Ad {
    fn clone(&self) -> Self {
        let mut copy = Ad::default();
        copy.clone_from(self);
        copy
    }

    fn clone_from(&mut self, source: &Self) {
        self.reset(source.syntax);
        self.text.extend_from_slice(&source.text);
        self.entries.extend_from_slice(&source.entries);
        self.slots.extend_from_slice(&source.slots);
        self.repeats = source.repeats;
    }
}

/// Hashes eight bytes at a time. Setting bit 5 of each byte makes the hash ignore the case of letters.
#[inline]
fn hash(name: &[u8]) -> usize {
    let mix = |state: u64, word: u64| {
        (state.rotate_left(23) ^ (word | 0x2020_2020_2020_2020)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    };
    let word = |at: usize| name[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let length = name.len();
    let state = match length {
        ..8 => mix(0, name.iter().fold(0, |word, byte| word << 8 | u64::from(*byte))),
        // Four words that overlap cover any of these lengths, with no branch to mispredict.
        8..=32 => [0, (length - 8) / 3, (2 * (length - 8)).div_ceil(3), length - 8]
            .map(word)
            .into_iter()
            .fold(length as u64, mix),
        _ => (0..length - 8).step_by(8).chain([length - 8]).map(word).fold(length as u64, mix),
    };
    (state >> 44) as usize
}

impl Ad {
    /// Returns an empty ad whose values will be written in `syntax`.
    pub fn new(syntax: Syntax) -> Self {
        Ad { syntax, ..Ad::default() }
    }

    /// Parses the first ad of `text`, in any syntax.
    pub fn parse(text: &[u8]) -> Result<Ad, Damage> {
        let mut ad = Ad::default();
        match Reader::new(text).read(&mut ad) {
            Ok(Next::Ad) => Ok(ad),
            Ok(Next::Damaged(damage)) => Err(damage),
            Ok(Next::End) | Err(_) => Err(Damage { line: 1, problem: "there is no ad".into() }),
        }
    }

    /// Empties the ad and keeps its memory.
    pub fn reset(&mut self, syntax: Syntax) {
        self.syntax = syntax;
        self.text.clear();
        self.entries.clear();
        self.slots.clear();
        self.repeats = 0;
        self.parsed.get_mut().unwrap_or_else(PoisonError::into_inner).clear();
    }

    pub fn syntax(&self) -> Syntax {
        self.syntax
    }

    /// Sets an attribute to `value`, which is unparsed text in the ad's syntax.
    pub fn insert(&mut self, name: &[u8], value: &[u8]) -> Result<(), TooLarge> {
        let start = self.text.len();
        if start + name.len() + value.len() > limits::AD_BYTES || self.entries.len() >= limits::AD_ATTRIBUTES {
            return Err(TooLarge);
        }
        self.text.extend_from_slice(name);
        self.text.extend_from_slice(value);
        self.entries.push(Entry::new(start..start + name.len(), start + name.len()..self.text.len()));
        if self.entries.len() * 2 > self.slots.len() {
            self.build_index();
        } else {
            self.index(self.entries.len() - 1);
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &[u8]) {
        if let Some(position) = self.position(name) {
            self.entries[position].value = (0, 0);
        }
    }

    pub(crate) fn build_index(&mut self) {
        self.slots.clear();
        self.slots.resize((self.entries.len() * 8).next_power_of_two().max(16), 0);
        self.repeats = 0;
        (0..self.entries.len()).for_each(|position| self.index(position));
    }

    #[inline]
    fn index(&mut self, position: usize) {
        let slot = self.slot(self.slice(self.entries[position].name));
        self.repeats += usize::from(self.slots[slot] != 0);
        self.slots[slot] = position as u16 + 1;
    }

    /// Returns the slot that holds `name`, or else the empty slot where `name` belongs.
    #[inline]
    fn slot(&self, name: &[u8]) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = hash(name) & mask;
        while let Some(position) = usize::from(self.slots[slot]).checked_sub(1) {
            let slot_name = self.slice(self.entries[position].name);
            if slot_name.len() == name.len() && (slot_name == name || slot_name.eq_ignore_ascii_case(name)) {
                break;
            }
            slot = (slot + 1) & mask;
        }
        slot
    }

    #[inline]
    fn slice(&self, (start, end): (u32, u32)) -> &[u8] {
        &self.text[start as usize..end as usize]
    }

    #[inline]
    pub(crate) fn position(&self, name: &[u8]) -> Option<usize> {
        if self.slots.is_empty() {
            return None;
        }
        let position = usize::from(self.slots[self.slot(name)]).checked_sub(1)?;
        (!self.text_at(position).is_empty()).then_some(position)
    }

    #[inline]
    pub(crate) fn text_at(&self, position: usize) -> &[u8] {
        self.slice(self.entries[position].value)
    }

    pub(crate) fn expr_at(&self, position: usize) -> Result<Arc<Expr>, ParseError> {
        let mut parsed = self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(expr) = parsed.get(&position) {
            return Ok(expr.clone());
        }
        let expr = Arc::new(Expr::parse(self.text_at(position), self.syntax)?);
        parsed.insert(position, expr.clone());
        Ok(expr)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.position(name.as_bytes()).is_some()
    }

    /// Returns an attribute's value as it was written.
    pub fn text(&self, name: &str) -> Option<&[u8]> {
        Some(self.text_at(self.position(name.as_bytes())?))
    }

    /// Returns an attribute's value, parsed but not evaluated.
    pub fn expr(&self, name: &str) -> Option<Result<Arc<Expr>, ParseError>> {
        Some(self.expr_at(self.position(name.as_bytes())?))
    }

    /// Returns each attribute's name and unparsed value.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.written()
            .enumerate()
            .filter(|(position, (name, value))| {
                !value.is_empty() && (self.repeats == 0 || self.position(name) == Some(*position))
            })
            .map(|(_, attribute)| attribute)
    }

    /// Returns the same as [`Ad::iter`], and also the attributes that a later attribute of the same name replaced.
    pub fn written(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> {
        self.entries.iter().map(|entry| (self.slice(entry.name), self.slice(entry.value)))
    }

    /// Returns the number of attributes that replaced an earlier attribute of the same name.
    pub fn repeats(&self) -> usize {
        self.repeats
    }
}
