//! What a node agent, with LIKWID beside it, would have read.

use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Chunk, Event, EventKind, Hardware, Holding, Part, Sample, TimeSeriesKey, tag};

use super::plan;
use super::plan::{CORES, DRAINED, GIB, GPUS, Job, NODE_BYTES, NODES, Story};
use crate::HOUR;

pub const STEP: i64 = 60;
const PEAK_FLOPS: f64 = 2.4e12;
const PEAK_BANDWIDTH: f64 = 200e9;

/// What a job does on one node at one time. Shares are from 0 to 1.
#[derive(Default)]
pub struct Work {
    pub cpu: f64,
    /// Of its limit.
    pub memory: f64,
    gpu: f64,
    /// Of the GPU's busy time.
    sms: f64,
    is_reading: bool,
}

pub fn work(job: &Job, node: usize, at: UnixSeconds) -> Work {
    let (age, skill) = (at - job.start, job.skill);
    let usual = Work {
        cpu: 0.3 + 0.5 * skill,
        memory: 0.6 * skill,
        gpu: 0.5 + 0.46 * skill,
        sms: 0.8 * skill,
        is_reading: false,
    };
    match job.story {
        Some(Story::MemoryLeak) => Work { memory: 0.1 + 0.9 * age as f64 / (job.end - job.start) as f64, ..usual },
        Some(Story::IdleSms) => Work { gpu: 1.0, sms: 0.05, cpu: 0.13, ..usual },
        Some(Story::Unbalanced) if node > job.nodes.start => Work { cpu: 0.22, gpu: 0.24, memory: 0.15, ..usual },
        Some(Story::Unbalanced) => Work { cpu: 0.97, ..usual },
        Some(Story::Phases) if age <= HOUR => Work { cpu: 0.95, gpu: 0.02, is_reading: true, ..usual },
        Some(Story::Phases) if age > 7 * HOUR => Work { cpu: 0.35, gpu: 0.7, sms: 0.55, ..usual },
        _ => usual,
    }
}

struct Reader<'a> {
    chunk: &'a mut Chunk,
    random: Rng,
    at: UnixSeconds,
}

impl Reader<'_> {
    /// With a little noise, and no more than `limit`.
    fn read(&mut self, metric: &str, part: Part, id: impl ToString, value: f64, limit: Option<f64>) -> f64 {
        let noise = if metric.contains("memory") || metric.ends_with("clock") { 0.004 } else { 0.05 };
        let is_percent = gridscope_schema::metrics::find(metric).is_some_and(|metric| metric.unit == "%");
        let most = limit.unwrap_or(if is_percent { 100.0 } else { f64::MAX });
        let value = if value >= most { most } else { (value * (1.0 + noise * (self.random.f64() - 0.5))).min(most) };
        let key = TimeSeriesKey::new(metric, part, id);
        let index = key.id.parse().ok().filter(|_| part == Part::Gpu);
        let track = self.chunk.add(key, self.at, Some((value * 10.0).round() / 10.0));
        (track.limit, track.index) = (limit, index);
        value
    }

    /// Returns its power.
    fn gpu(&mut self, gpu: u32, job: Option<&(&Job, Work)>) -> f64 {
        let story = job.and_then(|(job, _)| job.story);
        let (used, sms) = match job {
            Some((_, work)) if gpu == 0 || story != Some(Story::OneGpuOfFour) => (work.gpu, work.gpu * work.sms),
            _ => (0.0, 0.0),
        };
        let is_hot =
            story == Some(Story::Throttled) && gpu == 2 && job.is_some_and(|(job, _)| self.at > job.start + HOUR);
        let is_linked = job.is_some_and(|(job, _)| job.gpus.len() > 1) && story != Some(Story::OneGpuOfFour);
        for (metric, value, limit) in [
            ("gpu_used", 100.0 * used, None),
            ("gpu_sm_active", 100.0 * sms, None),
            ("gpu_memory", if used > 0.0 { (8.0 + 70.0 * sms) * GIB } else { 0.4 * GIB }, Some(80.0 * GIB)),
            ("gpu_temperature", if is_hot { 91.0 } else { 32.0 + 48.0 * sms }, None),
            (
                "gpu_clock",
                if is_hot {
                    0.9e9
                } else if used > 0.0 {
                    1.95e9
                } else {
                    0.35e9
                },
                None,
            ),
            ("gpu_heat_throttled", if is_hot { 100.0 } else { 0.0 }, None),
            ("gpu_pcie_in", 3e9 * sms, None),
            ("gpu_nvlink_out", if is_linked { 40e9 * sms } else { 0.0 }, None),
        ] {
            self.read(metric, Part::Gpu, gpu, value, limit);
        }
        self.read(
            "gpu_power",
            Part::Gpu,
            gpu,
            70.0 + 40.0 * used + if is_hot { 330.0 } else { 680.0 } * sms,
            Some(700.0),
        )
    }

    fn node(&mut self, jobs: &[(&Job, Work)]) {
        let (mut busy, mut bytes, mut watts) = (0.0, 6.0 * GIB, 240.0);
        for core in 0..CORES {
            let share = jobs.iter().find(|(job, _)| job.cores().contains(&core)).map_or(0.004, |(_, work)| work.cpu);
            busy += self.read("cpu_used", Part::Core, core, 100.0 * share, None) / 100.0;
        }
        for (job, work) in jobs {
            let name = tag::slurm(&job.id.to_string());
            self.read("job_cpus", Part::Job, &name, work.cpu * job.cores().len() as f64, None);
            bytes +=
                self.read("job_memory", Part::Job, &name, work.memory * job.memory_limit(), Some(job.memory_limit()));
        }
        (0..GPUS).for_each(|gpu| watts += self.gpu(gpu, jobs.iter().find(|(job, _)| job.gpus.contains(&gpu))));
        let (share, is_reading) = (busy / f64::from(CORES), jobs.iter().any(|(_, work)| work.is_reading));
        let traffic = jobs.iter().filter(|(job, _)| job.nodes.len() > 1).map(|(_, work)| 14e9 * work.gpu).sum();
        for socket in 0..2 {
            watts += self.read("cpu_power", Part::Socket, socket, 55.0 + 170.0 * share, None);
            self.read("temperature", Part::Socket, socket, 36.0 + 38.0 * share, None);
        }
        let flops = PEAK_FLOPS * if is_reading { 0.004 } else { 0.2 * share * share };
        for (metric, part, id, value, limit) in [
            ("cpu_used", Part::Node, "", 100.0 * share, None),
            ("load", Part::Node, "", busy, None),
            ("memory_used", Part::Node, "", bytes, Some(NODE_BYTES)),
            ("node_power", Part::Node, "", watts, None),
            ("flops", Part::Node, "", flops, Some(PEAK_FLOPS)),
            ("memory_bandwidth", Part::Node, "", PEAK_BANDWIDTH * 0.55 * share, Some(PEAK_BANDWIDTH)),
            ("infiniband_in", Part::Device, "mlx5_0/1", traffic, Some(25e9)),
            ("infiniband_out", Part::Device, "mlx5_0/1", traffic, Some(25e9)),
            ("lustre_read", Part::Device, "scratch", if is_reading { 1.8e9 } else { 60e6 * share }, None),
            ("lustre_write", Part::Device, "scratch", if self.at / STEP % 40 == 0 { 900e6 * share } else { 0.0 }, None),
            ("lustre_read", Part::Device, "home", 2e5 * share, None),
        ] {
            self.read(metric, part, id, value, limit);
        }
    }
}

/// One node's readings within `times`. `jobs` has at least those that run then.
pub fn sample(node: usize, jobs: &[&Job], times: Range<UnixSeconds>, anchor: UnixSeconds) -> Option<Sample> {
    let (mut chunk, own) = (Chunk::default(), Vec::from_iter(jobs.iter().filter(|job| job.nodes.contains(&node))));
    // Each node samples at its own second, and one was not heard from for a while.
    let is_read =
        |at: &i64| (at - node as i64) % STEP == 0 && !(node == 11 && (6 * HOUR..7 * HOUR).contains(&(anchor - at)));
    for at in times.clone().filter(is_read) {
        let running = own.iter().filter(|job| job.start < at && at <= job.end);
        let running = Vec::from_iter(running.map(|job| (**job, work(job, node, at))));
        Reader { chunk: &mut chunk, random: Rng::with_seed(at as u64), at }.node(&running);
    }
    for job in own {
        let (name, cores) = (tag::slurm(&job.id.to_string()), job.cores());
        let holding =
            Holding { job: name.clone(), cores: Some(format!("{}-{}", cores.start, cores.end - 1)), gpus: Vec::new() };
        chunk.holdings.extend((job.start < times.end).then(|| (holding, job.start.max(times.start))));
        if job.story == Some(Story::MemoryLeak) && times.contains(&job.end) {
            let text = format!("oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/slurm/job_{},task=python3", job.id);
            chunk.events.push(Event { at: job.end, kind: EventKind::OutOfMemory, job: Some(name), text });
        }
    }
    if node == NODES - 1 && times.contains(&(anchor - DRAINED)) {
        let text = "NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus".into();
        chunk.events.push(Event { at: anchor - DRAINED, kind: EventKind::Xid, job: None, text });
    }
    let hardware = Hardware {
        kind: Some("simulated".into()),
        processor: Some("Simulated CPU".into()),
        sockets: Some(2),
        cpus: Some(CORES),
        memory_bytes: Some(NODE_BYTES as u64),
        gpus: vec!["Simulated GPU, 80 GB".into(); GPUS as usize],
        peaks: [("flops".into(), PEAK_FLOPS), ("memory_bandwidth".into(), PEAK_BANDWIDTH)].into(),
    };
    let has_any = !chunk.tracks.is_empty() || !chunk.events.is_empty();
    has_any.then(|| Sample {
        site: None,
        host: plan::node_name(node),
        at: times.end,
        chunk,
        hardware: Some(hardware),
        notes: Vec::new(),
    })
}
