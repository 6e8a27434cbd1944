//! Adds up the cells of summaries and the groups of a scan.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use gridscope_schema::field::Scalar;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::cells::Cells;
use super::definition::Definition;
use crate::error::{Result, StoreError};
use crate::query::{Aggregation, Filter, Values};
use crate::table::{GroupTable, KeyCodes};

type Value = Option<Scalar<'static>>;

/// One group of a result.
pub struct Group {
    pub key: Values,
    pub amounts: Vec<Option<i128>>,
}

/// How two values of an amount are combined.
#[derive(Clone, Copy)]
pub enum Fold {
    Add,
    Min,
    Max,
}

/// Where a part of a group's key comes from.
#[derive(Clone)]
pub enum KeySource {
    Column(usize),
    /// A column whose values this function replaces.
    Mapped(usize, Arc<dyn Fn(&Value) -> Value + Send + Sync>),
    /// The same value for all cells.
    Constant(Value),
}

/// Where an amount comes from.
#[derive(Clone, Copy)]
pub enum AmountSource {
    Column(usize),
    Zero,
}

/// How a query reads one summary of one block.
pub struct Read {
    pub definition: &'static Definition,
    /// Tests only the summary's keys.
    pub filter: Filter,
    pub keys: Vec<KeySource>,
    pub amounts: Vec<AmountSource>,
}

/// Numbers the values of one part of the key.
#[derive(Default)]
struct Dictionary {
    codes: HashMap<Value, u32>,
    values: Values,
}

impl Dictionary {
    fn code_of(&mut self, value: &Value) -> u32 {
        if let Some(code) = self.codes.get(value) {
            return *code;
        }
        let code = self.values.len() as u32;
        self.codes.insert(value.clone(), code);
        self.values.push(value.clone());
        code
    }
}

/// An amount that no row has. No sum of 64-bit numbers reaches this value.
const UNKNOWN: i128 = i128::MIN;

/// Turns the codes of one column into a [`Dictionary`]'s. A value is looked up only if a matching cell has it.
struct Translation<'a> {
    /// `None` if all cells have the first value.
    own_codes: Option<&'a [u32]>,
    values: Cow<'a, [Value]>,
    translated: Vec<Option<u32>>,
}

impl<'a> Translation<'a> {
    fn new(own_codes: Option<&'a [u32]>, values: impl Into<Cow<'a, [Value]>>) -> Self {
        let values = values.into();
        Translation { own_codes, translated: vec![None; values.len()], values }
    }

    #[inline]
    fn code_of(&mut self, cell: usize, dictionary: &mut Dictionary) -> u32 {
        let own_code = self.own_codes.map_or(0, |codes| codes[cell] as usize);
        *self.translated[own_code].get_or_insert_with(|| dictionary.code_of(&self.values[own_code]))
    }
}

pub struct Totals {
    folds: Vec<Fold>,
    max_groups: usize,
    dictionaries: Vec<Dictionary>,
    /// The number of each group, found by the group's codes. Hundreds of thousands of these still fit the CPU's cache.
    groups: HashTable<u32>,
    hasher: RandomState,
    /// The codes of all groups, one group after the other. So are their amounts.
    codes: Vec<u32>,
    amounts: Vec<i128>,
}

impl Totals {
    pub fn new(key_count: usize, folds: Vec<Fold>, max_groups: usize) -> Totals {
        Totals {
            folds,
            max_groups,
            dictionaries: (0..key_count).map(|_| Dictionary::default()).collect(),
            groups: HashTable::new(),
            hasher: RandomState::default(),
            codes: Vec::new(),
            amounts: Vec::new(),
        }
    }

    /// Returns the number of the group whose codes have just been appended to `codes`. They stay only if it is new.
    fn find_or_add_group(&mut self) -> Result<usize> {
        let width = self.dictionaries.len();
        let new_group = self.groups.len();
        let codes_of = |group: usize| &self.codes[group * width..][..width];
        let hash_of = |group: usize| self.hasher.hash_one(codes_of(group));
        let is_same = |group: &u32| codes_of(*group as usize).iter().eq(codes_of(new_group));
        match self.groups.entry(hash_of(new_group), is_same, |group| hash_of(*group as usize)) {
            Entry::Occupied(entry) => {
                self.codes.truncate(new_group * width);
                Ok(*entry.get() as usize)
            }
            Entry::Vacant(_) if new_group >= self.max_groups => Err(StoreError::too_many_groups()),
            Entry::Vacant(entry) => {
                entry.insert(new_group as u32);
                self.amounts.resize((new_group + 1) * self.folds.len(), UNKNOWN);
                Ok(new_group)
            }
        }
    }

    /// Adds amounts to the group whose codes have just been appended to `codes`.
    fn add(&mut self, amounts: impl Iterator<Item = Option<i128>>) -> Result<()> {
        let start = self.find_or_add_group()? * self.folds.len();
        for ((total, fold), amount) in self.amounts[start..].iter_mut().zip(&self.folds).zip(amounts) {
            let Some(amount) = amount else { continue };
            *total = match fold {
                _ if *total == UNKNOWN => amount,
                Fold::Add => *total + amount,
                Fold::Min => amount.min(*total),
                Fold::Max => amount.max(*total),
            };
        }
        Ok(())
    }

    pub fn add_group(&mut self, group: Group) -> Result<()> {
        let codes = self.dictionaries.iter_mut().zip(&group.key).map(|(dictionary, value)| dictionary.code_of(value));
        self.codes.extend(codes);
        self.add(group.amounts.into_iter())
    }

    fn append_codes(&mut self, translations: &mut [Translation], cell: usize) {
        for (translation, dictionary) in translations.iter_mut().zip(&mut self.dictionaries) {
            self.codes.push(translation.code_of(cell, dictionary));
        }
    }

    /// Adds the groups of a scan. Their amounts are the number of rows, and then the metrics.
    pub fn add_table(&mut self, table: &GroupTable) -> Result<()> {
        let columns = table.keys.iter().map(|(_, column)| Translation::new(Some(&column.codes), &column.values));
        let mut translations = Vec::from_iter(columns);
        for (group, count) in table.counts.iter().enumerate() {
            self.append_codes(&mut translations, group);
            let metrics = table.metrics.iter().map(|(_, values)| values[group].map(|value| value as i128));
            self.add([Some(i128::from(*count))].into_iter().chain(metrics))?;
        }
        Ok(())
    }

    pub fn add_cells(&mut self, cells: &Cells, read: &Read) -> Result<()> {
        let mut translations = Vec::new();
        for source in &read.keys {
            translations.push(match source {
                KeySource::Column(position) => {
                    let column = &cells.keys[*position];
                    Translation::new(Some(&column.codes), &column.values)
                }
                KeySource::Mapped(position, map) => {
                    let column = &cells.keys[*position];
                    Translation::new(Some(&column.codes), Vec::from_iter(column.values.iter().map(&**map)))
                }
                KeySource::Constant(value) => Translation::new(None, std::slice::from_ref(value)),
            });
        }
        let matches = cells.matching(read.definition.keys, &read.filter);
        for cell in (0..matches.len()).filter(|cell| matches[*cell]) {
            self.append_codes(&mut translations, cell);
            let amounts = read.amounts.iter().map(|source| match source {
                AmountSource::Column(position) => cells.amounts[*position].get(cell).map(i128::from),
                AmountSource::Zero => Some(0),
            });
            self.add(amounts)?;
        }
        Ok(())
    }

    /// Returns the groups, sorted by key.
    pub fn into_groups(self) -> Vec<Group> {
        let width = self.dictionaries.len();
        let value = |(dictionary, code): (&Dictionary, &u32)| dictionary.values[*code as usize].clone();
        let to_group = |(group, amounts): (usize, &[i128])| Group {
            key: self.dictionaries.iter().zip(&self.codes[group * width..]).map(value).collect(),
            amounts: amounts.iter().map(known).collect(),
        };
        let mut groups = Vec::from_iter(self.amounts.chunks(self.folds.len()).enumerate().map(to_group));
        groups.sort_unstable_by(|left, right| left.key.cmp(&right.key));
        groups
    }

    /// The inverse of [`Totals::add_table`].
    pub fn into_table(self, request: &Aggregation) -> GroupTable {
        let width = self.folds.len();
        let key_count = self.dictionaries.len();
        let to_column = |(position, dictionary): (usize, Dictionary)| KeyCodes {
            values: dictionary.values,
            codes: self.codes.iter().skip(position).step_by(key_count).copied().collect(),
        };
        let keys = self.dictionaries.into_iter().enumerate().map(to_column).collect();
        let amounts_at = |position: usize| self.amounts.iter().skip(position).step_by(width);
        let metric = |position| amounts_at(position).map(|amount| known(amount).map(|amount| amount as f64)).collect();
        let counts = amounts_at(0).map(|count| *count as u64).collect();
        GroupTable::new(request, keys, counts, (1..width).map(metric).collect())
    }
}

fn known(amount: &i128) -> Option<i128> {
    Some(*amount).filter(|amount| *amount != UNKNOWN)
}
