//! The `histogram` and `date_histogram` aggregations: their options, and the boundaries and keys of their buckets.
//!
//! A *position* is a point on a histogram's axis. In a date histogram, a position is in milliseconds although the store
//! holds seconds. In any other histogram, a position is in the column's stored units.

use gridscope_runtime::calendar::{Calendar, Step};
use gridscope_store::indexes::{Column, ColumnType};
use serde_json::{Value, json};

use super::bucket_limit;
use super::bucket_limit::MAX_BUCKETS;
use crate::dates::{DateFormat, SECOND_MILLIS};
use crate::documents::{Bucketing, Grouping};
use crate::error::{EsError, Result};
use crate::json::JsonObject;
use crate::query::ParseContext;
use crate::{dates, json};

pub struct Histogram {
    pub column: &'static Column,
    pub axis: Axis,
    /// The position for the documents that lack the column.
    missing: Option<i64>,
    pub min_doc_count: u64,
    extended_bounds: ExtendedBounds,
}

/// The positions that a histogram must reach with empty buckets, even if its documents do not.
#[derive(Default)]
struct ExtendedBounds {
    min: Option<i64>,
    max: Option<i64>,
}

pub enum Axis {
    Numeric {
        /// The width of a bucket, in stored units.
        width: i64,
        /// The number of stored units in one unit that documents show.
        scale: f64,
    },
    Date {
        calendar: Calendar,
        format: DateFormat,
    },
}

impl Histogram {
    /// Parses the options of an aggregation whose `kind` is `histogram` or `date_histogram`.
    pub fn parse(kind: &str, body: &mut JsonObject, context: &ParseContext) -> Result<Histogram> {
        let column = context.column(&body.take_field_name()?)?;
        let axis = match (kind, column.kind) {
            ("date_histogram", ColumnType::Date) => take_date_axis(body)?,
            ("histogram", ColumnType::Long) => Axis::Numeric { width: take_width(body, column, context)?, scale: 1.0 },
            ("histogram", ColumnType::Double(scale)) => {
                Axis::Numeric { width: take_width(body, column, context)?, scale: scale as f64 }
            }
            _ => {
                return Err(EsError::unsupported(format!(
                    "a [{kind}] of [{}], which is a {}",
                    column.name,
                    column.kind.name()
                )));
            }
        };
        let mut extended_bounds = ExtendedBounds::default();
        if let Some(bounds) = body.take("extended_bounds") {
            let mut bounds = JsonObject::new("extended_bounds", bounds)?;
            extended_bounds.min = take_position(&mut bounds, "min", &axis, context)?;
            extended_bounds.max = take_position(&mut bounds, "max", &axis, context)?;
            bounds.finish()?;
        }
        let missing = take_position(body, "missing", &axis, context)?;
        let min_doc_count = body.take_number("min_doc_count")?.unwrap_or(0);
        Ok(Histogram { column, axis, missing, min_doc_count, extended_bounds })
    }

    pub fn grouping(&self, bucketing: Bucketing) -> Grouping {
        let missing = self.missing.map(|position| self.to_stored(self.bucket_start(position)).into());
        Grouping { column: self.column, bucketing, missing }
    }

    /// Returns the start of each bucket to show. `occupied_starts` are the starts of the buckets that have enough
    /// documents, in ascending order. If `min_doc_count` is 0, empty buckets fill the gaps and the extended bounds.
    pub fn shown_starts(&self, occupied_starts: Vec<i64>) -> Result<Vec<i64>> {
        if self.min_doc_count > 0 {
            return Ok(occupied_starts);
        }
        let first = [occupied_starts.first().copied(), self.extended_bounds.min].into_iter().flatten().min();
        let last = [occupied_starts.last().copied(), self.extended_bounds.max].into_iter().flatten().max();
        match (first, last) {
            (Some(first), Some(last)) => self.starts_between(first, last),
            _ => Ok(Vec::new()),
        }
    }

    /// Returns the start of every bucket from the bucket of the position `first` to the bucket of the position `last`.
    pub fn starts_between(&self, first: i64, last: i64) -> Result<Vec<i64>> {
        let next_start = |start: &i64| match &self.axis {
            Axis::Numeric { width, .. } => start.checked_add(*width),
            Axis::Date { calendar, .. } => calendar.next(*start),
        };
        let all_starts = std::iter::successors(Some(self.bucket_start(first)), next_start);
        let starts: Vec<i64> = all_starts.take_while(|start| *start <= last).take(MAX_BUCKETS + 1).collect();
        bucket_limit::check(starts.len())?;
        Ok(starts)
    }

    /// Returns the start of the bucket that contains a stored value.
    pub fn bucket_start_of_stored(&self, stored: i64) -> i64 {
        match self.axis {
            Axis::Numeric { .. } => self.bucket_start(stored),
            Axis::Date { .. } => self.bucket_start(stored.saturating_mul(SECOND_MILLIS)),
        }
    }

    /// Returns the smallest stored value at or after a position.
    pub fn to_stored(&self, position: i64) -> i64 {
        match self.axis {
            Axis::Numeric { .. } => position,
            Axis::Date { .. } => (position + (SECOND_MILLIS - 1)).div_euclid(SECOND_MILLIS),
        }
    }

    /// Returns a JSON object with the members that give the key of the bucket that begins at `start`.
    pub fn key_json(&self, start: i64) -> Value {
        match &self.axis {
            Axis::Numeric { scale, .. } => json!({ "key": start as f64 / scale }),
            Axis::Date { calendar, format } => {
                json!({ "key_as_string": format.format(start, &calendar.zone), "key": start })
            }
        }
    }

    /// Returns the start of the bucket that contains a position.
    fn bucket_start(&self, position: i64) -> i64 {
        match &self.axis {
            Axis::Numeric { width, .. } => position.saturating_sub(position.rem_euclid(*width)),
            Axis::Date { calendar, .. } => calendar.start(position),
        }
    }
}

/// Takes the `interval` of a numeric histogram, and returns it in stored units.
fn take_width(body: &mut JsonObject, column: &Column, context: &ParseContext) -> Result<i64> {
    let interval = context.stored_value(column, &body.take_required_text("interval")?)?;
    match interval.number() {
        Some(width) if width > 0 => Ok(width),
        _ => Err(EsError::invalid("a [histogram] needs an [interval] above 0")),
    }
}

fn take_date_axis(body: &mut JsonObject) -> Result<Axis> {
    let step = take_step(body)?;
    let zone = dates::parse_time_zone(body.take_text("time_zone")?)?;
    let offset = match body.take_text("offset")? {
        Some(text) => match text.parse::<i32>() {
            Ok(millis) => millis.into(),
            Err(_) => dates::parse_duration(&text)?,
        },
        None => 0,
    };
    let format = DateFormat::from_name(body.take_text("format")?)?;
    Ok(Axis::Date { calendar: Calendar { step, zone, offset }, format })
}

/// Takes the interval of a date histogram, which must have either a `fixed_interval` or a `calendar_interval`.
fn take_step(body: &mut JsonObject) -> Result<Step> {
    let step = match (body.take_text("fixed_interval")?, body.take_text("calendar_interval")?) {
        (Some(duration), None) => {
            let millis = dates::parse_duration(&duration)?;
            (millis > 0).then_some(Step::Fixed(millis))
        }
        (None, Some(name)) => dates::parse_calendar_interval(&name),
        _ => None,
    };
    step.ok_or_else(|| {
        EsError::invalid(
            "a [date_histogram] needs a [fixed_interval] such as 30m, or a [calendar_interval] of 1m, 1h, 1d, 1w, 1M, \
             1q or 1y",
        )
    })
}

/// Takes the member `name` as a position on `axis`. For dates, a JSON number is in milliseconds whatever the format.
fn take_position(object: &mut JsonObject, name: &str, axis: &Axis, context: &ParseContext) -> Result<Option<i64>> {
    let Some(value) = object.take(name) else { return Ok(None) };
    match axis {
        Axis::Date { .. } if value.is_number() => Ok(value.as_f64().map(|millis| millis as i64)),
        Axis::Date { calendar, format } => {
            let span = format.parse(&json::to_text(&value)?, &calendar.zone, context.now_millis)?;
            Ok(Some(span.first_millis))
        }
        Axis::Numeric { scale, .. } => match json::to_text(&value)?.parse::<f64>() {
            Ok(number) => Ok(Some((number * scale).floor() as i64)),
            Err(_) => Err(EsError::invalid(format!("[{name}] must be a number, and is {value}"))),
        },
    }
}
