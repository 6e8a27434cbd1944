//! Checks that a file's values mean what their columns' names say.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::Timestamp;

use super::cell::{list_names, printable_name};
use super::fields::{Field, TICKS};
use super::rows::FileContents;
use super::times;
use crate::signals::Sample;

/// The years from 1995 to 2064, in a spreadsheet's count of days.
const SPREADSHEET_DAYS: Range<f64> = 35_000.0..60_000.0;
const MAX_SPREADSHEET_SPAN_DAYS: f64 = 31.0;
/// The minimum time between two distinct samples. Samples that are closer count as duplicates.
const MIN_SAMPLE_DISTANCE_SECONDS: f64 = 1e-3;
/// The smallest time that messages show as a date. Smaller times are assumed to be seconds since the start of a run,
/// and are shown as numbers.
const MIN_UNIX_SECONDS: f64 = 1e8;
/// The smallest plausible peak memory in bytes. A file with a lower peak probably uses a larger unit.
const MIN_PEAK_MEMORY_BYTES: f64 = (16 << 20) as f64;

/// Returns whether an irregularity is too common to be an accident: it affects several samples, and at least a quarter.
fn is_systematic(irregular_count: usize, total_count: usize) -> bool {
    irregular_count > 1 && 4 * irregular_count >= total_count
}

/// Refuses times that look like a spreadsheet's dates, which count days and would be read as seconds.
pub fn check_for_spreadsheet_days(contents: &FileContents) -> Result<(), String> {
    let samples = contents.nodes.values().flat_map(|fields| fields.values()).flatten();
    let mut all_times = samples.map(|sample| sample.time);
    let first = all_times.clone().fold(f64::MAX, f64::min);
    let last = all_times.clone().fold(f64::MIN, f64::max);
    let is_short = first < last && last - first < MAX_SPREADSHEET_SPAN_DAYS;
    if SPREADSHEET_DAYS.contains(&first) && is_short && all_times.any(|time| time.fract() != 0.0) {
        return Err(format!("the time {first} may be a spreadsheet's count of days: {}", times::ADVICE));
    }
    Ok(())
}

fn describe_time(seconds: f64) -> String {
    match Timestamp::from_second(seconds as i64) {
        Ok(timestamp) if seconds >= MIN_UNIX_SECONDS => timestamp.to_string(),
        _ => seconds.to_string(),
    }
}

/// Two different values for one time.
struct Conflict {
    first: Sample,
    other_value: f64,
}

impl Conflict {
    fn describe(&self, node: Option<&str>, field: Field) -> String {
        let on_node = node.map(|name| format!(" on {}", printable_name(name))).unwrap_or_default();
        let time = describe_time(self.first.time);
        format!("{}{on_node} is both {} and {} at the time {time}", field.name(), self.first.value, self.other_value)
    }
}

/// Sorts each series by time, and keeps only the first value for each time.
///
/// Returns a note if a few of the dropped values differ from those that are kept. If many differ, the file mixes
/// several nodes or has rounded times, which is an error.
pub fn sort_and_deduplicate(contents: &mut FileContents) -> Result<Option<String>, String> {
    let mut note = None;
    for (node, fields) in &mut contents.nodes {
        for (field, samples) in fields {
            let total_count = samples.len();
            let mut first_conflict = None;
            let mut conflict_count = 0;
            samples.sort_by(|a, b| a.time.total_cmp(&b.time));
            samples.dedup_by(|later, first| {
                let is_same_time = later.time - first.time < MIN_SAMPLE_DISTANCE_SECONDS;
                if is_same_time && later.value != first.value {
                    first_conflict.get_or_insert(Conflict { first: *first, other_value: later.value });
                    conflict_count += 1;
                }
                is_same_time
            });

            let Some(conflict) = first_conflict else { continue };
            let description = conflict.describe(node.as_deref(), *field);
            if is_systematic(conflict_count, total_count) {
                return Err(format!(
                    "{description}, and {conflict_count} of its {total_count} values conflict in this way: \
                     name each row's node in a column host, or write more exact times"
                ));
            }
            note.get_or_insert_with(|| format!("{description} (the first value for each time is used)"));
        }
    }
    Ok(note)
}

/// Returns true if `context_switches` is a counter, as LDMS writes it, and false if it is a rate, as gridscope writes
/// it.
///
/// The column's unit or sampler name decides. Without those, the other CPU columns decide. A file with both kinds of
/// column is an error.
pub fn is_context_switch_counter(contents: &FileContents) -> Result<bool, String> {
    let field = Field::ContextSwitches;
    if !contents.has(field) || contents.fields_with_unit.contains(&field) {
        return Ok(false);
    }
    if contents.fields_with_sampler.contains(&field) {
        return Ok(true);
    }
    let has_any = |fields: &[Field]| fields.iter().any(|field| contents.has(*field));
    let has_ldms_columns = has_any(&TICKS) || has_any(&[Field::PageFaultCounter, Field::ProcsRunning]);
    let has_own_columns = has_any(&[Field::CpuUser, Field::CpuSystem, Field::PageFaults, Field::RunningTasks]);
    if has_ldms_columns && has_own_columns {
        return Err(
            "context_switches may be LDMS's counter or gridscope's rate, as the file has CPU columns of both: \
                    name it \"procstat.context_switches\" or \"context_switches (1/s)\""
                .into(),
        );
    }
    Ok(has_ldms_columns)
}

/// Removes the `counters` that keep falling, and returns a note about them. They hold rates or percentages, such as
/// the columns `user` and `idle` of other monitoring tools. The samples must be sorted.
pub fn remove_false_counters(contents: &mut FileContents, counters: &[Field]) -> Option<String> {
    let mut removed = BTreeSet::new();
    for fields in contents.nodes.values_mut() {
        for field in counters {
            let Some(samples) = fields.get(field) else { continue };
            let fall_count = samples.windows(2).filter(|pair| pair[1].value < pair[0].value).count();
            if is_systematic(fall_count, samples.len()) {
                fields.remove(field);
                removed.insert(field.name());
            }
        }
    }
    let names: Vec<&str> = removed.into_iter().collect();
    (!names.is_empty()).then(|| {
        format!("columns that must be rising counters, but keep falling, are not used: {}", list_names(&names))
    })
}

/// Returns a note if memory without a stated unit is too small to be in bytes.
pub fn small_memory_note(contents: &FileContents) -> Option<String> {
    let field = [Field::MemoryUsed, Field::JobMemory].into_iter().find(|field| contents.has(*field))?;
    if contents.fields_with_unit.contains(&field) {
        return None;
    }
    let samples = contents.nodes.values().filter_map(|fields| fields.get(&field)).flatten();
    let peak = samples.map(|sample| sample.value).reduce(f64::max)?;
    let name = field.name();
    (peak < MIN_PEAK_MEMORY_BYTES).then(|| {
        format!(
            "{name} is read as bytes, and is at most {peak}: if it has another unit, write it as in \"{name} (MiB)\""
        )
    })
}
