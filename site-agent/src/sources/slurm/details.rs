//! What only `scontrol show job` says of a job: its share of each node, and which option asked for its memory.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::BufReader;

use gridscope_schema::facts::Share;
use gridscope_schema::hostlist;

use super::record::{Column, Record};
use super::values::Tres;
use super::{SlurmSettings, facts, scontrol, tools};
use crate::sources::commands::CommandError;

/// With more new jobs than this, one call for all loads the controller less.
const MAX_SINGLE_CALLS: usize = 5;

/// A raw id and a start.
type RunId = (String, String);

#[derive(Default)]
pub struct Details {
    /// The queued runs that have been asked about, with their memory options.
    known: HashMap<RunId, Option<String>>,
}

#[derive(Default)]
struct Answer {
    shares: Vec<Share>,
    memory_option: Option<String>,
}

fn run_id(record: &Record) -> Option<RunId> {
    Some((record.get(Column::RawId)?.to_owned(), record.get(Column::Start)?.to_owned()))
}

/// The controller forgets which GPUs a job had when it ends.
fn is_running(record: &Record) -> bool {
    record.get(Column::State) == Some("RUNNING")
}

/// A name or a comment can imitate another job's lines, so shares count only where they add up to the allocation.
fn adds_up(shares: &[Share], record: &Record) -> bool {
    let expand = |list: &str| hostlist::expand(list).unwrap_or_default();
    let hosts: Vec<Vec<String>> = shares.iter().map(|share| expand(&share.hosts)).collect();
    let gpus: usize = shares.iter().zip(&hosts).map(|(share, hosts)| share.gpus.len() * hosts.len()).sum();
    let allocated = record.get(Column::AllocTres).and_then(|tres| Tres(tres).gpus()).unwrap_or(0);
    BTreeSet::from_iter(hosts.concat()) == BTreeSet::from_iter(expand(facts::hosts(record).unwrap_or_default()))
        && (allocated == 0 || gpus == allocated as usize)
}

/// Returns the answers by raw id, and the first failure.
fn fetch(ids: &HashSet<&str>, settings: &SlurmSettings) -> (HashMap<String, Answer>, Option<CommandError>) {
    let calls: Vec<Option<&str>> =
        if ids.len() > MAX_SINGLE_CALLS { vec![None] } else { ids.iter().copied().map(Some).collect() };
    let mut answers = HashMap::<String, Answer>::new();
    let mut failure = None;
    for only in calls {
        let arguments = Vec::from_iter(["--all", "--local", "--details", "show", "job"].into_iter().chain(only));
        let result = tools::run("scontrol", &arguments, settings, |output| {
            let mut jobs = scontrol::Jobs::new(BufReader::new(output));
            while let Ok(Some((_, job))) = jobs.next_job() {
                let Ok((record, shares)) = job else { continue };
                let is_wanted = |id: &&str| only.map_or(ids.contains(id), |only| only == *id);
                if let Some(id) = record.get(Column::RawId).filter(is_wanted) {
                    let answer = Answer { shares, memory_option: record.get(Column::MemoryPer).map(String::from) };
                    // Of two with one id, one is an imitation.
                    answers.entry(id.into()).and_modify(|first| *first = Answer::default()).or_insert(answer);
                }
            }
        });
        let is_hung = matches!(result, Err(CommandError::TimedOut(..)));
        // The controller may have forgotten an ended job since it was listed.
        failure = failure.or(result.err().filter(|error| !error.to_string().contains("Invalid job id")));
        if is_hung {
            break;
        }
    }
    (answers, failure)
}

impl Details {
    /// Gives the queue's records their memory options. Returns each record's shares, if they are new, and a failure.
    pub fn add_to(
        &mut self,
        queue: &mut [(u64, Record)],
        wants_shares: bool,
        settings: &SlurmSettings,
    ) -> (Vec<Vec<Share>>, Option<CommandError>) {
        let is_wanted = |record: &&Record| {
            let lacks_option = record.get(Column::MinMemory).is_some() && facts::memory_per(record).is_none();
            facts::hosts(record).is_some() && ((wants_shares && is_running(record)) || lacks_option)
        };
        let wanted: HashSet<RunId> =
            queue.iter().map(|(_, record)| record).filter(is_wanted).filter_map(run_id).collect();
        self.known.retain(|run, _| wanted.contains(run));
        let new = wanted.iter().filter(|run| !self.known.contains_key(run)).map(|(id, _)| id.as_str()).collect();
        let (mut answers, failure) = fetch(&new, settings);
        let mut all_shares = Vec::with_capacity(queue.len());
        for (_, record) in queue {
            let mut shares = Vec::new();
            if let Some(run) = run_id(record).filter(|run| wanted.contains(run)) {
                if let Some(answer) = answers.remove(&run.0).or_else(|| failure.is_none().then(Answer::default)) {
                    shares = answer.shares;
                    self.known.entry(run.clone()).or_insert(answer.memory_option);
                }
                if let Some(Some(option)) = self.known.get(&run) {
                    record.set(Column::MemoryPer, option);
                }
            }
            all_shares.push(if !shares.is_empty() && is_running(record) && adds_up(&shares, record) {
                shares
            } else {
                Vec::new()
            });
        }
        (all_shares, failure)
    }
}
