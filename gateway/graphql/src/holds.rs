//! Holds, and groups of holds.

use async_graphql::{ComplexObject, SimpleObject};
use gridscope_schema::{attempt, catalogue, facts};
use gridscope_service::jobs::holds;

use crate::groups::GroupKey;
use crate::scalars::{Blame, Time};

/// A time during which a job was held. It is kept after release or removal.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Hold {
    /// HTCondor's `HoldReasonCode`. Slurm has none.
    code: Option<i64>,
    /// HTCondor's `HoldReasonSubCode`, which is 0 where it gives none.
    subcode: Option<i64>,
    /// The scheduler's own words.
    reason: Option<String>,
    /// The machine on which it ended a run.
    host: Option<String>,
    /// When it began, if that was seen.
    since: Option<Time>,
    /// When it ended, if that was seen.
    until: Option<Time>,
    /// `since`, or else the nearest time that is known.
    around: Time,
    /// Whether it still lasts.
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
            subcode: Some(hold.cause.subcode).filter(|_| hold.cause.keyword.is_none()),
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

    fn entry(&self) -> &'static catalogue::Entry {
        catalogue::stop_cause(&self.cause)
    }
}

#[ComplexObject]
impl Hold {
    /// The code and subcode in plain words.
    async fn meaning(&self) -> &str {
        &self.entry().meaning
    }

    /// Whose fault it is.
    async fn blame(&self) -> Blame {
        self.entry().blame.into()
    }

    /// What to do.
    async fn advice(&self) -> String {
        self.entry().advice(self.audience, &self.scheduler_id)
    }
}

/// Holds that have something in common.
#[derive(SimpleObject)]
pub struct HoldGroup {
    /// What they have in common.
    key: GroupKey,
    /// How many they are.
    count: u64,
    /// How many still last.
    active: u64,
    /// How many jobs they befell.
    jobs: u64,
    /// When the latest began.
    latest: Option<Time>,
    /// The latest in plain words, if the key has a code.
    meaning: Option<String>,
    /// Whose fault the latest is, if the key has a code.
    blame: Option<Blame>,
    /// What to do about the latest, if the key has a code.
    advice: Option<String>,
    /// The scheduler's words on the latest, if the key has a code. Given for the 200 largest groups.
    reason: Option<String>,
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
        }
    }
}
