//! Writes documents with the bulk API. A bulk response has status 200 even if items fail, so each item is checked.

use std::collections::BTreeMap;

use elasticsearch::http::Method;
use gridscope_store::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connection::{Connection, MAX_TRIES, back_off, error_reason, is_transient};

const BULK_PATH: &str = "_bulk?timeout=10s&filter_path=items.*.status,items.*.error";
/// The maximum size of a bulk request. Only a request with a single item can be larger.
const MAX_REQUEST_BYTES: usize = 4 << 20;

/// Identifies one write of a document, for the cluster's optimistic concurrency control.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct SeqNo {
    #[serde(rename = "_seq_no")]
    seq_no: u64,
    #[serde(rename = "_primary_term")]
    primary_term: u64,
}

/// The condition under which a write takes place.
#[derive(Clone, Copy)]
pub enum Condition {
    Always,
    /// The document has not changed since it was read. With `None`, the document is still absent.
    Unchanged(Option<SeqNo>),
    /// The document's external version is at most this version, which the write then gives it.
    VersionAtMost(u64),
}

/// The index to write to.
pub enum Target<'a> {
    /// If the alias is gone, the write fails, and does not create an index without a mapping.
    Alias(&'a str),
    Partition(&'a str),
}

/// One item of a bulk request, as lines of JSON.
pub struct Write {
    lines: Vec<u8>,
}

impl Write {
    pub fn put(target: Target, id: &str, condition: Condition, document: &impl Serialize) -> Write {
        let action = if matches!(condition, Condition::Unchanged(None)) { "create" } else { "index" };
        let metadata = match target {
            Target::Alias(name) => json!({ "_index": name, "_id": id, "require_alias": true }),
            Target::Partition(name) => json!({ "_index": name, "_id": id }),
        };
        let mut lines = action_line(action, metadata, condition);
        serde_json::to_writer(&mut lines, document).expect("plain data always encodes");
        lines.push(b'\n');
        Write { lines }
    }

    pub fn delete(alias: &str, id: &str, condition: Condition) -> Write {
        Write { lines: action_line("delete", json!({ "_index": alias, "_id": id }), condition) }
    }
}

fn action_line(action: &str, mut metadata: Value, condition: Condition) -> Vec<u8> {
    match condition {
        Condition::Always | Condition::Unchanged(None) => {}
        Condition::Unchanged(Some(SeqNo { seq_no, primary_term })) => {
            metadata["if_seq_no"] = seq_no.into();
            metadata["if_primary_term"] = primary_term.into();
        }
        Condition::VersionAtMost(version) => {
            metadata["version"] = version.into();
            metadata["version_type"] = "external_gte".into();
        }
    }
    format!("{{\"{action}\":{metadata}}}\n").into_bytes()
}

#[derive(Deserialize)]
struct BulkResponse {
    /// Each item is an object with one member, which is named after the action.
    items: Vec<BTreeMap<String, ItemResult>>,
}

#[derive(Deserialize)]
struct ItemResult {
    status: u16,
    error: Option<Value>,
}

impl Connection {
    /// Sends writes, and returns for each whether it is durable (true) or its condition was not met (false).
    ///
    /// If the cluster rejects a write for any other reason, the whole call fails. The mappings are gridscope's own, so
    /// a rejection is never the fault of the record.
    pub async fn write(&self, writes: &[Write]) -> Result<Vec<bool>> {
        let mut is_written = vec![false; writes.len()];
        let mut pending: Vec<usize> = (0..writes.len()).collect();
        let mut max_request_bytes = MAX_REQUEST_BYTES;
        let mut tries = 0;
        while !pending.is_empty() {
            let mut unsent = &pending[..];
            let mut to_retry = Vec::new();
            let mut last_problem = String::new();
            while !unsent.is_empty() {
                let results = self.send_first_writes(writes, unsent, &mut max_request_bytes).await?;
                let (sent, rest) = unsent.split_at(results.len());
                for (&position, ItemResult { status, error }) in sent.iter().zip(results) {
                    match (status, error) {
                        // Deleting an absent document gives 404.
                        (200..300 | 404, None) => is_written[position] = true,
                        (409, _) => {}
                        (status, error) => {
                            let reason = error_reason(&error.unwrap_or_default());
                            last_problem = format!("it refuses a write with {status}: {reason}");
                            if !is_transient(status) && status < 500 {
                                return Err(self.unavailable(last_problem));
                            }
                            to_retry.push(position);
                        }
                    }
                }
                unsent = rest;
            }
            // A cluster that accepts some of the writes each time is slow, not down, so the count starts again.
            let has_progressed = to_retry.len() < pending.len();
            tries = if has_progressed { 1 } else { tries + 1 };
            if tries >= MAX_TRIES {
                return Err(self.unavailable(last_problem));
            }
            if !to_retry.is_empty() {
                back_off(tries - 1).await;
            }
            pending = to_retry;
        }
        Ok(is_written)
    }

    /// Sends as many of the writes at `positions` as fit in one request, and returns a result for each that was sent.
    ///
    /// If the cluster finds the request too large, `max_request_bytes` is lowered and fewer writes are sent.
    async fn send_first_writes(
        &self,
        writes: &[Write],
        positions: &[usize],
        max_request_bytes: &mut usize,
    ) -> Result<Vec<ItemResult>> {
        loop {
            let mut body = Vec::new();
            let mut count = 0;
            for &position in positions {
                let lines = &writes[position].lines;
                if count > 0 && body.len() + lines.len() > *max_request_bytes {
                    break;
                }
                body.extend(lines);
                count += 1;
            }
            let response = self.send(Method::Post, BULK_PATH, Some(&body)).await?;
            if response.status == 413 && count > 1 {
                *max_request_bytes = body.len() / 2;
                continue;
            }
            let BulkResponse { items } = self.parse_success(response)?;
            let results: Vec<ItemResult> = items.into_iter().flat_map(BTreeMap::into_values).collect();
            if results.len() != count {
                return Err(self.unavailable(format!("it answers for {} of {count} writes", results.len())));
            }
            return Ok(results);
        }
    }
}
