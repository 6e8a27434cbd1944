//! Reads saved scheduler files once, and finds out each one's format itself.

mod adstash;
mod archive;
pub mod input;
mod unreadable;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::io::{BufWriter, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::Context;
use classad::{Ad, Reader};
use gridscope_runtime::format::counted;
use gridscope_schema::batch::Heartbeat;
use jiff::tz::TimeZone;

use crate::sources::collector::Sink;
use crate::sources::htcondor::queue_log::{QueueLog, ReplayError, is_queue_log};
use crate::sources::htcondor::{Intake, Source, is_slot};
use crate::sources::node::NodeSettings;
use crate::sources::settings::HtcondorSettings;
use crate::sources::slurm;
use crate::sources::slurm::SlurmSettings;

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
    /// For each named file that is in a known format but gave no record, its name and the reason.
    pub without_records: Vec<String>,
    /// What had to be assumed.
    pub warnings: Vec<String>,
}

pub struct Settings<'a> {
    pub htcondor: &'a HtcondorSettings,
    pub slurm: &'a SlurmSettings,
    pub node: &'a NodeSettings,
    /// Of times that are written without one. By default this host's.
    pub zone: Option<TimeZone>,
    /// The columns of Slurm's tables that have no header line.
    pub columns: &'a [String],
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
                Ok(Found::Records) => summary.files += 1,
                Ok(Found::Nothing(why)) => {
                    summary.files += 1;
                    if input.was_named {
                        summary.without_records.push(format!("{}: {why}", input.name));
                    }
                }
                Ok(Found::Foreign(what)) if input.was_named => intake.collector.skip(&input.name, None, what),
                Ok(Found::Foreign(_)) => summary.passed_over.push(input.name.clone()),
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
    summary.warnings.extend(slurm.warnings());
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

/// What one file held.
enum Found {
    Records,
    /// It is in a format that is read. With the reason why it gave no record.
    Nothing(String),
    /// With what it seems to be.
    Foreign(String),
}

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

fn read_one(
    input: &Input,
    intake: &mut Intake,
    slurm: &mut slurm::Intake,
    settings: &Settings,
    progress: &dyn Fn(u64),
) -> Result<Found, ReplayError> {
    let total = Cell::new(0);
    let (raw_start, raw) = input::peek(Counted { source: input.open()?, total: &total, progress }, 64)?;
    let (start, text) = input::peek(input::with_new_lines(input::decoded(raw)?)?, SNIFF_BYTES)?;
    let records = intake.collector.records;
    let skipped = intake.collector.skipped;
    let excluded = slurm.excluded;
    let format = if is_queue_log(&start) {
        let is_plain_file = input.bytes.is_some() && is_queue_log(&raw_start);
        replay_queue_log(input, is_plain_file, text, intake).map(|()| Ok("a schedd's queue log"))
    } else {
        read_listing(input, &start, text, intake, slurm, settings)
    }?;
    progress(input.bytes.unwrap_or(0).saturating_sub(total.get()));
    Ok(match format {
        Err(what) => Found::Foreign(what),
        Ok(_) if intake.collector.records > records => Found::Records,
        Ok(format) if slurm.excluded > excluded => Found::Nothing(format!(
            "this is {format}, and the settings leave out its {}",
            counted(slurm.excluded - excluded, "job")
        )),
        Ok(format) if intake.collector.skipped > skipped => {
            Found::Nothing(format!("this seems to be {format}, but no job in it can be read"))
        }
        Ok(format) => Found::Nothing(format!("this is {format}, with no job in it")),
    })
}

fn replay_queue_log(
    input: &Input,
    is_plain_file: bool,
    mut text: impl Read,
    intake: &mut Intake,
) -> Result<(), ReplayError> {
    // Replaying needs to read at any offset, so a stream goes to a file without a name first.
    let file = if is_plain_file {
        File::open(&input.path)?
    } else {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut text, &mut copy)?;
        copy
    };
    let mut log = QueueLog::new(file, input.name.clone())?;
    log.pass(intake)?;
    if let Some(line) = log.unfinished_line()? {
        intake.collector.skip(&input.name, Some(line), "the file ends inside this line or transaction");
    }
    Ok(())
}

/// Reads any file but a queue log. Returns the name of its format, or else what it seems to be.
fn read_listing(
    input: &Input,
    start: &[u8],
    text: impl Read,
    intake: &mut Intake,
    slurm: &mut slurm::Intake,
    settings: &Settings,
) -> Result<Result<&'static str, String>, ReplayError> {
    if let Some(what) = unreadable::binary_format(start) {
        return Ok(Err(what));
    }
    if start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii().is_empty() {
        return Ok(Ok("an empty file"));
    }
    let has_ads = mentions_scheduler_attributes(start);
    let mut slurm_format = slurm::Format::of(start).filter(|_| !has_ads);
    let is_archived = archive::is_job(start) && !has_ads;
    let is_search_result = adstash::is_search_result(start) && (has_ads || input.was_named);
    if !settings.columns.is_empty() && slurm_format.is_none() && !(has_ads || is_archived || is_search_result) {
        match slurm::Header::given(settings.columns, start) {
            Ok(header) => slurm_format = Some(slurm::Format::Rows(header)),
            Err(problem) => return Ok(Err(problem)),
        }
    }
    let (format, error) = if let Some(format) = slurm_format {
        let name = format.name();
        (name, slurm.read(format, text, &input.name, &mut intake.collector).map_err(ReplayError::Deliver)?.err())
    } else if is_archived {
        archive::read(text, &input.path, &settings.node.metrics, slurm, &mut intake.collector)
            .map_err(ReplayError::Deliver)??;
        ("a ClusterCockpit job", None)
    } else if is_search_result {
        let mut ads = BufWriter::new(tempfile::tempfile()?);
        let error = adstash::copy_ads(text, &mut ads).err();
        let mut ads = ads.into_inner().map_err(io::IntoInnerError::into_error)?;
        ads.rewind()?;
        let outcome = intake.read_all(&format!("{}, hit", input.name), &mut Reader::new(ads), Source::Listing)?;
        ("the result of a search in Elasticsearch", error.or(outcome.error))
    } else if let Some(what) = unreadable::text_format(start).filter(|_| !has_ads) {
        return Ok(Err(what));
    } else if input.was_named || has_ads {
        let skipped = intake.collector.skipped;
        let outcome = intake.read_all(&input.name, &mut Reader::new(text), Source::Listing)?;
        if outcome.ads == 0 && outcome.error.is_none() && intake.collector.skipped == skipped && !is_empty_list(start) {
            return Ok(Err(unreadable::unknown_format(start)));
        }
        let is_json = start.trim_ascii_start().first().is_some_and(|first| b"[{".contains(first));
        let format = match (has_ads || is_empty_list(start), is_json) {
            (true, _) => "a list of HTCondor's ads",
            (false, true) => "JSON or ClassAds without the attributes ClusterId and JobStatus",
            (false, false) => "a list of settings or ClassAds without the attributes ClusterId and JobStatus",
        };
        (format, outcome.error)
    } else {
        return Ok(Err(unreadable::unknown_format(start)));
    };
    if let Some(error) = error {
        intake.collector.skip(&input.name, None, format!("the rest of the file cannot be read: {error}"));
    }
    Ok(Ok(format))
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
