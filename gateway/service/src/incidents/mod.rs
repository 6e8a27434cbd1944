//! Looks for shared trouble, and keeps the incidents. Each subject has one record, so several gateways can do the same.

mod detectors;
mod requests;

use std::collections::BTreeSet;

use gridscope_auth::{fingerprint, token_id};
use gridscope_insight::incidents;
pub use gridscope_insight::incidents::CLOCK_TOLERANCE_SECONDS;
use gridscope_insight::incidents::{Detection, Incident, IncidentType, Subject};
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::{Deserialize, Serialize};

pub use self::requests::{annotate, is_editable, list, silence};
use crate::background::{Tick, isolated};
use crate::query::QueryContext;

const DAY: i64 = 86_400;
const KEPT_SECONDS: i64 = 90 * DAY;
const MAX_PER_SUBJECT: usize = 50;
/// In periods of the watch: how long a silence lasts before it counts, and how long a lull before an incident closes.
const SILENT_PERIODS: i64 = 10;
const CLOSING_PERIODS: i64 = 20;
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    incidents: Vec<Incident>,
}

/// Whether a later release wrote this record, as against its being damaged.
pub fn is_of_later_format(json: &str, known: u32) -> bool {
    serde_json::from_str::<serde_json::Value>(json).is_ok_and(|record| record["format"].as_u64() > Some(known.into()))
}

/// `None` if it is of a later format. A damaged record is empty, so that its subject can have incidents again.
fn parse(json: &str) -> Option<Vec<Incident>> {
    match serde_json::from_str::<Stored>(json) {
        Ok(stored) => (stored.format <= FORMAT).then_some(stored.incidents),
        Err(_) => (!is_of_later_format(json, FORMAT)).then(Vec::new),
    }
}

fn key_of(subject: &Subject) -> String {
    token_id(&fingerprint(&serde_json::json!(subject).to_string())).into()
}

pub fn id_of(incident: &Incident) -> String {
    format!("{}-{}", key_of(&incident.detection.subject), incident.opened)
}

async fn stored(store: &dyn RecordStore) -> Result<Vec<Incident>> {
    Ok(store.list(RecordTable::Incidents).await?.iter().filter_map(|(_, json)| parse(json)).flatten().collect())
}

pub async fn all(context: &QueryContext) -> Result<Vec<Incident>> {
    let mut all = stored(context.records()).await?;
    all.retain(|incident| !incident.is_postdated(context.now));
    Ok(all)
}

/// `edit` may be called again.
pub async fn change(store: &dyn RecordStore, subject: &Subject, edit: impl Fn(&mut Vec<Incident>)) -> Result<()> {
    let key = key_of(subject);
    loop {
        let before = store.get(RecordTable::Incidents, &key).await?;
        let Some(mut incidents) = before.as_deref().map_or(Some(Vec::new()), parse) else { return Ok(()) };
        edit(&mut incidents);
        let after =
            (!incidents.is_empty()).then(|| serde_json::json!(Stored { format: FORMAT, incidents }).to_string());
        if after == before || store.swap(RecordTable::Incidents, &key, before.as_deref(), after).await? {
            return Ok(());
        }
    }
}

/// Moves incidents to the current names of their sites and origins.
pub async fn rename(store: &dyn RecordStore, renames: &Renames) -> Result<()> {
    let mut moving = stored(store).await?;
    moving.retain(|incident| renames.is_former(&incident.detection.subject.place));
    for mut incident in moving {
        let before = incident.clone();
        renames.apply(&mut incident.detection.subject.place);
        let add = |incidents: &mut Vec<Incident>| {
            if incidents.iter().all(|known| known.opened != incident.opened) {
                incidents.push(incident.clone());
                incidents.sort_by_key(|incident| incident.opened);
                // Only the latest is followed, so no other could close.
                for earlier in incidents.iter_mut().rev().skip(1) {
                    earlier.is_open = false;
                }
            }
        };
        change(store, &incident.detection.subject, add).await?;
        change(store, &before.detection.subject, |incidents| incidents.retain(|known| known.opened != before.opened))
            .await?;
    }
    Ok(())
}

/// What the detectors have found in one look.
#[derive(Default)]
struct Look {
    sightings: Vec<Detection>,
    /// The kinds whose detector has failed. That nothing was seen of their incidents says nothing.
    unchecked: Vec<IncidentType>,
    problems: Vec<String>,
}

impl Look {
    async fn run(&mut self, kinds: &[IncidentType], detector: impl Future<Output = Result<Vec<Detection>>>) {
        match isolated(detector).await {
            Ok(sightings) => self.sightings.extend(sightings),
            Err(problem) => {
                self.unchecked.extend(kinds);
                self.problems.push(format!("the detector for {kinds:?}: {problem}"));
            }
        }
    }

    /// The subjects whose records this look may change.
    fn subjects<'a>(&'a self, known: &'a [Incident], now: i64) -> BTreeSet<&'a Subject> {
        let is_due = |incident: &&Incident| incident.is_open || now - incident.last_seen > KEPT_SECONDS;
        let sightings = known.iter().filter(is_due).map(|incident| &incident.detection).chain(&self.sightings);
        sightings.map(|sighting| &sighting.subject).filter(|subject| !self.unchecked.contains(&subject.kind)).collect()
    }
}

/// Runs every detector, and opens and closes incidents. Returns what went wrong.
pub async fn watch(context: &QueryContext, tick: Tick) -> Vec<String> {
    let store = context.records();
    let known = match stored(store).await {
        Ok(known) => known,
        Err(error) => return vec![error.to_string()],
    };
    let open = Vec::from_iter(known.iter().filter(|incident| incident.is_open).cloned());
    let was_open = |sighting: &Detection| open.iter().any(|incident| incident.detection.subject == sighting.subject);
    let silences = async {
        // Agents that could not reach the gateway need time to come back.
        let is_settled = tick.is_settled() || context.is_simulated();
        let mut found = detectors::silences(context, SILENT_PERIODS * tick.period_seconds);
        found.retain(|sighting| is_settled || was_open(sighting));
        Ok(found)
    };
    let mut look = Look::default();
    look.run(&[IncidentType::Disk], detectors::low_disk(context)).await;
    look.run(&[IncidentType::Site, IncidentType::Node], detectors::failures(context)).await;
    look.run(&[IncidentType::Holds], detectors::hold_storms(context)).await;
    look.run(&[IncidentType::Blank], detectors::blanks(context, &open)).await;
    look.run(&[IncidentType::Silence], silences).await;

    let mut problems = look.problems.clone();
    for subject in look.subjects(&known, context.now) {
        let sighting = look.sightings.iter().find(|sighting| sighting.subject == *subject);
        let edit = |incidents: &mut Vec<Incident>| {
            incidents::apply_detection(
                incidents,
                sighting.cloned(),
                context.now,
                CLOSING_PERIODS * tick.period_seconds,
            );
            incidents.retain(|incident| !tick.is_clock_trusted() || context.now - incident.last_seen <= KEPT_SECONDS);
            incidents.drain(..incidents.len().saturating_sub(MAX_PER_SUBJECT));
        };
        match (isolated(change(store, subject, edit)).await, sighting) {
            (Ok(()), Some(new)) if !was_open(new) => tracing::info!(title = new.title, "an incident has opened"),
            (Ok(()), _) => {}
            (Err(problem), Some(sighting)) => problems.push(format!("{}: {problem}", sighting.title)),
            (Err(problem), None) => problems.push(problem),
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use gridscope_store::StoreError;

    use super::*;

    #[tokio::test]
    async fn a_detector_that_fails_stops_no_other_and_closes_nothing() {
        let disk = incidents::detect_low_disk(0, 1 << 30, 0);
        let silence = incidents::silent_scheduler("lab", "schedd", 0);
        let mut known = Vec::new();
        incidents::apply_detection(&mut known, disk.clone(), 0, 600);

        let mut look = Look::default();
        look.run(&[IncidentType::Disk], async { Err(StoreError::Unavailable("down".into())) }).await;
        look.run(&[IncidentType::Holds], async { panic!("a bug in a detector") }).await;
        look.run(&[IncidentType::Silence], async { Ok(vec![silence.clone()]) }).await;
        assert_eq!((look.subjects(&known, 9000), look.problems.len()), ([&silence.subject].into(), 2));
        assert_eq!(Look::default().subjects(&known, 9000), [&disk.unwrap().subject].into());
    }
}
