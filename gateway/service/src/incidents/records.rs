//! Reads and changes the stored incidents.

use gridscope_auth::{fingerprint, token_id};
use gridscope_insight::incidents::{Incident, Subject};
use gridscope_store::records::{Record, Records};
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::{Deserialize, Serialize};

use crate::query::QueryContext;

/// The incidents of one subject, oldest first. Stored under a hash of the subject.
#[derive(Serialize, Deserialize)]
struct SubjectIncidents {
    incidents: Vec<Incident>,
}

impl Record for SubjectIncidents {
    const TABLE: RecordTable = RecordTable::Incidents;
}

fn key_of(subject: &Subject) -> String {
    let json = serde_json::json!(subject).to_string();
    token_id(&fingerprint(&json)).into()
}

/// Returns the id by which the API and notifications refer to an incident.
pub fn id_of(incident: &Incident) -> String {
    format!("{}-{}", key_of(&incident.detection.subject), incident.opened)
}

/// Returns every stored incident, including those that were recorded while the clock was ahead.
pub(super) async fn read_stored(store: &dyn RecordStore) -> Result<Vec<Incident>> {
    let records = Records::<SubjectIncidents>::new(store).list().await?;
    Ok(records.into_iter().flat_map(|(_, record)| record.incidents).collect())
}

/// Returns all open and closed incidents, except those that are dated in the future.
pub async fn all(context: &QueryContext) -> Result<Vec<Incident>> {
    let mut incidents = read_stored(context.records()).await?;
    incidents.retain(|incident| !incident.is_postdated(context.now));
    Ok(incidents)
}

/// Changes the incidents of one subject atomically. After a write conflict, `edit` is called again.
///
/// A damaged record counts as empty, so that its subject can have incidents again.
pub(super) async fn update_subject(
    store: &dyn RecordStore,
    subject: &Subject,
    edit: impl Fn(&mut Vec<Incident>),
) -> Result<()> {
    let edit_record = |record: Option<SubjectIncidents>| {
        let mut incidents = record.map(|record| record.incidents).unwrap_or_default();
        edit(&mut incidents);
        Ok((!incidents.is_empty()).then_some(SubjectIncidents { incidents }))
    };
    Records::new(store).update(&key_of(subject), edit_record).await
}

/// Moves incidents to the current names of their sites and origins.
pub async fn rename(store: &dyn RecordStore, renames: &Renames) -> Result<()> {
    for original in read_stored(store).await? {
        if !renames.is_former(&original.detection.subject.place) {
            continue;
        }
        let mut renamed = original.clone();
        renames.apply(&mut renamed.detection.subject.place);
        update_subject(store, &renamed.detection.subject, |incidents| insert(incidents, &renamed)).await?;
        let remove_original = |incidents: &mut Vec<Incident>| incidents.retain(|other| other.opened != original.opened);
        update_subject(store, &original.detection.subject, remove_original).await?;
    }
    Ok(())
}

/// Adds an incident to the incidents of its subject, unless one of those opened at the same time.
pub(super) fn insert(incidents: &mut Vec<Incident>, added: &Incident) {
    if incidents.iter().any(|incident| incident.opened == added.opened) {
        return;
    }
    incidents.push(added.clone());
    incidents.sort_by_key(|incident| incident.opened);
    // Detections update only the latest incident, so an earlier incident that stayed open would never close.
    for earlier in incidents.iter_mut().rev().skip(1) {
        earlier.is_open = false;
    }
}
