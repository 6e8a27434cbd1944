//! Lays out tables for a terminal.

use comfy_table::{Attribute, Cell, CellAlignment, Color, ColumnConstraint, ContentArrangement, Table, presets};

use super::cell::UNKNOWN;

/// A column may wrap only if one of its cells has at least this many words.
const MIN_SENTENCE_WORDS: usize = 5;

/// A column of a table whose rows are of type `T`.
pub struct Column<T> {
    header: &'static str,
    /// The column's key in JSON, if that is not its header.
    key: Option<&'static str>,
    render: Box<dyn Fn(&T) -> String>,
    alignment: CellAlignment,
    is_optional: bool,
}

impl<T> Column<T> {
    /// Makes a left-aligned column.
    pub fn text(header: &'static str, render: impl Fn(&T) -> String + 'static) -> Column<T> {
        Column { header, key: None, render: Box::new(render), alignment: CellAlignment::Left, is_optional: false }
    }

    /// Makes a right-aligned column.
    pub fn number(header: &'static str, render: impl Fn(&T) -> String + 'static) -> Column<T> {
        Column { alignment: CellAlignment::Right, ..Column::text(header, render) }
    }

    /// Names the JSON key that the column shows, for `--columns`.
    pub fn key(self, key: &'static str) -> Column<T> {
        Column { key: Some(key), ..self }
    }

    pub(super) fn json_key(&self) -> &'static str {
        self.key.unwrap_or(self.header)
    }

    pub(super) fn header(&self) -> &'static str {
        self.header
    }

    pub(super) fn render(&self, row: &T) -> String {
        (self.render)(row)
    }

    pub(super) fn layout(&self) -> Layout {
        Layout { header: self.header.into(), alignment: self.alignment, is_optional: self.is_optional }
    }

    /// Hides the column when all its cells are empty, unknown or zero.
    pub fn optional(self) -> Column<T> {
        Column { is_optional: true, ..self }
    }
}

/// How a column's cells are shown.
pub(super) struct Layout {
    pub header: String,
    pub alignment: CellAlignment,
    pub is_optional: bool,
}

pub fn table<T>(columns: &[Column<T>], rows: &[T]) -> String {
    let cells: Vec<_> = rows.iter().map(|row| render_row(columns, row)).collect();
    lay_out(&Vec::from_iter(columns.iter().map(Column::layout)), &cells)
}

/// Returns the row's cell for each column.
pub(super) fn render_row<T>(columns: &[Column<T>], row: &T) -> Vec<String> {
    columns.iter().map(|column| column.render(row)).collect()
}

/// Lays out rows from [`render_row`].
pub(super) fn lay_out(columns: &[Layout], rows: &[Vec<String>]) -> String {
    let has_content = |index: usize| rows.iter().any(|row| !["", "0", UNKNOWN].contains(&row[index].as_str()));
    let shown_indexes: Vec<usize> =
        (0..columns.len()).filter(|&index| !columns[index].is_optional || has_content(index)).collect();

    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    if std::env::var_os("NO_COLOR").is_some() {
        table.force_no_tty();
    }
    let headers = shown_indexes.iter().map(|&index| Cell::new(&columns[index].header).add_attribute(Attribute::Bold));
    table.set_header(headers);
    for row in rows {
        table.add_row(shown_indexes.iter().map(|&index| styled_cell(&columns[index].header, &row[index])));
    }
    for (layout, &index) in table.column_iter_mut().zip(&shown_indexes) {
        layout.set_padding((0, 2));
        layout.set_cell_alignment(columns[index].alignment);
        // Only sentences wrap: a name that is broken over lines cannot be copied.
        let has_sentence = rows.iter().any(|row| row[index].split(' ').count() >= MIN_SENTENCE_WORDS);
        if !has_sentence {
            layout.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    table.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn styled_cell(header: &str, text: &str) -> Cell {
    match state_color(text) {
        Some(color) if header == "STATE" => Cell::new(text).fg(color),
        _ => Cell::new(text),
    }
}

fn state_color(state: &str) -> Option<Color> {
    match state.split(' ').next()? {
        "succeeded" => Some(Color::DarkGreen),
        "running" | "transferring" => Some(Color::DarkCyan),
        "held" | "retrying" => Some(Color::DarkYellow),
        "failed" => Some(Color::DarkRed),
        _ => None,
    }
}
