//! A site's nodes: what their scheduler says of them, joined with what node agents measure.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::hostlist::short_name;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, Event, Hardware, NodeState, Part};
use gridscope_store::SeriesStore;

use super::series::{Series, SeriesBuilder, SeriesRequest};
use super::visibility::{NodeSource, NodeVisibility};
use crate::Result;
use crate::query::QueryContext;
use crate::series::hosts;
use crate::series::hosts::{Host, StoredNodeList};

const DAY: i64 = 86_400;
const MAX_RANGE_DAYS: i64 = 31;

/// A scheduler's entry for a node.
pub struct Listing {
    pub origin: String,
    pub at: UnixSeconds,
    /// Its `reason` is `None` unless the caller administers the node.
    pub state: NodeState,
    /// Whether the credential of the scheduler's agent names the node's site.
    is_site_granted: bool,
}

#[derive(Default)]
pub struct Node {
    pub site: String,
    /// The host name, without its domain.
    pub name: String,
    pub listing: Option<Listing>,
    /// The hardware that the node agent has detected or has in its settings.
    pub hardware: Hardware,
    pub last_sample: Option<UnixSeconds>,
    /// Each metric's latest value.
    pub latest: BTreeMap<String, f64>,
    /// What its collectors could not read.
    pub notes: Vec<String>,
    /// The number of its samples and events that the gateway has dropped.
    pub dropped_samples: u64,
    /// Whether the caller administers the node, and so may read its kernel's messages and its agent's notes.
    pub(crate) is_administered: bool,
    pub(crate) host: Host,
}

impl Node {
    fn from_host(context: &QueryContext, host: Host) -> Node {
        let mut reporters = Vec::from_iter(host.reporters.values());
        reporters.sort_by_key(|reporter| reporter.last_sample_at);
        let hardware = reporters.iter().filter_map(|reporter| reporter.hardware.clone());
        let latest = reporters.iter().flat_map(|reporter| &reporter.latest_samples);
        let is_administered = host.reporters.iter().all(|(origin, reporter)| {
            NodeSource { origin, site: &host.site, is_site_granted: reporter.is_site_granted }
                .is_administered_by(context)
        });
        Node {
            hardware: hardware.max_by_key(|hardware| hardware.cpus).unwrap_or_default(),
            last_sample: reporters.iter().map(|reporter| reporter.last_sample_at).rfind(|at| !hosts::is_in_future(*at)),
            latest: latest.map(|(metric, (_, value))| (metric.clone(), *value)).collect(),
            notes: reporters.iter().flat_map(|reporter| reporter.notes.keys().cloned()).collect(),
            dropped_samples: reporters.iter().map(|reporter| reporter.dropped_samples).sum(),
            is_administered,
            host,
            ..Node::default()
        }
    }

    /// The scheduler's view of the node.
    pub fn state(&self) -> Option<&NodeState> {
        self.listing.as_ref().map(|listing| &listing.state)
    }

    /// Returns the node's number of CPUs: the scheduler's count, or else the number of hardware threads.
    pub fn cpus(&self) -> Option<u32> {
        self.state().and_then(|state| state.cpus).or(self.hardware.cpus)
    }

    pub fn gpus(&self) -> Option<u32> {
        let found = Some(self.hardware.gpus.len() as u32).filter(|count| *count > 0);
        self.state().and_then(|state| state.gpus).or(found)
    }

    pub fn memory_bytes(&self) -> Option<f64> {
        let listed = self.state().and_then(|state| state.memory_bytes).map(|bytes| bytes as f64);
        listed.or(self.hardware.memory_bytes.map(|bytes| bytes as f64))
    }

    /// Whether an attempt that names this node's host and site really ran here. Any origin can name any site, so the
    /// attempt must come from an origin that reports the node, unless the node's reporter is trusted for the site.
    pub(crate) fn has_run(&self, attempt: &Attempt) -> bool {
        let vouches =
            |origin: &String, is_site_granted| is_site_granted || *origin == attempt.origin || *origin == self.site;
        self.listing.as_ref().is_some_and(|listing| vouches(&listing.origin, listing.is_site_granted))
            || self.host.reporters.iter().any(|(origin, reporter)| vouches(origin, reporter.is_site_granted))
    }

    /// Returns the node's samples within `span`, widened by `margin` seconds on each side, without its jobs' own
    /// samples.
    pub(crate) async fn samples(
        &self,
        store: &dyn SeriesStore,
        span: &RangeInclusive<UnixSeconds>,
        margin: i64,
    ) -> Result<Chunk> {
        if span.end().saturating_sub(*span.start()) > MAX_RANGE_DAYS * DAY {
            return Err(format!("a node's samples can be shown for at most {MAX_RANGE_DAYS} days at a time").into());
        }
        let span = span.start() - margin..=span.end() + margin;
        let mut samples = Chunk::default();
        for hour in self.host.hours(store, &span).await? {
            samples.merge(hour.chunk);
        }
        samples.retain_within(&span);
        samples.series.retain(|key, _| key.part != Part::Job);
        Ok(samples)
    }

    /// Returns the node's series, by default for the last day.
    pub async fn series(&self, context: &QueryContext, request: &SeriesRequest) -> Result<Vec<Series>> {
        let span = span_or_last_day(context, request.since, request.until);
        let samples = context.with_search_permit(self.samples(&**context.series(), &span, 0)).await?;
        let mut builder = SeriesBuilder::new(request, span)?;
        builder.add(&self.name, samples)?;
        Ok(builder.finish())
    }

    /// Returns the node's error events, oldest first, by default for the last day.
    pub async fn events(
        &self,
        context: &QueryContext,
        since: Option<UnixSeconds>,
        until: Option<UnixSeconds>,
    ) -> Result<Vec<Event>> {
        let span = span_or_last_day(context, since, until);
        Ok(context.with_search_permit(self.samples(&**context.series(), &span, 0)).await?.events)
    }
}

fn span_or_last_day(
    context: &QueryContext,
    since: Option<UnixSeconds>,
    until: Option<UnixSeconds>,
) -> RangeInclusive<UnixSeconds> {
    let until = until.unwrap_or(context.now);
    since.unwrap_or(until.saturating_sub(DAY))..=until
}

/// Selects nodes by site and name. `None` selects all.
#[derive(Default)]
pub struct NodeFilter {
    pub sites: Option<Vec<String>>,
    pub names: Option<Vec<String>>,
}

/// Returns the matching nodes that the caller administers, sorted by site and name.
pub async fn list(context: &QueryContext, filter: NodeFilter) -> Result<Vec<Node>> {
    visible(context, &NodeVisibility::as_admin(), filter).await
}

/// By site and name.
type Nodes = BTreeMap<(String, String), Node>;

pub(crate) async fn visible(
    context: &QueryContext,
    visibility: &NodeVisibility,
    filter: NodeFilter,
) -> Result<Vec<Node>> {
    let mut nodes = Nodes::new();
    for host in visibility.hosts(context).await? {
        nodes.insert((host.site.clone(), host.name.clone()), Node::from_host(context, host));
    }
    for listed in context.with_search_permit(hosts::all_node_lists(&**context.series())).await? {
        let source = NodeSource { origin: &listed.origin, site: &listed.site, is_site_granted: listed.is_site_granted };
        if visibility.allows(context, source) {
            let is_administered = source.is_administered_by(context);
            add_listings(&mut nodes, listed, is_administered);
        }
    }
    let names = filter.names.map(|names| Vec::from_iter(names.iter().map(|name| short_name(name))));
    nodes.retain(|(site, name), _| {
        filter.sites.as_ref().is_none_or(|sites| sites.contains(site))
            && names.as_ref().is_none_or(|names| names.contains(name))
    });
    Ok(nodes.into_iter().map(|((site, name), node)| Node { site, name, ..node }).collect())
}

fn add_listings(nodes: &mut Nodes, listed: StoredNodeList, is_administered: bool) {
    let StoredNodeList { origin, site, is_site_granted: is_granted, list } = listed;
    for mut state in list.nodes {
        let name = short_name(&state.name);
        let key = (site.clone(), name.clone());
        // A node agent that has not been told its site reports under its origin's name.
        let fallback_key = (origin.clone(), name);
        let is_same_node = |node: &Node| node.listing.is_none() && node.host.reporters.contains_key(&origin);
        if !nodes.contains_key(&key) && nodes.get(&fallback_key).is_some_and(is_same_node) {
            let node = nodes.remove(&fallback_key).unwrap_or_default();
            nodes.insert(key.clone(), node);
        }
        if !is_administered {
            state.reason = None;
        }
        let listing = Listing { origin: origin.clone(), at: list.at, state, is_site_granted: is_granted };
        nodes.entry(key).or_default().listing = Some(listing);
    }
}
