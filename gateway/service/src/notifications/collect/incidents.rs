//! Collects the items for incidents that have opened, closed, or opened again.

use std::collections::BTreeSet;

use gridscope_insight::format_utc;
use gridscope_insight::incidents::{Incident, IncidentType};
use gridscope_schema::UnixSeconds;
use gridscope_schema::time::HOUR;
use gridscope_store::group_type;
use gridscope_store::query::Filter;

use crate::notifications::item::{Item, MIN_REMEMBER_SECONDS, incident_key};
use crate::notifications::outbox::Outbox;
use crate::notifications::recipient::Recipient;
use crate::notifications::settings::Event;
use crate::query::QueryContext;
use crate::{Result, incidents};

/// A recipient that names no sites gets the incidents of the places where it has had jobs within this time.
const RECENT_JOBS_SECONDS: i64 = 6 * HOUR;

/// Returns an item for each incident that concerns the recipient, and has opened or closed at or after `since`.
pub(super) async fn items(
    context: &QueryContext,
    recipient: &Recipient<'_>,
    since: UnixSeconds,
    outbox: &Outbox,
) -> Result<Vec<Item>> {
    let mut incidents = incidents::all(context).await?;
    incidents.retain(|incident| !incident.is_silenced && item_for(incident, since, outbox, context.now).is_some());
    if !recipient.sites.is_empty() {
        incidents.retain(|incident| recipient.sites.contains(&incident.detection.subject.place));
    } else if recipient.jobs != Filter::EVERYTHING && !incidents.is_empty() {
        let places = places_with_recent_jobs(context, recipient).await?;
        incidents.retain(|incident| {
            let subject = &incident.detection.subject;
            // A field that is missing from the monitoring data does not affect the jobs themselves.
            subject.kind != IncidentType::Blank && places.contains(&subject.place)
        });
    }
    Ok(incidents.iter().filter_map(|incident| item_for(incident, since, outbox, context.now)).collect())
}

group_type! {
    struct JobPlace<'a> {
        by { site: Option<&'a str> = Site, origin: Option<&'a str> = Origin }
    }
}

/// Returns the sites and the origins of the recipient's recent jobs.
async fn places_with_recent_jobs(context: &QueryContext, recipient: &Recipient<'_>) -> Result<BTreeSet<String>> {
    let recent_jobs = recipient.jobs.clone().and(Filter::active_since(context.now - RECENT_JOBS_SECONDS));
    let groups = context.aggregate(JobPlace::query(recent_jobs)).await?;
    Ok(groups.iter().flat_map(|group| [group.site, group.origin]).flatten().map(String::from).collect())
}

/// Returns the item for an incident's latest change, or `None` if the change is too old.
fn item_for(incident: &Incident, since: UnixSeconds, outbox: &Outbox, now: UnixSeconds) -> Option<Item> {
    let detection = &incident.detection;
    let closed_prefix = format!("closed {} ", incident_key(incident));
    let last_closing = outbox.remembered.keys().rfind(|key| key.starts_with(&closed_prefix));
    let began = format_utc(detection.since);
    let evidence = format!("Since {began}. {}", detection.evidence);
    let (key, headline, line) = match last_closing {
        Some(closing) if incident.is_open => {
            (format!("after {closing}"), format!("Open again: {}", detection.title), evidence)
        }
        None if incident.is_open && incident.opened >= since => {
            (incident_key(incident), detection.title.clone(), evidence)
        }
        // Someone who subscribed during an incident was never told of it.
        _ if !incident.is_open && incident.last_seen >= since && incident.opened >= outbox.since => (
            format!("{closed_prefix}{}", incident.last_seen),
            format!("Closed: {}", detection.title),
            format!("It began at {began}, and was last seen at {}.", format_utc(incident.last_seen)),
        ),
        _ => return None,
    };
    Some(Item {
        key,
        remember_until: now + MIN_REMEMBER_SECONDS,
        found_at: now,
        event: Event::Incident,
        headline,
        lines: vec![line],
        page: "/sites".into(),
        task_id: None,
    })
}
