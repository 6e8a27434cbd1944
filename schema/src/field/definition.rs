//! The tables, the fields, and the kind of each field.

use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Table {
    Attempts,
    /// One row for each hold. The row holds the hold's attempt, without that attempt's other holds.
    Holds,
    /// The last attempt of each DAGMan job and job factory.
    Managers,
    /// The usage record of each attempt that has expired or been erased.
    Usage,
    /// One row for each job that counts under another origin. The row only identifies the job and the two origins.
    Duplicates,
}

/// The type of a field, and the operations that the field supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// Text to filter by.
    Key,
    /// Text to filter, sort and group by.
    Label,
    /// Several texts, of which a filter can match any one. [`Row::set_values`](super::Row::set_values) returns them.
    Set,
    /// Text to sort by.
    Order,
    /// A flag to filter and group by: 1 if true, and absent otherwise.
    Flag,
    Number,
}

/// A column of the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    Table,
    JobId,
    Job,
    SchedulerId,
    TaskId,
    Task,
    Origin,
    Scheduler,
    User,
    Group,
    Project,
    Vo,
    Partition,
    Subject,
    TokenSubject,
    Site,
    Host,
    State,
    Role,
    /// The catalogue's explanation of the exit code or signal.
    ExitMeaning,
    HoldMeaning,
    HoldReason,
    /// A sort key for job names: 9 comes before 10, and CRAB's probes before its main jobs and then its tail jobs.
    JobOrder,
    /// A sort key for task names: 9 comes before 10, and tasks with the same name stay apart.
    TaskOrder,
    IsLast,
    IsPlanned,
    IsOpen,
    IsActiveHold,
    /// The attempt has holds or a failed step, is suspended, or keeps failing to start.
    IsNotable,
    IsImplausible,
    /// The hold began while its attempt was waiting to start.
    IsIdleHold,
    /// The catalogue's blame for a failure, before any comparison with other jobs.
    Blame,
    /// A number made from the job's id. `JobNumber` and `Position` together identify a row.
    JobNumber,
    Position,
    Retry,
    ExitCode,
    Signal,
    Submitted,
    /// The start of the attempt or, if it has not started, the time at which it was queued.
    Begins,
    Started,
    Ended,
    Updated,
    WaitSeconds,
    /// The start of the wait in the queue.
    WaitStart,
    /// The end of the wait in the queue. Absent while the attempt waits.
    WaitEnd,
    PreviousEnd,
    WallSeconds,
    /// The start of the run that executed the program.
    RunStart,
    RunSeconds,
    RunEnd,
    /// The start of the first false start before that run.
    FalseStart,
    FalseStartSeconds,
    /// The last known time of the attempt or of the hold. Absent while the attempt or the hold continues.
    Until,
    CpuMillis,
    /// The numerator of CPU efficiency. Present exactly when `RatedCoreMillis` is.
    RatedCpuMillis,
    /// The denominator of CPU efficiency.
    RatedCoreMillis,
    EfficiencyPermille,
    MemoryBytes,
    DiskBytes,
    Cpus,
    Gpus,
    Nodes,
    RequestMemoryBytes,
    RequestDiskBytes,
    RequestWallSeconds,
    HoldCode,
    HoldSubcode,
    HoldTime,
    /// The time of the hold, or else of the attempt's last change.
    Timestamp,
    CoreSeconds,
    /// 1 if the attempt succeeded and otherwise 0, so that the sum is a count.
    Succeeded,
    /// 1 if the attempt failed and is not a probe, and otherwise 0.
    Failed,
    /// The id of the job's document, if that id is not `JobId`.
    DocumentId,
    /// The id by which Slurm's nodes know an array task or a component of a heterogeneous job.
    RawId,
    /// Slurm's reason for a pending job, or Slurm's state for an ended job.
    Keyword,
    // The fields from `BusyCpus` to `MemoryBandwidth` come from the footprint, and never from samples that include
    // other jobs. `BusyCpus`, `Load`, `GpuUsed` and `GpuSmActive` are in thousandths.
    BusyCpus,
    Load,
    GpuUsed,
    GpuSmActive,
    MeasuredMemoryBytes,
    GpuMemoryBytes,
    Flops,
    MemoryBandwidth,
    EnergyJoules,
    IsPartlyMeasured,
    MemoryMayIncludeCache,
    IsExitCodeAmbiguous,
    /// The attempt's dates, length or size cannot be right. This sets `IsImplausible`, and keeps the attempt out of all
    /// usage.
    HasImpossibleRun,
    /// The attempt's CPU time cannot be right. This sets `IsImplausible`, and keeps only the CPU time out of totals.
    HasImpossibleCpuTime,
    AskedCpus,
    /// The run time that checkpoints saved, in an attempt whose time otherwise counts as wasted.
    CheckpointedSeconds,
    /// Each machine of an attempt whose `Host` is a list.
    Hosts,
    /// A [`pilot_hour`](super::pilot_hour) for each hour in which an ended pilot was on its machine.
    PilotHours,
    /// No row has this field, as it depends on other jobs. The search API replaces it with a filter for the pilots
    /// that have payloads.
    HasPayloads,
    /// The origin under which a duplicate counts.
    DuplicateOf,
    TaskKind,
    IsOnOwnMachines,
    SubmissionId,
    /// The step of a workflow, such as a Snakemake rule.
    Step,
    /// The id that all tries of the same work share. Absent if there is only one try.
    FirstJobId,
    /// A hash that the jobs have in common which may be tries of the same work. See [`chain`](super::chain).
    Chain,
    /// The job may have a link, or need a link, to another job of its chain.
    StartsLinking,
    /// The job is one of several tries of the same work.
    IsLinked,
    /// The hash of the template of the attempt's error.
    ErrorTemplate,
    /// Each job or array that the job waited for.
    Dependencies,
    Qos,
    /// Slurm's billing units, which the attempt is charged for each second of its run.
    Billing,
    Application,
    /// The job's name in Slurm, or its description or program in HTCondor.
    Name,
    /// The hour of `Until`, counted from 1970. Absent while the attempt continues, or if its dates are implausible.
    FinishedHour,
    /// The row has no `FinishedHour`, and is therefore in no summary.
    IsUnfinished,
    // The two halves of a hash of the whole row. A store adds them when it indexes the row.
    ChecksumLow,
    ChecksumHigh,
}

impl Field {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the rows of `table` can have this field.
    pub(super) fn is_in(self, table: Table) -> bool {
        match table {
            _ if matches!(self, Field::FinishedHour | Field::IsUnfinished) => true,
            Table::Attempts | Table::Holds | Table::Managers => true,
            Table::Usage => self.is_in_usage_table(),
            Table::Duplicates => self.is_in_duplicates_table(),
        }
    }

    fn is_in_usage_table(self) -> bool {
        use Field::*;
        let is_id = matches!(self, Table | JobId | JobNumber | Position | Origin | Scheduler | Site | Partition | Role);
        let is_owner = matches!(self, User | Subject | TokenSubject | Group | Project | Vo);
        let is_time =
            matches!(self, Begins | Updated | Until | RunStart | RunSeconds | RunEnd | FalseStart | FalseStartSeconds);
        let is_value =
            matches!(self, State | ExitCode | Signal | Cpus | Gpus | Nodes | RatedCpuMillis | CheckpointedSeconds);
        let is_flag = matches!(self, IsImplausible | HasImpossibleRun | IsOnOwnMachines);
        let is_accounting = matches!(self, Qos | Billing | Application | EnergyJoules);
        is_id || is_owner || is_accounting || is_time || is_value || is_flag
    }

    fn is_in_duplicates_table(self) -> bool {
        use Field::*;
        matches!(self, Table | DocumentId | JobNumber | Position | Origin | Scheduler | DuplicateOf)
    }

    pub fn kind(self) -> FieldKind {
        use Field::*;
        match self {
            JobId | TokenSubject | DocumentId | RawId | FirstJobId => FieldKind::Key,
            Table | TaskId | Task | Origin | Scheduler | User | Group | Project | Vo | Partition | Subject | Site
            | Host | State | Role | Job | SchedulerId | ExitMeaning | HoldMeaning | HoldReason | Keyword
            | DuplicateOf | Blame | TaskKind | SubmissionId | Step | Qos | Application | Name => FieldKind::Label,
            Hosts | PilotHours | Dependencies => FieldKind::Set,
            JobOrder | TaskOrder => FieldKind::Order,
            IsLast
            | IsPlanned
            | IsOpen
            | IsActiveHold
            | IsNotable
            | IsImplausible
            | IsIdleHold
            | IsPartlyMeasured
            | MemoryMayIncludeCache
            | IsExitCodeAmbiguous
            | HasImpossibleRun
            | HasImpossibleCpuTime
            | HasPayloads
            | StartsLinking
            | IsLinked
            | IsUnfinished
            | IsOnOwnMachines => FieldKind::Flag,
            _ => FieldKind::Number,
        }
    }
}
