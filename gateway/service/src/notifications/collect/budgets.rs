//! Collects the items for budgets that are nearly or fully used.

use gridscope_insight::format_utc;
use gridscope_report::table::format_amount;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_store::query::Filter;

use crate::budgets::{Budget, BudgetStatus};
use crate::notifications::item::Item;
use crate::notifications::outbox::Outbox;
use crate::notifications::recipient::Recipient;
use crate::notifications::settings::Event;
use crate::query::{CallerScope, QueryContext};
use crate::{Result, budgets};

const WARNING_PERCENT: u32 = 80;
const FULL_PERCENT: u32 = 100;

/// Returns the key for a budget's reaching of a level. A budget that is raised or renewed has other keys.
fn key(origin: &str, budget: &Budget, percent: u32) -> String {
    format!("budget {percent} {} {} {} {origin} {}", budget.since.0, budget.amount, budget.unit.name(), budget.project)
}

/// Returns an item for each current budget of the recipient's projects that has reached a level.
pub(super) async fn items(context: &QueryContext, recipient: &Recipient<'_>, outbox: &Outbox) -> Result<Vec<Item>> {
    let mut budgets = budgets::all(context).await?;
    budgets.retain(|(origin, budget)| {
        budget.until.is_none_or(|until| until.0 > context.now)
            && !outbox.remembered.contains_key(&key(origin, budget, FULL_PERCENT))
    });
    if !budgets.is_empty() && recipient.jobs != Filter::EVERYTHING {
        let mut projects =
            budgets::projects_with_jobs(&context.scoped(CallerScope::Visible), recipient.jobs.clone()).await?;
        projects.extend(recipient.led_projects.iter().cloned());
        budgets.retain(|(origin, budget)| projects.contains(&(origin.clone(), budget.project.clone())));
    }
    let mut items = Vec::new();
    for (origin, budget) in budgets {
        items.extend(item_for(context, &budgets::status(context, origin, budget).await?));
    }
    Ok(items)
}

fn item_for(context: &QueryContext, status: &BudgetStatus) -> Option<Item> {
    let BudgetStatus { origin, budget, used, .. } = status;
    let percent = 100.0 * used / budget.amount;
    let level = [FULL_PERCENT, WARNING_PERCENT].into_iter().find(|level| percent >= f64::from(*level))?;
    let state = if level == FULL_PERCENT { "all".into() } else { format!("{} %", percent.floor()) };
    let mut lines = vec![format!(
        "{} of {} {} at {origin}, since {}.",
        format_amount(*used),
        format_amount(budget.amount),
        budget.unit.name(),
        format_utc(budget.since.0)
    )];
    lines.extend(status.runs_out_at.map(|at| format!("At the current rate, the rest runs out at {}.", format_utc(at))));
    Some(Item {
        key: key(origin, budget, level),
        remember_until: budget.until.map_or(PLAUSIBLE_DATES.end, |until| until.0),
        found_at: context.now,
        event: Event::Budget,
        headline: format!("The project {} has used {state} of its budget", budget.project),
        lines,
        page: "/usage".into(),
        task_id: None,
    })
}
