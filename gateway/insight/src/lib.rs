//! Why jobs failed, are held or wait, what they waste, and what to change: pure functions of records.

pub mod binning;
mod finding;
pub mod forecast;
pub mod health;
pub mod incidents;
pub mod measured;
pub mod phases;
pub mod rate;
pub mod remedy;
pub mod rules;
pub mod sizing;
mod task;
pub mod thinning;
pub mod verdict;
mod waiting;

use std::collections::{BTreeMap, HashMap};

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch::{MatchVerdict, Resource};
use gridscope_schema::catalogue::{Audience, Blame};
use gridscope_schema::facts::{Log, Role};
use gridscope_schema::{UnixSeconds, catalogue};

pub use self::finding::{exit_meaning, outcome_meaning};
pub use self::task::{StateCounts, TaskProgress};
use self::verdict::Verdict;
pub use self::waiting::Verdicts;

/// A cause lists at most this many of its jobs.
const MAX_MEMBERS: usize = 10_000;

/// As in "At fault: ...".
pub fn culprit(blame: Blame) -> &'static str {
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

/// `2026-12-25 14:10 UTC`
pub fn utc(at: UnixSeconds) -> String {
    jiff::Timestamp::from_second(at).unwrap_or_default().strftime("%Y-%m-%d %H:%M UTC").to_string()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Failure,
    Hold,
    Removal,
    Eviction,
    Waiting,
    /// DAGMan itself is held, or stopped with no failed job to explain it.
    Manager,
}

/// What happened to one attempt.
#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    pub blame: Blame,
    pub is_fault: bool,
    pub meaning: String,
    pub advice: String,
    /// The exit code, or the hold or eviction code.
    pub code: Option<i64>,
    pub subcode: Option<i64>,
    pub signal: Option<i64>,
    /// What the exit code may really have been, where the scheduler records two codes alike.
    pub alternative_code: Option<i64>,
    /// The scheduler's own words.
    pub reason: Option<String>,
    pub details: Vec<String>,
    pub verdict: Option<MatchVerdict>,
    pub host: Option<String>,
    pub at: Option<UnixSeconds>,
    /// Whether the job still stands as this left it.
    pub is_current: bool,
    /// The request that it ran over, and one that it may have.
    resource: Option<Resource>,
    may_lack: Option<Resource>,
}

impl Finding {
    fn key(&self) -> CauseKey {
        (self.kind, self.code, self.subcode, self.signal, self.meaning.clone())
    }
}

/// One of a cause's jobs.
#[derive(Clone, Debug)]
pub struct Member {
    pub job: String,
    pub scheduler_id: String,
    /// It stays failed or held until someone acts, and its scheduler lets it be released or resubmitted.
    pub is_stuck: bool,
}

/// Findings that are alike, and have one verdict.
#[derive(Clone, Debug)]
pub struct Cause {
    /// The latest, preferring one that is current.
    pub example: Finding,
    pub logs: Vec<Log>,
    pub attempts: u64,
    pub jobs: u64,
    /// The jobs that have not got past it.
    pub current_jobs: u64,
    pub members: Vec<Member>,
    /// `None` for what is no failure or hold, such as a wait.
    pub verdict: Option<Verdict>,
    pub steps: Vec<remedy::Step>,
    /// When it first happened.
    pub since: Option<UnixSeconds>,
    /// Attempts by site and by host. `None` is unknown, or none at all.
    pub sites: BTreeMap<Option<String>, u64>,
    pub hosts: BTreeMap<Option<String>, u64>,
    /// Of the resource that the job ran over: the most used, and what that attempt had asked for.
    overrun: Option<(i64, i64)>,
    task: String,
    request: sizing::Request,
    /// The example's job is held, and not removed.
    is_example_held: bool,
    /// With their places in `members`.
    job_ids: HashMap<String, usize>,
    last_attempt: Option<(String, u32)>,
}

impl Cause {
    /// Whether this is some of what the incident is about. `origin` is the task's.
    pub fn is_part_of(&self, incident: &incidents::Incident, origin: &str) -> bool {
        let incidents::Sighting { subject, since, .. } = &incident.sighting;
        let is_then = self.example.at >= Some(since - verdict::SLOT_SECONDS)
            && (incident.is_open || self.since <= Some(incident.seen));
        let is_blamed = |blame| self.example.blame == blame || self.example.blame == Blame::Unknown;
        is_then
            && self.verdict.is_some()
            && match subject.kind {
                incidents::Kind::Site => {
                    is_blamed(Blame::Site) && self.sites.contains_key(&Some(subject.place.clone()))
                }
                incidents::Kind::Node => is_blamed(Blame::Node) && self.hosts.contains_key(&subject.part),
                incidents::Kind::Holds => {
                    let code = self.example.code.map(|code| code.to_string());
                    self.example.kind == Kind::Hold && subject.place == origin && subject.part == code
                }
                incidents::Kind::Silence | incidents::Kind::Blank | incidents::Kind::Disk => false,
            }
    }

    /// The site, if it all happened at one.
    pub fn site(&self) -> Option<&str> {
        only(&self.sites)
    }

    pub fn host(&self) -> Option<&str> {
        only(&self.hosts)
    }
}

fn only(counts: &BTreeMap<Option<String>, u64>) -> Option<&str> {
    counts.keys().next().filter(|_| counts.len() == 1)?.as_deref()
}

type CauseKey = (Kind, Option<i64>, Option<i64>, Option<i64>, String);

/// Takes attempts one at a time, so that a task of any size can be explained.
#[derive(Default)]
pub struct Diagnosis {
    /// By likeness, and by the number of the verdict.
    causes: BTreeMap<(CauseKey, Option<usize>), Cause>,
    verdicts: verdict::Verdicts,
    suggestions: Vec<sizing::Suggestion>,
    /// The job of the attempt that was added last, and the causes that stopped that attempt.
    previous: (String, Vec<(CauseKey, Option<usize>)>),
}

/// Whether a release or a resubmission applies to the job, for this finding.
fn is_stuck(attempt: &Attempt, finding: &Finding) -> bool {
    let has_failed = attempt.state == State::Failed || (attempt.state == State::Cancelled && finding.is_fault);
    finding.is_current
        && match finding.kind {
            Kind::Hold => attempt.state == State::Held,
            _ => has_failed && !attempt.description.is_crab_main_job(),
        }
}

impl Diagnosis {
    /// For attempts of the task that these are about. Without them, blame goes by the catalogues alone.
    pub fn with(verdicts: verdict::Verdicts, suggestions: Vec<sizing::Suggestion>) -> Diagnosis {
        Diagnosis { verdicts, suggestions, ..Diagnosis::default() }
    }

    /// A job's attempts must come in order. `as_of` is the scheduler's clock, and `verdict` how the slots answer the job if it is pending.
    pub fn add(&mut self, attempt: &Attempt, verdict: Option<&MatchVerdict>, as_of: Option<UnixSeconds>) {
        let findings = match attempt.description.role {
            Role::Manager => finding::of_manager(attempt, self.causes.values().any(|cause| cause.current_jobs > 0)),
            Role::Probe if attempt.state.is_wasted() && attempt.state != State::Held => {
                // CRAB stops a probe at its time limit on purpose.
                let is_cut_off = catalogue::failure(attempt).is_none_or(|entry| entry.resource == Some(Resource::Time));
                if is_cut_off { Vec::new() } else { finding::of_attempt(attempt) }
            }
            Role::Probe | Role::Work | Role::Pilot | Role::Forwarded => finding::of_attempt(attempt),
        };
        let is_waiting = attempt.state == State::Pending && attempt.description.role != Role::Manager;
        let (previous_job, previous_causes) =
            std::mem::replace(&mut self.previous, (attempt.job_id.clone(), Vec::new()));
        let never_ran = attempt.started.is_none() && attempt.run.is_none();
        if attempt.is_last && attempt.state == State::Cancelled && never_ran && previous_job == attempt.job_id {
            self.mark_unresolved(attempt, &previous_causes);
        }
        for finding in findings.into_iter().chain(is_waiting.then(|| waiting::explain(attempt, verdict, as_of))) {
            self.count(attempt, finding);
        }
    }

    /// A job that was removed before it ran again has not got past what stopped its last run.
    fn mark_unresolved(&mut self, removed: &Attempt, stopped_by: &[(CauseKey, Option<usize>)]) {
        let Some(cause) = stopped_by.last().and_then(|key| self.causes.get_mut(key)) else { return };
        if cause.current_jobs == 0 && matches!(cause.example.kind, Kind::Hold | Kind::Eviction) {
            cause.example.advice = finding::after_removal(Audience::of(&removed.description), &cause.example);
        }
        cause.current_jobs = cause.jobs.min(cause.current_jobs + 1);
    }

    fn count(&mut self, attempt: &Attempt, finding: Finding) {
        let key = finding.key();
        let verdict = self.verdicts.of(attempt, &key);
        self.previous.1.push((key.clone(), verdict));
        let cause = self.causes.entry((key, verdict)).or_insert_with(|| Cause {
            example: finding.clone(),
            logs: attempt.description.logs.clone(),
            attempts: 0,
            jobs: 0,
            current_jobs: 0,
            members: Vec::new(),
            verdict: verdict.map(|number| self.verdicts.all[number].clone()),
            steps: Vec::new(),
            since: None,
            sites: BTreeMap::new(),
            hosts: BTreeMap::new(),
            overrun: None,
            task: attempt.description.task.clone(),
            request: sizing::Request::of(attempt),
            is_example_held: attempt.state == State::Held,
            job_ids: HashMap::new(),
            last_attempt: None,
        });
        // One attempt can be held for the same cause more than once.
        let this = Some((attempt.job_id.clone(), attempt.retry));
        if std::mem::replace(&mut cause.last_attempt, this.clone()) != this {
            cause.attempts += 1;
            *cause
                .sites
                .entry(attempt.site.clone().filter(|_| finding.host.is_some() || finding.kind == Kind::Failure))
                .or_default() += 1;
            *cause.hosts.entry(finding.host.clone()).or_default() += 1;
        }
        let place = *cause.job_ids.entry(attempt.job_id.clone()).or_insert(cause.jobs as usize);
        cause.jobs = cause.job_ids.len() as u64;
        cause.current_jobs = cause.jobs.min(cause.current_jobs + u64::from(finding.is_current));
        let is_stuck = is_stuck(attempt, &finding);
        let member =
            Member { job: attempt.description.job.clone(), scheduler_id: attempt.scheduler_id.clone(), is_stuck };
        match cause.members.get_mut(place) {
            Some(known) if finding.is_current => *known = member,
            None if place < MAX_MEMBERS => cause.members.push(member),
            _ => {}
        }
        cause.since = cause.since.into_iter().chain(finding.at).min();
        cause.overrun = cause.overrun.max(match finding.resource {
            Some(Resource::Memory) => attempt.memory_bytes.or(Some(0)).zip(attempt.request.memory_bytes),
            Some(Resource::Disk) => attempt.disk_bytes.or(Some(0)).zip(attempt.request.disk_bytes),
            Some(Resource::Time) => attempt.run.map(|run| run.seconds).zip(attempt.request.wall_seconds),
            _ => None,
        });
        let is_held = attempt.state == State::Held;
        if (finding.is_current, is_held, finding.at)
            > (cause.example.is_current, cause.is_example_held, cause.example.at)
        {
            cause.example = finding;
            cause.is_example_held = is_held;
            cause.logs.clone_from(&attempt.description.logs);
            cause.request = sizing::Request::of(attempt);
        }
    }

    /// The largest cause first.
    pub fn causes(self) -> Vec<Cause> {
        let mut causes: Vec<Cause> = self.causes.into_values().collect();
        for cause in &mut causes {
            cause.example.details.extend(overrun_detail(cause));
            if let Some(verdict) = cause.verdict.clone() {
                cause.steps = remedy::steps(cause, &verdict, &self.verdicts, &self.suggestions);
                let advice = remedy::advice(cause, &verdict, &self.verdicts)
                    .or_else(|| remedy::against_more(cause, &self.suggestions));
                cause.example.advice = advice.unwrap_or(std::mem::take(&mut cause.example.advice));
                cause.example.blame = verdict.blame;
            }
        }
        causes.sort_by_key(|cause| {
            std::cmp::Reverse((cause.attempts, cause.current_jobs, cause.example.is_fault, cause.example.at))
        });
        causes
    }
}

fn overrun_detail(cause: &Cause) -> Option<String> {
    let (used, requested) = cause.overrun?;
    let resource = cause.example.resource?;
    let mut detail = format!("It asked for {}", sizing::amount(resource, requested));
    if used > requested {
        detail += &format!(" and had reached {} when it was stopped", sizing::amount(resource, used));
    }
    Some(detail + ".")
}
