//! What callers do with incidents. Every reader may see them, because they name no one.

use gridscope_insight::incidents::{Incident, Note};
use gridscope_schema::UnixSeconds;
use gridscope_schema::document::digest;

use super::{all, id_of, update_subject};
use crate::Result;
use crate::query::QueryContext;

const MAX_NOTE_CHARACTERS: usize = 1000;
const MAX_NOTES: usize = 50;

/// Returns the open incidents, and with `since` also those that were last seen after it. The open ones come first, and
/// then the latest.
pub async fn list(context: &QueryContext, place: Option<&str>, since: Option<UnixSeconds>) -> Result<Vec<Incident>> {
    context.require_reader()?;
    let mut incidents = all(context).await?;
    incidents.retain(|incident| incident.is_open || since.is_some_and(|since| incident.last_seen >= since));
    incidents.retain(|incident| place.is_none_or(|place| place == incident.detection.subject.place));
    incidents.sort_by_key(|incident| (!incident.is_open, incident.is_silenced, -incident.opened));
    Ok(incidents)
}

/// Whether the caller may annotate and silence an incident.
pub fn is_editable(context: &QueryContext, incident: &Incident) -> bool {
    context.identity.may_edit_site(Some(&incident.detection.subject.place))
}

pub async fn annotate(context: &QueryContext, id: &str, text: &str) -> Result<Incident> {
    let incident = find_editable(context, id).await?;
    let text = text.trim();
    if !(1..=MAX_NOTE_CHARACTERS).contains(&text.chars().count()) || incident.notes.len() >= MAX_NOTES {
        let problem =
            format!("a note has 1 to {MAX_NOTE_CHARACTERS} characters, and an incident at most {MAX_NOTES} notes");
        return Err(problem.into());
    }
    edit(context, &incident, |stored| stored.notes.push(Note { at: context.now, text: text.into() })).await?;
    tracing::info!(id, by = context.identity.subject, "changed an incident");
    find(context, id).await
}

/// Returns the id by which the API refers to one of an incident's notes.
pub fn note_id(note: &Note) -> String {
    format!("{:016x}", digest(&[&note.at.to_string(), &note.text]))
}

/// Removes a note from an incident. Does nothing if the note is gone already.
pub async fn remove_note(context: &QueryContext, id: &str, note: &str) -> Result<Incident> {
    let incident = find_editable(context, id).await?;
    let remove = |stored: &mut Incident| {
        if let Some(position) = stored.notes.iter().position(|other| note_id(other) == note) {
            stored.notes.remove(position);
        }
    };
    edit(context, &incident, remove).await?;
    tracing::info!(id, note, by = context.identity.subject, "removed a note from an incident");
    find(context, id).await
}

pub async fn silence(context: &QueryContext, id: &str, silenced: bool) -> Result<Incident> {
    let incident = find_editable(context, id).await?;
    edit(context, &incident, |stored| stored.is_silenced = silenced).await?;
    tracing::info!(id, silenced, by = context.identity.subject, "changed an incident");
    find(context, id).await
}

async fn find(context: &QueryContext, id: &str) -> Result<Incident> {
    let incident = all(context).await?.into_iter().find(|incident| id_of(incident) == id);
    Ok(incident.ok_or_else(|| format!("there is no incident {id:?}"))?)
}

async fn find_editable(context: &QueryContext, id: &str) -> Result<Incident> {
    context.require_reader()?;
    let incident = find(context, id).await?;
    context.require_site_admin(Some(&incident.detection.subject.place))?;
    Ok(incident)
}

async fn edit(context: &QueryContext, incident: &Incident, edit: impl Fn(&mut Incident)) -> Result<()> {
    let edit_same = |stored: &mut Vec<Incident>| {
        for same in stored.iter_mut().filter(|stored| stored.opened == incident.opened) {
            edit(same);
        }
    };
    Ok(update_subject(context.records(), &incident.detection.subject, edit_same).await?)
}
