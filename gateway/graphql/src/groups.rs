//! Counts and statistics by group.

use async_graphql::{Context, Object, SimpleObject};
use gridscope_schema::attempt::State as ModelState;
use gridscope_schema::field::Field;
use gridscope_service::jobs::groups::WantedStatistics;
use gridscope_service::jobs::{groups, histogram};

use crate::scalars::State;

/// The values that the members of a group have in common.
#[derive(SimpleObject)]
pub struct GroupKey {
    /// The task's name. Null if not grouped by, or if unknown.
    task: Option<String>,
    /// The task's id. Null if not grouped by, or if unknown.
    task_id: Option<String>,
    /// The account that owns the jobs. Null if not grouped by, or if unknown.
    user: Option<String>,
    /// The accounting group. Null if not grouped by, or if unknown.
    group: Option<String>,
    /// The project. Null if not grouped by, or if unknown.
    project: Option<String>,
    /// The virtual organisation. Null if not grouped by, or if unknown.
    vo: Option<String>,
    /// The queue in the batch system. Null if not grouped by, or if unknown.
    partition: Option<String>,
    /// The quality of service in Slurm. Null if not grouped by, or if unknown.
    qos: Option<String>,
    /// The application. Null if not grouped by, or if none was recognised.
    application: Option<String>,
    /// The site where the attempts ran. Null if not grouped by, or if unknown.
    site: Option<String>,
    /// The machine or the host list where the attempts ran. Null if not grouped by, or if unknown.
    host: Option<String>,
    /// The origin that reported the jobs. Null if not grouped by, or if unknown.
    origin: Option<String>,
    /// The name of the schedd or the Slurm cluster. Null if not grouped by, or if unknown.
    scheduler: Option<String>,
    /// The attempts' state. Null if not grouped by, or if unknown.
    state: Option<State>,
    /// The attempts' exit code. Null if not grouped by, or if unknown.
    exit_code: Option<i64>,
    /// The number of the signal that killed the programs. Null if not grouped by, or if unknown.
    signal: Option<i64>,
    /// The attempts' retry number, from 0. Null if not grouped by, or if unknown.
    retry: Option<i64>,
    /// The holds' `HoldReasonCode`. Null if not grouped by, or if unknown.
    code: Option<i64>,
    /// The holds' `HoldReasonSubCode`. Null if not grouped by, or if unknown.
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
            qos: key.qos,
            application: key.application,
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

/// The number of attempts in each state. The counts of the states and `probesCutOff` add up to `total`.
#[Object]
impl StateCounts {
    /// The number of attempts in all states, including `probesCutOff`.
    async fn total(&self) -> u64 {
        self.0.total()
    }

    /// The number of attempts that wait for a slot.
    async fn pending(&self) -> u64 {
        self.0.get(ModelState::Pending)
    }

    /// The number of attempts that are on a machine.
    async fn running(&self) -> u64 {
        self.0.get(ModelState::Running)
    }

    /// The number of attempts that are held.
    async fn held(&self) -> u64 {
        self.0.get(ModelState::Held)
    }

    /// The number of attempts whose output is being moved or checked.
    async fn transferring(&self) -> u64 {
        self.0.get(ModelState::Transferring)
    }

    /// The number of attempts that succeeded.
    async fn succeeded(&self) -> u64 {
        self.0.get(ModelState::Succeeded)
    }

    /// The number of attempts that failed, without `retrying` and without CRAB's probe jobs.
    async fn failed(&self) -> u64 {
        self.0.get(ModelState::Failed)
    }

    /// The number of attempts that were removed, without CRAB's probe jobs.
    async fn cancelled(&self) -> u64 {
        self.0.get(ModelState::Cancelled)
    }

    /// The number of attempts that ended with no record of the outcome.
    async fn unknown(&self) -> u64 {
        self.0.get(ModelState::Unknown)
    }

    /// The number of attempts that the scheduler interrupted.
    async fn evicted(&self) -> u64 {
        self.0.get(ModelState::Evicted)
    }

    /// The number of attempts that failed and have a retry due.
    async fn retrying(&self) -> u64 {
        self.0.get(ModelState::Retrying)
    }

    /// The number of CRAB's probe jobs that failed or were removed. CRAB cuts its probe jobs off on purpose.
    async fn probes_cut_off(&self) -> u64 {
        self.0.probes_cut_off
    }

    /// `succeeded` divided by the sum of `succeeded`, `failed` and `retrying`, from 0 to 1. Null if that sum is 0.
    async fn success_rate(&self) -> Option<f64> {
        self.0.success_rate()
    }
}

/// Exact statistics of one value over a group's attempts, in the unit of that value. Attempts that lack the value are
/// left out.
#[derive(SimpleObject)]
pub struct Statistics {
    /// The number of attempts that have the value.
    count: u64,
    /// The smallest value. Null if no attempt has the value.
    min: Option<f64>,
    /// The mean of the values. Null if no attempt has the value.
    mean: Option<f64>,
    /// The median: half of the values are at or below it. Null if no attempt has the value.
    median: Option<f64>,
    /// The 95th percentile: 95 % of the values are at or below it. Null if no attempt has the value.
    p95: Option<f64>,
    /// The largest value. Null if no attempt has the value.
    max: Option<f64>,
}

impl From<groups::Statistics> for Statistics {
    fn from(groups::Statistics { count, min, mean, median, p95, max }: groups::Statistics) -> Self {
        Statistics { count, min, mean, median, p95, max }
    }
}

/// Counts and statistics of the attempts that have the same values in the fields that were grouped by.
#[derive(SimpleObject)]
pub struct Group {
    /// The values that the group's attempts have in common.
    key: GroupKey,
    /// The number of attempts in the group.
    count: u64,
    /// The number of the group's attempts in each state.
    states: StateCounts,
    /// The meaning of the exit code or the signal in `key`, in plain words. Null if the key has neither, or there is
    /// nothing to explain.
    meaning: Option<String>,
    /// The CPU time of the group's ended attempts divided by their claimed core time, as a fraction. Null if no attempt
    /// reports its CPU time.
    cpu_efficiency: Option<f64>,
    /// Statistics of the wall time of the group's ended attempts, in seconds.
    wall_seconds: Statistics,
    /// Statistics of how long the group's attempts waited to start, in seconds.
    wait_seconds: Statistics,
    /// Statistics of the peak memory of the group's attempts, in bytes.
    memory_bytes: Statistics,
    /// Statistics of the memory that the group's attempts requested, in bytes.
    requested_memory_bytes: Statistics,
    /// Statistics of the time limits of the group's attempts, in seconds.
    requested_wall_seconds: Statistics,
    /// Statistics of the number of cores that the group's attempts claimed.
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

/// Returns the statistics that the query selects on a [`Group`]. No other statistics are computed.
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

/// One bin of a histogram: the attempts whose value is from `min` to `max`, with both ends included.
#[derive(SimpleObject)]
pub struct Bin {
    /// The lowest value in the bin's range, in the unit of the histogram's measure.
    min: f64,
    /// The highest value in the bin's range, in the unit of the histogram's measure. Null for a last bin with no upper
    /// bound, which holds outliers above the 99th percentile.
    max: Option<f64>,
    /// The number of attempts in the bin.
    count: u64,
}

impl From<histogram::Bin> for Bin {
    fn from(histogram::Bin { min, max, count }: histogram::Bin) -> Self {
        Bin { min, max, count }
    }
}
