//! The bytes of job documents: the table `jobs`, read together with its recent changes.
//!
//! A change is the whole new document, compressed by zstd with the document in `jobs` as its dictionary. An update of a
//! running job then takes about a tenth of the document. A change's position is its sequence number, and the change
//! counts only while that is above the sequence number in `jobs`.
//!
//! In `jobs`, a large document is compressed by itself. No document starts with the same bytes as a zstd frame.

use std::borrow::Cow;

use gridscope_schema::document::JobId;
use rusqlite::{Connection, params};
use zstd::zstd_safe::{CCtx, DCtx, compress_bound, get_frame_content_size};

use super::job_ids::JobIds;
use super::recent::{Location, RecentChanges};
use crate::error::Result;

const ZSTD_LEVEL: i32 = 1;
/// A smaller document would shrink too little to be worth the time.
const MIN_COMPRESSED_BYTES: usize = 1500;
/// A change that claims a larger size is damaged. No value in SQLite can be larger.
const MAX_DOCUMENT_BYTES: u64 = 1 << 30;

const UPDATE: &str = "UPDATE OR FAIL jobs SET sequence = ?2, document = ?3 WHERE number = ?1";
const LAST_SEQUENCE: &str = "
    SELECT max(coalesce((SELECT max(sequence) FROM jobs WHERE sequence <= ?1), 0),
        coalesce((SELECT max(position) FROM jobs_changes_0 WHERE position <= ?1), 0),
        coalesce((SELECT max(position) FROM jobs_changes_1 WHERE position <= ?1), 0))";
/// Every version with a sequence number in a range, in ascending order.
const SELECT_VERSIONS: &str = "
    SELECT sequence, number, id, document, NULL FROM jobs WHERE sequence > ?1 AND sequence <= ?2
    UNION ALL SELECT position, number, id, document, value FROM jobs_changes_0 CROSS JOIN jobs ON number = key
        WHERE position > ?1 AND position <= ?2 AND position > sequence
    UNION ALL SELECT position, number, id, document, value FROM jobs_changes_1 CROSS JOIN jobs ON number = key
        WHERE position > ?1 AND position <= ?2 AND position > sequence
    ORDER BY 1";

/// One version of a document.
pub struct Version {
    pub sequence: i64,
    /// The sequence number of the document's first version.
    pub number: i64,
    pub id: JobId,
    pub bytes: Vec<u8>,
}

/// A document's current version, and what a write of its next version needs.
pub struct StoredDocument {
    pub current: Version,
    /// The bytes in `jobs`, if they are those of an earlier version.
    base: Option<Vec<u8>>,
    has_recent_change: bool,
}

/// Where the next version of a document goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// Among the recent changes, as more versions are likely to follow.
    Appended,
    /// Into `jobs`, unless the document has a recent change.
    InPlace,
}

pub struct Documents {
    pub ids: JobIds,
    pub changes: RecentChanges<i64>,
    compressor: CCtx<'static>,
    decompressor: DCtx<'static>,
}

/// Returns the sequence number of the last change, or 0 if there are no documents.
pub fn last_sequence(connection: &Connection) -> Result<i64> {
    last_sequence_through(connection, i64::MAX)
}

pub fn last_sequence_through(connection: &Connection, through: i64) -> Result<i64> {
    Ok(connection.prepare_cached(LAST_SEQUENCE)?.query_row([through], |row| row.get(0))?)
}

impl Documents {
    pub fn new() -> Documents {
        Documents {
            ids: JobIds::default(),
            changes: RecentChanges::new("jobs"),
            compressor: CCtx::create(),
            decompressor: DCtx::create(),
        }
    }

    fn compress(&mut self, bytes: &[u8], dictionary: &[u8]) -> Vec<u8> {
        let mut frame = Vec::with_capacity(compress_bound(bytes.len()));
        self.compressor
            .compress_using_dict(&mut frame, bytes, dictionary, ZSTD_LEVEL)
            .expect("the buffer is large enough");
        frame
    }

    /// Returns the content of a zstd frame. Anything else is returned as it is: a small document, or a damaged frame,
    /// which is no valid document.
    fn expand(&mut self, stored: Vec<u8>, dictionary: &[u8]) -> Vec<u8> {
        let Ok(Some(size @ ..=MAX_DOCUMENT_BYTES)) = get_frame_content_size(&stored) else { return stored };
        let mut bytes = Vec::with_capacity(size as usize);
        if self.decompressor.decompress_using_dict(&mut bytes, &stored, dictionary).is_ok() { bytes } else { stored }
    }

    /// Returns the bytes that `jobs` holds for a document.
    fn stored_form<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if bytes.len() < MIN_COMPRESSED_BYTES { bytes.into() } else { self.compress(bytes, &[]).into() }
    }

    /// Reads a row that starts with a sequence number, and the number, the id and the document from `jobs`.
    fn read_version(&mut self, row: &rusqlite::Row) -> rusqlite::Result<Version> {
        let bytes = self.expand(row.get(3)?, &[]);
        Ok(Version { sequence: row.get(0)?, number: row.get(1)?, id: JobId(row.get(2)?), bytes })
    }

    pub fn get(&mut self, connection: &Connection, id: JobId) -> Result<Option<StoredDocument>> {
        self.ids.find(connection, id)?.map(|number| self.get_by_number(connection, number)).transpose()
    }

    pub fn get_by_number(&mut self, connection: &Connection, number: i64) -> Result<StoredDocument> {
        let mut statement =
            connection.prepare_cached("SELECT sequence, number, id, document FROM jobs WHERE number = ?")?;
        let in_table = statement.query_row([number], |row| self.read_version(row))?;
        self.with_latest_change(connection, in_table)
    }

    fn with_latest_change(&mut self, connection: &Connection, in_table: Version) -> Result<StoredDocument> {
        let location = self.changes.find(connection, &in_table.number)?;
        let Some(later) = location.filter(|location| location.position > in_table.sequence) else {
            return Ok(StoredDocument { current: in_table, base: None, has_recent_change: location.is_some() });
        };
        let change = self.changes.value_at(connection, later)?.unwrap_or_default();
        let current = Version { sequence: later.position, bytes: self.expand(change, &in_table.bytes), ..in_table };
        Ok(StoredDocument { current, base: Some(in_table.bytes), has_recent_change: true })
    }

    /// Returns the current versions of the first `limit` documents after the number `after`.
    pub fn list(&mut self, connection: &Connection, after: i64, limit: usize) -> Result<Vec<Version>> {
        let sql = "SELECT sequence, number, id, document FROM jobs WHERE number > ? ORDER BY number LIMIT ?";
        let mut statement = connection.prepare_cached(sql)?;
        let mut rows = statement.query([after, limit as i64])?;
        let mut versions = Vec::new();
        while let Some(row) = rows.next()? {
            let in_table = self.read_version(row)?;
            versions.push(self.with_latest_change(connection, in_table)?.current);
        }
        Ok(versions)
    }

    /// Returns the first `limit` versions whose sequence numbers are above `after` and at most `through`, in order.
    pub fn versions(
        &mut self,
        connection: &Connection,
        after: i64,
        through: i64,
        limit: usize,
    ) -> Result<Vec<Version>> {
        let mut statement = connection.prepare_cached(SELECT_VERSIONS)?;
        let mut rows = statement.query([after, through])?;
        let mut versions = Vec::new();
        while versions.len() < limit
            && let Some(row) = rows.next()?
        {
            let mut version = self.read_version(row)?;
            if let Some(change) = row.get(4)? {
                version.bytes = self.expand(change, &version.bytes);
            }
            versions.push(version);
        }
        Ok(versions)
    }

    /// Whether a version, which [`Documents::versions`] has returned in this transaction, is its document's latest.
    pub fn is_latest(&mut self, connection: &Connection, version: &Version) -> Result<bool> {
        Ok(self.changes.find(connection, &version.number)?.is_none_or(|latest| latest.position <= version.sequence))
    }

    pub fn insert(&mut self, connection: &Connection, sequence: i64, id: JobId, bytes: &[u8]) -> Result<()> {
        let sql = "INSERT OR FAIL INTO jobs VALUES (?1, ?2, ?1, ?3)";
        connection.prepare_cached(sql)?.execute(params![sequence, id.0, self.stored_form(bytes)])?;
        self.ids.add(id, sequence);
        Ok(())
    }

    pub fn update(
        &mut self,
        connection: &Connection,
        stored: &StoredDocument,
        sequence: i64,
        bytes: &[u8],
        placement: Placement,
    ) -> Result<()> {
        let number = stored.current.number;
        if placement == Placement::InPlace && !stored.has_recent_change {
            connection.prepare_cached(UPDATE)?.execute(params![number, sequence, self.stored_form(bytes)])?;
            return Ok(());
        }
        let base = stored.base.as_ref().unwrap_or(&stored.current.bytes);
        let change = self.compress(bytes, base);
        self.changes.append(connection, Some(sequence), number, Some(&change))
    }

    /// Folds in the next settled documents. Returns the number of the last, or `None` once the turn has ended.
    pub fn fold(&mut self, connection: &Connection, after: Option<i64>, limit: usize) -> Result<Option<i64>> {
        let settled: Vec<(i64, Location)> = self.changes.settled(connection, after, limit)?;
        if settled.is_empty() {
            self.changes.end_turn(connection)?;
        }
        for (number, _) in &settled {
            let Version { sequence, bytes, .. } = self.get_by_number(connection, *number)?.current;
            connection.prepare_cached(UPDATE)?.execute(params![number, sequence, self.stored_form(&bytes)])?;
        }
        Ok(settled.last().map(|(number, _)| *number))
    }
}
