//! Tables and paragraphs for a terminal.

use comfy_table::{Attribute, Cell, CellAlignment, Color, ContentArrangement, Table, presets};
use serde_json::Value;

use super::cell::UNKNOWN;

const PARAGRAPH_WIDTH: usize = 100;

#[derive(Clone)]
pub struct Column {
    header: &'static str,
    /// A JSON pointer into the row. Empty is the whole row.
    pointer: String,
    render: fn(&Value) -> String,
    is_number: bool,
    is_optional: bool,
}

impl Column {
    pub fn text(header: &'static str, pointer: &str, render: fn(&Value) -> String) -> Column {
        Column { header, pointer: pointer.into(), render, is_number: false, is_optional: false }
    }

    pub fn number(header: &'static str, pointer: &str, render: fn(&Value) -> String) -> Column {
        Column { is_number: true, ..Column::text(header, pointer, render) }
    }

    /// Left out when every row has it empty, unknown or zero.
    pub fn optional(self) -> Column {
        Column { is_optional: true, ..self }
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

pub fn table(columns: &[Column], rows: &[Value]) -> String {
    let texts = |column: &Column| -> Vec<String> {
        rows.iter().map(|row| (column.render)(row.pointer(&column.pointer).unwrap_or(&Value::Null))).collect()
    };
    let mut shown: Vec<_> = columns.iter().map(|column| (column, texts(column))).collect();
    shown.retain(|(column, texts)| {
        !column.is_optional || texts.iter().any(|text| !["", "0", UNKNOWN].contains(&text.as_str()))
    });

    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    if std::env::var_os("NO_COLOR").is_some() {
        table.force_no_tty();
    }
    table.set_header(shown.iter().map(|(column, _)| Cell::new(column.header).add_attribute(Attribute::Bold)));
    for row in 0..rows.len() {
        table.add_row(shown.iter().map(|(column, texts)| {
            let color = state_color(&texts[row]).filter(|_| column.header == "STATE");
            color.into_iter().fold(Cell::new(&texts[row]), Cell::fg)
        }));
    }
    for (layout, (column, texts)) in table.column_iter_mut().zip(&shown) {
        layout.set_padding((0, 2));
        layout.set_cell_alignment(if column.is_number { CellAlignment::Right } else { CellAlignment::Left });
        // Only sentences wrap: a name that is broken over lines cannot be copied.
        if texts.iter().all(|text| text.split(' ').count() < 5) {
            layout.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
        }
    }
    table.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// `text` after `lead`, with later lines indented as far. A command in backquotes stays on one line.
pub fn wrapped(lead: &str, text: &str) -> String {
    let indent = lead.chars().count();
    let (mut out, mut column, mut is_quoted) = (lead.to_owned(), indent, false);
    let words = text.split(|character| {
        is_quoted ^= character == '`';
        character == ' ' && !is_quoted
    });
    for word in words {
        let width = word.chars().count();
        if column > indent && column + width >= PARAGRAPH_WIDTH {
            out += &format!("\n{:indent$}", "");
            column = indent;
        } else if column > indent {
            out.push(' ');
            column += 1;
        }
        out += word;
        column += width;
    }
    out + "\n"
}
