//! The errors in the kernel's log, from when the sampler started.

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use gridscope_schema::series::{EventKind, tag};
use rustix::time::{ClockId, clock_gettime};

use super::owners::{Group, Name, group_around};
use super::probe::{Probe, Readings};

/// In one sample. A failing machine can log without end.
const MAX_LINES: usize = 20_000;
const MAX_OF_A_KIND: usize = 10;

fn open(root: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(root.join("dev/kmsg"))
}

pub fn is_readable(root: &Path) -> bool {
    open(root).is_ok()
}

/// One kill for memory logs many lines, of which one has the cgroup.
fn kind(message: &str) -> Option<EventKind> {
    let message = message.to_ascii_lowercase();
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let is_of_task_list =
        message.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(|c: char| c.is_ascii_digit()));
    Some(match () {
        () if message.starts_with("oom-kill:constraint=") => EventKind::OutOfMemory,
        () if has(&["segfault at", "general protection fault ip"]) => EventKind::Segfault,
        () if has(&["nvrm: xid"]) => EventKind::Xid,
        () if has(&["blocked for more than"]) => EventKind::HungTask,
        // A process or a cgroup may have any name, and must not pass for the hardware.
        () if is_of_task_list || has(&[" process ", "comm:", "comm=", "oom-killer", "memory cgroup"]) => return None,
        () if has(&["[hardware error]", "machine check", "aer: uncorrected"])
            || has(&["edac"]) && has(&[" ce ", " ue "]) =>
        {
            EventKind::Hardware
        }
        () if has(&["link is down", "link down", "linkdownedcounter"]) => EventKind::LinkDown,
        () if has(&["lustreerror", "not responding", "i/o error"]) => EventKind::FileSystem,
        () => return None,
    })
}

/// `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;MESSAGE`. Only the kernel's own count: programs can write there too.
fn take(line: &str, since: i64, readings: &mut Readings) -> Option<()> {
    let (head, message) = line.trim_end().split_once(';')?;
    let mut numbers = head.split(',').map(|number| number.parse::<i64>().ok());
    let (_, micros, kind) = (numbers.next()?.filter(|priority| *priority < 8)?, numbers.nth(1)??, kind(message)?);
    let age = clock_gettime(ClockId::Monotonic).tv_sec.saturating_sub(micros / 1_000_000);
    let at = readings.at.saturating_sub(age).clamp(since.min(readings.at), readings.at);
    let member = |name: &str| {
        message.split(',').find_map(|part| part.strip_prefix(name)).filter(|_| kind == EventKind::OutOfMemory)
    };
    let (node, job) = match member("task_memcg=").and_then(group_around) {
        Some(Group { node, name: Name::SlurmJob(id) }) => (node, Some(tag::slurm(&id))),
        // The job's own cgroup tells of it.
        Some(_) => return None,
        None => (String::new(), None),
    };
    let text = member("task=").map(|task| format!("the kernel killed {task} for memory"));
    readings.host = node;
    let alike = readings.chunk().events.iter().filter(|event| event.kind == kind && event.job == job).count();
    if alike >= MAX_OF_A_KIND {
        readings.found.over_limit += 1;
        readings.found.note(format!("lines are left out, as a sample has at most {MAX_OF_A_KIND} of one kind"));
    }
    (alike < MAX_OF_A_KIND).then(|| readings.event(at, kind, job, text.as_deref().unwrap_or(message)))
}

pub fn probe(root: PathBuf) -> Probe {
    let (mut log, mut since) = (None, 0);
    Box::new(move |readings| {
        let log = match (&mut log, || open(&root).and_then(|mut file| file.seek(SeekFrom::End(0)).map(|_| file))) {
            (Some(log), _) => log,
            (None, open) => match open() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                other => log.insert(BufReader::with_capacity(16 << 10, other.context("cannot read /dev/kmsg")?)),
            },
        };
        let since = std::mem::replace(&mut since, readings.at);
        for _ in 0..MAX_LINES {
            let mut line = Vec::new();
            match log.read_until(b'\n', &mut line) {
                Ok(0) => break,
                Ok(_) => _ = take(&String::from_utf8_lossy(&line), since, readings),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    readings.found.note("lines were overwritten before they were read".into())
                }
                Err(error) => return Err(error).context("cannot read /dev/kmsg"),
            }
        }
        Ok(())
    })
}
