//! People's tags and notes on jobs. A tag is kept a second time under its name, so that its jobs can be found.

use std::sync::Arc;

use gridscope_auth::FOLDER_OWNER;
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{from_bytes, key, keys_under, to_bytes};
use gridscope_store::{Change, Result, Store, StoreError, deletion_log};
use serde::{Deserialize, Serialize};

use super::{fetch, list, plain};
use crate::tokens;

/// Of one person's.
const MAX_PER_JOB: usize = 50;
const MAX_JOBS_PER_TAG: usize = 50_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Remark {
    pub id: String,
    pub job: String,
    pub author: String,
    pub at: UnixSeconds,
    pub is_tag: bool,
    pub text: String,
    pub is_shared: bool,
    /// False in older remarks, whose author may be a start-up token that no longer exists.
    #[serde(default)]
    pub has_lasting_author: bool,
}

impl Remark {
    fn is_for(&self, reader: &str) -> bool {
        self.is_shared || self.author == reader
    }

    pub(super) fn replaces(&self, other: &Remark) -> bool {
        self.id == other.id || (self.is_tag && other.is_tag && self.author == other.author && self.text == other.text)
    }

    pub(super) fn keys(&self) -> Vec<String> {
        [key(&["remarks", &self.job])]
            .into_iter()
            .chain(self.is_tag.then(|| key(&["tagged", &self.text, &self.job])))
            .collect()
    }
}

/// Those that `reader` may see. The data folder's owner has what earlier start-up tokens wrote.
async fn visible(store: &dyn Store, mut remarks: Vec<Remark>, reader: &str) -> Result<Vec<Remark>> {
    let may_be_owners = |remark: &Remark| !remark.has_lasting_author && remark.author.starts_with("token:");
    let is_owner = reader == FOLDER_OWNER && remarks.iter().any(may_be_owners);
    let issued = if is_owner { Some(tokens::issued_subjects(store).await?) } else { None };
    let is_owners = |remark: &Remark| {
        may_be_owners(remark) && issued.as_ref().is_some_and(|issued| !issued.contains(&remark.author))
    };
    remarks.retain(|remark| remark.is_for(reader) || is_owners(remark));
    Ok(remarks)
}

async fn stored(store: &dyn Store, job: &str) -> Result<Vec<Remark>> {
    Ok(fetch(store, vec![key(&["remarks", &plain(job)])]).await?.pop().flatten().unwrap_or_default())
}

/// Those that `reader` may see, oldest first.
pub async fn of_job(store: &dyn Store, job: &str, reader: &str) -> Result<Vec<Remark>> {
    visible(store, stored(store, job).await?, reader).await
}

pub async fn all(store: &dyn Store) -> Result<Vec<Remark>> {
    Ok(list::<Vec<Remark>>(store, keys_under(&["remarks"]))
        .await?
        .into_iter()
        .flat_map(|(_, remarks)| remarks)
        .collect())
}

/// The ids of the jobs on which `reader` may see this tag, whether or not they may see the jobs.
pub async fn tagged(store: &dyn Store, tag: &str, reader: &str) -> Result<Vec<String>> {
    let found = list::<Vec<Remark>>(store, keys_under(&["tagged", &plain(tag)])).await?;
    let seen = visible(store, found.into_iter().flat_map(|(_, remarks)| remarks).collect(), reader).await?;
    let mut jobs = Vec::from_iter(seen.into_iter().map(|remark| remark.job));
    jobs.dedup();
    match jobs.len() {
        ..=MAX_JOBS_PER_TAG => Ok(jobs),
        _ => {
            Err(StoreError::Refused(format!("a tag that more than {MAX_JOBS_PER_TAG} jobs have cannot be filtered by")))
        }
    }
}

fn change(edit: impl Fn(&mut Vec<Remark>) -> Result<()> + Send + Sync + 'static) -> Change {
    Arc::new(move |_, stored| {
        let mut remarks: Vec<Remark> = stored.map(from_bytes).transpose()?.unwrap_or_default();
        edit(&mut remarks)?;
        Ok((!remarks.is_empty()).then(|| to_bytes(&remarks)))
    })
}

/// It replaces its author's same tag.
pub async fn add(store: &dyn Store, new: Remark) -> Result<()> {
    let keys = new.keys();
    for replaced in stored(store, &new.job).await?.iter().filter(|old| new.replaces(old)) {
        deletion_log::add(store, &deletion_log::remark(&replaced.job, &replaced.id), clock::now()).await?;
    }
    let edit = move |all: &mut Vec<Remark>| {
        all.retain(|it| !new.replaces(it));
        if all.iter().filter(|it| it.author == new.author).count() >= MAX_PER_JOB {
            return Err(StoreError::Refused(format!("you have {MAX_PER_JOB} tags and notes on this job: remove some")));
        }
        all.push(new.clone());
        Ok(())
    };
    store.change_series(keys, change(edit)).await
}

/// Removes the remark with this id, if the job has it.
pub async fn remove_by_id(store: &dyn Store, job: &str, id: &str) -> Result<()> {
    match stored(store, job).await?.into_iter().find(|remark| remark.id == id) {
        Some(remark) => remove(store, remark).await,
        None => Ok(()),
    }
}

/// A restore does not bring it back.
pub async fn remove(store: &dyn Store, remark: Remark) -> Result<()> {
    deletion_log::add(store, &deletion_log::remark(&remark.job, &remark.id), clock::now()).await?;
    let keys = remark.keys();
    let edit = move |all: &mut Vec<Remark>| {
        all.retain(|it| it.id != remark.id);
        Ok(())
    };
    store.change_series(keys, change(edit)).await
}
