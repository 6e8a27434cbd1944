//! Totals by group for one segment, kept so that a question over months reads only the segments that have changed.
//!
//! They are found by the very rows that they were taken over, so neither a filter nor a deletion can make one wrong.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tantivy::index::SegmentId;

use super::columns::Segment;
use super::groups::{Examples, Grouping};
use super::rows::Rows;
use crate::Result;
use crate::query::Dimension;

const CACHED_BYTES: u64 = 96 << 20;
const IDLE: Duration = Duration::from_secs(1800);
/// With more, there are nearly as many groups as rows.
const MAX_DIMENSIONS: usize = 3;
/// One in so many of a segment's rows has to match.
const WORTH_KEEPING: usize = 8;

pub trait Totals: Send + Sync + 'static {
    /// With those of the question.
    fn bytes(&self) -> usize;
}

type Key<Question> = (SegmentId, Vec<Dimension>, Question, Rows);

/// `Question` is all else that the totals depend on.
pub struct Subtotals<Question, T>(moka::sync::Cache<Key<Question>, Arc<(Examples, T)>>);

pub fn are_worth_it(segment: Segment, rows: &Rows, grouping: &Grouping) -> bool {
    grouping.dimensions().len() <= MAX_DIMENSIONS && rows.count() * WORTH_KEEPING >= segment.reader.max_doc() as usize
}

impl<Question: Hash + Eq + Send + Sync + 'static, T: Totals> Subtotals<Question, T> {
    pub fn new() -> Self {
        let weight = |(_, dimensions, _, rows): &Key<Question>, found: &Arc<(Examples, T)>| {
            let steps =
                |it: &Dimension| if let Dimension::Steps(_, starts) = it { size_of_val(&starts[..]) } else { 0 };
            let key = 1024 + rows.bytes() + dimensions.iter().map(steps).sum::<usize>();
            (key + found.0.bytes() + found.1.bytes()).try_into().unwrap_or(u32::MAX)
        };
        Subtotals(moka::sync::Cache::builder().weigher(weight).max_capacity(CACHED_BYTES).time_to_idle(IDLE).build())
    }

    /// Forgets the segments that have been merged away.
    pub fn keep_to(&self, current: &HashSet<SegmentId>) {
        self.0.iter().filter(|(key, _)| !current.contains(&key.0)).for_each(|(key, _)| self.0.invalidate(&*key));
    }

    /// Gives `merge` the totals of these rows, and for each of their groups that has a row, its number in `grouping`.
    /// If they are not known, `add_up` takes them, with a grouping of their own.
    pub fn merge_into(
        &self,
        grouping: &mut Grouping,
        (segment, rows, question): (Segment, &Rows, Question),
        add_up: impl FnOnce(&mut Grouping) -> Result<T>,
        merge: impl FnOnce(&T, &[Option<u32>], usize) -> Result<()>,
    ) -> Result<()> {
        let key = (segment.reader.segment_id(), grouping.dimensions().collect(), question, rows.clone());
        // No search waits for another's totals, as that one may be given up or have a lower limit.
        let found = match self.0.get(&key) {
            Some(found) => found,
            None => {
                let mut own = Grouping::by(grouping.dimensions()).with_examples(segment);
                let totals = add_up(&mut own)?;
                let found = Arc::new((own.into_examples(), totals));
                self.0.insert(key, found.clone());
                found
            }
        };
        let (examples, totals) = &*found;
        let numbers = grouping.numbers_of(segment, examples)?;
        merge(totals, &numbers, grouping.size())
    }
}
