//! Incidents: problems that affect several users. An incident's text names no user.

mod detectors;
mod incident;

pub use self::detectors::{FARTHEST_SECONDS, Holds, MIN_BLANKS, at_site, blank, hold_storm, low_disk, silence};
pub use self::incident::{CLOCK_TOLERANCE_SECONDS, Incident, Kind, Note, Sighting, Subject, follow};
