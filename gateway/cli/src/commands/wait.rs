//! `gridscope wait`

use std::cell::RefCell;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Args;
use gridscope_runtime::format::counted;

use super::lookup;
use crate::client::{Client, Need};
use crate::options::JobSource;
use crate::output::cell;
use crate::queries::task_outcome::TaskOutcomeTask as Task;
use crate::queries::{JobFilter, State, TaskOutcome, task_outcome, unsigned};
use crate::{output, when};

const EXIT_NOT_SUCCEEDED: u8 = 4;
/// The same as that of `timeout`.
const EXIT_TIMED_OUT: u8 = 124;
/// A working agent reports within this time.
const NOTABLE_DELAY: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_GATEWAY_PAUSE: Duration = Duration::from_secs(5);
const MAX_SCHEDULER_PAUSE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Arguments {
    /// A task's whole name, or any id that the scheduler prints, such as 12, 12.0 or 1015_3.
    task: String,
    /// Give up after this time, such as 90, 30m or 2h. A plain number is seconds. By default there is no limit.
    #[arg(long, value_name = "TIME", value_parser = when::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    search: lookup::SearchOptions,
    #[command(flatten)]
    source: JobSource,
}

/// Whether a task in this state has ended. A held task has not, as it can be released.
pub fn has_ended(state: &State) -> bool {
    matches!(state, State::Succeeded | State::Failed | State::Cancelled | State::Unknown)
}

/// What one look at the source has found.
struct Observation {
    task: Option<Task>,
    /// Whether the source knows of all that was submitted before the wait began. Until then, a job that has just been
    /// submitted is missing, and an earlier task of the same name would count in its place.
    is_current: bool,
    reads_scheduler: bool,
    source: String,
}

fn is_scheduler_id(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit() || b"._+".contains(&byte))
}

fn observe(arguments: &Arguments, started: Instant) -> anyhow::Result<Observation> {
    let mut client = Client::for_jobs(&arguments.source, Need::CurrentJobs)?.without_source_note();
    let waited_seconds = started.elapsed().as_secs();
    let filter = arguments.search.filter();
    // `sbatch --parsable` prints `ID;CLUSTER` where there are several clusters.
    let name =
        arguments.task.split_once(';').map(|(id, _)| id).filter(|id| is_scheduler_id(id)).unwrap_or(&arguments.task);
    let own_origins = RefCell::new(Vec::new());
    let query = |client: &mut Client, filter: JobFilter| -> anyhow::Result<_> {
        let data = client.query::<TaskOutcome>(task_outcome::Variables { filter, name: name.into() })?.data;
        own_origins.replace(
            data.me.grants.into_iter().filter(|grant| grant.user.is_some()).map(|grant| grant.origin).collect(),
        );
        // A script must not get the result of another task, whose name only contains this one.
        Ok(data.task.filter(|task| is_scheduler_id(name) || task.name == name || task.id == name))
    };
    let task = lookup::preferring_own(&mut client, &filter, query)?;
    let origins = match &task {
        Some(task) => vec![task.origin.clone()],
        None if arguments.search.origin.is_empty() => own_origins.take(),
        None => arguments.search.origin.clone(),
    };
    let is_found_by_id = task.is_some() && is_scheduler_id(name);
    Ok(Observation {
        task,
        is_current: is_found_by_id || client.knows_last(waited_seconds, &origins) || !client.has_server(),
        reads_scheduler: client.reads_scheduler(),
        source: client.describe_source(),
    })
}

/// Waits until the task has ended. After the first look, a source that fails is asked again.
pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let mut observation = observe(arguments, started)?;
    let mut pause = FIRST_PAUSE;
    let mut last_note = String::new();
    let mut note_once = |note: String| {
        if note != last_note {
            output::note(&note);
            last_note = note;
        }
    };
    let timed_out = loop {
        let remaining = arguments.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
        let is_over = observation.task.as_ref().is_none_or(|task| has_ended(&task.state));
        if is_over && observation.is_current {
            break false;
        }
        if remaining.is_zero() {
            break true;
        }
        std::thread::sleep(pause.min(remaining));
        pause = (pause * 2).min(if observation.reads_scheduler { MAX_SCHEDULER_PAUSE } else { MAX_GATEWAY_PAUSE });
        match observe(arguments, started) {
            Ok(latest) => {
                observation = latest;
                match &observation.task {
                    Some(task) if task.stale => {
                        note_once("note: the task's scheduler has stopped reporting; still waiting".into())
                    }
                    Some(task) if task.state == State::Held => {
                        note_once("note: the task is held; still waiting".into())
                    }
                    _ if !observation.is_current && started.elapsed() > NOTABLE_DELAY => {
                        note_once("note: the scheduler has not reported since this command began; still waiting".into())
                    }
                    _ => {}
                }
            }
            Err(error) => note_once(format!("gridscope: {error:#}; trying again")),
        }
    };
    output::note(format!("source: {}", observation.source));
    if timed_out && !observation.is_current {
        output::note("gridscope: the time ran out before the scheduler's next report, so a new job may be missing");
        return Ok(ExitCode::from(EXIT_TIMED_OUT));
    }
    if let Some(task) = &observation.task {
        let jobs = counted(unsigned(task.size), "job");
        output::print(&format!("{} with {jobs}: {}\n", cell::text(&task.name), cell::state(&task.state, task.stale)))?;
    }
    if timed_out {
        output::note("gridscope: the time is up");
        return Ok(ExitCode::from(EXIT_TIMED_OUT));
    }
    match observation.task {
        Some(task) if task.state == State::Succeeded => Ok(ExitCode::SUCCESS),
        Some(_) => Ok(ExitCode::from(EXIT_NOT_SUCCEEDED)),
        None => anyhow::bail!("no task or job matches {:?}; `gridscope status` lists tasks", arguments.task),
    }
}
