//! Jobs and their runs. How a run will end is decided when the run starts.

use fastrand::Rng;
use gridscope_schema::UnixSeconds;

use crate::stories::{BLACK_HOLE_SITE, BLACK_HOLE_START, OUTAGE_PERIOD, OUTAGE_SITE};
use crate::workload::{Task, TaskStory, choose, log_normal};
use crate::world::{Node, SITES};
use crate::{HOUR, crab};

/// The HEPScore23 of a core on which a task's median run takes exactly `median_seconds`.
const REFERENCE_HS23: f64 = 14.0;
const CRAB_RETRY_DELAY_SECONDS: i64 = 300;
const EVICTION_DELAY_SECONDS: i64 = 10;

#[derive(Clone)]
pub struct SimulatedJob {
    /// The index of the job's task among the scheduler's tasks.
    pub task: usize,
    /// The job's number within its task, from 0.
    pub number: usize,
    pub runs: Vec<SimulatedRun>,
}

#[derive(Clone)]
pub struct SimulatedRun {
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    /// The index of the run's first node. A run on several nodes has consecutive nodes.
    pub node: usize,
    pub cpu_efficiency: f32,
    pub memory_mib: u32,
    pub ending: Ending,
    /// When the job becomes pending again, if it ever does.
    pub requeued: Option<UnixSeconds>,
}

/// How a run ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exit(i64),
    Evicted,
    /// The job is held for exceeding its memory request.
    OverMemory,
    /// The job is held before the program starts.
    MissingInput,
    Removed,
}

impl Ending {
    pub fn is_hold(self) -> bool {
        matches!(self, Ending::OverMemory | Ending::MissingInput)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Ending::Exit(1..))
    }
}

/// A job that is about to start on a node.
pub struct Launch<'a> {
    pub job: &'a SimulatedJob,
    pub task: &'a Task,
    pub node: &'a Node,
    pub node_index: usize,
    pub now: UnixSeconds,
    pub anchor: UnixSeconds,
}

impl Launch<'_> {
    /// Decides the whole course of the run.
    pub fn simulate(&self, random: &mut Rng) -> SimulatedRun {
        let task = self.task;
        let site = &SITES[self.node.site];
        let full_seconds = log_normal(random, task.median_seconds * REFERENCE_HS23 / site.hs23_per_core, 0.22);
        let needed_mib = self.needed_mib();
        let (ending, seconds) = self.choose_ending(random, full_seconds, needed_mib);
        let memory_mib = if ending == Ending::OverMemory { task.requested_mib + random.u32(1..60) } else { needed_mib };
        let cpu_efficiency = log_normal(random, task.cpu_efficiency, 0.05) * (1.0 - 3.0 * site.failure_rate);
        let end = self.now + (seconds as i64).max(1);
        let mut run = SimulatedRun {
            start: self.now,
            end,
            node: self.node_index,
            cpu_efficiency: cpu_efficiency.min(0.99) as f32,
            memory_mib,
            ending,
            requeued: self.requeue_delay(random, ending).map(|delay| end + delay),
        };
        if let Some(killed) = task.killed {
            run.requeued = run.requeued.filter(|requeued| *requeued < killed);
            if killed < run.end {
                run.end = killed;
                run.ending = Ending::Removed;
            }
        }
        run
    }

    /// Returns the memory that the job needs, which is the same in each of its runs.
    fn needed_mib(&self) -> u32 {
        let mut job_random = Rng::with_seed((self.job.task << 24 | self.job.number) as u64);
        log_normal(&mut job_random, self.task.median_mib, 0.13) as u32
    }

    /// Returns how the run ends, and after how many seconds. A run that succeeds takes `full_seconds`.
    fn choose_ending(&self, random: &mut Rng, full_seconds: f64, needed_mib: u32) -> (Ending, f64) {
        let task = self.task;
        let node = self.node;
        let exit = |crab_code: i64, other_code: i64| Ending::Exit(if task.is_crab { crab_code } else { other_code });
        let since_anchor = self.now - self.anchor;
        let completed_share = 0.1 + 0.8 * random.f64();
        let partial_seconds = full_seconds * completed_share;

        let is_black_hole = node.site == BLACK_HOLE_SITE && node.number == 0 && since_anchor >= BLACK_HOLE_START;
        if is_black_hole {
            return (exit(10034, 127), 90.0 + 200.0 * completed_share);
        }
        if task.story == Some(TaskStory::MissingInput) && self.job.number % 5 == 2 {
            return (Ending::MissingInput, 4.0);
        }
        if needed_mib > task.requested_mib && !task.is_crab {
            return (Ending::OverMemory, partial_seconds);
        }
        if random.f64() < task.failure_rate {
            return (Ending::Exit(task.failure_code), partial_seconds);
        }
        let ends_in_outage = node.site == OUTAGE_SITE && OUTAGE_PERIOD.contains(&(since_anchor + full_seconds as i64));
        if ends_in_outage && random.f64() < 0.9 {
            return (exit(60311, 1), full_seconds);
        }
        let has_random_faults = matches!(task.story, None | Some(TaskStory::Healthy));
        if has_random_faults && random.f64() < SITES[node.site].failure_rate {
            let crab_code = choose(random, &[8021, 8028, 60307]);
            return (exit(crab_code, 1), partial_seconds);
        }
        if has_random_faults && random.f64() < 0.02 {
            return (Ending::Evicted, partial_seconds);
        }
        (Ending::Exit(0), full_seconds)
    }

    /// Returns the seconds after the run's end at which the job is pending again, or `None` if the job is not rerun.
    fn requeue_delay(&self, random: &mut Rng, ending: Ending) -> Option<i64> {
        let mut earlier_endings = self.job.runs.iter().map(|run| run.ending);
        match ending {
            Ending::Exit(code @ 1..) => {
                let earlier_exits = earlier_endings.filter(|earlier| matches!(earlier, Ending::Exit(_))).count();
                let has_retries_left = self.task.is_crab && earlier_exits < crab::MAX_RETRIES;
                // CRAB does not retry a bug, but the owner of this task keeps running `crab resubmit`.
                let is_resubmitted = self.task.story == Some(TaskStory::BuggyTask);
                let is_retried = has_retries_left && (crab::is_recoverable(code) || is_resubmitted);
                is_retried.then_some(CRAB_RETRY_DELAY_SECONDS)
            }
            Ending::Evicted => Some(EVICTION_DELAY_SECONDS),
            Ending::OverMemory => {
                // The owner releases the job once, and gives up when it is held again.
                let was_held_before = earlier_endings.any(|earlier| earlier == Ending::OverMemory);
                if was_held_before { None } else { Some(random.i64(HOUR / 3..2 * HOUR)) }
            }
            _ => None,
        }
    }
}
