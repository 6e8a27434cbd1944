//! Prints a list in any of the output formats.

use std::borrow::Borrow;
use std::io;
use std::io::Write;

use serde::Serialize;
use serde_json::Value;

use super::selection::{self, ColumnOptions, Selected};
use super::table::{Column, Layout, lay_out, render_row};
use super::{Format, csv, note, print};
use crate::queries::Field;

/// Prints a list, which may arrive a page at a time. JSON and CSV are streamed, and a table is printed at the end.
pub struct Rows<'a, T> {
    format: Format,
    columns: &'a [Column<T>],
    /// The note that replaces an empty table or CSV.
    empty_note: &'a str,
    /// The cells of the table so far, by row.
    table_cells: Vec<Vec<String>>,
    csv: csv::Writer,
    row_count: u64,
    /// The names in `--columns`. Without any, the list has its usual columns.
    chosen_names: &'a [String],
    /// The columns for `chosen_names`, once the first row has arrived.
    selected: Vec<Selected<'a, T>>,
}

impl<'a, T> Rows<'a, T> {
    pub fn new(format: Format, columns: &'a [Column<T>], empty_note: &'a str) -> Self {
        Rows {
            format,
            columns,
            empty_note,
            table_cells: Vec::new(),
            csv: csv::Writer::default(),
            row_count: 0,
            chosen_names: &[],
            selected: Vec::new(),
        }
    }

    pub fn with_columns(self, options: &'a ColumnOptions) -> Self {
        Rows { chosen_names: &options.columns, ..self }
    }

    /// Adds one page. A table with its usual columns reads only `rows`, and the other formats read only `json_rows`.
    pub fn add(&mut self, rows: impl IntoIterator<Item: Borrow<T>>, json_rows: &[Value]) -> anyhow::Result<()> {
        if let (Some(first), true) = (json_rows.first(), self.selected.is_empty()) {
            self.selected = selection::select(self.chosen_names, self.columns, first)?;
        }
        let chosen_members = |json| Value::from_iter(self.selected.iter().map(|selected| selected.member(json)));
        let chosen_rows = (!self.selected.is_empty()).then(|| Vec::from_iter(json_rows.iter().map(chosen_members)));
        let json_rows = chosen_rows.as_deref().unwrap_or(json_rows);
        let mut text = Vec::new();
        match self.format {
            Format::Table if !self.selected.is_empty() => {
                for (row, json) in rows.into_iter().zip(json_rows) {
                    self.table_cells
                        .push(self.selected.iter().map(|selected| selected.cell(row.borrow(), json)).collect());
                    self.row_count += 1;
                }
            }
            Format::Table => {
                for row in rows {
                    self.table_cells.push(render_row(self.columns, row.borrow()));
                    self.row_count += 1;
                }
            }
            Format::Csv => {
                text = self.csv.render(json_rows)?;
                self.row_count += json_rows.len() as u64;
            }
            Format::Json => {
                for row in json_rows {
                    text.extend(if self.row_count == 0 { b"[\n" } else { b",\n" });
                    serde_json::to_writer(&mut text, row)?;
                    self.row_count += 1;
                }
            }
        }
        Ok(io::stdout().write_all(&text)?)
    }

    fn layouts(&self) -> Vec<Layout> {
        if self.selected.is_empty() {
            return self.columns.iter().map(Column::layout).collect();
        }
        self.selected.iter().map(Selected::layout).collect()
    }

    /// Ends the list. `total` is the number of rows that there would be without `--limit`.
    pub fn finish(self, total: u64) -> anyhow::Result<()> {
        let is_empty = self.row_count == 0;
        match self.format {
            Format::Json => print(if is_empty { "[]\n" } else { "\n]\n" })?,
            Format::Table if !is_empty => print(&lay_out(&self.layouts(), &self.table_cells))?,
            Format::Table | Format::Csv if is_empty && total == 0 => note(self.empty_note),
            Format::Table | Format::Csv => {}
        }
        if total > self.row_count {
            note(format!("showing {} of {total}; --limit shows more", self.row_count));
        }
        Ok(())
    }

    /// Prints a complete list. The arguments are as for [`Rows::add`].
    pub fn print(mut self, rows: impl IntoIterator<Item: Borrow<T>>, json_rows: &[Value]) -> anyhow::Result<()> {
        self.add(rows, json_rows)?;
        self.finish(0)
    }

    /// Prints a complete list from a response.
    pub fn print_field(self, list: Field<Vec<T>>) -> anyhow::Result<()> {
        self.print(list.data, list.json_items())
    }

    /// Prints a complete list of rows that the command made itself.
    pub fn print_all(self, rows: Vec<T>) -> anyhow::Result<()>
    where
        T: Serialize,
    {
        let json_rows = rows.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
        self.print(rows, &json_rows)
    }
}

/// Prints rows as CSV, or `empty_note` if there are none.
pub fn print_csv(json_rows: &[Value], empty_note: &str) -> anyhow::Result<()> {
    Rows::<Value>::new(Format::Csv, &[], empty_note).print(json_rows, json_rows)
}
