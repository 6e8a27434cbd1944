//! Divides a query between summaries and a scan, and adds up the two.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use gridscope_runtime::clock;

use super::block::{Block, HourChecksums, finished_in};
use super::filters::SummaryFilter;
use super::header::{self, Header};
use super::loaded::LoadedRows;
use super::storage::{header_key, summary_key};
use super::totals::{Read, Totals};
use super::{Source, Summaries};
use crate::error::{Result, blocking};
use crate::query::Filter;

/// The number of summaries that one query has in memory at a time.
const READ_BATCH_SIZE: usize = 32;
/// A cluster accepts about a thousand clauses in one query.
const MAX_SCANNED_RANGES: usize = 400;

/// What a query does with a block that has summaries.
pub enum Decision {
    /// No row of the block counts.
    Skip,
    Read(Read),
    /// No summary of the block serves the query, so its children are tried.
    Split,
}

/// An aggregation or a usage request.
#[async_trait]
pub trait Query: Sync {
    fn filter(&self) -> &SummaryFilter;

    /// `has_large_children` says that each of the block's children with rows has enough rows for summaries.
    fn decide(&self, header: &Header, has_large_children: bool) -> Decision;

    fn empty_totals(&self) -> Totals;

    /// Runs the query on the rows that also match `rows`, and adds the result to `totals`.
    async fn scan(&self, source: &dyn Source, rows: Filter, totals: Totals) -> Result<Totals>;

    /// The same for rows in memory.
    fn scan_loaded(&self, loaded: &LoadedRows, rows: Filter, totals: &mut Totals) -> Result<()>;
}

/// The summary that a query reads for one block.
struct PlannedRead {
    block: Block,
    key: String,
    read: Read,
}

#[derive(Default)]
struct Plan {
    reads: Vec<PlannedRead>,
    scanned: Vec<Block>,
}

impl Summaries {
    /// Returns the result of a query on the unfinished rows, and on the rows of `blocks`.
    pub(super) async fn run(
        &self,
        source: &dyn Source,
        checksums: &HourChecksums,
        blocks: Vec<Block>,
        query: &dyn Query,
    ) -> Result<Totals> {
        let (totals, scanned) = self.read_summaries(source, checksums, blocks, query).await?;
        scan_remainder(source, checksums, query, totals, scanned).await
    }

    /// Adds up the summaries that serve a query. Returns the totals, and the blocks that are left to be scanned.
    pub(super) async fn read_summaries(
        &self,
        source: &dyn Source,
        checksums: &HourChecksums,
        blocks: Vec<Block>,
        query: &dyn Query,
    ) -> Result<(Totals, Vec<Block>)> {
        let Plan { mut reads, mut scanned } = self.plan(source, checksums, blocks, query).await?;
        let mut totals = query.empty_totals();
        while !reads.is_empty() {
            let batch = reads.split_off(reads.len().saturating_sub(READ_BATCH_SIZE));
            let keys = Vec::from_iter(batch.iter().map(|planned| planned.key.clone()));
            let mut loaded = Vec::new();
            for (planned, cells) in batch.into_iter().zip(self.cells.load(source, &keys).await?) {
                match cells {
                    Some(cells) => loaded.push((cells, planned.read)),
                    // The summary is damaged, or an update has just deleted it.
                    None => scanned.push(planned.block),
                }
            }
            self.read_count.fetch_add(loaded.len() as u64, Relaxed);
            totals = blocking(move || {
                loaded.iter().try_for_each(|(cells, read)| totals.add_cells(cells, read))?;
                Ok(totals)
            })
            .await?;
        }
        Ok((totals, scanned))
    }

    /// Descends the tree from `blocks`, with one read of headers for each level.
    async fn plan(
        &self,
        source: &dyn Source,
        checksums: &HourChecksums,
        mut blocks: Vec<Block>,
        query: &dyn Query,
    ) -> Result<Plan> {
        let now = clock::now();
        let row_count = |block: Block| checksums.of(block.hours()).rows;
        let mut plan = Plan::default();
        while !blocks.is_empty() {
            blocks.retain(|block| row_count(*block) > 0 && header::may_match(*block, &query.filter().summarised));
            plan.scanned.extend(blocks.extract_if(.., |block| !self.is_large(*block, checksums, now)));
            let mut to_split = Vec::from_iter(blocks.extract_if(.., |block| block.seconds().end > now));

            let keys = Vec::from_iter(blocks.iter().map(|block| header_key(*block, checksums.of(block.hours()))));
            let headers = self.headers.load(source, &keys).await?;
            for ((block, key), header) in blocks.into_iter().zip(keys).zip(headers) {
                let is_small = |child: Block| row_count(child) > 0 && !self.is_large(child, checksums, now);
                let has_large_children = block.level > 0 && !block.children().into_iter().any(is_small);
                match header.map_or(Decision::Split, |header| query.decide(&header, has_large_children)) {
                    Decision::Skip => {}
                    Decision::Read(read) => {
                        plan.reads.push(PlannedRead { block, key: summary_key(&key, read.definition), read });
                    }
                    Decision::Split => to_split.push(block),
                }
            }
            plan.scanned.extend(to_split.iter().filter(|block| block.level == 0));
            blocks = to_split.into_iter().flat_map(Block::children).collect();
        }
        Ok(plan)
    }
}

/// Adds the rows of `blocks`, and the rows that no summary has, to the totals from the summaries.
pub(super) async fn scan_remainder(
    source: &dyn Source,
    checksums: &HourChecksums,
    query: &dyn Query,
    totals: Totals,
    blocks: Vec<Block>,
) -> Result<Totals> {
    let ranges = join_neighbours(blocks, checksums);
    if ranges.len() > MAX_SCANNED_RANGES {
        return query.scan(source, Filter::EVERYTHING, query.empty_totals()).await;
    }
    let remaining = ranges.iter().map(finished_in).chain([query.filter().always_scanned.clone()]);
    query.scan(source, Filter::Any(remaining.collect()), totals).await
}

/// Returns the hours of the blocks, in as few ranges as possible without adding any row.
fn join_neighbours(mut blocks: Vec<Block>, checksums: &HourChecksums) -> Vec<Range<i64>> {
    blocks.sort_by_key(|block| block.hours().start);
    let mut ranges: Vec<Range<i64>> = Vec::new();
    for hours in blocks.into_iter().map(Block::hours) {
        match ranges.last_mut() {
            Some(last) if checksums.of(last.end..hours.start).rows == 0 => last.end = hours.end,
            _ => ranges.push(hours),
        }
    }
    ranges
}
