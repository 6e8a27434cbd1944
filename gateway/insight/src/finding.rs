//! Describes one attempt's failures, holds, removals and evictions by looking them up in the catalogues.

use gridscope_schema::attempt::{Attempt, Hold, State};
use gridscope_schema::batch::{MatchVerdict, Resource};
use gridscope_schema::catalogue::{Audience, Blame, Entry, Fix, SHELL_SIGNAL_OFFSET};
use gridscope_schema::facts::{Exit, FailedScript, ScriptStage, Step};
use gridscope_schema::{UnixSeconds, catalogue};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingKind {
    Failure,
    Hold,
    Removal,
    Eviction,
    Waiting,
    /// DAGMan itself is held, or has stopped with no failed job to explain the stop.
    Manager,
    /// The job ran, but used its resources badly or was slowed down.
    Usage,
}

/// One thing that happened to one attempt.
#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: FindingKind,
    pub blame: Blame,
    /// False if nothing went wrong, as when a job is held by hand or waits for its turn.
    pub is_fault: bool,
    pub meaning: String,
    pub advice: String,
    /// The exit code, or the hold or eviction code.
    pub code: Option<i64>,
    pub subcode: Option<i64>,
    pub signal: Option<i64>,
    /// The other possible exit code, if the scheduler records two different codes as the same number.
    pub alternative_code: Option<i64>,
    /// The reason as the scheduler worded it.
    pub reason: Option<String>,
    pub details: Vec<String>,
    /// The result of matching a pending job against the pool's slots.
    pub match_verdict: Option<MatchVerdict>,
    pub host: Option<String>,
    pub at: Option<UnixSeconds>,
    /// Whether the job is still in the state that this event left it in.
    pub is_current: bool,
    /// The resource whose request the job exceeded.
    pub(crate) exceeded_resource: Option<Resource>,
    /// A resource that the job may have run out of, such as memory after an unexplained SIGKILL.
    pub(crate) suspected_resource: Option<Resource>,
    pub(crate) fix: Option<Fix>,
    /// The template of the program's error, if that error is the cause.
    pub(crate) error_template: Option<u32>,
    /// Whether `blame` follows from the text of the program's error.
    pub(crate) is_blamed_by_error: bool,
}

/// The fields that findings must share to count as the same cause.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FindingKey {
    kind: FindingKind,
    code: Option<i64>,
    subcode: Option<i64>,
    signal: Option<i64>,
    error_template: Option<u32>,
    meaning: String,
}

impl Finding {
    /// Creates a finding that is a fault and is current.
    pub(crate) fn new(
        kind: FindingKind,
        blame: Blame,
        meaning: impl Into<String>,
        advice: impl Into<String>,
    ) -> Finding {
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
            match_verdict: None,
            host: None,
            at: None,
            is_current: true,
            exceeded_resource: None,
            suspected_resource: None,
            fix: None,
            error_template: None,
            is_blamed_by_error: false,
        }
    }

    fn from_catalogue(kind: FindingKind, entry: &Entry, attempt: &Attempt) -> Finding {
        let advice = entry.advice(Audience::for_job(&attempt.description), &attempt.scheduler_id);
        Finding {
            is_fault: entry.is_fault(),
            exceeded_resource: entry.resource,
            suspected_resource: entry.suspected_resource,
            fix: entry.fix,
            ..Finding::new(kind, entry.blame, entry_meaning(entry), advice)
        }
    }

    pub(crate) fn key(&self) -> FindingKey {
        FindingKey {
            kind: self.kind,
            code: self.code,
            subcode: self.subcode,
            signal: self.signal,
            error_template: self.error_template,
            meaning: self.meaning.clone(),
        }
    }

    /// Makes the attempt's error the cause. What the catalogue of errors says replaces what the exit code suggests.
    fn explain_by_error(&mut self, attempt: &Attempt) {
        let Some(error) = &attempt.error else { return };
        self.error_template = Some(error.template);
        let Some(class) = &error.class else { return };
        self.meaning.clone_from(&class.meaning);
        self.advice.clone_from(&class.advice);
        self.exceeded_resource = class.resource;
        self.suspected_resource = None;
        self.fix = None;
        if class.blame != Blame::Unknown {
            self.blame = class.blame;
            self.is_blamed_by_error = true;
        }
    }

    /// Returns the resource that the job ran out of, or may have run out of.
    pub(crate) fn scarce_resource(&self) -> Option<Resource> {
        self.exceeded_resource.or(self.suspected_resource)
    }

    /// Whether the event happened at the attempt's site. A hold without a host happened in the queue.
    pub(crate) fn happened_at_site(&self) -> bool {
        self.host.is_some() || self.kind == FindingKind::Failure
    }
}

/// Returns the words that follow "At fault: ".
pub fn describe_blame(blame: Blame) -> &'static str {
    match blame {
        Blame::Code => "the task's code or settings",
        Blame::Input => "the input",
        Blame::Request => "the request",
        Blame::Site => "the site",
        Blame::Node => "a machine",
        Blame::Scheduler => "the scheduler or its policy",
        Blame::Unknown => "unknown",
    }
}

fn entry_meaning(entry: &Entry) -> String {
    match &entry.name {
        Some(name) => format!("{} ({name})", entry.meaning),
        None => entry.meaning.clone(),
    }
}

/// Describes an exit code or a signal in plain words. Returns `None` for success.
pub fn exit_meaning(code: Option<i64>, signal: Option<i64>, is_cms: bool) -> Option<String> {
    catalogue::exit(code, signal, is_cms).map(entry_meaning)
}

/// Says in a few words why an attempt was wasted or lost. Returns `None` for any other attempt.
pub fn outcome_meaning(attempt: &Attempt) -> Option<String> {
    if !attempt.state.is_wasted() && !attempt.is_lost() {
        return None;
    }
    let last_finding = of_attempt(attempt).pop()?;
    Some(last_finding.meaning)
}

/// Returns an attempt's findings: its holds, then a failed step that its end does not explain, then its end.
pub(crate) fn of_attempt(attempt: &Attempt) -> Vec<Finding> {
    let mut findings: Vec<Finding> = attempt.holds.iter().map(|hold| hold_finding(attempt, hold)).collect();
    let ending = ending_finding(attempt);
    let unexplained_step = failed_step_finding(attempt)
        .filter(|step| ending.as_ref().is_none_or(|ending| !explains_failed_step(ending, step)));
    let at = attempt.ended.or(attempt.started);
    for finding in unexplained_step.into_iter().chain(ending) {
        findings.push(Finding { host: attempt.host.clone(), at, is_current: attempt.is_last, ..finding });
    }
    findings
}

/// Describes how an attempt ended or why it is stalled. Returns `None` if there is nothing to explain.
fn ending_finding(attempt: &Attempt) -> Option<Finding> {
    if let Some(script) = attempt.failed_script
        && (script.stage == ScriptStage::Pre || catalogue::attempt_exit(attempt).is_none())
    {
        return Some(failed_script_finding(script));
    }
    match attempt.state {
        State::Failed | State::Retrying => Some(failure_finding(attempt)),
        _ if attempt.is_slurm() => slurm_ending_finding(attempt),
        State::Cancelled | State::Unknown => Some(removal_finding(attempt)),
        _ if attempt.keeps_failing_to_start() => Some(failed_launches_finding(attempt)),
        _ if attempt.is_suspended => Some(suspension_finding(attempt)),
        State::Evicted if attempt.holds.iter().all(|hold| hold.host.is_none()) => Some(eviction_finding(attempt)),
        _ => None,
    }
}

/// Whether the job left the queue, or was given up, without running again after this hold.
fn was_never_resolved(attempt: &Attempt, hold: &Hold) -> bool {
    let is_after = |start| hold.approximate_time > start || (hold.approximate_time == start && hold.host.is_some());
    attempt.is_last
        && matches!(attempt.state, State::Cancelled | State::Failed)
        && attempt.holds.last() == Some(hold)
        && attempt.started.is_none_or(is_after)
}

/// Returns the advice for a hold or an eviction of a job that has left the queue and cannot be edited or released.
pub(crate) fn advice_after_removal(audience: Audience, finding: &Finding) -> String {
    if !finding.is_fault {
        return "The job has left the queue since.".into();
    }
    let advice = catalogue::general_advice(audience, finding.blame, finding.exceeded_resource);
    format!("The job has left the queue since. {advice}")
}

fn hold_finding(attempt: &Attempt, hold: &Hold) -> Finding {
    let mut finding = Finding {
        code: hold.cause.code,
        subcode: if attempt.is_slurm() { None } else { Some(hold.cause.subcode) },
        reason: hold.cause.reason.clone(),
        host: hold.host.clone(),
        at: hold.since,
        is_current: hold.is_active,
        ..Finding::from_catalogue(FindingKind::Hold, catalogue::stop_cause(&hold.cause), attempt)
    };
    if !hold.is_active && was_never_resolved(attempt, hold) {
        finding.is_current = true;
        finding.advice = advice_after_removal(Audience::for_job(&attempt.description), &finding);
    }
    // If the job was stopped at a limit, its exit code is only an effect of the stop.
    let exit_code_matters = hold.host.is_some() && finding.exceeded_resource.is_none();
    if exit_code_matters && let Some(entry) = catalogue::attempt_exit(attempt) {
        let code = attempt.exit_code.map(|code| format!(" with exit code {code}")).unwrap_or_default();
        let detail = if attempt.error.as_ref().is_some_and(|error| error.class.is_some()) {
            format!("The program failed{code}. The hold is only an effect: {}.", finding.meaning)
        } else {
            format!("The program had already failed{code}: {}. Look at that first.", entry_meaning(entry))
        };
        finding.details.push(detail);
        finding.explain_by_error(attempt);
    } else if exit_code_matters && may_follow_crash(attempt, &finding) {
        finding.details.push(format!("The hold is probably only an effect of the error: {}.", finding.meaning));
        finding.explain_by_error(attempt);
    }
    finding
}

/// Whether a program's known error can be why its output file is missing. An event log has no exit code for such a run.
fn may_follow_crash(attempt: &Attempt, hold: &Finding) -> bool {
    let is_output_missing = (hold.code, hold.subcode) == (Some(12), Some(2)) && hold.fix.is_none();
    let has_known_error = attempt.error.as_ref().is_some_and(|error| error.class.is_some());
    is_output_missing && has_known_error && attempt.exit_code.is_none()
}

fn failed_script_finding(script: FailedScript) -> Finding {
    let stage = match script.stage {
        ScriptStage::Pre => "PRE",
        ScriptStage::Post => "POST",
    };
    let meaning = format!("the DAG node's {stage} script failed");
    let advice = format!(
        "DAGMan discards the output of a {stage} script. Run the script by hand in the DAG's folder, and fix it."
    );
    let finding = Finding::new(FindingKind::Failure, Blame::Code, meaning, advice);
    match script.exit {
        Exit::Code(code) => Finding { code: Some(code), ..finding },
        Exit::Signal(signal) => Finding { signal: Some(signal), ..finding },
    }
}

fn failure_finding(attempt: &Attempt) -> Finding {
    let has_exit_status = attempt.exit_code.is_some() || attempt.signal.is_some();
    let mut finding = match catalogue::failure(attempt) {
        Some(_) if !attempt.is_slurm() && !has_exit_status => return removal_finding(attempt),
        Some(entry) => Finding::from_catalogue(FindingKind::Failure, entry, attempt),
        None => unexplained_failure_finding(attempt),
    };
    if !catalogue::failure(attempt).is_some_and(Entry::is_decisive) {
        finding.explain_by_error(attempt);
    }
    if let Some(step) = most_informative_failed_step(attempt) {
        finding.details.push(describe_step(step));
    }
    if attempt.is_slurm() && catalogue::attempt_exit(attempt).is_none() {
        finding.reason = Some(attempt.keyword.as_deref().unwrap_or("FAILED").into());
        return finding;
    }
    if catalogue::ambiguous_exit(attempt).is_some() {
        finding.alternative_code = attempt.exit_code.map(|code| code + SHELL_SIGNAL_OFFSET);
    }
    Finding { code: attempt.exit_code, signal: attempt.signal, reason: attempt.reason.clone(), ..finding }
}

/// Describes a failure that has no catalogue entry.
fn unexplained_failure_finding(attempt: &Attempt) -> Finding {
    if attempt.exit_code != Some(0) {
        let meaning = "no exit code was recorded, so the run does not count as a success";
        return Finding::new(FindingKind::Failure, Blame::Unknown, meaning, "Look for the run in the job's event log.");
    }
    let meaning = "the program exited with 0, but the workflow rejected the result";
    let advice = if Audience::for_job(&attempt.description).is_crab() {
        "Read the post-job log for a failed transfer or an invalid job report, then run `crab resubmit`."
    } else {
        "A POST script failed, or another job of the same node did. DAGMan's own log (`*.dagman.out`) says which."
    };
    Finding::new(FindingKind::Failure, Blame::Unknown, meaning, advice)
}

/// Picks the failed Slurm step to report. A step that ran out of a resource comes first, and the batch script last.
fn most_informative_failed_step(attempt: &Attempt) -> Option<&Step> {
    let is_script = |step: &Step| matches!(step.id.as_str(), "batch" | "extern");
    let failed_steps = attempt.accounting.steps.iter().filter(|step| step.has_failed());
    let candidates = failed_steps.filter(|step| !is_script(step) || catalogue::step(step).resource.is_some());
    candidates.min_by_key(|step| {
        let entry = catalogue::step(step);
        (entry.resource.is_none(), entry.blame == Blame::Code, is_script(step))
    })
}

fn describe_step(step: &Step) -> String {
    let outcome = match (step.state.as_deref(), step.exit) {
        (Some("OUT_OF_MEMORY"), _) => "ran out of memory".into(),
        (Some("TIMEOUT"), _) => "reached its time limit".into(),
        (Some("NODE_FAIL"), _) => "lost a node".into(),
        (_, Some(Exit::Code(code))) => format!("exited with {code}"),
        (_, Some(Exit::Signal(signal))) => {
            format!("died of signal {signal}: {}", entry_meaning(catalogue::signal(signal)))
        }
        (_, None) => "failed".into(),
    };
    let name = step.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    format!("Step {}{name} {outcome}.", step.id)
}

fn failed_step_finding(attempt: &Attempt) -> Option<Finding> {
    let step = most_informative_failed_step(attempt)?;
    let mut entry = catalogue::step(step);
    if attempt.state == State::Succeeded {
        if entry.resource.is_some() {
            entry = catalogue::slurm("STEP_OUT_OF_MEMORY");
        } else if entry.blame == Blame::Code {
            entry = catalogue::slurm("STEP_FAILED");
        }
    }
    let finding = Finding::from_catalogue(FindingKind::Failure, entry, attempt);
    let is_explained = attempt.state == State::Succeeded && finding.blame == Blame::Code;
    let error_template = attempt.error.as_ref().filter(|_| is_explained).map(|error| error.template);
    Some(Finding { details: vec![describe_step(step)], error_template, ..finding })
}

/// Whether the job's own end already explains a failed step. Ending a job makes its steps fail too.
fn explains_failed_step(ending: &Finding, step: &Finding) -> bool {
    if step.exceeded_resource.is_some() {
        ending.exceeded_resource == step.exceeded_resource
    } else {
        ending.kind != FindingKind::Waiting
    }
}

/// Describes the removal, eviction or suspension of a Slurm attempt that has not failed.
fn slurm_ending_finding(attempt: &Attempt) -> Option<Finding> {
    let keyword = attempt.keyword.as_deref();
    let (kind, default_keyword) = match attempt.state {
        State::Unknown if keyword != Some("UNKNOWN_END") => {
            let advice =
                format!("`sacct -j {}` shows how it ended, if the cluster keeps accounts.", attempt.scheduler_id);
            return Some(Finding { advice, ..removal_finding(attempt) });
        }
        State::Cancelled | State::Unknown => (FindingKind::Removal, "CANCELLED"),
        State::Evicted => (FindingKind::Eviction, "REQUEUED"),
        State::Running if attempt.is_suspended => (FindingKind::Waiting, "SUSPENDED"),
        _ => return None,
    };
    let keyword = keyword.unwrap_or(default_keyword);
    Some(Finding { reason: Some(keyword.into()), ..Finding::from_catalogue(kind, catalogue::slurm(keyword), attempt) })
}

/// Describes why a Slurm job is pending, from the reason that Slurm itself gives.
pub(crate) fn of_pending_slurm_job(attempt: &Attempt) -> Finding {
    let keyword = attempt.keyword.as_deref().unwrap_or("NO_REASON");
    Finding::from_catalogue(FindingKind::Waiting, catalogue::slurm(keyword), attempt)
}

fn failed_launches_finding(attempt: &Attempt) -> Finding {
    let advice = "The job's event log says why each launch ended. If it blames the machine or HTCondor, show it to the pool's admins.";
    Finding {
        details: vec![format!("{} launches have ended before the program started.", attempt.failed_launches)],
        ..Finding::new(
            FindingKind::Waiting,
            Blame::Unknown,
            "it is given a slot again and again, but never starts",
            advice,
        )
    }
}

fn suspension_finding(attempt: &Attempt) -> Finding {
    let advice =
        format!("The job resumes when the machine allows, or after `condor_continue {}`.", attempt.scheduler_id);
    Finding {
        is_fault: false,
        ..Finding::new(FindingKind::Waiting, Blame::Scheduler, "it is suspended on its machine", advice)
    }
}

fn removal_finding(attempt: &Attempt) -> Finding {
    if attempt.is_lost() {
        let advice = "Its event log, or its output, shows how it ended. A longer history at the schedd prevents this.";
        return Finding {
            is_fault: false,
            ..Finding::new(
                FindingKind::Removal,
                Blame::Unknown,
                "it left the queue while no agent was watching, so its outcome is unknown",
                advice,
            )
        };
    }
    let entry = catalogue::removal(attempt.reason.as_deref());
    Finding { reason: attempt.reason.clone(), ..Finding::from_catalogue(FindingKind::Removal, entry, attempt) }
}

fn eviction_finding(attempt: &Attempt) -> Finding {
    match attempt.stop_cause.as_ref().filter(|stop| stop.code.is_some()) {
        Some(stop) => Finding {
            code: stop.code,
            reason: stop.reason.clone(),
            ..Finding::from_catalogue(FindingKind::Eviction, catalogue::stop_cause(stop), attempt)
        },
        None => Finding::new(
            FindingKind::Eviction,
            Blame::Scheduler,
            "the run was interrupted, for a reason that was not recorded",
            "The scheduler restarts the job. If it happens often, make jobs shorter or have them checkpoint.",
        ),
    }
}

/// Returns the findings for a manager, such as a DAGMan job.
///
/// A manager fails whenever one of its jobs fails, so its failure is reported only if no job explains it.
/// With CRAB's automatic splitting, a failed manager is part of the plan and is never reported.
pub(crate) fn of_manager(manager: &Attempt, is_explained_by_jobs: bool) -> Vec<Finding> {
    let audience = Audience::for_job(&manager.description);
    let mut findings = match manager.state {
        State::Held => {
            let active_holds = manager.holds.iter().filter(|hold| hold.is_active);
            active_holds.map(|hold| hold_finding(manager, hold)).collect()
        }
        State::Cancelled => vec![removal_finding(manager)],
        State::Failed if !is_explained_by_jobs && audience != Audience::CrabAutomatic => {
            vec![manager_failure_finding(audience)]
        }
        _ => Vec::new(),
    };
    for finding in &mut findings {
        finding.kind = FindingKind::Manager;
        finding.meaning = format!("DAGMan is not submitting: {}", finding.meaning);
    }
    findings
}

fn manager_failure_finding(audience: Audience) -> Finding {
    let advice = if audience.is_crab() {
        "Run `crab status --verboseErrors`. If that shows no cause, send the task name to CMS computing support."
    } else {
        "Read DAGMan's own log (`*.dagman.out`): a PRE or POST script, a submit file or the DAG file is at fault."
    };
    Finding::new(FindingKind::Manager, Blame::Unknown, "it failed, though none of its recorded jobs did", advice)
}
