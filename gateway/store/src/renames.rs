//! The former names of origins and sites.
//!
//! An origin's own machines use the origin's name as their site, so origins and sites share one set of names. Data that
//! still arrives under a former name, from an agent, a settings file or a backup, is given the current name.

use std::collections::BTreeMap;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Delivery;
use gridscope_schema::facts::{Site, Submissions};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::record_table::{RecordStore, RecordTable};
use crate::records::{Record, Records, Stored};

/// One rename, stored under the former name. A name that is in use again points to itself, so that a restore cannot
/// make it a former name again.
#[derive(Clone, Serialize, Deserialize)]
struct Rename {
    to: String,
    at: UnixSeconds,
    /// Rises with each rename, even if the clock goes back.
    serial: i64,
}

impl Record for Rename {
    const TABLE: RecordTable = RecordTable::Renames;
}

/// All renames, by former name.
#[derive(Clone, Default)]
pub struct Renames(BTreeMap<String, Rename>);

impl Renames {
    pub async fn read(store: &dyn RecordStore) -> Result<Renames> {
        let renames = Records::<Rename>::new(store).list().await?;
        Ok(Renames(renames.into_iter().filter(|(name, rename)| *name != rename.to).collect()))
    }

    /// Records that `old` is now called `new`.
    pub async fn add(store: &dyn RecordStore, old: &str, new: &str) -> Result<()> {
        let records = Records::<Rename>::new(store);
        let next_serial = records.list().await?.iter().map(|(_, rename)| rename.serial + 1).max().unwrap_or(0);
        let at = clock::now();
        let rename = Rename { to: new.into(), at, serial: at.max(next_serial) };
        records.put(new, &rename).await?;
        records.put(old, &rename).await
    }

    /// Stores a rename from a backup, unless the store has a later one for that name.
    pub async fn merge(store: &dyn RecordStore, name: &str, json: String) -> Result<()> {
        let Some(restored) = Stored::<Rename>::decode(&json).valid() else { return Ok(()) };
        let later = |stored: Option<Rename>| {
            Ok(stored.filter(|stored| stored.serial >= restored.serial).or_else(|| Some(restored.clone())))
        };
        Records::new(store).update(name, later).await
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

    /// Follows the renames from `name` to its current name.
    pub fn current<'a>(&'a self, name: &'a str) -> &'a str {
        let names = std::iter::successors(Some(name), |name| Some(self.0.get(*name)?.to.as_str()));
        names.take(self.0.len() + 1).last().unwrap_or(name)
    }

    /// Returns the current name, and every former name that leads to it.
    pub fn all_names<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let current = self.current(name);
        self.former_names().filter(move |former| self.current(former) == current).chain([current])
    }

    /// Replaces a former name with the current name.
    pub fn apply(&self, name: &mut String) {
        if self.is_former(name) {
            *name = self.current(name).to_owned();
        }
    }

    pub fn apply_to_site(&self, site: &mut Option<Site>) {
        if let Some(Site::Named(name) | Site::Own(name)) = site {
            self.apply(name);
        }
    }

    pub fn apply_to_submissions(&self, submissions: &mut Submissions) {
        let runs = submissions.values_mut().flat_map(|submission| submission.runs.values_mut());
        for place in runs.filter_map(|run| run.placement.as_mut()) {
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
        for capacity in &mut batch.capacity {
            self.apply_to_site(&mut capacity.site);
        }
        for list in &mut batch.node_lists {
            self.apply_to_site(&mut list.site);
        }
        for site in batch.samples.iter_mut().filter_map(|sample| sample.site.as_mut()) {
            self.apply(site);
        }
    }
}
