//! Collects the values in a telemetry file's rows, by node and field.

use std::collections::{BTreeMap, BTreeSet};

use csv::StringRecord;
use gridscope_runtime::format::counted;

use super::cell::{Cell, printable_name, quoted};
use super::fields::Field;
use super::header::ColumnName;
use super::layout::{Layout, LongFormat, is_time_name};
use super::sheet::Sheet;
use crate::signals::Sample;

const MAX_ROWS: usize = 2_000_000;
const MAX_NODES: usize = 1000;
const MAX_NODE_NAME_CHARS: usize = 100;
/// The tolerance between repeated time columns in one row. LDMS's samplers are a few milliseconds apart.
const MAX_TIME_DIFFERENCE_SECONDS: f64 = 1.0;

/// The samples of one node.
pub type SamplesByField = BTreeMap<Field, Vec<Sample>>;

/// The rows and cells that could not be read, and are treated as gaps.
#[derive(Default)]
pub struct Gaps {
    /// The first problem, with its line.
    pub first: Option<String>,
    count: u64,
}

impl Gaps {
    fn add(&mut self, line: u64, problem: String) {
        self.first.get_or_insert_with(|| format!("line {line}: {problem}"));
        self.count += 1;
    }

    pub fn note(&self) -> Option<String> {
        let first = self.first.as_ref()?;
        if self.count > 1 {
            Some(format!("{first} ({} such places are taken as gaps)", self.count))
        } else {
            Some(format!("{first} (taken as a gap)"))
        }
    }
}

/// Everything that a file's rows hold. The samples are in the file's order.
#[derive(Default)]
pub struct FileContents {
    pub nodes: BTreeMap<Option<String>, SamplesByField>,
    /// The fields for which the file states a unit.
    pub fields_with_unit: BTreeSet<Field>,
    /// The fields that the file names with an LDMS sampler.
    pub fields_with_sampler: BTreeSet<Field>,
    pub gaps: Gaps,
}

impl FileContents {
    /// Returns whether any node has a sample of the field.
    pub fn has(&self, field: Field) -> bool {
        self.nodes.values().any(|fields| fields.contains_key(&field))
    }

    fn record_name(&mut self, field: Field, has_sampler: bool, unit: &str) {
        if has_sampler {
            self.fields_with_sampler.insert(field);
        }
        if !unit.is_empty() {
            self.fields_with_unit.insert(field);
        }
    }
}

/// A value in the current row.
struct RowValue {
    field: Field,
    column: usize,
    value: f64,
}

/// One row of the file.
struct Row<'a> {
    sheet: &'a Sheet<'a>,
    layout: &'a Layout,
    record: &'a StringRecord,
    line: u64,
}

impl Row<'_> {
    fn text(&self, column: usize) -> &str {
        self.record[column].trim()
    }

    /// Returns the error for two columns that have the same meaning and different values.
    fn disagreement(&self, first: usize, second: usize) -> String {
        let cell = Cell { line: self.line, column: &self.sheet.header[first], text: self.text(first) };
        format!(
            "{cell} in column {} differs from {} in column {} ({}), which means the same: keep only one of the two",
            first + 1,
            quoted(self.text(second)),
            second + 1,
            printable_name(&self.sheet.header[second]),
        )
    }

    /// Returns the row's time, or the reason to skip the row.
    fn time(&self) -> Result<f64, String> {
        if !self.sheet.is_complete(self.record) {
            let cells = counted(self.record.len() as u64, "cell");
            return Err(format!("it has {cells}, and the header {}", self.sheet.header.len()));
        }
        self.sheet.time_in_unit(self.text(self.layout.time.index), self.layout.time.to_seconds)
    }

    /// Checks that a row without a time is not the header of an appended file, whose rows would be misread.
    fn check_is_no_other_header(&self) -> Result<(), String> {
        let names: Vec<ColumnName> = self.record.iter().map(ColumnName::parse).collect();
        let is_header = names.iter().any(|name| is_time_name(&name.base))
            && names.iter().any(|name| Field::from_name(&name.base).is_some());
        let is_same = names.len() == self.sheet.names.len()
            && names.iter().zip(&self.sheet.names).all(|(a, b)| a.base == b.base && a.unit == b.unit);
        if is_header && !is_same {
            return Err(format!("line {}: it is a second header, with other columns: split the file there", self.line));
        }
        Ok(())
    }

    /// Checks that the repeats of the time column and of the node column agree with the columns that are used.
    fn check_repeats(&self, time: f64) -> Result<(), String> {
        for repeat in &self.layout.time_repeats {
            if let Ok(other) = self.sheet.time_in_unit(self.text(repeat.index), repeat.to_seconds)
                && (other - time).abs() >= MAX_TIME_DIFFERENCE_SECONDS
            {
                return Err(self.disagreement(self.layout.time.index, repeat.index));
            }
        }
        if let Some((&first, repeats)) = self.layout.nodes.split_first() {
            for &repeat in repeats {
                if !self.text(repeat).is_empty() && self.text(repeat) != self.text(first) {
                    return Err(self.disagreement(first, repeat));
                }
            }
        }
        Ok(())
    }

    fn node(&self) -> Option<String> {
        let column = self.layout.nodes.first()?;
        Some(self.text(*column).chars().take(MAX_NODE_NAME_CHARS).collect())
    }

    /// Returns the number in a cell. An unreadable cell is added to `gaps`.
    fn number(&self, column: usize, gaps: &mut Gaps) -> Option<f64> {
        self.sheet.number(self.text(column)).unwrap_or_else(|problem| {
            gaps.add(self.line, format!("{}: {problem}", self.sheet.header[column]));
            None
        })
    }

    /// Returns the value of a row that names its metric, if the reader uses that metric.
    fn long_format_value(&self, columns: &LongFormat, contents: &mut FileContents) -> Option<RowValue> {
        let name = ColumnName::parse(self.text(columns.metric));
        let field = Field::from_name(&name.base)?;
        let unit = match columns.unit {
            Some(column) if !self.text(column).is_empty() => self.text(column).to_lowercase(),
            _ => name.unit,
        };
        let factor = match field.unit_factor(&unit) {
            Ok(factor) => factor,
            Err(problem) => {
                contents.gaps.add(self.line, format!("{} is in {}, but {problem}", field.name(), quoted(&unit)));
                return None;
            }
        };
        contents.record_name(field, name.has_sampler, &unit);
        let number = self.number(columns.value, &mut contents.gaps)?;
        Some(RowValue { field, column: columns.value, value: number * factor })
    }

    /// Adds a value to those of the row. If the row has the field already, the two values must be equal.
    fn add_value(&self, values: &mut Vec<RowValue>, new: RowValue) -> Result<(), String> {
        match values.iter().find(|earlier| earlier.field == new.field) {
            Some(earlier) if earlier.value != new.value => return Err(self.disagreement(earlier.column, new.column)),
            Some(_) => {}
            None => values.push(new),
        }
        Ok(())
    }

    /// Adds the row to `contents`. `values` is a buffer that is reused from row to row.
    fn read(&self, contents: &mut FileContents, values: &mut Vec<RowValue>) -> Result<(), String> {
        let time = match self.time() {
            Ok(time) => time,
            Err(problem) => {
                self.check_is_no_other_header()?;
                contents.gaps.add(self.line, problem);
                return Ok(());
            }
        };
        self.check_repeats(time)?;

        values.clear();
        for column in &self.layout.fields {
            if let Some(number) = self.number(column.index, &mut contents.gaps) {
                let value = RowValue { field: column.field, column: column.index, value: number * column.factor };
                self.add_value(values, value)?;
            }
        }
        if let Some(columns) = &self.layout.long_format
            && let Some(value) = self.long_format_value(columns, contents)
        {
            self.add_value(values, value)?;
        }
        if !values.is_empty() {
            let fields = contents.nodes.entry(self.node()).or_default();
            for RowValue { field, value, .. } in values.iter() {
                fields.entry(*field).or_default().push(Sample { time, value: *value });
            }
        }
        Ok(())
    }
}

/// Reads all rows of a sheet.
pub fn read(sheet: &mut Sheet, layout: &Layout) -> Result<FileContents, String> {
    let mut contents = FileContents::default();
    for column in &layout.fields {
        let name = &sheet.names[column.index];
        contents.record_name(column.field, name.has_sampler, &name.unit);
    }
    let mut record = StringRecord::new();
    let mut values = Vec::new();
    let mut row_count = 0;
    while let Some(line) = sheet.next_row(&mut record) {
        row_count += 1;
        if row_count > MAX_ROWS || contents.nodes.len() > MAX_NODES {
            return Err(format!("line {line}: a file has at most {MAX_ROWS} rows, and {MAX_NODES} nodes"));
        }
        Row { sheet, layout, record: &record, line }.read(&mut contents, &mut values)?;
    }
    Ok(contents)
}
