//! The flat view of an attempt that stores filter, sort and group by.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoStaticStr, VariantArray};

use crate::attempt::{Attempt, Hold, State};
use crate::document::digest;
use crate::facts::{Figure, Role, Summary, TaskKind};
use crate::time::{HOUR, start_of_hour};
use crate::{UnixSeconds, catalogue, hostlist};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Table {
    Attempts,
    /// One row a hold: its attempt, with that hold alone.
    Holds,
    /// The last attempt of each DAGMan job and job factory.
    Managers,
    /// What is left of each attempt that has expired or been erased.
    Usage,
    /// One row for each job that counts under another origin. It has only what names the job and the two origins.
    Duplicates,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub table: Table,
    /// Tells one job's rows apart.
    pub position: u32,
    pub attempt: Attempt,
    /// In [`Table::Duplicates`], the origin under which the job counts.
    #[serde(default)]
    pub duplicate_of: Option<String>,
}

/// A field's value. Every number is an integer, so that sums are exact in any order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Scalar<'a> {
    Number(i64),
    Text(Cow<'a, str>),
}

impl Scalar<'_> {
    pub fn into_owned(self) -> Scalar<'static> {
        match self {
            Scalar::Number(number) => Scalar::Number(number),
            Scalar::Text(text) => Scalar::Text(text.into_owned().into()),
        }
    }

    pub fn number(&self) -> Option<i64> {
        if let Scalar::Number(number) = self { Some(*number) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Scalar::Text(text) = self { Some(text) } else { None }
    }
}

impl From<i64> for Scalar<'_> {
    fn from(number: i64) -> Self {
        Scalar::Number(number)
    }
}

impl From<&str> for Scalar<'static> {
    fn from(text: &str) -> Self {
        Scalar::Text(text.to_owned().into())
    }
}

impl From<String> for Scalar<'static> {
    fn from(text: String) -> Self {
        Scalar::Text(text.into())
    }
}

/// What can be done with a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Text to filter by.
    Key,
    /// Text to filter, sort and group by.
    Label,
    /// Several texts, of which a filter can ask for one. [`Row::set`] has them.
    Set,
    /// Text to sort by.
    Order,
    /// 1 where true, and absent otherwise. To filter and group by.
    Flag,
    Number,
}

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
    /// In the catalogue's words.
    ExitMeaning,
    HoldMeaning,
    HoldReason,
    /// Sorts job names as people expect: 9 before 10, and CRAB's probes, main jobs and tail jobs in turn.
    JobOrder,
    /// Sorts task names likewise, and keeps tasks of one name apart.
    TaskOrder,
    IsLast,
    IsPlanned,
    IsOpen,
    IsActiveHold,
    /// It has holds or a failed step, is suspended, or keeps failing to start.
    IsNotable,
    IsImplausible,
    /// A hold that fell while its attempt waited to start.
    IsIdleHold,
    /// Whose fault a failure is by the catalogue, before any comparison with other jobs.
    Blame,
    /// A number for the job. With `Position`, it names a row.
    JobNumber,
    Position,
    Retry,
    ExitCode,
    Signal,
    Submitted,
    /// The start, or for an attempt that has none, when it was queued.
    Begins,
    Started,
    Ended,
    Updated,
    WaitSeconds,
    /// Where the wait lies in time. It has no end while it lasts.
    WaitStart,
    WaitEnd,
    PreviousEnd,
    WallSeconds,
    /// Where the executed run lies in time, and the false starts before it.
    RunStart,
    RunSeconds,
    RunEnd,
    FalseStart,
    FalseStartSeconds,
    /// The last time at which the attempt, or the hold, is known to have lasted. Absent while it still does.
    Until,
    CpuMillis,
    /// The two sides of CPU efficiency, present together.
    RatedCpuMillis,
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
    /// A hold's time, or else the attempt's last change.
    Timestamp,
    CoreSeconds,
    /// 1 or 0, so that a sum counts.
    Succeeded,
    Failed,
    /// Where the job's document goes by another id than the job.
    DocumentId,
    /// The id under which Slurm's nodes know an array task or a component.
    RawId,
    /// Slurm's word for why it waits, or for how it ended.
    Keyword,
    /// From the footprint, and never from readings that other jobs count in. The first four are in thousandths.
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
    /// The two reasons for `IsImplausible`. The first keeps the attempt out of all usage.
    HasImpossibleRun,
    HasImpossibleCpuTime,
    AskedCpus,
    /// Of an attempt whose time is otherwise wasted.
    CheckpointedSeconds,
    /// Each machine of an attempt whose `Host` is a list.
    Hosts,
    /// A [`pilot_hour`] for each hour in which an ended pilot was on its machine.
    PilotHours,
    /// In no row, as it depends on other jobs. The search API puts the pilots that have payloads in its place.
    HasPayloads,
    /// The origin under which a duplicate counts.
    DuplicateOf,
    TaskKind,
    IsOnOwnMachines,
}

impl Field {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the rows of [`Table::Usage`] have it.
    fn remains(self) -> bool {
        use Field::*;
        let names = [Table, JobId, JobNumber, Position, Origin, Scheduler, Site, Partition, Role];
        let people = [User, Subject, TokenSubject, Group, Project, Vo];
        let times = [Begins, Updated, Until, RunStart, RunSeconds, RunEnd, FalseStart, FalseStartSeconds];
        let figures = [State, ExitCode, Signal, Cpus, Gpus, Nodes, RatedCpuMillis, CheckpointedSeconds];
        let marks = [IsImplausible, HasImpossibleRun, IsOnOwnMachines];
        [&names[..], &people, &times, &figures, &marks].iter().any(|fields| fields.contains(&self))
    }

    /// Whether the rows of [`Table::Duplicates`] have it.
    fn names_duplicate(self) -> bool {
        use Field::*;
        matches!(self, Table | DocumentId | JobNumber | Position | Origin | Scheduler | DuplicateOf)
    }

    pub fn kind(self) -> Kind {
        use Field::*;
        match self {
            Table | JobId | TokenSubject | DocumentId | RawId => Kind::Key,
            TaskId | Task | Origin | Scheduler | User | Group | Project | Vo | Partition | Subject | Site | Host
            | State | Role | Job | SchedulerId | ExitMeaning | HoldMeaning | HoldReason | Keyword => Kind::Label,
            DuplicateOf | Blame | TaskKind => Kind::Label,
            HasPayloads | IsOnOwnMachines => Kind::Flag,
            Hosts | PilotHours => Kind::Set,
            JobOrder | TaskOrder => Kind::Order,
            IsLast | IsPlanned | IsOpen | IsActiveHold | IsNotable | IsImplausible | IsIdleHold => Kind::Flag,
            IsPartlyMeasured
            | MemoryMayIncludeCache
            | IsExitCodeAmbiguous
            | HasImpossibleRun
            | HasImpossibleCpuTime => Kind::Flag,
            _ => Kind::Number,
        }
    }
}

impl Row {
    /// The row's id in a search index.
    pub fn id(&self) -> String {
        format!("{}-{}", self.attempt.document_id(), self.position)
    }

    /// The row by which a scope decides about an attempt.
    pub fn of(attempt: Attempt) -> Row {
        Row { table: Table::Attempts, position: 0, attempt, duplicate_of: None }
    }

    /// `None` is unknown.
    pub fn get(&self, field: Field) -> Option<Scalar<'_>> {
        match field.kind() {
            _ if self.table == Table::Usage && !field.remains() => None,
            _ if self.table == Table::Duplicates && !field.names_duplicate() => None,
            Kind::Set => None,
            Kind::Order if field == Field::JobOrder => Some(job_order(&self.attempt).into()),
            Kind::Order => {
                Some(format!("{}\0{}", natural(&self.attempt.description.task), self.attempt.task_id()).into())
            }
            Kind::Key | Kind::Label => self.text(field).map(|text| Scalar::Text(text.into())),
            Kind::Flag | Kind::Number => self.number(field).map(Scalar::Number),
        }
    }

    /// The values of a field of [`Kind::Set`].
    pub fn set(&self, field: Field) -> Vec<String> {
        let attempt = &self.attempt;
        match (field, self.table) {
            (Field::Hosts, Table::Attempts | Table::Holds) => {
                let list = attempt.host.as_deref().filter(|host| host.contains(['[', ',']));
                list.and_then(|list| hostlist::expand(list).ok()).unwrap_or_default()
            }
            (Field::PilotHours, Table::Attempts) if attempt.description.role == Role::Pilot => {
                let Some(site) = attempt.site.as_deref().filter(|_| !attempt.is_implausible) else { return Vec::new() };
                let spans = [attempt.false_starts, attempt.run].into_iter().flatten();
                let hours = spans.flat_map(|span| {
                    (start_of_hour(span.start)..span.start.saturating_add(span.seconds.max(1))).step_by(HOUR as usize)
                });
                hours.map(|hour| pilot_hour(&attempt.origin, site, attempt.description.vo.as_deref(), hour)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn hold(&self) -> Option<&Hold> {
        self.attempt.holds.first().filter(|_| self.table == Table::Holds)
    }

    fn text(&self, field: Field) -> Option<&str> {
        let (attempt, description) = (&self.attempt, &self.attempt.description);
        match field {
            Field::Table => Some(self.table.into()),
            Field::JobId => Some(&attempt.job_id),
            Field::Job => Some(&description.job),
            Field::SchedulerId => Some(&attempt.scheduler_id),
            Field::TaskId => Some(attempt.task_id()),
            Field::Task => Some(&description.task),
            Field::Origin => Some(&attempt.origin),
            Field::Scheduler => Some(&attempt.scheduler),
            Field::User => Some(&description.user),
            Field::Group => description.group.as_deref(),
            Field::Project => description.project.as_deref(),
            Field::Vo => description.vo.as_deref(),
            Field::Partition => description.partition.as_deref(),
            Field::Subject => description.subject.as_deref(),
            Field::TokenSubject => description.token_subject.as_deref(),
            Field::Site => attempt.site.as_deref(),
            Field::Host => attempt.host.as_deref(),
            Field::State => Some(attempt.state.into()),
            Field::Role => Some(description.role.into()),
            Field::DocumentId => attempt.document_id.as_deref(),
            Field::DuplicateOf => self.duplicate_of.as_deref(),
            Field::RawId => description.raw_id.as_deref().filter(|raw_id| *raw_id != description.job),
            Field::Blame => Some(catalogue::failure(attempt).filter(|_| self.table == Table::Attempts)?.blame.into()),
            Field::TaskKind => Some(description.task_kind.into()),
            Field::Keyword => attempt.keyword.as_deref(),
            Field::ExitMeaning if attempt.state != State::Succeeded => {
                let ended_by_slurm = || attempt.slurm_entry().filter(|_| attempt.stop.is_some());
                Some(&catalogue::exit_of(attempt).or_else(ended_by_slurm)?.meaning)
            }
            Field::HoldMeaning => Some(&catalogue::stop(&self.hold()?.cause).meaning),
            Field::HoldReason => self.hold()?.cause.reason.as_deref(),
            _ => None,
        }
    }

    fn number(&self, field: Field) -> Option<i64> {
        let (attempt, hold) = (&self.attempt, self.hold());
        let flag = |is_set: bool| is_set.then_some(1);
        match field {
            Field::IsLast => flag(attempt.is_last),
            Field::IsPlanned => flag(attempt.description.planned),
            Field::IsOnOwnMachines => flag(attempt.is_on_own_machines),
            Field::IsOpen => flag(attempt.is_open),
            Field::IsActiveHold => flag(hold?.is_active),
            Field::JobNumber => u64::from_str_radix(attempt.job_id.get(16..)?, 16).ok().map(|bits| (bits >> 1) as i64),
            Field::Position => Some(self.position.into()),
            Field::Retry => Some(attempt.retry.into()),
            Field::ExitCode => attempt.exit_code,
            Field::Signal => attempt.signal,
            Field::Submitted => Some(attempt.submitted).filter(|at| *at != 0),
            Field::IsNotable => {
                let has_failed_step = attempt.accounts.steps.iter().any(|step| step.has_failed());
                flag(
                    !attempt.holds.is_empty()
                        || attempt.is_suspended
                        || has_failed_step
                        || attempt.keeps_failing_to_start(),
                )
            }
            Field::IsImplausible => flag(attempt.is_implausible || attempt.has_impossible_cpu_time),
            Field::HasImpossibleRun => flag(attempt.is_implausible),
            Field::HasImpossibleCpuTime => flag(attempt.has_impossible_cpu_time),
            Field::IsPartlyMeasured => flag(attempt.is_partly_measured),
            Field::MemoryMayIncludeCache => flag(attempt.memory_may_include_cache),
            Field::IsExitCodeAmbiguous => flag(attempt.exit_code_is_ambiguous),
            Field::AskedCpus => attempt.request.asked_cpus.map(i64::from),
            Field::CheckpointedSeconds => attempt.checkpointed_seconds.filter(|_| attempt.state.is_wasted()),
            // These are added up, so a value that cannot be right is left out.
            Field::WallSeconds | Field::CoreSeconds | Field::WaitSeconds if attempt.is_implausible => None,
            Field::CpuMillis | Field::RatedCpuMillis | Field::RatedCoreMillis | Field::EfficiencyPermille
                if attempt.is_implausible || attempt.has_impossible_cpu_time =>
            {
                None
            }
            Field::Begins => {
                attempt.started.or(attempt.run.map(|run| run.start)).or(attempt.queued).or(Some(attempt.submitted))
            }
            Field::Started => attempt.started,
            Field::Ended => attempt.ended,
            Field::Updated => Some(attempt.updated),
            Field::WaitSeconds => attempt.wait_seconds(),
            Field::WaitStart => attempt.queued,
            Field::WaitEnd => attempt.wait_end(),
            Field::PreviousEnd => attempt.previous_end,
            Field::IsIdleHold => flag(
                attempt.queued? <= hold?.around
                    && attempt.wait_end().is_none_or(|end| hold.is_some_and(|hold| hold.around < end)),
            ),
            Field::RunEnd => attempt.run.map(|run| run.start.saturating_add(run.seconds)),
            Field::Nodes => attempt.request.nodes.map(i64::from),
            Field::WallSeconds => attempt.wall_seconds(),
            Field::RunStart => attempt.run.map(|run| run.start).or(attempt.started.filter(|_| attempt.is_open)),
            Field::RunSeconds => Some(attempt.run?.seconds),
            Field::FalseStart => Some(attempt.false_starts?.start),
            Field::FalseStartSeconds => Some(attempt.false_starts?.seconds),
            Field::Until => match hold {
                Some(hold) => Some(hold.until.unwrap_or(hold.around)).filter(|_| !hold.is_active),
                None if attempt.is_last && attempt.state.is_active() => None,
                None => attempt.run.map(|run| run.start.saturating_add(run.seconds)).max(Some(attempt.updated)),
            },
            Field::CpuMillis => attempt.cpu_millis,
            Field::RatedCpuMillis => Some(attempt.rated_millis()?.0),
            Field::RatedCoreMillis => Some(attempt.rated_millis()?.1),
            Field::EfficiencyPermille => Some((attempt.cpu_efficiency()? * 1000.0).round() as i64),
            Field::MemoryBytes => attempt.memory_bytes,
            Field::DiskBytes => attempt.disk_bytes,
            Field::Cpus => attempt.request.cpus.map(i64::from),
            Field::Gpus => attempt.request.gpus.map(i64::from),
            Field::RequestMemoryBytes => attempt.request.memory_bytes,
            Field::RequestDiskBytes => attempt.request.disk_bytes,
            Field::RequestWallSeconds => attempt.request.wall_seconds,
            Field::HoldCode => hold?.cause.code,
            Field::HoldSubcode => Some(hold?.cause.subcode).filter(|_| !attempt.is_slurm()),
            Field::HoldTime => Some(hold?.around),
            Field::Timestamp => Some(hold.map_or(attempt.updated, |hold| hold.around)),
            Field::CoreSeconds => Some(attempt.wall_seconds()?.saturating_mul(attempt.request.cpus?.into())),
            Field::Succeeded => Some((attempt.state == State::Succeeded).into()),
            Field::Failed => Some(
                (matches!(attempt.state, State::Failed | State::Retrying) && attempt.description.role != Role::Probe)
                    .into(),
            ),
            Field::BusyCpus => self.measured("job_cpus", |it| it.mean, 1000.0),
            Field::Load => self.measured("load", |it| it.mean, 1000.0),
            Field::GpuUsed => self.measured("gpu_used", |it| it.mean, 1000.0),
            Field::GpuSmActive => self.measured("gpu_sm_active", |it| it.mean, 1000.0),
            Field::MeasuredMemoryBytes => {
                ["job_memory", "memory_used"].into_iter().find_map(|metric| self.measured(metric, |it| it.max, 1.0))
            }
            Field::GpuMemoryBytes => self.measured("gpu_memory", |it| it.max, 1.0),
            Field::Flops => self.measured("flops", |it| it.mean, 1.0),
            Field::MemoryBandwidth => self.measured("memory_bandwidth", |it| it.mean, 1.0),
            Field::EnergyJoules => attempt.energy_joules(),
            _ => None,
        }
    }

    fn measured(&self, metric: &str, figure: fn(&Summary) -> Figure, parts: f64) -> Option<i64> {
        let summary =
            self.attempt.footprint.as_ref()?.metrics.iter().find(|it| it.metric == metric && !it.is_shared)?;
        Some((figure(summary).get() * parts).round() as i64)
    }
}

/// Names one hour of one origin's pilots of a VO at a site.
pub fn pilot_hour(origin: &str, site: &str, vo: Option<&str>, hour: UnixSeconds) -> String {
    format!("{:x}-{:x}", digest(&[origin, site, vo.unwrap_or_default()]), hour / HOUR)
}

fn job_order(attempt: &Attempt) -> String {
    let description = &attempt.description;
    let stage = match description.role {
        Role::Probe => 'a',
        _ if description.task_kind == TaskKind::Crab && description.job.contains('-') => 'c',
        _ => 'b',
    };
    let mut key = natural(&description.job);
    key.insert(0, stage);
    key
}

/// A key by which the numbers in a name sort as numbers: each is led by its length.
fn natural(name: &str) -> String {
    let mut key = String::with_capacity(name.len() + 8);
    let mut rest = name;
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let digits = rest[start..].bytes().take_while(u8::is_ascii_digit).count();
        key.push_str(&rest[..start]);
        key.push(char::from(b'0' + digits.min(40) as u8));
        key.push_str(&rest[start..start + digits]);
        rest = &rest[start + digits..];
    }
    key + rest
}
