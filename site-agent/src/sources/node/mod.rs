//! The node sampler. Each collector is a [`probe`] on a thread of its own, so one that fails or hangs spoils no other.

mod cgroups;
mod dcgm;
mod devices;
pub(crate) mod exclusions;
mod file_systems;
mod gpus;
mod kernel_log;
mod lines;
pub(crate) mod naming;
mod owners;
mod probe;
mod receiver;
mod sensors;
mod settings;
mod slurm_gpus;
mod system;

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_runtime::format::counted;
use gridscope_schema::batch::Batch;
use gridscope_schema::hostlist;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, Hardware, MAX_TRACKS, Sample, TimeSeriesKey};
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::exclusions::JobFilter;
use self::probe::{Findings, Probe, Worker};
pub use self::settings::NodeSettings;
use crate::sources::collector::Sink;

/// How long a sample waits for its slowest collector.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(500);

pub struct Sampler {
    settings: NodeSettings,
    host: String,
    workers: Vec<Worker>,
    posted: Receiver<receiver::Post>,
    filter: Option<JobFilter>,
    /// By host.
    dropped: BTreeMap<String, Dropped>,
    last_notes: Vec<String>,
    _receiving: DropGuard,
}

/// Counts of readings since the agent started.
#[derive(Default)]
struct Dropped {
    impossible: u64,
    over_limit: u64,
}

impl Dropped {
    fn notes(&self) -> impl Iterator<Item = String> {
        let causes = [
            (self.impossible, "that cannot be right".to_owned()),
            (self.over_limit, format!("past the limits of a sample, which has at most {MAX_TRACKS} series")),
        ];
        let occurred = causes.into_iter().filter(|(count, _)| *count > 0);
        occurred.map(|(count, cause)| format!("dropped {} {cause}", counted(count, "reading")))
    }
}

/// Joins dcgm-exporter's tracks of MIG instances with NVML's.
fn name_instances(chunk: &mut Chunk, uuids: &BTreeMap<String, String>) {
    for key in Vec::from_iter(chunk.tracks.keys().filter(|key| uuids.contains_key(&key.id)).cloned()) {
        let track = chunk.tracks.remove(&key).unwrap_or_default();
        chunk.tracks.entry(TimeSeriesKey { id: uuids[&key.id].clone(), ..key }).or_default().merge(track);
    }
}

fn probes(settings: &NodeSettings, host: &str, runtime: &Handle) -> anyhow::Result<Vec<(String, Probe)>> {
    let by_device_file =
        settings.gpus_by_device_file.unwrap_or_else(|| slurm_gpus::is_by_device_file(&settings.root, host));
    let root = || settings.root.clone();
    let plain = |read: fn(&std::path::Path, &mut probe::Readings) -> anyhow::Result<()>| -> Probe {
        let root = root();
        Box::new(move |readings| read(&root, readings))
    };
    let built_in: [(&str, Probe); 14] = [
        ("cpu", system::cpu(root())),
        ("memory", plain(system::memory)),
        ("load", plain(system::load)),
        ("network", plain(devices::network)),
        ("infiniband", plain(devices::infiniband)),
        ("disks", plain(devices::disks)),
        ("lustre", plain(file_systems::lustre)),
        ("gpfs", plain(file_systems::gpfs)),
        ("nfs", plain(file_systems::nfs)),
        ("power", plain(sensors::power)),
        ("temperature", plain(sensors::temperature)),
        ("jobs", cgroups::probe(root(), !settings.skip.iter().any(|name| name == "kernel_log"))),
        ("kernel_log", kernel_log::probe(root())),
        ("gpus", gpus::probe(root(), settings.nvml_library.clone(), by_device_file)),
    ];
    let names = built_in.each_ref().map(|(name, _)| *name);
    if let Some(unknown) = settings.skip.iter().find(|name| !names.contains(&name.as_str())) {
        anyhow::bail!("node.skip: there is no collector {unknown:?}; there are {}", names.join(", "));
    }
    let wanted = built_in.into_iter().filter(|(name, _)| !settings.skip.iter().any(|skipped| skipped == name));
    let mut all: Vec<(String, Probe)> = wanted.map(|(name, probe)| (name.into(), probe)).collect();
    if let Some(url) = &settings.dcgm_url {
        all.push(("dcgm-exporter".into(), dcgm::probe(url, by_device_file, runtime.clone())?));
    }
    for command in &settings.commands {
        let program = command.first().ok_or_else(|| anyhow::anyhow!("node.commands: a command is empty"))?;
        all.push((program.clone(), lines::command(command.clone(), settings.metrics.clone())));
    }
    Ok(all)
}

impl Sampler {
    /// With `may_listen`, it also takes other collectors' lines where the settings say so.
    pub fn start(settings: &NodeSettings, runtime: &Handle, may_listen: bool) -> anyhow::Result<Sampler> {
        settings.check()?;
        let (stop, (posts, posted)) = (CancellationToken::new(), sync_channel(16));
        if may_listen {
            receiver::start(settings, posts, runtime, stop.clone())?;
        }
        let host = settings.name.clone().unwrap_or_else(gridscope_transport::host_name);
        let workers = probes(settings, &host, runtime)?.into_iter().map(|(name, probe)| Worker::start(name, probe));
        Ok(Sampler {
            host,
            filter: JobFilter::new(&settings.exclusions),
            settings: settings.clone(),
            workers: workers.collect::<std::io::Result<_>>()?,
            posted,
            dropped: BTreeMap::new(),
            last_notes: Vec::new(),
            _receiving: stop.drop_guard(),
        })
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(self.settings.interval_seconds.max(1).into())
    }

    /// The first has no rates yet.
    fn sample(&mut self) -> Batch {
        let (at, deadline) = (clock::now(), Instant::now() + (self.interval() / 2).min(LONGEST_WAIT));
        self.workers.iter_mut().for_each(|worker| worker.ask(at));
        let mut all = Findings::default();
        self.workers.iter_mut().for_each(|worker| all.merge(worker.collect(deadline)));
        if let Some(filter) = &mut self.filter {
            filter.apply(&mut all);
        }
        for note in all.notes.iter().filter(|note| !self.last_notes.contains(note)) {
            tracing::info!("{note}");
        }
        self.last_notes.clone_from(&all.notes);
        name_instances(all.hosts.entry(String::new()).or_default(), &all.instance_uuids);
        self.batch(all)
    }

    /// Two samples a moment apart, so that there are rates.
    pub fn sample_once(&mut self, sink: &mut dyn Sink) -> anyhow::Result<()> {
        sink.deliver(self.sample())?;
        std::thread::sleep(Duration::from_secs(1));
        sink.deliver(self.sample())
    }

    fn batch(&mut self, Findings { hosts, notes, hardware, over_limit, .. }: Findings) -> Batch {
        let (own, mut chunks) = (hostlist::short_name(&self.host), BTreeMap::<String, Chunk>::new());
        let is_of_probes = hosts.contains_key("");
        // A post whose lines were all skipped still has a note that counts them.
        if hosts.is_empty() && !notes.is_empty() {
            chunks.insert(own.clone(), Chunk::default());
        }
        for (host, chunk) in hosts {
            chunks
                .entry(if host.is_empty() { own.clone() } else { hostlist::short_name(&host) })
                .or_default()
                .merge(chunk);
        }
        let mut samples = Vec::new();
        for (host, mut chunk) in chunks {
            let mut notes = if host == own || !is_of_probes { notes.clone() } else { Vec::new() };
            let dropped = self.dropped.entry(host.clone()).or_default();
            dropped.impossible += chunk.clean();
            dropped.over_limit += chunk.limit_tracks(&Chunk::default()) + if host == own { over_limit } else { 0 };
            notes.extend(dropped.notes());
            let mut hardware = (host == own && is_of_probes).then(|| hardware.clone());
            if let Some(kind) = self.settings.type_of(&host) {
                let Hardware { kind: name, peaks, .. } = hardware.get_or_insert_default();
                *name = Some(kind.name.clone());
                peaks.extend(kind.peaks.clone());
            }
            for (metric, peak) in hardware.iter().flat_map(|hardware| &hardware.peaks) {
                chunk.set_peak(metric, *peak);
            }
            samples.push(Sample { site: self.settings.site.clone(), host, at: clock::now(), chunk, hardware, notes });
        }
        Batch { samples, ..Batch::default() }
    }

    /// Samples, and passes on what other collectors post, for as long as `goes_on` says.
    pub fn run(mut self, sink: &mut dyn Sink, goes_on: impl Fn() -> bool) {
        let mut deliver =
            |batch| sink.deliver(batch).inspect_err(|error| tracing::warn!("a sample is lost: {error:#}")).is_ok();
        let mut next = Instant::now();
        while goes_on() {
            let wait = next.saturating_duration_since(Instant::now()).min(TICK);
            if wait.is_zero() {
                deliver(self.sample());
                next = (next + self.interval()).max(Instant::now() + TICK);
                continue;
            }
            match self.posted.recv_timeout(wait) {
                Ok((mut findings, answer)) => {
                    for chunk in findings.hosts.values_mut().filter(|_| self.filter.is_some()) {
                        exclusions::remove_jobs(chunk, |_| false);
                    }
                    _ = answer.send(deliver(self.batch(findings)));
                }
                Err(RecvTimeoutError::Disconnected) => std::thread::sleep(wait),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests;
