//! Reads DAGMan's own log, `*.dagman.out`, for what a DAG's event logs lack.
//!
//! A failed PRE script leaves no event. A rescue run starts `*.nodes.log` afresh, so the earlier runs' jobs may be on
//! record only here.

use std::collections::HashMap;
use std::io;
use std::io::BufRead;

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Exit, FailedScript, Plan, ScriptStage};
use jiff::tz::TimeZone;

use super::event::{Body, Event, JobId, RunEnd, Submit, to_name};
use super::scan::{self, Scanner, after, integer_after};
use super::text::{Lines, scan_job_id};
use super::time::{self, WrittenTime};

/// Whether a file that begins with `start` is DAGMan's own log.
pub fn is_dagman_out(start: &[u8]) -> bool {
    after(start, "(CONDOR_DAGMAN) STARTING UP").is_some()
}

#[derive(Default)]
pub struct DagmanOut {
    pub jobs: Vec<NodeJob>,
    pub script_results: Vec<ScriptResult>,
    /// The last count of nodes by each DAGMan job, by the job's cluster.
    pub plans: HashMap<i64, DatedPlan>,
}

/// A node's job, with the few events that DAGMan repeats in its log.
pub struct NodeJob {
    pub id: JobId,
    pub node: String,
    /// The events, of which the first is the submit event.
    pub events: Vec<Event>,
}

/// A try of a node that a script decided, without any job.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScriptResult {
    pub node: String,
    pub time: UnixSeconds,
    /// `None` if the script made the node succeed.
    pub failure: Option<FailedScript>,
}

impl ScriptResult {
    pub fn of_post_script(node: String, time: UnixSeconds, exit: Exit) -> ScriptResult {
        let failure = (exit != Exit::Code(0)).then_some(FailedScript { stage: ScriptStage::Post, exit });
        ScriptResult { node, time, failure }
    }
}

#[derive(Clone, Copy)]
pub struct DatedPlan {
    pub time: UnixSeconds,
    pub plan: Plan,
}

/// A line that is of use.
enum Entry {
    Started { cluster: i64 },
    Event { id: JobId, node: String, body: Body },
    PreScriptFailed { node: String, exit: Exit },
    PreScriptSkipped { node: String },
    Counts(Plan),
}

/// Reads the file. `modified` is its modification time. After an error, the result has what came before the error.
pub fn read(source: impl BufRead, zone: &TimeZone, modified: UnixSeconds) -> (DagmanOut, io::Result<()>) {
    let mut lines = Lines::new(source);
    let mut parser = Parser::default();
    let result = loop {
        match lines.next_piece() {
            Ok(Some(piece)) if piece.starts_line && !piece.is_cut => _ = parser.add_line(piece.text),
            Ok(Some(_)) => {}
            other => break other.map(drop),
        }
    };
    let times = time::resolve(&parser.times, zone, modified);
    (collect(times.into_iter().zip(parser.entries)), result)
}

#[derive(Default)]
struct Parser {
    times: Vec<WrittenTime>,
    entries: Vec<Entry>,
    /// The last event, if a later line is to say how its program or script ended.
    awaiting_exit: Option<EventLine>,
    /// The table of node counts that is being read.
    table: Option<CountTable>,
}

struct EventLine {
    id: JobId,
    node: String,
    time: WrittenTime,
}

struct CountTable {
    total: u64,
    columns: Vec<Vec<u8>>,
}

impl Parser {
    fn push(&mut self, time: WrittenTime, entry: Entry) {
        self.times.push(time);
        self.entries.push(entry);
    }

    /// Returns `None` for a line that is of no use.
    fn add_line(&mut self, line: &[u8]) -> Option<()> {
        let mut scanner = Scanner(line);
        let time = WrittenTime::scan(&mut scanner)?;
        let mut text = scanner.0.trim_ascii();
        // Debug settings add fields such as `(pid:123)`.
        while text.starts_with(b"(") {
            text = after(text, ")")?.trim_ascii_start();
        }

        if let Some(rest) = text.strip_prefix(b"Event: ULOG_") {
            self.add_event(rest, time)?;
        } else if let Some(rest) = text.strip_prefix(b"** condor_scheduniv_exec.") {
            self.push(time, Entry::Started { cluster: Scanner(rest).unsigned()? });
        } else if let Some(rest) = text.strip_prefix(b"PRE Script of ") {
            let mut scanner = Scanner(rest);
            let _job_or_node = scanner.word();
            let node = to_name(scanner.word())?;
            let exit = exit_in(scanner.0).filter(|exit| *exit != Exit::Code(0))?;
            self.push(time, Entry::PreScriptFailed { node, exit });
        } else if text.starts_with(b"PRE_SKIP return value") {
            self.push(time, Entry::PreScriptSkipped { node: to_name(after(text, "with node ")?)? });
        } else if text.starts_with(b"POST Script of ") {
            let exit = exit_in(text)?;
            let EventLine { id, node, time } = self.awaiting_exit.take()?;
            self.push(time, Entry::Event { id, node, body: Body::PostScript { node: None, exit } });
        } else if text.starts_with(b"Node ") {
            let end = RunEnd { exit: Some(exit_in(after(text, " job proc (")?)?), ..RunEnd::default() };
            let EventLine { id, node, time } = self.awaiting_exit.take()?;
            self.push(time, Entry::Event { id, node, body: Body::Terminated(end.into()) });
        } else if text.starts_with(b"Of ") && text.ends_with(b" nodes total:") {
            self.table = Some(CountTable { total: integer_after(text, "Of")?.try_into().ok()?, columns: Vec::new() });
        } else {
            self.add_table_line(text, time)?;
        }
        Some(())
    }

    /// Reads `SUBMIT for HTCondor Node good (73.0.0) {12/31/26 13:19:17}`.
    fn add_event(&mut self, text: &[u8], line_time: WrittenTime) -> Option<()> {
        self.awaiting_exit = None;
        let name = Scanner(text).word();
        let mut scanner = Scanner(after(text, " Node ")?);
        let node = to_name(scanner.word())?;
        scanner.expect(b' ')?;
        let id = scan_job_id(&mut scanner)?;
        // Old versions do not repeat the event's time. Without the exact time of submission, a job cannot get its key.
        let event_time = after(scanner.0, "{").and_then(|time| WrittenTime::scan(&mut Scanner(time)));
        let time = event_time.unwrap_or(line_time);
        let body = match name {
            b"SUBMIT" if event_time.is_some() => {
                Body::Submit(Submit { node: Some(node.clone()), ..Submit::default() }.into())
            }
            b"EXECUTE" => Body::Execute(Box::default()),
            b"JOB_EVICTED" => Body::Evicted(Box::default()),
            b"JOB_ABORTED" => Body::Aborted { reason: None },
            b"JOB_TERMINATED" | b"POST_SCRIPT_TERMINATED" => {
                self.awaiting_exit = Some(EventLine { id, node, time });
                return Some(());
            }
            _ => return None,
        };
        self.push(time, Entry::Event { id, node, body });
        Some(())
    }

    /// Reads the column names, the rule or the numbers of the table that follows `Of 13 nodes total:`.
    fn add_table_line(&mut self, text: &[u8], time: WrittenTime) -> Option<()> {
        let mut table = self.table.take()?;
        let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        if text.starts_with(b"Done") {
            table.columns = words.map(<[u8]>::to_vec).collect();
            self.table = Some(table);
        } else if text.starts_with(b"===") {
            self.table = Some(table);
        } else {
            let counts: Vec<u32> = words.map(scan::parse).collect::<Option<_>>()?;
            let count = |name: &str| {
                let column = table.columns.iter().position(|column| column == name.as_bytes())?;
                counts.get(column).copied().map(u64::from)
            };
            let plan = Plan {
                total: table.total.min(u32::MAX.into()),
                waiting: Some(count("Pre")? + count("Ready")? + count("Un-Ready")?),
                futile: count("Futile").unwrap_or(0),
                failed: count("Failed"),
            };
            self.push(time, Entry::Counts(plan));
        }
        Some(())
    }
}

fn exit_in(text: &[u8]) -> Option<Exit> {
    if after(text, " completed successfully").is_some() {
        return Some(Exit::Code(0));
    }
    let signal = || integer_after(text, " with signal ").or_else(|| integer_after(text, " died on signal "));
    integer_after(text, " failed with status ").map(Exit::Code).or_else(|| signal().map(Exit::Signal))
}

fn collect(entries: impl Iterator<Item = (UnixSeconds, Entry)>) -> DagmanOut {
    let mut out = DagmanOut::default();
    let mut dagman_cluster = 0;
    let mut job_indexes: HashMap<JobId, usize> = HashMap::new();
    for (time, entry) in entries {
        match entry {
            Entry::Started { cluster } => dagman_cluster = cluster,
            Entry::Counts(plan) => _ = out.plans.insert(dagman_cluster, DatedPlan { time, plan }),
            Entry::PreScriptFailed { node, exit } => {
                let failure = Some(FailedScript { stage: ScriptStage::Pre, exit });
                out.script_results.push(ScriptResult { node, time, failure });
            }
            // DAGMan has just logged the same exit as a failure.
            Entry::PreScriptSkipped { node } => {
                if let Some(result) = out.script_results.last_mut().filter(|result| result.node == node) {
                    result.failure = None;
                }
            }
            Entry::Event { id, node, body: Body::PostScript { exit, .. } } if !id.is_real() => {
                out.script_results.push(ScriptResult::of_post_script(node, time, exit));
            }
            Entry::Event { id, node, body } if id.is_real() => {
                let event = Event { time, is_whole: true, body };
                let known_job = job_indexes.get(&id).map(|index| &mut out.jobs[*index]);
                match known_job {
                    // A DAGMan that restarts reads all events again.
                    Some(job) if job.events.first() == Some(&event) => job.events.truncate(1),
                    _ if matches!(event.body, Body::Submit(_)) => {
                        job_indexes.insert(id, out.jobs.len());
                        out.jobs.push(NodeJob { id, node, events: vec![event] });
                    }
                    Some(job) => job.events.push(event),
                    None => {}
                }
            }
            Entry::Event { .. } => {}
        }
    }
    out
}
