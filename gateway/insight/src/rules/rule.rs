//! A single rule, and its evaluation for one attempt.

use std::collections::BTreeMap;

use classad::{Ad, Context, Value};
use gridscope_runtime::format::duration;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Blame;

use super::formula::Formula;
use super::inputs::RuleInput;
use super::literals::{real_literal, scalar_literal, set_attribute};
use super::template::Template;

/// The name of the parameter that every rule has: the shortest run, in seconds, that the rule evaluates.
pub(super) const MIN_SECONDS_PARAMETER: &str = "least_seconds";
pub(super) const DEFAULT_MIN_SECONDS: f64 = 600.0;

/// An entry in a rule's `unless` table.
#[derive(Clone)]
pub(super) struct Exemption {
    pub reason: String,
    pub condition: Formula,
}

/// A named intermediate value, which later terms, the condition and the messages can use.
#[derive(Clone)]
pub(super) struct Term {
    pub name: String,
    pub formula: Formula,
}

#[derive(Clone)]
pub struct Rule {
    pub name: String,
    /// The short label that a flagged job shows.
    pub tag: String,
    /// The cause in a few words, starting in lower case, such as "its memory leaks".
    pub meaning: String,
    /// Whose fault a finding is.
    pub blame: Blame,
    /// The names of more general rules, which say nothing more about an attempt that this rule flags. Each name is a
    /// rule of the same `RuleSet`, and no chain of replacements leads back to its start.
    pub replaces: Vec<String>,
    /// The metrics whose charts show a finding, the most telling first. An attempt may lack any of them.
    pub metrics: Vec<String>,
    /// False for a rule that only describes a job, such as "compute-bound".
    pub is_fault: bool,
    /// The file and line where the rule is defined.
    pub source: String,
    pub parameters: BTreeMap<String, f64>,
    /// The resource that the rule advises to request more of.
    pub advises_more: Option<Resource>,
    /// The resource that the rule advises to request less of. A job or a task that needs more of it is exempt.
    pub advises_less: Option<Resource>,
    pub(super) exemptions: Vec<Exemption>,
    pub(super) terms: Vec<Term>,
    pub(super) condition: Formula,
    pub(super) message: Template,
    pub(super) advice: Option<Template>,
    pub(super) wasted_core_hours: Option<Formula>,
    pub(super) wasted_gpu_hours: Option<Formula>,
}

/// What a rule says about an attempt that meets its condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    pub message: String,
    pub advice: Option<String>,
    /// The core-hours that were wasted.
    pub core_hours: Option<f64>,
    /// The GPU-hours that were wasted.
    pub gpu_hours: Option<f64>,
}

/// The result of one rule for one attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum RuleResult {
    Flagged(Flag),
    Passed,
    /// The rule does not apply to this attempt, for the given reason.
    Exempt(String),
    /// The run was too short, or a value is missing or cannot be computed. The text says which.
    NotEvaluated(String),
}

impl RuleResult {
    pub fn is_flagged(&self) -> bool {
        matches!(self, RuleResult::Flagged(_))
    }
}

impl Rule {
    /// Returns the inputs that the rule uses. These are all names other than its own parameters and terms.
    pub(super) fn input_names(&self) -> impl Iterator<Item = &str> {
        let exemptions = self.exemptions.iter().map(|exemption| &exemption.condition);
        let terms = self.terms.iter().map(|term| &term.formula);
        let waste = self.wasted_core_hours.iter().chain(&self.wasted_gpu_hours);
        let formulas = exemptions.chain(terms).chain([&self.condition]).chain(waste);
        let in_formulas = formulas.flat_map(|formula| &formula.names).map(String::as_str);
        let in_templates = self.message.names().chain(self.advice.iter().flat_map(Template::names));
        in_formulas.chain(in_templates).filter(|name| !self.defines(name))
    }

    fn defines(&self, name: &str) -> bool {
        self.parameters.contains_key(name) || self.terms.iter().any(|term| term.name == name)
    }

    /// Evaluates the rule. `ad` holds the inputs, and the rule adds its `parameters` and its terms to the ad.
    pub(super) fn evaluate(&self, ad: &mut Ad, input: &RuleInput, parameters: &BTreeMap<&str, f64>) -> RuleResult {
        self.try_evaluate(ad, input, parameters).unwrap_or_else(RuleResult::NotEvaluated)
    }

    /// Evaluates the rule. The error is the reason why the rule cannot be evaluated.
    fn try_evaluate(
        &self,
        ad: &mut Ad,
        input: &RuleInput,
        parameters: &BTreeMap<&str, f64>,
    ) -> Result<RuleResult, String> {
        for (name, value) in parameters {
            set_attribute(ad, name, &real_literal(*value));
        }
        for exemption in &self.exemptions {
            if exemption.condition.evaluate(ad, input)?.is_true() {
                return Ok(RuleResult::Exempt(exemption.reason.clone()));
            }
        }
        let min_seconds = (parameters[MIN_SECONDS_PARAMETER] as i64).max(1);
        if input.wall_seconds < min_seconds {
            return Err(format!("it ran for less than {}", duration(min_seconds)));
        }
        for term in &self.terms {
            let value = term.formula.evaluate(ad, input)?;
            set_attribute(ad, &term.name, &scalar_literal(&value).unwrap_or_default());
        }
        if self.condition.evaluate(ad, input)?.is_true() {
            Ok(RuleResult::Flagged(self.flag(ad, input)))
        } else {
            Ok(RuleResult::Passed)
        }
    }

    fn flag(&self, ad: &Ad, input: &RuleInput) -> Flag {
        let value_of = |name: &str| Context::new(ad).attribute(name).unwrap_or(Value::Undefined);
        let request = &input.attempt.request;
        Flag {
            message: self.message.render(value_of),
            advice: self.advice.as_ref().map(|advice| advice.render(value_of)),
            core_hours: evaluate_waste(self.wasted_core_hours.as_ref(), ad, input, request.cpus),
            gpu_hours: evaluate_waste(self.wasted_gpu_hours.as_ref(), ad, input, request.gpus),
        }
    }
}

/// Evaluates a formula for wasted hours, and caps the result at the hours of all `allocated` cores or GPUs.
fn evaluate_waste(formula: Option<&Formula>, ad: &Ad, input: &RuleInput, allocated: Option<u32>) -> Option<f64> {
    let claimed_hours = formula?.evaluate(ad, input).ok()?.as_number()?;
    let allocated_hours = f64::from(allocated?) * input.wall_seconds as f64 / 3600.0;
    let hours = claimed_hours.min(allocated_hours);
    (hours > 0.0).then_some(hours)
}

/// Returns the core-hours and the GPU-hours that one attempt wasted.
///
/// Different flags can describe the same waste, so each result is the maximum over the flags and not their sum.
pub fn wasted_hours<'a>(flags: impl Iterator<Item = &'a Flag>) -> (f64, f64) {
    let mut core_hours = 0.0;
    let mut gpu_hours = 0.0;
    for flag in flags {
        core_hours = flag.core_hours.unwrap_or(0.0).max(core_hours);
        gpu_hours = flag.gpu_hours.unwrap_or(0.0).max(gpu_hours);
    }
    (core_hours, gpu_hours)
}
