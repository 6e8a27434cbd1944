//! Incidents: problems that several people share.

use async_graphql::{Enum, SimpleObject};
use gridscope_insight::incidents::{Detection, IncidentType, Note};
use gridscope_service::incidents;
use gridscope_service::query::QueryContext;

use crate::scalars::{Time, convert};

/// The kind of problem that an incident is about.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "IncidentType", rename_items = "camelCase")]
pub enum IncidentKind {
    /// Several people's jobs fail at one site.
    Site,
    /// One machine fails several people's jobs.
    Node,
    /// Several people's jobs are held with the same code, far more often than usual.
    Holds,
    /// A scheduler has stopped reporting.
    Silence,
    /// A scheduler's jobs lack a field that they used to have.
    Blank,
    /// The disk with the gateway's store is nearly full.
    Disk,
}

/// An admin's note on an incident.
#[derive(SimpleObject)]
struct IncidentNote {
    /// The id to pass to `removeIncidentNote`.
    id: String,
    /// The time at which the note was added.
    at: Time,
    /// The note, as plain text.
    text: String,
}

impl From<Note> for IncidentNote {
    fn from(note: Note) -> Self {
        IncidentNote { id: incidents::note_id(&note), at: Time(note.at), text: note.text }
    }
}

/// A problem that affects several people. The gateway opens, updates and closes incidents automatically.
#[derive(SimpleObject)]
pub struct Incident {
    /// The id to pass to `annotateIncident` or `silenceIncident`.
    id: String,
    /// The kind of problem.
    kind: IncidentKind,
    /// Where the problem is: the site for the kinds `site` and `node`, the origin for `holds`, `silence` and `blank`,
    /// and "the gateway" for `disk`.
    place: String,
    /// The machine that fails jobs. Null unless `kind` is `node`.
    host: Option<String>,
    /// The problem, in a few words.
    title: String,
    /// The latest numbers that show the problem, in a sentence.
    evidence: String,
    /// The earliest known time of the problem.
    since: Time,
    /// The time at which the problem was last detected. Null while the incident is open.
    until: Option<Time>,
    /// Whether an admin has silenced the incident. A silenced incident sends no notifications, and is set apart on the
    /// status board.
    silenced: bool,
    /// The admins' notes on the incident, oldest first.
    notes: Vec<IncidentNote>,
    /// Whether the caller may annotate and silence the incident.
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
            notes: convert(incident.notes),
        }
    }

    pub fn all(request: &QueryContext, incidents: Vec<gridscope_insight::incidents::Incident>) -> Vec<Incident> {
        incidents.into_iter().map(|incident| Incident::new(request, incident)).collect()
    }
}
