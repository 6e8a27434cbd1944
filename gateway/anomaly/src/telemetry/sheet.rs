//! Reads the rows of a CSV file whose header line, separator, decimal mark and date order are not known beforehand.

use csv::StringRecord;
use gridscope_schema::metrics;

use super::cell::Cell;
use super::header::{self, ColumnName, HeaderPosition, RecordReader};
use super::numbers::{self, DecimalEvidence, DecimalMark};
use super::times::{self, DateOrder, DateOrderEvidence};

const MAX_LINE_BYTES: usize = 256 << 10;

/// Reads records with their line numbers.
///
/// The `csv` crate's own line numbers are too low after a blank line, and in a file with Windows or Mac line endings.
struct Rows<'a> {
    text: &'a str,
    header_offset: usize,
    reader: RecordReader<'a>,
    /// The byte and the line at which the last record that was read begins.
    offset: usize,
    line: u64,
}

impl<'a> Rows<'a> {
    /// Starts reading at the header line.
    fn new(text: &'a str, header: HeaderPosition) -> Rows<'a> {
        let reader = RecordReader::new(&text[header.offset..], header.separator);
        Rows { text, header_offset: header.offset, reader, offset: 0, line: 1 }
    }

    /// Reads the next record and returns its line.
    fn read(&mut self, record: &mut StringRecord) -> Option<u64> {
        if !self.reader.read(record) {
            return None;
        }
        let bytes = self.text.as_bytes();
        let mut start = self.header_offset + record.position().map_or(0, csv::Position::byte) as usize;
        while matches!(bytes.get(start), Some(b'\n' | b'\r')) {
            start += 1;
        }
        let skipped = &self.text[self.offset..start];
        let line_breaks = skipped.matches('\n').count() + skipped.matches('\r').count() - count_crlf(skipped);
        self.line += line_breaks as u64;
        self.offset = start;
        Some(self.line)
    }

    /// Checks, after the last record was read, that an open quote has not made it swallow the rest of the file.
    fn check_last_record(&self) -> Result<(), String> {
        let record = self.text[self.offset..].trim_end();
        if record.contains(['\n', '\r']) && record.matches('"').count() % 2 == 1 {
            return Err(format!("line {}: a quote is opened and never closed", self.line));
        }
        Ok(())
    }
}

fn count_crlf(text: &str) -> usize {
    text.match_indices('\r').filter(|(index, _)| text[index + 1..].starts_with('\n')).count()
}

fn check_line_lengths(text: &str) -> Result<(), String> {
    let is_too_long = |line: &str| line.split('\r').any(|part| part.len() > MAX_LINE_BYTES);
    match text.split('\n').position(is_too_long) {
        Some(index) => Err(format!("line {}: it is longer than {} KiB", index + 1, MAX_LINE_BYTES >> 10)),
        None => Ok(()),
    }
}

/// A column whose cells show how the file writes numbers.
struct NumericColumn {
    index: usize,
    /// Whether the caller reads the column's values.
    is_needed: bool,
}

/// Returns the columns that the caller knows, and those of other metrics. A column with an unknown name is no evidence,
/// as it may hold job ids such as `12.5` or lists such as `0,1`.
fn numeric_columns(names: &[ColumnName], is_known: &impl Fn(&str) -> bool) -> Vec<NumericColumn> {
    let mut columns = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let is_needed = is_known(&name.base);
        let is_other_metric = name.base != "job_id" && (name.has_sampler || metrics::find(&name.base).is_some());
        if is_needed || is_other_metric {
            columns.push(NumericColumn { index, is_needed });
        }
    }
    columns
}

/// How a file writes numbers and dates.
#[derive(Clone, Copy)]
struct Conventions {
    decimal_mark: DecimalMark,
    date_order: DateOrder,
}

impl Conventions {
    /// Reads the whole file to find its conventions.
    fn detect(
        text: &str,
        position: HeaderPosition,
        header: &[String],
        columns: &[NumericColumn],
    ) -> Result<Conventions, String> {
        let mut decimals = DecimalEvidence::default();
        let mut dates = DateOrderEvidence::default();
        let mut rows = Rows::new(text, position);
        let mut row = StringRecord::new();
        while let Some(line) = rows.read(&mut row) {
            for column in columns {
                let Some(text) = row.get(column.index) else { break };
                let cell = Cell { line, column: &header[column.index], text: text.trim() };
                decimals.observe(cell, column.is_needed);
                if column.is_needed {
                    dates.observe(cell);
                }
            }
        }
        rows.check_last_record()?;
        Ok(Conventions { decimal_mark: decimals.decide(position.separator)?, date_order: dates.decide()? })
    }
}

/// A CSV file with a header.
pub struct Sheet<'a> {
    /// The column names as the file spells them.
    pub(super) header: Vec<String>,
    pub(super) names: Vec<ColumnName>,
    rows: Rows<'a>,
    conventions: Conventions,
}

impl<'a> Sheet<'a> {
    /// Finds the header in decoded text, and works out how the file writes numbers and dates.
    ///
    /// `is_known` says which columns the caller reads. It gets their names in lower case. A file in which a number or a
    /// date in one of those columns could be misread is an error.
    pub fn open(text: &'a str, is_known: impl Fn(&str) -> bool) -> Result<Sheet<'a>, String> {
        check_line_lengths(text)?;
        let position = header::find(text, &is_known).ok_or("it is empty")?;
        let mut rows = Rows::new(text, position);
        let mut record = StringRecord::new();
        rows.read(&mut record);
        let header: Vec<String> = record.iter().map(|name| name.trim().into()).collect();
        let names: Vec<ColumnName> = header.iter().map(|name| ColumnName::parse(name)).collect();
        let conventions = Conventions::detect(text, position, &header, &numeric_columns(&names, &is_known))?;
        Ok(Sheet { header, names, rows, conventions })
    }

    /// Finds the first of `names` that the header has, and returns that column's index. A column with a unit does not
    /// match, because the caller would ignore the unit.
    pub fn column(&self, names: &[&str]) -> Option<usize> {
        let index_of = |name: &&str| self.names.iter().position(|found| found.base == *name && found.unit.is_empty());
        names.iter().find_map(index_of)
    }

    /// Reads the next row and returns its line. Blank rows and repeats of the header are skipped.
    pub fn next_row(&mut self, row: &mut StringRecord) -> Option<u64> {
        loop {
            let line = self.rows.read(row)?;
            let is_blank = row.iter().all(|cell| cell.trim().is_empty());
            if !is_blank && !row.iter().map(str::trim).eq(&self.header) {
                return Some(line);
            }
        }
    }

    /// Returns whether a row has a cell for each named column, and no value beyond the header.
    pub(super) fn is_complete(&self, row: &StringRecord) -> bool {
        let lacks_named_column = self.header.iter().skip(row.len()).any(|name| !name.is_empty());
        let has_extra_value = row.iter().skip(self.header.len()).any(|cell| !cell.trim().is_empty());
        !lacks_named_column && !has_extra_value
    }

    /// Parses a number. Returns `Ok(None)` if the cell is empty, or says that it has no value.
    pub fn number(&self, cell: &str) -> Result<Option<f64>, String> {
        numbers::parse(cell, self.conventions.decimal_mark)
    }

    /// Parses a time into seconds. The cell may hold seconds, Unix time in a smaller unit, or a date.
    pub fn time(&self, cell: &str) -> Result<f64, String> {
        self.time_in_unit(cell, None)
    }

    /// Parses a time into seconds. `to_seconds` converts a number, if the column's unit is known.
    pub(super) fn time_in_unit(&self, cell: &str, to_seconds: Option<fn(f64) -> f64>) -> Result<f64, String> {
        match (self.number(cell), to_seconds) {
            (Ok(Some(number)), Some(to_seconds)) => Ok(to_seconds(number)),
            (Ok(Some(number)), None) => times::seconds_from_number(number),
            (Ok(None), _) => Err("the time is missing".into()),
            (Err(_), _) => times::parse_date(cell, self.conventions.date_order),
        }
    }
}
