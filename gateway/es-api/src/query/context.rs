//! Converts the values in a request to the units of the store, which holds only text and integers.

use std::ops::Bound;

use gridscope_schema::field::Scalar;
use gridscope_store::indexes::{Column, ColumnType, Index};
use jiff::tz::TimeZone;

use super::condition::{Condition, TextMatcher};
use crate::dates::{DateFormat, SECOND_MILLIS};
use crate::error::{EsError, Result};
use crate::indexes;

/// What the names and values in a request are interpreted against.
#[derive(Clone)]
pub struct ParseContext {
    pub index: Index,
    /// The time that `now` stands for in date math.
    pub now_millis: i64,
    pub date_format: DateFormat,
    pub zone: TimeZone,
}

/// A value from a request, rounded both ways to a stored integer.
///
/// If the value lies between two stored integers, `floor` is below `ceiling`. If the value is a date that spans several
/// seconds, `ceiling` is the first of those seconds and `floor` is the last.
struct Rounded {
    /// The smallest stored integer that is not below the value.
    ceiling: i64,
    /// The largest stored integer that is not above the value.
    floor: i64,
}

impl Rounded {
    /// Rounds a number for a column that stores its values times `scale`.
    fn from_decimal(column: &Column, text: &str, scale: f64) -> Result<Rounded> {
        let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) else {
            return Err(EsError::invalid(format!("[{}] is a number, and {text:?} is none", column.name)));
        };
        // The comparison is in the unit that documents show, because 0.57 times 1000 is a little less than 570.
        let nearest = (number * scale).round() as i64;
        let nearest_as_shown = nearest as f64 / scale;
        Ok(Rounded {
            ceiling: if nearest_as_shown < number { nearest.saturating_add(1) } else { nearest },
            floor: if nearest_as_shown > number { nearest.saturating_sub(1) } else { nearest },
        })
    }
}

impl ParseContext {
    /// Returns a context with the default date format and time zone.
    pub fn new(index: Index, now_millis: i64) -> ParseContext {
        ParseContext { index, now_millis, date_format: DateFormat::Iso, zone: TimeZone::UTC }
    }

    pub fn column(&self, name: &str) -> Result<&'static Column> {
        indexes::column(self.index, name)
    }

    /// Returns `text` as the column would store it, or an error if the column cannot store the value exactly.
    pub fn stored_value(&self, column: &Column, text: &str) -> Result<Scalar<'static>> {
        if column.kind == ColumnType::Keyword {
            return Ok(text.into());
        }
        let Rounded { ceiling, floor } = self.round(column, text)?;
        if floor < ceiling {
            return Err(EsError::unsupported(format!(
                "{text} as a value of [{}], which is kept with fewer digits",
                column.name
            )));
        }
        Ok(ceiling.into())
    }

    /// Returns the condition that a column has the value `text`.
    pub fn equals(&self, column: &'static Column, text: &str) -> Result<Condition> {
        match column.kind {
            ColumnType::Keyword => Ok(Condition::Equals(column, text.into())),
            ColumnType::Boolean => match text {
                "true" => Ok(Condition::HasValue(column)),
                "false" => Ok(Condition::HasValue(column).negated()),
                _ => Err(EsError::invalid(format!("[{}] is true or false, and not {text:?}", column.name))),
            },
            ColumnType::Date | ColumnType::Long | ColumnType::Double(_) => {
                let Rounded { ceiling, floor } = self.round(column, text)?;
                if ceiling == floor && column.kind != ColumnType::Date {
                    Ok(Condition::Equals(column, ceiling.into()))
                } else {
                    Ok(Condition::Between(column, ceiling, floor))
                }
            }
        }
    }

    /// Returns the condition that a column's value is between `low` and `high`.
    pub fn range(&self, column: &'static Column, low: Bound<String>, high: Bound<String>) -> Result<Condition> {
        if column.kind == ColumnType::Keyword {
            return Ok(Condition::Text(column, TextMatcher::Range(low, high)));
        }
        if column.kind == ColumnType::Boolean {
            return Err(unsupported_range(column));
        }
        let low = match low {
            Bound::Included(text) => self.round(column, &text)?.ceiling,
            Bound::Excluded(text) => self.round(column, &text)?.floor.saturating_add(1),
            Bound::Unbounded => i64::MIN,
        };
        let high = match high {
            Bound::Included(text) => self.round(column, &text)?.floor,
            Bound::Excluded(text) => self.round(column, &text)?.ceiling.saturating_sub(1),
            Bound::Unbounded => i64::MAX,
        };
        Ok(Condition::Between(column, low, high))
    }

    fn round(&self, column: &Column, text: &str) -> Result<Rounded> {
        match column.kind {
            ColumnType::Date => {
                let span = self.date_format.parse(text, &self.zone, self.now_millis)?;
                Ok(Rounded {
                    ceiling: span.first_millis.saturating_add(SECOND_MILLIS - 1).div_euclid(SECOND_MILLIS),
                    floor: span.last_millis.div_euclid(SECOND_MILLIS),
                })
            }
            ColumnType::Long => match text.parse() {
                Ok(integer) => Ok(Rounded { ceiling: integer, floor: integer }),
                Err(_) => Rounded::from_decimal(column, text, 1.0),
            },
            ColumnType::Double(scale) => Rounded::from_decimal(column, text, scale as f64),
            ColumnType::Keyword | ColumnType::Boolean => Err(unsupported_range(column)),
        }
    }
}

fn unsupported_range(column: &Column) -> EsError {
    EsError::unsupported(format!("a range of [{}]", column.name))
}
