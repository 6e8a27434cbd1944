//! The number of attempts in each state over time.

use async_graphql::SimpleObject;
use gridscope_service::usage::timeline;

use crate::scalars::Time;

/// Counts of attempts at one moment of a timeline. The counts are exact for the moment, and say nothing about the time
/// between two moments.
#[derive(SimpleObject)]
pub struct Moment {
    /// The time of the moment.
    at: Time,
    /// The number of attempts that were on a machine.
    running: i64,
    /// The number of attempts that waited for a slot, and were not held.
    pending: i64,
    /// The number of attempts that were held, as far as the times of the holds are known.
    held: i64,
    /// The number of attempts that had left their machine, and waited for their workflow manager to check or retry
    /// them.
    retrying: i64,
    /// The number of attempts that were running when their scheduler stopped reporting, before this moment. `running`
    /// does not include them.
    stale_running: i64,
    /// The number of attempts that were pending or held when their scheduler stopped reporting, before this moment.
    /// `pending` and `held` do not include them.
    stale_queued: i64,
    /// The number of jobs whose last attempt succeeded between the timeline's first moment and this moment.
    succeeded: i64,
    /// The number of jobs whose last attempt failed between the timeline's first moment and this moment.
    failed: i64,
    /// The number of jobs that were removed between the timeline's first moment and this moment.
    cancelled: i64,
    /// The number of jobs that ended with an unknown outcome between the timeline's first moment and this moment.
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
