//! The tantivy query that selects the old rows of changed documents for deletion.
//!
//! Deleting by term looks up each document in each segment, which takes most of a core at a thousand changes a second.
//! This query reads one column, and only in the segments whose range of document numbers includes a changed document.

use std::sync::Arc;

use foldhash::HashSet;
use tantivy::query::{ConstScorer, EnableScoring, Explanation, Query, Scorer, Weight};
use tantivy::{DocId, DocSet, Score, SegmentReader, TERMINATED, TantivyError};

use super::index;
use super::row_set::BLOCK_ROWS;

/// Matches the rows of the documents with the given numbers.
#[derive(Clone, Debug)]
pub struct RowsOfDocuments {
    document_numbers: Arc<HashSet<u64>>,
}

impl RowsOfDocuments {
    pub fn new(document_numbers: HashSet<u64>) -> Self {
        RowsOfDocuments { document_numbers: document_numbers.into() }
    }

    /// Returns the matching rows of one segment, in ascending order.
    fn rows_in(&self, segment: &SegmentReader) -> tantivy::Result<Vec<DocId>> {
        let column = segment.fast_fields().u64(index::DOCUMENT_NUMBER)?;
        let bounds = column.min_value()..=column.max_value();
        let mut rows = Vec::new();
        if !self.document_numbers.iter().any(|number| bounds.contains(number)) {
            return Ok(rows);
        }
        let mut buffer = [0; BLOCK_ROWS];
        for first_row in (0..segment.max_doc()).step_by(BLOCK_ROWS) {
            // Every row has exactly one number, so a value's position in the column is its row.
            let numbers = &mut buffer[..BLOCK_ROWS.min((segment.max_doc() - first_row) as usize)];
            column.values.get_range(first_row.into(), numbers);
            let matching = (first_row..).zip(&*numbers).filter(|(_, number)| self.document_numbers.contains(number));
            rows.extend(matching.map(|(row, _)| row));
        }
        Ok(rows)
    }
}

impl Query for RowsOfDocuments {
    fn weight(&self, _: EnableScoring) -> tantivy::Result<Box<dyn Weight>> {
        Ok(Box::new(self.clone()))
    }
}

impl Weight for RowsOfDocuments {
    fn scorer(&self, segment: &SegmentReader, boost: Score) -> tantivy::Result<Box<dyn Scorer>> {
        let mut remaining = self.rows_in(segment)?;
        remaining.reverse();
        Ok(Box::new(ConstScorer::new(RowCursor { remaining }, boost)))
    }

    fn explain(&self, _: &SegmentReader, _: DocId) -> tantivy::Result<Explanation> {
        Err(TantivyError::InvalidArgument("this query has no scores".into()))
    }
}

/// A list of rows, in the form in which tantivy iterates over matches.
struct RowCursor {
    /// In descending order, so the current row is the last element.
    remaining: Vec<DocId>,
}

impl DocSet for RowCursor {
    fn advance(&mut self) -> DocId {
        self.remaining.pop();
        self.doc()
    }

    fn doc(&self) -> DocId {
        self.remaining.last().copied().unwrap_or(TERMINATED)
    }

    fn size_hint(&self) -> u32 {
        self.remaining.len() as u32
    }
}
