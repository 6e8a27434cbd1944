//! The option `--columns`, which chooses the columns of a list in every format.

use clap::Args;
use comfy_table::CellAlignment;
use serde_json::Value;

use super::cell;
use super::table::{Column, Layout};

#[derive(Args, Clone)]
#[command(next_help_heading = None::<&str>)]
pub struct ColumnOptions {
    /// Show only these columns, in this order. A column is named by its heading in the table, or by its key in JSON.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub columns: Vec<String>,
}

/// A chosen column.
pub(super) struct Selected<'a, T> {
    key: String,
    /// The table's own column for the key, if it has one.
    column: Option<&'a Column<T>>,
}

/// Whether two names differ only in case and punctuation, as `cpu-eff` and `CPU EFF` do.
fn is_same_name(first: &str, second: &str) -> bool {
    let letters = |name: &str| String::from_iter(name.chars().filter(char::is_ascii_alphanumeric)).to_lowercase();
    letters(first) == letters(second)
}

/// Finds the columns with these names. `row` is any row of the list, in JSON.
pub(super) fn select<'a, T>(
    names: &[String],
    columns: &'a [Column<T>],
    row: &Value,
) -> anyhow::Result<Vec<Selected<'a, T>>> {
    let keys = Vec::from_iter(row.as_object().into_iter().flat_map(|members| members.keys()).map(String::as_str));
    let find_key = |name: &str| keys.iter().copied().find(|key| is_same_name(key, name));
    let mut selected = Vec::new();
    for name in names {
        let name = if is_same_name(name, "account") { "project" } else { name };
        let by_header = columns.iter().find(|column| is_same_name(column.header(), name));
        let Some(key) = find_key(name).or_else(|| find_key(by_header?.json_key())) else {
            anyhow::bail!("--columns: there is no column {name:?}; there are {}", keys.join(", "));
        };
        selected.push(Selected {
            key: key.into(),
            column: columns.iter().find(|column| is_same_name(column.json_key(), key)),
        });
    }
    Ok(selected)
}

impl<T> Selected<'_, T> {
    pub fn layout(&self) -> Layout {
        match self.column {
            Some(column) => Layout { is_optional: false, ..column.layout() },
            None => Layout { header: self.key.to_uppercase(), alignment: CellAlignment::Left, is_optional: false },
        }
    }

    pub fn cell(&self, row: &T, json: &Value) -> String {
        self.column.map_or_else(|| cell::text(&json[&self.key]), |column| column.render(row))
    }

    pub fn member(&self, json: &Value) -> (String, Value) {
        (self.key.clone(), json[&self.key].clone())
    }
}
