//! Writes values as ClassAd source text, which is the form in which an ad takes them.

use classad::{Ad, Expr, Value};

/// Sets an attribute to an expression.
pub(super) fn set_attribute(ad: &mut Ad, name: &str, expression: &str) {
    // The insert fails only if the ad is full. The limits on the numbers of rules and terms prevent that.
    _ = ad.insert(name.as_bytes(), expression.as_bytes());
}

/// Writes a number as a real, so that `/` never does integer division. A number that is not finite becomes `error`.
pub(super) fn real_literal(number: f64) -> String {
    if number.is_finite() { format!("{number:?}") } else { "error".into() }
}

pub(super) fn string_literal(text: &str) -> String {
    Expr::Str(text.as_bytes().into()).to_string()
}

/// Writes a boolean, a string or a finite number. Returns `None` for any other value.
pub(super) fn scalar_literal(value: &Value) -> Option<String> {
    match value {
        Value::Bool(boolean) => Some(boolean.to_string()),
        Value::Str(text) => Some(Expr::Str(text.clone()).to_string()),
        other => other.as_number().filter(|number| number.is_finite()).map(real_literal),
    }
}
