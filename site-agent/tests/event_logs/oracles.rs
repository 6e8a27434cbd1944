//! Compares the attempts with what HTCondor's own readers find in the same logs.

use std::path::PathBuf;
use std::process::Command;

use gridscope_schema::attempt::{Attempt, State};

use crate::support::{Store, recording};

/// Prints each execution that did not fail to start, each exit and each hold.
const LIST_EVENTS: &str = r#"
import sys, htcondor2 as htcondor
lines = []
for event in htcondor.JobEventLog(sys.argv[1]).events(0):
    job, kind = f"{event.cluster}.{event.proc}", int(event.type)
    if kind == 1:
        lines.append(f"{job} started {event.timestamp}")
    elif kind == 5 or (kind == 4 and event.get("TerminatedAndRequeued")):
        lines.append(f"{job} exited {event.timestamp} {event.get('ReturnValue', event.get('TerminatedBySignal'))}")
    elif kind == 12:
        if event["HoldReasonCode"] == 6:
            lines.pop()
        lines.append(f"{job} held {event.timestamp} {event['HoldReasonCode']} {event['HoldReasonSubCode']}")
print("\n".join(lines))
"#;

fn logs() -> Vec<PathBuf> {
    let own_logs = std::fs::read_dir(recording("jobs")).unwrap().map(|entry| entry.unwrap().path());
    own_logs.chain([recording("made-up/ospool.log")]).collect()
}

/// Runs one of HTCondor's clients, and returns its lines in sorted order.
fn run_client(program: &str, arguments: &[&str]) -> Vec<String> {
    let path = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>();
    let folder = path.iter().find(|folder| folder.join("condor_history").exists()).expect("no condor_history");
    let mut command = Command::new(folder.join("condor_history").canonicalize().unwrap().with_file_name(program));
    let output = command.args(arguments).env("CONDOR_CONFIG", "ONLY_ENV").env("TZ", "UTC").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    sorted(text.lines().filter(|line| !line.is_empty()).map(Into::into).collect())
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

fn events_of(attempt: &Attempt) -> Vec<String> {
    let job = &attempt.scheduler_id;
    let mut lines = Vec::from_iter(attempt.started.map(|time| format!("{job} started {time}")));
    lines.extend(
        attempt.exit_code.or(attempt.signal).map(|exit| format!("{job} exited {} {exit}", attempt.ended.unwrap())),
    );
    for hold in &attempt.holds {
        lines.push(format!("{job} held {} {} {}", hold.since.unwrap(), hold.cause.code.unwrap(), hold.cause.subcode));
    }
    lines
}

#[test]
#[ignore = "needs HTCondor's Python bindings: run tests/run --all"]
fn every_start_exit_and_hold_is_as_job_event_log_reads_it() {
    for log in logs() {
        let theirs = run_client("python", &["-c", LIST_EVENTS, log.to_str().unwrap()]);
        let ours = sorted(Store::of(std::slice::from_ref(&log)).attempts().iter().flat_map(events_of).collect());
        assert_eq!(ours, theirs, "{}", log.display());
    }
}

#[test]
#[ignore = "needs condor_history: run tests/run --all"]
fn every_completed_job_is_as_condor_history_reads_it() {
    for log in logs() {
        let arguments =
            ["-userlog", log.to_str().unwrap(), "-af", "ClusterId", "ProcId", "JobStatus", "CompletionDate"];
        let mut theirs = run_client("condor_history", &arguments);
        theirs.retain(|line| line.split(' ').nth(2) == Some("4"));
        let mut attempts = Store::of(std::slice::from_ref(&log)).attempts();
        attempts.retain(|attempt| attempt.is_last && matches!(attempt.state, State::Succeeded | State::Failed));
        let describe =
            |attempt: &Attempt| format!("{} 4 {}", attempt.scheduler_id.replace('.', " "), attempt.ended.unwrap());
        assert_eq!(sorted(attempts.iter().map(describe).collect()), theirs, "{}", log.display());
    }
}
