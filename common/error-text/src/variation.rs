//! Describes what differs among the errors of one template.

use std::collections::BTreeSet;

use gridscope_runtime::format::count;
use gridscope_schema::facts::ErrorText;

use crate::redaction::REDACTED;

const MAX_LISTED_VALUES: usize = 3;
const MAX_LISTED_VALUE_BYTES: usize = 40;
/// A number after one of these words identifies a process or a job, and says nothing about the error.
const WORDS_BEFORE_IDS: [&str; 9] = ["pid", "job", "step", "stepid", "rank", "task", "process", "thread", "worker"];
/// The folders in which schedulers make a new folder for each job.
const SCRATCH_FOLDERS: [&str; 5] = ["/dir_", "/glide_", "/slurm_script", "/proc/", "/tmp/tmp"];

/// Returns a phrase such as "5 files, all under /eos/run3" or "12 values, from 3 to 97", or `None` if nothing that
/// matters varies. Files are preferred to names, and names to numbers.
pub fn describe_variation(texts: &[ErrorText]) -> Option<String> {
    let position_count = texts.iter().map(|text| text.values.len()).min()?;
    let mut varying: Vec<BTreeSet<&str>> = Vec::new();
    for position in 0..position_count {
        let values: BTreeSet<&str> = texts.iter().map(|text| without_scratch_folder(&text.values[position])).collect();
        let is_noise = values.iter().any(|value| is_noise(value)) || is_id(&texts[0], position);
        if values.len() > 1 && !is_noise {
            varying.push(values);
        }
    }
    let descriptions = [describe_files, describe_names, describe_numbers];
    descriptions.into_iter().find_map(|describe| varying.iter().find_map(describe))
}

fn without_scratch_folder(value: &str) -> &str {
    let is_in_scratch = SCRATCH_FOLDERS.iter().any(|folder| value.contains(folder));
    if is_in_scratch { value.rsplit('/').next().unwrap_or(value) } else { value }
}

/// Whether a value is an address, a hash, a date, a secret, or cut short.
fn is_noise(value: &str) -> bool {
    let is_hash = value.len() >= 12 && value.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let is_date = value.starts_with("20") && value.as_bytes().get(4) == Some(&b'-');
    is_hash || is_date || value.starts_with("0x") || value.contains(REDACTED) || value.ends_with('…')
}

/// Whether the value at `position` is the id of a process or a job, or part of a time of day.
fn is_id(text: &ErrorText, position: usize) -> bool {
    let mut start = 0;
    let mut end = 0;
    for value in &text.values[..=position] {
        let Some(offset) = text.line[end..].find(value.as_str()) else { return false };
        start = end + offset;
        end = start + value.len();
    }
    let before = &text.line[..start];
    if text.values[position].parse::<f64>().is_err() {
        return before.ends_with("StepId=");
    }
    let previous_word =
        before.trim_end_matches([' ', '=', ':', '(']).rsplit([' ', '(', '[']).next().unwrap_or_default();
    // Bash prints a process id after the line number, and other programs print one at the start of the line.
    let follows_number = before.trim_end().strip_suffix(':').is_some_and(|rest| rest.ends_with(char::is_numeric));
    let starts_line = !before.contains(char::is_alphanumeric);
    follows_number || starts_line || WORDS_BEFORE_IDS.iter().any(|word| previous_word.eq_ignore_ascii_case(word))
}

fn describe_files(values: &BTreeSet<&str>) -> Option<String> {
    let has_extension = |value: &str| {
        value.rsplit_once('.').is_some_and(|(stem, extension)| {
            !stem.contains('.') && extension.len() <= 7 && extension.starts_with(char::is_alphabetic)
        })
    };
    if !values.iter().all(|value| value.contains('/') || has_extension(value)) {
        return None;
    }
    // The values are sorted, so what the first and the last share is shared by all.
    let first = values.first()?;
    let last = values.last()?;
    let folder_ends = first.match_indices('/').map(|(offset, _)| offset);
    let common_end = folder_ends.take_while(|end| last.starts_with(&first[..=*end])).last();
    let folder = first[..common_end.unwrap_or(0)].trim_end_matches('/');
    let files = count(values.len() as u64);
    if folder.is_empty() || folder == "." || folder.ends_with(':') {
        return Some(format!("{files} files, such as {first}"));
    }
    Some(format!("{files} files, all under {folder}"))
}

fn describe_names(values: &BTreeSet<&str>) -> Option<String> {
    if values.iter().any(|value| value.len() > MAX_LISTED_VALUE_BYTES || value.is_empty()) || numbers(values).is_some()
    {
        return None;
    }
    let listed = values.iter().take(MAX_LISTED_VALUES).copied().collect::<Vec<_>>().join(", ");
    let lead_in = if values.len() > MAX_LISTED_VALUES { ", such as" } else { ":" };
    Some(format!("{} values{lead_in} {listed}", count(values.len() as u64)))
}

fn describe_numbers(values: &BTreeSet<&str>) -> Option<String> {
    let mut numbers = numbers(values)?;
    numbers.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    let (_, smallest) = numbers.first()?;
    let (_, largest) = numbers.last()?;
    Some(format!("{} values, from {smallest} to {largest}", count(values.len() as u64)))
}

fn numbers<'a>(values: &BTreeSet<&'a str>) -> Option<Vec<(f64, &'a str)>> {
    values.iter().map(|value| Some((value.parse().ok()?, *value))).collect()
}
