//! A cause: the findings of one task that have the same codes, meaning and verdict.

use std::collections::BTreeMap;

use gridscope_schema::UnixSeconds;
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::Log;

use crate::finding::{Finding, FindingKind};
use crate::incidents::{self, Incident};
use crate::sizing::ResourceRequest;
use crate::verdict::{TIME_BUCKET_SECONDS, Verdict};

/// A job that a cause has affected.
#[derive(Clone, Debug)]
pub struct AffectedJob {
    pub job: String,
    pub scheduler_id: String,
    /// Whether the job stays failed or held until someone acts, and can be released or resubmitted.
    pub is_stuck: bool,
}

/// An action that the user can take, with the lines to paste into a shell or a submit file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    pub text: String,
    pub lines: Vec<String>,
}

/// How much of a resource an attempt had used when it was stopped, and how much it had requested.
///
/// The field order makes the attempt that used most compare greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UsageAtLimit {
    pub used: i64,
    pub requested: i64,
}

/// A group of findings that have the same codes, meaning and verdict.
#[derive(Clone, Debug)]
pub struct Cause {
    /// The finding that represents the group: the latest, with current findings preferred.
    pub example: Finding,
    /// The logs of the example's job.
    pub logs: Vec<Log>,
    pub attempts: u64,
    pub jobs: u64,
    /// The number of jobs that have not got past this cause.
    pub current_jobs: u64,
    /// The first jobs that were affected. The list has a length limit, so it can be shorter than `jobs`.
    pub affected_jobs: Vec<AffectedJob>,
    /// The verdict on a failure or a hold. Other causes, such as a wait, have none.
    pub verdict: Option<Verdict>,
    pub remedies: Vec<Remedy>,
    /// The time of the earliest finding.
    pub since: Option<UnixSeconds>,
    /// The number of attempts at each site. The key is `None` if the site is unknown or the job was not at a site.
    pub attempts_by_site: BTreeMap<Option<String>, u64>,
    /// The number of attempts on each host. The key is `None` if the host is unknown or the job was not on a host.
    pub(crate) attempts_by_host: BTreeMap<Option<String>, u64>,
    /// The highest usage of the resource that the jobs ran out of.
    pub(crate) max_usage_at_limit: Option<UsageAtLimit>,
    pub(crate) task_name: String,
    /// The request of the example's job.
    pub(crate) request: ResourceRequest,
}

impl Cause {
    /// Whether the incident covers this cause's failures or holds. `origin` is the task's origin.
    pub fn is_part_of(&self, incident: &Incident, origin: &str) -> bool {
        if self.verdict.is_none() || !self.overlaps_in_time(incident) {
            return false;
        }
        let subject = &incident.detection.subject;
        let may_blame = |blame| self.example.blame == blame || self.example.blame == Blame::Unknown;
        match subject.kind {
            incidents::IncidentType::Site => {
                may_blame(Blame::Site) && self.attempts_by_site.contains_key(&Some(subject.place.clone()))
            }
            incidents::IncidentType::Node => {
                may_blame(Blame::Node) && self.attempts_by_host.contains_key(&subject.part)
            }
            incidents::IncidentType::Holds => {
                let hold_code = self.example.code.map(|code| code.to_string());
                self.example.kind == FindingKind::Hold && subject.place == origin && subject.part == hold_code
            }
            incidents::IncidentType::Silence | incidents::IncidentType::Blank | incidents::IncidentType::Disk => false,
        }
    }

    fn overlaps_in_time(&self, incident: &Incident) -> bool {
        let lasted_until_incident = self.example.at >= Some(incident.detection.since - TIME_BUCKET_SECONDS);
        let began_before_incident_ended = incident.is_open || self.since <= Some(incident.last_seen);
        lasted_until_incident && began_before_incident_ended
    }

    /// Returns the site, if all attempts ran at the same site.
    pub fn site(&self) -> Option<&str> {
        only_key(&self.attempts_by_site)
    }

    /// Returns the host, if all attempts ran on the same host.
    pub fn host(&self) -> Option<&str> {
        only_key(&self.attempts_by_host)
    }
}

fn only_key(counts: &BTreeMap<Option<String>, u64>) -> Option<&str> {
    if counts.len() != 1 {
        return None;
    }
    counts.keys().next()?.as_deref()
}
