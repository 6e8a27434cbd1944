//! The memory, time, cores and GPUs that a task should request.

use gridscope_insight::rules::LEAK_RULE;
use gridscope_insight::sizing;
use gridscope_insight::sizing::{AttemptGroup, Leak, ResourceRequest, Suggestion, Utilization};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch::Resource;
use gridscope_schema::facts::Resources;
use gridscope_schema::field::Field;
use gridscope_store::group_type;
use gridscope_store::query::Filter;

use super::errors::CallerErrors;
use super::failures::{TaskEvidence, attempts_of};
use super::scan::AttemptScan;
use super::waste::WasteRequest;
use super::{failures, waste};
use crate::Result;
use crate::query::QueryContext;

/// The memory, in bytes, that a Slurm cluster lists for each node if it does not schedule memory.
const UNSCHEDULED_NODE_MEMORY: i64 = 1 << 20;
const MAX_ATTEMPTS_CHECKED_FOR_LEAKS: usize = 20;

group_type! {
    /// The attempts with one state and one request.
    struct SameRequest<'a> {
        by {
            state: Option<State> = State,
            cpus: Option<u32> = Cpus,
            gpus: Option<u32> = Gpus,
            nodes: Option<u32> = Nodes,
            memory_bytes: Option<i64> = RequestMemoryBytes,
            disk_bytes: Option<i64> = RequestDiskBytes,
            time_limit: Option<i64> = RequestWallSeconds,
            asked_cpus: Option<u32> = AskedCpus,
            is_partly_measured: bool = IsPartlyMeasured,
            has_impossible_cpu_time: bool = HasImpossibleCpuTime,
        }
        metrics {
            last_queued: Option<i64> = Max(WaitStart),
            wall_seconds: f64 = Sum(WallSeconds),
            longest_run: Option<i64> = Max(RunSeconds),
            first_start: Option<i64> = Min(Started),
            reported_memory: Option<i64> = Max(MemoryBytes),
            with_reported_memory: u64 = Count(MemoryBytes),
            measured_memory: Option<i64> = Max(MeasuredMemoryBytes),
            with_measured_memory: u64 = Count(MeasuredMemoryBytes),
            efficiency_permille: Option<f64> = Percentile(EfficiencyPermille, 95),
            with_efficiency: u64 = Count(EfficiencyPermille),
            gpu_use_millipercent: Option<f64> = Percentile(GpuUsed, 95),
            with_gpu_use: u64 = Count(GpuUsed),
        }
    }
}

impl SameRequest<'_> {
    /// Converts the group to an [`AttemptGroup`]. Running attempts count up to `last_reported`, the time of the
    /// scheduler's last report.
    fn to_attempt_group(self, last_reported: Option<UnixSeconds>) -> Option<AttemptGroup> {
        let state = self.state?;
        let running_for = match (state, self.first_start, last_reported) {
            (State::Running, Some(start), Some(end)) => Some(end - start),
            _ => None,
        };
        // A footprint does not say whether it covers all nodes of a job that has several.
        let with_measured_memory = if self.nodes > Some(1) { 0 } else { self.with_measured_memory };
        Some(AttemptGroup {
            request: Resources {
                cpus: self.cpus,
                gpus: self.gpus,
                nodes: self.nodes,
                memory_bytes: self.memory_bytes,
                disk_bytes: self.disk_bytes,
                wall_seconds: self.time_limit,
                requested_cpus: self.asked_cpus,
                ..Resources::default()
            },
            state,
            count: self.count,
            last_queued: self.last_queued.unwrap_or(0),
            wall_seconds: self.wall_seconds,
            max_run_seconds: self.longest_run.max(running_for),
            max_memory_bytes: self.reported_memory.max(self.measured_memory),
            attempts_with_memory: self.with_reported_memory.max(with_measured_memory),
            cpu_utilization: self
                .efficiency_permille
                .map(|p95| Utilization { p95_fraction: p95 / 1000.0, attempts: self.with_efficiency }),
            gpu_utilization: self
                .gpu_use_millipercent
                .map(|p95| Utilization { p95_fraction: p95 / 100_000.0, attempts: self.with_gpu_use }),
            is_incomplete: self.is_partly_measured || self.has_impossible_cpu_time,
        })
    }
}

/// Returns the changes to a task's request that are worth making. `rows` selects the task.
pub async fn of_task(context: &QueryContext, rows: Filter) -> Result<Vec<Suggestion>> {
    let no_errors = CallerErrors::default();
    let mut scan = AttemptScan::new(failures::failed_or_held(&rows), &no_errors);
    match failures::fetch(context, rows, &mut scan).await? {
        Some(evidence) => suggest(context, &evidence).await,
        None => Ok(Vec::new()),
    }
}

pub(super) async fn suggest(context: &QueryContext, evidence: &TaskEvidence) -> Result<Vec<Suggestion>> {
    let latest = &evidence.latest;
    let rows = attempts_of(&evidence.rows).and(Filter::flag(Field::HasImpossibleRun).negated());
    let groups = context.aggregate(SameRequest::query(rows)).await?;
    let groups = Vec::from_iter(groups.iter().filter_map(|group| group.to_attempt_group(context.watermark(latest))));
    let mut request = ResourceRequest::of(latest);
    request.max_node_memory_bytes = max_node_memory(context, latest).await?;
    let mut suggestions = sizing::suggest_requests(request, &groups, &evidence.failures.shortages);

    // More memory does not help a job that leaks.
    let more_memory =
        suggestions.iter_mut().find(|advice| advice.resource == Resource::Memory && advice.is_lower_bound);
    if let Some(advice) = more_memory
        && let Some(requested) = advice.requested
        && let Some(leak) = memory_leak(context, &evidence.rows).await
    {
        *advice = Suggestion {
            suggested: requested,
            rationale: format!("It has a memory leak. {} {}", leak.message, leak.advice),
            leak: Some(leak),
            is_lower_bound: false,
            saved_core_hours: None,
            line: None,
            ..advice.clone()
        };
    }
    Ok(suggestions)
}

/// Returns the memory of the largest node of a Slurm cluster, which rejects a larger request.
async fn max_node_memory(context: &QueryContext, attempt: &Attempt) -> Result<Option<i64>> {
    if !attempt.is_slurm() {
        return Ok(None);
    }
    let Some(listed) = context.node_list(attempt).await? else { return Ok(None) };
    let largest = listed.list.nodes.iter().filter_map(|node| node.memory_bytes).max();
    Ok(largest.and_then(|bytes| i64::try_from(bytes).ok()).filter(|bytes| *bytes > UNSCHEDULED_NODE_MEMORY))
}

/// Returns the message of the rule `memory-leak`, if it flags most of the task's measured attempts that failed or were
/// held.
async fn memory_leak(context: &QueryContext, rows: &Filter) -> Option<Leak> {
    let stopped = Filter::in_states([State::Failed, State::Retrying, State::Held]);
    let request = WasteRequest {
        attempts: attempts_of(rows).and(stopped).and(Filter::Exists(Field::MeasuredMemoryBytes)),
        rules: Some(vec![LEAK_RULE.into()]),
        trial: None,
        max_attempts: MAX_ATTEMPTS_CHECKED_FOR_LEAKS,
        max_tasks: 1,
    };
    // The request fails if the site has removed the rule.
    let report = waste::compute(context, request).await.ok()?;
    let leak = report.tasks.first()?.findings.first().filter(|leak| 2 * leak.attempts > report.totals.examined)?;
    Some(Leak { message: leak.worst.message.clone(), advice: leak.worst.advice.clone().unwrap_or_default() })
}
