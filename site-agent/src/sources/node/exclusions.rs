//! Keeps excluded jobs out of a node's samples.
//!
//! A cgroup gives only a job's id, so the scheduler is queried once about each job. A job is left out of the samples
//! until the scheduler's response shows that no exclusion applies to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::io::Read;
use std::process::Command;
use std::time::{Duration, Instant};

use classad::{Ad, Context, Expr, Next, Reader};
use gridscope_runtime::format::counted;
use gridscope_runtime::text;
use gridscope_schema::series::{Chunk, EventKind, Part, job_tag};

use super::probe::ProbeOutput;
use crate::sources::commands;
use crate::sources::htcondor::exclusions::evaluate_exclude;
use crate::sources::slurm::SlurmSettings;

/// The placeholder for text that must not leave the site.
pub const WITHHELD: &str = "[withheld]";

const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 16 << 20;
/// The time between two queries about the same job. It keeps a cluster's nodes from overloading a failing scheduler.
const RETRY_INTERVAL: Duration = Duration::from_secs(120);

/// The settings that exclude jobs, for both schedulers.
#[derive(Clone, Debug, Default)]
pub struct Exclusions {
    pub htcondor: Option<Expr>,
    pub slurm: SlurmSettings,
}

/// Whether each job is excluded, by the job's tag.
type ExcludedByTag = HashMap<String, bool>;

impl Exclusions {
    fn has_slurm_exclusions(&self) -> bool {
        self.slurm.exclusions_digest() != 0
    }

    /// Returns whether a Slurm job is excluded, or `None` if a column that an exclusion needs has no value.
    fn is_slurm_job_excluded(&self, user: &str, account: &str, partition: &str) -> Option<bool> {
        // squeue prints a number or `nobody` for a user whom the node cannot look up.
        let is_unknown_user = user == "nobody" || user.parse::<u32>().is_ok();
        let columns = [
            (if is_unknown_user { "" } else { user }, &self.slurm.exclude_users),
            (account, &self.slurm.exclude_accounts),
            (partition, &self.slurm.exclude_partitions),
        ];
        let mut is_excluded = false;
        for (value, excluded_names) in columns {
            if excluded_names.is_empty() {
                continue;
            }
            if value.is_empty() {
                return None;
            }
            is_excluded |= value.split(',').any(|name| excluded_names.iter().any(|excluded| excluded == name));
        }
        Some(is_excluded)
    }

    fn query_slurm(&self, job_ids: &[&str]) -> anyhow::Result<ExcludedByTag> {
        let mut command = Command::new("squeue");
        command.args(["--noheader", "--all", "--states=all", "--format=%A|%u|%a|%P"]);
        command.arg(format!("--jobs={}", job_ids.join(",")));
        // Invalid UTF-8 must be an error here: a name with a replacement character would match no exclusion.
        let table = commands::run_command("squeue", command, COMMAND_TIMEOUT, |output| {
            io::read_to_string(text::utf8_reader(output.take(MAX_OUTPUT_BYTES)))
        })??;
        let mut excluded_by_tag = ExcludedByTag::new();
        for line in table.lines() {
            let columns: Vec<&str> = line.split('|').map(str::trim).collect();
            if let [id, user, account, partition] = columns[..]
                && let Some(is_excluded) = self.is_slurm_job_excluded(user, account, partition)
            {
                excluded_by_tag.insert(job_tag::slurm(id), is_excluded);
            }
        }
        Ok(excluded_by_tag)
    }
}

/// Fetches the jobs' ads from a schedd, and evaluates the `exclude` expression on each.
///
/// The ads on the node would not do: the startd has few of a job's attributes, and a job can write to its sandbox.
fn query_schedd(exclude: &Expr, schedd: &str, job_ids: &[&str]) -> anyhow::Result<ExcludedByTag> {
    let arguments = [&["-name", schedd, "-allusers", "-long"], job_ids].concat();
    let ads = commands::run("condor_q", &arguments, COMMAND_TIMEOUT, |output| {
        let mut bytes = Vec::new();
        output.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    })??;
    let id_expression: Expr = r#"strcat(ClusterId, ".", ProcId)"#.parse()?;
    let mut reader = Reader::new(&ads[..]);
    let mut ad = Ad::default();
    let mut excluded_by_tag = ExcludedByTag::new();
    loop {
        match reader.read(&mut ad)? {
            Next::End => return Ok(excluded_by_tag),
            Next::Damaged(_) => {}
            Next::Ad => {
                let mut id = Vec::new();
                Context::new(&ad).evaluate(&id_expression)?.write_to(&mut id);
                let tag = job_tag::htcondor(schedd, &text::decode(&id));
                excluded_by_tag.insert(tag, evaluate_exclude(exclude, &ad) == Some(true));
            }
        }
    }
}

/// Returns the tags of all jobs that a chunk mentions, with repetitions.
fn job_tags(chunk: &Chunk) -> impl Iterator<Item = &String> {
    let in_series = chunk.series.keys().filter(|key| key.part == Part::Job).map(|key| &key.id);
    let in_events = chunk.events.iter().filter_map(|event| event.job.as_ref());
    let in_holdings = chunk.assignments.iter().map(|(holding, _)| &holding.job);
    in_series.chain(in_events).chain(in_holdings)
}

/// Keeps only the jobs whose tags `is_allowed` accepts. Also removes anything that may be about a job but has no tag.
pub fn retain_jobs(chunk: &mut Chunk, is_allowed: impl Fn(&str) -> bool) {
    chunk.series.retain(|key, _| match key.part {
        Part::Job => is_allowed(&key.id),
        // An external collector's line with `type=job` becomes a device with this prefix.
        Part::Device => !key.id.starts_with("job "),
        _ => true,
    });
    chunk.assignments.retain(|(holding, _)| is_allowed(&holding.job));
    chunk.events.retain(|event| event.job.as_deref().is_none_or(&is_allowed));
    for event in chunk.events.iter_mut().filter(|event| event.job.is_none()) {
        // The kernel's messages name programs, except those about hardware and links. NVML's XID events name none.
        let names_no_program =
            matches!(event.kind, EventKind::Hardware | EventKind::LinkDown) || event.text.starts_with("XID ");
        if !names_no_program {
            event.text = WITHHELD.into();
        }
    }
}

/// Removes excluded jobs from each sample, and caches which of the node's jobs are excluded.
pub struct JobFilter {
    exclusions: Exclusions,
    excluded_by_tag: ExcludedByTag,
    /// When the scheduler was last queried about each job, within the last [`RETRY_INTERVAL`].
    queried_at: HashMap<String, Instant>,
    last_error: Option<String>,
}

impl JobFilter {
    /// Creates a filter, or returns `None` if nothing is excluded.
    pub fn new(exclusions: &Exclusions) -> Option<JobFilter> {
        if exclusions.htcondor.is_none() && !exclusions.has_slurm_exclusions() {
            return None;
        }
        Some(JobFilter {
            exclusions: exclusions.clone(),
            excluded_by_tag: ExcludedByTag::new(),
            queried_at: HashMap::new(),
            last_error: None,
        })
    }

    /// Removes the jobs that are excluded or may be excluded, and adds a note that counts the latter.
    pub fn apply(&mut self, output: &mut ProbeOutput) {
        let current_tags: BTreeSet<String> = output.hosts.values().flat_map(job_tags).cloned().collect();
        self.excluded_by_tag.retain(|tag, _| current_tags.contains(tag));
        self.queried_at.retain(|tag, time| current_tags.contains(tag) && time.elapsed() < RETRY_INTERVAL);
        let is_due = |tag: &&String| !self.excluded_by_tag.contains_key(*tag) && !self.queried_at.contains_key(*tag);
        let due_tags: Vec<&String> = current_tags.iter().filter(is_due).collect();
        self.query_schedulers(due_tags);

        for chunk in output.hosts.values_mut() {
            retain_jobs(chunk, |tag| self.excluded_by_tag.get(tag) == Some(&false));
        }
        let unknown_count = current_tags.iter().filter(|tag| !self.excluded_by_tag.contains_key(*tag)).count();
        if unknown_count > 0 {
            output.notes.push(format!(
                "left out {} that may be excluded: squeue or condor_q gave no answer on this node",
                counted(unknown_count as u64, "job")
            ));
        }
    }

    /// Finds out which of these jobs are excluded, with one query for each scheduler that has exclusions.
    fn query_schedulers(&mut self, tags: Vec<&String>) {
        let mut slurm_ids = Vec::new();
        let mut ids_by_schedd = BTreeMap::<&str, Vec<&str>>::new();
        for tag in tags {
            self.queried_at.insert(tag.clone(), Instant::now());
            match tag.split_once(':') {
                Some(("slurm", id)) if self.exclusions.has_slurm_exclusions() => slurm_ids.push(id),
                Some(("htcondor", job)) if self.exclusions.htcondor.is_some() => {
                    if let Some((schedd, id)) = job.rsplit_once('#') {
                        ids_by_schedd.entry(schedd).or_default().push(id);
                    }
                }
                _ => {
                    self.excluded_by_tag.insert(tag.clone(), false);
                }
            }
        }
        let mut responses = Vec::new();
        if !slurm_ids.is_empty() {
            responses.push(self.exclusions.query_slurm(&slurm_ids));
        }
        if let Some(exclude) = &self.exclusions.htcondor {
            for (schedd, ids) in &ids_by_schedd {
                responses.push(query_schedd(exclude, schedd, ids));
            }
        }
        for response in responses {
            match response {
                Ok(excluded_by_tag) => self.excluded_by_tag.extend(excluded_by_tag),
                Err(error) => self.log_if_new(&error),
            }
        }
    }

    /// Logs a failed query. The error can name a job, so it goes only to this host's log and not into a note.
    fn log_if_new(&mut self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        if self.last_error.as_ref() != Some(&message) {
            tracing::warn!("cannot ask the scheduler which jobs are excluded: {message}");
            self.last_error = Some(message);
        }
    }
}
