//! Adds up the waste that the rules find in many attempts, and ranks the tasks by it.
//!
//! The findings of one attempt overlap, so each attempt counts only with its largest finding.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;

use crate::rules::{self, Flag, Rule, RuleResult};

/// Core-hours and GPU-hours.
#[derive(Clone, Copy, Debug, Default)]
pub struct WastedHours {
    pub cores: f64,
    pub gpus: f64,
}

impl WastedHours {
    pub(crate) fn largest<'a>(flags: impl Iterator<Item = &'a Flag>) -> WastedHours {
        let (cores, gpus) = rules::wasted_hours(flags);
        WastedHours { cores, gpus }
    }

    /// Returns the share of `total`'s core-hours or GPU-hours, whichever is larger, as an integer sort key.
    fn share_of(self, total: WastedHours) -> u64 {
        (self.cores / total.cores.max(1e-9)).max(self.gpus / total.gpus.max(1e-9)).to_bits()
    }
}

impl std::ops::AddAssign for WastedHours {
    fn add_assign(&mut self, other: WastedHours) {
        self.cores += other.cores;
        self.gpus += other.gpus;
    }
}

/// What one rule finds in one task.
#[derive(Default)]
pub struct RuleWaste {
    pub rule: String,
    pub tag: String,
    pub is_fault: bool,
    /// The number of flagged attempts.
    pub attempts: u64,
    pub wasted: WastedHours,
    pub worst: WorstAttempt,
    /// The resource of which the rule advises to request less.
    advises_less: Option<Resource>,
}

/// The flagged attempt that wasted most.
#[derive(Default)]
pub struct WorstAttempt {
    pub job: String,
    pub job_id: String,
    pub retry: u32,
    pub message: String,
    pub advice: Option<String>,
    hours: f64,
}

#[derive(Default)]
pub struct TaskWaste {
    pub task: String,
    pub task_id: String,
    pub user: String,
    pub origin: String,
    /// The number of examined attempts.
    pub attempts: u64,
    pub wasted: WastedHours,
    /// The findings of each rule. Faults come first, and then the findings with the most waste.
    pub findings: Vec<RuleWaste>,
    /// The resources of which any attempt had too little.
    shortages: Vec<Resource>,
}

impl TaskWaste {
    fn add_flag(&mut self, attempt: &Attempt, rule: &Rule, flag: &Flag) {
        let index = self.findings.iter().position(|finding| finding.rule == rule.name).unwrap_or_else(|| {
            self.findings.push(RuleWaste {
                rule: rule.name.clone(),
                tag: rule.tag.clone(),
                is_fault: rule.is_fault,
                advises_less: rule.advises_less,
                ..RuleWaste::default()
            });
            self.findings.len() - 1
        });
        let finding = &mut self.findings[index];
        let wasted = WastedHours::largest([flag].into_iter());
        let hours = wasted.cores + wasted.gpus;
        if finding.attempts == 0 || hours > finding.worst.hours {
            finding.worst = WorstAttempt {
                job: attempt.description.job.clone(),
                job_id: attempt.job_id.clone(),
                retry: attempt.retry,
                message: flag.message.clone(),
                advice: flag.advice.clone(),
                hours,
            };
        }
        finding.attempts += 1;
        finding.wasted += wasted;
    }

    /// Replaces any advice to request less of a resource that one of the task's jobs lacked. The jobs share one
    /// request.
    fn withdraw_advice_to_shrink(&mut self) {
        for finding in &mut self.findings {
            if finding.advises_less.is_some_and(|resource| self.shortages.contains(&resource)) {
                finding.worst.advice =
                    Some("Other jobs of this task need more, so do not cut the request that they share.".into());
            }
        }
    }
}

/// The number of attempts with each outcome of one rule.
#[derive(Default)]
pub struct RuleOutcomes {
    pub rule: String,
    pub tag: String,
    pub flagged: u64,
    pub passed: u64,
    pub exempt: u64,
    /// The number of attempts that the rule could not evaluate, because a run was too short or a value was missing.
    pub not_judged: u64,
    not_judged_by_reason: BTreeMap<String, u64>,
}

impl RuleOutcomes {
    /// Returns the most common reason why the rule could not evaluate an attempt, or `None` if that never happened.
    pub fn main_reason(&self) -> Option<&str> {
        self.not_judged_by_reason.iter().max_by_key(|(_, count)| **count).map(|(reason, _)| reason.as_str())
    }
}

#[derive(Default)]
pub struct WasteTotals {
    /// The number of attempts that were added.
    pub examined: u64,
    pub wasted: WastedHours,
    pub rules: Vec<RuleOutcomes>,
    /// The work ids of the jobs that any of the rules flags.
    pub flagged_jobs: BTreeSet<String>,
    tasks: HashMap<String, TaskWaste>,
}

impl WasteTotals {
    pub fn new<'a>(rules: impl Iterator<Item = &'a Rule>) -> WasteTotals {
        let outcomes =
            |rule: &Rule| RuleOutcomes { rule: rule.name.clone(), tag: rule.tag.clone(), ..Default::default() };
        WasteTotals { rules: rules.map(outcomes).collect(), ..WasteTotals::default() }
    }

    /// Adds an attempt. `outcomes` are in the order of the rules given to [`WasteTotals::new`].
    pub fn add<'a>(
        &mut self,
        attempt: &Attempt,
        outcomes: impl Iterator<Item = (&'a Rule, &'a RuleResult)>,
        shortages: Vec<Resource>,
    ) {
        let task = self.tasks.entry(attempt.task_id().into()).or_insert_with(|| TaskWaste {
            task: attempt.description.task.clone(),
            task_id: attempt.task_id().into(),
            user: attempt.description.user.clone(),
            origin: attempt.origin.clone(),
            ..TaskWaste::default()
        });
        for resource in shortages {
            if !task.shortages.contains(&resource) {
                task.shortages.push(resource);
            }
        }
        let mut flags = Vec::new();
        for (counts, (rule, outcome)) in self.rules.iter_mut().zip(outcomes) {
            match outcome {
                RuleResult::Flagged(flag) => {
                    counts.flagged += 1;
                    task.add_flag(attempt, rule, flag);
                    flags.push(flag);
                }
                RuleResult::Passed => counts.passed += 1,
                RuleResult::Exempt(_) => counts.exempt += 1,
                RuleResult::NotEvaluated(reason) => {
                    counts.not_judged += 1;
                    *counts.not_judged_by_reason.entry(reason.clone()).or_default() += 1;
                }
            }
        }
        if !flags.is_empty() {
            self.flagged_jobs.insert(attempt.work_id().into());
        }
        let wasted = WastedHours::largest(flags.into_iter());
        task.attempts += 1;
        task.wasted += wasted;
        self.examined += 1;
        self.wasted += wasted;
    }

    /// Removes all tasks, and returns those that have findings, the most wasteful first. A task ranks by its share of
    /// all wasted core-hours or GPU-hours, whichever is larger.
    pub fn take_ranked_tasks(&mut self) -> Vec<TaskWaste> {
        let total = self.wasted;
        let mut tasks =
            Vec::from_iter(self.tasks.drain().map(|(_, task)| task).filter(|task| !task.findings.is_empty()));
        for task in &mut tasks {
            task.withdraw_advice_to_shrink();
            task.findings
                .sort_by_key(|finding| Reverse((finding.is_fault, finding.wasted.share_of(total), finding.attempts)));
        }
        let size =
            |task: &TaskWaste| (task.wasted.share_of(total), task.findings[0].is_fault, task.findings[0].attempts);
        tasks.sort_by(|a, b| size(b).cmp(&size(a)).then_with(|| a.task_id.cmp(&b.task_id)));
        tasks
    }
}
