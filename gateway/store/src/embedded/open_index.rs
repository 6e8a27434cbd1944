//! The tantivy index with its reader and writer, and how far it has followed the database.

use std::path::Path;

use tantivy::merge_policy::LogMergePolicy;
use tantivy::{Index, IndexReader, IndexWriter, ReloadPolicy, SegmentMeta};

use super::index;
use crate::error::{Result, StoreError};

const WRITER_MEMORY_BYTES: usize = 128 << 20;
/// Segments with more rows are not merged. Each segment then covers a limited time, and most filters can skip it.
const MAX_ROWS_TO_MERGE: usize = 150_000;

pub struct OpenIndex {
    pub index: Index,
    pub reader: IndexReader,
    /// Created on first use, because a command that only runs a query needs no writer.
    writer: Option<IndexWriter>,
    /// The sequence number up to which documents have been given to the writer.
    pub added_sequence: i64,
    /// The sequence number up to which documents have been committed.
    pub committed_sequence: i64,
    /// Whether the index may have rows of documents after `committed_sequence`. That happens if a commit fails, in this
    /// process or an earlier one, and a merge then saves a part of that commit.
    pub may_have_extra_rows: bool,
}

impl OpenIndex {
    fn new(index: Index, committed_sequence: i64) -> Result<Self> {
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        Ok(OpenIndex {
            index,
            reader,
            writer: None,
            added_sequence: committed_sequence,
            committed_sequence,
            may_have_extra_rows: false,
        })
    }

    /// Creates an empty index in `folder`, replacing the folder's content, or in memory if `folder` is `None`.
    pub fn create_empty(folder: Option<&Path>) -> Result<Self> {
        let Some(folder) = folder else { return OpenIndex::new(Index::create_in_ram(index::schema()), 0) };
        if folder.exists() {
            std::fs::remove_dir_all(folder)?;
        }
        std::fs::create_dir(folder)?;
        OpenIndex::new(Index::create_in_dir(folder, index::schema())?, 0)
    }

    /// Opens the index in `folder`. Fails if its last commit has another fingerprint, or is ahead of the database.
    pub fn open(folder: &Path, fingerprint: &str, last_sequence: i64) -> Result<Self> {
        let index = Index::open_in_dir(folder)?;
        let committed_sequence = match index.load_metas()?.payload {
            Some(payload) => payload.strip_prefix(fingerprint).and_then(|sequence| sequence.trim().parse().ok()),
            None => Some(0),
        };
        match committed_sequence {
            Some(sequence) if sequence <= last_sequence && index.schema() == index::schema() => {
                Ok(OpenIndex { may_have_extra_rows: true, ..OpenIndex::new(index, sequence)? })
            }
            _ => Err(StoreError::Refused("it is of another version, or of another database".into())),
        }
    }

    pub fn has_uncommitted(&self) -> bool {
        self.added_sequence > self.committed_sequence
    }

    /// Commits the added rows with the fingerprint and their sequence number, and reloads the reader.
    pub fn commit(&mut self, fingerprint: &str) -> Result<()> {
        let payload = format!("{fingerprint} {}", self.added_sequence);
        let mut commit = self.writer()?.prepare_commit()?;
        commit.set_payload(&payload);
        commit.commit()?;
        // If the reload fails, the changes count as uncommitted. They are then indexed again, which makes them visible.
        self.reader.reload()?;
        self.committed_sequence = self.added_sequence;
        Ok(())
    }

    /// Goes back to the last commit after a failure.
    pub fn discard_uncommitted(&mut self) {
        self.close_writer();
        self.added_sequence = self.committed_sequence;
        self.may_have_extra_rows = true;
    }

    /// Returns the writer, and creates it if there is none.
    pub fn writer(&mut self) -> Result<&mut IndexWriter> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => self.create_writer()?,
        };
        Ok(self.writer.insert(writer))
    }

    pub fn close_writer(&mut self) {
        self.writer = None;
    }

    pub fn close_writer_after_merges(&mut self) -> Result<()> {
        if let Some(writer) = self.writer.take() {
            writer.wait_merging_threads()?;
        }
        Ok(())
    }

    fn create_writer(&self) -> Result<IndexWriter> {
        let writer = self.index.writer_with_num_threads(1, WRITER_MEMORY_BYTES)?;
        let mut policy = LogMergePolicy::default();
        policy.set_max_docs_before_merge(MAX_ROWS_TO_MERGE);
        writer.set_merge_policy(Box::new(policy));

        // A new writer would give its first operation the opstamp of the last commit. A merge then assumes that a
        // segment with that opstamp has already seen the operation, and keeps the rows that the operation deletes. Each
        // empty `run` uses up one opstamp.
        let meta = self.index.load_metas()?;
        let last_opstamp = meta.segments.iter().filter_map(SegmentMeta::delete_opstamp).fold(meta.opstamp, u64::max);
        while writer.run([])? < last_opstamp {}

        // An interrupted commit leaves files behind, and repeating its changes would need the same file names.
        writer.garbage_collect_files().wait()?;
        Ok(writer)
    }
}
