//! Heartbeats, and the match analyses of pending jobs. Both are records in the state index.

use gridscope_runtime::clock;
use gridscope_schema::batch::{Heartbeat, MatchClass, QueueAnalysis};
use gridscope_schema::document::{FormatError, Provenance};
use gridscope_store::damage::Damage;
use gridscope_store::export::{ExportPage, provenance_from_key, provenance_key};
use gridscope_store::heartbeats::StoredHeartbeat;
use gridscope_store::{Result, SchedulerStatus};
use serde_json::json;

use crate::bulk::Condition;
use crate::connection::MAX_SWAP_TRIES;
use crate::encoding::{decode_value, encode_value};
use crate::engine::Engine;
use crate::markers::{DirtyMarker, Period};
use crate::state::RecordKind;

/// The parts of a heartbeat's or an analysis's key. The key is a JSON array of these parts.
struct ReportKey {
    origin: String,
    scheduler: String,
    provenance: Provenance,
}

fn format_key(origin: &str, scheduler: &str, provenance: &Provenance) -> String {
    json!([origin, scheduler, provenance_key(provenance)]).to_string()
}

/// Returns the prefix of all keys that start with these parts.
fn key_prefix(first_parts: &[&str]) -> String {
    format!("{},", json!(first_parts).to_string().trim_end_matches(']'))
}

fn parse_key(key: &str) -> Result<ReportKey> {
    let (origin, scheduler, provenance) =
        serde_json::from_str(key).map_err(|error| FormatError::Damaged(error.to_string()))?;
    Ok(ReportKey { origin, scheduler, provenance: provenance_from_key(provenance) })
}

impl Engine {
    pub async fn save_analyses(&self, origin: &str, provenance: &Provenance, analyses: &[QueueAnalysis]) -> Result<()> {
        let mut writes = Vec::new();
        for analysis in analyses {
            let key = format_key(origin, &analysis.scheduler, provenance);
            let value = encode_value(&analysis.classes);
            writes.push(self.record_write(RecordKind::Analysis, &key, Some(value), Condition::Always));
        }
        self.connection.write(&writes).await?;
        Ok(())
    }

    pub async fn save_heartbeat(&self, origin: &str, provenance: &Provenance, heartbeat: &Heartbeat) -> Result<()> {
        for _ in 0..MAX_SWAP_TRIES {
            if self.try_save_heartbeat(origin, provenance, heartbeat).await? {
                return Ok(());
            }
        }
        Err(self.connection.unavailable("other gateways keep changing the same heartbeat"))
    }

    /// Saves a heartbeat. Returns false if another gateway has changed the stored heartbeat meanwhile.
    async fn try_save_heartbeat(&self, origin: &str, provenance: &Provenance, heartbeat: &Heartbeat) -> Result<bool> {
        let key = format_key(origin, &heartbeat.scheduler, provenance);
        let (seq_no, stored) = self.get_record_with_seq_no(RecordKind::Heartbeat, &key).await?.unzip();
        let previous = stored.and_then(|value| decode_value::<StoredHeartbeat>(&value).ok());
        let updated = StoredHeartbeat::updated(previous.as_ref(), heartbeat.clone(), clock::now());
        let value = encode_value(&updated);
        let mut writes =
            vec![self.record_write(RecordKind::Heartbeat, &key, Some(value), Condition::Unchanged(seq_no))];

        // Running jobs count up to the heartbeat, so their usage has changed. The state index has a single shard, which
        // applies the marker after the heartbeat.
        let previous_as_of = previous.and_then(|previous| previous.as_of).unwrap_or(i64::MIN);
        if let Some(as_of) = updated.as_of
            && as_of != previous_as_of
        {
            let period = Period { from: previous_as_of.min(as_of), to: previous_as_of.max(as_of) };
            writes.push(self.marker_write(&DirtyMarker::Usage(origin.into(), period)));
        }

        // An agent reports under an empty scheduler name until it has learned the real name.
        let is_from_agent = provenance_key(provenance).is_empty();
        if is_from_agent && !heartbeat.scheduler.is_empty() {
            let nameless_key = format_key(origin, "", provenance);
            writes.push(self.record_write(RecordKind::Heartbeat, &nameless_key, None, Condition::Always));
        }
        let is_heartbeat_written = self.connection.write(&writes).await?[0];
        Ok(is_heartbeat_written)
    }

    /// Returns all heartbeats, sorted by origin, provenance and scheduler. Damaged values are reported and left out.
    pub async fn scheduler_statuses(&self) -> Result<Vec<SchedulerStatus>> {
        let mut statuses = Vec::new();
        for (key, value) in self.list_records(RecordKind::Heartbeat, "").await? {
            let ReportKey { origin, provenance, .. } = parse_key(&key)?;
            match decode_value::<StoredHeartbeat>(&value) {
                Ok(stored) => statuses.push(stored.into_status(origin, provenance)),
                Err(problem) => {
                    self.report_damage(&[Damage::new(format!("a heartbeat from {origin}"), problem, None)]).await?
                }
            }
        }
        statuses.sort_by_cached_key(|status| {
            (status.origin.clone(), status.provenance.clone(), status.heartbeat.scheduler.clone())
        });
        Ok(statuses)
    }

    pub async fn match_classes(&self, origin: &str, scheduler: &str) -> Result<Vec<MatchClass>> {
        let mut classes = Vec::new();
        for (_, value) in self.list_records(RecordKind::Analysis, &key_prefix(&[origin, scheduler])).await? {
            classes.extend(decode_value::<Vec<MatchClass>>(&value)?);
        }
        Ok(classes)
    }

    /// Deletes an origin's heartbeats and analyses whose provenance satisfies `should_remove`.
    pub async fn remove_reports(&self, origin: &str, should_remove: impl Fn(&Provenance) -> bool) -> Result<()> {
        let mut writes = Vec::new();
        for kind in [RecordKind::Heartbeat, RecordKind::Analysis] {
            for (key, _) in self.list_records(kind, &key_prefix(&[origin])).await? {
                if should_remove(&parse_key(&key)?.provenance) {
                    writes.push(self.record_write(kind, &key, None, Condition::Always));
                }
            }
        }
        writes.push(self.marker_write(&DirtyMarker::Usage(origin.into(), Period::ALL_TIME)));
        self.connection.write(&writes).await?;
        Ok(())
    }

    /// Exports all heartbeats and analyses in one page.
    pub async fn export_reports(&self) -> Result<ExportPage> {
        let mut page = ExportPage::default();
        for status in self.scheduler_statuses().await? {
            page.batch_mut(&status.origin, status.provenance).heartbeats.push(status.heartbeat);
        }
        for (key, value) in self.list_records(RecordKind::Analysis, "").await? {
            let ReportKey { origin, scheduler, provenance } = parse_key(&key)?;
            let analysis = QueueAnalysis { scheduler, classes: decode_value(&value)? };
            page.batch_mut(&origin, provenance).queue_analyses.push(analysis);
        }
        Ok(page)
    }
}
