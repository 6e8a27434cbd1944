//! One task in detail.

use gridscope_runtime::format::counted;
use serde_json::{Value, json};

use crate::commands::{STATE_COUNTS, state_columns, why, with_keys_inline};
use crate::output;
use crate::output::{Column, Format, Rows, cell, table};

const BAR_WIDTH: u64 = 40;

pub fn fields() -> String {
    let used = "cpuEfficiency wallSeconds { median p95 max } memoryBytes { median p95 max }";
    format!(
        "{} kind software dataset {} {}
         resources: summary(retries: all, filter: {{probe: false}}) {{ {used} waitSeconds {{ median p95 max }} cpus {{ min max }}
            requestedMemoryBytes {{ min max }} requestedWallSeconds {{ min max }} }}
         bySite: groups(by: [site], retries: all) {{ key {{ site }} attempts: states {{ {STATE_COUNTS} }} {used} }}
         byExitCode: groups(by: [exitCode, signal], retries: all, filter: {{state: [failed, retrying], probe: false}}) {{
            key {{ exitCode signal }} attempts: count meaning }}
         byLastExitCode: groups(by: [exitCode, signal], filter: {{state: [failed, retrying], probe: false}}) {{
            key {{ exitCode signal }} count }}",
        super::task_fields(), why::fields(why::SHOWN_JOBS), why::ADVICE
    )
}

pub fn print(answer: &Value, format: Format) -> anyhow::Result<()> {
    let mut task = why::with_causes_inline(answer.clone());
    let last = task.as_object_mut().and_then(|task| task.shift_remove("byLastExitCode")).unwrap_or_default();
    for group in task["byExitCode"].as_array_mut().into_iter().flatten() {
        let jobs = cell::items(&last).iter().find(|last| last["key"] == group["key"]).map(|last| last["count"].clone());
        group["jobs"] = jobs.unwrap_or(0.into());
    }
    for groups in ["bySite", "byExitCode"] {
        task[groups] = with_keys_inline(&task[groups]).into();
    }
    match format {
        Format::Json => Ok(output::print_json(&task)?),
        Format::Csv => Rows::new(format, &[], "").print_all(vec![task]),
        Format::Table => {
            let sections = [
                heading(&task),
                verdict(&task),
                states(&task),
                sites(&task),
                failures(&task),
                resources(&task["resources"]),
                why::advice(&task),
                hint(&task),
            ];
            Ok(output::print(
                &sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n"),
            )?)
        }
    }
}

fn heading(task: &Value) -> String {
    let text = |key: &str| cell::text(&task[key]);
    let kind = match task["kind"].as_str() {
        Some("crab") => "CRAB task",
        Some("wmagent") => "WMAgent request",
        Some("dag") => "DAG",
        Some("batch") => "Batch",
        _ => "Cluster",
    };
    let mut out = format!("{kind} {}: {}\n", text("task"), cell::state(task));
    out += &format!(
        "{} on {}; submitted {}, last change {}\n",
        text("user"),
        text("schedulers"),
        cell::time(&task["submitted"]),
        cell::time(&task["updated"])
    );
    for key in ["software", "dataset"].into_iter().filter(|key| !task[key].is_null()) {
        out += &format!("{key} {}\n", text(key));
    }
    out.extend(task["note"].as_str().map(|note| output::wrapped("", note)));
    let count = |pointer: &str| task.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
    out + &format!(
        "{}  {}, {}\n",
        super::bar(task, BAR_WIDTH),
        counted(count("/size"), "job"),
        counted(count("/allRetries/total"), "attempt")
    )
}

/// With the largest cause that has one.
fn verdict(task: &Value) -> String {
    let largest = cell::items(&task["causes"]).iter().find(|cause| !cause["evidence"].is_null());
    let largest = largest.map(|it| why::headline(it) + &output::wrapped("  ", &cell::text(&it["evidence"])));
    why::verdicts(task) + &largest.unwrap_or_default()
}

fn states(task: &Value) -> String {
    let rows: Vec<Value> = super::states(task)
        .filter(|(_, last, all)| last.as_u64().max(all.as_u64()) > Some(0))
        .map(|(key, last, all)| json!({ "state": key, "last": last, "all": all }))
        .collect();
    let columns = [
        Column::text("STATE", "/state", cell::text),
        Column::number("LAST RETRY", "/last", cell::count),
        Column::number("ALL RETRIES", "/all", cell::count),
    ];
    if rows.is_empty() { String::new() } else { table(&columns, &rows) }
}

fn sites(task: &Value) -> String {
    let sites = cell::items(&task["bySite"]);
    if sites.iter().all(|site| site["site"].is_null()) {
        return String::new();
    }
    let mut columns = vec![Column::text("SITE (ALL RETRIES)", "/site", cell::site)];
    columns.extend(state_columns("/attempts"));
    columns.extend([
        Column::number("MEDIAN WALL", "/wallSeconds/median", cell::duration),
        Column::number("MAX MEMORY", "/memoryBytes/max", cell::bytes),
        Column::number("CPU EFF", "/cpuEfficiency", cell::percent),
    ]);
    table(&columns, sites)
}

fn failures(task: &Value) -> String {
    let meaning = |row: &Value| match (&row["meaning"], &row["exitCode"]) {
        (Value::Null, Value::Null) => "no exit code was recorded".into(),
        (Value::Null, _) => "the workflow rejected the result".into(),
        (meaning, _) => cell::text(meaning),
    };
    let columns = [
        Column::text("EXIT CODE", "", cell::exit),
        Column::number("LAST RETRY", "/jobs", cell::count),
        Column::number("ALL RETRIES", "/attempts", cell::count),
        Column::text("MEANING", "", meaning),
    ];
    let failures = cell::items(&task["byExitCode"]);
    if failures.is_empty() { String::new() } else { table(&columns, failures) }
}

fn resources(summary: &Value) -> String {
    let range = |statistics: &Value, render: fn(&Value) -> String| match (
        render(&statistics["min"]),
        render(&statistics["max"]),
    ) {
        (least, most) if least == most => most,
        (least, most) => format!("{least} to {most}"),
    };
    let row = |name: &str, used: &str, requested: &str, render: fn(&Value) -> String| {
        let [median, p95, max] = ["median", "p95", "max"].map(|statistic| render(&summary[used][statistic]));
        json!({ "name": name, "requested": range(&summary[requested], render), "median": median, "p95": p95, "max": max })
    };
    let rows = [
        row("memory", "memoryBytes", "requestedMemoryBytes", cell::bytes),
        row("wall time", "wallSeconds", "requestedWallSeconds", cell::duration),
        row("wait to start", "waitSeconds", "", cell::duration),
    ];
    let columns = [
        Column::text("PER ATTEMPT", "/name", cell::text),
        Column::number("REQUESTED", "/requested", cell::text),
        Column::number("MEDIAN", "/median", cell::text),
        Column::number("95 %", "/p95", cell::text),
        Column::number("MAX", "/max", cell::text),
    ];
    let efficiency = match &summary["cpuEfficiency"] {
        Value::Null => "unknown until an attempt has ended".into(),
        share => {
            let cores = if summary["cpus"]["max"] == 1.0 { "core" } else { "cores" };
            format!(
                "{} of the {} {cores} requested",
                cell::percent(share),
                range(&summary["cpus"], |cores| format!("{}", cores.as_f64().unwrap_or(0.0)))
            )
        }
    };
    format!("{}CPU efficiency: {efficiency}\n", table(&columns, &rows))
}

fn hint(task: &Value) -> String {
    let troubled = ["pending", "held", "failed", "retrying", "evicted", "cancelled"]
        .iter()
        .any(|state| task["allRetries"][state] != 0);
    if troubled || task["state"] == "failed" || task["state"] == "held" {
        "`gridscope why` with the same task explains failures, holds and waits.\n".into()
    } else {
        String::new()
    }
}
