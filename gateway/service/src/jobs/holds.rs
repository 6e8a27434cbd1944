//! Counts of holds, grouped by fields that the caller chooses.

use std::cmp::Reverse;

use gridscope_schema::attempt::Attempt;
use gridscope_schema::catalogue::{Audience, Blame};
use gridscope_schema::facts::StopCause;
use gridscope_schema::field::Field;
use gridscope_schema::{UnixSeconds, catalogue};
use gridscope_store::query::{Aggregation, Filter, Metric, Sort};

use super::groups::{GroupKey, check_field_count, check_group_count, metric_value};
use crate::Result;
use crate::query::QueryContext;

/// An example is fetched for this many of the largest groups, because its reason refines the explanation.
const MAX_GROUPS_WITH_EXAMPLE: usize = 200;

const ACTIVE: Metric = Metric::Count(Field::IsActiveHold);
const JOBS: Metric = Metric::Distinct(Field::JobNumber);
const LATEST: Metric = Metric::Max(Field::HoldTime);
const METRICS: [Metric; 3] = [ACTIVE, JOBS, LATEST];

pub struct HoldGroup {
    pub key: GroupKey,
    pub count: u64,
    /// The number of holds that still last.
    pub active: u64,
    pub jobs: u64,
    pub latest: Option<UnixSeconds>,
    /// The explanation of the example, if the holds are grouped by code.
    pub explanation: Option<HoldExplanation>,
    /// The scheduler's own words on the example.
    pub reason: Option<String>,
    /// The attempt with the group's latest hold that still lasts, or else with its latest hold.
    pub example: Option<Attempt>,
}

pub struct HoldExplanation {
    pub meaning: String,
    pub blame: Blame,
    pub advice: String,
}

/// Returns the groups, the largest first.
///
/// Holds that are grouped by code and subcode are also grouped by meaning, because Slurm's holds have no codes.
pub async fn groups(context: &QueryContext, holds: Filter, by: &[Field]) -> Result<Vec<HoldGroup>> {
    check_field_count(by)?;
    let is_by_code = by.contains(&Field::HoldCode);
    let is_by_cause = is_by_code && by.contains(&Field::HoldSubcode);
    let fields = Vec::from_iter(by.iter().copied().chain(is_by_cause.then_some(Field::HoldMeaning)));
    let buckets = context.buckets(Aggregation::new(holds.clone(), &fields, &METRICS)).await?;
    check_group_count(buckets.len())?;
    let mut buckets = Vec::from_iter(buckets.iter());
    buckets.sort_by_key(|bucket| Reverse(bucket.count));

    let mut groups = Vec::new();
    for bucket in buckets {
        let key = GroupKey::new(&fields, &bucket.key);
        let value = |metric| metric_value(&METRICS, bucket, metric);
        let active = value(ACTIVE).unwrap_or(0.0) as u64;
        let mut example = None;
        if is_by_code && groups.len() < MAX_GROUPS_WITH_EXAMPLE {
            let mut members = holds.clone().and(Filter::in_group(&fields, &bucket.key));
            if active > 0 {
                members = members.and(Filter::flag(Field::IsActiveHold));
            }
            example = context.first_attempt(members, &[Sort::descending(Field::HoldTime)]).await?;
        }
        let cause = match example.as_ref().and_then(|attempt| attempt.holds.last()) {
            Some(hold) => hold.cause.clone(),
            None => StopCause { code: key.hold_code, subcode: key.hold_subcode.unwrap_or(0), ..StopCause::default() },
        };
        groups.push(HoldGroup {
            explanation: explain(&cause, example.as_ref(), active > 0),
            key,
            count: bucket.count,
            active,
            jobs: value(JOBS).unwrap_or(0.0) as u64,
            latest: value(LATEST).map(|seconds| seconds as i64),
            reason: cause.reason,
            example,
        });
    }
    Ok(groups)
}

/// Explains a recorded cause. The advice names the example's job only if that job is still held.
fn explain(cause: &StopCause, example: Option<&Attempt>, is_still_held: bool) -> Option<HoldExplanation> {
    if cause.code.is_none() && cause.keyword.is_none() {
        return None;
    }
    let entry = catalogue::stop_cause(cause);
    let audience = example.map_or(Audience::HtCondor, |attempt| Audience::for_job(&attempt.description));
    let scheduler_id = example.filter(|_| is_still_held).map_or("JOB", |attempt| &attempt.scheduler_id);
    Some(HoldExplanation {
        meaning: entry.meaning.clone(),
        blame: entry.blame,
        advice: entry.advice(audience, scheduler_id),
    })
}
