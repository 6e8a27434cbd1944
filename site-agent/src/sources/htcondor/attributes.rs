//! Typed reading of an ad. Nothing leaves the site unless it is asked for here by name, and no expression can copy
//! a secret into what is.

use std::cell::Cell;

use classad::{Ad, Context, EvalError, Expr, Value};
use gridscope_schema::UnixSeconds;

use crate::sources::files::input::lenient_text;

const NAME_BYTES: usize = 512;
const SENTENCE_BYTES: usize = 2048;
/// After this many exhausted budgets, an ad's other expressions are not tried.
const MAX_EXHAUSTED: u8 = 4;

/// Attributes that never leave, even when a site's `extra_attributes` names them.
pub fn is_secret(name: &[u8]) -> bool {
    const WHOLE: [&str; 8] =
        ["capability", "transferkey", "environment", "env", "args", "arguments", "notifyuser", "ec2userdata"];
    const PART: [&str; 9] =
        ["claimid", "_condor_priv", "x509", "token", "secret", "password", "accesskey", "credential", "email"];
    let name = String::from_utf8_lossy(name).to_ascii_lowercase();
    WHOLE.contains(&name.as_str()) || PART.iter().any(|part| name.contains(part))
}

pub struct Attributes<'a> {
    pub ad: &'a Ad,
    context: Context<'a>,
    /// The first attribute read that turned out not to be an expression.
    damage: Cell<Option<EvalError>>,
    exhausted: Cell<u8>,
}

impl<'a> Attributes<'a> {
    /// The clock stands at the ad's own last change, so that reading it again gives the same.
    pub fn new(ad: &'a Ad) -> Self {
        let context = Context::new(ad).hiding(is_secret).at(0);
        let changed = context.attribute("EnteredCurrentStatus").ok().and_then(|value| value.as_number());
        let context = context.at(changed.unwrap_or_default() as i64);
        Attributes { ad, context, damage: Cell::new(None), exhausted: Cell::new(0) }
    }

    pub fn damage(&self) -> Option<EvalError> {
        self.damage.take()
    }

    fn settle(&self, result: Result<Value, EvalError>) -> Value {
        result.unwrap_or_else(|error| {
            match error {
                EvalError::Budget => self.exhausted.set(self.exhausted.get().saturating_add(1)),
                EvalError::Syntax { .. } => self.damage.set(self.damage.take().or(Some(error))),
            }
            Value::Undefined
        })
    }

    pub fn value(&self, name: &str) -> Value {
        if self.exhausted.get() >= MAX_EXHAUSTED && !self.is_literal(name) {
            return Value::Undefined;
        }
        self.settle(self.context.attribute(name))
    }

    pub fn evaluate(&self, expr: &Expr) -> Value {
        self.settle(self.context.evaluate(expr))
    }

    pub fn has(&self, name: &str) -> bool {
        self.ad.text(name).is_some_and(|text| !text.eq_ignore_ascii_case(b"undefined") && text != b"null")
    }

    /// Whether the attribute is a plain number or string, whose value cannot have changed since it was set.
    pub fn is_literal(&self, name: &str) -> bool {
        match self.ad.text(name) {
            Some([b'"', inner @ .., b'"']) => !inner.contains(&b'"') && !inner.starts_with(b"\\/Expr("),
            Some(text) => text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.'),
            None => false,
        }
    }

    /// Whether the attribute's unevaluated text has `word` in it, in any case.
    pub fn mentions(&self, name: &str, word: &str) -> bool {
        let mentioned = |text: &[u8]| text.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()));
        self.ad.text(name).is_some_and(mentioned)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.value(name).is_true()
    }

    /// Also reads a number that was written as a string.
    fn number(&self, name: &str) -> Option<f64> {
        let number = match self.value(name) {
            Value::Str(text) => std::str::from_utf8(&text).ok()?.trim().parse().ok(),
            other => other.as_number(),
        };
        number.filter(|number: &f64| number.abs() < 9e15)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.number(name).map(|number| number as i64)
    }

    /// Something that cannot be negative, times `scale`.
    pub fn amount(&self, name: &str, scale: i64) -> Option<i64> {
        let scaled = self.number(name)? * scale as f64;
        (0.0..4e18).contains(&scaled).then(|| scaled.round() as i64)
    }

    /// A fraction of a core takes a whole one. An absurd number is kept, so that the attempt is marked for it.
    pub fn count(&self, name: &str) -> Option<u32> {
        self.number(name)
            .filter(|number| (0.0..=f64::from(u32::MAX)).contains(number))
            .map(|number| number.ceil() as u32)
    }

    /// HTCondor writes 0 or -1 for "never".
    pub fn date(&self, name: &str) -> Option<UnixSeconds> {
        self.int(name).filter(|seconds| *seconds > 0)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        text_of(&self.value(name), NAME_BYTES)
    }

    pub fn first_text(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.text(name))
    }

    /// A reason, less the job's arguments, which HTCondor quotes when it cannot start a program.
    pub fn sentence(&self, name: &str) -> Option<String> {
        let mut sentence = text_of(&self.value(name), SENTENCE_BYTES)?;
        if let Some(found) = sentence.find(" with arguments ") {
            let start = found + " with arguments ".len();
            // HTCondor's own words follow the last colon that comes before its "(errno".
            let explained = sentence[start..].rfind("(errno").map_or(sentence.len(), |at| start + at);
            let end = sentence[start..explained].rfind(": ").map_or(explained, |at| start + at);
            sentence.replace_range(start..end, "[withheld]");
        }
        Some(sentence)
    }

    /// An attribute of a nested ad.
    pub fn nested_int(&self, name: &str, inner: &str) -> Option<i64> {
        let select = || Expr::Select(Expr::Attr(name.into()).into(), inner.into());
        self.has(name).then(|| self.evaluate(&select()))?.as_number().map(|number| number as i64)
    }
}

/// A string that is not blank, or an integer, as older CRAB ids are.
pub fn text_of(value: &Value, limit: usize) -> Option<String> {
    match value {
        Value::Str(bytes) => {
            Some(bytes.trim_ascii()).filter(|bytes| !bytes.is_empty()).map(|bytes| lenient_text(bytes, limit))
        }
        Value::Int(number) => Some(number.to_string()),
        _ => None,
    }
}
