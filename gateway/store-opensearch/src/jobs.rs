//! Job documents, and the rows that are derived from them.
//!
//! A document is changed by compare-and-swap, which raises its revision. Its rows are then written with that revision
//! as their external version, so a slower gateway cannot replace them with older rows.
//!
//! Both writes happen even if the document has not changed. An earlier try may have stopped between the two, or its
//! write may be visible but not yet durable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gridscope_runtime::clock;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId, Provenance};
use gridscope_schema::facts::JobFacts;
use gridscope_schema::field::{Row, Table};
use gridscope_store::damage::Damage;
use gridscope_store::export::{EXPORT_BATCH_SIZE, ExportPage, provenance_key};
use gridscope_store::{Edit, Receipt, Result, blocking, damage};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::bulk::{Condition, SeqNo, Target, Write};
use crate::connection::{MAX_SWAP_TRIES, back_off_after_conflict};
use crate::encoding::{decode_bytes, encode_bytes};
use crate::engine::Engine;
use crate::layout::{Layout, partition_month};
use crate::markers::{DirtyMarker, Period, extend_period};
use crate::rows;

const JOB_BATCH_SIZE: usize = 1000;

/// A job in the documents index.
#[derive(Default, Serialize, Deserialize)]
struct StoredJob {
    id: String,
    origin: String,
    /// The key of every provenance that the job has ever had, so that an interrupted withdrawal finds the job again.
    #[serde(rename = "suppliers")]
    provenances: BTreeSet<String>,
    #[serde(rename = "kept")]
    unindexed: Unindexed,
}

#[derive(Default, Serialize, Deserialize)]
struct Unindexed {
    revision: u64,
    /// The partition's month and the position of every row that the job has ever had.
    ///
    /// A row that the job no longer has is written as an empty document, because the cluster soon forgets the version
    /// of a deleted document.
    #[serde(rename = "places")]
    row_locations: BTreeSet<(String, u32)>,
    /// A period that includes all the time for which the job has ever counted in usage.
    #[serde(rename = "period")]
    usage_period: Option<Period>,
    /// The [`Document`], in Base64.
    document: String,
}

impl StoredJob {
    fn decode(&self, id: JobId) -> std::result::Result<Document, Damage> {
        let bytes = decode_bytes(&self.unindexed.document);
        Document::from_bytes(&bytes).map_err(|problem| Damage::new(damage::job(id), problem, Some(&bytes)))
    }

    /// Stores `document` as the next revision.
    fn set_document(&mut self, document: &Document) {
        if !document.origin.is_empty() {
            self.origin.clone_from(&document.origin);
        }
        let of_layers = document.layers.entries().iter().map(|(provenance, _)| provenance);
        let of_tombstone = document.tombstone.iter().flat_map(|tombstone| &tombstone.provenances);
        for provenance in of_layers.chain(of_tombstone) {
            self.provenances.insert(provenance_key(provenance).into());
        }
        self.unindexed.revision += 1;
        self.unindexed.document = encode_bytes(&document.to_bytes());
    }

    /// Records the locations and the time of the current revision's rows, and returns the writes for all locations.
    fn set_rows(&mut self, layout: &Layout, rows: &[Row]) -> Vec<Write> {
        let Unindexed { revision, row_locations, usage_period, .. } = &mut self.unindexed;
        *usage_period = rows.iter().flat_map(usage_periods).chain(*usage_period).reduce(Period::hull);

        let now = clock::now();
        let location_of = |row: &Row| (partition_month(row.attempt.submitted, now), row.position);
        let rows_by_location: BTreeMap<_, _> = rows.iter().map(|row| (location_of(row), row)).collect();
        row_locations.extend(rows_by_location.keys().cloned());

        let mut writes = Vec::with_capacity(row_locations.len());
        for location in row_locations.iter() {
            let (month, position) = location;
            let partition = layout.partition_name(month);
            let row_id = format!("{}-{position}", self.id);
            let content = rows_by_location.get(location).map(|row| rows::to_document(row)).unwrap_or_default();
            writes.push(Write::put(
                Target::Partition(&partition),
                &row_id,
                Condition::VersionAtMost(*revision),
                &content,
            ));
        }
        writes
    }
}

/// Returns the periods in which a row counts in usage. An open attempt's period has no end.
fn usage_periods(row: &Row) -> impl Iterator<Item = Period> {
    let attempt = &row.attempt;
    let spans = [attempt.false_starts, attempt.run].into_iter().flatten();
    let ended = spans.map(|span| Period { from: span.start, to: span.start.saturating_add(span.seconds) });
    let open = if attempt.is_open { attempt.started.map(|from| Period { from, to: i64::MAX }) } else { None };
    let counts_in_usage = matches!(row.table, Table::Attempts | Table::Usage) && !attempt.is_implausible;
    counts_in_usage.then_some(ended.chain(open)).into_iter().flatten()
}

/// The result of editing one job in memory.
struct EditedJob {
    id: JobId,
    receipt: Receipt,
    stored: StoredJob,
    /// To be sent once the document's compare-and-swap has succeeded.
    row_writes: Vec<Write>,
    /// Set if the old document could not be decoded.
    damage: Option<Damage>,
}

/// Edits a job in memory. Returns the compare-and-swap for its document, and the edited job.
fn apply_edit(layout: &Layout, id: JobId, fetched: Option<(SeqNo, StoredJob)>, edit: &Edit) -> (Write, EditedJob) {
    let (seq_no, stored) = fetched.unzip();
    let (mut document, damage) = match stored.as_ref().map(|stored| stored.decode(id)) {
        None => (Document::default(), None),
        Some(Ok(document)) => (document, None),
        Some(Err(damage)) => (Document::default(), Some(damage)),
    };
    let was_empty = document.layers.entries().is_empty();
    let receipt = if edit(id, &mut document) { Receipt::of(was_empty, &document) } else { Receipt::default() };

    let mut stored = StoredJob { id: id.to_hex(), ..stored.unwrap_or_default() };
    stored.set_document(&document);
    let row_writes = stored.set_rows(layout, &derive::rows(id, &document));
    let swap = Write::put(Target::Alias(&layout.documents), &stored.id, Condition::Unchanged(seq_no), &stored);
    (swap, EditedJob { id, receipt, stored, row_writes, damage })
}

/// The result of editing one batch of a scan.
struct EditedBatch {
    receipt: Receipt,
    /// The cursor for the next batch, or `None` if this batch was empty.
    last_id: Option<String>,
}

impl Engine {
    /// Edits documents, and writes their rows and dirty markers.
    pub async fn edit_jobs(&self, ids: &[JobId], edit: &Edit) -> Result<Receipt> {
        let mut receipt = Receipt::default();
        for batch in ids.chunks(JOB_BATCH_SIZE) {
            let mut row_writes = Vec::new();
            let mut periods_by_origin = BTreeMap::new();
            for job in self.swap_documents(batch.into(), edit).await? {
                self.ensure_partitions(&job.stored).await?;
                if let Some(period) = job.stored.unindexed.usage_period {
                    extend_period(&mut periods_by_origin, job.stored.origin, period);
                }
                row_writes.extend(job.row_writes);
                receipt += job.receipt;
            }
            self.connection.write(&row_writes).await?;
            self.announce_new_rows(periods_by_origin).await?;
        }
        Ok(receipt)
    }

    /// Edits and swaps documents, and repeats both steps for each document that another gateway has changed meanwhile.
    async fn swap_documents(&self, mut pending: Vec<JobId>, edit: &Edit) -> Result<Vec<EditedJob>> {
        let mut swapped = Vec::new();
        for retry in 0..MAX_SWAP_TRIES {
            let fetched = self.fetch_jobs(&pending).await?;
            let layout = self.layout.clone();
            let edit = edit.clone();
            let (swaps, mut jobs): (Vec<Write>, Vec<EditedJob>) = blocking(move || {
                Ok(pending
                    .into_iter()
                    .zip(fetched)
                    .map(|(id, fetched)| apply_edit(&layout, id, fetched, &edit))
                    .unzip())
            })
            .await?;
            let damaged: Vec<Damage> = jobs.iter_mut().filter_map(|job| job.damage.take()).collect();
            self.report_damage(&damaged).await?;

            pending = Vec::new();
            for (job, is_written) in jobs.into_iter().zip(self.connection.write(&swaps).await?) {
                if is_written {
                    swapped.push(job);
                } else {
                    pending.push(job.id);
                }
            }
            if pending.is_empty() {
                return Ok(swapped);
            }
            back_off_after_conflict(retry).await;
        }
        Err(self.connection.unavailable("other gateways keep changing the same jobs"))
    }

    async fn ensure_partitions(&self, job: &StoredJob) -> Result<()> {
        for (month, _) in &job.unindexed.row_locations {
            let is_new = self.layout.ensure_partition(&self.connection, month).await?;
            // The new partition may have replaced a lost partition. In any case, its UUID has to be recorded.
            if is_new {
                self.detect_lost_indexes().await?;
            }
        }
        Ok(())
    }

    /// Marks each origin's period of the usage index as dirty, and tells all gateways that rows have changed.
    async fn announce_new_rows(&self, periods_by_origin: BTreeMap<String, Period>) -> Result<()> {
        let mut writes = Vec::new();
        for (origin, period) in periods_by_origin {
            writes.push(self.marker_write(&DirtyMarker::Usage(origin, period)));
        }
        writes.push(self.rows_changed_write());
        self.connection.write(&writes).await?;
        Ok(())
    }

    async fn fetch_jobs(&self, ids: &[JobId]) -> Result<Vec<Option<(SeqNo, StoredJob)>>> {
        let hex_ids: Vec<String> = ids.iter().map(|id| id.to_hex()).collect();
        self.connection.get_many(&self.layout.documents, &hex_ids).await
    }

    /// Merges facts into their jobs' documents.
    pub async fn merge_jobs(&self, origin: &str, provenance: &Provenance, jobs: Vec<JobFacts>) -> Result<Receipt> {
        let mut facts_by_job: BTreeMap<JobId, Vec<JobFacts>> = BTreeMap::new();
        for facts in jobs {
            facts_by_job.entry(JobId::new(origin, &facts.key)).or_default().push(facts);
        }
        let ids: Vec<JobId> = facts_by_job.keys().copied().collect();
        self.written_jobs.fetch_add(ids.len(), Relaxed);
        let origin = origin.to_owned();
        let provenance = provenance.clone();
        let merge: Edit = Arc::new(move |id, document| {
            let before = document.clone();
            for facts in &facts_by_job[&id] {
                document.add(&origin, &provenance, facts.clone());
            }
            *document != before
        });
        self.edit_jobs(&ids, &merge).await
    }

    /// Returns the next batch of the jobs that match `query`, sorted by id. The first batch refreshes the index.
    async fn next_batch(&self, query: &Value, after: Option<&str>) -> Result<Vec<StoredJob>> {
        if after.is_none() {
            self.connection.refresh(&self.layout.documents).await?;
        }
        let hits = self.connection.hits_after(&self.layout.documents, query, "id", after, EXPORT_BATCH_SIZE).await?;
        hits.into_iter().map(|hit| self.connection.parse_source(hit)).collect()
    }

    async fn edit_next_batch(&self, query: &Value, after: Option<&str>, edit: &Edit) -> Result<EditedBatch> {
        let mut jobs = self.next_batch(query, after).await?;
        let ids: Vec<JobId> = jobs.iter().filter_map(|job| JobId::from_hex(&job.id)).collect();
        let receipt = self.edit_jobs(&ids, edit).await?;
        Ok(EditedBatch { receipt, last_id: jobs.pop().map(|job| job.id) })
    }

    /// Rewrites the rows of the next batch of jobs. Returns the cursor for the batch after it, or `None` at the end.
    pub async fn rewrite_job_rows(&self, after: Option<&str>) -> Result<Option<String>> {
        let change_nothing: Edit = Arc::new(|_, _| false);
        Ok(self.edit_next_batch(&json!({ "match_all": {} }), after, &change_nothing).await?.last_id)
    }

    /// Removes one provenance's facts from an origin's jobs. Returns the number of jobs affected, without managers.
    pub async fn withdraw_jobs(&self, origin: &str, provenance: &Provenance) -> Result<u64> {
        let query = json!({ "bool": { "filter": [
            { "term": { "origin": origin } },
            { "term": { "suppliers": provenance_key(provenance) } },
        ] } });
        // This is a set and not a counter, because an edit is repeated after a conflict.
        let changed_managers = Arc::new(Mutex::new(BTreeSet::new()));
        let withdraw: Edit = {
            let provenance = provenance.clone();
            let changed_managers = changed_managers.clone();
            Arc::new(move |id, document| {
                let is_manager = document.is_manager();
                let is_changed = document.withdraw(&provenance);
                if is_manager && is_changed {
                    changed_managers.lock().insert(id);
                }
                is_changed
            })
        };
        let mut changed_documents: u64 = 0;
        let mut after = None;
        loop {
            let batch = self.edit_next_batch(&query, after.as_deref(), &withdraw).await?;
            changed_documents += batch.receipt.changed_jobs;
            after = batch.last_id;
            if after.is_none() {
                return Ok(changed_documents.saturating_sub(changed_managers.lock().len() as u64));
            }
        }
    }

    /// Returns documents in the order of `ids`. Unknown jobs are left out, and so are damaged jobs, which are reported.
    pub async fn documents(&self, ids: &[JobId]) -> Result<Vec<(JobId, Document)>> {
        let mut documents = Vec::new();
        for batch in ids.chunks(JOB_BATCH_SIZE) {
            for (&id, fetched) in batch.iter().zip(self.fetch_jobs(batch).await?) {
                let Some((_, stored)) = fetched else { continue };
                match stored.decode(id) {
                    Ok(document) => documents.push((id, document)),
                    Err(damage) => self.report_damage(&[damage]).await?,
                }
            }
        }
        Ok(documents)
    }

    pub async fn export_jobs(&self, after: Option<&str>) -> Result<ExportPage> {
        let mut page = ExportPage::default();
        for job in self.next_batch(&json!({ "match_all": {} }), after).await? {
            page.add_document(JobId::from_hex(&job.id).unwrap_or_default(), &decode_bytes(&job.unindexed.document));
        }
        Ok(page)
    }
}
