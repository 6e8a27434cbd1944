//! Reads `scontrol --details show job`, the only source that says which CPUs and GPUs a job has on each node.

use std::collections::HashMap;
use std::io;
use std::io::{BufRead, Read};

use gridscope_runtime::text;
use gridscope_schema::facts::HostAllocation;
use gridscope_schema::hostlist;

use super::record::{Column, Record, Tool};
use super::{decoding, values};

const NO_VAL: &str = "4294967294";
const MAX_JOB_BYTES: usize = 16 << 20;
/// The columns whose values are taken from the output unchanged, with their keys.
const COLUMN_KEYS: [(Column, &str); 20] = [
    (Column::RawId, "JobId"),
    (Column::Account, "Account"),
    (Column::State, "JobState"),
    (Column::Reason, "Reason"),
    (Column::Dependency, "Dependency"),
    (Column::ExitCode, "ExitCode"),
    (Column::Elapsed, "RunTime"),
    (Column::Limit, "TimeLimit"),
    (Column::Submit, "SubmitTime"),
    (Column::Start, "StartTime"),
    (Column::End, "EndTime"),
    (Column::Partition, "Partition"),
    (Column::Qos, "QOS"),
    (Column::NodeList, "NodeList"),
    (Column::AllocTres, "TRES"),
    (Column::AllocTres, "AllocTRES"),
    (Column::ReqTres, "ReqTRES"),
    (Column::MemPerTres, "MemPerTres"),
    (Column::TresPerNode, "TresPerNode"),
    (Column::BatchFlag, "BatchFlag"),
];
/// The columns whose values can have spaces, with their keys.
const FREE_TEXT_KEYS: [(Column, &str); 5] = [
    (Column::Command, "Command="),
    (Column::WorkDir, "WorkDir="),
    (Column::Comment, "Comment="),
    (Column::StdErr, "StdErr="),
    (Column::StdOut, "StdOut="),
];

/// Whether `start`, the first bytes of a file, is output of `scontrol show job`.
pub fn is_job_listing(start: &[u8]) -> bool {
    decoding::lines(start).take(50).any(|line| starts_job(&line)) && text::decode(start).contains("JobState=")
}

fn starts_job(line: &str) -> bool {
    line.starts_with("JobId=")
}

/// A job's record, with the job's share of each of its nodes.
pub struct DetailedRecord {
    pub record: Record,
    pub shares: Vec<HostAllocation>,
}

/// The result of parsing the lines of one job.
pub struct JobEntry {
    /// The number of the job's first line.
    pub line: u64,
    /// The job, or the reason why it cannot be read.
    pub job: Result<DetailedRecord, String>,
}

pub struct JobReader<R> {
    source: R,
    line_number: u64,
    /// The first line of the next job, if it has been read already.
    next_first_line: Vec<u8>,
}

impl<R: BufRead> JobReader<R> {
    pub fn new(source: R) -> Self {
        JobReader { source, line_number: 0, next_first_line: Vec::new() }
    }

    pub fn next_job(&mut self) -> io::Result<Option<JobEntry>> {
        let mut block = std::mem::take(&mut self.next_first_line);
        let mut first_line_number = self.line_number;
        loop {
            let mut line = Vec::new();
            if self.source.by_ref().take(MAX_JOB_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            self.line_number += 1;
            decoding::normalize_line_end(&mut line);
            let decoded = text::decode(&line);
            // In new releases, a job's `SubmitLine` can have any lines, such as those of a script given to `--wrap`.
            let may_be_submit_line = || !decoded.contains(" JobName=") && text::decode(&block).contains(" SubmitLine=");
            if starts_job(&decoded) && !may_be_submit_line() {
                if !block.is_empty() {
                    self.next_first_line = line;
                    break;
                }
                block = line;
                first_line_number = self.line_number;
            } else if !block.is_empty() && block.len() < MAX_JOB_BYTES {
                block.extend_from_slice(&line);
            }
        }
        if block.is_empty() {
            return Ok(None);
        }
        let mut job = parse_job(&text::decode(&block));
        if let Ok(job) = &mut job {
            decoding::restore_names(&mut job.record, &block, || {
                parse_job(&decoding::decode_with_latin1(&block)).ok().map(|job| job.record)
            });
        }
        Ok(Some(JobEntry { line: first_line_number, job }))
    }
}

/// A job's lines, cut around its name.
struct Sections<'a> {
    before_name: &'a str,
    name: &'a str,
    after_name: &'a str,
}

/// Cuts out the job's name, which can imitate any key. Comments can do that too, but follow all keys that are read.
fn split_sections(block: &str) -> Option<Sections<'_>> {
    let (before_name, rest) = block.split_once(" JobName=")?;
    let is_followed_by_group =
        |offset: &usize| rest[*offset..].split_whitespace().nth(1).is_some_and(|word| word.starts_with("GroupId="));
    let user_offset = rest.match_indices(" UserId=").map(|(offset, _)| offset).find(is_followed_by_group)?;
    let (before_user, after_name) = rest.split_at(user_offset);
    // These keys can stand between the name and the user.
    let name_end = [" HetJobIdSet=", " SLUID="].iter().filter_map(|key| before_user.rfind(key)).min();
    let name = before_user[..name_end.unwrap_or(before_user.len())].trim_end();
    Some(Sections { before_name, name, after_name })
}

fn parse_job(block: &str) -> Result<DetailedRecord, String> {
    let sections = split_sections(block).ok_or("the job lacks its JobName, UserId or GroupId")?;
    let mut fields = HashMap::new();
    let mut shares = Vec::new();
    let words = sections.before_name.split_whitespace().chain(sections.after_name.split_whitespace());
    for (key, value) in words.filter_map(|word| word.split_once('=')) {
        // The lines with the shares come before `MinCPUsNode`.
        let is_share_field = !fields.contains_key("MinCPUsNode") && add_to_shares(&mut shares, key, value);
        if !is_share_field {
            fields.entry(key).or_insert(value);
        }
    }
    let mut record = build_record(sections.name, &fields);
    add_free_text_values(&mut record, sections.after_name);
    Ok(DetailedRecord { record, shares })
}

/// Adds the values that can have spaces from a job's lines in the output of `scontrol show job`.
pub fn add_free_text_values(record: &mut Record, block: &str) {
    let block = block.trim();
    let entries = if block.contains('\n') { block.lines().collect() } else { split_one_line(block) };
    for (column, key) in FREE_TEXT_KEYS {
        let mut values = entries.iter().filter_map(|entry| entry.trim_start().strip_prefix(key));
        // If a key repeats, an argument or a comment imitates it, and neither value is trusted.
        if let (Some(value), None) = (values.next(), values.next()) {
            record.set(column, value);
        }
    }
    record.has_expanded_paths = true;
}

/// Splits the output of `scontrol --oneliner` before each word that looks like a key, such as `StdIn=`.
fn split_one_line(line: &str) -> Vec<&str> {
    let starts_with_key = |text: &str| {
        let after_key = text.trim_start_matches(|character: char| character.is_ascii_alphabetic());
        text.starts_with(|first: char| first.is_ascii_uppercase()) && after_key.starts_with('=')
    };
    let mut entries = Vec::new();
    let mut start = 0;
    for (space, _) in line.match_indices(' ').filter(|(space, _)| starts_with_key(&line[space + 1..])) {
        entries.push(&line[start..space]);
        start = space;
    }
    entries.push(&line[start..]);
    entries
}

/// Starts a new share or adds a value to the last share. Returns false if the key does not belong to a share.
fn add_to_shares(shares: &mut Vec<HostAllocation>, key: &str, value: &str) -> bool {
    if key == "Nodes" {
        shares.push(HostAllocation { hosts: value.into(), ..HostAllocation::default() });
        return true;
    }
    let Some(share) = shares.last_mut() else { return false };
    match key {
        "CPU_IDs" => share.cpus = hostlist::numbers(value, 1 << 16).ok().map(|ids| ids.len() as u32),
        "Mem" => share.memory_bytes = values::parse_bytes(value, values::MIB).filter(|bytes| *bytes > 0),
        "GRES" | "GRES_IDX" => share.gpus = values::gpu_indexes(value),
        _ => return false,
    }
    true
}

fn build_record(name: &str, fields: &HashMap<&str, &str>) -> Record {
    let field = |key: &str| fields.get(key).copied();
    let user_name = field("UserId").and_then(|name_and_uid| name_and_uid.split('(').next());
    let mut record = Record::new(Tool::Controller);
    record.set(Column::JobId, compound_id(fields).as_deref().or(field("JobId")).unwrap_or_default());
    record.set(Column::Name, name);
    record.set(Column::User, user_name.unwrap_or_default());
    if fields.contains_key("MinMemoryCPU") {
        record.set(Column::MemoryPer, "cpu");
    } else if fields.contains_key("MinMemoryNode") {
        record.set(Column::MemoryPer, "node");
    }
    for (column, key) in COLUMN_KEYS {
        if let Some(value) = field(key) {
            record.set(column, value);
        }
    }
    record
}

/// Returns the id of an array's tasks or of a heterogeneous job's component, as `squeue` writes it.
fn compound_id(fields: &HashMap<&str, &str>) -> Option<String> {
    if let Some(array_id) = fields.get("ArrayJobId")
        && let Some(indexes) = fields.get("ArrayTaskId")
        && *indexes != NO_VAL
    {
        let is_single_task = indexes.parse::<u32>().is_ok();
        return Some(if is_single_task { format!("{array_id}_{indexes}") } else { format!("{array_id}_[{indexes}]") });
    }
    Some(format!("{}+{}", fields.get("HetJobId")?, fields.get("HetJobOffset")?))
}
