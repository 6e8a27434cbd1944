//! `gridscope usage`

use clap::Args;
use gridscope_runtime::format::counted;

use super::grouping::{By, CodeKind, Grouping};
use super::lookup;
use crate::client::{Client, Need};
use crate::options::{Filters, JobSource};
use crate::output::{Column, ColumnOptions, Format, Output, Rows, cell};
use crate::queries::sum_usage::{SumUsageUsageRows as UsageRow, SumUsageUsageTotal as Usage};
use crate::queries::{GroupKey, JobFilter, SumUsage, Time, enum_from_name, field, sum_usage, unsigned};
use crate::{output, when};

const JOULES_PER_KWH: f64 = 3_600_000.0;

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
    columns: ColumnOptions,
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
            billing_seconds: row.billing_seconds,
            unbilled_core_seconds: row.unbilled_core_seconds,
            energy_joules: row.energy_joules,
            unmeasured_core_seconds: row.unmeasured_core_seconds,
            co2_grams: row.co2_grams,
            joules_without_co2: row.joules_without_co2,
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
    let mut rows = Rows::new(arguments.output.format, &columns, "no matching job ran in that period")
        .with_columns(&arguments.columns);
    let json_rows: Vec<_> =
        field!(response.usage.rows).items().map(|row| grouping.row_json(row, field!(row.key))).collect();
    rows.add(usage.rows.iter().map(TableRow::from), &json_rows)?;
    if arguments.output.format == Format::Table && usage.rows.len() > 1 {
        rows.add([TableRow { key: None, start: None, usage: usage.total.clone() }], &[])?;
    }
    rows.finish(0)?;

    note_unknown_amounts(&usage.total);
    if usage.implausible_attempts > 0 {
        let attempts = counted(unsigned(usage.implausible_attempts), "attempt");
        output::note(format!(
            "note: the dates or figures of {attempts} are implausible, and are left out; `gridscope jobs` marks them"
        ));
    }
    let is_by_task_or_host =
        filters.task.is_some() || !filters.host.is_empty() || grouping.has(By::Task) || grouping.has(By::Host);
    client.note_expired_usage(filters.time_range.since, is_by_task_or_host);
    client.note_freshness(usage.total.unfinished_core_seconds != 0.0);
    Ok(())
}

/// Says what the totals of billing units, energy and CO2 leave out, where there are such totals.
fn note_unknown_amounts(total: &Usage) {
    if total.billing_seconds.is_some() && total.unbilled_core_seconds > 0.0 {
        output::note(format!(
            "note: the billing units of {} core-hours are unknown",
            cell::hours(total.unbilled_core_seconds)
        ));
    }
    if total.energy_joules.is_some() && total.unmeasured_core_seconds > 0.0 {
        output::note(format!(
            "note: the energy of {} core-hours was not measured",
            cell::hours(total.unmeasured_core_seconds)
        ));
    }
    if let (Some(_), Some(joules @ 1.0..)) = (total.co2_grams, total.joules_without_co2) {
        output::note(format!(
            "note: {} kWh have no emission factor, and add no CO2",
            cell::amount(joules / JOULES_PER_KWH)
        ));
    }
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
        by_partition: grouping.has(By::Partition),
        by_qos: grouping.has(By::Qos),
        by_application: grouping.has(By::Application),
    }
}

fn columns(grouping: &Grouping) -> Vec<Column<TableRow>> {
    let mut columns = vec![
        Column::text("", |row: &TableRow| if row.key.is_none() { "total" } else { "" }.into()).optional(),
        Column::text("FROM", |row: &TableRow| row.start.map(cell::time).unwrap_or_default()).key("start").optional(),
    ];
    columns.extend(grouping.columns(|row: &TableRow| row.key.as_ref()));
    let hours_column = |header, seconds_of: fn(&Usage) -> f64| {
        Column::number(header, move |row: &TableRow| cell::hours(seconds_of(&row.usage)))
    };
    let amount_column = |header, unit: f64, amount_of: fn(&Usage) -> Option<f64>| {
        Column::number(header, move |row: &TableRow| {
            cell::or_unknown(amount_of(&row.usage), |amount| cell::amount(amount / unit))
        })
    };
    columns.extend([
        hours_column("CORE-HOURS", |usage| usage.core_seconds).key("coreSeconds"),
        hours_column("GPU-HOURS", |usage| usage.gpu_seconds).key("gpuSeconds").optional(),
        amount_column("BILLING-HOURS", 3600.0, |usage| usage.billing_seconds).key("billingSeconds").optional(),
        Column::number("CPU EFF", |row: &TableRow| cell::percent(row.usage.cpu_efficiency)).key("cpuEfficiency"),
        Column::number("WASTED", |row: &TableRow| cell::percent(row.usage.wasted_share)).key("wastedShare"),
        hours_column("FAILED", |usage| usage.failed_core_seconds).key("failedCoreSeconds"),
        hours_column("EVICTED OR HELD", |usage| usage.evicted_core_seconds).key("evictedCoreSeconds"),
        hours_column("CANCELLED", |usage| usage.cancelled_core_seconds).key("cancelledCoreSeconds"),
        hours_column("CHECKPOINTED", |usage| usage.checkpointed_core_seconds).key("checkpointedCoreSeconds").optional(),
        hours_column("UNKNOWN", |usage| usage.unknown_core_seconds).key("unknownCoreSeconds").optional(),
        hours_column("UNFINISHED", |usage| usage.unfinished_core_seconds).key("unfinishedCoreSeconds").optional(),
        amount_column("KWH", JOULES_PER_KWH, |usage| usage.energy_joules).key("energyJoules").optional(),
        amount_column("KG CO2", 1000.0, |usage| usage.co2_grams).key("co2Grams").optional(),
    ]);
    columns
}
