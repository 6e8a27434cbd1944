//! `gridscope holds`

use clap::Args;

use super::grouping::{By, CodeKind, Grouping, with_key_inline};
use super::lookup;
use crate::client::{Client, Need, PageRequest};
use crate::options::{Filters, JobSource};
use crate::output::{Column, Output, Rows, cell};
use crate::queries::count_holds::HoldGroup;
use crate::queries::list_holds::Hold;
use crate::queries::{CountHolds, HoldFilter, JobFilter, ListHolds, any_of, count_holds, field, list_holds};

const EMPTY_NOTE: &str = "no hold matches";

#[derive(Args)]
pub struct Arguments {
    /// The keys to group the holds by.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "code")]
    by: Vec<By>,
    /// List individual holds instead of counts, the latest first.
    #[arg(long, conflicts_with = "by")]
    list: bool,
    /// The maximum number of holds to list. By default 200 in a table, and all in JSON and CSV.
    #[arg(long, value_name = "N", requires = "list")]
    limit: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    filters: Filters,
    /// Only holds with one of these codes.
    #[arg(long, value_delimiter = ',')]
    code: Vec<i64>,
    /// Only holds that have not ended.
    #[arg(long)]
    active: bool,
    #[command(flatten)]
    source: JobSource,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_jobs(&arguments.source, Need::StoredData)?;
    let filter = lookup::job_filter(&mut client, &arguments.filters)?;
    let active = arguments.active.then_some(true);
    let cause = HoldFilter { code: any_of(&arguments.code), subcode: None, meaning: None, active };
    if arguments.list {
        print_list(&mut client, arguments, filter, cause)?;
    } else {
        print_counts(&mut client, arguments, filter, cause)?;
    }
    client.note_expiry(arguments.filters.time_range.since);
    client.note_freshness(true);
    Ok(())
}

fn print_counts(
    client: &mut Client,
    arguments: &Arguments,
    filter: JobFilter,
    cause: HoldFilter,
) -> anyhow::Result<()> {
    let grouping = Grouping { by: &arguments.by, code_kind: CodeKind::Hold };
    let response = client.query::<CountHolds>(count_holds::Variables {
        filter,
        cause,
        by: grouping.graphql_keys(),
        by_hold_code: grouping.has(By::Code),
        by_exit_code: false,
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
    })?;
    let mut columns = grouping.columns(|group: &HoldGroup| Some(&group.key));
    columns.extend([
        Column::number("HOLDS", |group: &HoldGroup| cell::count(group.count)),
        Column::number("JOBS", |group: &HoldGroup| cell::count(group.jobs)),
        Column::number("STILL HELD", |group: &HoldGroup| cell::count(group.active)),
        Column::text("LATEST", |group: &HoldGroup| cell::time(group.latest)),
        Column::text("BLAME", |group: &HoldGroup| cell::or_blank(&group.blame)).optional(),
        Column::text("MEANING", |group: &HoldGroup| cell::or_blank(&group.meaning)).optional(),
    ]);
    let groups = field!(response.hold_groups);
    let json_rows: Vec<_> = groups.items().map(|group| grouping.row_json(group, field!(group.key))).collect();
    Rows::new(arguments.output.format, &columns, EMPTY_NOTE).print(groups.data, &json_rows)
}

fn print_list(client: &mut Client, arguments: &Arguments, filter: JobFilter, cause: HoldFilter) -> anyhow::Result<()> {
    let columns = [
        Column::text("ID", |hold: &Hold| cell::text(&hold.attempt.scheduler_id)),
        Column::text("USER", |hold: &Hold| cell::text(&hold.attempt.user)),
        Column::text("CODE", |hold: &Hold| cell::hold_code(hold.code, hold.subcode)),
        Column::text("SINCE", |hold: &Hold| cell::time(hold.since)),
        Column::text("UNTIL", |hold: &Hold| if hold.active { "still held".into() } else { cell::time(hold.until) }),
        Column::text("MACHINE", |hold: &Hold| cell::text(&hold.host)),
        Column::text("MEANING", |hold: &Hold| cell::text(&hold.meaning)),
    ];
    let mut rows = Rows::new(arguments.output.format, &columns, EMPTY_NOTE);
    let limit = arguments.limit.or(arguments.output.format.default_row_limit());
    let variables = |PageRequest { first, after }| list_holds::Variables {
        filter: filter.clone(),
        cause: cause.clone(),
        first,
        after,
    };
    let total = client.for_each_page::<ListHolds>(limit, variables, |page| {
        let json_rows: Vec<_> = page.items().map(|hold| with_key_inline(hold, field!(hold.attempt))).collect();
        rows.add(page.data, &json_rows)
    })?;
    rows.finish(total)
}
