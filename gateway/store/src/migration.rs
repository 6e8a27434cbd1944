//! Copies one store into another, of either engine.
//!
//! Merging is idempotent, so a copy that was interrupted can repeat its last step.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_schema::field::{Field, Table};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::error::{Result, StoreError};
use crate::export::ExportPart;
use crate::jobs::merge_documents;
use crate::query::Filter;
use crate::record_table::RecordTable;
use crate::records::{Record, Records, Stored};
use crate::scope::Scope;
use crate::series::SeriesPage;
use crate::store::{Store, await_index};

const PROGRESS_KEY: &str = "migration";
const SERIES_BATCH_SIZE: usize = 200;

const CAPACITY_SAMPLES: &str = "readings of capacity";
const SERIES_VALUES: &str = "pieces of series";
/// The counts that every store has, even if they are 0. A target is empty only if all of them are 0.
const MAIN_COUNTS: [&str; 5] = ["attempts", "holds", "managers", CAPACITY_SAMPLES, SERIES_VALUES];
/// The record tables that must be empty in a target too, because the copy would delete their records.
const PROTECTED_TABLES: [RecordTable; 10] = [
    RecordTable::Tokens,
    RecordTable::Agents,
    RecordTable::Imports,
    RecordTable::Notices,
    RecordTable::Sites,
    RecordTable::Remarks,
    RecordTable::Shares,
    RecordTable::Subscriptions,
    RecordTable::Renames,
    RecordTable::DeletionLog,
];

/// Counts that are equal in two stores with the same content, by the name of what they count.
pub type Counts = BTreeMap<String, u64>;

/// A table's keys and JSON texts, sorted by key.
type TableContent = Vec<(String, String)>;

pub struct Outcome {
    /// Whether the copy continued an earlier copy that had been interrupted.
    pub was_resumed: bool,
    /// The main counts, which both stores now have.
    pub totals: Counts,
}

/// How far a copy has got. The record is stored in the target, with the data that it describes.
#[derive(Serialize, Deserialize)]
struct Progress {
    /// The name of the source.
    source: String,
    /// A digest of the source's content. If the digest has changed since the interruption, the copy starts again.
    #[serde(rename = "content")]
    digest: String,
    part: ExportPart,
    /// The export cursor within `part`.
    after: Option<String>,
    /// The first series key that has not been copied. The series are copied before all parts.
    #[serde(rename = "series")]
    next_series_key: String,
}

impl Record for Progress {
    const TABLE: RecordTable = RecordTable::Gateway;
}

impl Progress {
    async fn save(&self, target: &dyn Store) -> Result<()> {
        Records::new(target).put(PROGRESS_KEY, self).await
    }
}

/// Whether a copy into `store` has started and has not passed its final check.
pub async fn is_unfinished(store: &dyn Store) -> Result<bool> {
    Ok(store.get(Progress::TABLE, PROGRESS_KEY).await?.is_some())
}

/// Copies `source` into `target`, and checks that both then have the same counts.
///
/// `source_name` identifies the source, so that an interrupted copy is never continued from another store.
/// `on_jobs_copied` is called with the number of jobs in each page.
pub async fn migrate(
    source_name: &str,
    source: &dyn Store,
    target: &dyn Store,
    on_jobs_copied: impl FnMut(u64),
) -> Result<Outcome> {
    // The records hold the agents' serial numbers, and are read before the jobs. An agent whose stored serial is behind
    // its jobs sends them again. An agent whose stored serial is ahead of its jobs would not.
    let mut tables = Vec::new();
    for &table in RecordTable::VARIANTS {
        tables.push((table, read_table(source, table).await?));
    }
    let digest = content_digest(source, &tables).await?;
    let resumed = find_progress(target, source_name, &digest).await?;
    let was_resumed = resumed.is_some();
    let mut progress = resumed.unwrap_or_else(|| Progress {
        source: source_name.into(),
        digest,
        part: ExportPart::Jobs,
        after: None,
        next_series_key: String::new(),
    });

    copy_series(source, target, &mut progress).await?;
    copy_parts(source, target, &mut progress, on_jobs_copied).await?;
    for (table, content) in &tables {
        replace_table(target, *table, content).await?;
    }

    let mut totals = count_content(source).await?;
    check_same_counts(&totals, &count_content(target).await?)?;
    Records::<Progress>::new(target).delete(PROGRESS_KEY).await?;
    totals.retain(|name, _| MAIN_COUNTS.contains(&name.as_str()) || name == RecordTable::Tokens.name());
    Ok(Outcome { was_resumed, totals })
}

async fn content_digest(store: &dyn Store, tables: &[(RecordTable, TableContent)]) -> Result<String> {
    let counts = count_content(store).await?;
    let snapshot = store.snapshot().await?;
    let summary = format!("{tables:?} {counts:?} {:?}", snapshot.schedulers);
    Ok(blake3::hash(summary.as_bytes()).to_string())
}

/// Returns the progress of an interrupted copy that can be continued, or `None` to start from the beginning. Fails if
/// the target holds anything other than a partial copy of the same source.
async fn find_progress(target: &dyn Store, source_name: &str, digest: &str) -> Result<Option<Progress>> {
    let (stored, _) = Records::<Progress>::new(target).load(PROGRESS_KEY).await?;
    match stored {
        Stored::Valid(progress) if progress.source != source_name => {
            Err(StoreError::Refused(format!("the target holds an unfinished copy of {}", progress.source)))
        }
        Stored::Valid(progress) if progress.digest == digest => Ok(Some(progress)),
        Stored::Valid(_) => Ok(None),
        Stored::Newer => {
            Err(StoreError::Refused("the target holds an unfinished copy, which needs a newer gridscope".into()))
        }
        Stored::Absent | Stored::Damaged(_) => {
            check_empty(target).await?;
            Ok(None)
        }
    }
}

async fn check_empty(target: &dyn Store) -> Result<()> {
    let counts = count_content(target).await?;
    for name in MAIN_COUNTS.into_iter().chain(PROTECTED_TABLES.map(RecordTable::name)) {
        if counts[name] > 0 {
            return Err(StoreError::Refused(format!(
                "the target is not empty: it has {name}. Give a new prefix, or a new --data folder"
            )));
        }
    }
    Ok(())
}

async fn copy_series(source: &dyn Store, target: &dyn Store, progress: &mut Progress) -> Result<()> {
    loop {
        progress.save(target).await?;
        let page = SeriesPage::read(source, progress.next_series_key.clone(), SERIES_BATCH_SIZE).await?;
        let Some(next_key) = page.next else { return Ok(()) };
        let values = BTreeMap::from_iter(page.values);
        let keys = values.keys().cloned().collect();
        target.change_series(keys, Arc::new(move |key, _| Ok(values.get(key).cloned()))).await?;
        progress.next_series_key = next_key;
    }
}

async fn copy_parts(
    source: &dyn Store,
    target: &dyn Store,
    progress: &mut Progress,
    mut on_jobs_copied: impl FnMut(u64),
) -> Result<()> {
    let first_part = progress.part;
    for &part in ExportPart::VARIANTS.iter().skip_while(|part| **part != first_part) {
        progress.part = part;
        loop {
            progress.save(target).await?;
            let mut page = source.export(part, progress.after.take()).await?;
            progress.after = page.next.take();
            if let Some((id, problem)) = page.damaged.first() {
                return Err(StoreError::Refused(format!(
                    "the job {} cannot be read, as {problem}: run `gridscope check` first",
                    id.to_hex()
                )));
            }
            let job_count = page.documents.len() as u64;
            merge_documents(target, std::mem::take(&mut page.documents)).await?;
            for delivery in page.into_deliveries() {
                target.ingest(delivery).await?;
            }
            on_jobs_copied(job_count);
            if progress.after.is_none() {
                break;
            }
        }
    }
    Ok(())
}

/// Returns a table's records, without the progress of a migration.
async fn read_table(store: &dyn Store, table: RecordTable) -> Result<TableContent> {
    let mut content = store.list(table).await?;
    if table == Progress::TABLE {
        content.retain(|(key, _)| key != PROGRESS_KEY);
    }
    Ok(content)
}

async fn replace_table(target: &dyn Store, table: RecordTable, content: &TableContent) -> Result<()> {
    // An interrupted copy may have written a record that the source has since deleted, such as a revoked token.
    for (key, _) in read_table(target, table).await? {
        let is_in_source = content.binary_search_by(|(source_key, _)| source_key.cmp(&key)).is_ok();
        if !is_in_source {
            target.put(table, &key, None).await?;
        }
    }
    for (key, json) in content {
        target.put(table, key, Some(json.clone())).await?;
    }
    Ok(())
}

fn check_same_counts(source: &Counts, target: &Counts) -> Result<()> {
    let mut names = source.keys().chain(target.keys());
    let Some(name) = names.find(|name| source.get(*name) != target.get(*name)) else { return Ok(()) };
    let wanted = source.get(name).copied().unwrap_or(0);
    let found = target.get(name).copied().unwrap_or(0);
    Err(StoreError::Refused(format!(
        "the copy differs in its {name}: the source has {wanted}, and the target {found}. Stop every gateway on \
         the source and run this again; if records were withdrawn meanwhile, begin with an empty target"
    )))
}

async fn count_content(store: &dyn Store) -> Result<Counts> {
    let snapshot = await_index(store).await?;
    let mut counts: Counts = MAIN_COUNTS.map(|name| (name.into(), 0)).into();
    for table in [Table::Attempts, Table::Holds, Table::Managers, Table::Usage] {
        count_rows(store, table.into(), &mut counts).await?;
    }
    counts.insert(CAPACITY_SAMPLES.into(), count_capacity_samples(store).await?);
    count_series(store, &mut counts).await?;
    counts.insert("heartbeats".into(), snapshot.schedulers.len() as u64);
    for &table in RecordTable::VARIANTS {
        counts.insert(table.name().into(), read_table(store, table).await?.len() as u64);
    }
    Ok(counts)
}

crate::group_type! {
    /// One origin's rows in one state.
    struct OriginState<'a> {
        by { origin: &'a str = Origin, state: &'a str = State }
        metrics { retries: u64 = Sum(Retry), cores: u64 = Sum(Cpus) }
    }
}

async fn count_rows(store: &dyn Store, table: &str, counts: &mut Counts) -> Result<()> {
    let groups = OriginState::query(Filter::is(Field::Table, table)).run(store, &Scope::everything()).await?;
    for OriginState { origin, state, retries, cores, count, .. } in groups.iter() {
        *counts.entry(table.into()).or_default() += count;
        counts.insert(format!("{state} {table} of {origin}"), count);
        counts.insert(format!("retries in {state} {table} of {origin}"), retries);
        counts.insert(format!("cores in {state} {table} of {origin}"), cores);
    }
    Ok(())
}

async fn count_capacity_samples(store: &dyn Store) -> Result<u64> {
    let mut count = 0;
    let mut after = None;
    loop {
        let mut page = store.export(ExportPart::Capacity, after).await?;
        after = page.next.take();
        for delivery in page.into_deliveries() {
            count += delivery.batch.capacity.len() as u64;
        }
        if after.is_none() {
            return Ok(count);
        }
    }
}

async fn count_series(store: &dyn Store, counts: &mut Counts) -> Result<()> {
    let mut first_key = String::new();
    loop {
        let page = SeriesPage::read(store, first_key, SERIES_BATCH_SIZE).await?;
        let Some(next_key) = page.next else { return Ok(()) };
        let bytes: u64 = page.values.iter().map(|(_, value)| value.len() as u64).sum();
        *counts.entry(SERIES_VALUES.into()).or_default() += page.values.len() as u64;
        *counts.entry("bytes of series".into()).or_default() += bytes;
        first_key = next_key;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::embedded::Embedded;
    use crate::record_table::RecordStore;
    use crate::records;

    #[test]
    fn progress_keeps_the_stored_form_of_release_0_1_0() {
        let json = r#"{"format":1,"source":"a","content":"b","part":"capacity","after":"c","series":"d"}"#;
        assert_eq!(records::encode(&Stored::<Progress>::decode(json).valid().unwrap()), json);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_target_with_remarks_is_not_empty() {
        let source = Embedded::in_memory().unwrap();
        let target = Embedded::in_memory().unwrap();
        target.put(RecordTable::Remarks, "job", Some("{}".into())).await.unwrap();
        let error = migrate("source", &source, &target, drop).await.err().unwrap();
        assert!(error.to_string().contains("it has remarks"), "{error}");
        assert_eq!(target.list(RecordTable::Remarks).await.unwrap().len(), 1);
    }
}
