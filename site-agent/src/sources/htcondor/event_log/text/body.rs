//! Reads the title and the lines of one event in the text format.
//!
//! Lines are recognised by their wording and not by their position, as each release of HTCondor has added some.

use classad::Ad;
use gridscope_schema::facts::{Exit, StopCause};

use super::table;
use crate::sources::htcondor::attributes::Attributes;
use crate::sources::htcondor::event_log::event::{
    Body, RemoteError, RunEnd, Slot, Submit, TransferStep, event_type, scaled, stop_code, to_name, to_reason,
};
use crate::sources::htcondor::event_log::job_attributes::{JobAttributes, SiteChooser};
use crate::sources::htcondor::event_log::scan::{self, Scanner, after, integer_after, lines};
use crate::sources::htcondor::facts::site::host_name;

const NODE_LABEL: &[u8] = b"DAG Node:";
const NO_EXIT: &str = "the event does not say how the program ended, or is mixed with another event";

pub struct ParsedBody {
    pub body: Body,
    /// What is wrong with the event. `body` then has what could be read.
    pub problem: Option<&'static str>,
}

/// Reads an event's text, which is its title and its lines, each with a line feed.
pub fn parse(event_type: u16, text: &[u8]) -> ParsedBody {
    let title = lines(text).next().unwrap_or_default();
    let details = after(text, "\n").unwrap_or_default();
    let first_detail = lines(details).next().unwrap_or_default();
    let body = match event_type {
        event_type::SUBMIT => Body::Submit(submit(title, details).into()),
        event_type::CLUSTER_SUBMIT => Body::ClusterSubmit,
        event_type::EXECUTE => Body::Execute(slot(title, details).into()),
        event_type::NODE_EXECUTE => Body::NodeExecute,
        event_type::EXECUTABLE_ERROR => executable_error(after(title, ")").unwrap_or(title)),
        event_type::CHECKPOINTED => Body::Checkpointed,
        event_type::EVICTED => Body::Evicted(run_end(title, details).into()),
        event_type::TERMINATED => Body::Terminated(run_end(title, details).into()),
        event_type::IMAGE_SIZE => image_size(details),
        event_type::SHADOW_EXCEPTION => {
            let is_byte_count = |line: &&[u8]| line.ends_with(b"Sent By Job") || line.ends_with(b"Received By Job");
            Body::ShadowException { reason: joined_reason(lines(details).filter(|line| !is_byte_count(line))) }
        }
        event_type::ABORTED if first_detail.starts_with(b"Job terminated") => Body::Aborted { reason: None },
        event_type::ABORTED => Body::Aborted { reason: to_reason(first_detail) },
        event_type::SUSPENDED => Body::Suspended,
        event_type::UNSUSPENDED => Body::Unsuspended,
        event_type::HELD => Body::Held(coded_cause(details).into()),
        event_type::RELEASED => Body::Released,
        event_type::POST_SCRIPT => match only_exit(details) {
            Some(exit) => Body::PostScript { node: lines(details).find_map(node_in_note), exit },
            None => return ParsedBody { body: Body::Other, problem: Some(NO_EXIT) },
        },
        event_type::REMOTE_ERROR if title.starts_with(b"Error") => {
            let slot_name = after(title, " on ").and_then(|slot| to_name(slot.strip_suffix(b":").unwrap_or(slot)));
            Body::RemoteError(RemoteError { slot_name, cause: coded_cause(details) }.into())
        }
        event_type::RECONNECT_FAILED => Body::ReconnectFailed { reason: to_reason(first_detail) },
        event_type::JOB_AD => {
            let trigger = integer_after(details, "TriggerEventTypeNumber =");
            Body::JobAd(JobAttributes::read(lines(details).filter_map(attribute), trigger, unquote).into())
        }
        event_type::FILE_TRANSFER => transfer(title, details),
        event_type::DATAFLOW_SKIPPED => Body::Skipped,
        _ => Body::Other,
    };
    let lacks_exit = matches!(&body, Body::Terminated(end) if end.exit.is_none());
    ParsedBody { body, problem: lacks_exit.then_some(NO_EXIT) }
}

/// Returns the host in a daemon's address, such as `<192.0.2.7:9618?alias=wn7>`.
pub fn host_in_address(address: &[u8]) -> Option<String> {
    // An address lists all of its daemon's routes, and can be longer than a name may be.
    let address = std::str::from_utf8(address.trim_ascii()).ok().filter(|address| address.starts_with('<'))?;
    to_name(host_name(address).as_bytes())
}

/// Whether an execute event's address is the schedd's, or that of a starter of the local universe. A job in a slot has
/// its startd's address.
pub fn is_schedd_address(address: &[u8]) -> bool {
    after(address, "sock=schedd").is_some() || after(address, "sock=starter").is_some()
}

/// Reads the note `DAG Node: NAME`.
pub fn node_in_note(note: &[u8]) -> Option<String> {
    to_name(note.trim_ascii_start().strip_prefix(NODE_LABEL)?)
}

pub fn executable_error(reason: &[u8]) -> Body {
    let code = Some(stop_code::FAILED_TO_CREATE_PROCESS);
    let cause = StopCause { code, reason: to_reason(reason), ..StopCause::default() };
    Body::RemoteError(RemoteError { slot_name: None, cause }.into())
}

/// Reads `Usr 0 01:00:00, Sys 0 00:00:05`, and returns the sum in seconds.
pub fn cpu_seconds(usage: &[u8]) -> Option<i64> {
    let seconds_after = |marker: &str| {
        let mut scanner = Scanner(after(usage, marker)?);
        let days = scanner.unsigned_before(b' ')?;
        let hours = days.checked_mul(24)?.checked_add(scanner.unsigned_before(b':')?)?;
        let minutes = hours.checked_mul(60)?.checked_add(scanner.unsigned_before(b':')?)?;
        minutes.checked_mul(60)?.checked_add(scanner.unsigned()?)
    };
    seconds_after("Usr ")?.checked_add(seconds_after("Sys ")?)
}

fn submit(title: &[u8], details: &[u8]) -> Submit {
    let host = after(title, "host:").and_then(host_in_address).unwrap_or_default();
    let mut submit = Submit { host, node: lines(details).find_map(node_in_note), batch_name: None };
    // Recent versions write the notes as an ad.
    if let Some(notes) = lines(details).next().filter(|line| line.starts_with(b"["))
        && let Ok(ad) = Ad::parse(notes)
    {
        let notes = Attributes::new(&ad);
        submit.node = notes.text("DAGNodeName").or(submit.node);
        submit.batch_name = notes.text("JobBatchName");
    }
    submit
}

/// Splits `Name = value`.
fn attribute(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = memchr::memchr(b'=', line)?;
    Some((line[..equals].trim_ascii(), line[equals + 1..].trim_ascii()))
}

/// Returns the text of a value that is a string.
fn unquote(value: &[u8]) -> Option<String> {
    let text = to_name(value.strip_prefix(b"\"")?.strip_suffix(b"\"")?)?;
    Some(text.replace("\\\"", "\""))
}

fn slot(title: &[u8], details: &[u8]) -> Slot {
    let address = after(title, "host:").unwrap_or_default();
    let mut slot = Slot { host: host_in_address(address), is_schedd: is_schedd_address(address), ..Slot::default() };
    let mut sites = SiteChooser::default();
    for line in lines(details) {
        if let Some(name) = line.strip_prefix(b"SlotName:") {
            slot.name = to_name(name);
        } else if let Some((name, value)) = attribute(line) {
            if name.eq_ignore_ascii_case(b"Cpus") {
                slot.cpus = scan::parse(value);
            } else if name.eq_ignore_ascii_case(b"GPUs") {
                slot.gpus = scan::parse(value);
            } else if name.eq_ignore_ascii_case(b"Memory") {
                slot.memory_megabytes = scan::parse(value);
            } else {
                sites.offer(name, || unquote(value));
            }
        }
    }
    slot.site = sites.finish();
    slot
}

fn exit_in_line(line: &[u8]) -> Option<Exit> {
    if line.starts_with(b"(1) Normal termination") {
        integer_after(line, "return value").map(Exit::Code)
    } else if line.starts_with(b"(0) Abnormal termination") {
        integer_after(line, "signal").map(Exit::Signal)
    } else {
        None
    }
}

/// Returns the exit that the lines state. Two different exits mean that two events are mixed, and neither is returned.
fn only_exit(details: &[u8]) -> Option<Exit> {
    let mut exits = lines(details).filter_map(exit_in_line);
    let first = exits.next()?;
    exits.all(|exit| exit == first).then_some(first)
}

fn run_end(title: &[u8], details: &[u8]) -> RunEnd {
    let mut end = RunEnd { exit: only_exit(details), ..RunEnd::default() };
    end.cause.code = integer_after(title, "Code");
    end.cause.subcode = integer_after(title, "Subcode").unwrap_or(0);
    let mut remaining = lines(details);
    while let Some(line) = remaining.next() {
        let is_flag = line.starts_with(b"(0) ") || line.starts_with(b"(1) ");
        if line.starts_with(table::TITLE) {
            end.resources = table::read(line, &mut remaining);
        } else if is_flag {
            end.was_checkpointed |= line.starts_with(b"(1) Job was checkpointed");
        } else if line.ends_with(b"Run Remote Usage") {
            end.cpu_seconds = cpu_seconds(line);
        } else if !line.starts_with(b"Usr ") && !line.ends_with(b" By Job") && end.cause.reason.is_none() {
            end.cause.reason = to_reason(line.strip_prefix(b"Reason:").unwrap_or(line));
        }
    }
    end
}

fn image_size(details: &[u8]) -> Body {
    let amount = |label: &[u8], unit_bytes| {
        let line = lines(details).find(|line| line.ends_with(label))?;
        scaled(scan::parse(Scanner(line).word()), unit_bytes)
    };
    let memory_bytes =
        amount(b"MemoryUsage of job (MB)", 1 << 20).or_else(|| amount(b"ResidentSetSize of job (KB)", 1 << 10));
    Body::ImageSize { memory_bytes }
}

fn joined_reason<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Option<String> {
    to_reason(&lines.collect::<Vec<_>>().join(&b' '))
}

/// Reads a reason of any number of lines, and the line `Code 13 Subcode 2` after the reason. Old versions lack that
/// line.
fn coded_cause(details: &[u8]) -> StopCause {
    let is_code_line = |line: &&[u8]| line.starts_with(b"Code ") && integer_after(line, " Subcode").is_some();
    let code_line = lines(details).filter(is_code_line).last().unwrap_or_default();
    StopCause {
        code: integer_after(code_line, "Code"),
        subcode: integer_after(code_line, "Subcode").unwrap_or(0),
        reason: joined_reason(lines(details).filter(|line| !is_code_line(line) && *line != b"Reason unspecified")),
        keyword: None,
    }
}

fn transfer(title: &[u8], details: &[u8]) -> Body {
    let step = match title {
        b"Entered queue to transfer input files" => TransferStep::InputQueued,
        b"Started transferring input files" => TransferStep::InputStarted,
        b"Finished transferring input files" => TransferStep::InputFinished,
        b"Entered queue to transfer output files" => TransferStep::OutputQueued,
        b"Started transferring output files" => TransferStep::OutputStarted,
        b"Finished transferring output files" => TransferStep::OutputFinished,
        _ => return Body::Other,
    };
    let host = lines(details).find_map(|line| host_in_address(line.strip_prefix(b"Transferring to host:")?));
    Body::Transfer { step, host }
}
