//! The content of one summary: a cell for each combination of keys, stored by column.

use std::collections::BTreeSet;

use gridscope_schema::field::{Field, Scalar};
use serde::{Deserialize, Serialize};

use super::totals::Group;
use crate::query::{Filter, Values};

#[derive(PartialEq, Serialize, Deserialize)]
pub struct KeyColumn {
    /// The distinct values, in ascending order.
    pub values: Values,
    /// For each cell, the position of its value in `values`.
    pub codes: Vec<u32>,
}

/// One amount of each cell, in the form that takes the least memory.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum AmountColumn {
    Constant(Option<i64>),
    Known(Vec<i64>),
    PartlyKnown(Vec<Option<i64>>),
}

impl AmountColumn {
    fn new(amounts: Vec<Option<i64>>) -> AmountColumn {
        let first = amounts.first().copied().flatten();
        if amounts.iter().all(|amount| *amount == first) {
            return AmountColumn::Constant(first);
        }
        amounts.iter().copied().collect::<Option<_>>().map_or(AmountColumn::PartlyKnown(amounts), AmountColumn::Known)
    }

    #[inline]
    pub fn get(&self, cell: usize) -> Option<i64> {
        match self {
            AmountColumn::Constant(amount) => *amount,
            AmountColumn::Known(amounts) => Some(amounts[cell]),
            AmountColumn::PartlyKnown(amounts) => amounts[cell],
        }
    }

    fn heap_bytes(&self) -> usize {
        match self {
            AmountColumn::Constant(_) => 0,
            AmountColumn::Known(amounts) => size_of_val(&amounts[..]),
            AmountColumn::PartlyKnown(amounts) => size_of_val(&amounts[..]),
        }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Cells {
    count: usize,
    pub keys: Vec<KeyColumn>,
    pub amounts: Vec<AmountColumn>,
}

impl KeyColumn {
    fn new<'a>(keys: impl Iterator<Item = &'a Option<Scalar<'static>>> + Clone) -> KeyColumn {
        let mut distinct = BTreeSet::new();
        distinct.extend(keys.clone());
        let values = Vec::from_iter(distinct.into_iter().cloned());
        let codes = keys.map(|key| values.partition_point(|value| value < key) as u32).collect();
        KeyColumn { values, codes }
    }

    /// Sets the flags of the values that a condition on this column accepts.
    fn mark_accepted(&self, condition: &Filter, is_accepted: &mut [bool]) {
        // A list can have thousands of values, so each is looked up and not compared with all.
        if let Filter::Is(_, wanted) = condition {
            if let Ok(code) = self.values.binary_search_by(|value| value.as_ref().cmp(&Some(wanted))) {
                is_accepted[code] = true;
            }
            return;
        }
        for (is_accepted, value) in is_accepted.iter_mut().zip(&self.values) {
            *is_accepted |= condition.accepts(value.as_ref());
        }
    }
}

impl Cells {
    /// Returns `None` if an amount does not fit in 64 bits.
    pub fn new(groups: &[Group], key_count: usize, amount_count: usize) -> Option<Cells> {
        let keys = (0..key_count).map(|position| KeyColumn::new(groups.iter().map(move |group| &group.key[position])));
        let amounts_at = |position: usize| {
            let amounts = groups.iter().map(|group| group.amounts[position].map(i64::try_from).transpose().ok());
            amounts.collect::<Option<_>>().map(AmountColumn::new)
        };
        let amounts = (0..amount_count).map(amounts_at).collect::<Option<_>>()?;
        Some(Cells { count: groups.len(), keys: keys.collect(), amounts })
    }

    /// Returns for each cell whether it matches. `fields` names the key columns, and must have all the filter's fields.
    pub fn matching(&self, fields: &[Field], filter: &Filter) -> Vec<bool> {
        match filter {
            Filter::All(parts) => {
                let mut matches = vec![true; self.count];
                for part in parts {
                    matches.iter_mut().zip(self.matching(fields, part)).for_each(|(all, part)| *all &= part);
                }
                matches
            }
            Filter::Any(parts) => self.matching_any(fields, parts),
            Filter::Not(inner) => self.matching(fields, inner).into_iter().map(|is_match| !is_match).collect(),
            condition => self.matching_any(fields, std::slice::from_ref(condition)),
        }
    }

    /// Tests the conditions on each column against the column's values, and reads the cells once for each column.
    fn matching_any(&self, fields: &[Field], parts: &[Filter]) -> Vec<bool> {
        let mut matches = vec![false; self.count];
        for (field, column) in fields.iter().zip(&self.keys) {
            let mut is_accepted = vec![false; column.values.len()];
            for condition in parts.iter().filter(|part| part.field() == Some(*field)) {
                column.mark_accepted(condition, &mut is_accepted);
            }
            if is_accepted.contains(&true) {
                matches.iter_mut().zip(&column.codes).for_each(|(any, code)| *any |= is_accepted[*code as usize]);
            }
        }
        for part in parts.iter().filter(|part| matches!(part, Filter::All(_) | Filter::Any(_) | Filter::Not(_))) {
            matches.iter_mut().zip(self.matching(fields, part)).for_each(|(any, part)| *any |= part);
        }
        matches
    }

    pub fn heap_bytes(&self) -> usize {
        const BYTES_PER_VALUE: usize = 64;
        let value_count: usize = self.keys.iter().map(|column| column.values.len()).sum();
        let amount_bytes: usize = self.amounts.iter().map(AmountColumn::heap_bytes).sum();
        value_count * BYTES_PER_VALUE + self.count * self.keys.len() * size_of::<u32>() + amount_bytes
    }
}
