//! Parses rule files. Every error names the line of the mistake.

use std::collections::BTreeMap;
use std::ops::Range;

use gridscope_runtime::format::counted;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Blame;
use serde::Deserialize;
use toml::Spanned;

use super::literals::real_literal;
use super::rule::{DEFAULT_MIN_SECONDS, Exemption, MIN_SECONDS_PARAMETER, Rule, Term};
use super::scope::{NameScope, ParseError, suggest_nearest};

pub const MAX_FILE_BYTES: usize = 256 << 10;
/// The maximum number of terms, parameters and exemptions that one rule can have in total.
const MAX_TERMS: usize = 50;
/// The rule name with which an override covers every rule.
const ALL_RULES: &str = "*";

/// A rule file as it is written in TOML.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenFile {
    rule: Vec<Spanned<WrittenRule>>,
    r#override: Vec<Spanned<WrittenOverride>>,
}

/// A `[[rule]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    name: Spanned<String>,
    tag: Spanned<String>,
    meaning: Option<Spanned<String>>,
    blame: Option<Blame>,
    #[serde(default)]
    replaces: Vec<String>,
    #[serde(default = "default_true")]
    fault: bool,
    /// The metrics whose charts show a finding. A site's own metric must be listed before the rule can use it.
    #[serde(default)]
    metrics: Vec<String>,
    #[serde(default)]
    parameters: BTreeMap<String, Spanned<f64>>,
    #[serde(default)]
    unless: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    terms: BTreeMap<String, Spanned<String>>,
    condition: Spanned<String>,
    message: Spanned<String>,
    advice: Option<Spanned<String>>,
    advises_more: Option<Resource>,
    advises_less: Option<Resource>,
    wasted_core_hours: Option<Spanned<String>>,
    wasted_gpu_hours: Option<Spanned<String>>,
}

fn default_true() -> bool {
    true
}

/// An `[[override]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenOverride {
    rule: Spanned<String>,
    site: Option<String>,
    partition: Option<String>,
    enabled: Option<bool>,
    #[serde(default)]
    parameters: BTreeMap<String, Spanned<f64>>,
}

/// Changes a rule's parameters, or turns the rule on or off, everywhere or for one site or partition.
#[derive(Clone)]
pub(super) struct Override {
    /// The name of the rule, or `*` for all rules.
    pub rule_name: String,
    site: Option<String>,
    partition: Option<String>,
    pub enabled: Option<bool>,
    pub parameters: BTreeMap<String, f64>,
    /// The file and line where the override is defined.
    pub source: String,
}

impl Override {
    pub fn covers_rule(&self, name: &str) -> bool {
        self.rule_name == ALL_RULES || self.rule_name == name
    }

    /// Whether the override's site and partition match. An attempt without a site is matched by its origin.
    pub fn covers_attempt(&self, attempt: &Attempt) -> bool {
        let attempt_site = attempt.site.as_ref().unwrap_or(&attempt.origin);
        let matches_site = self.site.as_ref().is_none_or(|site| site == attempt_site);
        let matches_partition = self.partition.is_none() || self.partition == attempt.description.partition;
        matches_site && matches_partition
    }

    /// Returns a sort key. Naming a partition outranks naming a site, which outranks naming a rule.
    pub fn specificity(&self) -> (bool, bool, bool) {
        (self.partition.is_some(), self.site.is_some(), self.rule_name != ALL_RULES)
    }
}

/// The rules and overrides of one file.
#[derive(Clone, Default)]
pub struct ParsedRuleFile {
    pub rules: Vec<Rule>,
    pub(super) overrides: Vec<Override>,
}

impl ParsedRuleFile {
    /// Parses text that `text::decode` has decoded. `name` identifies the file in error messages.
    pub fn parse(name: &str, text: &str) -> Result<ParsedRuleFile, String> {
        if text.len() > MAX_FILE_BYTES {
            return Err(format!("{name}: it is larger than 256 KiB"));
        }
        let source = SourceText { name, text };
        source.parse().map_err(|error| format!("{}: {}", source.locate(error.span), error.message))
    }

    /// Summarises the file, as in "2 rules and 1 override".
    pub fn summary(&self) -> String {
        format!("{} and {}", counted(self.rules.len() as u64, "rule"), counted(self.overrides.len() as u64, "override"))
    }

    /// Whether the file defines a rule with this name, or has an override that covers the rule.
    pub fn affects_rule(&self, rule_name: &str) -> bool {
        self.rules.iter().any(|rule| rule.name == rule_name)
            || self.overrides.iter().any(|rule_override| rule_override.covers_rule(rule_name))
    }
}

/// A rule file that has not been parsed yet.
struct SourceText<'a> {
    name: &'a str,
    text: &'a str,
}

impl SourceText<'_> {
    /// Returns `FILE:LINE` for the start of a span.
    fn locate(&self, span: Range<usize>) -> String {
        let earlier_lines = self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
        format!("{}:{}", self.name, earlier_lines + 1)
    }

    fn parse(&self) -> Result<ParsedRuleFile, ParseError> {
        let written_file: WrittenFile = toml::from_str(self.text)
            .map_err(|error| ParseError::new(error.span().unwrap_or(0..0), reword_serde_error(error.message())))?;
        let mut file = ParsedRuleFile::default();
        for written in &written_file.rule {
            let rule = parse_rule(written.get_ref(), self.locate(written.span()))?;
            if file.rules.iter().any(|earlier| earlier.name == rule.name) {
                let message = format!("there is a rule `{}` above", rule.name);
                return Err(ParseError::new(written.get_ref().name.span(), message));
            }
            file.rules.push(rule);
        }
        for written in written_file.r#override.into_iter().map(Spanned::into_inner) {
            file.overrides.push(Override {
                source: self.locate(written.rule.span()),
                parameters: parse_parameters(&written.parameters)?,
                rule_name: written.rule.into_inner(),
                site: written.site,
                partition: written.partition,
                enabled: written.enabled,
            });
        }
        Ok(file)
    }
}

/// Checks a rule and compiles its expressions. `source` is the rule's file and line.
fn parse_rule(written: &WrittenRule, source: String) -> Result<Rule, ParseError> {
    check_limits(written)?;
    let mut scope = NameScope::new(&written.metrics);

    let mut parameters = parse_parameters(&written.parameters)?;
    parameters.entry(MIN_SECONDS_PARAMETER.into()).or_insert(DEFAULT_MIN_SECONDS);
    for (name, value) in &parameters {
        let span = written.parameters.get(name).map_or(written.name.span(), Spanned::span);
        scope.define(name, span, &real_literal(*value))?;
    }
    let mut exemptions = Vec::new();
    for (reason, text) in in_file_order(&written.unless) {
        exemptions.push(Exemption { reason: reason.clone(), condition: scope.parse_condition(text)? });
    }
    let mut terms = Vec::new();
    for (name, text) in in_file_order(&written.terms) {
        terms.push(Term { name: name.clone(), formula: scope.parse_term(name, text)? });
    }

    Ok(Rule {
        name: written.name.get_ref().clone(),
        tag: written.tag.get_ref().clone(),
        meaning: written.meaning.as_ref().unwrap_or(&written.tag).get_ref().clone(),
        blame: written.blame.unwrap_or(Blame::Code),
        replaces: written.replaces.clone(),
        metrics: written.metrics.clone(),
        is_fault: written.fault,
        source,
        parameters,
        advises_more: written.advises_more,
        advises_less: written.advises_less,
        exemptions,
        terms,
        condition: scope.parse_condition(&written.condition)?,
        message: scope.parse_template(&written.message)?,
        advice: written.advice.as_ref().map(|text| scope.parse_template(text)).transpose()?,
        wasted_core_hours: written.wasted_core_hours.as_ref().map(|text| scope.parse_number(text)).transpose()?,
        wasted_gpu_hours: written.wasted_gpu_hours.as_ref().map(|text| scope.parse_number(text)).transpose()?,
    })
}

/// Checks a rule's name, its tag, its meaning and its number of terms.
fn check_limits(written: &WrittenRule) -> Result<(), ParseError> {
    let name = written.name.get_ref();
    let has_valid_characters = name.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '-' | '_'));
    if !(1..=60).contains(&name.len()) || !has_valid_characters {
        return Err(ParseError::new(written.name.span(), "a rule's name has 1 to 60 small letters, digits, - and _"));
    }
    if !(1..=60).contains(&written.tag.get_ref().chars().count()) {
        return Err(ParseError::new(written.tag.span(), "a tag has 1 to 60 characters"));
    }
    if let Some(meaning) = &written.meaning
        && !(1..=100).contains(&meaning.get_ref().chars().count())
    {
        return Err(ParseError::new(meaning.span(), "a meaning has 1 to 100 characters"));
    }
    if written.terms.len() + written.parameters.len() + written.unless.len() > MAX_TERMS {
        let message = format!("a rule has at most {MAX_TERMS} terms, parameters and exceptions");
        return Err(ParseError::new(written.name.span(), message));
    }
    Ok(())
}

fn parse_parameters(written: &BTreeMap<String, Spanned<f64>>) -> Result<BTreeMap<String, f64>, ParseError> {
    let mut parameters = BTreeMap::new();
    for (name, value) in written {
        if !value.get_ref().is_finite() {
            return Err(ParseError::new(value.span(), format!("`{name}` must be a finite number")));
        }
        parameters.insert(name.clone(), *value.get_ref());
    }
    Ok(parameters)
}

/// Returns a table's entries in the order in which they are written, and not in the map's alphabetical order.
fn in_file_order(table: &BTreeMap<String, Spanned<String>>) -> Vec<(&String, &Spanned<String>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(_, text)| text.span().start);
    entries
}

/// Rewords serde's "unknown field `a`, expected one of `b`, `c`" and "missing field `a`". Other messages are kept.
fn reword_serde_error(message: &str) -> String {
    let quoted_names: Vec<String> = message.split('`').skip(1).step_by(2).map(String::from).collect();
    match quoted_names.as_slice() {
        [unknown, expected @ ..] if message.starts_with("unknown field") => {
            format!("no such key as `{unknown}`{}", suggest_nearest(unknown, expected))
        }
        [missing] if message.starts_with("missing field") => format!("`{missing}` is missing"),
        _ => message.into(),
    }
}
