//! The `[notify]` table of the settings file. The doc comment of each key is its description in `docs/settings.md`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_schema::time::HOUR;
use gridscope_store::query::Filter;
use jiff::civil::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DAY;

const WEEK: i64 = 7 * DAY;
/// The days of the week, starting with the day on which Unix time began.
const WEEKDAYS: [&str; 7] = ["thursday", "friday", "saturday", "sunday", "monday", "tuesday", "wednesday"];
const MONDAY_AT_SEVEN: WeeklyTime = WeeklyTime(4 * DAY + 7 * HOUR);

/// A kind of event for which a notification can be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// A task has ended.
    Finished,
    /// Most of a task's first jobs have failed.
    Failing,
    /// Jobs of a task are held, and not by hand.
    Held,
    /// An incident has opened or closed.
    Incident,
    /// A week is over. The digest says what was wasted in that week.
    Digest,
    /// A project has used 80 % of its budget, or all of it.
    Budget,
}

/// How notifications are sent.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NotifySettings {
    /// The minimum number of seconds between two messages to one recipient. Events that happen meanwhile go into the
    /// next message.
    pub(super) pause_seconds: u32,
    /// The day and the time, in UTC, at which the weekly digest is sent. By default `"Monday 07:00"`.
    #[schemars(with = "String")]
    pub(super) digest: WeeklyTime,
    /// The mail server. Without a mail server, no one can subscribe.
    pub mail: Option<MailSettings>,
    /// The chat channels that get notifications.
    pub webhooks: Vec<WebhookSettings>,
    /// The Alertmanagers that get each incident as an alert.
    pub alertmanagers: Vec<AlertmanagerSettings>,
}

impl Default for NotifySettings {
    fn default() -> Self {
        NotifySettings {
            pause_seconds: 600,
            digest: MONDAY_AT_SEVEN,
            mail: None,
            webhooks: Vec::new(),
            alertmanagers: Vec::new(),
        }
    }
}

impl NotifySettings {
    /// Resolves the relative paths in the settings against `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        let of_alertmanagers =
            self.alertmanagers.iter_mut().flat_map(|settings| [&mut settings.token_file, &mut settings.ca_file]);
        for path in self.mail.iter_mut().map(|mail| &mut mail.password_file).chain(of_alertmanagers).flatten() {
            *path = folder.join(&*path);
        }
    }
}

/// A time of the week, as the number of seconds since Thursday 00:00 UTC.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct WeeklyTime(i64);

impl TryFrom<String> for WeeklyTime {
    type Error = &'static str;

    fn try_from(text: String) -> Result<WeeklyTime, Self::Error> {
        WeeklyTime::parse(&text).ok_or("give a day and a time in UTC, such as \"Monday 07:00\"")
    }
}

impl WeeklyTime {
    /// Parses a text such as `Monday 07:00` or `mon 7:00`.
    fn parse(text: &str) -> Option<WeeklyTime> {
        let (day, time) = text.trim().split_once(' ')?;
        if day.len() < 3 {
            return None;
        }
        let day_index = WEEKDAYS.iter().position(|name| name.starts_with(&day.to_lowercase()))?;
        let time: Time = format!("{:0>5}", time.trim()).parse().ok()?;
        Some(WeeklyTime(day_index as i64 * DAY + time.duration_since(Time::midnight()).as_secs()))
    }

    /// Returns the latest week that has ended at this time of the week.
    pub fn last_full_week(self, now: UnixSeconds) -> Range<UnixSeconds> {
        let end = now - (now - self.0).rem_euclid(WEEK);
        end - WEEK..end
    }
}

/// The encryption of the connection to the mail server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MailSecurity {
    #[default]
    StartTls,
    Tls,
    None,
}

/// The `[notify.mail]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MailSettings {
    /// The host name of the mail server.
    pub host: String,
    /// The port of the mail server. By default 587 with STARTTLS, 465 with TLS, and 25 with neither.
    pub port: Option<u16>,
    /// How the connection is encrypted.
    #[serde(default)]
    pub security: MailSecurity,
    /// The sender's address, such as `"gridscope <monitor@example.org>"`.
    pub from: String,
    /// The account with which the gateway signs in to the mail server. This requires `password_file` and TLS.
    pub user: Option<String>,
    /// The file that holds the password of `user`. The path is relative to the settings file.
    pub password_file: Option<PathBuf>,
    /// The domains in which subscribers' addresses must be. If the list is empty, any address can subscribe.
    #[serde(default)]
    pub domains: Vec<String>,
}

/// One `[[notify.alertmanagers]]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlertmanagerSettings {
    /// Alertmanager's address, such as `http://127.0.0.1:9093`. It must use HTTPS or be on loopback. For basic
    /// authentication, write `https://USER:PASSWORD@HOST`.
    pub url: String,
    /// A file with a bearer token, relative to the settings file.
    pub token_file: Option<PathBuf>,
    /// A PEM file with Alertmanager's CA, relative to the settings file. By default the grid's and the system's CAs.
    pub ca_file: Option<PathBuf>,
    /// The sites and origins to which the alerts are limited. An empty list sets no limit.
    #[serde(default)]
    pub sites: Vec<String>,
    /// Further labels for every alert, such as `{ team = "hpc" }`.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

/// One `[[notify.webhooks]]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    /// The address to which messages are posted. It must use HTTPS or be on loopback.
    pub url: String,
    /// The kinds of event that are posted.
    pub events: Vec<Event>,
    /// The sites and origins to which the messages are limited. An empty list sets no limit.
    #[serde(default)]
    pub sites: Vec<String>,
    /// The accounts to whose jobs the messages are limited. An empty list sets no limit.
    #[serde(default)]
    users: Vec<String>,
    /// The projects and accounting groups to whose jobs the messages are limited. An empty list sets no limit.
    #[serde(default)]
    projects: Vec<String>,
}

impl WebhookSettings {
    /// Returns all settings as JSON. The address alone does not identify a webhook, as several can share an address.
    pub(super) fn identity_json(&self) -> String {
        serde_json::json!([self.url, self.events, self.sites, self.users, self.projects]).to_string()
    }

    /// Returns all settings but the address as JSON.
    pub(super) fn selection_json(&self) -> String {
        serde_json::json!([self.events, self.sites, self.users, self.projects]).to_string()
    }

    /// Returns the filter for the jobs that the webhook's messages are about.
    pub(super) fn job_filter(&self) -> Filter {
        let mut conditions = Vec::new();
        let mut limit_to = |names: &[String], fields: &[Field]| {
            if !names.is_empty() {
                let by_field = fields.iter().map(|field| Filter::one_of(*field, names.iter().cloned()));
                conditions.push(Filter::Any(by_field.collect()));
            }
        };
        limit_to(&self.sites, &[Field::Site, Field::Origin]);
        limit_to(&self.users, &[Field::User]);
        limit_to(&self.projects, &[Field::Project, Field::Group]);
        Filter::All(conditions)
    }
}
