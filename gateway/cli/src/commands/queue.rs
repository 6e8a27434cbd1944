//! `gridscope queue`

use clap::Args;

use super::lookup;
use crate::client::{Client, Need, PageRequest};
use crate::options::{Filters, JobSource};
use crate::output::{Column, ColumnOptions, Output, Rows, cell};
use crate::queries::list_queue::WaitingJob;
use crate::queries::{ListQueue, State, list_queue};

/// The number of jobs that are fetched and sorted. The gateway knows the places of at least as many.
const MAX_JOBS: u64 = 10_000;

#[derive(Args)]
pub struct Arguments {
    /// The maximum number of rows to list. By default 200 in a table, and 10,000 in JSON and CSV.
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    columns: ColumnOptions,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    source: JobSource,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_jobs(&arguments.source, Need::CurrentJobsAndSlots)?;
    let mut filter = lookup::job_filter(&mut client, &arguments.filters)?;
    filter.state = Some(vec![State::Pending]);
    let mut jobs = Vec::new();
    let variables = |PageRequest { first, after }| list_queue::Variables { filter: filter.clone(), first, after };
    let total = client.for_each_page::<ListQueue>(Some(MAX_JOBS), variables, |page| {
        jobs.extend(page.data.iter().cloned().zip(page.json_items().iter().cloned()));
        Ok(())
    })?;
    jobs.sort_by_cached_key(|(job, _)| {
        let first_place = places(job).next();
        (first_place.is_none(), first_place.map(|place| (place.partition.clone(), place.jobs_ahead)))
    });
    let limit = arguments.limit.or(arguments.output.format.default_row_limit());
    jobs.truncate(limit.unwrap_or(MAX_JOBS).min(MAX_JOBS) as usize);
    let (jobs, json_rows): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();

    let columns = columns();
    let mut rows =
        Rows::new(arguments.output.format, &columns, "no matching job is waiting").with_columns(&arguments.columns);
    rows.add(&jobs, &json_rows)?;
    rows.finish(total)?;
    client.note_freshness(jobs.iter().any(|job| job.stale));
    Ok(())
}

fn places(job: &WaitingJob) -> impl Iterator<Item = &list_queue::WaitingJobQueuePlaces> {
    job.queue.iter().flat_map(|queue| &queue.places)
}

fn columns() -> Vec<Column<WaitingJob>> {
    vec![
        Column::text("ID", |job: &WaitingJob| cell::text(&job.scheduler_id)).key("schedulerId"),
        Column::text("USER", |job: &WaitingJob| cell::text(&job.user)),
        Column::text("PARTITION", |job: &WaitingJob| cell::text(&job.partition)).optional(),
        Column::text("QOS", |job: &WaitingJob| cell::text(&job.qos)).optional(),
        Column::number("PLACE", place).key("queue"),
        Column::number("PRIORITY", |job: &WaitingJob| {
            cell::or_unknown(job.queue.as_ref().and_then(|queue| queue.priority), |priority| format!("{priority:.0}"))
        }),
        Column::number("FAIR SHARE", |job: &WaitingJob| {
            cell::or_unknown(job.queue.as_ref().and_then(|queue| queue.fair_share), |share| format!("{share:.2}"))
        })
        .optional(),
        Column::text("EXPECTED START", |job: &WaitingJob| cell::time(job.expected_start)).optional(),
        Column::text("WAITS BECAUSE", waits_because),
    ]
}

/// Returns text such as `3 of 12`, once for each of the job's partitions.
fn place(job: &WaitingJob) -> String {
    let places = Vec::from_iter(places(job).map(|place| format!("{} of {}", place.jobs_ahead + 1, place.waiting_jobs)));
    if places.is_empty() { cell::UNKNOWN.into() } else { places.join(", ") }
}

fn waits_because(job: &WaitingJob) -> String {
    match job.queue.as_ref().and_then(|queue| queue.limit.as_ref()) {
        Some(limit) => cell::text(&limit.description),
        None => cell::text(&job.waits_because),
    }
}
