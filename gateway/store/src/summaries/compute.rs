//! Computes the summaries of one block, each as a query on the block's children.

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Scalar;
use gridscope_schema::time::{HOUR, Watermarks, start_of_hour};

use super::block::{Block, HourChecksums, finished_in};
use super::cells::Cells;
use super::counts::CountQuery;
use super::definition::{self, Amounts, BOUNDS, Definition};
use super::header::Header;
use super::loaded::LoadedRows;
use super::plan::{Query, scan_remainder};
use super::storage::{encode, summary_key};
use super::totals::Group;
use super::usage::{self, UsageQuery};
use super::{Source, Summaries};
use crate::error::{Result, StoreError, blocking};
use crate::query::{Aggregation, Filter, UsageRequest};

/// The most cells in one summary.
const MAX_CELLS: u64 = 250_000;
/// A summary with more than this many cells is kept only if it has at most half as many cells as its block has rows.
const FEW_CELLS: u64 = 1000;
/// The highest level with the large summaries. Its blocks have 64 hours. A longer block would save little reading.
const MAX_LEVEL_OF_LARGE: u32 = 2;
/// The longest time on machines that one block keeps by hour.
const MAX_HOURLY_SECONDS: i64 = 400 * 24 * HOUR;
/// The most rows that are fetched into memory for one block.
const MAX_LOADED_ROWS: u64 = 100_000;

pub struct BlockComputation<'a> {
    summaries: &'a Summaries,
    source: &'a dyn Source,
    checksums: &'a HourChecksums,
    block: Block,
    /// The rows that no child's summary has, if the source prefers to hand them over.
    loaded: Option<LoadedRows>,
}

impl<'a> BlockComputation<'a> {
    pub async fn start(
        summaries: &'a Summaries,
        source: &'a dyn Source,
        checksums: &'a HourChecksums,
        block: Block,
    ) -> Result<Self> {
        let now = clock::now();
        let mut unsummarised = block.children();
        unsummarised.retain(|child| !summaries.is_large(*child, checksums, now));
        unsummarised.extend((block.level == 0).then_some(block));
        let hours = Vec::from_iter(unsummarised.into_iter().map(Block::hours));
        let loaded = match hours.iter().map(|hours| checksums.of(hours.clone()).rows).sum() {
            1..=MAX_LOADED_ROWS => source.fetch_rows(&hours).await?.map(|rows| LoadedRows { hours, rows }),
            _ => None,
        };
        Ok(BlockComputation { summaries, source, checksums, block, loaded })
    }

    /// Returns the keys and the values of the block's summaries, and then of its header.
    pub async fn values(&self, header_key: &str) -> Result<Vec<(String, Option<Vec<u8>>)>> {
        let mut header: Option<Header> = None;
        let mut values = Vec::new();
        for definition in definition::ALL.iter() {
            let cells = match self.cells(definition, header.as_ref()).await {
                Err(error) if error == StoreError::too_many_groups() => None,
                other => other?,
            };
            let Some(cells) = cells else { continue };
            if definition.name == BOUNDS {
                header = Some(Header::new(&cells));
            }
            if let Some(header) = &mut header {
                header.summaries.push(definition.name.into());
                values.push((summary_key(header_key, definition), Some(blocking(move || Ok(encode(&cells))).await?)));
            }
        }
        let header = header.ok_or_else(|| StoreError::Unavailable(format!("the block {header_key} has no bounds")))?;
        values.push((header_key.into(), Some(encode(&header))));
        Ok(values)
    }

    /// Computes one summary. Returns `None` if the block gets no such summary.
    async fn cells(&self, definition: &Definition, header: Option<&Header>) -> Result<Option<Cells>> {
        if definition.is_large && self.block.level > MAX_LEVEL_OF_LARGE {
            return Ok(None);
        }
        let max_cells = (self.checksums.of(self.block.hours()).rows / 2).clamp(FEW_CELLS, MAX_CELLS) as usize;
        let filter = finished_in(&self.block.hours());
        let mut request = UsageRequest {
            filter: filter.clone(),
            range: i64::MIN..i64::MAX,
            boundaries: Vec::new(),
            group_by: definition.keys.into(),
            watermarks: Watermarks::new(),
        };
        let mut key_count = definition.keys.len();
        let (groups, amount_count) = match &definition.amounts {
            Amounts::Metrics(metrics) => {
                let request = Aggregation::new(filter, definition.keys, metrics);
                (self.groups(&CountQuery::new(&request, max_cells)).await?, 1 + metrics.len())
            }
            Amounts::Usage => {
                let mut groups = self.groups(&UsageQuery::new(&request, max_cells)).await?;
                groups.iter_mut().for_each(|group| drop(group.key.remove(0)));
                (groups, usage::AMOUNT_COUNT)
            }
            Amounts::HourlyUsage => {
                let time = header.and_then(Header::time_on_machines);
                let Some(time) = time.filter(|time| time.end.saturating_sub(time.start) <= MAX_HOURLY_SECONDS) else {
                    return Ok(None);
                };
                let first_hour = start_of_hour(time.start);
                request.boundaries = (first_hour + HOUR..time.end).step_by(HOUR as usize).collect();
                let mut groups = self.groups(&UsageQuery::new(&request, max_cells)).await?;
                groups.iter_mut().for_each(|group| move_hour_to_end(group, first_hour));
                key_count += 1;
                (groups, usage::AMOUNT_COUNT)
            }
        };
        blocking(move || Ok(Cells::new(&groups, key_count, amount_count))).await
    }

    async fn groups(&self, query: &dyn Query) -> Result<Vec<Group>> {
        let BlockComputation { summaries, source, checksums, block, .. } = *self;
        let (mut totals, mut scanned) = match block.level {
            0 => (query.empty_totals(), vec![block]),
            _ => summaries.read_summaries(source, checksums, block.children(), query).await?,
        };
        if let Some(loaded) =
            self.loaded.as_ref().filter(|loaded| scanned.iter().all(|part| loaded.covers(&part.hours())))
        {
            let rows = Filter::Any(scanned.drain(..).map(|part| finished_in(&part.hours())).collect());
            query.scan_loaded(loaded, rows, &mut totals)?;
        }
        if !scanned.is_empty() {
            totals = scan_remainder(source, checksums, query, totals, scanned).await?;
        }
        blocking(move || Ok(totals.into_groups())).await
    }
}

/// Replaces the interval at the start of a group's key with the interval's hour, at the end of the key.
fn move_hour_to_end(group: &mut Group, first_hour: UnixSeconds) {
    let interval = group.key.remove(0).and_then(|interval| interval.number());
    group.key.push(interval.map(|interval| Scalar::Number(first_hour + interval * HOUR)));
}
