//! Renders causes, verdicts and advice, for `gridscope why` and `gridscope status`.

use std::cmp::Reverse;

use gridscope_runtime::format::counted;
use gridscope_schema::catalogue;

use crate::commands::incidents;
use crate::output::{Column, cell, table, wrapped};
use crate::queries::explain_task::{Blame, Cause, CauseKind, Clause, Confidence};
use crate::queries::{Advice, Why, unsigned};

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

/// Renders one line on who is at fault, and the incidents that the causes are part of.
pub fn render_verdicts(why: &Why) -> String {
    let mut out = String::new();
    let culprits = attempts_by_culprit(&why.causes);
    if !culprits.is_empty() {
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

/// Renders advice on what a task should request, with the line for the submit file if there is one.
pub fn render_advice(advice: &Advice) -> String {
    let mut text = format!("{} {}", advice.text, advice.grounds);
    if let Some(saving) = &advice.saving {
        text += &format!(" {saving}");
    }
    let mut out = wrapped("Advice: ", &text);
    if let Some(line) = &advice.line {
        out += &format!("{:10}{}\n", "", cell::safe(line));
    }
    out
}

/// Renders what happened and what that means.
pub fn render_headline(cause: &Cause) -> String {
    let prefix = match cause.kind {
        CauseKind::Failure => failure_prefix(cause),
        CauseKind::Hold => {
            let held = if cause.current_jobs != 0 { "Held" } else { "Was held" };
            format!("{held} (code {}): ", cell::hold_code(cause.code, cause.subcode))
        }
        CauseKind::Removal if cause.reason.is_some() || cause.fault => "Removed: ".into(),
        CauseKind::Eviction => "Evicted: ".into(),
        CauseKind::Waiting => "Waiting: ".into(),
        CauseKind::Removal | CauseKind::Manager | CauseKind::Other(_) => String::new(),
    };
    wrapped(&prefix, &cell::text(&cause.meaning))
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
    let mut out = render_headline(cause);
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

    let mut lines = Vec::new();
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
    if let Some(location) = describe_location(cause) {
        lines.push(("Where", location));
    }
    if let Some(latest) = cause.latest {
        lines.push((if cause.kind == CauseKind::Waiting { "Since" } else { "When" }, cell::time(latest)));
    }
    if let Some(reason) = &cause.reason {
        lines.push(("Scheduler", cell::text(reason)));
    }
    for detail in &cause.details {
        lines.push(("Detail", cell::text(detail)));
    }
    if cause.fault && cause.matching.is_none() && !is_manager {
        for log in &cause.logs {
            lines.push(("Log", format!("{} ({})", cell::text(&log.location), cell::text(&log.kind))));
        }
    }
    // Advice such as "release it" is wrong for a job that has moved on.
    if !is_over || (cause.fault && !is_hold) {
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
