//! Writes the remedies of a diagnosis as a POSIX shell script.
//!
//! Only commands that can be run as they are become commands. All else is a comment.

use std::collections::HashSet;

use gridscope_runtime::format::counted;
use gridscope_runtime::text::for_terminal;

use crate::cause::{Cause, RemedyKind};

pub(crate) const HTCONDOR_FUNCTION: &str = "condor_resubmit";
pub(crate) const SLURM_FUNCTION: &str = "slurm_resubmit";
/// The name and the definition of each function that a remedy can call.
const FUNCTIONS: [(&str, &str); 2] = [
    (HTCONDOR_FUNCTION, include_str!("../scripts/htcondor.sh")),
    (SLURM_FUNCTION, include_str!("../scripts/slurm.sh")),
];
const HEADER: &str = "#!/bin/sh\n\
    # Written by `gridscope why --script`. Read it, and then run it on the submit host as the jobs' owner.\n\
    # A command in a comment helps only after you have done what the text above it says.\n";

/// Returns text as a comment of one line.
fn comment(text: &str) -> String {
    format!("# {}\n", for_terminal(text))
}

/// Returns the script. It goes on after a command has failed, and then exits with 1.
pub fn script(causes: &[Cause]) -> String {
    let mut body = String::new();
    let mut written_commands = HashSet::new();
    let mut has_commands = false;
    for cause in causes.iter().filter(|cause| cause.current_jobs > 0) {
        body += &format!("\n{}", comment(&format!("{}: {}", counted(cause.current_jobs, "job"), cause.title())));
        body += &comment(&cause.example.advice);
        for remedy in &cause.remedies {
            body += &comment(&remedy.text);
            for line in remedy.script_commands.as_ref().unwrap_or(&remedy.lines) {
                // Several causes can have the same command, such as the one that submits a DAG again.
                if remedy.kind == RemedyKind::Commands && written_commands.insert(line) {
                    body += &format!("{line} || failed=1\n");
                    has_commands = true;
                } else {
                    body += &comment(&format!("  {line}"));
                }
            }
        }
    }

    let mut script = HEADER.to_owned();
    let calls =
        causes.iter().flat_map(|cause| &cause.remedies).filter_map(|remedy| remedy.script_commands.as_ref()).flatten();
    for (name, definition) in FUNCTIONS {
        if calls.clone().any(|call| call.starts_with(name)) {
            script += &format!("\n{definition}");
        }
    }
    if has_commands {
        format!("{script}\nfailed=0\n{body}\nexit $failed\n")
    } else {
        format!("{script}\necho 'This script runs only the commands that you have uncommented.' >&2\n{body}")
    }
}
