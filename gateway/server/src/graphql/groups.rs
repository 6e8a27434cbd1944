//! Counts and statistics by group.

use std::collections::BTreeMap;

use async_graphql::{Enum, Lookahead, Object, Result, SimpleObject};
use gridscope_schema::attempt::State as ModelState;
use gridscope_schema::catalogue;
use gridscope_schema::facts::Cause;
use gridscope_schema::field::{Field, Scalar};
use gridscope_store::query::{Aggregation, Bucket, Filter, Metric, PageRequest, Sort, Values};
use gridscope_store::scope::Scope;

use super::scalars::{Blame, State, Time};
use crate::reads::QueryContext;

/// The most groups in one answer.
pub const MAX_GROUPS: usize = 50_000;
/// Each of this many hold groups, the largest first, gets the words for its latest hold's own reason.
const GROUPS_WITH_EXAMPLES: usize = 200;

/// What attempts, holds and usage can be grouped by.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum GroupBy {
    /// The task's name.
    Task,
    /// The task's id.
    TaskId,
    /// The account. Accounts of one name at several origins are added up unless `origin` is given too.
    User,
    /// The accounting group.
    Group,
    /// The project.
    Project,
    /// The virtual organisation.
    Vo,
    /// The batch system's queue.
    Partition,
    /// The site.
    Site,
    /// The machine.
    Host,
    /// Who reported it.
    Origin,
    /// The schedd.
    Scheduler,
    /// The attempt's state.
    State,
    /// The exit code.
    ExitCode,
    /// The signal.
    Signal,
    /// The retry number.
    Retry,
    /// A hold's code.
    Code,
    /// A hold's subcode.
    Subcode,
}

impl GroupBy {
    pub fn field(self) -> Field {
        match self {
            GroupBy::Task => Field::Task,
            GroupBy::TaskId => Field::TaskId,
            GroupBy::User => Field::User,
            GroupBy::Group => Field::Group,
            GroupBy::Project => Field::Project,
            GroupBy::Vo => Field::Vo,
            GroupBy::Partition => Field::Partition,
            GroupBy::Site => Field::Site,
            GroupBy::Host => Field::Host,
            GroupBy::Origin => Field::Origin,
            GroupBy::Scheduler => Field::Scheduler,
            GroupBy::State => Field::State,
            GroupBy::ExitCode => Field::ExitCode,
            GroupBy::Signal => Field::Signal,
            GroupBy::Retry => Field::Retry,
            GroupBy::Code => Field::HoldCode,
            GroupBy::Subcode => Field::HoldSubcode,
        }
    }

    /// Whether it is no finer than sites, groups and people.
    pub fn is_coarse(self) -> bool {
        use GroupBy::*;
        matches!(self, User | Group | Project | Vo | Partition | Site | Origin | Scheduler | State)
    }
}

/// For attempts.
pub fn fields(by: &[GroupBy]) -> Result<Vec<Field>> {
    if by.contains(&GroupBy::Code) || by.contains(&GroupBy::Subcode) {
        return Err("only holds have a `code` and a `subcode`; an attempt has an `exitCode`".into());
    }
    hold_fields(by)
}

pub fn hold_fields(by: &[GroupBy]) -> Result<Vec<Field>> {
    if by.len() > 6 {
        return Err("`by` takes at most 6 keys".into());
    }
    Ok(by.iter().map(|key| key.field()).collect())
}

pub fn check_count(groups: usize) -> Result<()> {
    if groups <= MAX_GROUPS {
        Ok(())
    } else {
        Err(format!("the answer has {groups} groups, and the limit is {MAX_GROUPS}: narrow the filter or the grouping")
            .into())
    }
}

/// What a group's members have in common. A part is null if it was not grouped by, or is unknown.
#[derive(SimpleObject, Clone)]
pub struct GroupKey {
    /// The task's name.
    task: Option<String>,
    /// The task's id.
    task_id: Option<String>,
    /// The account.
    pub user: Option<String>,
    /// The accounting group.
    pub group: Option<String>,
    /// The project.
    pub project: Option<String>,
    /// The virtual organisation.
    pub vo: Option<String>,
    /// The batch system's queue.
    partition: Option<String>,
    /// The site.
    pub site: Option<String>,
    /// The machine.
    host: Option<String>,
    /// Who reported it.
    pub origin: Option<String>,
    /// The schedd.
    scheduler: Option<String>,
    /// The attempt's state.
    state: Option<State>,
    /// The exit code.
    exit_code: Option<i64>,
    /// The signal.
    signal: Option<i64>,
    /// The retry number.
    retry: Option<i64>,
    /// A hold's code.
    code: Option<i64>,
    /// A hold's subcode.
    subcode: Option<i64>,
}

impl GroupKey {
    pub fn new(fields: &[Field], values: &[Option<Scalar>]) -> GroupKey {
        let value = |wanted| fields.iter().zip(values).find(|(field, _)| **field == wanted)?.1.as_ref();
        let text = |field| value(field)?.text().map(str::to_owned);
        let number = |field| value(field)?.number();
        GroupKey {
            task: text(Field::Task),
            task_id: text(Field::TaskId),
            user: text(Field::User),
            group: text(Field::Group),
            project: text(Field::Project),
            vo: text(Field::Vo),
            partition: text(Field::Partition),
            site: text(Field::Site),
            host: text(Field::Host),
            origin: text(Field::Origin),
            scheduler: text(Field::Scheduler),
            state: text(Field::State).and_then(|name| name.parse::<ModelState>().ok()).map(State::from),
            exit_code: number(Field::ExitCode),
            signal: number(Field::Signal),
            retry: number(Field::Retry),
            code: number(Field::HoldCode),
            subcode: number(Field::HoldSubcode),
        }
    }
}

#[derive(Clone, Default)]
pub struct StateCounts(pub gridscope_insight::StateCounts);

impl StateCounts {
    /// Adds a bucket whose key has the state at `position`, and the role after it.
    pub fn add(&mut self, bucket: &Bucket, position: usize) {
        let state = bucket.text(position).and_then(|name| name.parse().ok()).unwrap_or_default();
        let role = bucket.text(position + 1).and_then(|name| name.parse().ok()).unwrap_or_default();
        self.0.add(state, role, bucket.count);
    }
}

/// Attempts by state. With `probesCutOff`, the states add up to `total`.
#[Object]
impl StateCounts {
    /// All of them.
    async fn total(&self) -> u64 {
        self.0.total()
    }

    /// Waiting for a slot.
    async fn pending(&self) -> u64 {
        self.0.get(ModelState::Pending)
    }

    /// On a machine.
    async fn running(&self) -> u64 {
        self.0.get(ModelState::Running)
    }

    /// Held.
    async fn held(&self) -> u64 {
        self.0.get(ModelState::Held)
    }

    /// Moving or checking their output.
    async fn transferring(&self) -> u64 {
        self.0.get(ModelState::Transferring)
    }

    /// Succeeded.
    async fn succeeded(&self) -> u64 {
        self.0.get(ModelState::Succeeded)
    }

    /// Failed, not counting CRAB's probe jobs.
    async fn failed(&self) -> u64 {
        self.0.get(ModelState::Failed)
    }

    /// Removed, not counting CRAB's probe jobs.
    async fn cancelled(&self) -> u64 {
        self.0.get(ModelState::Cancelled)
    }

    /// Ended, with no record of how.
    async fn unknown(&self) -> u64 {
        self.0.get(ModelState::Unknown)
    }

    /// Interrupted by the scheduler.
    async fn evicted(&self) -> u64 {
        self.0.get(ModelState::Evicted)
    }

    /// Failed, with a retry due.
    async fn retrying(&self) -> u64 {
        self.0.get(ModelState::Retrying)
    }

    /// CRAB's probe jobs that failed or were removed, as they are meant to be.
    async fn probes_cut_off(&self) -> u64 {
        self.0.probes_cut_off
    }

    /// Succeeded over succeeded, failed and retrying. Null if there are none.
    async fn success_rate(&self) -> Option<f64> {
        self.0.success_rate()
    }
}

/// Exact statistics of the attempts that have a figure.
#[derive(SimpleObject, Clone)]
pub struct Statistics {
    /// How many have it.
    count: u64,
    /// The least.
    min: Option<f64>,
    /// The mean.
    mean: Option<f64>,
    /// Half are at or below it.
    median: Option<f64>,
    /// 95 % are at or below it.
    p95: Option<f64>,
    /// The most.
    max: Option<f64>,
}

/// Attempts that have something in common.
#[derive(SimpleObject, Clone)]
pub struct Group {
    /// What they have in common.
    pub key: GroupKey,
    /// How many they are.
    count: u64,
    /// How many are in each state.
    pub states: StateCounts,
    /// The key's exit code or signal in plain words.
    meaning: Option<String>,
    /// The CPU time of those that have ended, over their claimed core time.
    cpu_efficiency: Option<f64>,
    /// The wall time of those that have ended.
    wall_seconds: Statistics,
    /// The time that they waited to start.
    wait_seconds: Statistics,
    /// Their peak memory.
    memory_bytes: Statistics,
    /// The memory that they asked for.
    requested_memory_bytes: Statistics,
    /// Their time limits.
    requested_wall_seconds: Statistics,
    /// The cores that they claimed.
    cpus: Statistics,
}

const STATISTICS: [(&str, Field); 6] = [
    ("wallSeconds", Field::WallSeconds),
    ("waitSeconds", Field::WaitSeconds),
    ("memoryBytes", Field::MemoryBytes),
    ("requestedMemoryBytes", Field::RequestMemoryBytes),
    ("requestedWallSeconds", Field::RequestWallSeconds),
    ("cpus", Field::Cpus),
];

fn statistics_of(field: Field) -> [Metric; 6] {
    use Metric::*;
    [Count(field), Min(field), Mean(field), Percentile(field, 50), Percentile(field, 95), Max(field)]
}

pub struct GroupRequest<'a> {
    pub scope: &'a Scope,
    pub filter: Filter,
    pub fields: Vec<Field>,
    /// Whether exit codes are to be read as CMS's.
    pub is_cms: bool,
}

/// The largest first. Only the statistics in `selection` are computed. With no `fields`, there is one group.
pub async fn groups(reads: &QueryContext, request: GroupRequest<'_>, selection: Lookahead<'_>) -> Result<Vec<Group>> {
    let GroupRequest { scope, filter, fields, is_cms } = request;
    let wanted = STATISTICS.iter().filter(|(name, _)| selection.field(name).exists());
    let mut metrics = vec![Metric::Sum(Field::RatedCpuMillis), Metric::Sum(Field::RatedCoreMillis)];
    metrics.extend(wanted.flat_map(|(_, field)| statistics_of(*field)));
    let measured = match metrics.len() > 2 || selection.field("cpuEfficiency").exists() {
        true => reads.aggregate_within(scope, Aggregation::new(filter.clone(), &fields, &metrics)).await?,
        false => Default::default(),
    };
    check_count(measured.len())?;
    let by_state = [&fields[..], &[Field::State, Field::Role]].concat();
    let mut states: BTreeMap<Values, StateCounts> = BTreeMap::new();
    for bucket in reads.aggregate_within(scope, Aggregation::new(filter, &by_state, &[])).await?.iter() {
        states.entry(bucket.key[..fields.len()].to_vec()).or_default().add(bucket, fields.len());
    }
    check_count(states.len())?;
    if fields.is_empty() {
        states.entry(Vec::new()).or_default();
    }
    let group = |(values, states): (Values, StateCounts)| {
        let bucket =
            measured.binary_search_by(|bucket| bucket.key.cmp(&values)).ok().map(|position| &measured[position]);
        let result = |metric: Metric| bucket?.metrics[metrics.iter().position(|known| *known == metric)?];
        let [wall_seconds, wait_seconds, memory_bytes, requested_memory_bytes, requested_wall_seconds, cpus] =
            STATISTICS.map(|(_, field)| {
                let [count, min, mean, median, p95, max] = statistics_of(field).map(result);
                Statistics { count: count.unwrap_or(0.0) as u64, min, mean, median, p95, max }
            });
        let key = GroupKey::new(&fields, &values);
        Group {
            meaning: gridscope_insight::exit_meaning(key.exit_code, key.signal, is_cms),
            cpu_efficiency: result(metrics[0]).zip(result(metrics[1])).map(|(used, claimed)| used / claimed),
            count: states.0.total(),
            key,
            states,
            wall_seconds,
            wait_seconds,
            memory_bytes,
            requested_memory_bytes,
            requested_wall_seconds,
            cpus,
        }
    };
    let mut groups: Vec<Group> = states.into_iter().map(group).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    Ok(groups)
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

/// The largest first.
pub async fn hold_groups(reads: &QueryContext, filter: Filter, fields: &[Field]) -> Result<Vec<HoldGroup>> {
    let metrics =
        [Metric::Count(Field::IsActiveHold), Metric::Distinct(Field::JobNumber), Metric::Max(Field::HoldTime)];
    let buckets = reads.aggregate(Aggregation::new(filter.clone(), fields, &metrics)).await?;
    check_count(buckets.len())?;
    let mut buckets: Vec<&Bucket> = buckets.iter().collect();
    buckets.sort_by_key(|bucket| std::cmp::Reverse(bucket.count));
    let mut groups = Vec::new();
    for bucket in buckets {
        let key = GroupKey::new(fields, &bucket.key);
        let mut cause = Cause { code: key.code, subcode: key.subcode.unwrap_or(0), ..Cause::default() };
        let mut scheduler_id = "JOB".to_owned();
        let mut audience = catalogue::Audience::HtCondor;
        if fields.contains(&Field::HoldCode) && groups.len() < GROUPS_WITH_EXAMPLES {
            let members = filter.clone().and(Filter::in_group(fields, &bucket.key));
            if let Some(mut row) =
                reads.page(PageRequest::first(members, &[Sort::descending(Field::HoldTime)], 1)).await?.rows.pop()
            {
                let latest = row.attempt.holds.pop().unwrap_or_default().cause;
                (cause.reason, cause.keyword) = (latest.reason, latest.keyword);
                audience = catalogue::Audience::of(&row.attempt.description);
                scheduler_id = row.attempt.scheduler_id;
            }
        }
        let entry = (key.code.is_some() || cause.keyword.is_some()).then(|| catalogue::stop(&cause));
        groups.push(HoldGroup {
            key,
            count: bucket.count,
            active: bucket.metrics[0].unwrap_or(0.0) as u64,
            jobs: bucket.metrics[1].unwrap_or(0.0) as u64,
            latest: bucket.metrics[2].map(|seconds| Time(seconds as i64)),
            meaning: entry.map(|entry| entry.meaning.clone()),
            blame: entry.map(|entry| entry.blame.into()),
            advice: entry.map(|entry| entry.advice(audience, &scheduler_id)),
            reason: cause.reason,
        });
    }
    Ok(groups)
}
