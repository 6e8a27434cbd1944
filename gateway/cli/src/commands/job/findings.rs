//! The section of `gridscope job` with the results of the rules and of the anomaly model.

use gridscope_runtime::format::counted;

use crate::commands::findings::describe_waste;
use crate::output::{cell, wrapped};
use crate::queries::attempt_detail::{Attempt, AttemptAnomaliesVerdicts as AnomalyVerdict, Finding, RuleOutcome};
use crate::queries::unsigned;

/// Renders the section. `with_reasons` adds why a rule or the model could not evaluate the attempt.
pub fn section(attempt: &Attempt, with_reasons: bool) -> String {
    let mut out = String::new();
    for finding in attempt.findings.iter().filter(|finding| finding.outcome == RuleOutcome::Flagged) {
        out += &render_flagged(finding);
    }
    for verdict in attempt.anomalies.iter().flat_map(|anomalies| &anomalies.verdicts) {
        out += &render_anomaly(verdict, with_reasons);
    }

    let unevaluated = fault_rules_with(attempt, RuleOutcome::NotJudged);
    if with_reasons {
        for finding in unevaluated {
            out += &wrapped("Not judged: ", &format!("{}: {}", cell::text(&finding.tag), cell::text(&finding.message)));
        }
    } else if !attempt.findings.is_empty() {
        let passed = fault_rules_with(attempt, RuleOutcome::Passed);
        out += &format!("It passed {}", counted(passed.len() as u64, "rule"));
        if !unevaluated.is_empty() {
            out += &format!("; {} could not judge it, and --all says why", unevaluated.len());
        }
        out += ".\n";
    }
    if out.is_empty() { out } else { format!("\n{out}") }
}

/// Returns the results with this outcome, of the rules that look for a fault and do not only add a tag.
fn fault_rules_with(attempt: &Attempt, outcome: RuleOutcome) -> Vec<&Finding> {
    attempt.findings.iter().filter(|finding| finding.fault && finding.outcome == outcome).collect()
}

fn render_flagged(finding: &Finding) -> String {
    let mut text = format!("{}. {}", cell::text(&finding.tag), cell::text(&finding.message));
    let core_hours = finding.wasted_core_hours.unwrap_or(0.0);
    let gpu_hours = finding.wasted_gpu_hours.unwrap_or(0.0);
    if let Some(waste) = describe_waste(core_hours, gpu_hours) {
        text += &format!(" That wasted {waste}.");
    }
    if let Some(advice) = &finding.advice {
        text += &format!(" {}", cell::text(advice));
    }
    wrapped(if finding.fault { "Finding: " } else { "Tag: " }, &text)
}

fn render_anomaly(verdict: &AnomalyVerdict, with_reason: bool) -> String {
    let name = cell::text(&verdict.anomaly);
    let mut out = String::new();
    if let Some(since) = verdict.since {
        let share = cell::percent(verdict.share);
        let nodes = counted(unsigned(verdict.nodes), "node");
        out += &wrapped("Anomaly: ", &format!("{name} in {share} of the time, on {nodes}, from {}", cell::time(since)));
    }
    if with_reason && let Some(reason) = &verdict.reason {
        out += &wrapped("Not judged: ", &format!("{name}: {reason}"));
    }
    out
}
