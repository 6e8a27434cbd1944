//! Turns errors in the kernel's log into events. Messages from before the sampler started are ignored.

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use gridscope_runtime::text;
use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{EventKind, job_tag};
use rustix::time::{ClockId, clock_gettime};

use super::job_identity::{CgroupId, JobCgroup};
use super::probe::{Probe, Recorder, THIS_HOST};

/// The limit on the lines that are read for one sample. A failing machine can log without end.
const MAX_LINES: usize = 20_000;
/// The limit on the events of one kind and one job in one sample.
const MAX_SIMILAR_EVENTS: usize = 10;
/// The lowest priority value that a program can write to the log. Lower values come only from the kernel.
const MIN_USER_PRIORITY: i64 = 8;
/// The size of the read buffer. Each read from `/dev/kmsg` must have room for a whole record.
const BUFFER_BYTES: usize = 16 << 10;

fn open(root: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(root.join("dev/kmsg"))
}

fn open_at_end(root: &Path) -> io::Result<BufReader<File>> {
    let mut file = open(root)?;
    file.seek(SeekFrom::End(0))?;
    Ok(BufReader::with_capacity(BUFFER_BYTES, file))
}

pub fn is_readable(root: &Path) -> bool {
    open(root).is_ok()
}

/// Returns the kind of error that a message reports, or `None` if the message is of no interest.
fn classify(message: &str) -> Option<EventKind> {
    let message = message.to_ascii_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    // One OOM kill logs many lines. Only the line that names the cgroup counts.
    if message.starts_with("oom-kill:constraint=") {
        return Some(EventKind::OutOfMemory);
    }
    if has_any(&["segfault at", "general protection fault ip"]) {
        return Some(EventKind::Segfault);
    }
    if has_any(&["nvrm: xid"]) {
        return Some(EventKind::Xid);
    }
    if has_any(&["blocked for more than"]) {
        return Some(EventKind::HungTask);
    }
    // A user can give a process or a cgroup any name. A message that has such a name must not pass for a hardware
    // error.
    if is_task_list_row(&message) || has_any(&[" process ", "comm:", "comm=", "oom-killer", "memory cgroup"]) {
        return None;
    }
    let is_memory_error = has_any(&["edac"]) && has_any(&[" ce ", " ue "]);
    if is_memory_error || has_any(&["[hardware error]", "machine check", "aer: uncorrected"]) {
        return Some(EventKind::Hardware);
    }
    if has_any(&["link is down", "link down", "linkdownedcounter"]) {
        return Some(EventKind::LinkDown);
    }
    if has_any(&["lustreerror", "not responding", "i/o error"]) {
        return Some(EventKind::FileSystem);
    }
    None
}

/// Returns whether a message is a row of the OOM killer's list of tasks, which starts with `[  PID]`.
fn is_task_list_row(message: &str) -> bool {
    message.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(|first: char| first.is_ascii_digit()))
}

/// An error that the kernel has logged.
struct KernelError<'a> {
    kind: EventKind,
    microseconds_since_boot: i64,
    message: &'a str,
}

impl<'a> KernelError<'a> {
    /// Parses the line `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;MESSAGE`. Returns `None` unless it is an error from the
    /// kernel itself.
    fn parse(line: &'a str) -> Option<KernelError<'a>> {
        let (header, message) = line.trim_end().split_once(';')?;
        let mut fields = header.split(',');
        let priority: i64 = fields.next()?.parse().ok()?;
        if priority >= MIN_USER_PRIORITY {
            return None;
        }
        let _sequence = fields.next()?;
        let microseconds_since_boot = fields.next()?.parse().ok()?;
        Some(KernelError { kind: classify(message)?, microseconds_since_boot, message })
    }

    /// Returns the Unix time of the error, clamped to the interval between the previous sample and the current sample.
    fn time(&self, previous_sample: UnixSeconds, current_sample: UnixSeconds) -> UnixSeconds {
        let seconds_since_boot = clock_gettime(ClockId::Monotonic).tv_sec;
        let age = seconds_since_boot.saturating_sub(self.microseconds_since_boot / 1_000_000);
        current_sample.saturating_sub(age).clamp(previous_sample.min(current_sample), current_sample)
    }

    /// Returns the value after `prefix` in the comma-separated message of an OOM kill.
    fn oom_field(&self, prefix: &str) -> Option<&'a str> {
        if self.kind != EventKind::OutOfMemory {
            return None;
        }
        self.message.split(',').find_map(|field| field.strip_prefix(prefix))
    }
}

fn record_error(error: &KernelError, previous_sample: UnixSeconds, recorder: &mut Recorder) {
    let job = match error.oom_field("task_memcg=").and_then(JobCgroup::containing) {
        Some(JobCgroup { node, id: CgroupId::SlurmJob(job_id) }) => {
            recorder.host = node;
            Some(job_tag::slurm(&job_id))
        }
        // The cgroup's name does not identify the job, so the `jobs` probe reports this kill.
        Some(_) => return,
        None => {
            recorder.host = THIS_HOST.into();
            None
        }
    };
    let events = &recorder.chunk().events;
    let similar_count = events.iter().filter(|event| event.kind == error.kind && event.job == job).count();
    if similar_count >= MAX_SIMILAR_EVENTS {
        recorder.output.over_limit += 1;
        recorder
            .output
            .add_note(format!("lines are left out, as a sample has at most {MAX_SIMILAR_EVENTS} of one kind"));
        return;
    }
    let oom_summary = error.oom_field("task=").map(|task| format!("the kernel killed {task} for memory"));
    let at = error.time(previous_sample, recorder.at);
    recorder.event(at, error.kind, job, oom_summary.as_deref().unwrap_or(error.message));
}

struct KernelLogProbe {
    root: PathBuf,
    /// The log, once it has been opened.
    log: Option<BufReader<File>>,
    previous_sample: UnixSeconds,
}

impl KernelLogProbe {
    fn sample(&mut self, recorder: &mut Recorder) -> anyhow::Result<()> {
        let log = match &mut self.log {
            Some(log) => log,
            None => match open_at_end(&self.root) {
                Ok(log) => self.log.insert(log),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                Err(error) => return Err(error).context("cannot read /dev/kmsg"),
            },
        };
        let previous_sample = std::mem::replace(&mut self.previous_sample, recorder.at);
        for _ in 0..MAX_LINES {
            let mut line = Vec::new();
            match log.read_until(b'\n', &mut line) {
                Ok(0) => break,
                Ok(_) => {
                    if let Some(error) = KernelError::parse(&text::decode(&line)) {
                        record_error(&error, previous_sample, recorder);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    recorder.output.add_note("lines were overwritten before they were read".into())
                }
                Err(error) => return Err(error).context("cannot read /dev/kmsg"),
            }
        }
        Ok(())
    }
}

pub fn probe(root: PathBuf) -> Probe {
    let mut probe = KernelLogProbe { root, log: None, previous_sample: 0 };
    Box::new(move |recorder| probe.sample(recorder))
}
