//! Reads the tables of `sacct`, `squeue` and `sinfo`. The header line says which columns and separator a table has.

use std::io;
use std::io::{BufRead, Read};
use std::ops::Range;

use gridscope_runtime::text;

use super::header::{Header, Layout};
use super::record::{Column, Record, Row};
use super::rows::SeparatedFormat;
use super::{decoding, rows};

const MAX_ROW_BYTES: usize = 1 << 20;
/// The largest number of lines that line breaks in free text may add to one row.
const MAX_CONTINUATION_LINES: usize = 200;
/// The text that replaces a line longer than [`MAX_ROW_BYTES`].
const OVERLONG_LINE: &str = "(a line of over 1 MiB)";

/// Reads numbered lines, and can put lines back.
struct LineReader<R> {
    source: R,
    /// The number of the last line that was returned and not put back.
    line_number: u64,
    /// The lines that were put back. The next line to return is the last element.
    put_back: Vec<Vec<u8>>,
    /// The number of the last line, if that line stops within a value and has no line end.
    unterminated_line: Option<u64>,
}

impl<R: BufRead> LineReader<R> {
    /// Returns the next line without its line end.
    fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        if let Some(line) = self.put_back.pop() {
            self.line_number += 1;
            return Ok(Some(line));
        }
        let mut line = Vec::new();
        if self.source.by_ref().take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        self.line_number += 1;
        if line.len() == MAX_ROW_BYTES && !line.ends_with(b"\n") {
            self.source.skip_until(b'\n')?;
            return Ok(Some(OVERLONG_LINE.into()));
        }
        let stops_within_value = line.last().is_some_and(|byte| byte.is_ascii_alphanumeric() || b".:".contains(byte));
        self.unterminated_line = stops_within_value.then_some(self.line_number);
        while matches!(line.last(), Some(b'\n' | b'\r')) {
            line.pop();
        }
        Ok(Some(line))
    }

    fn put_back(&mut self, line: Vec<u8>) {
        self.line_number -= 1;
        self.put_back.push(line);
    }
}

/// Reads the rows of one table, or of several tables that follow each other.
pub struct TableReader<R> {
    lines: LineReader<R>,
    header: Option<Header>,
    header_count: u32,
    /// In a fixed-width table, the id in the last row that was not a step.
    last_job_id: String,
}

impl<R: BufRead> TableReader<R> {
    pub fn new(source: R) -> Self {
        TableReader {
            lines: LineReader { source, line_number: 0, put_back: Vec::new(), unterminated_line: None },
            header: None,
            header_count: 0,
            last_job_id: String::new(),
        }
    }

    /// Creates a reader for a table that was saved without its header line.
    pub fn with_header(source: R, header: Header) -> Self {
        TableReader { header: Some(header), ..TableReader::new(source) }
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    /// Returns the number of the last line if it has no line end. Slurm's tools always write a line end.
    pub fn unterminated_line(&self) -> Option<u64> {
        self.lines.unterminated_line
    }

    /// Returns the next row. Headers, blank lines and the titles before the first header are skipped.
    pub fn next_row(&mut self) -> io::Result<Option<Row>> {
        while let Some(bytes) = self.lines.next_line()? {
            let line_number = self.lines.line_number;
            let line = text::decode(&bytes).into_owned();
            // Concatenated files have several headers. A cheap check spares most rows the attempt to parse one.
            if (!self.has_header() || mentions_job_id(&bytes))
                && let Some(header) = Header::parse(&line)
                && (header.has_job_ids() || header.lists_nodes())
            {
                self.start_table(header)?;
                continue;
            }
            let Some(header) = &self.header else { continue };
            if header.is_blank_line(&line) {
                continue;
            }
            let mut record = match &header.layout {
                _ if line == OVERLONG_LINE => Err("the line is longer than 1 MiB".into()),
                Layout::Separated { separator, has_trailing_separator } => {
                    let format = SeparatedFormat { header, separator, has_trailing_separator: *has_trailing_separator };
                    read_separated_row(&mut self.lines, line, bytes, &format)?
                }
                Layout::FixedWidth(ranges) => rows::parse_fixed_width(&bytes, ranges, header, &mut self.last_job_id),
                Layout::Whitespace => parse_row(&line, &bytes, |row| rows::parse_whitespace_separated(row, header)),
            };
            if let Ok(record) = &mut record {
                record.table_number = self.header_count;
            }
            return Ok(Some(Row { line: line_number, record }));
        }
        Ok(None)
    }

    /// Makes `header` the current header. If the next line underlines each column, the table has fixed widths.
    fn start_table(&mut self, mut header: Header) -> io::Result<()> {
        self.header_count += 1;
        if let Some(next_line) = self.lines.next_line()? {
            match underlined_ranges(&text::decode(&next_line)) {
                Some(ranges) if ranges.len() == header.columns.len() => header.layout = Layout::FixedWidth(ranges),
                _ => self.lines.put_back(next_line),
            }
        }
        self.header = Some(header);
        Ok(())
    }
}

/// Returns the byte range of each run of dashes, if the line has only dashes and spaces.
fn underlined_ranges(line: &str) -> Option<Vec<Range<usize>>> {
    let mut ranges = Vec::new();
    let mut offset = 0;
    for word in line.split(' ') {
        if word.bytes().any(|byte| byte != b'-') {
            return None;
        }
        if !word.is_empty() {
            ranges.push(offset..offset + word.len());
        }
        offset += word.len() + 1;
    }
    (!ranges.is_empty()).then_some(ranges)
}

fn mentions_job_id(line: &[u8]) -> bool {
    let contains = |word: &[u8]| line.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word));
    contains(b"jobid") || contains(b"job_id")
}

/// Parses `row`, which was decoded from `bytes`, and then applies [`decoding::restore_names`] to the record.
fn parse_row(row: &str, bytes: &[u8], parse: impl Fn(&str) -> Result<Record, String>) -> Result<Record, String> {
    let mut record = parse(row)?;
    decoding::restore_names(&mut record, bytes, || parse(&decoding::decode_with_latin1(bytes)).ok());
    Ok(record)
}

/// Reads the row whose first line is `row`, which was decoded from `bytes`.
///
/// A row that stops within free text continues on the next line, unless that line is a row of its own.
fn read_separated_row(
    lines: &mut LineReader<impl BufRead>,
    mut row: String,
    mut bytes: Vec<u8>,
    format: &SeparatedFormat,
) -> io::Result<Result<Record, String>> {
    if let Some(mut record) = format.parse_quoted(&row) {
        decoding::restore_names(&mut record, &bytes, || format.parse_quoted(&decoding::decode_with_latin1(&bytes)));
        return Ok(Ok(record));
    }
    let mut continuation_lines = Vec::new();
    while continuation_lines.len() < MAX_CONTINUATION_LINES && row.len() < MAX_ROW_BYTES {
        let is_complete = format.is_complete(&row);
        // If the last column is free text, a row can have all its columns and still continue on the next line. Such a
        // row is extended only if it already spans several lines.
        let may_continue = !is_complete || (!continuation_lines.is_empty() && format.ends_in_free_text());
        if !may_continue || !format.reaches_free_text(&row) {
            break;
        }
        let Some(next_bytes) = lines.next_line()? else { break };
        let next_line = text::decode(&next_bytes);
        let is_continuation = if is_complete {
            !next_line.is_empty() && !next_line.contains(format.separator)
        } else {
            !is_row_of_its_own(&next_line, format)
        };
        if !is_continuation {
            lines.put_back(next_bytes);
            break;
        }
        row.push('\n');
        row.push_str(&next_line);
        bytes.push(b'\n');
        bytes.extend_from_slice(&next_bytes);
        continuation_lines.push(next_bytes);
    }
    let record = if format.is_complete(&row) {
        parse_row(&row, &bytes, |row| format.parse(row))
    } else {
        Err(describe_incomplete_row(&row, continuation_lines.len(), format))
    };
    if record.is_err() {
        for line in continuation_lines.into_iter().rev() {
            lines.put_back(line);
        }
    }
    Ok(record)
}

fn is_row_of_its_own(line: &str, format: &SeparatedFormat) -> bool {
    let has_job_id = |record: Record| record.id().is_some_and(|id| Column::JobId.accepts(id, format.separator));
    format.is_complete(line) && format.parse(line).is_ok_and(has_job_id)
}

fn describe_incomplete_row(row: &str, continuation_line_count: usize, format: &SeparatedFormat) -> String {
    let field_count = format.count_fields(row.lines().next().unwrap_or_default());
    if field_count == 1 {
        "the line has no separator; it may be the rest of a name with a new line in it".into()
    } else if continuation_line_count == MAX_CONTINUATION_LINES {
        format!("the row goes on for more than {MAX_CONTINUATION_LINES} lines")
    } else {
        format!("the row ends after {field_count} of {} fields", format.header.columns.len())
    }
}
