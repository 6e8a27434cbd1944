//! Usage from summaries.
//!
//! A block whose time on machines lies within one interval is read as a total. If an interval starts within that time,
//! and on the hour, the block is read by hour. The rows around any other edge are scanned.

use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Scalar;
use gridscope_schema::time::HOUR;

use super::definition::{self, Amounts, Definition};
use super::filters::{SummaryFilter, fields_of};
use super::header::Header;
use super::loaded::LoadedRows;
use super::plan::{Decision, Query};
use super::totals::{AmountSource, Fold, Group, KeySource, Read, Totals};
use super::{Source, Summaries};
use crate::error::{Result, blocking};
use crate::query::{Filter, UsageBucket, UsageRequest, UsageTotals};

pub const AMOUNT_COUNT: usize = UsageTotals::AMOUNT_COUNT;

impl Summaries {
    /// Returns the same buckets as [`Source::scan_usage`].
    pub async fn usage(
        &self,
        source: &dyn Source,
        max_groups: usize,
        request: UsageRequest,
    ) -> Result<Vec<UsageBucket>> {
        let query = UsageQuery::new(&request, max_groups);
        if query.candidates.is_empty() || !source.has_summaries().await? {
            return source.scan_usage(max_groups, request).await;
        }
        let checksums = source.checksums().await?;
        let totals = self.run(source, &checksums, checksums.top_blocks(), &query).await?;
        blocking(move || Ok(totals.into_groups().into_iter().filter_map(to_bucket).collect())).await
    }
}

/// A group's key starts with its interval, which is unknown for the hours outside the range.
fn to_bucket(Group { mut key, amounts }: Group) -> Option<UsageBucket> {
    let interval = key.remove(0)?.number()? as usize;
    let usage = UsageTotals::from_array(std::array::from_fn(|position| amounts[position].unwrap_or(0)));
    Some(UsageBucket { interval, key, usage })
}

pub(super) fn to_group(UsageBucket { interval, mut key, usage }: UsageBucket) -> Group {
    key.insert(0, Some(Scalar::Number(interval as i64)));
    Group { key, amounts: usage.to_array().map(Some).into() }
}

pub struct UsageQuery<'a> {
    request: &'a UsageRequest,
    max_groups: usize,
    filter: SummaryFilter,
    /// The summaries of usage that have all of the query's keys.
    candidates: Vec<&'static Definition>,
    /// The start of the range, the boundaries within it, and its end.
    edges: Arc<[UnixSeconds]>,
    /// The number of the interval in which the range starts.
    first_interval: usize,
}

impl<'a> UsageQuery<'a> {
    pub fn new(request: &'a UsageRequest, max_groups: usize) -> Self {
        let UsageRequest { range, boundaries, group_by, .. } = request;
        let filter = SummaryFilter::new(&request.filter);
        let is_candidate = |definition: &&Definition| {
            let has_keys = filter.keys.iter().chain(group_by).all(|field| definition.keys.contains(field));
            has_keys && !matches!(definition.amounts, Amounts::Metrics(_)) && !range.is_empty()
        };
        let candidates = definition::ALL.iter().filter(is_candidate).collect();
        let first_interval = boundaries.partition_point(|boundary| *boundary <= range.start);
        let inner = boundaries[first_interval..].iter().copied().take_while(|boundary| *boundary < range.end);
        let edges = [range.start].into_iter().chain(inner).chain([range.end]).collect();
        UsageQuery { request, max_groups, filter, candidates, edges, first_interval }
    }

    fn request_for(&self, rows: Filter) -> UsageRequest {
        let mut request = self.request.clone();
        request.filter = Filter::All(vec![rows, request.filter]);
        request
    }

    /// Returns the function that gives the number of a time's interval, or `None` for a time outside the range.
    fn interval_finder(&self) -> impl Fn(UnixSeconds) -> Option<Scalar<'static>> + Send + Sync + 'static {
        let edges = self.edges.clone();
        let first_interval = self.first_interval;
        move |time| {
            let edges_reached = edges.partition_point(|edge| *edge <= time);
            let is_in_range = (1..edges.len()).contains(&edges_reached);
            is_in_range.then(|| Scalar::Number((first_interval + edges_reached - 1) as i64))
        }
    }
}

#[async_trait]
impl Query for UsageQuery<'_> {
    fn filter(&self) -> &SummaryFilter {
        &self.filter
    }

    fn decide(&self, header: &Header, has_large_children: bool) -> Decision {
        let range = &self.request.range;
        let filter = header.simplify(&self.filter.summarised);
        let time = header.time_on_machines().filter(|time| time.start < range.end && range.start < time.end);
        let Some(time) = time.filter(|time| !time.is_empty() && filter != Filter::NOTHING) else {
            return Decision::Skip;
        };
        let first_cut = self.edges.partition_point(|edge| *edge <= time.start);
        let cuts = &self.edges[first_cut..self.edges.partition_point(|edge| *edge < time.end)];
        // A single cut leaves most of the children whole, and their totals are far fewer cells than the hours.
        let prefers_children = cuts.len() == 1 && has_large_children;
        if prefers_children
            || cuts.iter().any(|cut| cut % HOUR != 0)
            || !fields_of(&filter).is_subset(&self.filter.keys)
        {
            return Decision::Split;
        }

        let wanted = if cuts.is_empty() { Amounts::Usage } else { Amounts::HourlyUsage };
        let is_usable = |definition: &&Definition| definition.amounts == wanted && header.has(definition);
        let Some(definition) = self.candidates.iter().copied().find(is_usable) else { return Decision::Split };
        let interval_of = self.interval_finder();
        let interval = if cuts.is_empty() {
            KeySource::Constant(interval_of(time.start))
        } else {
            // The first hour can start before the block's time on machines, and before an edge that is no cut.
            let of_hour = move |hour: &Option<Scalar>| interval_of(hour.as_ref()?.number()?.max(time.start));
            KeySource::Mapped(definition.keys.len(), Arc::new(of_hour))
        };
        let fields = self.request.group_by.iter().filter_map(|field| definition.key_position(*field));
        let keys = [interval].into_iter().chain(fields.map(KeySource::Column)).collect();
        Decision::Read(Read {
            definition,
            filter,
            keys,
            amounts: (0..AMOUNT_COUNT).map(AmountSource::Column).collect(),
        })
    }

    fn empty_totals(&self) -> Totals {
        Totals::new(1 + self.request.group_by.len(), vec![Fold::Add; AMOUNT_COUNT], self.max_groups)
    }

    async fn scan(&self, source: &dyn Source, rows: Filter, mut totals: Totals) -> Result<Totals> {
        let buckets = source.scan_usage(self.max_groups, self.request_for(rows)).await?;
        blocking(move || buckets.into_iter().try_for_each(|bucket| totals.add_group(to_group(bucket))).map(|()| totals))
            .await
    }

    fn scan_loaded(&self, loaded: &LoadedRows, rows: Filter, totals: &mut Totals) -> Result<()> {
        loaded.add_usage(&self.request_for(rows), totals)
    }
}
