//! Asks the collector for the pool's slots, on a thread of its own so that a slow one does not hold up the jobs.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use classad::{Ad, Next, Reader};
use gridscope_runtime::clock;

use super::matching::IdleJobs;
use super::slots::{Names, Pool, PoolBuilder};
use crate::sources::commands;
use crate::sources::commands::CommandError;
use crate::sources::pace::Pace;
use crate::sources::settings::HtcondorSettings;

/// The least time between two polls.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct SlotWatch {
    pace: Pace,
    poll: Option<JoinHandle<(Result<Pool, CommandError>, Duration)>>,
    /// The last that was read.
    pub pool: Option<Pool>,
}

impl SlotWatch {
    /// The result of a poll that has ended.
    pub fn collect(&mut self) -> Option<Result<Pool, CommandError>> {
        let (result, took) = self.poll.take_if(|poll| poll.is_finished())?.join().ok()?;
        self.pace.ran(took, result.is_ok());
        Some(result)
    }

    fn lacks_names(&self, idle: &IdleJobs) -> bool {
        !self.pace.is_failing() && self.pool.as_ref().is_some_and(|pool| idle.needs_more_of(pool))
    }

    pub fn start_if_due(&mut self, idle: &IdleJobs, settings: &HtcondorSettings) {
        let usual = Duration::from_secs(settings.slot_poll_seconds.max(1).into());
        if self.poll.is_none() && self.pace.is_due(if self.lacks_names(idle) { SHORTEST_INTERVAL } else { usual }) {
            let (wanted, settings) = (idle.wanted_names(), settings.clone());
            self.poll = Some(std::thread::spawn(move || {
                let began = Instant::now();
                (read_slots(wanted, &settings), began.elapsed())
            }));
        }
    }

    /// Whether no answer is awaited that the idle jobs need.
    pub fn is_settled(&self, idle: &IdleJobs) -> bool {
        self.poll.is_none() && !self.lacks_names(idle)
    }
}

fn read_slots(wanted: Names, settings: &HtcondorSettings) -> Result<Pool, CommandError> {
    let mut pool = PoolBuilder::new(Some(wanted));
    commands::run("condor_status", &super::slots::SLOT_QUERY, settings.command_timeout(), |output| {
        let (mut reader, mut ad) = (Reader::new(output), Ad::default());
        loop {
            match reader.read(&mut ad) {
                Ok(Next::Ad) => pool.add(&ad, settings),
                Ok(Next::Damaged(damage)) => tracing::warn!(%damage, "skipped a slot ad from condor_status"),
                Ok(Next::End) | Err(_) => return,
            }
        }
    })?;
    Ok(pool.finish_at(Some(clock::now())))
}
