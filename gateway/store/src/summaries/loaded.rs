//! Groups rows that have been fetched from an engine, as the engine's own scans would.

use std::collections::BTreeMap;
use std::ops::Range;

use gridscope_schema::field::{Row, Scalar};

use super::totals::{Group, Totals};
use super::usage::to_group;
use crate::error::Result;
use crate::query::{Aggregation, Dimension, Filter, Metric, UsageBucket, UsageRequest, UsageTotals, Values};
use crate::usage::{INPUT_FIELDS, split};

/// All rows that finished in some hours.
pub struct LoadedRows {
    pub hours: Vec<Range<i64>>,
    pub rows: Vec<Row>,
}

impl LoadedRows {
    /// Whether the rows of all these hours have been loaded.
    pub fn covers(&self, hours: &Range<i64>) -> bool {
        self.hours.iter().any(|loaded| loaded.start <= hours.start && hours.end <= loaded.end)
    }

    fn matching<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = &'a Row> {
        self.rows.iter().filter(|row| filter.matches(row))
    }

    /// Adds the rows to the totals of a request whose metrics are counts, sums and extremes.
    pub fn add_counts(&self, request: &Aggregation, totals: &mut Totals) -> Result<()> {
        for row in self.matching(&request.filter) {
            let key_part = |dimension: &Dimension| match row.get(dimension.field())? {
                Scalar::Number(number) => dimension.bucket(number).map(Scalar::Number),
                text => Some(text.into_owned()),
            };
            let amount = |metric: &Metric| match metric {
                Metric::Count(field) => Some(row.get(*field).is_some().into()),
                _ => row.get(metric.field())?.number().map(i128::from),
            };
            let amounts = [Some(1)].into_iter().chain(request.metrics.iter().map(amount)).collect();
            totals.add_group(Group { key: request.group_by.iter().map(key_part).collect(), amounts })?;
        }
        Ok(())
    }

    pub fn add_usage(&self, request: &UsageRequest, totals: &mut Totals) -> Result<()> {
        let mut by_key: BTreeMap<Values, BTreeMap<usize, UsageTotals>> = BTreeMap::new();
        for row in self.matching(&request.filter.clone().and(Filter::in_usage_tables())) {
            let by_interval = by_key
                .entry(request.group_by.iter().map(|field| row.get(*field).map(Scalar::into_owned)).collect())
                .or_default();
            let inputs = INPUT_FIELDS.map(|field| row.get(field)?.number());
            split(request, inputs, None, |interval, usage| *by_interval.entry(interval).or_default() += usage);
        }
        for (key, by_interval) in by_key {
            for (interval, usage) in by_interval {
                totals.add_group(to_group(UsageBucket { interval, key: key.clone(), usage }))?;
            }
        }
        Ok(())
    }
}
