//! Builds a table from a slice of rows, one column at a time.

use gridscope_runtime::format;

pub use crate::description::Table;
use crate::description::{Column, Level, UNKNOWN};

impl Table {
    /// Starts a table with a row for each of `rows`.
    pub fn builder<'a, R>(title: &str, rows: &'a [R]) -> TableBuilder<'a, R> {
        TableBuilder { table: Table { title: title.into(), ..Table::default() }, rows }
    }
}

/// Formats a number without a unit: as a whole number from 100 up, and with decimals below that.
/// A tiny positive amount is never shown as 0.
pub fn format_amount(value: f64) -> String {
    if value >= 100.0 {
        format::count(value.round() as u64)
    } else if value > 0.0 && value < 0.005 {
        "<0.01".into()
    } else {
        format::quantity(value, "")
    }
}

fn format_value(value: f64, unit: &str) -> String {
    match unit {
        "s" => format::duration(value.round() as i64),
        "" => format_amount(value),
        _ => format::quantity(value, unit),
    }
}

/// Adds columns to a table. A cell whose function returns `None` is shown as [`UNKNOWN`].
pub struct TableBuilder<'a, R> {
    table: Table,
    rows: &'a [R],
}

impl<R> TableBuilder<'_, R> {
    fn text_column(&self, label: &str, text: impl Fn(&R) -> Option<String>) -> Column {
        let texts = self.rows.iter().map(|row| text(row).unwrap_or_else(|| UNKNOWN.into())).collect();
        Column { label: label.into(), texts, ..Column::default() }
    }

    fn with_column(mut self, column: Column) -> Self {
        self.table.columns.push(column);
        self
    }

    /// Adds a column of text.
    pub fn text(self, label: &str, text: impl Fn(&R) -> Option<String>) -> Self {
        let column = self.text_column(label, text);
        self.with_column(column)
    }

    /// Adds a column of quantities that are already formatted, as each row may have another unit.
    pub fn quantity(self, label: &str, text: impl Fn(&R) -> Option<String>) -> Self {
        let column = Column { numeric: true, ..self.text_column(label, text) };
        self.with_column(column)
    }

    /// Adds a column of numbers. `unit` is a metric's unit, `s` for durations, or empty.
    pub fn number(self, label: &str, unit: &str, value: impl Fn(&R) -> Option<f64>) -> Self {
        let column = Column {
            numeric: true,
            unit: unit.into(),
            numbers: self.rows.iter().map(&value).collect(),
            ..self.text_column(label, |row| Some(format_value(value(row)?, unit)))
        };
        self.with_column(column)
    }

    /// Links the cells of the last column to pages.
    pub fn links(mut self, link: impl Fn(&R) -> Option<String>) -> Self {
        if let Some(column) = self.table.columns.last_mut() {
            column.links = self.rows.iter().map(link).collect();
        }
        self
    }

    /// Sets the threshold levels of the last column's cells.
    pub fn levels(mut self, level: impl Fn(&R) -> Option<Level>) -> Self {
        if let Some(column) = self.table.columns.last_mut() {
            column.levels = self.rows.iter().map(level).collect();
        }
        self
    }

    /// Removes the last column if all of its cells are unknown or empty.
    pub fn omit_if_empty(mut self) -> Self {
        self.table.columns.pop_if(|column| column.texts.iter().all(|text| text == UNKNOWN || text.is_empty()));
        self
    }

    pub fn finish(self) -> Table {
        self.table
    }
}
