//! The section that shows an attempt's steps, and the errors on its nodes.

use gridscope_runtime::format::counted;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::{Exit, Step};

use crate::description::{Drawing, Section, Table, TimeFormatter};
use crate::plots::{self, Bar, Lane};
use crate::resampling::HostEvent;
use crate::sections;

/// The number of initial steps that the timeline always shows. Later steps are shown only if they failed.
const MAX_LEADING_STEPS: usize = 24;
const MAX_STEP_LANES: usize = 2 * MAX_LEADING_STEPS;

fn with_exit(state: &str, exit: Option<Exit>) -> String {
    match exit {
        Some(Exit::Code(code)) => format!("{state}, exit code {code}"),
        Some(Exit::Signal(signal)) => format!("{state}, signal {signal}"),
        None => state.into(),
    }
}

/// Returns an attempt's state in words, with its exit code or signal.
pub fn attempt_outcome(attempt: &Attempt) -> String {
    let state = if attempt.is_lost() { "outcome unknown" } else { attempt.state.into() };
    with_exit(state, attempt.exit_code.map(Exit::Code).or(attempt.signal.map(Exit::Signal)))
}

fn step_outcome(step: &Step) -> String {
    let state = step.state.as_deref().unwrap_or("unknown").to_lowercase().replace('_', " ");
    with_exit(&state, step.exit)
}

/// Returns a step's lane in the timeline, or `None` if the step has no start time.
fn step_lane(step: &Step) -> Option<Lane> {
    let from = step.started?;
    let to = from + step.wall_seconds.unwrap_or(0);
    let colour = if step.has_failed() {
        "failed"
    } else if step.state.as_deref() == Some("COMPLETED") {
        "succeeded"
    } else {
        "cancelled"
    };
    let name = step.name.as_deref().filter(|name| *name != step.id).unwrap_or_default();
    let label = format!("{} {name}", step.id);
    let note = step_outcome(step);
    let bar = Bar { from, to, colour, hint: format!("{label}: {note}") };
    Some(Lane { label, note, bars: vec![bar] })
}

/// Returns a timeline's lane with a mark for each error, or `None` if there are no errors.
pub fn error_lane(events: &[HostEvent]) -> Option<Lane> {
    let note = match events {
        [] => return None,
        [only] => sections::event_name(only.event.kind).into(),
        _ => counted(events.len() as u64, "error"),
    };
    let bar = |HostEvent { host, event }: &HostEvent| Bar {
        from: event.at,
        to: event.at,
        colour: "failed",
        hint: format!("{host}: {}", sections::event_name(event.kind)),
    };
    Some(Lane { label: "system errors".into(), note, bars: events.iter().map(bar).collect() })
}

fn step_table(steps: &[Step], formatter: &TimeFormatter) -> Table {
    Table::builder("Steps", steps)
        .text("Step", |step| Some(step.id.clone()))
        .text("Name", |step| step.name.clone())
        .text("Outcome", |step| Some(step_outcome(step)))
        .text("Started", |step| Some(formatter.format(step.started?)))
        .number("Wall time", "s", |step| Some(step.wall_seconds? as f64))
        .number("CPU time", "s", |step| Some(step.cpu_millis? as f64 / 1000.0))
        .number("Memory", "B", |step| Some(step.memory_bytes? as f64))
        .finish()
}

/// Draws the attempt, its steps and the errors. Returns `None` if the attempt's times are unknown or implausible.
fn timeline(
    attempt: &Attempt,
    as_of: Option<UnixSeconds>,
    events: &[HostEvent],
    formatter: &TimeFormatter,
) -> Option<Drawing> {
    if attempt.is_implausible {
        return None;
    }
    let from = attempt.started?;
    let to = if attempt.is_open { as_of? } else { attempt.ended? };
    let job_bar = Bar { from, to, colour: attempt.state.into(), hint: attempt_outcome(attempt) };
    let mut lanes = vec![Lane { label: "the job".into(), note: attempt_outcome(attempt), bars: vec![job_bar] }];
    let steps = attempt.accounting.steps.iter().enumerate();
    let shown_steps = steps.filter(|(index, step)| *index < MAX_LEADING_STEPS || step.has_failed());
    lanes.extend(shown_steps.filter_map(|(_, step)| step_lane(step)).take(MAX_STEP_LANES));
    if let Some(lane) = error_lane(events) {
        lanes.push(lane);
    }
    Some(plots::timeline("The job, its steps and its nodes' errors", &lanes, from, to, formatter))
}

/// Returns the section with an attempt's steps and errors. `as_of` is when a running attempt was last reported.
pub fn section(
    attempt: &Attempt,
    as_of: Option<UnixSeconds>,
    events: &[HostEvent],
    formatter: &TimeFormatter,
) -> Section {
    let steps = &attempt.accounting.steps;
    let mut section = Section::with_tables(
        "Steps and errors",
        [step_table(steps, formatter), sections::error_table(events, formatter)],
    );
    if !section.is_empty()
        && let Some(drawing) = timeline(attempt, as_of, events, formatter)
    {
        section.drawings.push(drawing);
    }
    let dropped_steps = u64::from(attempt.accounting.step_count).saturating_sub(steps.len() as u64);
    if dropped_steps > 0 {
        section.note = Some(format!("Not kept: {}.", counted(dropped_steps, "further step")));
    }
    section
}
