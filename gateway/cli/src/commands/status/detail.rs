//! `gridscope status TASK`: one task in detail.

use gridscope_runtime::format::counted;
use serde_json::Value;

use super::progress::StateTotal;
use super::{parts, progress};
use crate::client::Client;
use crate::commands::grouping::with_key_inline;
use crate::commands::state_counts::state_columns;
use crate::commands::why::causes::Subject;
use crate::commands::why::{WITHDRAWN, causes};
use crate::job_errors::JobErrors;
use crate::output;
use crate::output::{Column, Format, cell, table, wrapped};
use crate::queries::task_detail::{
    Distribution, ExitKey, Range, Resources, SiteGroup, TaskDetailTask as Task, TaskKind,
};
use crate::queries::{
    Field, JobFilter, Response, State, StateCounts, TaskDetail, TaskSummary, Why, field, task_detail, unsigned,
};

const BAR_WIDTH: u64 = 40;
const MAX_SHOWN_ERRORS: usize = 5;

pub fn query(client: &mut Client, task_id: String, errors: &JobErrors) -> anyhow::Result<Response<Task>> {
    let max_examples = causes::MAX_NAMED_JOBS as i64;
    let variables =
        task_detail::Variables { filter: JobFilter::default(), errors: errors.groups(), name: task_id, max_examples };
    let mut json = client.query::<TaskDetail>(variables)?.json["task"].take();
    anyhow::ensure!(!json.is_null(), WITHDRAWN);
    causes::complete(&mut json["why"], errors, false);
    Ok(Response::from_json(json)?)
}

pub fn print(task: Field<Task>, format: Format) -> anyhow::Result<()> {
    match format {
        Format::Json => output::print_json(&to_json(task))?,
        Format::Csv => output::print_csv(&[to_json(task)], "")?,
        Format::Table => output::print(&render(task.data))?,
    }
    Ok(())
}

/// Returns the response with less nesting: the members of `why` and of each group's `key` move up one level, and the
/// two groupings by exit code become one.
fn to_json(task: Field<Task>) -> Value {
    let mut members = task.members_without(field!(task.why));
    members.shift_remove(&field!(task.by_last_exit_code).key());
    members.extend([
        field!(task.why.advice).entry(),
        field!(task.why.causes).entry(),
        field!(task.why.incidents).entry(),
    ]);

    let by_site = field!(task.by_site);
    members.insert(by_site.key(), by_site.items().map(|group| with_key_inline(group, field!(group.key))).collect());

    let by_exit_code = field!(task.by_exit_code);
    let exit_groups = by_exit_code.items().map(|group| {
        let mut json = with_key_inline(group, field!(group.key));
        json["jobs"] = jobs_that_ended_with(task.data, &group.data.key).into();
        json
    });
    members.insert(by_exit_code.key(), exit_groups.collect());
    members.into()
}

/// Returns the number of jobs whose last attempt failed with this exit code or signal.
fn jobs_that_ended_with(task: &Task, exit: &ExitKey) -> i64 {
    task.by_last_exit_code.iter().find(|group| group.key == *exit).map_or(0, |group| group.count)
}

fn render(task: &Task) -> String {
    let summary = TaskSummary::from(&task.task_summary);
    let why = Why::from(&task.why);
    let mut sections = vec![
        heading(task, &summary),
        verdict_section(&why),
        states_section(&summary),
        parts::submissions_section(task),
        parts::steps_section(task),
        parts::dependencies_section(task),
        sites_section(&task.by_site),
        failures_section(task),
        resources_section(&task.resources),
        why.causes.iter().map(causes::render_request_advice).collect(),
        why_hint(&summary),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn heading(task: &Task, summary: &TaskSummary) -> String {
    let kind = match task.kind {
        TaskKind::Crab => "CRAB task",
        TaskKind::Wmagent => "WMAgent request",
        TaskKind::Dag => "DAG",
        TaskKind::Batch => "Batch",
        TaskKind::Cluster => "Cluster",
        TaskKind::Slurm | TaskKind::Other(_) => "Task",
    };
    let kind = task.workflow.as_ref().map_or(kind.into(), |tool| format!("{} run", cell::text(tool)));
    let part = if task.partial { " (only the jobs with this id)" } else { "" };
    let mut out =
        format!("{kind} {}{part}: {}\n", cell::text(&summary.task), cell::state(&summary.state, summary.stale));
    let schedulers = cell::text(&summary.schedulers);
    out += &format!(
        "{}{}{schedulers}; submitted {}, last change {}\n",
        cell::text(&summary.user),
        if schedulers.is_empty() { "" } else { " on " },
        cell::time(summary.submitted),
        cell::time(summary.updated)
    );
    if let Some(software) = &task.software {
        out += &format!("software {}\n", cell::text(software));
    }
    if let Some(dataset) = &task.dataset {
        out += &format!("dataset {}\n", cell::text(dataset));
    }
    if let Some(note) = &summary.note {
        out += &wrapped("", note);
    }
    out + &format!(
        "{}  {}, {}\n",
        progress::bar(summary, BAR_WIDTH),
        counted(unsigned(summary.size), "job"),
        counted(unsigned(summary.all_retries.total), "attempt")
    )
}

/// Renders the first causes that have a verdict, each by its error. If no error is known, renders who is at fault, and the
/// first such cause with its evidence.
fn verdict_section(why: &Why) -> String {
    let mut out = causes::render_verdicts(why);
    let mut with_verdicts = why.causes.iter().filter(|cause| cause.evidence.is_some());
    if why.causes.iter().any(|cause| cause.error.is_some()) {
        let shown = with_verdicts.by_ref().take(MAX_SHOWN_ERRORS);
        out.extend(shown.map(|cause| causes::render_headline(cause, Subject::Task)));
        if let more @ 1.. = with_verdicts.count() {
            out += &format!("and {}\n", counted(more as u64, "more cause"));
        }
    } else if let Some(first) = with_verdicts.next() {
        out += &causes::render_headline(first, Subject::Task);
        out += &wrapped("  ", &cell::text(&first.evidence));
    }
    out
}

fn states_section(task: &TaskSummary) -> String {
    let mut rows = progress::state_totals(task);
    rows.retain(|total| total.jobs > 0 || total.attempts.is_some_and(|attempts| attempts > 0));
    if rows.is_empty() {
        return String::new();
    }
    let columns = [
        Column::text("STATE", |total: &StateTotal| total.label.into()),
        Column::number("LAST RETRY", |total: &StateTotal| cell::count(total.jobs)),
        Column::number("ALL RETRIES", |total: &StateTotal| cell::count(total.attempts)),
    ];
    table(&columns, &rows)
}

fn sites_section(groups: &[SiteGroup]) -> String {
    if groups.iter().all(|group| group.key.site.is_none()) {
        return String::new();
    }
    let mut columns = vec![Column::text("SITE (ALL RETRIES)", |group: &SiteGroup| cell::site(&group.key.site))];
    columns.extend(state_columns(|group: &SiteGroup| StateCounts::from(&group.attempts)));
    columns.extend([
        Column::number("MEDIAN WALL", |group: &SiteGroup| cell::rounded_duration(group.wall_seconds.median)),
        Column::number("MAX MEMORY", |group: &SiteGroup| cell::bytes(group.memory_bytes.max)),
        Column::number("CPU EFF", |group: &SiteGroup| cell::percent(group.cpu_efficiency)),
    ]);
    table(&columns, groups)
}

/// A row of the table of exit codes.
struct FailureRow {
    exit: String,
    jobs: i64,
    attempts: i64,
    meaning: String,
}

fn failures_section(task: &Task) -> String {
    if task.by_exit_code.is_empty() {
        return String::new();
    }
    let mut rows = Vec::new();
    for group in &task.by_exit_code {
        let meaning = match (&group.meaning, group.key.exit_code) {
            (Some(meaning), _) => cell::text(meaning),
            (None, Some(_)) => "the workflow rejected the result".into(),
            (None, None) => "it ended without an exit code; `gridscope why` has the cause".into(),
        };
        rows.push(FailureRow {
            exit: cell::exit(group.key.exit_code, group.key.signal),
            jobs: jobs_that_ended_with(task, &group.key),
            attempts: group.attempts,
            meaning,
        });
    }
    let columns = [
        Column::text("EXIT CODE", |row: &FailureRow| row.exit.clone()),
        Column::number("LAST RETRY", |row: &FailureRow| cell::count(row.jobs)),
        Column::number("ALL RETRIES", |row: &FailureRow| cell::count(row.attempts)),
        Column::text("MEANING", |row: &FailureRow| row.meaning.clone()),
    ];
    table(&columns, &rows)
}

/// A row of the table of resources.
struct ResourceRow {
    label: &'static str,
    requested: Option<Range>,
    used: Distribution,
    format_amount: fn(Option<f64>) -> String,
}

fn resources_section(resources: &Resources) -> String {
    let rows = [
        ResourceRow {
            label: "memory",
            requested: Some(resources.requested_memory_bytes.clone()),
            used: resources.memory_bytes.clone(),
            format_amount: cell::bytes,
        },
        ResourceRow {
            label: "wall time",
            requested: Some(resources.requested_wall_seconds.clone()),
            used: resources.wall_seconds.clone(),
            format_amount: cell::rounded_duration,
        },
        ResourceRow {
            label: "wait to start",
            requested: None,
            used: resources.wait_seconds.clone(),
            format_amount: cell::rounded_duration,
        },
    ];
    let requested =
        |row: &ResourceRow| cell::or_unknown(row.requested.as_ref(), |range| format_range(range, row.format_amount));
    let columns = [
        Column::text("PER ATTEMPT", |row: &ResourceRow| row.label.into()),
        Column::number("REQUESTED", requested),
        Column::number("MEDIAN", |row: &ResourceRow| (row.format_amount)(row.used.median)),
        Column::number("95 %", |row: &ResourceRow| (row.format_amount)(row.used.p95)),
        Column::number("MAX", |row: &ResourceRow| (row.format_amount)(row.used.max)),
    ];
    format!("{}CPU efficiency: {}\n", table(&columns, &rows), describe_cpu_efficiency(resources))
}

fn describe_cpu_efficiency(resources: &Resources) -> String {
    let Some(efficiency) = resources.cpu_efficiency else { return "unknown until an attempt has ended".into() };
    let requested = format_range(&resources.cpus, |cores| cores.unwrap_or(0.0).to_string());
    let noun = if resources.cpus.max == Some(1.0) { "core" } else { "cores" };
    format!("{} of the {requested} {noun} requested", cell::percent(efficiency))
}

/// Returns `MIN to MAX`, or one value if both ends look the same.
fn format_range(range: &Range, format_amount: fn(Option<f64>) -> String) -> String {
    let min = format_amount(range.min);
    let max = format_amount(range.max);
    if min == max { max } else { format!("{min} to {max}") }
}

/// Points to `gridscope why` if that command has anything to explain.
fn why_hint(task: &TaskSummary) -> String {
    let StateCounts { pending, held, failed, retrying, evicted, cancelled, .. } = task.all_retries;
    let has_trouble = [pending, held, failed, retrying, evicted, cancelled].iter().any(|count| *count != 0);
    if has_trouble || matches!(task.state, State::Failed | State::Held) {
        "`gridscope why` with the same task explains failures, holds and waits.\n".into()
    } else {
        String::new()
    }
}
