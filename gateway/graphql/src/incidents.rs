//! Incidents: problems that several people share.

use async_graphql::{Enum, SimpleObject};
use gridscope_insight::incidents::{Detection, IncidentType};
use gridscope_service::incidents;
use gridscope_service::query::QueryContext;

use crate::scalars::Time;

/// What is wrong.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "IncidentType", rename_items = "camelCase")]
pub enum IncidentKind {
    /// Several people's jobs fail at a site.
    Site,
    /// One machine fails several people's jobs.
    Node,
    /// Several people's jobs are held with one code, far more than usual.
    Holds,
    /// A scheduler is not being heard from.
    Silence,
    /// A scheduler's jobs have come to lack a field.
    Blank,
    /// The disk of the gateway's store is nearly full.
    Disk,
}

/// What an admin has written on an incident.
#[derive(SimpleObject)]
struct IncidentNote {
    /// When.
    at: Time,
    /// Plain text.
    text: String,
}

/// It opens, changes and closes by itself.
#[derive(SimpleObject)]
pub struct Incident {
    /// Names it for `annotateIncident` and `silenceIncident`.
    id: String,
    /// What is wrong.
    kind: IncidentKind,
    /// The site, or for `holds`, `silence` and `blank` the origin, or for `disk` "the gateway".
    place: String,
    /// For `node`, the machine.
    host: Option<String>,
    /// In a few words.
    title: String,
    /// The latest figures, in a sentence.
    evidence: String,
    /// When the trouble began, as far as is known.
    since: Time,
    /// When it was last seen. Null while it is open.
    until: Option<Time>,
    /// It sends no notification, and is set apart on the status board.
    silenced: bool,
    /// The oldest first.
    notes: Vec<IncidentNote>,
    /// Whether the caller may annotate and silence it.
    editable: bool,
}

impl Incident {
    pub fn new(request: &QueryContext, incident: gridscope_insight::incidents::Incident) -> Incident {
        let id = incidents::id_of(&incident);
        let editable = incidents::is_editable(request, &incident);
        let Detection { subject, title, evidence, since } = incident.detection;
        Incident {
            id,
            editable,
            kind: subject.kind.into(),
            host: if subject.kind == IncidentType::Node { subject.part } else { None },
            place: subject.place,
            title,
            evidence,
            since: Time(since),
            until: (!incident.is_open).then_some(Time(incident.last_seen)),
            silenced: incident.is_silenced,
            notes: incident.notes.into_iter().map(|note| IncidentNote { at: Time(note.at), text: note.text }).collect(),
        }
    }

    pub fn all(request: &QueryContext, incidents: Vec<gridscope_insight::incidents::Incident>) -> Vec<Incident> {
        incidents.into_iter().map(|incident| Incident::new(request, incident)).collect()
    }
}
