//! `gridscope jobs`

use clap::Args;
use clap::builder::PossibleValuesParser;
use serde_json::json;

use crate::arguments::{Filters, Source, any_of};
use crate::client::{Client, Need};
use crate::output::{Column, Format, Output, Rows, cell};

const TABLE_ROWS: u64 = 200;
const STATES: [&str; 10] = [
    "pending",
    "running",
    "held",
    "transferring",
    "succeeded",
    "failed",
    "cancelled",
    "evicted",
    "retrying",
    "unknown",
];
const SORT_KEYS: [&str; 21] = [
    "task",
    "job",
    "state",
    "user",
    "site",
    "exitCode",
    "submitted",
    "started",
    "ended",
    "wallSeconds",
    "cpuEfficiency",
    "memoryBytes",
    "busyCpus",
    "load",
    "measuredMemoryBytes",
    "gpuUsed",
    "gpuSmActive",
    "gpuMemoryBytes",
    "flops",
    "memoryBandwidth",
    "energyJoules",
];
const FIELDS: &str = "task job schedulerId name user site state retry cpus gpus wallSeconds cpuSeconds exitCode signal \
    host submitted started ended cpuEfficiency memoryBytes requestedMemoryBytes requestedWallSeconds meaning reason \
    last probe estimated implausible lost stale origin scheduler group project vo taskId jobId partition nodes pilot energyJoules \
    alternativeExitCode";

#[derive(Args)]
pub struct Arguments {
    /// Every attempt, not only each job's last.
    #[arg(long)]
    all_retries: bool,
    /// Sort by this before task and job.
    #[arg(long, value_name = "KEY", value_parser = SORT_KEYS)]
    sort: Option<String>,
    /// Largest first.
    #[arg(long, requires = "sort")]
    descending: bool,
    /// At most this many. By default 200 in a table, and all in JSON and CSV.
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    filters: Filters,
    /// Only attempts in one of these states.
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = PossibleValuesParser::new(STATES))]
    state: Vec<String>,
    /// Only attempts with one of these exit codes.
    #[arg(long, value_name = "CODE", value_delimiter = ',', allow_negative_numbers = true)]
    exit_code: Vec<i64>,
    #[command(flatten)]
    source: Source,
}

/// What tells a job's attempts apart.
pub fn attempt_columns() -> Vec<Column> {
    vec![
        Column::text("ID", "/schedulerId", cell::text),
        Column::number("RETRY", "/retry", cell::text),
        Column::text("STATE", "", cell::state),
        Column::number("EXIT", "", cell::exit),
        Column::text("SITE", "/site", cell::text),
        Column::text("STARTED", "/started", cell::time),
        Column::number("WALL", "/wallSeconds", cell::duration),
        Column::number("CPU EFF", "/cpuEfficiency", cell::percent),
        Column::number("MEMORY", "/memoryBytes", cell::bytes),
    ]
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_reading(&arguments.source, Need::Records)?;
    let mut filter = arguments.filters.resolve(&mut client)?;
    filter["state"] = any_of(&arguments.state.iter().map(|state| state.to_lowercase()).collect::<Vec<_>>());
    filter["exitCode"] = any_of(&arguments.exit_code);
    let sort: Vec<_> =
        arguments.sort.iter().map(|key| json!({ "by": key, "descending": arguments.descending })).collect();
    let (list, holds) = if arguments.all_retries { ("attempts", "holds") } else { ("jobs", "jobHolds") };
    let query = format!(
        "query($filter: JobFilter!, $sort: [AttemptSort!]!, $first: Int!, $after: String) {{
            page: {list}(filter: $filter, sort: $sort, first: $first, after: $after) {{
                totalCount pageInfo {{ hasNextPage endCursor }}
                nodes {{ {FIELDS} holds: {holds} {{ code subcode reason }} attributes {{ name value }} }} }} }}"
    );

    let mut columns =
        vec![
            Column::text("TASK", "/task", cell::text),
            Column::text("USER", "/user", cell::text),
            Column::text("JOB", "", |row| {
                if row["job"] == row["schedulerId"] { String::new() } else { cell::text(&row["job"]) }
            })
            .optional(),
        ];
    columns.extend(attempt_columns());
    let format = arguments.output.format;
    let mut rows = Rows::new(format, &columns, "no job matches");
    let mut has_stale = false;
    let limit = arguments.limit.or((format == Format::Table).then_some(TABLE_ROWS));
    let total = client.pages(&query, json!({ "filter": filter, "sort": sort }), limit, |page| {
        has_stale |= page.iter().any(|row| row["stale"] == true);
        rows.add(page)
    })?;
    rows.finish(total)?;
    client.note_expiry(arguments.filters.times.since);
    client.note_freshness(has_stale);
    Ok(())
}
