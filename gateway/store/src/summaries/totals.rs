//! Adds up the cells of summaries and the groups of a scan.

use std::sync::Arc;

use foldhash::HashMap;
use gridscope_schema::field::Scalar;
use smallvec::SmallVec;

use super::cells::Cells;
use super::definition::Definition;
use crate::error::{Result, StoreError};
use crate::query::{Filter, Values};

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

type Codes = SmallVec<[u32; 6]>;

pub struct Totals {
    folds: Vec<Fold>,
    max_groups: usize,
    dictionaries: Vec<Dictionary>,
    /// For each group, the position of its first amount in `amounts`.
    groups: HashMap<Codes, usize>,
    amounts: Vec<Option<i128>>,
}

impl Totals {
    pub fn new(key_count: usize, folds: Vec<Fold>, max_groups: usize) -> Totals {
        let dictionaries = (0..key_count).map(|_| Dictionary::default()).collect();
        Totals { folds, max_groups, dictionaries, groups: HashMap::default(), amounts: Vec::new() }
    }

    fn add(&mut self, codes: Codes, amounts: impl Iterator<Item = Option<i128>>) -> Result<()> {
        let end = self.amounts.len();
        let start = *self.groups.entry(codes).or_insert(end);
        if start == end {
            if self.groups.len() > self.max_groups {
                return Err(StoreError::too_many_groups());
            }
            self.amounts.resize(end + self.folds.len(), None);
        }
        for ((total, fold), amount) in self.amounts[start..].iter_mut().zip(&self.folds).zip(amounts) {
            *total = match (*total, amount, fold) {
                (Some(total), Some(amount), Fold::Add) => Some(total + amount),
                (Some(total), Some(amount), Fold::Min) => Some(total.min(amount)),
                (Some(total), Some(amount), Fold::Max) => Some(total.max(amount)),
                (total, amount, _) => total.or(amount),
            };
        }
        Ok(())
    }

    pub fn add_group(&mut self, group: Group) -> Result<()> {
        let codes = self.dictionaries.iter_mut().zip(&group.key).map(|(dictionary, value)| dictionary.code_of(value));
        let codes = codes.collect();
        self.add(codes, group.amounts.into_iter())
    }

    pub fn add_cells(&mut self, cells: &Cells, read: &Read) -> Result<()> {
        // For each part of the key: the cells' own codes, if they differ, and this result's code for each of them.
        let mut translations: Vec<(Option<&[u32]>, Vec<u32>)> = Vec::new();
        for (source, dictionary) in read.keys.iter().zip(&mut self.dictionaries) {
            translations.push(match source {
                KeySource::Column(position) => {
                    let column = &cells.keys[*position];
                    (Some(&column.codes), column.values.iter().map(|value| dictionary.code_of(value)).collect())
                }
                KeySource::Mapped(position, map) => {
                    let column = &cells.keys[*position];
                    (Some(&column.codes), column.values.iter().map(|value| dictionary.code_of(&map(value))).collect())
                }
                KeySource::Constant(value) => (None, vec![dictionary.code_of(value)]),
            });
        }
        let matches = cells.matching(read.definition.keys, &read.filter);
        for cell in (0..matches.len()).filter(|cell| matches[*cell]) {
            let codes = translations.iter().map(|(own, codes)| codes[own.map_or(0, |own| own[cell] as usize)]);
            let amounts = read.amounts.iter().map(|source| match source {
                AmountSource::Column(position) => cells.amounts[*position].get(cell).map(i128::from),
                AmountSource::Zero => Some(0),
            });
            self.add(codes.collect(), amounts)?;
        }
        Ok(())
    }

    /// Returns the groups, sorted by key.
    pub fn into_groups(self) -> Vec<Group> {
        let value = |(dictionary, code): (&Dictionary, &u32)| dictionary.values[*code as usize].clone();
        let to_group = |(codes, start): (&Codes, &usize)| Group {
            key: self.dictionaries.iter().zip(codes).map(value).collect(),
            amounts: self.amounts[*start..][..self.folds.len()].into(),
        };
        let mut groups = Vec::from_iter(self.groups.iter().map(to_group));
        groups.sort_unstable_by(|left, right| left.key.cmp(&right.key));
        groups
    }
}
