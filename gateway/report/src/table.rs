//! Tables, by column.

use async_graphql::SimpleObject;
use gridscope_runtime::format;
use serde::Serialize;

use crate::description::{Level, Numbers, UNKNOWN};

/// Each of its lists has an entry for every row, or is empty.
#[derive(SimpleObject, Default, Serialize)]
pub struct Column {
    /// Its heading.
    pub label: String,
    /// Whether it holds quantities, which are set flush right.
    pub numeric: bool,
    /// The unit of `numbers`, where the heading does not say it.
    pub unit: String,
    /// As they are shown.
    pub texts: Vec<String>,
    /// To sort by and to export.
    pub numbers: Numbers,
    /// The pages that the cells lead to.
    pub links: Vec<Option<String>>,
    /// How the cells stand against their thresholds.
    pub levels: Vec<Option<Level>>,
}

/// A table.
#[derive(SimpleObject, Default, Serialize)]
pub struct Table {
    /// No other in its report has it.
    pub title: String,
    /// From the left.
    pub columns: Vec<Column>,
    /// It is what the report's CSV holds.
    #[graphql(skip)]
    #[serde(skip)]
    pub is_export: bool,
}

impl Table {
    pub fn of<'a, R>(title: &str, rows: &'a [R]) -> Builder<'a, R> {
        Builder { table: Table { title: title.into(), ..Table::default() }, rows }
    }

    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, |column| column.texts.len())
    }
}

/// Whole, unless that would hide a small amount.
pub fn amount(value: f64) -> String {
    match value {
        100.0.. => format::count(value.round() as u64),
        _ if value > 0.0 && value < 0.005 => "<0.01".into(),
        _ => format::quantity(value, ""),
    }
}

pub struct Builder<'a, R> {
    table: Table,
    rows: &'a [R],
}

impl<R> Builder<'_, R> {
    pub fn text(mut self, label: &str, text: impl Fn(&R) -> Option<String>) -> Self {
        let texts = self.rows.iter().map(|row| text(row).unwrap_or(UNKNOWN.into())).collect();
        self.table.columns.push(Column { label: label.into(), texts, ..Column::default() });
        self
    }

    /// Quantities of several units.
    pub fn figure(self, label: &str, text: impl Fn(&R) -> Option<String>) -> Self {
        self.text(label, text).change(|column, _| column.numeric = true)
    }

    /// In a metric's unit, in `s`, or with none.
    pub fn number(self, label: &str, unit: &str, value: impl Fn(&R) -> Option<f64>) -> Self {
        let write = |value: f64| match unit {
            "s" => format::duration(value.round() as i64),
            "" => amount(value),
            _ => format::quantity(value, unit),
        };
        self.figure(label, |row| value(row).map(write))
            .change(|column, rows| (column.numbers, column.unit) = (rows.iter().map(&value).collect(), unit.into()))
    }

    fn change(mut self, change: impl FnOnce(&mut Column, &[R])) -> Self {
        if let Some(last) = self.table.columns.last_mut() {
            change(last, self.rows);
        }
        self
    }

    /// For the last column.
    pub fn links(self, link: impl Fn(&R) -> Option<String>) -> Self {
        self.change(|column, rows| column.links = rows.iter().map(link).collect())
    }

    /// For the last column.
    pub fn levels(self, level: impl Fn(&R) -> Option<Level>) -> Self {
        self.change(|column, rows| column.levels = rows.iter().map(level).collect())
    }

    /// Leaves the last column out if nothing in it is known.
    pub fn optional(mut self) -> Self {
        self.table.columns.pop_if(|last| last.texts.iter().all(|text| text == UNKNOWN || text.is_empty()));
        self
    }

    pub fn done(self) -> Table {
        self.table
    }
}
