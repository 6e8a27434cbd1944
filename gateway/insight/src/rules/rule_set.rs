//! Combines the built-in rules with a gateway's own rule files, and evaluates all rules for an attempt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use classad::{Ad, Syntax};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;

use super::file::{Override, ParsedRuleFile};
use super::inputs::RuleInput;
use super::literals::set_attribute;
use super::rule::{Rule, RuleResult};
use super::scope::suggest_nearest;
use crate::finding::{self, Finding};

pub const BUILT_IN_TEXT: &str = include_str!("../../rules/built-in.toml");
static BUILT_IN: LazyLock<ParsedRuleFile> =
    LazyLock::new(|| ParsedRuleFile::parse("built in", BUILT_IN_TEXT).expect("a test loads the rules"));
const MAX_RULES: usize = 150;

/// The rules that are in force, with their overrides.
pub struct RuleSet {
    pub all: Vec<Rule>,
    /// The overrides, ordered from the least specific to the most specific. A later override wins.
    overrides: Vec<Override>,
    /// The inputs that at least one rule uses. Only these inputs are computed.
    input_names: BTreeSet<String>,
}

impl RuleSet {
    /// Combines the built-in rules with those in `files`. A rule takes the place of an earlier rule of its name.
    pub fn with_files<'a>(files: impl IntoIterator<Item = &'a ParsedRuleFile>) -> Result<RuleSet, String> {
        let mut rules = BUILT_IN.rules.clone();
        let mut overrides = Vec::new();
        for file in files {
            for rule in &file.rules {
                add_or_replace(&mut rules, rule.clone())?;
            }
            overrides.extend_from_slice(&file.overrides);
        }
        for rule_override in &overrides {
            check_override(rule_override, &rules)?;
        }
        for rule in rules.iter().rev() {
            check_replacements(rule, &rules)?;
        }
        overrides.sort_by_key(Override::specificity);
        let input_names = rules.iter().flat_map(Rule::input_names).map(String::from).collect();
        Ok(RuleSet { all: rules, overrides, input_names })
    }

    pub fn built_in() -> RuleSet {
        RuleSet::with_files([]).expect("a test loads the rules")
    }

    /// Evaluates every rule. The results are in the same order as the rules.
    pub fn evaluate(&self, input: &RuleInput) -> Vec<RuleResult> {
        let mut ad = Ad::new(Syntax::New);
        for name in &self.input_names {
            if let Some(literal) = input.literal(name) {
                set_attribute(&mut ad, name, &literal);
            }
        }
        let mut results: Vec<RuleResult> =
            self.all.iter().map(|rule| self.evaluate_with_overrides(rule, &mut ad, input)).collect();
        self.withdraw_advice_to_cut_scarce_resources(input.attempt, &mut results);
        results
    }

    fn evaluate_with_overrides(&self, rule: &Rule, ad: &mut Ad, input: &RuleInput) -> RuleResult {
        let mut parameters: BTreeMap<&str, f64> =
            rule.parameters.iter().map(|(name, value)| (name.as_str(), *value)).collect();
        let mut is_enabled = true;
        for rule_override in &self.overrides {
            if !rule_override.covers_attempt(input.attempt) || !rule_override.covers_rule(&rule.name) {
                continue;
            }
            is_enabled = rule_override.enabled.unwrap_or(is_enabled);
            for (name, value) in &mut parameters {
                if let Some(new_value) = rule_override.parameters.get(*name) {
                    *value = *new_value;
                }
            }
        }
        if is_enabled {
            rule.evaluate(ad, input, &parameters)
        } else {
            RuleResult::Exempt("it is turned off here".into())
        }
    }

    /// Exempts the attempt from each flagged rule that advises less of a resource that the attempt may be short of.
    fn withdraw_advice_to_cut_scarce_resources(&self, attempt: &Attempt, results: &mut [RuleResult]) {
        let has_advice_to_cut = self
            .all
            .iter()
            .zip(results.iter())
            .any(|(rule, result)| rule.advises_less.is_some() && result.is_flagged());
        if !has_advice_to_cut {
            return;
        }
        let scarce_resources = self.scarce_resources(attempt, results);
        for (rule, result) in self.all.iter().zip(results) {
            if result.is_flagged() && rule.advises_less.is_some_and(|resource| scarce_resources.contains(&resource)) {
                *result = RuleResult::Exempt("it may need more of what the rule would cut".into());
            }
        }
    }

    /// Returns the resources that an attempt is or may be short of, according to its scheduler or the rules' `results`.
    pub fn scarce_resources(&self, attempt: &Attempt, results: &[RuleResult]) -> Vec<Resource> {
        let flagged_rules = self.all.iter().zip(results).filter(|(_, result)| result.is_flagged());
        let mut resources: Vec<Resource> = flagged_rules.filter_map(|(rule, _)| rule.advises_more).collect();
        resources.extend(finding::of_attempt(attempt).iter().filter_map(Finding::scarce_resource));
        resources
    }
}

fn add_or_replace(rules: &mut Vec<Rule>, rule: Rule) -> Result<(), String> {
    match rules.iter().position(|existing| existing.name == rule.name) {
        Some(index) => rules[index] = rule,
        None if rules.len() < MAX_RULES => rules.push(rule),
        None => return Err(format!("{}: there may be at most {MAX_RULES} rules", rule.source)),
    }
    Ok(())
}

/// Checks that the rules which `rule` replaces exist, and that none of them replaces `rule`, directly or through others.
fn check_replacements(rule: &Rule, rules: &[Rule]) -> Result<(), String> {
    let mut visited = BTreeSet::new();
    let mut pending = vec![rule];
    while let Some(replacing) = pending.pop() {
        for name in &replacing.replaces {
            if *name == rule.name {
                return Err(format!("{}: `replaces` leads back to `{name}`, from `{}`", rule.source, replacing.name));
            }
            let Some(replaced) = rules.iter().find(|other| other.name == *name) else {
                let hint = suggest_nearest(name, rules.iter().map(|other| &other.name));
                return Err(format!("{}: there is no rule `{name}` to replace{hint}", replacing.source));
            };
            if visited.insert(name) {
                pending.push(replaced);
            }
        }
    }
    Ok(())
}

/// Checks that an override names an existing rule, and that each of its parameters exists in a rule that it covers.
fn check_override(rule_override: &Override, rules: &[Rule]) -> Result<(), String> {
    let Override { rule_name, source, .. } = rule_override;
    let covered_rules: Vec<&Rule> = rules.iter().filter(|rule| rule_override.covers_rule(&rule.name)).collect();
    if covered_rules.is_empty() {
        let hint = suggest_nearest(rule_name, rules.iter().map(|rule| &rule.name));
        return Err(format!("{source}: there is no rule `{rule_name}`{hint}"));
    }
    let known_parameters: Vec<&String> = covered_rules.iter().flat_map(|rule| rule.parameters.keys()).collect();
    for parameter in rule_override.parameters.keys() {
        if !known_parameters.contains(&parameter) {
            let hint = suggest_nearest(parameter, known_parameters);
            return Err(format!("{source}: `{rule_name}` has no parameter `{parameter}`{hint}"));
        }
    }
    Ok(())
}
