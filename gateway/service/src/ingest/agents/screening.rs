//! Unpacks an agent's request, and refuses each record that the store should not have.

use gridscope_schema::batch::Batch;
use gridscope_schema::document::encode;
use gridscope_schema::facts::JobFacts;
use gridscope_schema::merge::value;
use gridscope_schema::series::{HostSamples, MAX_SERIES};
use gridscope_schema::wire::{AgentInfo, Record, RefusedRecord, SegmentError};
use gridscope_schema::{UnixSeconds, derive, wire};

use super::refusal::{Refusal, RefusalKind};

/// Scheduler jobs, runs and holds, which take far more memory than their encoding.
const MAX_PARTS: usize = 100_000;
/// This many readings count as one of those.
const READINGS_A_PART: usize = 25;
/// What one job's rows may take in memory, and about what each takes besides its description.
const MAX_ROW_BYTES: usize = 64 << 20;
const ROW_BYTES: usize = 1024;
const FEW_ROWS: usize = 8;
const SAMPLE_NAME_BYTES: usize = 255;
const LONGEST_SAMPLE_SECONDS: i64 = 8 * 86_400;
const MAX_HEARTBEATS: usize = 100;
const NAME_BYTES: usize = 2048;
const MAX_PROBLEMS: usize = 20;
const PROBLEM_CHARACTERS: usize = 1000;
const LONGEST_PERIOD_SECONDS: u32 = 86_400;

pub struct Screened {
    pub report: AgentInfo,
    pub batch: Batch,
    pub refused: Vec<RefusedRecord>,
}

fn parcel_refusal(error: SegmentError) -> Refusal {
    let (status, code, advice) = match error {
        SegmentError::Newer(_) => (RefusalKind::Invalid, "version", "; upgrade the gateway first"),
        SegmentError::TooLarge | SegmentError::TooLong => (RefusalKind::TooLarge, "too-large", ""),
        SegmentError::Damaged(_) => (RefusalKind::Invalid, "damaged", ""),
    };
    Refusal::new(status, code, format!("the gateway cannot take the batch: {error}{advice}"))
}

pub fn screen(parcel: &[u8], now: UnixSeconds) -> Result<Screened, Refusal> {
    let mut records = wire::unpack(parcel).map_err(parcel_refusal)?.into_iter().map(|record| record.decode());
    let report = match records.next() {
        Some(Ok(Record::Agent(report))) => check_report(report),
        _ => None,
    };
    let report = report
        .ok_or_else(|| parcel_refusal(SegmentError::Damaged("it does not begin with an agent's report".into())))?;
    let (mut screened, mut parts) = (Screened { report, batch: Batch::default(), refused: Vec::new() }, 0);
    for (position, record) in records.enumerate() {
        match record.and_then(|record| admit(record, &mut screened.batch, now)) {
            Ok(added) => parts += added,
            Err(reason) => {
                screened.refused.push(RefusedRecord { position, reason: reason.chars().take(300).collect() })
            }
        }
        if parts > MAX_PARTS {
            let message =
                format!("the batch has more than {MAX_PARTS} scheduler jobs, runs and holds, or as much in readings");
            return Err(Refusal::new(RefusalKind::TooLarge, "too-large", message));
        }
    }
    Ok(screened)
}

fn check_report(mut report: AgentInfo) -> Option<AgentInfo> {
    shorten(&mut report.problems);
    let is_id = (1..=64).contains(&report.id.len()) && report.id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let names = [&report.host, &report.source, &report.version].into_iter().chain(&report.pseudonyms);
    check_names(names).ok().filter(|()| is_id).map(|()| report)
}

fn shorten(problems: &mut Vec<String>) {
    problems.truncate(MAX_PROBLEMS);
    problems.iter_mut().for_each(|problem| *problem = problem.chars().take(PROBLEM_CHARACTERS).collect());
}

fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    let fits = names.into_iter().all(|name| name.len() <= NAME_BYTES);
    fits.then_some(()).ok_or_else(|| format!("it has a name of more than {NAME_BYTES} bytes"))
}

/// Returns how many parts the job has.
fn check_job(JobFacts { key, submissions }: &JobFacts) -> Result<usize, String> {
    if key.owner.is_empty() || submissions.entries().is_empty() {
        return Err("the job has no owner, or no scheduler job".into());
    }
    check_names([&key.owner, &key.task, &key.job])?;
    let (mut parts, mut row_bytes) = (0, 0);
    for (key, submission) in submissions.entries() {
        let described = value(&submission.description).into_iter().flat_map(|it| [&it.task, &it.job, &it.user]);
        check_names([&key.scheduler, &key.scheduler_id].into_iter().chain(described))?;
        parts += 1 + submission.runs.entries().len() + submission.holds.entries().len();
        // Each row repeats the description. A few rows cannot make much of one record.
        let rows = derive::max_rows(submission);
        row_bytes += rows * if rows > FEW_ROWS { ROW_BYTES + encode(0, &submission.description).len() } else { 0 };
    }
    if row_bytes > MAX_ROW_BYTES {
        return Err(format!("the job's attempts would take more than {} MiB", MAX_ROW_BYTES >> 20));
    }
    Ok(parts)
}

/// Returns how many parts the sample has.
fn check_sample(sample: &mut HostSamples, now: UnixSeconds) -> Result<usize, String> {
    shorten(&mut sample.notes);
    let HostSamples { site, host, chunk, hardware, .. } = &*sample;
    let of_tracks = chunk.series.keys().flat_map(|key| [&key.metric, &key.id]);
    if host.is_empty() || site.iter().chain([host]).chain(of_tracks).any(|name| name.len() > SAMPLE_NAME_BYTES) {
        return Err(format!("the sample has no host, or a name of more than {SAMPLE_NAME_BYTES} bytes"));
    }
    let of_hardware =
        hardware.iter().flat_map(|it| it.kind.iter().chain(&it.processor).chain(&it.gpus).chain(it.peaks.keys()));
    check_names(chunk.events.iter().map(|event| &event.text).chain(of_hardware))?;
    if chunk.series.len() > MAX_SERIES {
        return Err(format!("the sample has more than {MAX_SERIES} series"));
    }
    let (first, last) = (chunk.times().min().unwrap_or(now), chunk.times().max().unwrap_or(now));
    if last > now + 3600 || last.saturating_sub(first) > LONGEST_SAMPLE_SECONDS {
        return Err("the sample is dated in the future, or covers more than 8 days".into());
    }
    Ok(1 + chunk.times().count() / READINGS_A_PART)
}

/// Returns how many parts the record has.
fn admit(record: Record, batch: &mut Batch, now: UnixSeconds) -> Result<usize, String> {
    match record {
        Record::Agent(_) => return Err("a batch has only one agent's report".into()),
        Record::Job(mut job) => {
            // Footprints are the gateway's own.
            job.submissions.values_mut().flat_map(|it| it.runs.values_mut()).for_each(|run| run.footprint = None);
            return check_job(&job).inspect(|_| batch.jobs.push(job));
        }
        Record::Sample(mut sample) => return check_sample(&mut sample, now).inspect(|_| batch.samples.push(sample)),
        Record::NodeList(list) if list.at > now + 3600 => return Err("the list of nodes is dated in the future".into()),
        Record::NodeList(list) => {
            let parts = 1 + list.nodes.len() / 4;
            batch.node_lists.push(list);
            return Ok(parts);
        }
        // It would stand as the site's latest until that day.
        Record::Capacity(reading) if reading.at > now + 3600 => return Err("the reading is dated in the future".into()),
        Record::Capacity(reading) => batch.capacity.push(reading),
        _ if batch.heartbeats.len() + batch.queue_analyses.len() + batch.queue_snapshots.len()
            >= 3 * MAX_HEARTBEATS =>
        {
            return Err(format!("a batch reports on at most {MAX_HEARTBEATS} schedulers"));
        }
        Record::Heartbeat(mut heartbeat) => {
            check_names([&heartbeat.scheduler])?;
            shorten(&mut heartbeat.problems);
            // A scheduler's clock never goes back, so one that ran ahead would keep a silent agent's jobs fresh.
            heartbeat.as_of = heartbeat.as_of.map(|as_of| as_of.min(now));
            heartbeat.period_seconds = Some(heartbeat.period_seconds.unwrap_or(0).min(LONGEST_PERIOD_SECONDS));
            batch.heartbeats.push(heartbeat);
        }
        Record::QueueAnalysis(analysis) => batch.queue_analyses.push(analysis),
        Record::QueueSnapshot(census) => batch.queue_snapshots.push(census),
    }
    Ok(1)
}
