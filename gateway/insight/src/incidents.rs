//! Trouble that several people share: how it is seen, and how an incident opens and closes. Its words name no one.

use std::collections::BTreeSet;

use gridscope_runtime::format::{bytes, count, counted};
use gridscope_schema::UnixSeconds;
use serde::{Deserialize, Serialize};

use crate::rate::{LINE, Rate};
use crate::utc;
use crate::verdict::{ControlGroup, Controls, SLOT_SECONDS, slot};

/// A window reaches back by these many slots, until there is enough in it to judge by.
const REACHES: [i64; 5] = [0, 1, 2, 5, 11];
pub const FARTHEST_SECONDS: i64 = (REACHES[4] + 1) * SLOT_SECONDS;
/// What comes back within this time is the same incident.
const RELAPSE_SECONDS: i64 = 3600;
/// A record that is dated further ahead than this was written by a wrong clock.
pub const CLOCK_TOLERANCE_SECONDS: i64 = 300;
/// The place of an incident of the gateway itself.
const GATEWAY: &str = "the gateway";
const GIB: u64 = 1 << 30;
const MIN_PEOPLE: usize = 3;
const STORM_HOLDS: u64 = 50;
/// It takes this many attempts to show that a field is gone.
pub const MIN_BLANKS: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Site,
    Node,
    Holds,
    Silence,
    Blank,
    Disk,
}

impl Kind {
    /// Whether it shows that jobs fail at the site that is its place.
    pub fn is_of_site(self) -> bool {
        matches!(self, Kind::Site | Kind::Node)
    }
}

/// What an incident is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub kind: Kind,
    /// A site, an origin, or for a disk the gateway.
    pub place: String,
    /// A machine, a hold code, a scheduler, or a scheduler and a field.
    pub part: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub subject: Subject,
    pub title: String,
    pub evidence: String,
    pub since: UnixSeconds,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub at: UnixSeconds,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// The latest, with the earliest `since`.
    pub sighting: Sighting,
    pub opened: UnixSeconds,
    pub seen: UnixSeconds,
    pub is_open: bool,
    pub is_silenced: bool,
    pub notes: Vec<Note>,
}

impl Incident {
    /// Whether it was opened by a clock that was ahead of the present one. Such an incident is kept, and not shown.
    pub fn is_postdated(&self, now: UnixSeconds) -> bool {
        self.opened > now + CLOCK_TOLERANCE_SECONDS
    }
}

/// Brings one subject's incidents, the latest last, up to `now`. One closes once it has not been seen for `patience`.
pub fn follow(incidents: &mut Vec<Incident>, sighting: Option<Sighting>, now: UnixSeconds, patience: i64) {
    let dated = incidents.iter().take_while(|incident| !incident.is_postdated(now)).count();
    for incident in &mut incidents[dated..] {
        incident.is_open = false;
    }
    let mut latest = incidents[..dated].last_mut();
    if let Some(latest) = latest.as_mut().filter(|latest| latest.seen > now + CLOCK_TOLERANCE_SECONDS) {
        latest.seen = now;
    }
    match (latest, sighting) {
        (Some(last), Some(sighting)) if last.is_open || now - last.seen <= RELAPSE_SECONDS => {
            last.sighting = Sighting { since: sighting.since.min(last.sighting.since), ..sighting };
            (last.seen, last.is_open) = (now, true);
        }
        (_, Some(sighting)) => {
            let incident =
                Incident { sighting, opened: now, seen: now, is_open: true, is_silenced: false, notes: Vec::new() };
            incidents.insert(dated, incident);
        }
        (Some(last), None) => last.is_open &= now - last.seen <= patience,
        (None, None) => {}
    }
}

/// The store's disk is low with a tenth of it left, but at least 1 GiB and at most 50 GiB, and never more than a quarter.
pub fn low_disk(free_bytes: u64, total_bytes: u64, now: UnixSeconds) -> Option<Sighting> {
    let threshold = (total_bytes / 10).clamp(GIB, 50 * GIB).min(total_bytes / 4);
    (free_bytes < threshold).then(|| Sighting {
        subject: Subject { kind: Kind::Disk, place: GATEWAY.into(), part: None },
        title: "The gateway's disk is nearly full".into(),
        evidence: format!(
            "{} of {} is free. Once it is full, agents must keep their records. Free some space, or run `gridscope expire`.",
            bytes(free_bytes as f64),
            bytes(total_bytes as f64)
        ),
        since: now,
    })
}

fn out_of(rate: Rate) -> String {
    format!("{} of {}", count(rate.failed as u64), counted(rate.ended as u64, "attempt"))
}

fn of_crowd(subject: Subject, title: String, crowd: &ControlGroup, more: &str) -> Option<Sighting> {
    let since = crowd.since?;
    let evidence = format!(
        "{} failed there lately, and {} of {} people lost more than a fifth of theirs.{more}",
        out_of(crowd.attempts),
        crowd.failing,
        crowd.people
    );
    Some(Sighting { subject, title, evidence, since })
}

/// The site itself, and its machines.
pub fn at_site(controls: &Controls, site: &str, now: UnixSeconds) -> Vec<Sighting> {
    let (mut found, mut is_settled, mut settled_hosts) = (Vec::<Sighting>::new(), false, BTreeSet::new());
    for reach in REACHES {
        let scene = controls.scene(site, &(slot(now) - reach..=slot(now) + 1), None);
        let is_bad = scene.fails_all_over && scene.crowd.failing >= MIN_PEOPLE;
        if is_bad && !is_settled {
            let subject = Subject { kind: Kind::Site, place: site.into(), part: None };
            found.extend(of_crowd(subject, format!("Jobs fail at {site}"), &scene.crowd, ""));
        }
        // A wider window shows how long it has gone on.
        for Sighting { subject, since, .. } in &mut found {
            let crowd = match &subject.part {
                Some(host) => scene.hosts.get(host).filter(|_| scene.broken.contains(host)),
                None => is_bad.then_some(&scene.crowd),
            };
            *since = crowd.and_then(|crowd| crowd.since).map_or(*since, |earlier| earlier.min(*since));
        }
        is_settled |= is_bad || scene.crowd.is_good();
        for (host, crowd) in &scene.hosts {
            let works = crowd.attempts.ended >= 3.0 && crowd.attempts.share() < LINE;
            let is_first_word = (works || scene.broken.contains(host)) && settled_hosts.insert(host.clone());
            if is_first_word && !works {
                let subject = Subject { kind: Kind::Node, place: site.into(), part: Some(host.clone()) };
                let title = format!("{host} at {site} fails its jobs");
                found.extend(of_crowd(subject, title, crowd, " The site's other machines do not fail so."));
            }
        }
    }
    found
}

/// One origin's holds with one code.
pub struct Holds<'a> {
    pub origin: &'a str,
    pub code: Option<i64>,
    pub meaning: &'a str,
    /// In the last hour, for each person.
    pub recent: Vec<u64>,
    pub since: UnixSeconds,
    /// In the day before that hour.
    pub earlier: u64,
}

/// The person with the most holds is left out of the count that decides.
pub fn hold_storm(Holds { origin, code, meaning, recent, since, earlier }: Holds) -> Option<Sighting> {
    let (all, most) = (recent.iter().sum::<u64>(), recent.iter().max().copied().unwrap_or(0));
    let usual = earlier as f64 / 24.0;
    let is_storm = recent.len() >= MIN_PEOPLE && all >= STORM_HOLDS && (all - most) as f64 >= (3.0 * usual).max(20.0);
    is_storm.then(|| Sighting {
        subject: Subject { kind: Kind::Holds, place: origin.into(), part: code.map(|code| code.to_string()) },
        title: format!("Many jobs are held at {origin}"),
        evidence: format!(
            "{} of {} people were held in the last hour, against {usual:.0} an hour the day before. Mostly, {meaning}.",
            counted(all, "job"),
            recent.len()
        ),
        since,
    })
}

pub fn silence(origin: &str, scheduler: &str, since: UnixSeconds) -> Sighting {
    Sighting {
        subject: Subject { kind: Kind::Silence, place: origin.into(), part: Some(scheduler.into()) },
        title: format!("{origin} is not being heard from"),
        evidence: format!("Its scheduler {scheduler} is known only up to {}. Its jobs may have moved on.", utc(since)),
        since,
    }
}

/// Each rate counts as failed the successful attempts that lack the field. One that is `open` lasts until it is back.
pub fn blank(
    origin: &str,
    scheduler: &str,
    field: &str,
    [recent, earlier]: [Rate; 2],
    since: UnixSeconds,
    open: &[Incident],
) -> Option<Sighting> {
    let subject = Subject { kind: Kind::Blank, place: origin.into(), part: Some(format!("{scheduler}: {field}")) };
    let was_filled = earlier.is_good() || open.iter().any(|it| it.sighting.subject == subject);
    (recent.share() >= 0.95 && was_filled).then(|| Sighting {
        subject,
        title: format!("{origin} no longer reports {field}"),
        evidence: format!(
            "From {scheduler}, {} that succeeded lately lack it, and earlier ones had it. An upgrade or a changed setting can do this.",
            out_of(recent)
        ),
        since,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_incident_outlasts_a_lull_and_a_late_relapse_is_a_new_one() {
        let mut incidents = Vec::new();
        let mut check = |now, is_seen: bool| {
            follow(&mut incidents, is_seen.then(|| silence("lab", "schedd", now)), now, 600);
            Vec::from_iter(incidents.iter().map(|it| (it.sighting.since, it.is_open)))
        };
        assert_eq!([check(0, true), check(600, false), check(601, false)], [[(0, true)], [(0, true)], [(0, false)]]);
        assert_eq!([check(3600, true), check(9000, false)], [[(0, true)], [(0, false)]]);
        assert_eq!(check(9001, true), [(0, false), (9001, true)]);
    }

    #[test]
    fn incidents_go_on_after_the_clock_was_a_month_ahead() {
        const AHEAD: i64 = 30 * 86_400;
        let open_after = |looks: &[(i64, bool)]| {
            let mut incidents = Vec::new();
            for &(now, is_seen) in looks {
                follow(&mut incidents, is_seen.then(|| silence("lab", "schedd", now)), now, 600);
            }
            Vec::from_iter(incidents.iter().filter(|incident| incident.is_open).map(|incident| incident.opened))
        };
        assert!(open_after(&[(AHEAD, true), (30, false)]).is_empty());
        assert_eq!(open_after(&[(AHEAD, true), (30, true), (60, true)]), [30]);
        assert_eq!(open_after(&[(0, true), (AHEAD, false), (60, true)]), [0]);
        assert!(open_after(&[(0, true), (AHEAD, true), (60, false), (700, false)]).is_empty());
    }

    #[test]
    fn a_disk_is_low_well_before_it_is_full() {
        let is_low = |free_gib: u64, total_gib: u64| low_disk(free_gib * GIB, total_gib * GIB, 0).is_some();
        assert!(is_low(9, 100) && is_low(49, 10_000) && low_disk(10 << 20, 64 << 20, 0).is_some());
        assert!(!is_low(11, 100) && !is_low(60, 10_000) && low_disk(40 << 20, 64 << 20, 0).is_none());
    }

    #[test]
    fn one_persons_holds_and_a_usual_day_are_no_storm() {
        let is_storm = |recent: &[u64], earlier| {
            hold_storm(Holds { origin: "lab", code: Some(13), meaning: "", recent: recent.into(), since: 0, earlier })
                .is_some()
        };
        assert!(is_storm(&[30, 20, 20], 100));
        assert!(!is_storm(&[9000, 2, 2], 100) && !is_storm(&[30, 20, 20], 2400));
    }
}
