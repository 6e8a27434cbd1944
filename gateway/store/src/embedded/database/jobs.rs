//! Merges, edits and reads job documents. Each write gives a document the next sequence number, which the indexer follows.

use foldhash::HashMap;
use gridscope_schema::document::{Document, JobId, Provenance};
use gridscope_schema::facts::JobFacts;

use super::connection::Database;
use super::documents::{Placement, StoredDocument, Version, last_sequence};
use crate::damage::{self, Damage};
use crate::error::Result;
use crate::export::{EXPORT_BATCH_SIZE, ExportPage};
use crate::jobs::{Edit, Receipt};

/// The number of documents that one step of a withdrawal reads.
const WITHDRAW_BATCH_SIZE: usize = 2000;

/// The documents that one step of a withdrawal changes.
#[derive(Default)]
pub struct WithdrawalStep {
    pub ids: Vec<JobId>,
    /// How many of the documents are not managers.
    pub job_count: u64,
    /// The number of the last document that was read, or `None` at the end of the table.
    pub last_number: Option<i64>,
}

impl Database {
    /// Returns a job's document, or `None` if the job is unknown or its document is damaged.
    pub fn document(&mut self, id: JobId) -> Result<Option<Document>> {
        let stored = self.documents.get(&self.connection, id)?;
        Ok(stored.and_then(|stored| self.decode_or_report(&stored.current)))
    }

    pub fn edit(&mut self, ids: &[JobId], edit: &Edit) -> Result<Receipt> {
        let mut sequence = last_sequence(&self.connection)?;
        let mut receipt = Receipt::default();
        for &id in ids {
            let (stored, mut document) = self.load(id)?;
            let was_empty = document.layers.entries().is_empty();
            if edit(id, &mut document) {
                sequence += 1;
                self.save(id, stored.as_ref(), sequence, &document.to_bytes(), Placement::InPlace)?;
                receipt += Receipt::of(was_empty, &document);
            }
        }
        Ok(receipt)
    }

    /// Merges facts into their jobs' documents, and writes each document that has changed.
    pub(super) fn merge_jobs(&mut self, origin: &str, provenance: &Provenance, jobs: Vec<JobFacts>) -> Result<Receipt> {
        let mut incoming = sort_by_task(origin, jobs);
        let mut sequence = last_sequence(&self.connection)?;
        let mut receipt = Receipt::default();
        for records_of_job in incoming.chunk_by_mut(|record, next| record.id == next.id) {
            let id = records_of_job[0].id;
            let (stored, mut document) = self.load(id)?;
            let was_empty = document.layers.entries().is_empty();
            for facts in records_of_job.iter_mut().filter_map(|record| record.facts.take()) {
                document.add(origin, provenance, facts);
            }
            let merged = document.to_bytes();
            if stored.as_ref().is_none_or(|stored| stored.current.bytes != merged) {
                sequence += 1;
                self.save(id, stored.as_ref(), sequence, &merged, Placement::Appended)?;
                receipt += Receipt::of(was_empty, &document);
            }
        }
        Ok(receipt)
    }

    /// Returns the first `limit` versions after `sequence`, in order. A document can have several.
    pub fn versions_after(&mut self, sequence: i64, limit: usize) -> Result<Vec<Version>> {
        self.documents.versions(&self.connection, sequence, i64::MAX, limit)
    }

    /// Returns the documents whose last change has a sequence number above `after` and at most `through`.
    pub fn latest_versions_within(&mut self, after: i64, through: i64) -> Result<Vec<Version>> {
        let mut latest = Vec::new();
        for version in self.documents.versions(&self.connection, after, through, usize::MAX)? {
            if self.documents.is_latest(&self.connection, &version)? {
                latest.push(version);
            }
        }
        Ok(latest)
    }

    /// Returns the highest sequence number of any stored version that is at most `through`, or 0.
    pub fn last_sequence_through(&self, through: i64) -> Result<i64> {
        super::documents::last_sequence_through(&self.connection, through)
    }

    /// Looks at the next documents after the number `after`, for those from which a provenance can be withdrawn.
    pub fn find_withdrawn(&mut self, origin: &str, provenance: &Provenance, after: i64) -> Result<WithdrawalStep> {
        // An affected document has both of these names among its bytes, so most documents need not be decoded.
        let names = [origin, provenance.as_deref().unwrap_or_default()].map(memchr::memmem::Finder::new);
        let mut step = WithdrawalStep::default();
        for version in self.documents.list(&self.connection, after, WITHDRAW_BATCH_SIZE)? {
            step.last_number = Some(version.number);
            if !names.iter().all(|name| name.find(&version.bytes).is_some()) {
                continue;
            }
            let Some(mut document) = self.decode_or_report(&version) else { continue };
            let is_work = !document.is_manager();
            if document.origin == origin && document.withdraw(provenance) {
                step.ids.push(version.id);
                step.job_count += u64::from(is_work);
            }
        }
        Ok(step)
    }

    pub(super) fn export_jobs(&mut self, after: Option<&str>) -> Result<ExportPage> {
        let after_id = after.and_then(JobId::from_hex).unwrap_or_default();
        let mut page = ExportPage::default();
        for (id, number) in self.documents.ids.list(&self.connection, after_id, EXPORT_BATCH_SIZE)? {
            page.add_document(id, &self.documents.get_by_number(&self.connection, number)?.current.bytes);
        }
        Ok(page)
    }

    /// Returns what is stored for a job, and its document. An absent or damaged document gives an empty document.
    fn load(&mut self, id: JobId) -> Result<(Option<StoredDocument>, Document)> {
        let stored = self.documents.get(&self.connection, id)?;
        let document = stored.as_ref().and_then(|stored| self.decode_or_report(&stored.current));
        Ok((stored, document.unwrap_or_default()))
    }

    fn save(
        &mut self,
        id: JobId,
        stored: Option<&StoredDocument>,
        sequence: i64,
        bytes: &[u8],
        placement: Placement,
    ) -> Result<()> {
        match stored {
            Some(stored) => self.documents.update(&self.connection, stored, sequence, bytes, placement),
            None => self.documents.insert(&self.connection, sequence, id, bytes),
        }
    }

    /// Decodes a document. A damaged document is reported, with its bytes, and gives `None`.
    fn decode_or_report(&mut self, version: &Version) -> Option<Document> {
        let report = |problem| Damage::new(damage::job(version.id), problem, Some(&version.bytes));
        Document::from_bytes(&version.bytes).map_err(|problem| self.report_damage(report(problem))).ok()
    }
}

/// One record of a delivery, on its way into the job's document.
struct IncomingFacts {
    id: JobId,
    /// The position of the job's first record in the delivery.
    first_position: usize,
    /// `None` once the facts have been merged.
    facts: Option<JobFacts>,
}

/// Sorts records by task, and puts the records of each job next to each other.
///
/// A task's jobs keep the order in which they arrived, because neighbours in a queue tend to change together.
fn sort_by_task(origin: &str, jobs: Vec<JobFacts>) -> Vec<IncomingFacts> {
    let mut first_positions = HashMap::default();
    let mut incoming = Vec::with_capacity(jobs.len());
    for (position, facts) in jobs.into_iter().enumerate() {
        let id = JobId::new(origin, &facts.key);
        let first_position = *first_positions.entry(id).or_insert(position);
        incoming.push(IncomingFacts { id, first_position, facts: Some(facts) });
    }
    // The first 8 bytes of an id are the same for all jobs of a task.
    incoming.sort_by_key(|record| (record.id.0.first_chunk::<8>().copied(), record.first_position));
    incoming
}
