//! Works out where idle jobs stand: behind the jobs of submitters with a better priority, and in their submitter's
//! own order.
//!
//! The negotiator shares slots among all submitters in proportion to their priorities, so a job can start before the
//! jobs ahead of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use classad::Ad;
use gridscope_runtime::text;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::IdRange;
use gridscope_schema::queue::{MAX_QUEUE_ENTRIES, QueueEntry, QueuePlace};
use gridscope_schema::series::NodeList;

use super::attributes::Attributes;
use super::facts::identity::JobNumber;
use crate::sources::commands;

const MAX_QUERY_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

/// The pool's submitters, as the negotiator names them.
#[derive(Default)]
pub struct Submitters {
    /// The effective priorities, where lower is better.
    priorities: HashMap<String, f64>,
    /// The number of idle jobs on all schedds.
    idle_jobs: HashMap<String, u64>,
}

impl Submitters {
    /// Reads the pool's submitters. If a tool fails, none is known.
    pub fn read(pool: Option<&str>, timeout: Duration) -> Submitters {
        let query = |program, arguments: &[&str]| {
            let pool_arguments = pool.map_or(Vec::new(), |pool| vec!["-pool", pool]);
            let arguments = [&pool_arguments, arguments].concat();
            let output = commands::output(program, &arguments, timeout.min(MAX_QUERY_TIMEOUT), MAX_OUTPUT_BYTES)?;
            Some(text::decode(&output).into_owned())
        };
        let read_both = || {
            let priorities = query("condor_userprio", &["-allusers", "-af", "Name", "Priority"])?;
            Some(Submitters::parse(&priorities, &query("condor_status", &["-submitters", "-af", "Name", "IdleJobs"])?))
        };
        read_both().unwrap_or_default()
    }

    fn parse(priorities: &str, idle_jobs: &str) -> Submitters {
        let mut submitters = Submitters::default();
        for (name, priority) in priorities.lines().filter_map(|line| line.rsplit_once(' ')) {
            let priority = priority.parse().ok().filter(|priority: &f64| priority.is_finite());
            submitters.priorities.extend(priority.map(|priority| (name.into(), priority)));
        }
        for (name, count) in idle_jobs.lines().filter_map(|line| line.rsplit_once(' ')) {
            *submitters.idle_jobs.entry(name.into()).or_default() += u64::from(count.parse::<u32>().unwrap_or(0));
        }
        submitters
    }
}

/// An idle job's submitter, and its `JobPrio`.
struct Rank {
    submitter: Arc<str>,
    job_priority: i64,
}

/// The idle jobs' ranks, by scheduler.
#[derive(Default)]
pub struct QueueOrder(BTreeMap<String, BTreeMap<JobNumber, Rank>>);

impl QueueOrder {
    /// Adds, changes or removes a job. `idle_ad` is the job's ad, or `None` if the job is not idle.
    pub fn update(&mut self, scheduler: &str, number: JobNumber, idle_ad: Option<&Ad>) {
        let Some((submitter, job_priority)) = idle_ad.and_then(read_rank) else {
            self.0.get_mut(scheduler).map(|jobs| jobs.remove(&number));
            return;
        };
        let jobs = self.0.entry(scheduler.into()).or_default();
        // The jobs of a cluster share one copy of the name.
        let previous = jobs.range(..number).next_back().map(|(_, rank)| &rank.submitter);
        let submitter = previous.filter(|name| ***name == submitter).cloned().unwrap_or_else(|| submitter.into());
        jobs.insert(number, Rank { submitter, job_priority });
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(BTreeMap::is_empty)
    }

    /// Returns the queue of each scheduler that has idle jobs of a known submitter.
    pub fn lists(&self, submitters: &Submitters, at: UnixSeconds) -> Vec<NodeList> {
        let lists = self.0.iter().map(|(scheduler, jobs)| NodeList {
            scheduler: scheduler.clone(),
            at,
            queue: entries(jobs, submitters),
            ..NodeList::default()
        });
        lists.filter(|list| !list.queue.is_empty()).collect()
    }
}

/// Returns the job's submitter and `JobPrio`. Only jobs that the negotiator matches have a rank.
fn read_rank(ad: &Ad) -> Option<(String, i64)> {
    const SCHEDULER_GRID_AND_LOCAL_UNIVERSES: [i64; 3] = [7, 9, 12];
    let ad = Attributes::new(ad);
    if ad.int("JobUniverse").is_some_and(|universe| SCHEDULER_GRID_AND_LOCAL_UNIVERSES.contains(&universe)) {
        return None;
    }
    let user = ad.text("User")?;
    let submitter = match ad.text("AccountingGroup") {
        Some(group) if group.contains('@') => group,
        Some(group) => format!("{group}@{}", user.rsplit_once('@')?.1),
        None => user,
    };
    Some((submitter, ad.int("JobPrio").unwrap_or(0)))
}

/// Returns one entry for each submitter, with the submitter's jobs in the order in which the schedd offers them.
fn entries(jobs: &BTreeMap<JobNumber, Rank>, submitters: &Submitters) -> Vec<QueueEntry> {
    let mut own_jobs: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (number, rank) in jobs {
        own_jobs.entry(&rank.submitter).or_default().push((Reverse(rank.job_priority), *number));
    }
    // The collector's counts can be minutes older than this schedd's.
    let mut idle_jobs: HashMap<&str, u64> =
        submitters.idle_jobs.iter().map(|(name, count)| (&**name, *count)).collect();
    for (name, jobs) in &own_jobs {
        let count = idle_jobs.entry(name).or_default();
        *count = (jobs.len() as u64).max(*count);
    }
    idle_jobs.retain(|_, count| *count > 0);
    let waiting_jobs = idle_jobs.values().sum();
    let max_ranges = (MAX_QUEUE_ENTRIES / own_jobs.len().max(1)).max(1);

    let entries = own_jobs.into_iter().filter_map(|(name, mut jobs)| {
        let priority = *submitters.priorities.get(name)?;
        let is_better = |other: &str| submitters.priorities.get(other).is_some_and(|other| *other < priority);
        let ahead = Vec::from_iter(idle_jobs.iter().filter(|(other, _)| is_better(other)).map(|(_, count)| *count));
        jobs.sort();
        let mut ranges =
            IdRange::covering(jobs.iter().map(|(_, number)| (format!("{}.", number.cluster), number.proc)));
        ranges.truncate(max_ranges);
        Some(QueueEntry {
            jobs: ranges,
            places: vec![QueuePlace { partition: None, jobs_ahead: ahead.iter().sum(), waiting_jobs }],
            priority: Some(priority.into()),
            submitters_ahead: Some(ahead.len() as u64),
            ..QueueEntry::default()
        })
    });
    entries.take(MAX_QUEUE_ENTRIES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_stand_behind_better_submitters_and_in_their_own_order() {
        let mut order = QueueOrder::default();
        let jobs = [
            (1, "User = \"ada@x\""),
            (2, "User = \"ada@x\"\nJobPrio = 5"),
            (3, "User = \"ada@x\"\nAccountingGroup = \"cms.ada\""),
            (4, "User = \"ada@x\"\nJobUniverse = 7"),
            (5, "User = \"new@x\""),
        ];
        for (cluster, text) in jobs {
            order.update(
                "s",
                JobNumber { cluster, proc: 0 },
                Some(&Ad::parse(format!("{text}\n").as_bytes()).unwrap()),
            );
        }
        let priorities = "ada@x 900.5\ncms.ada@x 500.0\nbo@x 600\nresting@x 500\n<none> undefined\n";
        let submitters = Submitters::parse(priorities, "bo@x 10\nbo@x 5\nresting@x 0\nada@x 1\n");
        let queue = order.lists(&submitters, 1).remove(0).queue;
        assert_eq!(queue.len(), 2, "a submitter without a priority has no entry");
        assert_eq!(Vec::from_iter(queue[0].jobs.iter().map(|range| &*range.prefix)), ["2.", "1."]);
        assert_eq!(queue[0].places, [QueuePlace { partition: None, jobs_ahead: 16, waiting_jobs: 19 }]);
        assert_eq!((queue[0].priority, queue[0].submitters_ahead), (Some(900.5.into()), Some(2)));
        assert_eq!((queue[1].places[0].jobs_ahead, queue[1].submitters_ahead), (0, Some(0)));
    }
}
