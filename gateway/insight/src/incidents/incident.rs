//! The stored form of an incident, and the rules by which it opens and closes.

use gridscope_schema::UnixSeconds;
use serde::{Deserialize, Serialize};

/// A problem that comes back within this time reopens its incident, and does not start a new incident.
const REOPEN_SECONDS: i64 = 3600;
/// A record that is dated further in the future than this was written by a wrong clock.
pub const CLOCK_TOLERANCE_SECONDS: i64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum IncidentType {
    /// Jobs fail all over a site.
    Site,
    /// Jobs fail on one host.
    Node,
    /// Many jobs at one origin are held with the same code.
    Holds,
    /// A scheduler has stopped reporting.
    Silence,
    /// A scheduler's records have lost a field that they used to have.
    Blank,
    /// The gateway's disk is nearly full.
    Disk,
}

impl IncidentType {
    /// Whether the incident shows that jobs fail at the site that its subject names.
    pub fn is_site_failure(self) -> bool {
        matches!(self, IncidentType::Site | IncidentType::Node)
    }
}

/// What an incident is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub kind: IncidentType,
    /// The site or the origin. For a full disk, it is the gateway.
    pub place: String,
    /// What is affected within the place: a host, a hold code, a scheduler, or a scheduler and a field.
    pub part: Option<String>,
}

/// A detector's report that a problem exists now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Detection {
    pub subject: Subject,
    pub title: String,
    pub evidence: String,
    /// The time at which the problem began.
    pub since: UnixSeconds,
}

/// An admin's comment on an incident.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub at: UnixSeconds,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// The latest detection, with the earliest `since` of all detections.
    #[serde(rename = "sighting")]
    pub detection: Detection,
    /// The time of the first detection.
    pub opened: UnixSeconds,
    /// The time of the latest detection.
    #[serde(rename = "seen")]
    pub last_seen: UnixSeconds,
    pub is_open: bool,
    /// Whether an admin has turned off the incident's notifications.
    pub is_silenced: bool,
    pub notes: Vec<Note>,
}

impl Incident {
    fn open(detection: Detection, now: UnixSeconds) -> Incident {
        Incident { detection, opened: now, last_seen: now, is_open: true, is_silenced: false, notes: Vec::new() }
    }

    /// Whether the incident was opened by a clock that was ahead of `now`. Such an incident is kept but not shown.
    pub fn is_postdated(&self, now: UnixSeconds) -> bool {
        self.opened > now + CLOCK_TOLERANCE_SECONDS
    }

    fn record_detection(&mut self, detection: Detection, now: UnixSeconds) {
        let since = detection.since.min(self.detection.since);
        self.detection = Detection { since, ..detection };
        self.last_seen = now;
        self.is_open = true;
    }
}

/// Updates one subject's incidents, which are ordered oldest first, with the result of the latest check.
///
/// An incident closes once its problem has not been detected for more than `close_after_seconds`.
pub fn apply_detection(
    incidents: &mut Vec<Incident>,
    detection: Option<Detection>,
    now: UnixSeconds,
    close_after_seconds: i64,
) {
    let valid_count = incidents.iter().take_while(|incident| !incident.is_postdated(now)).count();
    let (valid, postdated) = incidents.split_at_mut(valid_count);
    for incident in postdated {
        incident.is_open = false;
    }
    let mut latest = valid.last_mut();
    if let Some(latest) = &mut latest
        && latest.last_seen > now + CLOCK_TOLERANCE_SECONDS
    {
        latest.last_seen = now;
    }
    match (latest, detection) {
        (Some(latest), Some(detection)) if latest.is_open || now - latest.last_seen <= REOPEN_SECONDS => {
            latest.record_detection(detection, now);
        }
        (_, Some(detection)) => incidents.insert(valid_count, Incident::open(detection, now)),
        (Some(latest), None) if now - latest.last_seen > close_after_seconds => latest.is_open = false,
        (_, None) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(incidents: &mut Vec<Incident>, now: UnixSeconds, is_detected: bool) {
        let subject = Subject { kind: IncidentType::Silence, place: "lab".into(), part: Some("schedd".into()) };
        let detection = Detection { subject, title: String::new(), evidence: String::new(), since: now };
        apply_detection(incidents, is_detected.then_some(detection), now, 600);
    }

    #[test]
    fn an_incident_outlasts_a_lull_and_a_late_relapse_is_a_new_one() {
        let mut incidents = Vec::new();
        let mut after_check = |now, is_detected| {
            check(&mut incidents, now, is_detected);
            Vec::from_iter(incidents.iter().map(|incident| (incident.detection.since, incident.is_open)))
        };
        assert_eq!(after_check(0, true), [(0, true)]);
        assert_eq!(after_check(600, false), [(0, true)]);
        assert_eq!(after_check(601, false), [(0, false)]);
        assert_eq!(after_check(3600, true), [(0, true)]);
        assert_eq!(after_check(9000, false), [(0, false)]);
        assert_eq!(after_check(9001, true), [(0, false), (9001, true)]);
    }

    #[test]
    fn incidents_go_on_after_the_clock_was_a_month_ahead() {
        const AHEAD: i64 = 30 * 86_400;
        let open_after = |checks: &[(i64, bool)]| {
            let mut incidents = Vec::new();
            for &(now, is_detected) in checks {
                check(&mut incidents, now, is_detected);
            }
            Vec::from_iter(incidents.iter().filter(|incident| incident.is_open).map(|incident| incident.opened))
        };
        assert!(open_after(&[(AHEAD, true), (30, false)]).is_empty());
        assert_eq!(open_after(&[(AHEAD, true), (30, true), (60, true)]), [30]);
        assert_eq!(open_after(&[(0, true), (AHEAD, false), (60, true)]), [0]);
        assert!(open_after(&[(0, true), (AHEAD, true), (60, false), (700, false)]).is_empty());
    }
}
