//! A stored marker which says that a restore has added erasures that have not been applied to this store's data yet.
//!
//! The marker survives a kill. It is removed only by a complete erasure pass that began after the last such erasure
//! arrived. Backups do not include the marker.

use gridscope_store::records::{Record, Records, Stored};
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::{Deserialize, Serialize};

const KEY: &str = "pending erasures";

#[derive(Serialize, Deserialize)]
struct Marker {
    /// Whether an erasure pass has begun since the last erasure arrived.
    is_begun: bool,
}

impl Record for Marker {
    const TABLE: RecordTable = RecordTable::Gateway;
}

pub(super) async fn mark(store: &dyn RecordStore) -> Result<()> {
    Records::new(store).put(KEY, &Marker { is_begun: false }).await
}

/// Whether the marker exists. A marker that is damaged or has a newer format counts too.
pub(super) async fn is_marked(store: &dyn RecordStore) -> Result<bool> {
    let (marker, _) = Records::<Marker>::new(store).load(KEY).await?;
    Ok(!matches!(marker, Stored::Absent))
}

/// Records in the marker, if there is one, that an erasure pass has begun.
pub(super) async fn begin_pass(store: &dyn RecordStore) -> Result<()> {
    let markers = Records::new(store);
    if let (Stored::Valid(Marker { is_begun: false }), revision) = markers.load(KEY).await? {
        markers.replace(KEY, &revision, Some(&Marker { is_begun: true })).await?;
    }
    Ok(())
}

/// Removes the marker, unless a restore has brought another erasure since the pass began.
pub(super) async fn finish_pass(store: &dyn RecordStore) -> Result<()> {
    let markers = Records::new(store);
    if let (Stored::Valid(Marker { is_begun: true }), revision) = markers.load(KEY).await? {
        markers.replace(KEY, &revision, None).await?;
    }
    Ok(())
}
