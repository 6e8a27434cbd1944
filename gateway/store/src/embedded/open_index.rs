//! The tantivy index with its reader and writer, and how far it has followed the database.

use std::path::Path;

use tantivy::{Index, IndexReader, IndexSettings, IndexWriter, ReloadPolicy, SegmentMeta};

use super::index;
use super::index_directory::IndexDirectory;
use super::merge_policy::PatientMergePolicy;
use crate::error::{Result, StoreError};

const WRITER_MEMORY_BYTES: usize = 128 << 20;

/// Which of the database's versions the index has: those with a sequence number above `after` and at most `through`.
///
/// `through` follows the new changes. A rebuild starts with both at the last change, and lowers `after` to 0, so the
/// newest jobs come back first and new changes are searchable meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub after: i64,
    pub through: i64,
}

impl Coverage {
    fn parse(text: &str) -> Option<Coverage> {
        let (after, through) = text.trim().split_once(' ')?;
        Some(Coverage { after: after.parse().ok()?, through: through.parse().ok()? })
    }
}

pub struct OpenIndex {
    pub index: Index,
    pub reader: IndexReader,
    /// Created on first use, because a command that only runs a query needs no writer.
    writer: Option<IndexWriter>,
    /// The versions that have been given to the writer.
    pub added: Coverage,
    pub committed: Coverage,
    /// Whether the index may have rows of versions outside `committed`. That happens if a commit fails, in this
    /// process or an earlier one, and a merge then saves a part of that commit.
    pub may_have_extra_rows: bool,
}

impl OpenIndex {
    fn new(index: Index, committed: Coverage) -> Result<Self> {
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        Ok(OpenIndex { index, reader, writer: None, added: committed, committed, may_have_extra_rows: false })
    }

    /// Creates an empty index in `folder`, replacing the folder's content, or in memory if `folder` is `None`.
    pub fn create_empty(folder: Option<&Path>, last_sequence: i64) -> Result<Self> {
        let nothing = Coverage { after: last_sequence, through: last_sequence };
        let Some(folder) = folder else { return OpenIndex::new(Index::create_in_ram(index::schema()), nothing) };
        if folder.exists() {
            std::fs::remove_dir_all(folder)?;
        }
        std::fs::create_dir(folder)?;
        let index = Index::create(IndexDirectory::open(folder)?, index::schema(), IndexSettings::default())?;
        OpenIndex::new(index, nothing)
    }

    /// Opens the index in `folder`. Fails if its last commit has another fingerprint, or is ahead of the database.
    pub fn open(folder: &Path, fingerprint: &str, last_sequence: i64) -> Result<Self> {
        let index = Index::open(IndexDirectory::open(folder)?)?;
        let committed = match index.load_metas()?.payload {
            Some(payload) => payload.strip_prefix(fingerprint).and_then(Coverage::parse),
            None => Some(Coverage { after: last_sequence, through: last_sequence }),
        };
        match committed {
            Some(committed) if committed.through <= last_sequence && index.schema() == index::schema() => {
                Ok(OpenIndex { may_have_extra_rows: true, ..OpenIndex::new(index, committed)? })
            }
            _ => Err(StoreError::Refused("it is of another version, or of another database".into())),
        }
    }

    pub fn has_uncommitted(&self) -> bool {
        self.added != self.committed
    }

    /// Commits the added rows with the fingerprint and their coverage, and reloads the reader.
    pub fn commit(&mut self, fingerprint: &str) -> Result<()> {
        let payload = format!("{fingerprint} {} {}", self.added.after, self.added.through);
        let mut commit = self.writer()?.prepare_commit()?;
        commit.set_payload(&payload);
        commit.commit()?;
        // If the reload fails, the changes count as uncommitted. They are then indexed again, which makes them visible.
        self.reader.reload()?;
        self.committed = self.added;
        Ok(())
    }

    /// Goes back to the last commit after a failure.
    pub fn discard_uncommitted(&mut self) {
        self.close_writer();
        self.added = self.committed;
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
        writer.set_merge_policy(Box::new(PatientMergePolicy::new()));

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
