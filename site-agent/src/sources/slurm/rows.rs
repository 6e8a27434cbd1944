//! Parses one row of a table into a record, for each of the table layouts.

use std::borrow::Cow;
use std::ops::Range;

use gridscope_runtime::text;

use super::header::Header;
use super::record::{Column, Record, Tool};
use super::splitting::MAX_EXTRA_SEPARATORS;
use super::{decoding, splitting};

/// The format of a table that has a separator between its values.
pub struct SeparatedFormat<'a> {
    pub header: &'a Header,
    pub separator: &'a str,
    pub has_trailing_separator: bool,
}

impl SeparatedFormat<'_> {
    /// Removes the separator at the end of a row, and the spaces that a copy from a terminal can have after it.
    fn without_trailing_separator<'r>(&self, row: &'r str) -> Option<&'r str> {
        row.trim_end_matches(' ').strip_suffix(self.separator)
    }

    pub fn count_fields(&self, row: &str) -> usize {
        row.matches(self.separator).count() + 1
    }

    /// Returns the number of fields in a row, including the empty field after a trailing separator.
    fn expected_field_count(&self) -> usize {
        self.header.columns.len() + usize::from(self.has_trailing_separator)
    }

    /// Whether the row has a field for each column.
    pub fn is_complete(&self, row: &str) -> bool {
        self.count_fields(row) >= self.expected_field_count()
            && (!self.has_trailing_separator || self.without_trailing_separator(row).is_some())
    }

    /// Whether the row goes at least as far as a column of free text.
    pub fn reaches_free_text(&self, row: &str) -> bool {
        self.header.columns.iter().take(self.count_fields(row)).any(|column| column.is_free_text())
    }

    /// Whether the last column is free text, with no separator after it.
    pub fn ends_in_free_text(&self) -> bool {
        !self.has_trailing_separator && self.header.columns.last().is_some_and(|column| column.is_free_text())
    }

    /// Parses a row as Slurm writes it, without any quoting.
    pub fn parse(&self, row: &str) -> Result<Record, String> {
        let row = if self.has_trailing_separator { self.without_trailing_separator(row).unwrap_or(row) } else { row };
        parse_unquoted(row, self.separator, self.header)
    }

    /// Parses a row with CSV quoting, as a spreadsheet saves it. Returns `None` for any other row.
    ///
    /// Slurm's accounting has no quotation marks of its own.
    pub fn parse_quoted(&self, row: &str) -> Option<Record> {
        let &[delimiter] = self.separator.as_bytes() else { return None };
        if !row.contains('"') || self.header.tool != Tool::Accounting {
            return None;
        }
        let fields = splitting::split_csv(row, delimiter)?;
        (fields.len() == self.expected_field_count()).then(|| build_record(fields.iter().map(Some), self.header))
    }
}

pub fn parse_whitespace_separated(row: &str, header: &Header) -> Result<Record, String> {
    let words: Vec<&str> = row.split_whitespace().collect();
    parse_unquoted(&words.join(" "), " ", header)
}

fn parse_unquoted(row: &str, separator: &str, header: &Header) -> Result<Record, String> {
    if let Some(values) = splitting::split_row(row, separator, &header.columns) {
        let lacks_essential_value =
            header.columns.iter().zip(&values).any(|(column, value)| value.is_none() && is_essential(*column));
        if !lacks_essential_value {
            return Ok(build_record(values, header));
        }
    }
    let field_count = row.matches(separator).count() + 1;
    let column_count = header.columns.len();
    let limit_note = if field_count > column_count + MAX_EXTRA_SEPARATORS {
        format!(": its values may hold {MAX_EXTRA_SEPARATORS} separators")
    } else {
        String::new()
    };
    Err(format!(
        "the row has {field_count} fields where the header has {column_count}, and cannot be divided{limit_note}"
    ))
}

/// Whether a row must be rejected if this column's value is ambiguous.
fn is_essential(column: Column) -> bool {
    matches!(column, Column::JobId | Column::State | Column::Submit | Column::Start | Column::End | Column::User)
}

fn build_record<'a>(values: impl IntoIterator<Item = Option<&'a str>>, header: &Header) -> Record {
    let mut record = Record::new(header.tool);
    for (column, value) in header.columns.iter().zip(values) {
        if let Some(value) = value {
            record.set(*column, if header.is_padded { value.trim() } else { value });
        }
    }
    record
}

/// Parses a row of `sacct`'s fixed-width table.
///
/// `last_job_id` is the id in the last row that was not a step. It completes a step's truncated id, and is updated.
pub fn parse_fixed_width(
    line: &[u8],
    ranges: &[Range<usize>],
    header: &Header,
    last_job_id: &mut String,
) -> Result<Record, String> {
    let FixedWidthRow { mut record, truncated_id } = read_cells(line, ranges, header, text::decode)?;
    decoding::restore_names(&mut record, line, || {
        read_cells(line, ranges, header, decoding::decode_with_latin1).ok().map(|row| row.record)
    });
    if let Some(id_prefix) = truncated_id {
        let step_name = record.get(Column::Name).filter(|name| ["batch", "extern"].contains(name));
        let is_empty = |column| record.get_raw(column) == Some("");
        let is_step = step_name.is_some() || is_empty(Column::Partition) || is_empty(Column::User);
        if !is_step || !last_job_id.starts_with(&id_prefix) {
            last_job_id.clear();
            return Err(format!(
                "the id \"{id_prefix}+\" is cut short: save it with `sacct --parsable2`, or `-o JobID%40`"
            ));
        }
        record.set(Column::JobId, &format!("{last_job_id}.{}", step_name.unwrap_or("+")));
    }
    if let Some(id) = record.id()
        && !id.contains('.')
    {
        id.clone_into(last_job_id);
    }
    Ok(record)
}

struct FixedWidthRow {
    record: Record,
    /// What is left of the job id, if it was truncated before the step's name. The record then lacks that id.
    truncated_id: Option<String>,
}

/// Reads the cells of a fixed-width row.
///
/// `sacct` pads by bytes, and ends a truncated value with `+`. A long duration is not truncated, but shifts the rest
/// of the row to the right.
fn read_cells(
    line: &[u8],
    ranges: &[Range<usize>],
    header: &Header,
    decode: fn(&[u8]) -> Cow<'_, str>,
) -> Result<FixedWidthRow, String> {
    let mut record = Record::new(header.tool);
    let mut truncated_id = None;
    let mut shift = 0;
    for (&column, range) in header.columns.iter().zip(ranges) {
        let width = range.len();
        let rest = line.get(range.start + shift..).unwrap_or_default();
        let overflow = rest.iter().skip(width).take_while(|byte| **byte != b' ').count();
        let cell_bytes = &rest[..rest.len().min(width + overflow)];
        if overflow > 0 && !cell_bytes.iter().all(|byte| byte.is_ascii_digit() || b"-:.".contains(byte)) {
            return Err("the row does not line up with the header".into());
        }
        shift += overflow;

        let cell = decode(cell_bytes);
        let cell = cell.trim();
        let is_truncated = cell.ends_with('+') && cell.len() >= width;
        if !is_truncated {
            record.set(column, cell);
            continue;
        }
        match column {
            // Only the step's name was truncated, which loses nothing that is needed.
            Column::JobId | Column::RawId if cell.contains('.') => record.set(column, cell),
            Column::JobId => truncated_id = cell.strip_suffix('+').map(String::from),
            Column::Name | Column::User | Column::Account | Column::Partition | Column::Cluster | Column::State => {
                record.set(column, cell);
            }
            _ => {}
        }
    }
    Ok(FixedWidthRow { record, truncated_id })
}
