//! The store as JSON Lines. The command adds the first line, the last, and a backup's files.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_schema::batch::Delivery;
use gridscope_schema::document::Document;
use gridscope_store::{ExportPart, RecordTable, Result, SeriesPage, Store, StoreError};
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::remarks;

/// The version of the lines. They have the facts' fields by name, so none of those may be renamed.
pub const FORMAT: u64 = 1;
pub const STAGES: usize = 5;
const SERIES_AT_ONCE: usize = 500;

/// What was forgotten comes first, as it decides what of the rest is restored. Agents' serials are left out, so that
/// they send a restored store all that they still have. Sessions and share links end with their store.
pub const SHELVES: [RecordTable; 7] = [
    RecordTable::DeletionLog,
    RecordTable::Renames,
    RecordTable::Imports,
    RecordTable::Notices,
    RecordTable::Sites,
    RecordTable::Incidents,
    RecordTable::Gateway,
];
/// Their holders may have lost them since.
pub const GRANTED: [RecordTable; 2] = [RecordTable::Tokens, RecordTable::Subscriptions];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Line {
    Record {
        shelf: String,
        key: String,
        json: String,
    },
    Job {
        id: String,
        document: Document,
    },
    /// Heartbeats, capacity, and how the slots answer pending jobs.
    Reports(Delivery),
    Series {
        key: String,
        base64: String,
    },
}

/// The rest of the gateway's own records are about one store, or one address.
pub fn is_carried(shelf: RecordTable, key: &str) -> bool {
    shelf != RecordTable::Gateway || crate::ingest::agents::is_carried(key)
}

pub async fn step(
    store: &dyn Store,
    is_backup: bool,
    stage: usize,
    after: Option<String>,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    let mut lines = Vec::new();
    let next = match stage {
        0 => {
            for &shelf in SHELVES.iter().chain(GRANTED.iter().filter(|_| is_backup)) {
                let records = store.list(shelf).await?.into_iter().filter(|(key, _)| is_carried(shelf, key));
                lines.extend(records.map(|(key, json)| Line::Record { shelf: shelf.name().into(), key, json }));
            }
            None
        }
        // Heartbeats are read before the jobs, and so vouch for no more than the export has.
        1 | 2 => {
            let mut page =
                store.export(if stage == 1 { ExportPart::Reports } else { ExportPart::Capacity }, after).await?;
            let next = page.next.take();
            lines.extend(page.into_deliveries().map(Line::Reports));
            next
        }
        3 => {
            let page = outcome.documents(store, after).await?;
            outcome.count("jobs", page.documents.iter().filter(|(_, it)| it.counts_as_job()).count());
            outcome
                .count("expiredJobs", page.documents.iter().filter(|(_, it)| it.layers.entries().is_empty()).count());
            lines.extend(page.documents.into_iter().map(|(id, document)| Line::Job { id: id.to_hex(), document }));
            page.next
        }
        _ => {
            let page = SeriesPage::read(store, after.unwrap_or_default(), SERIES_AT_ONCE).await?;
            // Tags and notes follow the last page of series.
            let values = if page.next.is_some() { page.values } else { remarks::export(store).await? };
            outcome.count("series", values.len());
            for (key, value) in values {
                lines.push(Line::Series { key, base64: STANDARD.encode(value) });
            }
            page.next
        }
    };
    for line in lines {
        outcome.lines += &serde_json::to_string(&line).map_err(|error| StoreError::Refused(error.to_string()))?;
        outcome.lines.push('\n');
    }
    Ok(next)
}
