//! The section that shows what the rules found in one attempt.

use gridscope_insight::rules::{Flag, Rule, RuleResult};
use gridscope_runtime::format::{counted, quantity};

use crate::description::{Observation, Section};
use crate::text::{capitalize, non_empty};

/// The fewest wasted hours that a finding mentions.
const MIN_WASTED_HOURS: f64 = 0.01;

/// Returns the tags of the rules that flagged the attempt, or `None` if no rule did.
pub fn tags(outcomes: &[(&Rule, RuleResult)]) -> Option<String> {
    let flagged = outcomes.iter().filter(|(_, outcome)| matches!(outcome, RuleResult::Flagged(_)));
    let tags: Vec<&str> = flagged.map(|(rule, _)| rule.tag.as_str()).collect();
    non_empty(tags.join(", "))
}

/// Describes a flag: what was found, what that wasted, and what to do about it.
fn observation(rule: &Rule, flag: &Flag) -> Observation {
    let mut wasted = Vec::new();
    for (hours, unit) in [(flag.core_hours, "core-hours"), (flag.gpu_hours, "GPU-hours")] {
        if let Some(hours) = hours
            && hours >= MIN_WASTED_HOURS
        {
            wasted.push(quantity(hours, unit));
        }
    }
    let mut sentences = vec![format!("{}: {}", capitalize(&rule.tag), flag.message)];
    if !wasted.is_empty() {
        sentences.push(format!("That wasted {}.", wasted.join(" and ")));
    }
    if let Some(advice) = &flag.advice {
        sentences.push(advice.clone());
    }
    Observation::new(sentences.join(" "), &[])
}

/// Returns the section for the rules that detect faults. The other rules only give tags.
pub fn section(outcomes: &[(&Rule, RuleResult)]) -> Section {
    let mut observations = Vec::new();
    let mut passed_count = 0;
    let mut unevaluated_tags = Vec::new();
    for (rule, outcome) in outcomes.iter().filter(|(rule, _)| rule.is_fault) {
        match outcome {
            RuleResult::Flagged(flag) => observations.push(observation(rule, flag)),
            RuleResult::Passed => passed_count += 1,
            RuleResult::NotEvaluated(_) => unevaluated_tags.push(rule.tag.as_str()),
            RuleResult::Exempt(_) => {}
        }
    }
    let mut sentences = Vec::new();
    if passed_count > 0 {
        sentences.push(format!("It passed {}.", counted(passed_count, "rule")));
    }
    if let Some(tags) = non_empty(unevaluated_tags.join(", ")) {
        sentences.push(format!("Not judged, for lack of readings or of time: {tags}."));
    }
    Section { leads: true, note: non_empty(sentences.join(" ")), observations, ..Section::new("Findings") }
}
