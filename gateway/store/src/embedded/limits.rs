//! What one search may use, and how it learns that nobody waits for it any more.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::query::MAX_GROUPS;
use crate::{Result, StoreError};

#[derive(Clone, Default)]
pub struct Limits {
    max_groups: usize,
    is_abandoned: Arc<AtomicBool>,
}

/// Dropping it stops the search.
pub struct Waiting(Arc<AtomicBool>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Limits {
    pub fn new(max_groups: usize) -> (Limits, Waiting) {
        let limits = Limits { max_groups: max_groups.min(MAX_GROUPS), ..Limits::default() };
        let waiting = Waiting(limits.is_abandoned.clone());
        (limits, waiting)
    }

    #[inline]
    pub fn check_wanted(&self) -> Result<()> {
        if self.is_abandoned.load(Relaxed) {
            Err(StoreError::Refused("the search was given up".into()))
        } else {
            Ok(())
        }
    }

    /// Fails if the search has too many groups, or has been given up.
    #[inline]
    pub fn check(&self, groups: usize) -> Result<()> {
        if groups > self.max_groups { Err(StoreError::too_many_groups()) } else { self.check_wanted() }
    }
}
