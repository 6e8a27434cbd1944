//! What a site's admins say of it: its links, its benchmark score, its pledge, and its thresholds.

use std::collections::BTreeMap;

use async_graphql::{InputObject, SimpleObject};
use gridscope_report::thresholds::Threshold;
use gridscope_store::renames::Renames;
use gridscope_store::{RecordTable, Result, Store, StoreError};
use gridscope_transport::client::Url;
use serde::{Deserialize, Serialize};

use crate::graphql::scalars::Time;

const MAX_LINKS: usize = 12;
const MAX_PLEDGES: usize = 100;
const MAX_THRESHOLDS: usize = 200;

/// One of a site's own pages, such as its tickets, storage or quotas.
#[derive(SimpleObject, InputObject, Clone, Serialize, Deserialize)]
#[graphql(input_name = "LinkInput")]
pub struct Link {
    /// What to call it, in up to 60 characters.
    label: String,
    /// Its http(s) address.
    url: String,
}

/// A site's benchmark score and its pledge. They hold until the next.
#[derive(SimpleObject, InputObject, Clone, Serialize, Deserialize)]
#[graphql(input_name = "PledgeInput")]
pub struct Pledge {
    /// From when.
    pub since: Time,
    /// The mean HEPScore23 of one of its cores.
    pub hs23_per_core: f64,
    /// The power that it has pledged, if it has.
    pub pledged_hs23: Option<f64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    format: u32,
    pub links: Vec<Link>,
    /// The earliest first.
    pub pledges: Vec<Pledge>,
    #[serde(default)]
    pub thresholds: Vec<Threshold>,
}

impl Entry {
    fn is_empty(&self) -> bool {
        self.links.is_empty() && self.pledges.is_empty() && self.thresholds.is_empty()
    }
}

pub async fn thresholds(store: &dyn Store, site: &str) -> Result<Vec<Threshold>> {
    let entry = store.get(RecordTable::Sites, site).await?.and_then(|json| serde_json::from_str::<Entry>(&json).ok());
    Ok(entry.unwrap_or_default().thresholds)
}

pub async fn all(store: &dyn Store) -> Result<BTreeMap<String, Entry>> {
    let stored = store.list(RecordTable::Sites).await?.into_iter();
    let entries = stored.filter_map(|(site, json)| Some((site, serde_json::from_str::<Entry>(&json).ok()?)));
    Ok(entries.filter(|(_, entry)| !entry.is_empty()).collect())
}

/// Moves entries to their sites' current names. A site that is merged into keeps the links, pledges and thresholds that it has.
pub async fn rename(store: &dyn Store, renames: &Renames) -> Result<()> {
    for (site, old) in all(store).await?.into_iter().filter(|(site, _)| renames.is_former(site)) {
        let name = renames.current(&site);
        let kept = all(store).await?.remove(name).unwrap_or_default();
        let links = kept.links.is_empty().then_some(old.links);
        let pledges = kept.pledges.is_empty().then_some(old.pledges);
        describe(store, name, links, pledges, kept.thresholds.is_empty().then_some(old.thresholds)).await?;
        describe(store, &site, Some(Vec::new()), Some(Vec::new()), Some(Vec::new())).await?;
    }
    Ok(())
}

pub fn check_name(site: &str) -> std::result::Result<(), String> {
    (1..=200).contains(&site.len()).then_some(()).ok_or_else(|| "a site's name has 1 to 200 characters".into())
}

fn check(site: &str, Entry { links, pledges, thresholds, .. }: &Entry) -> std::result::Result<(), String> {
    check_name(site)?;
    if links.len() > MAX_LINKS || pledges.len() > MAX_PLEDGES || thresholds.len() > MAX_THRESHOLDS {
        return Err(format!(
            "a site has at most {MAX_LINKS} links and {MAX_PLEDGES} pledges, and {MAX_THRESHOLDS} thresholds"
        ));
    }
    thresholds.iter().try_for_each(Threshold::check)?;
    for Link { label, url } in links {
        let is_web = url.starts_with("https://") || url.starts_with("http://");
        if !(1..=60).contains(&label.trim().chars().count()) || url.len() > 2000 || !is_web || Url::parse(url).is_err()
        {
            return Err(format!("the link {label:?} needs a label of up to 60 characters, and an http(s) address"));
        }
    }
    let is_sane = |pledge: &Pledge| {
        pledge.hs23_per_core > 0.0
            && pledge.hs23_per_core <= 1000.0
            && pledge.pledged_hs23.is_none_or(|power| power > 0.0)
    };
    if !pledges.iter().all(is_sane) {
        return Err("a core's score is above 0 and at most 1000, and a pledge is above 0".into());
    }
    pledges
        .is_sorted_by(|a, b| a.since.0 < b.since.0)
        .then_some(())
        .ok_or_else(|| "two pledges begin at the same time".into())
}

/// What is `None` stays as it is.
pub async fn describe(
    store: &dyn Store,
    site: &str,
    links: Option<Vec<Link>>,
    pledges: Option<Vec<Pledge>>,
    thresholds: Option<Vec<Threshold>>,
) -> Result<()> {
    loop {
        let stored = store.get(RecordTable::Sites, site).await?;
        let before: Entry = stored.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let mut entry = Entry {
            format: 1,
            links: links.clone().unwrap_or(before.links),
            pledges: pledges.clone().unwrap_or(before.pledges),
            thresholds: thresholds.clone().unwrap_or(before.thresholds),
        };
        entry.pledges.sort_by_key(|pledge| pledge.since.0);
        check(site, &entry).map_err(StoreError::Refused)?;
        // An empty entry is stored too, so that a restore does not bring back an earlier one.
        if store.swap(RecordTable::Sites, site, stored.as_deref(), serde_json::to_string(&entry).ok()).await? {
            return Ok(());
        }
    }
}
