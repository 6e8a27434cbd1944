//! Gathers what a task's verdicts and its advice rest on.

use async_graphql::{Result, SimpleObject};
use gridscope_insight::sizing::{self, Lot, Suggestion};
use gridscope_insight::verdict::{FARTHEST_SECONDS, Inquiry, SLOT_SECONDS, Verdicts};
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch;
use gridscope_schema::facts::Resources;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::query::{Aggregation, Bucket, Dimension, Filter, Metric, PageRequest};

use super::Resource;
use crate::controls;
use crate::graphql::filter::state_filter;
use crate::graphql::findings::selection::{self, Question};
use crate::reads::Reads;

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
async fn open(reads: &Reads, task: &str) -> Result<Option<(Inquiry, Attempt)>> {
    let latest = reads.page(PageRequest::first(work_of(task), &[Field::Submitted.descending()], 1)).await?.rows.pop();
    let Some(latest) = latest else { return Ok(None) };
    let ended_badly = state_filter([State::Failed, State::Retrying, State::Cancelled]);
    let mut inquiry = Inquiry::default();
    let troubled = work_of(task).and(Filter::Any(vec![ended_badly, Filter::flag(Field::IsNotable)]));
    reads.scan(troubled, &[], |attempt| inquiry.add(&attempt)).await?;
    Ok(Some((inquiry, latest.attempt)))
}

async fn suggest(reads: &Reads, inquiry: &Inquiry, latest: &Attempt) -> Result<Vec<Suggestion>> {
    use Field::*;
    let key = [State, Cpus, Gpus, Nodes, RequestMemoryBytes, RequestDiskBytes, RequestWallSeconds];
    let metrics = [
        Metric::Max(WaitStart),
        Metric::Sum(WallSeconds),
        Metric::Max(RunSeconds),
        Metric::Min(Started),
        Metric::Max(MemoryBytes),
        Metric::Percentile(EfficiencyPermille, 95),
        Metric::Percentile(GpuUsed, 95),
        Metric::Max(MeasuredMemoryBytes),
    ];
    let lot = |bucket: &Bucket| {
        let (count, whole) =
            (|part| bucket.number(part).map(|it| it as u32), |place: usize| bucket.metrics[place].map(|it| it as i64));
        let [memory_bytes, disk_bytes, wall_seconds] = [4, 5, 6].map(|part| bucket.number(part));
        let state: gridscope_schema::attempt::State = bucket.text(0)?.parse().ok()?;
        let age = whole(3).filter(|_| state == gridscope_schema::attempt::State::Running).zip(reads.clock(latest));
        Some(Lot {
            request: Resources {
                cpus: count(1),
                gpus: count(2),
                nodes: count(3),
                memory_bytes,
                disk_bytes,
                wall_seconds,
                asked_cpus: None,
                memory_per: None,
            },
            state,
            count: bucket.count,
            last_queued: whole(0).unwrap_or(0),
            wall_seconds: bucket.metrics[1].unwrap_or(0.0),
            longest_seconds: whole(2).max(age.map(|(start, now)| now - start)),
            most_memory: whole(4).max(whole(7).map(|bytes| bytes.saturating_mul(count(3).unwrap_or(1).into()))),
            cpu_use: bucket.metrics[5].map(|permille| permille / 1000.0),
            gpu_use: bucket.metrics[6].map(|thousandths| thousandths / 100_000.0),
        })
    };
    let rows = work_of(latest.task_id()).and(Filter::flag(IsImplausible).negated());
    let lots = Vec::from_iter(reads.aggregate(Aggregation::new(rows, &key, &metrics)).await?.iter().filter_map(lot));
    let mut found = sizing::suggestions(latest.description.task_kind, &lots, &inquiry.overruns);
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
async fn leak(reads: &Reads, task: &str) -> Option<String> {
    let rows = work_of(task).and(state_filter([State::Failed, State::Retrying, State::Held]));
    let rows = rows.and(Filter::Known(Field::MeasuredMemoryBytes));
    let question = Question { rows, rule: Some(vec!["memory-leak".into()]), trial: None, most: 20, first: 1 };
    // A site may have taken the rule out.
    let found = selection::findings(reads, question).await.ok()?;
    let leak = found.tasks.first()?.findings.first().filter(|it| 2 * it.attempts > found.examined)?;
    Some(format!("It has a memory leak. {} {}", leak.message, leak.advice.as_deref().unwrap_or_default()))
}

pub async fn advice(reads: &Reads, task: &str) -> Result<Vec<Advice>> {
    let Some((inquiry, latest)) = open(reads, task).await? else { return Ok(Vec::new()) };
    Ok(suggest(reads, &inquiry, &latest).await?.into_iter().map(Advice::from).collect())
}

pub async fn judge(reads: &Reads, task: &str) -> Result<(Verdicts, Vec<Suggestion>)> {
    let found = open(reads, task).await?.filter(|(inquiry, _)| !inquiry.is_empty());
    let Some((mut inquiry, latest)) = found else { return Ok(Default::default()) };
    let mut request =
        Aggregation::new(work_of(task).and(state_filter([State::Succeeded])), &[Field::Site, Field::Host], &[]);
    request.group_by.push(Dimension::Histogram(Field::Timestamp, SLOT_SECONDS));
    for bucket in reads.aggregate(request).await?.iter() {
        inquiry.add_successes(bucket.text(0), bucket.text(1), bucket.number(2).unwrap_or(0), bucket.count);
    }
    let suggestions = if inquiry.overruns.is_empty() { Vec::new() } else { suggest(reads, &inquiry, &latest).await? };
    let (wanted, user) = (&inquiry.wanted(), Some(latest.description.user.as_str()));
    Ok((controls::Request { wanted, margin: FARTHEST_SECONDS, user }.judge(reads, &inquiry).await?, suggestions))
}
