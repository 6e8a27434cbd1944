//! Takes the outbox to the gateway, one request at a time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_schema::wire::{Acknowledgement, AgentReport, Encoded, Record, RefusedRecord};
use gridscope_schema::{UnixSeconds, wire};
use gridscope_transport::client::{Failure, StatusCode};
use tokio::task::block_in_place;

use super::Shared;
use crate::forward::spool::Load;

/// The gateway hears from the agent at least this often, also while the reader is held up.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// After this long without the gateway, what it shows of the queue is out of date.
const OUTAGE: Duration = Duration::from_secs(10);
/// How long the reader gets to put the current state ahead of the backlog.
const HEAD_START: Duration = Duration::from_secs(5);
/// How long a request that was too large keeps the next ones small.
const SMALL_REQUESTS_FOR: Duration = Duration::from_secs(600);

const CLOCK_TOLERANCE_SECONDS: i64 = wire::MAX_CLOCK_LEAD_SECONDS / 2;

/// Why a request did not go through. Its records stay in the spool.
pub struct Setback {
    pub message: String,
    /// Only a person can mend it.
    pub is_refusal: bool,
    pub retry_after: Option<Duration>,
}

impl Setback {
    fn passing(message: impl ToString) -> Setback {
        Setback { message: message.to_string(), is_refusal: false, retry_after: None }
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Setback {
        let Failure::Refused(refusal) = failure else {
            return Setback { is_refusal: matches!(failure, Failure::Untrusted(_)), ..Setback::passing(failure) };
        };
        let passes = refusal.status.is_server_error()
            || matches!(refusal.status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
            || matches!(refusal.code.as_str(), "cut-off" | "damaged");
        Setback { message: refusal.message, is_refusal: !passes, retry_after: refusal.retry_after }
    }
}

/// The latest date in a record of the samples lane. `None` for any other record.
fn sample_date(record: &Encoded) -> Option<UnixSeconds> {
    match record.decode().ok()? {
        Record::Sample(sample) => sample.chunk.times().chain([sample.at]).max(),
        Record::NodeList(list) => Some(list.at),
        Record::Capacity(capacity) => Some(capacity.at),
        _ => None,
    }
}

pub struct Sender<'a> {
    shared: &'a Shared,
    /// Whether the gateway has accepted the agent and its privacy settings, and refused no request since.
    is_accepted: bool,
    /// Whether the last request named the agent's schedulers, or the agent has none.
    has_named_schedulers: bool,
    /// Whether the gateway's last answer had a time so early that it refuses this agent's samples.
    is_clock_ahead: bool,
    serial: u64,
    /// How many records a request may have, and since when.
    most_records: Option<(usize, Instant)>,
    last_delivery: Option<Instant>,
    failures: u32,
    failing_since: Option<Instant>,
}

impl<'a> Sender<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Sender {
            shared,
            is_accepted: false,
            has_named_schedulers: false,
            is_clock_ahead: false,
            serial: 0,
            most_records: None,
            last_delivery: None,
            failures: 0,
            failing_since: None,
        }
    }

    pub fn failing_for(&self) -> Duration {
        self.failing_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Sends one request if there is anything to say, and otherwise waits a moment for that.
    pub async fn step(&mut self) -> Result<(), Setback> {
        let outbox = &self.shared.outbox;
        block_in_place(|| outbox.spool.wait(Duration::from_millis(200)));
        let is_due = self.last_delivery.is_none_or(|last| last.elapsed() >= REPORT_INTERVAL);
        if is_due || outbox.has_news() || !outbox.spool.is_empty() { self.send(false).await } else { Ok(()) }
    }

    pub async fn send(&mut self, await_searchable: bool) -> Result<(), Setback> {
        let result = self.try_send(await_searchable).await;
        let (outbox, health) = (&self.shared.outbox, &self.shared.health);
        match &result {
            Ok(()) => {
                if self.failing_since.take().is_some() {
                    tracing::info!("the gateway takes records again");
                }
                (self.failures, self.last_delivery) = (0, Some(Instant::now()));
                health.delivered();
            }
            Err(setback) => {
                self.failures += 1;
                self.failing_since.get_or_insert_with(Instant::now);
                if health.failed(&setback.message) {
                    tracing::warn!(refused = setback.is_refusal, "{}; the records wait in the spool", setback.message);
                }
            }
        }
        outbox.is_cut_off.store(self.failing_for() >= OUTAGE, Relaxed);
        result
    }

    /// Jitter keeps the agents of a gateway that comes back from arriving together.
    pub fn pause_after(&self, setback: &Setback, longest_back_off: Duration) -> Duration {
        let ceiling = (FIRST_BACK_OFF * 2u32.pow(self.failures.min(10))).min(longest_back_off);
        let asked = setback.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        asked + ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    async fn try_send(&mut self, await_searchable: bool) -> Result<(), Setback> {
        let outbox = &self.shared.outbox;
        let is_cut_off = outbox.is_cut_off.load(Relaxed);
        if is_cut_off || !self.is_accepted {
            self.introduce().await?;
        }
        if is_cut_off {
            self.put_current_state_first().await;
        }
        let load = block_in_place(|| outbox.spool.load(&self.shared.source.privacy))
            .map_err(|error| Setback::passing(format!("cannot read the spool: {error}")))?;
        let bulletin = outbox.bulletin(&load);
        let news: Vec<Encoded> = bulletin.records().collect();
        let records: Vec<&Encoded> = load.records.iter().chain(&news).collect();
        let refused = self.request_in_parts(&load, &records, await_searchable).await?;
        for RefusedRecord { position, reason } in refused.iter().take(10) {
            let job = match records[*position].decode() {
                Ok(Record::Job(job)) => job.submissions.entries().first().map(|(key, _)| key.scheduler_id.clone()),
                _ => None,
            };
            let fate = if *position < load.records.len() { "setting it aside" } else { "a later one replaces it" };
            tracing::warn!(job, reason, "the gateway refused a record; {fate}");
        }
        let refused = Vec::from_iter(refused.iter().filter_map(|refusal| load.records.get(refusal.position)));
        block_in_place(|| self.finish(&load, &refused));
        outbox.published(&bulletin);
        self.shared.health.sent_records.inc_by((load.records.len() - refused.len()) as u64);
        Ok(())
    }

    /// Sends a request without records. No record leaves until the gateway has accepted one of these.
    async fn introduce(&mut self) -> Result<(), Setback> {
        match self.request(&Load::default(), &[], false).await {
            Ok(_) => {
                self.is_accepted = true;
                block_in_place(|| self.shared.remembered.lock().accept());
                Ok(())
            }
            Err(Failure::Refused(refusal)) if refusal.code == wire::PRIVACY_UNCONFIRMED => {
                block_in_place(|| self.shared.outbox.spool.note_refused_settings());
                // The scheduler's name may yet show that the stricter settings are another scheduler's.
                Err(Setback { is_refusal: self.has_named_schedulers, ..Failure::Refused(refusal).into() })
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// While the clocks disagree, either may be right, so refused samples wait. Once the clocks agree, a sample that is
    /// still dated in the future is from a time when this host's clock was wrong, and is dropped.
    fn finish(&self, load: &Load, refused: &[&Encoded]) {
        let spool = &self.shared.outbox.spool;
        let mut set_aside = Vec::new();
        let mut postponed = Vec::new();
        let mut misdated = 0;
        for record in refused {
            match sample_date(record) {
                Some(_) if self.is_clock_ahead => postponed.push(*record),
                Some(at) if at > clock::now() + CLOCK_TOLERANCE_SECONDS => misdated += 1,
                _ => set_aside.push(*record),
            }
        }
        spool.ledger.count_dropped_samples(misdated);
        spool.delivered(load, &set_aside, &postponed);
    }

    async fn put_current_state_first(&self) {
        let outbox = &self.shared.outbox;
        outbox.spool.make_all_backlog();
        outbox.wants_current_state.store(true, Relaxed);
        outbox.is_cut_off.store(false, Relaxed);
        let began = Instant::now();
        // A reader that waits for room cannot answer.
        while outbox.wants_current_state.load(Relaxed) && began.elapsed() < HEAD_START {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Halves a request that is too large for the gateway, or for a proxy on the way.
    async fn request_in_parts(
        &mut self,
        load: &Load,
        records: &[&Encoded],
        await_searchable: bool,
    ) -> Result<Vec<RefusedRecord>, Setback> {
        self.most_records.take_if(|(_, since)| since.elapsed() > SMALL_REQUESTS_FOR);
        let mut most = self.most_records.map_or(wire::MAX_RECORDS - 1, |(most, _)| most);
        let (mut done, mut refused) = (0, Vec::new());
        loop {
            let part = &records[done..records.len().min(done + most)];
            match self.request(load, part, await_searchable).await {
                Ok(of_part) => {
                    refused.extend(of_part.into_iter().map(|it| RefusedRecord { position: done + it.position, ..it }));
                    // Not when one large record was the cause, which the smallest part would be.
                    if part.len() == most && most > 1 && self.most_records.is_none_or(|(known, _)| most < known) {
                        self.most_records = Some((most.max(100), Instant::now()));
                    }
                }
                Err(Failure::Refused(refusal))
                    if refusal.status == StatusCode::PAYLOAD_TOO_LARGE && !part.is_empty() =>
                {
                    if part.len() > 1 {
                        most = part.len() / 2;
                        continue;
                    }
                    // If even a request without records is too large, the record is not at fault.
                    self.request(load, &[], false).await?;
                    refused.push(RefusedRecord {
                        position: done,
                        reason: format!("it is too large: {}", refusal.message),
                    });
                    most = records.len();
                }
                Err(failure) => return Err(failure.into()),
            }
            done += part.len();
            if done == records.len() {
                return Ok(refused);
            }
        }
    }

    async fn request(
        &mut self,
        load: &Load,
        records: &[&Encoded],
        await_searchable: bool,
    ) -> Result<Vec<RefusedRecord>, Failure> {
        let ledger = &self.shared.outbox.spool.ledger;
        let answer = loop {
            // The clock keeps it above the serials that an earlier process sent but never had acknowledged.
            let clock = jiff::Timestamp::now().as_millisecond() as u64;
            self.serial = clock.max(self.serial + 1).max(ledger.acknowledged() + 1);
            let report = AgentReport { serial: self.serial, await_searchable, ..self.shared.report(load) };
            let has_promise = report.acknowledged > 0;
            self.has_named_schedulers = report.is_node_only() || report.schedulers.iter().any(|name| !name.is_empty());
            let parcel = block_in_place(|| {
                wire::pack([&Record::Agent(report).encode()].into_iter().chain(records.iter().copied()))
            });
            match self.shared.link.post(parcel, None).await {
                Err(Failure::Refused(refusal)) if refusal.code == wire::STORE_REPLACED && has_promise => {
                    tracing::warn!(
                        "the gateway's store has been restored or replaced, or has forgotten this agent; sending all that the sources still have"
                    );
                    ledger
                        .start_over()
                        .map_err(|error| Failure::Unreachable(format!("cannot write to the spool: {error}")))?;
                    self.is_accepted = false;
                    // The load's heartbeats vouch for what is lost.
                    if !records.is_empty() {
                        return Err(Failure::Unreachable("the gateway's store has gone back".into()));
                    }
                }
                Err(Failure::Refused(refusal)) if refusal.status == StatusCode::CONFLICT => {
                    self.is_accepted = false;
                    return Err(Failure::Refused(refusal));
                }
                other => break other?,
            }
        };
        let is_answer = |it: &Acknowledgement| {
            it.serial == self.serial
                && it.refused.is_sorted_by(|a, b| a.position < b.position)
                && it.refused.iter().all(|refused| refused.position < records.len())
        };
        let acknowledgement = serde_json::from_slice(&answer).ok().filter(is_answer).ok_or_else(|| {
            Failure::Unreachable(format!("{} answers, but not as a gridscope gateway does", self.shared.link.url))
        })?;
        // Saved before the spool forgets anything.
        block_in_place(|| ledger.acknowledge(self.serial));
        self.is_clock_ahead = acknowledgement.clock.is_some_and(|clock| clock < clock::now() - CLOCK_TOLERANCE_SECONDS);
        if !self.is_clock_ahead {
            block_in_place(|| self.shared.outbox.spool.offer_postponed());
        }
        self.shared.health.accepted_as(acknowledgement.origin);
        Ok(acknowledgement.refused)
    }
}
