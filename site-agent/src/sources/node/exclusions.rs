//! Keeps excluded jobs out of a node's samples.
//!
//! A cgroup says only which job it is, so the scheduler is asked once about each job. A job stays out of the samples
//! until the scheduler has said that no exclusion covers it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::io::Read;
use std::process::Command;
use std::time::{Duration, Instant};

use classad::{Ad, Context, Expr, Next, Reader};
use gridscope_runtime::format::counted;
use gridscope_schema::series::{Chunk, EventKind, Part, tag};

use super::probe::Findings;
use crate::forward::privacy::WITHHELD;
use crate::sources::commands;
use crate::sources::htcondor::exclusions::verdict;
use crate::sources::slurm::SlurmSettings;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 16 << 20;
/// Spares a scheduler that fails the queries of all its nodes.
const RETRY_INTERVAL: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub struct Exclusions {
    pub htcondor: Option<Expr>,
    pub slurm: SlurmSettings,
}

/// By tag: whether the job is excluded.
type Verdicts = HashMap<String, bool>;

impl Exclusions {
    fn has_slurm(&self) -> bool {
        self.slurm.exclusions_digest() != 0
    }

    /// `None` if a column that an exclusion needs has no value. squeue prints a number or `nobody` for a user whom the
    /// node cannot look up.
    fn covers_slurm_job(&self, [user, account, partition]: [&str; 3]) -> Option<bool> {
        let is_unnamed = user == "nobody" || user.parse::<u32>().is_ok();
        let columns = [
            (if is_unnamed { "" } else { user }, &self.slurm.exclude_users),
            (account, &self.slurm.exclude_accounts),
            (partition, &self.slurm.exclude_partitions),
        ];
        let mut is_excluded = false;
        for (names, excluded) in columns.into_iter().filter(|(_, excluded)| !excluded.is_empty()) {
            if names.is_empty() {
                return None;
            }
            is_excluded |= names.split(',').any(|name| excluded.iter().any(|listed| listed == name));
        }
        Some(is_excluded)
    }

    fn ask_slurm(&self, ids: &[&str]) -> anyhow::Result<Verdicts> {
        let mut command = Command::new("squeue");
        command.args(["--noheader", "--all", "--states=all", "--format=%A|%u|%a|%P"]);
        command.arg(format!("--jobs={}", ids.join(",")));
        let text = commands::run_prepared("squeue", command, COMMAND_TIMEOUT, |output| {
            io::read_to_string(output.take(MAX_OUTPUT_BYTES))
        })??;
        let of_line = |line: &str| {
            let [id, user, account, partition] = Vec::from_iter(line.split('|').map(str::trim))[..] else {
                return None;
            };
            Some((tag::slurm(id), self.covers_slurm_job([user, account, partition])?))
        };
        Ok(text.lines().filter_map(of_line).collect())
    }
}

/// The schedd is asked, as the startd has few of a job's attributes and the job can write to its sandbox.
fn ask_schedd(expression: &Expr, schedd: &str, ids: &[&str]) -> anyhow::Result<Verdicts> {
    let arguments = [&["-name", schedd, "-allusers", "-long"], ids].concat();
    let bytes = commands::run("condor_q", &arguments, COMMAND_TIMEOUT, |output| {
        let mut bytes = Vec::new();
        output.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    })??;
    let id_expression: Expr = r#"strcat(ClusterId, ".", ProcId)"#.parse()?;
    let mut reader = Reader::new(&bytes[..]);
    let mut ad = Ad::default();
    let mut verdicts = Verdicts::new();
    loop {
        match reader.read(&mut ad)? {
            Next::End => return Ok(verdicts),
            Next::Damaged(_) => {}
            Next::Ad => {
                let mut id = Vec::new();
                Context::new(&ad).evaluate(&id_expression)?.write_to(&mut id);
                let tag = tag::htcondor(schedd, &String::from_utf8_lossy(&id));
                verdicts.insert(tag, verdict(expression, &ad) == Some(true));
            }
        }
    }
}

fn tags(chunk: &Chunk) -> impl Iterator<Item = &String> {
    let of_tracks = chunk.tracks.keys().filter(|key| key.part == Part::Job).map(|key| &key.id);
    let of_events = chunk.events.iter().filter_map(|event| event.job.as_ref());
    of_tracks.chain(of_events).chain(chunk.holdings.iter().map(|(holding, _)| &holding.job))
}

/// Removes the jobs whose tags `may_leave` rejects, and whatever may be about a job without saying which.
pub fn remove_jobs(chunk: &mut Chunk, may_leave: impl Fn(&str) -> bool) {
    chunk.tracks.retain(|key, _| match key.part {
        Part::Job => may_leave(&key.id),
        // Another collector's line with `type=job`.
        Part::Device => !key.id.starts_with("job "),
        _ => true,
    });
    chunk.holdings.retain(|(holding, _)| may_leave(&holding.job));
    chunk.events.retain(|event| event.job.as_deref().is_none_or(&may_leave));
    for event in chunk.events.iter_mut().filter(|event| event.job.is_none()) {
        // The kernel's other lines name programs. NVML's own line on an XID does not.
        if !matches!(event.kind, EventKind::Hardware | EventKind::LinkDown) && !event.text.starts_with("XID ") {
            event.text = WITHHELD.into();
        }
    }
}

pub struct JobFilter {
    exclusions: Exclusions,
    verdicts: Verdicts,
    /// When the scheduler was last asked about each job that has no verdict.
    asked: HashMap<String, Instant>,
    last_failure: Option<String>,
}

impl JobFilter {
    /// `None` if nothing is excluded.
    pub fn new(exclusions: &Exclusions) -> Option<JobFilter> {
        (exclusions.htcondor.is_some() || exclusions.has_slurm()).then(|| JobFilter {
            exclusions: exclusions.clone(),
            verdicts: Verdicts::new(),
            asked: HashMap::new(),
            last_failure: None,
        })
    }

    fn ask(&mut self, tags: Vec<&String>) {
        let mut in_slurm = Vec::new();
        let mut by_schedd = BTreeMap::<&str, Vec<&str>>::new();
        for tag in tags {
            self.asked.insert(tag.clone(), Instant::now());
            match tag.split_once(':') {
                Some(("slurm", id)) if self.exclusions.has_slurm() => in_slurm.push(id),
                Some(("htcondor", job)) if self.exclusions.htcondor.is_some() => {
                    if let Some((schedd, id)) = job.rsplit_once('#') {
                        by_schedd.entry(schedd).or_default().push(id);
                    }
                }
                _ => _ = self.verdicts.insert(tag.clone(), false),
            }
        }
        let mut answers = Vec::from_iter((!in_slurm.is_empty()).then(|| self.exclusions.ask_slurm(&in_slurm)));
        if let Some(expression) = &self.exclusions.htcondor {
            answers.extend(by_schedd.iter().map(|(schedd, ids)| ask_schedd(expression, schedd, ids)));
        }
        for answer in answers {
            match answer {
                Ok(verdicts) => self.verdicts.extend(verdicts),
                // The error can name a job, so it goes only to this host's log.
                Err(error) => {
                    let failure = format!("{error:#}");
                    if self.last_failure.replace(failure.clone()).as_ref() != Some(&failure) {
                        tracing::warn!("cannot ask the scheduler which jobs are excluded: {failure}");
                    }
                }
            }
        }
    }

    pub fn apply(&mut self, findings: &mut Findings) {
        let present = BTreeSet::from_iter(findings.hosts.values().flat_map(tags).cloned());
        self.verdicts.retain(|tag, _| present.contains(tag));
        self.asked.retain(|tag, at| present.contains(tag) && at.elapsed() < RETRY_INTERVAL);
        self.ask(
            present.iter().filter(|tag| !self.verdicts.contains_key(*tag) && !self.asked.contains_key(*tag)).collect(),
        );
        for chunk in findings.hosts.values_mut() {
            remove_jobs(chunk, |tag| self.verdicts.get(tag) == Some(&false));
        }
        let unknown = present.iter().filter(|tag| !self.verdicts.contains_key(*tag)).count() as u64;
        if unknown > 0 {
            findings.notes.push(format!(
                "left out {} that may be excluded: squeue or condor_q gave no answer on this node",
                counted(unknown, "job")
            ));
        }
    }
}
