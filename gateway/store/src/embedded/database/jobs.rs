//! The table of job documents. Each write gives a document the next sequence number, which the indexer follows.

use foldhash::HashMap;
use gridscope_schema::document::{Document, JobId, Provenance};
use gridscope_schema::facts::JobFacts;
use rusqlite::{Connection, OptionalExtension, Transaction, params};

use super::connection::Database;
use super::records::report_damage;
use crate::damage::{self, Damage};
use crate::error::Result;
use crate::export::{EXPORT_BATCH_SIZE, ExportPage};
use crate::jobs::{Edit, Receipt};

const SELECT_DOCUMENT: &str = "SELECT document FROM jobs WHERE id = ?";
/// The number of documents that one step of a withdrawal reads.
const WITHDRAW_BATCH_SIZE: i64 = 2000;

/// A document as of its last change.
pub struct ChangedDocument {
    /// The sequence number of the last change.
    pub sequence: i64,
    /// The sequence number of the document's first version.
    pub number: i64,
    pub id: JobId,
    pub bytes: Vec<u8>,
}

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
    pub fn document(&self, id: JobId) -> Result<Option<Document>> {
        let Some(bytes) = read_bytes(&self.connection, id)? else { return Ok(None) };
        decode_or_report(&self.connection, id, &bytes)
    }

    /// Edits documents in one transaction.
    pub fn edit(&mut self, ids: &[JobId], edit: &Edit) -> Result<Receipt> {
        let transaction = self.write_transaction()?;
        let mut sequence = last_sequence(&transaction)?;
        let mut receipt = Receipt::default();
        for &id in ids {
            let stored = read_bytes(&transaction, id)?;
            let mut document = decode_or_empty(&transaction, id, stored.as_deref())?;
            let was_empty = document.layers.entries().is_empty();
            if edit(id, &mut document) {
                sequence += 1;
                save_document(&transaction, sequence, id, stored.is_some(), &document.to_bytes())?;
                receipt += Receipt::of(was_empty, &document);
            }
        }
        transaction.commit()?;
        Ok(receipt)
    }

    /// Returns the first `limit` documents that changed after `sequence`, in the order of their changes.
    pub fn changes_after(&self, sequence: i64, limit: usize) -> Result<Vec<ChangedDocument>> {
        let sql = "SELECT sequence, number, id, document FROM jobs WHERE sequence > ? ORDER BY sequence LIMIT ?";
        let read_row = |row: &rusqlite::Row| {
            let id = JobId(row.get(2)?);
            Ok(ChangedDocument { sequence: row.get(0)?, number: row.get(1)?, id, bytes: row.get(3)? })
        };
        self.connection.prepare_cached(sql)?.query_and_then([sequence, limit as i64], read_row)?.collect()
    }

    /// Looks at the next documents after the number `after`, for those from which a provenance can be withdrawn.
    pub fn find_withdrawn(&self, origin: &str, provenance: &Provenance, after: i64) -> Result<WithdrawalStep> {
        let sql = "SELECT number, id, document FROM jobs WHERE number > ? ORDER BY number LIMIT ?";
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query([after, WITHDRAW_BATCH_SIZE])?;
        // An affected document has both of these names among its bytes, so most documents need not be decoded.
        let names = [origin, provenance.as_deref().unwrap_or_default()].map(memchr::memmem::Finder::new);
        let mut step = WithdrawalStep::default();
        let mut candidates = Vec::new();
        while let Some(row) = rows.next()? {
            step.last_number = Some(row.get(0)?);
            let bytes: Vec<u8> = row.get(2)?;
            if names.iter().all(|name| name.find(&bytes).is_some()) {
                candidates.push((JobId(row.get(1)?), bytes));
            }
        }
        drop(rows);
        for (id, bytes) in candidates {
            let Some(mut document) = decode_or_report(&self.connection, id, &bytes)? else { continue };
            let is_work = !document.is_manager();
            if document.origin == origin && document.withdraw(provenance) {
                step.ids.push(id);
                step.job_count += u64::from(is_work);
            }
        }
        Ok(step)
    }

    pub(super) fn export_jobs(&self, after: Option<&str>) -> Result<ExportPage> {
        let after_id = after.and_then(JobId::from_hex).unwrap_or_default();
        let mut statement =
            self.connection.prepare("SELECT id, document FROM jobs WHERE id > ? ORDER BY id LIMIT ?")?;
        let mut rows = statement.query(params![after_id.0, EXPORT_BATCH_SIZE as i64])?;
        let mut page = ExportPage::default();
        while let Some(row) = rows.next()? {
            page.add_document(JobId(row.get(0)?), &row.get::<_, Vec<u8>>(1)?);
        }
        Ok(page)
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

/// Merges facts into their jobs' documents, and writes each document that has changed.
pub fn merge(transaction: &Transaction, origin: &str, provenance: &Provenance, jobs: Vec<JobFacts>) -> Result<Receipt> {
    let mut incoming = sort_by_task(origin, jobs);
    let mut select_document = transaction.prepare_cached(SELECT_DOCUMENT)?;
    let mut sequence = last_sequence(transaction)?;
    let mut receipt = Receipt::default();
    for records_of_job in incoming.chunk_by_mut(|record, next| record.id == next.id) {
        let id = records_of_job[0].id;
        let stored: Option<Vec<u8>> = select_document.query_row([id.0], |row| row.get(0)).optional()?;
        let mut document = decode_or_empty(transaction, id, stored.as_deref())?;
        let was_empty = document.layers.entries().is_empty();
        for facts in records_of_job.iter_mut().filter_map(|record| record.facts.take()) {
            document.add(origin, provenance, facts);
        }
        let merged = document.to_bytes();
        if stored.as_ref() != Some(&merged) {
            sequence += 1;
            save_document(transaction, sequence, id, stored.is_some(), &merged)?;
            receipt += Receipt::of(was_empty, &document);
        }
    }
    Ok(receipt)
}

/// Returns the sequence number of the last change, or 0 if there are no documents.
pub fn last_sequence(connection: &Connection) -> Result<i64> {
    Ok(connection.prepare_cached("SELECT coalesce(max(sequence), 0) FROM jobs")?.query_row([], |row| row.get(0))?)
}

fn read_bytes(connection: &Connection, id: JobId) -> Result<Option<Vec<u8>>> {
    Ok(connection.prepare_cached(SELECT_DOCUMENT)?.query_row([id.0], |row| row.get(0)).optional()?)
}

/// Decodes a document. A damaged document is reported, with its bytes, and gives `None`.
fn decode_or_report(connection: &Connection, id: JobId, bytes: &[u8]) -> Result<Option<Document>> {
    match Document::from_bytes(bytes) {
        Ok(document) => Ok(Some(document)),
        Err(problem) => {
            report_damage(connection, &Damage::new(damage::job(id), problem, Some(bytes)))?;
            Ok(None)
        }
    }
}

/// Like [`decode_or_report`], but an absent or damaged document gives an empty document.
fn decode_or_empty(connection: &Connection, id: JobId, stored: Option<&[u8]>) -> Result<Document> {
    let Some(bytes) = stored else { return Ok(Document::default()) };
    Ok(decode_or_report(connection, id, bytes)?.unwrap_or_default())
}

fn save_document(transaction: &Transaction, sequence: i64, id: JobId, exists: bool, bytes: &[u8]) -> Result<()> {
    // With OR FAIL, SQLite does not copy each page in order to undo the single statement. An error undoes the whole
    // transaction anyway.
    let sql = if exists {
        "UPDATE OR FAIL jobs SET sequence = ?1, document = ?3 WHERE id = ?2"
    } else {
        "INSERT OR FAIL INTO jobs VALUES (?1, ?2, ?1, ?3)"
    };
    transaction.prepare_cached(sql)?.execute(params![sequence, id.0, bytes])?;
    Ok(())
}
