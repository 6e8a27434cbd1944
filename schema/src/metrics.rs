//! The metrics that are measured on nodes: their names, their units, and how their samples combine.
//!
//! A metric's name must never change.

use self::Combine::{Max, Mean, Sum};

/// The limit on the absolute value of a site's custom metric. A sample at or above it cannot be right.
const MAX_CUSTOM_METRIC_VALUE: f64 = 1e18;

/// How the samples of a node's cores, sockets or devices are combined into one value for the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Sum,
    Mean,
    Max,
}

#[derive(Debug, PartialEq)]
pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub combine: Combine,
    /// The highest possible value. A sample above this value, or below zero, cannot be right.
    pub max_value: f64,
    pub description: &'static str,
}

const fn metric(name: &'static str, unit: &'static str, combine: Combine, max: f64, text: &'static str) -> Metric {
    Metric { name, unit, combine, max_value: max, description: text }
}

const fn percent(name: &'static str, description: &'static str) -> Metric {
    metric(name, "%", Mean, 100.0, description)
}

const fn byte_rate(name: &'static str, description: &'static str) -> Metric {
    metric(name, "B/s", Sum, 1e14, description)
}

const fn bytes(name: &'static str, description: &'static str) -> Metric {
    metric(name, "B", Sum, 1e15, description)
}

const fn power(name: &'static str, description: &'static str) -> Metric {
    metric(name, "W", Sum, 1e5, description)
}

const fn count(name: &'static str, unit: &'static str, description: &'static str) -> Metric {
    metric(name, unit, Sum, 1e12, description)
}

/// The built-in metrics, in the order in which they are shown.
#[rustfmt::skip]
pub static METRICS: &[Metric] = &[
    metric("job_cpus", "cores", Sum, 1e5, "the cores that the job kept busy"),
    bytes("job_memory", "the job's memory, without page cache"),
    byte_rate("job_read", "what the job read from local disks"),
    byte_rate("job_write", "what the job wrote to local disks"),
    count("job_oom_kills", "", "the job's processes that were killed for memory so far"),
    percent("cpu_used", "time that was neither idle nor waiting for I/O"),
    percent("cpu_user", "time in programs"),
    percent("cpu_system", "time in the kernel"),
    percent("cpu_iowait", "idle time with I/O under way"),
    metric("cpu_frequency", "Hz", Mean, 2e10, "the clock"),
    metric("load", "", Mean, 1e6, "tasks that ran or waited for I/O, over a minute"),
    count("running_tasks", "", "tasks that could run at that moment"),
    count("context_switches", "1/s", "changes from one task to another"),
    count("page_faults", "1/s", "first touches of a page of memory, and reloads of one"),
    bytes("memory_used", "memory that is not available to programs"),
    percent("pressure_cpu", "time in which some task waited for a core"),
    percent("pressure_memory", "time in which some task waited for memory"),
    percent("pressure_io", "time in which some task waited for I/O"),
    metric("flops", "FLOP/s", Sum, 1e17, "floating-point operations, as single precision"),
    metric("flops_single", "FLOP/s", Sum, 1e17, "those in single precision"),
    metric("flops_double", "FLOP/s", Sum, 1e17, "those in double precision"),
    byte_rate("memory_bandwidth", "traffic to and from memory"),
    metric("ipc", "", Mean, 100.0, "instructions per cycle"),
    byte_rate("network_in", "received, without RDMA"),
    byte_rate("network_out", "sent, without RDMA"),
    byte_rate("infiniband_in", "received, with file systems' traffic"),
    byte_rate("infiniband_out", "sent, with file systems' traffic"),
    count("infiniband_packets_in", "1/s", "packets received"),
    count("infiniband_packets_out", "1/s", "packets sent"),
    byte_rate("disk_read", "read from local disks"),
    byte_rate("disk_write", "written to local disks"),
    byte_rate("lustre_read", "read from Lustre"),
    byte_rate("lustre_write", "written to Lustre"),
    count("lustre_opens", "1/s", "files opened on Lustre"),
    byte_rate("gpfs_read", "read from GPFS"),
    byte_rate("gpfs_write", "written to GPFS"),
    count("gpfs_opens", "1/s", "files opened on GPFS"),
    byte_rate("nfs_read", "read from NFS servers"),
    byte_rate("nfs_write", "written to NFS servers"),
    power("cpu_power", "of the processor packages"),
    power("memory_power", "of the memory"),
    power("node_power", "of the whole node, with its GPUs"),
    metric("temperature", "°C", Max, 200.0, "of a chip's hottest sensor"),
    percent("gpu_used", "time in which any kernel ran; one busy SM reads 100"),
    percent("gpu_sm_active", "how much of the SMs' time was used"),
    percent("gpu_tensor_active", "how much of the tensor cores' time was used"),
    percent("gpu_memory_busy", "time in which its memory was read or written"),
    bytes("gpu_memory", "its memory in use"),
    power("gpu_power", "its power, from its energy counter where it has one"),
    metric("gpu_temperature", "°C", Max, 200.0, "its temperature"),
    metric("gpu_clock", "Hz", Mean, 2e10, "its SMs' clock"),
    metric("gpu_memory_clock", "Hz", Mean, 1e11, "its memory's clock"),
    percent("gpu_power_throttled", "100 while it is slowed for power"),
    percent("gpu_heat_throttled", "100 while it is slowed for heat"),
    percent("gpu_hardware_throttled", "100 while its hardware has cut the clock"),
    byte_rate("gpu_pcie_in", "received over PCIe"),
    byte_rate("gpu_pcie_out", "sent over PCIe"),
    byte_rate("gpu_nvlink_in", "received over NVLink"),
    byte_rate("gpu_nvlink_out", "sent over NVLink"),
    count("gpu_ecc_corrected", "", "memory errors corrected since the driver was loaded"),
    count("gpu_ecc_uncorrected", "", "those that could not be corrected"),
    count("gpu_processes", "", "the processes that compute on it"),
];

/// Returns the built-in metric `name`, or `None` for a site's custom metric, which has no known unit.
pub fn find(name: &str) -> Option<&'static Metric> {
    METRICS.iter().find(|metric| metric.name == name)
}

/// Returns how the samples of the metric `name` combine. A site's custom metric is averaged.
pub fn combine(name: &str) -> Combine {
    find(name).map_or(Mean, |metric| metric.combine)
}

/// Returns a key that sorts metrics in the order of [`METRICS`], with a site's custom metrics last.
pub fn sort_position(name: &str) -> usize {
    METRICS.iter().position(|metric| metric.name == name).unwrap_or(METRICS.len())
}

/// Rounds a percentage just above 100 down to 100. Such a value comes from two counters that were read a moment apart.
pub(crate) fn clamp_overshoot(metric: Option<&Metric>, value: f64) -> f64 {
    let overshoots = (100.0..101.0).contains(&value) && metric.is_some_and(|metric| metric.unit == "%");
    if overshoots { 100.0 } else { value }
}

/// Whether `value` is in the range of `metric`, which is `None` for a site's custom metric. Drivers return huge
/// numbers when they have no value.
pub fn is_possible(metric: Option<&Metric>, value: f64) -> bool {
    match metric {
        Some(metric) => (0.0..=metric.max_value).contains(&value),
        None => value.abs() < MAX_CUSTOM_METRIC_VALUE,
    }
}
