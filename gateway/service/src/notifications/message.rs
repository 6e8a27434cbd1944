//! Turns an outbox's items into the text of a message.

use gridscope_insight::verdict::Confidence;
use gridscope_insight::{Cause, FindingKind, describe_blame};
use gridscope_runtime::format::{count, counted};

use super::channels::{MAX_POST_CHARACTERS, Message, escape_for_chat};
use super::item::{Item, incident_key};
use super::settings::Event;
use crate::Result;
use crate::background::isolated;
use crate::diagnosis::errors::CallerErrors;
use crate::diagnosis::why;
use crate::jobs::selection::Selection;
use crate::query::QueryContext;

/// The number of characters that a message reserves for saying how many items did not fit.
const RESERVED_CHARACTERS: usize = 100;

/// Returns the text as one line of limited length, with no control characters. A job's name can contain anything.
pub fn plain(text: &str) -> String {
    let line = text.replace(char::is_control, " ");
    if line.chars().count() > 600 { line.chars().take(600).chain(['…']).collect() } else { line }
}

/// Returns the lines that explain a task's main failure or hold.
async fn verdict(context: &QueryContext, task_id: &str, event: Event) -> Result<Vec<String>> {
    let causes = why::of_task(context, &Selection::whole(task_id), &[], &CallerErrors::default()).await?.causes;
    let with_verdict = || causes.iter().filter_map(|cause| Some((cause, cause.verdict.as_ref()?)));
    let is_current =
        |cause: &Cause| cause.current_jobs > 0 && (cause.example.kind == FindingKind::Hold || event != Event::Held);
    let Some((cause, verdict)) = with_verdict().find(|(cause, _)| is_current(cause)).or(with_verdict().next()) else {
        return Ok(Vec::new());
    };
    let lead = if verdict.confidence == Confidence::Likely { "Likely at fault" } else { "At fault" };
    let mut lines = vec![
        format!("Mostly, {}. {lead}: {}.", cause.example.meaning, describe_blame(cause.example.blame)),
        verdict.evidence.clone(),
        cause.example.advice.clone(),
    ];
    if cause.error.as_ref().is_some_and(|error| error.text.is_some()) {
        lines.insert(0, format!("{}: {}", counted(cause.jobs, "job"), cause.title()));
    }
    if !cause.remedies.is_empty() {
        lines.push(format!("`gridscope why {task_id}` has the lines and commands for all of these jobs."));
    }
    Ok(lines)
}

async fn text_of(context: &QueryContext, item: &Item, url: Option<&str>) -> String {
    let mut lines = [std::slice::from_ref(&item.headline), &item.lines].concat();
    if let Some(task) = &item.task_id {
        lines.extend(isolated(verdict(context, task, item.event)).await.unwrap_or_else(|problem| {
            tracing::warn!(task, problem, "cannot explain a task for a notification");
            vec!["The cause could not be determined in time. Run `gridscope why`.".into()]
        }));
    }
    lines.extend(url.map(|url| format!("{url}{}", item.page)));
    Vec::from_iter(lines.iter().map(|line| plain(line))).join("\n")
}

/// Writes the message for `items`. `more` is the number of further items, which the message only counts. Returns `None`
/// if there is nothing to send.
pub async fn compose(context: &QueryContext, items: &[Item], more: u64) -> Result<Option<Message>> {
    let incidents = crate::incidents::all(context).await?;
    let silenced = Vec::from_iter(incidents.iter().filter(|incident| incident.is_silenced).map(incident_key));
    let items = Vec::from_iter(items.iter().filter(|item| !silenced.contains(&item.key)));
    let total = items.len() as u64 + more;
    let address = crate::address::Address::read(context.records()).await?;
    let url = address.as_ref().map(|address| address.url.trim_end_matches('/'));
    let mut parts = Vec::new();
    let mut length = RESERVED_CHARACTERS;
    for item in &items {
        let text = text_of(context, item, url).await;
        length += escape_for_chat(&text).chars().count() + 2;
        if length > MAX_POST_CHARACTERS {
            break;
        }
        parts.push(text);
    }
    let subject = match items.first() {
        None if total == 0 => return Ok(None),
        Some(first) if total == 1 => plain(&first.headline),
        Some(first) => format!("{}, and {} more", plain(&first.headline), count(total - 1)),
        None => format!("{} could not be delivered in time", counted(total, "notification")),
    };
    match total - parts.len() as u64 {
        0 => {}
        _ if parts.is_empty() => parts.push(format!("{subject}.")),
        rest => parts.push(format!("And {} more.", count(rest))),
    }
    let mark = if context.is_simulated() { "Simulated: " } else { "" };
    Ok(Some(Message { subject: format!("{mark}{subject}"), body: format!("{mark}{}\n", parts.join("\n\n")) }))
}
