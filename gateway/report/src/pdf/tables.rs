//! Lays out a table, and repeats its header on each page.

use gridscope_runtime::format;

use super::style::{CONTENT_WIDTH, LevelStyle, MARGIN, TextStyle};
use super::writer::PageWriter;
use crate::description::{Anchor, Column, Level, Shape, Table, rectangle};
use crate::text::truncate_to_width;

const MAX_ROWS: usize = 120;
const MAX_CELL_TEXT_WIDTH: usize = 600;
const CELL_PADDING: f64 = 4.0;
/// The minimum width to which a column is narrowed when a table is too wide.
const MIN_NARROWED_WIDTH: u32 = 20;

#[derive(Clone, Copy)]
enum Row {
    Header,
    Body(usize),
}

impl Row {
    fn style(self) -> TextStyle {
        match self {
            Row::Header => TextStyle::TABLE_HEADER,
            Row::Body(_) => TextStyle::TABLE_CELL,
        }
    }

    fn level(self, column: &Column) -> Option<Level> {
        match self {
            Row::Header => None,
            Row::Body(index) => column.levels.get(index).copied().flatten(),
        }
    }

    fn text(self, column: &Column) -> String {
        let Row::Body(index) = self else { return column.label.clone() };
        let marker = LevelStyle::of(self.level(column)).marker;
        format!("{marker}{}", truncate_to_width(&column.texts[index], MAX_CELL_TEXT_WIDTH))
    }
}

/// Returns the width that a column needs for its widest cell, and for the longest word of its header.
fn natural_width(writer: &mut PageWriter, column: &Column, row_count: usize) -> f64 {
    let mut widest: f64 = 0.0;
    for word in column.label.split(' ') {
        widest = widest.max(writer.shaper.width(word, TextStyle::TABLE_HEADER));
    }
    for index in 0..row_count {
        widest = widest.max(writer.shaper.width(&Row::Body(index).text(column), TextStyle::TABLE_CELL));
    }
    widest + 2.0 * CELL_PADDING + 2.0
}

/// Gives each column its natural width and an equal share of the spare room. If the columns do not fit, the widest
/// are narrowed.
fn column_widths(writer: &mut PageWriter, table: &Table, row_count: usize) -> Vec<f64> {
    let natural_widths: Vec<f64> =
        table.columns.iter().map(|column| natural_width(writer, column, row_count)).collect();
    let total_with_cap = |cap: f64| natural_widths.iter().map(|width| width.min(cap)).sum::<f64>();
    let mut caps = (MIN_NARROWED_WIDTH..=CONTENT_WIDTH as u32).rev().map(f64::from);
    let cap = caps.find(|cap| total_with_cap(*cap) <= CONTENT_WIDTH).unwrap_or(MIN_NARROWED_WIDTH.into());
    let spare_per_column = (CONTENT_WIDTH - total_with_cap(cap)) / natural_widths.len() as f64;
    natural_widths.iter().map(|width| width.min(cap) + spare_per_column).collect()
}

/// Adds a row and returns true. If the row does not fit, starts a new page instead and returns false.
fn try_add_row(writer: &mut PageWriter, table: &Table, widths: &[f64], row: Row) -> bool {
    let style = row.style();
    let mut cells = Vec::new();
    for (column, width) in table.columns.iter().zip(widths) {
        cells.push(writer.shaper.wrap(&row.text(column), style, width - 2.0 * CELL_PADDING));
    }
    let line_count = cells.iter().map(Vec::len).max().unwrap_or(1);
    let height = line_count as f64 * style.line_height() + 3.0;
    if writer.break_page_unless_fits(height) {
        return false;
    }

    let top = writer.y;
    let mut left = MARGIN;
    for ((column, width), lines) in table.columns.iter().zip(widths).zip(cells) {
        let right = left + width;
        let mut cell_style = style;
        if let Some(level) = row.level(column) {
            let level_style = LevelStyle::of(Some(level));
            let background = rectangle([left + 1.0, top + 0.3], [right - 1.0, top + height]);
            writer.shape(Shape::area(level_style.background, [background]));
            cell_style.colour = level_style.colour;
        }
        if column.numeric {
            writer.lines(&lines, [right - CELL_PADDING, top + 1.5], Anchor::End, cell_style);
        } else {
            writer.lines(&lines, [left + CELL_PADDING, top + 1.5], Anchor::Start, cell_style);
        }
        left = right;
    }
    writer.y += height;
    writer.shape(Shape::line("line", 0.5, [vec![[MARGIN, writer.y], [MARGIN + CONTENT_WIDTH, writer.y]]]));
    true
}

pub fn add_table(writer: &mut PageWriter, table: &Table) {
    let row_count = table.row_count().min(MAX_ROWS);
    let widths = column_widths(writer, table, row_count);
    // The second try is on an empty page, which takes any row.
    if !try_add_row(writer, table, &widths, Row::Header) {
        try_add_row(writer, table, &widths, Row::Header);
    }
    for index in 0..row_count {
        if !try_add_row(writer, table, &widths, Row::Body(index)) {
            try_add_row(writer, table, &widths, Row::Header);
            try_add_row(writer, table, &widths, Row::Body(index));
        }
    }
    if row_count < table.row_count() {
        let total = format::count(table.row_count() as u64);
        let note =
            format!("These are the first {row_count} of {total} rows. The web page has them all, and their CSV.");
        writer.paragraph(&note, TextStyle::SMALL);
    }
    writer.y += 8.0;
}
