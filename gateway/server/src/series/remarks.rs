//! People's tags and notes on jobs. A tag is kept a second time under its name, so that its jobs can be found.

use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{from_bytes, key, keys_under, to_bytes};
use gridscope_store::{Change, Result, Store, StoreError};
use serde::{Deserialize, Serialize};

use super::{fetch, list, plain};

/// Of one person's.
const MOST_A_JOB: usize = 50;
const MOST_JOBS_A_TAG: usize = 50_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Remark {
    pub id: String,
    pub job: String,
    pub author: String,
    pub at: UnixSeconds,
    pub is_tag: bool,
    pub text: String,
    pub is_shared: bool,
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

/// Those that `reader` may see, oldest first.
pub async fn of_job(store: &dyn Store, job: &str, reader: &str) -> Result<Vec<Remark>> {
    let all = fetch::<Vec<Remark>>(store, vec![key(&["remarks", &plain(job)])]).await?.pop().flatten();
    Ok(all.into_iter().flatten().filter(|remark| remark.is_for(reader)).collect())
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
    let seen = found.into_iter().filter_map(|(_, remarks)| remarks.into_iter().find(|remark| remark.is_for(reader)));
    let jobs = Vec::from_iter(seen.map(|remark| remark.job));
    match jobs.len() {
        ..=MOST_JOBS_A_TAG => Ok(jobs),
        _ => {
            Err(StoreError::Refused(format!("a tag that more than {MOST_JOBS_A_TAG} jobs have cannot be filtered by")))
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
    let edit = move |all: &mut Vec<Remark>| {
        all.retain(|it| !new.replaces(it));
        if all.iter().filter(|it| it.author == new.author).count() >= MOST_A_JOB {
            return Err(StoreError::Refused(format!("you have {MOST_A_JOB} tags and notes on this job: remove some")));
        }
        all.push(new.clone());
        Ok(())
    };
    store.change_series(keys, change(edit)).await
}

pub async fn remove(store: &dyn Store, remark: Remark) -> Result<()> {
    let keys = remark.keys();
    let edit = move |all: &mut Vec<Remark>| {
        all.retain(|it| it.id != remark.id);
        Ok(())
    };
    store.change_series(keys, change(edit)).await
}
