//! Takes ads from any source to the collector, and keeps the idle ones for matching.

use std::collections::BTreeSet;
use std::io::Read;

use classad::{Ad, Next, Reader};
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::JobFacts;

use super::attributes::Attributes;
use super::exclusions::Exclusions;
use super::facts::Source;
use super::matching::IdleJobs;
use super::slots::{Pool, PoolBuilder, is_slot};
use super::{exclusions, facts, integrity};
use crate::sources::collector::{Collector, Sink};
use crate::sources::commands;
use crate::sources::commands::CommandError;
use crate::sources::settings::HtcondorSettings;

/// What an ad's facts weigh, unless the site forwards extra attributes.
const TYPICAL_FACT_BYTES: usize = 2048;

pub struct Intake<'a> {
    pub collector: Collector<'a>,
    pub settings: &'a HtcondorSettings,
    /// `None` where there are no slots to match against.
    pub(super) idle: Option<IdleJobs>,
    /// While it is `Some`, the ids of the jobs read and of their clusters.
    pub(super) listed: Option<BTreeSet<(u64, Option<u64>)>>,
    /// The schedd names of the jobs read from the queue itself. A history file may have others'.
    pub(super) queue_schedulers: BTreeSet<String>,
    pub(super) exclusions: Exclusions,
    /// Slot ads met among the job ads.
    slots: PoolBuilder,
    last_related: Option<JobFacts>,
    last_scheduler: String,
}

/// How the reading of a stream of ads went.
#[derive(Default)]
pub struct Outcome {
    /// Ads of any kind that were well-formed.
    pub ads: u64,
    /// What stopped the reading before the end.
    pub error: Option<std::io::Error>,
}

impl<'a> Intake<'a> {
    pub fn new(sink: &'a mut dyn Sink, settings: &'a HtcondorSettings) -> Self {
        Intake {
            collector: Collector::new(sink),
            settings,
            idle: None,
            listed: None,
            queue_schedulers: BTreeSet::new(),
            exclusions: Exclusions::default(),
            slots: PoolBuilder::new(None),
            last_related: None,
            last_scheduler: String::new(),
        }
    }

    /// Reads every ad of a history file, an epoch file or a tool's listing. Only the sink can make this fail.
    pub fn read_all(&mut self, file: &str, reader: &mut Reader<impl Read>, assumed: Source) -> anyhow::Result<Outcome> {
        let mut ad = Ad::default();
        let mut outcome = Outcome::default();
        let mut cuts = integrity::CutDetector::default();
        loop {
            match reader.read(&mut ad) {
                Ok(Next::Ad) => outcome.ads += 1,
                Ok(Next::Damaged(damage)) => {
                    self.collector.skip(file, Some(damage.line), damage.problem);
                    continue;
                }
                Ok(Next::End) => return Ok(outcome),
                Err(error) => return Ok(Outcome { error: Some(error), ..outcome }),
            }
            let mut line = reader.ad_line();
            if let Some(start) = integrity::splice(&ad) {
                self.collector.skip(file, Some(line), "the ad breaks off, and the next one follows without a banner");
                (ad, line) = (integrity::tail(&ad, start), line + start as u64);
            }
            if is_slot(&ad) {
                self.slots.add(&ad, self.settings);
                self.collector.records += 1;
            } else if let Some(source) = source_of(&ad, reader.banner(), assumed) {
                if cuts.is_cut(&ad, reader.banner(), reader.was_terminated()) {
                    self.collector.skip(file, Some(line), "the ad breaks off before its last attributes");
                } else {
                    self.job(&ad, source, file, line)?;
                }
            }
        }
    }

    /// Reads the ads that one of HTCondor's tools prints. The outer error is the sink's.
    pub(super) fn read_command(
        &mut self,
        program: &'static str,
        arguments: &[&str],
        assumed: Source,
    ) -> anyhow::Result<Result<Outcome, CommandError>> {
        let mut delivery = Ok(Outcome::default());
        let result = commands::run(program, arguments, self.settings.command_timeout(), |output| {
            delivery = self.read_all(program, &mut Reader::new(output), assumed);
        });
        let outcome = delivery?;
        Ok(result.map(|()| outcome))
    }

    pub fn job(&mut self, ad: &Ad, source: Source, file: &str, line: u64) -> anyhow::Result<()> {
        let reading = match facts::read(ad, source, self.settings) {
            Ok(Some(reading)) => reading,
            Ok(None) => return Ok(()),
            Err(problem) => {
                self.collector.skip(file, Some(line), problem);
                return Ok(());
            }
        };
        self.collector.records += 1;
        self.collector.saw_scheduler(&reading.scheduler, reading.clock);
        let is_from_queue = self.listed.is_some() || matches!(source, Source::QueueLog { .. });
        let is_excluded =
            self.settings.exclude.as_ref().is_some_and(|it| self.exclusions.judge(it, ad, reading.id, is_from_queue));
        if let Some(idle) = &mut self.idle
            && !matches!(source, Source::Epoch { .. })
        {
            idle.update(&reading.scheduler, reading.id, (reading.is_idle && !is_excluded).then_some(ad));
        }
        if is_from_queue && !self.queue_schedulers.contains(&reading.scheduler) {
            self.queue_schedulers.insert(reading.scheduler.clone());
        }
        if let Some(listed) = &mut self.listed {
            listed.extend([(reading.id.0, None), (reading.id.0, Some(reading.id.1))]);
        }
        self.last_scheduler = reading.scheduler;
        if is_excluded {
            return Ok(());
        }
        if let Some(related) = reading.related.filter(|related| Some(related) != self.last_related.as_ref()) {
            self.collector.add(self.last_related.insert(related).clone(), TYPICAL_FACT_BYTES)?;
        }
        let has_extras = !self.settings.extra_attributes.is_empty();
        let weight = if has_extras { ad.written().map(|(_, value)| value.len()).sum() } else { TYPICAL_FACT_BYTES };
        self.collector.add(reading.job, weight)
    }

    /// A cluster has left the queue. If it was a job factory, it will make no more jobs.
    pub(super) fn cluster_left(&mut self, cluster_ad: &mut Ad, source: Source) -> anyhow::Result<()> {
        let named = cluster_ad.insert(b"ScheddName", format!("\"{}\"", self.last_scheduler).as_bytes());
        let numbered = cluster_ad.insert(b"ProcId", b"0");
        let may_leave = |_: &JobFacts| {
            named.and(numbered).is_ok()
                && self.settings.exclude.as_ref().is_none_or(|it| exclusions::verdict(it, cluster_ad) != Some(true))
        };
        match facts::read_closed_factory(cluster_ad, source, self.settings).filter(may_leave) {
            Some(factory) => self.collector.add(factory, TYPICAL_FACT_BYTES),
            None => Ok(()),
        }
    }

    /// Takes the slot ads read so far as the pool, and begins to keep idle jobs to match against it.
    pub fn take_pool(&mut self) -> Option<Pool> {
        let pool = std::mem::replace(&mut self.slots, PoolBuilder::new(None)).finish()?;
        self.collector.batch.capacity.extend(pool.capacity.iter().cloned());
        self.idle.get_or_insert_default().learn(&pool);
        Some(pool)
    }

    /// Judges every idle job, however long that takes.
    pub fn judge(&mut self, pool: &Pool) {
        if let Some(idle) = &mut self.idle {
            while idle.judge(pool) {}
            self.collector.batch.analyses = idle.analyses();
        }
    }
}

/// `None` for an ad that is not a job's state: a daemon's, or the record of a spawn or a transfer in an epoch file.
fn source_of(ad: &Ad, banner: Option<&[u8]>, assumed: Source) -> Option<Source> {
    let kind = banner.and_then(|banner| banner.split(|byte| *byte == b' ').nth(1)).unwrap_or_default();
    let is_typed = kind.len() > 1 && kind.iter().all(u8::is_ascii_uppercase);
    if ad.text("MyType").is_some_and(|name| !name.eq_ignore_ascii_case(b"\"Job\"") && !ad.contains("JobStatus")) {
        return None;
    }
    if !is_typed && !ad.contains("EpochWriteDate") {
        return Some(if banner.is_some() { Source::History } else { assumed });
    }
    let attributes = Attributes::new(ad);
    let kind = if is_typed { Some(String::from_utf8_lossy(kind).into()) } else { attributes.text("EpochAdType") };
    let in_banner = || -> Option<UnixSeconds> {
        let (_, rest) = std::str::from_utf8(banner?).ok()?.rsplit_once("CurrentTime=")?;
        rest.split(' ').next()?.parse().ok()
    };
    kind.is_none_or(|kind| kind == "EPOCH")
        .then(|| Source::Epoch { written: attributes.date("EpochWriteDate").or_else(in_banner) })
}
