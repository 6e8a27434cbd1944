//! Rows, and how the value of each field is computed from a row's attempt.

use serde::{Deserialize, Serialize};

use super::chain;
use super::definition::{Field, FieldKind, Table};
use super::scalar::Scalar;
use crate::attempt::{Attempt, Hold, PLAUSIBLE_DATES, Span, State};
use crate::facts::{FootprintMetric, Role, TaskKind};
use crate::ids::digest;
use crate::time::{HOUR, start_of_hour};
use crate::{UnixSeconds, applications, catalogue, hostlist};

/// The scale of a field that is stored in thousandths.
const THOUSANDTHS: f64 = 1000.0;

/// A row of one of the tables that a store indexes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub table: Table,
    /// The index of the row among the rows of its document.
    pub position: u32,
    pub attempt: Attempt,
    /// The origin under which the job counts. Only the rows of [`Table::Duplicates`] have this.
    #[serde(default)]
    pub duplicate_of: Option<String>,
}

impl Row {
    /// Returns a row for `attempt` alone, against which a scope can be checked.
    pub fn for_attempt(attempt: Attempt) -> Row {
        Row { table: Table::Attempts, position: 0, attempt, duplicate_of: None }
    }

    /// Returns the row's id in a search index.
    pub fn id(&self) -> String {
        format!("{}-{}", self.attempt.document_id(), self.position)
    }

    /// Returns the value of `field`, or `None` if the value is unknown or the field is a set.
    pub fn get(&self, field: Field) -> Option<Scalar<'_>> {
        if !field.is_in(self.table) {
            return None;
        }
        match field.kind() {
            FieldKind::Set => None,
            FieldKind::Order if field == Field::JobOrder => Some(job_sort_key(&self.attempt).into()),
            FieldKind::Order => Some(task_sort_key(&self.attempt).into()),
            FieldKind::Key | FieldKind::Label => self.text(field).map(|text| Scalar::Text(text.into())),
            FieldKind::Flag => self.flag(field).then_some(Scalar::Number(1)),
            FieldKind::Number => self.number(field).map(Scalar::Number),
        }
    }

    /// Returns the values of a field of [`FieldKind::Set`].
    pub fn set_values(&self, field: Field) -> Vec<String> {
        match (field, self.table) {
            (Field::Hosts, Table::Attempts | Table::Holds) => listed_hosts(&self.attempt),
            (Field::PilotHours, Table::Attempts) => pilot_hours(&self.attempt),
            (Field::Dependencies, Table::Attempts) => self.attempt.dependencies.clone(),
            _ => Vec::new(),
        }
    }

    /// Returns the hold of a row of [`Table::Holds`].
    fn hold(&self) -> Option<&Hold> {
        if self.table == Table::Holds { self.attempt.holds.first() } else { None }
    }

    fn text(&self, field: Field) -> Option<&str> {
        let attempt = &self.attempt;
        let description = &attempt.description;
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
            Field::Qos => description.qos.as_deref(),
            Field::Application => applications::of_attempt(attempt),
            Field::Name => description.name.as_deref(),
            Field::Subject => description.subject.as_deref(),
            Field::TokenSubject => description.token_subject.as_deref(),
            Field::Site => attempt.site.as_deref(),
            Field::Host => attempt.host.as_deref(),
            Field::State => Some(attempt.state.into()),
            Field::Role => Some(description.role.into()),
            Field::DocumentId => attempt.document_id.as_deref(),
            Field::DuplicateOf => self.duplicate_of.as_deref(),
            Field::RawId => description.raw_id.as_deref().filter(|raw_id| *raw_id != description.job),
            Field::Blame if self.table == Table::Attempts => Some(catalogue::failure_blame(attempt)?.into()),
            Field::SubmissionId => Some(&attempt.submission_id),
            Field::Step => description.workflow.as_ref()?.step.as_deref(),
            Field::FirstJobId => attempt.first_job_id.as_deref(),
            Field::TaskKind => Some(description.task_kind.into()),
            Field::Keyword => attempt.keyword.as_deref(),
            Field::ExitMeaning => exit_meaning(attempt),
            Field::HoldMeaning => Some(&catalogue::stop_cause(&self.hold()?.cause).meaning),
            Field::HoldReason => self.hold()?.cause.reason.as_deref(),
            _ => None,
        }
    }

    fn flag(&self, field: Field) -> bool {
        let attempt = &self.attempt;
        match field {
            Field::IsLast => attempt.is_last,
            Field::IsPlanned => attempt.description.is_planned,
            Field::IsOnOwnMachines => attempt.is_on_own_machines,
            Field::StartsLinking => self.table != Table::Holds && chain::starts_linking(attempt),
            Field::IsLinked => attempt.first_job_id.is_some(),
            Field::IsOpen => attempt.is_open,
            Field::IsUnfinished => self.finished_hour().is_none(),
            Field::IsActiveHold => self.hold().is_some_and(|hold| hold.is_active),
            Field::IsIdleHold => self.hold().is_some_and(|hold| began_while_waiting(hold, attempt)),
            Field::IsNotable => attempt.is_notable(),
            Field::IsImplausible => attempt.is_implausible || attempt.has_impossible_cpu_time,
            Field::HasImpossibleRun => attempt.is_implausible,
            Field::HasImpossibleCpuTime => attempt.has_impossible_cpu_time,
            Field::IsPartlyMeasured => attempt.is_partly_measured,
            Field::MemoryMayIncludeCache => attempt.memory_may_include_cache,
            Field::IsExitCodeAmbiguous => attempt.exit_code_is_ambiguous,
            _ => false,
        }
    }

    fn number(&self, field: Field) -> Option<i64> {
        let attempt = &self.attempt;
        let request = &attempt.request;
        if has_implausible_summand(attempt, field) {
            return None;
        }
        match field {
            Field::JobNumber => job_number(attempt),
            Field::Position => Some(self.position.into()),
            Field::Retry => Some(attempt.retry.into()),
            Field::ExitCode => attempt.exit_code,
            Field::Signal => attempt.signal,
            Field::ErrorTemplate => Some(attempt.error.as_ref()?.template.into()),
            Field::Chain if self.table != Table::Holds => chain::of(attempt),
            Field::Succeeded => Some((attempt.state == State::Succeeded).into()),
            Field::Failed => Some(counts_as_failure(attempt).into()),

            Field::Submitted => Some(attempt.submitted).filter(|at| *at != 0),
            Field::Begins => Some(attempt.start_or_estimate().or(attempt.queued).unwrap_or(attempt.submitted)),
            Field::Started => attempt.started,
            Field::Ended => attempt.ended,
            Field::Updated => Some(attempt.updated),
            Field::Until => self.last_known_time(),
            Field::FinishedHour => self.finished_hour(),
            Field::Timestamp => Some(self.hold().map_or(attempt.updated, |hold| hold.approximate_time)),
            Field::WaitSeconds => attempt.wait_seconds(),
            Field::WaitStart => attempt.queued,
            Field::WaitEnd => attempt.wait_end(),
            Field::PreviousEnd => attempt.previous_end,
            Field::RunStart => run_start(attempt),
            Field::RunSeconds => Some(attempt.run?.seconds),
            Field::RunEnd => attempt.run.map(Span::end),
            Field::FalseStart => Some(attempt.false_starts?.start),
            Field::FalseStartSeconds => Some(attempt.false_starts?.seconds),

            Field::WallSeconds => attempt.wall_seconds(),
            Field::CoreSeconds => attempt.core_seconds(),
            Field::CheckpointedSeconds if attempt.state.is_wasted() => attempt.checkpointed_seconds,
            Field::CpuMillis => attempt.cpu_millis,
            Field::RatedCpuMillis => attempt.rated_millis().map(|(cpu_millis, _)| cpu_millis),
            Field::RatedCoreMillis => attempt.rated_millis().map(|(_, claimed_millis)| claimed_millis),
            Field::EfficiencyPermille => Some(to_integer(attempt.cpu_efficiency()?, THOUSANDTHS)),
            Field::MemoryBytes => attempt.memory_bytes,
            Field::DiskBytes => attempt.disk_bytes,

            Field::Cpus => request.cpus.map(i64::from),
            Field::AskedCpus => request.requested_cpus.map(i64::from),
            Field::Gpus => request.gpus.map(i64::from),
            Field::Nodes => request.nodes.map(i64::from),
            Field::Billing => request.billing.map(i64::from),
            Field::RequestMemoryBytes => request.memory_bytes,
            Field::RequestDiskBytes => request.disk_bytes,
            Field::RequestWallSeconds => request.wall_seconds,

            Field::HoldCode => self.hold()?.cause.code,
            Field::HoldSubcode if !attempt.is_slurm() => Some(self.hold()?.cause.subcode),
            Field::HoldTime => Some(self.hold()?.approximate_time),

            Field::BusyCpus => self.footprint_mean("job_cpus", THOUSANDTHS),
            Field::Load => self.footprint_mean("load", THOUSANDTHS),
            Field::GpuUsed => self
                .footprint_mean("gpu_used", THOUSANDTHS)
                .or_else(|| Some(to_integer(attempt.reported_gpu_percent()?, THOUSANDTHS))),
            Field::GpuSmActive => self.footprint_mean("gpu_sm_active", THOUSANDTHS),
            Field::MeasuredMemoryBytes => {
                self.footprint_max("job_memory").or_else(|| self.footprint_max("memory_used"))
            }
            Field::GpuMemoryBytes => self.footprint_max("gpu_memory").or_else(|| attempt.gpu_usage?.memory_bytes),
            Field::Flops => self.footprint_mean("flops", 1.0),
            Field::MemoryBandwidth => self.footprint_mean("memory_bandwidth", 1.0),
            Field::EnergyJoules => attempt.energy_joules(),
            _ => None,
        }
    }

    /// Returns the value of [`Field::Until`].
    fn last_known_time(&self) -> Option<UnixSeconds> {
        if let Some(hold) = self.hold() {
            return if hold.is_active { None } else { Some(hold.until.unwrap_or(hold.approximate_time)) };
        }
        let attempt = &self.attempt;
        if attempt.is_last && attempt.state.is_active() {
            return None;
        }
        attempt.run.map(Span::end).max(Some(attempt.updated))
    }

    /// Returns the value of [`Field::FinishedHour`].
    fn finished_hour(&self) -> Option<i64> {
        let attempt = &self.attempt;
        // The row of a past hold has a copy of its attempt, and changes for as long as the attempt does.
        let continues = attempt.is_open || (attempt.is_last && attempt.state.is_active());
        if continues || attempt.is_implausible || !Field::Until.is_in(self.table) {
            return None;
        }
        self.last_known_time().filter(|until| PLAUSIBLE_DATES.contains(until)).map(|until| until.div_euclid(HOUR))
    }

    /// Returns the footprint's statistics of `metric`, unless they include the usage of other jobs.
    fn unshared_metric(&self, metric: &str) -> Option<&FootprintMetric> {
        let footprint = self.attempt.footprint.as_ref()?;
        footprint.metrics.iter().find(|statistics| statistics.metric == metric && !statistics.is_shared)
    }

    fn footprint_mean(&self, metric: &str, scale: f64) -> Option<i64> {
        Some(to_integer(self.unshared_metric(metric)?.mean.get(), scale))
    }

    fn footprint_max(&self, metric: &str) -> Option<i64> {
        Some(to_integer(self.unshared_metric(metric)?.max.get(), 1.0))
    }
}

fn to_integer(value: f64, scale: f64) -> i64 {
    (value * scale).round() as i64
}

/// Whether `field` is added up by queries, and the attempt's value cannot be right and must stay out of the sum.
fn has_implausible_summand(attempt: &Attempt, field: Field) -> bool {
    match field {
        Field::WallSeconds | Field::CoreSeconds | Field::WaitSeconds => attempt.is_implausible,
        Field::CpuMillis | Field::RatedCpuMillis | Field::RatedCoreMillis | Field::EfficiencyPermille => {
            attempt.is_implausible || attempt.has_impossible_cpu_time
        }
        _ => false,
    }
}

/// Returns the top 63 bits of the second half of the job's id.
fn job_number(attempt: &Attempt) -> Option<i64> {
    let bits = u64::from_str_radix(attempt.job_id.get(16..)?, 16).ok()?;
    Some((bits >> 1) as i64)
}

fn run_start(attempt: &Attempt) -> Option<UnixSeconds> {
    match attempt.run {
        Some(run) => Some(run.start),
        None if attempt.is_open => attempt.started,
        None => None,
    }
}

fn counts_as_failure(attempt: &Attempt) -> bool {
    matches!(attempt.state, State::Failed | State::Retrying) && attempt.description.role != Role::Probe
}

fn began_while_waiting(hold: &Hold, attempt: &Attempt) -> bool {
    let was_queued = attempt.queued.is_some_and(|queued| queued <= hold.approximate_time);
    was_queued && attempt.wait_end().is_none_or(|wait_end| hold.approximate_time < wait_end)
}

/// Returns the meaning of an unsuccessful attempt's exit code or signal, or else of the state with which Slurm ended
/// the attempt.
fn exit_meaning(attempt: &Attempt) -> Option<&'static str> {
    if attempt.state == State::Succeeded {
        return None;
    }
    let entry = match catalogue::attempt_exit(attempt) {
        Some(entry) => entry,
        None if attempt.stop_cause.is_some() => catalogue::slurm_keyword(attempt)?,
        None => return None,
    };
    Some(&entry.meaning)
}

/// Returns the machines of an attempt whose host is a host list, and nothing for a single host.
fn listed_hosts(attempt: &Attempt) -> Vec<String> {
    match &attempt.host {
        Some(list) if list.contains(['[', ',']) => hostlist::expand(list).unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// Returns the value of [`Field::PilotHours`].
fn pilot_hours(attempt: &Attempt) -> Vec<String> {
    if attempt.description.role != Role::Pilot || attempt.is_implausible {
        return Vec::new();
    }
    let Some(site) = &attempt.site else { return Vec::new() };
    let vo = attempt.description.vo.as_deref();
    let mut hours = Vec::new();
    for span in [attempt.false_starts, attempt.run].into_iter().flatten() {
        let end = span.start.saturating_add(span.seconds.max(1));
        for hour in (start_of_hour(span.start)..end).step_by(HOUR as usize) {
            hours.push(pilot_hour(&attempt.origin, site, vo, hour));
        }
    }
    hours
}

/// Returns the key for one hour of the pilots of one origin and VO at one site.
pub fn pilot_hour(origin: &str, site: &str, vo: Option<&str>, hour: UnixSeconds) -> String {
    format!("{:x}-{:x}", digest(&[origin, site, vo.unwrap_or_default()]), hour / HOUR)
}

/// Returns the value of [`Field::JobOrder`].
fn job_sort_key(attempt: &Attempt) -> String {
    let description = &attempt.description;
    let is_crab_tail_job = description.task_kind == TaskKind::Crab && description.job.contains('-');
    let stage = if description.role == Role::Probe {
        'a'
    } else if is_crab_tail_job {
        'c'
    } else {
        'b'
    };
    let mut key = natural_sort_key(&description.job);
    key.insert(0, stage);
    key
}

/// Returns the value of [`Field::TaskOrder`].
fn task_sort_key(attempt: &Attempt) -> String {
    format!("{}\0{}", natural_sort_key(&attempt.description.task), attempt.task_id())
}

/// Returns a key by which the numbers in `name` sort numerically. The key has each number's length before the number.
fn natural_sort_key(name: &str) -> String {
    let mut key = String::with_capacity(name.len() + 8);
    let mut rest = name;
    while let Some(number_start) = rest.find(|character: char| character.is_ascii_digit()) {
        let digit_count = rest[number_start..].bytes().take_while(u8::is_ascii_digit).count();
        let number_end = number_start + digit_count;
        key.push_str(&rest[..number_start]);
        key.push(char::from(b'0' + digit_count.min(40) as u8));
        key.push_str(&rest[number_start..number_end]);
        rest = &rest[number_end..];
    }
    key + rest
}
