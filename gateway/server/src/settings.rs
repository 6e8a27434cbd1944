//! The `[server]` settings.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The address under which others reach the gateway: in invitations, in links, and as tokens' audience. By default
    /// the one that it listens on, or the host's name.
    pub url: Option<String>,
    /// The limit for each caller. Twice as many may come at once.
    pub(crate) requests_per_second: NonZeroU32,
    /// Between two looks for incidents, and for news to send.
    pub(crate) watch_seconds: NonZeroU32,
    /// After this long a query is stopped. By default 30, or with the store in a cluster 180.
    pub(crate) query_timeout_seconds: Option<NonZeroU32>,
}

impl Settings {
    pub(crate) fn query_timeout(&self, is_store_remote: bool) -> Duration {
        let default = if is_store_remote { 180 } else { 30 };
        Duration::from_secs(self.query_timeout_seconds.map_or(default, NonZeroU32::get).into())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            url: None,
            query_timeout_seconds: None,
            watch_seconds: const { NonZeroU32::new(30).unwrap() },
            requests_per_second: const { NonZeroU32::new(100).unwrap() },
        }
    }
}
