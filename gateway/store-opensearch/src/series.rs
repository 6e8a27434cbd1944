//! The series' values, and the rows of the nodes and GPUs indexes, which follow them as a job's rows follow it.

use std::ops::Range;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use gridscope_schema::series;
use gridscope_schema::series::Hour;
use gridscope_store::damage::Damage;
use gridscope_store::indexes::Index;
use gridscope_store::{Change, Result, blocking, damage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bulk::{Seen, Target, When, Write};
use super::connection::back_off;
use super::layout::Layout;
use super::{Engine, MAX_CONFLICTS, rows};

const KEYS_AT_ONCE: usize = 200;

#[derive(Serialize, Deserialize)]
struct Stored {
    key: String,
    kept: Kept,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    revision: u64,
    value: String,
}

impl Stored {
    /// Text that is not Base64 is kept as it is, and is then found to be no value.
    fn bytes(&self) -> Vec<u8> {
        rows::bytes(&self.kept.value).unwrap_or_else(|_| self.kept.value.clone().into())
    }
}

fn id(key: &str) -> String {
    blake3::hash(key.as_bytes()).to_hex()[..32].into()
}

/// Under `revision`, or with none their removal.
fn row_writes(layout: &Layout, hour: &Hour, revision: Option<u64>) -> Vec<Write> {
    let mut writes = Vec::new();
    for (index, alias) in [Index::Nodes, Index::Gpus].map(|index| (index, layout.alias(index))) {
        writes.extend(gridscope_store::indexes::nodes::rows(index, hour).iter().map(|row| match revision {
            Some(revision) => {
                Write::put(Target::Alias(&alias), &row.id(), When::NotOlder(revision), &index.document(row))
            }
            None => Write::delete(&alias, &row.id(), When::Always),
        }));
    }
    writes
}

/// The write of the value, unless there is none before or after, and those of its rows.
fn prepare(
    layout: &Layout,
    key: &str,
    found: Option<(Seen, Stored)>,
    change: &Change,
    damaged: &mut Vec<Damage>,
) -> Result<Option<(Write, Vec<Write>)>> {
    let (seen, stored) = found.unzip();
    let before = stored.as_ref().map(Stored::bytes);
    let revision = stored.map_or(1, |stored| stored.kept.revision + 1);
    let (after, damage) = damage::apply(change, key, before.as_deref())?;
    damaged.extend(damage);
    let Some(bytes) = after.as_ref().or(before.as_ref()) else { return Ok(None) };
    let hour = key.starts_with(&series::key(&[Hour::KIND])).then(|| series::from_bytes(bytes).ok()).flatten();
    let rows = hour.map(|hour| row_writes(layout, &hour, after.as_ref().map(|_| revision))).unwrap_or_default();
    let swap = match after {
        Some(bytes) => {
            let stored = Stored { key: key.into(), kept: Kept { revision, value: STANDARD.encode(bytes) } };
            Write::put(Target::Alias(&layout.series), &id(key), When::Unchanged(seen), &stored)
        }
        None => Write::delete(&layout.series, &id(key), When::Unchanged(seen)),
    };
    Ok(Some((swap, rows)))
}

impl Engine {
    async fn fetch_series(&self, keys: &[String]) -> Result<Vec<Option<(Seen, Stored)>>> {
        self.connection.fetch(&self.layout.series, &Vec::from_iter(keys.iter().map(|key| id(key)))).await
    }

    pub(crate) async fn series_at(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::new();
        for some in keys.chunks(KEYS_AT_ONCE) {
            for found in self.fetch_series(some).await? {
                values.push(found.map(|(_, stored)| stored.bytes()));
            }
        }
        Ok(values)
    }

    pub(crate) async fn series_within(&self, keys: Range<String>, most: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.connection.refresh(&self.layout.series).await?;
        let query = json!({ "range": { "key": { "gte": keys.start, "lt": keys.end } } });
        let read = |hit: Value| self.connection.source(hit).map(|stored: Stored| (stored.key.clone(), stored.bytes()));
        self.connection
            .hits_after(&self.layout.series, &query, "key", None, most)
            .await?
            .into_iter()
            .map(read)
            .collect()
    }

    pub(crate) async fn change_series(&self, keys: &[String], change: &Change) -> Result<()> {
        for some in keys.chunks(KEYS_AT_ONCE) {
            let (mut due, mut conflicts) = (some.to_vec(), 0);
            while !due.is_empty() {
                if conflicts == MAX_CONFLICTS {
                    return Err(self.connection.unavailable("other gateways keep changing the same series"));
                }
                let (found, layout, change) = (self.fetch_series(&due).await?, self.layout.clone(), change.clone());
                let prepare_all = move || {
                    let mut damaged = Vec::new();
                    let one = |(key, found): (String, _)| {
                        Ok(prepare(&layout, &key, found, &change, &mut damaged)?
                            .map(|(swap, rows)| (swap, (key, rows))))
                    };
                    let prepared = due.into_iter().zip(found).map(one).filter_map(Result::transpose);
                    let (swaps, changes): (Vec<Write>, Vec<(String, Vec<Write>)>) = prepared.collect::<Result<_>>()?;
                    Ok((swaps, changes, damaged))
                };
                let (swaps, changes, damaged) = blocking(prepare_all).await?;
                self.note_damage(&damaged).await?;
                let mut rows = Vec::new();
                due = Vec::new();
                for ((key, own_rows), is_written) in changes.into_iter().zip(self.connection.write(&swaps).await?) {
                    if is_written { rows.extend(own_rows) } else { due.push(key) }
                }
                self.connection.write(&rows).await?;
                if !due.is_empty() {
                    back_off(conflicts.min(2)).await;
                    conflicts += 1;
                }
            }
        }
        Ok(())
    }

    /// Writes the rows of the next of these keys anew. Returns the keys that are left, if there were any.
    pub(crate) async fn rewrite_node_rows(&self, keys: Range<String>) -> Result<Option<Range<String>>> {
        let found =
            Vec::from_iter(self.series_within(keys.clone(), KEYS_AT_ONCE).await?.into_iter().map(|(key, _)| key));
        let keep: Change = std::sync::Arc::new(|_, value| Ok(value.map(Vec::from)));
        self.change_series(&found, &keep).await?;
        Ok(found.last().map(|last| gridscope_store::key_after(last)..keys.end))
    }
}
