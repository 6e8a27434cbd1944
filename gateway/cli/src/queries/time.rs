//! The schema's `Time` scalar.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A point in time. JSON has it in RFC 3339.
#[derive(Clone, Copy, PartialEq)]
pub struct Time(pub Timestamp);

impl Time {
    /// Converts Unix seconds. A time outside the years -9999 to 9999 is clamped.
    pub fn from_seconds(seconds: i64) -> Time {
        let limit = if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Time(Timestamp::from_second(seconds).unwrap_or(limit))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map(Time).map_err(serde::de::Error::custom)
    }
}
