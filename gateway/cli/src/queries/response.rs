//! A typed response together with the JSON that it was decoded from.
//!
//! Tables read the typed data. `--format json` and `--format csv` print the JSON, which has the gateway's own order of
//! keys and spelling of numbers. [`field!`] selects the same field in both.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub struct Response<T> {
    pub data: T,
    pub json: Value,
}

impl<T: DeserializeOwned> Response<T> {
    pub fn from_json(json: Value) -> serde_json::Result<Response<T>> {
        Ok(Response { data: decode(&json)?, json })
    }
}

impl<T> Response<T> {
    pub fn as_field(&self) -> Field<'_, T> {
        Field { data: &self.data, json: &self.json, rust_name: "" }
    }
}

/// Decodes JSON into generated types.
///
/// Those types hold an `Int` as `i64`, but the gateway passes on `u64` counters from agents. Larger values are clamped,
/// so that one agent's absurd counter cannot make every command fail.
pub fn decode<T: DeserializeOwned>(json: &Value) -> serde_json::Result<T> {
    T::deserialize(json).or_else(|_| {
        let mut clamped = json.clone();
        clamp_integers(&mut clamped);
        T::deserialize(&clamped)
    })
}

fn clamp_integers(json: &mut Value) {
    match json {
        Value::Number(number) if number.is_u64() && !number.is_i64() => *number = i64::MAX.into(),
        Value::Array(items) => items.iter_mut().for_each(clamp_integers),
        Value::Object(members) => members.values_mut().for_each(clamp_integers),
        _ => {}
    }
}

/// Selects a [`Field`] of a [`Response`] or of another `Field`: `field!(response.usage.rows)`.
///
/// The JSON keys are derived from the Rust field names, which the compiler checks. The path must not go through a
/// fragment that is spread beside other fields, as such a fragment has a Rust field but no JSON key.
macro_rules! field {
    ($parent:ident $(. $name:ident)+) => {
        $parent.as_field()$(.child(stringify!($name), |parent| &parent.$name))+
    };
}
pub(crate) use field;

/// A part of a [`Response`].
pub struct Field<'a, T> {
    pub data: &'a T,
    pub json: &'a Value,
    /// The field's name in its parent struct. Empty for a whole response and for an item of a list.
    rust_name: &'static str,
}

// A derive would require `T: Copy`.
impl<T> Copy for Field<'_, T> {}

impl<T> Clone for Field<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, T> Field<'a, T> {
    /// Lets [`field!`] start from a field as it does from a response.
    pub fn as_field(self) -> Field<'a, T> {
        self
    }

    /// One step of [`field!`].
    pub fn child<U>(self, rust_name: &'static str, select: impl FnOnce(&'a T) -> &'a U) -> Field<'a, U> {
        Field { data: select(self.data), json: &self.json[camel_case(rust_name)], rust_name }
    }

    /// Returns the field's key in its parent's JSON.
    pub fn key(self) -> String {
        camel_case(self.rust_name)
    }

    /// Returns the field's key and JSON, for use as a member of another object.
    pub fn entry(self) -> (String, Value) {
        (self.key(), self.json.clone())
    }

    /// Returns the members of the field's JSON object.
    pub fn members(self) -> Map<String, Value> {
        self.json.as_object().cloned().unwrap_or_default()
    }

    /// Returns the members of the field's JSON object, except for `child`.
    pub fn members_without<U>(self, child: Field<U>) -> Map<String, Value> {
        let mut members = self.members();
        members.shift_remove(&child.key());
        members
    }
}

impl<'a, T> Field<'a, Option<T>> {
    /// Returns `None` if the field is null.
    pub fn non_null(self) -> Option<Field<'a, T>> {
        Some(Field { data: self.data.as_ref()?, json: self.json, rust_name: self.rust_name })
    }
}

impl<'a, T> Field<'a, Vec<T>> {
    pub fn items(self) -> impl Iterator<Item = Field<'a, T>> {
        self.data.iter().zip(self.json_items()).map(|(data, json)| Field { data, json, rust_name: "" })
    }

    pub fn json_items(self) -> &'a [Value] {
        self.json.as_array().map_or(&[], Vec::as_slice)
    }
}

fn camel_case(snake_case: &str) -> String {
    let mut words = snake_case.split('_');
    let mut name = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut characters = word.chars();
        name.extend(characters.next().map(|first| first.to_ascii_uppercase()));
        name.extend(characters);
    }
    name
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Task {
        by_exit_code: Vec<Group>,
    }

    #[derive(Deserialize)]
    struct Group {
        count: i64,
    }

    #[test]
    fn a_field_has_its_data_and_its_unchanged_json() {
        let response = Response::<Task>::from_json(json!({ "byExitCode": [{ "count": u64::MAX }] })).unwrap();
        let groups = field!(response.by_exit_code);
        assert_eq!(groups.key(), "byExitCode");
        let group = groups.items().next().unwrap();
        assert_eq!(*field!(group.count).data, i64::MAX);
        assert_eq!(*field!(group.count).json, json!(u64::MAX));
    }
}
