//! Adds to each failed run the error in its files, before the privacy settings are applied.
//!
//! `runs` decides which files are a run's, and `accounts` decides whose files may be read. [`ErrorSink`] reads them.

mod accounts;
mod runs;
mod sink;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use gridscope_error_text::Catalogue;

pub use self::sink::ErrorSink;
use crate::sources::watch::Scheduler;

/// Whose jobs get excerpts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorScope {
    /// The jobs of the account that runs this process.
    OwnAccount,
    /// The jobs of all accounts other than root and the system's.
    People,
    OwnAccountAndPeople,
}

/// What an agent needs in order to forward errors.
#[derive(Clone)]
pub struct ErrorForwarding {
    scope: ErrorScope,
    catalogue: Arc<Catalogue>,
    pub counters: Arc<ErrorCounters>,
}

/// A run is counted each time that it is read, and a scheduler reports most runs more than once.
#[derive(Default)]
pub struct ErrorCounters {
    pub found: AtomicU64,
    /// The files that exist but may not or cannot be read, and the runs that were given up for lack of time.
    pub skipped: AtomicU64,
}

impl ErrorForwarding {
    pub fn new(scope: ErrorScope, catalogue: Catalogue) -> ErrorForwarding {
        ErrorForwarding { scope, catalogue: catalogue.into(), counters: Arc::default() }
    }

    /// Makes a scheduler's source read the exception messages in job ads. Its facts must then go to an [`ErrorSink`].
    pub fn enable_in(&self, scheduler: &mut Scheduler) {
        if let Scheduler::Htcondor(_, settings) = scheduler {
            settings.error_catalogue = Some(self.catalogue.clone());
        }
    }
}
