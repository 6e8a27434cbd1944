//! Readings of capacity. Of those that share an origin, a site, a supplier and five minutes, the last is kept.

use std::collections::BTreeMap;
use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::batch::Capacity;
use gridscope_store::export::{Export, RECORDS_AT_ONCE, supplier};
use gridscope_store::{CAPACITY_STEP_SECONDS, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Engine;
use super::bulk::{Target, When, Write};
use super::hours::{Mark, Period};
use super::rows::{pack, unpack};
use super::search::take_list;

#[derive(Serialize, Deserialize)]
struct Stored {
    key: String,
    origin: String,
    site: String,
    supplier: String,
    at: UnixSeconds,
    kept: Kept,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    reading: String,
}

fn within(range: &Range<UnixSeconds>) -> Value {
    json!({ "range": { "at": { "gte": range.start, "lt": range.end } } })
}

/// A reading's version is its second within its step.
fn unless_later(at: UnixSeconds) -> When {
    When::NotOlder((at % CAPACITY_STEP_SECONDS + CAPACITY_STEP_SECONDS) as u64)
}

/// The last of each group, oldest first.
fn last_of<K: Ord>(mut all: Vec<Stored>, group: impl Fn(&Stored) -> K) -> Result<Vec<(String, Capacity)>> {
    all.sort_by(|a, b| (a.at, &a.origin, &a.site).cmp(&(b.at, &b.origin, &b.site)));
    let last: BTreeMap<K, usize> = all.iter().map(group).zip(0..).collect();
    let mut places: Vec<usize> = last.into_values().collect();
    places.sort_unstable();
    places.into_iter().map(|at| Ok((all[at].origin.clone(), unpack(&all[at].kept.reading)?))).collect()
}

impl Engine {
    pub(crate) async fn save_readings(&self, origin: &str, supplier: &str, readings: &[Capacity]) -> Result<()> {
        let write = |reading: &Capacity| {
            let (site, at) = (reading.site_name(origin).unwrap_or_default(), reading.at);
            let name = json!([at / CAPACITY_STEP_SECONDS, origin, site, supplier]).to_string();
            let stored = Stored {
                key: blake3::hash(name.as_bytes()).to_hex()[..32].into(),
                origin: origin.into(),
                site: site.into(),
                supplier: supplier.into(),
                at,
                kept: Kept { reading: pack(reading) },
            };
            Write::put(Target::Alias(&self.layout.readings), &stored.key, unless_later(at), &stored)
        };
        self.connection.write(&readings.iter().map(write).collect::<Vec<_>>()).await?;
        let times = readings.iter().map(|reading| reading.at).filter(|at| PLAUSIBLE_DATES.contains(at));
        let period = times.map(|at| Period { from: at, to: at + 1 }).reduce(Period::join);
        self.connection.write(period.map(|period| self.mark(&Mark::Capacity(period))).as_slice()).await.map(drop)
    }

    pub(crate) async fn capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        let all = self.connection.scan(&self.layout.readings, &within(&range), "key").await?;
        last_of(all, |it| (it.at / CAPACITY_STEP_SECONDS, it.origin.clone(), it.site.clone()))
    }

    pub(crate) async fn latest_capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.connection.refresh(&self.layout.readings).await?;
        let sources = ["origin", "site"].map(|field| json!({ "terms": { "field": field } }));
        let last = json!({ "last": { "top_hits": { "size": 1, "sort": [{ "at": "desc" }] } } });
        let mut all = Vec::new();
        let keep = |_, mut bucket: Value| {
            let mut hits = take_list(&mut bucket["last"]["hits"]["hits"]).into_iter();
            hits.try_for_each(|hit| self.connection.source(hit).map(|stored| all.push(stored)))
        };
        self.connection.groups(&self.layout.readings, &within(&range), &sources, (last, 1000), keep).await?;
        last_of(all, |it| (it.origin.clone(), it.site.clone()))
    }

    /// They are overwritten with nothing: once deleted, their versions would bar them from being imported again.
    pub(crate) async fn remove_readings(&self, query: &Value) -> Result<()> {
        let all: Vec<Stored> = self.connection.scan(&self.layout.readings, query, "key").await?;
        let erase =
            |it: &Stored| Write::put(Target::Alias(&self.layout.readings), &it.key, unless_later(it.at), &json!({}));
        self.connection.write(&all.iter().map(erase).collect::<Vec<_>>()).await?;
        self.connection.write(&[self.mark(&Mark::Capacity(Period::ALWAYS))]).await.map(drop)
    }

    pub(crate) async fn export_readings(&self, after: Option<&str>) -> Result<Export> {
        self.connection.refresh(&self.layout.readings).await?;
        let (mut export, query) = (Export::default(), json!({ "exists": { "field": "key" } }));
        for hit in self.connection.hits_after(&self.layout.readings, &query, "key", after, RECORDS_AT_ONCE).await? {
            let stored: Stored = self.connection.source(hit)?;
            export.batch(&stored.origin, supplier(stored.supplier)).capacity.push(unpack(&stored.kept.reading)?);
            export.next = Some(stored.key);
        }
        Ok(export)
    }
}
