//! Job documents, and the rows that follow them.
//!
//! A document changes by compare-and-swap, which raises its revision. Its rows are then written under that revision,
//! so a slower gateway cannot put older ones in their place. Both happen even if nothing has changed: an earlier try
//! may have ended between the two, or its write may be visible and not yet durable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId, Provenance};
use gridscope_schema::facts::JobFacts;
use gridscope_schema::field::{Row, Table};
use gridscope_store::damage::Damage;
use gridscope_store::export::{Export, RECORDS_AT_ONCE};
use gridscope_store::{Edit, Receipt, Result, blocking, damage};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bulk::{Seen, Target, When, Write};
use super::connection::back_off;
use super::hours::{Mark, Period};
use super::layout::{Layout, month};
use super::{Engine, MAX_CONFLICTS, rows};

const JOBS_AT_ONCE: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    id: String,
    origin: String,
    /// All that it has ever had, so that a withdrawal that was cut off finds it again.
    suppliers: BTreeSet<String>,
    kept: Kept,
}

#[derive(Default, Serialize, Deserialize)]
struct Kept {
    revision: u64,
    /// The month and position of every row that it has ever had. One that it has no longer is written empty, since
    /// the cluster soon forgets a deleted document's version.
    places: BTreeSet<(String, u32)>,
    /// All the time that its attempts have ever been given.
    period: Option<Period>,
    document: String,
}

impl Stored {
    /// Text that is not Base64 is kept as it is, and is then found to be no document.
    fn bytes(&self) -> Vec<u8> {
        rows::bytes(&self.kept.document).unwrap_or_else(|_| self.kept.document.clone().into())
    }

    fn document(&self, id: JobId) -> std::result::Result<Document, Damage> {
        let bytes = self.bytes();
        Document::from_bytes(&bytes).map_err(|problem| Damage::new(damage::job(id), problem, Some(&bytes)))
    }
}

/// The writes of one job.
struct Change {
    id: JobId,
    receipt: Receipt,
    rows: Vec<Write>,
    stored: Stored,
    damage: Option<Damage>,
}

fn periods(row: &Row) -> impl Iterator<Item = Period> {
    let attempt = &row.attempt;
    let ended = [attempt.false_starts, attempt.run].into_iter().flatten();
    let open = attempt.started.filter(|_| attempt.is_open).map(|from| Period { from, to: i64::MAX });
    let is_counted = matches!(row.table, Table::Attempts | Table::Usage) && !attempt.is_implausible;
    let all = ended.map(|span| Period { from: span.start, to: span.start.saturating_add(span.seconds) }).chain(open);
    all.filter(move |_| is_counted)
}

fn prepare(layout: &Layout, id: JobId, found: Option<(Seen, Stored)>, edit: &Edit) -> Result<(Write, Change)> {
    let (seen, stored) = found.unzip();
    let (mut document, damage) = match stored.as_ref().map(|stored| stored.document(id)).transpose() {
        Ok(document) => (document.unwrap_or_default(), None),
        Err(damage) => (Document::default(), Some(damage)),
    };
    let was_empty = document.layers.entries().is_empty();
    let receipt = if edit(id, &mut document) { Receipt::of(was_empty, &document) } else { Receipt::default() };
    let mut stored = Stored { id: id.to_hex(), ..stored.unwrap_or_default() };
    if !document.origin.is_empty() {
        stored.origin.clone_from(&document.origin);
    }
    let suppliers = document.layers.entries().iter().map(|(name, _)| name);
    let suppliers = suppliers.chain(document.remains.iter().flat_map(|remains| &remains.suppliers));
    stored.suppliers.extend(suppliers.map(|name| name.clone().unwrap_or_default()));
    let kept = &mut stored.kept;
    (kept.revision, kept.document) = (kept.revision + 1, STANDARD.encode(document.to_bytes()));

    let (all, now) = (derive::rows(id, &document), super::now());
    kept.period = all.iter().flat_map(periods).chain(kept.period).reduce(Period::join);
    let placed: BTreeMap<_, _> =
        all.iter().map(|row| ((month(row.attempt.submitted, now), row.position), row)).collect();
    kept.places.extend(placed.keys().cloned());
    let write = |place: &(String, u32)| {
        let content = placed.get(place).map(|row| rows::document(row)).unwrap_or_default();
        let id = format!("{}-{}", stored.id, place.1);
        Write::put(Target::Partition(&layout.partition(&place.0)), &id, When::NotOlder(kept.revision), &content)
    };
    let rows = kept.places.iter().map(write).collect();
    let swap = Write::put(Target::Alias(&layout.documents), &stored.id, When::Unchanged(seen), &stored);
    Ok((swap, Change { id, receipt, rows, stored, damage }))
}

impl Engine {
    pub(crate) async fn change(&self, ids: &[JobId], edit: &Edit) -> Result<Receipt> {
        let mut total = Receipt::default();
        for some in ids.chunks(JOBS_AT_ONCE) {
            let (mut rows, mut periods) = (Vec::new(), BTreeMap::<String, Period>::new());
            for change in self.swap_documents(some.into(), edit).await? {
                for (month, _) in &change.stored.kept.places {
                    if self.layout.provide(&self.connection, month).await? {
                        self.notice_losses().await?;
                    }
                }
                if let Some(period) = change.stored.kept.period {
                    periods.entry(change.stored.origin).and_modify(|all| *all = all.join(period)).or_insert(period);
                }
                rows.extend(change.rows);
                total += change.receipt;
            }
            self.connection.write(&rows).await?;
            let marks = periods.into_iter().map(|(origin, period)| self.mark(&Mark::Usage(origin, period)));
            self.connection.write(&marks.chain([self.note_change()]).collect::<Vec<_>>()).await?;
        }
        Ok(total)
    }

    async fn swap_documents(&self, mut due: Vec<JobId>, edit: &Edit) -> Result<Vec<Change>> {
        let mut done = Vec::new();
        for conflicts in 0..MAX_CONFLICTS {
            let found = self.fetch_documents(&due).await?;
            let (layout, edit) = (self.layout.clone(), edit.clone());
            let prepare_all =
                move || due.into_iter().zip(found).map(|(id, found)| prepare(&layout, id, found, &edit)).collect();
            let (swaps, mut changes): (Vec<Write>, Vec<Change>) = blocking(prepare_all).await?;
            self.note_damage(&Vec::from_iter(changes.iter_mut().filter_map(|change| change.damage.take()))).await?;
            due = Vec::new();
            for (change, is_written) in changes.into_iter().zip(self.connection.write(&swaps).await?) {
                if is_written { done.push(change) } else { due.push(change.id) }
            }
            if due.is_empty() {
                return Ok(done);
            }
            back_off(conflicts.min(2)).await;
        }
        Err(self.connection.unavailable("other gateways keep changing the same jobs"))
    }

    async fn fetch_documents(&self, ids: &[JobId]) -> Result<Vec<Option<(Seen, Stored)>>> {
        self.connection.fetch(&self.layout.documents, &ids.iter().map(|id| id.to_hex()).collect::<Vec<_>>()).await
    }

    pub(crate) async fn merge_jobs(&self, origin: &str, supplier: &Provenance, jobs: Vec<JobFacts>) -> Result<Receipt> {
        let mut by_job: BTreeMap<JobId, Vec<JobFacts>> = BTreeMap::new();
        jobs.into_iter().for_each(|job| by_job.entry(JobId::new(origin, &job.key)).or_default().push(job));
        let (ids, origin, supplier) = (Vec::from_iter(by_job.keys().copied()), origin.to_owned(), supplier.clone());
        let merge: Edit = Arc::new(move |id, document| {
            let before = document.clone();
            by_job[&id].iter().for_each(|facts| document.add(&origin, &supplier, facts.clone()));
            *document != before
        });
        self.change(&ids, &merge).await
    }

    /// The next documents that match, in the order of their ids.
    async fn documents_after(&self, query: &Value, after: Option<&str>) -> Result<Vec<Stored>> {
        if after.is_none() {
            self.connection.refresh(&self.layout.documents).await?;
        }
        let hits = self.connection.hits_after(&self.layout.documents, query, "id", after, RECORDS_AT_ONCE).await?;
        hits.into_iter().map(|hit| self.connection.source(hit)).collect()
    }

    /// Edits the next documents that match. Returns where to go on, if there were any.
    async fn edit_after(&self, query: &Value, after: Option<&str>, edit: &Edit) -> Result<(Receipt, Option<String>)> {
        let mut found = self.documents_after(query, after).await?;
        let ids: Vec<JobId> = found.iter().filter_map(|stored| JobId::from_hex(&stored.id)).collect();
        Ok((self.change(&ids, edit).await?, found.pop().map(|last| last.id)))
    }

    /// Writes the next documents' rows anew. Returns where to go on.
    pub(crate) async fn rewrite_rows(&self, after: Option<&str>) -> Result<Option<String>> {
        let keep: Edit = Arc::new(|_, _| false);
        Ok(self.edit_after(&json!({ "match_all": {} }), after, &keep).await?.1)
    }

    pub(crate) async fn withdraw_jobs(&self, origin: &str, supplier: &Provenance) -> Result<u64> {
        let terms = [("origin", origin), ("suppliers", supplier.as_deref().unwrap_or_default())];
        let query = json!({ "bool": { "filter": terms.map(|(field, name)| json!({ "term": { field: name } })) } });
        let supplier = supplier.clone();
        // A set, as an edit that meets another gateway's is made again.
        let managers = Arc::new(Mutex::new(BTreeSet::new()));
        let seen = managers.clone();
        let remove: Edit = Arc::new(move |id, document| {
            let is_manager = document.is_manager();
            let is_changed = document.withdraw(&supplier);
            seen.lock().extend((is_manager && is_changed).then_some(id));
            is_changed
        });
        let (mut touched, mut after) = (0u64, None);
        loop {
            let receipt;
            (receipt, after) = self.edit_after(&query, after.as_deref(), &remove).await?;
            touched += receipt.changed_jobs;
            if after.is_none() {
                return Ok(touched.saturating_sub(managers.lock().len() as u64));
            }
        }
    }

    pub(crate) async fn documents(&self, ids: &[JobId]) -> Result<Vec<(JobId, Document)>> {
        let mut documents = Vec::new();
        for some in ids.chunks(JOBS_AT_ONCE) {
            for (id, found) in some.iter().zip(self.fetch_documents(some).await?) {
                match found.map(|(_, stored)| stored.document(*id)).transpose() {
                    Ok(document) => documents.extend(document.map(|document| (*id, document))),
                    Err(damage) => self.note_damage(&[damage]).await?,
                }
            }
        }
        Ok(documents)
    }

    pub(crate) async fn export_jobs(&self, after: Option<&str>) -> Result<Export> {
        let mut export = Export::default();
        for stored in self.documents_after(&json!({ "match_all": {} }), after).await? {
            export.add(JobId::from_hex(&stored.id).unwrap_or_default(), &stored.bytes());
        }
        Ok(export)
    }
}
