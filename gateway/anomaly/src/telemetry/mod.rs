//! Reads node telemetry from CSV: LDMS's columns, gridscope's metrics as columns, or the CSV of a job's report.
//!
//! The reader does not guess. How a file writes numbers and dates is decided from all of its cells, and a file that
//! could be read in two ways is refused, with a message that says how to fix it.

mod cell;
mod checks;
mod conversion;
mod fields;
mod file;
mod header;
mod layout;
mod numbers;
mod rows;
mod sheet;
#[cfg(test)]
mod tests;
mod times;

use self::cell::list_names;
use self::fields::{Field, TICKS};
pub use self::file::{decode, decompress};
use self::header::ColumnName;
use self::layout::Layout;
use self::rows::FileContents;
pub use self::sheet::Sheet;
use crate::signals::NodeSamples;

/// The columns that the detectors need, as messages name them.
const LDMS_MEMORY_COLUMNS: &[&str] = &["meminfo.MemTotal", "meminfo.MemAvailable"];
const LDMS_CPU_COLUMNS: &[&str] = &[
    "procstat.user",
    "procstat.sys",
    "procstat.idle",
    "procstat.context_switches",
    "procstat.procs_running",
    "vmstat.pgfault",
];
const OWN_MEMORY_COLUMNS: &[&str] = &["memory_used"];
const OWN_CPU_COLUMNS: &[&str] =
    &["cpu_user", "cpu_system", "page_faults", "context_switches", "running_tasks", "threads"];
/// A file with one of these fields is from LDMS, even if it names no sampler.
const LDMS_ONLY_FIELDS: [Field; 4] = [Field::MemTotal, Field::MemAvailable, Field::ProcsRunning, Field::SystemTicks];

/// The contents of a telemetry file.
pub struct Telemetry {
    pub nodes: Vec<NodeSamples>,
    /// Sentences about what is missing, unused, unreadable or doubtful in the file.
    pub notes: Vec<String>,
}

/// The columns that a file lacks, or that have no values.
struct MissingColumns {
    memory: Vec<&'static str>,
    cpu: Vec<&'static str>,
    /// Whether the names are LDMS's, as the file seems to be from LDMS.
    are_ldms_names: bool,
}

impl MissingColumns {
    fn of(sheet: &Sheet, layout: &Layout, contents: &FileContents) -> MissingColumns {
        let is_in_header = |field: Field| layout.fields.iter().any(|column| column.field == field);
        let are_ldms_names = sheet.names.iter().any(|name| name.has_sampler)
            || LDMS_ONLY_FIELDS.iter().any(|field| is_in_header(*field) || contents.has(*field));

        // In a file without any values, the problem is its rows and not its columns.
        let has_field = |field: Field| contents.has(field) || (contents.nodes.is_empty() && is_in_header(field));
        let has_column = |name: &str| match Field::from_name(&ColumnName::parse(name).base) {
            Some(Field::MemoryUsed) => has_field(Field::MemoryUsed) || has_field(Field::JobMemory),
            Some(field) => has_field(field),
            None => false,
        };
        let missing_of = |ldms: &[&'static str], own: &[&'static str]| {
            if ldms.iter().all(|name| has_column(name)) || own.iter().all(|name| has_column(name)) {
                return Vec::new();
            }
            let expected = if are_ldms_names { ldms } else { own };
            expected.iter().copied().filter(|name| !has_column(name)).collect()
        };
        MissingColumns {
            memory: missing_of(LDMS_MEMORY_COLUMNS, OWN_MEMORY_COLUMNS),
            cpu: missing_of(LDMS_CPU_COLUMNS, OWN_CPU_COLUMNS),
            are_ldms_names,
        }
    }

    /// Returns an error message if the file has the columns for no anomaly at all.
    fn error(&self) -> Option<String> {
        if self.memory.is_empty() || self.cpu.is_empty() {
            return None;
        }
        let alternative =
            if self.are_ldms_names { "" } else { ", or LDMS's meminfo.MemTotal and meminfo.MemAvailable" };
        let memory = list_names(&self.memory);
        let cpu = list_names(&self.cpu);
        Some(format!("columns are missing or empty: {memory}{alternative}; and for contention {cpu}"))
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (anomalies, names) in
            [("memory leaks and memory eaters", &self.memory), ("cache and CPU contention", &self.cpu)]
        {
            if !names.is_empty() {
                let names = list_names(names);
                notes.push(format!("{anomalies} cannot be checked, as columns are missing or empty: {names}"));
            }
        }
        notes
    }
}

/// Returns the fields whose values only rise, until the node is restarted.
fn counter_fields(is_context_switch_counter: bool) -> Vec<Field> {
    let mut counters = TICKS.to_vec();
    counters.push(Field::PageFaultCounter);
    if is_context_switch_counter {
        counters.push(Field::ContextSwitches);
    }
    counters
}

/// Parses text that [`decode`] has decoded. The caller adds the file's name to an error.
pub fn parse(text: &str) -> Result<Telemetry, String> {
    let mut sheet = Sheet::open(text, layout::is_data_column)?;
    let layout = Layout::of(&sheet)?;
    let mut contents = rows::read(&mut sheet, &layout)?;
    if layout.time.to_seconds.is_none() {
        checks::check_for_spreadsheet_days(&contents)?;
    }
    let conflict_note = checks::sort_and_deduplicate(&mut contents)?;
    let is_context_switch_counter = checks::is_context_switch_counter(&contents)?;
    let mut column_notes = layout.notes.clone();
    column_notes.extend(checks::remove_false_counters(&mut contents, &counter_fields(is_context_switch_counter)));

    let missing = MissingColumns::of(&sheet, &layout, &contents);
    if let Some(error) = missing.error() {
        let parts: Vec<String> = contents.gaps.first.into_iter().chain([error]).chain(column_notes).collect();
        return Err(parts.join("; "));
    }
    let gap_note = contents.gaps.note();
    let memory_note = checks::small_memory_note(&contents);
    let nodes: Vec<NodeSamples> = contents
        .nodes
        .into_iter()
        .map(|(node, fields)| conversion::to_signals(node, fields, is_context_switch_counter))
        .filter(|samples| !samples.signals.is_empty())
        .collect();
    if nodes.is_empty() {
        return Err(match gap_note.or(conflict_note) {
            Some(problem) => format!("it has no readings that can be read: {problem}"),
            None => "it has fewer than two readings below its header".into(),
        });
    }

    let mut notes = missing.notes();
    notes.extend(column_notes);
    notes.extend([gap_note, conflict_note, memory_note].into_iter().flatten());
    Ok(Telemetry { nodes, notes })
}
