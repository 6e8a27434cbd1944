//! `gridscope usage`

use clap::Args;
use gridscope_runtime::format::counted;

use super::grouping::{By, CodeKind, Grouping};
use super::lookup;
use crate::client::{Client, Need};
use crate::options::{Filters, JobSource};
use crate::output::{Column, Format, Output, Rows, cell};
use crate::queries::sum_usage::{SumUsageUsageRows as UsageRow, SumUsageUsageTotal as Usage};
use crate::queries::{GroupKey, JobFilter, SumUsage, Time, enum_from_name, field, sum_usage, unsigned};
use crate::{output, when};

#[derive(Args)]
pub struct Arguments {
    /// The keys to group the usage by. By default the user, or no key if --per is given.
    #[arg(long, value_enum, value_delimiter = ',')]
    by: Vec<By>,
    /// Show the usage for each interval of this length, in the local time zone.
    #[arg(long, value_parser = ["minute", "hour", "day", "week", "month"])]
    per: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    source: JobSource,
}

/// A row of the table: one group in one interval, or the total.
struct TableRow {
    /// `None` for the total.
    key: Option<GroupKey>,
    start: Option<Time>,
    usage: Usage,
}

impl From<&UsageRow> for TableRow {
    fn from(row: &UsageRow) -> TableRow {
        let usage = Usage {
            core_seconds: row.core_seconds,
            gpu_seconds: row.gpu_seconds,
            cpu_seconds: row.cpu_seconds,
            cpu_efficiency: row.cpu_efficiency,
            succeeded_core_seconds: row.succeeded_core_seconds,
            unfinished_core_seconds: row.unfinished_core_seconds,
            failed_core_seconds: row.failed_core_seconds,
            evicted_core_seconds: row.evicted_core_seconds,
            cancelled_core_seconds: row.cancelled_core_seconds,
            wasted_core_seconds: row.wasted_core_seconds,
            wasted_share: row.wasted_share,
            unknown_core_seconds: row.unknown_core_seconds,
            checkpointed_core_seconds: row.checkpointed_core_seconds,
        };
        TableRow { key: Some(GroupKey::from(&row.key)), start: row.start, usage }
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_jobs(&arguments.source, Need::StoredData)?;
    let by = if arguments.by.is_empty() && arguments.per.is_none() { &[By::User][..] } else { &arguments.by };
    let grouping = Grouping { by, code_kind: CodeKind::Exit };
    let filters = &arguments.filters;
    let filter = lookup::job_filter(&mut client, filters)?;
    let response = client.query::<SumUsage>(variables(filter, &grouping, arguments.per.as_deref()))?;
    let usage = &response.data.usage;

    let columns = columns(&grouping);
    let mut rows = Rows::new(arguments.output.format, &columns, "nothing that matches ran in that time");
    let json_rows: Vec<_> =
        field!(response.usage.rows).items().map(|row| grouping.row_json(row, field!(row.key))).collect();
    rows.add(usage.rows.iter().map(TableRow::from), &json_rows)?;
    if arguments.output.format == Format::Table && usage.rows.len() > 1 {
        rows.add([TableRow { key: None, start: None, usage: usage.total.clone() }], &[])?;
    }
    rows.finish(0)?;

    if usage.implausible_attempts > 0 {
        let attempts = counted(unsigned(usage.implausible_attempts), "attempt");
        output::note(format!(
            "note: the dates or figures of {attempts} cannot be right, and are left out; `gridscope jobs` marks them"
        ));
    }
    let is_by_task_or_host =
        filters.task.is_some() || !filters.host.is_empty() || grouping.has(By::Task) || grouping.has(By::Host);
    client.note_expired_usage(filters.time_range.since, is_by_task_or_host);
    client.note_freshness(usage.total.unfinished_core_seconds != 0.0);
    Ok(())
}

fn variables(filter: JobFilter, grouping: &Grouping, interval: Option<&str>) -> sum_usage::Variables {
    sum_usage::Variables {
        filter,
        interval: interval.map(enum_from_name),
        has_interval: interval.is_some(),
        time_zone: when::local_zone_name(),
        by: grouping.graphql_keys(),
        by_hold_code: false,
        by_exit_code: grouping.has(By::Code),
        by_site: grouping.has(By::Site),
        by_user: grouping.has(By::User),
        by_host: grouping.has(By::Host),
        by_task: grouping.has(By::Task),
        by_group: grouping.has(By::Group),
        by_project: grouping.has(By::Project),
        by_vo: grouping.has(By::Vo),
        by_origin: grouping.has(By::Origin),
        by_state: grouping.has(By::State),
    }
}

fn columns(grouping: &Grouping) -> Vec<Column<TableRow>> {
    let mut columns = vec![
        Column::text("", |row: &TableRow| if row.key.is_none() { "total" } else { "" }.into()).optional(),
        Column::text("FROM", |row: &TableRow| row.start.map(cell::time).unwrap_or_default()).optional(),
    ];
    columns.extend(grouping.columns(|row: &TableRow| row.key.as_ref()));
    let hours_column = |header, seconds_of: fn(&Usage) -> f64| {
        Column::number(header, move |row: &TableRow| cell::hours(seconds_of(&row.usage)))
    };
    columns.extend([
        hours_column("CORE-HOURS", |usage| usage.core_seconds),
        hours_column("GPU-HOURS", |usage| usage.gpu_seconds).optional(),
        Column::number("CPU EFF", |row: &TableRow| cell::percent(row.usage.cpu_efficiency)),
        Column::number("WASTED", |row: &TableRow| cell::percent(row.usage.wasted_share)),
        hours_column("FAILED", |usage| usage.failed_core_seconds),
        hours_column("EVICTED OR HELD", |usage| usage.evicted_core_seconds),
        hours_column("CANCELLED", |usage| usage.cancelled_core_seconds),
        hours_column("CHECKPOINTED", |usage| usage.checkpointed_core_seconds).optional(),
        hours_column("UNKNOWN", |usage| usage.unknown_core_seconds).optional(),
        hours_column("UNFINISHED", |usage| usage.unfinished_core_seconds).optional(),
    ]);
    columns
}
