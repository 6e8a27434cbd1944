//! Failures, holds, removals and evictions, looked up in the catalogues.

use gridscope_schema::attempt::{Attempt, Hold, State};
use gridscope_schema::catalogue::{self, Blame, Entry};
use gridscope_schema::facts::Exit;

use crate::{Finding, Kind};

impl Finding {
    pub(crate) fn new(kind: Kind, blame: Blame, meaning: impl Into<String>, advice: impl Into<String>) -> Finding {
        Finding {
            kind,
            blame,
            is_fault: true,
            meaning: meaning.into(),
            advice: advice.into(),
            code: None,
            subcode: None,
            signal: None,
            reason: None,
            details: Vec::new(),
            verdict: None,
            host: None,
            at: None,
            is_current: true,
            resource: None,
        }
    }

    fn of_entry(kind: Kind, entry: &Entry, attempt: &Attempt) -> Finding {
        let finding = Finding::new(kind, entry.blame, &entry.meaning, entry.advice(&attempt.scheduler_id));
        Finding { is_fault: entry.is_fault(), resource: entry.resource, ..finding }
    }
}

/// An exit code or a signal in plain words. `None` for success.
pub fn exit_meaning(code: Option<i64>, signal: Option<i64>, is_cms: bool) -> Option<String> {
    let entry = catalogue::exit(code, signal, is_cms)?;
    Some(entry.name.as_ref().map_or_else(|| entry.meaning.clone(), |name| format!("{} ({name})", entry.meaning)))
}

/// Why an attempt came to nothing, in a few words.
pub fn outcome_meaning(attempt: &Attempt) -> Option<String> {
    attempt.state.is_wasted().then(|| of_attempt(attempt).pop())?.map(|finding| finding.meaning)
}

/// Its holds, then its end.
pub(crate) fn of_attempt(attempt: &Attempt) -> Vec<Finding> {
    let mut findings: Vec<Finding> = attempt.holds.iter().map(|hold| of_hold(attempt, hold)).collect();
    let ending = match attempt.state {
        State::Failed if attempt.is_slurm() && attempt.signal == Some(53) => Some(Finding {
            signal: attempt.signal,
            ..Finding::of_entry(Kind::Failure, catalogue::slurm("SIGNAL_53"), attempt)
        }),
        _ if attempt.is_slurm() && attempt.exit_code.or(attempt.signal).is_none_or(|code| code == 0) => {
            ending_in_slurm(attempt)
        }
        State::Failed | State::Retrying => Some(failure(attempt)),
        State::Cancelled | State::Unknown => Some(removal(attempt)),
        _ if attempt.keeps_failing_to_start() => Some(failing_to_start(attempt)),
        _ if attempt.is_suspended => {
            let advice =
                format!("It goes on when the machine allows, or after `condor_continue {}`.", attempt.scheduler_id);
            Some(Finding {
                is_fault: false,
                ..Finding::new(Kind::Waiting, Blame::Scheduler, "it is suspended on its machine", advice)
            })
        }
        State::Evicted if attempt.holds.iter().all(|hold| hold.host.is_none()) => Some(eviction(attempt)),
        _ => None,
    };
    let (at, is_current) = (attempt.ended.or(attempt.started), attempt.is_last);
    findings.extend(ending.map(|finding| Finding { host: attempt.host.clone(), at, is_current, ..finding }));
    findings
}

fn of_hold(attempt: &Attempt, hold: &Hold) -> Finding {
    let mut finding = Finding {
        code: hold.cause.code,
        subcode: Some(hold.cause.subcode).filter(|_| !attempt.is_slurm()),
        reason: hold.cause.reason.clone(),
        host: hold.host.clone(),
        at: hold.since,
        is_current: hold.is_active,
        ..Finding::of_entry(Kind::Hold, catalogue::stop(&hold.cause), attempt)
    };
    if let Some(meaning) =
        exit_meaning(attempt.exit_code, attempt.signal, attempt.is_cms()).filter(|_| hold.host.is_some())
    {
        let code = attempt.exit_code.map(|code| format!(" with exit code {code}")).unwrap_or_default();
        finding.details.push(format!("The program had already failed{code}: {meaning}. Look at that first."));
    }
    finding
}

fn failure(attempt: &Attempt) -> Finding {
    let (code, signal) = (attempt.exit_code, attempt.signal);
    let unexplained = |meaning, advice| Finding::new(Kind::Failure, Blame::Unknown, meaning, advice);
    let mut finding = match catalogue::exit(code, signal, attempt.is_cms()) {
        Some(entry) => Finding::of_entry(Kind::Failure, entry, attempt),
        None if code == Some(0) => unexplained(
            "the program exited with 0, but the workflow rejected the result",
            "A POST script failed, or another job of the same node did. DAGMan's own log (`*.dagman.out`) says which.",
        ),
        None if attempt.reason.is_some() => return removal(attempt),
        None => unexplained(
            "no exit code was recorded, so the run does not count as a success",
            "Look for the run in the job's event log.",
        ),
    };
    finding.meaning = exit_meaning(code, signal, attempt.is_cms()).unwrap_or(finding.meaning);
    Finding { code, signal, reason: attempt.reason.clone(), ..finding }
}

/// For an attempt whose program has not failed by itself.
fn ending_in_slurm(attempt: &Attempt) -> Option<Finding> {
    let by_word = |kind, word: &str| Finding {
        reason: Some(word.into()),
        ..Finding::of_entry(kind, catalogue::slurm(word), attempt)
    };
    let word = attempt.keyword.as_deref();
    Some(match attempt.state {
        State::Unknown if word != Some("UNKNOWN_END") => {
            let advice =
                format!("`sacct -j {}` shows how it ended, if the cluster keeps accounts.", attempt.scheduler_id);
            Finding { advice, ..removal(attempt) }
        }
        State::Cancelled | State::Unknown => by_word(Kind::Removal, word.unwrap_or("CANCELLED")),
        State::Failed | State::Retrying => by_word(Kind::Failure, word.unwrap_or("FAILED")),
        State::Evicted => by_word(Kind::Eviction, word.unwrap_or("REQUEUED")),
        State::Running if attempt.is_suspended => by_word(Kind::Waiting, word.unwrap_or("SUSPENDED")),
        State::Succeeded => {
            let step = attempt.accounts.steps.iter().find(|step| step.has_failed())?;
            let (word, how) = match step.exit {
                Some(Exit::Code(code)) => ("STEP_FAILED", format!("exited with {code}")),
                _ if step.state.as_deref() == Some("OUT_OF_MEMORY") => {
                    ("STEP_OUT_OF_MEMORY", "ran out of memory".into())
                }
                _ => ("STEP_FAILED", "failed".into()),
            };
            let name = step.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
            Finding {
                reason: None,
                details: vec![format!("Step {}{name} {how}.", step.id)],
                ..by_word(Kind::Failure, word)
            }
        }
        _ => return None,
    })
}

/// Slurm says itself why a job waits.
pub(crate) fn waiting_in_slurm(attempt: &Attempt) -> Finding {
    Finding::of_entry(Kind::Waiting, catalogue::slurm(attempt.keyword.as_deref().unwrap_or("NO_REASON")), attempt)
}

fn failing_to_start(attempt: &Attempt) -> Finding {
    let advice = "The job's event log says why each launch ended. If it blames the machine or HTCondor, show it to the pool's admins.";
    Finding {
        details: vec![format!("{} launches have ended before the program started.", attempt.failed_launches)],
        ..Finding::new(Kind::Waiting, Blame::Unknown, "it is given a slot again and again, but never starts", advice)
    }
}

fn removal(attempt: &Attempt) -> Finding {
    if attempt.is_lost() {
        let advice = "Its event log, or its output, shows how it ended. A longer history at the schedd keeps this from happening.";
        return Finding {
            is_fault: false,
            ..Finding::new(Kind::Removal, Blame::Unknown, "it left the queue unseen, so its outcome is unknown", advice)
        };
    }
    let entry = catalogue::removal(attempt.reason.as_deref());
    Finding { reason: attempt.reason.clone(), ..Finding::of_entry(Kind::Removal, entry, attempt) }
}

fn eviction(attempt: &Attempt) -> Finding {
    match attempt.stop.as_ref().filter(|stop| stop.code.is_some()) {
        Some(stop) => Finding {
            code: stop.code,
            reason: stop.reason.clone(),
            ..Finding::of_entry(Kind::Eviction, catalogue::stop(stop), attempt)
        },
        None => Finding::new(
            Kind::Eviction,
            Blame::Scheduler,
            "the run was interrupted, for a reason that was not recorded",
            "The job is started again by itself. If it happens often, make jobs shorter or have them checkpoint.",
        ),
    }
}

/// A manager fails whenever one of its jobs does, which is no news.
pub(crate) fn of_manager(manager: &Attempt, is_explained: bool) -> Vec<Finding> {
    let mut findings = match manager.state {
        State::Held => manager.holds.iter().filter(|hold| hold.is_active).map(|hold| of_hold(manager, hold)).collect(),
        State::Cancelled => vec![removal(manager)],
        State::Failed if !is_explained => vec![Finding::new(
            Kind::Manager,
            Blame::Unknown,
            "it failed, though none of its recorded jobs did",
            "Read DAGMan's own log (`*.dagman.out`): a PRE or POST script, a submit file or the DAG file is at fault.",
        )],
        _ => Vec::new(),
    };
    for finding in &mut findings {
        (finding.kind, finding.meaning) = (Kind::Manager, format!("DAGMan is not submitting: {}", finding.meaning));
    }
    findings
}
