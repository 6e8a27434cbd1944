//! Finds indexes and columns by the names and patterns in a request.

use gridscope_schema::field::{Field, FieldKind};
use gridscope_store::indexes::{Column, Index, ValueSource};
use http::StatusCode;
use serde_json::Value;
use strum::VariantArray;

use crate::error::{EsError, Result};
use crate::{json, pattern};

/// The maximum number of names in a list of fields.
pub const MAX_FIELD_NAMES: usize = 100;
/// The maximum number of names in a list of indexes. The rest of a longer list counts as part of the last name.
const MAX_INDEX_NAMES: usize = 20;
/// Only this much of an unknown field's name is compared with the columns' names.
const MAX_COMPARED_CHARACTERS: usize = 100;

/// Returns the name under which clients know an index.
pub fn name(index: Index) -> String {
    format!("gridscope-{}", index.suffix())
}

pub fn names(indexes: &[Index]) -> Vec<String> {
    indexes.iter().copied().map(name).collect()
}

/// Returns the indexes that match a comma-separated list of names and patterns. An empty list matches all indexes.
pub fn find(patterns: &str) -> Result<Vec<Index>> {
    let mut found = Vec::new();
    for text in patterns.splitn(MAX_INDEX_NAMES, ',') {
        let text = if text.is_empty() || text == "_all" { "*" } else { text };
        let pattern = pattern::from_wildcard(text)?;
        let matching = Vec::from_iter(Index::VARIANTS.iter().filter(|index| pattern.is_match(&name(**index))));
        if matching.is_empty() {
            let reason = format!("no such index [{text}]: there are {}", names(Index::VARIANTS).join(", "));
            return Err(EsError::new(StatusCode::NOT_FOUND, "index_not_found_exception", reason));
        }
        found.extend(matching);
    }
    Ok(Index::VARIANTS.iter().filter(|index| found.contains(index)).copied().collect())
}

/// Returns the index that matches a list of names and patterns, or an error if several indexes match.
pub fn find_one(patterns: &str) -> Result<Index> {
    match find(patterns)?.as_slice() {
        [index] => Ok(*index),
        several => Err(EsError::unsupported(format!(
            "a search of several indexes, in which a job would count twice: name one of {}",
            names(several).join(", ")
        ))),
    }
}

/// Returns the column with this name.
///
/// An unknown name is an error. Elasticsearch would match nothing, and a typo would then look like "no jobs".
pub fn column(index: Index, column_name: &str) -> Result<&'static Column> {
    index.column(column_name).ok_or_else(|| {
        let hint = hint_for_unknown_column(index, column_name);
        EsError::invalid(format!("{} has no field [{column_name}]; {hint}", name(index)))
    })
}

/// Names another index that has the column, or else the column of `index` with the most similar name.
fn hint_for_unknown_column(index: Index, column_name: &str) -> String {
    let has_column = |other: &&Index| other.columns().iter().any(|column| column.name == column_name);
    if let Some(other) = Index::VARIANTS.iter().find(has_column) {
        return format!("{} has it", name(*other));
    }
    let prefix: String = column_name.to_lowercase().chars().take(MAX_COMPARED_CHARACTERS).collect();
    let similarity = |column: &&Column| (strsim::jaro_winkler(&prefix, column.name) * 1000.0) as u32;
    let nearest = index.columns().iter().max_by_key(similarity).map_or("", |column| column.name);
    format!("the nearest is [{nearest}]")
}

/// Returns the stored columns whose names match any of these wildcard patterns.
pub fn matching_columns(index: Index, wildcards: &[Value]) -> Result<Vec<&'static Column>> {
    let mut patterns = Vec::new();
    for wildcard in wildcards.iter().take(MAX_FIELD_NAMES + 1) {
        patterns.push(pattern::from_wildcard(&json::to_text(wildcard)?)?);
    }
    if patterns.len() > MAX_FIELD_NAMES {
        return Err(EsError::invalid(format!("a list of fields may have {MAX_FIELD_NAMES} names")));
    }
    Ok(index.stored_columns().filter(|column| patterns.iter().any(|pattern| pattern.is_match(column.name))).collect())
}

/// Returns the store's field behind a column of the jobs, attempts or holds index. The columns of the other indexes
/// have no field, and get [`Field::Timestamp`] as a placeholder.
pub fn store_field(column: &Column) -> Field {
    match column.source {
        ValueSource::Row(field) => field,
        _ => Field::Timestamp,
    }
}

/// Whether the store can list a column's values. Other columns support only the look-up of a given value.
pub fn is_aggregatable(column: &Column) -> bool {
    let field = store_field(column);
    field.kind() != FieldKind::Key && field != Field::HasPayloads
}

/// Returns the store's field for an `operation` that needs to list a column's values, such as "sorting by".
pub fn aggregatable_field(column: &Column, operation: &str) -> Result<Field> {
    if !is_aggregatable(column) {
        return Err(EsError::unsupported(format!("{operation} [{}]", column.name)));
    }
    Ok(store_field(column))
}
