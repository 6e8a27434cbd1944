//! The tables of `sacct`, `squeue` and `sinfo`, with any columns and any separator. The header says which.

use std::io;
use std::io::{BufRead, Read};
use std::ops::Range;

use super::header::{Header, Layout};
use super::record::{Column, Record, Tool};
use super::splitting;
use super::splitting::MAX_SURPLUS;

const ROW_BYTES: u64 = 1 << 20;
/// The most lines that one row's free text may add.
const MAX_LINES: usize = 200;
/// Stands in for such a line.
const TOO_LONG: &str = "(a line of over 1 MiB)";

/// The places of the runs of dashes, if that is all that the line has.
fn ruled(line: &str) -> Option<Vec<Range<usize>>> {
    let (mut at, mut places) = (0, Vec::new());
    for dashes in line.split(' ') {
        dashes.bytes().all(|byte| byte == b'-').then_some(())?;
        places.extend((!dashes.is_empty()).then_some(at..at + dashes.len()));
        at += dashes.len() + 1;
    }
    (!places.is_empty()).then_some(places)
}

fn mentions_job_id(line: &[u8]) -> bool {
    let has = |word: &[u8]| line.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word));
    has(b"jobid") || has(b"job_id")
}

fn text(bytes: &[u8]) -> String {
    crate::sources::files::input::lenient_text(bytes, ROW_BYTES as usize)
}

pub struct Table<R> {
    source: R,
    /// Of the last line that was taken.
    line: u64,
    /// Lines that were looked at and put back, the last first.
    ahead: Vec<Vec<u8>>,
    header: Option<Header>,
    headers: u32,
    /// The id in the last row of a fixed table that was no step.
    last_job: String,
    /// The last line, if it has no end. Slurm's tools always write one.
    pub unended_line: Option<u64>,
}

/// A row's line, and its record or what is wrong with it.
pub type Row = (u64, Result<Record, String>);

impl<R: BufRead> Table<R> {
    pub fn new(source: R) -> Self {
        Table {
            source,
            line: 0,
            ahead: Vec::new(),
            header: None,
            headers: 0,
            last_job: String::new(),
            unended_line: None,
        }
    }

    /// For a table that was saved without its header line.
    pub fn with_header(source: R, header: Header) -> Self {
        Table { header: Some(header), ..Table::new(source) }
    }

    fn take_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.line += 1;
        if let Some(line) = self.ahead.pop() {
            return Ok(Some(line));
        }
        let mut line = Vec::new();
        if self.source.by_ref().take(ROW_BYTES).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        if line.len() as u64 == ROW_BYTES && !line.ends_with(b"\n") {
            self.source.skip_until(b'\n')?;
            return Ok(Some(TOO_LONG.into()));
        }
        self.unended_line =
            line.last().filter(|byte| byte.is_ascii_alphanumeric() || b".:".contains(byte)).map(|_| self.line);
        while line.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
        Ok(Some(line))
    }

    fn put_back(&mut self, line: Option<Vec<u8>>) {
        self.line -= 1;
        self.ahead.extend(line);
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    pub fn next_row(&mut self) -> io::Result<Option<Row>> {
        while let Some(bytes) = self.take_line()? {
            let (line, number) = (text(&bytes), self.line);
            // Files that were joined have several headers. A quick look spares the rows the long one.
            let may_be_header = !self.has_header() || mentions_job_id(&bytes);
            let is_read = |header: &Header| header.has_ids() || header.columns.contains(&Column::CpuStates);
            if let Some(mut header) = may_be_header.then(|| Header::parse(&line)).flatten().filter(is_read) {
                self.headers += 1;
                let next = self.take_line()?;
                match next.as_deref().and_then(|next| ruled(&text(next))) {
                    Some(places) if places.len() == header.columns.len() => header.layout = Layout::Fixed(places),
                    _ => self.put_back(next),
                }
                self.header = Some(header);
            } else if let Some(header) = self.header.take_if(|header| !header.is_blank(&line)) {
                let record = match &header.layout {
                    _ if line == TOO_LONG => Err("the line is longer than 1 MiB".into()),
                    Layout::Separated { separator, ends_with_it } => {
                        self.separated(line, separator, *ends_with_it, &header)?
                    }
                    Layout::Fixed(places) => fixed(&bytes, places, &header, &mut self.last_job),
                    Layout::Spaced => divided(&Vec::from_iter(line.split_whitespace()).join(" "), " ", &header),
                };
                self.header = Some(header);
                return Ok(Some((
                    number,
                    record.map(|mut record| {
                        record.table = self.headers;
                        record
                    }),
                )));
            }
        }
        Ok(None)
    }

    /// A row that stops within free text goes on in the next line, unless that is a row of its own.
    fn separated(
        &mut self,
        mut row: String,
        separator: &str,
        ends_with_it: bool,
        header: &Header,
    ) -> io::Result<Result<Record, String>> {
        if let Some(record) = quoted(&row, separator, ends_with_it, header) {
            return Ok(Ok(record));
        }
        let (columns, mut taken) = (&header.columns, Vec::new());
        let is_whole = |row: &str| {
            row.matches(separator).count() + 1 >= columns.len() + usize::from(ends_with_it)
                && (!ends_with_it || row.ends_with(separator))
        };
        let read = |row: &str| {
            divided(if ends_with_it { row.strip_suffix(separator).unwrap_or(row) } else { row }, separator, header)
        };
        let is_a_row = |line: &str| {
            is_whole(line) && read(line).is_ok_and(|it| it.id().is_some_and(|id| Column::JobId.fits(id, separator)))
        };
        let may_end_in_text = !ends_with_it && columns[columns.len() - 1].is_free_text();
        while taken.len() < MAX_LINES && (row.len() as u64) < ROW_BYTES {
            let is_in_text =
                columns.iter().take(row.matches(separator).count() + 1).any(|column| column.is_free_text());
            // Nothing marks the end of a last column. A stray line counts as part of it only in a row that has others.
            if is_whole(&row) && (taken.is_empty() || !may_end_in_text) || !is_in_text {
                break;
            }
            let next = self.take_line()?;
            match next.as_deref().map(text).filter(|next| {
                if is_whole(&row) { !next.is_empty() && !next.contains(separator) } else { !is_a_row(next) }
            }) {
                Some(more) => row.extend(["\n", &more]),
                None => {
                    self.put_back(next);
                    break;
                }
            }
            taken.extend(next);
        }
        let problem = || match row.lines().next().unwrap_or_default().matches(separator).count() + 1 {
            1 => "the line has no separator; it may be the rest of a name with a new line in it".into(),
            _ if taken.len() == MAX_LINES => format!("the row goes on for more than {MAX_LINES} lines"),
            found => format!("the row ends after {found} of {} fields", columns.len()),
        };
        let record = if is_whole(&row) { read(&row) } else { Err(problem()) };
        if record.is_err() {
            taken.into_iter().rev().for_each(|line| self.put_back(Some(line)));
        }
        Ok(record)
    }
}

fn record_of<'a>(values: impl IntoIterator<Item = Option<&'a str>>, header: &Header) -> Record {
    let mut record = Record::new(header.tool);
    header.columns.iter().zip(values).for_each(|(column, value)| {
        value.into_iter().for_each(|it| record.set(*column, if header.is_padded { it.trim() } else { it }))
    });
    record
}

fn divided(row: &str, separator: &str, header: &Header) -> Result<Record, String> {
    let is_essential = |column: &Column| {
        matches!(column, Column::JobId | Column::State | Column::Submit | Column::Start | Column::End | Column::User)
    };
    let is_clear = |values: &Vec<Option<&str>>| {
        header.columns.iter().zip(values).all(|(column, value)| value.is_some() || !is_essential(column))
    };
    let values = splitting::divide(row, separator, &header.columns).filter(is_clear).ok_or_else(|| {
        let (found, wanted) = (row.matches(separator).count() + 1, header.columns.len());
        let limit = format!(": its values may hold {MAX_SURPLUS} separators");
        let limit = if found > wanted + MAX_SURPLUS { &limit } else { "" };
        format!("the row has {found} fields where the header has {wanted}, and cannot be divided{limit}")
    })?;
    Ok(record_of(values, header))
}

/// A row that has been through a spreadsheet. Slurm's accounting has no quotation marks of its own.
fn quoted(row: &str, separator: &str, ends_with_it: bool, header: &Header) -> Option<Record> {
    let (&[delimiter], true) = (separator.as_bytes(), row.contains('"') && header.tool == Tool::Accounting) else {
        return None;
    };
    let fields = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(delimiter)
        .from_reader(row.as_bytes())
        .into_records()
        .next()?
        .ok()?;
    (fields.len() == header.columns.len() + usize::from(ends_with_it))
        .then(|| record_of(fields.iter().map(Some), header))
}

/// `sacct` pads by bytes, and ends a value that it has cut in `+`. A long duration instead pushes the rest aside.
fn fixed(line: &[u8], places: &[Range<usize>], header: &Header, last_job: &mut String) -> Result<Record, String> {
    let (mut record, mut shift, mut cut_id) = (Record::new(header.tool), 0, None);
    for (&column, place) in header.columns.iter().zip(places) {
        let rest = line.get(place.start + shift..).unwrap_or_default();
        let beyond = rest.iter().skip(place.len()).take_while(|byte| **byte != b' ').count();
        let bytes = &rest[..rest.len().min(place.len() + beyond)];
        if beyond > 0 && !bytes.iter().all(|byte| byte.is_ascii_digit() || b"-:.".contains(byte)) {
            return Err("the row does not line up with the header".into());
        }
        shift += beyond;
        let cell = text(bytes);
        let cell = cell.trim();
        match (column, cell.strip_suffix('+').filter(|_| cell.len() >= place.len())) {
            // What is cut off a step's name is not missed.
            (Column::JobId | Column::RawId, Some(start)) if start.contains('.') => record.set(column, cell),
            (Column::JobId, Some(start)) => cut_id = Some(start.to_owned()),
            (_, None)
            | (
                Column::Name | Column::User | Column::Account | Column::Partition | Column::Cluster | Column::State,
                _,
            ) => record.set(column, cell),
            _ => {}
        }
    }
    if let Some(start) = cut_id {
        let name = record.get(Column::Name).filter(|name| ["batch", "extern"].contains(name));
        let is_step = name.is_some()
            || [Column::Partition, Column::User].iter().any(|column| record.written(*column) == Some(""));
        if !(is_step && last_job.starts_with(&start)) {
            last_job.clear();
            return Err(format!(
                "the id \"{start}+\" is cut short: save it with `sacct --parsable2`, or `-o JobID%40`"
            ));
        }
        record.set(Column::JobId, &format!("{last_job}.{}", name.unwrap_or("+")));
    }
    record.id().filter(|id| !id.contains('.')).into_iter().for_each(|id| id.clone_into(last_job));
    Ok(record)
}
