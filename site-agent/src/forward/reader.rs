//! Reads the scheduler in a loop, and delivers its records to the outbox.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::agent::Agent;
use super::errors::ErrorSink;
use super::outbox::Outbox;
use crate::sources::watch::{PASS_INTERVAL, Scheduler};

/// The time between passes during a gateway outage. Fewer and fuller segments take less space in the spool.
const OUTAGE_PASS_INTERVAL: Duration = Duration::from_secs(10);
/// How often a waiting reader checks whether it should go on.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct ReadOutcome {
    /// The checkpoint epoch in which the reader finished.
    pub epoch: u64,
    /// Why a source of jobs could not be read, if there is such a source.
    pub source_problem: Option<String>,
}

/// Reads until `stop` is cancelled or, with `once`, until everything is read. Starts again with each new epoch.
pub fn read(agent: &Agent, state_folder: &Path, once: bool, stop: &CancellationToken) -> anyhow::Result<ReadOutcome> {
    let ledger = &agent.outbox.spool.ledger;
    let Some(scheduler) = &agent.sources.scheduler else {
        // There is no queue to report, but the sender must not be left waiting for one.
        while !once && !stop.is_cancelled() {
            agent.outbox.is_full_queue_requested.store(false, Relaxed);
            std::thread::sleep(PASS_INTERVAL);
        }
        return Ok(ReadOutcome { epoch: ledger.epoch(), source_problem: None });
    };
    loop {
        if let Some(outcome) = read_current_epoch(agent, scheduler, state_folder, once, stop)? {
            return Ok(outcome);
        }
    }
}

/// Reads the scheduler from the current epoch's checkpoint. Returns `None` if a new epoch has started.
fn read_current_epoch(
    agent: &Agent,
    scheduler: &Scheduler,
    state_folder: &Path,
    once: bool,
    stop: &CancellationToken,
) -> anyhow::Result<Option<ReadOutcome>> {
    let outbox = &agent.outbox;
    let epoch = outbox.spool.ledger.epoch();
    let mut outbox_sink = agent.sink(epoch);
    let new_sink = if once { ErrorSink::single_pass } else { ErrorSink::continuous };
    let mut sink = new_sink(&mut outbox_sink, agent.sources.errors.as_ref());
    let mut monitor = scheduler.monitor(Some((state_folder, epoch)), &mut sink);
    let is_interrupted = || stop.is_cancelled() || outbox.spool.ledger.epoch() != epoch;
    let mut is_first_pass = true;
    while !is_interrupted() {
        if is_first_pass || outbox.is_full_queue_requested.load(Relaxed) {
            monitor.report_queue()?;
            outbox.is_full_queue_requested.store(false, Relaxed);
        }
        is_first_pass = false;
        let has_backlog = monitor.pass()?;
        if once && !has_backlog && monitor.has_all_responses() {
            return Ok(Some(ReadOutcome { epoch, source_problem: monitor.finish()? }));
        }
        let can_read_backlog = has_backlog && outbox.spool.has_room_for_backlog();
        if !can_read_backlog {
            wait_for_next_pass(outbox, once, is_interrupted);
        }
    }
    Ok(stop.is_cancelled().then_some(ReadOutcome { epoch, source_problem: None }))
}

/// Sleeps until the next pass is due, the sender requests the full queue, or `is_interrupted` returns true.
fn wait_for_next_pass(outbox: &Outbox, once: bool, is_interrupted: impl Fn() -> bool) {
    let started = Instant::now();
    while started.elapsed() < pass_interval(outbox, once)
        && !is_interrupted()
        && !outbox.is_full_queue_requested.load(Relaxed)
    {
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn pass_interval(outbox: &Outbox, once: bool) -> Duration {
    if outbox.is_in_outage.load(Relaxed) {
        OUTAGE_PASS_INTERVAL
    } else if once {
        POLL_INTERVAL
    } else {
        PASS_INTERVAL
    }
}
