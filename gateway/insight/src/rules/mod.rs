//! Rules that judge how well an attempt used what it had. They are data, with ClassAd expressions: `rules/built-in.toml`.

mod inputs;
mod measures;
mod reading;
mod template;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use classad::{Ad, Context, Expr, Syntax, Value};
use gridscope_runtime::format::duration;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;

pub use self::inputs::Job;
pub use self::measures::Measures;
pub use self::reading::{File, LARGEST_FILE};
use self::template::Template;

pub const BUILT_IN_TEXT: &str = include_str!("../../rules/built-in.toml");
static BUILT_IN: LazyLock<File> =
    LazyLock::new(|| File::parse("built in", BUILT_IN_TEXT).expect("a test loads the rules"));
/// Every rule has this parameter, and judges no shorter run.
const MIN_SECONDS: (&str, f64) = ("least_seconds", 600.0);
const MAX_RULES: usize = 150;

#[derive(Clone)]
struct Formula {
    expr: Expr,
    names: Vec<String>,
    /// It says itself what to do about a missing value.
    has_fallback: bool,
}

#[derive(Clone)]
pub struct Rule {
    pub name: String,
    pub tag: String,
    /// False for one that only describes a job.
    pub is_fault: bool,
    /// Its file and line.
    pub source: String,
    pub parameters: BTreeMap<String, f64>,
    /// The request that its advice raises, or lowers. Less is not advised to a job or a task that needs more.
    pub advises_more: Option<Resource>,
    pub advises_less: Option<Resource>,
    unless: Vec<(String, Formula)>,
    terms: Vec<(String, Formula)>,
    condition: Formula,
    message: Template,
    advice: Option<Template>,
    wasted_core_hours: Option<Formula>,
    wasted_gpu_hours: Option<Formula>,
}

#[derive(Clone)]
struct Override {
    /// `*` for all.
    rule: String,
    site: Option<String>,
    partition: Option<String>,
    enabled: Option<bool>,
    parameters: BTreeMap<String, f64>,
    source: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    pub message: String,
    pub advice: Option<String>,
    pub core_hours: Option<f64>,
    pub gpu_hours: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Flagged(Flag),
    Passed,
    /// The rule is not about such a job, for this reason.
    Exempt(String),
    NotJudged(String),
}

pub struct Rules {
    pub all: Vec<Rule>,
    /// The most specific last.
    overrides: Vec<Override>,
    inputs: BTreeSet<String>,
}

/// The numbers of rules and of their terms are limited, so the ad has room.
fn set(ad: &mut Ad, name: &str, value: &str) {
    _ = ad.insert(name.as_bytes(), value.as_bytes());
}

/// As an expression.
fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::Bool(holds) => Some(holds.to_string()),
        Value::Str(text) => Some(Expr::Str(text.clone()).to_string()),
        number => number.as_number().filter(|it| it.is_finite()).map(inputs::real),
    }
}

impl Formula {
    /// `false && undefined` is false, which would pass a job that was never measured. So every name is looked at first.
    fn value(&self, ad: &Ad, job: &Job) -> Result<Value, Outcome> {
        let lacks = |name: &&String| {
            if inputs::is_of_each_gpu(name) { !job.has_for_all_gpus(name) } else { !ad.contains(name) }
        };
        let missing = || {
            let words = BTreeSet::from_iter(self.names.iter().filter(lacks).map(|name| inputs::words(name)));
            let joint = if self.has_fallback { " or " } else { " and " };
            (!words.is_empty()).then(|| Outcome::NotJudged(format!("not known: {}", Vec::from_iter(words).join(joint))))
        };
        if let Some(outcome) = (!self.has_fallback).then(missing).flatten() {
            return Err(outcome);
        }
        let value = Context::new(ad).at(0).evaluate(&self.expr).ok().filter(|value| text_of(value).is_some());
        value.ok_or_else(|| {
            missing().unwrap_or_else(|| Outcome::NotJudged(format!("`{}` cannot be computed", self.expr)))
        })
    }
}

impl Rule {
    fn names(&self) -> impl Iterator<Item = &str> {
        let named = self.unless.iter().chain(&self.terms).map(|(_, formula)| formula);
        let formulas = named.chain([&self.condition]).chain(&self.wasted_core_hours).chain(&self.wasted_gpu_hours);
        let in_texts = self.message.names().chain(self.advice.iter().flat_map(Template::names));
        formulas.flat_map(|formula| &formula.names).map(String::as_str).chain(in_texts)
    }

    fn judge(&self, ad: &mut Ad, job: &Job, parameters: &BTreeMap<&str, f64>) -> Result<Outcome, Outcome> {
        parameters.iter().for_each(|(name, value)| set(ad, name, &inputs::real(*value)));
        for (reason, formula) in &self.unless {
            if formula.value(ad, job)?.is_true() {
                return Ok(Outcome::Exempt(reason.clone()));
            }
        }
        let least = parameters[MIN_SECONDS.0] as i64;
        if job.seconds < least.max(1) {
            return Ok(Outcome::NotJudged(format!("it ran for less than {}", duration(least.max(1)))));
        }
        for (name, formula) in &self.terms {
            let value = formula.value(ad, job)?;
            set(ad, name, &text_of(&value).unwrap_or_default());
        }
        if !self.condition.value(ad, job)?.is_true() {
            return Ok(Outcome::Passed);
        }
        let value = |name: &str| Context::new(ad).attribute(name).unwrap_or(Value::Undefined);
        let waste = |formula: &Option<Formula>, units: Option<u32>| {
            let hours = formula.as_ref()?.value(ad, job).ok()?.as_number()?;
            Some(hours.min(f64::from(units?) * job.seconds as f64 / 3600.0)).filter(|hours| *hours > 0.0)
        };
        Ok(Outcome::Flagged(Flag {
            message: self.message.fill(value),
            advice: self.advice.as_ref().map(|advice| advice.fill(value)),
            core_hours: waste(&self.wasted_core_hours, job.attempt.request.cpus),
            gpu_hours: waste(&self.wasted_gpu_hours, job.attempt.request.gpus),
        }))
    }
}

impl Rules {
    /// The built-in rules, and those of these files. A rule replaces an earlier one of its name.
    pub fn with<'a>(files: impl IntoIterator<Item = &'a File>) -> Result<Rules, String> {
        let (mut all, mut overrides) = (BUILT_IN.rules.clone(), Vec::new());
        for file in files {
            for rule in file.rules.iter().cloned() {
                match all.iter().position(|known| known.name == rule.name) {
                    Some(place) => all[place] = rule,
                    None if all.len() < MAX_RULES => all.push(rule),
                    None => return Err(format!("{}: there may be at most {MAX_RULES} rules", rule.source)),
                }
            }
            overrides.extend(file.overrides.iter().cloned());
        }
        for Override { rule, parameters, source, .. } in &overrides {
            let meant = Vec::from_iter(all.iter().filter(|it| rule == "*" || it.name == *rule));
            if meant.is_empty() {
                return Err(format!(
                    "{source}: there is no rule `{rule}`{}",
                    reading::nearest(rule, all.iter().map(|it| &it.name))
                ));
            }
            let known = || meant.iter().flat_map(|rule| rule.parameters.keys());
            if let Some(name) = parameters.keys().find(|name| known().all(|known| known != *name)) {
                return Err(format!("{source}: `{rule}` has no parameter `{name}`{}", reading::nearest(name, known())));
            }
        }
        overrides.sort_by_key(|it| (it.partition.is_some(), it.site.is_some(), it.rule != "*"));
        let inputs_of = |rule: &Rule| {
            let is_own =
                |name: &&str| rule.parameters.contains_key(*name) || rule.terms.iter().any(|(term, _)| term == name);
            Vec::from_iter(rule.names().filter(|name| !is_own(name)).map(String::from))
        };
        Ok(Rules { inputs: all.iter().flat_map(inputs_of).collect(), all, overrides })
    }

    pub fn built_in() -> Rules {
        Rules::with([]).expect("a test loads the rules")
    }

    /// In the order of the rules.
    pub fn judge(&self, job: &Job) -> Vec<Outcome> {
        let mut ad = Ad::new(Syntax::New);
        self.inputs.iter().for_each(|name| job.value(name).into_iter().for_each(|value| set(&mut ad, name, &value)));
        let (site, partition) =
            (job.attempt.site.as_ref().unwrap_or(&job.attempt.origin), &job.attempt.description.partition);
        let is_here = |it: &&Override| {
            it.site.as_ref().is_none_or(|it| it == site) && (it.partition.is_none() || it.partition == *partition)
        };
        let mut judge = |rule: &Rule| {
            let mut parameters =
                BTreeMap::from_iter(rule.parameters.iter().map(|(name, value)| (name.as_str(), *value)));
            let mut is_enabled = true;
            for it in self.overrides.iter().filter(is_here).filter(|it| it.rule == "*" || it.rule == rule.name) {
                is_enabled = it.enabled.unwrap_or(is_enabled);
                parameters
                    .iter_mut()
                    .for_each(|(name, value)| *value = it.parameters.get(*name).copied().unwrap_or(*value));
            }
            if !is_enabled {
                return Outcome::Exempt("it is turned off here".into());
            }
            rule.judge(&mut ad, job, &parameters).unwrap_or_else(|outcome| outcome)
        };
        let mut outcomes = Vec::from_iter(self.all.iter().map(&mut judge));
        if self.all.iter().zip(&outcomes).any(|(rule, outcome)| rule.advises_less.is_some() && outcome.is_flagged()) {
            let shortages = self.shortages(job.attempt, &outcomes);
            for (rule, outcome) in self.all.iter().zip(&mut outcomes) {
                if outcome.is_flagged() && rule.advises_less.is_some_and(|resource| shortages.contains(&resource)) {
                    *outcome = Outcome::Exempt("it may need more of what the rule would cut".into());
                }
            }
        }
        outcomes
    }

    /// The resources that an attempt has, or may have, too little of: by its scheduler, or by the `outcomes` of the rules.
    pub fn shortages(&self, attempt: &Attempt, outcomes: &[Outcome]) -> Vec<Resource> {
        let flagged = self.all.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_flagged());
        let findings = crate::finding::of_attempt(attempt);
        let recorded = findings.iter().filter_map(|finding| finding.resource.or(finding.may_lack));
        flagged.filter_map(|(rule, _)| rule.advises_more).chain(recorded).collect()
    }
}

impl Outcome {
    pub fn is_flagged(&self) -> bool {
        matches!(self, Outcome::Flagged(_))
    }
}

/// Core-hours and GPU-hours. Findings overlap, so of each the largest counts, and never the sum.
pub fn waste<'a>(flags: impl Iterator<Item = &'a Flag>) -> (f64, f64) {
    flags.fold((0.0, 0.0), |most, it| {
        (it.core_hours.unwrap_or(0.0).max(most.0), it.gpu_hours.unwrap_or(0.0).max(most.1))
    })
}
