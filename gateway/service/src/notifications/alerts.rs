//! Reports incidents to Alertmanager.
//!
//! Alertmanager expects every firing alert to be sent again and again, and removes repeats itself. So this channel
//! needs no outbox, and several gateways can send the same alerts.

use std::collections::BTreeMap;

use gridscope_insight::incidents::{Incident, IncidentType};
use gridscope_runtime::clock::Rfc3339;
use serde::Serialize;
use tokio::sync::Mutex;

use super::channels::AlertReceiver;
use super::message::plain;
use super::settings::AlertmanagerSettings;
use crate::address::Address;
use crate::query::QueryContext;
use crate::{Result, incidents};

/// How long an alert fires if the gateway stops sending it. This outlasts a restart of the gateway.
const MIN_LIFETIME_SECONDS: i64 = 900;

type Labels = BTreeMap<String, String>;

/// An alert, in the form of Alertmanager's API.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    labels: Labels,
    annotations: BTreeMap<&'static str, String>,
    starts_at: Rfc3339,
    ends_at: Rfc3339,
    #[serde(rename = "generatorURL", skip_serializing_if = "Option::is_none")]
    generator_url: Option<String>,
}

pub(super) struct AlertSender {
    settings: AlertmanagerSettings,
    receiver: Box<dyn AlertReceiver>,
    /// The alerts that the receiver has last accepted as firing.
    firing: Mutex<Vec<Alert>>,
}

impl AlertSender {
    pub fn new(settings: AlertmanagerSettings, receiver: Box<dyn AlertReceiver>) -> AlertSender {
        AlertSender { settings, receiver, firing: Mutex::default() }
    }

    /// Sends the open incidents, and resolves the alerts of incidents that have closed or been silenced since.
    pub async fn send(&self, context: &QueryContext, period_seconds: i64) -> Result<()> {
        let sites = &self.settings.sites;
        let mut incidents = incidents::all(context).await?;
        incidents.retain(|incident| incident.is_open && !incident.is_silenced);
        incidents.retain(|incident| sites.is_empty() || sites.contains(&incident.detection.subject.place));
        let url = Address::read(context.records()).await?.map(|address| address.url);
        let ends_at = Rfc3339(context.now + MIN_LIFETIME_SECONDS.max(4 * period_seconds));
        let firing =
            Vec::from_iter(incidents.iter().map(|incident| self.alert(context, incident, ends_at, url.as_deref())));

        let mut previous = self.firing.lock().await;
        let ended = previous.iter().filter(|alert| firing.iter().all(|other| other.labels != alert.labels));
        let resolved = ended.map(|alert| Alert { ends_at: Rfc3339(context.now).max(alert.starts_at), ..alert.clone() });
        let alerts = Vec::from_iter(resolved.chain(firing.iter().cloned()));
        if !alerts.is_empty() {
            self.receiver.post(&alerts).await?;
        }
        *previous = firing;
        Ok(())
    }

    fn alert(&self, context: &QueryContext, incident: &Incident, ends_at: Rfc3339, url: Option<&str>) -> Alert {
        let detection = &incident.detection;
        let subject = &detection.subject;
        let is_critical = matches!(subject.kind, IncidentType::Site | IncidentType::Disk);
        let own_labels = [
            ("alertname", Some("GridscopeIncident")),
            ("severity", Some(if is_critical { "critical" } else { "warning" })),
            ("kind", Some(subject.kind.into())),
            ("place", Some(subject.place.as_str())),
            ("part", subject.part.as_deref()),
            ("simulated", context.is_simulated().then_some("true")),
        ];
        let mut labels = self.settings.labels.clone();
        labels.extend(own_labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), plain(value?)))));
        Alert {
            labels,
            annotations: [("summary", plain(&detection.title)), ("description", plain(&detection.evidence))].into(),
            starts_at: Rfc3339(incident.opened.min(context.now)),
            ends_at,
            generator_url: url.map(|url| format!("{url}/sites")),
        }
    }
}
