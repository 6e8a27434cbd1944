//! The state that all parts of the engine share. Each of the other modules adds its own methods to [`Engine`].

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use gridscope_store::{IndexSnapshot, Result};
use tokio::sync::Mutex;

use crate::address::Address;
use crate::bulk::SeqNo;
use crate::checksums::SharedPoint;
use crate::connection::Connection;
use crate::layout::Layout;
use crate::settings::Settings;

pub struct Engine {
    pub connection: Arc<Connection>,
    pub layout: Arc<Layout>,
    /// A random number that identifies this process in the maintenance lease.
    pub gateway_id: u64,
    pub snapshot_cache: Mutex<SnapshotCache>,
    /// Held during a maintenance pass. The lease excludes other gateways, and this lock excludes this gateway's tasks.
    pub maintenance_lock: Mutex<()>,
    pub shared_point: Mutex<Option<SharedPoint>>,
    /// The number of jobs that this gateway has written since the maintenance task last looked.
    pub written_jobs: AtomicUsize,
    pub summary_presence: parking_lot::Mutex<Presence>,
}

/// What this gateway knows about whether there are any summaries.
#[derive(Clone, Copy, Default)]
pub enum Presence {
    #[default]
    Unknown,
    NoneAt(Instant),
    Some,
}

/// What this gateway last read of the index's state.
#[derive(Default)]
pub struct SnapshotCache {
    /// When the last snapshot was read, and the result. A failure is cached too, so that requests do not queue up for
    /// one timeout each.
    pub last_read: Option<(Instant, Result<Arc<IndexSnapshot>>)>,
    /// The sequence number that was last seen on the record which every gateway rewrites after changing rows.
    pub last_change: Option<SeqNo>,
    pub generation: u64,
}

impl Engine {
    pub fn new(address: &Address, settings: &Settings) -> Result<Engine> {
        Ok(Engine {
            connection: Connection::new(address, settings)?.into(),
            layout: Layout::new(address.prefix(), settings).into(),
            gateway_id: fastrand::u64(..),
            snapshot_cache: Mutex::default(),
            maintenance_lock: Mutex::default(),
            shared_point: Mutex::default(),
            written_jobs: AtomicUsize::new(0),
            summary_presence: parking_lot::Mutex::default(),
        })
    }
}
