//! Attaches steps to their allocations, and passes each allocation's facts to the collector.

use std::collections::{HashMap, HashSet};
use std::io;
use std::io::{BufReader, Read};

use gridscope_runtime::format::counted;
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{HostAllocation, Phase};
use jiff::tz::TimeZone;

use super::changes::ChangeTracker;
use super::cluster::AccountingBehavior;
use super::duplicates::{Duplicate, DuplicateDetector};
use super::facts::{Allocation, Context, RecordFacts, Steps};
use super::format::Format;
use super::job_id::JobId;
use super::record::{Column, Record, Tool};
use super::settings::SlurmSettings;
use super::times::TimeParser;
use super::warnings::ImportWarnings;
use super::{facts, placeholders};
use crate::sources::collector::Collector;

/// The size that one job's facts count as, towards the size limit of a batch.
const TYPICAL_FACT_BYTES: usize = 1024;
/// The largest number of steps that may wait for their job's row further down in the file.
const MAX_ORPHAN_STEPS: usize = 20_000;

/// Where a record was read, for messages.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    pub file: &'a str,
    pub line: Option<u64>,
}

/// An allocation that has not been delivered yet.
struct PendingAllocation {
    allocation: Allocation,
    line: Option<u64>,
}

/// The state that is reset at the end of each file or listing.
#[derive(Default)]
struct FileState {
    /// The steps that did not follow their job's row, by the job's id.
    orphan_steps: HashMap<String, Vec<Record>>,
    /// The number of orphan steps that no job has taken, including those over [`MAX_ORPHAN_STEPS`].
    orphan_step_count: usize,
    /// The number of rows without any date, by table number and job id.
    undated_row_counts: HashMap<(u32, String), i64>,
    duplicates: DuplicateDetector,
}

/// Turns records into facts. Call [`Intake::add`] for each record, and [`Intake::finish`] after each file or listing.
pub struct Intake<'a> {
    pub settings: &'a SlurmSettings,
    time_parser: TimeParser,
    /// The cluster name for records that have no cluster of their own.
    pub cluster: String,
    /// The serial number of the current poll, or 0 in an import.
    pub serial: u64,
    /// Filters out the unchanged jobs of a live cluster. It is `None` in an import.
    pub change_tracker: Option<ChangeTracker>,
    pub accounting_behavior: AccountingBehavior,
    /// Whether `sacct` is polled as well as `squeue`.
    pub has_accounting: bool,
    /// The latest submission, start or end in any record, by the cluster's clock.
    pub last_event: Option<UnixSeconds>,
    /// The number of allocations that the settings exclude.
    pub excluded_count: u64,
    warnings: ImportWarnings,
    file_state: FileState,
    /// The last allocation, while more of its steps may follow.
    current: Option<PendingAllocation>,
    /// The controller's plain jobs that were cancelled before they started.
    ///
    /// Once an array's waiting tasks are cancelled, the controller lists them as one plain job with the array's id.
    /// Such jobs therefore wait until the end of the listing, and are dropped if their id is in `array_ids`.
    /// If `sacct` is polled too, they are dropped at once, as `sacct` reports them correctly.
    cancelled_jobs: Vec<PendingAllocation>,
    array_ids: HashSet<String>,
    /// The time at which `squeue` was last run.
    queue_time: UnixSeconds,
}

impl<'a> Intake<'a> {
    /// Creates an intake that takes times without a time zone to be in `zone`.
    pub fn new(settings: &'a SlurmSettings, zone: TimeZone) -> Self {
        Intake {
            settings,
            time_parser: TimeParser::new(zone),
            cluster: String::new(),
            serial: 0,
            change_tracker: None,
            accounting_behavior: AccountingBehavior::default(),
            has_accounting: false,
            last_event: None,
            excluded_count: 0,
            warnings: ImportWarnings::default(),
            file_state: FileState::default(),
            current: None,
            cancelled_jobs: Vec::new(),
            array_ids: HashSet::new(),
            queue_time: UnixSeconds::MAX,
        }
    }

    /// Whether any time so far depended on the time zone.
    pub fn has_seen_local_time(&self) -> bool {
        self.time_parser.has_seen_local_time()
    }

    /// Returns a message for each thing that an import had to assume or leave out.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.messages()
    }

    fn is_import(&self) -> bool {
        self.change_tracker.is_none()
    }

    /// Prepares for the rows of a live queue, which `squeue` listed at `queue_time`.
    pub fn begin_queue(&mut self, queue_time: UnixSeconds) {
        self.queue_time = queue_time;
        // Job ids wrap around. With `sacct` to rely on, only the arrays of the latest queue need to be remembered.
        if self.has_accounting {
            self.array_ids.clear();
        }
    }

    /// Reads and delivers all records of one file.
    ///
    /// The outer error comes from the sink. The inner error comes from the source, and the records before it have been
    /// delivered.
    pub fn read(
        &mut self,
        format: Format,
        source: impl Read,
        file: &str,
        collector: &mut Collector,
    ) -> anyhow::Result<io::Result<()>> {
        let mut sink_result = Ok(());
        let read_result = format.read(BufReader::with_capacity(64 << 10, source), |line, parsed| {
            match parsed {
                Ok(parsed) => sink_result = self.add(parsed.record, parsed.shares, Location { file, line }, collector),
                Err(problem) => collector.skip(file, line, problem),
            }
            sink_result.is_ok()
        });
        sink_result?;
        if let Ok(outcome) = &read_result
            && let Some(line) = outcome.unterminated_line
        {
            self.warnings.unterminated_lines.push(format!("{file}:{line}"));
        }
        self.finish(file, collector)?;
        Ok(read_result.map(|_| ()))
    }

    /// Adds the record of a job or a step. A job is delivered when the next job is added, as its steps follow it.
    pub fn add(
        &mut self,
        mut record: Record,
        shares: Vec<HostAllocation>,
        location: Location,
        collector: &mut Collector,
    ) -> anyhow::Result<()> {
        placeholders::remove(&mut record);
        self.warnings.placeholders += u64::from(record.placeholder_count);
        let mut id = record.id().unwrap_or_default().to_owned();
        if let Some(current) = &self.current
            && is_step_zero_saved_as_job(&record, &current.allocation.record)
        {
            id.push_str(".0");
        }
        match JobId::parse(&id) {
            Ok(JobId { step: None, .. }) => {
                self.close_current(location.file, collector)?;
                let allocation = Allocation { record, steps: self.take_orphan_steps(&id), shares };
                self.current = Some(PendingAllocation { allocation, line: location.line });
            }
            Ok(JobId { allocation: job_id, step: Some(step_name), .. }) => {
                if let Err(problem) = self.add_step(job_id, step_name, record) {
                    collector.skip(location.file, location.line, problem);
                }
            }
            Err(problem) => collector.skip(location.file, location.line, problem),
        }
        Ok(())
    }

    /// Adds a step to the current allocation, or keeps it as an orphan if it belongs to another job.
    fn add_step(&mut self, job_id: &str, step_name: &str, record: Record) -> Result<(), String> {
        if let Some(current) = &mut self.current
            && current.allocation.record.id() == Some(job_id)
        {
            return current.allocation.steps.add(step_name, &record, &self.time_parser);
        }
        self.file_state.orphan_step_count += 1;
        if self.file_state.orphan_step_count <= MAX_ORPHAN_STEPS {
            self.file_state.orphan_steps.entry(job_id.into()).or_default().push(record);
        }
        Ok(())
    }

    /// Returns the steps of this job that came before the job's own row.
    fn take_orphan_steps(&mut self, job_id: &str) -> Steps {
        let mut steps = Steps::default();
        for record in self.file_state.orphan_steps.remove(job_id).unwrap_or_default() {
            let step_name = record.id().and_then(|id| id.split_once('.')).map_or("", |(_, step_name)| step_name);
            if steps.add(step_name, &record, &self.time_parser).is_ok() {
                self.file_state.orphan_step_count -= 1;
            }
        }
        steps
    }

    /// Delivers the jobs that are still pending at the end of a file or listing, and reports its orphan steps.
    pub fn finish(&mut self, file: &str, collector: &mut Collector) -> anyhow::Result<()> {
        self.close_current(file, collector)?;
        for PendingAllocation { allocation, line } in std::mem::take(&mut self.cancelled_jobs) {
            if !self.array_ids.contains(allocation.record.id().unwrap_or_default()) {
                self.deliver(&allocation, Location { file, line }, collector)?;
            }
        }
        let file_state = std::mem::take(&mut self.file_state);
        if let Some(example) = file_state.orphan_steps.keys().min() {
            let steps = counted(file_state.orphan_step_count as u64, "step");
            let problem = format!("{steps} without the row of their job before them, such as those of {example}");
            collector.skip(file, None, problem);
        }
        Ok(())
    }

    /// Whether the settings exclude the record's user, its account, or any of its partitions.
    pub fn is_excluded(&self, record: &Record) -> bool {
        let is_listed = |column: Column, excluded_names: &[String]| {
            let Some(names) = record.get(column) else { return false };
            names.split(',').any(|name| excluded_names.iter().any(|excluded| excluded == name))
        };
        is_listed(Column::User, &self.settings.exclude_users)
            || is_listed(Column::Account, &self.settings.exclude_accounts)
            || is_listed(Column::Partition, &self.settings.exclude_partitions)
    }

    /// Delivers the current allocation, unless it is excluded or may be a cancelled array that looks like a plain job.
    fn close_current(&mut self, file: &str, collector: &mut Collector) -> anyhow::Result<()> {
        let Some(pending) = self.current.take() else { return Ok(()) };
        let record = &pending.allocation.record;
        if self.is_excluded(record) {
            self.excluded_count += 1;
            return Ok(());
        }
        if let Ok(id) = record.parse_id() {
            let is_from_controller = record.tool == Tool::Controller;
            let is_in_array = id.allocation.contains('_');
            if is_in_array && (is_from_controller || !self.has_accounting) {
                self.array_ids.insert(id.task.into());
            }
            let is_plain_job = id.allocation == id.task;
            if is_plain_job && facts::is_cancelled_before_start(record) {
                if is_from_controller {
                    if !self.has_accounting {
                        self.cancelled_jobs.push(pending);
                    }
                    return Ok(());
                }
                if self.has_accounting && self.may_be_array(record, id.task) {
                    return Ok(());
                }
            }
        }
        self.deliver(&pending.allocation, Location { file, line: pending.line }, collector)
    }

    /// Whether a plain job from `sacct` may really be an array. That is so if the queue has an array with the job's id,
    /// or if the job was submitted after `squeue` last ran.
    ///
    /// For a few seconds, `sacct` lists an array that was cancelled right after submission as a plain job. A later poll
    /// corrects that.
    fn may_be_array(&self, record: &Record, id: &str) -> bool {
        let submitted = record.get(Column::Submit).and_then(|text| text.parse::<UnixSeconds>().ok());
        self.array_ids.contains(id) || submitted.is_some_and(|submitted| submitted >= self.queue_time)
    }

    /// Converts the allocation, and passes the facts of each of its new or changed jobs to the collector.
    fn deliver(
        &mut self,
        allocation: &Allocation,
        location: Location,
        collector: &mut Collector,
    ) -> anyhow::Result<()> {
        let record = &allocation.record;
        let record_id = record.id().unwrap_or_default();
        let Conversion { task, job_ids, mut facts } = match self.convert(allocation) {
            Ok(Some(conversion)) => conversion,
            Ok(None) => return Ok(()),
            Err(problem) => {
                let problem = if location.line.is_some() { problem } else { format!("job {record_id}: {problem}") };
                collector.skip(location.file, location.line, problem);
                return Ok(());
            }
        };
        if facts.key.submitted == 0 {
            // The rows of one id that have no date get the keys -1, -2 and so on.
            let count = self.file_state.undated_row_counts.entry((record.table_number, record_id.into())).or_default();
            *count += 1;
            facts.key.submitted = -*count;
        }
        let sibling_mark = self.check_for_duplicate(allocation, &facts);
        self.last_event = self.last_event.max(facts.last_event);
        self.warnings.has_unknown_outcome |= facts.phase == Phase::Lost && !record.has_column(Column::State);
        self.warnings.runs_without_usage += u64::from(facts.lacks_usage);
        collector.record_count += 1;
        collector.note_scheduler(&facts.key.scheduler, facts.watermark);

        let content_hash = self.change_tracker.as_ref().map_or(0, |tracker| tracker.content_hash(allocation));
        for job_id in job_ids {
            let has_changed = match &mut self.change_tracker {
                Some(tracker) => tracker.update(record, &job_id, content_hash, self.serial),
                None => true,
            };
            if has_changed && facts::has_overlong_host_list(record) {
                self.warn_of_overlong_host_list(record_id);
            }
            if has_changed || !allocation.shares.is_empty() {
                collector.add(facts.for_job(task, job_id, sibling_mark), TYPICAL_FACT_BYTES)?;
            }
        }
        Ok(())
    }

    /// Converts an allocation to facts. Returns `Ok(None)` for a job in a transient state.
    fn convert<'r>(&self, allocation: &'r Allocation) -> Result<Option<Conversion<'r>>, String> {
        let context = Context {
            settings: self.settings,
            time_parser: &self.time_parser,
            accounting_behavior: self.accounting_behavior,
            default_cluster: &self.cluster,
            serial: self.serial,
        };
        let id = allocation.record.parse_id()?;
        let facts = facts::convert(allocation, id, &context)?;
        let job_ids = id.expand()?;
        Ok(facts.map(|facts| Conversion { task: id.task, job_ids, facts }))
    }

    /// Counts a row that has an earlier row's id. Returns the row's sibling mark if the row is another job.
    fn check_for_duplicate(&mut self, allocation: &Allocation, facts: &RecordFacts) -> Option<u64> {
        // A live scheduler never lists two jobs with one id.
        if !self.is_import() {
            return None;
        }
        match self.file_state.duplicates.check(allocation, facts, &self.time_parser)? {
            Duplicate::Copy => {
                self.warnings.copies += 1;
                None
            }
            Duplicate::Sibling { mark } => {
                self.warnings.siblings += 1;
                Some(mark)
            }
        }
    }

    fn warn_of_overlong_host_list(&mut self, job_id: &str) {
        if self.is_import() {
            self.warnings.add_overlong_host_list(job_id);
        } else {
            tracing::warn!("{}", facts::overlong_host_list_warning(&format!("job {job_id}")));
        }
    }
}

/// An allocation's facts, with the jobs that they apply to.
struct Conversion<'a> {
    task: &'a str,
    /// One id, or several for a range of array tasks.
    job_ids: Vec<String>,
    facts: RecordFacts,
}

/// Whether `row` is step 0 of `job`, although it has the job's own id.
///
/// A spreadsheet saves the step `1001.0` as the number 1001. The row still lacks the values that only a job has.
fn is_step_zero_saved_as_job(row: &Record, job: &Record) -> bool {
    const JOB_ONLY_COLUMNS: [Column; 6] =
        [Column::User, Column::Uid, Column::Partition, Column::Limit, Column::LimitMinutes, Column::ReqMem];
    let is_only_in_job = |column| row.get_raw(column) == Some("") && job.get(column).is_some();
    row.id() == job.id() && row.placeholder_count == 0 && JOB_ONLY_COLUMNS.into_iter().any(is_only_in_job)
}
