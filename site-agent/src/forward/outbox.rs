//! Between the reader and the sender: the spool, and the news that is true only once the spool has been delivered.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gridscope_schema::batch::{Batch, Heartbeat, IdIndex, IdRange, QueueAnalysis, QueueSnapshot};
use gridscope_schema::facts::{JobFacts, Phase, SubmissionKey};
use gridscope_schema::merge::value;
use gridscope_schema::wire::{Encoded, Record};
use parking_lot::Mutex;

use crate::forward::privacy::Privacy;
use crate::forward::spool::{Lane, Load, Spool};
use crate::sources::collector::{Sink, Skipped};

/// This many ended jobs at once are old history, and no news.
const BACKLOG_JOBS: usize = 500;
const MAX_HEARTBEATS: usize = 64;

/// It is kept in memory alone, as an agent that starts again makes it anew. Each piece has the spool's mark of the
/// time at which it was made.
#[derive(Default)]
struct News {
    /// The oldest first.
    heartbeats: VecDeque<(u64, Vec<Heartbeat>)>,
    census: Option<PendingCensus>,
    analyses: Vec<QueueAnalysis>,
    /// Rises with each change.
    edition: u64,
    sent_edition: u64,
    /// The spool's round in which it was read.
    round: u64,
}

struct PendingCensus {
    mark: u64,
    edition: u64,
    by_scheduler: Vec<QueueSnapshot>,
    listed: IdIndex<()>,
    added: HashSet<String>,
}

impl PendingCensus {
    /// A job that a factory makes later can have its cluster's date, and may reach the gateway before the census.
    fn spare(&mut self, jobs: &[JobFacts]) {
        let at = self.by_scheduler[0].at;
        let unfinished = jobs.iter().filter(|job| !has_ended(job)).flat_map(|job| job.submissions.entries());
        for (SubmissionKey { scheduler_id, .. }, _) in unfinished.filter(|(key, _)| key.submitted < at) {
            if self.listed.get(scheduler_id).next().is_none() && self.added.insert(scheduler_id.clone()) {
                self.by_scheduler.iter_mut().for_each(|census| census.queued.extend(IdRange::of(scheduler_id)));
            }
        }
    }
}

/// The news that goes with one load.
pub struct Bulletin {
    batch: Batch,
    edition: u64,
}

impl Bulletin {
    pub fn records(&self) -> impl Iterator<Item = Encoded> {
        self.batch.clone().into_records().map(|record| record.encode())
    }
}

pub struct Outbox {
    pub spool: Spool,
    news: Mutex<News>,
    /// The gateway cannot be reached, so nothing is gained by reading often.
    pub is_cut_off: AtomicBool,
    /// The reader is to report every queued job again.
    pub wants_current_state: AtomicBool,
    pub read_records: AtomicU64,
    pub skipped_records: AtomicU64,
}

impl Outbox {
    pub fn new(spool: Spool) -> Outbox {
        Outbox {
            spool,
            news: Mutex::default(),
            is_cut_off: false.into(),
            wants_current_state: false.into(),
            read_records: 0.into(),
            skipped_records: 0.into(),
        }
    }

    fn announce(&self, round: u64, Batch { heartbeats, analyses, censuses, .. }: Batch) {
        if heartbeats.is_empty() && analyses.is_empty() && censuses.is_empty() {
            return;
        }
        let (mark, mut news) = (self.spool.mark(), self.news.lock());
        if news.round != round {
            *news = News { round, edition: news.edition, ..News::default() };
        }
        news.edition += 1;
        if !heartbeats.is_empty() {
            // While the sender is behind, the older ones are the first to come true.
            if news.heartbeats.len() >= MAX_HEARTBEATS || news.heartbeats.back().is_some_and(|(last, _)| *last == mark)
            {
                news.heartbeats.pop_back();
            }
            news.heartbeats.push_back((mark, heartbeats));
        }
        if !analyses.is_empty() {
            news.analyses = analyses;
        }
        if let Some(first) = censuses.first() {
            let listed = first.queued.iter().map(|range| (range.clone(), ())).collect();
            news.census = Some(PendingCensus {
                mark,
                edition: news.edition,
                by_scheduler: censuses,
                listed,
                added: HashSet::new(),
            });
        }
        self.spool.nudge();
    }

    pub fn has_news(&self) -> bool {
        let news = self.news.lock();
        news.edition > news.sent_edition
    }

    /// A heartbeat says that a scheduler is known up to a time, and a census that all which has left its queue is
    /// known. Neither is true while a record from before it is still waiting, or has been lost.
    pub fn bulletin(&self, load: &Load) -> Bulletin {
        let mut news = self.news.lock();
        let (oldest, is_this_round) = (self.spool.oldest_beside(load), news.round == self.spool.ledger.round());
        let is_true = |mark: u64| is_this_round && oldest.is_none_or(|oldest| mark <= oldest);
        while news.heartbeats.get(1).is_some_and(|(mark, _)| is_true(*mark)) {
            news.heartbeats.pop_front();
        }
        let vouched = news.heartbeats.front().filter(|(mark, _)| is_true(*mark));
        let as_of = vouched.and_then(|(_, heartbeats)| heartbeats.first()?.as_of);
        let latest = news.heartbeats.back().into_iter().flat_map(|(_, heartbeats)| heartbeats);
        let censuses = news.census.iter().filter(|census| is_true(census.mark)).flat_map(|census| &census.by_scheduler);
        let batch = Batch {
            heartbeats: latest.map(|heartbeat| Heartbeat { as_of, ..heartbeat.clone() }).collect(),
            analyses: news.analyses.clone(),
            censuses: censuses.cloned().collect(),
            ..Batch::default()
        };
        Bulletin { batch, edition: news.edition }
    }

    pub fn published(&self, Bulletin { batch, edition }: &Bulletin) {
        let mut news = self.news.lock();
        news.sent_edition = *edition;
        news.census.take_if(|census| census.edition <= *edition && !batch.censuses.is_empty());
        if news.analyses == batch.analyses {
            news.analyses.clear();
        }
    }

    /// The names in the latest heartbeats.
    pub fn schedulers(&self) -> Vec<String> {
        let news = self.news.lock();
        let latest = news.heartbeats.back().into_iter().flat_map(|(_, heartbeats)| heartbeats);
        latest.map(|heartbeat| heartbeat.scheduler.clone()).collect()
    }

    /// What keeps the sources from being read.
    pub fn source_problems(&self) -> Vec<String> {
        let news = self.news.lock();
        news.heartbeats.back().and_then(|(_, all)| Some(all.first()?.problems.clone())).unwrap_or_default()
    }
}

/// The reader's end.
pub struct SpoolSink<'a> {
    pub outbox: &'a Outbox,
    pub privacy: &'a Privacy,
    pub round: u64,
}

fn has_ended(job: &JobFacts) -> bool {
    let mut statuses = job.submissions.entries().iter().filter_map(|(_, submission)| value(&submission.status));
    statuses.all(|status| matches!(status.phase, Phase::Completed | Phase::Removed))
}

impl Sink for SpoolSink<'_> {
    fn deliver(&mut self, mut batch: Batch) -> anyhow::Result<()> {
        self.privacy.apply(&mut batch);
        self.outbox.news.lock().census.iter_mut().for_each(|census| census.spare(&batch.jobs));
        let is_backlog = batch.jobs.len() >= BACKLOG_JOBS && batch.jobs.iter().all(has_ended);
        let jobs: Vec<_> = batch.jobs.drain(..).map(|job| Record::Job(job).encode()).collect();
        let samples =
            (batch.capacity.drain(..).map(Record::Capacity)).chain(batch.node_lists.drain(..).map(Record::NodeList));
        let samples: Vec<_> =
            samples.chain(batch.samples.drain(..).map(Record::Sample)).map(|it| it.encode()).collect();
        self.outbox.read_records.fetch_add((jobs.len() + samples.len()) as u64, Relaxed);
        self.outbox.spool.add(if is_backlog { Lane::Backlog } else { Lane::Current }, &jobs)?;
        self.outbox.spool.add(Lane::Samples, &samples)?;
        self.outbox.announce(self.round, batch);
        Ok(())
    }

    fn skipped(&mut self, skipped: Skipped) {
        self.outbox.skipped_records.fetch_add(1, Relaxed);
        tracing::warn!(file = skipped.file, line = skipped.line, problem = skipped.problem, "skipped a record");
    }

    fn has_room_for_backlog(&self) -> bool {
        self.outbox.spool.has_room_for_backlog()
    }
}
