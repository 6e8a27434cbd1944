//! Reads saved scheduler files once, and finds out each one's format itself.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use classad::{Ad, Reader};
use gridscope_schema::batch::Heartbeat;
use jiff::tz::TimeZone;

use crate::collector::Sink;
use crate::htcondor::queue_log::{QueueLog, ReplayError, is_queue_log};
use crate::htcondor::{Intake, Source, is_slot};
use crate::node::NodeSettings;
use crate::settings::HtcondorSettings;
use crate::slurm::{self, SlurmSettings};
use crate::{archive, input};

/// Enough of a file to hold its first ad.
const SNIFF_BYTES: u64 = 128 << 10;

/// One file.
pub struct Input {
    pub name: String,
    pub path: PathBuf,
    /// `None` for a stream.
    pub bytes: Option<u64>,
    /// A file that was only found in a folder may be anything, and is passed over if it holds no scheduler records.
    was_named: bool,
}

impl Input {
    fn open(&self) -> io::Result<Box<dyn Read>> {
        input::open(&self.path)
    }

    fn holds_slots(&self) -> bool {
        let first_ad = || Ad::parse(&input::peek(input::decoded(self.open().ok()?).ok()?, SNIFF_BYTES).ok()?.0).ok();
        self.bytes.is_some() && first_ad().is_some_and(|ad| is_slot(&ad))
    }
}

/// The files at and below `paths`. Of a schedd's spool, the jobs' own folders are left out: users write what is in them.
pub fn find(paths: &[PathBuf]) -> anyhow::Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        if path == Path::new(input::STANDARD_INPUT) {
            inputs.push(Input { name: "standard input".into(), path: path.clone(), bytes: None, was_named: true });
            continue;
        }
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let is_sandbox = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let in_spool = || entry.path().parent().is_some_and(|parent| parent.join("job_queue.log").exists());
            entry.file_type().is_dir()
                && (name.contains(".subproc") || (name.bytes().all(|b| b.is_ascii_digit()) && in_spool()))
        };
        let is_wanted = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !(entry.file_name().as_encoded_bytes().starts_with(b".") || is_sandbox(entry))
        };
        for entry in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_wanted) {
            // A folder that cannot be listed becomes an input that cannot be read, and is reported as one.
            let (path, was_named) = match entry {
                Ok(entry)
                    if entry.path().is_dir()
                        || (entry.depth() > 0 && (!entry.path().is_file() || archive::is_beside_job(entry.path()))) =>
                {
                    continue;
                }
                Ok(entry) => (entry.path().to_owned(), entry.depth() == 0),
                Err(error) => (error.path().unwrap_or(path).to_owned(), true),
            };
            let bytes = path.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
            inputs.push(Input { name: path.display().to_string(), path, bytes, was_named });
        }
    }
    Ok(inputs)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub files: u64,
    /// Ads and rows. One job can have many.
    pub records: u64,
    pub skipped: u64,
    /// Files in folders that hold no scheduler records.
    pub passed_over: Vec<String>,
    /// What had to be assumed.
    pub warnings: Vec<String>,
}

pub struct Settings<'a> {
    pub htcondor: &'a HtcondorSettings,
    pub slurm: &'a SlurmSettings,
    pub node: &'a NodeSettings,
    /// Of times that are written without one. By default this host's.
    pub zone: Option<TimeZone>,
}

/// `progress` is told of the bytes of input as they are read.
pub fn read(
    inputs: &[Input],
    settings: &Settings,
    sink: &mut dyn Sink,
    progress: &dyn Fn(u64),
) -> anyhow::Result<Summary> {
    let mut intake = Intake::new(sink, settings.htcondor);
    let zone = settings.zone.clone().unwrap_or_else(TimeZone::system);
    let mut slurm = slurm::Intake::new(settings.slurm, zone.clone());
    let mut summary = Summary::default();
    // Idle jobs are kept for matching only once there are slots to match them against.
    let (slots, jobs): (Vec<&Input>, Vec<&Input>) = inputs.iter().partition(|input| input.holds_slots());
    let mut pool = None;
    for inputs in [slots, jobs] {
        for input in inputs {
            match read_one(input, &mut intake, &mut slurm, settings, progress) {
                Ok(true) => summary.files += 1,
                Ok(false) if input.was_named => intake.collector.skip(&input.name, None, NOT_RECORDS),
                Ok(false) => summary.passed_over.push(input.name.clone()),
                Err(ReplayError::Read(error)) => intake.collector.skip(&input.name, None, error),
                Err(ReplayError::Deliver(error)) => return Err(error),
            }
        }
        pool = pool.or(intake.take_pool());
    }
    pool.iter().for_each(|pool| intake.judge(pool));

    if slurm.has_met_local_time() && settings.zone.is_none() {
        let name = zone.iana_name().map(|name| format!(", {name}")).unwrap_or_default();
        summary
            .warnings
            .push(format!("times without a zone were taken to be in this host's{name}; --tz names another"));
    }
    for place in &slurm.unended_lines {
        summary.warnings.push(format!("{place}: the line has no end, so its last value may be cut off"));
    }
    if slurm.has_met_unknown_end {
        summary.warnings.push("without a State column, how a job ended is unknown, and it counts as cancelled".into());
    }
    summary.warnings.extend(slurm.hosts_warning());
    if slurm.uncounted_runs > 0 {
        let runs = gridscope_schema::text::counted(slurm.uncounted_runs, "run");
        summary
            .warnings
            .push(format!("usage is too low, as a start, a duration or a count of CPUs is missing for {runs}"));
    }
    let collector = &mut intake.collector;
    let heartbeat = |(scheduler, as_of): (&String, &Option<i64>)| Heartbeat {
        scheduler: scheduler.clone(),
        as_of: *as_of,
        ..Heartbeat::default()
    };
    collector.batch.heartbeats = collector.schedulers.iter().map(heartbeat).collect();
    collector.flush()?;
    Ok(Summary { records: collector.records, skipped: collector.skipped, ..summary })
}

const NOT_RECORDS: &str = "this is not a history, epoch or queue log file, nor the -long, -json, -jsonl or -xml output of \
                           condor_q, condor_history or condor_status, nor that of sacct, squeue or scontrol with its \
                           header line, nor a ClusterCockpit job";

struct Counted<'a, R> {
    source: R,
    total: &'a Cell<u64>,
    progress: &'a dyn Fn(u64),
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.total.set(self.total.get() + count as u64);
        (self.progress)(count as u64);
        Ok(count)
    }
}

/// Returns whether the file is of a known format.
fn read_one(
    input: &Input,
    intake: &mut Intake,
    slurm: &mut slurm::Intake,
    settings: &Settings,
    progress: &dyn Fn(u64),
) -> Result<bool, ReplayError> {
    let total = Cell::new(0);
    let (raw_start, raw) = input::peek(Counted { source: input.open()?, total: &total, progress }, 64)?;
    let (start, mut text) = input::peek(input::decoded(raw)?, SNIFF_BYTES)?;
    let has_ads = mentions_scheduler_attributes(&start);
    let is_known = if is_queue_log(&start) {
        // Replaying needs to read at any offset, so a stream goes to a file without a name first.
        let file = match &input.path {
            path if input.bytes.is_some() && is_queue_log(&raw_start) => File::open(path)?,
            _ => {
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut text, &mut copy)?;
                copy
            }
        };
        let mut log = QueueLog::new(file, input.name.clone())?;
        log.pass(intake)?;
        if let Some(line) = log.unfinished_line()? {
            intake.collector.skip(&input.name, Some(line), "the file ends inside this line or transaction");
        }
        true
    } else if start.get(257..262) == Some(b"ustar") {
        return Err(io::Error::other("this is a tar archive: unpack it, and import the folder").into());
    } else if start.trim_ascii().is_empty() {
        true
    } else if let Some(format) = slurm::Format::of(&start).filter(|_| !has_ads) {
        if let Err(error) =
            slurm.read(format, text, &input.name, &mut intake.collector).map_err(ReplayError::Deliver)?
        {
            intake.collector.skip(&input.name, None, format!("the rest of the file cannot be read: {error}"));
        }
        true
    } else if input.was_named && !has_ads && slurm::lacks_ids(&start) {
        return Err(
            io::Error::other("this table of Slurm's has no column JobID, so its jobs cannot be told apart").into()
        );
    } else if archive::is_job(&start) && !has_ads {
        archive::read(text, &input.path, &settings.node.metrics, slurm, &mut intake.collector)
            .map_err(ReplayError::Deliver)??;
        true
    } else if input.was_named || has_ads {
        let skipped = intake.collector.skipped;
        let outcome = intake.read_all(&input.name, &mut Reader::new(text), Source::Listing)?;
        if let Some(error) = outcome.error {
            intake.collector.skip(&input.name, None, format!("the rest of the file cannot be read: {error}"));
        }
        outcome.ads > 0 || intake.collector.skipped > skipped || is_empty_list(&start)
    } else {
        false
    };
    progress(input.bytes.unwrap_or(0).saturating_sub(total.get()));
    Ok(is_known)
}

/// Event logs and submit files have lines like an ad's, but not these together.
fn mentions_scheduler_attributes(start: &[u8]) -> bool {
    let start = start.to_ascii_lowercase();
    let has = |word: &str| memchr::memmem::find(&start, word.as_bytes()).is_some();
    (has("clusterid") && has("jobstatus")) || (has("mytype") && has("slottype"))
}

/// What a tool prints for an empty queue.
fn is_empty_list(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_whitespace() || b"[]{}".contains(byte))
        || memchr::memmem::find(text, b"<classads>").is_some()
}
