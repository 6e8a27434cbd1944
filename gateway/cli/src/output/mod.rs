//! Results: tables for people, JSON and CSV for scripts. Results go to standard output, and the rest to standard error.

pub mod cell;
mod csv;
mod table;

use std::io;
use std::io::Write;

use clap::{Args, ValueEnum};
use serde_json::Value;

pub use self::table::{Column, table, wrapped};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = None::<&str>)]
pub struct Output {
    /// A table for people, or JSON or CSV for scripts.
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

pub fn note(text: impl AsRef<str>) {
    let lines: Vec<_> = text.as_ref().lines().map(cell::safe).collect();
    if gridscope_runtime::log::is_json() && tracing::enabled!(tracing::Level::INFO) {
        return tracing::info!("{}", lines.join("\n"));
    }
    _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

pub fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

pub fn print_json(value: &Value) -> io::Result<()> {
    print(&format!("{value:#}\n"))
}

/// Prints a list that arrives a page at a time.
pub struct Rows<'a> {
    format: Format,
    columns: &'a [Column],
    /// What a table says when it has no rows.
    nothing: &'a str,
    held: Vec<Value>,
    csv: csv::Writer,
    count: u64,
}

impl<'a> Rows<'a> {
    pub fn new(format: Format, columns: &'a [Column], nothing: &'a str) -> Self {
        Rows { format, columns, nothing, held: Vec::new(), csv: csv::Writer::default(), count: 0 }
    }

    pub fn add(&mut self, rows: Vec<Value>) -> anyhow::Result<()> {
        let mut text = Vec::new();
        let first = self.count;
        self.count += rows.len() as u64;
        match self.format {
            Format::Table => self.held.extend(rows),
            Format::Csv => text = self.csv.render(&rows)?,
            Format::Json => {
                for (position, row) in (first..).zip(&rows) {
                    text.extend(if position == 0 { b"[\n" } else { b",\n" });
                    serde_json::to_writer(&mut text, row)?;
                }
            }
        }
        Ok(io::stdout().write_all(&text)?)
    }

    /// `total` is how many there would be without a limit.
    pub fn finish(self, total: u64) -> anyhow::Result<()> {
        match self.format {
            Format::Json => print(if self.count == 0 { "[]\n" } else { "\n]\n" })?,
            Format::Table if self.count > 0 => print(&table(self.columns, &self.held))?,
            Format::Table | Format::Csv if self.count == 0 && total == 0 => note(self.nothing),
            Format::Table | Format::Csv => {}
        }
        if total > self.count {
            note(format!("showing {} of {total}; --limit shows more", self.count));
        }
        Ok(())
    }

    pub fn print_all(mut self, rows: Vec<Value>) -> anyhow::Result<()> {
        self.add(rows)?;
        self.finish(0)
    }
}
