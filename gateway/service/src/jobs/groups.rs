//! Counts and statistics of attempts, grouped by fields that the caller chooses.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gridscope_insight::StateCounts;
use gridscope_schema::attempt::State;
use gridscope_schema::field::{Field, Scalar};
use gridscope_store::groups::FromKey;
use gridscope_store::query::{Aggregation, Bucket, Filter, Metric, Values};

use crate::Result;
use crate::query::QueryContext;

const MAX_RESPONSE_GROUPS: usize = 50_000;
const MAX_GROUP_FIELDS: usize = 6;

pub(crate) fn check_group_count(groups: usize) -> Result<()> {
    if groups > MAX_RESPONSE_GROUPS {
        let problem = format!(
            "the answer has {groups} groups, and the limit is {MAX_RESPONSE_GROUPS}: narrow the filter or the grouping"
        );
        return Err(problem.into());
    }
    Ok(())
}

pub(crate) fn check_field_count(fields: &[Field]) -> Result<()> {
    if fields.len() > MAX_GROUP_FIELDS {
        return Err(format!("`by` takes at most {MAX_GROUP_FIELDS} keys").into());
    }
    Ok(())
}

/// Checks that attempts can be grouped by these fields.
pub(crate) fn check_attempt_fields(fields: &[Field]) -> Result<()> {
    if fields.contains(&Field::HoldCode) || fields.contains(&Field::HoldSubcode) {
        return Err("only holds have a `code` and a `subcode`; an attempt has an `exitCode`".into());
    }
    check_field_count(fields)
}

/// What a group's members have in common. A part is `None` if it was not grouped by, or is unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupKey {
    pub task: Option<String>,
    pub task_id: Option<String>,
    pub user: Option<String>,
    pub group: Option<String>,
    pub project: Option<String>,
    pub vo: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub application: Option<String>,
    pub site: Option<String>,
    pub host: Option<String>,
    pub origin: Option<String>,
    pub scheduler: Option<String>,
    pub state: Option<State>,
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    pub retry: Option<i64>,
    pub hold_code: Option<i64>,
    pub hold_subcode: Option<i64>,
}

impl GroupKey {
    /// Creates a key from `values`, which are in the order of `fields`.
    pub(crate) fn new(fields: &[Field], values: &[Option<Scalar<'static>>]) -> GroupKey {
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
            qos: text(Field::Qos),
            application: text(Field::Application),
            site: text(Field::Site),
            host: text(Field::Host),
            origin: text(Field::Origin),
            scheduler: text(Field::Scheduler),
            state: FromKey::from_key(value(Field::State)),
            exit_code: number(Field::ExitCode),
            signal: number(Field::Signal),
            retry: number(Field::Retry),
            hold_code: number(Field::HoldCode),
            hold_subcode: number(Field::HoldSubcode),
        }
    }
}

/// Returns a bucket's value of one of the metrics that its aggregation `requested`.
pub(super) fn metric_value(requested: &[Metric], bucket: &Bucket, metric: Metric) -> Option<f64> {
    *requested.iter().zip(&bucket.metrics).find(|(other, _)| **other == metric)?.1
}

/// Exact statistics of one field, over the attempts that have it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Statistics {
    pub count: u64,
    pub min: Option<f64>,
    pub mean: Option<f64>,
    pub median: Option<f64>,
    pub p95: Option<f64>,
    pub max: Option<f64>,
}

impl Statistics {
    fn metrics(field: Field) -> [Metric; 6] {
        use Metric::*;
        [Count(field), Min(field), Mean(field), Percentile(field, 50), Percentile(field, 95), Max(field)]
    }

    fn read(field: Field, value: impl Fn(Metric) -> Option<f64>) -> Statistics {
        let [count, min, mean, median, p95, max] = Statistics::metrics(field).map(value);
        Statistics { count: count.unwrap_or(0.0) as u64, min, mean, median, p95, max }
    }
}

/// Which of a group's costly values to compute.
#[derive(Default)]
pub struct WantedStatistics {
    pub fields: Vec<Field>,
    pub cpu_efficiency: bool,
}

pub struct Group {
    pub key: GroupKey,
    pub states: StateCounts,
    /// The key's exit code or signal in plain words.
    pub meaning: Option<String>,
    pub cpu_efficiency: Option<f64>,
    statistics: BTreeMap<Field, Statistics>,
}

impl Group {
    /// Returns the statistics of a field. They are empty unless the request wanted them.
    pub fn statistics(&self, field: Field) -> Statistics {
        self.statistics.get(&field).copied().unwrap_or_default()
    }
}

pub struct GroupRequest {
    pub attempts: Filter,
    /// The fields to group by. With no fields, there is one group of all attempts.
    pub by: Vec<Field>,
    pub wanted: WantedStatistics,
    /// Whether the exit codes are CMS's.
    pub has_cms_exit_codes: bool,
}

/// Returns the groups, the largest first.
pub async fn list(context: &QueryContext, request: GroupRequest) -> Result<Vec<Group>> {
    const USED_CPU: Metric = Metric::Sum(Field::RatedCpuMillis);
    const CLAIMED_CPU: Metric = Metric::Sum(Field::RatedCoreMillis);
    let GroupRequest { attempts, by, wanted, has_cms_exit_codes } = request;
    check_attempt_fields(&by)?;

    let mut metrics = vec![USED_CPU, CLAIMED_CPU];
    metrics.extend(wanted.fields.iter().copied().flat_map(Statistics::metrics));
    let mut measured = Default::default();
    if wanted.cpu_efficiency || !wanted.fields.is_empty() {
        measured = context.buckets(Aggregation::new(attempts.clone(), &by, &metrics)).await?;
    }
    check_group_count(measured.len())?;

    let mut groups = Vec::new();
    for (values, states) in count_states(context, attempts, &by).await? {
        let bucket = measured.binary_search_by(|bucket| bucket.key.cmp(&values)).ok().map(|index| &measured[index]);
        let value = |metric| metric_value(&metrics, bucket?, metric);
        let key = GroupKey::new(&by, &values);
        groups.push(Group {
            meaning: gridscope_insight::exit_meaning(key.exit_code, key.signal, has_cms_exit_codes),
            cpu_efficiency: value(USED_CPU).zip(value(CLAIMED_CPU)).map(|(used, claimed)| used / claimed),
            statistics: wanted.fields.iter().map(|field| (*field, Statistics::read(*field, value))).collect(),
            key,
            states,
        });
    }
    groups.sort_by_key(|group| Reverse(group.states.total()));
    Ok(groups)
}

async fn count_states(context: &QueryContext, attempts: Filter, by: &[Field]) -> Result<BTreeMap<Values, StateCounts>> {
    let fields = [by, &[Field::State, Field::Role]].concat();
    let mut counts: BTreeMap<Values, StateCounts> = BTreeMap::new();
    for bucket in context.buckets(Aggregation::new(attempts, &fields, &[])).await?.iter() {
        if let [values @ .., state, role] = &bucket.key[..] {
            let states = counts.entry(values.to_vec()).or_default();
            states.add(FromKey::from_key(state.as_ref()), FromKey::from_key(role.as_ref()), bucket.count);
        }
    }
    check_group_count(counts.len())?;
    if by.is_empty() {
        counts.entry(Vec::new()).or_default();
    }
    Ok(counts)
}
