//! A cause: the findings of one task that have the same codes, meaning and verdict.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::ErrorText;

use crate::finding::{Finding, FindingKind};
use crate::incidents::{self, Incident};
use crate::sizing::ResourceRequest;
use crate::verdict::{TIME_BUCKET_SECONDS, Verdict};
use crate::waste::WastedHours;

/// A job that a cause has affected.
#[derive(Clone, Debug)]
pub struct AffectedJob {
    pub job: String,
    pub scheduler_id: String,
    pub work_id: String,
}

impl AffectedJob {
    pub(crate) fn of(attempt: &Attempt) -> AffectedJob {
        AffectedJob {
            job: attempt.description.job.clone(),
            scheduler_id: attempt.scheduler_id.clone(),
            work_id: attempt.work_id().into(),
        }
    }
}

/// An action that the user can take, with the lines to paste into a shell or a submit file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    pub text: String,
    pub lines: Vec<String>,
    pub(crate) kind: RemedyKind,
    /// The commands for a [`script`](crate::script), if they need its functions. `lines` then only runs the script.
    pub(crate) script_commands: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RemedyKind {
    /// Lines for a submit file, a batch script or a workflow's configuration.
    Settings,
    /// Shell commands that can be run as they are.
    Commands,
    /// Shell commands that help only after the owner has fixed or decided something.
    LaterCommands,
}

impl Remedy {
    pub(crate) fn new(kind: RemedyKind, text: impl Into<String>, lines: Vec<String>) -> Remedy {
        Remedy { text: text.into(), lines, kind, script_commands: None }
    }

    /// Whether the lines go into a file, and are not commands.
    pub fn is_settings(&self) -> bool {
        self.kind == RemedyKind::Settings
    }

    /// Whether the lines are commands that can be run as they are.
    pub fn is_ready_to_run(&self) -> bool {
        self.kind == RemedyKind::Commands
    }

    /// Whether the lines only run `gridscope why --script`.
    pub fn needs_script(&self) -> bool {
        self.script_commands.is_some()
    }
}

/// The error that a cause's jobs wrote to their files.
#[derive(Clone, Debug)]
pub struct CauseError {
    pub template: u32,
    /// Where the texts of the first attempts are stored. The example's attempt comes first.
    pub sources: Vec<ErrorSource>,
    /// The example's text. The caller fetches the text, if its reader may see it.
    pub text: Option<ErrorText>,
    /// What differs between the texts, such as "5 files, all under /eos/run3".
    pub variation: Option<String>,
}

/// Identifies the run whose facts hold an error's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorSource {
    pub document_id: String,
    pub started: Option<UnixSeconds>,
}

impl ErrorSource {
    pub fn of(attempt: &Attempt) -> ErrorSource {
        ErrorSource { document_id: attempt.document_id().into(), started: attempt.started }
    }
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
    /// The attempt of the example.
    pub attempt: Box<Attempt>,
    pub error: Option<CauseError>,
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
    /// The jobs that stay failed, held or idle until someone acts, by the id that their commands take.
    pub(crate) stuck_ids: Vec<String>,
    /// The folders in which the stuck jobs could not create their output.
    pub(crate) output_folders: BTreeSet<String>,
    /// The resources that stood idle for a cause of the kind [`FindingKind::Usage`], and otherwise the lost runs.
    pub wasted: Option<WastedHours>,
    /// The metrics whose charts show the cause.
    pub metrics: Vec<String>,
}

impl Cause {
    /// Creates a cause with an example, and with no attempt counted yet.
    pub(crate) fn new(attempt: &Attempt, example: Finding) -> Cause {
        Cause {
            example,
            attempt: Box::new(attempt.clone()),
            error: None,
            attempts: 0,
            jobs: 0,
            current_jobs: 0,
            affected_jobs: Vec::new(),
            verdict: None,
            remedies: Vec::new(),
            since: None,
            attempts_by_site: BTreeMap::new(),
            attempts_by_host: BTreeMap::new(),
            max_usage_at_limit: None,
            stuck_ids: Vec::new(),
            output_folders: BTreeSet::new(),
            wasted: None,
            metrics: Vec::new(),
        }
    }

    pub(crate) fn request(&self) -> ResourceRequest {
        ResourceRequest::of(&self.attempt)
    }

    /// Returns the cause in one line: the error with its place in the source code, or else the meaning.
    pub fn title(&self) -> String {
        match self.error.as_ref().and_then(|error| error.text.as_ref()) {
            Some(text) => describe_error(&text.line, text.location.as_deref()),
            None => self.example.meaning.clone(),
        }
    }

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

/// Returns an error line with its place in the source code, unless the line already has that place.
pub fn describe_error(line: &str, location: Option<&str>) -> String {
    let is_in_line = |location: &str| {
        let (file, number) = location.rsplit_once(':').unwrap_or((location, ""));
        [location.to_owned(), format!("{file}: line {number}:"), format!("{file} line {number}")]
            .iter()
            .any(|spelling| line.contains(spelling))
    };
    match location {
        Some(location) if !is_in_line(location) => format!("{line} (in {location})"),
        _ => line.into(),
    }
}

fn only_key(counts: &BTreeMap<Option<String>, u64>) -> Option<&str> {
    if counts.len() != 1 {
        return None;
    }
    counts.keys().next()?.as_deref()
}
