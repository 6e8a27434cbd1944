//! The values that charts, tables and tiles share.

use async_graphql::{Enum, InputValueError, InputValueResult, Number, Scalar, ScalarType, Value};
use gridscope_report::description;

pub struct Numbers<'a>(pub &'a description::Numbers);

/// A list of numbers in which null marks a gap. It is a single scalar because a report holds very many numbers.
#[Scalar]
impl ScalarType for Numbers<'_> {
    fn parse(value: Value) -> InputValueResult<Self> {
        Err(InputValueError::expected_type(value))
    }

    fn to_value(&self) -> Value {
        let description::Numbers(numbers) = self.0;
        Value::List(numbers.iter().map(|number| Number::from_f64(*number).map_or(Value::Null, Value::Number)).collect())
    }
}

/// How a value compares with its caution and alert thresholds.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "description::Level", rename_items = "camelCase")]
pub enum Level {
    /// The value is within both thresholds.
    Good,
    /// The value is past the caution threshold, but not past the alert threshold.
    Caution,
    /// The value is past the alert threshold.
    Alert,
}
