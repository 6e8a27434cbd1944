//! Sends the outbox to the gateway, one request at a time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gridscope_runtime::backoff::Backoff;
use gridscope_runtime::clock;
use gridscope_schema::wire::{Acknowledgement, AgentInfo, EncodedRecord, Record, RefusedRecord};
use gridscope_schema::{UnixSeconds, wire};
use gridscope_transport::Refusal;
use gridscope_transport::client::{RequestFailure, StatusCode};
use tokio::task::block_in_place;

use super::agent::Agent;
use super::spool::Payload;

/// The longest time between two requests, even while the reader is stuck.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// How long an idle sender waits for records before it checks again whether a report is due.
const IDLE_WAIT: Duration = Duration::from_millis(200);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
/// The longest `Retry-After` that is honoured.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How long requests must fail to count as an outage, after which the gateway's view of the queue is out of date.
const MIN_OUTAGE: Duration = Duration::from_secs(10);
/// After an outage, how long the sender waits for the reader to report the full queue.
const FULL_QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a [`RecordLimit`] applies.
const RECORD_LIMIT_LIFETIME: Duration = Duration::from_secs(600);
/// The lowest value of a [`RecordLimit`].
const MIN_RECORD_LIMIT: usize = 100;
/// The number of refused records that are logged for each payload.
const MAX_LOGGED_REFUSALS: usize = 10;
/// The largest difference between the agent's clock and the gateway's at which the clocks still count as agreeing.
const CLOCK_TOLERANCE_SECONDS: i64 = wire::MAX_CLOCK_LEAD_SECONDS / 2;

/// The reason why a payload was not delivered. Its records stay in the spool.
pub struct SendError {
    pub message: String,
    /// Whether retrying cannot help until a person has fixed something.
    pub is_permanent: bool,
    /// The delay that the gateway asked for.
    pub retry_after: Option<Duration>,
}

impl SendError {
    fn temporary(message: String) -> SendError {
        SendError { message, is_permanent: false, retry_after: None }
    }
}

impl From<RequestFailure> for SendError {
    fn from(failure: RequestFailure) -> SendError {
        match failure {
            RequestFailure::Unreachable(message) => SendError::temporary(message),
            RequestFailure::Untrusted(message) => SendError { message, is_permanent: true, retry_after: None },
            RequestFailure::Refused(refusal) => SendError {
                is_permanent: !is_temporary(&refusal),
                message: refusal.message,
                retry_after: refusal.retry_after,
            },
        }
    }
}

fn is_temporary(refusal: &Refusal) -> bool {
    refusal.status.is_server_error()
        || matches!(refusal.status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
        || matches!(refusal.code.as_str(), "cut-off" | "damaged")
}

/// A limit on the records in one request, learnt from a request that was too large.
#[derive(Clone, Copy)]
struct RecordLimit {
    max_records: usize,
    since: Instant,
}

pub struct Sender<'a> {
    agent: &'a Agent,
    /// Whether the gateway has accepted the agent and its privacy settings, and has reported no conflict since.
    is_accepted: bool,
    /// Whether the last request named the agent's schedulers. Also true if the agent has no scheduler.
    has_named_schedulers: bool,
    /// Whether this host's clock is so far ahead of the gateway's that the gateway refuses new samples.
    is_clock_ahead: bool,
    /// The serial number of the last request.
    serial: u64,
    record_limit: Option<RecordLimit>,
    last_delivery: Option<Instant>,
    consecutive_failures: u32,
    failing_since: Option<Instant>,
}

impl<'a> Sender<'a> {
    pub fn new(agent: &'a Agent) -> Self {
        Sender {
            agent,
            is_accepted: false,
            has_named_schedulers: false,
            is_clock_ahead: false,
            serial: 0,
            record_limit: None,
            last_delivery: None,
            consecutive_failures: 0,
            failing_since: None,
        }
    }

    /// Returns how long sending has been failing, or zero if the last attempt succeeded.
    pub fn failing_for(&self) -> Duration {
        self.failing_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Returns how long to wait after `error`: the delay that the gateway asked for, plus a backoff of up to `max`.
    pub fn retry_delay(&self, error: &SendError, max: Duration) -> Duration {
        let requested_delay = error.retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        let backoff = Backoff { first: FIRST_RETRY_DELAY, max };
        requested_delay + backoff.delay_with_jitter(self.consecutive_failures.saturating_sub(1))
    }

    /// Waits a moment for records, and then sends one payload if there is anything to send or a report is due.
    pub async fn send_if_due(&mut self) -> Result<(), SendError> {
        let outbox = &self.agent.outbox;
        block_in_place(|| outbox.spool.wait_for_records(IDLE_WAIT));
        let is_report_due = self.last_delivery.is_none_or(|last| last.elapsed() >= REPORT_INTERVAL);
        if is_report_due || outbox.has_unsent_status() || !outbox.spool.is_empty() {
            self.send(false).await
        } else {
            Ok(())
        }
    }

    /// Sends one payload, and has the gateway respond only once all records are searchable.
    pub async fn send_and_await_searchable(&mut self) -> Result<(), SendError> {
        self.send(true).await
    }

    async fn send(&mut self, await_searchable: bool) -> Result<(), SendError> {
        let result = self.send_next_payload(await_searchable).await;
        match &result {
            Ok(()) => self.record_success(),
            Err(error) => self.record_failure(error),
        }
        self.agent.outbox.is_in_outage.store(self.failing_for() >= MIN_OUTAGE, Relaxed);
        result
    }

    fn record_success(&mut self) {
        if self.failing_since.take().is_some() {
            tracing::info!("the gateway takes records again");
        }
        self.consecutive_failures = 0;
        self.last_delivery = Some(Instant::now());
        self.agent.health.record_delivery();
    }

    fn record_failure(&mut self, error: &SendError) {
        self.consecutive_failures += 1;
        self.failing_since.get_or_insert_with(Instant::now);
        let is_new_error = self.agent.health.record_failure(&error.message);
        if is_new_error {
            tracing::warn!(refused = error.is_permanent, "{}; the records wait in the spool", error.message);
        }
    }

    async fn send_next_payload(&mut self, await_searchable: bool) -> Result<(), SendError> {
        let outbox = &self.agent.outbox;
        let was_in_outage = outbox.is_in_outage.load(Relaxed);
        if was_in_outage || !self.is_accepted {
            self.handshake().await?;
        }
        if was_in_outage {
            self.request_full_queue().await;
        }
        let payload = block_in_place(|| outbox.spool.next_payload(&self.agent.sources.privacy))
            .map_err(|error| SendError::temporary(format!("cannot read the spool: {error}")))?;
        let status_update = outbox.status_update(&payload);
        let status_records = status_update.encode();
        let records: Vec<&EncodedRecord> = payload.records.iter().chain(&status_records).collect();

        let refusals = self.post_in_parts(&payload, &records, await_searchable).await?;
        log_refusals(&refusals, &records, payload.records.len());
        // A refused status record has a position beyond the payload, and is not kept.
        let refused: Vec<&EncodedRecord> =
            refusals.iter().filter_map(|refusal| payload.records.get(refusal.position)).collect();
        block_in_place(|| self.remove_from_spool(&payload, &refused));
        outbox.mark_status_sent(&status_update);
        self.agent.health.sent_records.inc_by((payload.records.len() - refused.len()) as u64);
        Ok(())
    }

    /// Sends a request with only the agent's report. No record leaves the site until the gateway accepts a handshake.
    async fn handshake(&mut self) -> Result<(), SendError> {
        match self.post(&Payload::default(), &[], false).await {
            Ok(_) => {
                self.is_accepted = true;
                block_in_place(|| self.agent.restriction_history.lock().mark_accepted());
                Ok(())
            }
            Err(RequestFailure::Refused(refusal)) if refusal.code == wire::PRIVACY_UNCONFIRMED => {
                block_in_place(|| self.agent.outbox.spool.mark_privacy_settings_refused());
                // The gateway remembers stricter privacy settings, but they may belong to another scheduler. It can
                // tell only once it knows this scheduler's name, so until then the refusal is temporary.
                Err(SendError { is_permanent: self.has_named_schedulers, ..RequestFailure::Refused(refusal).into() })
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// After an outage, has the reader report the whole queue, to be sent ahead of everything that is already spooled.
    async fn request_full_queue(&self) {
        let outbox = &self.agent.outbox;
        outbox.spool.demote_current_to_backlog();
        outbox.is_full_queue_requested.store(true, Relaxed);
        outbox.is_in_outage.store(false, Relaxed);
        let started = Instant::now();
        // The timeout is needed because a reader that is waiting for room in the spool cannot respond.
        while outbox.is_full_queue_requested.load(Relaxed) && started.elapsed() < FULL_QUEUE_TIMEOUT {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Removes an acknowledged payload from the spool, and sets aside, postpones or drops each refused record.
    ///
    /// While this host's clock is ahead of the gateway's, either clock may be right, so refused samples are postponed.
    /// Once the clocks agree, a sample that is still dated in the future was taken while this host's clock was wrong,
    /// and is dropped.
    fn remove_from_spool(&self, payload: &Payload, refused: &[&EncodedRecord]) {
        let spool = &self.agent.outbox.spool;
        let mut set_aside = Vec::new();
        let mut postponed = Vec::new();
        let mut misdated_count = 0;
        for record in refused {
            match latest_sample_time(record) {
                Some(_) if self.is_clock_ahead => postponed.push(*record),
                Some(time) if time > clock::now() + CLOCK_TOLERANCE_SECONDS => misdated_count += 1,
                _ => set_aside.push(*record),
            }
        }
        spool.ledger.count_dropped_samples(misdated_count);
        spool.remove_delivered(payload, &set_aside, &postponed);
    }

    /// Posts `records` in as many requests as needed, and returns the refused records in order.
    ///
    /// A request that is too large for the gateway, or for a proxy on the way, is halved. A single record that is too
    /// large counts as refused.
    async fn post_in_parts(
        &mut self,
        payload: &Payload,
        records: &[&EncodedRecord],
        await_searchable: bool,
    ) -> Result<Vec<RefusedRecord>, SendError> {
        self.record_limit.take_if(|limit| limit.since.elapsed() > RECORD_LIMIT_LIFETIME);
        // The agent's report takes up one record of each request.
        let mut part_size = self.record_limit.map_or(wire::MAX_RECORDS - 1, |limit| limit.max_records);
        let mut start = 0;
        let mut refusals = Vec::new();
        loop {
            let part = &records[start..records.len().min(start + part_size)];
            match self.post(payload, part, await_searchable).await {
                Ok(part_refusals) => {
                    for refusal in part_refusals {
                        refusals.push(RefusedRecord { position: start + refusal.position, ..refusal });
                    }
                    if part.len() == part_size {
                        self.lower_record_limit(part_size);
                    }
                }
                Err(RequestFailure::Refused(refusal))
                    if refusal.status == StatusCode::PAYLOAD_TOO_LARGE && !part.is_empty() =>
                {
                    if part.len() > 1 {
                        part_size = part.len() / 2;
                        continue;
                    }
                    // If even a request without records fails, the record is not at fault.
                    self.post(payload, &[], false).await?;
                    let reason = format!("it is too large: {}", refusal.message);
                    refusals.push(RefusedRecord { position: start, reason });
                    part_size = records.len();
                }
                Err(failure) => return Err(failure.into()),
            }
            start += part.len();
            if start == records.len() {
                return Ok(refusals);
            }
        }
    }

    /// Remembers a request size that worked, for later payloads.
    ///
    /// A size of 1 is ignored: it means that one large record was the cause, and not the number of records.
    fn lower_record_limit(&mut self, part_size: usize) {
        if part_size > 1 && self.record_limit.is_none_or(|limit| part_size < limit.max_records) {
            self.record_limit =
                Some(RecordLimit { max_records: part_size.max(MIN_RECORD_LIMIT), since: Instant::now() });
        }
    }

    /// Posts the agent's report and `records` as one request. Returns the records that the gateway refused.
    async fn post(
        &mut self,
        payload: &Payload,
        records: &[&EncodedRecord],
        await_searchable: bool,
    ) -> Result<Vec<RefusedRecord>, RequestFailure> {
        let response = loop {
            let report = self.next_report(payload, await_searchable);
            let has_acknowledged_requests = report.acknowledged > 0;
            let body = block_in_place(|| {
                let encoded_report = Record::Agent(report).encode();
                wire::pack([&encoded_report].into_iter().chain(records.iter().copied()))
            });
            match self.agent.gateway.post(body, None).await {
                Err(RequestFailure::Refused(refusal))
                    if refusal.code == wire::STORE_REPLACED && has_acknowledged_requests =>
                {
                    self.start_over()?;
                    // These records must not be posted again unchanged: their heartbeats would tell the gateway that it
                    // has the records which its store has lost.
                    if !records.is_empty() {
                        return Err(RequestFailure::Unreachable("the gateway's store has gone back".into()));
                    }
                }
                Err(RequestFailure::Refused(refusal)) if refusal.status == StatusCode::CONFLICT => {
                    self.is_accepted = false;
                    return Err(RequestFailure::Refused(refusal));
                }
                other => break other?,
            }
        };
        let acknowledgement = self.parse_acknowledgement(&response, records.len())?;
        let spool = &self.agent.outbox.spool;
        // The serial must be saved before the spool deletes anything.
        block_in_place(|| spool.ledger.acknowledge(self.serial));
        self.is_clock_ahead = acknowledgement
            .gateway_time
            .is_some_and(|gateway_time| gateway_time < clock::now() - CLOCK_TOLERANCE_SECONDS);
        if !self.is_clock_ahead {
            block_in_place(|| spool.requeue_postponed());
        }
        self.agent.health.record_origin(acknowledgement.origin);
        Ok(acknowledgement.refused)
    }

    /// Builds the agent's report for the next request, with a new serial number.
    fn next_report(&mut self, payload: &Payload, await_searchable: bool) -> AgentInfo {
        // Using the time keeps the serial above any that an earlier process sent and never had acknowledged.
        let now_millis = jiff::Timestamp::now().as_millisecond() as u64;
        let acknowledged_serial = self.agent.outbox.spool.ledger.acknowledged_serial();
        self.serial = now_millis.max(self.serial + 1).max(acknowledged_serial + 1);
        let report = AgentInfo { serial: self.serial, await_searchable, ..self.agent.report(payload) };
        self.has_named_schedulers = report.is_node_only() || report.schedulers.iter().any(|name| !name.is_empty());
        report
    }

    /// Starts a new checkpoint epoch, because the gateway has lost records that it had acknowledged.
    fn start_over(&mut self) -> Result<(), RequestFailure> {
        tracing::warn!(
            "the gateway's store has been restored or replaced, or has forgotten this agent; sending all that the sources still have"
        );
        let ledger = &self.agent.outbox.spool.ledger;
        ledger
            .start_over()
            .map_err(|error| RequestFailure::Unreachable(format!("cannot write to the spool: {error}")))?;
        self.is_accepted = false;
        Ok(())
    }

    /// Parses a response, and checks that it acknowledges the last request, which had `record_count` records.
    fn parse_acknowledgement(&self, response: &[u8], record_count: usize) -> Result<Acknowledgement, RequestFailure> {
        let is_valid = |acknowledgement: &Acknowledgement| {
            acknowledgement.serial == self.serial
                && acknowledgement.refused.is_sorted_by(|first, second| first.position < second.position)
                && acknowledgement.refused.iter().all(|refusal| refusal.position < record_count)
        };
        serde_json::from_slice(response).ok().filter(is_valid).ok_or_else(|| {
            RequestFailure::Unreachable(format!(
                "{} answers, but not as a gridscope gateway does",
                self.agent.gateway.url
            ))
        })
    }
}

/// Logs the first few refusals. The first `spooled_count` of `records` are from the spool, and the rest are status.
fn log_refusals(refusals: &[RefusedRecord], records: &[&EncodedRecord], spooled_count: usize) {
    for RefusedRecord { position, reason } in refusals.iter().take(MAX_LOGGED_REFUSALS) {
        let job = match records[*position].decode() {
            Ok(Record::Job(job)) => job.submissions.entries().first().map(|(key, _)| key.scheduler_id.clone()),
            _ => None,
        };
        let consequence = if *position < spooled_count { "setting it aside" } else { "a later one replaces it" };
        tracing::warn!(job, reason, "the gateway refused a record; {consequence}");
    }
}

/// Returns the latest time in a node sample, a node list or a capacity. Returns `None` for any other record.
fn latest_sample_time(record: &EncodedRecord) -> Option<UnixSeconds> {
    match record.decode().ok()? {
        Record::Sample(sample) => sample.chunk.times().chain([sample.at]).max(),
        Record::NodeList(list) => Some(list.at),
        Record::Capacity(capacity) => Some(capacity.at),
        _ => None,
    }
}
