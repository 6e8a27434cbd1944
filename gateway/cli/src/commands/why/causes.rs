//! Renders causes, verdicts and advice, for `gridscope why`, `status` and `job`.

use std::cmp::Reverse;

use gridscope_runtime::format::counted;
use gridscope_schema::catalogue;
use serde_json::Value;

use crate::commands::findings::describe_waste;
use crate::commands::incidents;
use crate::job_errors::JobErrors;
use crate::output::{Column, cell, table, wrapped};
use crate::queries::explain_task::{Blame, Cause, CauseKind, Clause, Confidence};
use crate::queries::{Why, unsigned};

/// The number of a cause's jobs that are named.
pub const MAX_NAMED_JOBS: usize = 10;
const MAX_NAMED_SITES: usize = 6;
const MAX_NAMED_CULPRITS: usize = 4;

/// Whether a cause is shown for a whole task or for a single job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Task,
    Job,
}

/// Adds to the JSON of a `Why` what only this process knows: the texts of the errors that it has read, and, if the command
/// `is_why`, the command line that prints the script.
pub fn complete(why: &mut Value, errors: &JobErrors, is_why: bool) {
    errors.fill_in(why);
    let Some(command) = own_command_line().filter(|_| is_why) else { return };
    for cause in why["causes"].as_array_mut().into_iter().flatten() {
        for remedy in cause["remedies"].as_array_mut().into_iter().flatten() {
            let rest = remedy["lines"][0]
                .as_str()
                .and_then(|line| line.split_once(" --script"))
                .map(|(_, rest)| rest.to_owned());
            if remedy["scripted"] == true
                && let Some(rest) = rest
            {
                remedy["lines"][0] = format!("{command} --script{rest}").into();
            }
        }
    }
}

/// Returns this command as it would be typed, without its `--format`.
fn own_command_line() -> Option<String> {
    let mut words = vec!["gridscope".to_owned()];
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        let argument = argument.into_string().ok()?;
        if argument == "--format" {
            arguments.next();
        } else if !argument.starts_with("--format=") {
            words.push(argument);
        }
    }
    shlex::try_join(words.iter().map(String::as_str)).ok()
}

/// Renders one line on who is at fault, and the incidents that the causes are part of. The line is left out if an error is
/// known, as the error is then the first thing to read.
pub fn render_verdicts(why: &Why) -> String {
    let mut out = String::new();
    let culprits = attempts_by_culprit(&why.causes);
    if !culprits.is_empty() && why.causes.iter().all(|cause| cause.error.is_none()) {
        let mut parts = Vec::new();
        for (culprit, attempts) in culprits.iter().take(MAX_NAMED_CULPRITS) {
            parts.push(format!("{culprit}, for {}", counted(*attempts, "attempt")));
        }
        if culprits.len() > MAX_NAMED_CULPRITS {
            parts.push(format!("and {} more", culprits.len() - MAX_NAMED_CULPRITS));
        }
        out += &wrapped("At fault: ", &format!("{}.", parts.join("; ")));
    }
    for incident in &why.incidents {
        out += &format!("It is not just you. {}", incidents::render(incident));
    }
    out
}

/// Adds up the attempts of the causes that have a verdict, by culprit. The culprit with the most attempts comes first.
fn attempts_by_culprit(causes: &[Cause]) -> Vec<(String, u64)> {
    let mut totals: Vec<(String, u64)> = Vec::new();
    for cause in causes.iter().filter(|cause| cause.evidence.is_some()) {
        let name = culprit(cause);
        let attempts = unsigned(cause.attempts);
        match totals.iter_mut().find(|(known_name, _)| *known_name == name) {
            Some((_, total)) => *total += attempts,
            None => totals.push((name, attempts)),
        }
    }
    totals.sort_by_key(|(_, attempts)| Reverse(*attempts));
    totals
}

/// Returns who is at fault, such as `the site T2_X` or `likely the input`.
fn culprit(cause: &Cause) -> String {
    let name = match (&cause.blame, &cause.site, &cause.host) {
        (Blame::Site, Some(site), _) => format!("the site {}", cell::safe(site)),
        (Blame::Node, _, Some(host)) => format!("the machine {}", cell::safe(host)),
        (blame, ..) => gridscope_insight::describe_blame(catalogue_blame(blame)).into(),
    };
    if cause.confidence == Some(Confidence::Likely) { format!("likely {name}") } else { name }
}

fn catalogue_blame(blame: &Blame) -> catalogue::Blame {
    match blame {
        Blame::Code => catalogue::Blame::Code,
        Blame::Input => catalogue::Blame::Input,
        Blame::Request => catalogue::Blame::Request,
        Blame::Site => catalogue::Blame::Site,
        Blame::Node => catalogue::Blame::Node,
        Blame::Scheduler => catalogue::Blame::Scheduler,
        Blame::Unknown | Blame::Other(_) => catalogue::Blame::Unknown,
    }
}

/// Renders a cause's advice, with the lines for the submit file, if the cause is about what the task requests or wastes.
pub fn render_request_advice(cause: &Cause) -> String {
    let is_about_request = cause.blame == Blame::Request && cause.evidence.is_some() && cause.current_jobs > 0;
    if cause.kind == CauseKind::Usage {
        return render_cause(cause, Subject::Task);
    }
    let mut out = String::new();
    if is_about_request {
        out += &wrapped("Advice: ", &cause.advice);
        for line in cause.remedies.iter().take(1).filter(|remedy| !remedy.scripted).flat_map(|remedy| &remedy.lines) {
            out += &format!("{:10}{}\n", "", cell::safe(line));
        }
    }
    out
}

/// Renders the first line of a cause: its error if that is known, and otherwise what happened and what that means.
pub fn render_headline(cause: &Cause, subject: Subject) -> String {
    let Some(line) = &cause.error else {
        return wrapped(&outcome_prefix(cause), &cell::text(&cause.meaning));
    };
    let mut error = gridscope_insight::describe_error(line, cause.error_location.as_deref());
    match (&cause.blame, &cause.host, &cause.site) {
        (Blame::Node, Some(host), _) if cause.jobs > 1 => error += &format!(", all on {host}"),
        (Blame::Site, _, Some(site)) if cause.jobs > 1 => error += &format!(", all at {site}"),
        _ => {}
    }
    let prefix = if subject == Subject::Task { counted(unsigned(cause.jobs), "job") } else { "Error".into() };
    // The line is not wrapped, so that it can be copied and searched for.
    format!("{prefix}: {}\n", cell::safe(&error))
}

fn outcome_prefix(cause: &Cause) -> String {
    match cause.kind {
        CauseKind::Failure => failure_prefix(cause),
        CauseKind::Hold => {
            let held = if cause.current_jobs != 0 { "Held" } else { "Was held" };
            let code = cause.code.map(|_| format!(" (code {})", cell::hold_code(cause.code, cause.subcode)));
            format!("{held}{}: ", code.unwrap_or_default())
        }
        CauseKind::Removal if cause.reason.is_some() || cause.fault => "Removed: ".into(),
        CauseKind::Eviction => "Evicted: ".into(),
        CauseKind::Waiting => "Waiting: ".into(),
        CauseKind::Usage => "Usage: ".into(),
        CauseKind::Removal | CauseKind::Manager | CauseKind::Other(_) => String::new(),
    }
}

fn failure_prefix(cause: &Cause) -> String {
    match (cause.signal, cause.code, cause.alternative_code) {
        (Some(signal), ..) => format!("Signal {signal}: "),
        (None, code, Some(alternative)) => format!("Exit code {} or {alternative}: ", cell::text(&code)),
        (None, Some(code), None) => format!("Exit code {code}: "),
        (None, None, None) => "Failed: ".into(),
    }
}

/// Renders a cause in full.
pub fn render_cause(cause: &Cause, subject: Subject) -> String {
    let mut out = render_headline(cause, subject);
    let mut previous_label = "";
    for (label, text) in labelled_lines(cause, subject) {
        let shown_label = if label == previous_label { "" } else { label };
        out += &wrapped(&format!("  {shown_label:<11}"), &text);
        previous_label = label;
    }
    for remedy in &cause.remedies {
        out += &wrapped(&format!("{:13}", ""), &cell::text(&remedy.text));
        for line in &remedy.lines {
            out += &format!("{:15}{}\n", "", cell::text(line));
        }
    }
    // The pool has slots, but none meets all requirements.
    if cause.fault
        && let Some(matching) = &cause.matching
        && matching.suitable == 0
        && matching.slots != 0
    {
        let columns = [
            Column::number("    SLOTS", |clause: &Clause| cell::count(clause.slots)),
            Column::text("REQUIREMENT", |clause: &Clause| cell::text(&clause.text)),
        ];
        out += &table(&columns, &matching.clauses);
    }
    out
}

/// Returns the label and the text of each line below the headline.
fn labelled_lines(cause: &Cause, subject: Subject) -> Vec<(&'static str, String)> {
    let is_hold = cause.kind == CauseKind::Hold;
    let is_manager = cause.kind == CauseKind::Manager;
    let is_over = cause.current_jobs == 0;

    let is_usage = cause.kind == CauseKind::Usage;
    let mut lines = Vec::new();
    if cause.error.is_some() {
        lines.push(("Cause", format!("{}{}", outcome_prefix(cause), cell::text(&cause.meaning))));
    }
    if let Some(variation) = &cause.error_variation {
        lines.push(("Varies", cell::text(variation)));
    }
    if cause.fault {
        lines.push(("Blame", culprit(cause)));
    }
    if let Some(evidence) = &cause.evidence {
        lines.push(("Evidence", cell::text(evidence)));
    }
    if subject == Subject::Task && !is_manager {
        lines.push(("Jobs", describe_jobs(cause)));
    } else if cause.attempts > 1 || (is_over && !is_hold) {
        lines.push(("Attempts", format!("{}{}", cause.attempts, if is_over { ", earlier" } else { "" })));
    }
    if let Some(location) = describe_location(cause).filter(|_| !is_usage) {
        lines.push(("Where", location));
    }
    if let Some(latest) = cause.latest.filter(|_| !is_usage) {
        lines.push((if cause.kind == CauseKind::Waiting { "Since" } else { "When" }, cell::time(latest)));
    }
    if let Some(reason) = &cause.reason {
        lines.push(("Scheduler", cell::text(reason)));
    }
    for detail in &cause.details {
        lines.push(("Detail", cell::text(detail)));
    }
    if let Some(waste) = describe_waste(cause.wasted_core_hours.unwrap_or(0.0), cause.wasted_gpu_hours.unwrap_or(0.0)) {
        lines.push(("Wasted", format!("{waste}, in {}", if is_usage { "idle resources" } else { "lost runs" })));
    }
    if let Some(file) = &cause.error_file {
        lines.push(("File", cell::text(file)));
    } else if cause.fault && cause.matching.is_none() && !is_manager && !is_usage {
        for log in &cause.logs {
            lines.push(("Log", format!("{} ({})", cell::text(&log.location), cell::text(&log.kind))));
        }
    }
    let is_advice_needed = !is_over || (cause.fault && !is_hold) || !cause.remedies.is_empty();
    if is_advice_needed && !cause.advice.is_empty() {
        lines.push(("To do", cell::text(&cause.advice)));
    }
    lines
}

/// Returns text such as `5 attempts of 3 jobs (1, 4, 7); 2 got past it`.
fn describe_jobs(cause: &Cause) -> String {
    let job_count = unsigned(cause.jobs);
    let mut names: Vec<String> =
        cause.examples.iter().take(MAX_NAMED_JOBS).map(|example| cell::text(&example.job)).collect();
    if job_count > names.len() as u64 {
        names.push("...".into());
    }
    let jobs = if job_count == 1 {
        format!("job {}", names.concat())
    } else {
        format!("{} ({})", counted(job_count, "job"), names.join(", "))
    };
    let recovered = match unsigned(cause.current_jobs) {
        0 if job_count == 1 => ", which got past it".into(),
        0 => "; all got past it".into(),
        current_jobs if current_jobs < job_count => format!("; {} got past it", job_count - current_jobs),
        _ => String::new(),
    };
    format!("{} of {jobs}{recovered}", counted(unsigned(cause.attempts), "attempt"))
}

/// Returns the cause's machine and site. A cause at several sites lists them with their numbers of attempts.
fn describe_location(cause: &Cause) -> Option<String> {
    let mut parts = Vec::new();
    if let Some(host) = &cause.host {
        parts.push(cell::text(host));
    }
    if let Some(site) = &cause.site {
        parts.push(cell::text(site));
    } else if !cause.sites.is_empty() {
        let named_sites = cause.sites.iter().take(MAX_NAMED_SITES);
        let sites: Vec<_> =
            named_sites.map(|count| format!("{} ({})", cell::text(&count.site), count.attempts)).collect();
        parts.push(sites.join(", "));
    }
    (!parts.is_empty()).then(|| parts.join(" at "))
}
