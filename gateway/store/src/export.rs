//! A store's content, a piece at a time.

use std::collections::BTreeMap;

use gridscope_schema::batch::{Batch, Delivery, Import};
use gridscope_schema::document::{Document, JobId, Provenance};
use serde::{Deserialize, Serialize};

pub const RECORDS_AT_ONCE: usize = 2000;

/// In the order in which to copy them, as heartbeats vouch for jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Jobs,
    Capacity,
    /// Heartbeats, and how the slots answer pending jobs.
    Reports,
}

#[derive(Default)]
pub struct Export {
    /// Of [`Part::Jobs`], in the order of their ids.
    pub documents: Vec<(JobId, Document)>,
    /// Those that cannot be read, and why.
    pub damaged: Vec<(JobId, String)>,
    batches: BTreeMap<(String, Provenance), Batch>,
    /// Where to go on, unless the part is at its end.
    pub next: Option<String>,
}

impl Export {
    pub fn batch(&mut self, origin: &str, supplier: Provenance) -> &mut Batch {
        self.batches.entry((origin.into(), supplier)).or_default()
    }

    pub fn add(&mut self, id: JobId, bytes: &[u8]) {
        match Document::from_bytes(bytes) {
            Ok(document) if document == Document::default() => {}
            Ok(document) => self.documents.push((id, document)),
            Err(problem) => self.damaged.push((id, problem.to_string())),
        }
        self.next = Some(id.to_hex());
    }

    /// The other parts. An import's label is not among them: it is on its shelf.
    pub fn into_deliveries(self) -> impl Iterator<Item = Delivery> {
        self.batches.into_iter().map(|((origin, supplier), batch)| Delivery {
            origin,
            import: supplier.map(|id| Import { id, label: String::new() }),
            batch,
        })
    }
}

/// Engines store an agent as the supplier with no name.
pub fn supplier(name: String) -> Provenance {
    Some(name).filter(|name| !name.is_empty())
}
