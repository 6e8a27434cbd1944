//! Applies the rules to many attempts. [`gridscope_insight::waste`] adds the findings up and ranks the tasks.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use gridscope_auth::Role;
use gridscope_insight::rules::{ParsedRuleFile, Rule, RuleSet};
use gridscope_insight::waste::{TaskWaste, WasteTotals};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, PageRequest, Sort};
use tokio::task::block_in_place;

use super::findings::{Evaluator, fetch_measures, run_seconds};
use crate::Result;
use crate::query::QueryContext;

pub const MAX_ATTEMPTS: usize = 200_000;
const BATCH_SIZE: usize = 2000;
/// The time limit for examining attempts. The report leaves out the attempts that have not been examined by then.
const TIMEOUT: Duration = Duration::from_secs(15);
/// How long past the deadline a batch whose measures have been fetched may still be evaluated.
const EVALUATION_GRACE: Duration = Duration::from_secs(3);

/// A rule file to try without installing it.
pub struct TrialFile {
    pub name: String,
    pub text: String,
}

pub struct WasteRequest {
    pub attempts: Filter,
    /// The names or tags of the rules to report. By default all rules, or those that `trial` adds or changes.
    pub rules: Option<Vec<String>>,
    pub trial: Option<TrialFile>,
    pub max_attempts: usize,
    pub max_tasks: usize,
}

pub struct WasteReport {
    /// The number of matching attempts that have run. `totals` says how many of them were examined.
    pub attempts: u64,
    /// The core-hours of the examined attempts.
    pub core_hours: f64,
    pub totals: WasteTotals,
    /// The number of tasks with findings.
    pub task_count: u64,
    /// The most wasteful of those tasks.
    pub tasks: Vec<TaskWaste>,
}

/// Returns what the rules find in the matching attempts: first the running ones, and then the largest by core time.
pub async fn report(context: &QueryContext, request: WasteRequest) -> Result<WasteReport> {
    context.with_report_permit(compute(context, request)).await
}

/// Like [`report`], for callers that need no report permit.
pub(crate) async fn compute(context: &QueryContext, request: WasteRequest) -> Result<WasteReport> {
    if !(1..=MAX_ATTEMPTS).contains(&request.max_attempts) {
        return Err(format!("`most` is from 1 to {MAX_ATTEMPTS}").into());
    }
    let rulebook = context.rules();
    let trial = request.trial.map(|trial| parse_trial(context, &trial)).transpose()?;
    let with_trial =
        trial.as_ref().map(|file| RuleSet::with_files(rulebook.files.values().chain([file]))).transpose()?;
    let rules = with_trial.as_ref().unwrap_or(&rulebook.rules);
    let reported = reported_rules(rules, request.rules.as_deref(), trial.as_ref())?;

    let mut examination = Examination {
        context,
        rules,
        reported: reported.iter().map(|rule| rule.name.as_str()).collect(),
        evaluator: Evaluator::default(),
        totals: WasteTotals::new(reported.iter().copied()),
        attempts: 0,
        core_hours: 0.0,
    };
    let rows = request
        .attempts
        .and(Filter::in_table(Table::Attempts))
        .and(Filter::has_role(facts::Role::Work))
        .and(Filter::Exists(Field::Started))
        .and(Filter::flag(Field::IsImplausible).negated());
    let began = Instant::now();
    // Running attempts get at most half of the limit and half of the time.
    let running = rows.clone().and(Filter::flag(Field::IsOpen));
    examination
        .examine(running, Sort::ascending(Field::Started), request.max_attempts.div_ceil(2), began + TIMEOUT / 2)
        .await?;
    let ended = rows.and(Filter::Exists(Field::RunSeconds));
    examination.examine(ended, Sort::descending(Field::CoreSeconds), request.max_attempts, began + TIMEOUT).await?;

    let Examination { mut totals, attempts, core_hours, .. } = examination;
    let mut tasks = totals.take_ranked_tasks();
    let task_count = tasks.len() as u64;
    tasks.truncate(request.max_tasks);
    Ok(WasteReport { attempts, core_hours, totals, task_count, tasks })
}

fn parse_trial(context: &QueryContext, trial: &TrialFile) -> Result<ParsedRuleFile> {
    let is_site_admin = context.identity.grants.iter().any(|(grant, _)| grant.role == Role::SiteAdmin);
    if !context.identity.may_see_everything() && !is_site_admin {
        return Err("only admins, support and sites' admins may try rules".into());
    }
    Ok(ParsedRuleFile::parse(&trial.name, &trial.text)?)
}

fn reported_rules<'a>(
    rules: &'a RuleSet,
    names: Option<&[String]>,
    trial: Option<&ParsedRuleFile>,
) -> Result<Vec<&'a Rule>> {
    let Some(names) = names else {
        return Ok(rules.all.iter().filter(|rule| trial.is_none_or(|file| file.affects_rule(&rule.name))).collect());
    };
    let is_named = |rule: &Rule, name: &String| rule.name == *name || rule.tag.eq_ignore_ascii_case(name);
    if let Some(unknown) = names.iter().find(|name| !rules.all.iter().any(|rule| is_named(rule, name))) {
        return Err(format!("there is no rule {unknown:?}; `gridscope rules list` has them").into());
    }
    Ok(rules.all.iter().filter(|rule| names.iter().any(|name| is_named(rule, name))).collect())
}

struct Examination<'a> {
    context: &'a QueryContext,
    rules: &'a RuleSet,
    /// The names of the rules whose outcomes go into `totals`.
    reported: HashSet<&'a str>,
    evaluator: Evaluator,
    totals: WasteTotals,
    attempts: u64,
    core_hours: f64,
}

impl Examination<'_> {
    /// Examines `rows` in this order, until `max_examined` attempts have been examined in all, or the deadline passes.
    async fn examine(&mut self, rows: Filter, sort: Sort, max_examined: usize, deadline: Instant) -> Result<()> {
        let mut next = Some(PageRequest::first(rows, &[sort], 0));
        while let Some(mut request) = next {
            request.limit = BATCH_SIZE.min(max_examined.saturating_sub(self.totals.examined as usize));
            let page = self.context.page(request.clone()).await?;
            if request.after.is_none() {
                self.attempts += page.total;
            }
            next = request.next_after(&page.rows);
            self.examine_batch(page.rows.into_iter().map(|row| row.attempt).collect(), deadline).await?;
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(())
    }

    async fn examine_batch(&mut self, attempts: Vec<Attempt>, deadline: Instant) -> Result<()> {
        let Examination { context, rules, .. } = *self;
        for attempt in &attempts {
            self.evaluator.prepare(context, attempt).await?;
        }
        let measures = fetch_measures(context, &attempts, Some(deadline)).await?;
        block_in_place(|| {
            for (attempt, measures) in attempts.iter().zip(&measures) {
                if Instant::now() >= deadline + EVALUATION_GRACE {
                    break;
                }
                let outcomes = self.evaluator.evaluate(context, rules, attempt, measures);
                let reported =
                    rules.all.iter().zip(&outcomes).filter(|(rule, _)| self.reported.contains(rule.name.as_str()));
                self.totals.add(attempt, reported, rules.scarce_resources(attempt, &outcomes));
                let cores = f64::from(attempt.request.cpus.unwrap_or(0));
                self.core_hours += run_seconds(context, attempt) as f64 * cores / 3600.0;
            }
        });
        Ok(())
    }
}
