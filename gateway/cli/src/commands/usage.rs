//! `gridscope usage`

use clap::Args;
use serde_json::{Value, json};

use super::{By, with_keys_inline};
use crate::arguments::{Filters, Source};
use crate::client::{Client, Need};
use crate::output::{Column, Format, Output, Rows, cell};

const FIELDS: &str = "coreSeconds gpuSeconds cpuSeconds cpuEfficiency succeededCoreSeconds unfinishedCoreSeconds \
    failedCoreSeconds evictedCoreSeconds cancelledCoreSeconds wastedCoreSeconds wastedShare unknownCoreSeconds \
    checkpointedCoreSeconds";

#[derive(Args)]
pub struct Arguments {
    /// What to add up by. By default the user, or with --per nothing.
    #[arg(long, value_enum, value_delimiter = ',')]
    by: Vec<By>,
    /// Split the time into intervals, in the local time zone.
    #[arg(long, value_parser = ["minute", "hour", "day", "week", "month"])]
    per: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    source: Source,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_reading(&arguments.source, Need::Records)?;
    let by = if arguments.by.is_empty() && arguments.per.is_none() { &[By::User][..] } else { &arguments.by };
    let keys = By::keys(by, ["exitCode", "signal"]).join(" ");
    let key = if by.is_empty() { String::new() } else { format!("key {{ {keys} }}") };
    let times = if arguments.per.is_some() { "start end" } else { "" };
    let query = format!(
        "query($filter: JobFilter!, $interval: Interval, $zone: String!) {{
            usage(by: [{keys}], filter: $filter, interval: $interval, timeZone: $zone) {{
                implausibleAttempts total {{ {FIELDS} }} rows {{ {key} {times} {FIELDS} }} }} }}"
    );
    let zone = jiff::tz::TimeZone::system();
    let filter = arguments.filters.resolve(&mut client)?;
    let variables = json!({ "filter": filter, "interval": arguments.per, "zone": zone.iana_name().unwrap_or("UTC") });
    let mut usage = client.query(&query, variables)?["usage"].take();
    let mut rows = with_keys_inline(&usage["rows"]);
    let has_unfinished = usage["total"]["unfinishedCoreSeconds"] != 0.0;

    let mut columns = vec![
        Column::text("FROM", "/start", |start| if start.is_null() { String::new() } else { cell::time(start) })
            .optional(),
    ];
    columns.extend(by.iter().map(|by| by.column(cell::exit)));
    if arguments.output.format == Format::Table && rows.len() > 1 {
        columns.insert(0, Column::text("", "/label", cell::or_blank));
        usage["total"]["label"] = "total".into();
        for key in keys.split(' ') {
            usage["total"][key] = Value::from("");
        }
        rows.push(usage["total"].take());
    }
    columns.extend([
        Column::number("CORE-HOURS", "/coreSeconds", cell::hours),
        Column::number("GPU-HOURS", "/gpuSeconds", cell::hours).optional(),
        Column::number("CPU EFF", "/cpuEfficiency", cell::percent),
        Column::number("WASTED", "/wastedShare", cell::percent),
        Column::number("FAILED", "/failedCoreSeconds", cell::hours),
        Column::number("EVICTED OR HELD", "/evictedCoreSeconds", cell::hours),
        Column::number("CANCELLED", "/cancelledCoreSeconds", cell::hours),
        Column::number("CHECKPOINTED", "/checkpointedCoreSeconds", cell::hours).optional(),
        Column::number("UNKNOWN", "/unknownCoreSeconds", cell::hours).optional(),
        Column::number("UNFINISHED", "/unfinishedCoreSeconds", cell::hours).optional(),
    ]);
    Rows::new(arguments.output.format, &columns, "nothing that matches ran in that time").print_all(rows)?;
    if let Some(count @ 1..) = usage["implausibleAttempts"].as_u64() {
        let attempts = gridscope_runtime::format::counted(count, "attempt");
        crate::output::note(format!(
            "note: the dates or figures of {attempts} cannot be right, and are left out; `gridscope jobs` marks them"
        ));
    }
    let Filters { task, host, times, .. } = &arguments.filters;
    client.note_expired_usage(
        times.since,
        task.is_some() || !host.is_empty() || by.iter().any(|by| matches!(by, By::Task | By::Host)),
    );
    client.note_freshness(has_unfinished);
    Ok(())
}
