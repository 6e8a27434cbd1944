//! Copies one store into another, of either engine. Merging is idempotent, so any step may be taken twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_schema::field::Field;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::query::{Aggregation, Filter, Metric};
use crate::scope::Scope;
use crate::{Part, RecordTable, Result, SeriesPage, Store, StoreError, await_index, merge_documents};

/// Figures that two stores with the same content share, by what they count.
pub type Tally = BTreeMap<String, u64>;

/// It is kept in the target, beside what it describes.
#[derive(Serialize, Deserialize)]
struct Progress {
    format: u32,
    source: String,
    /// A digest of the source. If that has changed meanwhile, copying begins again.
    content: String,
    part: Part,
    after: Option<String>,
    /// The series are copied first. The key to go on from.
    #[serde(default)]
    series: String,
}

const PROGRESS: &str = "migration";
const TOTALS: [&str; 5] = ["attempts", "holds", "managers", "readings of capacity", "pieces of series"];
const SERIES_AT_ONCE: usize = 200;

pub struct Outcome {
    pub was_resumed: bool,
    /// What both stores hold.
    pub totals: Tally,
}

async fn records(store: &dyn Store, shelf: RecordTable) -> Result<Vec<(String, String)>> {
    let mut records = store.list(shelf).await?;
    records.retain(|(key, _)| shelf != RecordTable::Gateway || key != PROGRESS);
    Ok(records)
}

/// Whether a copy into `store` has begun and not passed its check.
pub async fn is_unfinished(store: &dyn Store) -> Result<bool> {
    Ok(store.get(RecordTable::Gateway, PROGRESS).await?.is_some())
}

async fn tally(store: &dyn Store) -> Result<Tally> {
    let view = await_index(store).await?;
    let mut tally: Tally = TOTALS.map(|name| (name.into(), 0)).into();
    for table in TOTALS[..3].iter().chain(&["usage"]) {
        let sums = [Field::Retry, Field::Cpus].map(Metric::Sum);
        let request = Aggregation::new(Filter::is(Field::Table, *table), &[Field::Origin, Field::State], &sums);
        for bucket in store.aggregate(&Scope::everything(), request).await? {
            let [origin, state] = [0, 1].map(|part| bucket.text(part).unwrap_or_default());
            *tally.entry((*table).into()).or_default() += bucket.count;
            tally.insert(format!("{state} {table} of {origin}"), bucket.count);
            for (what, sum) in ["retries", "cores"].iter().zip(&bucket.metrics) {
                tally.insert(format!("{what} in {state} {table} of {origin}"), sum.unwrap_or(0.0) as u64);
            }
        }
    }
    let mut after = None;
    loop {
        let mut export = store.export(Part::Capacity, after).await?;
        after = export.next.take();
        let readings: usize = export.into_deliveries().map(|delivery| delivery.batch.capacity.len()).sum();
        *tally.entry(TOTALS[3].into()).or_default() += readings as u64;
        if after.is_none() {
            break;
        }
    }
    let mut first = String::new();
    while let SeriesPage { values, next: Some(next) } = SeriesPage::read(store, first, SERIES_AT_ONCE).await? {
        *tally.entry(TOTALS[4].into()).or_default() += values.len() as u64;
        *tally.entry("bytes of series".into()).or_default() +=
            values.iter().map(|(_, value)| value.len() as u64).sum::<u64>();
        first = next;
    }
    tally.insert("heartbeats".into(), view.schedulers.len() as u64);
    for &shelf in RecordTable::VARIANTS {
        tally.insert(shelf.name().into(), records(store, shelf).await?.len() as u64);
    }
    Ok(tally)
}

async fn begin(target: &dyn Store, fresh: Progress) -> Result<(Progress, bool)> {
    let stored =
        target.get(RecordTable::Gateway, PROGRESS).await?.and_then(|json| serde_json::from_str::<Progress>(&json).ok());
    match stored {
        Some(stored) if stored.source != fresh.source => {
            Err(StoreError::Refused(format!("the target holds an unfinished copy of {}", stored.source)))
        }
        Some(stored) if stored.content == fresh.content && stored.format == fresh.format => Ok((stored, true)),
        Some(_) => Ok((fresh, false)),
        None => {
            let held = tally(target).await?;
            let kept = [
                RecordTable::Tokens,
                RecordTable::Agents,
                RecordTable::Imports,
                RecordTable::Notices,
                RecordTable::Sites,
            ]
            .map(RecordTable::name);
            match TOTALS.iter().chain(&kept).find(|name| held[**name] > 0) {
                Some(name) => Err(StoreError::Refused(format!(
                    "the target is not empty: it has {name}. Give a new prefix, or a new --data folder"
                ))),
                None => Ok((fresh, false)),
            }
        }
    }
}

/// `name` tells the source from any other. `copied` is told of each step's jobs.
pub async fn migrate(
    name: &str,
    source: &dyn Store,
    target: &dyn Store,
    mut copied: impl FnMut(u64),
) -> Result<Outcome> {
    // Read first: an agent whose serial is behind its records sends them again, but not one whose serial is ahead.
    let mut shelves = Vec::new();
    for &shelf in RecordTable::VARIANTS {
        shelves.push((shelf, records(source, shelf).await?));
    }
    let expected = tally(source).await?;
    let content =
        blake3::hash(format!("{shelves:?} {expected:?} {:?}", source.snapshot().await?.schedulers).as_bytes());
    let fresh = Progress {
        format: 1,
        source: name.into(),
        content: content.to_string(),
        part: Part::Jobs,
        after: None,
        series: String::new(),
    };
    let (mut progress, was_resumed) = begin(target, fresh).await?;

    loop {
        target.put(RecordTable::Gateway, PROGRESS, serde_json::to_string(&progress).ok()).await?;
        let page = SeriesPage::read(source, progress.series.clone(), SERIES_AT_ONCE).await?;
        let Some(next) = page.next else { break };
        let values = BTreeMap::from_iter(page.values);
        let keys = values.keys().cloned().collect();
        target.change_series(keys, Arc::new(move |key, _| Ok(values.get(key).cloned()))).await?;
        progress.series = next;
    }
    let first = progress.part;
    for &part in Part::VARIANTS.iter().skip_while(|part| **part != first) {
        progress.part = part;
        loop {
            target.put(RecordTable::Gateway, PROGRESS, serde_json::to_string(&progress).ok()).await?;
            let mut export = source.export(part, progress.after.take()).await?;
            progress.after = export.next.take();
            if let Some((id, problem)) = export.damaged.first() {
                return Err(StoreError::Refused(format!(
                    "the job {} cannot be read, as {problem}: run `gridscope check` first",
                    id.to_hex()
                )));
            }
            let jobs = export.documents.len() as u64;
            merge_documents(target, std::mem::take(&mut export.documents)).await?;
            for delivery in export.into_deliveries() {
                target.ingest(delivery).await?;
            }
            copied(jobs);
            if progress.after.is_none() {
                break;
            }
        }
    }
    for (shelf, wanted) in &shelves {
        // Such as a token that was revoked between two runs.
        for (key, _) in records(target, *shelf).await? {
            if wanted.binary_search_by(|(other, _)| other.cmp(&key)).is_err() {
                target.put(*shelf, &key, None).await?;
            }
        }
        for (key, json) in wanted {
            target.put(*shelf, key, Some(json.clone())).await?;
        }
    }

    let (mut totals, found) = (tally(source).await?, tally(target).await?);
    if let Some(name) = totals.keys().chain(found.keys()).find(|name| totals.get(*name) != found.get(*name)) {
        let [wanted, found] = [&totals, &found].map(|tally| tally.get(name).copied().unwrap_or(0));
        return Err(StoreError::Refused(format!(
            "the copy differs in its {name}: the source has {wanted}, and the target {found}. Stop every gateway on \
             the source and run this again; if records were withdrawn meanwhile, begin with an empty target"
        )));
    }
    target.put(RecordTable::Gateway, PROGRESS, None).await?;
    totals.retain(|name, _| TOTALS.contains(&name.as_str()) || name == RecordTable::Tokens.name());
    Ok(Outcome { was_resumed, totals })
}
