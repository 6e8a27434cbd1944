//! Reads the job completion log of the `jobcomp/filetxt` plug-in, which has one line for each run that has ended.

use std::collections::HashMap;
use std::io;
use std::io::{BufRead, Read};

use gridscope_runtime::text;

use super::decoding;
use super::record::{Column, Record, Row, Tool};

const MAX_ENTRY_BYTES: usize = 1 << 20;
/// The columns whose values are taken from the log unchanged, with their keys.
const COLUMN_KEYS: [(Column, &str); 14] = [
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

/// Whether `start`, the first bytes of a file, is from a job completion log.
pub fn is_completion_log(start: &[u8]) -> bool {
    decoding::lines(start).take(50).any(|line| starts_entry(&line))
}

fn starts_entry(line: &str) -> bool {
    let mut words = line.split_whitespace();
    ["JobId=", "UserId="].iter().all(|key| words.next().is_some_and(|word| word.starts_with(key)))
}

/// Calls `visit` with each entry of the log, until `visit` returns false.
pub fn read(mut source: impl BufRead, mut visit: impl FnMut(Row) -> bool) -> io::Result<()> {
    let mut open_entry: Option<Entry> = None;
    for line_number in 1.. {
        let mut bytes = Vec::new();
        let is_at_end = source.by_ref().take(MAX_ENTRY_BYTES as u64).read_until(b'\n', &mut bytes)? == 0;
        decoding::normalize_line_end(&mut bytes);
        let line = text::decode(&bytes);
        let finished_entry = open_entry.take_if(|entry| is_at_end || starts_entry(&line) || entry.is_complete());
        if let Some(entry) = finished_entry
            && !visit(Row { line: entry.first_line, record: entry.parse() })
        {
            break;
        }
        if is_at_end {
            break;
        }
        if let Some(entry) = &mut open_entry {
            entry.bytes.extend_from_slice(&bytes);
        } else if !line.trim().is_empty() {
            open_entry = Some(Entry { first_line: line_number, bytes });
        }
    }
    Ok(())
}

/// The lines of one run. There are several if the job's name contains a line break.
struct Entry {
    first_line: u64,
    bytes: Vec<u8>,
}

impl Entry {
    /// Whether the entry goes past the job's name, or is too long to take another line.
    fn is_complete(&self) -> bool {
        memchr::memmem::find(&self.bytes, b" WorkDir=").is_some() || self.bytes.len() >= MAX_ENTRY_BYTES
    }

    fn parse(&self) -> Result<Record, String> {
        let mut record = parse_entry(&text::decode(&self.bytes))?;
        decoding::restore_names(&mut record, &self.bytes, || {
            parse_entry(&decoding::decode_with_latin1(&self.bytes)).ok()
        });
        Ok(record)
    }
}

/// An entry, cut around its two values of free text: the job's name and the working directory.
struct Sections<'a> {
    before_name: &'a str,
    name: &'a str,
    before_work_dir: &'a str,
    /// `None` if the working directory's end cannot be found.
    work_dir: Option<&'a str>,
    after_work_dir: &'a str,
}

/// Cuts an entry into sections. Free text can imitate any key, so the end of each free text is searched from the right.
fn split_sections(entry: &str) -> Option<Sections<'_>> {
    let (before_name, rest) = entry.split_once(" Name=")?;
    let is_followed_by_partition =
        |offset: &usize| rest[*offset..].split_whitespace().nth(1).is_some_and(|word| word.starts_with("Partition="));
    let name_end = rest.rmatch_indices(" JobState=").map(|(offset, _)| offset).find(is_followed_by_partition)?;
    let (name, rest) = rest.split_at(name_end);
    let (before_work_dir, rest) = rest.split_once(" WorkDir=")?;
    let after_work_dir = rest.rsplit_once(" ReservationName=").map_or(rest, |(_, after)| after);
    let work_dir_end = rest.rfind(" ReservationName=").or_else(|| rest.find(" Account="));
    let is_last_value = !rest.contains('=');
    let work_dir = work_dir_end.map(|end| &rest[..end]).or(is_last_value.then_some(rest));
    Some(Sections { before_name, name, before_work_dir, work_dir, after_work_dir })
}

fn parse_entry(entry: &str) -> Result<Record, String> {
    let sections = split_sections(entry).ok_or("the line lacks its Name, JobState, Partition or WorkDir")?;
    // Where a key repeats, the section that is nearest to the start of the entry wins.
    let fields: HashMap<&str, &str> = [sections.after_work_dir, sections.before_work_dir, sections.before_name]
        .into_iter()
        .flat_map(str::split_whitespace)
        .filter_map(|word| word.split_once('='))
        .collect();
    if fields.contains_key("Tres") && !fields.contains_key("ExitCode") {
        return Err("the line breaks off before its ExitCode".into());
    }
    let field = |key: &str| fields.get(key).copied();
    let join = |parent_key, joiner, index_key| Some(format!("{}{joiner}{}", field(parent_key)?, field(index_key)?));
    let compound_id = join("ArrayJobId", '_', "ArrayTaskId")
        .or_else(|| join("HetJobId", '+', "HetJobOffset"))
        .or_else(|| join("PackJobId", '+', "PackJobOffset"));
    let user_name = field("UserId").and_then(|name_and_uid| name_and_uid.split('(').next());

    let mut record = Record::new(Tool::Accounting);
    record.has_full_exit_code = true;
    record.set(Column::JobId, compound_id.as_deref().or(field("JobId")).unwrap_or_default());
    record.set(Column::Name, sections.name);
    record.set(Column::WorkDir, sections.work_dir.unwrap_or_default());
    record.set(Column::User, user_name.unwrap_or_default());
    // For a requeued job, the log has the new state and not the state in which the run ended.
    if field("JobState") == Some("PENDING") {
        record.set(Column::State, "REQUEUED");
    }
    for (column, key) in COLUMN_KEYS {
        if let Some(value) = field(key) {
            record.set(column, value);
        }
    }
    Ok(record)
}
