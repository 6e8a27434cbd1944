//! Recomputes the usage and capacity indexes, for clients that query the cluster directly.
//!
//! The hours that [`DirtyMarker`]s name are computed from scratch and replaced, never incremented. A marker is deleted
//! only after its hours have been replaced.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::field::Field;
use gridscope_schema::time::{HOUR, Watermarks, start_of_hour};
use gridscope_store::indexes::{Index, IntervalRow, TIME_COLUMN, hourly};
use gridscope_store::pilots::Pilots;
use gridscope_store::query::{Aggregation, Bucket, Filter, MAX_GROUPS, UsageBucket, UsageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, pilots};
use serde_json::{Value, json};

use crate::bulk::{Condition, Target, Write};
use crate::engine::Engine;
use crate::filter::to_query;
use crate::lease::Lease;
use crate::markers::{ALL_ORIGINS, DirtyMarker, Period, extend_period};
use crate::rows;
use crate::search::MAX_HITS;

/// The length of time that is recomputed in one step.
const BATCH_SECONDS: i64 = 48 * HOUR;

/// Returns the query for the hourly documents within `hours`.
fn hours_query(hours: &Range<UnixSeconds>) -> Value {
    json!({ "range": { TIME_COLUMN: { "gte": hours.start, "lt": hours.end, "format": "epoch_second" } } })
}

/// Returns the query for the documents of the usage index within `hours` that match `filter`.
fn usage_query(filter: &Filter, hours: &Range<UnixSeconds>) -> Value {
    json!({ "bool": { "filter": [to_query(filter), hours_query(hours)] } })
}

fn earliest(left: Option<UnixSeconds>, right: Option<UnixSeconds>) -> Option<UnixSeconds> {
    left.into_iter().chain(right).min()
}

#[async_trait]
impl pilots::Queries for Engine {
    async fn aggregate(&self, scope: &Scope, request: Aggregation) -> Result<Arc<Vec<Bucket>>> {
        let request = Aggregation { filter: scope.restrict(request.filter), ..request };
        let request = &request;
        self.read(|reader| async move { reader.aggregate(request, MAX_GROUPS).await }).await.map(Arc::new)
    }

    async fn usage(&self, scope: &Scope, request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>> {
        let request = UsageRequest { filter: scope.restrict(request.filter), ..request };
        let request = &request;
        self.read(|reader| async move { reader.usage(request, MAX_GROUPS).await }).await.map(Arc::new)
    }
}

impl Engine {
    /// Recomputes all hours that the markers name.
    pub async fn recompute_hours(&self, markers: &[DirtyMarker], lease: &mut Lease<'_>) -> Result<()> {
        let mut usage_periods = BTreeMap::new();
        let mut capacity_period: Option<Period> = None;
        for marker in markers {
            match marker {
                DirtyMarker::Usage(origin, period) => extend_period(&mut usage_periods, origin.clone(), *period),
                DirtyMarker::Capacity(period) => {
                    capacity_period = Some(capacity_period.map_or(*period, |known| known.hull(*period)));
                }
            }
        }
        self.recompute_usage(usage_periods, lease).await?;
        if let Some(period) = capacity_period {
            self.recompute_capacity(period.hours_within(&PLAUSIBLE_DATES), lease).await?;
        }
        Ok(())
    }

    /// Recomputes each origin's period, but only the hours that are over. A partial hour would look like a drop in the
    /// claimed cores.
    async fn recompute_usage(
        &self,
        mut periods_by_origin: BTreeMap<String, Period>,
        lease: &mut Lease<'_>,
    ) -> Result<()> {
        let past = PLAUSIBLE_DATES.start..clock::now();
        periods_by_origin.retain(|_, period| !period.hours_within(&past).is_empty());
        let Some(whole_period) = periods_by_origin.values().copied().reduce(Period::hull) else { return Ok(()) };
        let watermarks = self.fresh_snapshot().await?.watermarks();

        // One origin's payloads decide in which hours another origin's pilots count, so all pilots are recomputed too.
        let all_hours = whole_period.hours_within(&past);
        for pilots in Pilots::find(self, &Scope::everything(), Filter::EVERYTHING, &all_hours, &watermarks).await? {
            periods_by_origin.insert(pilots.origin, whole_period);
        }
        for (origin, period) in periods_by_origin {
            self.recompute_usage_of_origin(&origin, period.hours_within(&past), &watermarks, lease).await?;
        }
        Ok(())
    }

    async fn recompute_usage_of_origin(
        &self,
        origin: &str,
        hours: Range<UnixSeconds>,
        watermarks: &Watermarks,
        lease: &mut Lease<'_>,
    ) -> Result<()> {
        let filter = if origin == ALL_ORIGINS { Filter::EVERYTHING } else { Filter::is(Field::Origin, origin) };
        let mut remaining = hours;
        while !remaining.is_empty() {
            let Some(start) = self.next_usage_hour(&filter, &remaining).await? else { break };
            let batch = start..remaining.end.min(start + BATCH_SECONDS);
            let request = hourly::usage_request(filter.clone(), batch.clone(), watermarks.clone());
            let buckets = pilots::counted_usage(self, &Scope::everything(), request.clone()).await?;
            let rows = hourly::usage_rows(&request, &buckets);
            self.replace_documents(Index::Usage, &usage_query(&filter, &batch), &rows, lease).await?;
            remaining.start = batch.end;
        }
        Ok(())
    }

    /// Returns the first of `hours` that has a usage document or may have usage. This skips years without any data.
    async fn next_usage_hour(&self, filter: &Filter, hours: &Range<UnixSeconds>) -> Result<Option<UnixSeconds>> {
        let mut first_time = self.first_stored_hour(Index::Usage, &usage_query(filter, hours)).await?;
        let attempts =
            to_query(&Filter::All(vec![filter.clone(), hourly::plausible_runs(), Filter::active_since(hours.start)]));
        for field in [Field::RunStart, Field::FalseStart] {
            let first_start = self.connection.min_value(&self.layout.rows, &attempts, rows::field_path(field)).await?;
            first_time = earliest(first_time, first_start);
        }
        let first_hour = first_time.map(|time| start_of_hour(time.max(hours.start)));
        Ok(first_hour.filter(|hour| *hour < hours.end))
    }

    async fn recompute_capacity(&self, hours: Range<UnixSeconds>, lease: &mut Lease<'_>) -> Result<()> {
        self.connection.refresh(&self.layout.capacity_samples).await?;
        let mut remaining = hours;
        while !remaining.is_empty() {
            let first_sample = self.first_capacity_sample_time(&remaining).await?;
            let first_document = self.first_stored_hour(Index::Capacity, &hours_query(&remaining)).await?;
            let Some(start) = earliest(first_sample, first_document).map(start_of_hour) else { break };
            let batch = start..remaining.end.min(start + BATCH_SECONDS);
            let rows = hourly::capacity_rows(&self.capacity(batch.clone()).await?);
            self.replace_documents(Index::Capacity, &hours_query(&batch), &rows, lease).await?;
            remaining.start = batch.end;
        }
        Ok(())
    }

    /// Returns the first hour for which an index has a document that matches `query`.
    async fn first_stored_hour(&self, index: Index, query: &Value) -> Result<Option<UnixSeconds>> {
        let alias = self.layout.alias(index);
        self.connection.refresh(&alias).await?;
        let millis = self.connection.min_value(&alias, query, TIME_COLUMN).await?;
        Ok(millis.map(|millis| millis / 1000))
    }

    /// Replaces the documents that match `query` with `rows`. Most documents are unchanged, and are not written again.
    async fn replace_documents(
        &self,
        index: Index,
        query: &Value,
        rows: &[IntervalRow],
        lease: &mut Lease<'_>,
    ) -> Result<()> {
        let alias = self.layout.alias(index);
        let mut old_documents = self.hourly_documents(&alias, query).await?;
        let mut writes = Vec::new();
        for row in rows {
            let id = row.id();
            let mut document = Value::from(index.document(row));
            if old_documents.remove(&id).as_ref() != Some(&document) {
                document[rows::INTERNAL] = json!({ "id": id });
                writes.push(Write::put(Target::Alias(&alias), &id, Condition::Always, &document));
            }
        }
        for obsolete_id in old_documents.keys() {
            writes.push(Write::delete(&alias, obsolete_id, Condition::Always));
        }
        lease.renew().await?;
        self.connection.write(&writes).await?;
        self.connection.refresh(&alias).await
    }

    /// Returns the `_source` of each hourly document that matches `query`, by id.
    async fn hourly_documents(&self, alias: &str, query: &Value) -> Result<HashMap<String, Value>> {
        let mut documents = HashMap::new();
        let mut after: Option<String> = None;
        loop {
            let hits = self.connection.hits_after(alias, query, "internal.id", after.as_deref(), MAX_HITS).await?;
            let is_last_page = hits.len() < MAX_HITS;
            for mut hit in hits {
                after = hit["_id"].as_str().map(String::from);
                if let Some(id) = &after {
                    documents.insert(id.clone(), hit["_source"].take());
                }
            }
            if is_last_page {
                return Ok(documents);
            }
        }
    }
}
