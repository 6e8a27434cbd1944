//! Runs the detectors, and opens and closes incidents according to their results.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gridscope_auth::Identity;
use gridscope_insight::incidents::{Detection, Incident, IncidentType, Subject, apply_detection};
use gridscope_schema::UnixSeconds;
use gridscope_schema::time::HOUR;
use gridscope_store::Result;

use super::{DAY, detectors, records};
use crate::Gateway;
use crate::background::{Tick, isolated};
use crate::query::QueryContext;

/// How long an incident is kept after its last detection.
const RETENTION_SECONDS: i64 = 90 * DAY;
const MAX_INCIDENTS_PER_SUBJECT: usize = 50;
/// The number of detection periods for which a scheduler must be silent before an incident opens.
const MIN_SILENT_PERIODS: i64 = 10;
/// The number of detection periods without a detection after which an incident closes.
const CLOSE_AFTER_PERIODS: i64 = 20;

/// Runs every detector once, and opens and closes incidents. Returns a message for each failure.
pub async fn detect_and_update(context: &QueryContext, tick: Tick) -> Vec<String> {
    let store = context.records();
    let stored = match records::read_stored(store).await {
        Ok(stored) => stored,
        Err(error) => return vec![error.to_string()],
    };
    let open: Vec<Incident> = stored.iter().filter(|incident| incident.is_open).cloned().collect();
    let results = run_detectors(context, tick, &open).await;

    let mut problems = results.problems.clone();
    for subject in results.subjects_to_update(&stored, context.now) {
        let detection = results.detections.iter().find(|detection| detection.subject == *subject);
        let update = |incidents: &mut Vec<Incident>| update_incidents(incidents, detection, context.now, tick);
        match (isolated(records::update_subject(store, subject, update)).await, detection) {
            (Ok(()), Some(detection)) if !has_incident(&open, subject) => {
                tracing::info!(title = detection.title, "an incident has opened");
            }
            (Ok(()), _) => {}
            (Err(problem), Some(detection)) => problems.push(format!("{}: {problem}", detection.title)),
            (Err(problem), None) => problems.push(problem),
        }
    }
    problems
}

/// Runs the detector for sites' outages at each hour of a past period, and stores its results as closed incidents.
///
/// The demo needs this, because its history is loaded at once and the detectors look only at the present.
pub async fn detect_past_outages(gateway: &Gateway, period: Range<UnixSeconds>) -> crate::Result<()> {
    let mut by_subject: BTreeMap<Subject, Vec<Incident>> = BTreeMap::new();
    for at in (period.start..=period.end).step_by(HOUR as usize) {
        let mut context = gateway.queries.context(Identity::folder_owner(), None).await?;
        context.now = at;
        for detection in detectors::site_failures(&context).await? {
            if detection.subject.kind == IncidentType::Site {
                apply_detection(by_subject.entry(detection.subject.clone()).or_default(), Some(detection), at, HOUR);
            }
        }
    }
    let context = gateway.queries.context(Identity::folder_owner(), None).await?;
    for incident in by_subject.into_values().flatten() {
        let closed = Incident { is_open: false, ..incident };
        let insert = |stored: &mut Vec<Incident>| records::insert(stored, &closed);
        records::update_subject(context.records(), &closed.detection.subject, insert).await?;
    }
    Ok(())
}

fn has_incident(incidents: &[Incident], subject: &Subject) -> bool {
    incidents.iter().any(|incident| incident.detection.subject == *subject)
}

async fn run_detectors(context: &QueryContext, tick: Tick, open: &[Incident]) -> DetectorResults {
    let silent_schedulers = async {
        let mut detections = detectors::silent_schedulers(context, MIN_SILENT_PERIODS * tick.period_seconds);
        // Agents that could not reach the gateway need time to come back. Until then, no new incident opens.
        if !tick.is_settled() && !context.is_simulated() {
            detections.retain(|detection| has_incident(open, &detection.subject));
        }
        Ok(detections)
    };
    let mut results = DetectorResults::default();
    results.run(&[IncidentType::Disk], detectors::low_disk(context)).await;
    results.run(&[IncidentType::Site, IncidentType::Node], detectors::site_failures(context)).await;
    results.run(&[IncidentType::Holds], detectors::hold_storms(context)).await;
    results.run(&[IncidentType::Blank], detectors::missing_fields(context, open)).await;
    results.run(&[IncidentType::Silence], silent_schedulers).await;
    results
}

/// Applies the latest result to the incidents of one subject, and deletes the oldest incidents.
fn update_incidents(incidents: &mut Vec<Incident>, detection: Option<&Detection>, now: UnixSeconds, tick: Tick) {
    apply_detection(incidents, detection.cloned(), now, CLOSE_AFTER_PERIODS * tick.period_seconds);
    if tick.is_clock_trusted() {
        incidents.retain(|incident| !is_past_retention(incident, now));
    }
    let excess = incidents.len().saturating_sub(MAX_INCIDENTS_PER_SUBJECT);
    incidents.drain(..excess);
}

fn is_past_retention(incident: &Incident, now: UnixSeconds) -> bool {
    now - incident.last_seen > RETENTION_SECONDS
}

/// The results of one run of the detectors.
#[derive(Default)]
struct DetectorResults {
    detections: Vec<Detection>,
    /// The kinds of incident whose detector failed. For these kinds, the lack of a detection means nothing.
    unchecked_kinds: Vec<IncidentType>,
    problems: Vec<String>,
}

impl DetectorResults {
    /// Runs the detector for some kinds of incident, and adds its detections or its failure.
    async fn run(&mut self, kinds: &[IncidentType], detector: impl Future<Output = Result<Vec<Detection>>>) {
        match isolated(detector).await {
            Ok(detections) => self.detections.extend(detections),
            Err(problem) => {
                self.unchecked_kinds.extend(kinds);
                self.problems.push(format!("the detector for {kinds:?}: {problem}"));
            }
        }
    }

    /// Returns the subjects that have a detection, an open incident, or an incident that is due for deletion. Subjects
    /// whose detector failed are left out.
    fn subjects_to_update<'a>(&'a self, stored: &'a [Incident], now: UnixSeconds) -> BTreeSet<&'a Subject> {
        let may_change = stored.iter().filter(|incident| incident.is_open || is_past_retention(incident, now));
        let mut subjects: BTreeSet<_> = may_change.map(|incident| &incident.detection.subject).collect();
        subjects.extend(self.detections.iter().map(|detection| &detection.subject));
        subjects.retain(|subject| !self.unchecked_kinds.contains(&subject.kind));
        subjects
    }
}

#[cfg(test)]
mod tests {
    use gridscope_insight::incidents::{detect_low_disk, silent_scheduler};
    use gridscope_store::StoreError;

    use super::*;

    #[tokio::test]
    async fn a_detector_that_fails_stops_no_other_and_closes_nothing() {
        let disk = detect_low_disk(0, 1 << 30, 0);
        let silence = silent_scheduler("lab", "schedd", 0);
        let mut stored = Vec::new();
        apply_detection(&mut stored, disk.clone(), 0, 600);

        let mut results = DetectorResults::default();
        results.run(&[IncidentType::Disk], async { Err(StoreError::Unavailable("down".into())) }).await;
        results.run(&[IncidentType::Holds], async { panic!("a bug in a detector") }).await;
        results.run(&[IncidentType::Silence], async { Ok(vec![silence.clone()]) }).await;
        assert_eq!(results.subjects_to_update(&stored, 9000), [&silence.subject].into());
        assert_eq!(results.problems.len(), 2);
        assert_eq!(DetectorResults::default().subjects_to_update(&stored, 9000), [&disk.unwrap().subject].into());
    }
}
