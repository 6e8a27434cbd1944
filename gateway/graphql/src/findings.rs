//! The rules, and their findings.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_insight::rules;
use gridscope_insight::rules::RuleResult;
use gridscope_insight::waste::{RuleOutcomes, RuleWaste, TaskWaste};
use gridscope_service::diagnosis::findings::RuleList;
use gridscope_service::diagnosis::waste::{TrialFile, WasteReport};

use crate::scalars::convert;

/// The outcome of one rule for one attempt.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
enum RuleOutcome {
    /// The rule's condition holds for the attempt.
    Flagged,
    /// The rule's condition does not hold for the attempt.
    Passed,
    /// The rule does not apply to this kind of job.
    Exempt,
    /// The rule could not be evaluated, because a value is missing or the run was too short.
    NotJudged,
}

/// The result of applying one rule to one attempt.
#[derive(SimpleObject)]
pub struct Finding {
    /// The rule's name.
    rule: String,
    /// The label that the rule gives to a job that it flags.
    tag: String,
    /// Whether the rule flags a fault. False for a rule that only describes a job, such as `memory-bound`.
    fault: bool,
    /// Whether the attempt was flagged, passed, was exempt or could not be evaluated.
    outcome: RuleOutcome,
    /// For a flagged attempt, what the rule observed. For an attempt that is exempt or could not be evaluated, the
    /// reason. Null if the attempt passed.
    message: Option<String>,
    /// What the job's owner should change. Null if the attempt is not flagged, or the rule has no advice.
    advice: Option<String>,
    /// The core-hours that the attempt wasted, according to this rule. Findings overlap, so do not add up their hours.
    /// Null if the attempt is not flagged, or the rule gives no estimate.
    wasted_core_hours: Option<f64>,
    /// The GPU-hours that the attempt wasted, according to this rule. Findings overlap, so do not add up their hours.
    /// Null if the attempt is not flagged, or the rule gives no estimate.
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

/// A number in a rule that can be overridden for a site or a partition.
#[derive(SimpleObject)]
struct RuleParameter {
    /// The parameter's name.
    name: String,
    /// The parameter's value wherever no override applies.
    value: f64,
}

/// A rule that the gateway applies to attempts.
#[derive(SimpleObject)]
struct Rule {
    /// The rule's name.
    name: String,
    /// The label that the rule gives to a job that it flags.
    tag: String,
    /// Whether the rule flags a fault. False for a rule that only describes a job, such as `memory-bound`.
    fault: bool,
    /// The file and the line where the rule is defined.
    source: String,
    /// The rule's parameters, sorted by name.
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

/// The rules that are in force at the gateway.
#[derive(SimpleObject)]
pub struct Rulebook {
    /// The rules, with the built-in rules first.
    rules: Vec<Rule>,
    /// Messages that say why rule files were refused. Empty unless the caller is an admin or support.
    problems: Vec<String>,
}

impl From<RuleList<'_>> for Rulebook {
    fn from(list: RuleList) -> Self {
        Rulebook { rules: convert(list.rules), problems: list.problems.to_vec() }
    }
}

/// The attempts of one task that one rule flags.
#[derive(SimpleObject)]
pub struct TaskFinding {
    /// The rule's name.
    rule: String,
    /// The label that the rule gives to a job that it flags.
    tag: String,
    /// Whether the rule flags a fault. False for a rule that only describes a job, such as `memory-bound`.
    fault: bool,
    /// The number of the task's attempts that the rule flags.
    attempts: u64,
    /// The core-hours that the flagged attempts wasted, according to this rule alone.
    wasted_core_hours: f64,
    /// The GPU-hours that the flagged attempts wasted, according to this rule alone.
    wasted_gpu_hours: f64,
    /// The name of the job with the flagged attempt that wasted most.
    job: String,
    /// The id of the job with the flagged attempt that wasted most.
    job_id: String,
    /// The retry number of the flagged attempt that wasted most.
    retry: u32,
    /// What the rule observed in the flagged attempt that wasted most.
    message: String,
    /// What the task's owner should change. Null if the rule has no advice.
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

/// A task in which the rules flag at least one attempt.
#[derive(SimpleObject)]
pub struct TaskFindings {
    /// The task's name.
    task: String,
    /// The task's id.
    task_id: String,
    /// The account that owns the task.
    user: String,
    /// The origin that reported the task.
    origin: String,
    /// The number of the task's attempts that were examined.
    attempts: u64,
    /// The core-hours that the task's examined attempts wasted. Findings overlap, so only each attempt's largest
    /// finding counts.
    wasted_core_hours: f64,
    /// The GPU-hours that the task's examined attempts wasted. Findings overlap, so only each attempt's largest finding
    /// counts.
    wasted_gpu_hours: f64,
    /// One entry for each rule that flags any of the task's attempts. Faults come first, sorted by waste with the
    /// largest first.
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

/// The number of examined attempts with each outcome of one rule.
#[derive(SimpleObject)]
struct RuleTally {
    /// The rule's name.
    rule: String,
    /// The label that the rule gives to a job that it flags.
    tag: String,
    /// The number of attempts that the rule flags.
    flagged: u64,
    /// The number of attempts that the rule evaluated and did not flag.
    passed: u64,
    /// The number of attempts to which the rule does not apply.
    exempt: u64,
    /// The number of attempts for which the rule could not be evaluated.
    not_judged: u64,
    /// The most common reason why the rule could not be evaluated. Null if `notJudged` is 0.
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

/// The results of applying the rules to a selection of attempts.
#[derive(SimpleObject)]
pub struct Findings {
    /// The number of attempts that match the filter and have run.
    attempts: u64,
    /// The number of attempts to which the rules were applied: first running attempts, and then the largest by core
    /// time. The hours, tasks and rule counts cover only the examined attempts.
    examined: u64,
    /// The core-hours that the examined attempts claimed.
    core_hours: f64,
    /// The core-hours that the examined attempts wasted. Findings overlap, so only each attempt's largest finding
    /// counts.
    wasted_core_hours: f64,
    /// The GPU-hours that the examined attempts wasted. Findings overlap, so only each attempt's largest finding
    /// counts.
    wasted_gpu_hours: f64,
    /// The number of tasks that have findings, including any that `tasks` leaves out.
    task_count: u64,
    /// The tasks that have findings, with the most wasteful first. A task ranks by its share of the wasted core-hours
    /// or of the wasted GPU-hours, whichever is larger.
    tasks: Vec<TaskFindings>,
    /// The counts of each rule's outcomes, in the order of `rulebook`.
    rules: Vec<RuleTally>,
    /// The jobs with an examined attempt that any of the reported rules flags, as values for the filter `workId`.
    flagged_work_ids: Vec<String>,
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
            flagged_work_ids: report.totals.flagged_jobs.into_iter().collect(),
        }
    }
}

/// A rule file to try without installing it.
#[derive(InputObject)]
pub struct RuleFile {
    /// The file's name, which is used only in messages.
    name: String,
    /// The file's content, in TOML.
    text: String,
}

impl From<RuleFile> for TrialFile {
    fn from(RuleFile { name, text }: RuleFile) -> Self {
        TrialFile { name, text }
    }
}
