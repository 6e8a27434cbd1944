//! The values that charts, tables and tiles hold.

use serde::{Deserialize, Serialize};

/// The text that is shown in place of an unknown value.
pub const UNKNOWN: &str = "–";

/// A list of numbers in which NaN marks a gap.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Numbers(pub Vec<f64>);

impl FromIterator<Option<f64>> for Numbers {
    fn from_iter<I: IntoIterator<Item = Option<f64>>>(values: I) -> Self {
        Numbers(values.into_iter().map(|value| value.unwrap_or(f64::NAN)).collect())
    }
}

fn round_to_digits(value: f64, significant_digits: i32) -> f64 {
    let last_digit_exponent = value.abs().max(1e-9).log10().floor() as i32 + 1 - significant_digits;
    let factor = 10f64.powi(last_digit_exponent.abs());
    if last_digit_exponent < 0 { (value * factor).round() / factor } else { (value / factor).round() * factor }
}

impl Numbers {
    /// Returns the number at `index`, or `None` for a gap or an index beyond the end.
    pub fn get(&self, index: usize) -> Option<f64> {
        self.0.get(index).copied().filter(|number| !number.is_nan())
    }

    /// Collects values, each rounded to a number of significant digits.
    pub fn rounded(values: impl Iterator<Item = Option<f64>>, significant_digits: i32) -> Numbers {
        values.map(|value| Some(round_to_digits(value?, significant_digits))).collect()
    }
}

/// How a value compares with its two thresholds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Level {
    /// The value is within both thresholds.
    Good,
    /// The value is past the caution threshold only.
    Caution,
    /// The value is past the alert threshold.
    Alert,
}
