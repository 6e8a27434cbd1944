//! Probes, the recorder that a probe writes its values to, and the thread that a probe runs on.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Instant;

use gridscope_schema::UnixSeconds;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, Event, EventKind, Hardware, Part, TimeSeries, TimeSeriesKey};

/// The host name under which values about the local host are recorded.
pub const THIS_HOST: &str = "";
const STACK_BYTES: usize = 512 << 10;
/// The limit on the notes of one probe in one sample.
const MAX_NOTES: usize = 5;
const MAX_EVENT_CHARS: usize = 300;

/// A collector: a function that is called once for each sample, and records what it measures.
///
/// Absent hardware is not an error. If a probe fails, the values that it recorded before the error still count.
pub type Probe = Box<dyn FnMut(&mut Recorder) -> anyhow::Result<()> + Send>;

/// Makes a probe from a function that reads the files below `root` and keeps no state of its own.
pub fn stateless(root: &Path, measure: fn(&Path, &mut Recorder) -> anyhow::Result<()>) -> Probe {
    let root = root.to_owned();
    Box::new(move |recorder| measure(&root, recorder))
}

/// What one or more probes have measured for one sample.
#[derive(Default)]
pub struct ProbeOutput {
    /// The values and events by host name. The local host's name is [`THIS_HOST`].
    pub hosts: BTreeMap<String, Chunk>,
    /// Messages for an admin about what could not be measured.
    pub notes: Vec<String>,
    pub hardware: Hardware,
    /// The UUID of each MIG instance, by dcgm-exporter's name for the instance.
    pub mig_uuids: BTreeMap<String, String>,
    /// The number of values and events that were left out because of a limit.
    pub over_limit: u64,
}

impl ProbeOutput {
    /// Adds a note, unless it is a duplicate or there are too many.
    pub fn add_note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl Merge for ProbeOutput {
    fn merge(&mut self, other: ProbeOutput) {
        let ProbeOutput { hosts, notes, hardware, mig_uuids, over_limit } = other;
        for (host, chunk) in hosts {
            self.hosts.entry(host).or_default().merge(chunk);
        }
        self.notes.extend(notes);
        merge_hardware(&mut self.hardware, hardware);
        self.mig_uuids.extend(mig_uuids);
        self.over_limit += over_limit;
    }
}

fn merge_hardware(merged: &mut Hardware, other: Hardware) {
    merged.sockets = merged.sockets.max(other.sockets);
    merged.cpus = merged.cpus.max(other.cpus);
    merged.memory_bytes = merged.memory_bytes.max(other.memory_bytes);
    merged.processor = merged.processor.take().or(other.processor);
    merged.gpus.extend(other.gpus);
    merged.peaks.extend(other.peaks);
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct CounterId {
    host: String,
    key: TimeSeriesKey,
}

struct CounterValue {
    generation: u64,
    count: u64,
}

/// Collects one probe's values for the current sample. It remembers the previous sample's counters, to compute rates.
#[derive(Default)]
pub struct Recorder {
    /// The time of the current sample.
    pub at: UnixSeconds,
    pub output: ProbeOutput,
    /// The host that the next values are about. Each sample starts with [`THIS_HOST`].
    pub host: String,
    /// The generation of the next counters. A counter continues the previous counter with the same key only if both
    /// have the same generation.
    pub counter_generation: u64,
    /// The time since the previous sample, by a monotonic clock.
    elapsed_seconds: f64,
    previous_counters: HashMap<CounterId, CounterValue>,
    counters: HashMap<CounterId, CounterValue>,
}

impl Recorder {
    /// Starts a new sample, `elapsed_seconds` after the previous sample.
    pub fn start_sample(&mut self, at: UnixSeconds, elapsed_seconds: f64) {
        let previous_counters = std::mem::take(&mut self.counters);
        *self = Recorder { at, elapsed_seconds, previous_counters, ..Recorder::default() };
    }

    /// Returns the values and events of the current host.
    pub fn chunk(&mut self) -> &mut Chunk {
        self.output.hosts.entry(self.host.clone()).or_default()
    }

    /// Records a value, and returns its time series. `None` records a gap.
    pub fn gauge(&mut self, key: TimeSeriesKey, value: Option<f64>) -> &mut TimeSeries {
        let at = self.at;
        self.chunk().add(key, at, value)
    }

    /// Records a value for the node as a whole.
    pub fn node_gauge(&mut self, metric: &str, value: f64) -> &mut TimeSeries {
        self.gauge(node_key(metric), Some(value))
    }

    /// Records a counter's increase per second, multiplied by `scale`.
    ///
    /// Returns `None` and records no value if the previous sample did not have this counter. A counter that has fallen
    /// has been reset, and gives a gap.
    pub fn rate(&mut self, key: TimeSeriesKey, count: u64, scale: f64) -> Option<&mut TimeSeries> {
        self.wrapping_rate(key, count, scale, None)
    }

    /// Records a rate as [`Recorder::rate`] does, for a counter that wraps to zero at `modulus`.
    pub fn wrapping_rate(
        &mut self,
        key: TimeSeriesKey,
        count: u64,
        scale: f64,
        modulus: Option<u64>,
    ) -> Option<&mut TimeSeries> {
        let id = CounterId { host: self.host.clone(), key };
        let generation = self.counter_generation;
        self.counters.insert(id.clone(), CounterValue { generation, count });
        let previous = self.previous_counters.get(&id).filter(|previous| previous.generation == generation)?;
        let increase_with_wrap = || modulus?.checked_sub(previous.count)?.checked_add(count);
        let increase = count.checked_sub(previous.count).or_else(increase_with_wrap);
        let rate = increase.map(|increase| increase as f64 * scale / self.elapsed_seconds);
        Some(self.gauge(id.key, rate))
    }

    /// Records an event. `job` is the tag of the job that it affects.
    pub fn event(&mut self, at: UnixSeconds, kind: EventKind, job: Option<String>, text: &str) {
        self.chunk().events.push(Event { at, kind, job, text: text.chars().take(MAX_EVENT_CHARS).collect() });
    }
}

/// Returns the key of a metric for the node as a whole.
pub fn node_key(metric: &str) -> TimeSeriesKey {
    TimeSeriesKey::new(metric, Part::Node, "")
}

/// Returns the key of a metric for a disk, a port, a file system or a chip.
pub fn device_key(metric: &str, device: impl ToString) -> TimeSeriesKey {
    TimeSeriesKey::new(metric, Part::Device, device)
}

/// A thread that runs one probe whenever a sample is requested.
pub struct ProbeThread {
    name: String,
    requests: Sender<UnixSeconds>,
    outputs: Receiver<ProbeOutput>,
    /// Whether the output for the last request has yet to be received.
    is_busy: bool,
}

impl ProbeThread {
    pub fn start(name: String, probe: Probe) -> io::Result<ProbeThread> {
        let (requests, request_receiver) = channel();
        let (output_sender, outputs) = channel();
        let probe_name = name.clone();
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || serve_requests(&probe_name, probe, request_receiver, output_sender))?;
        Ok(ProbeThread { name, requests, outputs, is_busy: false })
    }

    /// Has the probe take a sample with the time `at`, unless it is still busy with an earlier sample.
    pub fn request_sample(&mut self, at: UnixSeconds) {
        if !self.is_busy && self.requests.send(at).is_ok() {
            self.is_busy = true;
        }
    }

    /// Returns the probe's output, or only a note if the deadline passes first.
    ///
    /// A slow probe's output is returned by a later call, and keeps the time for which it was requested.
    pub fn wait_for_output(&mut self, deadline: Instant) -> ProbeOutput {
        let problem = match self.outputs.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(output) => {
                self.is_busy = false;
                return output;
            }
            Err(RecvTimeoutError::Timeout) => "it is slow or hangs, and is not started again until it answers",
            Err(RecvTimeoutError::Disconnected) => "it has stopped; restart the agent",
        };
        ProbeOutput { notes: vec![format!("{}: {problem}", self.name)], ..ProbeOutput::default() }
    }
}

/// Runs a probe once for each request. An error becomes a note, and every note gets the probe's name as a prefix.
fn serve_requests(name: &str, mut probe: Probe, requests: Receiver<UnixSeconds>, outputs: Sender<ProbeOutput>) {
    let mut recorder = Recorder::default();
    let mut previous_start = Instant::now();
    for at in requests {
        let start = Instant::now();
        recorder.start_sample(at, (start - previous_start).as_secs_f64());
        previous_start = start;
        if let Err(error) = probe(&mut recorder) {
            recorder.output.add_note(describe_error(&error));
        }
        let mut output = std::mem::take(&mut recorder.output);
        for note in &mut output.notes {
            *note = format!("{name}: {note}");
        }
        _ = outputs.send(output);
    }
}

fn describe_error(error: &anyhow::Error) -> String {
    let is_denied =
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
    if is_denied { format!("root would add this: {error}") } else { format!("{error:#}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the rates of a counter that is sampled every ten seconds.
    fn rates(counts: &[u64], modulus: Option<u64>) -> Vec<Option<f64>> {
        let mut recorder = Recorder::default();
        let mut rates = Vec::new();
        for count in counts {
            recorder.start_sample(0, 10.0);
            if let Some(series) = recorder.wrapping_rate(device_key("disk_read", "sda"), *count, 1.0, modulus) {
                rates.push(series.points[0].1);
            }
        }
        rates
    }

    #[test]
    fn f24_a_reset_is_a_gap_and_only_a_known_modulus_wraps() {
        assert_eq!(rates(&[5000, 8000, 200, 1200], None), [Some(300.0), None, Some(100.0)]);
        assert_eq!(rates(&[8000, 200], Some(10_000)), [Some(220.0)]);
    }
}
