//! The origins that have reported each scheduler. Only origins that share a scheduler can have duplicate jobs.

use std::collections::BTreeSet;

use gridscope_schema::batch::Delivery;
use gridscope_store::records::{Record, Records};
use gridscope_store::renames::Renames;
use gridscope_store::{ExportPart, RecordStore, RecordTable, Result, Store};
use serde::{Deserialize, Serialize};

use super::event_logs::LoggedWeek;

/// The record that an origin has reported a scheduler. All information is in the key, the JSON array
/// `[SCHEDULER, ORIGIN]`. The key `[SCHEDULER, WEEK]`, with a number, records a [`LoggedWeek`].
#[derive(Serialize, Deserialize)]
struct Registration {}

impl Record for Registration {
    const TABLE: RecordTable = RecordTable::Schedulers;
}

/// Stores that `origin` has reported `scheduler`.
pub async fn register(store: &dyn RecordStore, scheduler: &str, origin: &str) -> Result<()> {
    let key = serde_json::json!([scheduler, origin]).to_string();
    Records::new(store).put(&key, &Registration {}).await
}

pub async fn register_week(store: &dyn RecordStore, logged: &LoggedWeek) -> Result<()> {
    let key = serde_json::json!([logged.scheduler, logged.week]).to_string();
    Records::new(store).put(&key, &Registration {}).await
}

/// Whether two names can mean the same scheduler. The name is empty for saved output that does not name its scheduler.
pub fn may_be_same_scheduler(name: &str, other_name: &str) -> bool {
    name == other_name || name.is_empty() || other_name.is_empty()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SchedulerOrigin {
    scheduler: String,
    origin: String,
}

pub struct SchedulerOrigins {
    pairs: BTreeSet<SchedulerOrigin>,
    pub logged_weeks: BTreeSet<LoggedWeek>,
}

impl SchedulerOrigins {
    pub async fn read(store: &dyn Store) -> Result<SchedulerOrigins> {
        let mut reported = Vec::new();
        let mut logged_weeks = BTreeSet::new();
        for (key, _) in store.list(Registration::TABLE).await? {
            if let Ok((scheduler, origin)) = serde_json::from_str(&key) {
                reported.push(SchedulerOrigin { scheduler, origin });
            } else if let Ok((scheduler, week)) = serde_json::from_str::<(String, i64)>(&key) {
                logged_weeks.insert(LoggedWeek { week, scheduler });
            }
        }
        // A restored store, or a store that 0.1.0 wrote, has heartbeats and no registrations.
        for Delivery { origin, import, batch } in store.export(ExportPart::Reports, None).await?.into_deliveries() {
            for heartbeat in batch.heartbeats {
                if import.is_some() || !heartbeat.scheduler.is_empty() {
                    reported.push(SchedulerOrigin { scheduler: heartbeat.scheduler, origin: origin.clone() });
                }
            }
        }

        // Former names count too, because an expired job keeps the id that it had before its origin was renamed.
        let renames = Renames::read(store).await?;
        let mut pairs = BTreeSet::new();
        for SchedulerOrigin { scheduler, origin } in &reported {
            for name in renames.all_names(origin) {
                pairs.insert(SchedulerOrigin { scheduler: scheduler.clone(), origin: name.to_owned() });
            }
        }
        Ok(SchedulerOrigins { pairs, logged_weeks })
    }

    pub fn contains(&self, scheduler: &str, origin: &str) -> bool {
        self.pairs.contains(&SchedulerOrigin { scheduler: scheduler.into(), origin: origin.into() })
    }

    /// Returns the origins other than `origin` that may have jobs of these schedulers.
    pub fn other_origins(&self, origin: &str, schedulers: &BTreeSet<&str>) -> BTreeSet<&str> {
        let mut origins = BTreeSet::new();
        for pair in &self.pairs {
            if pair.origin != origin && schedulers.iter().any(|name| may_be_same_scheduler(name, &pair.scheduler)) {
                origins.insert(pair.origin.as_str());
            }
        }
        origins
    }
}

#[cfg(test)]
mod tests {
    use gridscope_store::embedded::Embedded;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_scheduler_with_no_name_may_be_any_scheduler() {
        let store = Embedded::in_memory().unwrap();
        for (scheduler, origin) in [("schedd1", "own"), ("schedd1", "same"), ("schedd2", "other"), ("", "unnamed")] {
            register(&store, scheduler, origin).await.unwrap();
        }
        let origins = SchedulerOrigins::read(&store).await.unwrap();
        assert_eq!(origins.other_origins("own", &BTreeSet::from(["schedd1"])), BTreeSet::from(["same", "unnamed"]));
        assert_eq!(origins.other_origins("own", &BTreeSet::from([""])), BTreeSet::from(["other", "same", "unnamed"]));
    }
}
