//! Tables, stored by column.

use serde::Serialize;

use super::values::{Level, Numbers};

/// One column of a table. Each of its lists either has an entry for every row or is empty.
#[derive(Default, Serialize)]
pub struct Column {
    pub label: String,
    /// Whether the column holds quantities, which are aligned to the right.
    pub numeric: bool,
    /// The unit of `numbers`, unless the label states it.
    pub unit: String,
    /// The cells as they are shown.
    pub texts: Vec<String>,
    /// The cells' values, for sorting and export.
    pub numbers: Numbers,
    /// The address of the page that each cell links to.
    pub links: Vec<Option<String>>,
    /// How each cell compares with its thresholds.
    pub levels: Vec<Option<Level>>,
}

#[derive(Default, Serialize)]
pub struct Table {
    /// A title that is unique within the report.
    pub title: String,
    pub columns: Vec<Column>,
}

impl Table {
    pub fn row_count(&self) -> usize {
        self.columns.first().map_or(0, |column| column.texts.len())
    }
}
