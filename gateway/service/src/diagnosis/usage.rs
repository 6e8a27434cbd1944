//! Fetches the evidence on how attempts used their resources: the rules' results, and the anomaly model's.

use gridscope_anomaly::{Anomaly as AnomalyKind, AnomalySummary};
use gridscope_insight::rules::{Rule, RuleResult};
use gridscope_insight::{Anomaly, UsageFindings};
use gridscope_runtime::format::{counted, quantity};
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::Role;
use gridscope_schema::field::Field;
use gridscope_store::query::{Filter, PageRequest, Sort};

use super::anomalies;
use super::failures::attempts_of;
use super::findings::{Evaluator, fetch_measures};
use crate::Result;
use crate::query::QueryContext;

/// The number of a task's ended attempts that the rules examine. `gridscope findings` examines more.
const MAX_ENDED_ATTEMPTS: usize = 200;
/// The number of running attempts that the rules examine. Their statistics are computed from their samples each time.
const MAX_RUNNING_ATTEMPTS: usize = 20;
/// The number of an attempt's nodes that the anomaly model checks for a diagnosis.
const MAX_ANOMALY_NODES: usize = 8;

/// Applies the rules to the largest attempts among `rows`.
pub(super) async fn of_task(context: &QueryContext, rows: &Filter) -> Result<UsageFindings> {
    let has_run = attempts_of(rows)
        .and(Filter::has_role(Role::Work))
        .and(Filter::Exists(Field::Started))
        .and(Filter::flag(Field::IsImplausible).negated());
    let running = PageRequest::first(
        has_run.clone().and(Filter::flag(Field::IsOpen)),
        &[Sort::ascending(Field::Started)],
        MAX_RUNNING_ATTEMPTS,
    );
    let ended = PageRequest::first(
        has_run.and(Filter::Exists(Field::RunSeconds)),
        &[Sort::descending(Field::CoreSeconds)],
        MAX_ENDED_ATTEMPTS,
    );

    let mut usage = UsageFindings::default();
    let mut attempts = Vec::new();
    for request in [running, ended] {
        let page = context.page(request).await?;
        usage.total_attempts += page.total;
        attempts.extend(page.rows.into_iter().map(|row| row.attempt));
    }
    let mut evaluator = Evaluator::default();
    let rules = &context.rules().rules;
    for (attempt, statistics) in attempts.iter().zip(fetch_measures(context, &attempts, None).await?) {
        evaluator.prepare(context, attempt).await?;
        let results: Vec<_> = rules.all.iter().zip(evaluator.evaluate(context, rules, attempt, &statistics)).collect();
        usage.add_results(attempt, &results);
    }
    if let [only_attempt] = &attempts[..] {
        add_anomalies(context, only_attempt, &mut usage).await;
    }
    usage.latest_success = attempts
        .into_iter()
        .filter(|attempt| attempt.state == State::Succeeded)
        .max_by_key(|attempt| attempt.submitted);
    Ok(usage)
}

/// Combines the rules' `results` for one attempt with the anomaly model's.
pub(super) async fn of_attempt(
    context: &QueryContext,
    attempt: &Attempt,
    results: &[(&Rule, RuleResult)],
) -> UsageFindings {
    let mut usage = UsageFindings::default();
    usage.add_results(attempt, results);
    add_anomalies(context, attempt, &mut usage).await;
    usage
}

async fn add_anomalies(context: &QueryContext, attempt: &Attempt, usage: &mut UsageFindings) {
    // A site's broken model must not hide the other causes. The attempt's `anomalies` field reports the problem.
    let Ok(Some(anomalies)) = anomalies::on_nodes(context, attempt, MAX_ANOMALY_NODES).await else { return };
    for anomaly in anomalies.summaries.iter().filter_map(|summary| describe(summary, anomalies.nodes)) {
        usage.add_anomaly(attempt, anomaly);
    }
}

/// Returns `None` if the model has not found the anomaly.
fn describe(summary: &AnomalySummary, checked_nodes: usize) -> Option<Anomaly> {
    let share = summary.share.filter(|_| summary.node_count > 0)?;
    let share = quantity((share * 100.0).round().max(1.0), "%");
    let stray_process =
        "If the job had the node to itself, look for a stray process of its own. Otherwise tell the site's admins.";
    let (meaning, blame, advice) = match summary.anomaly {
        AnomalyKind::Leak => {
            ("its memory leaks", Blame::Code, "Look for what is kept from one step or event to the next.")
        }
        AnomalyKind::Memeater => {
            ("something takes and frees much memory again and again", Blame::Unknown, stray_process)
        }
        AnomalyKind::Dcopy => ("another process seems to compete for the CPU's cache", Blame::Unknown, stray_process),
        AnomalyKind::Dial => ("another process seems to compete for a core", Blame::Unknown, stray_process),
    };
    let nodes = format!("{} of {} that it checked", summary.node_count, counted(checked_nodes as u64, "node"));
    Some(Anomaly {
        meaning: meaning.into(),
        detail: format!("The anomaly model sees this in {share} of the time, on {nodes}."),
        advice: advice.into(),
        blame,
        is_leak: summary.anomaly == AnomalyKind::Leak,
    })
}
