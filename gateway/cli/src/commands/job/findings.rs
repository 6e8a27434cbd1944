//! The section of `gridscope job` with what the rules say besides the causes: the job's tags, and the rules that it passed.

use gridscope_runtime::format::counted;

use crate::output::{cell, wrapped};
use crate::queries::attempt_detail::{Attempt, Finding, RuleOutcome};

/// Renders the section. `with_reasons` adds why a rule or the model could not evaluate the attempt.
pub fn section(attempt: &Attempt, with_reasons: bool) -> String {
    let mut out = String::new();
    for finding in attempt.findings.iter().filter(|finding| finding.outcome == RuleOutcome::Flagged && !finding.fault) {
        out += &wrapped("Tag: ", &format!("{}. {}", cell::text(&finding.tag), cell::text(&finding.message)));
    }
    for verdict in attempt.anomalies.iter().flat_map(|anomalies| &anomalies.verdicts) {
        if with_reasons && let Some(reason) = &verdict.reason {
            out += &wrapped("Not judged: ", &format!("{}: {reason}", cell::text(&verdict.anomaly)));
        }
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
            out += &format!("; {} could not evaluate the job, and --all says why", unevaluated.len());
        }
        out += ".\n";
    }
    if out.is_empty() { out } else { format!("\n{out}") }
}

/// Returns the results with this outcome, of the rules that look for a fault and do not only add a tag.
fn fault_rules_with(attempt: &Attempt, outcome: RuleOutcome) -> Vec<&Finding> {
    attempt.findings.iter().filter(|finding| finding.fault && finding.outcome == outcome).collect()
}
