//! The number of attempts in each state over time.

use async_graphql::SimpleObject;
use gridscope_service::usage::timeline;

use crate::scalars::Time;

/// Counts at one moment. They are exact for it, and say nothing of the time between two moments.
#[derive(SimpleObject)]
pub struct Moment {
    /// When.
    at: Time,
    /// On a machine.
    running: i64,
    /// Waiting for a slot.
    pending: i64,
    /// Held, as far as the holds' times are known.
    held: i64,
    /// Off their machine, and waiting for their workflow to judge or to retry them.
    retrying: i64,
    /// Running when their scheduler was last heard from, before this moment.
    stale_running: i64,
    /// Pending or held then.
    stale_queued: i64,
    /// Jobs whose last attempt had succeeded since the first moment.
    succeeded: i64,
    /// Jobs whose last attempt had failed since then.
    failed: i64,
    /// Jobs that had been removed since then.
    cancelled: i64,
    /// Jobs that had left since then with an unknown outcome.
    unknown: i64,
}

impl From<timeline::Moment> for Moment {
    fn from(moment: timeline::Moment) -> Self {
        Moment {
            at: Time(moment.at),
            running: moment.running,
            pending: moment.pending,
            held: moment.held,
            retrying: moment.retrying,
            stale_running: moment.stale_running,
            stale_queued: moment.stale_queued,
            succeeded: moment.succeeded,
            failed: moment.failed,
            cancelled: moment.cancelled,
            unknown: moment.unknown,
        }
    }
}
