//! One ClassAd expression of a rule.

use std::collections::BTreeSet;

use classad::{Ad, Context, Expr, Value};

use super::inputs::{self, RuleInput};
use super::literals::scalar_literal;

#[derive(Clone)]
pub(super) struct Formula {
    pub expr: Expr,
    /// The names that the expression refers to, in lower case.
    pub names: Vec<String>,
    /// Whether the expression handles missing values itself, with `?:` or `isUndefined`.
    pub has_fallback: bool,
}

impl Formula {
    /// Evaluates the expression to a boolean, a string or a finite number. The error says why that is not possible.
    pub fn evaluate(&self, ad: &Ad, input: &RuleInput) -> Result<Value, String> {
        // `false && undefined` is false, which would pass a job that was never measured. The names are checked first.
        if !self.has_fallback
            && let Some(reason) = self.describe_missing_inputs(ad, input)
        {
            return Err(reason);
        }
        match Context::new(ad).at(0).evaluate(&self.expr) {
            Ok(value) if scalar_literal(&value).is_some() => Ok(value),
            _ => {
                let reason = self.describe_missing_inputs(ad, input);
                Err(reason.unwrap_or_else(|| format!("`{}` cannot be computed", self.expr)))
            }
        }
    }

    /// Lists the expression's inputs that have no value. Returns `None` if all of them have a value.
    fn describe_missing_inputs(&self, ad: &Ad, input: &RuleInput) -> Option<String> {
        let is_missing =
            |name: &&String| if inputs::is_gpu_field(name) { !input.all_gpus_have(name) } else { !ad.contains(name) };
        let missing: BTreeSet<String> =
            self.names.iter().filter(is_missing).map(|name| inputs::describe(name)).collect();
        if missing.is_empty() {
            return None;
        }
        let conjunction = if self.has_fallback { " or " } else { " and " };
        Some(format!("not known: {}", Vec::from_iter(missing).join(conjunction)))
    }
}
