//! The job completion log of `jobcomp/filetxt`: one line for each run that has ended.

use std::collections::HashMap;
use std::io;
use std::io::{BufRead, Read};

use super::record::{Column, Record, Tool};
use super::table::Row;

const MAX_LINE_BYTES: usize = 1 << 20;
const COLUMNS: [(Column, &str); 14] = [
    (Column::RawId, "JobId"),
    (Column::State, "JobState"),
    (Column::Partition, "Partition"),
    (Column::LimitMinutes, "TimeLimit"),
    (Column::Start, "StartTime"),
    (Column::End, "EndTime"),
    (Column::NodeList, "NodeList"),
    (Column::Nodes, "NodeCnt"),
    (Column::Cpus, "ProcCnt"),
    (Column::ReqTres, "Tres"),
    (Column::Account, "Account"),
    (Column::Cluster, "Cluster"),
    (Column::Submit, "SubmitTime"),
    (Column::ExitCode, "ExitCode"),
];

fn begins_job(line: &str) -> bool {
    let mut words = line.trim_start_matches('\u{feff}').split_whitespace();
    ["JobId=", "UserId="].iter().all(|key| words.next().is_some_and(|word| word.starts_with(key)))
}

pub fn lists_jobs(start: &[u8]) -> bool {
    String::from_utf8_lossy(start).lines().take(50).any(begins_job)
}

fn members(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_whitespace().filter_map(|word| word.split_once('='))
}

/// The name and the working directory are free text, so the members between them are found from the end.
fn parse(entry: &str) -> Result<Record, String> {
    let parts = || {
        let (head, rest) = entry.split_once(" Name=")?;
        let is_followed_by_partition =
            |at: &usize| rest[*at..].split_whitespace().nth(1).is_some_and(|word| word.starts_with("Partition="));
        let name_end = rest.rmatch_indices(" JobState=").map(|(at, _)| at).find(is_followed_by_partition)?;
        let (name, rest) = rest.split_at(name_end);
        let (middle, tail) = rest.split_once(" WorkDir=")?;
        let tail = tail.rsplit_once(" ReservationName=").map_or(tail, |(_, after)| after);
        Some((head, name, middle, tail))
    };
    let (head, name, middle, tail) = parts().ok_or("the line lacks its Name, JobState, Partition or WorkDir")?;
    let found: HashMap<&str, &str> = members(tail).chain(members(middle)).chain(members(head)).collect();
    if found.contains_key("Tres") && !found.contains_key("ExitCode") {
        return Err("the line breaks off before its ExitCode".into());
    }
    let part_of = |whole, part, mark| Some(format!("{}{mark}{}", found.get(whole)?, found.get(part)?));
    let id = part_of("ArrayJobId", "ArrayTaskId", '_')
        .or_else(|| part_of("HetJobId", "HetJobOffset", '+'))
        .or_else(|| part_of("PackJobId", "PackJobOffset", '+'));
    let mut record = Record::new(Tool::Accounting);
    record.has_whole_exit_code = true;
    record.set(Column::JobId, id.as_deref().or(found.get("JobId").copied()).unwrap_or_default());
    record.set(Column::Name, name);
    record.set(Column::User, found.get("UserId").and_then(|user| user.split('(').next()).unwrap_or_default());
    // The log has a requeued job's new state.
    if found.get("JobState") == Some(&"PENDING") {
        record.set(Column::State, "REQUEUED");
    }
    for (column, key) in COLUMNS {
        if let Some(value) = found.get(key) {
            record.set(column, value);
        }
    }
    Ok(record)
}

/// Calls `visit` with each entry, for as long as it returns true. A name with a new line in it takes several lines.
pub fn read(mut source: impl BufRead, mut visit: impl FnMut(Row) -> bool) -> io::Result<()> {
    let mut entry: Option<(u64, String)> = None;
    for number in 1.. {
        let mut bytes = Vec::new();
        let is_at_end = source.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? == 0;
        let line = crate::sources::files::input::lenient_text(&bytes, MAX_LINE_BYTES).replace("\r\n", "\n");
        let is_whole = |text: &str| text.contains(" WorkDir=") || text.len() >= MAX_LINE_BYTES;
        if let Some((first, text)) = entry.take_if(|(_, text)| is_at_end || begins_job(&line) || is_whole(text))
            && !visit((first, parse(&text)))
        {
            break;
        }
        match &mut entry {
            _ if is_at_end => break,
            Some((_, text)) => text.push_str(&line),
            None if line.trim().is_empty() => {}
            None => entry = Some((number, line)),
        }
    }
    Ok(())
}
