//! The rules, and what they find.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_insight::rules;
use gridscope_insight::rules::RuleResult;
use gridscope_insight::waste::{RuleOutcomes, RuleWaste, TaskWaste};
use gridscope_service::diagnosis::findings::RuleList;
use gridscope_service::diagnosis::waste::{TrialFile, WasteReport};

use crate::scalars::convert;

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

impl From<(&rules::Rule, RuleResult)> for Finding {
    fn from((rule, outcome): (&rules::Rule, RuleResult)) -> Self {
        let finding = |outcome, message| Finding {
            rule: rule.name.clone(),
            tag: rule.tag.clone(),
            fault: rule.is_fault,
            outcome,
            message,
            advice: None,
            wasted_core_hours: None,
            wasted_gpu_hours: None,
        };
        match outcome {
            RuleResult::Flagged(flag) => Finding {
                advice: flag.advice,
                wasted_core_hours: flag.core_hours,
                wasted_gpu_hours: flag.gpu_hours,
                ..finding(RuleOutcome::Flagged, Some(flag.message))
            },
            RuleResult::Passed => finding(RuleOutcome::Passed, None),
            RuleResult::Exempt(reason) => finding(RuleOutcome::Exempt, Some(reason)),
            RuleResult::NotEvaluated(reason) => finding(RuleOutcome::NotJudged, Some(reason)),
        }
    }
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

impl From<&rules::Rule> for Rule {
    fn from(rule: &rules::Rule) -> Self {
        let parameters =
            rule.parameters.iter().map(|(name, value)| RuleParameter { name: name.clone(), value: *value });
        Rule {
            name: rule.name.clone(),
            tag: rule.tag.clone(),
            fault: rule.is_fault,
            source: rule.source.clone(),
            parameters: parameters.collect(),
        }
    }
}

/// The gateway's rules.
#[derive(SimpleObject)]
pub struct Rulebook {
    /// The built-in ones first.
    rules: Vec<Rule>,
    /// Why files were refused. For admins.
    problems: Vec<String>,
}

impl From<RuleList<'_>> for Rulebook {
    fn from(list: RuleList) -> Self {
        Rulebook { rules: convert(list.rules), problems: list.problems.to_vec() }
    }
}

/// One rule on one task.
#[derive(SimpleObject)]
pub struct TaskFinding {
    /// The rule's name.
    rule: String,
    /// What it calls a job that it flags.
    tag: String,
    /// False for a rule that only describes.
    fault: bool,
    /// How many attempts it flags.
    attempts: u64,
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
    message: String,
    /// What to change.
    advice: Option<String>,
}

impl From<RuleWaste> for TaskFinding {
    fn from(finding: RuleWaste) -> Self {
        TaskFinding {
            rule: finding.rule,
            tag: finding.tag,
            fault: finding.is_fault,
            attempts: finding.attempts,
            wasted_core_hours: finding.wasted.cores,
            wasted_gpu_hours: finding.wasted.gpus,
            job: finding.worst.job,
            job_id: finding.worst.job_id,
            retry: finding.worst.retry,
            message: finding.worst.message,
            advice: finding.worst.advice,
        }
    }
}

/// A task that has findings.
#[derive(SimpleObject)]
pub struct TaskFindings {
    /// Its name.
    task: String,
    /// Its id.
    task_id: String,
    /// Its account.
    user: String,
    /// Who reported it.
    origin: String,
    /// How many of its attempts were looked at.
    attempts: u64,
    /// Of each attempt, its largest finding's.
    wasted_core_hours: f64,
    /// Likewise.
    wasted_gpu_hours: f64,
    /// Faults first, and of those the most wasteful.
    findings: Vec<TaskFinding>,
}

impl From<TaskWaste> for TaskFindings {
    fn from(task: TaskWaste) -> Self {
        TaskFindings {
            task: task.task,
            task_id: task.task_id,
            user: task.user,
            origin: task.origin,
            attempts: task.attempts,
            wasted_core_hours: task.wasted.cores,
            wasted_gpu_hours: task.wasted.gpus,
            findings: convert(task.findings),
        }
    }
}

/// What one rule says of all the attempts.
#[derive(SimpleObject)]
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
}

impl From<RuleOutcomes> for RuleTally {
    fn from(counts: RuleOutcomes) -> Self {
        RuleTally {
            reason: counts.main_reason().map(String::from),
            rule: counts.rule,
            tag: counts.tag,
            flagged: counts.flagged,
            passed: counts.passed,
            exempt: counts.exempt,
            not_judged: counts.not_judged,
        }
    }
}

/// The rules on a selection of attempts.
#[derive(SimpleObject)]
pub struct Findings {
    /// The attempts that match, and have run.
    attempts: u64,
    /// Those that were looked at: the running ones, and then the largest by core time. All figures are of these.
    examined: u64,
    /// Their core-hours.
    core_hours: f64,
    /// Of each attempt, its largest finding's.
    wasted_core_hours: f64,
    /// Likewise.
    wasted_gpu_hours: f64,
    /// How many tasks have findings.
    task_count: u64,
    /// By their share of the wasted core-hours or of the wasted GPU-hours, whichever is larger.
    tasks: Vec<TaskFindings>,
    /// In the rules' own order.
    rules: Vec<RuleTally>,
}

impl From<WasteReport> for Findings {
    fn from(report: WasteReport) -> Self {
        Findings {
            attempts: report.attempts,
            examined: report.totals.examined,
            core_hours: report.core_hours,
            wasted_core_hours: report.totals.wasted.cores,
            wasted_gpu_hours: report.totals.wasted.gpus,
            task_count: report.task_count,
            tasks: convert(report.tasks),
            rules: convert(report.totals.rules),
        }
    }
}

/// A file of rules to try.
#[derive(InputObject)]
pub struct RuleFile {
    /// For messages.
    name: String,
    /// Its content.
    text: String,
}

impl From<RuleFile> for TrialFile {
    fn from(RuleFile { name, text }: RuleFile) -> Self {
        TrialFile { name, text }
    }
}
