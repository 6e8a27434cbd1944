//! Dirty markers, which say which hours of the usage and capacity indexes have to be recomputed.
//!
//! Each write stores a marker for the time that it affects, before the write is acknowledged.

use std::collections::BTreeMap;
use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::time::{HOUR, start_of_hour};
use gridscope_store::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bulk::{Condition, Write};
use crate::engine::Engine;
use crate::state::RecordKind;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Period {
    pub from: UnixSeconds,
    pub to: UnixSeconds,
}

impl Period {
    pub const ALL_TIME: Period = Period { from: i64::MIN, to: i64::MAX };

    /// Returns the shortest period that includes both periods.
    pub fn hull(self, other: Period) -> Period {
        Period { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    /// Returns the whole hours that the period touches, limited to `bounds`.
    pub fn hours_within(self, bounds: &Range<UnixSeconds>) -> Range<UnixSeconds> {
        let start = start_of_hour(self.from.max(bounds.start));
        let end = start_of_hour(self.to.saturating_add(HOUR - 1).min(bounds.end));
        start..end
    }
}

/// Widens an origin's period to include `period`.
pub fn extend_period(periods_by_origin: &mut BTreeMap<String, Period>, origin: String, period: Period) {
    periods_by_origin.entry(origin).and_modify(|known| *known = known.hull(period)).or_insert(period);
}

/// The origin in a [`DirtyMarker::Usage`] that stands for every origin.
pub const ALL_ORIGINS: &str = "";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DirtyMarker {
    /// The usage of one origin, or of [`ALL_ORIGINS`], has changed in this period.
    Usage(String, Period),
    /// The capacity samples have changed in this period.
    Capacity(Period),
}

impl Engine {
    /// Returns the write that stores a marker under a new random key.
    pub fn marker_write(&self, marker: &DirtyMarker) -> Write {
        let key = format!("{:032x}", fastrand::u128(..));
        self.record_write(RecordKind::DirtyMarker, &key, Some(json!(marker).to_string()), Condition::Always)
    }

    pub async fn save_markers(&self, markers: &[DirtyMarker]) -> Result<()> {
        let writes: Vec<Write> = markers.iter().map(|marker| self.marker_write(marker)).collect();
        self.connection.write(&writes).await?;
        Ok(())
    }
}
