//! The limit on one search's groups, and the flag that cancels the search when its caller has gone.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Result, StoreError};
use crate::query::MAX_GROUPS;

#[derive(Clone, Default)]
pub struct Limits {
    max_groups: usize,
    is_cancelled: Arc<AtomicBool>,
}

/// A guard that cancels the search when it is dropped.
pub struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Limits {
    pub fn new(max_groups: usize) -> (Limits, CancelOnDrop) {
        let limits = Limits { max_groups: max_groups.min(MAX_GROUPS), ..Limits::default() };
        let guard = CancelOnDrop(limits.is_cancelled.clone());
        (limits, guard)
    }

    /// Fails if the search has been cancelled.
    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) {
            Err(StoreError::Refused("the search was given up".into()))
        } else {
            Ok(())
        }
    }

    /// Fails if the search has too many groups, or has been cancelled.
    #[inline]
    pub fn check_groups(&self, group_count: usize) -> Result<()> {
        if group_count > self.max_groups { Err(StoreError::too_many_groups()) } else { self.check_cancelled() }
    }
}
