//! Failures, holds, removals and evictions, looked up in the catalogues.

use gridscope_schema::attempt::{Attempt, Hold, State};
use gridscope_schema::catalogue;
use gridscope_schema::catalogue::{Audience, Blame, Entry, SHELL_SIGNAL_OFFSET};
use gridscope_schema::facts::{Exit, Step};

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
            alternative_code: None,
            reason: None,
            details: Vec::new(),
            verdict: None,
            host: None,
            at: None,
            is_current: true,
            resource: None,
            may_lack: None,
        }
    }

    fn of_entry(kind: Kind, entry: &Entry, attempt: &Attempt) -> Finding {
        let advice = entry.advice(Audience::of(&attempt.description), &attempt.scheduler_id);
        let finding = Finding::new(kind, entry.blame, meaning_of(entry), advice);
        Finding { is_fault: entry.is_fault(), resource: entry.resource, may_lack: entry.may_lack, ..finding }
    }
}

fn meaning_of(entry: &Entry) -> String {
    entry.name.as_ref().map_or_else(|| entry.meaning.clone(), |name| format!("{} ({name})", entry.meaning))
}

/// An exit code or a signal in plain words. `None` for success.
pub fn exit_meaning(code: Option<i64>, signal: Option<i64>, is_cms: bool) -> Option<String> {
    catalogue::exit(code, signal, is_cms).map(meaning_of)
}

/// Why an attempt came to nothing, in a few words.
pub fn outcome_meaning(attempt: &Attempt) -> Option<String> {
    (attempt.state.is_wasted() || attempt.is_lost()).then(|| of_attempt(attempt).pop())?.map(|finding| finding.meaning)
}

/// Its holds, then a failed step that its end does not account for, then its end.
pub(crate) fn of_attempt(attempt: &Attempt) -> Vec<Finding> {
    let mut findings: Vec<Finding> = attempt.holds.iter().map(|hold| of_hold(attempt, hold)).collect();
    let ending = match attempt.state {
        State::Failed | State::Retrying => Some(failure(attempt)),
        _ if attempt.is_slurm() => ending_in_slurm(attempt),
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
    let step = of_failed_step(attempt).filter(|step| ending.as_ref().is_none_or(|ending| !accounts_for(ending, step)));
    let at = attempt.ended.or(attempt.started);
    for finding in step.into_iter().chain(ending) {
        findings.push(Finding { host: attempt.host.clone(), at, is_current: attempt.is_last, ..finding });
    }
    findings
}

/// Whether the job left the queue, or was given up, without running again after this hold.
fn was_never_resolved(attempt: &Attempt, hold: &Hold) -> bool {
    attempt.is_last
        && matches!(attempt.state, State::Cancelled | State::Failed)
        && attempt.holds.last() == Some(hold)
        && attempt.started.is_none_or(|start| hold.around > start || (hold.around == start && hold.host.is_some()))
}

/// Advice for a hold or an eviction of a job that has left the queue since, and so cannot be edited or released.
pub(crate) fn after_removal(audience: Audience, finding: &Finding) -> String {
    let advice = catalogue::general_advice(audience, finding.blame, finding.resource);
    if finding.is_fault {
        format!("The job has left the queue since. {advice}")
    } else {
        "The job has left the queue since.".into()
    }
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
    if !hold.is_active && was_never_resolved(attempt, hold) {
        finding.is_current = true;
        finding.advice = after_removal(Audience::of(&attempt.description), &finding);
    }
    // The exit code of a job that was stopped at a limit is only the effect of that.
    let exit = catalogue::exit_of(attempt).filter(|_| hold.host.is_some() && finding.resource.is_none());
    if let Some(meaning) = exit.map(meaning_of) {
        let code = attempt.exit_code.map(|code| format!(" with exit code {code}")).unwrap_or_default();
        finding.details.push(format!("The program had already failed{code}: {meaning}. Look at that first."));
    }
    finding
}

fn failure(attempt: &Attempt) -> Finding {
    let (code, signal) = (attempt.exit_code, attempt.signal);
    let unexplained = |meaning, advice| Finding::new(Kind::Failure, Blame::Unknown, meaning, advice);
    let mut finding = match catalogue::failure(attempt) {
        Some(_) if !attempt.is_slurm() && code.or(signal).is_none() => return removal(attempt),
        Some(entry) => Finding::of_entry(Kind::Failure, entry, attempt),
        None if code == Some(0) => unexplained(
            "the program exited with 0, but the workflow rejected the result",
            match Audience::of(&attempt.description).is_crab() {
                true => {
                    "Read the post-job log for a failed transfer or an invalid job report, then run `crab resubmit`."
                }
                false => {
                    "A POST script failed, or another job of the same node did. DAGMan's own log (`*.dagman.out`) says which."
                }
            },
        ),
        None => unexplained(
            "no exit code was recorded, so the run does not count as a success",
            "Look for the run in the job's event log.",
        ),
    };
    finding.details.extend(failed_step(attempt).map(step_detail));
    if attempt.is_slurm() && catalogue::exit_of(attempt).is_none() {
        return Finding { reason: Some(attempt.keyword.as_deref().unwrap_or("FAILED").into()), ..finding };
    }
    let alternative_code = catalogue::ambiguous_exit(attempt).and(code).map(|code| code + SHELL_SIGNAL_OFFSET);
    Finding { code, signal, alternative_code, reason: attempt.reason.clone(), ..finding }
}

/// Of its failed steps, the one that says most: first one that ran out of memory, and the batch script last.
fn failed_step(attempt: &Attempt) -> Option<&Step> {
    let is_script = |step: &Step| matches!(step.id.as_str(), "batch" | "extern");
    let says_more = |step: &&Step| !is_script(step) || catalogue::step(step).resource.is_some();
    let failed = attempt.accounts.steps.iter().filter(|step| step.has_failed()).filter(says_more);
    failed.min_by_key(|step| {
        let entry = catalogue::step(step);
        (entry.resource.is_none(), entry.blame == Blame::Code, is_script(step))
    })
}

fn step_detail(step: &Step) -> String {
    let how = match (step.state.as_deref(), step.exit) {
        (Some("OUT_OF_MEMORY"), _) => "ran out of memory".into(),
        (Some("TIMEOUT"), _) => "reached its time limit".into(),
        (Some("NODE_FAIL"), _) => "lost a node".into(),
        (_, Some(Exit::Code(code))) => format!("exited with {code}"),
        (_, Some(Exit::Signal(signal))) => {
            format!("died of signal {signal}: {}", meaning_of(catalogue::signal(signal)))
        }
        (_, None) => "failed".into(),
    };
    let name = step.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    format!("Step {}{name} {how}.", step.id)
}

fn of_failed_step(attempt: &Attempt) -> Option<Finding> {
    let step = failed_step(attempt)?;
    let entry = match catalogue::step(step) {
        entry if attempt.state != State::Succeeded => entry,
        entry if entry.resource.is_some() => catalogue::slurm("STEP_OUT_OF_MEMORY"),
        entry if entry.blame == Blame::Code => catalogue::slurm("STEP_FAILED"),
        entry => entry,
    };
    Some(Finding { details: vec![step_detail(step)], ..Finding::of_entry(Kind::Failure, entry, attempt) })
}

/// Whether a failed step adds nothing to the job's own end. Steps also fail because their job is ended.
fn accounts_for(ending: &Finding, step: &Finding) -> bool {
    match step.resource {
        Some(_) => ending.resource == step.resource,
        None => ending.kind != Kind::Waiting,
    }
}

/// For an attempt that has not failed.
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
        State::Evicted => by_word(Kind::Eviction, word.unwrap_or("REQUEUED")),
        State::Running if attempt.is_suspended => by_word(Kind::Waiting, word.unwrap_or("SUSPENDED")),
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

/// A manager fails whenever one of its jobs does, which is no news. With CRAB's automatic splitting, that is even planned.
pub(crate) fn of_manager(manager: &Attempt, is_explained: bool) -> Vec<Finding> {
    let audience = Audience::of(&manager.description);
    let advice = match audience.is_crab() {
        true => {
            "Run `crab status --verboseErrors`. If that shows no cause, send the task name to CMS computing support."
        }
        false => {
            "Read DAGMan's own log (`*.dagman.out`): a PRE or POST script, a submit file or the DAG file is at fault."
        }
    };
    let mut findings = match manager.state {
        State::Held => manager.holds.iter().filter(|hold| hold.is_active).map(|hold| of_hold(manager, hold)).collect(),
        State::Cancelled => vec![removal(manager)],
        State::Failed if !is_explained && audience != Audience::CrabAutomatic => {
            vec![Finding::new(Kind::Manager, Blame::Unknown, "it failed, though none of its recorded jobs did", advice)]
        }
        _ => Vec::new(),
    };
    for finding in &mut findings {
        (finding.kind, finding.meaning) = (Kind::Manager, format!("DAGMan is not submitting: {}", finding.meaning));
    }
    findings
}
