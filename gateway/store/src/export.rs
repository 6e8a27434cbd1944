//! The pages in which a store's jobs, capacity samples and reports are read for a backup or a migration.

use std::collections::BTreeMap;

use gridscope_schema::batch::{Batch, Delivery, Import};
use gridscope_schema::document::{Document, JobId, Provenance};
use serde::{Deserialize, Serialize};

/// The number of documents or capacity samples in one page.
pub const EXPORT_BATCH_SIZE: usize = 2000;

/// A part of a store. Copy the parts in this order, because a heartbeat claims that the jobs before it are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
pub enum ExportPart {
    Jobs,
    Capacity,
    /// Heartbeats, and the match analyses of pending jobs.
    Reports,
}

/// One page of one [`ExportPart`].
#[derive(Default)]
pub struct ExportPage {
    /// The documents of [`ExportPart::Jobs`], sorted by id.
    pub documents: Vec<(JobId, Document)>,
    /// The ids of the documents that cannot be decoded, each with the reason.
    pub damaged: Vec<(JobId, String)>,
    /// The content of the other parts, by origin and provenance.
    batches: BTreeMap<(String, Provenance), Batch>,
    /// The cursor for the next page, or `None` at the end of the part.
    pub next: Option<String>,
}

impl ExportPage {
    /// Returns the batch that collects the capacity samples and reports of this origin and provenance.
    pub fn batch_mut(&mut self, origin: &str, provenance: Provenance) -> &mut Batch {
        self.batches.entry((origin.into(), provenance)).or_default()
    }

    /// Decodes a stored document, adds it unless it is empty, and moves the cursor past it.
    pub fn add_document(&mut self, id: JobId, bytes: &[u8]) {
        match Document::from_bytes(bytes) {
            Ok(document) if document == Document::default() => {}
            Ok(document) => self.documents.push((id, document)),
            Err(problem) => self.damaged.push((id, problem.to_string())),
        }
        self.next = Some(id.to_hex());
    }

    /// Returns the page's capacity samples and reports. An import's label is empty here, as it is stored in
    /// [`crate::RecordTable::Imports`].
    pub fn into_deliveries(self) -> impl Iterator<Item = Delivery> {
        self.batches.into_iter().map(|((origin, provenance), batch)| {
            let import = provenance.map(|id| Import { id, label: String::new() });
            Delivery { origin, import, batch }
        })
    }
}

/// Returns the text under which engines store a provenance: an import's id, or the empty text for an origin's agents.
pub fn provenance_key(provenance: &Provenance) -> &str {
    provenance.as_deref().unwrap_or_default()
}

/// The inverse of [`provenance_key`].
pub fn provenance_from_key(key: String) -> Provenance {
    if key.is_empty() { None } else { Some(key) }
}
