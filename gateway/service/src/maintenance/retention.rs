//! The `[retention]` table of the settings file, and the cutoff times that follow from it.

use std::num::NonZeroU32;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) const DAY: i64 = 86_400;
/// The length of the shortest possible 18 months.
const EIGHTEEN_MONTHS_DAYS: u32 = 546;

/// How long each kind of data is kept. Data with no limit is kept for ever.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetentionSettings {
    /// A predefined limit. `"identities-18-months"` acts as `identity_days = 545`, which is within 18 months. A lower
    /// `identity_days` still applies.
    preset: Option<Preset>,
    /// The number of days after which nodes' raw samples are deleted. Jobs' own series are kept.
    node_days: Option<NonZeroU32>,
    /// The number of days after which a job is deleted, with its holds, series, tags and notes. Its usage is kept.
    job_days: Option<NonZeroU32>,
    /// The number of days after which a job is deleted, and the account and the subjects are removed from its usage.
    identity_days: Option<NonZeroU32>,
    /// The number of days after which a job is deleted together with its usage.
    usage_days: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
enum Preset {
    #[serde(rename = "identities-18-months")]
    Identities18Months,
}

impl Preset {
    fn identity_days(self) -> Option<NonZeroU32> {
        match self {
            // Expiry runs only once a day, so it has to work a day ahead.
            Preset::Identities18Months => NonZeroU32::new(EIGHTEEN_MONTHS_DAYS - 1),
        }
    }
}

/// The times before which each kind of data expires. `None` means that the data is kept for ever.
///
/// `jobs` is never earlier than `identities`, and `identities` is never earlier than `usage`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cutoffs {
    pub nodes: Option<UnixSeconds>,
    pub jobs: Option<UnixSeconds>,
    pub identities: Option<UnixSeconds>,
    pub usage: Option<UnixSeconds>,
}

impl RetentionSettings {
    /// Returns the cutoffs for the current time.
    pub fn cutoffs(&self) -> Cutoffs {
        self.cutoffs_at(clock::now())
    }

    pub(super) fn cutoffs_at(&self, now: UnixSeconds) -> Cutoffs {
        let days_ago = |days: Option<NonZeroU32>| days.map(|days| now - i64::from(days.get()) * DAY);
        let preset_days = self.preset.and_then(Preset::identity_days);
        let usage = days_ago(self.usage_days);
        let identities = days_ago(self.identity_days).max(days_ago(preset_days)).max(usage);
        let jobs = days_ago(self.job_days).max(identities);
        Cutoffs { nodes: days_ago(self.node_days), jobs, identities, usage }
    }
}
