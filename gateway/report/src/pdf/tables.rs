//! A table on paper, with its heading again on each page.

use gridscope_runtime::format;

use super::fonts::Style;
use super::paper::{MARGIN, Paper, Pen, WIDTH};
use super::{FINE, look};
use crate::figures::{Anchor, Shape, cut, rectangle};
use crate::table::Table;

const MAX_ROWS: usize = 120;
const LONGEST_CELL: usize = 600;
const CELL: Pen = Pen(Style::Regular, 7.5, "text");
const HEADING: Pen = Pen(Style::Bold, 7.0, "quiet");
const PADDING: f64 = 4.0;

fn cell(table: &Table, column: usize, row: usize) -> String {
    let column = &table.columns[column];
    let mark = look(column.levels.get(row).copied().flatten()).2;
    format!("{mark}{}", cut(&column.texts[row], LONGEST_CELL))
}

/// Each has what its cells need, and a share of the rest. Where that is too much, the widest are narrowed.
fn widths(paper: &mut Paper, table: &Table, rows: usize) -> Vec<f64> {
    let mut needs = Vec::new();
    for (place, column) in table.columns.iter().enumerate() {
        let words = column.label.split(' ').map(|word| (word.to_owned(), HEADING));
        let texts = words.chain((0..rows).map(|row| (cell(table, place, row), CELL)));
        needs.push(
            texts.map(|(text, pen)| paper.fonts.width(&text, pen.0, pen.1)).fold(0.0, f64::max) + 2.0 * PADDING + 2.0,
        );
    }
    let total = |most: f64| needs.iter().map(|need| need.min(most)).sum::<f64>();
    let most = (20..=WIDTH as u32).rev().map(f64::from).find(|most| total(*most) <= WIDTH).unwrap_or(20.0);
    needs.iter().map(|need| need.min(most) + (WIDTH - total(most)) / needs.len() as f64).collect()
}

/// `None` is the heading. Returns false if the page had to be turned instead.
fn add_row(paper: &mut Paper, table: &Table, widths: &[f64], row: Option<usize>) -> bool {
    let pen = if row.is_some() { CELL } else { HEADING };
    let text = |column: usize| row.map_or_else(|| table.columns[column].label.clone(), |row| cell(table, column, row));
    let cells = Vec::from_iter(
        widths.iter().enumerate().map(|(place, width)| paper.wrap(&text(place), pen, width - 2.0 * PADDING)),
    );
    let height = cells.iter().map(Vec::len).max().unwrap_or(1) as f64 * pen.line_height() + 3.0;
    if paper.make_room(height) {
        return false;
    }
    let (mut x, y) = (MARGIN, paper.y);
    for ((column, width), lines) in table.columns.iter().zip(widths).zip(cells) {
        let level = row.and_then(|row| *column.levels.get(row)?);
        let (colour, tint, _) = look(level);
        if level.is_some() {
            paper.shape(Shape::area(tint, [rectangle([x + 1.0, y + 0.3], [x + width - 1.0, y + height])]));
        }
        let (at, anchor) =
            if column.numeric { (x + width - PADDING, Anchor::End) } else { (x + PADDING, Anchor::Start) };
        paper.lines(&lines, [at, y + 1.5], anchor, if level.is_some() { Pen(pen.0, pen.1, colour) } else { pen });
        x += width;
    }
    paper.y += height;
    paper.shape(Shape::line("line", 0.5, [vec![[MARGIN, paper.y], [MARGIN + WIDTH, paper.y]]]));
    true
}

pub fn add(paper: &mut Paper, table: &Table) {
    let rows = table.rows().min(MAX_ROWS);
    let widths = widths(paper, table, rows);
    while !add_row(paper, table, &widths, None) {}
    for row in 0..rows {
        if !add_row(paper, table, &widths, Some(row)) {
            add_row(paper, table, &widths, None);
            add_row(paper, table, &widths, Some(row));
        }
    }
    if rows < table.rows() {
        let all = format::count(table.rows() as u64);
        paper.paragraph(
            &format!("These are the first {rows} of {all} rows. The web page has them all, and their CSV."),
            FINE,
        );
    }
    paper.y += 8.0;
}
