//! `gridscope sites`

use clap::Args;

use super::state_counts::state_columns;
use crate::client::{Client, Need};
use crate::options::{JobSource, TimeRange};
use crate::output::{Column, Output, Rows, cell};
use crate::queries::list_sites::{Site, SiteResources};
use crate::queries::{ListSites, StateCounts, Time, any_of, field, list_sites};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    time_range: TimeRange,
    /// Only this site.
    #[arg(long)]
    site: Vec<String>,
    #[command(flatten)]
    source: JobSource,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let time_range = &arguments.time_range;
    time_range.check()?;
    let mut client = Client::for_jobs(&arguments.source, Need::StoredData)?;
    let response = client.query::<ListSites>(list_sites::Variables {
        name: any_of(&arguments.site),
        since: time_range.since.map(Time::from_seconds),
        until: time_range.until.map(Time::from_seconds),
    })?;
    Rows::new(arguments.output.format, &columns(), "no site has jobs or slots in that time")
        .print_field(field!(response.sites))?;
    client.note_expiry(time_range.since);
    client.note_freshness(true);
    Ok(())
}

fn columns() -> Vec<Column<Site>> {
    let mut columns = vec![Column::text("SITE", |site: &Site| cell::site(&site.site))];
    columns.extend(state_columns(|site: &Site| StateCounts::from(&site.attempts.state_counts)));
    columns.extend([
        Column::number("SUCCESS", |site: &Site| cell::percent(site.attempts.success_rate)),
        Column::number("CORE-HOURS", |site: &Site| cell::hours(site.usage.core_seconds)),
        Column::number("WASTED", |site: &Site| cell::percent(site.usage.wasted_share)),
        Column::number("CPU EFF", |site: &Site| cell::percent(site.usage.cpu_efficiency)),
        Column::number("CORES CLAIMED", |site| claimed_of_total(site, |resources| resources.cpus)).optional(),
        Column::number("GPUS CLAIMED", |site| claimed_of_total(site, |resources| resources.gpus)).optional(),
    ]);
    columns
}

fn claimed_of_total(site: &Site, amount: fn(&SiteResources) -> i64) -> String {
    match &site.capacity {
        Some(capacity) if amount(&capacity.total) > 0 => {
            format!("{} of {}", cell::count(amount(&capacity.claimed)), cell::count(amount(&capacity.total)))
        }
        _ => cell::UNKNOWN.into(),
    }
}
