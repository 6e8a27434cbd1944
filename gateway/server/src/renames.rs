//! The former names of origins and sites. An origin's own machines go by its name, so the two share one set of names.
//!
//! Whatever still arrives under a former name, from an agent, a settings file or a backup, gets the current one.
//! [`crate::operations`] moves what is already stored.

use std::collections::BTreeMap;
use std::time::Duration;

use gridscope_auth::{Grant, account_name, split_account_name};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Delivery;
use gridscope_schema::facts::{Site, Submissions};
use gridscope_store::{RecordTable, Result, Store};
use serde::{Deserialize, Serialize};

/// How long another gateway on the same cluster may take to learn of a rename.
pub const CACHE_LIFE: Duration = Duration::from_secs(2);

/// Stored under the former name. A name that is in use again points to itself, so that no backup retires it.
#[derive(Clone, Serialize, Deserialize)]
struct Rename {
    format: u32,
    to: String,
    at: UnixSeconds,
    /// Rises with each rename, whatever the clock does.
    serial: i64,
}

fn serial_of(json: &str) -> Option<i64> {
    serde_json::from_str::<Rename>(json).ok().map(|rename| rename.serial)
}

#[derive(Clone, Default)]
pub struct Renames(BTreeMap<String, Rename>);

impl Renames {
    pub async fn read(store: &dyn Store) -> Result<Renames> {
        let records = store.list(RecordTable::Renames).await?.into_iter();
        let renames = records.filter_map(|(name, json)| Some((name, serde_json::from_str::<Rename>(&json).ok()?)));
        Ok(Renames(renames.filter(|(name, rename)| *name != rename.to).collect()))
    }

    pub async fn add(store: &dyn Store, old: &str, new: &str) -> Result<()> {
        let last = store.list(RecordTable::Renames).await?.iter().filter_map(|(_, json)| serial_of(json)).max();
        let at = clock::now();
        let serial = at.max(last.map_or(0, |last| last + 1));
        let json = serde_json::to_string(&Rename { format: 1, to: new.into(), at, serial }).ok();
        store.put(RecordTable::Renames, new, json.clone()).await?;
        store.put(RecordTable::Renames, old, json).await
    }

    /// Takes a backup's record, unless the store has a later one for that name.
    pub async fn merge(store: &dyn Store, name: &str, json: String) -> Result<()> {
        let stored = store.get(RecordTable::Renames, name).await?;
        if serial_of(&json) > stored.as_deref().and_then(serial_of) {
            store.put(RecordTable::Renames, name, Some(json)).await?;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_former(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn former_names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn renamed_at(&self, name: &str) -> Option<UnixSeconds> {
        self.0.get(name).map(|rename| rename.at)
    }

    pub fn current<'a>(&'a self, name: &'a str) -> &'a str {
        let names = std::iter::successors(Some(name), |name| Some(self.0.get(*name)?.to.as_str()));
        names.take(self.0.len() + 1).last().unwrap_or(name)
    }

    /// The current name, and every former name that leads to it.
    pub fn all_names<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let current = self.current(name);
        self.former_names().filter(move |former| self.current(former) == current).chain([current])
    }

    pub fn apply(&self, name: &mut String) {
        if self.is_former(name) {
            *name = self.current(name).to_owned();
        }
    }

    /// For an author or an owner, which may be an account at an origin.
    pub fn apply_to_author(&self, author: &mut String) {
        if let Some((origin, user)) = split_account_name(author) {
            *author = account_name(self.current(origin), user);
        }
    }

    pub fn apply_to_grant(&self, grant: &mut Grant) {
        for name in [&mut grant.origin].into_iter().chain(&mut grant.sites).chain(&mut grant.relays_for) {
            self.apply(name);
        }
    }

    pub fn apply_to_site(&self, site: &mut Option<Site>) {
        if let Some(Site::Named(name) | Site::Own(name)) = site {
            self.apply(name);
        }
    }

    pub fn apply_to_submissions(&self, submissions: &mut Submissions) {
        let runs = submissions.values_mut().flat_map(|submission| submission.runs.values_mut());
        for place in runs.filter_map(|run| run.place.as_mut()) {
            self.apply_to_site(&mut place.value.site);
        }
    }

    pub fn apply_to_delivery(&self, Delivery { origin, batch, .. }: &mut Delivery) {
        if self.is_empty() {
            return;
        }
        self.apply(origin);
        for job in &mut batch.jobs {
            self.apply_to_submissions(&mut job.submissions);
        }
        let of_readings = batch.capacity.iter_mut().map(|reading| &mut reading.site);
        for site in of_readings.chain(batch.node_lists.iter_mut().map(|list| &mut list.site)) {
            self.apply_to_site(site);
        }
        for site in batch.samples.iter_mut().filter_map(|sample| sample.site.as_mut()) {
            self.apply(site);
        }
    }
}
