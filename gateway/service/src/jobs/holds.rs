//! Counts of holds, grouped by fields that the caller chooses.

use std::cmp::Reverse;

use gridscope_schema::catalogue::{Audience, Blame};
use gridscope_schema::facts::StopCause;
use gridscope_schema::field::Field;
use gridscope_schema::{UnixSeconds, catalogue};
use gridscope_store::query::{Aggregation, Filter, Metric, Sort};

use super::groups::{GroupKey, check_field_count, check_group_count, metric_value};
use crate::Result;
use crate::query::QueryContext;

/// The latest hold is fetched for this many of the largest groups, because its reason refines the explanation.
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
    /// The explanation of the latest hold, if the key has a hold code.
    pub explanation: Option<HoldExplanation>,
    /// The scheduler's own words on the latest hold.
    pub reason: Option<String>,
}

pub struct HoldExplanation {
    pub meaning: String,
    pub blame: Blame,
    pub advice: String,
}

/// Returns the groups, the largest first.
pub async fn groups(context: &QueryContext, holds: Filter, by: &[Field]) -> Result<Vec<HoldGroup>> {
    check_field_count(by)?;
    let buckets = context.buckets(Aggregation::new(holds.clone(), by, &METRICS)).await?;
    check_group_count(buckets.len())?;
    let mut buckets = Vec::from_iter(buckets.iter());
    buckets.sort_by_key(|bucket| Reverse(bucket.count));

    let mut groups = Vec::new();
    for bucket in buckets {
        let key = GroupKey::new(by, &bucket.key);
        let mut cause =
            StopCause { code: key.hold_code, subcode: key.hold_subcode.unwrap_or(0), ..StopCause::default() };
        let mut scheduler_id = "JOB".to_owned();
        let mut audience = Audience::HtCondor;
        if by.contains(&Field::HoldCode) && groups.len() < MAX_GROUPS_WITH_EXAMPLE {
            let members = holds.clone().and(Filter::in_group(by, &bucket.key));
            if let Some(mut example) = context.first_attempt(members, &[Sort::descending(Field::HoldTime)]).await? {
                let latest = example.holds.pop().unwrap_or_default().cause;
                cause.reason = latest.reason;
                cause.keyword = latest.keyword;
                audience = Audience::for_job(&example.description);
                scheduler_id = example.scheduler_id;
            }
        }
        let explanation = (cause.code.is_some() || cause.keyword.is_some()).then(|| {
            let entry = catalogue::stop_cause(&cause);
            HoldExplanation {
                meaning: entry.meaning.clone(),
                blame: entry.blame,
                advice: entry.advice(audience, &scheduler_id),
            }
        });
        let value = |metric| metric_value(&METRICS, bucket, metric);
        groups.push(HoldGroup {
            key,
            count: bucket.count,
            active: value(ACTIVE).unwrap_or(0.0) as u64,
            jobs: value(JOBS).unwrap_or(0.0) as u64,
            latest: value(LATEST).map(|seconds| seconds as i64),
            explanation,
            reason: cause.reason,
        });
    }
    Ok(groups)
}
