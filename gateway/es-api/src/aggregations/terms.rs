//! The `terms` aggregation: its options, and the keys and the order of its buckets.

use std::cmp::Ordering;
use std::num::NonZeroUsize;

use gridscope_schema::field::Scalar;
use gridscope_store::indexes::{Column, ColumnType, format_date};
use serde_json::{Value, json};

use super::paths::{BucketValue, DOC_COUNT_POINTER, unknown_path};
use crate::dates::SECOND_MILLIS;
use crate::documents::Grouping;
use crate::error::Result;
use crate::json;
use crate::json::JsonObject;
use crate::query::ParseContext;

const DEFAULT_SIZE: usize = 10;

pub struct Terms {
    pub column: &'static Column,
    /// The term for the documents that lack the column.
    missing: Option<Scalar<'static>>,
    pub min_doc_count: u64,
    /// The maximum number of buckets in each parent bucket.
    pub size: usize,
    order: Vec<OrderKey>,
}

struct OrderKey {
    by: OrderBy,
    is_descending: bool,
}

enum OrderBy {
    Term,
    Value(BucketValue),
}

/// What the order of a bucket depends on.
#[derive(Clone, Copy)]
pub struct SortInput<'a> {
    pub term: &'a Scalar<'static>,
    /// The bucket's JSON, with its count and its metrics.
    pub json: &'a Value,
}

impl Terms {
    /// Parses the aggregation's options. `find_value` resolves the paths in `order` against the sub-aggregations.
    pub fn parse(
        body: &mut JsonObject,
        context: &ParseContext,
        find_value: impl Fn(&str) -> Option<BucketValue>,
    ) -> Result<Terms> {
        let column = context.column(&body.take_field_name()?)?;
        body.ignore(&["shard_size", "execution_hint", "collect_mode"]);
        let order = parse_order(body.take_list("order"), find_value)?;
        let missing = match body.take_text("missing")? {
            // A boolean is never missing, because an absent boolean counts as false.
            Some(text) if column.kind != ColumnType::Boolean => Some(context.stored_value(column, &text)?),
            _ => None,
        };
        let min_doc_count = body.take_number("min_doc_count")?.unwrap_or(1);
        let size = body.take_number::<NonZeroUsize>("size")?.map_or(DEFAULT_SIZE, usize::from);
        Ok(Terms { column, missing, min_doc_count, size, order })
    }

    /// Whether the numbers of documents decide which terms are shown, or in which order.
    pub fn depends_on_counts(&self) -> bool {
        let is_by_count =
            |key: &OrderKey| matches!(&key.by, OrderBy::Value(value) if value.pointer == DOC_COUNT_POINTER);
        self.min_doc_count > 1 || self.order.iter().any(is_by_count)
    }

    pub fn grouping(&self) -> Grouping {
        Grouping::by_value(self.column, self.missing.clone())
    }

    /// Returns a JSON object with the members that give a bucket's key.
    pub fn key_json(&self, term: &Scalar) -> Value {
        match (self.column.kind, term.number()) {
            (ColumnType::Boolean, Some(flag)) => json!({ "key": flag, "key_as_string": (flag == 1).to_string() }),
            (ColumnType::Date, Some(seconds)) => {
                let millis = seconds.saturating_mul(SECOND_MILLIS);
                json!({ "key": millis, "key_as_string": format_date(millis) })
            }
            (kind, _) => json!({ "key": kind.to_json(Some(term.clone())) }),
        }
    }

    /// Compares two buckets in the requested order. Ties are broken by the term, in ascending order.
    pub fn compare(&self, left: SortInput, right: SortInput) -> Ordering {
        let mut orderings = self.order.iter().map(|key| key.compare(left, right));
        orderings.find(|ordering| ordering.is_ne()).unwrap_or_else(|| left.term.cmp(right.term))
    }
}

impl OrderKey {
    fn compare(&self, left: SortInput, right: SortInput) -> Ordering {
        let ascending = match &self.by {
            OrderBy::Term => left.term.cmp(right.term),
            OrderBy::Value(value) => {
                let number_in =
                    |json: &Value| json.pointer(&value.pointer).and_then(Value::as_f64).unwrap_or(value.null_sorts_as);
                let left = number_in(left.json);
                let right = number_in(right.json);
                // NaN comes last in either direction.
                let Some(ordering) = left.partial_cmp(&right) else { return left.is_nan().cmp(&right.is_nan()) };
                ordering
            }
        };
        if self.is_descending { ascending.reverse() } else { ascending }
    }
}

/// Parses the entries of `order`. By default, the bucket with the most documents comes first.
fn parse_order(entries: Vec<Value>, find_value: impl Fn(&str) -> Option<BucketValue>) -> Result<Vec<OrderKey>> {
    let mut order = Vec::new();
    for entry in entries {
        for (path, direction) in JsonObject::new("order", entry)?.into_members() {
            let by = match path.as_str() {
                "_key" | "_term" => OrderBy::Term,
                _ => OrderBy::Value(find_value(&path).ok_or_else(|| unknown_path(&path))?),
            };
            order.push(OrderKey { by, is_descending: json::is_descending(&direction)? });
        }
    }
    if order.is_empty() {
        order.push(OrderKey { by: OrderBy::Value(BucketValue::doc_count()), is_descending: true });
    }
    Ok(order)
}
