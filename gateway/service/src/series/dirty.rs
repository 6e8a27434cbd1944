//! Dirty markers, which record durably which footprints need to be recomputed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::from_bytes;
use gridscope_store::{Change, Result, SeriesStore, Step};
use serde::{Deserialize, Serialize};

use super::{keys, values};

/// Dirty markers by their keys.
pub type DirtyMarkers = BTreeMap<String, DirtyMarker>;

/// Marks either one host that has new samples, or a set of jobs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DirtyMarker {
    /// A random number, which tells this marker from an earlier marker under the same key.
    serial: u64,
    pub host: Option<DirtyHost>,
    /// The ids of the documents whose runs must all be recomputed.
    pub documents: BTreeSet<String>,
    /// The ids of the documents of retried jobs. Each update of a running job repeats its earlier runs, so only the
    /// runs that have no footprint yet are computed.
    pub retried_documents: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DirtyHost {
    pub site: String,
    pub name: String,
    /// The times for which the host has new samples.
    pub span: RangeInclusive<UnixSeconds>,
}

impl DirtyMarker {
    pub fn for_host(site: &str, name: &str, span: RangeInclusive<UnixSeconds>) -> DirtyMarker {
        DirtyMarker {
            serial: fastrand::u64(..),
            host: Some(DirtyHost { site: site.into(), name: name.into(), span }),
            documents: BTreeSet::new(),
            retried_documents: BTreeSet::new(),
        }
    }

    /// Extends this marker to cover a later marker with the same key.
    pub fn merge(&mut self, later: DirtyMarker) {
        if let (Some(host), Some(later_host)) = (&mut self.host, later.host) {
            host.span = covering_span(&host.span, &later_host.span);
        }
        self.serial = later.serial;
        self.documents.extend(later.documents);
        self.retried_documents.extend(later.retried_documents);
    }
}

/// Returns the shortest span that contains both spans.
pub fn covering_span(
    span: &RangeInclusive<UnixSeconds>,
    other: &RangeInclusive<UnixSeconds>,
) -> RangeInclusive<UnixSeconds> {
    let start = *span.start().min(other.start());
    let end = *span.end().max(other.end());
    start..=end
}

/// Returns one marker for these documents, under a new key. Returns no marker if both sets are empty.
pub fn job_markers(documents: BTreeSet<String>, retried_documents: BTreeSet<String>) -> DirtyMarkers {
    if documents.is_empty() && retried_documents.is_empty() {
        return DirtyMarkers::new();
    }
    let serial = fastrand::u64(..);
    let marker = DirtyMarker { serial, host: None, documents, retried_documents };
    DirtyMarkers::from([(keys::dirty_jobs(serial), marker)])
}

/// Stores a marker for these documents.
pub async fn mark_jobs(store: &dyn SeriesStore, documents: BTreeSet<String>) -> Result<()> {
    values::merge(store, job_markers(documents, BTreeSet::new()), DirtyMarker::merge).await
}

/// Returns the step that stores these markers.
pub fn set_step(markers: DirtyMarkers) -> Step {
    values::merge_step(markers, DirtyMarker::merge)
}

/// Returns the step that deletes these markers. A marker that has been set again since it was read is kept.
pub fn clear_step(markers: DirtyMarkers) -> Step {
    let marker_keys = markers.keys().cloned().collect();
    let clear_if_unchanged: Change = Arc::new(move |key, stored| {
        let Some(bytes) = stored else { return Ok(None) };
        let is_unchanged = from_bytes::<DirtyMarker>(bytes).is_ok_and(|marker| marker == markers[key]);
        Ok(if is_unchanged { None } else { Some(bytes.to_vec()) })
    });
    (marker_keys, clear_if_unchanged)
}

#[cfg(test)]
mod tests {
    use gridscope_store::embedded::Embedded;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_marker_that_is_set_again_survives_the_clearing_of_the_earlier_marker() {
        let store = Embedded::in_memory().unwrap();
        let key = keys::dirty_host("lab", "n1");
        let earlier = DirtyMarkers::from([(key.clone(), DirtyMarker::for_host("lab", "n1", 10..=20))]);
        let later = DirtyMarkers::from([(key.clone(), DirtyMarker::for_host("lab", "n1", 30..=40))]);
        let steps = vec![set_step(earlier.clone()), set_step(later), clear_step(earlier)];
        for step in steps {
            store.change_series_in_order(vec![step]).await.unwrap();
        }
        let stored: DirtyMarker = values::get(&store, key.clone()).await.unwrap().unwrap();
        assert_eq!(stored.host.as_ref().unwrap().span, 10..=40);

        store.change_series_in_order(vec![clear_step(DirtyMarkers::from([(key.clone(), stored)]))]).await.unwrap();
        assert!(values::get::<DirtyMarker>(&store, key).await.unwrap().is_none());
    }
}
