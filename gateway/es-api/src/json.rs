//! Strict reading of a request's JSON.

use std::str::FromStr;

use serde_json::{Map, Value};

use crate::error::{EsError, Result};

/// A JSON object from which a parser takes the members that it understands.
///
/// [`JsonObject::finish`] refuses any member that is left, because ignoring a member could change the response.
pub struct JsonObject {
    /// The object's name in error messages.
    name: String,
    members: Map<String, Value>,
}

impl JsonObject {
    pub fn new(name: &str, value: Value) -> Result<JsonObject> {
        match value {
            Value::Object(members) => Ok(JsonObject { name: name.into(), members }),
            other => Err(EsError::invalid(format!("[{name}] must be an object, and is {other}"))),
        }
    }

    /// Removes a member and returns its value. A null value counts as absent.
    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.members.shift_remove(name).filter(|value| !value.is_null())
    }

    pub fn take_required(&mut self, name: &str) -> Result<Value> {
        self.take(name).ok_or_else(|| EsError::invalid(format!("[{}] needs [{name}]", self.name)))
    }

    pub fn take_text(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name).as_ref().map(to_text).transpose()
    }

    pub fn take_required_text(&mut self, name: &str) -> Result<String> {
        to_text(&self.take_required(name)?)
    }

    /// Takes a member that can be a number or a string, because Grafana sends many numbers as strings.
    pub fn take_number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.take_text(name)? else { return Ok(None) };
        match text.parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(EsError::invalid(format!("[{name}] of [{}] cannot be {text:?}", self.name))),
        }
    }

    /// Takes a member that is a list. A single value counts as a list of one, and an absent member as an empty list.
    pub fn take_list(&mut self, name: &str) -> Vec<Value> {
        self.take(name).map(into_list).unwrap_or_default()
    }

    /// Takes the member `field`, which names a column.
    pub fn take_field_name(&mut self) -> Result<String> {
        // A script takes the place of a field, so an error about the missing field would mislead.
        if self.members.contains_key("script") {
            return Err(EsError::unsupported(format!("[script] in [{}]", self.name)));
        }
        self.take_required_text("field")
    }

    /// Discards members that cannot change the response.
    pub fn ignore(&mut self, names: &[&str]) {
        for name in names {
            self.take(name);
        }
    }

    /// Returns an error that names the first member that has not been taken.
    pub fn finish(self) -> Result<()> {
        match self.members.keys().next() {
            Some(name) => Err(EsError::unsupported(format!("[{name}] in [{}]", self.name))),
            None => Ok(()),
        }
    }

    /// Returns the name and the value of the remaining member, or an error unless exactly one member remains.
    pub fn into_only_member(self) -> Result<(String, Value)> {
        let names = Vec::from_iter(self.members.keys().map(String::as_str)).join(", ");
        let mut members = self.members.into_iter();
        match (members.next(), members.next()) {
            (Some(member), None) => Ok(member),
            _ => Err(EsError::invalid(format!("[{}] must have exactly one member, and has [{names}]", self.name))),
        }
    }

    /// Returns the members that have not been taken.
    pub fn into_members(self) -> Map<String, Value> {
        self.members
    }
}

/// Parses JSON text. Blank text counts as an empty object. `name` says in an error where the text came from.
pub fn parse(text: &str, name: &str) -> Result<Value> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(Map::new().into());
    }
    serde_json::from_str(text).map_err(|error| EsError::invalid(format!("{name} is not JSON: {error}")))
}

/// Returns a string, a number or a boolean as text.
pub fn to_text(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        other => Err(EsError::invalid(format!("expected a text or a number, and found {other}"))),
    }
}

/// Returns the items of an array. Any other value counts as a list of one.
pub fn into_list(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => vec![other],
    }
}

/// Reads a sort direction, which is `asc` or `desc`.
pub fn is_descending(direction: &Value) -> Result<bool> {
    let direction = to_text(direction)?;
    match direction.to_lowercase().as_str() {
        "asc" => Ok(false),
        "desc" => Ok(true),
        _ => Err(EsError::invalid(format!("an order is asc or desc, and not {direction:?}"))),
    }
}
