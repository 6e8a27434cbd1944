//! Stores a batch's samples, node lists and archived series, and marks the footprints that they change as dirty.

mod archived;
mod samples;
mod sender;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_schema::batch::Batch;
use gridscope_schema::document::JobId;
use gridscope_schema::facts::{Run, Site};
use gridscope_schema::merge::value;
use gridscope_schema::series::{ArchivedSeries, HostSamples, NodeList};
use gridscope_store::{Result, Store};

pub use self::archived::withdraw_import;
use self::samples::SampleWrite;
pub use self::sender::Sender;
use super::hosts::StoredNodeList;
use super::{dirty, hosts, keys, values};

/// The part of a batch that concerns the series table.
pub struct NodeData {
    samples: Vec<HostSamples>,
    node_lists: Vec<NodeList>,
    archived_series: Vec<ArchivedSeries>,
    /// The ids of the batch's documents whose last run has ended.
    ended_documents: BTreeSet<String>,
    /// The ids of the batch's documents in which an earlier run has ended, and the last run has not.
    retried_documents: BTreeSet<String>,
}

impl NodeData {
    /// Moves the samples, node lists and archived series out of a batch. The jobs stay in the batch.
    pub fn take_from(batch: &mut Batch, origin: &str) -> NodeData {
        let mut ended_documents = BTreeSet::new();
        let mut retried_documents = BTreeSet::new();
        for job in &batch.jobs {
            let mut runs = job.submissions.entries().iter().flat_map(|(_, submission)| submission.runs.entries());
            let Some((_, last_run)) = runs.next_back() else { continue };
            if has_ended(last_run) {
                ended_documents.insert(JobId::new(origin, &job.key).to_hex());
            } else if runs.any(|(_, earlier_run)| has_ended(earlier_run)) {
                retried_documents.insert(JobId::new(origin, &job.key).to_hex());
            }
        }
        NodeData {
            samples: std::mem::take(&mut batch.samples),
            node_lists: std::mem::take(&mut batch.node_lists),
            archived_series: std::mem::take(&mut batch.archived_series),
            ended_documents,
            retried_documents,
        }
    }

    /// Stores the data and the dirty markers, and returns the number of dropped samples. Call this after the batch's
    /// jobs are stored.
    ///
    /// `has_hosts` says whether any host has samples. It is awaited only if the batch has an ended run.
    pub async fn store(
        self,
        store: &dyn Store,
        sender: Sender<'_>,
        has_hosts: impl Future<Output = Result<bool>>,
    ) -> Result<u64> {
        let NodeData { samples, node_lists, mut archived_series, mut ended_documents, mut retried_documents } = self;
        let mut dropped_archived_samples = 0;
        for series in &mut archived_series {
            dropped_archived_samples += series.chunk.drop_impossible_values();
        }
        let mut markers = dirty::DirtyMarkers::new();
        let mut sample_write = SampleWrite::default();
        for host_samples in samples {
            sample_write.add(host_samples, &sender, &mut markers);
        }
        let sample_write = Arc::new(sample_write);

        store_node_lists(store, node_lists, &sender).await?;
        let has_ended_runs = !ended_documents.is_empty() || !retried_documents.is_empty();
        if has_ended_runs && !has_hosts.await? {
            ended_documents.clear();
            retried_documents.clear();
        }
        ended_documents.extend(archived::store_series(store, archived_series, &sender).await?);
        markers.extend(dirty::job_markers(ended_documents, retried_documents));

        // The markers come last, so that a marker is never visible before its samples.
        let steps = vec![
            sample_write.clone().hours_step(),
            sample_write.clone().hosts_step(sender.origin.into()),
            dirty::set_step(markers),
        ];
        store.change_series_in_order(steps).await?;
        sample_write.recover_earlier_hours(store, sender.origin).await?;
        Ok(dropped_archived_samples + sample_write.dropped_samples())
    }
}

fn has_ended(run: &Run) -> bool {
    value(&run.usage).is_some_and(|usage| usage.wall_seconds.is_some())
}

/// Stores each scheduler's latest list of nodes.
async fn store_node_lists(store: &dyn Store, mut lists: Vec<NodeList>, sender: &Sender<'_>) -> Result<()> {
    lists.sort_by_key(|list| list.at);
    let mut latest_lists = BTreeMap::new();
    for list in lists {
        let site = match &list.site {
            Some(Site::Named(name) | Site::Own(name)) => keys::sanitize(name),
            _ => sender.origin.into(),
        };
        let key = keys::node_list(sender.origin, &list.scheduler);
        let is_site_granted = sender.is_site_granted(&site);
        latest_lists.insert(key, StoredNodeList { origin: sender.origin.into(), site, is_site_granted, list });
    }
    values::merge(store, latest_lists, keep_later_list).await
}

/// Replaces the stored list unless it is the later of the two. A stored list from the future is always replaced.
fn keep_later_list(stored: &mut StoredNodeList, new: StoredNodeList) {
    if new.list.at >= stored.list.at || hosts::is_in_future(stored.list.at) {
        *stored = new;
    }
}
