//! What the rules find. They are applied when asked, so a changed rule holds for past jobs too.

pub mod selection;

use std::collections::HashMap;
use std::time::Instant;

use async_graphql::{Enum, Result, SimpleObject};
use gridscope_insight::rules;
use gridscope_insight::rules::{Job, Measures, Outcome, Rules};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::hostlist::short_name;
use gridscope_schema::series::NodeState;

use super::series;
use super::sites::check_reader;
use crate::reads::QueryContext;
use crate::series::measures;

/// What a rule says of an attempt.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
enum RuleOutcome {
    /// Its condition holds.
    Flagged,
    /// It does not.
    Passed,
    /// The rule is not about such a job.
    Exempt,
    /// A figure is missing, or the run was too short.
    NotJudged,
}

/// One rule on one attempt.
#[derive(SimpleObject)]
pub struct Finding {
    /// The rule's name.
    rule: String,
    /// What it calls a job that it flags.
    tag: String,
    /// False for a rule that only describes, such as `memory-bound`.
    fault: bool,
    /// What it says.
    outcome: RuleOutcome,
    /// What was seen, or why the attempt is exempt or not judged.
    message: Option<String>,
    /// What to change.
    advice: Option<String>,
    /// Findings overlap, so these must not be added up.
    wasted_core_hours: Option<f64>,
    /// Likewise.
    wasted_gpu_hours: Option<f64>,
}

/// A number that a site or a partition can override.
#[derive(SimpleObject)]
struct RuleParameter {
    /// Its name.
    name: String,
    /// Where it is not overridden.
    value: f64,
}

/// A rule that is in force.
#[derive(SimpleObject)]
struct Rule {
    /// Its name.
    name: String,
    /// What it calls a job that it flags.
    tag: String,
    /// False for one that only describes.
    fault: bool,
    /// Its file and line.
    source: String,
    /// By name.
    parameters: Vec<RuleParameter>,
}

/// The gateway's rules.
#[derive(SimpleObject)]
pub struct Rulebook {
    /// The built-in ones first.
    rules: Vec<Rule>,
    /// Why files were refused. For admins.
    problems: Vec<String>,
}

pub fn rulebook(reads: &QueryContext) -> Result<Rulebook> {
    check_reader(reads)?;
    let book = reads.rules();
    let rule = |it: &rules::Rule| Rule {
        name: it.name.clone(),
        tag: it.tag.clone(),
        fault: it.is_fault,
        source: it.source.clone(),
        parameters: it
            .parameters
            .iter()
            .map(|(name, value)| RuleParameter { name: name.clone(), value: *value })
            .collect(),
    };
    let problems = if reads.identity.sees_everything() { book.problems.clone() } else { Vec::new() };
    Ok(Rulebook { rules: book.rules.all.iter().map(rule).collect(), problems })
}

/// Each scheduler's nodes by their short names.
#[derive(Default)]
struct Nodes(HashMap<(String, String), HashMap<String, NodeState>>);

impl Nodes {
    async fn learn(&mut self, reads: &QueryContext, attempt: &Attempt) -> Result<()> {
        if let std::collections::hash_map::Entry::Vacant(entry) =
            self.0.entry((attempt.origin.clone(), attempt.scheduler.clone()))
        {
            let listed = reads.node_list(attempt).await?;
            entry.insert(
                listed.iter().flat_map(|it| &it.list.nodes).map(|it| (short_name(&it.name), it.clone())).collect(),
            );
        }
        Ok(())
    }

    fn judge(&self, reads: &QueryContext, rules: &Rules, attempt: &Attempt, measures: &Measures) -> Vec<Outcome> {
        let listed = self.0.get(&(attempt.origin.clone(), attempt.scheduler.clone())).filter(|it| !it.is_empty());
        let node = listed
            .and_then(|listed| attempt.hosts().iter().filter_map(|host| listed.get(host)).min_by_key(|it| it.cpus));
        rules.judge(&Job { attempt, seconds: seconds(reads, attempt), measures, node })
    }
}

fn seconds(reads: &QueryContext, attempt: &Attempt) -> i64 {
    let so_far = || Some(reads.clock(attempt)? - attempt.started.filter(|_| attempt.is_open)?);
    attempt.run.map(|run| run.seconds).or_else(so_far).unwrap_or(0).max(0)
}

/// Those that have no readings get empty ones.
async fn measures_of(reads: &QueryContext, attempts: &[Attempt], deadline: Option<Instant>) -> Result<Vec<Measures>> {
    let (store, has_hosts) = (&reads.gateway.store, reads.gateway.has_hosts().await?);
    let may_have = |it: &&Attempt| if it.is_open { has_hosts } else { it.footprint.is_some() };
    let runs = Vec::from_iter(attempts.iter().map(|it| series::run(reads, Some(it).filter(may_have)?)));
    let ended = Vec::from_iter(runs.iter().flatten().filter(|run| !run.attempt.is_open));
    let mut stored = reads.in_turn(measures::stored(&**store, &ended)).await?.into_iter();
    let mut all = Vec::new();
    for run in runs.iter().take_while(|_| deadline.is_none_or(|it| Instant::now() < it)) {
        all.push(match (run, run.iter().filter(|run| !run.attempt.is_open).find_map(|_| stored.next()?)) {
            (_, Some(measures)) => measures,
            (Some(run), None) => reads.in_turn(measures::from_series(store, run)).await?,
            (None, None) => Measures::default(),
        });
    }
    Ok(all)
}

/// In the order of the rules. `measures` are fetched unless they are at hand.
pub async fn outcomes(reads: &QueryContext, attempt: &Attempt, measures: Option<Measures>) -> Result<Vec<Outcome>> {
    if attempt.is_implausible || attempt.is_estimated || seconds(reads, attempt) == 0 {
        return Ok(Vec::new());
    }
    let measures = match measures {
        Some(measures) => measures,
        None => measures_of(reads, std::slice::from_ref(attempt), None).await?.pop().unwrap_or_default(),
    };
    let mut nodes = Nodes::default();
    nodes.learn(reads, attempt).await?;
    Ok(nodes.judge(reads, &reads.rules().rules, attempt, &measures))
}

pub async fn of_attempt(reads: &QueryContext, attempt: &Attempt) -> Result<Vec<Finding>> {
    let finding = |(rule, outcome): (&rules::Rule, Outcome)| {
        let (outcome, message, flag) = match outcome {
            Outcome::Flagged(flag) => (RuleOutcome::Flagged, Some(flag.message.clone()), Some(flag)),
            Outcome::Passed => (RuleOutcome::Passed, None, None),
            Outcome::Exempt(reason) => (RuleOutcome::Exempt, Some(reason), None),
            Outcome::NotJudged(reason) => (RuleOutcome::NotJudged, Some(reason), None),
        };
        let (advice, wasted_core_hours, wasted_gpu_hours) =
            flag.map(|it| (it.advice, it.core_hours, it.gpu_hours)).unwrap_or_default();
        let (tag, fault) = (rule.tag.clone(), rule.is_fault);
        Finding { rule: rule.name.clone(), tag, fault, outcome, message, advice, wasted_core_hours, wasted_gpu_hours }
    };
    Ok(reads.rules().rules.all.iter().zip(outcomes(reads, attempt, None).await?).map(finding).collect())
}
