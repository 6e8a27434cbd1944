//! Chooses the one piece of advice for a cause.

use gridscope_schema::catalogue::{Audience, Blame};

use super::plan::Plan;
use crate::cause::{Remedy, RemedyKind};
use crate::finding::FindingKind;
use crate::sizing::{Occasion, Suggestion, format_amount};
use crate::verdict::Verdict;

/// The commands in the catalogues' advice that change one job.
const JOB_COMMANDS: [&str; 4] = ["condor_release", "condor_qedit", "scontrol release", "scontrol update"];

/// Returns the advice for a cause that has these remedies.
pub(super) fn choose(plan: &Plan, suggestions: &[Suggestion], remedies: &[Remedy]) -> String {
    let cause = plan.cause;
    let example = &cause.example;
    let by_verdict = cause.verdict.as_ref().and_then(|verdict| for_verdict(plan, verdict));
    if let Some(advice) = by_verdict.or_else(|| for_exceeded_request(plan, suggestions)) {
        return advice;
    }
    let changes_job = JOB_COMMANDS.iter().any(|command| example.advice.contains(command));
    let was_stopped = example.kind == FindingKind::Hold || example.exceeded_resource.is_some();
    if cause.current_jobs == 0 && (changes_job || was_stopped) {
        return "Nothing is left to do, as no job is stopped by this any more.".into();
    }
    if remedies.iter().all(|remedy| remedy.kind == RemedyKind::Settings) {
        return example.advice.clone();
    }
    // The catalogue's command names only the example's job.
    let id = &cause.attempt.scheduler_id;
    let mut advice = example.advice.clone();
    for command in [
        format!("condor_release {id}"),
        format!("scontrol release {id}"),
        format!("scontrol update JobId={id} TimeLimit=MINUTES"),
    ] {
        advice = advice.replace(&format!("`{command}`"), "the commands below");
    }
    advice
}

/// Says how much to request for jobs that were stopped at a limit, or why more would not help.
fn for_exceeded_request(plan: &Plan, suggestions: &[Suggestion]) -> Option<String> {
    let resource = plan.cause.example.exceeded_resource?;
    let suggestion = suggestions.iter().find(|suggestion| suggestion.resource == resource && !suggestion.is_decrease());
    let amount = plan.increase.and_then(|increase| increase.accepted(&plan.request, Occasion::Submission));
    match (suggestion, amount) {
        (Some(suggestion), _) => {
            let mut advice = format!("{} {}", suggestion.text(), suggestion.rationale);
            if plan.increase.is_some() && plan.increase_line().is_none() && !plan.request.audience.is_crab() {
                advice += &format!(" {}", plan.cause.example.advice);
            }
            Some(advice)
        }
        (None, Some(amount)) if plan.increase_line().is_some() => {
            Some(format!("Ask for at least {}. The true need may be higher.", format_amount(resource, amount)))
        }
        _ => None,
    }
}

/// Returns the advice that replaces the catalogue's, which depends on the code alone and can contradict the verdict.
fn for_verdict(plan: &Plan, verdict: &Verdict) -> Option<String> {
    let Some(location) = &verdict.location else {
        let is_overruled = verdict.blame == Blame::Code && matches!(verdict.suggested_blame, Blame::Site | Blame::Node);
        return is_overruled.then(|| {
            "Avoiding a site or a machine will not help. Check the task's own settings, such as its release, its \
             container, how much it writes and where its output goes."
                .into()
        });
    };
    let audience = plan.request.audience;
    let exclusions = &plan.exclusions;
    let place = location.host.as_deref().unwrap_or(&location.site);
    let can_avoid = if location.host.is_some() {
        exclusions.hosts.contains(&place) && matches!(audience, Audience::HtCondor | Audience::Slurm)
    } else {
        exclusions.sites.contains(&place) && audience != Audience::Slurm
    };
    let lead = if verdict.blame == Blame::Unknown { "Read a failed job's log. " } else { "Your task needs no fix. " };
    let advice = if verdict.has_recovered {
        format!("{lead}Jobs have succeeded on {place} since, so the failed ones can run again.")
    } else if can_avoid {
        format!("{lead}Avoid {place} for now, and tell the site's admins.")
    } else if location.host.is_some() {
        format!("{lead}Tell the site's admins about {place}, and run the failed jobs again.")
    } else {
        format!(
            "{lead}It has succeeded at no other usable site, so do not exclude {place}. Tell its admins, and try again when it works."
        )
    };
    Some(advice)
}
