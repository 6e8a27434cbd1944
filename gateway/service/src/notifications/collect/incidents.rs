//! Collects the items for incidents that have opened.

use std::collections::BTreeSet;

use gridscope_insight::format_utc;
use gridscope_insight::incidents::{Incident, IncidentType};
use gridscope_schema::UnixSeconds;
use gridscope_schema::time::HOUR;
use gridscope_store::group_type;
use gridscope_store::query::Filter;

use crate::notifications::item::{Item, MIN_REMEMBER_SECONDS, incident_key};
use crate::notifications::recipient::Recipient;
use crate::notifications::settings::Event;
use crate::query::QueryContext;
use crate::{Result, incidents};

/// A recipient that names no sites gets the incidents of the places where it has had jobs within this time.
const RECENT_JOBS_SECONDS: i64 = 6 * HOUR;

/// Returns an item for each open incident that concerns the recipient and opened at or after `since`.
pub(super) async fn items(context: &QueryContext, recipient: &Recipient<'_>, since: UnixSeconds) -> Result<Vec<Item>> {
    let mut incidents = incidents::all(context).await?;
    incidents.retain(|incident| incident.is_open && !incident.is_silenced && incident.opened >= since);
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
    Ok(incidents.into_iter().map(|incident| incident_item(incident, context.now)).collect())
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

fn incident_item(incident: Incident, now: UnixSeconds) -> Item {
    let key = incident_key(&incident);
    let detection = incident.detection;
    Item {
        key,
        remember_until: now + MIN_REMEMBER_SECONDS,
        found_at: now,
        event: Event::Incident,
        headline: detection.title,
        lines: vec![format!("Since {}. {}", format_utc(detection.since), detection.evidence)],
        page: "/sites".into(),
        task_id: None,
    }
}
