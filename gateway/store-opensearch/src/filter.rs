//! Translates a [`Filter`] to the cluster's query language.

use std::collections::BTreeMap;

use gridscope_schema::field::{Field, Scalar};
use gridscope_store::query::Filter;
use serde_json::{Value, json};

use crate::rows::field_path;

/// The cluster's default limit on the values in one `terms` clause.
const MAX_TERMS_PER_CLAUSE: usize = 65_536;

pub fn to_query(filter: &Filter) -> Value {
    match filter {
        Filter::All(parts) if parts.is_empty() => json!({ "match_all": {} }),
        Filter::All(parts) => json!({ "bool": { "filter": parts.iter().map(to_query).collect::<Value>() } }),
        Filter::Any(parts) if parts.is_empty() => json!({ "match_none": {} }),
        Filter::Any(parts) => json!({ "bool": { "should": alternatives(parts), "minimum_should_match": 1 } }),
        Filter::Not(inner) => json!({ "bool": { "must_not": to_query(inner) } }),
        Filter::Is(field, value) => json!({ "term": { field_path(*field): value } }),
        Filter::StartsWith(field, prefix) => prefix_query(field_path(*field), prefix),
        Filter::Contains(field, substring) => {
            json!({ "regexp": { field_path(*field): format!(".*{}.*", case_insensitive_pattern(substring)) } })
        }
        Filter::Like(field, pattern) => json!({ "wildcard": { field_path(*field): pattern.replace('\\', "\\\\") } }),
        Filter::Tagged(_) => json!({ "match_none": {} }),
        Filter::Between(_, low, high) if low > high => json!({ "match_none": {} }),
        Filter::Between(field, low, high) => json!({ "range": { field_path(*field): { "gte": low, "lte": high } } }),
        Filter::Exists(field) => json!({ "exists": { "field": field_path(*field) } }),
    }
}

/// Returns the query for the documents whose keyword at `path` starts with `prefix`.
pub fn prefix_query(path: &str, prefix: &str) -> Value {
    json!({ "range": { path: { "gte": prefix, "lt": format!("{prefix}{}", char::MAX) } } })
}

/// Returns the clauses for [`Filter::Any`], with all values of one field in a single `terms` clause.
///
/// A query may have only about a thousand clauses, but one clause may list many more values.
fn alternatives(parts: &[Filter]) -> Vec<Value> {
    let mut values_by_field = BTreeMap::<Field, Vec<&Scalar>>::new();
    let mut clauses = Vec::new();
    for part in parts {
        match part {
            Filter::Is(field, value) => values_by_field.entry(*field).or_default().push(value),
            other => clauses.push(to_query(other)),
        }
    }
    for (field, values) in values_by_field {
        for chunk in values.chunks(MAX_TERMS_PER_CLAUSE) {
            clauses.push(json!({ "terms": { field_path(field): chunk } }));
        }
    }
    clauses
}

/// Returns a regular expression that matches lower-case `text` in any case, such as `[aA][bB]` for `ab`.
///
/// The cluster's own `case_insensitive` option handles only ASCII.
fn case_insensitive_pattern(text: &str) -> String {
    let mut pattern = String::new();
    for character in text.chars() {
        pattern.push('[');
        push_escaped(&mut pattern, character);
        // An upper-case form of several characters, such as "SS" for 'ß', does not fit in a character class.
        let upper_case = character.to_uppercase();
        if upper_case.len() == 1 {
            for upper in upper_case {
                push_escaped(&mut pattern, upper);
            }
        }
        pattern.push(']');
    }
    pattern
}

fn push_escaped(pattern: &mut String, character: char) {
    if character.is_ascii_punctuation() {
        pattern.push('\\');
    }
    pattern.push(character);
}
