//! Holds, and groups of holds.

use async_graphql::{ComplexObject, SimpleObject};
use gridscope_schema::{attempt, catalogue, facts};
use gridscope_service::jobs::holds;

use crate::attempt::AttemptNode;
use crate::groups::GroupKey;
use crate::scalars::{Blame, Time};

/// A period during which a job was held. A hold stays on record after the job is released or removed.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Hold {
    /// HTCondor's `HoldReasonCode`. Null for a Slurm job, and if the code is unknown.
    code: Option<i64>,
    /// HTCondor's `HoldReasonSubCode`, which is 0 if HTCondor gave none. Null for a Slurm job.
    subcode: Option<i64>,
    /// The scheduler's own text on why the job was held. Null if no reason is on record.
    reason: Option<String>,
    /// The machine on which the hold ended a run. Null if the hold ended no run, or the machine is unknown.
    host: Option<String>,
    /// The time at which the hold began. Null if unknown.
    since: Option<Time>,
    /// The time at which the hold ended. Null if the hold still lasts, or the time is unknown.
    until: Option<Time>,
    /// The time at which the hold began or, if that is unknown, the nearest known time.
    around: Time,
    /// Whether the hold still lasts.
    active: bool,
    #[graphql(skip)]
    scheduler_id: String,
    #[graphql(skip)]
    audience: catalogue::Audience,
    #[graphql(skip)]
    cause: facts::StopCause,
}

impl Hold {
    pub fn new(hold: &attempt::Hold, attempt: &attempt::Attempt) -> Hold {
        Hold {
            code: hold.cause.code,
            subcode: hold.cause.keyword.is_none().then_some(hold.cause.subcode),
            cause: hold.cause.clone(),
            reason: hold.cause.reason.clone(),
            host: hold.host.clone(),
            since: hold.since.map(Time),
            until: hold.until.map(Time),
            around: Time(hold.approximate_time),
            active: hold.is_active,
            scheduler_id: attempt.scheduler_id.clone(),
            audience: catalogue::Audience::for_job(&attempt.description),
        }
    }

    fn catalogue_entry(&self) -> &'static catalogue::Entry {
        catalogue::stop_cause(&self.cause)
    }
}

#[ComplexObject]
impl Hold {
    /// The cause of the hold, in plain words.
    async fn meaning(&self) -> &str {
        &self.catalogue_entry().meaning
    }

    /// Whose fault the hold is, going by its cause alone.
    async fn blame(&self) -> Blame {
        self.catalogue_entry().blame.into()
    }

    /// What to do about the hold.
    async fn advice(&self) -> String {
        self.catalogue_entry().advice(self.audience, &self.scheduler_id)
    }
}

/// Counts of the holds that have the same values in the fields that were grouped by. Holds that are grouped by
/// `code` and `subcode` also have the same `meaning`.
#[derive(SimpleObject)]
pub struct HoldGroup {
    /// The values that the group's holds have in common.
    key: GroupKey,
    /// The number of holds in the group.
    count: u64,
    /// The number of the group's holds that still last.
    active: u64,
    /// The number of distinct jobs that had the group's holds.
    jobs: u64,
    /// The time at which the group's latest hold began, or the nearest known time. Null if unknown.
    latest: Option<Time>,
    /// The cause of the example's hold, in plain words. Null unless the holds are grouped by `code`.
    meaning: Option<String>,
    /// Whose fault the example's hold is. Null unless the holds are grouped by `code`.
    blame: Option<Blame>,
    /// What to do about the example's hold. Its commands name the example's job if that job is still held, and `JOB`
    /// otherwise. Null unless the holds are grouped by `code`.
    advice: Option<String>,
    /// The scheduler's own text on the example's hold. Null if there is no example.
    reason: Option<String>,
    /// The attempt with the group's latest hold that still lasts, or else with its latest hold. Null unless the holds
    /// are grouped by `code`, and the group is among the 200 largest.
    example: Option<AttemptNode>,
}

impl From<holds::HoldGroup> for HoldGroup {
    fn from(group: holds::HoldGroup) -> Self {
        let explanation = group.explanation.as_ref();
        HoldGroup {
            meaning: explanation.map(|explanation| explanation.meaning.clone()),
            blame: explanation.map(|explanation| explanation.blame.into()),
            advice: explanation.map(|explanation| explanation.advice.clone()),
            key: group.key.into(),
            count: group.count,
            active: group.active,
            jobs: group.jobs,
            latest: group.latest.map(Time),
            reason: group.reason,
            example: group.example.map(AttemptNode::from),
        }
    }
}
