//! Unpacks an agent's request, and refuses each record that is invalid or too large to store.

use gridscope_schema::batch::Batch;
use gridscope_schema::document::encode;
use gridscope_schema::facts::{JobFacts, Submission};
use gridscope_schema::merge::value;
use gridscope_schema::series::{Hardware, HostSamples, MAX_SERIES};
use gridscope_schema::wire::{AgentInfo, MAX_CLOCK_LEAD_SECONDS, Record, RefusedRecord, SegmentError};
use gridscope_schema::{UnixSeconds, derive, wire};

use super::refusal::{Refusal, RefusalKind};

/// The maximum weight of a batch. The weight estimates the batch's memory, which is far more than its encoded size. A
/// scheduler job, a run and a hold each weigh 1.
const MAX_BATCH_WEIGHT: usize = 100_000;
const MAX_SMALL_WEIGHT: usize = 1000;
const MAX_SMALL_BYTES: usize = 256 << 10;
const SAMPLES_PER_WEIGHT: usize = 25;
const NODES_PER_WEIGHT: usize = 4;

/// The limit on the memory for all index rows of one job.
const MAX_JOB_ROW_BYTES: usize = 64 << 20;
/// The approximate memory for one row, without the job's description.
const ROW_OVERHEAD_BYTES: usize = 1024;
/// The maximum number of rows for which a scheduler job's memory is not estimated. So few rows cannot be much larger
/// than the job's record.
const MAX_UNMEASURED_ROWS: usize = 8;

const MAX_NAME_BYTES: usize = 2048;
/// The limit on the name of a site, a host, a metric or a device in a sample.
const MAX_SAMPLE_NAME_BYTES: usize = 255;
/// The limit on all names in an agent's privacy settings and list of schedulers, which are stored in its record.
const MAX_AGENT_NAMES_BYTES: usize = 256 << 10;
const MAX_MESSAGES: usize = 20;
const MAX_MESSAGE_CHARS: usize = 1000;
const MAX_REFUSAL_REASON_CHARS: usize = 300;

const MAX_SCHEDULERS: usize = 100;
/// The maximum number of records about schedulers in a batch: a heartbeat, a queue analysis and a queue snapshot for
/// each scheduler.
const MAX_SCHEDULER_RECORDS: usize = 3 * MAX_SCHEDULERS;
const MAX_HEARTBEAT_PERIOD_SECONDS: u32 = 86_400;
const MAX_SAMPLE_SPAN_SECONDS: i64 = 8 * 86_400;

/// The content of an agent's request.
pub struct AgentRequest {
    pub info: AgentInfo,
    /// The valid records.
    pub batch: Batch,
    pub refused: Vec<RefusedRecord>,
    /// Whether the request takes little memory, as a node's sample or a few seconds of a scheduler's changes do.
    pub is_small: bool,
}

/// Decodes and validates a spool segment. An invalid record is refused by itself, and does not fail the request.
pub fn unpack(segment: &[u8], now: UnixSeconds) -> Result<AgentRequest, Refusal> {
    let records = wire::unpack(segment).map_err(segment_refusal)?;
    let unpacked_bytes: usize = records.iter().map(|record| record.size()).sum();
    let mut records = records.into_iter().map(|record| record.decode());
    let mut info = match records.next() {
        Some(Ok(Record::Agent(info))) if is_valid_agent(&info) => info,
        _ => return Err(segment_refusal(SegmentError::Damaged("it does not begin with an agent's report".into()))),
    };
    truncate_messages(&mut info.problems);

    let mut batch = Batch::default();
    let mut refused = Vec::new();
    let mut batch_weight = 0;
    for (position, record) in records.enumerate() {
        match record.and_then(|record| add_record(&mut batch, record, now)) {
            Ok(weight) => batch_weight += weight,
            Err(reason) => {
                refused.push(RefusedRecord { position, reason: first_chars(&reason, MAX_REFUSAL_REASON_CHARS) });
            }
        }
        if batch_weight > MAX_BATCH_WEIGHT {
            let message = format!(
                "the batch has more than {MAX_BATCH_WEIGHT} scheduler jobs, runs and holds, or as much in readings"
            );
            return Err(Refusal::new(RefusalKind::TooLarge, "too-large", message));
        }
    }
    check_agent_names_size(&info)?;
    let is_small = batch_weight <= MAX_SMALL_WEIGHT && unpacked_bytes <= MAX_SMALL_BYTES;
    Ok(AgentRequest { info, batch, refused, is_small })
}

fn segment_refusal(error: SegmentError) -> Refusal {
    let message = format!("the gateway cannot take the batch: {error}");
    match error {
        SegmentError::Newer(_) => {
            Refusal::new(RefusalKind::Invalid, "version", format!("{message}; upgrade the gateway first"))
        }
        SegmentError::TooLarge | SegmentError::TooLong => Refusal::new(RefusalKind::TooLarge, "too-large", message),
        SegmentError::Damaged(_) => Refusal::new(RefusalKind::Invalid, "damaged", message),
    }
}

fn is_valid_agent(info: &AgentInfo) -> bool {
    let is_valid_id = (1..=64).contains(&info.id.len()) && info.id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let names = [&info.host, &info.source, &info.version].into_iter().chain(&info.pseudonyms);
    is_valid_id && check_name_lengths(names).is_ok()
}

fn check_agent_names_size(info: &AgentInfo) -> Result<(), Refusal> {
    let restrictions = info.privacy.iter().flat_map(|privacy| privacy.restrictions.iter().chain(&privacy.lifted));
    let names = restrictions.chain(&info.schedulers).chain(&info.node_name);
    let total_bytes: usize = names.map(|name| name.len() + 1).sum();
    if total_bytes > MAX_AGENT_NAMES_BYTES {
        let message =
            format!("the agent's exclusions and schedulers take more than {} KiB", MAX_AGENT_NAMES_BYTES >> 10);
        return Err(Refusal::new(RefusalKind::Invalid, "refused", message));
    }
    Ok(())
}

fn first_chars(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).collect()
}

fn truncate_messages(messages: &mut Vec<String>) {
    messages.truncate(MAX_MESSAGES);
    for message in messages {
        *message = first_chars(message, MAX_MESSAGE_CHARS);
    }
}

fn check_name_lengths<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    if names.into_iter().any(|name| name.len() > MAX_NAME_BYTES) {
        return Err(format!("it has a name of more than {MAX_NAME_BYTES} bytes"));
    }
    Ok(())
}

/// Validates a record and adds it to the batch. Returns the record's weight, or the reason for refusing the record.
fn add_record(batch: &mut Batch, record: Record, now: UnixSeconds) -> Result<usize, String> {
    match record {
        Record::Agent(_) => Err("a batch has only one agent's report".into()),
        Record::Job(mut job) => {
            remove_gateway_facts(&mut job);
            let weight = check_job(&job)?;
            batch.jobs.push(job);
            Ok(weight)
        }
        Record::Sample(mut samples) => {
            truncate_messages(&mut samples.notes);
            let weight = check_samples(&samples, now)?;
            batch.samples.push(samples);
            Ok(weight)
        }
        Record::NodeList(list) => {
            if list.at > now + MAX_CLOCK_LEAD_SECONDS {
                return Err("the list of nodes is dated in the future".into());
            }
            let weight = 1 + (list.nodes.len() + list.queue.len()) / NODES_PER_WEIGHT;
            batch.node_lists.push(list);
            Ok(weight)
        }
        Record::Capacity(capacity) => {
            // A sample from the future would count as the site's latest until its date.
            if capacity.at > now + MAX_CLOCK_LEAD_SECONDS {
                return Err("the reading is dated in the future".into());
            }
            batch.capacity.push(capacity);
            Ok(1)
        }
        Record::Heartbeat(mut heartbeat) => {
            check_room_for_scheduler_record(batch)?;
            check_name_lengths([&heartbeat.scheduler])?;
            truncate_messages(&mut heartbeat.problems);
            // A watermark never goes back, so a watermark in the future would keep a silent agent's jobs fresh.
            heartbeat.as_of = heartbeat.as_of.map(|as_of| as_of.min(now));
            heartbeat.period_seconds = Some(heartbeat.period_seconds.unwrap_or(0).min(MAX_HEARTBEAT_PERIOD_SECONDS));
            batch.heartbeats.push(heartbeat);
            Ok(1)
        }
        Record::QueueAnalysis(analysis) => {
            check_room_for_scheduler_record(batch)?;
            batch.queue_analyses.push(analysis);
            Ok(1)
        }
        Record::QueueSnapshot(snapshot) => {
            check_room_for_scheduler_record(batch)?;
            batch.queue_snapshots.push(snapshot);
            Ok(1)
        }
    }
}

fn check_room_for_scheduler_record(batch: &Batch) -> Result<(), String> {
    let record_count = batch.heartbeats.len() + batch.queue_analyses.len() + batch.queue_snapshots.len();
    if record_count >= MAX_SCHEDULER_RECORDS {
        return Err(format!("a batch reports on at most {MAX_SCHEDULERS} schedulers"));
    }
    Ok(())
}

/// Removes any footprints and links that the agent sent, because only the gateway computes them.
fn remove_gateway_facts(job: &mut JobFacts) {
    for submission in job.submissions.values_mut() {
        submission.link = None;
        for run in submission.runs.values_mut() {
            run.footprint = None;
        }
    }
}

/// Validates a job, and returns its weight.
fn check_job(job: &JobFacts) -> Result<usize, String> {
    if job.key.owner.is_empty() || job.submissions.entries().is_empty() {
        return Err("the job has no owner, or no scheduler job".into());
    }
    check_name_lengths([&job.key.owner, &job.key.task, &job.key.job])?;
    let mut weight = 0;
    let mut row_bytes = 0;
    for (key, submission) in job.submissions.entries() {
        check_name_lengths([&key.scheduler, &key.scheduler_id])?;
        if let Some(description) = value(&submission.description) {
            check_name_lengths([&description.task, &description.job, &description.user])?;
        }
        weight += 1 + submission.runs.entries().len() + submission.holds.entries().len();
        row_bytes += estimate_row_bytes(submission);
    }
    if row_bytes > MAX_JOB_ROW_BYTES {
        return Err(format!("the job's attempts would take more than {} MiB", MAX_JOB_ROW_BYTES >> 20));
    }
    Ok(weight)
}

/// Estimates the memory for a scheduler job's rows, each of which repeats the description.
fn estimate_row_bytes(submission: &Submission) -> usize {
    let rows = derive::max_rows(submission);
    if rows <= MAX_UNMEASURED_ROWS {
        return 0;
    }
    let description_bytes = encode(0, &submission.description).len();
    rows * (ROW_OVERHEAD_BYTES + description_bytes)
}

/// Validates one host's samples, and returns their weight.
fn check_samples(samples: &HostSamples, now: UnixSeconds) -> Result<usize, String> {
    let HostSamples { site, host, chunk, hardware, .. } = samples;
    let series_names = chunk.series.keys().flat_map(|key| [&key.metric, &key.id]);
    let mut names = site.iter().chain([host]).chain(series_names);
    if host.is_empty() || names.any(|name| name.len() > MAX_SAMPLE_NAME_BYTES) {
        return Err(format!("the sample has no host, or a name of more than {MAX_SAMPLE_NAME_BYTES} bytes"));
    }
    check_name_lengths(chunk.events.iter().map(|event| &event.text))?;
    if let Some(Hardware { kind, processor, gpus, peaks, .. }) = hardware {
        check_name_lengths(kind.iter().chain(processor).chain(gpus).chain(peaks.keys()))?;
    }
    if chunk.series.len() > MAX_SERIES {
        return Err(format!("the sample has more than {MAX_SERIES} series"));
    }
    let first = chunk.times().min().unwrap_or(now);
    let last = chunk.times().max().unwrap_or(now);
    if last > now + MAX_CLOCK_LEAD_SECONDS || last.saturating_sub(first) > MAX_SAMPLE_SPAN_SECONDS {
        return Err("the sample is dated in the future, or covers more than 8 days".into());
    }
    Ok(1 + chunk.times().count() / SAMPLES_PER_WEIGHT)
}
