//! `gridscope why`

pub(super) mod causes;

use anyhow::Context;
use clap::Args;
use gridscope_runtime::format::counted;
use serde_json::Value;

use self::causes::Subject;
use super::lookup;
use crate::client::{Client, Need};
use crate::options::JobSource;
use crate::output;
use crate::output::cell::Caveats;
use crate::output::{Column, Format, Output, cell, table, wrapped};
use crate::queries::explain_job::JobAttempt;
use crate::queries::explain_task::{CauseKind, ExplainTaskTask as Task};
use crate::queries::{ExplainJob, ExplainTask, Field, JobFilter, Why, explain_job, explain_task, field, unsigned};

/// The number of causes that a table shows. JSON and CSV have all causes.
const MAX_TABLE_CAUSES: usize = 12;
/// The number of each cause's jobs that JSON and CSV list for a task. It is the gateway's limit.
const MAX_EXAMPLES: i64 = 10_000;

#[derive(Args)]
pub struct Arguments {
    /// A job's scheduler id, such as 12.0 or 1015_3. For a task, its name, a unique prefix of the name, or a cluster
    /// id.
    #[arg(value_name = "JOB|TASK")]
    subject: String,
    /// If the first argument is a task, the CRAB job id or DAG node name of one of its jobs.
    job: Option<String>,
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
    let mut client = Client::for_jobs(&arguments.source, Need::CurrentJobsAndSlots)?;
    let filter = lookup::user_and_origin_filter(&arguments.user, &arguments.origin);
    let format = arguments.output.format;
    match lookup::find_job(&mut client, &arguments.subject, arguments.job.as_deref(), &filter)? {
        Some(job_id) => print_job(&mut client, job_id, format),
        None => print_task(&mut client, task_name(&arguments.subject), &filter, format),
    }
}

/// Returns the name to look a task up by. A DAGMan job's id, such as `12.0`, stands for the task of its cluster.
fn task_name(subject: &str) -> &str {
    match subject.strip_suffix(".0") {
        Some(cluster) if cluster.parse::<u64>().is_ok() => cluster,
        _ => subject,
    }
}

fn print_task(client: &mut Client, name: &str, filter: &JobFilter, format: Format) -> anyhow::Result<()> {
    let task = lookup::find_task(client, name, filter, |client, filter| {
        let variables = explain_task::Variables { filter, name: name.into(), max_examples: MAX_EXAMPLES };
        let response = client.query::<ExplainTask>(variables)?;
        Ok(field!(response.task).non_null().map(Field::cloned))
    })?;
    match format {
        Format::Json => {
            let mut members = task.as_field().members_without(field!(task.why));
            members.extend([field!(task.why.causes).entry(), field!(task.why.incidents).entry()]);
            output::print_json(&members.into())?;
        }
        Format::Csv => print_causes_csv(field!(task.why.causes).json_items())?,
        Format::Table => output::print(&render_task(&task.data))?,
    }
    client.note_freshness(task.data.stale);
    Ok(())
}

fn print_job(client: &mut Client, id: String, format: Format) -> anyhow::Result<()> {
    const WITHDRAWN: &str = "the job has just been withdrawn";
    let response = client.query::<ExplainJob>(explain_job::Variables { id, max_examples: 1 })?;
    let job = field!(response.job).non_null().context(WITHDRAWN)?;
    let last_attempt = field!(job.attempts).items().last().context(WITHDRAWN)?;
    match format {
        Format::Json => output::print_json(&Value::from_iter([
            field!(last_attempt.task).entry(),
            field!(last_attempt.job).entry(),
            field!(last_attempt.scheduler_id).entry(),
            field!(last_attempt.user).entry(),
            field!(last_attempt.state).entry(),
            field!(last_attempt.stale).entry(),
            field!(last_attempt.lost).entry(),
            field!(job.why.causes).entry(),
            field!(job.why.incidents).entry(),
            field!(job.attempts).entry(),
        ]))?,
        Format::Csv => print_causes_csv(field!(job.why.causes).json_items())?,
        Format::Table => output::print(&render_job(last_attempt.data, &job.data.attempts, &Why::from(&job.data.why)))?,
    }
    client.note_freshness(last_attempt.data.stale);
    Ok(())
}

fn print_causes_csv(causes: &[Value]) -> anyhow::Result<()> {
    output::print_csv(causes, "nothing is wrong")
}

fn render_task(task: &Task) -> String {
    let mut out = format!(
        "Task {} with {}, by {}: {}\n",
        cell::text(&task.task),
        counted(unsigned(task.size), "job"),
        cell::text(&task.user),
        cell::state(&task.state, task.stale)
    );
    if let Some(note) = &task.note {
        out += &wrapped("", note);
    }
    out += &render_causes(&task.why, Subject::Task);
    if task.note.is_some() || task.why.causes.iter().any(|cause| cause.kind == CauseKind::Manager) {
        for log in &task.logs {
            out += &format!("\nDAGMan's log: {}\n", cell::text(&log.location));
        }
    }
    out += &omitted_causes_line(&task.why);
    if !task.advice.is_empty() {
        out.push('\n');
        out.extend(task.advice.iter().map(causes::render_advice));
    }
    out
}

fn render_job(last_attempt: &JobAttempt, attempts: &[JobAttempt], why: &Why) -> String {
    let mut out = format!("Job {}", cell::text(&last_attempt.job));
    if last_attempt.job != last_attempt.scheduler_id {
        out += &format!(" ({})", cell::text(&last_attempt.scheduler_id));
    }
    out += &format!(
        " of task {}, by {}: {}\n",
        cell::text(&last_attempt.task),
        cell::text(&last_attempt.user),
        cell::state(&last_attempt.state, last_attempt.stale)
    );
    out += &render_causes(why, Subject::Job);
    out += &omitted_causes_line(why);
    if attempts.len() > 1 {
        out += &format!("\n{}", table(&attempt_columns(), attempts));
    }
    out
}

fn render_causes(why: &Why, subject: Subject) -> String {
    let mut out = String::new();
    if why.causes.is_empty() {
        out += "Nothing has failed, been held or been kept waiting.\n";
    }
    out += &causes::render_verdicts(why);
    for cause in why.causes.iter().take(MAX_TABLE_CAUSES) {
        out += &format!("\n{}", causes::render_cause(cause, subject));
    }
    out
}

fn omitted_causes_line(why: &Why) -> String {
    match why.causes.len().saturating_sub(MAX_TABLE_CAUSES) {
        0 => String::new(),
        omitted => format!("\n{} left out; --format json has all.\n", counted(omitted as u64, "smaller cause")),
    }
}

fn attempt_columns() -> Vec<Column<JobAttempt>> {
    let state = |attempt: &JobAttempt| {
        let caveats =
            Caveats { stale: attempt.stale, estimated: attempt.estimated, probe: attempt.probe, ..Caveats::default() };
        cell::attempt_state(&attempt.state, caveats)
    };
    vec![
        Column::text("ID", |attempt: &JobAttempt| cell::text(&attempt.scheduler_id)),
        Column::number("RETRY", |attempt: &JobAttempt| attempt.retry.to_string()),
        Column::text("STATE", state),
        Column::number("EXIT", |attempt: &JobAttempt| cell::exit(attempt.exit_code, attempt.signal)),
        Column::text("SITE", |attempt: &JobAttempt| cell::text(&attempt.site)),
        Column::text("STARTED", |attempt: &JobAttempt| cell::time(attempt.started)),
        Column::number("WALL", |attempt: &JobAttempt| cell::duration(attempt.wall_seconds)),
        Column::number("CPU EFF", |attempt: &JobAttempt| cell::percent(attempt.cpu_efficiency)),
        Column::number("MEMORY", |attempt: &JobAttempt| cell::bytes(attempt.memory_bytes)),
    ]
}
