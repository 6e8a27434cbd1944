//! The node sampler, which measures a host, its GPUs and its jobs.
//!
//! Each collector is a function called a [`Probe`]. Every probe runs on its own thread, so a probe that fails or hangs
//! does not affect the others.

mod cgroups;
mod dcgm;
mod devices;
pub(crate) mod exclusions;
mod file_systems;
mod gpus;
mod job_identity;
mod kernel_files;
mod kernel_log;
mod line_protocol;
pub(crate) mod naming;
mod probe;
mod processes;
mod receiver;
mod sensors;
mod settings;
mod slurm_gpus;
mod system;

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::Context;
use gridscope_runtime::clock;
use gridscope_runtime::format::counted;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Batch;
use gridscope_schema::hostlist;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, Hardware, HostSamples, MAX_SERIES, TimeSeriesKey};
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::exclusions::JobFilter;
use self::probe::{Probe, ProbeOutput, ProbeThread, THIS_HOST};
use self::receiver::Post;
pub use self::settings::NodeSettings;
use crate::sources::collector::Sink;

/// The longest time that a sample waits for its slowest probe.
const MAX_PROBE_WAIT: Duration = Duration::from_secs(10);
/// How often a waiting sampler checks whether it should stop. This is also the shortest time between two samples.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The wait before another try, if a sample is due in the same second as the previous sample.
const SAME_SECOND_DELAY: Duration = Duration::from_millis(50);
/// The number of posts from external collectors that can wait for the sampler.
const MAX_WAITING_POSTS: usize = 16;

pub struct Sampler {
    settings: NodeSettings,
    host_name: String,
    probe_threads: Vec<ProbeThread>,
    posts: Receiver<Post>,
    /// `None` if the settings exclude no jobs.
    job_filter: Option<JobFilter>,
    dropped_by_host: BTreeMap<String, DroppedValues>,
    /// The notes of the previous sample, which have already been logged.
    previous_notes: Vec<String>,
    last_sample_at: UnixSeconds,
    /// Stops the HTTP receiver when the sampler is dropped.
    _stop_receiver: DropGuard,
}

/// The numbers of values that have been dropped for one host since the agent started.
#[derive(Default)]
struct DroppedValues {
    impossible: u64,
    over_limit: u64,
}

impl DroppedValues {
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.impossible > 0 {
            notes.push(format!("dropped {} that cannot be right", counted(self.impossible, "reading")));
        }
        if self.over_limit > 0 {
            notes.push(format!(
                "dropped {} past the limits of a sample, which has at most {MAX_SERIES} series",
                counted(self.over_limit, "reading")
            ));
        }
        notes
    }
}

struct NamedProbe {
    /// The name that prefixes the probe's notes. For a built-in probe, this is also its name in `node.skip`.
    name: String,
    probe: Probe,
}

/// Builds the probes that the settings enable.
fn build_probes(settings: &NodeSettings, host_name: &str, runtime: &Handle) -> anyhow::Result<Vec<NamedProbe>> {
    let root = &settings.root;
    let is_enabled = |name: &str| !settings.skip.iter().any(|skipped| skipped == name);
    let gpus_by_device_file =
        settings.gpus_by_device_file.unwrap_or_else(|| slurm_gpus::is_numbered_by_device_file(root, host_name));
    let built_in: [(&str, Probe); 14] = [
        ("cpu", system::cpu_probe(root.clone())),
        ("memory", probe::stateless(root, system::memory)),
        ("load", probe::stateless(root, system::load)),
        ("network", probe::stateless(root, devices::network)),
        ("infiniband", probe::stateless(root, devices::infiniband)),
        ("disks", probe::stateless(root, devices::disks)),
        ("lustre", probe::stateless(root, file_systems::lustre)),
        ("gpfs", probe::stateless(root, file_systems::gpfs)),
        ("nfs", probe::stateless(root, file_systems::nfs)),
        ("power", probe::stateless(root, sensors::power)),
        ("temperature", probe::stateless(root, sensors::temperature)),
        ("jobs", cgroups::probe(root.clone(), is_enabled("kernel_log"), is_enabled("processes"))),
        ("kernel_log", kernel_log::probe(root.clone())),
        ("gpus", gpus::probe(root.clone(), settings.nvml_library.clone(), gpus_by_device_file)),
    ];
    // The probe `jobs` also reads the jobs' processes.
    let known_names = [&built_in.each_ref().map(|(name, _)| *name)[..], &["processes"]].concat();
    if let Some(unknown) = settings.skip.iter().find(|name| !known_names.contains(&name.as_str())) {
        anyhow::bail!("node.skip: there is no collector {unknown:?}; there are {}", known_names.join(", "));
    }

    let mut probes = Vec::new();
    for (name, probe) in built_in {
        if is_enabled(name) {
            probes.push(NamedProbe { name: name.into(), probe });
        }
    }
    if let Some(url) = &settings.dcgm_url {
        let probe = dcgm::probe(url, gpus_by_device_file, runtime.clone())?;
        probes.push(NamedProbe { name: "dcgm-exporter".into(), probe });
    }
    for command in &settings.commands {
        let program = command.first().context("node.commands: a command is empty")?;
        let probe = line_protocol::command_probe(command.clone(), settings.metrics.clone());
        probes.push(NamedProbe { name: program.clone(), probe });
    }
    Ok(probes)
}

/// Moves dcgm-exporter's time series of MIG instances to the instances' UUIDs, under which NVML reports them.
fn rename_mig_instances(chunk: &mut Chunk, mig_uuids: &BTreeMap<String, String>) {
    let keys: Vec<TimeSeriesKey> = chunk.series.keys().filter(|key| mig_uuids.contains_key(&key.id)).cloned().collect();
    for key in keys {
        let series = chunk.series.remove(&key).unwrap_or_default();
        let renamed_key = TimeSeriesKey { id: mig_uuids[&key.id].clone(), ..key };
        chunk.series.entry(renamed_key).or_default().merge(series);
    }
}

impl Sampler {
    /// Starts the probes' threads. With `may_listen`, also starts the receiver for external collectors, if
    /// `node.listen` is set.
    pub fn start(settings: &NodeSettings, runtime: &Handle, may_listen: bool) -> anyhow::Result<Sampler> {
        settings.validate()?;
        let stop_receiver = CancellationToken::new();
        let (post_sender, posts) = sync_channel(MAX_WAITING_POSTS);
        if may_listen {
            receiver::start(settings, post_sender, runtime, stop_receiver.clone())?;
        }
        let host_name = settings.name.clone().unwrap_or_else(gridscope_transport::host_name);
        let mut probe_threads = Vec::new();
        for NamedProbe { name, probe } in build_probes(settings, &host_name, runtime)? {
            probe_threads.push(ProbeThread::start(name, probe)?);
        }
        Ok(Sampler {
            settings: settings.clone(),
            host_name,
            probe_threads,
            posts,
            job_filter: JobFilter::new(&settings.exclusions),
            dropped_by_host: BTreeMap::new(),
            previous_notes: Vec::new(),
            last_sample_at: 0,
            _stop_receiver: stop_receiver.drop_guard(),
        })
    }

    /// Delivers two samples a second apart. The second sample is needed for rates.
    pub fn sample_once(&mut self, sink: &mut dyn Sink) -> anyhow::Result<()> {
        sink.deliver(self.sample())?;
        std::thread::sleep(Duration::from_secs(1));
        sink.deliver(self.sample())
    }

    /// Delivers a sample at each interval, and the posts of external collectors in between, while `should_continue`
    /// returns true.
    pub fn run(mut self, sink: &mut dyn Sink, should_continue: impl Fn() -> bool) {
        let mut next_sample_time = Instant::now();
        while should_continue() {
            let wait = next_sample_time.saturating_duration_since(Instant::now()).min(POLL_INTERVAL);
            // A series holds one sample a second, so a second sample would lose the usage since the sample before.
            if wait.is_zero() && clock::now() == self.last_sample_at {
                next_sample_time = Instant::now() + SAME_SECOND_DELAY;
                continue;
            }
            if wait.is_zero() {
                deliver_or_warn(sink, self.sample());
                next_sample_time = (next_sample_time + self.interval()).max(Instant::now() + POLL_INTERVAL);
                continue;
            }
            match self.posts.recv_timeout(wait) {
                Ok(post) => self.deliver_post(post, sink),
                Err(RecvTimeoutError::Disconnected) => std::thread::sleep(wait),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    fn deliver_post(&mut self, mut post: Post, sink: &mut dyn Sink) {
        // An external collector's data about jobs cannot be checked against the exclusions.
        if self.job_filter.is_some() {
            for chunk in post.output.hosts.values_mut() {
                exclusions::retain_jobs(chunk, |_| false);
            }
        }
        let is_delivered = deliver_or_warn(sink, self.build_batch(post.output));
        _ = post.is_delivered.send(is_delivered);
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(self.settings.interval_seconds.max(1).into())
    }

    /// Runs all probes once. The first sample has no rates.
    fn sample(&mut self) -> Batch {
        let at = clock::now();
        self.last_sample_at = at;
        let deadline = Instant::now() + (self.interval() / 2).min(MAX_PROBE_WAIT);
        for thread in &mut self.probe_threads {
            thread.request_sample(at);
        }
        let mut output = ProbeOutput::default();
        for thread in &mut self.probe_threads {
            output.merge(thread.wait_for_output(deadline));
        }
        if let Some(filter) = &mut self.job_filter {
            filter.apply(&mut output);
        }
        for note in output.notes.iter().filter(|note| !self.previous_notes.contains(note)) {
            tracing::info!("{note}");
        }
        self.previous_notes.clone_from(&output.notes);
        rename_mig_instances(output.hosts.entry(THIS_HOST.into()).or_default(), &output.mig_uuids);
        self.build_batch(output)
    }

    /// Turns the output of the probes, or of a post, into one sample for each host.
    fn build_batch(&mut self, output: ProbeOutput) -> Batch {
        let own_host = hostlist::short_name(&self.host_name);
        // The probes' output always has an entry for this host. A post has one only if a line names no host.
        let has_local_entry = output.hosts.contains_key(THIS_HOST);
        let mut chunks = BTreeMap::<String, Chunk>::new();
        // A post whose lines were all skipped still has a note that counts them.
        if output.hosts.is_empty() && !output.notes.is_empty() {
            chunks.insert(own_host.clone(), Chunk::default());
        }
        for (host, chunk) in output.hosts {
            let host = if host == THIS_HOST { own_host.clone() } else { hostlist::short_name(&host) };
            chunks.entry(host).or_default().merge(chunk);
        }

        let mut samples = Vec::new();
        for (host, mut chunk) in chunks {
            let is_own_host = host == own_host;
            let dropped = self.dropped_by_host.entry(host.clone()).or_default();
            dropped.impossible += chunk.drop_impossible_values();
            dropped.over_limit += chunk.limit_series(&Chunk::default());
            if is_own_host {
                dropped.over_limit += output.over_limit;
            }
            let mut notes = if is_own_host || !has_local_entry { output.notes.clone() } else { Vec::new() };
            notes.extend(dropped.notes());

            let detected_hardware = (is_own_host && has_local_entry).then(|| output.hardware.clone());
            let hardware = self.with_node_type(&host, detected_hardware);
            for (metric, peak) in hardware.iter().flat_map(|hardware| &hardware.peaks) {
                chunk.set_peak(metric, *peak);
            }
            samples.push(HostSamples {
                site: self.settings.site.clone(),
                host,
                at: clock::now(),
                chunk,
                hardware,
                notes,
            });
        }
        Batch { samples, ..Batch::default() }
    }

    /// Adds the name and the peaks of the host's node type to its hardware, if the settings give it a type.
    fn with_node_type(&self, host: &str, hardware: Option<Hardware>) -> Option<Hardware> {
        let Some(node_type) = self.settings.node_type(host) else { return hardware };
        let mut hardware = hardware.unwrap_or_default();
        hardware.kind = Some(node_type.name.clone());
        hardware.peaks.extend(node_type.peaks.clone());
        Some(hardware)
    }
}

/// Delivers a batch, and returns whether that succeeded.
fn deliver_or_warn(sink: &mut dyn Sink, batch: Batch) -> bool {
    sink.deliver(batch).inspect_err(|error| tracing::warn!("a sample is lost: {error:#}")).is_ok()
}

#[cfg(test)]
mod tests;
