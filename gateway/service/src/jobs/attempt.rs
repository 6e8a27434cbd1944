//! The properties of an attempt that depend on the time of the request, or on the caller.

use gridscope_insight::queue::QueueStanding;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{Attempt, Hold, State};
use gridscope_schema::field::Row;

use crate::Result;
use crate::query::QueryContext;

/// An order of the queue that is older than its scheduler's last report by more than this is not shown.
const MAX_QUEUE_AGE_SECONDS: i64 = 900;

/// Returns the attempt's time on machines. A running attempt counts until its scheduler last reported.
pub fn wall_seconds(context: &QueryContext, attempt: &Attempt) -> Option<i64> {
    attempt.wall_seconds_at(if attempt.is_open { context.watermark(attempt) } else { None })
}

/// Whether the attempt is unfinished and its scheduler has stopped reporting.
pub fn is_stale(context: &QueryContext, attempt: &Attempt) -> bool {
    attempt.is_last && attempt.state.is_active() && context.is_stale(&attempt.origin, &attempt.scheduler)
}

/// Returns the time at which Slurm plans to start a pending attempt.
pub async fn expected_start(context: &QueryContext, attempt: &Attempt) -> Result<Option<UnixSeconds>> {
    if attempt.state != State::Pending || !attempt.is_slurm() || context.is_stale(&attempt.origin, &attempt.scheduler) {
        return Ok(None);
    }
    let listed = context.node_list(attempt).await?;
    Ok(listed.and_then(|listed| listed.list.expected_starts.get(&attempt.scheduler_id).copied()))
}

/// Returns where a pending attempt stands in the queue, if its scheduler has reported that lately.
pub async fn queue_standing(context: &QueryContext, attempt: &Attempt) -> Result<Option<QueueStanding>> {
    if attempt.state != State::Pending || context.is_stale(&attempt.origin, &attempt.scheduler) {
        return Ok(None);
    }
    let oldest = context.watermark(attempt).unwrap_or(context.now) - MAX_QUEUE_AGE_SECONDS;
    let listed = context.node_list(attempt).await?.filter(|listed| listed.list.at >= oldest);
    Ok(listed.and_then(|listed| QueueStanding::find(&listed.list, &attempt.scheduler_id)))
}

/// Returns the holds of the attempt and, for a job's last attempt, those of the earlier attempts that the caller may
/// see.
pub fn job_holds<'a>(context: &QueryContext, attempt: &'a Attempt) -> Vec<&'a Hold> {
    // A site's admin sees only the attempts at that site.
    let is_visible = |hold: &&Hold| {
        hold.site == attempt.site
            || context.scope.includes(&Row::for_attempt(Attempt { site: hold.site.clone(), ..attempt.clone() }))
    };
    attempt.earlier_holds.iter().filter(is_visible).chain(&attempt.holds).collect()
}
