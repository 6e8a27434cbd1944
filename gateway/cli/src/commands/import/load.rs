//! Reads scheduler files on one thread, while another thread stores their records.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use gridscope_agent::sources::collector::{Sink, SkippedRecord};
use gridscope_agent::sources::files;
use gridscope_agent::sources::files::{ImportSettings, ImportSummary, InputFile};
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_store::Receipt;
use indicatif::{ProgressBar, ProgressStyle};

use super::identity::ImportedPaths;
use super::routing::Router;
use crate::client::Client;
use crate::output::note;

/// Skipped records beyond this number are counted, but not printed.
const MAX_PRINTED_SKIPS: u64 = 1000;
/// The progress bar appears only after this time, so that a short import shows no bar.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(500);

pub struct LoadResult {
    pub summary: ImportSummary,
    pub receipt: Receipt,
    /// The origins that got records.
    pub origins: BTreeSet<String>,
}

/// Imports the files, and returns once all their records are searchable.
pub fn load(
    client: &mut Client,
    inputs: &[InputFile],
    router: &mut Router,
    paths: &ImportedPaths,
    settings: &ImportSettings,
) -> anyhow::Result<LoadResult> {
    let bar = progress_bar(inputs)?;
    let began = Instant::now();
    let unshown_bytes = Cell::new(0);
    let show_progress = |bytes: u64| {
        unshown_bytes.set(unshown_bytes.get() + bytes);
        if began.elapsed() > PROGRESS_BAR_DELAY {
            bar.inc(unshown_bytes.take());
        }
    };
    let (sender, receiver) = sync_channel(1);
    let result = std::thread::scope(|scope| {
        let storing = scope.spawn(|| store_batches(client, receiver, router, paths));
        let mut sink = ChannelSink { sender, bar: &bar, skipped_count: 0 };
        let summary = files::read(inputs, settings, &mut sink, &show_progress);
        // Closing the channel ends the storing thread.
        drop(sink);
        // The store's error comes first, because that error makes the reading fail too.
        let (receipt, origins) = storing.join().map_err(|_| anyhow!("the store has stopped"))??;
        Ok(LoadResult { summary: summary?, receipt, origins })
    });
    bar.finish_and_clear();
    result
}

/// Returns a bar for the bytes that have been read, or a spinner if the size of any input is unknown.
fn progress_bar(inputs: &[InputFile]) -> anyhow::Result<ProgressBar> {
    let total_bytes: Option<u64> = inputs.iter().map(|input| input.size_bytes).sum();
    let template = match total_bytes {
        Some(_) => "{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left",
        None => "{spinner} {binary_bytes}",
    };
    Ok(ProgressBar::new(total_bytes.unwrap_or(u64::MAX)).with_style(ProgressStyle::with_template(template)?))
}

/// Stores batches until the channel closes. Returns the sum of the receipts, and the origins that got records.
fn store_batches(
    client: &mut Client,
    batches: Receiver<Batch>,
    router: &mut Router,
    paths: &ImportedPaths,
) -> anyhow::Result<(Receipt, BTreeSet<String>)> {
    let mut receipt = Receipt::default();
    let mut origins = BTreeSet::new();
    for mixed_batch in batches {
        for (origin, batch) in router.split_by_origin(mixed_batch) {
            let import = Some(paths.import_for(&origin));
            origins.insert(origin.clone());
            receipt += client.ingest(Delivery { origin, import, batch })?;
        }
    }
    client.refresh()?;
    Ok((receipt, origins))
}

/// Passes batches to the storing thread, and prints the records that are skipped.
struct ChannelSink<'a> {
    sender: SyncSender<Batch>,
    bar: &'a ProgressBar,
    skipped_count: u64,
}

impl Sink for ChannelSink<'_> {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()> {
        self.sender.send(batch).map_err(|_| anyhow!("the store has stopped"))
    }

    fn report_skipped(&mut self, skipped: SkippedRecord) {
        self.skipped_count += 1;
        if self.skipped_count <= MAX_PRINTED_SKIPS {
            self.bar.suspend(|| note(format!("skipped {skipped}")));
        } else if self.skipped_count == MAX_PRINTED_SKIPS + 1 {
            self.bar.suspend(|| note("further skipped records are only counted"));
        }
    }
}
