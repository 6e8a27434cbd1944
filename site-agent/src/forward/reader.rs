//! Keeps the outbox filled from the scheduler.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::Shared;
use super::outbox::SpoolSink;
use crate::sources::watch::PASS_INTERVAL;

/// Without a gateway, fewer and fuller files take less of the spool.
const CUT_OFF_PASS_INTERVAL: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(20);

pub struct Ending {
    pub round: u64,
    /// Why a source of jobs is unread, if one is.
    pub unread: Option<String>,
}

/// Reads until `stop`, or with `once` until all is read.
pub fn read(shared: &Shared, state: &Path, once: bool, stop: &CancellationToken) -> anyhow::Result<Ending> {
    let outbox = &shared.outbox;
    let Some(scheduler) = &shared.source.scheduler else {
        while !once && !stop.is_cancelled() {
            outbox.wants_current_state.store(false, Relaxed);
            std::thread::sleep(PASS_INTERVAL);
        }
        return Ok(Ending { round: outbox.spool.ledger.round(), unread: None });
    };
    loop {
        let round = outbox.spool.ledger.round();
        let mut sink = SpoolSink { outbox, privacy: &shared.source.privacy, round };
        let mut monitor = scheduler.watch(Some((state, round)), &mut sink);
        let is_over = || stop.is_cancelled() || outbox.spool.ledger.round() != round;
        let mut is_first = true;
        while !is_over() {
            let is_asked = outbox.wants_current_state.load(Relaxed);
            if is_asked || is_first {
                monitor.report_queue()?;
                outbox.wants_current_state.store(false, Relaxed);
            }
            is_first = false;
            let has_backlog = monitor.pass()?;
            if once && !has_backlog && monitor.is_settled() {
                return Ok(Ending { round, unread: monitor.finish()? });
            }
            let (began, may_hurry) = (Instant::now(), has_backlog && outbox.spool.has_room_for_backlog());
            let interval = || match outbox.is_cut_off.load(Relaxed) {
                true => CUT_OFF_PASS_INTERVAL,
                false if once => TICK,
                false => PASS_INTERVAL,
            };
            while !may_hurry && began.elapsed() < interval() && !is_over() && !outbox.wants_current_state.load(Relaxed)
            {
                std::thread::sleep(TICK);
            }
        }
        if stop.is_cancelled() {
            return Ok(Ending { round, unread: None });
        }
    }
}
