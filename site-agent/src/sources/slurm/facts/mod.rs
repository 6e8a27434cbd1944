//! One allocation's record as facts, with no memory of any other.

mod figures;
mod identity;
mod state;
mod steps;
#[cfg(test)]
mod tests;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{
    Accounts, Cause, Description, Exit, HoldFacts, JobFacts, Log, Onset, Outcome, Phase, Place, Resources, Run, Share,
    Status, Submission, SubmissionKey, TaskKind, UNKNOWN_START, UNKNOWN_USER, Usage, Verdict,
};
use gridscope_schema::merge::{Group, Revision, Version, Versioned};

use self::figures::Times;
pub use self::figures::{hosts, memory_per};
pub use self::identity::{JobId, job_key};
pub use self::steps::Steps;
use super::SlurmSettings;
use super::cluster::Measuring;
use super::record::{Column, Record, Tool};
use super::scripts::SCRIPT_BYTES;
use super::times::Clock;

/// Raise this when the same record would give other facts.
const CODE_REVISION: u32 = 3;
/// Up to this revision, only its rank marks a stored exit code as the controller's whole one. An ambiguous code claims no
/// later revision, so that reading the accounts again cannot turn a stored 137 into 9.
const AMBIGUOUS_EXIT_REVISION: u32 = 2;
/// November 2023. No release before 23.11 counts the page cache as a job's memory.
const FIRST_CACHE_COUNTED: UnixSeconds = 1_698_796_800;
/// A search index refuses a much longer term.
const LONGEST_HOST_LIST: usize = 8000;

pub fn revision(settings: &SlurmSettings) -> Revision {
    Revision { code: CODE_REVISION, settings: settings.revision }
}

fn short(text: &str) -> String {
    crate::sources::files::input::lenient_text(text.as_bytes(), 512)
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
    pub measuring: Measuring,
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
    /// The latest time at which the cluster itself says that something happened. No client's clock has a part in it.
    pub last_event: Option<UnixSeconds>,
    /// The start and the end of its run, if it has both.
    pub ended_run: Option<(UnixSeconds, UnixSeconds)>,
    /// It has run and ended, and what it claimed cannot be told.
    pub lacks_usage: bool,
    submission: Submission,
}

impl Reading {
    /// `sibling` tells it from other jobs with the same id and submission. The gateway knows it by the `#`.
    pub fn of_job(&self, task: &str, id: String, sibling: Option<u64>) -> JobFacts {
        let mut submission = self.submission.clone();
        if let Some(description) = &mut submission.description {
            description.value.job.clone_from(&id);
        }
        let key = job_key(task, &id);
        let scheduler_id = match sibling {
            Some(mark) => format!("{id}#{mark:016x}"),
            None => id,
        };
        JobFacts { key, submissions: vec![(SubmissionKey { scheduler_id, ..self.key.clone() }, submission)].into() }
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
    let has_end = end.is_some() || (job.has_ended() && record.placeholders > 0);
    if has_run {
        let stop = (exit.is_none() && phase != Phase::Lost)
            .then(|| Cause { keyword: status.keyword.clone(), ..Cause::default() });
        let is_whole = record.has_whole_exit_code || context.measuring.has_whole_exit_codes;
        let exit_code_is_ambiguous = !is_whole && matches!(exit, Some(Exit::Code(1..128)));
        let outcome = job.has_ended().then(|| Outcome { exit, stop, exit_code_is_ambiguous, ..Outcome::default() });
        submission.runs.add(start.unwrap_or(UNKNOWN_START), job.run(allocation, &description, outcome));
    }
    if phase == Phase::Held {
        let cause = Cause { keyword: status.keyword.clone(), reason: status.keyword.clone(), ..Cause::default() };
        let key = -1 - (digest(&[cause.keyword.as_deref().unwrap_or_default()]) >> 2) as i64;
        let onset = job.group(Vec::new(), Onset { cause, since: None, ended_run: false, previous: None });
        submission.holds.add(key, HoldFacts { onset, release: None });
    }
    let Description { user, name, project, partition, request, logs, .. } = &description;
    let has_raw_id = record.get(Column::RawId).is_some() && !id.is_range();
    let names = [name, project, partition].into_iter().flatten().count() + usize::from(has_raw_id) + logs.len();
    let known = names as i64 + job.known_sizes(request);
    let has_whole_user = record.get(Column::User).is_some_and(|name| !name.ends_with('+'));
    let mut progress = vec![(user != UNKNOWN_USER).into(), has_run.into(), known];
    progress.extend([has_whole_user, request.memory_per.is_some()].map(i64::from));
    submission.description = job.group(progress, description.clone());
    let says_more = status.keyword.as_ref().is_some_and(|word| word.starts_with("CANCELLED_"));
    let mut progress = vec![job.stage(), has_end.into(), says_more.into()];
    // `sacct --truncate` gives a job an earlier end in each window but the last. The controller never does.
    progress.extend(end.map(|end| if record.tool == Tool::Controller { i64::MAX } else { end }));
    submission.status = job.group(progress, status);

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
        last_event: [job.times.submit, start, end].into_iter().max().flatten(),
        ended_run: start.zip(end),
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

    /// A placeholder counts, so that this reading replaces an earlier one that took it for a figure.
    fn known_sizes(&self, request: &Resources) -> i64 {
        let counts = [request.cpus, request.gpus, request.nodes].map(|count| count.is_some());
        let amounts = [request.memory_bytes, request.wall_seconds].map(|amount| amount.is_some());
        let known: i64 = counts.into_iter().chain(amounts).map(i64::from).sum();
        (known + i64::from(self.record.placeholders)).min(5)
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
            // Where it equals the job's id, it says that the source knows no other. The job may be an array's task.
            raw_id: raw_id.filter(|raw_id| Some(raw_id.as_str()) != record.get(Column::JobId)),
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
            keyword: keyword.map(|word| state::reason_keyword(word).chars().take(80).collect()),
            last_seen: None,
        }
    }

    fn usage(&self, Allocation { record, steps, .. }: &Allocation, request: &Resources) -> Usage {
        // Only steps that have ended count in it.
        let cpu_millis = figures::cpu_millis(record).or(steps.cpu_millis).filter(|_| self.has_ended());
        let of_steps = steps.memory(self.times.elapsed);
        // Overlapping steps whose peaks add up to more than the job had did not reach them at the same time.
        let ceiling =
            of_steps.as_ref().zip(request.memory_bytes).map(|(of_steps, limit)| limit.max(of_steps.largest_step_bytes));
        let sum = of_steps.as_ref().map(|memory| memory.bytes).or(figures::memory_bytes(record).flatten());
        let memory_bytes = sum.map(|sum| sum.min(ceiling.unwrap_or(sum)));
        let is_before_cache = self.times.end.is_some_and(|end| end < FIRST_CACHE_COUNTED);
        let may_count_cache = !self.context.measuring.memory_excludes_cache && !is_before_cache;
        let misses_nodes = !steps.cover(request.nodes.unwrap_or(1), hosts(record), self.times.elapsed);
        Usage {
            launch: 1,
            executed: true,
            booked: true,
            wall_seconds: self.times.elapsed.filter(|_| self.has_ended()),
            cpu_millis,
            memory_bytes,
            is_partly_measured: (misses_nodes && cpu_millis.or(memory_bytes).is_some())
                || of_steps.is_some_and(|memory| memory.is_lower_bound),
            memory_may_include_cache: memory_bytes.is_some() && (may_count_cache || memory_bytes < sum),
            ..Usage::default()
        }
    }

    /// A whole exit code outranks an ambiguous one, in whichever order they arrive.
    fn outcome(&self, outcome: Outcome) -> Group<Outcome> {
        let mut group = self.group(vec![self.stage(), outcome.exit.is_some().into()], outcome)?;
        if group.value.exit_code_is_ambiguous {
            group.version.revision.code = AMBIGUOUS_EXIT_REVISION;
        } else {
            group.version.progress.push(1);
        }
        Some(group)
    }

    fn run(&self, allocation: &Allocation, description: &Description, outcome: Option<Outcome>) -> Run {
        let Allocation { record, steps, shares } = allocation;
        let request = description.request;
        let usage = self.usage(allocation, &request);
        let accounts = Accounts { energy_joules: figures::energy_joules(record), ..steps.accounts_within(record) };
        let host = hosts(record).filter(|list| list.len() <= LONGEST_HOST_LIST).map(String::from);
        let stage = self.stage();
        let has_wall = usage.wall_seconds.is_some() || (self.has_ended() && record.placeholders > 0);
        let has_cpu = usage.cpu_millis.is_some();
        let has_memory = usage.memory_bytes.is_some() || steps.has_placeholders;
        let is_exact = record.get(Column::UsageTotal).is_some() || record.written(Column::ElapsedRaw).is_some();
        let mut usage_progress = vec![has_wall.into(), has_cpu.into(), has_memory.into(), stage, is_exact.into()];
        // The reading with the later end is the less truncated one.
        usage_progress.extend(self.times.end.filter(|_| self.has_ended() && record.tool == Tool::Accounting));
        let request_progress =
            vec![self.known_sizes(&request), request.asked_cpus.is_some().into(), request.memory_per.is_some().into()];
        let accounts_progress = vec![
            stage,
            accounts.step_count.into(),
            has_cpu.into(),
            accounts.energy_joules.is_some().into(),
            steps.has_out_of_memory().into(),
        ];
        Run {
            place: self
                .group(vec![host.is_some().into()], Place { site: Some(self.context.settings.own_site()), host }),
            request: self.group(request_progress, request),
            usage: self.group(usage_progress, usage),
            outcome: outcome.and_then(|outcome| self.outcome(outcome)),
            shares: self.group(Vec::new(), shares.clone()).filter(|_| !shares.is_empty()),
            accounts: self.group(accounts_progress, accounts).filter(|group| group.value != Accounts::default()),
            script: (record.written(Column::Script).filter(|text| !text.is_empty() && self.context.settings.scripts))
                .and_then(|text| {
                    self.group(Vec::new(), crate::sources::files::input::lenient_text(text.as_bytes(), SCRIPT_BYTES))
                }),
            ..Run::default()
        }
    }
}
