//! Tells the jobs in a Slurm document apart.
//!
//! One record of Slurm's cannot say whether it continues an earlier one with its id or is another job after the ids
//! have wrapped. So all records of an id share a document, and are divided here, where they can be seen together.

mod pieces;

use std::collections::HashSet;

use crate::attempt::State;
use crate::document::{Document, digest};
use crate::facts::{Phase, Role, Run, Share, Submission, SubmissionKey, Submissions, UNKNOWN_START, UNKNOWN_USER};
use crate::merge::{Merge, value};
use crate::{UnixSeconds, hostlist};

/// An array's id names another task when its owner gets it again this much later.
const ERA_SECONDS: i64 = 90 * 86_400;
/// How long after its last sign of life a job may still be requeued, if nothing says that it was.
const AFTER_FAULT_SECONDS: i64 = 3600;
/// Where only starts are known, the time in the queue comes on top.
const LONGEST_WAIT_SECONDS: i64 = 7 * 86_400;
/// The controller forgets an ended job after `MinJobAge`, and until then it can be requeued by hand.
const AFTER_END_SECONDS: i64 = 300;
/// How far a compute element's clock may be ahead of Slurm's.
const SKEW_SECONDS: i64 = 300;

pub type Entry = (SubmissionKey, Submission);

fn user((_, submission): &Entry) -> Option<&str> {
    value(&submission.description).map(|it| it.user.as_str()).filter(|user| *user != UNKNOWN_USER)
}

fn start((_, submission): &Entry) -> Option<UnixSeconds> {
    submission.runs.entries().last().map(|(start, _)| *start).filter(|start| *start != UNKNOWN_START)
}

/// As near to its submission as is known.
fn date(entry: &Entry) -> Option<UnixSeconds> {
    Some(entry.0.submitted).filter(|at| *at > 0).or_else(|| start(entry))
}

/// A fixed-width table cuts a long name short, and ends it in `+`.
fn may_be_same_name(a: &str, b: &str) -> bool {
    let is_start_of = |cut: &str, whole: &str| cut.strip_suffix('+').is_some_and(|start| whole.starts_with(start));
    a == b || is_start_of(a, b) || is_start_of(b, a)
}

/// Saved output may lack the cluster, and may lack the user or have only their number.
fn may_be_alike(a: &Entry, b: &Entry) -> bool {
    let may_be_same_user =
        |(a, b): (&str, &str)| may_be_same_name(a, b) || a.starts_with("uid ") != b.starts_with("uid ");
    (may_be_same_name(&a.0.scheduler, &b.0.scheduler) || a.0.scheduler.is_empty() || b.0.scheduler.is_empty())
        && user(a).zip(user(b)).is_none_or(may_be_same_user)
}

/// `known` has the better key.
fn is_same_record(known: &Entry, other: &Entry) -> bool {
    let is_same = match (start(known), date(other)) {
        _ if known.0.submitted == other.0.submitted => true,
        (_, None) => date(known).is_some(),
        (Some(at), _) => start(other) == Some(at),
        // One has the submission alone, and the other the start.
        (None, Some(at)) => {
            other.0.submitted < 0
                && known.0.submitted > 0
                && (0..ERA_SECONDS).contains(&at.saturating_sub(known.0.submitted))
        }
    };
    let are_pieces = || {
        other.0.submitted < 0 && (pieces::continues_in(&known.1, &other.1) || pieces::continues_in(&other.1, &known.1))
    };
    (is_same || are_pieces()) && may_be_alike(known, other)
}

fn continues(before: &Entry, next: &Entry) -> bool {
    let (Some(status), true) = (value(&before.1.status), may_be_alike(before, next)) else { return false };
    let last_sign = status.since.or_else(|| date(before));
    let is_within = |seconds: i64| date(next).zip(last_sign).map(|(next, last)| next.saturating_sub(last) <= seconds);
    let limit = value(&before.1.description).and_then(|it| it.request.wall_seconds).unwrap_or(0);
    let [old_name, new_name] = [before, next].map(|entry| value(&entry.1.description).map(|it| &it.name));
    match (status.phase, status.keyword.as_deref()) {
        _ if status.verdict.is_some_and(|verdict| verdict.state == State::Evicted) => {
            is_within(ERA_SECONDS) != Some(false)
        }
        (_, Some("NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL")) => {
            is_within(if next.0.submitted > 0 { AFTER_FAULT_SECONDS } else { LONGEST_WAIT_SECONDS }) != Some(false)
        }
        (Phase::Completed | Phase::Removed, _) => old_name == new_name && is_within(AFTER_END_SECONDS) == Some(true),
        // Its end has not been seen.
        _ => old_name == new_name && is_within(limit.clamp(LONGEST_WAIT_SECONDS, ERA_SECONDS)) != Some(false),
    }
}

/// A compute element's record of a job that it handed to Slurm.
fn is_stand_in((_, submission): &Entry) -> bool {
    value(&submission.description).is_some_and(|it| it.role == Role::Pilot)
}

/// Gives the Slurm job its VO. Only the same account can vouch for a job, as anyone can write any id into an ad.
fn adopt(chains: &mut Vec<Vec<Entry>>, stand_in: Entry) {
    let handed_over = stand_in.0.submitted.saturating_sub(SKEW_SECONDS);
    let is_it = |chain: &&mut Vec<Entry>| {
        user(&chain[0]) == user(&stand_in)
            && !is_stand_in(&chain[0])
            && date(&chain[0]).is_some_and(|at| (handed_over..handed_over.saturating_add(ERA_SECONDS)).contains(&at))
    };
    let (Some(chain), Some(grid)) = (chains.iter_mut().find(is_it), value(&stand_in.1.description)) else {
        return chains.push(vec![stand_in]);
    };
    for description in chain.iter_mut().filter_map(|(_, submission)| submission.description.as_mut()) {
        let own = &mut description.value;
        (own.role, own.vo, own.subject, own.token_subject) =
            (Role::Pilot, grid.vo.clone(), grid.subject.clone(), grid.token_subject.clone());
    }
}

/// The mark of a job that had another's id and submission in a saved table, as an array's tasks can.
fn sibling_mark((key, _): &Entry) -> Option<&str> {
    Some(key.scheduler_id.split_once('#')?.1)
}

/// A row that is a sibling in one file can be the first with its id in another. It then counts as the sibling alone.
fn remove_siblings_runs(records: &mut Vec<Entry>, siblings: &[Entry]) {
    let summary = |(start, run): (&UnixSeconds, &Run)| {
        let outcome = value(&run.outcome).map(|outcome| (outcome.exit, outcome.stop.clone()));
        (*start, value(&run.usage).map(|usage| usage.wall_seconds), value(&run.place).cloned(), outcome)
    };
    let runs = siblings.iter().flat_map(|(_, sibling)| sibling.runs.entries());
    let known = HashSet::<_>::from_iter(runs.map(|(start, run)| summary((start, run))));
    records.retain_mut(|(_, record)| {
        let never_ran = record.runs.entries().is_empty();
        record.runs.retain(|start, run| !known.contains(&summary((start, run))));
        never_ran || !record.runs.entries().is_empty()
    });
}

/// Gives each run what only the controller says of its request. The accounts may not count GPUs at all.
fn complete_requests(submission: &mut Submission) {
    let Some(described) = value(&submission.description).map(|description| description.request) else { return };
    for run in submission.runs.values_mut() {
        let on_hosts = |share: &Share| match share.gpus.len() {
            0 => 0,
            each => each.saturating_mul(hostlist::expand(&share.hosts).map_or(0, |hosts| hosts.len())),
        };
        let in_shares = value(&run.shares).into_iter().flatten().map(on_hosts).fold(0, usize::saturating_add);
        let Some(request) = run.request.as_mut().map(|request| &mut request.value) else { continue };
        let counts = [request.gpus, u32::try_from(in_shares).ok(), described.gpus];
        request.gpus = counts.into_iter().flatten().find(|gpus| *gpus > 0).or(request.gpus);
        request.memory_per = request.memory_per.or(described.memory_per);
    }
}

/// Each job's id, with its records in order.
pub fn jobs(document: &Document, submissions: &Submissions) -> Vec<(String, Vec<Entry>)> {
    let described = submissions.entries().iter().filter(|(_, submission)| submission.description.is_some());
    let (stand_ins, found): (Vec<Entry>, Vec<Entry>) = described.cloned().partition(is_stand_in);
    let (siblings, mut found): (Vec<Entry>, Vec<Entry>) =
        found.into_iter().partition(|entry| sibling_mark(entry).is_some());
    if !siblings.is_empty() {
        remove_siblings_runs(&mut found, &siblings);
    }
    // The best key comes first, and is the one that is kept.
    found.sort_by_key(|entry| {
        (entry.0.submitted <= 0, date(entry).is_none(), entry.0.scheduler.is_empty(), date(entry))
    });
    let mut records: Vec<Entry> = Vec::new();
    for mut entry in found {
        pieces::join(&mut entry.1);
        match records.iter_mut().rfind(|known| is_same_record(known, &entry)) {
            Some(known) => {
                known.1.merge(entry.1);
                pieces::join(&mut known.1);
            }
            None => records.push(entry),
        }
    }
    for (_, record) in &mut records {
        complete_requests(record);
    }
    records.sort_by_key(|entry| (date(entry), entry.0.submitted.unsigned_abs()));

    let mut chains: Vec<Vec<Entry>> = Vec::new();
    for entry in records {
        let last_alike = chains.iter_mut().rfind(|chain| may_be_alike(&chain[0], &entry));
        match last_alike.filter(|chain| continues(&chain[chain.len() - 1], &entry)) {
            Some(chain) => chain.push(entry),
            None => chains.push(vec![entry]),
        }
    }
    stand_ins.into_iter().for_each(|stand_in| adopt(&mut chains, stand_in));

    let task_of = |first: &Entry| {
        let era = (date(first).unwrap_or(0) / ERA_SECONDS).to_string();
        digest(&[&document.origin, &document.key.task, user(first).unwrap_or(""), &first.0.scheduler, &era])
    };
    let job_id =
        |task: u64, which: &str| format!("{task:016x}{:016x}", digest(&[&task.to_string(), &document.key.job, which]));
    let mut jobs = Vec::new();
    let mut tasks = Vec::new();
    for chain in chains {
        let task = task_of(&chain[0]);
        let earlier = tasks.iter().filter(|known| **known == task).count();
        tasks.push(task);
        jobs.push((job_id(task, &earlier.to_string()), chain));
    }
    let mut sibling_ids = HashSet::new();
    for mut sibling in siblings {
        let id = job_id(task_of(&sibling), sibling_mark(&sibling).unwrap_or_default());
        sibling.0.scheduler_id.clone_from(&document.key.job);
        // Files with and without the time of submission give it two keys.
        if sibling_ids.insert(id.clone()) {
            jobs.push((id, vec![sibling]));
        }
    }
    jobs
}
