//! Counts and statistics by group.

use async_graphql::{Context, Object, SimpleObject};
use gridscope_schema::attempt::State as ModelState;
use gridscope_schema::field::Field;
use gridscope_service::jobs::groups::WantedStatistics;
use gridscope_service::jobs::{groups, histogram};

use crate::scalars::State;

/// What a group's members have in common. A part is null if it was not grouped by, or is unknown.
#[derive(SimpleObject)]
pub struct GroupKey {
    /// The task's name.
    task: Option<String>,
    /// The task's id.
    task_id: Option<String>,
    /// The account.
    user: Option<String>,
    /// The accounting group.
    group: Option<String>,
    /// The project.
    project: Option<String>,
    /// The virtual organisation.
    vo: Option<String>,
    /// The batch system's queue.
    partition: Option<String>,
    /// The site.
    site: Option<String>,
    /// The machine.
    host: Option<String>,
    /// Who reported it.
    origin: Option<String>,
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

impl From<groups::GroupKey> for GroupKey {
    fn from(key: groups::GroupKey) -> Self {
        GroupKey {
            task: key.task,
            task_id: key.task_id,
            user: key.user,
            group: key.group,
            project: key.project,
            vo: key.vo,
            partition: key.partition,
            site: key.site,
            host: key.host,
            origin: key.origin,
            scheduler: key.scheduler,
            state: key.state.map(State::from),
            exit_code: key.exit_code,
            signal: key.signal,
            retry: key.retry,
            code: key.hold_code,
            subcode: key.hold_subcode,
        }
    }
}

pub struct StateCounts(pub gridscope_insight::StateCounts);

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
#[derive(SimpleObject)]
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

impl From<groups::Statistics> for Statistics {
    fn from(groups::Statistics { count, min, mean, median, p95, max }: groups::Statistics) -> Self {
        Statistics { count, min, mean, median, p95, max }
    }
}

/// Attempts that have something in common.
#[derive(SimpleObject)]
pub struct Group {
    /// What they have in common.
    key: GroupKey,
    /// How many they are.
    count: u64,
    /// How many are in each state.
    states: StateCounts,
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

impl From<groups::Group> for Group {
    fn from(group: groups::Group) -> Self {
        Group {
            wall_seconds: group.statistics(Field::WallSeconds).into(),
            wait_seconds: group.statistics(Field::WaitSeconds).into(),
            memory_bytes: group.statistics(Field::MemoryBytes).into(),
            requested_memory_bytes: group.statistics(Field::RequestMemoryBytes).into(),
            requested_wall_seconds: group.statistics(Field::RequestWallSeconds).into(),
            cpus: group.statistics(Field::Cpus).into(),
            count: group.states.total(),
            key: group.key.into(),
            states: StateCounts(group.states),
            meaning: group.meaning,
            cpu_efficiency: group.cpu_efficiency,
        }
    }
}

/// Returns the statistics that the query selects on a [`Group`]. Only those are computed.
pub fn wanted_statistics(context: &Context<'_>) -> WantedStatistics {
    const STATISTICS: [(&str, Field); 6] = [
        ("wallSeconds", Field::WallSeconds),
        ("waitSeconds", Field::WaitSeconds),
        ("memoryBytes", Field::MemoryBytes),
        ("requestedMemoryBytes", Field::RequestMemoryBytes),
        ("requestedWallSeconds", Field::RequestWallSeconds),
        ("cpus", Field::Cpus),
    ];
    let is_selected = |name| context.look_ahead().field(name).exists();
    WantedStatistics {
        fields: STATISTICS.into_iter().filter(|(name, _)| is_selected(name)).map(|(_, field)| field).collect(),
        cpu_efficiency: is_selected("cpuEfficiency"),
    }
}

/// The attempts whose figure is from `min` to `max`, both included.
#[derive(SimpleObject)]
pub struct Bin {
    /// The least.
    min: f64,
    /// The most. Null for a last bin that takes the top hundredth, however far that reaches.
    max: Option<f64>,
    /// How many.
    count: u64,
}

impl From<histogram::Bin> for Bin {
    fn from(histogram::Bin { min, max, count }: histogram::Bin) -> Self {
        Bin { min, max, count }
    }
}
