//! Writes the store as JSON Lines. The command adds the first line, the last line, and the files of a backup.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_schema::batch::Delivery;
use gridscope_schema::document::Document;
use gridscope_store::{ExportPart, RecordTable, Result, SeriesPage, Store, StoreError};
use serde::{Deserialize, Serialize};

use super::step::{StepCursor, StepOutcome, count_jobs, read_documents};
use crate::ingest::agents;
use crate::remarks;

/// The version of the export format. An export has the facts' fields by name, so none of those fields may be renamed.
pub const EXPORT_FORMAT: u64 = 1;
const SERIES_BATCH_SIZE: usize = 500;

/// The tables that every export has.
///
/// The deletion log comes first, because it decides which of the later lines are restored. Agents' serial numbers are
/// left out, so that agents send a restored store everything that they still have. Sessions and share links are valid
/// only in the store that created them.
pub(super) const EXPORTED_TABLES: [RecordTable; 7] = [
    RecordTable::DeletionLog,
    RecordTable::Renames,
    RecordTable::Imports,
    RecordTable::Notices,
    RecordTable::Sites,
    RecordTable::Incidents,
    RecordTable::Gateway,
];

/// The tables that only a backup has. Their records grant access, and may have been revoked since the backup.
pub(super) const BACKUP_ONLY_TABLES: [RecordTable; 2] = [RecordTable::Tokens, RecordTable::Subscriptions];

/// One line of an export.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Line {
    Record {
        #[serde(rename = "shelf")]
        table: String,
        key: String,
        json: String,
    },
    Job {
        id: String,
        document: Document,
    },
    /// Heartbeats, capacity samples, and the match analyses of pending jobs.
    Reports(Delivery),
    Series {
        key: String,
        base64: String,
    },
}

#[derive(Clone, Copy)]
enum Stage {
    Records,
    /// Heartbeats are read before the jobs, so that the export has every job that was sent before its heartbeats.
    Heartbeats,
    Capacity,
    Jobs,
    Series,
}

const STAGES: [Stage; 5] = [Stage::Records, Stage::Heartbeats, Stage::Capacity, Stage::Jobs, Stage::Series];

/// Whether a record of an exported table goes into an export.
///
/// Most records of [`RecordTable::Gateway`] do not, because they apply to only one store or one address.
pub(super) fn is_exported(table: RecordTable, key: &str) -> bool {
    table != RecordTable::Gateway || agents::is_settings_key(key)
}

/// Adds the next lines of an export to `outcome`, and returns the cursor of the next step.
pub(super) async fn step(
    store: &dyn Store,
    is_backup: bool,
    cursor: StepCursor,
    outcome: &mut StepOutcome,
) -> Result<Option<StepCursor>> {
    let after = match cursor.stage_in(&STAGES) {
        Stage::Records => {
            export_records(store, &EXPORTED_TABLES, outcome).await?;
            if is_backup {
                export_records(store, &BACKUP_ONLY_TABLES, outcome).await?;
            }
            None
        }
        Stage::Heartbeats => export_reports(store, ExportPart::Reports, cursor.after.clone(), outcome).await?,
        Stage::Capacity => export_reports(store, ExportPart::Capacity, cursor.after.clone(), outcome).await?,
        Stage::Jobs => export_jobs(store, cursor.after.clone(), outcome).await?,
        Stage::Series => export_series(store, cursor.after.clone(), outcome).await?,
    };
    Ok(cursor.advance(STAGES.len(), after))
}

fn write_line(line: &Line, outcome: &mut StepOutcome) -> Result<()> {
    outcome.lines += &serde_json::to_string(line).map_err(|error| StoreError::Refused(error.to_string()))?;
    outcome.lines.push('\n');
    Ok(())
}

async fn export_records(store: &dyn Store, tables: &[RecordTable], outcome: &mut StepOutcome) -> Result<()> {
    for &table in tables {
        for (key, json) in store.list(table).await? {
            if is_exported(table, &key) {
                write_line(&Line::Record { table: table.name().into(), key, json }, outcome)?;
            }
        }
    }
    Ok(())
}

/// Exports one page of heartbeats or capacity samples, and returns the position of the next page.
async fn export_reports(
    store: &dyn Store,
    part: ExportPart,
    after: Option<String>,
    outcome: &mut StepOutcome,
) -> Result<Option<String>> {
    let mut page = store.export(part, after).await?;
    let next = page.next.take();
    for delivery in page.into_deliveries() {
        write_line(&Line::Reports(delivery), outcome)?;
    }
    Ok(next)
}

/// Exports one page of documents, and returns the position of the next page.
async fn export_jobs(store: &dyn Store, after: Option<String>, outcome: &mut StepOutcome) -> Result<Option<String>> {
    let page = read_documents(store, after, outcome).await?;
    let expired_count = page.documents.iter().filter(|(_, document)| document.layers.entries().is_empty()).count();
    outcome.add_count("jobs", count_jobs(&page.documents));
    outcome.add_count("expiredJobs", expired_count);
    for (id, document) in page.documents {
        write_line(&Line::Job { id: id.to_hex(), document }, outcome)?;
    }
    Ok(page.next)
}

/// Exports one page of series, and returns the position of the next page. Tags and notes follow the last page.
async fn export_series(store: &dyn Store, after: Option<String>, outcome: &mut StepOutcome) -> Result<Option<String>> {
    let page = SeriesPage::read(store, after.unwrap_or_default(), SERIES_BATCH_SIZE).await?;
    let values = if page.next.is_some() { page.values } else { remarks::export(store).await? };
    outcome.add_count("series", values.len());
    for (key, value) in values {
        write_line(&Line::Series { key, base64: STANDARD.encode(value) }, outcome)?;
    }
    Ok(page.next)
}
