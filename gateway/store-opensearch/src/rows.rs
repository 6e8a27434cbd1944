//! How rows and filters are written for a cluster.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_schema::document::{FormatError, decode, encode};
use gridscope_schema::field::{Field, Kind, Row, Scalar, Table};
use gridscope_store::Result;
use gridscope_store::indexes::{Index, Place, ROW_COLUMNS, Type};
use gridscope_store::query::Filter;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use strum::VariantArray;

/// The object that holds what only the gateway reads.
pub const INTERNAL: &str = "internal";
/// The whole row.
pub const STORED: &str = "internal.row";
const VALUE_FORMAT: u8 = 1;

/// A field is searched in Grafana's own column where that has it unchanged.
static PATHS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let path = |field: &Field| {
        let mut columns = ROW_COLUMNS.iter().filter(|column| matches!(column.kind, Type::Keyword | Type::Long));
        let own = columns.find(|column| column.place == Place::Row(*field));
        own.map_or_else(|| format!("{INTERNAL}.{}", field.name()), |column| column.name.into())
    };
    Field::VARIANTS.iter().map(path).collect()
});

pub fn path(field: Field) -> &'static str {
    &PATHS[field as usize]
}

pub fn is_internal(field: Field) -> bool {
    path(field).contains('.')
}

/// A value that the cluster only keeps: a version byte and MessagePack, in Base64.
pub fn pack(value: &impl Serialize) -> String {
    STANDARD.encode(encode(VALUE_FORMAT, value))
}

pub fn bytes(packed: &str) -> Result<Vec<u8>> {
    Ok(STANDARD.decode(packed).map_err(|error| FormatError::Damaged(error.to_string()))?)
}

pub fn unpack<T: DeserializeOwned>(packed: &str) -> Result<T> {
    Ok(decode(VALUE_FORMAT, &bytes(packed)?)?)
}

pub fn document(row: &Row) -> Map<String, Value> {
    let fields = Field::VARIANTS.iter().filter(|field| is_internal(**field));
    let mut internal: Map<String, Value> =
        fields.filter_map(|field| Some((field.name().into(), json!(row.get(*field)?)))).collect();
    for field in Field::VARIANTS.iter().filter(|field| field.kind() == Kind::Set) {
        internal.insert(field.name().into(), row.set(*field).into());
    }
    internal.insert("row".into(), pack(row).into());
    let mut document = if row.table == Table::Holds { Index::Holds } else { Index::Attempts }.document(row);
    document.insert(INTERNAL.into(), internal.into());
    document
}

pub fn query(filter: &Filter) -> Value {
    match filter {
        Filter::All(parts) if parts.is_empty() => json!({ "match_all": {} }),
        Filter::All(parts) => json!({ "bool": { "filter": parts.iter().map(query).collect::<Value>() } }),
        Filter::Any(parts) if parts.is_empty() => json!({ "match_none": {} }),
        Filter::Any(parts) => {
            // A query may have only about a thousand clauses, but one clause may list many more values.
            let (mut values, mut clauses) = (BTreeMap::<Field, Vec<&Scalar>>::new(), Vec::new());
            for part in parts {
                match part {
                    Filter::Is(field, value) => values.entry(*field).or_default().push(value),
                    other => clauses.push(query(other)),
                }
            }
            for (field, values) in values {
                clauses.extend(values.chunks(65_536).map(|some| json!({ "terms": { path(field): some } })));
            }
            json!({ "bool": { "should": clauses, "minimum_should_match": 1 } })
        }
        Filter::Not(inner) => json!({ "bool": { "must_not": query(inner) } }),
        Filter::Is(field, value) => json!({ "term": { path(*field): value } }),
        Filter::StartsWith(field, prefix) => {
            json!({ "range": { path(*field): { "gte": prefix, "lt": format!("{prefix}{}", char::MAX) } } })
        }
        Filter::Contains(field, part) => json!({ "regexp": { path(*field): format!(".*{}.*", in_any_case(part)) } }),
        Filter::Tagged(_) => json!({ "match_none": {} }),
        Filter::Between(_, low, high) if low > high => json!({ "match_none": {} }),
        Filter::Between(field, low, high) => json!({ "range": { path(*field): { "gte": low, "lte": high } } }),
        Filter::Known(field) => json!({ "exists": { "field": path(*field) } }),
    }
}

/// A regular expression for `text`. The cluster's own option to ignore case knows only ASCII.
fn in_any_case(text: &str) -> String {
    let class = |letter: char| {
        let upper = Some(letter.to_uppercase()).filter(|upper| upper.len() == 1).into_iter().flatten();
        let escaped = |form: char| if form.is_ascii_punctuation() { format!("\\{form}") } else { form.into() };
        format!("[{}]", String::from_iter([letter].into_iter().chain(upper).map(escaped)))
    };
    text.chars().map(class).collect()
}

/// A part of a group's key. A histogram's is written as a float.
pub fn scalar(part: Value) -> Option<Scalar<'static>> {
    match part {
        Value::String(text) => Some(text.into()),
        other => other.as_i64().or_else(|| Some(other.as_f64()? as i64)).map(Scalar::Number),
    }
}
