//! Polls `condor_status` for the pool's slots. It runs on its own thread, so that a slow pool does not delay the jobs.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use classad::{Ad, Next, Reader};
use gridscope_runtime::clock;

use super::concurrency::PoolLimits;
use super::idle_jobs::IdleJobs;
use super::projection::Names;
use super::queue_order::Submitters;
use super::slots::{Pool, PoolBuilder, SLOT_QUERY};
use crate::sources::commands;
use crate::sources::commands::CommandError;
use crate::sources::pace::Pace;
use crate::sources::settings::HtcondorSettings;

/// The time between two polls while idle jobs need slot attributes that the last poll did not keep.
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(2);

struct FinishedPoll {
    result: Result<Pool, CommandError>,
    duration: Duration,
}

#[derive(Default)]
pub struct SlotPoller {
    pace: Pace,
    running_poll: Option<JoinHandle<FinishedPoll>>,
    /// The pool from the last successful poll.
    pub pool: Option<Pool>,
}

impl SlotPoller {
    /// Returns the result of the running poll, if that poll has finished.
    pub fn take_result(&mut self) -> Option<Result<Pool, CommandError>> {
        let thread = self.running_poll.take_if(|thread| thread.is_finished())?;
        let poll = thread.join().ok()?;
        self.pace.record_run(poll.duration, poll.result.is_ok());
        Some(poll.result)
    }

    /// Returns whether an early poll would bring slot attributes or priorities that some idle job needs.
    fn needs_early_poll(&self, idle_jobs: &IdleJobs) -> bool {
        let lacks_something = |pool: &Pool| {
            idle_jobs.need_more_attributes(pool) || (pool.submitters.is_none() && !idle_jobs.order.is_empty())
        };
        !self.pace.is_failing() && self.pool.as_ref().is_some_and(lacks_something)
    }

    pub fn start_if_due(&mut self, idle_jobs: &IdleJobs, settings: &HtcondorSettings) {
        if self.running_poll.is_some() {
            return;
        }
        let interval = if self.needs_early_poll(idle_jobs) {
            MIN_POLL_INTERVAL
        } else {
            Duration::from_secs(settings.slot_poll_seconds.max(1).into())
        };
        if !self.pace.is_due(interval) {
            return;
        }
        let kept_names = idle_jobs.referenced_names();
        let needs_limits = idle_jobs.have_concurrency_limits();
        let needs_submitters = !idle_jobs.order.is_empty();
        let cached_limits = self.pool.as_ref().and_then(|pool| pool.limits.clone()).filter(PoolLimits::is_fresh);
        let settings = settings.clone();
        self.running_poll = Some(std::thread::spawn(move || {
            let started = Instant::now();
            let mut result = read_slots(kept_names, &settings);
            let duration = started.elapsed();
            if let Ok(pool) = &mut result {
                let read_limits = || PoolLimits::read(None, settings.command_timeout());
                pool.limits = cached_limits.or_else(|| needs_limits.then(read_limits));
                pool.submitters = needs_submitters.then(|| Submitters::read(None, settings.command_timeout()));
            }
            FinishedPoll { result, duration }
        }));
    }

    /// Returns whether no poll is running, and the idle jobs need no early poll.
    pub fn is_up_to_date(&self, idle_jobs: &IdleJobs) -> bool {
        self.running_poll.is_none() && !self.needs_early_poll(idle_jobs)
    }
}

fn read_slots(kept_names: Names, settings: &HtcondorSettings) -> Result<Pool, CommandError> {
    let mut builder = PoolBuilder::new(Some(kept_names));
    commands::run("condor_status", &SLOT_QUERY, settings.command_timeout(), |output| {
        let mut reader = Reader::new(output);
        let mut ad = Ad::default();
        loop {
            match reader.read(&mut ad) {
                Ok(Next::Ad) => builder.add(&ad, settings),
                Ok(Next::Damaged(damage)) => tracing::warn!(%damage, "skipped a slot ad from condor_status"),
                Ok(Next::End) | Err(_) => return,
            }
        }
    })?;
    Ok(builder.finish_at(clock::now()))
}
