//! `gridscope job`: how well one job has used what it was given.

use anyhow::Context;
use clap::Args;
use gridscope_runtime::format;
use gridscope_runtime::format::counted;
use serde_json::{Value, json};

use super::why::find_job;
use crate::arguments::{Source, any_of};
use crate::client::{Client, Need};
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell, table, wrapped};

const WIDTH: usize = 24;
/// Without `--all`.
const MAIN_METRICS: [&str; 20] = [
    "job_cpus",
    "job_memory",
    "job_read",
    "job_write",
    "cpu_used",
    "load",
    "memory_used",
    "flops",
    "memory_bandwidth",
    "ipc",
    "infiniband_in",
    "lustre_read",
    "lustre_write",
    "cpu_power",
    "node_power",
    "gpu_used",
    "gpu_sm_active",
    "gpu_memory",
    "gpu_power",
    "gpu_temperature",
];
const FIELDS: &str = "task job schedulerId name user project partition site host state stale lost implausible retry exitCode alternativeExitCode signal meaning
    waitsBecause started ended wallSeconds requestedWallSeconds cpus gpus nodes cpuSeconds cpuEfficiency memoryBytes
    requestedMemoryBytes energyJoules stepCount steps { id name state exitCode signal wallSeconds cpuSeconds memoryBytes }
    findings { rule tag fault outcome message advice wastedCoreHours wastedGpuHours }
    anomalies { nodes verdicts { anomaly share nodes since reason features { name about weight value unit } } }
    allocation { hosts cpus gpus } events { at host kind text }
    footprint { hosts energyJoules energyFrom metrics { metric unit min mean max limit hosts shared } }
    series(choice: {by: job, points: $points}) { metric unit times min mean max }";

#[derive(Args)]
pub struct Arguments {
    /// Its scheduler id, such as 1015_3 or 12.0; or a task's name.
    #[arg(value_name = "ID")]
    subject: String,
    /// After a task: one of its jobs, by CRAB id or DAG node.
    job: Option<String>,
    /// This attempt, from 0, and not the last.
    #[arg(long, value_name = "N")]
    retry: Option<usize>,
    /// Every metric and not only the main ones, and why a rule or the anomaly model could not judge.
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    output: Output,
    /// Look only among this account's jobs.
    #[arg(long)]
    user: Vec<String>,
    /// Look only among what this origin reported.
    #[arg(long)]
    origin: Vec<String>,
    #[command(flatten)]
    source: Source,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_reading(&arguments.source, Need::CurrentJobs)?;
    let filter = json!({ "user": any_of(&arguments.user), "origin": any_of(&arguments.origin) });
    let id = find_job(&mut client, &arguments.subject, arguments.job.as_ref(), &filter)?;
    if id.is_none() {
        client.note_expiry(None);
    }
    let id = id.with_context(|| format!("there is no job {:?}; `gridscope jobs` lists them", arguments.subject))?;
    let query = format!(
        "query($id: String!, $skip: Int!, $last: Boolean!, $points: Int!) {{
            attempts(filter: {{jobId: [$id]}}, sort: [{{by: retry, descending: $last}}], skip: $skip, first: 1) {{ totalCount nodes {{ {FIELDS} }} }} }}"
    );
    let points = if arguments.output.format == Format::Json { 500 } else { WIDTH };
    let variables =
        json!({ "id": id, "skip": arguments.retry.unwrap_or(0), "last": arguments.retry.is_none(), "points": points });
    let page = client.query(&query, variables)?["attempts"].take();
    let count = counted(page["totalCount"].as_u64().unwrap_or(0), "attempt");
    let attempt = page["nodes"].get(0).with_context(|| format!("the job has {count}, and they are counted from 0"))?;
    match arguments.output.format {
        Format::Json => output::print_json(attempt)?,
        Format::Csv => Rows::new(Format::Csv, &[], "nothing was measured")
            .print_all(cell::items(&attempt["footprint"]["metrics"]).to_vec())?,
        Format::Table => output::print(
            &[
                heading(attempt),
                efficiency(attempt),
                judged(attempt, arguments.all),
                measured(attempt, arguments.all),
                happenings(attempt),
            ]
            .concat(),
        )?,
    }
    client.note_freshness(attempt["stale"] == true);
    Ok(())
}

fn heading(attempt: &Value) -> String {
    let known = |key: &str, lead: &str| {
        Some(format!("{lead}{}", cell::text(&attempt[key]))).filter(|_| !attempt[key].is_null())
    };
    let retry = known("retry", "retry ").filter(|_| attempt["retry"] != 0);
    let about = [
        known("schedulerId", "Job "),
        known("name", ""),
        retry,
        known("user", "of "),
        known("project", "for "),
        known("host", "on "),
    ];
    let why = known("meaning", ": ").or(known("waitsBecause", ": ")).unwrap_or_default();
    wrapped("", &Vec::from_iter(about.into_iter().flatten()).join(", "))
        + &wrapped("", &format!("State: {}{why}", cell::state(attempt)))
        + "\n"
}

/// The scheduler's own figures, or where it has none yet, the nodes'.
fn efficiency(attempt: &Value) -> String {
    let metrics = cell::items(&attempt["footprint"]["metrics"]);
    let summary =
        |name: &str| metrics.iter().find(|it| it["metric"] == name && it["shared"] == false).unwrap_or(&Value::Null);
    let number = |key: &str| attempt[key].as_f64();
    let busy = summary("job_cpus")["mean"]
        .as_f64()
        .zip(summary("job_cpus")["hosts"].as_f64())
        .filter(|(_, hosts)| Some(*hosts) == attempt["footprint"]["hosts"].as_f64());
    let cores = number("cpuEfficiency")
        .zip(number("cpus"))
        .map(|(share, cpus)| share * cpus)
        .or(busy.map(|(mean, hosts)| mean * hosts));
    let memory = number("memoryBytes")
        .into_iter()
        .chain(summary("job_memory")["max"].as_f64().filter(|_| attempt["footprint"]["hosts"] == 1))
        .reduce(f64::max);
    let gpus = number("gpus").filter(|count| *count > 0.0);
    let busy_gpus = summary("gpu_used")["mean"].as_f64().zip(gpus).map(|(percent, count)| percent / 100.0 * count);
    let row = |what: &str, used: Option<f64>, given: Option<f64>, show: fn(f64) -> String| {
        let share = used.zip(given).filter(|(_, given)| *given > 0.0).map(|(used, given)| used / given);
        json!({ "what": what, "used": used.map(show), "given": given.map(show), "share": share })
    };
    let mut rows = vec![
        row("time", number("wallSeconds"), number("requestedWallSeconds"), |seconds| format::duration(seconds as i64)),
        row("cores, mean", cores, number("cpus"), |cores| format::quantity(cores, "")),
        match summary("job_memory")["max"].as_f64().filter(|_| memory.is_none()) {
            None => row("memory, peak", memory, number("requestedMemoryBytes"), format::bytes),
            peak => row("memory, peak on a node", peak, summary("job_memory")["limit"].as_f64(), format::bytes),
        },
    ];
    rows.extend(gpus.map(|_| row("GPUs, mean", busy_gpus, gpus, |gpus| format::quantity(gpus, ""))));
    let columns = [
        Column::text("", "/what", cell::text),
        Column::number("USED", "/used", cell::text),
        Column::number("GIVEN", "/given", cell::text),
        Column::number("SHARE", "/share", cell::percent),
    ];
    let energy = number("energyJoules").map(|joules| {
        let is_measured = attempt["footprint"]["energyJoules"] == attempt["energyJoules"];
        let source = if is_measured {
            cell::text(&attempt["footprint"]["energyFrom"])
        } else {
            "the scheduler's accounts".into()
        };
        format!("Energy: {}, from {source}\n", format::quantity(joules / 3600.0, "Wh"))
    });
    table(&columns, &rows) + &energy.unwrap_or_default()
}

/// From zero to the greatest mean, or to 100 %. A gap is a space.
fn sparkline(series: &Value) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let means = cell::items(&series["mean"]).iter().map(Value::as_f64);
    let top = if series["unit"] == "%" { 100.0 } else { means.clone().flatten().fold(f64::MIN_POSITIVE, f64::max) };
    means.map(|mean| mean.map_or(' ', |mean| BARS[((mean / top * 7.0).round() as usize).min(7)])).collect()
}

fn measured(attempt: &Value, wants_all: bool) -> String {
    let footprint = &attempt["footprint"];
    let all = cell::items(&footprint["metrics"]);
    if all.is_empty() {
        let advice = "\nNo readings of its nodes are known. `gridscope-agent run --node` on each node supplies them.\n";
        return if attempt["started"].is_null() { String::new() } else { advice.into() };
    }
    let row = |summary: &Value| {
        let unit = summary["unit"].as_str().unwrap_or_default();
        let [min, mean, max, limit] =
            ["min", "mean", "max", "limit"].map(|key| summary[key].as_f64().map(|value| format::quantity(value, unit)));
        let series = cell::items(&attempt["series"]).iter().find(|series| series["metric"] == summary["metric"]);
        let shared = (summary["shared"] == true).then(|| "whole node".to_owned());
        let partial = (summary["hosts"] != footprint["hosts"])
            .then(|| format!("{} of {} nodes", summary["hosts"], footprint["hosts"]));
        let note = Vec::from_iter(shared.into_iter().chain(partial)).join(", ");
        json!({ "metric": summary["metric"], "min": min, "mean": mean, "max": max, "limit": limit, "line": series.map(sparkline), "note": note })
    };
    let shown: Vec<Value> = all
        .iter()
        .filter(|it| wants_all || all.len() <= 12 || MAIN_METRICS.iter().any(|name| it["metric"] == *name))
        .map(row)
        .collect();
    let columns = [
        Column::text("PER NODE OR GPU", "/metric", cell::text),
        Column::number("MIN", "/min", cell::text),
        Column::number("MEAN", "/mean", cell::text),
        Column::number("MAX", "/max", cell::text),
        Column::number("LIMIT", "/limit", cell::or_blank).optional(),
        Column::text("OVER TIME", "/line", cell::or_blank),
        Column::text("OF", "/note", cell::or_blank).optional(),
    ];
    let hidden = (shown.len() < all.len()).then(|| format!("--all shows {} more.\n", all.len() - shown.len()));
    format!("\n{}{}", table(&columns, &shown), hidden.unwrap_or_default())
}

fn happenings(attempt: &Value) -> String {
    let steps = [
        Column::text("STEP", "/id", cell::text),
        Column::text("NAME", "/name", cell::text),
        Column::text("STATE", "/state", cell::text),
        Column::number("EXIT", "", cell::exit),
        Column::number("WALL", "/wallSeconds", cell::duration),
        Column::number("CPU", "/cpuSeconds", cell::duration),
        Column::number("MEMORY", "/memoryBytes", cell::bytes),
    ];
    let events = [
        Column::text("WHEN", "/at", cell::time),
        Column::text("NODE", "/host", cell::text),
        Column::text("EVENT", "/text", cell::text),
    ];
    let section = |columns: &[Column], key: &str| {
        Some(cell::items(&attempt[key]))
            .filter(|rows| !rows.is_empty())
            .map(|rows| format!("\n{}", table(columns, rows)))
    };
    let left_out =
        attempt["stepCount"].as_u64().unwrap_or(0).saturating_sub(cell::items(&attempt["steps"]).len() as u64);
    let more = (left_out > 0).then(|| format!("{} not kept.\n", counted(left_out, "further step")));
    [section(&steps, "steps"), more, section(&events, "events")].into_iter().flatten().collect()
}

fn judged(attempt: &Value, with_reasons: bool) -> String {
    let with =
        |outcome: &'static str| cell::items(&attempt["findings"]).iter().filter(move |it| it["outcome"] == outcome);
    let mut out = String::new();
    for it in with("flagged") {
        let lost = super::findings::waste(it).map(|waste| format!("That wasted {waste}."));
        let parts = [Some(cell::text(&it["message"])), lost, it["advice"].as_str().map(|_| cell::text(&it["advice"]))];
        let text = Vec::from_iter(parts.into_iter().flatten()).join(" ");
        out += &wrapped(
            if it["fault"] == true { "Finding: " } else { "Tag: " },
            &format!("{}. {text}", cell::text(&it["tag"])),
        );
    }
    for it in cell::items(&attempt["anomalies"]["verdicts"]) {
        let (name, nodes) = (cell::text(&it["anomaly"]), counted(it["nodes"].as_u64().unwrap_or(0), "node"));
        if !it["since"].is_null() {
            out += &wrapped(
                "Anomaly: ",
                &format!(
                    "{name} in {} of the time, on {nodes}, from {}",
                    cell::percent(&it["share"]),
                    cell::time(&it["since"])
                ),
            );
        }
        out.extend(
            it["reason"]
                .as_str()
                .filter(|_| with_reasons)
                .map(|reason| wrapped("Not judged: ", &format!("{name}: {reason}"))),
        );
    }
    let unjudged = Vec::from_iter(with("notJudged").filter(|it| it["fault"] == true));
    if with_reasons {
        out.extend(
            unjudged.iter().map(|it| {
                wrapped("Not judged: ", &format!("{}: {}", cell::text(&it["tag"]), cell::text(&it["message"])))
            }),
        );
    } else if !cell::items(&attempt["findings"]).is_empty() {
        let passed = counted(with("passed").filter(|it| it["fault"] == true).count() as u64, "rule");
        let rest = if unjudged.is_empty() {
            String::new()
        } else {
            format!("; {} could not judge it, and --all says why", unjudged.len())
        };
        out += &format!("It passed {passed}{rest}.\n");
    }
    if out.is_empty() { out } else { format!("\n{out}") }
}
