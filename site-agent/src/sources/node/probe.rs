//! What a collector writes into, and the thread that it runs on.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Instant;

use anyhow::Context;
use gridscope_schema::UnixSeconds;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, Event, EventKind, Hardware, Part, TimeSeries, TimeSeriesKey};

const STACK_BYTES: usize = 512 << 10;
const MAX_NOTES: usize = 5;

/// Hardware that is absent is no error. After an error, what was read before it still counts.
pub type Probe = Box<dyn FnMut(&mut Readings) -> anyhow::Result<()> + Send>;

#[derive(Default)]
pub struct Findings {
    /// This host has no name here.
    pub hosts: BTreeMap<String, Chunk>,
    pub notes: Vec<String>,
    pub hardware: Hardware,
    /// The UUID of each MIG instance, by dcgm-exporter's name for it.
    pub instance_uuids: BTreeMap<String, String>,
    /// How many readings and events a collector has left out at a limit.
    pub over_limit: u64,
}

impl Findings {
    pub fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl Merge for Findings {
    fn merge(&mut self, Findings { hosts, notes, hardware, instance_uuids, over_limit }: Findings) {
        self.instance_uuids.extend(instance_uuids);
        self.over_limit += over_limit;
        hosts.into_iter().for_each(|(host, chunk)| self.hosts.entry(host).or_default().merge(chunk));
        self.notes.extend(notes);
        let own = &mut self.hardware;
        (own.sockets, own.cpus) = (own.sockets.max(hardware.sockets), own.cpus.max(hardware.cpus));
        own.memory_bytes = own.memory_bytes.max(hardware.memory_bytes);
        own.processor = own.processor.take().or(hardware.processor);
        own.gpus.extend(hardware.gpus);
        own.peaks.extend(hardware.peaks);
    }
}

type Counters = HashMap<(String, TimeSeriesKey), (u64, u64)>;

pub struct Readings {
    pub at: UnixSeconds,
    pub found: Findings,
    /// Whom the next readings are about. Empty for this host.
    pub host: String,
    /// Tells the next counters from earlier ones with their names, which they do not continue.
    pub lifetime: u64,
    /// Since the counters in `before` were read, by a clock that is never set.
    seconds: f64,
    before: Counters,
    counters: Counters,
}

impl Readings {
    pub fn first(at: UnixSeconds) -> Readings {
        Readings {
            at,
            found: Findings::default(),
            host: String::new(),
            lifetime: 0,
            seconds: 0.0,
            before: Counters::new(),
            counters: Counters::new(),
        }
    }

    /// Begins the next sample, and returns what this one found.
    pub fn turn(&mut self, at: UnixSeconds, seconds: f64) -> Findings {
        let next = Readings { seconds, before: std::mem::take(&mut self.counters), ..Readings::first(at) };
        std::mem::replace(self, next).found
    }

    pub fn chunk(&mut self) -> &mut Chunk {
        self.found.hosts.entry(self.host.clone()).or_default()
    }

    pub fn level(&mut self, key: TimeSeriesKey, value: Option<f64>) -> &mut TimeSeries {
        let at = self.at;
        self.chunk().add(key, at, value)
    }

    pub fn of_node(&mut self, metric: &str, value: f64) -> &mut TimeSeries {
        self.level(TimeSeriesKey::new(metric, Part::Node, ""), Some(value))
    }

    /// Adds how fast a counter rises, times `scale`. One that has fallen has been reset, which gives a gap.
    pub fn rate(&mut self, key: TimeSeriesKey, count: u64, scale: f64) -> Option<&mut TimeSeries> {
        self.wrapping_rate(key, count, scale, None)
    }

    /// For a counter that begins again at `modulus`.
    pub fn wrapping_rate(
        &mut self,
        key: TimeSeriesKey,
        count: u64,
        scale: f64,
        modulus: Option<u64>,
    ) -> Option<&mut TimeSeries> {
        let name = (self.host.clone(), key);
        let before = self.before.get(&name).filter(|(lifetime, _)| *lifetime == self.lifetime).map(|(_, count)| *count);
        self.counters.insert(name.clone(), (self.lifetime, count));
        let before = before?;
        let rise = count.checked_sub(before).or_else(|| modulus?.checked_sub(before)?.checked_add(count));
        let rate = rise.map(|rise| rise as f64 * scale / self.seconds);
        Some(self.level(name.1, rate))
    }

    pub fn event(&mut self, at: UnixSeconds, kind: EventKind, job: Option<String>, text: &str) {
        self.chunk().events.push(Event { at, kind, job, text: text.chars().take(300).collect() });
    }
}

/// `None` if it is not there, or if its device has nothing to say.
pub fn read(path: impl AsRef<Path>) -> anyhow::Result<Option<String>> {
    use rustix::io::Errno;
    match std::fs::read(&path) {
        Err(error)
            if Errno::from_io_error(&error).is_some_and(|it| {
                [Errno::NOENT, Errno::NOTDIR, Errno::NODEV, Errno::NODATA, Errno::OPNOTSUPP, Errno::INVAL].contains(&it)
            }) =>
        {
            Ok(None)
        }
        other => other
            .map(|bytes| Some(String::from_utf8_lossy(&bytes).into()))
            .with_context(|| format!("cannot read {}", path.as_ref().display())),
    }
}

/// `None` also if it holds a word, such as `max` or `N/A`.
pub fn number(path: impl AsRef<Path>) -> anyhow::Result<Option<u64>> {
    Ok(read(path)?.and_then(|text| text.trim().parse().ok()))
}

/// The number after `name` at the start of a line.
pub fn member(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix([' ', '\t'])?.split_whitespace().next()?.parse().ok())
}

/// What is in a folder, by name. Nothing if it is not there.
pub fn entries(folder: impl AsRef<Path>) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    match folder.as_ref().read_dir() {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(BTreeMap::new())
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {}", folder.as_ref().display())),
        Ok(list) => {
            Ok(list.flatten().map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect())
        }
    }
}

pub struct Worker {
    name: String,
    questions: Sender<UnixSeconds>,
    answers: Receiver<Findings>,
    /// The time of the sample that it has yet to answer for.
    owes: Option<UnixSeconds>,
}

impl Worker {
    pub fn start(name: String, mut probe: Probe) -> io::Result<Worker> {
        let ((questions, asked), (answer, answers), own_name) = (channel(), channel(), name.clone());
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let (mut readings, mut last) = (Readings::first(0), Instant::now());
            for at in asked {
                readings.turn(at, std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64());
                if let Err(error) = probe(&mut readings) {
                    let is_denied = error
                        .downcast_ref::<io::Error>()
                        .is_some_and(|it| it.kind() == io::ErrorKind::PermissionDenied);
                    readings.found.note(if is_denied {
                        format!("root would add this: {error}")
                    } else {
                        format!("{error:#}")
                    });
                }
                let mut found = std::mem::take(&mut readings.found);
                found.notes.iter_mut().for_each(|note| *note = format!("{own_name}: {note}"));
                _ = answer.send(found);
            }
        })?;
        Ok(Worker { name, questions, answers, owes: None })
    }

    /// One that still owes an answer is not started a second time.
    pub fn ask(&mut self, at: UnixSeconds) {
        if self.owes.is_none() && self.questions.send(at).is_ok() {
            self.owes = Some(at);
        }
    }

    /// A slow collector's answer goes with a later sample, under its own time.
    pub fn collect(&mut self, deadline: Instant) -> Findings {
        let problem = match self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(found) => {
                self.owes = None;
                return found;
            }
            Err(RecvTimeoutError::Timeout) => "it is slow or hangs, and is not started again until it answers",
            Err(RecvTimeoutError::Disconnected) => "it has stopped; restart the agent",
        };
        Findings { notes: vec![format!("{}: {problem}", self.name)], ..Findings::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(counts: &[u64], modulus: Option<u64>) -> Vec<Option<f64>> {
        let (mut readings, key) = (Readings::first(0), TimeSeriesKey::new("disk_read", Part::Device, "sda"));
        let mut next = |count: &u64| {
            readings.turn(0, 10.0);
            readings.wrapping_rate(key.clone(), *count, 1.0, modulus).map(|track| track.points[0].1)
        };
        counts.iter().filter_map(&mut next).collect()
    }

    #[test]
    fn f24_a_reset_is_a_gap_and_only_a_known_modulus_wraps() {
        assert_eq!(rates(&[5000, 8000, 200, 1200], None), [Some(300.0), None, Some(100.0)]);
        assert_eq!(rates(&[8000, 200], Some(10_000)), [Some(220.0)]);
    }
}
