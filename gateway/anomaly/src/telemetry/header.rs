//! Splits a column's name into its parts, and finds a file's header line and separator.

use csv::StringRecord;

const LDMS_SAMPLERS: [&str; 3] = ["meminfo", "vmstat", "procstat"];
const SEPARATORS: [u8; 5] = [b',', b';', b'\t', b'|', b' '];
/// The number of lines at the top of a file in which the header is looked for.
const MAX_HEADER_SEARCH_LINES: usize = 100;

/// A column's name, split into its parts.
pub struct ColumnName {
    /// The name in lower case, without a sampler or a unit. It is `memtotal` for `meminfo.MemTotal`,
    /// `MemTotal::meminfo` and `MemTotal (kB)`.
    pub base: String,
    /// Whether the name includes that of an LDMS sampler.
    pub has_sampler: bool,
    /// The unit in lower case, from `name (unit)`, `name [unit]` or `name, unit`. It is empty if none is given.
    pub unit: String,
}

/// Returns a column's name and its unit, or `None` if it has no unit.
fn split_unit(text: &str) -> Option<(&str, &str)> {
    if let Some(rest) = text.strip_suffix(')') {
        rest.split_once('(')
    } else if let Some(rest) = text.strip_suffix(']') {
        rest.split_once('[')
    } else {
        text.split_once(", ").filter(|(_, unit)| !unit.contains([',', ' ']))
    }
}

fn strip_sampler<'a>(name: &'a str, sampler: &str) -> Option<&'a str> {
    let after_prefix = name.strip_prefix(sampler).and_then(|rest| rest.strip_prefix('.'));
    after_prefix.or_else(|| name.strip_suffix(sampler)?.strip_suffix("::"))
}

impl ColumnName {
    pub fn parse(text: &str) -> ColumnName {
        let text = text.trim().trim_start_matches('#').trim().to_lowercase();
        let (name, unit) = split_unit(&text).unwrap_or((&text, ""));
        let name = name.trim();
        let without_sampler = LDMS_SAMPLERS.iter().find_map(|sampler| strip_sampler(name, sampler));
        ColumnName {
            base: without_sampler.unwrap_or(name).into(),
            has_sampler: without_sampler.is_some(),
            unit: unit.trim().into(),
        }
    }
}

/// Reads the records of CSV text.
pub struct RecordReader<'a> {
    reader: csv::Reader<&'a [u8]>,
    separator: u8,
}

impl<'a> RecordReader<'a> {
    pub fn new(text: &'a str, separator: u8) -> RecordReader<'a> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true);
        RecordReader { reader: builder.from_reader(text.as_bytes()), separator }
    }

    /// Reads the next record, and returns false at the end of the text. A run of spaces counts as one separator.
    pub fn read(&mut self, record: &mut StringRecord) -> bool {
        // A flexible reader cannot fail on text that is valid UTF-8 and in memory.
        if !self.reader.read_record(record).unwrap_or(false) {
            return false;
        }
        if self.separator == b' ' && record.iter().any(str::is_empty) {
            let position = record.position().cloned();
            *record = record.iter().filter(|cell| !cell.is_empty()).collect();
            record.set_position(position);
        }
        true
    }
}

fn split_line(line: &str, separator: u8) -> StringRecord {
    let mut record = StringRecord::new();
    RecordReader::new(line, separator).read(&mut record);
    record
}

/// How much a line looks like a header under some separator. The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HeaderRank {
    /// Whether the line can be a header: it has several cells and a known name. A line that is split at spaces must
    /// also have as many cells as the next line, because a title such as "Memory from start to end over time" contains
    /// known names too.
    is_plausible: bool,
    known_names: usize,
    has_separator_other_than_space: bool,
}

impl HeaderRank {
    fn of(line: &str, next_line: &str, separator: u8, is_known: &impl Fn(&str) -> bool) -> HeaderRank {
        let cells = split_line(line, separator);
        let known_names = cells.iter().filter(|cell| is_known(&ColumnName::parse(cell).base)).count();
        let is_space = separator == b' ';
        let has_several_cells = cells.len() > 1;
        HeaderRank {
            is_plausible: known_names > 0
                && has_several_cells
                && (!is_space || split_line(next_line, separator).len() == cells.len()),
            known_names,
            has_separator_other_than_space: has_several_cells && !is_space,
        }
    }
}

#[derive(Clone, Copy)]
pub struct HeaderPosition {
    /// The byte at which the header line begins.
    pub offset: usize,
    pub separator: u8,
}

/// Returns the line near the top of the text, and the separator, that give the most column names that are known.
/// Returns `None` if the top of the text is blank.
pub fn find(text: &str, is_known: &impl Fn(&str) -> bool) -> Option<HeaderPosition> {
    let mut best: Option<(HeaderRank, HeaderPosition)> = None;
    let mut line_end = 0;
    for line in text.split_inclusive(['\n', '\r']).take(MAX_HEADER_SEARCH_LINES) {
        let offset = line_end;
        line_end += line.len();
        if line.trim().is_empty() {
            continue;
        }
        let next_line = text[line_end..].trim_start().split(['\n', '\r']).next().unwrap_or_default();
        for separator in SEPARATORS {
            let rank = HeaderRank::of(line, next_line, separator, is_known);
            if best.is_none_or(|(best_rank, _)| rank > best_rank) {
                best = Some((rank, HeaderPosition { offset, separator }));
            }
        }
    }
    best.map(|(_, position)| position)
}
