//! Writes the advice for a cause, and the lines that the user can paste into a shell or a submit file.
//!
//! Names come from job ads and are not trusted. A name goes into a line only if it passes `is_safe_to_paste`.

use std::collections::BTreeSet;

use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::{Audience, Blame};

use crate::cause::{Cause, Remedy};
use crate::finding::FindingKind;
use crate::sizing::{self, Occasion, Suggestion};
use crate::verdict::{TaskVerdicts, Verdict};

/// The maximum number of job ids in one HTCondor or CRAB command.
const MAX_IDS_PER_COMMAND: usize = 500;
/// HTCondor's hold code for a job that exceeded `allowed_job_duration`.
const JOB_DURATION_EXCEEDED: i64 = 46;
/// HTCondor's hold code for a job that exceeded `allowed_execute_duration`.
const EXECUTE_DURATION_EXCEEDED: i64 = 47;

/// Whether a name has no character that a shell or a configuration file would interpret.
fn is_safe_to_paste(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "_.:-".contains(character))
}

/// Whether a name has the form of `T2_CH_CERN`. CRAB refuses any other name in a list of sites.
fn is_cms_site(name: &str) -> bool {
    let parts: Vec<&str> = name.split('_').collect();
    let is_alphanumeric = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let has_tier_and_country = matches!(parts[..], ["T1" | "T2" | "T3", country, _, ..] if country.len() == 2);
    has_tier_and_country && parts.iter().all(is_alphanumeric)
}

/// The sites and hosts that the task should avoid for now.
///
/// Each list is empty unless the task has succeeded somewhere that is not on the list.
#[derive(Default)]
struct Exclusions<'a> {
    sites: Vec<&'a str>,
    hosts: Vec<&'a str>,
}

impl<'a> Exclusions<'a> {
    fn new(verdicts: &'a TaskVerdicts, audience: Audience) -> Exclusions<'a> {
        let mut failing_sites = BTreeSet::new();
        let mut failing_hosts = BTreeSet::new();
        let ongoing = verdicts.all.iter().filter(|verdict| !verdict.has_recovered);
        for location in ongoing.filter_map(|verdict| verdict.location.as_ref()) {
            match &location.host {
                Some(host) => failing_hosts.insert(host.as_str()),
                None => failing_sites.insert(location.site.as_str()),
            };
        }

        let working_places =
            || verdicts.places_with_successes.iter().filter(|place| !failing_hosts.contains(place.host.as_str()));
        let has_other_site =
            working_places().any(|place| !place.site.is_empty() && !failing_sites.contains(place.site.as_str()));
        let has_other_host = working_places().any(|place| !place.host.is_empty());

        let mut exclusions = Exclusions::default();
        if has_other_site {
            let can_be_listed = |site: &&str| is_safe_to_paste(site) && (!audience.is_crab() || is_cms_site(site));
            exclusions.sites = failing_sites.into_iter().filter(can_be_listed).collect();
        }
        if has_other_host {
            exclusions.hosts = failing_hosts.into_iter().filter(|host| is_safe_to_paste(host)).collect();
        }
        exclusions
    }

    fn crab_line(&self) -> Option<String> {
        if self.sites.is_empty() {
            return None;
        }
        let quoted_sites: Vec<String> = self.sites.iter().map(|site| format!("'{site}'")).collect();
        Some(format!("config.Site.blacklist = [{}]", quoted_sites.join(", ")))
    }

    fn slurm_line(&self) -> Option<String> {
        if self.hosts.is_empty() {
            return None;
        }
        Some(format!("#SBATCH --exclude={}", self.hosts.join(",")))
    }

    fn htcondor_line(&self) -> Option<String> {
        let site_clauses =
            self.sites.iter().map(|site| format!("GLIDEIN_Site =!= \"{site}\" && GLIDEIN_CMSSite =!= \"{site}\""));
        let host_clauses = self.hosts.iter().map(|host| format!("Machine =!= \"{host}\""));
        let clauses: Vec<String> = site_clauses.chain(host_clauses).collect();
        if clauses.is_empty() {
            return None;
        }
        Some(format!("requirements = {}", clauses.join(" && ")))
    }
}

/// A larger request for the resource that a cause's jobs ran out of.
#[derive(Clone, Copy)]
struct RequestIncrease {
    resource: Resource,
    /// The amount that the jobs should get.
    needed: i64,
    /// The highest amount that a job had when it was stopped.
    reached: i64,
}

impl RequestIncrease {
    /// Returns `None` if the jobs exceeded no request, or if a larger request would not help them.
    fn for_cause(cause: &Cause, suggestions: &[Suggestion]) -> Option<RequestIncrease> {
        let resource = cause.example.exceeded_resource?;
        if advice_against_larger_request(cause, suggestions).is_some() {
            return None;
        }
        let needed_by_task = suggestions
            .iter()
            .find(|suggestion| suggestion.resource == resource && suggestion.is_increase())
            .map(|suggestion| suggestion.suggested);
        let reached = cause.max_usage_at_limit.map(|usage| usage.used.max(usage.requested));
        let needed_by_cause = match reached {
            Some(reached) if cause.current_jobs > 0 => Some(sizing::with_margin_after_kill(resource, reached)),
            _ => None,
        };
        let needed = match needed_by_task {
            // The task's suggestion may already be capped at the size of the cluster's nodes.
            Some(needed) if cause.request.audience == Audience::Slurm => needed,
            _ => needed_by_task.max(needed_by_cause)?,
        };
        Some(RequestIncrease { resource, needed, reached: reached.unwrap_or(0) })
    }
}

/// The changes that would get a cause's jobs through, from which the remedies are written.
struct Plan<'a> {
    cause: &'a Cause,
    exclusions: Exclusions<'a>,
    increase: Option<RequestIncrease>,
}

impl Plan<'_> {
    /// Returns the resource to raise and its new amount, capped at what the scheduler accepts.
    fn accepted_increase(&self, occasion: Occasion) -> Option<(Resource, i64)> {
        let RequestIncrease { resource, needed, reached } = self.increase?;
        let amount = self.cause.request.accepted_amount(resource, needed, reached, occasion)?;
        Some((resource, amount))
    }

    /// Returns the changes to the submit file, the CRAB configuration or the batch script.
    fn for_next_submission(&self) -> Option<Remedy> {
        let request = &self.cause.request;
        let (file, exclusion_line) = match request.audience {
            Audience::WmAgent => return None,
            Audience::Crab | Audience::CrabAutomatic => ("CRAB configuration", self.exclusions.crab_line()),
            Audience::Slurm => ("batch script", self.exclusions.slurm_line()),
            Audience::HtCondor => ("submit file", self.exclusions.htcondor_line()),
        };
        let replaced_options = self.increase.and_then(|increase| request.replaced_options(increase.resource));
        let text = if exclusion_line.is_some() {
            format!("Add to what the {file} has:")
        } else if let Some(options) = replaced_options {
            format!("Put in the {file}, in place of {options}:")
        } else {
            format!("Put in the {file}:")
        };
        let lines: Vec<String> = exclusion_line.into_iter().chain(self.increase_line()).collect();
        if lines.is_empty() { None } else { Some(Remedy { text, lines }) }
    }

    /// Returns the line that makes the larger request in a new submission.
    fn increase_line(&self) -> Option<String> {
        let (resource, amount) = self.accepted_increase(Occasion::Submission)?;
        let Cause { example, request, .. } = self.cause;
        let is_htcondor_hold = example.kind == FindingKind::Hold && request.audience == Audience::HtCondor;
        match example.code {
            Some(JOB_DURATION_EXCEEDED) if is_htcondor_hold => Some(format!("allowed_job_duration = {amount}")),
            Some(EXECUTE_DURATION_EXCEEDED) if is_htcondor_hold => Some(format!("allowed_execute_duration = {amount}")),
            _ => request.submit_line(resource, amount),
        }
    }

    /// Returns the commands for the jobs that stay failed or held until someone acts.
    fn for_stuck_jobs(&self, blame: Blame) -> Option<Remedy> {
        let ids = self.stuck_job_ids();
        if ids.is_empty() {
            return None;
        }
        let needs_increase = self.cause.example.exceeded_resource.is_some();
        let has_increase = self.accepted_increase(Occasion::Resubmission).is_some();
        if needs_increase && !has_increase {
            // The jobs would only run into the same limit again.
            return None;
        }

        let is_held = self.cause.example.kind == FindingKind::Hold;
        let mut remedy = match self.cause.request.audience {
            Audience::Slurm if is_held => release_in_slurm(&ids),
            Audience::Slurm => resubmit_slurm_array(&ids)?,
            // A CRAB task's code cannot be changed after submission.
            Audience::Crab | Audience::CrabAutomatic if blame != Blame::Code && !is_held => {
                self.resubmit_in_crab(&ids)?
            }
            Audience::HtCondor if is_held => {
                let edit = self.qedit_assignment();
                if needs_increase && edit.is_none() {
                    return None;
                }
                release_in_htcondor(&ids, edit.as_deref())
            }
            _ => return None,
        };
        let opening = if has_increase {
            "With the larger request, "
        } else if matches!(blame, Blame::Code | Blame::Input | Blame::Request | Blame::Scheduler) {
            "Once that is fixed, "
        } else {
            "To try again, "
        };
        remedy.text.insert_str(0, opening);
        Some(remedy)
    }

    /// Returns the ids by which commands name the stuck jobs: CRAB's own job ids, or else the scheduler's ids.
    fn stuck_job_ids(&self) -> Vec<&str> {
        let is_crab = self.cause.request.audience.is_crab();
        let stuck_jobs = self.cause.affected_jobs.iter().filter(|job| job.is_stuck);
        let ids = stuck_jobs.map(|stuck| if is_crab { stuck.job.as_str() } else { stuck.scheduler_id.as_str() });
        ids.filter(|id| is_safe_to_paste(id)).collect()
    }

    fn resubmit_in_crab(&self, ids: &[&str]) -> Option<Remedy> {
        if !is_safe_to_paste(&self.cause.task_name) {
            return None;
        }
        let mut command = format!("crab resubmit --task={}", self.cause.task_name);
        let mut jobs = "all failed jobs";
        if ids.len() <= MAX_IDS_PER_COMMAND {
            command += &format!(" --jobids={}", ids.join(","));
            jobs = "these jobs";
        }
        let mut note = "";
        if !self.exclusions.sites.is_empty() {
            command += &format!(" --siteblacklist={}", self.exclusions.sites.join(","));
            note = ". The list replaces the task's own blacklist";
        }
        match self.accepted_increase(Occasion::Resubmission) {
            Some((Resource::Memory, bytes)) => command += &format!(" --maxmemory={}", bytes >> 20),
            Some((Resource::Time, seconds)) => command += &format!(" --maxjobruntime={}", seconds / 60),
            _ => {}
        }
        Some(Remedy { text: format!("resubmit {jobs}{note}:"), lines: vec![command] })
    }

    /// Returns the argument of `condor_qedit` that raises the request of a held job.
    fn qedit_assignment(&self) -> Option<String> {
        let (resource, amount) = self.accepted_increase(Occasion::Resubmission)?;
        match (resource, self.cause.example.code) {
            (Resource::Memory, _) => Some(format!("RequestMemory={}", amount >> 20)),
            (Resource::Disk, _) => Some(format!("RequestDisk={}", amount >> 10)),
            (Resource::Time, Some(JOB_DURATION_EXCEEDED)) => Some(format!("AllowedJobDuration={amount}")),
            (Resource::Time, Some(EXECUTE_DURATION_EXCEEDED)) => Some(format!("AllowedExecuteDuration={amount}")),
            _ => None,
        }
    }
}

fn release_in_htcondor(ids: &[&str], edit: Option<&str>) -> Remedy {
    let mut lines = Vec::new();
    for batch in ids.chunks(MAX_IDS_PER_COMMAND) {
        let ids = batch.join(" ");
        if let Some(edit) = edit {
            lines.push(format!("condor_qedit {ids} {edit}"));
        }
        lines.push(format!("condor_release {ids}"));
    }
    Remedy { text: "release the held jobs:".into(), lines }
}

fn release_in_slurm(ids: &[&str]) -> Remedy {
    let lines = ids.chunks(MAX_IDS_PER_COMMAND).map(|batch| format!("scontrol release {}", batch.join(",")));
    Remedy { text: "release the held jobs:".into(), lines: lines.collect() }
}

/// Returns `None` unless every job is an element of an array, with an id such as `123_4`.
fn resubmit_slurm_array(ids: &[&str]) -> Option<Remedy> {
    let mut indexes = Vec::new();
    for id in ids {
        let (_array_id, index) = id.split_once('_')?;
        indexes.push(index);
    }
    Some(Remedy {
        text: "submit these elements again, with your script:".into(),
        lines: vec![format!("sbatch --array={} SCRIPT", indexes.join(","))],
    })
}

/// Returns the advice that replaces the catalogue's, which depends on the code alone and can contradict the verdict.
pub(crate) fn advice_for_verdict(cause: &Cause, verdict: &Verdict, verdicts: &TaskVerdicts) -> Option<String> {
    let Some(location) = &verdict.location else {
        let is_overruled = verdict.blame == Blame::Code && matches!(cause.example.blame, Blame::Site | Blame::Node);
        return is_overruled.then(|| {
            "Other users' jobs do not fail so at these sites, and avoiding one will not help. Check the task's own \
             settings, such as its release and where its output goes."
                .into()
        });
    };
    let audience = cause.request.audience;
    let exclusions = Exclusions::new(verdicts, audience);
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

/// Explains why a larger request would not help the cause's jobs. Returns `None` if no suggestion says that.
pub(crate) fn advice_against_larger_request(cause: &Cause, suggestions: &[Suggestion]) -> Option<String> {
    let resource = cause.example.exceeded_resource?;
    let suggestion =
        suggestions.iter().find(|suggestion| suggestion.resource == resource && suggestion.keeps_request())?;
    Some(format!("{} {}", suggestion.text(), suggestion.rationale))
}

/// Returns a cause's remedies: first the changes for the next submission, then the commands for the stuck jobs.
pub(crate) fn remedies(
    cause: &Cause,
    verdict: &Verdict,
    verdicts: &TaskVerdicts,
    suggestions: &[Suggestion],
) -> Vec<Remedy> {
    let has_failing_location = verdict.location.is_some() && !verdict.has_recovered;
    let exclusions =
        if has_failing_location { Exclusions::new(verdicts, cause.request.audience) } else { Exclusions::default() };
    let plan = Plan { cause, exclusions, increase: RequestIncrease::for_cause(cause, suggestions) };
    plan.for_next_submission().into_iter().chain(plan.for_stuck_jobs(verdict.blame)).collect()
}
