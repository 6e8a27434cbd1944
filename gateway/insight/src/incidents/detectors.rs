//! Decides from counts whether each kind of incident is happening, and words the evidence.

use std::collections::BTreeSet;

use gridscope_runtime::format::{bytes, count, counted};
use gridscope_schema::UnixSeconds;

use super::incident::{Detection, Incident, IncidentType, Subject};
use crate::rate::{BAD_FRACTION, FailureRate};
use crate::time::format_utc;
use crate::verdict::{ControlGroup, Controls, SiteStatistics, TIME_BUCKET_SECONDS, time_bucket};

/// The window sizes to try, as numbers of time buckets before now. The window grows until it has enough attempts for a
/// decision.
const LOOKBACK_BUCKETS: [i64; 5] = [0, 1, 2, 5, 11];
/// How far back the widest window reaches.
pub const MAX_LOOKBACK_SECONDS: i64 = (LOOKBACK_BUCKETS[LOOKBACK_BUCKETS.len() - 1] + 1) * TIME_BUCKET_SECONDS;
/// The value of `Subject::place` for an incident of the gateway itself.
const GATEWAY_PLACE: &str = "the gateway";
const GIB: u64 = 1 << 30;
/// The fewest affected users for an outage of a site or a hold storm.
const MIN_USERS: usize = 3;
/// The fewest holds in one hour that can be a hold storm.
const MIN_STORM_HOLDS: u64 = 50;
/// The fewest attempts that can show that a field has gone missing.
pub const MIN_MISSING_FIELD_ATTEMPTS: u64 = 20;

/// Detects that the store's disk is nearly full.
///
/// The threshold is a tenth of the disk, limited to between 1 GiB and 50 GiB, and at most a quarter of the disk.
pub fn detect_low_disk(free_bytes: u64, total_bytes: u64, now: UnixSeconds) -> Option<Detection> {
    let threshold = (total_bytes / 10).clamp(GIB, 50 * GIB).min(total_bytes / 4);
    if free_bytes >= threshold {
        return None;
    }
    Some(Detection {
        subject: Subject { kind: IncidentType::Disk, place: GATEWAY_PLACE.into(), part: None },
        title: "The gateway's disk is nearly full".into(),
        evidence: format!(
            "{} of {} is free. Once it is full, agents must keep their records. Free some space, or run `gridscope expire`.",
            bytes(free_bytes as f64),
            bytes(total_bytes as f64)
        ),
        since: now,
    })
}

/// Detects an outage of a site, and its broken hosts.
///
/// The window grows back from `now`. For the site and for each host, the narrowest conclusive window decides.
pub fn detect_site_failures(controls: &Controls, site: &str, now: UnixSeconds) -> Vec<Detection> {
    let mut detections = Vec::new();
    let mut is_site_decided = false;
    let mut decided_hosts = BTreeSet::new();
    for lookback in LOOKBACK_BUCKETS {
        let window = time_bucket(now) - lookback..=time_bucket(now) + 1;
        let statistics = controls.site_statistics(site, &window, None);

        let is_down = is_site_down(&statistics);
        if is_down
            && !is_site_decided
            && let Some(detection) = site_detection(site, &statistics.control_group)
        {
            detections.push(detection);
        }
        is_site_decided |= is_down || statistics.control_group.is_good();

        for detection in &mut detections {
            backdate(detection, &statistics);
        }

        for (host, on_host) in &statistics.hosts {
            let works = on_host.attempts.ended >= 3.0 && on_host.attempts.fraction() < BAD_FRACTION;
            let is_conclusive = works || statistics.broken_hosts.contains(host);
            let is_newly_decided = is_conclusive && decided_hosts.insert(host.clone());
            if is_newly_decided
                && !works
                && let Some(detection) = host_detection(site, host, on_host)
            {
                detections.push(detection);
            }
        }
    }
    detections
}

fn is_site_down(statistics: &SiteStatistics) -> bool {
    statistics.has_outage && statistics.control_group.failing_users >= MIN_USERS
}

/// Moves a detection's start earlier, if a wider window shows the same problem beginning earlier.
fn backdate(detection: &mut Detection, statistics: &SiteStatistics) {
    let failing_group = match &detection.subject.part {
        Some(host) if statistics.broken_hosts.contains(host) => statistics.hosts.get(host),
        None if is_site_down(statistics) => Some(&statistics.control_group),
        _ => None,
    };
    if let Some(since) = failing_group.and_then(|group| group.since) {
        detection.since = detection.since.min(since);
    }
}

fn site_detection(site: &str, group: &ControlGroup) -> Option<Detection> {
    Some(Detection {
        subject: Subject { kind: IncidentType::Site, place: site.into(), part: None },
        title: format!("Jobs fail at {site}"),
        evidence: describe_failures(group),
        since: group.since?,
    })
}

fn host_detection(site: &str, host: &str, group: &ControlGroup) -> Option<Detection> {
    Some(Detection {
        subject: Subject { kind: IncidentType::Node, place: site.into(), part: Some(host.into()) },
        title: format!("{host} at {site} fails its jobs"),
        evidence: describe_failures(group) + " The site's other machines do not fail this often.",
        since: group.since?,
    })
}

fn describe_failures(group: &ControlGroup) -> String {
    format!(
        "{} failed there lately, and {} of {} people lost more than a fifth of theirs.",
        format_attempts(group.attempts),
        group.failing_users,
        group.users
    )
}

/// Formats a rate as `3 of 40 attempts`.
fn format_attempts(rate: FailureRate) -> String {
    format!("{} of {}", count(rate.failed as u64), counted(rate.ended as u64, "attempt"))
}

/// The holds at one origin that have the same hold code.
pub struct HoldCounts<'a> {
    pub origin: &'a str,
    pub code: Option<i64>,
    /// The most common meaning among the recent holds.
    pub meaning: &'a str,
    /// The number of holds in the last hour, for each user.
    pub last_hour_by_user: Vec<u64>,
    /// The time of the first hold in the last hour.
    pub since: UnixSeconds,
    /// The number of holds in the 24 hours before the last hour.
    pub previous_day: u64,
}

/// Detects a sudden rise in several users' holds. The user with the most holds does not count towards the rise.
pub fn detect_hold_storm(holds: HoldCounts) -> Option<Detection> {
    let users = holds.last_hour_by_user.len();
    let total: u64 = holds.last_hour_by_user.iter().sum();
    let without_top_user = total - holds.last_hour_by_user.iter().max().copied().unwrap_or(0);
    let usual_per_hour = holds.previous_day as f64 / 24.0;
    let has_risen = without_top_user as f64 >= (3.0 * usual_per_hour).max(20.0);
    if users < MIN_USERS || total < MIN_STORM_HOLDS || !has_risen {
        return None;
    }
    let code = holds.code.map(|code| code.to_string());
    Some(Detection {
        subject: Subject { kind: IncidentType::Holds, place: holds.origin.into(), part: code },
        title: format!("Many jobs are held at {}", holds.origin),
        evidence: format!(
            "{} of {users} people were held in the last hour, against {usual_per_hour:.0} an hour the day before. Mostly, {}.",
            counted(total, "job"),
            holds.meaning
        ),
        since: holds.since,
    })
}

/// Describes a scheduler that last reported at the time `since`.
pub fn silent_scheduler(origin: &str, scheduler: &str, since: UnixSeconds) -> Detection {
    Detection {
        subject: Subject { kind: IncidentType::Silence, place: origin.into(), part: Some(scheduler.into()) },
        title: format!("{origin} has stopped reporting"),
        evidence: format!(
            "The last report of its scheduler {scheduler} is from {}. Its jobs' states may be out of date.",
            format_utc(since)
        ),
        since,
    }
}

/// Detects that a scheduler's recent successful attempts lack a field that earlier attempts had.
///
/// In both rates, an attempt that lacks the field counts as failed. An open incident lasts until the field is back,
/// even when the earlier attempts lack the field too.
pub fn detect_missing_field(
    origin: &str,
    scheduler: &str,
    field: &str,
    [recent, earlier]: [FailureRate; 2],
    since: UnixSeconds,
    open_incidents: &[Incident],
) -> Option<Detection> {
    let subject =
        Subject { kind: IncidentType::Blank, place: origin.into(), part: Some(format!("{scheduler}: {field}")) };
    let is_missing = recent.fraction() >= 0.95;
    let was_present = earlier.is_good() || open_incidents.iter().any(|incident| incident.detection.subject == subject);
    if !is_missing || !was_present {
        return None;
    }
    Some(Detection {
        subject,
        title: format!("{origin} no longer reports {field}"),
        evidence: format!(
            "From {scheduler}, {} that succeeded lately lack this value, while earlier ones had it. An upgrade or a changed setting can cause this.",
            format_attempts(recent)
        ),
        since,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_low_well_before_it_is_full() {
        let is_low = |free_gib: u64, total_gib: u64| detect_low_disk(free_gib * GIB, total_gib * GIB, 0).is_some();
        assert!(is_low(9, 100) && is_low(49, 10_000) && detect_low_disk(10 << 20, 64 << 20, 0).is_some());
        assert!(!is_low(11, 100) && !is_low(60, 10_000) && detect_low_disk(40 << 20, 64 << 20, 0).is_none());
    }

    #[test]
    fn one_users_holds_and_a_usual_day_are_no_storm() {
        let is_storm = |recent: &[u64], earlier| {
            let holds = HoldCounts {
                origin: "lab",
                code: Some(13),
                meaning: "",
                last_hour_by_user: recent.into(),
                since: 0,
                previous_day: earlier,
            };
            detect_hold_storm(holds).is_some()
        };
        assert!(is_storm(&[30, 20, 20], 100));
        assert!(!is_storm(&[9000, 2, 2], 100) && !is_storm(&[30, 20, 20], 2400));
    }
}
