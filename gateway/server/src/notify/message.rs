//! Turns an outbox's items into the text of a message.

use async_graphql::Result;
use gridscope_runtime::format::{count, counted};

use super::channels::{LONGEST_POST, Message, inert};
use super::news::Item;
use super::{Event, news};
use crate::graphql::why;
use crate::graphql::why::CauseKind;
use crate::reads::QueryContext;
use crate::watch::isolated;

/// Of a message's length, this much is left for the count of the items that do not fit.
const RESERVED_CHARACTERS: usize = 100;

/// One line, whatever a job calls itself.
pub fn plain(text: &str) -> String {
    let line = text.replace(char::is_control, " ");
    if line.chars().count() > 600 { line.chars().take(600).chain(['…']).collect() } else { line }
}

async fn verdict(reads: &QueryContext, task: &str, event: Event) -> Result<Vec<String>> {
    let causes = why::explain(reads, task, None, &[]).await?.causes;
    let is_meant =
        |cause: &&why::Cause| cause.current_jobs > 0 && (cause.kind == CauseKind::Hold || event != Event::Held);
    let judged = || causes.iter().filter(|cause| cause.evidence.is_some());
    Ok(judged().find(is_meant).or(judged().next()).map(why::Cause::in_brief).unwrap_or_default())
}

async fn text_of(reads: &QueryContext, item: &Item, url: Option<&str>) -> String {
    let mut lines = [std::slice::from_ref(&item.headline), &item.lines].concat();
    if let Some(task) = &item.task {
        lines.extend(isolated(verdict(reads, task, item.event)).await.unwrap_or_else(|problem| {
            tracing::warn!(task, problem, "cannot explain a task for a notification");
            vec!["Its cause could not be worked out just now; `gridscope why` may tell.".into()]
        }));
    }
    lines.extend(url.map(|url| format!("{url}{}", item.page)));
    Vec::from_iter(lines.iter().map(|line| plain(line))).join("\n")
}

/// `more` counts further items, which are not at hand. `None` if there is nothing to say.
pub async fn compose(reads: &QueryContext, items: &[Item], more: u64) -> Result<Option<Message>> {
    let incidents = crate::incidents::all(reads).await?;
    let silenced = Vec::from_iter(incidents.iter().filter(|incident| incident.is_silenced).map(news::incident_key));
    let items = Vec::from_iter(items.iter().filter(|item| !silenced.contains(&item.key)));
    let total = items.len() as u64 + more;
    let address = reads.gateway.address().await?;
    let url = address.as_ref().map(|address| address.url.trim_end_matches('/'));
    let mut parts = Vec::new();
    let mut length = RESERVED_CHARACTERS;
    for item in &items {
        let text = text_of(reads, item, url).await;
        length += inert(&text).chars().count() + 2;
        if length > LONGEST_POST {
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
    let mark = if reads.gateway.simulation.is_some() { "Simulated: " } else { "" };
    Ok(Some(Message { subject: format!("{mark}{subject}"), body: format!("{mark}{}\n", parts.join("\n\n")) }))
}
