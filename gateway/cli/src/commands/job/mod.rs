//! `gridscope job`: how well one job has used its resources.

mod findings;
mod resources;

use anyhow::Context;
use clap::Args;
use gridscope_runtime::format::counted;

use super::lookup;
use crate::client::{Client, Need};
use crate::options::JobSource;
use crate::output;
use crate::output::cell::Caveats;
use crate::output::{Column, Format, Output, cell, table, wrapped};
use crate::queries::attempt_detail::{Attempt, NodeEvent, Step};
use crate::queries::{AttemptDetail, attempt_detail, field, unsigned};

/// The number of points in each series. A table draws each point as one character.
const SPARKLINE_POINTS: i64 = 24;
const JSON_POINTS: i64 = 500;

#[derive(Args)]
pub struct Arguments {
    /// The job's scheduler id, such as 1015_3 or 12.0, or a task's name.
    #[arg(value_name = "ID")]
    subject: String,
    /// If the first argument is a task, the CRAB job id or DAG node name of one of its jobs.
    job: Option<String>,
    /// The number of the attempt to show, from 0. By default the last attempt.
    #[arg(long, value_name = "N")]
    retry: Option<usize>,
    /// Show all metrics instead of the main ones, and why a rule or the anomaly model could not evaluate the job.
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    output: Output,
    /// Search only this account's jobs.
    #[arg(long)]
    user: Vec<String>,
    /// Search only the jobs that this origin reported.
    #[arg(long)]
    origin: Vec<String>,
    #[command(flatten)]
    source: JobSource,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_jobs(&arguments.source, Need::CurrentJobs)?;
    let filter = lookup::user_and_origin_filter(&arguments.user, &arguments.origin);
    let Some(id) = lookup::find_job(&mut client, &arguments.subject, arguments.job.as_deref(), &filter)? else {
        client.note_expiry(None);
        anyhow::bail!("there is no job {:?}; `gridscope jobs` lists them", arguments.subject);
    };
    let format = arguments.output.format;
    let response = client.query::<AttemptDetail>(attempt_detail::Variables {
        id,
        skip: arguments.retry.unwrap_or(0).try_into().unwrap_or(i64::MAX),
        latest_first: arguments.retry.is_none(),
        points: if format == Format::Json { JSON_POINTS } else { SPARKLINE_POINTS },
    })?;
    let attempt = field!(response.attempts.nodes).items().next().with_context(|| {
        let attempts = counted(unsigned(response.data.attempts.total_count), "attempt");
        format!("the job has {attempts}, and they are counted from 0")
    })?;

    match format {
        Format::Json => output::print_json(attempt.json)?,
        Format::Csv => {
            let footprint = field!(attempt.footprint).non_null();
            let metrics = footprint.map(|footprint| field!(footprint.metrics).json_items());
            output::print_csv(metrics.unwrap_or_default(), "nothing was measured")?;
        }
        Format::Table => output::print(&render(attempt.data, arguments.all))?,
    }
    client.note_freshness(attempt.data.stale);
    Ok(())
}

fn render(attempt: &Attempt, show_all: bool) -> String {
    let sections = [
        heading(attempt),
        resources::efficiency_section(attempt),
        findings::section(attempt, show_all),
        resources::metrics_section(attempt, show_all),
        steps_section(attempt),
        events_section(attempt),
    ];
    sections.concat()
}

fn heading(attempt: &Attempt) -> String {
    let mut parts = vec![format!("Job {}", cell::text(&attempt.scheduler_id))];
    if let Some(name) = &attempt.name {
        parts.push(cell::text(name));
    }
    if attempt.retry != 0 {
        parts.push(format!("retry {}", attempt.retry));
    }
    parts.push(format!("of {}", cell::text(&attempt.user)));
    if let Some(project) = &attempt.project {
        parts.push(format!("for {}", cell::text(project)));
    }
    if let Some(host) = &attempt.host {
        parts.push(format!("on {}", cell::text(host)));
    }

    let caveats = Caveats { stale: attempt.stale, implausible: attempt.implausible, ..Caveats::default() };
    let mut state = format!("State: {}", cell::attempt_state(&attempt.state, caveats));
    if let Some(reason) = attempt.meaning.as_ref().or(attempt.waits_because.as_ref()) {
        state += &format!(": {}", cell::text(reason));
    }
    wrapped("", &parts.join(", ")) + &wrapped("", &state) + "\n"
}

fn steps_section(attempt: &Attempt) -> String {
    let mut out = String::new();
    if !attempt.steps.is_empty() {
        let columns = [
            Column::text("STEP", |step: &Step| cell::text(&step.id)),
            Column::text("NAME", |step: &Step| cell::text(&step.name)),
            Column::text("STATE", |step: &Step| cell::text(&step.state)),
            Column::number("EXIT", |step: &Step| cell::exit(step.exit_code, step.signal)),
            Column::number("WALL", |step: &Step| cell::duration(step.wall_seconds)),
            Column::number("CPU", |step: &Step| cell::rounded_duration(step.cpu_seconds)),
            Column::number("MEMORY", |step: &Step| cell::bytes(step.memory_bytes)),
        ];
        out += &format!("\n{}", table(&columns, &attempt.steps));
    }
    let dropped_steps = unsigned(attempt.step_count).saturating_sub(attempt.steps.len() as u64);
    if dropped_steps > 0 {
        out += &format!("{} not kept.\n", counted(dropped_steps, "further step"));
    }
    out
}

fn events_section(attempt: &Attempt) -> String {
    if attempt.events.is_empty() {
        return String::new();
    }
    let columns = [
        Column::text("WHEN", |event: &NodeEvent| cell::time(event.at)),
        Column::text("NODE", |event: &NodeEvent| cell::text(&event.host)),
        Column::text("EVENT", |event: &NodeEvent| cell::text(&event.text)),
    ];
    format!("\n{}", table(&columns, &attempt.events))
}
