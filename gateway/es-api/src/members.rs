//! Takes a request's JSON apart. A member that nothing has taken is refused by name, as ignoring it could change the
//! answer.

use gridscope_store::indexes::{Column, Index};
use serde_json::{Map, Value};
use strum::VariantArray;

use crate::problem::{Problem, Result};

pub struct Members {
    /// What they belong to.
    of: String,
    left: Map<String, Value>,
}

impl Members {
    pub fn of(name: &str, value: Value) -> Result<Members> {
        match value {
            Value::Object(left) => Ok(Members { of: name.into(), left }),
            other => Err(Problem::wrong(format!("[{name}] must be an object, and is {other}"))),
        }
    }

    /// Null counts as absent.
    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.left.shift_remove(name).filter(|value| !value.is_null())
    }

    pub fn need(&mut self, name: &str) -> Result<Value> {
        self.take(name).ok_or_else(|| Problem::wrong(format!("[{}] needs [{name}]", self.of)))
    }

    /// For those that cannot change the answer.
    pub fn ignore(&mut self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.take(name));
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name).as_ref().map(text).transpose()
    }

    /// Grafana sends many numbers as text.
    pub fn parsed<T: std::str::FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        text.parse().map(Some).map_err(|_| Problem::wrong(format!("[{name}] of [{}] cannot be {text:?}", self.of)))
    }

    pub fn column(&mut self, index: Index) -> Result<&'static Column> {
        // Else the message would be that a script lacks its field.
        if self.left.contains_key("script") {
            return Err(Problem::unsupported(format!("[script] in [{}]", self.of)));
        }
        column(index, &text(&self.need("field")?)?)
    }

    pub fn finish(self) -> Result<()> {
        self.left.keys().next().map_or(Ok(()), |name| Err(Problem::unsupported(format!("[{name}] in [{}]", self.of))))
    }

    /// The one member that is left.
    pub fn only(self) -> Result<(String, Value)> {
        let names = Vec::from_iter(self.left.keys().map(String::as_str)).join(", ");
        let mut members = self.left.into_iter();
        match (members.next(), members.next()) {
            (Some(only), None) => Ok(only),
            _ => Err(Problem::wrong(format!("[{}] must have exactly one member, and has [{names}]", self.of))),
        }
    }

    pub fn rest(self) -> Map<String, Value> {
        self.left
    }
}

pub fn text(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        other => Err(Problem::wrong(format!("expected a text or a number, and found {other}"))),
    }
}

/// One stands for a list of one.
pub fn list(value: Option<Value>) -> Vec<Value> {
    match value {
        Some(Value::Array(items)) => items,
        other => other.into_iter().collect(),
    }
}

/// Elasticsearch finds nothing in a field that it lacks, and a slip of the pen would then read as "no jobs".
pub fn column(index: Index, name: &str) -> Result<&'static Column> {
    index.column(name).ok_or_else(|| {
        let start: String = name.to_lowercase().chars().take(100).collect();
        let likeness = |column: &&Column| (strsim::jaro_winkler(&start, column.name) * 1000.0) as u32;
        let nearest = index.columns().iter().max_by_key(likeness).map_or("", |column| column.name);
        let other = Index::VARIANTS.iter().find(|other| other.columns().iter().any(|column| column.name == name));
        let hint = other.map_or_else(
            || format!("the nearest is [{nearest}]"),
            |other| format!("gridscope-{} has it", other.suffix()),
        );
        Problem::wrong(format!("gridscope-{} has no field [{name}]; {hint}", index.suffix()))
    })
}
