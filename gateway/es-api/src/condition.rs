//! What a query selects, in terms of an index's columns and their stored values.

use std::ops::{Bound, RangeBounds};

use gridscope_schema::field::Scalar;
use gridscope_store::indexes::{Column, ColumnType, ColumnValues, Index};
use jiff::tz::TimeZone;
use regex::Regex;

use crate::calendar::Format;
use crate::problem::{Problem, Result};

#[derive(Clone)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Is(&'static Column, Scalar<'static>),
    /// With both ends included.
    Between(&'static Column, i64, i64),
    Known(&'static Column),
    Text(&'static Column, Shape),
}

#[derive(Clone)]
pub enum Shape {
    Prefix(String),
    Pattern(Regex),
    Within(Bound<String>, Bound<String>),
}

impl Shape {
    pub fn fits(&self, text: &str) -> bool {
        match self {
            Shape::Prefix(start) => text.starts_with(start),
            Shape::Pattern(pattern) => pattern.is_match(text),
            Shape::Within(low, high) => RangeBounds::<str>::contains(
                &(low.as_ref().map(String::as_str), high.as_ref().map(String::as_str)),
                text,
            ),
        }
    }
}

impl Condition {
    pub const EVERYTHING: Condition = Condition::All(Vec::new());
    pub const NOTHING: Condition = Condition::Any(Vec::new());

    pub fn negated(self) -> Condition {
        Condition::Not(self.into())
    }

    /// A boolean that is not stored is false, and so always exists.
    pub fn exists(column: &'static Column) -> Condition {
        if column.kind == ColumnType::Boolean { Condition::EVERYTHING } else { Condition::Known(column) }
    }

    pub fn text(column: &'static Column, shape: Shape) -> Result<Condition> {
        let problem = || {
            Problem::wrong(format!(
                "[{}] is a {}, and only a keyword can match a pattern",
                column.name,
                column.kind.name()
            ))
        };
        (column.kind == ColumnType::Keyword).then(|| Condition::Text(column, shape)).ok_or_else(problem)
    }

    /// Lucene's boolean query. An empty `one_of` asks for nothing.
    pub fn of_clauses(
        mut required: Vec<Condition>,
        mut one_of: Vec<Condition>,
        forbidden: Vec<Condition>,
    ) -> Condition {
        required.extend(if one_of.len() > 1 { Some(Condition::Any(one_of)) } else { one_of.pop() });
        required.extend((!forbidden.is_empty()).then(|| Condition::Any(forbidden).negated()));
        if required.len() == 1 { required.remove(0) } else { Condition::All(required) }
    }

    pub fn matches(&self, record: &impl ColumnValues) -> bool {
        match self {
            Condition::All(parts) => parts.iter().all(|part| part.matches(record)),
            Condition::Any(parts) => parts.iter().any(|part| part.matches(record)),
            Condition::Not(inner) => !inner.matches(record),
            Condition::Is(column, value) => record.value(column.source).as_ref() == Some(value),
            Condition::Between(column, low, high) => record
                .value(column.source)
                .and_then(|value| value.number())
                .is_some_and(|number| (*low..=*high).contains(&number)),
            Condition::Known(column) => record.value(column.source).is_some(),
            Condition::Text(column, shape) => {
                record.value(column.source).is_some_and(|value| value.text().is_some_and(|text| shape.fits(text)))
            }
        }
    }

    /// The least and the greatest value that a column can have where this holds.
    pub fn bounds(&self, name: &str) -> (i64, i64) {
        let each = |parts: &[Condition]| Vec::from_iter(parts.iter().map(|part| part.bounds(name))).into_iter();
        match self {
            Condition::All(parts) => each(parts).fold((i64::MIN, i64::MAX), |a, b| (a.0.max(b.0), a.1.min(b.1))),
            Condition::Any(parts) => each(parts).fold((i64::MAX, i64::MIN), |a, b| (a.0.min(b.0), a.1.max(b.1))),
            Condition::Between(column, low, high) if column.name == name => (*low, *high),
            _ => (i64::MIN, i64::MAX),
        }
    }
}

/// How the values in a query are read.
#[derive(Clone)]
pub struct Reading {
    pub index: Index,
    pub now_millis: i64,
    pub format: Format,
    pub zone: TimeZone,
}

impl Reading {
    /// The least stored number that is not below `text`, and the greatest that is not above it.
    fn neighbours(&self, column: &Column, text: &str) -> Result<(i64, i64)> {
        let parts = match (column.kind, text.parse::<i64>()) {
            (ColumnType::Date, _) => {
                let (first, last) = self.format.read(text, &self.zone, self.now_millis)?;
                return Ok((first.saturating_add(999).div_euclid(1000), last.div_euclid(1000)));
            }
            (ColumnType::Long, Ok(whole)) => return Ok((whole, whole)),
            (ColumnType::Long, _) => 1.0,
            (ColumnType::Double(parts), _) => parts as f64,
            (ColumnType::Keyword | ColumnType::Boolean, _) => {
                return Err(Problem::unsupported(format!("a range of [{}]", column.name)));
            }
        };
        let shown = text.parse::<f64>().ok().filter(|number| number.is_finite());
        let shown =
            shown.ok_or_else(|| Problem::wrong(format!("[{}] is a number, and {text:?} is none", column.name)))?;
        // They are compared as a document shows them, since 0.57 times 1000 is a little less than 570.
        let nearest = (shown * parts).round() as i64;
        let of_nearest = nearest as f64 / parts;
        Ok((nearest.saturating_add((of_nearest < shown).into()), nearest.saturating_sub((of_nearest > shown).into())))
    }

    /// `text` as it would be stored.
    pub fn stored(&self, column: &Column, text: &str) -> Result<Scalar<'static>> {
        if column.kind == ColumnType::Keyword {
            return Ok(text.into());
        }
        let (low, high) = self.neighbours(column, text)?;
        (low <= high).then(|| low.into()).ok_or_else(|| {
            Problem::unsupported(format!("{text} as a value of [{}], which is kept with fewer digits", column.name))
        })
    }

    pub fn equal(&self, column: &'static Column, text: &str) -> Result<Condition> {
        match (column.kind, text) {
            (ColumnType::Keyword, _) => Ok(Condition::Is(column, text.into())),
            (ColumnType::Boolean, "true") => Ok(Condition::Known(column)),
            (ColumnType::Boolean, "false") => Ok(Condition::Known(column).negated()),
            (ColumnType::Boolean, _) => {
                Err(Problem::wrong(format!("[{}] is true or false, and not {text:?}", column.name)))
            }
            _ => Ok(match self.neighbours(column, text)? {
                (low, high) if low == high && column.kind != ColumnType::Date => Condition::Is(column, low.into()),
                (low, high) => Condition::Between(column, low, high),
            }),
        }
    }

    pub fn range(&self, column: &'static Column, low: Bound<String>, high: Bound<String>) -> Result<Condition> {
        if column.kind == ColumnType::Keyword {
            return Ok(Condition::Text(column, Shape::Within(low, high)));
        }
        if column.kind == ColumnType::Boolean {
            return Err(Problem::unsupported(format!("a range of [{}]", column.name)));
        }
        let low = match low {
            Bound::Included(text) => self.neighbours(column, &text)?.0,
            Bound::Excluded(text) => self.neighbours(column, &text)?.1.saturating_add(1),
            Bound::Unbounded => i64::MIN,
        };
        let high = match high {
            Bound::Included(text) => self.neighbours(column, &text)?.1,
            Bound::Excluded(text) => self.neighbours(column, &text)?.0.saturating_sub(1),
            Bound::Unbounded => i64::MAX,
        };
        Ok(Condition::Between(column, low, high))
    }
}
