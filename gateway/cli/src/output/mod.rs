//! Prints results: tables for people, and JSON or CSV for scripts.
//!
//! Results go to standard output, and notes go to standard error.

pub mod cell;
mod csv;
mod rows;
mod selection;
mod table;

use std::io;
use std::io::Write;

use clap::{Args, ValueEnum};
pub use gridscope_runtime::log::note;
pub use gridscope_runtime::paragraph::wrapped;
use serde_json::Value;

pub use self::rows::{Rows, print_csv};
pub use self::selection::ColumnOptions;
pub use self::table::{Column, table};

const DEFAULT_TABLE_ROWS: u64 = 200;

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

impl Format {
    /// Returns the number of rows that a long list is cut to if `--limit` is not given.
    pub fn default_row_limit(self) -> Option<u64> {
        (self == Format::Table).then_some(DEFAULT_TABLE_ROWS)
    }
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = None::<&str>)]
pub struct Output {
    /// The output format: a table for people, or JSON or CSV for scripts.
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

pub fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

pub fn print_json(value: &Value) -> io::Result<()> {
    print(&format!("{value:#}\n"))
}
