//! Tables.

use async_graphql::Object;
use gridscope_report::description;

use super::values::{Level, Numbers};

pub struct Column<'a>(pub &'a description::Column);

/// One column of a table. Each list in a column either has an entry for every row or is empty.
#[Object]
impl Column<'_> {
    /// The column's heading.
    async fn label(&self) -> &str {
        &self.0.label
    }

    /// Whether the column holds quantities, which are aligned to the right.
    async fn numeric(&self) -> bool {
        self.0.numeric
    }

    /// The unit of `numbers`. Empty if the heading states the unit, or there is none.
    async fn unit(&self) -> &str {
        &self.0.unit
    }

    /// The cells as they are shown.
    async fn texts(&self) -> &[String] {
        &self.0.texts
    }

    /// The cells' numeric values, for sorting and export.
    async fn numbers(&self) -> Numbers<'_> {
        Numbers(&self.0.numbers)
    }

    /// The address of the page that each cell links to.
    async fn links(&self) -> &[Option<String>] {
        &self.0.links
    }

    /// How each cell compares with its thresholds.
    async fn levels(&self) -> Vec<Option<Level>> {
        self.0.levels.iter().map(|level| level.map(Level::from)).collect()
    }
}

pub struct Table<'a>(pub &'a description::Table);

/// A table in a report, given by column.
#[Object]
impl Table<'_> {
    /// The table's title, which is unique within the report.
    async fn title(&self) -> &str {
        &self.0.title
    }

    /// The columns, from left to right.
    async fn columns(&self) -> Vec<Column<'_>> {
        self.0.columns.iter().map(Column).collect()
    }
}
