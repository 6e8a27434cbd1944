//! Turns the ads from any source into facts for the collector, and keeps the idle jobs for matching.

use std::collections::BTreeSet;
use std::io::Read;

use classad::{Ad, Next, Reader};
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::JobFacts;

use super::attributes::Attributes;
use super::exclusions::Exclusions;
use super::facts::identity::QueueId;
use super::facts::{AdFacts, AdSource};
use super::idle_jobs::IdleJobs;
use super::slots::{Pool, PoolBuilder, is_slot};
use super::{exclusions, facts, integrity};
use crate::sources::collector::{Collector, Sink};
use crate::sources::commands;
use crate::sources::commands::CommandError;
use crate::sources::settings::HtcondorSettings;

/// The usual size of one ad's facts, unless the site forwards extra attributes.
const TYPICAL_FACT_BYTES: usize = 2048;

/// The entry point for every ad that is read.
pub struct Intake<'a> {
    pub collector: Collector<'a>,
    pub settings: &'a HtcondorSettings,
    /// The idle jobs, or `None` if there are no slots to match them against.
    pub(super) idle_jobs: Option<IdleJobs>,
    /// The ids of the jobs that `condor_q` has listed, and of their clusters. It is `Some` only during a poll.
    pub(super) listed_ids: Option<BTreeSet<QueueId>>,
    /// The schedd names in the ads from the queue itself. A history file may also have jobs of other schedds.
    pub(super) queue_schedulers: BTreeSet<String>,
    pub(super) exclusions: Exclusions,
    /// The slot ads that were found among the job ads.
    slots: PoolBuilder,
    /// The related facts that were added last. All the jobs of a factory repeat the same facts about the factory.
    last_related: Option<JobFacts>,
    /// The schedd name in the last job ad.
    last_scheduler: String,
}

/// The result of reading a stream of ads.
#[derive(Default)]
pub struct StreamSummary {
    /// The number of well-formed ads, of any kind.
    pub ads: u64,
    /// The error that ended the stream early.
    pub error: Option<std::io::Error>,
}

impl<'a> Intake<'a> {
    pub fn new(sink: &'a mut dyn Sink, settings: &'a HtcondorSettings) -> Self {
        Intake {
            collector: Collector::new(sink),
            settings,
            idle_jobs: None,
            listed_ids: None,
            queue_schedulers: BTreeSet::new(),
            exclusions: Exclusions::default(),
            slots: PoolBuilder::new(None),
            last_related: None,
            last_scheduler: String::new(),
        }
    }

    /// Reads every ad of a history file, an epoch file or a tool's output. Only the sink can cause an error.
    ///
    /// `default_source` applies to the ads that do not show their source.
    pub fn read_all(
        &mut self,
        file: &str,
        reader: &mut Reader<impl Read>,
        default_source: AdSource,
    ) -> anyhow::Result<StreamSummary> {
        let mut ad = Ad::default();
        let mut summary = StreamSummary::default();
        let mut truncation = integrity::TruncationDetector::default();
        loop {
            match reader.read(&mut ad) {
                Ok(Next::Ad) => summary.ads += 1,
                Ok(Next::Damaged(damage)) => {
                    self.collector.skip(file, Some(damage.line), damage.problem);
                    continue;
                }
                Ok(Next::End) => return Ok(summary),
                Err(error) => return Ok(StreamSummary { error: Some(error), ..summary }),
            }
            let mut line = reader.ad_line();
            if let Some(start) = integrity::find_second_ad(&ad) {
                self.collector.skip(file, Some(line), "the ad breaks off, and the next one follows without a banner");
                ad = integrity::attributes_from(&ad, start);
                line += start as u64;
            }
            if is_slot(&ad) {
                self.slots.add(&ad, self.settings);
                self.collector.record_count += 1;
            } else if let Some(source) = detect_source(&ad, reader.banner(), default_source) {
                if truncation.is_truncated(&ad, reader.banner(), reader.was_terminated()) {
                    self.collector.skip(file, Some(line), "the ad breaks off before its last attributes");
                } else {
                    self.add_job(&ad, source, file, line)?;
                }
            }
        }
    }

    /// Runs one of HTCondor's tools, and reads the ads that it prints. The outer error comes from the sink.
    pub(super) fn read_command(
        &mut self,
        program: &'static str,
        arguments: &[&str],
        default_source: AdSource,
    ) -> anyhow::Result<Result<StreamSummary, CommandError>> {
        // The sink's error is kept aside, because it takes precedence over the failure that it causes in the tool.
        let mut read_result = Ok(StreamSummary::default());
        let command_result = commands::run(program, arguments, self.settings.command_timeout(), |output| {
            read_result = self.read_all(program, &mut Reader::new(output), default_source);
        });
        let summary = read_result?;
        Ok(command_result.map(|()| summary))
    }

    /// Reads one job ad, and adds its facts unless the job is excluded. `file` and `line` are for error messages.
    pub(super) fn add_job(&mut self, ad: &Ad, source: AdSource, file: &str, line: u64) -> anyhow::Result<()> {
        let AdFacts { job, related, scheduler, number, is_idle, latest_timestamp } =
            match facts::read(ad, source, self.settings) {
                Ok(Some(facts)) => facts,
                Ok(None) => return Ok(()),
                Err(problem) => {
                    self.collector.skip(file, Some(line), problem);
                    return Ok(());
                }
            };
        self.collector.record_count += 1;
        self.collector.note_scheduler(&scheduler, latest_timestamp);

        let is_from_queue = self.listed_ids.is_some() || matches!(source, AdSource::QueueLog { .. });
        let is_excluded = match &self.settings.exclude {
            Some(expression) => self.exclusions.check(expression, ad, number, is_from_queue),
            None => false,
        };
        if let Some(idle_jobs) = &mut self.idle_jobs
            && !matches!(source, AdSource::Epoch { .. })
        {
            idle_jobs.update(&scheduler, number, (is_idle && !is_excluded).then_some(ad));
        }
        if is_from_queue && !self.queue_schedulers.contains(&scheduler) {
            self.queue_schedulers.insert(scheduler.clone());
        }
        if let Some(listed_ids) = &mut self.listed_ids {
            listed_ids.extend(number.queue_ids());
        }
        self.last_scheduler = scheduler;
        if is_excluded {
            return Ok(());
        }

        if let Some(related) = related
            && self.last_related.as_ref() != Some(&related)
        {
            self.last_related = Some(related.clone());
            self.collector.add(related, TYPICAL_FACT_BYTES)?;
        }
        self.collector.add(job, self.estimate_fact_bytes(ad))
    }

    fn estimate_fact_bytes(&self, ad: &Ad) -> usize {
        if self.settings.extra_attributes.is_empty() {
            TYPICAL_FACT_BYTES
        } else {
            ad.written().map(|(_, value)| value.len()).sum()
        }
    }

    /// Handles a cluster that has left the queue. If the cluster was a job factory, reports the factory as finished.
    pub(super) fn close_cluster(&mut self, cluster_ad: &mut Ad, source: AdSource) -> anyhow::Result<()> {
        // A cluster ad lacks the schedd's name and a proc id, which a job's identity needs.
        let name_result = cluster_ad.insert(b"ScheddName", format!("\"{}\"", self.last_scheduler).as_bytes());
        let proc_result = cluster_ad.insert(b"ProcId", b"0");
        if name_result.is_err() || proc_result.is_err() {
            return Ok(());
        }
        let Some(factory) = facts::read_closed_factory(cluster_ad, source, self.settings) else { return Ok(()) };
        if let Some(expression) = &self.settings.exclude
            && exclusions::evaluate_exclude(expression, cluster_ad) == Some(true)
        {
            return Ok(());
        }
        self.collector.add(factory, TYPICAL_FACT_BYTES)
    }

    /// Builds a pool from the slot ads read so far and reports its capacity. From then on, idle jobs are kept for
    /// matching.
    ///
    /// Returns `None` if no slot ad has been read.
    pub fn take_pool(&mut self) -> Option<Pool> {
        let pool = std::mem::replace(&mut self.slots, PoolBuilder::new(None)).finish()?;
        self.collector.batch.capacity.extend(pool.capacity.iter().cloned());
        self.idle_jobs.get_or_insert_default().adapt_to(&pool);
        Some(pool)
    }

    /// Matches every idle job against the pool, however long that takes, and adds the verdicts to the batch.
    pub fn match_idle_jobs(&mut self, pool: &Pool) {
        if let Some(idle_jobs) = &mut self.idle_jobs {
            while idle_jobs.match_some(pool) {}
            idle_jobs.report(pool, &mut self.collector.batch);
        }
    }
}

/// Works out an ad's source from its attributes and its banner, the `***` line that follows an ad in a history file.
///
/// Returns `None` for an ad that is not a job's state: a daemon's ad, or a spawn or transfer record in an epoch file.
fn detect_source(ad: &Ad, banner: Option<&[u8]>, default_source: AdSource) -> Option<AdSource> {
    let has_other_type = ad.text("MyType").is_some_and(|name| !name.eq_ignore_ascii_case(b"\"Job\""));
    if has_other_type && !ad.contains("JobStatus") {
        return None;
    }
    let banner_type = banner.and_then(record_type);
    if banner_type.is_none() && !ad.contains("EpochWriteDate") {
        return Some(if banner.is_some() { AdSource::History } else { default_source });
    }
    let attributes = Attributes::new(ad);
    let is_epoch = match banner_type {
        Some(name) => name == b"EPOCH",
        None => attributes.raw_text("EpochAdType").is_none_or(|name| name.bytes() == b"EPOCH"),
    };
    if !is_epoch {
        return None;
    }
    let written = attributes.date("EpochWriteDate").or_else(|| banner.and_then(banner_time));
    Some(AdSource::Epoch { written })
}

/// Returns the record type in an epoch file's banner, such as `EPOCH` in `*** EPOCH ClusterId=1 ProcId=0`.
fn record_type(banner: &[u8]) -> Option<&[u8]> {
    let word = banner.split(|byte| *byte == b' ').nth(1)?;
    (word.len() > 1 && word.iter().all(u8::is_ascii_uppercase)).then_some(word)
}

fn banner_time(banner: &[u8]) -> Option<UnixSeconds> {
    let (_, rest) = std::str::from_utf8(banner).ok()?.rsplit_once("CurrentTime=")?;
    rest.split(' ').next()?.parse().ok()
}
