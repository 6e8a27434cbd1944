//! The category, title and position of each metric in a report.

use gridscope_schema::metrics;

use crate::description::MetricName;

/// A group of metrics, which a report shows as one section.
pub struct Category {
    pub title: &'static str,
    /// A phrase that tells an admin how to collect the category's metrics.
    pub supplied_by: &'static str,
    metrics: &'static [TitledMetric],
}

struct TitledMetric {
    name: &'static str,
    title: &'static str,
}

const fn metric(name: &'static str, title: &'static str) -> TitledMetric {
    TitledMetric { name, title }
}

/// The title of the category of GPU metrics.
pub const GPU: &str = "GPU";
/// The title of the category for a site's own metrics.
pub const OTHER: &str = "Other";

/// The categories and their metrics, in the order of a report.
pub static CATEGORIES: [Category; 7] = [
    Category {
        title: "CPU, load and memory",
        supplied_by: "the node agent (gridscope-agent run --node), with its collectors cpu, load, memory and jobs",
        metrics: &[
            metric("job_cpus", "Busy cores"),
            metric("cpu_used", "CPU use"),
            metric("job_memory", "The job's memory"),
            metric("memory_used", "The node's memory"),
            metric("load", "Load"),
            metric("cpu_user", "CPU in programs"),
            metric("cpu_system", "CPU in the kernel"),
            metric("cpu_iowait", "I/O wait"),
            metric("cpu_frequency", "CPU clock"),
            metric("pressure_cpu", "CPU pressure"),
            metric("pressure_memory", "Memory pressure"),
            metric("running_tasks", "Running tasks"),
            metric("context_switches", "Context switches"),
            metric("page_faults", "Page faults"),
            metric("job_oom_kills", "Kills for memory"),
        ],
    },
    Category {
        title: GPU,
        supplied_by: "the node agent's collector gpus; before Hopper, SM activity and NVLink need dcgm-exporter",
        metrics: &[
            metric("gpu_used", "GPU utilization"),
            metric("gpu_sm_active", "SM activity"),
            metric("gpu_tensor_active", "Tensor core activity"),
            metric("gpu_memory", "GPU memory"),
            metric("gpu_memory_busy", "GPU memory activity"),
            metric("gpu_power", "GPU power"),
            metric("gpu_temperature", "GPU temperature"),
            metric("gpu_clock", "GPU clock"),
            metric("gpu_memory_clock", "GPU memory clock"),
            metric("gpu_power_throttled", "Throttled for power"),
            metric("gpu_heat_throttled", "Throttled for heat"),
            metric("gpu_hardware_throttled", "Throttled by hardware"),
            metric("gpu_pcie_in", "PCIe in"),
            metric("gpu_pcie_out", "PCIe out"),
            metric("gpu_nvlink_in", "NVLink in"),
            metric("gpu_nvlink_out", "NVLink out"),
            metric("gpu_ecc_corrected", "Corrected ECC errors"),
            metric("gpu_ecc_uncorrected", "Uncorrected ECC errors"),
            metric("gpu_processes", "GPU processes"),
        ],
    },
    Category {
        title: "Hardware counters",
        supplied_by: "cc-metric-collector with LIKWID, posting to the node agent (node.listen)",
        metrics: &[
            metric("flops", "Floating-point rate"),
            metric("memory_bandwidth", "Memory bandwidth"),
            metric("flops_single", "Single precision"),
            metric("flops_double", "Double precision"),
            metric("ipc", "Instructions per cycle"),
        ],
    },
    Category {
        title: "I/O",
        supplied_by: "the node agent's collectors lustre, gpfs, nfs, disks and jobs",
        metrics: &[
            metric("lustre_read", "Lustre reads"),
            metric("lustre_write", "Lustre writes"),
            metric("lustre_opens", "Lustre opens"),
            metric("gpfs_read", "GPFS reads"),
            metric("gpfs_write", "GPFS writes"),
            metric("gpfs_opens", "GPFS opens"),
            metric("nfs_read", "NFS reads"),
            metric("nfs_write", "NFS writes"),
            metric("job_read", "The job's disk reads"),
            metric("job_write", "The job's disk writes"),
            metric("disk_read", "Disk reads"),
            metric("disk_write", "Disk writes"),
            metric("pressure_io", "I/O pressure"),
        ],
    },
    Category {
        title: "Interconnect",
        supplied_by: "the node agent's collectors infiniband and network",
        metrics: &[
            metric("infiniband_in", "InfiniBand in"),
            metric("infiniband_out", "InfiniBand out"),
            metric("infiniband_packets_in", "InfiniBand packets in"),
            metric("infiniband_packets_out", "InfiniBand packets out"),
            metric("network_in", "Network in"),
            metric("network_out", "Network out"),
        ],
    },
    Category {
        title: "Energy",
        supplied_by: "the node agent's collector power, as root, or a command that prints node_power (node.commands)",
        metrics: &[
            metric("node_power", "Node power"),
            metric("cpu_power", "CPU power"),
            metric("memory_power", "Memory power"),
        ],
    },
    Category {
        title: "Temperature",
        supplied_by: "the node agent's collector temperature",
        metrics: &[metric("temperature", "Temperature")],
    },
];

fn all_metrics() -> impl Iterator<Item = &'static TitledMetric> {
    CATEGORIES.iter().flat_map(|category| category.metrics)
}

/// Returns the title of a metric's category.
pub fn category(metric: &str) -> &'static str {
    let found = CATEGORIES.iter().find(|category| category.metrics.iter().any(|known| known.name == metric));
    found.map_or(OTHER, |category| category.title)
}

/// Returns a metric's title. A site's own metric has its name as its title.
pub fn title(metric: &str) -> &str {
    all_metrics().find(|known| known.name == metric).map_or(metric, |known| known.title)
}

/// Returns the key by which metrics are ordered in a report. A site's own metrics come last.
pub fn rank(metric: &str) -> usize {
    all_metrics().position(|known| known.name == metric).unwrap_or(usize::MAX)
}

/// Returns a metric's unit. It is empty for a plain number, and for a site's own metric.
pub fn unit(metric: &str) -> &'static str {
    metrics::find(metric).map_or("", |metric| metric.unit)
}

/// Returns the metrics with their titles and units, in the order of a report.
pub fn metric_names<'a>(metrics: impl Iterator<Item = &'a String>) -> Vec<MetricName> {
    let mut names: Vec<MetricName> = metrics
        .map(|metric| MetricName { name: metric.clone(), title: title(metric).into(), unit: unit(metric).into() })
        .collect();
    names.sort_by_key(|metric| rank(&metric.name));
    names
}
