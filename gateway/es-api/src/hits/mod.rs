//! The hits of a search: one page of the matching documents, each with the requested fields.

mod sort;

use gridscope_service::query::QueryContext;
use gridscope_store::indexes::{Column, ColumnType, ColumnValues, Index};
use gridscope_store::query::PageRequest;
use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};
use tokio::task::block_in_place;

use self::sort::{HitOrder, SortBy, SortKey};
use crate::dates::{DateFormat, SECOND_MILLIS};
use crate::documents::Selection;
use crate::error::{EsError, Result};
use crate::indexes::MAX_FIELD_NAMES;
use crate::json::JsonObject;
use crate::query::ParseContext;
use crate::{indexes, json};

/// The maximum sum of `from` and `size`, as in Elasticsearch. `search_after` reaches later hits.
const MAX_RESULT_WINDOW: usize = 10_000;
const DEFAULT_SIZE: usize = 10;

/// The options in a search's body that select its page of hits, their order, and the fields that each hit shows.
pub struct HitsRequest {
    index: Index,
    from: usize,
    size: usize,
    order: HitOrder,
    /// The columns in each hit's `_source`. `None` if the hits have no `_source`.
    source_columns: Option<Vec<&'static Column>>,
    fields: Vec<RequestedField>,
}

/// A column in each hit's `fields`.
struct RequestedField {
    column: &'static Column,
    date_format: DateFormat,
}

impl HitsRequest {
    /// Removes the options for hits from a search's body, and parses them.
    pub fn parse(body: &mut JsonObject, context: &ParseContext) -> Result<HitsRequest> {
        let index = context.index;
        let from: usize = body.take_number("from")?.unwrap_or(0);
        let size: usize = body.take_number("size")?.unwrap_or(DEFAULT_SIZE);
        if from.saturating_add(size) > MAX_RESULT_WINDOW {
            return Err(EsError::invalid(format!(
                "[from] and [size] may add up to {MAX_RESULT_WINDOW}: go on from there with [search_after]"
            )));
        }
        let order = HitOrder::parse(body, context)?;
        let fields = parse_fields(index, body)?;
        let source_columns = parse_source(index, body.take("_source"))?;
        Ok(HitsRequest { index, from, size, order, source_columns, fields })
    }

    pub fn is_empty(&self) -> bool {
        self.size == 0
    }

    /// Returns the requested page of `selection`, as the entries of `hits.hits`.
    pub async fn fetch(&self, context: &QueryContext, selection: &Selection) -> Result<Vec<Value>> {
        if self.size == 0 {
            return Ok(Vec::new());
        }
        match selection {
            Selection::Stored(filter) => {
                let (sort, after) = self.order.for_store()?;
                let request = PageRequest { filter: filter.clone(), sort, after, skip: self.from, limit: self.size };
                let rows = context.rows(request).await?;
                Ok(block_in_place(|| rows.iter().map(|row| self.hit(row, row.id(), &sort::doc_value(row))).collect()))
            }
            Selection::Intervals(rows) => Ok(block_in_place(|| {
                let sorted = self.order.sort_intervals(rows.iter().map(|row| row.as_ref()));
                let page = sorted.into_iter().skip(self.from).take(self.size);
                page.map(|row| self.hit(row, row.id(), &row.id())).collect()
            })),
        }
    }

    /// Returns the hit for one document. `doc_value` is the document's sort value for `_doc`.
    fn hit(&self, document: &impl ColumnValues, id: String, doc_value: &str) -> Value {
        let is_sorted = !self.order.keys.is_empty();
        let score = if is_sorted { None } else { Some(1.0) };
        let mut hit = json!({ "_index": indexes::name(self.index), "_id": id, "_score": score });
        if let Some(columns) = &self.source_columns {
            let mut source = Map::new();
            for column in columns {
                if let Some(value) = source_value(document, column) {
                    source.insert(column.name.into(), value);
                }
            }
            hit["_source"] = source.into();
        }
        for field in &self.fields {
            if let Some(value) = field_value(document, field) {
                hit["fields"][field.column.name] = json!([value]);
            }
        }
        if is_sorted {
            hit["sort"] = self.order.keys.iter().map(|key| sort_value(document, key, doc_value)).collect();
        }
        hit
    }
}

/// Takes `docvalue_fields` and `fields`, which mean the same here. An entry is a wildcard, or an object with a wildcard
/// and a date format.
fn parse_fields(index: Index, body: &mut JsonObject) -> Result<Vec<RequestedField>> {
    let mut entries = body.take_list("docvalue_fields");
    entries.extend(body.take_list("fields"));
    let mut fields = Vec::new();
    for entry in entries.into_iter().take(MAX_FIELD_NAMES) {
        let mut date_format = DateFormat::Iso;
        let wildcard = if entry.is_object() {
            let mut options = JsonObject::new("fields", entry)?;
            let wildcard = options.take_required("field")?;
            date_format = DateFormat::from_name(options.take_text("format")?)?;
            options.finish()?;
            wildcard
        } else {
            entry
        };
        for column in indexes::matching_columns(index, &[wildcard])? {
            fields.push(RequestedField { column, date_format });
        }
    }
    Ok(fields)
}

/// Returns the columns that `_source` selects, or `None` for `"_source": false`.
fn parse_source(index: Index, source: Option<Value>) -> Result<Option<Vec<&'static Column>>> {
    let mut includes = Vec::new();
    let mut excludes = Vec::new();
    match source {
        Some(Value::Bool(false)) => return Ok(None),
        None | Some(Value::Bool(true)) => {}
        Some(options @ Value::Object(_)) => {
            let mut options = JsonObject::new("_source", options)?;
            includes = options.take_list("includes");
            excludes = options.take_list("excludes");
            options.finish()?;
        }
        Some(wildcards) => includes = json::into_list(wildcards),
    }
    let mut columns = if includes.is_empty() {
        index.stored_columns().collect()
    } else {
        indexes::matching_columns(index, &includes)?
    };
    let excluded = indexes::matching_columns(index, &excludes)?;
    columns.retain(|column| !excluded.contains(column));
    Ok(Some(columns))
}

/// Returns a column's value as `_source` shows it.
fn source_value(document: &impl ColumnValues, column: &Column) -> Option<Value> {
    column.kind.to_json(document.value(column.source))
}

/// Returns a column's value as `fields` shows it, which for a date is in the requested format.
fn field_value(document: &impl ColumnValues, field: &RequestedField) -> Option<Value> {
    let date = date_millis(document, field.column).and_then(|millis| field.date_format.format(millis, &TimeZone::UTC));
    match date {
        Some(date) => Some(date.into()),
        None => source_value(document, field.column),
    }
}

/// Returns a sort key's value as `sort` shows it, which for a date is in milliseconds.
fn sort_value(document: &impl ColumnValues, key: &SortKey, doc_value: &str) -> Value {
    let SortBy::Column(column) = key.by else { return doc_value.into() };
    if let Some(millis) = date_millis(document, column) {
        return millis.into();
    }
    source_value(document, column).unwrap_or_else(|| sort::missing_sort_value(column.kind, key.is_descending))
}

/// Returns a date column's value in milliseconds, and `None` for a column of any other type.
fn date_millis(document: &impl ColumnValues, column: &Column) -> Option<i64> {
    if column.kind != ColumnType::Date {
        return None;
    }
    let seconds = document.value(column.source)?.number()?;
    Some(seconds.saturating_mul(SECOND_MILLIS))
}
