//! What a query selects, in terms of an index's columns and their stored values.

use std::ops::{Bound, RangeBounds};

use gridscope_schema::field::Scalar;
use gridscope_store::indexes::{Column, ColumnType, ColumnValues};
use regex::Regex;

use crate::error::{EsError, Result};

/// A parsed query. Its values are in the units of the store.
#[derive(Clone)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Equals(&'static Column, Scalar<'static>),
    /// The column's number is within these bounds, with both ends included.
    Between(&'static Column, i64, i64),
    /// The column has a stored value. For a boolean column, this means that the value is true.
    HasValue(&'static Column),
    Text(&'static Column, TextMatcher),
}

/// A test of a keyword other than equality.
#[derive(Clone)]
pub enum TextMatcher {
    Prefix(String),
    Pattern(Regex),
    /// The keyword sorts between these bounds.
    Range(Bound<String>, Bound<String>),
}

impl TextMatcher {
    pub fn matches(&self, text: &str) -> bool {
        match self {
            TextMatcher::Prefix(prefix) => text.starts_with(prefix),
            TextMatcher::Pattern(pattern) => pattern.is_match(text),
            TextMatcher::Range(low, high) => {
                let range = (low.as_ref().map(String::as_str), high.as_ref().map(String::as_str));
                RangeBounds::<str>::contains(&range, text)
            }
        }
    }
}

/// The lowest and the highest value that a column can have. If `min` is above `max`, no value is possible.
#[derive(Clone, Copy)]
pub struct ValueBounds {
    pub min: i64,
    pub max: i64,
}

impl ValueBounds {
    const UNLIMITED: ValueBounds = ValueBounds { min: i64::MIN, max: i64::MAX };
    const EMPTY: ValueBounds = ValueBounds { min: i64::MAX, max: i64::MIN };

    fn intersection(self, other: ValueBounds) -> ValueBounds {
        ValueBounds { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    /// Returns the smallest bounds that contain both `self` and `other`.
    fn hull(self, other: ValueBounds) -> ValueBounds {
        ValueBounds { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

impl Condition {
    pub const EVERYTHING: Condition = Condition::All(Vec::new());
    pub const NOTHING: Condition = Condition::Any(Vec::new());

    pub fn negated(self) -> Condition {
        Condition::Not(self.into())
    }

    /// Returns Elasticsearch's `exists` query. A boolean always exists, because an absent boolean counts as false.
    pub fn exists(column: &'static Column) -> Condition {
        if column.kind == ColumnType::Boolean { Condition::EVERYTHING } else { Condition::HasValue(column) }
    }

    /// Returns the condition that a column passes `matcher`, or an error if the column is not a keyword.
    pub fn text(column: &'static Column, matcher: TextMatcher) -> Result<Condition> {
        if column.kind != ColumnType::Keyword {
            return Err(EsError::invalid(format!(
                "[{}] is a {}, and only a keyword can match a pattern",
                column.name,
                column.kind.name()
            )));
        }
        Ok(Condition::Text(column, matcher))
    }

    /// Returns Lucene's boolean query: all of `must`, at least one of `should` unless that list is empty, and none of
    /// `must_not`.
    pub fn boolean(must: Vec<Condition>, mut should: Vec<Condition>, must_not: Vec<Condition>) -> Condition {
        let mut parts = must;
        if should.len() > 1 {
            parts.push(Condition::Any(should));
        } else {
            parts.append(&mut should);
        }
        if !must_not.is_empty() {
            parts.push(Condition::Any(must_not).negated());
        }
        if parts.len() == 1 { parts.remove(0) } else { Condition::All(parts) }
    }

    /// Evaluates the condition on a document in memory.
    pub fn matches(&self, document: &impl ColumnValues) -> bool {
        match self {
            Condition::All(parts) => parts.iter().all(|part| part.matches(document)),
            Condition::Any(parts) => parts.iter().any(|part| part.matches(document)),
            Condition::Not(inner) => !inner.matches(document),
            Condition::Equals(column, value) => document.value(column.source).as_ref() == Some(value),
            Condition::Between(column, low, high) => {
                let number = document.value(column.source).and_then(|value| value.number());
                number.is_some_and(|number| (*low..=*high).contains(&number))
            }
            Condition::HasValue(column) => document.value(column.source).is_some(),
            Condition::Text(column, matcher) => {
                let value = document.value(column.source);
                value.as_ref().and_then(Scalar::text).is_some_and(|text| matcher.matches(text))
            }
        }
    }

    /// Returns bounds on a column's value in every matching document. The bounds can be wider than necessary.
    pub fn bounds(&self, column_name: &str) -> ValueBounds {
        let bounds_of = |part: &Condition| part.bounds(column_name);
        match self {
            Condition::All(parts) => {
                parts.iter().map(bounds_of).fold(ValueBounds::UNLIMITED, ValueBounds::intersection)
            }
            Condition::Any(parts) => parts.iter().map(bounds_of).fold(ValueBounds::EMPTY, ValueBounds::hull),
            Condition::Between(column, min, max) if column.name == column_name => ValueBounds { min: *min, max: *max },
            _ => ValueBounds::UNLIMITED,
        }
    }
}
