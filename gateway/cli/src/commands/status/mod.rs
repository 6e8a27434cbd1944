//! `gridscope status`

mod detail;

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;
use serde_json::{Value, json};

use super::STATE_COUNTS;
use crate::arguments::{Source, Times, any_of};
use crate::client::{Client, Need};
use crate::output::{Column, Format, Output, Rows, cell};
use crate::{output, own_jobs};

const BAR_WIDTH: u64 = 12;
/// Without a gateway each refresh queries the schedd.
const MIN_SCHEDD_PAUSE_SECONDS: u64 = 30;

#[derive(Args)]
pub struct Arguments {
    /// A task's name, or a unique start of it, or a cluster id. Without one, my recent tasks.
    task: Option<String>,
    /// Keep showing it, every so many seconds; at least 30 without a gateway.
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "5")]
    watch: Option<u64>,
    /// List at most this many tasks.
    #[arg(long, value_name = "N", default_value_t = 30)]
    limit: u64,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    times: Times,
    /// This account's tasks. By default mine, or if I have none, all that I may see.
    #[arg(long)]
    user: Vec<String>,
    /// All the tasks that I may see.
    #[arg(long, conflicts_with = "user")]
    all_users: bool,
    /// Only the tasks that this origin reported.
    #[arg(long)]
    origin: Vec<String>,
    #[command(flatten)]
    source: Source,
}

fn task_fields() -> String {
    format!(
        "task: name user state size unsubmitted neverRun unrecorded submitted updated stale note origin schedulers taskId: id
         lastRetry {{ {STATE_COUNTS} }} allRetries {{ {STATE_COUNTS} }}"
    )
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    arguments.times.check()?;
    let Some(seconds) = arguments.watch else { return show(arguments, "").map(drop) };
    let is_screen = std::io::stdout().is_terminal() && arguments.output.format == Format::Table;
    let clear = if is_screen { "\x1b[H\x1b[2J" } else { "" };
    let mut asks_schedd = show(arguments, clear)?;
    loop {
        std::thread::sleep(Duration::from_secs(seconds.max(if asks_schedd { MIN_SCHEDD_PAUSE_SECONDS } else { 1 })));
        match show(arguments, clear) {
            Ok(asked_schedd) => asks_schedd = asked_schedd,
            Err(error) if error.is::<std::io::Error>() => return Err(error),
            Err(error) => output::note(format!("gridscope: {error:#}; trying again")),
        }
    }
}

/// Prints `before` once the answer is there. Returns whether that came straight from the schedd.
fn show(arguments: &Arguments, before: &str) -> anyhow::Result<bool> {
    let mut client = Client::for_reading(&arguments.source, Need::CurrentJobs)?;
    let mut filter = json!({ "user": any_of(&arguments.user), "origin": any_of(&arguments.origin) });
    let is_stale = match &arguments.task {
        Some(name) => {
            let task = super::why::find_task(&mut client, name, &filter, &detail::fields())?;
            output::print(before)?;
            detail::print(&task, arguments.output.format)?;
            task["stale"] == true
        }
        None => {
            (filter["since"], filter["until"]) = (json!(arguments.times.since), json!(arguments.times.until));
            list(&mut client, arguments, filter, before)?
        }
    };
    if arguments.task.is_none() {
        client.note_expiry(arguments.times.since);
    }
    client.note_freshness(is_stale);
    Ok(client.is_own())
}

/// The caller's account, if it has any task.
pub fn own_account(client: &mut Client) -> anyhow::Result<Option<String>> {
    const HAS_TASKS: &str = "query($user: String!) { tasks(filter: {user: [$user]}, first: 0) { totalCount } }";
    let me = client.query("{ me { subject user roles } }", json!({}))?["me"].take();
    // A certificate's own jobs may be under any account.
    if cell::text(&me["subject"]).starts_with('/') && me["roles"] == json!(["user"]) {
        return Ok(None);
    }
    let named = me["user"].as_str().map(str::to_owned);
    let Some(account) = named.or_else(own_jobs::account) else { return Ok(None) };
    Ok((client.query(HAS_TASKS, json!({ "user": account }))?["tasks"]["totalCount"] != 0).then_some(account))
}

/// Returns whether any task shown is stale.
fn list(client: &mut Client, arguments: &Arguments, mut filter: Value, before: &str) -> anyhow::Result<bool> {
    if arguments.user.is_empty() && !arguments.all_users && !client.is_own() {
        filter["user"] = json!(own_account(client)?);
    }
    let query = format!(
        "query($filter: JobFilter!, $first: Int!, $after: String) {{ page: tasks(filter: $filter, first: $first, after: $after) {{
            totalCount pageInfo {{ hasNextPage endCursor }} nodes {{ {} }} }} }}",
        task_fields()
    );
    let mut tasks = Vec::new();
    let total = client.pages(&query, json!({ "filter": filter }), Some(arguments.limit), |page| {
        tasks.extend(page);
        Ok(())
    })?;

    let mut columns = vec![Column::text("TASK", "/task", cell::text)];
    let varies = |key: &str| tasks.iter().any(|task| task[key] != tasks[0][key]);
    columns.extend(
        (varies("user") || (filter["user"].is_null() && !client.is_own()))
            .then(|| Column::text("USER", "/user", cell::text)),
    );
    columns.extend(varies("origin").then(|| Column::text("ORIGIN", "/origin", cell::text)));
    columns.extend([
        Column::text("STATE", "", cell::state),
        Column::text("PROGRESS", "", |task| bar(task, BAR_WIDTH)),
        Column::number("JOBS", "/size", cell::count),
        Column::text("BY STATE", "", by_state),
        Column::text("UPDATED", "/updated", cell::time),
    ]);
    let is_stale = tasks.iter().any(|task| task["stale"] == true);
    output::print(before)?;
    let mut rows = Rows::new(
        arguments.output.format,
        &columns,
        "no tasks: nothing has been submitted, or nothing that you may see",
    );
    rows.add(tasks)?;
    rows.finish(total)?;
    Ok(is_stale)
}

/// Each state in words, with its count of last retries and of all. Work that has no job yet has no retries.
fn states(task: &Value) -> impl Iterator<Item = (&'static str, &Value, &Value)> {
    let label = |key| match key {
        "probesCutOff" => "probes cut off",
        "neverRun" => "never run",
        "unrecorded" => "not on record",
        other => other,
    };
    let of_attempts =
        STATE_COUNTS.split(' ').skip(1).map(move |key| (label(key), &task["lastRetry"][key], &task["allRetries"][key]));
    let of_plan = move |key| (label(key), &task[key], &Value::Null);
    [of_plan("unsubmitted")].into_iter().chain(of_attempts).chain(["neverRun", "unrecorded"].map(of_plan))
}

fn by_state(task: &Value) -> String {
    let present = states(task).filter(|(_, last, _)| **last != 0);
    present.map(|(state, last, _)| format!("{} {state}", cell::count(last))).collect::<Vec<_>>().join(", ")
}

/// `#` succeeded, `x` failed or cancelled, `>` running, `!` held, `.` waiting. No state that has a job is left out.
fn bar(task: &Value, width: u64) -> String {
    let parts: [(&str, &[&str]); 6] = [
        ("#", &["/lastRetry/succeeded", "/lastRetry/probesCutOff"]),
        ("x", &["/lastRetry/failed", "/lastRetry/cancelled", "/neverRun"]),
        (">", &["/lastRetry/running", "/lastRetry/transferring"]),
        ("!", &["/lastRetry/held"]),
        (".", &["/lastRetry/pending", "/lastRetry/retrying", "/lastRetry/evicted", "/unsubmitted"]),
        ("?", &["/unrecorded", "/lastRetry/unknown"]),
    ];
    let counts =
        parts.map(|(_, pointers)| pointers.iter().filter_map(|pointer| task.pointer(pointer)?.as_u64()).sum::<u64>());
    let total = counts.iter().sum::<u64>().max(1);
    let mut widths = counts.map(|count| (count * width / total).max(count.min(1)));
    let sum: u64 = widths.iter().sum();
    if let Some(widest) = widths.iter_mut().max().filter(|widest| **widest > 0) {
        *widest = *widest + width - sum;
    }
    parts.iter().zip(widths).map(|((mark, _), width)| mark.repeat(width as usize)).collect()
}
