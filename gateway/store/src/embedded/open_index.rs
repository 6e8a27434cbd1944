//! The index's files, with their reader and writer, and how far they follow the database.

use std::path::PathBuf;

use tantivy::merge_policy::LogMergePolicy;
use tantivy::{Index, IndexReader, IndexWriter, ReloadPolicy, SegmentMeta};

use super::index;
use crate::{Result, StoreError};

const WRITER_BYTES: usize = 128 << 20;
/// Larger segments are not merged further, so that each covers a limited time and most filters can pass it over.
const LARGEST_TO_MERGE: usize = 150_000;

pub struct OpenIndex {
    pub index: Index,
    pub reader: IndexReader,
    /// Made when first needed, as a command that only asks a question needs none.
    pub writer: Option<IndexWriter>,
    /// The sequence numbers up to which documents are added, and committed.
    pub added: i64,
    pub committed: i64,
    /// A commit may have failed, here or in an earlier process, and a merge may yet have saved a part of it.
    pub is_in_doubt: bool,
}

impl OpenIndex {
    fn new(index: Index, committed: i64) -> Result<Self> {
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        Ok(OpenIndex { index, reader, writer: None, added: committed, committed, is_in_doubt: false })
    }

    pub fn empty(folder: Option<&PathBuf>) -> Result<Self> {
        let Some(folder) = folder else { return OpenIndex::new(Index::create_in_ram(index::schema()), 0) };
        if folder.exists() {
            std::fs::remove_dir_all(folder)?;
        }
        std::fs::create_dir(folder)?;
        OpenIndex::new(Index::create_in_dir(folder, index::schema())?, 0)
    }

    /// Each commit records the versions, the database and the sequence number that the index stands for.
    pub fn existing(folder: &PathBuf, stamp: &str, last: i64) -> Result<Self> {
        let index = Index::open_in_dir(folder)?;
        let committed = match index.load_metas()?.payload {
            Some(payload) => payload.strip_prefix(stamp).and_then(|sequence| sequence.trim().parse().ok()),
            None => Some(0),
        };
        match committed.filter(|committed| *committed <= last && index.schema() == index::schema()) {
            Some(committed) => Ok(OpenIndex { is_in_doubt: true, ..OpenIndex::new(index, committed)? }),
            None => Err(StoreError::Refused("it is of another version, or of another database".into())),
        }
    }

    pub fn writer(&mut self) -> Result<&mut IndexWriter> {
        let start = || {
            let writer = self.index.writer_with_num_threads(1, WRITER_BYTES)?;
            let mut policy = LogMergePolicy::default();
            policy.set_max_docs_before_merge(LARGEST_TO_MERGE);
            writer.set_merge_policy(Box::new(policy));
            // A new writer would give its first change the stamp of the last commit. A merge then takes a segment with
            // that stamp to have had the change, and keeps the rows that it deletes. Each empty run uses up a stamp.
            let saved = self.index.load_metas()?;
            let used = saved.segments.iter().filter_map(SegmentMeta::delete_opstamp).fold(saved.opstamp, u64::max);
            while writer.run([])? < used {}
            // A commit that was cut off leaves files whose names the same changes would need again.
            writer.garbage_collect_files().wait().map(|_| writer)
        };
        let writer = self.writer.take().map_or_else(start, Ok)?;
        Ok(self.writer.insert(writer))
    }
}
