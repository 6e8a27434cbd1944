//! The inputs that a rule can use, and their values for one attempt. `docs/rules.md` lists the inputs.

use std::collections::BTreeSet;

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch::Resource;
use gridscope_schema::metrics::METRICS;
use gridscope_schema::series::NodeState;

use super::literals::{real_literal, string_literal};
use super::run_statistics::{
    ACTIVITY_METRICS, CORE_USED, GPU_FIELDS, HOST_STATISTIC_NAMES, RunStatistics, STATISTIC_NAMES, SampledGpu,
};
use crate::finding;

/// How long an HTCondor job must have been running before its CPU time and GPU use count. Those values can be 15
/// minutes out of date.
const MIN_SECONDS_FOR_LIVE_ACCOUNTING: i64 = 3 * 3600;
/// The most hardware threads that a common processor has on one core. Slurm allocates whole cores.
const MAX_THREADS_PER_CORE: u32 = 4;
/// The input that is a list with one record for each GPU.
const EACH_GPU: &str = "each_gpu";
/// The field that names a GPU in the records of `each_gpu`.
const GPU_LABEL: &str = "gpu_label";

/// Everything that the rules can know about one attempt.
pub struct RuleInput<'a> {
    pub attempt: &'a Attempt,
    /// The attempt's wall time so far.
    pub wall_seconds: i64,
    pub statistics: &'a RunStatistics,
    /// The smallest of the attempt's nodes, as the scheduler lists it.
    pub node: Option<&'a NodeState>,
}

struct NumericInput {
    name: &'static str,
    /// The words that say what is missing if the input has no value.
    description: &'static str,
    value: fn(&RuleInput) -> Option<f64>,
}

const fn numeric(name: &'static str, description: &'static str, value: fn(&RuleInput) -> Option<f64>) -> NumericInput {
    NumericInput { name, description, value }
}

const NUMERIC_INPUTS: &[NumericInput] = &[
    numeric("seconds", "its wall time", |job| Some(job.wall_seconds as f64)),
    numeric("hours", "its wall time", |job| Some(job.wall_seconds as f64 / 3600.0)),
    numeric("cores", "its number of cores", |job| job.attempt.request.cpus.map(f64::from)),
    numeric("usable_cores", "its number of cores", |job| job.usable_cores()),
    numeric("cores_asked_for", "its number of cores", |job| job.cores_asked_for()),
    numeric("lost_hours", "its wall time", |job| Some(job.lost_seconds() as f64 / 3600.0)),
    numeric("gpus", "its number of GPUs", |job| Some(job.attempt.request.gpus.unwrap_or(0).into())),
    numeric("nodes", "its number of nodes", |job| Some(job.nodes())),
    numeric("time_limit", "its time limit", |job| job.attempt.request.wall_seconds.map(|seconds| seconds as f64)),
    numeric("busy_cores", "its CPU use", |job| job.busy_cores()),
    numeric("own_busy_cores", "its own CPU use", |job| job.own_busy_cores()),
    numeric("reported_gpu_used", "its GPU use by the scheduler", |job| job.reported_gpu_percent()),
    numeric("reported_gpu_memory", "its GPU memory by the scheduler", |job| job.reported_gpu_memory()),
    numeric("peak_memory", "its memory use", |job| job.peak_memory()),
    numeric("resident_memory", "its memory use without the page cache", |job| job.resident_memory()),
    numeric("memory_bound", "its memory use on each node", |job| job.memory_bound()),
    numeric("memory_limit", "its memory limit", |job| job.memory_limit()),
    numeric("requested_memory", "its memory request", |job| job.requested_memory()),
    numeric("node_cores", "the size of its nodes", |job| job.node?.cpus.map(f64::from)),
    numeric("node_gpus", "the size of its nodes", |job| Some(job.node?.gpus.unwrap_or(0).into())),
    numeric("node_memory", "the size of its nodes", |job| job.node?.memory_bytes.map(|bytes| bytes as f64)),
];
const BOOLEAN_INPUTS: [&str; 5] = ["running", "succeeded", "out_of_memory", "restarted", "split_automatically"];
const STRING_INPUTS: [&str; 5] = ["scheduler", "site", "partition", "project", "name"];

fn find_numeric_input(name: &str) -> Option<&'static NumericInput> {
    NUMERIC_INPUTS.iter().find(|input| input.name == name)
}

/// Splits a name such as `cpu_used_mean` into its metric and its statistic.
fn split_statistic(name: &str) -> Option<(&str, &str)> {
    name.rsplit_once('_').filter(|(_, statistic)| STATISTIC_NAMES.contains(statistic))
}

/// Splits a name such as `cpu_used_busiest` into its metric and its statistic.
fn split_host_statistic(name: &str) -> Option<(&str, &str)> {
    name.rsplit_once('_').filter(|(_, statistic)| HOST_STATISTIC_NAMES.contains(statistic))
}

/// Returns the names of all inputs, including the statistics of a site's `custom_metrics`.
pub(super) fn all_names(custom_metrics: &[String]) -> BTreeSet<String> {
    let numbers = NUMERIC_INPUTS.iter().map(|input| input.name);
    let gpu_fields = GPU_FIELDS.map(|field| field.name);
    let fixed_names = numbers.chain(BOOLEAN_INPUTS).chain(STRING_INPUTS).chain([EACH_GPU, GPU_LABEL]).chain(gpu_fields);

    let built_in_metrics = METRICS.iter().map(|metric| metric.name).chain([CORE_USED]);
    let metrics = built_in_metrics.chain(custom_metrics.iter().map(String::as_str));
    let statistics = metrics.flat_map(|metric| STATISTIC_NAMES.map(|statistic| format!("{metric}_{statistic}")));
    let hosts = ACTIVITY_METRICS.map(|metric| HOST_STATISTIC_NAMES.map(|statistic| format!("{metric}_{statistic}")));
    fixed_names.map(String::from).chain(statistics).chain(hosts.into_iter().flatten()).collect()
}

fn gpu_field_index(name: &str) -> Option<usize> {
    GPU_FIELDS.iter().position(|field| field.name == name)
}

/// Whether a name is a field of the records in `each_gpu`.
pub(super) fn is_gpu_field(name: &str) -> bool {
    name == GPU_LABEL || gpu_field_index(name).is_some()
}

/// Returns the words that say what is missing if an input has no value.
pub(super) fn describe(name: &str) -> String {
    if let Some(input) = find_numeric_input(name) {
        input.description.into()
    } else if let Some((metric, statistic)) = split_statistic(name) {
        if statistic == "limit" { format!("the peak or limit of {metric}") } else { metric.into() }
    } else if let Some((metric, _)) = split_host_statistic(name) {
        metric.into()
    } else if name == EACH_GPU {
        "its GPUs' readings".into()
    } else if let Some(index) = gpu_field_index(name) {
        GPU_FIELDS[index].metrics[0].into()
    } else {
        name.into()
    }
}

/// Writes the value of `each_gpu`, such as `{[gpu_label = "n1 GPU 0"; used = 90.0; processes = 1.0]}`.
fn gpu_list_literal(gpus: &[SampledGpu]) -> String {
    let records: Vec<String> = gpus.iter().map(gpu_record_literal).collect();
    format!("{{{}}}", records.join(", "))
}

fn gpu_record_literal(gpu: &SampledGpu) -> String {
    let mut attributes = vec![format!("{GPU_LABEL} = {}", string_literal(&gpu.label))];
    for (field, mean) in GPU_FIELDS.iter().zip(&gpu.means) {
        if let Some(mean) = mean {
            attributes.push(format!("{} = {}", field.name, real_literal(*mean)));
        }
    }
    format!("[{}]", attributes.join("; "))
}

/// Returns a made-up value of the right type, with which a rule is tried out while its file is parsed.
pub(super) fn example_literal(name: &str) -> String {
    if name == EACH_GPU {
        gpu_list_literal(&[SampledGpu { label: "text".into(), means: [Some(50.0), Some(40.0), Some(1.0), Some(3.0)] }])
    } else if BOOLEAN_INPUTS.contains(&name) {
        "false".into()
    } else if STRING_INPUTS.contains(&name) || split_host_statistic(name).is_some() {
        "\"text\"".into()
    } else {
        // Hashing the name gives each input its own positive value, so a difference of two inputs can be a divisor.
        real_literal(name.bytes().fold(1.0, |hash, byte| (hash * 1.37 + f64::from(byte)) % 97.0 + 2.0))
    }
}

impl RuleInput<'_> {
    /// Returns an input's value as a ClassAd literal, or `None` if the value is not known.
    pub(super) fn literal(&self, name: &str) -> Option<String> {
        let attempt = self.attempt;
        let description = &attempt.description;
        match name {
            "running" => Some(attempt.is_open.to_string()),
            "succeeded" => Some((attempt.state == State::Succeeded).to_string()),
            "restarted" => Some((attempt.retry > 0).to_string()),
            "split_automatically" => Some(description.is_split_automatically.to_string()),
            "out_of_memory" => Some(self.ran_out_of_memory().to_string()),
            "scheduler" => Some(string_literal(if attempt.is_slurm() { "slurm" } else { "htcondor" })),
            "site" => attempt.site.as_deref().map(string_literal),
            "partition" => description.partition.as_deref().map(string_literal),
            "project" => description.project.as_deref().map(string_literal),
            "name" => description.name.as_deref().map(string_literal),
            EACH_GPU if self.statistics.gpus.is_empty() => None,
            EACH_GPU => Some(gpu_list_literal(&self.statistics.gpus)),
            _ => match split_host_statistic(name) {
                Some((metric, statistic)) => self.statistics.host(metric, statistic).map(string_literal),
                None => self.number(name).map(real_literal),
            },
        }
    }

    fn number(&self, name: &str) -> Option<f64> {
        if let Some(input) = find_numeric_input(name) {
            return (input.value)(self);
        }
        let (metric, statistic) = split_statistic(name)?;
        self.statistics.get(metric, statistic)
    }

    /// Whether every record in `each_gpu` has this field.
    pub(super) fn all_gpus_have(&self, field_name: &str) -> bool {
        field_name == GPU_LABEL
            || gpu_field_index(field_name)
                .is_some_and(|index| self.statistics.gpus.iter().all(|gpu| gpu.means[index].is_some()))
    }

    fn ran_out_of_memory(&self) -> bool {
        finding::of_attempt(self.attempt).iter().any(|finding| finding.exceeded_resource == Some(Resource::Memory))
    }

    fn nodes(&self) -> f64 {
        self.attempt.request.nodes.unwrap_or(1).max(1).into()
    }

    /// Returns the requested CPUs if the scheduler only rounded them up to whole cores, and else all allocated CPUs.
    fn usable_cores(&self) -> Option<f64> {
        let allocated = self.attempt.request.cpus?;
        match self.attempt.request.requested_cpus {
            Some(requested) if requested.saturating_mul(MAX_THREADS_PER_CORE) >= allocated => Some(requested.into()),
            _ => Some(allocated.into()),
        }
    }

    fn cores_asked_for(&self) -> Option<f64> {
        let request = &self.attempt.request;
        request.requested_cpus.or(request.cpus).map(f64::from)
    }

    /// Returns the wall time of a wasted attempt that no checkpoint saved.
    fn lost_seconds(&self) -> i64 {
        let unsaved_seconds = self.wall_seconds - self.attempt.checkpointed_seconds.unwrap_or(0);
        if self.attempt.state.is_wasted() { unsaved_seconds.max(0) } else { 0 }
    }

    /// Whether the scheduler's CPU time and memory cover the whole run, and are possible values.
    fn has_complete_accounting(&self) -> bool {
        !self.attempt.is_partly_measured && !self.attempt.has_impossible_cpu_time
    }

    /// Whether the scheduler's measurements are of this run, and recent enough to describe it.
    fn is_accounting_current(&self) -> bool {
        !self.attempt.is_estimated && (!self.attempt.is_open || self.wall_seconds >= MIN_SECONDS_FOR_LIVE_ACCOUNTING)
    }

    /// Returns the mean use of the GPUs by the scheduler's measurement, unless that misses some machines or steps.
    fn reported_gpu_percent(&self) -> Option<f64> {
        self.attempt.reported_gpu_percent().filter(|_| self.is_accounting_current() && !self.attempt.is_partly_measured)
    }

    fn reported_gpu_memory(&self) -> Option<f64> {
        Some(self.attempt.gpu_usage?.memory_bytes? as f64)
    }

    /// Returns a lower bound on the mean number of cores that the job's own processes kept busy.
    ///
    /// Unlike `busy_cores`, the bound never comes from a node's load, and may come from CPU time that is incomplete.
    fn own_busy_cores(&self) -> Option<f64> {
        let attempt = self.attempt;
        let is_usable = self.is_accounting_current() && !attempt.has_impossible_cpu_time && !attempt.ended_unobserved;
        let cpu_millis = attempt.cpu_millis.filter(|_| is_usable);
        let accounted = cpu_millis.map(|millis| millis as f64 / 1000.0 / self.wall_seconds as f64);
        self.statistics.get("job_cpus", "total").or(accounted)
    }

    /// Returns the peak memory that the scheduler recorded, which is the sum over the nodes.
    fn accounted_memory(&self) -> Option<f64> {
        let bytes = self.attempt.memory_bytes?;
        (bytes > 0 && self.has_complete_accounting()).then_some(bytes as f64)
    }

    /// Returns the mean number of busy cores from the scheduler's CPU time, if that time can be trusted.
    fn accounted_busy_cores(&self) -> Option<f64> {
        let attempt = self.attempt;
        let is_cpu_time_reliable = if attempt.is_slurm() {
            // Slurm misses the CPU time of processes that it has killed.
            attempt.state == State::Succeeded
        } else {
            self.is_accounting_current()
        };
        if !is_cpu_time_reliable || !self.has_complete_accounting() {
            return None;
        }
        Some(attempt.cpu_millis? as f64 / 1000.0 / self.wall_seconds as f64)
    }

    /// Returns the mean number of busy cores, from the best source that has a value.
    fn busy_cores(&self) -> Option<f64> {
        let from_cpu_percentage =
            || Some(self.statistics.get("cpu_used", "mean")? / 100.0 * f64::from(self.attempt.request.cpus?));
        self.statistics
            .get("job_cpus", "total")
            .or_else(|| self.accounted_busy_cores())
            .or_else(from_cpu_percentage)
            .or_else(|| self.statistics.get("load", "total"))
    }

    /// Returns the peak memory on one node. Both the node's sampler and the scheduler can miss a peak between samples.
    fn peak_memory(&self) -> Option<f64> {
        let accounted_per_node = self.accounted_memory().map(|bytes| bytes / self.nodes());
        self.statistics
            .get("job_memory", "max")
            .or(accounted_per_node)
            .or_else(|| self.statistics.get("memory_used", "max"))
    }

    /// Returns the peak memory on one node, from a source that is known to leave out the page cache.
    fn resident_memory(&self) -> Option<f64> {
        if self.attempt.memory_may_include_cache {
            self.statistics.get("job_memory", "max").or_else(|| self.statistics.get("memory_used", "max"))
        } else {
            self.peak_memory()
        }
    }

    /// Returns an amount of memory that no node is known to have exceeded.
    ///
    /// Unless every node was sampled, one node may have held all of the job's memory.
    fn memory_bound(&self) -> Option<f64> {
        let Some(sampled_peak) = self.peak_memory_of_all_nodes() else { return self.accounted_memory() };
        let accounted_resident =
            if self.attempt.memory_may_include_cache { 0.0 } else { self.accounted_memory().unwrap_or(0.0) };
        Some(sampled_peak.max(accounted_resident / self.nodes()))
    }

    /// Returns the highest memory sample on any node, if every node was sampled.
    fn peak_memory_of_all_nodes(&self) -> Option<f64> {
        let covers_all_nodes =
            |metric: &&str| self.statistics.get(metric, "count").is_some_and(|nodes| nodes >= self.nodes());
        let metric = ["job_memory", "memory_used"].into_iter().find(covers_all_nodes)?;
        self.statistics.get(metric, "max")
    }

    /// Returns the memory request for one node: the cgroup's limit, or else the scheduler's request.
    fn requested_memory(&self) -> Option<f64> {
        let requested_bytes = self.attempt.request.memory_bytes.filter(|bytes| *bytes > 0);
        let requested_per_node = requested_bytes.map(|bytes| bytes as f64 / self.nodes());
        self.statistics.get("job_memory", "limit").or(requested_per_node)
    }

    /// Returns the memory request for one node, or else the node's total memory.
    fn memory_limit(&self) -> Option<f64> {
        self.requested_memory().or(self.statistics.get("memory_used", "limit"))
    }
}
