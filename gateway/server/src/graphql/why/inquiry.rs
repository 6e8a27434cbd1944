//! Gathers what a task's verdicts and its advice rest on.

use async_graphql::{Result, SimpleObject};
use gridscope_insight::sizing;
use gridscope_insight::sizing::{Lot, Request, Suggestion, Use};
use gridscope_insight::verdict::{FARTHEST_SECONDS, SLOT_SECONDS, TaskFailures, Verdicts};
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch;
use gridscope_schema::facts::Resources;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Aggregation, Bucket, Dimension, Filter, Metric, PageRequest, Sort};

use super::Resource;
use crate::controls;
use crate::graphql::filter::state_filter;
use crate::graphql::findings::selection;
use crate::graphql::findings::selection::Question;
use crate::reads::QueryContext;

/// What a task should ask for instead.
#[derive(SimpleObject)]
pub struct Advice {
    /// What it is about.
    resource: Resource,
    /// What its latest job asks for.
    requested: Option<f64>,
    /// What to ask for. It is the same as `requested` where jobs hang or leak, so that more would not help.
    suggested: f64,
    /// A job was killed, so it may need more still.
    lower_bound: bool,
    /// The advice in a sentence.
    text: String,
    /// What it rests on.
    grounds: String,
    /// What it would save, in a sentence.
    saving: Option<String>,
    /// Lost to kills, or claimed and not used.
    saved_core_hours: Option<f64>,
    /// Claimed and not used.
    saved_gpu_hours: Option<f64>,
    /// Of memory that was claimed and not used.
    saved_gib_hours: Option<f64>,
    /// For the submit file, the CRAB configuration or the batch script.
    line: Option<String>,
}

impl From<Suggestion> for Advice {
    fn from(it: Suggestion) -> Advice {
        Advice {
            text: it.text(),
            saving: it.saving(),
            resource: it.resource.into(),
            requested: it.requested.map(|amount| amount as f64),
            suggested: it.suggested as f64,
            lower_bound: it.is_lower_bound,
            grounds: it.grounds,
            saved_core_hours: it.saved_core_hours,
            saved_gpu_hours: it.saved_gpu_hours,
            saved_gib_hours: it.saved_gib_hours,
            line: it.line,
        }
    }
}

fn work_of(task: &str) -> Filter {
    let rows = Filter::is(Field::TaskId, task).and(Filter::in_table(Table::Attempts));
    rows.and(Filter::is(Field::Role, "probe").negated())
}

/// With the task's latest attempt, if the caller may see any.
async fn open(reads: &QueryContext, task: &str) -> Result<Option<(TaskFailures, Attempt)>> {
    let latest =
        reads.page(PageRequest::first(work_of(task), &[Sort::descending(Field::Submitted)], 1)).await?.rows.pop();
    let Some(latest) = latest else { return Ok(None) };
    let ended_badly = state_filter([State::Failed, State::Retrying, State::Cancelled]);
    let mut inquiry = TaskFailures::default();
    let troubled = work_of(task).and(Filter::Any(vec![ended_badly, Filter::flag(Field::IsNotable)]));
    reads.scan(troubled, &[], |attempt| inquiry.add(&attempt)).await?;
    Ok(Some((inquiry, latest.attempt)))
}

const LOT_KEY: [Field; 10] = [
    Field::State,
    Field::Cpus,
    Field::Gpus,
    Field::Nodes,
    Field::RequestMemoryBytes,
    Field::RequestDiskBytes,
    Field::RequestWallSeconds,
    Field::AskedCpus,
    Field::IsPartlyMeasured,
    Field::HasImpossibleCpuTime,
];
const LOT_METRICS: [Metric; 12] = [
    Metric::Max(Field::WaitStart),
    Metric::Sum(Field::WallSeconds),
    Metric::Max(Field::RunSeconds),
    Metric::Min(Field::Started),
    Metric::Max(Field::MemoryBytes),
    Metric::Count(Field::MemoryBytes),
    Metric::Max(Field::MeasuredMemoryBytes),
    Metric::Count(Field::MeasuredMemoryBytes),
    Metric::Percentile(Field::EfficiencyPermille, 95),
    Metric::Count(Field::EfficiencyPermille),
    Metric::Percentile(Field::GpuUsed, 95),
    Metric::Count(Field::GpuUsed),
];

/// `now` is the scheduler's clock.
fn lot(bucket: &Bucket, now: Option<i64>) -> Option<Lot> {
    let number = |field| bucket.number(LOT_KEY.iter().position(|part| *part == field)?);
    let units = |field| u32::try_from(number(field)?).ok();
    let metric = |wanted| bucket.metrics[LOT_METRICS.iter().position(|metric| *metric == wanted)?];
    let max = |field| metric(Metric::Max(field)).map(|value| value as i64);
    let count = |field| metric(Metric::Count(field)).unwrap_or(0.0) as u64;
    let usage =
        |field, whole: f64| Some(Use { share: metric(Metric::Percentile(field, 95))? / whole, attempts: count(field) });
    let state: State = bucket.text(0)?.parse().ok()?;
    let first_start = metric(Metric::Min(Field::Started)).filter(|_| state == State::Running);
    // A footprint does not say whether it covers all of several nodes.
    let read_memory = if units(Field::Nodes) > Some(1) { 0 } else { count(Field::MeasuredMemoryBytes) };
    Some(Lot {
        request: Resources {
            cpus: units(Field::Cpus),
            gpus: units(Field::Gpus),
            nodes: units(Field::Nodes),
            memory_bytes: number(Field::RequestMemoryBytes),
            disk_bytes: number(Field::RequestDiskBytes),
            wall_seconds: number(Field::RequestWallSeconds),
            asked_cpus: units(Field::AskedCpus),
            ..Resources::default()
        },
        state,
        count: bucket.count,
        last_queued: max(Field::WaitStart).unwrap_or(0),
        wall_seconds: metric(Metric::Sum(Field::WallSeconds)).unwrap_or(0.0),
        longest_seconds: max(Field::RunSeconds).max(first_start.zip(now).map(|(start, now)| now - start as i64)),
        most_memory: max(Field::MemoryBytes).max(max(Field::MeasuredMemoryBytes)),
        with_memory: count(Field::MemoryBytes).max(read_memory),
        cpu_use: usage(Field::EfficiencyPermille, 1000.0),
        gpu_use: usage(Field::GpuUsed, 100_000.0),
        is_incomplete: number(Field::IsPartlyMeasured).or(number(Field::HasImpossibleCpuTime)).is_some(),
    })
}

async fn suggest(reads: &QueryContext, inquiry: &TaskFailures, latest: &Attempt) -> Result<Vec<Suggestion>> {
    let rows = work_of(latest.task_id()).and(Filter::flag(Field::HasImpossibleRun).negated());
    let buckets = reads.aggregate(Aggregation::new(rows, &LOT_KEY, &LOT_METRICS)).await?;
    let lots = Vec::from_iter(buckets.iter().filter_map(|bucket| lot(bucket, reads.clock(latest))));
    let mut request = Request::of(latest);
    if latest.is_slurm()
        && let Some(listed) = reads.node_list(latest).await?
    {
        let largest = listed.list.nodes.iter().filter_map(|node| node.memory_bytes).max();
        // A cluster that does not schedule memory lists 1 MiB for each node.
        request.max_node_memory = largest.and_then(|bytes| i64::try_from(bytes).ok()).filter(|bytes| *bytes > 1 << 20);
    }
    let mut found = sizing::suggestions(request, &lots, &inquiry.shortages);
    let is_more_memory = |it: &&mut Suggestion| it.resource == batch::Resource::Memory && it.is_lower_bound;
    if let Some(more) = found.iter_mut().find(is_more_memory)
        && let Some((requested, grounds)) = more.requested.zip(leak(reads, latest.task_id()).await)
    {
        *more = Suggestion {
            suggested: requested,
            grounds,
            is_lower_bound: false,
            saved_core_hours: None,
            line: None,
            ..more.clone()
        };
    }
    Ok(found)
}

/// What the rule for leaks says, if it flags most of the task's measured attempts that came to grief.
async fn leak(reads: &QueryContext, task: &str) -> Option<String> {
    let rows = work_of(task).and(state_filter([State::Failed, State::Retrying, State::Held]));
    let rows = rows.and(Filter::Known(Field::MeasuredMemoryBytes));
    let question = Question { rows, rule: Some(vec!["memory-leak".into()]), trial: None, most: 20, first: 1 };
    // A site may have taken the rule out.
    let found = selection::findings(reads, question).await.ok()?;
    let leak = found.tasks.first()?.findings.first().filter(|it| 2 * it.attempts > found.examined)?;
    Some(format!("It has a memory leak. {} {}", leak.message, leak.advice.as_deref().unwrap_or_default()))
}

pub async fn advice(reads: &QueryContext, task: &str) -> Result<Vec<Advice>> {
    let Some((inquiry, latest)) = open(reads, task).await? else { return Ok(Vec::new()) };
    Ok(suggest(reads, &inquiry, &latest).await?.into_iter().map(Advice::from).collect())
}

pub async fn judge(reads: &QueryContext, task: &str) -> Result<(Verdicts, Vec<Suggestion>)> {
    let found = open(reads, task).await?.filter(|(inquiry, _)| !inquiry.is_empty());
    let Some((mut inquiry, latest)) = found else { return Ok(Default::default()) };
    let mut request =
        Aggregation::new(work_of(task).and(state_filter([State::Succeeded])), &[Field::Site, Field::Host], &[]);
    request.group_by.push(Dimension::Histogram(Field::Timestamp, SLOT_SECONDS));
    for bucket in reads.aggregate(request).await?.iter() {
        inquiry.add_successes(bucket.text(0), bucket.text(1), bucket.number(2).unwrap_or(0), bucket.count);
    }
    let suggestions =
        if inquiry.shortages.overruns.is_empty() { Vec::new() } else { suggest(reads, &inquiry, &latest).await? };
    let (wanted, user) = (&inquiry.wanted(), Some(latest.description.user.as_str()));
    Ok((controls::Request { wanted, margin: FARTHEST_SECONDS, user }.judge(reads, &inquiry).await, suggestions))
}
