//! Fetches what only `scontrol show job` knows: a job's share of each node, and the option that requested its memory.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::BufReader;
use std::process::ChildStdout;

use gridscope_schema::facts::HostAllocation;
use gridscope_schema::hostlist;

use super::record::{Column, Record, RunId};
use super::scontrol::{DetailedRecord, JobReader};
use super::settings::SlurmSettings;
use super::values::Tres;
use super::{facts, tools};
use crate::sources::commands::CommandError;

/// The maximum number of new jobs to fetch with one `scontrol` call each. For more, a single call that lists all jobs
/// puts less load on the controller.
const MAX_SINGLE_JOB_CALLS: usize = 5;

/// A row of the live queue.
pub struct QueuedJob {
    pub line: u64,
    pub record: Record,
    /// The job's share of each node. It is empty except in the poll that first fetches the job's details.
    pub shares: Vec<HostAllocation>,
}

/// Fetches the details of each run once.
#[derive(Default)]
pub struct DetailsFetcher {
    /// The runs in the queue that have been fetched, each with its value for [`Column::MemoryPer`].
    memory_per_by_run: HashMap<RunId, Option<String>>,
}

#[derive(Default)]
struct JobDetails {
    shares: Vec<HostAllocation>,
    memory_per: Option<String>,
}

impl DetailsFetcher {
    /// Adds the memory option to the queue's jobs, and the shares to the running jobs that are new.
    ///
    /// Returns the first error from `scontrol`. The jobs that an error leaves out are fetched at the next call.
    pub fn add_details(
        &mut self,
        queue: &mut [QueuedJob],
        needs_shares: bool,
        settings: &SlurmSettings,
    ) -> Option<CommandError> {
        let needed_runs: HashSet<RunId> = queue
            .iter()
            .filter(|job| needs_details(&job.record, needs_shares))
            .filter_map(|job| job.record.run_id())
            .collect();
        self.memory_per_by_run.retain(|run, _| needed_runs.contains(run));
        let new_runs = needed_runs.iter().filter(|run| !self.memory_per_by_run.contains_key(run));
        let new_raw_ids: HashSet<&str> = new_runs.map(|run| run.raw_id.as_str()).collect();
        let mut details_by_raw_id = HashMap::new();
        let error = fetch_details(&new_raw_ids, settings, &mut details_by_raw_id);

        for job in queue {
            let Some(run) = job.record.run_id().filter(|run| needed_runs.contains(run)) else { continue };
            let details = match details_by_raw_id.remove(&run.raw_id) {
                Some(details) => details,
                None if error.is_none() || self.memory_per_by_run.contains_key(&run) => JobDetails::default(),
                None => continue,
            };
            if let Some(memory_per) = self.memory_per_by_run.entry(run).or_insert(details.memory_per) {
                job.record.set(Column::MemoryPer, memory_per);
            }
            if !details.shares.is_empty() && has_shares(&job.record) && match_allocation(&details.shares, &job.record) {
                job.shares = details.shares;
            }
        }
        error
    }
}

fn needs_details(record: &Record, needs_shares: bool) -> bool {
    let lacks_memory_option = record.get(Column::MinMemory).is_some() && facts::memory_per(record).is_none();
    record.hosts().is_some() && ((needs_shares && has_shares(record)) || lacks_memory_option)
}

/// Whether the controller knows the job's shares. It forgets which GPUs a job had when the job ends.
fn has_shares(record: &Record) -> bool {
    record.has_state("RUNNING")
}

/// Whether the shares have the same hosts and the same number of GPUs as the job's allocation.
///
/// A job's name or comment can imitate another job's lines in `scontrol`'s output, so shares are not trusted otherwise.
fn match_allocation(shares: &[HostAllocation], record: &Record) -> bool {
    let mut share_hosts = BTreeSet::new();
    let mut share_gpus = 0;
    for share in shares {
        let hosts = hostlist::expand(&share.hosts).unwrap_or_default();
        share_gpus += share.gpus.len() * hosts.len();
        share_hosts.extend(hosts);
    }
    let allocated_hosts = hostlist::expand(record.hosts().unwrap_or_default()).unwrap_or_default();
    let allocated_gpus = record.tres(Column::AllocTres).and_then(Tres::gpus).unwrap_or(0);
    share_hosts == BTreeSet::from_iter(allocated_hosts)
        && (allocated_gpus == 0 || share_gpus == allocated_gpus as usize)
}

/// Fetches the details of these jobs into `details_by_raw_id`. Returns the first error.
fn fetch_details(
    raw_ids: &HashSet<&str>,
    settings: &SlurmSettings,
    details_by_raw_id: &mut HashMap<String, JobDetails>,
) -> Option<CommandError> {
    // Each element is one call: for a single job, or with `None` for all jobs.
    let calls: Vec<Option<&str>> =
        if raw_ids.len() > MAX_SINGLE_JOB_CALLS { vec![None] } else { raw_ids.iter().copied().map(Some).collect() };
    let mut first_error = None;
    for single_id in calls {
        let mut arguments = vec!["--all", "--local", "--details", "show", "job"];
        if let Some(raw_id) = single_id {
            arguments.push(raw_id);
        }
        let is_requested = |raw_id: &str| match single_id {
            Some(single_id) => raw_id == single_id,
            None => raw_ids.contains(raw_id),
        };
        let read = |output: &mut ChildStdout| read_details(output, is_requested, details_by_raw_id);
        let Err(error) = tools::run("scontrol", &arguments, settings, read) else { continue };
        let has_timed_out = matches!(error, CommandError::TimedOut(..));
        // The controller may have forgotten an ended job since `squeue` listed it.
        if first_error.is_none() && !error.to_string().contains("Invalid job id") {
            first_error = Some(error);
        }
        if has_timed_out {
            break;
        }
    }
    first_error
}

fn read_details(
    output: &mut ChildStdout,
    is_requested: impl Fn(&str) -> bool,
    details_by_raw_id: &mut HashMap<String, JobDetails>,
) {
    let mut reader = JobReader::new(BufReader::new(output));
    while let Ok(Some(entry)) = reader.next_job() {
        let Ok(DetailedRecord { record, shares }) = entry.job else { continue };
        let Some(raw_id) = record.get(Column::RawId).filter(|raw_id| is_requested(raw_id)) else { continue };
        match details_by_raw_id.entry(raw_id.into()) {
            Entry::Vacant(slot) => {
                slot.insert(JobDetails { shares, memory_per: record.get(Column::MemoryPer).map(String::from) });
            }
            // Of two jobs with the same id, one is an imitation, so neither is trusted.
            Entry::Occupied(mut slot) => {
                slot.insert(JobDetails::default());
            }
        }
    }
}
