//! Reads each file with the parser for its format.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::io::{BufWriter, Read, Seek};

use classad::Reader;
use gridscope_runtime::format::counted;
use gridscope_schema::batch::Heartbeat;
use jiff::tz::TimeZone;

use super::detection::{
    DETECTION_BYTES, Listing, detect_listing, is_empty_ad_list, mentions_job_or_slot_attributes, starts_with_records,
    starts_with_slot_ad,
};
use super::event_logs::{EventLogReader, is_job_file};
use super::walk::InputFile;
use super::{adstash, cluster_cockpit, input, unreadable};
use crate::sources::collector::Sink;
use crate::sources::htcondor::queue_log::{PassError, QueueLog, is_queue_log};
use crate::sources::htcondor::{AdSource, event_log};
use crate::sources::node::NodeSettings;
use crate::sources::settings::HtcondorSettings;
use crate::sources::slurm::SlurmSettings;
use crate::sources::{htcondor, slurm};

pub struct ImportSettings<'a> {
    pub htcondor: &'a HtcondorSettings,
    pub slurm: &'a SlurmSettings,
    pub node: &'a NodeSettings,
    /// The time zone of times that are written without one. By default it is this host's zone.
    pub time_zone: Option<TimeZone>,
    /// The column names for Slurm tables that have no header line.
    pub columns: &'a [String],
    /// The name of one task for all jobs from event logs that are in no known DAG. A folder that has event logs is then
    /// read for nothing else. By default each cluster is a task.
    pub single_task: Option<String>,
}

/// What an import has read and left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImportSummary {
    /// The number of files in a supported format.
    pub files: u64,
    /// The number of ads, rows and events. One job can have many.
    pub records: u64,
    /// The number of records and files that could not be read.
    pub skipped: u64,
    /// The names of the files that were found in folders and hold no scheduler records.
    pub ignored_files: Vec<String>,
    /// The name and the reason for each named file that is in a supported format but gave no record.
    pub without_records: Vec<String>,
    /// What the import had to assume.
    pub warnings: Vec<String>,
}

/// Reads the files, and delivers their facts to `sink`. `progress` is called with the size of each piece that is read.
pub fn read(
    inputs: &[InputFile],
    settings: &ImportSettings,
    sink: &mut dyn Sink,
    progress: &dyn Fn(u64),
) -> anyhow::Result<ImportSummary> {
    let zone = settings.time_zone.clone().unwrap_or_else(TimeZone::system);
    let mut importer = Importer {
        htcondor: htcondor::Intake::new(sink, settings.htcondor),
        slurm: slurm::Intake::new(settings.slurm, zone.clone()),
        event_logs: EventLogReader::new(zone.clone()),
        settings,
        progress,
        summary: ImportSummary::default(),
    };
    let other_files = importer.import_event_logs(inputs);
    // Slots are read first, as idle jobs are kept for matching only once there are slots to match them against.
    let (slot_files, job_files): (Vec<&InputFile>, Vec<&InputFile>) =
        other_files.into_iter().partition(|file| starts_with_slot_ad(file));
    let mut pool = None;
    for files in [slot_files, job_files] {
        for file in files {
            importer.import_file(file)?;
        }
        pool = pool.or(importer.htcondor.take_pool());
    }
    if let Some(pool) = &pool {
        importer.htcondor.match_idle_jobs(pool);
    }
    importer.finish(&zone)
}

/// What a file turned out to be.
enum FileFormat {
    /// A format that can be imported, with its name for messages.
    Supported { name: &'static str },
    /// Any other file, with a description of what it seems to be.
    Unsupported { description: String },
}

struct Importer<'a> {
    /// The intake for HTCondor's ads. It also owns the collector that all formats share.
    htcondor: htcondor::Intake<'a>,
    slurm: slurm::Intake<'a>,
    event_logs: EventLogReader,
    settings: &'a ImportSettings<'a>,
    progress: &'a dyn Fn(u64),
    summary: ImportSummary,
}

impl Importer<'_> {
    /// Reads the regular files that are event logs, and returns the other files that are worth reading.
    fn import_event_logs<'f>(&mut self, inputs: &'f [InputFile]) -> Vec<&'f InputFile> {
        let mut other_files = Vec::new();
        let mut has_results_folder = false;
        for file in inputs {
            let collector = &mut self.htcondor.collector;
            let may_be_log = file.size_bytes > Some(0) && (file.was_named || !is_job_file(&file.path));
            // A file that cannot be read is reported when it is tried again with the other files.
            if may_be_log && self.event_logs.try_read(file, collector).unwrap_or(false) {
                self.summary.files += 1;
                has_results_folder |= !file.was_named;
                (self.progress)(file.size_bytes.unwrap_or(0));
            } else {
                other_files.push(file);
            }
        }
        if !has_results_folder {
            return other_files;
        }
        // Jobs have written most files beside event logs, and a job may print anything, even its own ad.
        let may_hold_records = |file: &InputFile| {
            self.settings.single_task.is_none()
                && !is_job_file(&file.path)
                && starts_with_records(file, self.settings.columns)
        };
        let (wanted, ignored): (Vec<_>, Vec<_>) =
            other_files.into_iter().partition(|file| file.was_named || may_hold_records(file));
        for file in ignored {
            self.summary.ignored_files.push(file.name.clone());
            (self.progress)(file.size_bytes.unwrap_or(0));
        }
        wanted
    }

    /// Reads one file, and notes the result in the summary. Fails only if the sink fails.
    fn import_file(&mut self, file: &InputFile) -> anyhow::Result<()> {
        let records_before = self.htcondor.collector.record_count;
        let skipped_before = self.htcondor.collector.skipped_count;
        let excluded_before = self.slurm.excluded_count;
        let result = self.read_file(file);
        let collector = &mut self.htcondor.collector;
        match result {
            Ok(FileFormat::Supported { name }) => {
                self.summary.files += 1;
                if file.was_named && collector.record_count == records_before {
                    let excluded_count = self.slurm.excluded_count - excluded_before;
                    let reason =
                        explain_lack_of_records(name, excluded_count, collector.skipped_count - skipped_before);
                    self.summary.without_records.push(format!("{}: {reason}", file.name));
                }
            }
            Ok(FileFormat::Unsupported { description }) if file.was_named => {
                collector.skip(&file.name, None, description);
            }
            Ok(FileFormat::Unsupported { .. }) => self.summary.ignored_files.push(file.name.clone()),
            Err(PassError::Read(error)) => collector.skip(&file.name, None, error),
            Err(PassError::Deliver(error)) => return Err(error),
        }
        Ok(())
    }

    fn read_file(&mut self, file: &InputFile) -> Result<FileFormat, PassError> {
        let bytes_read = Cell::new(0);
        let raw = ProgressReader { source: input::open(&file.path)?, bytes_read: &bytes_read, progress: self.progress };
        let (raw_start, raw) = input::peek(raw, 64)?;
        let (start, text) = input::peek(input::with_line_feeds(input::decoded(raw)?)?, DETECTION_BYTES)?;
        let format = if is_queue_log(&start) {
            // Replaying reads at any offset, so a stream or a compressed file is first copied to a temporary file.
            let is_plain_file = file.size_bytes.is_some() && is_queue_log(&raw_start);
            let log_file = if is_plain_file { File::open(&file.path)? } else { copy_to_temporary_file(text)? };
            self.replay_queue_log(log_file, &file.name)?;
            FileFormat::Supported { name: "a schedd's queue log" }
        } else if let Some(format) = event_log::Format::detect(&file.path, &start) {
            self.event_logs.read(file, format, text, &mut self.htcondor.collector);
            FileFormat::Supported { name: "an HTCondor event log" }
        } else {
            self.read_listing(file, &start, text)?
        };
        // The part of the file that no parser has read counts as progress too.
        (self.progress)(file.size_bytes.unwrap_or(0).saturating_sub(bytes_read.get()));
        Ok(format)
    }

    fn replay_queue_log(&mut self, log_file: File, name: &str) -> Result<(), PassError> {
        let mut log = QueueLog::new(log_file, name.to_owned())?;
        log.pass(&mut self.htcondor)?;
        if let Some(line) = log.unfinished_line()? {
            self.htcondor.collector.skip(name, Some(line), "the file ends inside this line or transaction");
        }
        Ok(())
    }

    /// Reads any file but a queue log. `start` is a copy of the first bytes of `text`.
    fn read_listing(&mut self, file: &InputFile, start: &[u8], text: impl Read) -> Result<FileFormat, PassError> {
        match detect_listing(start, file.was_named, self.settings.columns) {
            Listing::Empty => Ok(FileFormat::Supported { name: "an empty file" }),
            Listing::Slurm(format) => self.read_slurm(file, format, text),
            Listing::ClusterCockpitJob => self.read_cluster_cockpit_job(file, text),
            Listing::SearchResult => self.read_search_result(file, text),
            Listing::Ads => self.read_ads(file, start, text),
            Listing::Unsupported { description } => Ok(FileFormat::Unsupported { description }),
        }
    }

    fn read_slurm(
        &mut self,
        file: &InputFile,
        format: slurm::Format,
        text: impl Read,
    ) -> Result<FileFormat, PassError> {
        let name = format.name();
        let collector = &mut self.htcondor.collector;
        let read_result = self.slurm.read(format, text, &file.name, collector).map_err(PassError::Deliver)?;
        self.report_unread_rest(file, read_result.err());
        Ok(FileFormat::Supported { name })
    }

    fn read_cluster_cockpit_job(&mut self, file: &InputFile, text: impl Read) -> Result<FileFormat, PassError> {
        let naming = &self.settings.node.metrics;
        cluster_cockpit::read_job(text, &file.path, naming, &mut self.slurm, &mut self.htcondor.collector)
            .map_err(PassError::Deliver)??;
        Ok(FileFormat::Supported { name: "a ClusterCockpit job" })
    }

    fn read_search_result(&mut self, file: &InputFile, text: impl Read) -> Result<FileFormat, PassError> {
        let mut writer = BufWriter::new(tempfile::tempfile()?);
        let copy_error = adstash::copy_ads(text, &mut writer).err();
        let mut ads = writer.into_inner().map_err(io::IntoInnerError::into_error)?;
        ads.rewind()?;
        // The copy has one ad on each line, so the line numbers in messages count the hits.
        let name = format!("{}, hit", file.name);
        let outcome = self.htcondor.read_all(&name, &mut Reader::new(ads), AdSource::Listing)?;
        self.report_unread_rest(file, copy_error.or(outcome.error));
        Ok(FileFormat::Supported { name: "the result of a search in Elasticsearch" })
    }

    fn read_ads(&mut self, file: &InputFile, start: &[u8], text: impl Read) -> Result<FileFormat, PassError> {
        let skipped_before = self.htcondor.collector.skipped_count;
        let outcome = self.htcondor.read_all(&file.name, &mut Reader::new(text), AdSource::Listing)?;
        let found_nothing =
            outcome.ads == 0 && outcome.error.is_none() && self.htcondor.collector.skipped_count == skipped_before;
        if found_nothing && !is_empty_ad_list(start) {
            return Ok(FileFormat::Unsupported { description: unreadable::describe_unknown_format(start) });
        }
        self.report_unread_rest(file, outcome.error);
        let name = if mentions_job_or_slot_attributes(start) || is_empty_ad_list(start) {
            "a list of HTCondor's ads"
        } else if matches!(start.trim_ascii_start().first(), Some(b'[' | b'{')) {
            "JSON or ClassAds without the attributes ClusterId and JobStatus"
        } else {
            "a list of settings or ClassAds without the attributes ClusterId and JobStatus"
        };
        Ok(FileFormat::Supported { name })
    }

    /// Reports the error, if any, that stopped a parser before the end of the file.
    fn report_unread_rest(&mut self, file: &InputFile, error: Option<io::Error>) {
        if let Some(error) = error {
            self.htcondor.collector.skip(&file.name, None, format!("the rest of the file cannot be read: {error}"));
        }
    }

    /// Delivers the last batch, with a heartbeat for each scheduler, and completes the summary.
    fn finish(self, zone: &TimeZone) -> anyhow::Result<ImportSummary> {
        let Importer { mut htcondor, slurm, mut event_logs, settings, mut summary, .. } = self;
        summary.files += event_logs.read_other_dag_files(&mut htcondor.collector);
        let event_logs = event_logs.logs;
        if (slurm.has_seen_local_time() || event_logs.has_seen_local_time) && settings.time_zone.is_none() {
            let name = zone.iana_name().map(|name| format!(", {name}")).unwrap_or_default();
            let warning = format!("times without a zone were taken to be in this host's{name}; --tz names another");
            summary.warnings.push(warning);
        }
        summary.warnings.extend(slurm.warnings());
        if event_logs.has_seen_date_without_year {
            summary.warnings.push("dates without a year were placed by their file's modification time".into());
        }
        if !event_logs.is_empty() && settings.htcondor.exclude.is_some() {
            summary.warnings.push("htcondor.exclude does not apply to event logs, which have no ads".into());
        }
        event_logs.finish(settings.htcondor, settings.single_task.as_deref(), &mut htcondor.collector)?;

        let collector = &mut htcondor.collector;
        collector.batch.heartbeats = collector
            .schedulers
            .iter()
            .map(|(scheduler, as_of)| Heartbeat { scheduler: scheduler.clone(), as_of: *as_of, ..Heartbeat::default() })
            .collect();
        collector.flush()?;
        summary.records = collector.record_count;
        summary.skipped = collector.skipped_count;
        Ok(summary)
    }
}

/// Says why a file in a supported format gave no record.
fn explain_lack_of_records(format: &str, excluded_count: u64, skipped_count: u64) -> String {
    if excluded_count > 0 {
        format!("this is {format}, and the settings leave out its {}", counted(excluded_count, "job"))
    } else if skipped_count > 0 {
        format!("this seems to be {format}, but no job in it can be read")
    } else {
        format!("this is {format}, with no job in it")
    }
}

fn copy_to_temporary_file(mut source: impl Read) -> io::Result<File> {
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source, &mut copy)?;
    Ok(copy)
}

/// A reader that reports and adds up the size of each read.
struct ProgressReader<'a, R> {
    source: R,
    bytes_read: &'a Cell<u64>,
    progress: &'a dyn Fn(u64),
}

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.bytes_read.set(self.bytes_read.get() + count as u64);
        (self.progress)(count as u64);
        Ok(count)
    }
}
