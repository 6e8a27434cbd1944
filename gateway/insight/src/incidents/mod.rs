//! Incidents: problems that affect several users. An incident's text names no user.

mod detectors;
mod incident;

pub use self::detectors::{
    HoldCounts, MAX_LOOKBACK_SECONDS, MIN_MISSING_FIELD_ATTEMPTS, detect_hold_storm, detect_low_disk,
    detect_missing_field, detect_site_failures, silent_scheduler,
};
pub use self::incident::{CLOCK_TOLERANCE_SECONDS, Detection, Incident, IncidentType, Note, Subject, apply_detection};
