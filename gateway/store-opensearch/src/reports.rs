//! What sources say beside their jobs: heartbeats, and how the slots answer pending jobs.

use gridscope_schema::batch::{Heartbeat, MatchClass, QueueAnalysis};
use gridscope_schema::document::{FormatError, Provenance};
use gridscope_store::damage::Damage;
use gridscope_store::export::{Export, supplier};
use gridscope_store::{Result, SchedulerStatus, heartbeats};
use serde_json::json;

use super::bulk::When;
use super::hours::{Mark, Period};
use super::rows::{pack, unpack};
use super::state::Kind;
use super::{Engine, MAX_CONFLICTS};

/// A record's key is its origin, scheduler and supplier as a JSON list. Fewer names give the start of such keys.
fn key(names: &[&str]) -> String {
    let list = json!(names).to_string();
    if names.len() == 3 { list } else { format!("{},", list.trim_end_matches(']')) }
}

fn names(key: &str) -> Result<(String, String, Provenance)> {
    let (origin, scheduler, name) =
        serde_json::from_str(key).map_err(|error| FormatError::Damaged(error.to_string()))?;
    Ok((origin, scheduler, supplier(name)))
}

impl Engine {
    pub(crate) async fn save_analyses(&self, origin: &str, supplier: &str, analyses: &[QueueAnalysis]) -> Result<()> {
        let record = |QueueAnalysis { scheduler, classes }: &QueueAnalysis| {
            self.record(Kind::Analysis, &key(&[origin, scheduler, supplier]), Some(pack(classes)), When::Always)
        };
        self.connection.write(&analyses.iter().map(record).collect::<Vec<_>>()).await.map(drop)
    }

    pub(crate) async fn save_heartbeat(&self, origin: &str, supplier: &str, heartbeat: &Heartbeat) -> Result<()> {
        let own = key(&[origin, &heartbeat.scheduler, supplier]);
        for _ in 0..MAX_CONFLICTS {
            let (seen, stored) = self.read(Kind::Heartbeat, &own).await?.unzip();
            let before = stored.and_then(|value| unpack::<heartbeats::Stored>(&value).ok());
            let after = heartbeats::Stored::following(before.as_ref(), heartbeat.clone(), super::now());
            let mut writes = vec![self.record(Kind::Heartbeat, &own, Some(pack(&after)), When::Unchanged(seen))];
            // Running jobs' hours have changed. The records lie in one shard, which takes them in this order.
            let known = before.and_then(|before| before.as_of).unwrap_or(i64::MIN);
            if let Some(as_of) = after.as_of.filter(|as_of| *as_of != known) {
                let period = Period { from: known.min(as_of), to: known.max(as_of) };
                writes.push(self.mark(&Mark::Usage(origin.into(), period)));
            }
            if supplier.is_empty() && !heartbeat.scheduler.is_empty() {
                // An agent reports under no name until it has learned its scheduler's.
                writes.push(self.record(Kind::Heartbeat, &key(&[origin, "", ""]), None, When::Always));
            }
            if self.connection.write(&writes).await?[0] {
                return Ok(());
            }
        }
        Err(self.connection.unavailable("other gateways keep changing the same heartbeat"))
    }

    pub(crate) async fn reports(&self) -> Result<Vec<SchedulerStatus>> {
        let mut reports = Vec::new();
        for (key, value) in self.records(Kind::Heartbeat, "").await? {
            let (origin, _, supplier) = names(&key)?;
            match unpack::<heartbeats::Stored>(&value) {
                Ok(stored) => reports.push(stored.into_report(origin, supplier)),
                Err(problem) => {
                    self.note_damage(&[Damage::new(format!("a heartbeat from {origin}"), problem, None)]).await?
                }
            }
        }
        reports.sort_by_cached_key(|it| (it.origin.clone(), it.supplier.clone(), it.heartbeat.scheduler.clone()));
        Ok(reports)
    }

    pub(crate) async fn match_classes(&self, origin: &str, scheduler: &str) -> Result<Vec<MatchClass>> {
        let mut classes = Vec::new();
        for (_, value) in self.records(Kind::Analysis, &key(&[origin, scheduler])).await? {
            classes.extend(unpack::<Vec<MatchClass>>(&value)?);
        }
        Ok(classes)
    }

    pub(crate) async fn remove_reports(&self, origin: &str, is_picked: impl Fn(&Provenance) -> bool) -> Result<()> {
        let mut writes = Vec::new();
        for kind in [Kind::Heartbeat, Kind::Analysis] {
            for (key, _) in self.records(kind, &key(&[origin])).await? {
                if is_picked(&names(&key)?.2) {
                    writes.push(self.record(kind, &key, None, When::Always));
                }
            }
        }
        writes.push(self.mark(&Mark::Usage(origin.into(), Period::ALWAYS)));
        self.connection.write(&writes).await.map(drop)
    }

    pub(crate) async fn export_reports(&self) -> Result<Export> {
        let mut export = Export::default();
        for SchedulerStatus { origin, supplier, heartbeat, .. } in self.reports().await? {
            export.batch(&origin, supplier).heartbeats.push(heartbeat);
        }
        for (key, value) in self.records(Kind::Analysis, "").await? {
            let (origin, scheduler, supplier) = names(&key)?;
            export.batch(&origin, supplier).analyses.push(QueueAnalysis { scheduler, classes: unpack(&value)? });
        }
        Ok(export)
    }
}
