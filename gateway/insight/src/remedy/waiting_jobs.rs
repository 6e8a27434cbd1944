//! The commands that edit pending jobs whose request can never be met.

use gridscope_schema::batch::{MatchVerdict, Resource};
use gridscope_schema::catalogue::{Audience, Fix};

use super::MAX_IDS_PER_COMMAND;
use super::plan::{Plan, request_attribute};
use super::quoting::{is_safe_to_paste, shell_word};
use crate::cause::{Remedy, RemedyKind};
use crate::waiting::may_be_met_by_later_pilot;

/// A change to pending jobs.
struct Edit {
    text: &'static str,
    kind: RemedyKind,
    /// The arguments that follow the job ids in `condor_qedit`.
    arguments: String,
}

pub(super) fn remedy(plan: &Plan) -> Option<Remedy> {
    let ids = plan.stuck_ids();
    if ids.is_empty() {
        return None;
    }
    let batches = ids.chunks(MAX_IDS_PER_COMMAND);
    if plan.cause.example.fix == Some(Fix::FitPartitionTime) {
        let partition = plan.cause.attempt.description.partition.as_deref().filter(|name| is_safe_to_paste(name))?;
        let limit = format!("\"$(sinfo --noheader --partition={partition} --format=%l | head -n 1)\"");
        let lines = batches.map(|batch| format!("scontrol update JobId={} TimeLimit={limit}", batch.join(",")));
        return Some(Remedy::new(
            RemedyKind::Commands,
            "If the partition's limit is enough for the jobs:",
            lines.collect(),
        ));
    }
    if plan.request.audience != Audience::HtCondor {
        return None;
    }
    let verdict = plan.cause.example.match_verdict.as_ref()?;
    let edit = if !verdict.concurrency_limits.is_empty() {
        lower_concurrency_limits(verdict)?
    } else if !verdict.shortfalls.is_empty() {
        lower_requests(verdict)?
    } else {
        drop_unmet_clauses(verdict)?
    };
    let lines = batches.map(|batch| format!("condor_qedit {} {}", batch.join(" "), edit.arguments));
    Some(Remedy::new(edit.kind, edit.text, lines.collect()))
}

fn lower_concurrency_limits(verdict: &MatchVerdict) -> Option<Edit> {
    let mut entries = Vec::new();
    for limit in &verdict.concurrency_limits {
        let permille = limit.needed_permille.min(limit.limit_permille.unwrap_or(u64::MAX));
        if permille == 0 || !is_safe_to_paste(&limit.name) {
            return None;
        }
        entries.push(format!("{}:{}", limit.name, permille as f64 / 1000.0));
    }
    let arguments = format!("'ConcurrencyLimits=\"{}\"'", entries.join(","));
    Some(Edit { text: "If the pool's whole limit is enough for the jobs:", kind: RemedyKind::Commands, arguments })
}

fn lower_requests(verdict: &MatchVerdict) -> Option<Edit> {
    let shortfalls = &verdict.shortfalls;
    let assignments = shortfalls.iter().map(|shortfall| request_attribute(shortfall.resource, shortfall.largest));
    let arguments = assignments.collect::<Option<Vec<_>>>()?.join(" ");
    if shortfalls.iter().any(|shortfall| shortfall.resource == Resource::Gpus && shortfall.largest == 0) {
        return Some(Edit { text: "If the jobs can run without a GPU:", kind: RemedyKind::LaterCommands, arguments });
    }
    Some(Edit { text: "If the largest slot is enough for the jobs:", kind: RemedyKind::Commands, arguments })
}

fn drop_unmet_clauses(verdict: &MatchVerdict) -> Option<Edit> {
    let (unmet, met): (Vec<_>, Vec<_>) = verdict.clauses.iter().partition(|clause| clause.slots == 0);
    if unmet.is_empty() || met.is_empty() || unmet.iter().any(|clause| may_be_met_by_later_pilot(&clause.text)) {
        return None;
    }
    let clauses: Vec<String> = met.iter().map(|clause| format!("({})", clause.text)).collect();
    let arguments = shell_word(&format!("Requirements={}", clauses.join(" && ")))?;
    Some(Edit {
        text: "If the jobs do not need the requirement that no slot meets:",
        kind: RemedyKind::Commands,
        arguments,
    })
}
