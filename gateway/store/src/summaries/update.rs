//! Computes the missing summaries, deletes the outdated ones, and checks the rest.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Scalar;
use gridscope_schema::time::{HOUR, Watermarks, start_of_hour};

use super::block::{Block, HourChecksums, finished_in};
use super::cells::Cells;
use super::counts::CountQuery;
use super::definition::{self, Amounts, BOUNDS, Definition};
use super::header::Header;
use super::plan::Query;
use super::storage::{encode, header_key, header_key_of, summary_key};
use super::totals::Group;
use super::usage::{self, UsageQuery};
use super::{Source, Summaries};
use crate::error::{Result, StoreError, blocking};
use crate::query::{Aggregation, Filter, UsageRequest};

/// After this time, a step starts no further block. A long pass would keep the files of replaced rows in use.
const STEP_DURATION: Duration = Duration::from_secs(5);
/// The most cells in one summary.
const MAX_CELLS: u64 = 250_000;
/// A summary with more than this many cells is kept only if it has at most half as many cells as its block has rows.
const FEW_CELLS: u64 = 1000;
/// The highest level with usage by hour. Its blocks have 64 hours. A larger block's hours would save no reading.
const MAX_HOURLY_LEVEL: u32 = 2;
/// The longest time on machines that one block keeps by hour.
const MAX_HOURLY_SECONDS: i64 = 400 * 24 * HOUR;

/// How much work to do on the summaries. Every pass deletes the outdated summaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SummaryPass {
    /// Computes nothing. Outdated summaries can hold the names of people whose jobs have been deleted.
    RemoveOutdated,
    /// Computes missing summaries for a few seconds, newest first. Leaves out the blocks that have changed since the
    /// previous step, because an import may still be filling them.
    Step,
    /// Computes all missing summaries.
    Complete,
    /// Computes all summaries again, and replaces the stored ones that differ.
    Check,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SummaryStatus {
    /// The number of blocks that should have summaries.
    pub blocks: u64,
    /// How many of these blocks still lack their summaries.
    pub missing_blocks: u64,
    pub computed_blocks: u64,
    /// The number of blocks whose stored summaries were wrong or damaged. Only a check finds these.
    pub repaired_blocks: u64,
    /// The number of summaries that have been read since the store was opened.
    pub reads: u64,
}

impl Summaries {
    pub async fn update(&self, source: &dyn Source, pass: SummaryPass) -> Result<SummaryStatus> {
        let _guard = self.update_lock.lock().await;
        let started = Instant::now();
        if !source.has_summaries().await? && !self.has_enough_rows(source).await? {
            return Ok(SummaryStatus::default());
        }
        let checksums = source.checksums().await?;
        let mut blocks = Vec::new();
        self.list_blocks(&checksums, checksums.top_blocks(), clock::now(), &mut blocks);
        let keys = Vec::from_iter(blocks.iter().map(|block| header_key(*block, checksums.of(block.hours()))));
        let stored_keys = remove_outdated(source, &keys).await?;
        let previous = match pass {
            SummaryPass::Step => std::mem::replace(&mut *self.previous_checksums.lock(), checksums.clone()),
            _ => checksums.clone(),
        };

        let mut status = SummaryStatus { blocks: blocks.len() as u64, ..SummaryStatus::default() };
        for (block, key) in blocks.into_iter().zip(keys) {
            let is_stored = stored_keys.contains(&key);
            let is_due = match pass {
                SummaryPass::RemoveOutdated => false,
                SummaryPass::Step => {
                    let is_unchanged = previous.of(block.hours()) == checksums.of(block.hours());
                    !is_stored && is_unchanged && started.elapsed() < STEP_DURATION
                }
                SummaryPass::Complete => !is_stored,
                SummaryPass::Check => true,
            };
            if !is_due {
                status.missing_blocks += u64::from(!is_stored);
                continue;
            }
            // Another gateway may have computed the block meanwhile.
            if !is_stored && source.summaries_at(vec![key.clone()]).await?.iter().all(Option::is_some) {
                continue;
            }
            let mut values = self.compute_block(source, &checksums, block, &key).await?;
            status.computed_blocks += 1;
            if is_stored {
                let stored = source.summaries_at(values.iter().map(|(key, _)| key.clone()).collect()).await?;
                if stored.iter().eq(values.iter().map(|(_, bytes)| bytes)) {
                    continue;
                }
                status.repaired_blocks += 1;
            }
            // The header is written last, so that a block with a header has all its summaries.
            let header = values.split_off(values.len() - 1);
            source.write_summaries(values).await?;
            source.write_summaries(header).await?;
            if is_stored {
                self.headers.clear();
                self.cells.clear();
            }
        }
        Ok(SummaryStatus { reads: self.read_count.load(Relaxed), ..status })
    }

    async fn has_enough_rows(&self, source: &dyn Source) -> Result<bool> {
        let all = source.scan_aggregate(1, Aggregation::count(Filter::EVERYTHING)).await?;
        Ok(all.iter().any(|all| all.count >= self.min_block_rows))
    }

    /// Lists the blocks that are over and have enough rows: the newest first, but each block after its children.
    fn list_blocks(&self, checksums: &HourChecksums, roots: Vec<Block>, now: UnixSeconds, list: &mut Vec<Block>) {
        for block in roots.into_iter().rev().filter(|block| checksums.of(block.hours()).rows >= self.min_block_rows) {
            self.list_blocks(checksums, block.children(), now, list);
            if block.seconds().end <= now {
                list.push(block);
            }
        }
    }

    /// Returns the keys and the values of a block's summaries, and then of its header.
    async fn compute_block(
        &self,
        source: &dyn Source,
        checksums: &HourChecksums,
        block: Block,
        key: &str,
    ) -> Result<Vec<(String, Option<Vec<u8>>)>> {
        let mut header: Option<Header> = None;
        let mut values = Vec::new();
        for definition in definition::ALL.iter() {
            let cells = match self.compute_cells(source, checksums, block, definition, header.as_ref()).await {
                Err(error) if error == StoreError::too_many_groups() => None,
                other => other?,
            };
            let Some(cells) = cells else { continue };
            if definition.name == BOUNDS {
                header = Some(Header::new(&cells));
            }
            if let Some(header) = &mut header {
                header.summaries.push(definition.name.into());
                values.push((summary_key(key, definition), Some(blocking(move || Ok(encode(&cells))).await?)));
            }
        }
        let header = header.ok_or_else(|| StoreError::Unavailable(format!("the block {key} has no bounds")))?;
        values.push((key.into(), Some(encode(&header))));
        Ok(values)
    }

    /// Computes one summary, as a query on the block's children. Returns `None` if the block gets no such summary.
    async fn compute_cells(
        &self,
        source: &dyn Source,
        checksums: &HourChecksums,
        block: Block,
        definition: &Definition,
        header: Option<&Header>,
    ) -> Result<Option<Cells>> {
        let max_cells = (checksums.of(block.hours()).rows / 2).clamp(FEW_CELLS, MAX_CELLS) as usize;
        let filter = finished_in(&block.hours());
        let run = async |query: &dyn Query| match block.level {
            0 => query.scan(source, Filter::EVERYTHING).await,
            _ => self.run(source, checksums, block.children(), query).await,
        };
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
                (run(&CountQuery::new(&request, max_cells)).await?, 1 + metrics.len())
            }
            Amounts::Usage => {
                let mut groups = run(&UsageQuery::new(&request, max_cells)).await?;
                groups.iter_mut().for_each(|group| drop(group.key.remove(0)));
                (groups, usage::AMOUNT_COUNT)
            }
            Amounts::HourlyUsage => {
                let time = header.and_then(Header::time_on_machines).filter(|_| block.level <= MAX_HOURLY_LEVEL);
                let Some(time) = time.filter(|time| time.end.saturating_sub(time.start) <= MAX_HOURLY_SECONDS) else {
                    return Ok(None);
                };
                let first_hour = start_of_hour(time.start);
                request.boundaries = (first_hour + HOUR..time.end).step_by(HOUR as usize).collect();
                let mut groups = run(&UsageQuery::new(&request, max_cells)).await?;
                groups.iter_mut().for_each(|group| move_hour_to_end(group, first_hour));
                key_count += 1;
                (groups, usage::AMOUNT_COUNT)
            }
        };
        blocking(move || Ok(Cells::new(&groups, key_count, amount_count))).await
    }
}

/// Replaces the interval at the start of a group's key with the interval's hour, at the end of the key.
fn move_hour_to_end(group: &mut Group, first_hour: UnixSeconds) {
    let interval = group.key.remove(0).and_then(|interval| interval.number());
    group.key.push(interval.map(|interval| Scalar::Number(first_hour + interval * HOUR)));
}

/// Deletes all that is not stored for one of these headers, and returns the remaining keys.
async fn remove_outdated(source: &dyn Source, header_keys: &[String]) -> Result<HashSet<String>> {
    let current: HashSet<&str> = header_keys.iter().map(String::as_str).collect();
    let is_current = |key: &String| current.contains(header_key_of(key));
    let (kept, outdated): (HashSet<String>, _) = source.summary_keys().await?.into_iter().partition(is_current);
    // The headers go first, because a block can get its old checksum back, and must then not seem to be complete.
    let (headers, summaries): (Vec<String>, _) = outdated.into_iter().partition(|key| header_key_of(key) == key);
    for keys in [headers, summaries].into_iter().filter(|keys| !keys.is_empty()) {
        source.write_summaries(keys.into_iter().map(|key| (key, None)).collect()).await?;
    }
    Ok(kept)
}
