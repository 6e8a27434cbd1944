//! `gridscope job`: how well one job has used its resources.

mod findings;
mod resources;

use anyhow::Context;
use clap::Args;
use gridscope_runtime::format::counted;

use super::why::causes::Subject;
use super::why::{WITHDRAWN, causes};
use super::{lookup, subject};
use crate::client::Need;
use crate::job_errors::{JobErrors, Target};
use crate::options::{JobSource, LogFolder};
use crate::output;
use crate::output::cell::Caveats;
use crate::output::{Column, Format, Output, cell, table, wrapped};
use crate::queries::attempt_detail::{Attempt, NodeEvent, Process, Step};
use crate::queries::{AttemptDetail, ExplainAttempt, Response, Why, attempt_detail, explain_attempt, field, unsigned};

/// The number of points in each series. A table draws each point as one character.
const SPARKLINE_POINTS: i64 = 24;
const JSON_POINTS: i64 = 500;

#[derive(Args)]
pub struct Arguments {
    /// The job's scheduler id, such as 1015_3 or 12.0, a task's name, or an HTCondor event log.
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
    log_folder: LogFolder,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    search: lookup::SearchOptions,
    #[command(flatten)]
    source: JobSource,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments { subject, job, source, log_folder, .. } = arguments;
    let subject = subject::open(subject, job.as_deref(), source, log_folder, Need::CurrentJobs)?;
    let mut client = subject.client;
    let filter = arguments.search.filter();
    let job = lookup::find_one_job(&mut client, &subject.name, subject.job.as_deref(), &filter)?;
    let format = arguments.output.format;
    let skip = arguments.retry.unwrap_or(0).try_into().unwrap_or(i64::MAX);
    let latest_first = arguments.retry.is_none();
    let response = client.query::<AttemptDetail>(attempt_detail::Variables {
        id: job.job_id.clone(),
        skip,
        latest_first,
        points: if format == Format::Json { JSON_POINTS } else { SPARKLINE_POINTS },
    })?;
    let attempt = field!(response.attempts.nodes).items().next().with_context(|| {
        let attempts = counted(unsigned(response.data.attempts.total_count), "attempt");
        format!("the job has {attempts}, and they are counted from 0")
    })?;

    let target = Target { task_id: &job.task_id, user: &job.user, folder: subject.log_folder.as_deref() };
    let errors = JobErrors::read(&mut client, &target)?;
    let variables =
        explain_attempt::Variables { id: job.job_id, skip, latest_first, errors: errors.groups(), max_examples: 1 };
    let mut json = client.query::<ExplainAttempt>(variables)?.json["attempts"]["nodes"][0]["why"].take();
    causes::complete(&mut json, &errors, false);
    let why = Response::<Why>::from_json(json).context(WITHDRAWN)?;

    match format {
        Format::Json => {
            let mut members = attempt.members();
            members.extend([field!(why.causes).entry()]);
            output::print_json(&members.into())?;
        }
        Format::Csv => {
            let footprint = field!(attempt.footprint).non_null();
            let metrics = footprint.map(|footprint| field!(footprint.metrics).json_items());
            output::print_csv(metrics.unwrap_or_default(), "nothing was measured")?;
        }
        Format::Table => output::print(&render(attempt.data, &why.data, arguments.all))?,
    }
    client.note_freshness(attempt.data.stale);
    Ok(())
}

fn render(attempt: &Attempt, why: &Why, show_all: bool) -> String {
    let sections = [
        heading(attempt),
        resources::efficiency_section(attempt),
        why.causes.iter().map(|cause| format!("\n{}", causes::render_cause(cause, Subject::Job))).collect(),
        findings::section(attempt, show_all),
        resources::metrics_section(attempt, show_all),
        steps_section(attempt),
        processes_section(attempt),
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
    let mut out = wrapped("", &parts.join(", ")) + &wrapped("", &state);
    let dependencies = (!attempt.depends_on.is_empty()).then(|| attempt.depends_on.join(", "));
    let facts = [
        ("Program", &attempt.program),
        ("Application", &attempt.application),
        ("QOS", &attempt.qos),
        ("Folder", &attempt.working_folder),
        ("Step", &attempt.workflow_step),
        ("After", &dependencies),
    ];
    for (label, value) in facts {
        out.extend(value.as_ref().map(|value| format!("{label}: {}\n", cell::safe(value))));
    }
    for log in &attempt.logs {
        out += &format!("Log: {} ({})\n", cell::text(&log.location), cell::text(&log.kind));
    }
    out + "\n"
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

fn processes_section(attempt: &Attempt) -> String {
    let Some(footprint) = attempt.footprint.as_ref().filter(|footprint| !footprint.processes.is_empty()) else {
        return String::new();
    };
    let columns = [
        Column::text("BUSIEST PROCESSES", |process: &Process| cell::text(&process.name)),
        Column::number("CPU", |process: &Process| cell::rounded_duration(Some(process.cpu_seconds))),
    ];
    format!("\n{}", table(&columns, &footprint.processes))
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
