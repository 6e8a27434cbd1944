//! Computes the missing summaries, deletes the outdated ones, and checks the rest.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;

use super::block::{Block, HourChecksums};
use super::compute::BlockComputation;
use super::storage::{header_key, header_key_of};
use super::{Source, Summaries};
use crate::error::Result;
use crate::query::{Aggregation, Filter};

/// After this time, a step starts no further block. A long pass would keep the files of replaced rows in use.
const STEP_DURATION: Duration = Duration::from_secs(5);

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
            let mut values = BlockComputation::start(self, source, &checksums, block).await?.values(&key).await?;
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
        Ok(all.counts.iter().any(|rows| *rows >= self.min_block_rows))
    }

    /// Lists the blocks that are over and have enough rows: the newest first, but each block after its children.
    fn list_blocks(&self, checksums: &HourChecksums, roots: Vec<Block>, now: UnixSeconds, list: &mut Vec<Block>) {
        for block in roots.into_iter().rev().filter(|block| self.is_large(*block, checksums, now)) {
            self.list_blocks(checksums, block.children(), now, list);
            if block.seconds().end <= now {
                list.push(block);
            }
        }
    }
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
