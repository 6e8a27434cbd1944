//! A table's header line, which says what its columns are and what divides them.

use std::ops::Range;

use super::record::{Column, Tool};

/// How far down the first header may be.
const TITLE_LINES: usize = 50;
/// The separators of `sacct`'s parsable output and of spreadsheets.
const USUAL_SEPARATORS: [&str; 4] = ["|", ",", ";", "\t"];

#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    Separated {
        separator: String,
        ends_with_it: bool,
    },
    /// `sacct`'s own table, by the dashes under its header.
    Fixed(Vec<Range<usize>>),
    /// `squeue`'s, which has none.
    Spaced,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub(super) columns: Vec<Column>,
    pub(super) layout: Layout,
    pub(super) tool: Tool,
    /// There are spaces beside its separators, which are no part of a name.
    pub(super) is_padded: bool,
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_()/".contains(character)
}

impl Header {
    pub(super) fn has_ids(&self) -> bool {
        self.columns.iter().any(|column| matches!(column, Column::JobId | Column::RawId))
    }

    /// Whether the line holds no value: it is empty, or has only separators and the dashes of a rule.
    pub(super) fn is_blank(&self, line: &str) -> bool {
        let separator = if let Layout::Separated { separator, .. } = &self.layout { separator.as_str() } else { "" };
        line.chars().all(|character| {
            character.is_whitespace() || "\"-:\u{1a}".contains(character) || separator.contains(character)
        })
    }

    fn of_names(names: &[&str], layout: Layout, is_padded: bool) -> Header {
        let mut columns: Vec<Column> = names.iter().map(|name| Column::named(name)).collect();
        // `squeue` calls the raw id JOBID too.
        for column in columns.iter_mut().filter(|column| **column == Column::JobId).skip(1) {
            *column = Column::RawId;
        }
        let of_squeue = ["ST", "TIME", "SUBMIT_TIME", "START_TIME", "ARRAY_JOB_ID", "NODELIST(REASON)"];
        let is_squeue = names.iter().any(|name| of_squeue.contains(name));
        Header { columns, layout, is_padded, tool: if is_squeue { Tool::Controller } else { Tool::Accounting } }
    }

    pub(super) fn parse(line: &str) -> Option<Header> {
        let bare = line.trim_start_matches(['\u{feff}', '#']).replace('"', "");
        let bare = bare.trim_matches(' ');
        let after_first = bare.strip_prefix(|first: char| first.is_ascii_alphabetic());
        let found = after_first.and_then(|rest| rest.trim_start_matches(is_in_name).split(is_in_name).next());
        // The first name may be empty or have spaces, as an index column's does.
        found.into_iter().chain(USUAL_SEPARATORS).find_map(|separator| Header::divided(bare, separator))
    }

    fn divided(line: &str, separator: &str) -> Option<Header> {
        let is_spaced = separator.bytes().all(|byte| byte == b' ');
        let separator = if is_spaced { " " } else { separator.trim_matches(' ') };
        let ends_with_it = line.ends_with(separator);
        let names = line.strip_suffix(separator).unwrap_or(line).split(separator);
        let is_padded = is_spaced || names.clone().any(|name| name != name.trim());
        let names: Vec<&str> = names.map(str::trim).filter(|name| !is_spaced || !name.is_empty()).collect();
        let layout =
            if is_spaced { Layout::Spaced } else { Layout::Separated { separator: separator.into(), ends_with_it } };
        let header = Header::of_names(&names, layout, is_padded);
        // `sstat` has ids too, and only the steps' figures beside them.
        let of_steps =
            [Column::JobId, Column::RawId, Column::Tasks, Column::MaxRss, Column::MeanRss, Column::UsageTotal];
        let is_telling =
            |column: &&Column| !of_steps.contains(column) && ![Column::Other, Column::Index].contains(column);
        let telling = header.columns.iter().filter(is_telling).count();
        // In an ad or a title, `JobId = 1` or `JobID,State` follows other words.
        let is_plain = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.chars().all(|character| is_in_name(character) || ":+".contains(character))
        };
        let needed = match names.iter().all(|name| name.is_empty() || is_plain(name)) {
            true if header.has_ids() => 1,
            true => 3,
            // A report adds columns of its own, such as `CPU Efficiency (%)`.
            false if header.has_ids() && !is_spaced && (is_plain(names[0]) || header.columns[0] != Column::Other) => 2,
            false => return None,
        };
        (telling >= needed).then_some(header)
    }

    /// The header for a table that was saved without one, from its columns' names and the start of the file.
    pub fn given(names: &[String], start: &[u8]) -> Result<Header, String> {
        // `sacct --format` takes a width after each name.
        let names: Vec<&str> = names.iter().filter_map(|name| name.trim().split('%').next()).collect();
        if !Header::of_names(&names, Layout::Spaced, true).has_ids() {
            return Err("--columns must name JobID or JobIDRaw".into());
        }
        let text = String::from_utf8_lossy(start);
        let rows = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()).take(TITLE_LINES));
        let first = rows.first().map_or("", |row| row.trim_start_matches('\u{feff}'));
        let is_in_value = |character: char| character.is_ascii_alphanumeric() || "_.+-[]%".contains(character);
        let after_first = first.trim_start_matches(is_in_value).split(is_in_value).next();
        let separators = Vec::from_iter(USUAL_SEPARATORS.into_iter().chain(["\x1f"]).chain(after_first));
        let fields = |row: &str, separator: &str| match separator.as_bytes() {
            [byte] if row.contains('"') => {
                let mut reader =
                    csv::ReaderBuilder::new().has_headers(false).delimiter(*byte).from_reader(row.as_bytes());
                reader.records().next().and_then(Result::ok).map_or(0, |record| record.len())
            }
            _ => row.split(separator).count(),
        };
        for separator in separators.iter().filter(|separator| !separator.trim_matches(' ').is_empty()) {
            for ends_with_it in [false, true] {
                let fits = |row: &&str| {
                    fields(row, separator) == names.len() + usize::from(ends_with_it)
                        && (!ends_with_it || row.ends_with(separator))
                };
                if rows.iter().any(fits) {
                    let layout = Layout::Separated { separator: (*separator).into(), ends_with_it };
                    return Ok(Header::of_names(&names, layout, false));
                }
            }
        }
        let found = USUAL_SEPARATORS.iter().map(|separator| fields(first, separator)).max().unwrap_or(1);
        if rows.iter().any(|row| row.split_whitespace().count() == names.len()) && found < names.len() {
            return Ok(Header::of_names(&names, Layout::Spaced, true));
        }
        Err(format!("--columns names {} columns, but its first row has {found} fields", names.len()))
    }
}

fn first_header(start: &[u8]) -> Option<Header> {
    let text = String::from_utf8_lossy(start);
    // A title can have a few of the same words.
    text.lines().take(TITLE_LINES).filter_map(Header::parse).min_by_key(|header| !header.has_ids())
}

/// Whether a table of jobs begins in this start of a file.
pub fn lists_jobs(start: &[u8]) -> bool {
    first_header(start).is_some_and(|header| header.has_ids())
}

pub fn lacks_ids(start: &[u8]) -> bool {
    first_header(start).is_some_and(|header| !header.has_ids() && !header.columns.contains(&Column::CpuStates))
}
