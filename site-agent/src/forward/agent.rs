//! The state that the threads and tasks of a running agent share.

use gridscope_schema::wire::AgentInfo;
use parking_lot::Mutex;

use super::configured_sources::ConfiguredSources;
use super::gateway_client::GatewayClient;
use super::health::Health;
use super::outbox::{Outbox, OutboxSink};
use super::restrictions::RestrictionHistory;
use super::spool::{Payload, SpoolState};

pub struct Agent {
    pub sources: ConfiguredSources,
    pub outbox: Outbox,
    pub gateway: GatewayClient,
    pub health: Health,
    pub restriction_history: Mutex<RestrictionHistory>,
}

impl Agent {
    /// Returns a sink that delivers batches to the outbox. `epoch` is the checkpoint epoch in which they are read.
    pub fn sink(&self, epoch: u64) -> OutboxSink<'_> {
        OutboxSink { outbox: &self.outbox, privacy: &self.sources.privacy, epoch }
    }

    /// Builds the report for the start of the request that carries `payload`.
    pub fn report(&self, payload: &Payload) -> AgentInfo {
        let SpoolState { report: spool, mut problems } = self.outbox.spool.status_without(payload);
        problems.extend(self.outbox.source_problems());
        let ledger = &self.outbox.spool.ledger;
        AgentInfo {
            id: ledger.agent_id(),
            acknowledged: ledger.acknowledged_serial(),
            spool,
            problems,
            privacy: Some(self.restriction_history.lock().report.clone()),
            schedulers: self.outbox.scheduler_names(),
            ..self.sources.base_report()
        }
    }
}
