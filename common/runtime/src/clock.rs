//! The system clock, and times as text.

use gridscope_schema::UnixSeconds;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn now() -> UnixSeconds {
    Timestamp::now().as_second()
}

/// Converts a time, clamped to the years that jiff supports.
pub fn timestamp(at: UnixSeconds) -> Timestamp {
    Timestamp::from_second(at).unwrap_or(if at < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// A time that is serialised as RFC 3339 text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rfc3339(pub UnixSeconds);

impl Serialize for Rfc3339 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&timestamp(self.0))
    }
}

impl<'de> Deserialize<'de> for Rfc3339 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Rfc3339, D::Error> {
        let timestamp: Timestamp = String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)?;
        Ok(Rfc3339(timestamp.as_second()))
    }
}
