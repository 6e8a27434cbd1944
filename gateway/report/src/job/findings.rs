//! The sections that show the diagnosis of one attempt, and how far the rules could judge the attempt.

use gridscope_insight::rules::{Rule, RuleResult};
use gridscope_insight::{Cause, FindingKind, describe_blame};
use gridscope_runtime::format::{counted, quantity};
use gridscope_schema::catalogue::Blame;

use crate::description::{Chart, Observation, Section};
use crate::text::{capitalize, non_empty};

/// The maximum number of charts that are repeated beside the causes.
const MAX_LEADING_CHARTS: usize = 4;
/// The fewest wasted hours that a finding mentions.
const MIN_WASTED_HOURS: f64 = 0.01;

/// Returns the tags of the rules that flagged the attempt, or `None` if no rule did.
pub fn tags(outcomes: &[(&Rule, RuleResult)]) -> Option<String> {
    let flagged = outcomes.iter().filter(|(_, outcome)| matches!(outcome, RuleResult::Flagged(_)));
    let tags: Vec<&str> = flagged.map(|(rule, _)| rule.tag.as_str()).collect();
    non_empty(tags.join(", "))
}

/// Describes a cause: what happened, whose fault that is, what it wasted, and what to do about it.
fn observation(cause: &Cause) -> Observation {
    let example = &cause.example;
    let mut sentences = vec![format!("{}.", capitalize(&example.meaning))];
    if cause.error.as_ref().is_some_and(|error| error.text.is_some()) {
        sentences.insert(0, format!("{}.", cause.title().trim_end_matches('.')));
    }
    sentences.extend(example.details.iter().cloned());
    if example.is_fault && example.blame != Blame::Unknown {
        sentences.push(format!("At fault: {}.", describe_blame(example.blame)));
    }
    let hours = cause.wasted.unwrap_or_default();
    let wasted = [(hours.cores, "core-hours"), (hours.gpus, "GPU-hours")].into_iter();
    let wasted: Vec<String> =
        wasted.filter(|(hours, _)| *hours >= MIN_WASTED_HOURS).map(|(hours, unit)| quantity(hours, unit)).collect();
    if !wasted.is_empty() {
        let part = if example.kind == FindingKind::Usage { "idle resources" } else { "lost runs" };
        sentences.push(format!("That wasted {}, in {part}.", wasted.join(" and ")));
    }
    sentences.push(example.advice.clone());
    let settings = cause.remedies.iter().filter(|remedy| remedy.is_settings());
    sentences.extend(settings.map(|remedy| format!("{} {}", remedy.text, remedy.lines.join("; "))));
    Observation { text: sentences.join(" "), metrics: cause.metrics.clone() }
}

/// Returns the section with the diagnosis, and with copies of the charts that show its causes.
pub fn causes_section(causes: &[Cause], all_charts: &[Chart]) -> Section {
    let mut charts: Vec<Chart> = Vec::new();
    for metric in causes.iter().flat_map(|cause| &cause.metrics) {
        let is_for_metric = |chart: &&Chart| chart.metric == *metric;
        if charts.len() < MAX_LEADING_CHARTS && !charts.iter().any(|chart| is_for_metric(&chart)) {
            charts.extend(all_charts.iter().find(is_for_metric).cloned());
        }
    }
    Section {
        leads: true,
        observations: causes.iter().map(observation).collect(),
        charts,
        ..Section::new("At a glance")
    }
}

/// Returns the section that says how many of the rules that detect faults the attempt passed, and which could not judge it.
pub fn rules_section(outcomes: &[(&Rule, RuleResult)]) -> Section {
    let mut passed_count = 0;
    let mut unevaluated_tags = Vec::new();
    for (rule, outcome) in outcomes.iter().filter(|(rule, _)| rule.is_fault) {
        match outcome {
            RuleResult::Passed => passed_count += 1,
            RuleResult::NotEvaluated(_) => unevaluated_tags.push(rule.tag.as_str()),
            RuleResult::Flagged(_) | RuleResult::Exempt(_) => {}
        }
    }
    let mut sentences = Vec::new();
    if passed_count > 0 {
        sentences.push(format!("It passed {}.", counted(passed_count, "rule")));
    }
    if let Some(tags) = non_empty(unevaluated_tags.join(", ")) {
        sentences.push(format!("Not judged, because samples are missing or the run was too short: {tags}."));
    }
    Section { leads: true, note: non_empty(sentences.join(" ")), ..Section::new("Rules") }
}
