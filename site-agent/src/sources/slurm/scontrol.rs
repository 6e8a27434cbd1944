//! `scontrol --details show job`, the only place that says which CPUs and GPUs a job has on each node.

use std::collections::HashMap;
use std::io;
use std::io::{BufRead, Read};

use gridscope_schema::facts::Share;
use gridscope_schema::hostlist;

use super::record::{Column, Record, Tool};
use super::values;

const NO_VALUE: &str = "4294967294";
const JOB_BYTES: usize = 16 << 20;

pub fn lists_jobs(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    start.lines().take(50).any(|line| line.trim_start_matches('\u{feff}').starts_with("JobId="))
        && start.contains("JobState=")
}

/// A name may look like any other member, so it is taken out first. Comments come after all that is read.
fn parse(block: &str) -> Result<(Record, Vec<Share>), String> {
    let parts = || {
        let (head, rest) = block.split_once(" JobName=")?;
        let is_real =
            |at: &usize| rest[*at..].split_whitespace().nth(1).is_some_and(|next| next.starts_with("GroupId="));
        let (name, body) = rest.split_at(rest.match_indices(" UserId=").map(|(at, _)| at).find(is_real)?);
        let between = [" HetJobIdSet=", " SLUID="].iter().filter_map(|key| name.rfind(key)).min();
        Some((head, name[..between.unwrap_or(name.len())].trim_end(), body))
    };
    let (head, name, body) = parts().ok_or("the job lacks its JobName, UserId or GroupId")?;
    let (mut members, mut shares) = (HashMap::new(), Vec::<Share>::new());
    for (key, value) in head.split_whitespace().chain(body.split_whitespace()).filter_map(|word| word.split_once('=')) {
        match (key, shares.last_mut(), members.contains_key("MinCPUsNode")) {
            ("Nodes", _, false) => shares.push(Share { hosts: value.into(), ..Share::default() }),
            ("CPU_IDs", Some(share), false) => {
                share.cpus = hostlist::numbers(value, 1 << 16).ok().map(|ids| ids.len() as u32)
            }
            ("Mem", Some(share), false) => {
                share.memory_bytes = values::bytes(value, 1 << 20).filter(|bytes| *bytes > 0)
            }
            ("GRES" | "GRES_IDX", Some(share), false) => share.gpus = values::gpu_indexes(value),
            _ => _ = members.entry(key).or_insert(value),
        }
    }
    let get = |key| members.get(key).copied();
    let task = |task: &str| if task.parse::<u32>().is_ok() { task.to_owned() } else { format!("[{task}]") };
    let in_array = get("ArrayJobId")
        .zip(get("ArrayTaskId").filter(|task| *task != NO_VALUE))
        .map(|(array, tasks)| format!("{array}_{}", task(tasks)));
    let id = in_array.or_else(|| Some(format!("{}+{}", get("HetJobId")?, get("HetJobOffset")?)));
    let mut record = Record::new(Tool::Controller);
    record.set(Column::JobId, id.as_deref().or(get("JobId")).unwrap_or_default());
    record.set(Column::Name, name);
    record.set(Column::User, get("UserId").and_then(|user| user.split('(').next()).unwrap_or_default());
    use Column::*;
    let plain = [
        (RawId, "JobId"),
        (Account, "Account"),
        (State, "JobState"),
        (Reason, "Reason"),
        (Dependency, "Dependency"),
        (ExitCode, "ExitCode"),
        (Elapsed, "RunTime"),
        (Limit, "TimeLimit"),
        (Submit, "SubmitTime"),
        (Start, "StartTime"),
        (End, "EndTime"),
        (Partition, "Partition"),
        (NodeList, "NodeList"),
        (AllocTres, "TRES"),
        (AllocTres, "AllocTRES"),
        (ReqTres, "ReqTRES"),
        (MemPerTres, "MemPerTres"),
        (TresPerNode, "TresPerNode"),
    ];
    for (key, option) in [("MinMemoryCPU", "cpu"), ("MinMemoryNode", "node")] {
        if members.contains_key(key) {
            record.set(MemoryPer, option);
        }
    }
    plain.into_iter().for_each(|(column, key)| get(key).into_iter().for_each(|value| record.set(column, value)));
    Ok((record, shares))
}

pub struct Jobs<R> {
    source: R,
    line: u64,
    /// The first line of the next job.
    ahead: String,
}

/// A job's line, and its record and shares or what is wrong with it.
pub type Job = (u64, Result<(Record, Vec<Share>), String>);

impl<R: BufRead> Jobs<R> {
    pub fn new(source: R) -> Self {
        Jobs { source, line: 0, ahead: String::new() }
    }

    pub fn next_job(&mut self) -> io::Result<Option<Job>> {
        let (mut block, mut first) = (std::mem::take(&mut self.ahead), self.line);
        loop {
            let mut bytes = Vec::new();
            if self.source.by_ref().take(JOB_BYTES as u64).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            self.line += 1;
            let line = crate::sources::files::input::lenient_text(&bytes, JOB_BYTES).replace("\r\n", "\n");
            match (line.starts_with("JobId="), block.is_empty()) {
                (true, true) => (block, first) = (line, self.line),
                (true, false) => {
                    self.ahead = line;
                    break;
                }
                (false, false) if block.len() < JOB_BYTES => block += &line,
                (false, _) => {}
            }
        }
        Ok((!block.is_empty()).then(|| (first, parse(&block))))
    }
}
