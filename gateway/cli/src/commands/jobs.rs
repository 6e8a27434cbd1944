//! `gridscope jobs`

use std::collections::HashSet;

use clap::{Args, ValueEnum};

use super::{lookup, states};
use crate::client::{Client, Need, PageRequest};
use crate::options::{Filters, JobSource};
use crate::output::cell::Caveats;
use crate::output::{self, Column, ColumnOptions, Format, Rows, cell};
use crate::queries::{AttemptRow, ListAttempts, ListJobs, SortKey, any_of, enum_from_name, list_attempts, list_jobs};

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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ListFormat {
    Table,
    Json,
    Csv,
    Ids,
}

#[derive(Args)]
pub struct Arguments {
    /// List every attempt instead of only each job's last attempt.
    #[arg(long)]
    all_retries: bool,
    /// Sort by this key, and then by task and job.
    #[arg(long, value_name = "KEY", value_parser = SORT_KEYS)]
    sort: Option<String>,
    /// Sort in descending order.
    #[arg(long, requires = "sort")]
    descending: bool,
    /// The maximum number of rows to list. By default 200 in a table, and all in JSON and CSV.
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// The output format: a table for people, or for scripts JSON, CSV, or the scheduler's ids with one on each line.
    #[arg(long, value_enum, default_value = "table")]
    format: ListFormat,
    #[command(flatten)]
    columns: ColumnOptions,
    #[command(flatten)]
    filters: Filters,
    /// Only attempts in one of these states. HTCondor's and Slurm's words work too, such as idle, completed, removed and PD.
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = states::parser())]
    state: Vec<String>,
    /// Only attempts with one of these exit codes.
    #[arg(long, value_name = "CODE", value_delimiter = ',', allow_negative_numbers = true)]
    exit_code: Vec<i64>,
    #[command(flatten)]
    source: JobSource,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_jobs(&arguments.source, Need::StoredData)?;
    let mut filter = lookup::job_filter(&mut client, &arguments.filters)?;
    states::add_to(&mut filter, &arguments.state);
    filter.exit_code = any_of(&arguments.exit_code);
    let sort_key: Option<SortKey> = arguments.sort.as_deref().map(enum_from_name);
    let descending = arguments.descending;
    let format = match arguments.format {
        ListFormat::Table => Format::Table,
        ListFormat::Json => Format::Json,
        ListFormat::Csv | ListFormat::Ids => Format::Csv,
    };
    let limit = arguments.limit.or(format.default_row_limit());

    let columns = columns();
    let mut rows = Rows::new(format, &columns, "no job matches").with_columns(&arguments.columns);
    let mut ids = (arguments.format == ListFormat::Ids).then(IdPrinter::default);
    let mut has_stale_jobs = false;
    let total = if arguments.all_retries {
        let variables = |PageRequest { first, after }| {
            let sort = sort_key.iter().map(|by| list_attempts::AttemptSort { by: by.clone(), descending }).collect();
            list_attempts::Variables { filter: filter.clone(), sort, first, after }
        };
        client.for_each_page::<ListAttempts>(limit, variables, |page| {
            has_stale_jobs |= page.data.iter().any(|node| node.attempt_row.stale);
            if let Some(ids) = &mut ids {
                return ids.print(page.data.iter().map(|node| &node.attempt_row.scheduler_id));
            }
            rows.add(page.data.iter().map(|node| AttemptRow::from(&node.attempt_row)), page.json_items())
        })?
    } else {
        let variables = |PageRequest { first, after }| {
            let sort = sort_key.iter().map(|by| list_jobs::AttemptSort { by: by.clone(), descending }).collect();
            list_jobs::Variables { filter: filter.clone(), sort, first, after }
        };
        client.for_each_page::<ListJobs>(limit, variables, |page| {
            has_stale_jobs |= page.data.iter().any(|node| node.attempt_row.stale);
            if let Some(ids) = &mut ids {
                return ids.print(page.data.iter().map(|node| &node.attempt_row.scheduler_id));
            }
            rows.add(page.data.iter().map(|node| &node.attempt_row), page.json_items())
        })?
    };
    if ids.is_none() || total == 0 {
        rows.finish(total)?;
    }
    client.note_expiry(arguments.filters.time_range.since);
    client.note_freshness(has_stale_jobs);
    Ok(())
}

/// Prints each scheduler id once, as a job's attempts can share one.
#[derive(Default)]
struct IdPrinter(HashSet<String>);

impl IdPrinter {
    fn print<'a>(&mut self, ids: impl Iterator<Item = &'a String>) -> anyhow::Result<()> {
        let new_ids = ids.filter(|id| self.0.insert(id.to_string()));
        Ok(output::print(&String::from_iter(new_ids.map(|id| format!("{}\n", cell::safe(id)))))?)
    }
}

fn columns() -> Vec<Column<AttemptRow>> {
    vec![
        Column::text("TASK", |row: &AttemptRow| cell::text(&row.task)),
        Column::text("USER", |row: &AttemptRow| cell::text(&row.user)),
        Column::text("JOB", job_name).optional(),
        Column::text("ID", |row: &AttemptRow| cell::text(&row.scheduler_id)).key("schedulerId"),
        Column::number("RETRY", |row: &AttemptRow| row.retry.to_string()),
        Column::text("STATE", state),
        Column::number("EXIT", exit).key("exitCode"),
        Column::text("SITE", |row: &AttemptRow| cell::text(&row.site)),
        Column::text("STARTED", |row: &AttemptRow| cell::time(row.started)),
        Column::number("WALL", |row: &AttemptRow| cell::duration(row.wall_seconds)).key("wallSeconds"),
        Column::number("CPU EFF", |row: &AttemptRow| cell::percent(row.cpu_efficiency)).key("cpuEfficiency"),
        Column::number("MEMORY", |row: &AttemptRow| cell::bytes(row.memory_bytes)).key("memoryBytes"),
    ]
}

/// Returns the job's name in its task, such as a DAG node, unless the name only repeats the scheduler's id.
fn job_name(row: &AttemptRow) -> String {
    if row.job == row.scheduler_id { String::new() } else { cell::text(&row.job) }
}

fn state(row: &AttemptRow) -> String {
    let caveats =
        Caveats { stale: row.stale, estimated: row.estimated, probe: row.probe, implausible: row.implausible };
    cell::attempt_state(&row.state, caveats)
}

fn exit(row: &AttemptRow) -> String {
    match row.alternative_exit_code {
        Some(alternative) if row.signal.is_none() => format!("{} or {alternative}", cell::text(&row.exit_code)),
        _ => cell::exit(row.exit_code, row.signal),
    }
}
