//! The names that a rule can use, and their values for one attempt. `docs/rules.md` lists them.

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch::Resource;
use gridscope_schema::metrics::METRICS;
use gridscope_schema::series::NodeState;

use super::measures::{CORE_USED, Measures, OF_EACH_GPU, STATISTICS};
use crate::finding;

/// A running HTCondor job's CPU time can be 15 minutes old, which matters little from this age on.
const SETTLED_SECONDS: i64 = 3 * 3600;
/// Slurm gives whole cores, and no common processor has more threads on one than this.
const MAX_THREADS_PER_CORE: u32 = 4;
pub(super) const EACH_GPU: &str = "each_gpu";

pub struct Job<'a> {
    pub attempt: &'a Attempt,
    /// Its wall time so far.
    pub seconds: i64,
    pub measures: &'a Measures,
    /// The smallest of its nodes, as the scheduler lists it.
    pub node: Option<&'a NodeState>,
}

type Number = fn(&Job) -> Option<f64>;

#[rustfmt::skip]
const NUMBERS: [(&str, &str, Number); 17] = [
    ("seconds", "its wall time", |job| Some(job.seconds as f64)),
    ("hours", "its wall time", |job| Some(job.seconds as f64 / 3600.0)),
    ("cores", "its number of cores", |job| job.attempt.request.cpus.map(f64::from)),
    ("usable_cores", "its number of cores", |job| job.usable_cores()),
    ("lost_hours", "its wall time", |job| Some(job.lost_seconds() as f64 / 3600.0)),
    ("gpus", "its number of GPUs", |job| Some(job.attempt.request.gpus.unwrap_or(0).into())),
    ("nodes", "its number of nodes", |job| Some(job.nodes())),
    ("time_limit", "its time limit", |job| job.attempt.request.wall_seconds.map(|it| it as f64)),
    ("busy_cores", "its CPU use", |job| job.busy_cores()),
    ("peak_memory", "its memory use", |job| job.peak_memory()),
    ("resident_memory", "its memory use without the page cache", |job| job.resident_memory()),
    ("memory_bound", "its memory use on each node", |job| job.memory_bound()),
    ("memory_limit", "its memory limit", |job| job.requested_memory().or(job.measures.get("memory_used", "limit"))),
    ("requested_memory", "its memory request", |job| job.requested_memory()),
    ("node_cores", "the size of its nodes", |job| job.node?.cpus.map(f64::from)),
    ("node_gpus", "the size of its nodes", |job| Some(job.node?.gpus.unwrap_or(0).into())),
    ("node_memory", "the size of its nodes", |job| job.node?.memory_bytes.map(|it| it as f64)),
];
const FLAGS: [&str; 5] = ["running", "succeeded", "out_of_memory", "restarted", "split_automatically"];
const TEXTS: [&str; 5] = ["scheduler", "site", "partition", "project", "name"];

/// A metric and a statistic of it.
pub(super) fn split(name: &str) -> Option<(&str, &str)> {
    name.rsplit_once('_').filter(|(_, statistic)| STATISTICS.contains(statistic))
}

/// `own` are a site's own metrics.
pub(super) fn names(own: &[String]) -> Vec<String> {
    let metrics = METRICS.iter().map(|metric| metric.name).chain([CORE_USED]).chain(own.iter().map(String::as_str));
    let measured = metrics.flat_map(|metric| STATISTICS.map(|statistic| format!("{metric}_{statistic}")));
    let plain = NUMBERS.iter().map(|it| it.0).chain(FLAGS).chain(TEXTS).chain([EACH_GPU]);
    plain.chain(OF_EACH_GPU.map(|it| it.0)).map(String::from).chain(measured).collect()
}

pub(super) fn is_of_each_gpu(name: &str) -> bool {
    OF_EACH_GPU.iter().any(|(member, _)| *member == name)
}

/// What is missing if the name has no value.
pub(super) fn words(name: &str) -> String {
    let of_gpus = OF_EACH_GPU.iter().find(|(member, _)| *member == name).map(|(_, metrics)| metrics[0]);
    match (NUMBERS.iter().find(|it| it.0 == name), split(name)) {
        (Some((_, words, _)), _) => (*words).into(),
        (_, Some((metric, "limit"))) => format!("the peak or limit of {metric}"),
        (_, Some((metric, _))) => metric.into(),
        _ if name == EACH_GPU => "its GPUs' readings".into(),
        _ => of_gpus.unwrap_or(name).into(),
    }
}

/// Always a real, so that `/` never cuts off.
pub(super) fn real(number: f64) -> String {
    if number.is_finite() { format!("{number:?}") } else { "error".into() }
}

fn record(figures: &[Option<f64>; OF_EACH_GPU.len()]) -> String {
    let member = |((name, _), figure): (&(&str, _), &Option<f64>)| Some(format!("{name} = {}", real((*figure)?)));
    format!("[{}]", Vec::from_iter(OF_EACH_GPU.iter().zip(figures).filter_map(member)).join("; "))
}

/// A value of the right type, for trying a rule when it is read.
pub(super) fn sample(name: &str) -> String {
    match name {
        EACH_GPU => format!("{{{}}}", record(&[50.0, 40.0, 1.0, 3.0].map(Some))),
        _ if FLAGS.contains(&name) => "false".into(),
        _ if TEXTS.contains(&name) => "\"text\"".into(),
        _ => real(name.bytes().fold(1.0, |sum, byte| (sum * 1.37 + f64::from(byte)) % 97.0 + 2.0)),
    }
}

impl Job<'_> {
    fn nodes(&self) -> f64 {
        self.attempt.request.nodes.unwrap_or(1).max(1).into()
    }

    /// The cores that it asked for, if the scheduler only rounded those up to whole cores. Otherwise all that it has.
    fn usable_cores(&self) -> Option<f64> {
        let given = self.attempt.request.cpus?;
        let asked = self.attempt.request.asked_cpus.filter(|asked| asked.saturating_mul(MAX_THREADS_PER_CORE) >= given);
        Some(asked.unwrap_or(given).into())
    }

    fn lost_seconds(&self) -> i64 {
        let unsaved = self.seconds - self.attempt.checkpointed_seconds.unwrap_or(0);
        if self.attempt.state.is_wasted() { unsaved.max(0) } else { 0 }
    }

    /// Whether the scheduler's CPU time and memory cover the whole run, and can be right.
    fn is_booked_whole(&self) -> bool {
        !self.attempt.is_partly_measured && !self.attempt.has_impossible_cpu_time
    }

    /// The scheduler's figure, which is the sum over the nodes.
    fn booked_memory(&self) -> Option<f64> {
        self.attempt.memory_bytes.filter(|bytes| *bytes > 0 && self.is_booked_whole()).map(|bytes| bytes as f64)
    }

    fn busy_cores(&self) -> Option<f64> {
        let (attempt, measures) = (self.attempt, self.measures);
        // Slurm misses the CPU time of processes that it has killed.
        let is_whole = match attempt.is_slurm() {
            true => attempt.state == State::Succeeded,
            false => !attempt.is_estimated && (!attempt.is_open || self.seconds >= SETTLED_SECONDS),
        };
        let booked = attempt
            .cpu_millis
            .filter(|_| is_whole && self.is_booked_whole())
            .map(|millis| millis as f64 / 1000.0 / self.seconds as f64);
        let by_share = || Some(measures.get("cpu_used", "mean")? / 100.0 * f64::from(attempt.request.cpus?));
        measures.get("job_cpus", "total").or(booked).or_else(by_share).or_else(|| measures.get("load", "total"))
    }

    /// On one node. A peak can fall between two readings, and between two of the scheduler's.
    fn peak_memory(&self) -> Option<f64> {
        let booked = self.booked_memory().map(|bytes| bytes / self.nodes());
        self.measures.get("job_memory", "max").or(booked).or_else(|| self.measures.get("memory_used", "max"))
    }

    /// The peak on one node, where it is known to leave out the page cache.
    fn resident_memory(&self) -> Option<f64> {
        match self.attempt.memory_may_include_cache {
            true => self.measures.get("job_memory", "max").or_else(|| self.measures.get("memory_used", "max")),
            false => self.peak_memory(),
        }
    }

    /// What no node is known to have exceeded. Without readings of every node, one may have held all the job's memory.
    fn memory_bound(&self) -> Option<f64> {
        let covers_all_nodes = |metric: &&str| self.measures.get(metric, "count") >= Some(self.nodes());
        let read = ["job_memory", "memory_used"].into_iter().find(covers_all_nodes);
        let read = read.and_then(|metric| self.measures.get(metric, "max"));
        let booked_mean = self.booked_memory().filter(|_| !self.attempt.memory_may_include_cache);
        read.map(|read| read.max(booked_mean.unwrap_or(0.0) / self.nodes())).or(self.booked_memory())
    }

    fn requested_memory(&self) -> Option<f64> {
        let requested = self.attempt.request.memory_bytes.filter(|bytes| *bytes > 0);
        self.measures.get("job_memory", "limit").or(requested.map(|bytes| bytes as f64 / self.nodes()))
    }

    /// As a ClassAd expression.
    pub(super) fn value(&self, name: &str) -> Option<String> {
        let (attempt, about) = (self.attempt, &self.attempt.description);
        let text = |text: Option<&str>| Some(classad::Expr::Str(text?.as_bytes().into()).to_string());
        match name {
            "running" => Some(attempt.is_open.to_string()),
            "succeeded" => Some((attempt.state == State::Succeeded).to_string()),
            "restarted" => Some((attempt.retry > 0).to_string()),
            "split_automatically" => Some(about.is_split_automatically.to_string()),
            "out_of_memory" => {
                Some(finding::of_attempt(attempt).iter().any(|it| it.resource == Some(Resource::Memory)).to_string())
            }
            "scheduler" => text(Some(if attempt.is_slurm() { "slurm" } else { "htcondor" })),
            "site" => text(attempt.site.as_deref()),
            "partition" => text(about.partition.as_deref()),
            "project" => text(about.project.as_deref()),
            "name" => text(about.name.as_deref()),
            EACH_GPU if self.measures.gpus.is_empty() => None,
            EACH_GPU => Some(format!("{{{}}}", Vec::from_iter(self.measures.gpus.iter().map(record)).join(", "))),
            _ => match NUMBERS.iter().find(|it| it.0 == name) {
                Some((.., number)) => number(self).map(real),
                None => split(name).and_then(|(metric, statistic)| self.measures.get(metric, statistic)).map(real),
            },
        }
    }

    /// For a member of `each_gpu`.
    pub(super) fn has_for_all_gpus(&self, name: &str) -> bool {
        let place = OF_EACH_GPU.iter().position(|(member, _)| *member == name);
        place.is_some_and(|place| self.measures.gpus.iter().all(|gpu| gpu[place].is_some()))
    }
}
