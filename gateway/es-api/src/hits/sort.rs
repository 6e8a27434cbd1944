//! The order of hits, and the `search_after` cursor that continues in that order.

use std::cmp::Ordering;

use gridscope_schema::field::{Field, Row, Scalar};
use gridscope_store::indexes::{Column, ColumnType, ColumnValues, IntervalRow};
use gridscope_store::query::{Sort, Values};
use serde_json::{Map, Value, json};

use crate::error::{EsError, Result};
use crate::json::JsonObject;
use crate::query::ParseContext;
use crate::{indexes, json};

/// The fields that `_doc` stands for in the store. Together they identify a row.
const DOC_ORDER_FIELDS: [Field; 2] = [Field::JobNumber, Field::Position];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SortBy {
    /// `_doc`: an order of the gateway's own, in which no two documents tie.
    Doc,
    Column(&'static Column),
}

pub struct SortKey {
    pub by: SortBy,
    pub is_descending: bool,
}

/// A search's `sort` and `search_after`.
pub struct HitOrder {
    pub keys: Vec<SortKey>,
    /// The value of each key in the last hit of the previous page.
    cursor: Option<Values>,
}

impl HitOrder {
    pub fn parse(body: &mut JsonObject, context: &ParseContext) -> Result<HitOrder> {
        let keys = parse_keys(body.take_list("sort"), context)?;
        let cursor = match body.take("search_after") {
            None => None,
            Some(Value::Array(values)) if values.len() == keys.len() && !keys.is_empty() => {
                let parts = values.iter().zip(&keys).map(|(value, key)| parse_cursor_part(value, key, context));
                Some(parts.collect::<Result<_>>()?)
            }
            Some(_) => return Err(invalid_cursor()),
        };
        Ok(HitOrder { keys, cursor })
    }

    /// Returns the order and the cursor in the store's terms.
    pub fn for_store(&self) -> Result<(Vec<Sort>, Option<Values>)> {
        let mut sort = Vec::new();
        let mut store_cursor = Values::new();
        for (position, key) in self.keys.iter().enumerate() {
            let descending = key.is_descending;
            let cursor_part = self.cursor.as_ref().map(|cursor| &cursor[position]);
            match key.by {
                SortBy::Column(column) => {
                    sort.push(Sort { field: indexes::aggregatable_field(column, "sorting by")?, descending });
                    if let Some(value) = cursor_part {
                        store_cursor.push(value.clone());
                    }
                }
                SortBy::Doc => {
                    sort.extend(DOC_ORDER_FIELDS.map(|field| Sort { field, descending }));
                    if let Some(Some(Scalar::Text(doc_value))) = cursor_part {
                        store_cursor.extend(parse_doc_value(doc_value)?);
                    }
                }
            }
        }
        // The store breaks ties by two more fields. Their largest values skip every row that ties with the cursor.
        store_cursor.extend([Some(i64::MAX.into()), Some(i64::MAX.into())]);
        Ok((sort, self.cursor.is_some().then_some(store_cursor)))
    }

    /// Returns the rows that come after the cursor, in this order.
    pub fn sort_intervals<'a>(&self, rows: impl Iterator<Item = &'a IntervalRow>) -> Vec<&'a IntervalRow> {
        let mut keyed_rows = Vec::new();
        for row in rows {
            let values = self.sort_values(row);
            if self.cursor.as_ref().is_none_or(|cursor| self.compare(&values, cursor).is_gt()) {
                keyed_rows.push((values, row));
            }
        }
        keyed_rows.sort_by(|(left, _), (right, _)| self.compare(left, right));
        keyed_rows.into_iter().map(|(_, row)| row).collect()
    }

    fn sort_values<'a>(&self, row: &'a IntervalRow) -> Vec<Option<Scalar<'a>>> {
        let value_of = |key: &SortKey| match key.by {
            SortBy::Doc => Some(row.id().into()),
            SortBy::Column(column) => row.value(column.source),
        };
        self.keys.iter().map(value_of).collect()
    }

    /// Compares the sort values of two documents. An absent value comes last in either direction.
    fn compare(&self, left: &[Option<Scalar>], right: &[Option<Scalar>]) -> Ordering {
        for ((left, right), key) in left.iter().zip(right).zip(&self.keys) {
            let ordering = match (left, right) {
                (Some(left), Some(right)) if key.is_descending => right.cmp(left),
                (Some(left), Some(right)) => left.cmp(right),
                _ => left.is_none().cmp(&right.is_none()),
            };
            if ordering.is_ne() {
                return ordering;
            }
        }
        Ordering::Equal
    }
}

/// Parses the entries of `sort`. An entry is a column's name, or an object that maps names to directions.
fn parse_keys(entries: Vec<Value>, context: &ParseContext) -> Result<Vec<SortKey>> {
    let mut keys: Vec<SortKey> = Vec::new();
    for entry in entries {
        let options_by_name = match entry {
            Value::String(name) => Map::from_iter([(name, "asc".into())]),
            other => JsonObject::new("sort", other)?.into_members(),
        };
        for (name, options) in options_by_name {
            let direction = parse_direction(options)?;
            let by = match name.as_str() {
                "_doc" => SortBy::Doc,
                "_score" | "_id" => return Err(EsError::unsupported(format!("sorting by [{name}]"))),
                _ => SortBy::Column(context.column(&name)?),
            };
            let is_boolean = matches!(by, SortBy::Column(column) if column.kind == ColumnType::Boolean);
            if is_boolean || keys.iter().any(|earlier| earlier.by == by) {
                return Err(EsError::unsupported(format!("sorting by [{name}], which is a boolean or comes twice")));
            }
            keys.push(SortKey { by, is_descending: json::is_descending(&direction)? });
        }
    }
    Ok(keys)
}

/// Returns the direction from a sort key's options, which are either the direction or an object with an `order`.
fn parse_direction(options: Value) -> Result<Value> {
    if !options.is_object() {
        return Ok(options);
    }
    let mut options = JsonObject::new("sort", options)?;
    options.ignore(&["unmapped_type"]);
    let direction = options.take("order").unwrap_or("asc".into());
    options.finish()?;
    Ok(direction)
}

fn parse_cursor_part(value: &Value, key: &SortKey, context: &ParseContext) -> Result<Option<Scalar<'static>>> {
    match key.by {
        SortBy::Doc => Ok(Some(json::to_text(value)?.into())),
        SortBy::Column(column) if *value == missing_sort_value(column.kind, key.is_descending) => Ok(None),
        SortBy::Column(column) => Ok(Some(context.stored_value(column, &json::to_text(value)?)?)),
    }
}

fn invalid_cursor() -> EsError {
    EsError::invalid("[search_after] must be the [sort] values of a hit")
}

/// Returns the sort value that Elasticsearch shows for a document that lacks the column.
pub fn missing_sort_value(kind: ColumnType, is_descending: bool) -> Value {
    match kind {
        ColumnType::Keyword => Value::Null,
        ColumnType::Double(_) if is_descending => "-Infinity".into(),
        ColumnType::Double(_) => "Infinity".into(),
        _ if is_descending => i64::MIN.into(),
        _ => i64::MAX.into(),
    }
}

/// Returns a stored row's sort value for `_doc`, which is its [`DOC_ORDER_FIELDS`] joined by a dash.
pub fn doc_value(row: &Row) -> String {
    format!("{}-{}", json!(row.get(Field::JobNumber)), row.position)
}

/// Parses the result of [`doc_value`].
fn parse_doc_value(text: &str) -> Result<Values> {
    let mut values = Values::new();
    for number in text.splitn(DOC_ORDER_FIELDS.len(), '-') {
        values.push(Some(Scalar::Number(number.parse().map_err(|_| invalid_cursor())?)));
    }
    Ok(values)
}
