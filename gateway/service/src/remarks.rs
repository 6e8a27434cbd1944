//! Stores the tags and notes on jobs. [`crate::annotations`] decides who may add and remove them.
//!
//! A job's remarks are one record. Each tag is stored a second time under its text, so that its jobs can be found.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_auth::{FOLDER_OWNER, issued_token_subjects, rename_author};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_schema::series::{from_bytes, key, keys_under, to_bytes};
use gridscope_store::query::Filter;
use gridscope_store::records::{Record, Records};
use gridscope_store::renames::Renames;
use gridscope_store::scope::Scope;
use gridscope_store::{RecordStore, RecordTable, Result, Store, StoreError, deletion_log};
use serde::{Deserialize, Serialize};

use crate::erased::ErasedPeople;

/// The maximum number of remarks that one author may have on one job.
const MAX_REMARKS_PER_JOB: usize = 50;
const MAX_JOBS_PER_TAG: usize = 50_000;
const MIGRATION_BATCH_SIZE: usize = 500;

// Exports, and stores of 0.1.0, have remarks among the series, under keys that start with these two words.
const SERIES_BY_JOB: &str = "remarks";
const SERIES_BY_TAG: &str = "tagged";

/// A tag or a note.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    pub id: String,
    /// The job's id.
    pub job: String,
    pub author: String,
    pub at: UnixSeconds,
    pub is_tag: bool,
    pub text: String,
    /// Whether everyone who may see the job sees the remark. Otherwise only its author does.
    pub is_shared: bool,
    /// False in remarks of 0.1.0, whose author may be a start-up token that no longer exists.
    #[serde(default)]
    pub has_lasting_author: bool,
}

impl Remark {
    /// Whether adding this remark replaces `other`. An author has each tag on a job only once.
    fn replaces(&self, other: &Remark) -> bool {
        self.id == other.id || (self.is_tag && other.is_tag && self.author == other.author && self.text == other.text)
    }
}

/// All remarks on one job, oldest first. Stored under the job's id.
#[derive(Default, Serialize, Deserialize)]
struct JobRemarks {
    remarks: Vec<Remark>,
}

impl Record for JobRemarks {
    const TABLE: RecordTable = RecordTable::Remarks;
}

/// The remarks on one job that are the same tag. Stored under [`tag_key`].
#[derive(Serialize, Deserialize)]
struct TagEntry {
    remarks: Vec<Remark>,
}

impl Record for TagEntry {
    const TABLE: RecordTable = RecordTable::Tags;
}

/// Returns the key of a [`TagEntry`]. A tab separates the tag from the job's id, as a tag has no control characters.
fn tag_key(tag: &str, job_id: &str) -> String {
    format!("{tag}\t{job_id}")
}

async fn stored(store: &dyn RecordStore, job_id: &str) -> Result<Vec<Remark>> {
    let (record, _) = Records::<JobRemarks>::new(store).load(job_id).await?;
    Ok(record.valid().unwrap_or_default().remarks)
}

/// Keeps the remarks that `reader` may see. The data folder's owner also sees what earlier start-up tokens wrote.
async fn visible(store: &dyn RecordStore, mut remarks: Vec<Remark>, reader: &str) -> Result<Vec<Remark>> {
    let may_be_owners =
        |remark: &Remark| reader == FOLDER_OWNER && !remark.has_lasting_author && remark.author.starts_with("token:");
    let mut issued = BTreeSet::new();
    if remarks.iter().any(may_be_owners) {
        issued = issued_token_subjects(store).await?;
    }
    remarks.retain(|remark| {
        remark.is_shared || remark.author == reader || (may_be_owners(remark) && !issued.contains(&remark.author))
    });
    Ok(remarks)
}

/// Returns the remarks on a job that `reader` may see, oldest first.
pub(crate) async fn of_job(store: &dyn RecordStore, job_id: &str, reader: &str) -> Result<Vec<Remark>> {
    visible(store, stored(store, job_id).await?, reader).await
}

pub(crate) async fn all(store: &dyn RecordStore) -> Result<Vec<Remark>> {
    let records = Records::<JobRemarks>::new(store).list().await?;
    Ok(records.into_iter().flat_map(|(_, record)| record.remarks).collect())
}

/// Returns the ids of the jobs on which `reader` may see a tag. It does not check whether they may see the jobs.
pub(crate) async fn tagged_jobs(store: &dyn RecordStore, tag: &str, reader: &str) -> Result<Vec<String>> {
    let entries = Records::<TagEntry>::new(store).list_prefixed(&tag_key(tag, "")).await?;
    let remarks =
        entries.into_iter().flat_map(|(_, entry)| entry.remarks).filter(|remark| remark.text == tag).collect();
    let mut job_ids = Vec::from_iter(visible(store, remarks, reader).await?.into_iter().map(|remark| remark.job));
    job_ids.dedup();
    if job_ids.len() > MAX_JOBS_PER_TAG {
        let problem = format!("a tag that more than {MAX_JOBS_PER_TAG} jobs have cannot be filtered by");
        return Err(StoreError::Refused(problem));
    }
    Ok(job_ids)
}

/// Applies `edit` to the entries of these tags, and then to the job's record.
///
/// The job's record comes last because it names the tags: if a deletion is interrupted, it can be repeated.
async fn update(
    store: &dyn RecordStore,
    job_id: &str,
    affected: &[Remark],
    edit: impl Fn(&mut Vec<Remark>) + Sync,
) -> Result<()> {
    let tags = BTreeSet::from_iter(affected.iter().filter(|remark| remark.is_tag).map(|remark| remark.text.as_str()));
    for tag in tags {
        let edit_entry = |entry: Option<TagEntry>| {
            let mut remarks = entry.map(|entry| entry.remarks).unwrap_or_default();
            edit(&mut remarks);
            remarks.retain(|remark| remark.is_tag && remark.text == tag);
            Ok((!remarks.is_empty()).then_some(TagEntry { remarks }))
        };
        Records::new(store).update(&tag_key(tag, job_id), edit_entry).await?;
    }
    let edit_record = |record: Option<JobRemarks>| {
        let mut remarks = record.unwrap_or_default().remarks;
        edit(&mut remarks);
        Ok((!remarks.is_empty()).then_some(JobRemarks { remarks }))
    };
    Records::new(store).update(job_id, edit_record).await
}

/// Adds a remark. A tag replaces its author's earlier tag with the same text.
pub(crate) async fn add(store: &dyn RecordStore, new: Remark) -> Result<()> {
    let (replaced, others): (Vec<_>, Vec<_>) =
        stored(store, &new.job).await?.into_iter().partition(|old| new.replaces(old));
    if others.iter().filter(|other| other.author == new.author).count() >= MAX_REMARKS_PER_JOB {
        let problem = format!("you have {MAX_REMARKS_PER_JOB} tags and notes on this job: remove some");
        return Err(StoreError::Refused(problem));
    }
    for old in replaced {
        deletion_log::add(store, &deletion_log::remark(&old.job, &old.id), clock::now()).await?;
    }
    let insert = |remarks: &mut Vec<Remark>| {
        remarks.retain(|old| !new.replaces(old));
        remarks.push(new.clone());
    };
    update(store, &new.job, std::slice::from_ref(&new), insert).await
}

/// Removes a remark, and logs the deletion so that a restore does not bring it back.
pub(crate) async fn remove(store: &dyn RecordStore, remark: Remark) -> Result<()> {
    deletion_log::add(store, &deletion_log::remark(&remark.job, &remark.id), clock::now()).await?;
    let delete = |remarks: &mut Vec<Remark>| remarks.retain(|other| other.id != remark.id);
    update(store, &remark.job, std::slice::from_ref(&remark), delete).await
}

/// Removes the remark with this id, if the job has it.
pub(crate) async fn remove_by_id(store: &dyn RecordStore, job_id: &str, id: &str) -> Result<()> {
    match stored(store, job_id).await?.into_iter().find(|remark| remark.id == id) {
        Some(remark) => remove(store, remark).await,
        None => Ok(()),
    }
}

/// Removes all remarks on jobs that expire or are erased.
pub(crate) async fn remove_from_jobs(store: &dyn RecordStore, job_ids: Vec<String>) -> Result<()> {
    for (job_id, record) in Records::<JobRemarks>::new(store).get_many(job_ids).await? {
        update(store, &job_id, &record.remarks, Vec::clear).await?;
    }
    Ok(())
}

/// Adds copies of a job's remarks. Where the store has the same remark, its own version stays.
async fn merge(store: &dyn RecordStore, job_id: &str, copies: &[Remark]) -> Result<()> {
    let insert = |remarks: &mut Vec<Remark>| {
        let is_new = |copy: &&Remark| remarks.iter().all(|stored| !stored.replaces(copy));
        let new = Vec::from_iter(copies.iter().filter(is_new).cloned());
        remarks.splice(..0, new);
    };
    update(store, job_id, copies, insert).await
}

/// Moves remarks from their jobs' old ids to the new ids.
pub(crate) async fn move_to_new_ids(store: &dyn RecordStore, new_ids: &BTreeMap<String, String>) -> Result<()> {
    for (old_id, record) in Records::<JobRemarks>::new(store).get_many(new_ids.keys().cloned().collect()).await? {
        let new_id = &new_ids[&old_id];
        let moved = record.remarks.iter().map(|remark| Remark { job: new_id.clone(), ..remark.clone() });
        merge(store, new_id, &moved.collect::<Vec<_>>()).await?;
        update(store, &old_id, &record.remarks, Vec::clear).await?;
    }
    Ok(())
}

/// Updates the authors that are accounts at a renamed origin.
pub(crate) async fn rename_authors(store: &dyn RecordStore, renames: &Renames) -> Result<()> {
    let rename = |remarks: &mut Vec<Remark>| {
        for remark in remarks {
            rename_author(renames, &mut remark.author);
        }
    };
    for (job_id, record) in Records::<JobRemarks>::new(store).list().await? {
        let mut renamed = record.remarks.clone();
        rename(&mut renamed);
        if renamed != record.remarks {
            update(store, &job_id, &record.remarks, rename).await?;
        }
    }
    Ok(())
}

/// Returns all remarks as an export has them: the key and the value of a series line for each job.
pub(crate) async fn export(store: &dyn RecordStore) -> Result<Vec<(String, Vec<u8>)>> {
    let records = Records::<JobRemarks>::new(store).list().await?;
    Ok(records
        .into_iter()
        .map(|(job_id, record)| (key(&[SERIES_BY_JOB, &job_id]), to_bytes(&record.remarks)))
        .collect())
}

/// Decodes a series line of an export. Returns `None` if the line holds no remarks.
pub(crate) fn parse_exported(key: &str, value: &[u8]) -> Option<Result<Vec<Remark>>> {
    match key.split('\t').next()? {
        SERIES_BY_JOB => Some(from_bytes(value).map_err(StoreError::from)),
        // These lines repeat the tags of the others.
        SERIES_BY_TAG => Some(Ok(Vec::new())),
        _ => None,
    }
}

/// Restores one job's remarks, unless the job is gone, the remark was removed, or its author was erased.
/// Returns whether any was restored. The job must be searchable.
pub(crate) async fn restore(store: &dyn Store, erased: &ErasedPeople, remarks: Vec<Remark>) -> Result<bool> {
    let Some(job_id) = remarks.first().map(|remark| remark.job.clone()) else { return Ok(false) };
    let job = Filter::is(Field::JobId, job_id.as_str()).and(Filter::flag(Field::IsLast));
    if store.count(&Scope::everything(), job).await? == 0 {
        return Ok(false);
    }
    let mut kept = Vec::new();
    for remark in remarks.into_iter().filter(|remark| remark.job == job_id) {
        let is_removed = deletion_log::until(store, &deletion_log::remark(&job_id, &remark.id)).await?.is_some();
        if !is_removed && !erased.covers(&remark.author, remark.at) {
            kept.push(remark);
        }
    }
    merge(store, &job_id, &kept).await?;
    Ok(!kept.is_empty())
}

/// Moves the remarks of a store of 0.1.0 out of the series table. It can be interrupted and repeated.
pub(crate) async fn migrate_from_series(store: &dyn Store) -> Result<()> {
    for kind in [SERIES_BY_JOB, SERIES_BY_TAG] {
        loop {
            let page = store.series_within(keys_under(&[kind]), MIGRATION_BATCH_SIZE).await?;
            if page.is_empty() {
                break;
            }
            for (key, value) in &page {
                if let Some(Ok(remarks)) = parse_exported(key, value)
                    && let Some(first) = remarks.first()
                {
                    merge(store, &first.job, &remarks).await?;
                }
            }
            // Decoding each value again makes the store report a damaged one and set its bytes aside.
            let delete = |key: &str, value: Option<&[u8]>| {
                value.and_then(|value| parse_exported(key, value)).transpose()?;
                Ok(None)
            };
            store.change_series(page.into_iter().map(|(key, _)| key).collect(), std::sync::Arc::new(delete)).await?;
        }
    }
    Ok(())
}
