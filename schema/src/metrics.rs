//! What is measured on nodes: names, units, and how readings combine. A name is never changed.

/// How the readings of a node's cores, sockets or devices make one.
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
    /// A reading above it, or below zero, cannot be right.
    pub highest: f64,
    pub about: &'static str,
}

const fn metric(name: &'static str, unit: &'static str, combine: Combine, highest: f64, about: &'static str) -> Metric {
    Metric { name, unit, combine, highest, about }
}

const fn percent(name: &'static str, about: &'static str) -> Metric {
    metric(name, "%", Mean, 100.0, about)
}

const fn flow(name: &'static str, about: &'static str) -> Metric {
    metric(name, "B/s", Sum, 1e14, about)
}

const fn amount(name: &'static str, about: &'static str) -> Metric {
    metric(name, "B", Sum, 1e15, about)
}

const fn power(name: &'static str, about: &'static str) -> Metric {
    metric(name, "W", Sum, 1e5, about)
}

const fn count(name: &'static str, unit: &'static str, about: &'static str) -> Metric {
    metric(name, unit, Sum, 1e12, about)
}

use Combine::{Max, Mean, Sum};

#[rustfmt::skip]
pub static METRICS: &[Metric] = &[
    metric("job_cpus", "cores", Sum, 1e5, "the cores that the job kept busy"),
    amount("job_memory", "the job's memory, without page cache"),
    flow("job_read", "what the job read from local disks"),
    flow("job_write", "what the job wrote to local disks"),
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
    amount("memory_used", "memory that is not available to programs"),
    percent("pressure_cpu", "time in which some task waited for a core"),
    percent("pressure_memory", "time in which some task waited for memory"),
    percent("pressure_io", "time in which some task waited for I/O"),
    metric("flops", "FLOP/s", Sum, 1e17, "floating-point operations, as single precision"),
    metric("flops_single", "FLOP/s", Sum, 1e17, "those in single precision"),
    metric("flops_double", "FLOP/s", Sum, 1e17, "those in double precision"),
    flow("memory_bandwidth", "traffic to and from memory"),
    metric("ipc", "", Mean, 100.0, "instructions per cycle"),
    flow("network_in", "received, without RDMA"),
    flow("network_out", "sent, without RDMA"),
    flow("infiniband_in", "received, with file systems' traffic"),
    flow("infiniband_out", "sent, with file systems' traffic"),
    count("infiniband_packets_in", "1/s", "packets received"),
    count("infiniband_packets_out", "1/s", "packets sent"),
    flow("disk_read", "read from local disks"),
    flow("disk_write", "written to local disks"),
    flow("lustre_read", "read from Lustre"),
    flow("lustre_write", "written to Lustre"),
    count("lustre_opens", "1/s", "files opened on Lustre"),
    flow("gpfs_read", "read from GPFS"),
    flow("gpfs_write", "written to GPFS"),
    count("gpfs_opens", "1/s", "files opened on GPFS"),
    flow("nfs_read", "read from NFS servers"),
    flow("nfs_write", "written to NFS servers"),
    power("cpu_power", "of the processor packages"),
    power("memory_power", "of the memory"),
    power("node_power", "of the whole node, with its GPUs"),
    metric("temperature", "°C", Max, 200.0, "of a chip's hottest sensor"),
    percent("gpu_used", "time in which any kernel ran; one busy SM reads 100"),
    percent("gpu_sm_active", "how much of the SMs' time was used"),
    percent("gpu_tensor_active", "how much of the tensor cores' time was used"),
    percent("gpu_memory_busy", "time in which its memory was read or written"),
    amount("gpu_memory", "its memory in use"),
    power("gpu_power", "its power, from its energy counter where it has one"),
    metric("gpu_temperature", "°C", Max, 200.0, "its temperature"),
    metric("gpu_clock", "Hz", Mean, 2e10, "its SMs' clock"),
    metric("gpu_memory_clock", "Hz", Mean, 1e11, "its memory's clock"),
    percent("gpu_power_throttled", "100 while it is slowed for power"),
    percent("gpu_heat_throttled", "100 while it is slowed for heat"),
    percent("gpu_hardware_throttled", "100 while its hardware has cut the clock"),
    flow("gpu_pcie_in", "received over PCIe"),
    flow("gpu_pcie_out", "sent over PCIe"),
    flow("gpu_nvlink_in", "received over NVLink"),
    flow("gpu_nvlink_out", "sent over NVLink"),
    count("gpu_ecc_corrected", "", "memory errors corrected since the driver was loaded"),
    count("gpu_ecc_uncorrected", "", "those that could not be corrected"),
    count("gpu_processes", "", "the processes that compute on it"),
];

/// `None` for a site's own metric, which has no known unit.
pub fn find(name: &str) -> Option<&'static Metric> {
    METRICS.iter().find(|metric| metric.name == name)
}

pub fn combine(name: &str) -> Combine {
    find(name).map_or(Mean, |metric| metric.combine)
}

/// Orders metrics as the table has them, and a site's own last.
pub fn rank(name: &str) -> usize {
    METRICS.iter().position(|metric| metric.name == name).unwrap_or(METRICS.len())
}

/// A percentage from two counters that are read a moment apart can pass 100 by a little.
pub fn without_overshoot(metric: Option<&Metric>, value: f64) -> f64 {
    if (100.0..101.0).contains(&value) && metric.is_some_and(|metric| metric.unit == "%") { 100.0 } else { value }
}

/// Drivers give vast numbers for "no value". `None` is a site's own metric.
pub fn is_possible(metric: Option<&Metric>, value: f64) -> bool {
    metric.map_or(value.abs() < 1e18, |metric| (0.0..=metric.highest).contains(&value))
}
