//! Capacity samples. For each origin, site, provenance and five-minute step, only the last sample is stored.

use std::collections::BTreeMap;
use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::batch::Capacity;
use gridscope_schema::document::Provenance;
use gridscope_store::export::{EXPORT_BATCH_SIZE, ExportPage, provenance_from_key, provenance_key};
use gridscope_store::{CAPACITY_STEP_SECONDS, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::bulk::{Condition, Target, Write};
use crate::composite::GroupSearch;
use crate::encoding::{decode_value, encode_value, hashed_id};
use crate::engine::Engine;
use crate::markers::{DirtyMarker, Period};
use crate::reader::Reader;
use crate::search::take_array;

const SITE_BATCH_SIZE: usize = 1000;

#[derive(Serialize, Deserialize)]
struct StoredSample {
    /// The document's id, as a field to sort by.
    key: String,
    origin: String,
    site: String,
    #[serde(rename = "supplier")]
    provenance: String,
    at: UnixSeconds,
    #[serde(rename = "kept")]
    unindexed: Unindexed,
}

#[derive(Serialize, Deserialize)]
struct Unindexed {
    /// The encoded [`Capacity`].
    #[serde(rename = "reading")]
    sample: String,
}

impl StoredSample {
    fn new(origin: &str, provenance: &str, sample: &Capacity) -> StoredSample {
        let site = sample.site_name(origin).unwrap_or_default();
        let step = sample.at / CAPACITY_STEP_SECONDS;
        StoredSample {
            key: hashed_id(&json!([step, origin, site, provenance]).to_string()),
            origin: origin.into(),
            site: site.into(),
            provenance: provenance.into(),
            at: sample.at,
            unindexed: Unindexed { sample: encode_value(sample) },
        }
    }

    /// Returns the condition that the step has no later sample. The version is the sample's second within its step,
    /// plus one step so that it is positive for times before 1970 too.
    fn write_condition(&self) -> Condition {
        Condition::VersionAtMost((self.at % CAPACITY_STEP_SECONDS + CAPACITY_STEP_SECONDS) as u64)
    }
}

/// Returns the query for the samples within `range`.
fn time_query(range: &Range<UnixSeconds>) -> Value {
    json!({ "range": { "at": { "gte": range.start, "lt": range.end } } })
}

/// Returns the last sample of each group with the sample's origin, oldest first.
fn last_of_each_group<K: Ord>(
    mut samples: Vec<StoredSample>,
    group_of: impl Fn(&StoredSample) -> K,
) -> Result<Vec<(String, Capacity)>> {
    samples.sort_by(|left, right| (left.at, &left.origin, &left.site).cmp(&(right.at, &right.origin, &right.site)));
    let mut last_position_by_group = BTreeMap::new();
    for (position, sample) in samples.iter().enumerate() {
        last_position_by_group.insert(group_of(sample), position);
    }
    let mut positions: Vec<usize> = last_position_by_group.into_values().collect();
    positions.sort_unstable();
    let last_samples = positions.into_iter().map(|position| &samples[position]);
    last_samples.map(|stored| Ok((stored.origin.clone(), decode_value(&stored.unindexed.sample)?))).collect()
}

/// Returns each origin's last matching sample of each site.
async fn last_samples(reader: &Reader<'_>, query: &Value) -> Result<Vec<StoredSample>> {
    let search = GroupSearch {
        query,
        sources: &[json!({ "terms": { "field": "origin" } }), json!({ "terms": { "field": "site" } })],
        aggregations: json!({ "last": { "top_hits": { "size": 1, "sort": [{ "at": "desc" }] } } }),
        page_size: SITE_BATCH_SIZE,
    };
    let mut samples = Vec::new();
    let collect_sample = |_, mut bucket: Value| {
        for hit in take_array(&mut bucket["last"]["hits"]["hits"]) {
            samples.push(reader.engine.connection.parse_source(hit)?);
        }
        Ok(())
    };
    reader.for_each_group(search, collect_sample).await?;
    Ok(samples)
}

impl Engine {
    pub async fn save_capacity(&self, origin: &str, provenance: &Provenance, samples: &[Capacity]) -> Result<()> {
        let mut writes = Vec::with_capacity(samples.len());
        for sample in samples {
            let stored = StoredSample::new(origin, provenance_key(provenance), sample);
            let target = Target::Alias(&self.layout.capacity_samples);
            writes.push(Write::put(target, &stored.key, stored.write_condition(), &stored));
        }
        self.connection.write(&writes).await?;

        let times = samples.iter().map(|sample| sample.at).filter(|time| PLAUSIBLE_DATES.contains(time));
        let period = times.map(|time| Period { from: time, to: time + 1 }).reduce(Period::hull);
        if let Some(period) = period {
            self.save_markers(&[DirtyMarker::Capacity(period)]).await?;
        }
        Ok(())
    }

    /// Returns each origin's last sample of each site in each step within `range`, oldest first.
    pub async fn capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        let samples = self.connection.scan(&self.layout.capacity_samples, &time_query(&range), "key").await?;
        last_of_each_group(samples, |sample| {
            (sample.at / CAPACITY_STEP_SECONDS, sample.origin.clone(), sample.site.clone())
        })
    }

    /// Returns each origin's last sample of each site within `range`, oldest first.
    pub async fn latest_capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.connection.refresh(&self.layout.capacity_samples).await?;
        let query = &time_query(&range);
        let alias = &self.layout.capacity_samples;
        let samples = self.read_index(alias, |reader| async move { last_samples(&reader, query).await }).await?;
        last_of_each_group(samples, |sample| (sample.origin.clone(), sample.site.clone()))
    }

    /// Returns the time of the first searchable sample within `range`.
    pub async fn first_capacity_sample_time(&self, range: &Range<UnixSeconds>) -> Result<Option<UnixSeconds>> {
        self.connection.min_value(&self.layout.capacity_samples, &time_query(range), "at").await
    }

    pub async fn remove_capacity_of_import(&self, origin: &str, import_id: &str) -> Result<()> {
        let terms = json!([{ "term": { "origin": origin } }, { "term": { "supplier": import_id } }]);
        self.remove_capacity(&json!({ "bool": { "filter": terms } })).await
    }

    pub async fn remove_capacity_of_origin_or_site(&self, name: &str) -> Result<()> {
        let terms = json!([{ "term": { "origin": name } }, { "term": { "site": name } }]);
        self.remove_capacity(&json!({ "bool": { "should": terms } })).await
    }

    /// Overwrites the matching samples with empty documents. A deletion would raise their versions, and the same
    /// samples could then not be imported again.
    async fn remove_capacity(&self, query: &Value) -> Result<()> {
        let alias = &self.layout.capacity_samples;
        let mut writes = Vec::new();
        for stored in self.connection.scan::<StoredSample>(alias, query, "key").await? {
            writes.push(Write::put(Target::Alias(alias), &stored.key, stored.write_condition(), &json!({})));
        }
        self.connection.write(&writes).await?;
        self.save_markers(&[DirtyMarker::Capacity(Period::ALL_TIME)]).await
    }

    pub async fn export_capacity(&self, after: Option<&str>) -> Result<ExportPage> {
        let alias = &self.layout.capacity_samples;
        self.connection.refresh(alias).await?;
        let not_removed = json!({ "exists": { "field": "key" } });
        let mut page = ExportPage::default();
        for hit in self.connection.hits_after(alias, &not_removed, "key", after, EXPORT_BATCH_SIZE).await? {
            let stored: StoredSample = self.connection.parse_source(hit)?;
            let sample = decode_value(&stored.unindexed.sample)?;
            page.batch_mut(&stored.origin, provenance_from_key(stored.provenance)).capacity.push(sample);
            page.next = Some(stored.key);
        }
        Ok(page)
    }
}
