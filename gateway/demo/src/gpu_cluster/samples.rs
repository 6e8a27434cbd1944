//! The samples that a node agent, together with LIKWID, would have taken on the GPU cluster.

use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::series::{
    Chunk, Event, EventKind, Hardware, HostSamples, JobAssignment, Part, TimeSeriesKey, job_tag,
};
use gridscope_schema::{UnixSeconds, metrics};

use super::plan::{
    CORES_PER_NODE, DRAIN_START, DRAINED_NODE, GIB, GPUS_PER_NODE, GpuJob, GpuStory, NODE_MEMORY_BYTES, node_name,
};
use crate::HOUR;

pub const INTERVAL_SECONDS: i64 = 60;
const SOCKETS_PER_NODE: u32 = 2;
const PEAK_FLOPS: f64 = 2.4e12;
const PEAK_MEMORY_BANDWIDTH: f64 = 200e9;
/// The node whose samples have a gap.
const NODE_WITH_GAP: usize = 11;
/// The gap, in seconds before the anchor.
const GAP_AGE: Range<i64> = 6 * HOUR..7 * HOUR;

/// The load that a job puts on one node at one time. Each share is from 0 to 1.
pub struct JobLoad {
    /// The busy share of the job's cores.
    pub cpu: f64,
    /// The used share of the job's memory limit.
    pub memory: f64,
    /// The share of the time in which the job's GPUs are busy.
    gpu: f64,
    /// The share of the GPUs' busy time in which their SMs are active.
    sm_activity: f64,
    is_reading_input: bool,
}

pub fn job_load(job: &GpuJob, node: usize, at: UnixSeconds) -> JobLoad {
    let age = at - job.start;
    let ordinary = JobLoad {
        cpu: 0.3 + 0.5 * job.efficiency,
        memory: 0.6 * job.efficiency,
        gpu: 0.5 + 0.46 * job.efficiency,
        sm_activity: 0.8 * job.efficiency,
        is_reading_input: false,
    };
    match job.story {
        Some(GpuStory::MemoryLeak) => {
            JobLoad { memory: 0.1 + 0.9 * age as f64 / (job.end - job.start) as f64, ..ordinary }
        }
        Some(GpuStory::IdleSms) => JobLoad { gpu: 1.0, sm_activity: 0.05, cpu: 0.13, ..ordinary },
        Some(GpuStory::Unbalanced) if node > job.nodes.start => {
            JobLoad { cpu: 0.22, gpu: 0.24, memory: 0.15, ..ordinary }
        }
        Some(GpuStory::Unbalanced) => JobLoad { cpu: 0.97, ..ordinary },
        Some(GpuStory::Phases) if age <= HOUR => JobLoad { cpu: 0.95, gpu: 0.02, is_reading_input: true, ..ordinary },
        Some(GpuStory::Phases) if age > 7 * HOUR => JobLoad { cpu: 0.35, gpu: 0.7, sm_activity: 0.55, ..ordinary },
        _ => ordinary,
    }
}

/// A job that runs on the sampled node, with its current load.
struct RunningJob<'a> {
    job: &'a GpuJob,
    load: JobLoad,
}

/// The state of one GPU at one time. The default is an idle GPU.
#[derive(Default)]
struct GpuState {
    busy_share: f64,
    sm_share: f64,
    is_overheated: bool,
    uses_nvlink: bool,
}

impl RunningJob<'_> {
    /// Returns the state of the job's GPU with the index `gpu`.
    fn gpu_state(&self, gpu: u32, at: UnixSeconds) -> GpuState {
        let RunningJob { job, load } = self;
        let uses_only_first_gpu = job.story == Some(GpuStory::OneGpuOfFour);
        if uses_only_first_gpu && gpu != 0 {
            return GpuState::default();
        }
        GpuState {
            busy_share: load.gpu,
            sm_share: load.gpu * load.sm_activity,
            is_overheated: job.story == Some(GpuStory::Throttled) && gpu == 2 && at > job.start + HOUR,
            uses_nvlink: job.gpus.len() > 1 && !uses_only_first_gpu,
        }
    }
}

/// Adds the samples of one node at one time to a chunk.
struct Sampler<'a> {
    chunk: &'a mut Chunk,
    random: Rng,
    at: UnixSeconds,
}

impl Sampler<'_> {
    /// Adds a sample of `value` with a little noise, capped at `limit`. Returns the noisy value.
    fn record(&mut self, metric: &str, part: Part, id: impl ToString, value: f64, limit: Option<f64>) -> f64 {
        let noise = if metric.contains("memory") || metric.ends_with("clock") { 0.004 } else { 0.05 };
        let is_percent = metrics::find(metric).is_some_and(|metric| metric.unit == "%");
        let max = limit.unwrap_or(if is_percent { 100.0 } else { f64::MAX });
        let noisy_value = if value >= max { max } else { (value * (1.0 + noise * (self.random.f64() - 0.5))).min(max) };

        let key = TimeSeriesKey::new(metric, part, id);
        let gpu_index = if part == Part::Gpu { key.id.parse().ok() } else { None };
        let series = self.chunk.add(key, self.at, Some((noisy_value * 10.0).round() / 10.0));
        series.limit = limit;
        series.index = gpu_index;
        noisy_value
    }

    fn record_node(&mut self, jobs: &[RunningJob]) {
        let busy_cores = self.record_cores(jobs);
        let cpu_share = busy_cores / f64::from(CORES_PER_NODE);
        let mut memory_bytes = 6.0 * GIB;
        for running in jobs {
            memory_bytes += self.record_job(running);
        }
        let mut watts = 240.0;
        for gpu in 0..GPUS_PER_NODE {
            let owner = jobs.iter().find(|running| running.job.gpus.contains(&gpu));
            let state = owner.map(|running| running.gpu_state(gpu, self.at)).unwrap_or_default();
            watts += self.record_gpu(gpu, &state);
        }
        for socket in 0..SOCKETS_PER_NODE {
            watts += self.record("cpu_power", Part::Socket, socket, 55.0 + 170.0 * cpu_share, None);
            self.record("temperature", Part::Socket, socket, 36.0 + 38.0 * cpu_share, None);
        }

        let is_reading_input = jobs.iter().any(|running| running.load.is_reading_input);
        let flops_share = if is_reading_input { 0.004 } else { 0.2 * cpu_share * cpu_share };
        let memory_bandwidth = PEAK_MEMORY_BANDWIDTH * 0.55 * cpu_share;
        self.record("cpu_used", Part::Node, "", 100.0 * cpu_share, None);
        self.record("load", Part::Node, "", busy_cores, None);
        self.record("memory_used", Part::Node, "", memory_bytes, Some(NODE_MEMORY_BYTES));
        self.record("node_power", Part::Node, "", watts, None);
        self.record("flops", Part::Node, "", PEAK_FLOPS * flops_share, Some(PEAK_FLOPS));
        self.record("memory_bandwidth", Part::Node, "", memory_bandwidth, Some(PEAK_MEMORY_BANDWIDTH));
        self.record_infiniband(jobs);
        self.record_lustre(cpu_share, is_reading_input);
    }

    /// Records the usage of each core, and returns the number of busy cores.
    fn record_cores(&mut self, jobs: &[RunningJob]) -> f64 {
        let mut busy_cores = 0.0;
        for core in 0..CORES_PER_NODE {
            let owner = jobs.iter().find(|running| running.job.cores().contains(&core));
            let busy_share = owner.map_or(0.004, |running| running.load.cpu);
            busy_cores += self.record("cpu_used", Part::Core, core, 100.0 * busy_share, None) / 100.0;
        }
        busy_cores
    }

    /// Records the job's own CPU and memory usage, and returns its memory in bytes.
    fn record_job(&mut self, running: &RunningJob) -> f64 {
        let RunningJob { job, load } = running;
        let id = slurm_tag(job);
        self.record("job_cpus", Part::Job, &id, load.cpu * job.cores().len() as f64, None);
        self.record("job_memory", Part::Job, &id, load.memory * job.memory_limit(), Some(job.memory_limit()))
    }

    /// Records the metrics of one GPU, and returns its power in watts.
    fn record_gpu(&mut self, gpu: u32, state: &GpuState) -> f64 {
        let GpuState { busy_share, sm_share, is_overheated, uses_nvlink } = *state;
        let is_busy = busy_share > 0.0;
        let memory_bytes = if is_busy { (8.0 + 70.0 * sm_share) * GIB } else { 0.4 * GIB };
        let temperature = if is_overheated { 91.0 } else { 32.0 + 48.0 * sm_share };
        let clock_hertz = if is_overheated {
            0.9e9
        } else if is_busy {
            1.95e9
        } else {
            0.35e9
        };
        let full_sm_watts = if is_overheated { 330.0 } else { 680.0 };

        let mut record =
            |metric: &str, value: f64, limit: Option<f64>| self.record(metric, Part::Gpu, gpu, value, limit);
        record("gpu_used", 100.0 * busy_share, None);
        record("gpu_sm_active", 100.0 * sm_share, None);
        record("gpu_memory", memory_bytes, Some(80.0 * GIB));
        record("gpu_temperature", temperature, None);
        record("gpu_clock", clock_hertz, None);
        record("gpu_heat_throttled", if is_overheated { 100.0 } else { 0.0 }, None);
        record("gpu_pcie_in", 3e9 * sm_share, None);
        record("gpu_nvlink_out", if uses_nvlink { 40e9 * sm_share } else { 0.0 }, None);
        record("gpu_power", 70.0 + 40.0 * busy_share + full_sm_watts * sm_share, Some(700.0))
    }

    fn record_infiniband(&mut self, jobs: &[RunningJob]) {
        let multi_node_jobs = jobs.iter().filter(|running| running.job.nodes.len() > 1);
        let traffic = multi_node_jobs.map(|running| 14e9 * running.load.gpu).sum();
        self.record("infiniband_in", Part::Device, "mlx5_0/1", traffic, Some(25e9));
        self.record("infiniband_out", Part::Device, "mlx5_0/1", traffic, Some(25e9));
    }

    fn record_lustre(&mut self, cpu_share: f64, is_reading_input: bool) {
        let scratch_reads = if is_reading_input { 1.8e9 } else { 60e6 * cpu_share };
        let is_writing_output = self.at / INTERVAL_SECONDS % 40 == 0;
        let scratch_writes = if is_writing_output { 900e6 * cpu_share } else { 0.0 };
        self.record("lustre_read", Part::Device, "scratch", scratch_reads, None);
        self.record("lustre_write", Part::Device, "scratch", scratch_writes, None);
        self.record("lustre_read", Part::Device, "home", 2e5 * cpu_share, None);
    }
}

fn slurm_tag(job: &GpuJob) -> String {
    job_tag::slurm(&job.id.to_string())
}

/// Whether `node` takes a sample at the time `at`. Each node samples at its own second of the minute.
fn is_sampling_time(node: usize, at: UnixSeconds, anchor: UnixSeconds) -> bool {
    if (at - node as i64) % INTERVAL_SECONDS != 0 {
        return false;
    }
    let is_in_gap = node == NODE_WITH_GAP && GAP_AGE.contains(&(anchor - at));
    !is_in_gap
}

/// Returns the samples and events of one node within `period`, or `None` if there are none. `jobs` must include all
/// jobs that run in that period.
pub fn sample_node(
    node: usize,
    jobs: &[&GpuJob],
    period: Range<UnixSeconds>,
    anchor: UnixSeconds,
) -> Option<HostSamples> {
    let node_jobs: Vec<&GpuJob> = jobs.iter().copied().filter(|job| job.nodes.contains(&node)).collect();
    let mut chunk = Chunk::default();
    for at in period.clone().filter(|at| is_sampling_time(node, *at, anchor)) {
        let current_jobs = node_jobs.iter().filter(|job| job.start < at && at <= job.end);
        let running_jobs: Vec<RunningJob> =
            current_jobs.map(|job| RunningJob { job, load: job_load(job, node, at) }).collect();
        let mut sampler = Sampler { chunk: &mut chunk, random: Rng::with_seed(at as u64), at };
        sampler.record_node(&running_jobs);
    }
    for job in node_jobs {
        if job.start < period.end {
            chunk.assignments.push((assignment(job), job.start.max(period.start)));
        }
        if job.story == Some(GpuStory::MemoryLeak) && period.contains(&job.end) {
            let text = format!("oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/slurm/job_{},task=python3", job.id);
            chunk.events.push(Event { at: job.end, kind: EventKind::OutOfMemory, job: Some(slurm_tag(job)), text });
        }
    }
    let drain_time = anchor + DRAIN_START;
    if node == DRAINED_NODE && period.contains(&drain_time) {
        let text = "NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus".into();
        chunk.events.push(Event { at: drain_time, kind: EventKind::Xid, job: None, text });
    }
    if chunk.series.is_empty() && chunk.events.is_empty() {
        return None;
    }
    Some(HostSamples {
        site: None,
        host: node_name(node),
        at: period.end,
        chunk,
        hardware: Some(hardware()),
        notes: Vec::new(),
    })
}

fn assignment(job: &GpuJob) -> JobAssignment {
    let cores = job.cores();
    JobAssignment { job: slurm_tag(job), cores: Some(format!("{}-{}", cores.start, cores.end - 1)), gpus: Vec::new() }
}

fn hardware() -> Hardware {
    Hardware {
        kind: Some("simulated".into()),
        processor: Some("Simulated CPU".into()),
        sockets: Some(SOCKETS_PER_NODE),
        cpus: Some(CORES_PER_NODE),
        memory_bytes: Some(NODE_MEMORY_BYTES as u64),
        gpus: vec!["Simulated GPU, 80 GB".into(); GPUS_PER_NODE as usize],
        peaks: [("flops".into(), PEAK_FLOPS), ("memory_bandwidth".into(), PEAK_MEMORY_BANDWIDTH)].into(),
    }
}
