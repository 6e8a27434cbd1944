//! Writes in bulk. The cluster answers 200 though items fail, so each item is judged by itself.

use std::collections::BTreeMap;

use elasticsearch::http::Method;
use gridscope_store::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connection::{Connection, TRIES, back_off, is_passing, reason};

const REQUEST_BYTES: usize = 4 << 20;

/// Which write of a document one has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Seen {
    #[serde(rename = "_seq_no")]
    sequence: u64,
    #[serde(rename = "_primary_term")]
    term: u64,
}

/// When a write takes place.
#[derive(Clone, Copy)]
pub enum When {
    Always,
    /// If the document is still the one that was read, or with `None` is still absent.
    Unchanged(Option<Seen>),
    /// Unless the document has a higher version.
    NotOlder(u64),
}

pub enum Target<'a> {
    /// The write fails if it has gone, and does not make an index without a mapping.
    Alias(&'a str),
    Partition(&'a str),
}

/// The lines of one item.
pub struct Write(Vec<u8>);

impl Write {
    pub fn put(target: Target, id: &str, when: When, document: &impl Serialize) -> Write {
        let action = if matches!(when, When::Unchanged(None)) { "create" } else { "index" };
        let mut lines = match target {
            Target::Alias(name) => head(action, json!({ "_index": name, "_id": id, "require_alias": true }), when),
            Target::Partition(name) => head(action, json!({ "_index": name, "_id": id }), when),
        };
        serde_json::to_writer(&mut lines, document).expect("plain data always encodes");
        lines.push(b'\n');
        Write(lines)
    }

    pub fn delete(alias: &str, id: &str, when: When) -> Write {
        Write(head("delete", json!({ "_index": alias, "_id": id }), when))
    }
}

fn head(action: &str, mut place: Value, when: When) -> Vec<u8> {
    match when {
        When::Always | When::Unchanged(None) => {}
        When::Unchanged(Some(Seen { sequence, term })) => {
            (place["if_seq_no"], place["if_primary_term"]) = (sequence.into(), term.into());
        }
        When::NotOlder(version) => (place["version"], place["version_type"]) = (version.into(), "external_gte".into()),
    }
    format!("{{\"{action}\":{place}}}\n").into_bytes()
}

#[derive(Deserialize)]
struct Answer {
    items: Vec<BTreeMap<String, Item>>,
}

#[derive(Deserialize)]
struct Item {
    status: u16,
    error: Option<Value>,
}

impl Connection {
    /// Returns once each write is durable (true) or has found its condition unmet (false). The cluster refusing one
    /// for any other reason fails them all: the mappings are ours, so it is no fault of the record's.
    pub async fn write(&self, writes: &[Write]) -> Result<Vec<bool>> {
        let mut done = vec![false; writes.len()];
        let (mut due, mut most_bytes): (Vec<usize>, _) = ((0..writes.len()).collect(), REQUEST_BYTES);
        let mut tries = 0;
        while !due.is_empty() {
            let (mut rest, mut again, mut complaint) = (&due[..], Vec::new(), String::new());
            while !rest.is_empty() {
                let (mut body, mut count) = (Vec::new(), 0);
                while rest.get(count).is_some_and(|at| count == 0 || body.len() + writes[*at].0.len() <= most_bytes) {
                    body.extend(&writes[rest[count]].0);
                    count += 1;
                }
                let path = "_bulk?timeout=10s&filter_path=items.*.status,items.*.error";
                let reply = self.send(Method::Post, path, Some(&body)).await?;
                if reply.status == 413 && count > 1 {
                    most_bytes = body.len() / 2;
                    continue;
                }
                let items: Vec<Item> =
                    self.accept::<Answer>(reply)?.items.into_iter().flat_map(BTreeMap::into_values).collect();
                if items.len() != count {
                    return Err(self.unavailable(format!("it answers for {} of {count} writes", items.len())));
                }
                for (&at, Item { status, error }) in rest.iter().zip(items) {
                    match (status, error) {
                        (200..300 | 404, None) => done[at] = true,
                        (409, _) => {}
                        (status, error) => {
                            complaint =
                                format!("it refuses a write with {status}: {}", reason(&error.unwrap_or_default()));
                            if !is_passing(status) && status < 500 {
                                return Err(self.unavailable(complaint));
                            }
                            again.push(at);
                        }
                    }
                }
                rest = &rest[count..];
            }
            // A cluster that takes some of the writes each time is slow, and not away.
            tries = if again.len() < due.len() { 1 } else { tries + 1 };
            if tries >= TRIES {
                return Err(self.unavailable(complaint));
            }
            if !again.is_empty() {
                back_off(tries - 1).await;
            }
            due = again;
        }
        Ok(done)
    }
}
