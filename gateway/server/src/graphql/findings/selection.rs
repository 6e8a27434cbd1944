//! The findings of many attempts, by task.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use async_graphql::{Result, SimpleObject};
use gridscope_auth::Role;
use gridscope_insight::rules;
use gridscope_insight::rules::{File, Flag, Outcome, Rules};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, PageRequest, Sort};
use tokio::task::block_in_place;

use super::{Nodes, measures_of, seconds};
use crate::reads::QueryContext;

pub const MAX_ATTEMPTS: usize = 200_000;
const ATTEMPTS_AT_ONCE: usize = 2000;
/// What is not judged by then is left out, and counted so.
const PATIENCE: Duration = Duration::from_secs(15);

/// One rule on one task.
#[derive(SimpleObject, Default)]
pub struct TaskFinding {
    /// The rule's name.
    rule: String,
    /// What it calls a job that it flags.
    pub tag: String,
    /// False for a rule that only describes.
    pub fault: bool,
    /// How many attempts it flags.
    pub attempts: u64,
    /// By this rule alone.
    wasted_core_hours: f64,
    /// Likewise.
    wasted_gpu_hours: f64,
    /// The job of the attempt that wasted most.
    job: String,
    /// That job's id.
    job_id: String,
    /// That attempt's retry.
    retry: u32,
    /// What was seen of it.
    pub message: String,
    /// What to change.
    pub advice: Option<String>,
    #[graphql(skip)]
    worst: f64,
    #[graphql(skip)]
    advises_less: Option<Resource>,
}

/// A task that has findings.
#[derive(SimpleObject, Default)]
pub struct TaskFindings {
    /// Its name.
    pub task: String,
    /// Its id.
    pub task_id: String,
    /// Its account.
    pub user: String,
    /// Who reported it.
    origin: String,
    /// How many of its attempts were looked at.
    attempts: u64,
    /// Of each attempt, its largest finding's.
    pub wasted_core_hours: f64,
    /// Likewise.
    pub wasted_gpu_hours: f64,
    /// Faults first, and of those the most wasteful.
    pub findings: Vec<TaskFinding>,
    /// What any of its attempts has too little of.
    #[graphql(skip)]
    shortages: Vec<Resource>,
}

/// What one rule says of all the attempts.
#[derive(SimpleObject, Default)]
struct RuleTally {
    /// The rule's name.
    rule: String,
    /// What it calls a job that it flags.
    tag: String,
    /// Attempts.
    flagged: u64,
    /// Attempts.
    passed: u64,
    /// Attempts.
    exempt: u64,
    /// Attempts.
    not_judged: u64,
    /// The commonest reason for those.
    reason: Option<String>,
    #[graphql(skip)]
    reasons: BTreeMap<String, u64>,
}

/// The rules on a selection of attempts.
#[derive(SimpleObject, Default)]
pub struct Findings {
    /// The attempts that match, and have run.
    pub attempts: u64,
    /// Those that were looked at: the running ones, and then the largest by core time. All figures are of these.
    pub examined: u64,
    /// Their core-hours.
    core_hours: f64,
    /// Of each attempt, its largest finding's.
    pub wasted_core_hours: f64,
    /// Likewise.
    pub wasted_gpu_hours: f64,
    /// How many tasks have findings.
    task_count: u64,
    /// By their share of the wasted core-hours or of the wasted GPU-hours, whichever is larger.
    pub tasks: Vec<TaskFindings>,
    /// In the rules' own order.
    rules: Vec<RuleTally>,
}

/// A file of rules to try.
#[derive(async_graphql::InputObject)]
pub struct RuleFile {
    /// For messages.
    name: String,
    /// Its content.
    text: String,
}

impl TaskFindings {
    /// A task's jobs share their request, so what one of them lacks must not be cut for the others.
    fn withdraw_advice_to_shrink(&mut self) {
        for finding in &mut self.findings {
            if finding.advises_less.is_some_and(|resource| self.shortages.contains(&resource)) {
                finding.advice =
                    Some("Other jobs of this task need more, so do not cut the request that they share.".into());
            }
        }
    }

    fn add(&mut self, attempt: &Attempt, rule: &rules::Rule, flag: &Flag) {
        let place = self.findings.iter().position(|it| it.rule == rule.name).unwrap_or_else(|| {
            let (tag, fault) = (rule.tag.clone(), rule.is_fault);
            self.findings.push(TaskFinding {
                rule: rule.name.clone(),
                tag,
                fault,
                worst: -1.0,
                advises_less: rule.advises_less,
                ..TaskFinding::default()
            });
            self.findings.len() - 1
        });
        let (it, (cores, gpus)) = (&mut self.findings[place], rules::waste([flag].into_iter()));
        (it.attempts, it.wasted_core_hours, it.wasted_gpu_hours) =
            (it.attempts + 1, it.wasted_core_hours + cores, it.wasted_gpu_hours + gpus);
        if cores + gpus > it.worst {
            (it.job, it.job_id, it.retry) = (attempt.description.job.clone(), attempt.job_id.clone(), attempt.retry);
            (it.message, it.advice, it.worst) = (flag.message.clone(), flag.advice.clone(), cores + gpus);
        }
    }
}

impl Findings {
    fn add(
        &mut self,
        tasks: &mut HashMap<String, TaskFindings>,
        attempt: &Attempt,
        judged: &[(&rules::Rule, &Outcome)],
        shortages: Vec<Resource>,
    ) {
        let task = tasks.entry(attempt.task_id().into()).or_insert_with(|| TaskFindings {
            task: attempt.description.task.clone(),
            task_id: attempt.task_id().into(),
            user: attempt.description.user.clone(),
            origin: attempt.origin.clone(),
            ..TaskFindings::default()
        });
        for resource in shortages {
            if !task.shortages.contains(&resource) {
                task.shortages.push(resource);
            }
        }
        let mut flags = Vec::new();
        for (tally, (rule, outcome)) in self.rules.iter_mut().zip(judged) {
            *match outcome {
                Outcome::Flagged(flag) => {
                    task.add(attempt, rule, flag);
                    flags.push(flag);
                    &mut tally.flagged
                }
                Outcome::Passed => &mut tally.passed,
                Outcome::Exempt(_) => &mut tally.exempt,
                Outcome::NotJudged(reason) => {
                    *tally.reasons.entry(reason.clone()).or_default() += 1;
                    &mut tally.not_judged
                }
            } += 1;
        }
        let (cores, gpus) = rules::waste(flags.into_iter());
        (task.attempts, task.wasted_core_hours, task.wasted_gpu_hours) =
            (task.attempts + 1, task.wasted_core_hours + cores, task.wasted_gpu_hours + gpus);
        (self.examined, self.wasted_core_hours, self.wasted_gpu_hours) =
            (self.examined + 1, self.wasted_core_hours + cores, self.wasted_gpu_hours + gpus);
    }

    fn rank(&mut self, tasks: HashMap<String, TaskFindings>, first: usize) {
        let share = |cores: f64, gpus: f64| {
            (cores / self.wasted_core_hours.max(1e-9)).max(gpus / self.wasted_gpu_hours.max(1e-9))
        };
        let mut tasks = Vec::from_iter(tasks.into_values().filter(|task| !task.findings.is_empty()));
        for task in &mut tasks {
            task.withdraw_advice_to_shrink();
            let size =
                |it: &TaskFinding| (it.fault, share(it.wasted_core_hours, it.wasted_gpu_hours).to_bits(), it.attempts);
            task.findings.sort_by_key(|it| std::cmp::Reverse(size(it)));
        }
        let size = |it: &TaskFindings| {
            (share(it.wasted_core_hours, it.wasted_gpu_hours).to_bits(), it.findings[0].fault, it.findings[0].attempts)
        };
        tasks.sort_by(|a, b| size(b).cmp(&size(a)).then_with(|| a.task_id.cmp(&b.task_id)));
        self.task_count = tasks.len() as u64;
        tasks.truncate(first);
        self.tasks = tasks;
        for tally in &mut self.rules {
            tally.reason = tally.reasons.iter().max_by_key(|(_, count)| **count).map(|(reason, _)| reason.clone());
        }
    }
}

pub struct Question {
    pub rows: Filter,
    /// Only the rules with these names or tags.
    pub rule: Option<Vec<String>>,
    pub trial: Option<RuleFile>,
    pub most: usize,
    pub first: usize,
}

pub async fn findings(reads: &QueryContext, Question { rows, rule, trial, most, first }: Question) -> Result<Findings> {
    if !(1..=MAX_ATTEMPTS).contains(&most) {
        return Err(format!("`most` is from 1 to {MAX_ATTEMPTS}").into());
    }
    let may_try =
        reads.identity.sees_everything() || reads.identity.grants.iter().any(|(it, _)| it.role == Role::SiteAdmin);
    if trial.is_some() && !may_try {
        return Err("only admins, support and sites' admins may try rules".into());
    }
    let (book, trial) = (reads.rules(), trial.map(|it| File::parse(&it.name, &it.text)).transpose()?);
    let tried = trial.as_ref().map(|file| Rules::with(book.files.values().chain([file]))).transpose()?;
    let rules = tried.as_ref().unwrap_or(&book.rules);
    let is_named = |name: &String, it: &rules::Rule| it.name == *name || it.tag.eq_ignore_ascii_case(name);
    if let Some(name) = rule.iter().flatten().find(|name| !rules.all.iter().any(|it| is_named(name, it))) {
        return Err(format!("there is no rule {name:?}; `gridscope rules list` has them").into());
    }
    let is_wanted = |it: &&rules::Rule| match (&rule, &trial) {
        (Some(names), _) => names.iter().any(|name| is_named(name, it)),
        (None, trial) => trial.as_ref().is_none_or(|file| file.touches(&it.name)),
    };
    let wanted = HashSet::<&str>::from_iter(rules.all.iter().filter(is_wanted).map(|it| it.name.as_str()));
    let tally = |it: &rules::Rule| RuleTally { rule: it.name.clone(), tag: it.tag.clone(), ..RuleTally::default() };
    let mut found = Findings { rules: rules.all.iter().filter(is_wanted).map(tally).collect(), ..Findings::default() };

    let rows = rows
        .and(Filter::in_table(Table::Attempts))
        .and(Filter::is(Field::Role, "work"))
        .and(Filter::Known(Field::Started));
    let rows = rows.and(Filter::flag(Field::IsImplausible).negated());
    let (deadline, mut tasks, mut nodes) = (Instant::now() + PATIENCE, HashMap::new(), Nodes::default());
    // Running attempts may take half of the room and of the time.
    for (which, sort, most, deadline) in [
        (Filter::flag(Field::IsOpen), Sort::ascending(Field::Started), most.div_ceil(2), deadline - PATIENCE / 2),
        (Filter::Known(Field::RunSeconds), Sort::descending(Field::CoreSeconds), most, deadline),
    ] {
        let mut request = PageRequest::first(rows.clone().and(which), &[sort], 0);
        loop {
            request.limit = ATTEMPTS_AT_ONCE.min(most.saturating_sub(found.examined as usize));
            let page = reads.page(request.clone()).await?;
            found.attempts += if request.after.is_none() { page.total } else { 0 };
            request.after = page.rows.last().map(|row| request.cursor(row));
            let attempts = Vec::from_iter(page.rows.into_iter().map(|row| row.attempt));
            for attempt in &attempts {
                nodes.learn(reads, attempt).await?;
            }
            let measures = measures_of(reads, &attempts, Some(deadline)).await?;
            block_in_place(|| {
                for (attempt, measures) in
                    attempts.iter().zip(&measures).take_while(|_| Instant::now() < deadline + PATIENCE / 5)
                {
                    let outcomes = nodes.judge(reads, rules, attempt, measures);
                    let judged =
                        rules.all.iter().zip(&outcomes).filter(|(rule, _)| wanted.contains(rule.name.as_str()));
                    found.add(&mut tasks, attempt, &Vec::from_iter(judged), rules.shortages(attempt, &outcomes));
                    found.core_hours +=
                        seconds(reads, attempt) as f64 * f64::from(attempt.request.cpus.unwrap_or(0)) / 3600.0;
                }
            });
            if !page.has_more || attempts.is_empty() || Instant::now() >= deadline {
                break;
            }
        }
    }
    found.rank(tasks, first);
    Ok(found)
}
