//! Collects the items that are new for one recipient, with one module for each kind of event.

mod budgets;
mod digest;
mod incidents;
mod tasks;

use std::ops::Range;

use gridscope_schema::UnixSeconds;

use super::item::{Item, digest_key};
use super::outbox::Outbox;
use super::recipient::Recipient;
use super::settings::Event;
use crate::background::isolated;
use crate::query::QueryContext;

#[derive(Default)]
pub struct CollectedItems {
    pub items: Vec<Item>,
    /// A message for each kind of item that could not be collected.
    pub problems: Vec<String>,
}

/// Returns the items that the recipient wants and that its outbox has not had yet.
///
/// `digest_week` is the week whose digest may be due.
pub async fn new_items(
    context: &QueryContext,
    recipient: &Recipient<'_>,
    outbox: &Outbox,
    digest_week: Option<Range<UnixSeconds>>,
) -> CollectedItems {
    let since = outbox.search_start(context.now);
    let mut results = Vec::new();
    if recipient.wants(Event::Incident) {
        results.push(isolated(incidents::items(context, recipient, since, outbox)).await);
    }
    if recipient.wants(Event::Budget) {
        results.push(isolated(budgets::items(context, recipient, outbox)).await);
    }
    if recipient.wants(Event::Finished) || recipient.wants(Event::Failing) || recipient.wants(Event::Held) {
        results.push(isolated(tasks::items(context, recipient, since, &outbox.remembered)).await);
    }
    if recipient.wants(Event::Digest)
        && let Some(week) = digest_week
        && week.end > outbox.since
        && !outbox.remembered.contains_key(&digest_key(week.end))
    {
        results.push(isolated(digest::item(context, recipient, week)).await.map(|item| vec![item]));
    }

    let mut collected = CollectedItems::default();
    for result in results {
        match result {
            Ok(items) => collected.items.extend(items),
            Err(problem) => collected.problems.push(format!("{}: {problem}", recipient.key)),
        }
    }
    collected.items.retain(|item| recipient.wants(item.event) && !outbox.remembered.contains_key(&item.key));
    collected
}
