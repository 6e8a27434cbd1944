//! Reads logs in the XML and JSON formats, in which each event is an ad.

use std::io;
use std::io::Read;

use classad::{Ad, Expr, Next, Reader, Value};
use gridscope_schema::facts::{Exit, StopCause};

use super::FileEvents;
use super::event::{
    Body, JobId, RemoteError, ResourceRow, ResourceTable, RunEnd, Slot, Submit, TransferStep, event_type,
};
use super::job_attributes::{JobAttributes, SiteChooser};
use super::scan::{Scanner, after};
use super::text::body::{cpu_seconds, executable_error, host_in_address, is_schedd_address, node_in_note};
use super::time::WrittenTime;
use crate::sources::htcondor::attributes::{Attributes, RawText};
use crate::sources::htcondor::facts::site::SLOT_SITE_ATTRIBUTES;

/// Whether a file that begins with `start` is a log in the XML or JSON format.
pub fn is_ad_log(start: &[u8]) -> bool {
    matches!(start.trim_ascii_start().first(), Some(b'<' | b'{' | b'['))
        && after(start, "\"EventTypeNumber\"").is_some()
        && after(start, "\"EventTime\"").is_some()
}

/// Reads all events into `events`. After an error, `events` has those that came before the error.
pub fn read(source: impl Read, events: &mut FileEvents) -> io::Result<()> {
    let mut reader = Reader::new(source);
    let mut ad = Ad::default();
    loop {
        match reader.read(&mut ad)? {
            Next::Ad => {
                if let Err(problem) = add_event(&Attributes::new(&ad), events) {
                    events.report(reader.ad_line(), problem);
                }
            }
            Next::Damaged(damage) => events.report(damage.line, damage.problem),
            Next::End => return Ok(()),
        }
    }
}

fn add_event(ad: &Attributes, events: &mut FileEvents) -> Result<(), &'static str> {
    let event_type = ad.int("EventTypeNumber").and_then(|number| number.try_into().ok());
    let event_type = event_type.ok_or("the event has no EventTypeNumber")?;
    let time = ad.raw_text("EventTime").and_then(|text| WrittenTime::scan(&mut Scanner(text.bytes())));
    let time = time.ok_or("the event has no valid EventTime")?;
    // HTCondor leaves out a negative number.
    let job = JobId { cluster: ad.int("Cluster").unwrap_or(-1), proc: ad.int("Proc").unwrap_or(-1) };
    events.add(job, time, body(event_type, ad).unwrap_or(Body::Other), true);
    Ok(())
}

fn body(event_type: u16, ad: &Attributes) -> Option<Body> {
    Some(match event_type {
        event_type::SUBMIT => Body::Submit(submit(ad).into()),
        event_type::CLUSTER_SUBMIT => Body::ClusterSubmit,
        event_type::EXECUTE => Body::Execute(slot(ad).into()),
        event_type::NODE_EXECUTE => Body::NodeExecute,
        event_type::EXECUTABLE_ERROR => executable_error(b""),
        event_type::CHECKPOINTED => Body::Checkpointed,
        event_type::EVICTED => Body::Evicted(run_end(ad, ad.is_true("TerminatedAndRequeued")).into()),
        event_type::TERMINATED => Body::Terminated(run_end(ad, true).into()),
        event_type::IMAGE_SIZE => {
            let memory_bytes = ad.amount("MemoryUsage", 1 << 20).or_else(|| ad.amount("ResidentSetSize", 1 << 10));
            Body::ImageSize { memory_bytes }
        }
        event_type::SHADOW_EXCEPTION => Body::ShadowException { reason: ad.reason("Message") },
        event_type::ABORTED => Body::Aborted { reason: ad.reason("Reason") },
        event_type::SUSPENDED => Body::Suspended,
        event_type::UNSUSPENDED => Body::Unsuspended,
        event_type::HELD => Body::Held(cause(ad, "HoldReason", "HoldReason").into()),
        event_type::RELEASED => Body::Released,
        event_type::POST_SCRIPT => Body::PostScript { node: ad.text("DAGNodeName"), exit: exit(ad)? },
        event_type::REMOTE_ERROR if !ad.has("CriticalError") || ad.is_true("CriticalError") => {
            let cause = cause(ad, "ErrorMsg", "HoldReason");
            Body::RemoteError(RemoteError { slot_name: ad.text("ExecuteHost"), cause }.into())
        }
        event_type::RECONNECT_FAILED => Body::ReconnectFailed { reason: ad.reason("Reason") },
        event_type::JOB_AD => {
            let names = ad.ad.iter().map(|(name, _)| (name, name));
            let read_text = |name| ad.text(std::str::from_utf8(name).ok()?);
            Body::JobAd(JobAttributes::read(names, ad.int("TriggerEventTypeNumber"), read_text).into())
        }
        event_type::FILE_TRANSFER => Body::Transfer { step: transfer_step(ad.int("Type")?)?, host: host(ad, "Host") },
        event_type::DATAFLOW_SKIPPED => Body::Skipped,
        _ => return None,
    })
}

fn host(ad: &Attributes, name: &str) -> Option<String> {
    host_in_address(ad.raw_text(name)?.bytes())
}

fn nested(ad: &Attributes, name: &str, inner: &str) -> Value {
    ad.evaluate(&Expr::Select(Expr::Attr(name.into()).into(), inner.into()))
}

fn nested_text(ad: &Attributes, name: &str, inner: &str) -> Option<String> {
    RawText::new(nested(ad, name, inner)).map(|text| text.to_name())
}

fn submit(ad: &Attributes) -> Submit {
    let noted_node = || node_in_note(ad.raw_text("LogNotes")?.bytes());
    Submit {
        host: host(ad, "SubmitHost").unwrap_or_default(),
        node: nested_text(ad, "StructuredNotes", "DAGNodeName").or_else(noted_node),
        batch_name: nested_text(ad, "StructuredNotes", "JobBatchName"),
    }
}

fn slot(ad: &Attributes) -> Slot {
    const PROPERTIES: &str = "ExecuteProps";
    let mut sites = SiteChooser::default();
    for name in SLOT_SITE_ATTRIBUTES {
        sites.offer(name.as_bytes(), || nested_text(ad, PROPERTIES, name));
    }
    Slot {
        host: host(ad, "ExecuteHost"),
        name: ad.text("SlotName"),
        is_schedd: ad.raw_text("ExecuteHost").is_some_and(|address| is_schedd_address(address.bytes())),
        site: sites.finish(),
        cpus: nested(ad, PROPERTIES, "Cpus").as_number(),
        gpus: nested(ad, PROPERTIES, "GPUs").as_number(),
        memory_megabytes: nested(ad, PROPERTIES, "Memory").as_number(),
    }
}

fn exit(ad: &Attributes) -> Option<Exit> {
    if ad.is_true("TerminatedNormally") {
        ad.int("ReturnValue").map(Exit::Code)
    } else {
        ad.int("TerminatedBySignal").map(Exit::Signal)
    }
}

/// Reads a reason, and the codes whose names start with `code_prefix`.
fn cause(ad: &Attributes, reason_name: &str, code_prefix: &str) -> StopCause {
    StopCause {
        code: ad.int(&format!("{code_prefix}Code")),
        subcode: ad.int(&format!("{code_prefix}SubCode")).unwrap_or(0),
        reason: ad.reason(reason_name),
        keyword: None,
    }
}

fn run_end(ad: &Attributes, has_exited: bool) -> RunEnd {
    let number = |name: &str| ad.value(name).as_number();
    let row = |resource: &str| ResourceRow {
        used: number(&format!("{resource}AverageUsage")).or_else(|| number(&format!("{resource}Usage"))),
        requested: number(&format!("Request{resource}")),
        allocated: number(resource),
    };
    let mut cause = cause(ad, "Reason", "Reason");
    cause.code = cause.code.filter(|code| *code != 0);
    RunEnd {
        exit: exit(ad).filter(|_| has_exited),
        was_checkpointed: ad.is_true("Checkpointed"),
        cause,
        cpu_seconds: ad.raw_text("RunRemoteUsage").and_then(|usage| cpu_seconds(usage.bytes())),
        resources: ResourceTable {
            cpus: row("Cpus"),
            gpus: row("GPUs"),
            memory_megabytes: row("Memory"),
            disk_kilobytes: row("Disk"),
            gpu_memory_megabytes: number("GPUsMemoryUsage"),
            execute_seconds: number("TimeExecuteUsage"),
        },
    }
}

fn transfer_step(number: i64) -> Option<TransferStep> {
    use TransferStep::*;
    let steps = [InputQueued, InputStarted, InputFinished, OutputQueued, OutputStarted, OutputFinished];
    steps.get(usize::try_from(number - 1).ok()?).copied()
}
