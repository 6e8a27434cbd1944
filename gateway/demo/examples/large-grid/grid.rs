//! A simulated grid. Each job's whole life is computed from its origin and number, so no job is kept in memory.

use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::*;
use gridscope_schema::merge::{FieldGroup, Version, Versioned};
use gridscope_schema::metrics::METRICS;
use gridscope_schema::series::{Chunk, HostSamples, Part, TimeSeriesKey};

pub const ORIGINS: u64 = 50;
const SITES: u64 = 100;
const JOBS_A_DAY: f64 = 2e6;
/// The number of jobs that start before the anchor. With their retries, they make five million attempts.
const PAST_JOBS: f64 = 4.63e6;
const NODES: f64 = 5000.0;
const SERIES_A_NODE: usize = 100;
const TASK_JOBS: u64 = 1000;
/// In a grid with a long history, one in this many jobs is a task of its own.
const SINGLE_JOB_RATIO: u64 = 5;
/// The cluster ids of the one-job tasks start here, above those of the large tasks.
const FIRST_SINGLE_CLUSTER: u64 = 10_000_000;
const ACCOUNTS_AN_ORIGIN: u64 = 40;
/// The range of a job's run time. Including retries, it keeps 350,000 jobs running.
pub const RUN_SECONDS: Range<i64> = 3600..25_500;
/// The seconds from the end of a failed attempt to the start of its retry.
const RETRY_PAUSE: i64 = 120;
/// The time between two updates of a running job's usage.
const UPDATE_SECONDS: i64 = 300;

pub struct Grid {
    /// The time at which the history ends and the live load begins.
    pub anchor: UnixSeconds,
    /// The grid's size as a fraction of the full size. It scales the numbers of both jobs and nodes.
    pub share: f64,
    /// The length of a long history. Such a grid also has one-job tasks, and its jobs use all nodes whatever its share.
    pub days: Option<f64>,
}

/// One attempt of a job.
struct Try {
    submitted: UnixSeconds,
    start: UnixSeconds,
    end: UnixSeconds,
    exit_code: i64,
    /// Whether the attempt is held for exceeding its memory limit, and then removed.
    is_held: bool,
    node: u64,
    efficiency: f64,
}

pub struct Job {
    origin: u64,
    /// The job's number within its origin.
    number: u64,
    /// Whether the job is a task of its own.
    is_single: bool,
    tries: Vec<Try>,
}

/// Wraps a value as a group of fields. In a merge, the group with the higher `progress` wins.
fn group<T>(progress: i64, value: T) -> FieldGroup<T> {
    let version = Version { progress: vec![progress], ..Version::default() };
    Some(Versioned { version, value })
}

pub fn origin_name(origin: u64) -> String {
    format!("origin{origin:02}")
}

pub fn scheduler_name(origin: u64) -> String {
    format!("submit{origin:02}.example.org")
}

fn site_name(node: u64) -> String {
    format!("site{:02}", node % SITES)
}

fn host_name(node: u64) -> String {
    format!("wn{:04}.{}.example.org", node / SITES, site_name(node))
}

impl Grid {
    /// Returns the seconds between two job starts at one origin.
    fn spacing(&self) -> f64 {
        86_400.0 * ORIGINS as f64 / (JOBS_A_DAY * self.share)
    }

    fn past_jobs(&self) -> f64 {
        self.days.map_or(PAST_JOBS, |days| days * JOBS_A_DAY) * self.share / ORIGINS as f64
    }

    fn start_of(&self, number: u64) -> UnixSeconds {
        self.anchor + ((number as f64 - self.past_jobs()) * self.spacing()) as i64
    }

    /// Returns the number of the job that starts at about this time. The number is the same at every origin.
    fn number_at(&self, at: UnixSeconds) -> u64 {
        ((at - self.anchor) as f64 / self.spacing() + self.past_jobs()) as u64
    }

    /// Returns the numbers of the jobs that may be in the queue at some time from `since` to `until`.
    pub fn numbers(&self, since: UnixSeconds, until: UnixSeconds) -> Range<u64> {
        self.number_at(since - 2 * (RUN_SECONDS.end + RETRY_PAUSE))..self.number_at(until + 1200) + TASK_JOBS
    }

    pub fn nodes(&self) -> u64 {
        (NODES * self.share) as u64
    }

    pub fn job(&self, origin: u64, number: u64) -> Job {
        let mut random = Rng::with_seed((number * ORIGINS + origin).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let (mut submitted, mut start) = (self.start_of(number / TASK_JOBS * TASK_JOBS) - 600, self.start_of(number));
        let is_single = self.days.is_some() && (number / TASK_JOBS + origin).is_multiple_of(SINGLE_JOB_RATIO);
        if is_single {
            submitted = start - 600;
        }
        let used_nodes = if self.days.is_some() { NODES as u64 } else { self.nodes() };
        let mut tries = Vec::new();
        for is_retried in if random.u8(..100) < 8 && !is_single { &[true, false][..] } else { &[false] } {
            let fails = *is_retried || random.u8(..100) < 3;
            let seconds = random.i64(RUN_SECONDS);
            let end = start + if *is_retried { random.i64(1..seconds) } else { seconds };
            let exit_code = if fails { [8021, 8028, 8001, 50_664, 60_324, 139][random.usize(..6)] } else { 0 };
            let (node, efficiency) = (random.u64(..used_nodes), random.f64() * 0.6 + 0.38);
            tries.push(Try {
                submitted,
                start,
                end,
                exit_code,
                is_held: fails && random.u8(..10) == 0,
                node,
                efficiency,
            });
            (submitted, start) = (end + RETRY_PAUSE / 2, end + RETRY_PAUSE);
        }
        Job { origin, number, is_single, tries }
    }

    /// Returns a sample of each of the node's series at each of `times`, with the origin that reports for the node's
    /// site.
    pub fn sample(&self, node: u64, times: &[UnixSeconds]) -> (u64, HostSamples) {
        let at = times[times.len() - 1];
        let (mut chunk, mut random) = (Chunk::default(), Rng::with_seed(node << 32 | at as u64));
        let node_metrics = METRICS
            .iter()
            .filter(|metric| !metric.name.starts_with("job_") && !metric.name.starts_with("gpu_"))
            .skip(1)
            .take(36);
        let keys =
            node_metrics.map(|metric| (TimeSeriesKey::new(metric.name, Part::Node, ""), metric.max_value.min(1e9)));
        let cores = (0..).map(|core: u32| (TimeSeriesKey::new("cpu_used", Part::Core, core.to_string()), 100.0));
        for (key, max_value) in keys.chain(cores).take(SERIES_A_NODE) {
            let points = times.iter().map(|at| (*at, Some(f64::from(random.u16(700..1000)) * max_value / 1000.0)));
            chunk.series.entry(key).or_default().points.extend(points);
        }
        let sample =
            HostSamples { site: Some(site_name(node)), host: host_name(node), at, chunk, ..HostSamples::default() };
        (node % SITES / 2, sample)
    }
}

impl Job {
    fn task(&self) -> u64 {
        self.number / TASK_JOBS
    }

    /// Returns the cluster id and the process number of one try.
    fn scheduler_id(&self, retry: usize) -> (u64, u64) {
        if self.is_single {
            (FIRST_SINGLE_CLUSTER + self.number, 0)
        } else {
            (self.task() * 2 + retry as u64, self.number % TASK_JOBS)
        }
    }

    fn cpus(&self) -> u32 {
        [1, 1, 4, 8][self.task() as usize % 4]
    }

    /// Returns a line of CSV for each try that has started before `at`: its site, start, end and cores.
    pub fn runs_as_csv(&self, at: UnixSeconds) -> impl Iterator<Item = String> {
        let started = self.tries.iter().filter(move |attempt| attempt.start < at);
        started
            .map(|attempt| format!("{},{},{},{}\n", site_name(attempt.node), attempt.start, attempt.end, self.cpus()))
    }

    /// Returns the prefix and the process number of the job's scheduler id, or `None` if the job is not in the queue.
    pub fn queued(&self, at: UnixSeconds) -> Option<(String, u64)> {
        let retry = self.tries.iter().position(|attempt| attempt.submitted <= at && at < attempt.end)?;
        let (cluster, process) = self.scheduler_id(retry);
        Some((format!("{cluster}."), process))
    }

    pub fn ends_within(&self, times: &Range<UnixSeconds>) -> bool {
        self.tries.last().is_some_and(|last| times.contains(&last.end))
    }

    /// Whether the job's state changes, or its usage is updated, within `times`.
    pub fn has_news(&self, times: &Range<UnixSeconds>) -> bool {
        self.tries.iter().any(|attempt| {
            let update = times.start + (attempt.start - times.start).rem_euclid(UPDATE_SECONDS);
            [attempt.submitted, attempt.end].iter().any(|at| times.contains(at))
                || (times.contains(&update) && (attempt.start..attempt.end).contains(&update))
        })
    }

    fn describe(&self, retry: usize) -> Description {
        let (task, job) = (self.task(), self.number % TASK_JOBS + 1);
        let account = (task * 7 + self.origin) % ACCOUNTS_AN_ORIGIN;
        let (user, label) = (format!("user{:04}", self.origin * ACCOUNTS_AN_ORIGIN + account), format!("sample{task}"));
        let log = |kind: &str, file: &str| Log {
            kind: kind.into(),
            location: format!("https://{}/{user}/{label}/{file}.{job}.{retry}.txt", scheduler_name(self.origin)),
        };
        let cpus = self.cpus();
        let description = Description {
            task: format!("261201_{:06}:{user}_crab_{label}", task * ORIGINS + self.origin),
            task_kind: TaskKind::Crab,
            job: job.to_string(),
            name: Some("cmsRun".into()),
            resubmission: Some(retry as u32),
            request: Resources {
                cpus: Some(cpus),
                gpus: Some(0),
                memory_bytes: Some(i64::from(cpus) << 31),
                disk_bytes: Some(20 << 30),
                wall_seconds: Some(8 * 3600),
                nodes: Some(1),
                requested_cpus: None,
                memory_per: None,
                billing: None,
            },
            group: Some(format!("group{}", account % 12)),
            vo: Some("collider".into()),
            subject: Some(format!("/DC=org/DC=example/OU=Users/CN={user}")),
            software: Some(format!("CMSSW_15_0_{}", task % 9)),
            dataset: Some(format!("/{label}/Simulated-v{}/MINIAOD", task % 4)),
            logs: vec![log("job", "job_out"), log("post-job", "postjob")],
            user,
            ..Description::default()
        };
        if !self.is_single {
            return description;
        }
        let (cluster, _) = self.scheduler_id(retry);
        Description {
            task: cluster.to_string(),
            task_kind: TaskKind::Cluster,
            job: format!("{cluster}.0"),
            resubmission: None,
            logs: Vec::new(),
            ..description
        }
    }

    fn submission(&self, retry: usize, at: UnixSeconds) -> Submission {
        let (attempt, description) = (&self.tries[retry], self.describe(retry));
        let (has_ended, request) = (attempt.end <= at, description.request);
        let (phase, since) = match () {
            () if at < attempt.start => (Phase::Pending, attempt.submitted),
            () if !has_ended => (Phase::Running, attempt.start),
            () if attempt.is_held => (Phase::Removed, attempt.end),
            () => (Phase::Completed, attempt.end),
        };
        let verdict = Some(ManagerVerdict { state: State::Retrying, exit_code: Some(attempt.exit_code) });
        let status = Status {
            phase,
            since: Some(since),
            launches: (attempt.start <= at).into(),
            reason: None,
            not_before: None,
            verdict: verdict.filter(|_| has_ended && retry + 1 < self.tries.len()),
            keyword: None,
            last_seen: None,
        };
        let mut submission =
            Submission { description: group(0, description), status: group(since, status), ..Submission::default() };
        if at < attempt.start {
            return submission;
        }
        let seconds = if has_ended {
            attempt.end - attempt.start
        } else {
            (at - attempt.start) / UPDATE_SECONDS * UPDATE_SECONDS
        };
        let usage = RunUsage {
            launch: 1,
            executed: true,
            wall_seconds: has_ended.then_some(seconds),
            is_wall_time_final: has_ended,
            cpu_millis: request
                .cpus
                .map(|cpus| (seconds as f64 * f64::from(cpus) * attempt.efficiency * 1000.0) as i64),
            memory_bytes: request.memory_bytes.map(|bytes| (bytes as f64 * attempt.efficiency) as i64 >> 20 << 20),
            disk_bytes: Some(seconds * 100_000),
            ..RunUsage::default()
        };
        let reason = format!("Error from slot1@{}: the job has gone over its memory limit", host_name(attempt.node));
        let hold_cause = Some(StopCause { code: Some(34), subcode: 102, reason: Some(reason), keyword: None })
            .filter(|_| attempt.is_held);
        if let Some(cause) = hold_cause.clone().filter(|_| has_ended) {
            let release = group(0, HoldRelease { cause: cause.clone(), ended_by: Some(attempt.end), is_exact: true });
            let onset = group(0, HoldOnset { cause, since: Some(attempt.end), ended_run: true, previous: None });
            submission.holds.add(1, HoldFacts { onset, release });
        }
        let outcome = RunOutcome {
            exit: hold_cause.is_none().then_some(Exit::Code(attempt.exit_code)),
            stop_cause: hold_cause,
            false_start: false,
            exit_code_is_ambiguous: false,
        };
        let run = Run {
            placement: group(
                0,
                Placement { site: Some(Site::Named(site_name(attempt.node))), host: Some(host_name(attempt.node)) },
            ),
            usage: group(seconds + i64::from(has_ended), usage),
            outcome: group(0, outcome).filter(|_| has_ended),
            ..Run::default()
        };
        submission.runs.add(attempt.start, run);
        submission
    }

    /// Returns the facts that an agent has read about the job by the time `at`, or `None` before the job is submitted.
    pub fn facts(&self, at: UnixSeconds) -> Option<JobFacts> {
        let submission = |(retry, attempt): (usize, &Try)| {
            let (cluster, process) = self.scheduler_id(retry);
            let scheduler_id = format!("{cluster}.{process}");
            let key =
                SubmissionKey { submitted: attempt.submitted, scheduler: scheduler_name(self.origin), scheduler_id };
            (key, self.submission(retry, at))
        };
        let submissions = Vec::from_iter(
            self.tries.iter().enumerate().filter(|(_, attempt)| attempt.submitted <= at).map(submission),
        );
        let Description { user, task, job, .. } = submissions.first()?.1.description.clone()?.value;
        Some(JobFacts { key: JobKey { owner: user, task, job }, submissions: submissions.into() })
    }
}
