//! Sends requests to the cluster, with retries and failover between its nodes.
//!
//! Every failure, except a query that is too large, becomes [`StoreError::Unavailable`]. The caller then keeps its
//! records and tries again later.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use elasticsearch::http::Method;
use gridscope_runtime::backoff::Backoff;
use gridscope_store::{Result, StoreError};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::address::Address;
use crate::node::{Node, Response};
use crate::settings::Settings;

/// How often a request is tried on each node, or a bulk item is tried, while the cluster is too busy for it.
pub const MAX_TRIES: u32 = 4;
/// How often a compare-and-swap is tried.
pub const MAX_SWAP_TRIES: u32 = 50;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(75), max: Duration::from_millis(1200) };
const MAX_REASON_CHARS: usize = 500;

pub struct Connection {
    nodes: Vec<Node>,
    /// The number of requests so far, which decides the node that the next request goes to first.
    request_count: AtomicUsize,
    address: Address,
}

impl Connection {
    pub fn new(address: &Address, settings: &Settings) -> Result<Connection> {
        let nodes = address.nodes.iter().map(|url| Node::new(url, settings)).collect::<Result<_>>()?;
        Ok(Connection { nodes, request_count: 0.into(), address: address.clone() })
    }

    /// Sends a request, and retries it while the failure is transient. The response can have any status.
    pub async fn send(&self, method: Method, path: &str, body: Option<&[u8]>) -> Result<Response> {
        let nodes = self.nodes_in_order();
        let has_several_nodes = nodes.len() > 1;
        let mut tries = 0;
        loop {
            let node = nodes[tries % nodes.len()];
            let result = node.send(method, path, body, has_several_nodes).await;
            tries += 1;
            let is_worth_retrying = match &result {
                Ok(response) => is_transient(response.status),
                Err(error) => !error.is_timeout,
            };
            let tries_of_each_node = (tries / nodes.len()) as u32;
            if !is_worth_retrying || tries_of_each_node >= MAX_TRIES {
                let location = if has_several_nodes { format!("at {}, ", node.url) } else { String::new() };
                return result.map_err(|error| self.unavailable(location + &error.cause));
            }
            if tries % nodes.len() == 0 {
                back_off(tries_of_each_node - 1).await;
            }
        }
    }

    /// Returns the nodes in the order in which to try them: round robin, with recently failed nodes last.
    fn nodes_in_order(&self) -> Vec<&Node> {
        let mut nodes = Vec::from_iter(&self.nodes);
        nodes.rotate_left(self.request_count.fetch_add(1, Relaxed) % self.nodes.len());
        nodes.sort_by_cached_key(|node| node.has_failed_recently());
        nodes
    }

    /// Sends a JSON request that must succeed, and parses the response. A `body` of null sends no body.
    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: &Value) -> Result<T> {
        let text = if body.is_null() { None } else { Some(body.to_string()) };
        let response = self.send(method, path, text.as_deref().map(str::as_bytes)).await?;
        self.parse_success(response)
    }

    /// Parses a response's body. Fails if the status is not 2xx.
    pub fn parse_success<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        if !(200..300).contains(&response.status) {
            let hint = match response.status {
                401 => " (check store.user and store.password_file, or store.api_key_file)",
                403 => " (its account needs more rights)",
                _ => "",
            };
            let reason = error_reason(&response.json()["error"]);
            return Err(self.unavailable(format!("it answers {}: {reason}{hint}", response.status)));
        }
        serde_json::from_slice(&response.body)
            .map_err(|error| self.unavailable(format!("the answer is not OpenSearch's or Elasticsearch's: {error}")))
    }

    /// Returns an error that names the cluster and the problem.
    pub fn unavailable(&self, problem: impl std::fmt::Display) -> StoreError {
        StoreError::Unavailable(format!("{}: {problem}", self.address))
    }
}

/// Sleeps before a retry. The first retry is number 0.
pub async fn back_off(retry: u32) {
    tokio::time::sleep(BACKOFF.delay_with_jitter(retry)).await;
}

/// Sleeps before retrying a compare-and-swap. The delay stays short, as a conflict is no sign of overload.
pub async fn back_off_after_conflict(retry: u32) {
    back_off(retry.min(2)).await;
}

/// Whether an HTTP status means that the cluster is busy or restarting.
pub fn is_transient(status: u16) -> bool {
    matches!(status, 429 | 502..=504)
}

/// Returns the innermost cause in one of the cluster's JSON errors.
pub fn error_reason(error: &Value) -> String {
    let causes = [&error["caused_by"], &error["root_cause"][0]];
    if let Some(cause) = causes.into_iter().find(|cause| cause.is_object()) {
        return error_reason(cause);
    }
    let message = error["reason"].as_str().or(error.as_str());
    let reason = match error["type"].as_str() {
        Some(kind) => format!("{kind}: {}", message.unwrap_or_default()),
        None => message.unwrap_or("it gives no reason").into(),
    };
    reason.chars().take(MAX_REASON_CHARS).collect()
}
