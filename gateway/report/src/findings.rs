//! What the rules say of one attempt.

use gridscope_insight::rules::{Flag, Outcome, Rule};
use gridscope_runtime::format::{counted, quantity};

use crate::description::{Observation, Section};

fn flagged<'a>(judged: &'a [(&Rule, Outcome)]) -> impl Iterator<Item = (&'a Rule, &'a Flag)> {
    judged
        .iter()
        .filter_map(|(rule, outcome)| if let Outcome::Flagged(flag) = outcome { Some((*rule, flag)) } else { None })
}

pub fn tags(judged: &[(&Rule, Outcome)]) -> Option<String> {
    Some(Vec::from_iter(flagged(judged).map(|(rule, _)| rule.tag.as_str())).join(", ")).filter(|tags| !tags.is_empty())
}

fn sentence((rule, flag): (&Rule, &Flag)) -> Observation {
    let amounts = [(flag.core_hours, "core-hours"), (flag.gpu_hours, "GPU-hours")];
    let amounts = Vec::from_iter(
        amounts.iter().filter_map(|(hours, unit)| Some(quantity(hours.filter(|it| *it >= 0.01)?, unit))),
    );
    let waste = (!amounts.is_empty()).then(|| format!("That wasted {}.", amounts.join(" and ")));
    let tag: String = rule.tag.chars().take(1).flat_map(char::to_uppercase).chain(rule.tag.chars().skip(1)).collect();
    let parts = [Some(format!("{tag}: {}", flag.message)), waste, flag.advice.clone()];
    Observation { text: Vec::from_iter(parts.into_iter().flatten()).join(" "), metrics: Vec::new() }
}

pub fn section(judged: &[(&Rule, Outcome)]) -> Section {
    let of_faults = || judged.iter().filter(|(rule, _)| rule.is_fault);
    let passed = of_faults().filter(|(_, outcome)| *outcome == Outcome::Passed).count() as u64;
    let unjudged = of_faults().filter(|(_, outcome)| matches!(outcome, Outcome::NotJudged(_)));
    let unjudged = Vec::from_iter(unjudged.map(|(rule, _)| rule.tag.as_str())).join(", ");
    let note = [
        (passed > 0).then(|| format!("It passed {}.", counted(passed, "rule"))),
        (!unjudged.is_empty()).then(|| format!("Not judged, for lack of readings or of time: {unjudged}.")),
    ];
    Section {
        leads: true,
        note: Some(Vec::from_iter(note.into_iter().flatten()).join(" ")).filter(|note| !note.is_empty()),
        observations: flagged(judged).filter(|(rule, _)| rule.is_fault).map(sentence).collect(),
        ..Section::new("Findings")
    }
}
