//! Trouble that several people share. Like the status board, it is for every reader and names no one.

use async_graphql::{Enum, Result, SimpleObject};
use gridscope_insight::incidents as found;
use gridscope_insight::incidents::{Kind, Note, Sighting};

use super::notices::check_speaker;
use super::scalars::Time;
use super::sites::check_reader;
use crate::incidents;
use crate::reads::QueryContext;

const LONGEST_NOTE: usize = 1000;
const MAX_NOTES: usize = 50;

/// What is wrong.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "Kind", rename_items = "camelCase")]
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
    pub fn new(reads: &QueryContext, incident: found::Incident) -> Incident {
        let (id, Sighting { subject, title, evidence, since }) = (incidents::id_of(&incident), incident.sighting);
        Incident {
            id,
            kind: subject.kind.into(),
            editable: reads.identity.speaks_for(Some(&subject.place)),
            host: subject.part.filter(|_| subject.kind == Kind::Node),
            place: subject.place,
            title,
            evidence,
            since: Time(since),
            until: (!incident.is_open).then_some(Time(incident.seen)),
            silenced: incident.is_silenced,
            notes: incident.notes.into_iter().map(|note| IncidentNote { at: Time(note.at), text: note.text }).collect(),
        }
    }
}

pub async fn list(reads: &QueryContext, place: Option<String>, since: Option<Time>) -> Result<Vec<Incident>> {
    check_reader(reads)?;
    let mut all = incidents::all(reads).await?;
    all.retain(|it| it.is_open || since.is_some_and(|since| it.seen >= since.0));
    all.retain(|it| place.as_ref().is_none_or(|place| *place == it.sighting.subject.place));
    all.sort_by_key(|it| (!it.is_open, it.is_silenced, -it.opened));
    Ok(all.into_iter().map(|it| Incident::new(reads, it)).collect())
}

pub async fn edit(reads: &QueryContext, id: &str, note: Option<String>, silenced: Option<bool>) -> Result<Incident> {
    check_reader(reads)?;
    let store = reads.gateway.store();
    let find = async || -> Result<found::Incident> {
        let found = incidents::all(reads).await?.into_iter().find(|it| incidents::id_of(it) == id);
        Ok(found.ok_or_else(|| format!("there is no incident {id:?}"))?)
    };
    let (before, text) = (find().await?, note.as_deref().map(str::trim));
    check_speaker(reads, Some(&before.sighting.subject.place))?;
    if text.is_some_and(|text| !(1..=LONGEST_NOTE).contains(&text.chars().count()) || before.notes.len() >= MAX_NOTES) {
        return Err(
            format!("a note has 1 to {LONGEST_NOTE} characters, and an incident at most {MAX_NOTES} notes").into()
        );
    }
    let edit = |all: &mut Vec<found::Incident>| {
        for it in all.iter_mut().filter(|it| it.opened == before.opened) {
            it.notes.extend(text.map(|text| Note { at: reads.now, text: text.into() }));
            it.is_silenced = silenced.unwrap_or(it.is_silenced);
        }
    };
    incidents::change(store, &before.sighting.subject, edit).await?;
    tracing::info!(id, silenced, by = reads.identity.subject, "changed an incident");
    Ok(Incident::new(reads, find().await?))
}
