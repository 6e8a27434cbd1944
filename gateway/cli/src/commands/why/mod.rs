//! `gridscope why`

pub(super) mod causes;

use anyhow::Context;
use clap::Args;
use gridscope_runtime::format::counted;
use serde_json::Value;

use self::causes::Subject;
use super::{lookup, subject};
use crate::client::{Client, Need};
use crate::job_errors::{JobErrors, Target};
use crate::options::{JobSource, LogFolder};
use crate::output;
use crate::output::cell::Caveats;
use crate::output::{Column, Format, Output, cell, table, wrapped};
use crate::queries::explain_job::JobAttempt;
use crate::queries::explain_task::{CauseKind, ExplainTaskTask as Task};
use crate::queries::{
    ExplainJob, ExplainTask, JobFilter, JobScript, Response, TaskScript, Why, explain_job, explain_task, field,
    job_script, task_script, unsigned,
};

pub(super) const WITHDRAWN: &str = "the job has just been withdrawn";
/// The number of causes that a table shows. JSON and CSV have all causes.
const MAX_TABLE_CAUSES: usize = 12;
/// The number of each cause's jobs that JSON and CSV list for a task. It is the gateway's limit.
const MAX_EXAMPLES: i64 = 10_000;

#[derive(Args)]
pub struct Arguments {
    /// A job's scheduler id, such as 12.0 or 1015_3; a cluster's or an array's id; a task's name, or a unique prefix of the
    /// name; or an HTCondor event log, or a folder with such logs. By default your latest task that has failed, is held or waits.
    #[arg(value_name = "JOB|TASK|PATH")]
    subject: Option<String>,
    /// If the first argument is a task or a path, one of its jobs, by its id or its DAG node's name.
    job: Option<String>,
    /// Print the remedies for all affected jobs as a shell script. gridscope runs nothing itself.
    #[arg(long, conflicts_with = "format")]
    script: bool,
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
    let filter = arguments.search.filter();
    let format = arguments.output.format;
    let subject = match subject {
        Some(name) => subject::open(name, job.as_deref(), source, log_folder, Need::CurrentJobsAndSlots)?,
        None => {
            let mut client = Client::for_jobs(source, Need::CurrentJobsAndSlots)?;
            let Some(name) = lookup::latest_trouble(&mut client, &filter)? else {
                output::note("no job of yours has failed, is held or waits");
                client.note_freshness(false);
                return Ok(output::print(if format == Format::Json { "{\"causes\": []}\n" } else { "" })?);
            };
            subject::Subject { client, name, job: None, log_folder: log_folder.logs.clone() }
        }
    };
    let mut client = subject.client;
    let folder = subject.log_folder.as_deref();

    if let Some(job) = lookup::find_job(&mut client, &subject.name, subject.job.as_deref(), &filter)? {
        let errors = JobErrors::read(&mut client, &Target { task_id: &job.task_id, user: &job.user, folder })?;
        if !arguments.script {
            return print_job(&mut client, job.job_id, &errors, format);
        }
        let response = client.query::<JobScript>(job_script::Variables { id: job.job_id, errors: errors.groups() })?;
        return Ok(output::print(&response.data.job.context(WITHDRAWN)?.why.script)?);
    }
    let task = lookup::find_task(&mut client, &subject.name, &filter)?;
    let errors = JobErrors::read(&mut client, &Target { task_id: &task.id, user: &task.user, folder })?;
    if !arguments.script {
        return print_task(&mut client, task.id, &errors, format);
    }
    let response = client.query::<TaskScript>(task_script::Variables { name: task.id, errors: errors.groups() })?;
    Ok(output::print(&response.data.task.context(WITHDRAWN)?.why.script)?)
}

fn print_task(client: &mut Client, id: String, errors: &JobErrors, format: Format) -> anyhow::Result<()> {
    let variables = explain_task::Variables {
        filter: JobFilter::default(),
        errors: errors.groups(),
        name: id,
        max_examples: MAX_EXAMPLES,
    };
    let mut json = client.query::<ExplainTask>(variables)?.json["task"].take();
    anyhow::ensure!(!json.is_null(), WITHDRAWN);
    causes::complete(&mut json["why"], errors, true);
    let task = Response::<Task>::from_json(json)?;
    match format {
        Format::Json => {
            let mut members = task.as_field().members_without(field!(task.why));
            members.extend([
                field!(task.why.advice).entry(),
                field!(task.why.causes).entry(),
                field!(task.why.incidents).entry(),
            ]);
            output::print_json(&members.into())?;
        }
        Format::Csv => print_causes_csv(field!(task.why.causes).json_items())?,
        Format::Table => output::print(&render_task(&task.data))?,
    }
    client.note_freshness(task.data.stale);
    Ok(())
}

fn print_job(client: &mut Client, id: String, errors: &JobErrors, format: Format) -> anyhow::Result<()> {
    let mut json = client
        .query::<ExplainJob>(explain_job::Variables { id, errors: errors.groups(), max_examples: 1 })?
        .json["job"]
        .take();
    anyhow::ensure!(!json.is_null(), WITHDRAWN);
    causes::complete(&mut json["why"], errors, true);
    let job = Response::<explain_job::ExplainJobJob>::from_json(json)?;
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
            if log.location.ends_with(".dagman.out") {
                out += "`gridscope why` with that file also shows the nodes' PRE and POST scripts.\n";
            }
        }
    }
    out + &omitted_causes_line(&task.why)
}

fn render_job(last_attempt: &JobAttempt, attempts: &[JobAttempt], why: &Why) -> String {
    let mut out = format!("Job {}", cell::text(&last_attempt.job));
    if last_attempt.job != last_attempt.scheduler_id {
        out += &format!(" ({})", cell::text(&last_attempt.scheduler_id));
    }
    if last_attempt.task != last_attempt.job {
        out += &format!(" of task {}", cell::text(&last_attempt.task));
    }
    out +=
        &format!(", by {}: {}\n", cell::text(&last_attempt.user), cell::state(&last_attempt.state, last_attempt.stale));
    out += &render_causes(why, Subject::Job);
    out += &omitted_causes_line(why);
    if attempts.len() > 1 {
        out += &format!("\n{}", table(&attempt_columns(), attempts));
    }
    out
}

fn render_causes(why: &Why, subject: Subject) -> String {
    let mut out = String::new();
    if why.causes.iter().all(|cause| cause.kind == CauseKind::Usage) {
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
