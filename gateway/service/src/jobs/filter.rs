//! The filter that users give, and its translation into the store's filter.

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::{Role, TaskKind};
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::Filter;

use crate::Result;
use crate::query::QueryContext;

use super::selection::Selection;

/// Which of a job's attempts count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retries {
    Last,
    All,
}

/// A user's selection of jobs. Every part that is given must match, and a list matches any of its values. The GraphQL
/// input `JobFilter` describes each part.
#[derive(Clone, Default, PartialEq)]
pub struct JobFilter {
    pub task: Option<Vec<String>>,
    pub task_id: Option<Vec<String>>,
    pub job: Option<Vec<String>>,
    pub job_id: Option<Vec<String>>,
    pub work_id: Option<Vec<String>>,
    pub scheduler_id: Option<Vec<String>>,
    pub user: Option<Vec<String>>,
    pub group: Option<Vec<String>>,
    pub project: Option<Vec<String>>,
    pub vo: Option<Vec<String>>,
    pub partition: Option<Vec<String>>,
    pub qos: Option<Vec<String>>,
    pub application: Option<Vec<String>>,
    /// Patterns for the job's name.
    pub job_name: Option<Vec<String>>,
    pub site: Option<Vec<String>>,
    pub host: Option<Vec<String>>,
    pub origin: Option<Vec<String>>,
    pub scheduler: Option<Vec<String>>,
    pub tag: Option<Vec<String>>,
    pub state: Option<Vec<State>>,
    pub slurm_state: Option<Vec<String>>,
    pub exit_code: Option<Vec<i64>>,
    pub signal: Option<Vec<i64>>,
    pub probe: Option<bool>,
    pub pilot: Option<bool>,
    /// The fields that must be unknown.
    pub unknown: Option<Vec<Field>>,
    pub bounds: Vec<Bounds>,
    pub running_at: Option<UnixSeconds>,
    pub waiting_at: Option<UnixSeconds>,
    pub ended_since: Option<UnixSeconds>,
    pub ended_until: Option<UnixSeconds>,
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
}

/// Inclusive limits on a numeric field, in the unit that users see.
#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    pub field: Field,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

/// Returns how many of a field's stored units make one unit that users see. The store has only integers.
pub(super) fn stored_per_unit(field: Field) -> f64 {
    match field {
        Field::EfficiencyPermille | Field::BusyCpus | Field::Load | Field::GpuUsed | Field::GpuSmActive => 1000.0,
        _ => 1.0,
    }
}

impl Bounds {
    fn filter(&self) -> Filter {
        // In floating point, 0.57 times 1000 is a little less than 570.
        const SLACK: f64 = 1e-6;
        let scale = stored_per_unit(self.field);
        let low = self.min.map_or(i64::MIN, |min| (min * scale - SLACK).ceil() as i64);
        let high = self.max.map_or(i64::MAX, |max| (max * scale + SLACK).floor() as i64);
        Filter::Between(self.field, low, high)
    }
}

/// Selects the rows whose span from `start` to `end` contains the moment just before `at`.
fn spanning(start: Field, end: Field, at: UnixSeconds) -> Filter {
    Filter::Between(start, i64::MIN, at - 1).and(Filter::Between(end, i64::MIN, at - 1).negated())
}

/// Selects the attempts that ended within a range. An attempt whose end is unknown counts at its last change.
pub fn ended_within(since: Option<UnixSeconds>, until: Option<UnixSeconds>) -> Filter {
    let within = |field| Filter::Between(field, since.unwrap_or(i64::MIN), until.map_or(i64::MAX, |until| until - 1));
    // A failed attempt has ended, although its job goes on while it waits for the retry.
    let awaits_retry = Filter::in_states([State::Retrying]).and(Filter::Exists(Field::Until).negated());
    Filter::Any(vec![within(Field::Until), awaits_retry.and(within(Field::RunEnd))])
}

/// Selects the tasks with these names. The id of a Slurm job or array selects just that job or array.
fn tasks_named(names: &[String]) -> Filter {
    let mut filters: Vec<Filter> = names.iter().map(|name| Filter::is(Field::Task, name.as_str())).collect();
    for id in names.iter().filter(|name| name.parse::<u64>().is_ok()) {
        let is_slurm = Filter::is(Field::TaskKind, <&str>::from(TaskKind::Slurm));
        filters.push(Filter::is(Field::SubmissionId, id.as_str()).and(is_slurm));
    }
    Filter::Any(filters)
}

/// Selects the jobs whose name matches one of these patterns. In HTCondor, a batch name counts too.
fn jobs_named(patterns: &[String]) -> Filter {
    let matching = |field| Filter::Any(patterns.iter().map(|pattern| Filter::Like(field, pattern.clone())).collect());
    let has_batch_name = Filter::is(Field::TaskKind, <&str>::from(TaskKind::Batch));
    Filter::Any(vec![matching(Field::Name), has_batch_name.and(matching(Field::Task))])
}

/// Selects the rows that match `filter` if `is_wanted`, and the other rows if not.
fn if_wanted(filter: Filter, is_wanted: bool) -> Filter {
    if is_wanted { filter } else { filter.negated() }
}

impl JobFilter {
    /// The range from `since` to `until`.
    pub fn range(&self) -> Range<UnixSeconds> {
        self.since.unwrap_or(i64::MIN)..self.until.unwrap_or(i64::MAX)
    }

    /// Returns the filter without `since` and `until`. It matches rows of any table.
    pub fn selection(&self) -> Filter {
        let mut parts = Vec::new();
        parts.extend(self.task.as_deref().map(tasks_named));
        parts.extend(
            self.task_id.as_ref().map(|ids| Filter::Any(ids.iter().map(|id| Selection::from_id(id).rows()).collect())),
        );
        let texts = [
            (Field::Job, &self.job),
            (Field::JobId, &self.job_id),
            (Field::SchedulerId, &self.scheduler_id),
            (Field::User, &self.user),
            (Field::Group, &self.group),
            (Field::Project, &self.project),
            (Field::Vo, &self.vo),
            (Field::Partition, &self.partition),
            (Field::Qos, &self.qos),
            (Field::Application, &self.application),
            (Field::Site, &self.site),
            (Field::Origin, &self.origin),
            (Field::Scheduler, &self.scheduler),
        ];
        parts.extend(texts.into_iter().filter_map(|(field, values)| Some(Filter::one_of(field, values.clone()?))));
        let numbers = [(Field::ExitCode, &self.exit_code), (Field::Signal, &self.signal)];
        parts.extend(numbers.into_iter().filter_map(|(field, values)| Some(Filter::one_of(field, values.clone()?))));
        parts.extend(self.work_id.as_ref().map(|ids| {
            Filter::Any([Field::JobId, Field::FirstJobId].map(|field| Filter::one_of(field, ids.clone())).into())
        }));
        parts.extend(self.host.as_deref().map(Filter::on_hosts));
        parts.extend(self.job_name.as_deref().map(jobs_named));
        let by_state = self.state.clone().map(Filter::in_states);
        match self.slurm_state.clone().map(|names| Filter::one_of(Field::Keyword, names)) {
            Some(by_slurm_state) => parts.push(Filter::Any(by_state.into_iter().chain([by_slurm_state]).collect())),
            None => parts.extend(by_state),
        }
        parts.extend(self.tag.as_ref().map(|tags| Filter::Any(tags.iter().cloned().map(Filter::Tagged).collect())));
        parts.extend(self.probe.map(|is_wanted| if_wanted(Filter::has_role(Role::Probe), is_wanted)));
        parts.extend(self.pilot.map(|is_wanted| if_wanted(Filter::has_role(Role::Pilot), is_wanted)));
        parts.extend(self.unknown.iter().flatten().map(|field| Filter::Exists(*field).negated()));
        parts.extend(self.bounds.iter().map(Bounds::filter));
        parts.extend(self.running_at.map(|at| spanning(Field::RunStart, Field::RunEnd, at)));
        parts.extend(self.waiting_at.map(|at| spanning(Field::WaitStart, Field::WaitEnd, at)));
        if self.ended_since.is_some() || self.ended_until.is_some() {
            parts.push(ended_within(self.ended_since, self.ended_until));
        }
        Filter::All(parts)
    }

    /// Returns the filter including `since` and `until`. `begins` is the field with a row's start time, which must be
    /// before `until`.
    pub(crate) fn within_times(&self, begins: Field) -> Filter {
        let since = self.since.map(Filter::active_since);
        let until = self.until.map(|until| Filter::Between(begins, i64::MIN, until - 1));
        since.into_iter().chain(until).fold(self.selection(), Filter::and)
    }

    /// Selects the matching attempts.
    pub fn attempts(&self, retries: Retries) -> Filter {
        let all = self.within_times(Field::Begins).and(Filter::in_table(Table::Attempts));
        match retries {
            Retries::Last => all.and(Filter::flag(Field::IsLast)),
            Retries::All => all,
        }
    }

    /// Returns the filter that leaves out the pilots whose payloads are counted, unless this filter is about pilots.
    pub(crate) async fn without_covered_pilots(&self, context: &QueryContext) -> Result<Filter> {
        if self.pilot.is_some() {
            return Ok(Filter::EVERYTHING);
        }
        Ok(context.counted_attempts(&self.range()).await?)
    }

    /// Whether the filter singles out no task, job or machine.
    pub(crate) fn is_coarse(&self) -> bool {
        let coarse_fields =
            [Field::Group, Field::Project, Field::Vo, Field::Site, Field::Partition, Field::Qos, Field::Application];
        let fine_parts = JobFilter {
            unknown: self.unknown.clone().filter(|fields| !fields.iter().all(|field| coarse_fields.contains(field))),
            user: None,
            group: None,
            project: None,
            vo: None,
            site: None,
            origin: None,
            pilot: None,
            scheduler: None,
            partition: None,
            qos: None,
            application: None,
            state: None,
            since: None,
            until: None,
            ..self.clone()
        };
        fine_parts == JobFilter::default()
    }
}

/// Selects holds by their cause.
#[derive(Clone, Default)]
pub struct HoldFilter {
    pub code: Option<Vec<i64>>,
    pub subcode: Option<Vec<i64>>,
    pub meaning: Option<Vec<String>>,
    pub is_active: Option<bool>,
}

impl HoldFilter {
    /// Selects the matching holds of the matching jobs. The jobs' `since` and `until` apply to the hold itself.
    pub fn holds(&self, jobs: &JobFilter) -> Filter {
        let code = self.code.clone().map(|codes| Filter::one_of(Field::HoldCode, codes));
        let subcode = self.subcode.clone().map(|subcodes| Filter::one_of(Field::HoldSubcode, subcodes));
        let meaning = self.meaning.clone().map(|meanings| Filter::one_of(Field::HoldMeaning, meanings));
        let active = self.is_active.map(|is_wanted| if_wanted(Filter::flag(Field::IsActiveHold), is_wanted));
        let holds = jobs.within_times(Field::HoldTime).and(Filter::in_table(Table::Holds));
        [code, subcode, meaning, active].into_iter().flatten().fold(holds, Filter::and)
    }
}
