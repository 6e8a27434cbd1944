//! One allocation's record as facts, with no memory of any other.

mod figures;
mod identity;
mod state;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{
    Accounts, Cause, Description, HoldFacts, JobFacts, Log, Onset, Outcome, Phase, Place, Run, Share, Status,
    Submission, SubmissionKey, TaskKind, UNKNOWN_START, UNKNOWN_USER, Usage, Verdict,
};
use gridscope_schema::merge::{Group, Revision, Version, Versioned};

use self::figures::Times;
pub use self::figures::{Steps, hosts};
pub use self::identity::{JobId, job_key};
use super::SlurmSettings;
use super::record::{Column, Record, Tool};
use super::scripts::SCRIPT_BYTES;
use super::times::Clock;

/// Raise this when the same record would give other facts.
const CODE_REVISION: u32 = 2;
/// A search index refuses a much longer term.
const LONGEST_HOST_LIST: usize = 8000;

pub fn revision(settings: &SlurmSettings) -> Revision {
    Revision { code: CODE_REVISION, settings: settings.revision }
}

fn short(text: &str) -> String {
    crate::input::lenient_text(text.as_bytes(), 512)
}

/// A record that is no step, with what belongs to it.
#[derive(Clone)]
pub struct Allocation {
    pub record: Record,
    pub steps: Steps,
    pub shares: Vec<Share>,
}

pub struct Context<'a> {
    pub settings: &'a SlurmSettings,
    pub clock: &'a Clock,
    /// For a record that names no cluster.
    pub cluster: &'a str,
    /// Orders readings at the same progress, such as a hold and its release.
    pub serial: u64,
}

/// What one record says of each job that it stands for.
pub struct Reading {
    /// Where the record has no date, `submitted` is 0.
    pub key: SubmissionKey,
    pub phase: Phase,
    /// The latest time that it shows the cluster to have reached.
    pub clock: Option<UnixSeconds>,
    /// It has run and ended, and what it claimed cannot be told.
    pub lacks_usage: bool,
    submission: Submission,
}

impl Reading {
    pub fn of_job(&self, task: &str, id: String) -> JobFacts {
        let mut submission = self.submission.clone();
        submission.description.iter_mut().for_each(|it| it.value.job.clone_from(&id));
        let key = job_key(task, &id);
        JobFacts { key, submissions: vec![(SubmissionKey { scheduler_id: id, ..self.key.clone() }, submission)].into() }
    }
}

struct Job<'a> {
    record: &'a Record,
    context: &'a Context<'a>,
    word: Option<String>,
    phase: Phase,
    times: Times,
}

pub fn loses_its_hosts(record: &Record) -> bool {
    hosts(record).is_some_and(|list| list.len() > LONGEST_HOST_LIST)
}

pub fn without_hosts(jobs: &str) -> String {
    format!("the hosts of {jobs} are not kept, as their list has more than {LONGEST_HOST_LIST} bytes")
}

/// `Ok(None)` is a job in a passing state. The next reading has the lasting one.
pub fn read(allocation: &Allocation, id: JobId, context: &Context) -> Result<Option<Reading>, String> {
    let record = &allocation.record;
    let (times, word) = (figures::times(record, context.clock)?, state::word(record));
    let exit = state::exit(record, word.as_deref())?;
    let phase = match &word {
        Some(word) => state::phase(word, record.tool == Tool::Controller, reason(record)),
        None if record.written(Column::State).is_some() => return Err("the row has no State".into()),
        None if exit.is_some() => Some(Phase::Completed),
        None if times.end.is_some() || record.written(Column::End).is_none() => Some(Phase::Lost),
        None => Some(if times.start.is_some() { Phase::Running } else { Phase::Pending }),
    };
    let Some(phase) = phase else { return Ok(None) };
    let job = Job { record, context, word, phase, times };
    let (has_run, description) = (job.has_run(allocation), job.description(id)?);
    let start = job.times.start.filter(|_| has_run);
    let end = job.times.end.filter(|_| job.has_ended());

    let mut submission = Submission::default();
    let status = job.status(has_run, end.or(start.filter(|_| !job.has_ended())));
    if has_run {
        let stop = (exit.is_none() && phase != Phase::Lost)
            .then(|| Cause { keyword: status.keyword.clone(), ..Cause::default() });
        let outcome =
            job.has_ended().then_some(Outcome { exit, stop, false_start: false, exit_code_is_ambiguous: false });
        submission.runs.add(start.unwrap_or(UNKNOWN_START), job.run(allocation, &description, outcome));
    }
    if phase == Phase::Held {
        let cause = Cause { keyword: status.keyword.clone(), reason: status.keyword.clone(), ..Cause::default() };
        let key = -1 - (digest(&[cause.keyword.as_deref().unwrap_or_default()]) >> 2) as i64;
        let onset = job.group(Vec::new(), Onset { cause, since: None, ended_run: false, previous: None });
        submission.holds.add(key, HoldFacts { onset, release: None });
    }
    let Description { user, name, project, partition, raw_id, request, logs, .. } = &description;
    let sizes = [request.cpus, request.gpus, request.nodes].iter().flatten().count()
        + [request.memory_bytes, request.wall_seconds].iter().flatten().count();
    let known = [name, project, partition, raw_id].into_iter().flatten().count() + sizes + logs.len();
    submission.description =
        job.group(vec![(user != UNKNOWN_USER).into(), has_run.into(), known as i64], description.clone());
    let says_more = status.keyword.as_ref().is_some_and(|word| word.starts_with("CANCELLED_"));
    submission.status = job.group(vec![job.stage(), end.is_some().into(), says_more.into()], status);

    let key = SubmissionKey {
        submitted: job.times.submit.or(start.or(end).map(|at| -at)).unwrap_or(0),
        scheduler: short(record.get(Column::Cluster).unwrap_or(context.cluster)),
        scheduler_id: String::new(),
    };
    let running_at =
        start.zip(job.times.elapsed).filter(|_| !job.has_ended()).map(|(start, seconds)| start.saturating_add(seconds));
    let lacks_usage = has_run && job.has_ended() && (start.and(job.times.elapsed).is_none() || request.cpus.is_none());
    Ok(Some(Reading {
        key,
        phase,
        lacks_usage,
        clock: [job.times.submit, start, end, running_at].into_iter().max().flatten(),
        submission,
    }))
}

/// Before it had any node.
pub fn is_cancelled_unstarted(record: &Record) -> bool {
    hosts(record).is_none() && state::word(record).as_deref() == Some("CANCELLED")
}

fn reason(record: &Record) -> Option<&str> {
    let in_brackets = || record.get(Column::NodesOrReason)?.strip_prefix('(')?.strip_suffix(')');
    record.get(Column::Reason).or_else(in_brackets)
}

impl Job<'_> {
    /// The controller has the whole exit code, the name as it was typed, and the present reason.
    fn group<T>(&self, progress: Vec<i64>, value: T) -> Group<T> {
        let rank = (self.record.tool == Tool::Controller).into();
        Some(Versioned {
            version: Version { progress, revision: revision(self.context.settings), rank, serial: self.context.serial },
            value,
        })
    }

    fn stage(&self) -> i64 {
        match self.phase {
            Phase::Pending | Phase::Held => 1,
            Phase::Running | Phase::Suspended | Phase::Transferring => 2,
            Phase::Lost => 3,
            Phase::Completed | Phase::Removed => 4,
        }
    }

    fn has_ended(&self) -> bool {
        self.stage() > 2
    }

    /// A job that was cancelled while it waited may have its end as its start.
    fn has_run(&self, allocation: &Allocation) -> bool {
        let record = self.record;
        let says_none = |column| record.written(column).is_some() && record.get(column).is_none();
        match (self.stage(), self.word.as_deref()) {
            (1, _) => false,
            (2, _) => true,
            _ if hosts(record).is_some() || allocation.steps.accounts.step_count > 0 => true,
            _ if says_none(Column::NodeList) || says_none(Column::Start) || record.get(Column::Cpus) == Some("0") => {
                false
            }
            (_, Some("CANCELLED" | "DEADLINE" | "REVOKED") | None) => self.times.elapsed > Some(0),
            _ => true,
        }
    }

    fn description(&self, id: JobId) -> Result<Description, String> {
        let (record, text) = (self.record, |column| self.record.get(column).map(short));
        let raw_id = text(Column::RawId).filter(|_| !id.is_range());
        let (name, user) =
            (text(Column::Name), text(Column::User).or_else(|| Some(format!("uid {}", text(Column::Uid)?))));
        let log = |(kind, column): (&str, Column)| {
            let array = id.allocation.split_once('_').filter(|_| !id.is_range());
            let names = [
                ("%j", raw_id.as_deref()),
                ("%A", Some(id.task)),
                ("%a", array.map(|(_, task)| task)),
                ("%u", user.as_deref()),
                ("%x", name.as_deref()),
            ];
            let path = record.get(column).filter(|path| *path != "/dev/null" && !id.is_range())?.to_owned();
            let path =
                names.iter().fold(path, |path, (mark, name)| name.map(|name| path.replace(mark, name)).unwrap_or(path));
            let location =
                if path.starts_with('/') { path } else { format!("{}/{path}", record.get(Column::WorkDir)?) };
            (!location.contains('%')).then(|| Log { kind: kind.into(), location: short(&location) })
        };
        let mut logs: Vec<Log> =
            [("stdout", Column::StdOut), ("stderr", Column::StdErr)].into_iter().filter_map(log).collect();
        logs.dedup_by(|a, b| a.location == b.location);
        Ok(Description {
            task: id.task.into(),
            task_kind: TaskKind::Slurm,
            user: user.unwrap_or_else(|| UNKNOWN_USER.into()),
            request: figures::resources(record, self.times.elapsed)?,
            project: text(Column::Account),
            partition: text(Column::Partition),
            name,
            raw_id,
            logs,
            ..Description::default()
        })
    }

    fn status(&self, has_run: bool, since: Option<UnixSeconds>) -> Status {
        let (word, waits) = (self.word.as_deref(), self.stage() == 1);
        let reason = reason(self.record).filter(|_| waits);
        let keyword = match word {
            Some("PENDING") | None if waits => {
                reason.or(self.record.written(Column::Reason).filter(|_| self.record.tool == Tool::Controller))
            }
            Some("CANCELLED") => Some(state::cancellation(self.record)),
            Some("RUNNING" | "CONFIGURING" | "SIGNALING" | "COMPLETED") => None,
            None => (self.phase == Phase::Lost).then_some("UNKNOWN_END"),
            other => other,
        };
        let dependency = self.record.get(Column::Dependency).map(|jobs| format!(": {jobs}")).unwrap_or_default();
        Status {
            phase: self.phase,
            since,
            launches: has_run.into(),
            reason: reason.map(|reason| short(&format!("{reason}{dependency}"))),
            not_before: self.times.start.filter(|_| reason == Some("BeginTime")),
            verdict: match word {
                Some("REQUEUED" | "RESIZING") => Some(Verdict { state: State::Evicted, exit_code: None }),
                Some("COMPLETED") => Some(Verdict { state: State::Succeeded, exit_code: None }),
                _ => None,
            },
            keyword: keyword.and_then(|word| word.split([',', ':']).next()).map(|word| word.chars().take(80).collect()),
            last_seen: None,
        }
    }

    fn run(
        &self,
        Allocation { record, steps, shares }: &Allocation,
        description: &Description,
        outcome: Option<Outcome>,
    ) -> Run {
        let usage = Usage {
            launch: 1,
            executed: true,
            booked: true,
            wall_seconds: self.times.elapsed.filter(|_| self.has_ended()),
            // Only steps that have ended count in it.
            cpu_millis: figures::cpu_millis(record).or(steps.cpu_millis).filter(|_| self.has_ended()),
            memory_bytes: steps.memory_bytes().or(figures::memory_bytes(record).flatten()),
            ..Usage::default()
        };
        let accounts = Accounts { energy_joules: figures::energy_joules(record), ..steps.accounts.clone() };
        let host = hosts(record).filter(|list| list.len() <= LONGEST_HOST_LIST).map(String::from);
        let figures = [usage.wall_seconds, usage.cpu_millis, usage.memory_bytes].map(|figure| figure.is_some().into());
        let request = description.request;
        let sizes = [request.cpus, request.gpus, request.nodes].iter().flatten().count()
            + [request.memory_bytes, request.wall_seconds].iter().flatten().count();
        let (stage, is_exact) =
            (self.stage(), record.get(Column::UsageTotal).is_some() || record.written(Column::ElapsedRaw).is_some());
        Run {
            place: self
                .group(vec![host.is_some().into()], Place { site: Some(self.context.settings.own_site()), host }),
            request: self.group(vec![sizes as i64], request),
            usage: self.group([&figures[..], &[stage, is_exact.into()]].concat(), usage),
            outcome: outcome.and_then(|it| self.group(vec![stage, it.exit.is_some().into()], it)),
            shares: self.group(Vec::new(), shares.clone()).filter(|_| !shares.is_empty()),
            accounts: (accounts != Accounts::default())
                .then(|| {
                    self.group(
                        vec![stage, accounts.step_count.into(), figures[1], accounts.energy_joules.is_some().into()],
                        accounts,
                    )
                })
                .flatten(),
            footprint: None,
            script: (record.written(Column::Script).filter(|text| !text.is_empty() && self.context.settings.scripts))
                .and_then(|text| self.group(Vec::new(), crate::input::lenient_text(text.as_bytes(), SCRIPT_BYTES))),
        }
    }
}
