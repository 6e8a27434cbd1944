//! What to do about a cause, as lines that can be pasted. A name from a job's ad goes into one only if it is plain.

use std::collections::BTreeSet;

use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::{Audience, Blame};

use crate::sizing::{Occasion, Suggestion};
use crate::verdict::{Verdict, Verdicts};
use crate::{Cause, Kind, sizing};

/// A command names at most this many jobs.
const MAX_IDS: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub text: String,
    pub lines: Vec<String>,
}

fn step(text: impl Into<String>, lines: impl IntoIterator<Item = String>) -> Step {
    Step { text: text.into(), lines: lines.into_iter().collect() }
}

fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-".contains(c))
}

/// CRAB refuses any other name in a list of sites, such as one that is not like `T2_CH_CERN`.
fn is_cms_site(name: &str) -> bool {
    let parts = Vec::from_iter(name.split('_'));
    let is_word = |part: &&str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric());
    matches!(parts[..], ["T1" | "T2" | "T3", country, _, ..] if country.len() == 2) && parts.iter().all(is_word)
}

/// Where the task should not run for now. Each list is empty unless the task has succeeded somewhere outside it.
#[derive(Default)]
struct Avoided<'a> {
    sites: Vec<&'a str>,
    hosts: Vec<&'a str>,
}

impl<'a> Avoided<'a> {
    fn of(verdicts: &'a Verdicts, audience: Audience) -> Avoided<'a> {
        let places = || verdicts.all.iter().filter(|it| !it.is_over).filter_map(|it| it.place.as_ref());
        let sites = BTreeSet::from_iter(places().filter(|(_, host)| host.is_none()).map(|(site, _)| site.as_str()));
        let hosts = BTreeSet::from_iter(places().filter_map(|(_, host)| host.as_deref()));
        let usable = || verdicts.usable.iter().filter(|(_, host)| !hosts.contains(host.as_str()));
        let has_site = usable().any(|(site, _)| !site.is_empty() && !sites.contains(site.as_str()));
        let has_host = usable().any(|(_, host)| !host.is_empty());
        let listed = |names: &BTreeSet<&'a str>, may| names.iter().copied().filter(|it| may && is_plain(it)).collect();
        let mut sites: Vec<&str> = listed(&sites, has_site);
        sites.retain(|site| !audience.is_crab() || is_cms_site(site));
        Avoided { sites, hosts: listed(&hosts, has_host) }
    }

    fn requirements(&self) -> Option<String> {
        let sites =
            self.sites.iter().map(|site| format!("GLIDEIN_Site =!= \"{site}\" && GLIDEIN_CMSSite =!= \"{site}\""));
        let clauses = Vec::from_iter(sites.chain(self.hosts.iter().map(|host| format!("Machine =!= \"{host}\""))));
        (!clauses.is_empty()).then(|| clauses.join(" && "))
    }
}

struct Plan<'a> {
    cause: &'a Cause,
    avoided: Avoided<'a>,
    larger: Option<Larger>,
}

/// A request that the cause's jobs ran over.
#[derive(Clone, Copy)]
struct Larger {
    resource: Resource,
    /// What they should get, and the most that one had when it was stopped.
    wanted: i64,
    reached: i64,
}

impl Plan<'_> {
    /// The larger request, as far as the scheduler accepts it.
    fn larger(&self, occasion: Occasion) -> Option<(Resource, i64)> {
        let Larger { resource, wanted, reached } = self.larger?;
        Some((resource, self.cause.request.accepted(resource, wanted, reached, occasion)?))
    }

    fn for_the_future(&self) -> Option<Step> {
        let (cause, Avoided { sites, hosts }) = (self.cause, &self.avoided);
        let quoted = Vec::from_iter(sites.iter().map(|site| format!("'{site}'"))).join(", ");
        let (file, avoiding) = match cause.request.audience {
            Audience::WmAgent => return None,
            Audience::Crab | Audience::CrabAutomatic => {
                ("CRAB configuration", (!sites.is_empty()).then(|| format!("config.Site.blacklist = [{quoted}]")))
            }
            Audience::Slurm => {
                ("batch script", (!hosts.is_empty()).then(|| format!("#SBATCH --exclude={}", hosts.join(","))))
            }
            Audience::HtCondor => ("submit file", self.avoided.requirements().map(|it| format!("requirements = {it}"))),
        };
        let is_htcondor_hold = cause.example.kind == Kind::Hold && cause.request.audience == Audience::HtCondor;
        let larger = self.larger(Occasion::Submission).and_then(|(resource, amount)| match cause.example.code {
            Some(46) if is_htcondor_hold => Some(format!("allowed_job_duration = {amount}")),
            Some(47) if is_htcondor_hold => Some(format!("allowed_execute_duration = {amount}")),
            _ => cause.request.line(resource, amount),
        });
        let text = match self.larger.and_then(|larger| cause.request.replaced_options(larger.resource)) {
            _ if avoiding.is_some() => format!("Add to what the {file} has:"),
            Some(options) => format!("Put in the {file}, in place of {options}:"),
            None => format!("Put in the {file}:"),
        };
        Some(step(text, avoiding.into_iter().chain(larger))).filter(|step| !step.lines.is_empty())
    }

    fn resubmit_in_crab(&self, ids: &[&str]) -> Option<Step> {
        let mut command = format!("crab resubmit --task={}", Some(&self.cause.task).filter(|task| is_plain(task))?);
        command.extend((ids.len() <= MAX_IDS).then(|| format!(" --jobids={}", ids.join(","))));
        command.extend(
            (!self.avoided.sites.is_empty()).then(|| format!(" --siteblacklist={}", self.avoided.sites.join(","))),
        );
        command.extend(match self.larger(Occasion::Resubmission) {
            Some((Resource::Memory, bytes)) => Some(format!(" --maxmemory={}", bytes >> 20)),
            Some((Resource::Time, seconds)) => Some(format!(" --maxjobruntime={}", seconds / 60)),
            _ => None,
        });
        let which = if ids.len() <= MAX_IDS { "these jobs" } else { "all failed jobs" };
        let note = if self.avoided.sites.is_empty() { "" } else { ". The list replaces the task's own blacklist" };
        Some(step(format!("resubmit {which}{note}:"), [command]))
    }

    fn release_in_htcondor(&self, ids: &[&str]) -> Step {
        let edit = match self.larger(Occasion::Resubmission) {
            Some((Resource::Memory, bytes)) => Some(format!("RequestMemory={}", bytes >> 20)),
            Some((Resource::Disk, bytes)) => Some(format!("RequestDisk={}", bytes >> 10)),
            Some((Resource::Time, seconds)) => match self.cause.example.code {
                Some(46) => Some(format!("AllowedJobDuration={seconds}")),
                Some(47) => Some(format!("AllowedExecuteDuration={seconds}")),
                _ => None,
            },
            _ => None,
        };
        let commands = ids.chunks(MAX_IDS).map(|ids| ids.join(" ")).flat_map(|ids| {
            edit.iter()
                .map(|edit| format!("condor_qedit {ids} {edit}"))
                .chain([format!("condor_release {ids}")])
                .collect::<Vec<_>>()
        });
        step("release the held jobs:", commands)
    }

    fn again_in_slurm(&self, ids: &[&str]) -> Option<Step> {
        if self.cause.example.kind == Kind::Hold {
            return Some(step("release the held jobs:", [format!("scontrol release {}", ids.join(","))]));
        }
        let indexes: Option<Vec<&str>> = ids.iter().map(|id| Some(id.split_once('_')?.1)).collect();
        Some(step(
            "submit these elements again, with your script:",
            [format!("sbatch --array={} SCRIPT", indexes?.join(","))],
        ))
    }

    /// For the jobs that stay failed or held until someone acts.
    fn for_now(&self, blame: Blame) -> Option<Step> {
        let (cause, is_held) = (self.cause, self.cause.example.kind == Kind::Hold);
        let by_name = cause.request.audience.is_crab();
        let stuck =
            cause.members.iter().filter(|it| it.is_stuck).map(|it| if by_name { &it.job } else { &it.scheduler_id });
        let ids = Vec::from_iter(stuck.map(String::as_str).filter(|id| is_plain(id)));
        let needs_larger = cause.example.resource.is_some();
        let has_larger = self.larger(Occasion::Resubmission).is_some();
        let mut step = match cause.request.audience {
            _ if ids.is_empty() => return None,
            // The jobs would only run into the same limit again.
            _ if needs_larger && !has_larger => return None,
            Audience::Slurm => self.again_in_slurm(&ids)?,
            // A task's code is fixed when it is submitted.
            Audience::Crab | Audience::CrabAutomatic if blame != Blame::Code && !is_held => {
                self.resubmit_in_crab(&ids)?
            }
            Audience::HtCondor if is_held => {
                let release = self.release_in_htcondor(&ids);
                (!needs_larger || release.lines[0].starts_with("condor_qedit")).then_some(release)?
            }
            _ => return None,
        };
        let when = match blame {
            _ if has_larger => "With the larger request, ",
            Blame::Code | Blame::Input | Blame::Request | Blame::Scheduler => "Once that is fixed, ",
            _ => "To try again, ",
        };
        step.text.insert_str(0, when);
        Some(step)
    }
}

/// The catalogue's advice goes by the code, and can be wrong once the verdict is known.
pub(crate) fn advice(cause: &Cause, verdict: &Verdict, verdicts: &Verdicts) -> Option<String> {
    let Some((site, host)) = &verdict.place else {
        let is_overruled = verdict.blame == Blame::Code && matches!(cause.example.blame, Blame::Site | Blame::Node);
        return is_overruled.then(|| {
            "Other users' jobs do not fail so at these sites, and avoiding one will not help. Check the task's own \
             settings, such as its release and where its output goes."
                .into()
        });
    };
    let audience = cause.request.audience;
    let (place, avoided) = (host.as_ref().unwrap_or(site), Avoided::of(verdicts, audience));
    let can_avoid = match host {
        Some(host) => {
            avoided.hosts.contains(&host.as_str()) && matches!(audience, Audience::HtCondor | Audience::Slurm)
        }
        None => avoided.sites.contains(&site.as_str()) && audience != Audience::Slurm,
    };
    let lead = if verdict.blame == Blame::Unknown { "Read a failed job's log. " } else { "Your task needs no fix. " };
    Some(match () {
        () if verdict.is_over => {
            format!("{lead}Jobs have succeeded on {place} since, so the failed ones can run again.")
        }
        () if can_avoid => format!("{lead}Avoid {place} for now, and tell the site's admins."),
        () if host.is_some() => format!("{lead}Tell the site's admins about {place}, and run the failed jobs again."),
        () => format!(
            "{lead}It has succeeded at no other usable site, so do not exclude {place}. Tell its admins, and try again when it works."
        ),
    })
}

/// Why a larger request would not help the cause's jobs.
pub(crate) fn against_more(cause: &Cause, suggestions: &[Suggestion]) -> Option<String> {
    let found = suggestions.iter().find(|it| Some(it.resource) == cause.example.resource && it.keeps_request())?;
    Some(format!("{} {}", found.text(), found.grounds))
}

fn larger(cause: &Cause, suggestions: &[Suggestion]) -> Option<Larger> {
    let resource = cause.example.resource.filter(|_| against_more(cause, suggestions).is_none())?;
    let for_task =
        suggestions.iter().find(|advice| advice.resource == resource && advice.requested < Some(advice.suggested));
    let reached = cause.overrun.map(|(used, asked)| used.max(asked));
    let own = reached.filter(|_| cause.current_jobs > 0).map(|reached| sizing::with_margin(resource, reached, true));
    let wanted = match for_task {
        // The task's advice may already be cut to the size of the cluster's nodes.
        Some(advice) if cause.request.audience == Audience::Slurm => advice.suggested,
        _ => for_task.map(|advice| advice.suggested).max(own)?,
    };
    Some(Larger { resource, wanted, reached: reached.unwrap_or(0) })
}

pub(crate) fn steps(cause: &Cause, verdict: &Verdict, verdicts: &Verdicts, suggestions: &[Suggestion]) -> Vec<Step> {
    let is_at_one_place = verdict.place.is_some() && !verdict.is_over;
    let avoided = if is_at_one_place { Avoided::of(verdicts, cause.request.audience) } else { Avoided::default() };
    let plan = Plan { cause, avoided, larger: larger(cause, suggestions) };
    plan.for_the_future().into_iter().chain(plan.for_now(verdict.blame)).collect()
}
