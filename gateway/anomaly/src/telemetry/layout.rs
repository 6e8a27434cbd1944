//! Works out from a telemetry file's header what each column holds.

use gridscope_schema::metrics;

use super::cell::{list_names, printable_name};
use super::fields::{Field, time_conversion};
use super::header::ColumnName;
use super::sheet::Sheet;

/// The names of the time column, in order of preference.
const TIME_NAMES: [&str; 6] = ["time", "timestamp", "to", "until", "end", "seconds"];
/// The names of the node column, in order of preference.
const NODE_NAMES: [&str; 6] = ["host", "hostname", "node", "producername", "component_id", "compid"];
/// The names of the value column in a file with a row for each metric.
const VALUE_NAMES: [&str; 2] = ["mean", "value"];
/// Columns that LDMS writes without a sampler's name, and that are not reported as unknown.
const IGNORED_NAMES: [&str; 4] = ["time_usec", "job_id", "app_id", "cores_up"];

pub fn is_time_name(name: &str) -> bool {
    TIME_NAMES.contains(&name)
}

/// Returns whether the reader takes times or values from a column with this name.
pub fn is_data_column(name: &str) -> bool {
    Field::from_name(name).is_some() || is_time_name(name) || name == "metric" || VALUE_NAMES.contains(&name)
}

/// Returns whether a column is one that telemetry files are known to have.
///
/// LDMS's many other columns count only with their samplers' names. Without those they cannot be told from a typo.
fn is_recognised(name: &ColumnName) -> bool {
    let base = name.base.as_str();
    name.has_sampler
        || Field::from_name(base).is_some()
        || metrics::find(base).is_some()
        || is_time_name(base)
        || NODE_NAMES.contains(&base)
        || IGNORED_NAMES.contains(&base)
}

/// Finds the first of `names` that the header has, and returns the indexes of all columns with that name.
fn columns_named(sheet: &Sheet, names: &[&str]) -> Vec<usize> {
    for name in names {
        let indexes: Vec<usize> = (0..sheet.names.len()).filter(|index| sheet.names[*index].base == *name).collect();
        if !indexes.is_empty() {
            return indexes;
        }
    }
    Vec::new()
}

pub struct TimeColumn {
    pub index: usize,
    /// The conversion from the unit in the header, if it has one.
    pub to_seconds: Option<fn(f64) -> f64>,
}

impl TimeColumn {
    fn new(sheet: &Sheet, index: usize) -> Result<TimeColumn, String> {
        let unit = sheet.names[index].unit.as_str();
        let to_seconds = time_conversion(unit);
        if to_seconds.is_none() && !["", "utc"].contains(&unit) {
            let column = printable_name(&sheet.header[index]);
            return Err(format!("{column}: its unit must be ns, us, ms, s, min or h, or UTC for dates"));
        }
        Ok(TimeColumn { index, to_seconds })
    }
}

/// A column that holds one field.
pub struct FieldColumn {
    pub index: usize,
    pub field: Field,
    /// The factor from the unit in the header to the field's usual unit.
    pub factor: f64,
}

/// The columns of a file that has a row for each time and metric, such as the CSV of a job's report.
pub struct LongFormat {
    pub metric: usize,
    pub value: usize,
    pub unit: Option<usize>,
}

impl LongFormat {
    fn find(sheet: &Sheet) -> Result<Option<LongFormat>, String> {
        let Some(metric) = sheet.column(&["metric"]) else { return Ok(None) };
        let Some(value) = sheet.column(&VALUE_NAMES) else { return Ok(None) };
        let candidates = sheet.names.iter().zip(&sheet.header).filter(|(name, _)| VALUE_NAMES.contains(&&*name.base));
        let candidates: Vec<&str> = candidates.map(|(_, written)| written.as_str()).collect();
        if candidates.len() > 1 {
            let names = list_names(&candidates);
            return Err(format!("each of the columns {names} could hold the values: keep only one of them"));
        }
        Ok(Some(LongFormat { metric, value, unit: sheet.column(&["unit"]) }))
    }
}

/// The meaning of a file's columns.
///
/// A file that was joined from several others repeats columns. The repeats are listed too, to check that they agree.
pub struct Layout {
    pub time: TimeColumn,
    pub time_repeats: Vec<TimeColumn>,
    /// The node column and its repeats. It is empty for a file without node names.
    pub nodes: Vec<usize>,
    pub fields: Vec<FieldColumn>,
    pub long_format: Option<LongFormat>,
    /// A sentence for each kind of column that is not used.
    pub notes: Vec<String>,
}

fn unknown_columns_note(sheet: &Sheet) -> Option<String> {
    let columns = sheet.names.iter().zip(&sheet.header);
    let unknown = columns.filter(|(name, _)| !name.base.is_empty() && !is_recognised(name));
    let unknown: Vec<&str> = unknown.map(|(_, written)| written.as_str()).collect();
    (!unknown.is_empty()).then(|| format!("unknown columns, which are not used: {}", list_names(&unknown)))
}

fn other_time_columns_note(sheet: &Sheet, time_index: usize) -> Option<String> {
    let chosen = &sheet.names[time_index].base;
    let columns = sheet.names.iter().zip(&sheet.header);
    let others = columns.filter(|(name, _)| is_time_name(&name.base) && name.base != *chosen);
    let others: Vec<&str> = others.map(|(_, written)| written.as_str()).collect();
    (!others.is_empty()).then(|| format!("the times are read from {chosen}, and not from {}", list_names(&others)))
}

/// Returns the columns that hold fields. A column with an unusable unit is reported in `notes`, once for each field.
fn field_columns(sheet: &Sheet, notes: &mut Vec<String>) -> Vec<FieldColumn> {
    let mut columns = Vec::new();
    let mut reported_fields = Vec::new();
    for (index, name) in sheet.names.iter().enumerate() {
        let Some(field) = Field::from_name(&name.base) else { continue };
        match field.unit_factor(&name.unit) {
            Ok(factor) => columns.push(FieldColumn { index, field, factor }),
            Err(_) if reported_fields.contains(&field) => {}
            Err(problem) => {
                notes.push(format!("{} is not used, as {problem}", printable_name(&sheet.header[index])));
                reported_fields.push(field);
            }
        }
    }
    columns
}

impl Layout {
    pub fn of(sheet: &Sheet) -> Result<Layout, String> {
        let long_format = LongFormat::find(sheet)?;
        let mut notes = Vec::new();
        if long_format.is_none()
            && let Some(note) = unknown_columns_note(sheet)
        {
            notes.push(note);
        }

        let time_indexes = columns_named(sheet, &TIME_NAMES);
        let Some((&time_index, repeat_indexes)) = time_indexes.split_first() else {
            notes.insert(0, "the column time is missing".into());
            return Err(notes.join("; "));
        };
        let time = TimeColumn::new(sheet, time_index)?;
        let time_repeats =
            repeat_indexes.iter().map(|index| TimeColumn::new(sheet, *index)).collect::<Result<_, _>>()?;
        if let Some(note) = other_time_columns_note(sheet, time_index) {
            notes.push(note);
        }

        let mut nodes = columns_named(sheet, &NODE_NAMES);
        if nodes.is_empty() && long_format.is_some() {
            // The CSV of a job's report has the node's name as the label of a chart's line.
            nodes = columns_named(sheet, &["line"]);
        }
        let fields = field_columns(sheet, &mut notes);
        Ok(Layout { time, time_repeats, nodes, fields, long_format, notes })
    }
}
