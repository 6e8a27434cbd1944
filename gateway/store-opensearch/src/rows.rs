//! How a job's row is written as a document, and where each of its fields is in that document.

use std::sync::LazyLock;

use gridscope_schema::field::{Field, FieldKind, Row, Scalar, Table};
use gridscope_store::indexes::{Column, ColumnType, Index, ROW_COLUMNS, ValueSource};
use gridscope_store::summaries::{CHECKSUM_FIELDS, row_checksum};
use serde_json::{Map, Value, json};
use strum::VariantArray;

use crate::encoding::encode_value;

/// The name of the object with the fields that only the gateway reads.
pub const INTERNAL: &str = "internal";
/// The path of the stored field with the whole encoded row.
pub const ENCODED_ROW_PATH: &str = "internal.row";

static FIELD_PATHS: LazyLock<Vec<String>> = LazyLock::new(|| Field::VARIANTS.iter().copied().map(find_path).collect());

/// Returns the path under which a field is searched: its public column if that has the unconverted value, and otherwise
/// a path under [`INTERNAL`].
fn find_path(field: Field) -> String {
    let has_unconverted_value = |column: &&Column| {
        column.source == ValueSource::Row(field) && matches!(column.kind, ColumnType::Keyword | ColumnType::Long)
    };
    match ROW_COLUMNS.iter().find(has_unconverted_value) {
        Some(column) => column.name.into(),
        None => format!("{INTERNAL}.{}", field.name()),
    }
}

/// Returns the path by which a search refers to a field.
pub fn field_path(field: Field) -> &'static str {
    &FIELD_PATHS[field as usize]
}

/// Returns the fields that are under [`INTERNAL`].
pub fn internal_fields() -> impl Iterator<Item = Field> {
    Field::VARIANTS.iter().copied().filter(|field| field_path(*field).contains('.'))
}

/// Returns the document for a row: its public columns, and the [`INTERNAL`] object.
pub fn to_document(row: &Row) -> Map<String, Value> {
    let mut internal = Map::new();
    for field in internal_fields() {
        if let Some(value) = row.get(field) {
            internal.insert(field.name().into(), json!(value));
        }
    }
    for &field in Field::VARIANTS.iter().filter(|field| field.kind() == FieldKind::Set) {
        internal.insert(field.name().into(), row.set_values(field).into());
    }
    let encoded = encode_value(row);
    for (field, half) in CHECKSUM_FIELDS.into_iter().zip(row_checksum(encoded.as_bytes())) {
        internal.insert(field.name().into(), half.into());
    }
    internal.insert("row".into(), encoded.into());

    let index = if row.table == Table::Holds { Index::Holds } else { Index::Attempts };
    let mut document = index.document(row);
    document.insert(INTERNAL.into(), internal.into());
    document
}

/// Converts one part of a group's key in a response. The cluster writes a histogram's key as a float.
pub fn parse_key_part(part: Value) -> Option<Scalar<'static>> {
    match part {
        Value::String(text) => Some(text.into()),
        other => other.as_i64().or_else(|| Some(other.as_f64()? as i64)).map(Scalar::Number),
    }
}
