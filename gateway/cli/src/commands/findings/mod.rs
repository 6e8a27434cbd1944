//! `gridscope findings`

mod rules;

use clap::Args;
use gridscope_runtime::format::{count, counted, quantity};
use serde_json::Value;

pub use self::rules::{RulesCommand, rules};
use super::lookup;
use crate::client::{Client, Need};
use crate::options::{Filters, JobSource};
use crate::output;
use crate::output::{Column, Format, Output, cell, table, wrapped};
use crate::queries::list_findings::{Findings, RuleFile, RuleTally, TaskFinding, TaskFindings};
use crate::queries::{Field, ListFindings, any_of, field, list_findings, unsigned};

/// Fewer wasted hours than this are not mentioned.
const MIN_WASTED_HOURS: f64 = 0.005;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    output: Output,
    /// Show only the findings of the rule with this name or tag.
    #[arg(long)]
    rule: Vec<String>,
    /// The maximum number of tasks to list, up to 500.
    #[arg(long, default_value_t = 15, value_name = "N", value_parser = clap::value_parser!(u32).range(..=500))]
    limit: u32,
    /// The maximum number of attempts to evaluate, up to 200,000. Running attempts come first, then the largest.
    #[arg(long, default_value_t = 20_000, value_name = "N")]
    most: u32,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    source: JobSource,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    print_findings(arguments, None)
}

/// Prints the findings of the gateway's rules, or what they would be with the rules in `trial`.
fn print_findings(arguments: &Arguments, trial: Option<RuleFile>) -> anyhow::Result<()> {
    let mut client = Client::for_jobs(&arguments.source, Need::StoredData)?;
    let filter = lookup::job_filter(&mut client, &arguments.filters)?;
    let response = client.query::<ListFindings>(list_findings::Variables {
        filter,
        rule: any_of(&arguments.rule),
        trial,
        max_attempts: arguments.most.into(),
        max_tasks: arguments.limit.into(),
    })?;
    let findings = field!(response.findings);
    match arguments.output.format {
        Format::Json => output::print_json(findings.json)?,
        Format::Csv => output::print_csv(&csv_rows(findings), "no rule flags anything")?,
        Format::Table => output::print(&render(findings.data))?,
    }
    client.note_expiry(arguments.filters.time_range.since);
    client.note_freshness(false);
    Ok(())
}

/// Returns a row for each finding, with the finding's task in front.
fn csv_rows(findings: Field<Findings>) -> Vec<Value> {
    let mut rows = Vec::new();
    for task in field!(findings.tasks).items() {
        let task_members = [
            field!(task.task).entry(),
            field!(task.task_id).entry(),
            field!(task.user).entry(),
            field!(task.origin).entry(),
        ];
        for finding in field!(task.findings).items() {
            rows.push(task_members.iter().cloned().chain(finding.members()).collect());
        }
    }
    rows
}

/// Returns text such as `12 core-hours and 3 GPU-hours`, or `None` if next to nothing was wasted.
pub fn describe_waste(core_hours: f64, gpu_hours: f64) -> Option<String> {
    let mut parts = Vec::new();
    for (hours, unit) in [(core_hours, "core-hours"), (gpu_hours, "GPU-hours")] {
        if hours >= 100.0 {
            parts.push(format!("{} {unit}", count(hours.round() as u64)));
        } else if hours >= MIN_WASTED_HOURS {
            parts.push(quantity(hours, unit));
        }
    }
    (!parts.is_empty()).then(|| parts.join(" and "))
}

fn render(findings: &Findings) -> String {
    if findings.attempts == 0 {
        return "No attempt that matches has run.\n".into();
    }
    let mut out = wrapped("", &summary(findings));
    for task in &findings.tasks {
        out += &format!("\n{}", render_task(task));
    }
    let omitted_tasks = unsigned(findings.task_count - findings.tasks.len() as i64);
    if omitted_tasks > 0 {
        out += &format!("\n{} left out; --limit shows more.\n", counted(omitted_tasks, "task"));
    }
    let columns = [
        Column::text("RULE", |tally: &RuleTally| cell::text(&tally.rule)),
        Column::number("FLAGGED", |tally: &RuleTally| cell::count(tally.flagged)),
        Column::number("PASSED", |tally: &RuleTally| cell::count(tally.passed)),
        Column::number("EXEMPT", |tally: &RuleTally| cell::count(tally.exempt)),
        Column::number("NOT JUDGED", |tally: &RuleTally| cell::count(tally.not_judged)),
        Column::text("MOSTLY BECAUSE", |tally: &RuleTally| cell::or_blank(&tally.reason)).optional(),
    ];
    format!("{out}\n{}", table(&columns, &findings.rules))
}

fn summary(findings: &Findings) -> String {
    let mut attempts = counted(unsigned(findings.attempts), "attempt");
    if findings.examined < findings.attempts {
        attempts = format!("the largest {} of {attempts}", cell::count(findings.examined));
    }
    let waste = match describe_waste(findings.wasted_core_hours, findings.wasted_gpu_hours) {
        Some(waste) => format!("{waste} wasted"),
        None => "no waste".into(),
    };
    format!("In {attempts}, the rules find {waste}.")
}

/// Renders a task with a line for each fault, and one line for all findings that are only tags.
fn render_task(task: &TaskFindings) -> String {
    let mut out = format!("{} of {}", cell::text(&task.task), cell::text(&task.user));
    if let Some(waste) = describe_waste(task.wasted_core_hours, task.wasted_gpu_hours) {
        out += &format!(": {waste}");
    }
    out.push('\n');

    let (faults, tags): (Vec<_>, Vec<_>) = task.findings.iter().partition(|finding| finding.fault);
    for fault in faults {
        out += &wrapped("  - ", describe_fault(fault).trim_end());
    }
    if !tags.is_empty() {
        let tags: Vec<String> = tags.into_iter().map(tag_with_attempts).collect();
        out += &wrapped("  - ", &tags.join("; "));
    }
    out
}

fn describe_fault(finding: &TaskFinding) -> String {
    let waste = describe_waste(finding.wasted_core_hours, finding.wasted_gpu_hours);
    format!(
        "{}{}. Job {}: {} {}",
        tag_with_attempts(finding),
        waste.map(|waste| format!(", {waste}")).unwrap_or_default(),
        cell::text(&finding.job),
        cell::text(&finding.message),
        cell::or_blank(&finding.advice)
    )
}

fn tag_with_attempts(finding: &TaskFinding) -> String {
    format!("{} in {}", cell::text(&finding.tag), counted(unsigned(finding.attempts), "attempt"))
}
