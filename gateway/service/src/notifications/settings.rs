//! The `[notify]` settings.

use std::path::PathBuf;

use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_store::query::Filter;
use serde::{Deserialize, Serialize};

const WEEK: i64 = 7 * 86_400;

/// What one can be told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// A task has ended.
    Finished,
    /// Most of a task's first jobs have failed.
    Failing,
    /// Jobs of a task are held, and not by hand.
    Held,
    /// An incident has opened.
    Incident,
    /// Once a week, what was wasted.
    Digest,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Between two messages to one recipient. What happens meanwhile goes in the next.
    pub(super) pause_seconds: u32,
    /// When the weekly digest is sent: a day and a time in UTC. By default `"Monday 07:00"`.
    pub(super) digest: Weekly,
    /// The mail server. Without one, no one can subscribe.
    pub mail: Option<Mail>,
    /// Chat channels that are told.
    pub webhooks: Vec<Webhook>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { pause_seconds: 600, digest: Weekly(4 * 86_400 + 7 * 3600), mail: None, webhooks: Vec::new() }
    }
}

/// Seconds into a week that begins on a Thursday, as Unix time does.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Weekly(i64);

impl TryFrom<String> for Weekly {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Weekly, Self::Error> {
        const DAYS: [&str; 7] = ["thursday", "friday", "saturday", "sunday", "monday", "tuesday", "wednesday"];
        let read = || {
            let (day, time) = text.trim().split_once(' ')?;
            let day = DAYS.iter().position(|name| day.len() >= 3 && name.starts_with(&day.to_lowercase()))?;
            let time: jiff::civil::Time = format!("{:0>5}", time.trim()).parse().ok()?;
            Some(Weekly(day as i64 * 86_400 + time.duration_since(jiff::civil::Time::midnight()).as_secs()))
        };
        read().ok_or("give a day and a time in UTC, such as \"Monday 07:00\"")
    }
}

impl Weekly {
    /// The week that ended last.
    pub fn last_before(self, now: UnixSeconds) -> std::ops::Range<UnixSeconds> {
        let end = now - (now - self.0).rem_euclid(WEEK);
        end - WEEK..end
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Security {
    #[default]
    StartTls,
    Tls,
    None,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    /// The mail server's name.
    pub host: String,
    /// By default 587 with STARTTLS, 465 with TLS, and 25 with neither.
    pub port: Option<u16>,
    /// How the connection is encrypted.
    #[serde(default)]
    pub security: Security,
    /// The sender, such as `"gridscope <monitor@example.org>"`.
    pub from: String,
    /// The account to sign in with. It needs `password_file`, and TLS.
    pub user: Option<String>,
    /// Holds its password. Relative to the settings file.
    pub password_file: Option<PathBuf>,
    /// If there are any, people may subscribe only with addresses in these.
    #[serde(default)]
    pub domains: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// Where messages are posted, over HTTPS or on loopback.
    pub url: String,
    /// What it is told of.
    pub events: Vec<Event>,
    /// If there are any, it is only about these sites and origins.
    #[serde(default)]
    pub sites: Vec<String>,
    /// If there are any, it is only about these accounts' jobs.
    #[serde(default)]
    users: Vec<String>,
    /// If there are any, it is only about the jobs of these projects and accounting groups.
    #[serde(default)]
    projects: Vec<String>,
}

impl Webhook {
    /// One address may serve several.
    pub fn identity(&self) -> String {
        serde_json::json!([self.url, self.events, self.sites, self.users, self.projects]).to_string()
    }

    /// All its settings but the address.
    pub fn selection(&self) -> String {
        serde_json::json!([self.events, self.sites, self.users, self.projects]).to_string()
    }

    /// The jobs that it is about.
    pub fn rows(&self) -> Filter {
        let named = |fields: &[Field], names: &[String]| {
            let any = fields.iter().map(|field| Filter::one_of(*field, names.iter().cloned()));
            (!names.is_empty()).then(|| Filter::Any(any.collect()))
        };
        let parts = [
            named(&[Field::Site, Field::Origin], &self.sites),
            named(&[Field::User], &self.users),
            named(&[Field::Project, Field::Group], &self.projects),
        ];
        Filter::All(parts.into_iter().flatten().collect())
    }
}

impl Settings {
    /// Makes the files that it names relative to this folder.
    pub fn anchor_at(&mut self, folder: &std::path::Path) {
        self.mail.iter_mut().flat_map(|mail| &mut mail.password_file).for_each(|path| *path = folder.join(&*path));
    }
}
