//! Parses a table's header line, which gives the table's columns and its separator.

use std::borrow::Cow;
use std::ops::Range;

use super::record::{Column, Tool};
use super::{decoding, splitting};

/// The number of lines at the start of a file that are searched for a header, or for a row that fits `--columns`.
const MAX_SEARCHED_LINES: usize = 50;
/// The separators of `sacct`'s parsable output and of spreadsheets.
const COMMON_SEPARATORS: [&str; 4] = ["|", ",", ";", "\t"];
/// The column names that only `squeue` prints.
const SQUEUE_NAMES: [&str; 6] = ["ST", "TIME", "SUBMIT_TIME", "START_TIME", "ARRAY_JOB_ID", "NODELIST(REASON)"];

#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    Separated {
        separator: String,
        has_trailing_separator: bool,
    },
    /// `sacct`'s default table. The dashes under its header give each column's byte range.
    FixedWidth(Vec<Range<usize>>),
    /// `squeue`'s default table, which has spaces between its values and no dashes under its header.
    Whitespace,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub(super) columns: Vec<Column>,
    pub(super) layout: Layout,
    pub(super) tool: Tool,
    /// Whether the table has spaces around its separators. Such spaces are not part of a job's name.
    pub(super) is_padded: bool,
}

impl Header {
    fn new(names: &[&str], layout: Layout, is_padded: bool) -> Header {
        let mut columns: Vec<Column> = names.iter().map(|name| Column::from_name(name)).collect();
        // `squeue` calls the raw id JOBID too.
        for column in columns.iter_mut().filter(|column| **column == Column::JobId).skip(1) {
            *column = Column::RawId;
        }
        let is_from_squeue = names.iter().any(|name| SQUEUE_NAMES.contains(name));
        let tool = if is_from_squeue { Tool::Controller } else { Tool::Accounting };
        Header { columns, layout, tool, is_padded }
    }

    pub(super) fn has_job_ids(&self) -> bool {
        self.columns.iter().any(|column| matches!(column, Column::JobId | Column::RawId))
    }

    /// Whether this is the header of `sinfo`'s table of nodes.
    pub(super) fn lists_nodes(&self) -> bool {
        self.columns.contains(&Column::CpuStates)
    }

    /// Whether the line holds no value: it is empty, or has only separators and the dashes of a horizontal rule.
    pub(super) fn is_blank_line(&self, line: &str) -> bool {
        let separator = match &self.layout {
            Layout::Separated { separator, .. } => separator.as_str(),
            Layout::FixedWidth(_) | Layout::Whitespace => "",
        };
        line.chars().all(|character| {
            character.is_whitespace() || "\"-:\u{1a}".contains(character) || separator.contains(character)
        })
    }

    /// Parses a header line. Returns `None` if the line is not a header.
    pub(super) fn parse(line: &str) -> Option<Header> {
        let unquoted = line.trim_start_matches('#').replace('"', "");
        let line = unquoted.trim_matches(' ');
        let after_first_name = if line.starts_with(|first: char| first.is_ascii_alphabetic()) {
            line.trim_start_matches(is_name_character).split(is_name_character).next()
        } else {
            None
        };
        // The common separators are tried too, as the first name may be empty or have spaces, like an index column's.
        let mut separators = after_first_name.into_iter().chain(COMMON_SEPARATORS);
        separators.find_map(|separator| Header::parse_with_separator(line, separator))
    }

    fn parse_with_separator(line: &str, separator: &str) -> Option<Header> {
        let is_whitespace = separator.bytes().all(|byte| byte == b' ');
        let separator = if is_whitespace { " " } else { separator.trim_matches(' ') };
        let fields = line.strip_suffix(separator).unwrap_or(line).split(separator);
        let is_padded = is_whitespace || fields.clone().any(|field| field != field.trim());
        let names: Vec<&str> = fields.map(str::trim).filter(|name| !is_whitespace || !name.is_empty()).collect();
        let layout = if is_whitespace {
            Layout::Whitespace
        } else {
            Layout::Separated { separator: separator.into(), has_trailing_separator: line.ends_with(separator) }
        };
        let header = Header::new(&names, layout, is_padded);
        header.is_plausible(&names).then_some(header)
    }

    /// Whether the line that has these names is a real header, and not other text with some of the same words.
    fn is_plausible(&self, names: &[&str]) -> bool {
        let distinctive_count = self.columns.iter().filter(|column| is_distinctive(**column)).count();
        if names.iter().all(|name| name.is_empty() || is_plain_name(name)) {
            return distinctive_count >= if self.has_job_ids() { 1 } else { 3 };
        }
        // A report adds columns of its own, such as `CPU Efficiency (%)`. But in an ad or a title, `JobId = 1` or
        // `JobID,State` follows other words, so the line must start with a column name.
        let starts_with_name = is_plain_name(names[0]) || self.columns[0] != Column::Other;
        self.has_job_ids() && self.layout != Layout::Whitespace && starts_with_name && distinctive_count >= 2
    }

    /// Builds the header for a table that was saved without one, from the names in `--columns`.
    ///
    /// The layout is detected from `start`, the first bytes of the file.
    pub fn from_column_names(names: &[String], start: &[u8]) -> Result<Header, String> {
        // `sacct --format` takes a width after each name.
        let names: Vec<&str> = names.iter().filter_map(|name| name.trim().split('%').next()).collect();
        let whitespace_header = Header::new(&names, Layout::Whitespace, true);
        if !whitespace_header.has_job_ids() {
            return Err("--columns must name JobID or JobIDRaw".into());
        }
        let rows: Vec<Cow<str>> =
            decoding::lines(start).filter(|line| !line.trim().is_empty()).take(MAX_SEARCHED_LINES).collect();
        let first_row = rows.first().map_or("", |row| row.as_ref());
        if let Some(layout) = detect_separated_layout(&rows, first_row, names.len()) {
            return Ok(Header::new(&names, layout, false));
        }
        let field_count =
            COMMON_SEPARATORS.iter().map(|separator| count_fields(first_row, separator)).max().unwrap_or(1);
        if field_count < names.len() && rows.iter().any(|row| row.split_whitespace().count() == names.len()) {
            return Ok(whitespace_header);
        }
        Err(format!("--columns names {} columns, but its first row has {field_count} fields", names.len()))
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_()/".contains(character)
}

/// Whether `name` looks like a column name that Slurm could print.
fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|character| is_name_character(character) || ":+".contains(character))
}

/// Whether the column is evidence of a table of jobs or nodes.
///
/// Ids and a step's statistics are no evidence, as `sstat` prints those columns too.
fn is_distinctive(column: Column) -> bool {
    use Column::*;
    !matches!(column, JobId | RawId | Tasks | MaxRss | MeanRss | UsageTotal | Other | Index)
}

/// Returns the first layout with a separator under which some row has `column_count` values.
fn detect_separated_layout(rows: &[Cow<str>], first_row: &str, column_count: usize) -> Option<Layout> {
    let is_value_character = |character: char| character.is_ascii_alphanumeric() || "_.+-[]%".contains(character);
    let after_first_value = first_row.trim_start_matches(is_value_character).split(is_value_character).next();
    let separators = COMMON_SEPARATORS.into_iter().chain(["\x1f"]).chain(after_first_value);
    for separator in separators.filter(|separator| !separator.trim_matches(' ').is_empty()) {
        for has_trailing_separator in [false, true] {
            let field_count = column_count + usize::from(has_trailing_separator);
            let fits = |row: &Cow<str>| {
                count_fields(row, separator) == field_count && (!has_trailing_separator || row.ends_with(separator))
            };
            if rows.iter().any(fits) {
                return Some(Layout::Separated { separator: separator.into(), has_trailing_separator });
            }
        }
    }
    None
}

/// Counts the fields of a row that may have CSV quoting.
fn count_fields(row: &str, separator: &str) -> usize {
    match separator.as_bytes() {
        &[delimiter] if row.contains('"') => splitting::split_csv(row, delimiter).map_or(0, |fields| fields.len()),
        _ => row.split(separator).count(),
    }
}

/// Returns the first header in the start of a file. A header with job ids wins, as a title can look like a header.
fn find_header(start: &[u8]) -> Option<Header> {
    let headers = decoding::lines(start).take(MAX_SEARCHED_LINES).filter_map(|line| Header::parse(&line));
    headers.min_by_key(|header| !header.has_job_ids())
}

/// Whether a table of jobs begins in `start`, the first bytes of a file.
pub fn is_job_table(start: &[u8]) -> bool {
    find_header(start).is_some_and(|header| header.has_job_ids())
}

/// Whether a table begins in `start` that seems to list jobs, but has no column with their ids.
pub fn is_table_without_job_ids(start: &[u8]) -> bool {
    find_header(start).is_some_and(|header| !header.has_job_ids() && !header.lists_nodes())
}
