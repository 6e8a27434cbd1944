//! Counters and the latest error of the agent's requests to the gateway.

use gridscope_runtime::clock;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

#[derive(Default)]
pub struct Health {
    pub sent_records: Counter,
    pub relayed_requests: Counter,
    pub failed_requests: Counter,
    /// The Unix time of the last successful delivery, or 0 before the first.
    pub last_delivery: Gauge,
    /// Why the last request failed. `None` if it succeeded.
    last_error: Mutex<Option<String>>,
    /// The origin as which the gateway last accepted this agent.
    origin: Mutex<Option<String>>,
}

impl Health {
    pub fn record_delivery(&self) {
        self.last_delivery.set(clock::now());
        *self.last_error.lock() = None;
    }

    /// Records a failed request. Returns false if the previous request failed with the same error.
    pub fn record_failure(&self, error: &str) -> bool {
        self.failed_requests.inc();
        let previous_error = self.last_error.lock().replace(error.into());
        previous_error.as_deref() != Some(error)
    }

    /// Records the origin that the gateway has assigned to this agent, and logs it if it is new.
    pub fn record_origin(&self, origin: String) {
        let previous_origin = self.origin.lock().replace(origin.clone());
        if previous_origin.as_ref() != Some(&origin) {
            tracing::info!(origin, "the gateway accepts this agent");
        }
    }

    /// Returns why records are not reaching the gateway, or `None` if they are.
    pub fn delivery_problem(&self) -> Option<String> {
        if let Some(error) = &*self.last_error.lock() {
            return Some(error.clone());
        }
        (self.last_delivery.get() == 0).then(|| "the gateway has not answered yet".into())
    }
}
