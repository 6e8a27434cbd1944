//! Reads an ad's attributes as typed values.
//!
//! An attribute leaves the site only if some code reads it by name. Secrets are undefined to every expression, so a
//! job cannot copy a secret into an attribute that is read.

use std::cell::Cell;
use std::sync::Arc;

use classad::{Ad, Context, EvalError, Expr, Value};
use gridscope_runtime::text;
use gridscope_schema::UnixSeconds;

const MAX_NAME_BYTES: usize = 512;
const MAX_REASON_BYTES: usize = 2048;
/// The number of times that an ad may exhaust the evaluator's budget. After that, only its literals are read.
const MAX_EXHAUSTED_BUDGETS: u8 = 4;

/// Returns whether an attribute must never leave the site, even if the `extra_attributes` setting names it.
pub fn is_secret(name: &[u8]) -> bool {
    const SECRET_NAMES: [&str; 8] =
        ["capability", "transferkey", "environment", "env", "args", "arguments", "notifyuser", "ec2userdata"];
    const SECRET_WORDS: [&str; 9] =
        ["claimid", "_condor_priv", "x509", "token", "secret", "password", "accesskey", "credential", "email"];
    SECRET_NAMES.iter().any(|secret| name.eq_ignore_ascii_case(secret.as_bytes()))
        || SECRET_WORDS.iter().any(|word| contains_ignoring_case(name, word))
}

fn contains_ignoring_case(bytes: &[u8], word: &str) -> bool {
    bytes.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}

/// A view of one ad that evaluates attributes, and remembers evaluation errors.
pub struct Attributes<'a> {
    pub ad: &'a Ad,
    context: Context<'a>,
    /// The error of the first attribute that was read and could not be parsed.
    syntax_error: Cell<Option<EvalError>>,
    exhausted_budgets: Cell<u8>,
}

impl<'a> Attributes<'a> {
    /// Creates the view. Expressions see `EnteredCurrentStatus` as the current time, so an ad always gives the same
    /// values.
    pub fn new(ad: &'a Ad) -> Self {
        let context = Context::new(ad).hiding(is_secret).at(0);
        let entered_status = context.attribute("EnteredCurrentStatus").ok().and_then(|value| value.as_number());
        let context = context.at(entered_status.unwrap_or_default() as i64);
        Attributes { ad, context, syntax_error: Cell::new(None), exhausted_budgets: Cell::new(0) }
    }

    /// Returns and clears the error of the first attribute that was read and could not be parsed.
    pub fn take_syntax_error(&self) -> Option<EvalError> {
        self.syntax_error.take()
    }

    fn value_or_undefined(&self, result: Result<Value, EvalError>) -> Value {
        match result {
            Ok(value) => return value,
            Err(EvalError::Budget) => self.exhausted_budgets.set(self.exhausted_budgets.get().saturating_add(1)),
            Err(error @ EvalError::Syntax { .. }) => self.syntax_error.set(self.syntax_error.take().or(Some(error))),
        }
        Value::Undefined
    }

    /// Evaluates an attribute. The value is undefined if the attribute cannot be evaluated.
    pub fn value(&self, name: &str) -> Value {
        if self.exhausted_budgets.get() >= MAX_EXHAUSTED_BUDGETS && !self.is_literal(name) {
            return Value::Undefined;
        }
        self.value_or_undefined(self.context.attribute(name))
    }

    pub fn evaluate(&self, expr: &Expr) -> Value {
        self.value_or_undefined(self.context.evaluate(expr))
    }

    /// Returns whether the ad has an attribute that is not written as `undefined` or `null`.
    pub fn has(&self, name: &str) -> bool {
        self.ad.text(name).is_some_and(|text| !text.eq_ignore_ascii_case(b"undefined") && text != b"null")
    }

    /// Returns whether an attribute is a plain number or string, whose value cannot have changed since it was set.
    pub fn is_literal(&self, name: &str) -> bool {
        match self.ad.text(name) {
            Some([b'"', inner @ .., b'"']) => !inner.contains(&b'"') && !inner.starts_with(b"\\/Expr("),
            Some(text) => text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.'),
            None => false,
        }
    }

    /// Returns whether an attribute's unevaluated text contains `word`, ignoring case.
    pub fn mentions(&self, name: &str, word: &str) -> bool {
        self.ad.text(name).is_some_and(|text| contains_ignoring_case(text, word))
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.value(name).is_true()
    }

    /// Reads a number, even one that was written as a string.
    fn number(&self, name: &str) -> Option<f64> {
        let number: f64 = match self.value(name) {
            Value::Str(text) => std::str::from_utf8(&text).ok()?.trim().parse().ok()?,
            other => other.as_number()?,
        };
        (number.abs() < 9e15).then_some(number)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.number(name).map(|number| number as i64)
    }

    /// Reads a quantity that cannot be negative, and multiplies it by `scale`.
    pub fn amount(&self, name: &str, scale: i64) -> Option<i64> {
        let scaled = self.number(name)? * scale as f64;
        (0.0..4e18).contains(&scaled).then(|| scaled.round() as i64)
    }

    /// Reads a count, rounded up: a fraction of a core occupies a whole core.
    ///
    /// An absurdly large count is returned too, so that the gateway marks the attempt as implausible.
    pub fn count(&self, name: &str) -> Option<u32> {
        let number = self.number(name)?;
        (0.0..=f64::from(u32::MAX)).contains(&number).then(|| number.ceil() as u32)
    }

    /// Reads a timestamp. HTCondor writes 0 or -1 for "never", and both give `None`.
    pub fn date(&self, name: &str) -> Option<UnixSeconds> {
        self.int(name).filter(|seconds| *seconds > 0)
    }

    pub fn raw_text(&self, name: &str) -> Option<RawText> {
        RawText::new(self.value(name))
    }

    /// Reads the first of several attributes that has any text.
    pub fn first_raw_text(&self, names: &[&str]) -> Option<RawText> {
        names.iter().find_map(|name| self.raw_text(name))
    }

    /// Reads a name or another short text, for display. Keys and identities need `facts::identity::read_id` instead.
    pub fn text(&self, name: &str) -> Option<String> {
        self.raw_text(name).map(|text| text.to_name())
    }

    /// Reads the first of several attributes that has any text, for display.
    pub fn first_text(&self, names: &[&str]) -> Option<String> {
        self.first_raw_text(names).map(|text| text.to_name())
    }

    /// Reads the reason for a hold, an eviction or the like, without the job's arguments.
    pub fn reason(&self, name: &str) -> Option<String> {
        self.raw_text(name).map(|text| text.to_reason())
    }

    /// Reads the attribute `inner` of the nested ad `name`.
    pub fn nested_int(&self, name: &str, inner: &str) -> Option<i64> {
        if !self.has(name) {
            return None;
        }
        let selection = Expr::Select(Expr::Attr(name.into()).into(), inner.into());
        self.evaluate(&selection).as_number().map(|number| number as i64)
    }
}

/// The bytes of a string value that is not blank. They need not be UTF-8.
pub struct RawText(Arc<[u8]>);

impl RawText {
    /// Takes a string that is not blank, or the digits of an integer, because older CRAB ids are integers.
    pub fn new(value: Value) -> Option<RawText> {
        match value {
            Value::Str(bytes) if !bytes.trim_ascii().is_empty() => Some(RawText(bytes)),
            Value::Int(number) => Some(RawText(number.to_string().as_bytes().into())),
            _ => None,
        }
    }

    /// Returns the bytes without the white space around them.
    pub fn bytes(&self) -> &[u8] {
        self.0.trim_ascii()
    }

    /// Decodes a name for display.
    pub fn to_name(&self) -> String {
        decode_truncated(self.bytes(), MAX_NAME_BYTES)
    }

    /// Decodes a reason for display, without the job's arguments.
    pub fn to_reason(&self) -> String {
        withhold_arguments(decode_truncated(self.bytes(), MAX_REASON_BYTES))
    }
}

/// Decodes text and cuts it to `max_bytes`, without decoding the part that is cut off.
pub fn decode_truncated(bytes: &[u8], max_bytes: usize) -> String {
    // Four more bytes complete any character that spans the limit, and show `truncate` that the text goes on.
    let start = &bytes[..bytes.len().min(max_bytes + 4)];
    text::truncate(&text::decode(start), max_bytes)
}

/// Removes the job's arguments from a reason. HTCondor quotes them when it cannot start a program.
pub fn withhold_arguments(mut reason: String) -> String {
    const MARKER: &str = " with arguments ";
    let Some(marker) = reason.find(MARKER) else { return reason };
    let start = marker + MARKER.len();
    // HTCondor's own explanation follows the last colon before "(errno".
    let errno = reason[start..].rfind("(errno").map_or(reason.len(), |offset| start + offset);
    let end = reason[start..errno].rfind(": ").map_or(errno, |offset| start + offset);
    reason.replace_range(start..end, "[withheld]");
    reason
}
