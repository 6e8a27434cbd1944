//! What an expression evaluates to.

use std::sync::Arc;

use crate::{Expr, Record};

/// The result of an evaluation. `Display` prints it as `condor_q -autoformat` does.
#[derive(Clone, Debug)]
pub enum Value {
    Undefined,
    Error,
    Bool(bool),
    Int(i64),
    Real(f64),
    /// Bytes, which need not be UTF-8.
    Str(Arc<[u8]>),
    /// Unix seconds, and the seconds east of UTC to show them in.
    AbsTime(i64, i32),
    /// A duration in seconds.
    RelTime(f64),
    List(Arc<List>),
    Ad(Arc<Nested>),
}

/// A list's elements, evaluated.
#[derive(Debug)]
pub struct List {
    pub items: Vec<Value>,
    /// The expressions of a list literal, kept so that the list prints as it was written.
    pub(crate) source: Option<Arc<[Expr]>>,
}

/// A nested ad, with the ads around it in which its names are also looked up.
#[derive(Debug)]
pub struct Nested {
    pub record: Arc<Record>,
    pub(crate) outer: Scope,
}

/// Where names are looked up.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    /// Whether the outermost ad is the target of the match.
    pub in_target: bool,
    pub nested: Option<Arc<Nested>>,
}

impl Scope {
    pub const MY: Scope = Scope { in_target: false, nested: None };

    pub fn inside(ad: &Arc<Nested>) -> Scope {
        Scope { in_target: ad.outer.in_target, nested: Some(ad.clone()) }
    }
}

impl Value {
    pub fn string(bytes: impl AsRef<[u8]>) -> Value {
        Value::Str(bytes.as_ref().into())
    }

    pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
        Value::List(Arc::new(List { items: items.into_iter().collect(), source: None }))
    }

    /// Returns the value as a condition: a boolean, or a number that is true unless zero.
    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Value::Bool(b) => Some(b),
            Value::Int(n) => Some(n != 0),
            Value::Real(x) => Some(x != 0.0),
            _ => None,
        }
    }

    /// Whether a constraint with this value matches.
    pub fn is_true(&self) -> bool {
        self.as_bool() == Some(true)
    }

    /// Returns the value of an integer or a real.
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Value::Int(n) => Some(n as f64),
            Value::Real(x) => Some(x),
            _ => None,
        }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Value::Str(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn is_undefined(&self) -> bool {
        matches!(self, Value::Undefined)
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Value::Error)
    }
}
