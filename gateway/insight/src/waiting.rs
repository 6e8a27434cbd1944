//! Explains why a pending job has not started.

use gridscope_runtime::format::{bytes, count, counted, duration};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::{IdIndex, MatchClass, MatchVerdict, Resource, Shortfall};
use gridscope_schema::catalogue::{Audience, Blame};
use gridscope_schema::facts::TaskKind;

use crate::finding::{self, Finding, FindingKind};

/// The match verdicts for one scheduler's pending jobs, indexed by the scheduler's job id.
pub struct MatchVerdicts {
    classes: Vec<MatchClass>,
    class_indexes: IdIndex<usize>,
}

impl MatchVerdicts {
    pub fn new(mut classes: Vec<MatchClass>) -> Self {
        let class_indexes = classes
            .iter_mut()
            .enumerate()
            .flat_map(|(index, class)| class.jobs.drain(..).map(move |id_range| (id_range, index)))
            .collect();
        MatchVerdicts { classes, class_indexes }
    }

    /// Returns a job's match verdict. If an agent and an import have each supplied a verdict, the later verdict wins.
    pub fn get(&self, scheduler_id: &str) -> Option<&MatchVerdict> {
        let verdicts = self.class_indexes.get(scheduler_id).map(|index| &self.classes[*index].verdict);
        verdicts.max_by_key(|verdict| verdict.at)
    }
}

/// Returns the finding for a pending attempt. `as_of` is the time on the scheduler's clock.
pub(crate) fn explain(attempt: &Attempt, verdict: Option<&MatchVerdict>, as_of: Option<UnixSeconds>) -> Finding {
    let deferral = describe_deferral(attempt, as_of);
    let finding = if attempt.is_slurm() {
        Finding { details: deferral.into_iter().collect(), ..finding::of_pending_slurm_job(attempt) }
    } else if let Some(deferral) = deferral {
        let meaning = "its start is deferred, or it is cooling down after a failed start";
        Finding { details: vec![deferral], ..normal_wait(meaning, "Wait.") }
    } else if attempt.description.is_local {
        normal_wait(
            "it runs on the submit host, which has not started it",
            "Check its `Requirements`, and the schedd's `START_LOCAL_UNIVERSE` or `START_SCHEDULER_UNIVERSE`.",
        )
    } else {
        match verdict {
            None => explain_missing_verdict(attempt),
            Some(verdict) if !verdict.concurrency_limits.is_empty() => explain_concurrency_limits(verdict),
            Some(verdict) if verdict.slots == 0 => normal_wait(
                "the pool has no slots at the moment",
                "In a glidein pool, wait for pilots to start. Otherwise tell the pool's admins.",
            ),
            Some(verdict) if verdict.willing == 0 => explain_unmatched(attempt, verdict),
            Some(verdict) => explain_matched(attempt, verdict),
        }
    };
    Finding { reason: attempt.reason.clone(), match_verdict: verdict.cloned(), at: attempt.queued, ..finding }
}

/// Says how long the job's start is still deferred. Returns `None` if the job may start now.
fn describe_deferral(attempt: &Attempt, as_of: Option<UnixSeconds>) -> Option<String> {
    let seconds = attempt.not_before?.saturating_sub(as_of?);
    (seconds > 0).then(|| format!("It may start in {}.", duration(seconds)))
}

/// Creates the finding for a wait that is nobody's fault.
fn normal_wait(meaning: &str, advice: &str) -> Finding {
    Finding { is_fault: false, ..Finding::new(FindingKind::Waiting, Blame::Scheduler, meaning, advice) }
}

/// Creates the finding for a wait that the job's own request causes.
fn unsatisfiable_request(meaning: impl Into<String>, advice: impl Into<String>) -> Finding {
    Finding::new(FindingKind::Waiting, Blame::Request, meaning, advice)
}

fn explain_missing_verdict(attempt: &Attempt) -> Finding {
    let advice = format!(
        "Try again in a few seconds. If this persists, the job, the queue or the pool may be too large to \
         compare: run `condor_q -better-analyze {}`. With imported files, import the output of \
         `condor_status -long` in the same command.",
        attempt.scheduler_id
    );
    Finding { blame: Blame::Unknown, ..normal_wait("it has not been compared with the pool's slots", &advice) }
}

/// Explains the wait of a job that needs more of a concurrency limit than the whole pool has.
fn explain_concurrency_limits(verdict: &MatchVerdict) -> Finding {
    let mut details = Vec::new();
    for limit in &verdict.concurrency_limits {
        if let Some(available) = limit.limit_permille.filter(|available| *available < limit.needed_permille) {
            let needed = limit.needed_permille as f64 / 1000.0;
            details.push(format!(
                "It needs {needed} of `{}`, and the pool has {} in all.",
                limit.name,
                available as f64 / 1000.0
            ));
        }
    }
    let meaning = "it needs more of a concurrency limit than the whole pool has, so it can never start";
    let advice = "Lower the amount in `concurrency_limits`, or ask the pool's admins to raise the limit.";
    Finding { details, ..unsatisfiable_request(meaning, advice) }
}

/// Explains the wait of a job that some slots are willing to run.
fn explain_matched(attempt: &Attempt, verdict: &MatchVerdict) -> Finding {
    let reason = attempt.reason.as_deref().unwrap_or_default().to_lowercase();
    let finding = if reason.contains("concurrency limit") {
        normal_wait("a concurrency limit is used up", "It starts when other jobs that share the limit end.")
    } else if reason.contains("quota") || reason.contains("ceiling") {
        normal_wait(
            "its group's quota is used up",
            "It starts when other jobs of the group end. `condor_userprio -quotas` shows the quota.",
        )
    } else if verdict.free == 0 {
        normal_wait(
            "every slot that suits it is busy",
            "It starts when other jobs end and its turn comes. A smaller request fits sooner; `condor_userprio` shows who is ahead.",
        )
    } else {
        normal_wait(
            "a slot has room for it, and it waits for its turn in matchmaking",
            "Matchmaking runs every minute or so, and serves people with a better priority first (`condor_userprio`).",
        )
    };
    let detail = format!(
        "{} of {} could run it; {} with room now.",
        count(verdict.willing),
        counted(verdict.slots, "slot"),
        count(verdict.free)
    );
    Finding { details: vec![detail], ..finding }
}

/// Explains the wait of a job that no slot is willing to run.
fn explain_unmatched(attempt: &Attempt, verdict: &MatchVerdict) -> Finding {
    let unmet_clauses: Vec<&str> =
        verdict.clauses.iter().filter(|clause| clause.slots == 0).map(|clause| clause.text.as_str()).collect();
    let has_no_gpu = |shortfall: &Shortfall| shortfall.resource == Resource::Gpus && shortfall.largest == 0;
    let mut finding = if verdict.shortfalls.iter().any(has_no_gpu) {
        unsatisfiable_request(
            "it asks for a GPU, and no suitable slot has one",
            "Submit it to a pool with GPUs, or drop `request_gpus`.",
        )
    } else if !verdict.shortfalls.is_empty() {
        explain_shortfalls(attempt, &verdict.shortfalls)
    } else if let Some(clause) = unmet_clauses.first() {
        explain_unmet_clause(attempt, clause)
    } else if verdict.suitable == 0 {
        unsatisfiable_request(
            "each requirement is met somewhere, but no slot meets them all",
            "Loosen the clause that the fewest slots meet.",
        )
    } else {
        explain_refusal_by_slots(attempt, verdict)
    };
    let clause_details =
        unmet_clauses.iter().map(|clause| format!("`{clause}` holds for 0 of {}.", counted(verdict.slots, "slot")));
    finding.details = clause_details.chain(finding.details).collect();
    finding
}

/// Explains requests that are larger than any otherwise suitable slot.
fn explain_shortfalls(attempt: &Attempt, shortfalls: &[Shortfall]) -> Finding {
    let mut nouns = Vec::new();
    let mut details = Vec::new();
    for &Shortfall { resource, requested, largest } in shortfalls {
        nouns.push(resource_noun(resource));
        details.push(format!(
            "It asks for {}; the largest request that would match is {}.",
            format_slot_amount(resource, requested),
            format_slot_amount(resource, largest)
        ));
    }
    let meaning = format!("it asks for more {} than any suitable slot has", nouns.join(" and "));
    let advice = if Audience::for_job(&attempt.description) == Audience::HtCondor {
        "Ask for less."
    } else {
        "Wait for a larger pilot, allow more sites, or ask for less in a new submission."
    };
    Finding { details, ..unsatisfiable_request(meaning, advice) }
}

/// Whether a clause is about a glidein's site, and can be met by a slot that does not exist yet.
pub(crate) fn may_be_met_by_later_pilot(clause: &str) -> bool {
    clause.to_lowercase().contains("glidein")
}

fn explain_unmet_clause(attempt: &Attempt, clause: &str) -> Finding {
    let pilots = if attempt.description.task_kind == TaskKind::Crab || may_be_met_by_later_pilot(clause) {
        " In a glidein pool such a slot may still come, once a pilot starts at a site that you asked for."
    } else {
        ""
    };
    unsatisfiable_request(format!("no slot meets `{clause}`"), format!("Loosen or drop that requirement.{pilots}"))
}

fn explain_refusal_by_slots(attempt: &Attempt, verdict: &MatchVerdict) -> Finding {
    let id = &attempt.scheduler_id;
    let advice = format!("Run `condor_q -better-analyze:reverse {id}` to see the policy, or ask the pool's admins.");
    Finding {
        details: vec![format!("The job accepts {} of {}.", count(verdict.suitable), counted(verdict.slots, "slot"))],
        ..Finding::new(
            FindingKind::Waiting,
            Blame::Scheduler,
            "the slots that suit it refuse it by their own policy",
            advice,
        )
    }
}

fn resource_noun(resource: Resource) -> &'static str {
    match resource {
        Resource::Cpus => "cores",
        Resource::Gpus => "GPUs",
        Resource::Memory => "memory",
        Resource::Disk => "disk",
        Resource::Time => "time",
    }
}

fn format_slot_amount(resource: Resource, amount: u64) -> String {
    match resource {
        Resource::Cpus => counted(amount, "core"),
        Resource::Gpus => counted(amount, "GPU"),
        Resource::Memory | Resource::Disk => bytes(amount as f64),
        Resource::Time => duration(amount as i64),
    }
}
