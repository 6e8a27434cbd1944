//! Applies the rules to attempts. Findings are not stored, so a changed rule also applies to past jobs.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Instant;

use gridscope_insight::rules::{Rule, RuleInput, RuleResult, RuleSet, RunStatistics};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::hostlist::short_name;
use gridscope_schema::series::NodeState;

use crate::Result;
use crate::node_metrics::attempt::run_of;
use crate::query::QueryContext;
use crate::series::run_statistics;

/// The rules in force.
pub struct RuleList<'a> {
    pub rules: &'a [Rule],
    /// Why rule files were refused. Empty unless the caller is an admin or support.
    pub problems: &'a [String],
}

pub fn rule_list(context: &QueryContext) -> Result<RuleList<'_>> {
    context.require_reader()?;
    let rulebook = context.rules();
    let problems = if context.identity.may_see_everything() { &rulebook.problems[..] } else { &[] };
    Ok(RuleList { rules: &rulebook.rules.all, problems })
}

/// Evaluates rules, and keeps the lists of nodes that they need.
#[derive(Default)]
pub(super) struct Evaluator {
    /// By origin and scheduler, and then by the node's short name.
    nodes: HashMap<(String, String), HashMap<String, NodeState>>,
}

impl Evaluator {
    /// Fetches the nodes of an attempt's scheduler. Call this before [`Evaluator::evaluate`].
    pub(super) async fn prepare(&mut self, context: &QueryContext, attempt: &Attempt) -> Result<()> {
        if let Entry::Vacant(entry) = self.nodes.entry((attempt.origin.clone(), attempt.scheduler.clone())) {
            let listed = context.node_list(attempt).await?;
            let nodes = listed.iter().flat_map(|listed| &listed.list.nodes);
            entry.insert(nodes.map(|node| (short_name(&node.name), node.clone())).collect());
        }
        Ok(())
    }

    /// Returns each rule's outcome, in the order of the rules.
    pub(super) fn evaluate(
        &self,
        context: &QueryContext,
        rules: &RuleSet,
        attempt: &Attempt,
        measures: &RunStatistics,
    ) -> Vec<RuleResult> {
        let nodes =
            self.nodes.get(&(attempt.origin.clone(), attempt.scheduler.clone())).filter(|nodes| !nodes.is_empty());
        let smallest_node = nodes
            .and_then(|nodes| attempt.hosts().iter().filter_map(|host| nodes.get(host)).min_by_key(|node| node.cpus));
        rules.evaluate(&RuleInput {
            attempt,
            wall_seconds: run_seconds(context, attempt),
            statistics: measures,
            node: smallest_node,
        })
    }
}

/// Returns the length of an attempt's run. A running attempt counts until its scheduler last reported.
pub(super) fn run_seconds(context: &QueryContext, attempt: &Attempt) -> i64 {
    let seconds = match (attempt.run, attempt.started) {
        (Some(run), _) => run.seconds,
        (None, Some(started)) if attempt.is_open => context.watermark(attempt).map_or(0, |end| end - started),
        (None, _) => 0,
    };
    seconds.max(0)
}

/// Returns the measures of each attempt, and stops early at the deadline. An attempt without samples has empty
/// measures.
///
/// The measures of an ended run are usually stored. The others are computed from the run's series.
pub(super) async fn fetch_measures(
    context: &QueryContext,
    attempts: &[Attempt],
    deadline: Option<Instant>,
) -> Result<Vec<RunStatistics>> {
    let has_hosts = context.has_hosts().await?;
    let may_have_samples = |attempt: &Attempt| if attempt.is_open { has_hosts } else { attempt.footprint.is_some() };
    let runs = Vec::from_iter(
        attempts.iter().map(|attempt| if may_have_samples(attempt) { run_of(context, attempt) } else { None }),
    );
    let ended = Vec::from_iter(runs.iter().flatten().filter(|run| !run.attempt.is_open));
    let mut stored = context.with_search_permit(run_statistics::load(&**context.series(), &ended)).await?.into_iter();

    let mut all = Vec::new();
    for run in &runs {
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            break;
        }
        let Some(run) = run else {
            all.push(RunStatistics::default());
            continue;
        };
        let stored = if run.attempt.is_open { None } else { stored.next().flatten() };
        all.push(match stored {
            Some(measures) => measures,
            None => context.with_search_permit(run_statistics::compute(context.series(), run)).await?,
        });
    }
    Ok(all)
}

/// Returns each rule with its outcome for an attempt. The list is empty if the attempt has not run, or if its times are
/// estimated or implausible. The measures are fetched unless the caller has them.
pub async fn of_attempt<'a>(
    context: &'a QueryContext,
    attempt: &Attempt,
    measures: Option<RunStatistics>,
) -> Result<Vec<(&'a Rule, RuleResult)>> {
    if attempt.is_implausible || attempt.is_estimated || run_seconds(context, attempt) == 0 {
        return Ok(Vec::new());
    }
    let measures = match measures {
        Some(measures) => measures,
        None => fetch_measures(context, std::slice::from_ref(attempt), None).await?.pop().unwrap_or_default(),
    };
    let rules = &context.rules().rules;
    let mut evaluator = Evaluator::default();
    evaluator.prepare(context, attempt).await?;
    Ok(rules.all.iter().zip(evaluator.evaluate(context, rules, attempt, &measures)).collect())
}
