//! Keeps the usage and capacity indexes level with the attempts and the readings, for those who ask the cluster itself.
//!
//! Each write leaves a mark of the time that it touched, before it is acknowledged. The marked hours are computed
//! anew and replaced, never added to, and only then do their marks go.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::field::Field;
use gridscope_schema::time::{HOUR, Watermarks, start_of_hour};
use gridscope_store::indexes::{HourRow, Index, TIME, hourly};
use gridscope_store::pilots::Pilots;
use gridscope_store::query::{Aggregation, Bucket, Filter, MAX_GROUPS, UsageBucket, UsageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, pilots};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bulk::{Target, When, Write};
use super::search::WINDOW;
use super::state::Kind;
use super::upkeep::Lease;
use super::{Engine, rows};

const SECONDS_AT_ONCE: i64 = 48 * HOUR;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Period {
    pub from: UnixSeconds,
    pub to: UnixSeconds,
}

impl Period {
    pub const ALWAYS: Period = Period { from: i64::MIN, to: i64::MAX };

    pub fn join(self, other: Period) -> Period {
        Period { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    /// The whole hours that it touches within `bounds`.
    fn hours(self, bounds: &Range<UnixSeconds>) -> Range<UnixSeconds> {
        start_of_hour(self.from.max(bounds.start))..start_of_hour(self.to.saturating_add(HOUR - 1).min(bounds.end))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    /// Of this origin, or with no name of all.
    Usage(String, Period),
    Capacity(Period),
}

fn within(hours: &Range<UnixSeconds>) -> Value {
    json!({ "range": { TIME: { "gte": hours.start, "lt": hours.end, "format": "epoch_second" } } })
}

#[async_trait]
impl pilots::Queries for Engine {
    async fn aggregate(&self, scope: &Scope, request: Aggregation) -> Result<Arc<Vec<Bucket>>> {
        let request = Aggregation { filter: scope.restrict(request.filter), ..request };
        Engine::aggregate(self, &request, MAX_GROUPS).await.map(Arc::new)
    }

    async fn usage(&self, scope: &Scope, request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>> {
        let request = UsageRequest { filter: scope.restrict(request.filter), ..request };
        Engine::usage(self, &request, MAX_GROUPS).await.map(Arc::new)
    }
}

impl Engine {
    pub(crate) fn mark(&self, mark: &Mark) -> Write {
        self.record(Kind::Mark, &format!("{:032x}", fastrand::u128(..)), Some(json!(mark).to_string()), When::Always)
    }

    /// Usage is kept only for hours that are over, as a part of an hour would read as a fall in claimed cores.
    pub(crate) async fn update_hours(&self, marks: &[Mark], lease: &mut Lease<'_>) -> Result<()> {
        let (mut usage, mut capacity) = (BTreeMap::<String, Period>::new(), None::<Period>);
        for mark in marks {
            match mark {
                Mark::Usage(origin, period) => {
                    _ = usage.entry(origin.clone()).and_modify(|all| *all = all.join(*period)).or_insert(*period)
                }
                Mark::Capacity(period) => capacity = Some(capacity.map_or(*period, |all| all.join(*period))),
            }
        }
        let now = super::now();
        usage.retain(|_, period| !period.hours(&(PLAUSIBLE_DATES.start..now)).is_empty());
        if !usage.is_empty() {
            let clocks = self.renew_view(true).await?.watermarks();
            // Payloads decide in which hours other origins' pilots count.
            let all = usage.values().copied().reduce(Period::join).unwrap_or(Period::ALWAYS);
            let hours = all.hours(&(PLAUSIBLE_DATES.start..now));
            for pilots in Pilots::find(self, &Scope::everything(), Filter::EVERYTHING, &hours, &clocks).await? {
                usage.insert(pilots.origin, all);
            }
            for (origin, period) in usage {
                self.update_usage(&origin, period.hours(&(PLAUSIBLE_DATES.start..now)), &clocks, lease).await?;
            }
        }
        let Some(period) = capacity else { return Ok(()) };
        self.update_capacity(period.hours(&PLAUSIBLE_DATES), lease).await
    }

    /// The first hour that has a document already.
    async fn first_kept(&self, index: Index, query: &Value) -> Result<Option<UnixSeconds>> {
        self.connection.refresh(&self.layout.alias(index)).await?;
        Ok(self.connection.extent(&self.layout.alias(index), query, TIME).await?.map(|(millis, _)| millis / 1000))
    }

    async fn update_usage(
        &self,
        origin: &str,
        due: Range<UnixSeconds>,
        clocks: &Watermarks,
        lease: &mut Lease<'_>,
    ) -> Result<()> {
        let filter = if origin.is_empty() { Filter::EVERYTHING } else { Filter::is(Field::Origin, origin) };
        let query = rows::query(&filter);
        let mut from = due.start;
        while from < due.end {
            // Where nothing ran and nothing is kept, years can be passed over.
            let mut next = self
                .first_kept(Index::Usage, &json!({ "bool": { "filter": [query, within(&(from..due.end))] } }))
                .await?;
            let lasting = rows::query(&Filter::All(vec![filter.clone(), hourly::counted(), Filter::lasts_past(from)]));
            for field in [Field::RunStart, Field::FalseStart] {
                let first = self.connection.extent(&self.layout.rows, &lasting, rows::path(field)).await?;
                next = next.into_iter().chain(first.map(|(least, _)| least)).min();
            }
            let Some(start) = next.map(|at| start_of_hour(at.max(from))).filter(|start| *start < due.end) else {
                break;
            };
            let some = start..due.end.min(start + SECONDS_AT_ONCE);
            let request = hourly::usage_request(filter.clone(), some.clone(), clocks.clone());
            let buckets = pilots::counted_usage(self, &Scope::everything(), request).await?;
            let kept = json!({ "bool": { "filter": [query, within(&some)] } });
            self.replace(Index::Usage, &kept, &hourly::usage_rows(start, &buckets), lease).await?;
            from = some.end;
        }
        Ok(())
    }

    async fn update_capacity(&self, due: Range<UnixSeconds>, lease: &mut Lease<'_>) -> Result<()> {
        self.connection.refresh(&self.layout.readings).await?;
        let mut from = due.start;
        while from < due.end {
            let later = json!({ "range": { "at": { "gte": from, "lt": due.end } } });
            let read = self.connection.extent(&self.layout.readings, &later, "at").await?.map(|(least, _)| least);
            let kept = self.first_kept(Index::Capacity, &within(&(from..due.end))).await?;
            let Some(start) = read.into_iter().chain(kept).min().map(start_of_hour) else { break };
            let some = start..due.end.min(start + SECONDS_AT_ONCE);
            let rows = hourly::capacity_rows(&self.capacity(some.clone()).await?);
            self.replace(Index::Capacity, &within(&some), &rows, lease).await?;
            from = some.end;
        }
        Ok(())
    }

    /// Makes `rows` all the documents that match `query`. Most of them are there already.
    async fn replace(&self, index: Index, query: &Value, rows: &[HourRow], lease: &mut Lease<'_>) -> Result<()> {
        let alias = self.layout.alias(index);
        let (mut kept, mut after) = (HashMap::<String, Value>::new(), None::<String>);
        loop {
            let hits = self.connection.hits_after(&alias, query, "internal.id", after.as_deref(), WINDOW).await?;
            let is_last = hits.len() < WINDOW;
            for mut hit in hits {
                after = hit["_id"].as_str().map(String::from);
                kept.extend(after.clone().map(|id| (id, hit["_source"].take())));
            }
            if is_last {
                break;
            }
        }
        let mut writes = Vec::new();
        for row in rows {
            let (id, mut document) = (row.id(), Value::from(index.document(row)));
            if kept.remove(&id).as_ref() != Some(&document) {
                document[rows::INTERNAL] = json!({ "id": id });
                writes.push(Write::put(Target::Alias(&alias), &id, When::Always, &document));
            }
        }
        writes.extend(kept.keys().map(|id| Write::delete(&alias, id, When::Always)));
        lease.renew().await?;
        self.connection.write(&writes).await?;
        self.connection.refresh(&alias).await
    }
}
