//! Writes the weekly digest: the core-hours that were used and lost, and the most wasteful tasks.

use std::ops::Range;

use gridscope_insight::format_utc;
use gridscope_insight::waste::TaskWaste;
use gridscope_runtime::format::{count, counted};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, UsageRequest};

use crate::Result;
use crate::diagnosis::waste;
use crate::diagnosis::waste::{WasteReport, WasteRequest};
use crate::notifications::DAY;
use crate::notifications::item::{Item, digest_key};
use crate::notifications::recipient::Recipient;
use crate::notifications::settings::Event;
use crate::query::{CallerScope, PilotUsage, QueryContext};

const MAX_LISTED_TASKS: usize = 10;
/// Less waste than this would be rounded to 0 hours, and is not listed.
const MIN_LISTED_HOURS: f64 = 0.5;

/// Returns the digest of the recipient's jobs for one week. The item for a week without jobs is silent.
pub(super) async fn item(context: &QueryContext, recipient: &Recipient<'_>, week: Range<UnixSeconds>) -> Result<Item> {
    let attempts = recipient.jobs.clone().and(Filter::in_table(Table::Attempts));
    let core_hours = core_hours(context, attempts.clone(), week.clone()).await?;
    let request = WasteRequest {
        attempts: attempts.and(Filter::Between(Field::Ended, week.start, week.end - 1)),
        rules: None,
        trial: None,
        max_attempts: waste::MAX_ATTEMPTS,
        max_tasks: MAX_LISTED_TASKS,
    };
    let report = waste::compute(context, request).await?;

    let lost_hours = whole_hours(core_hours.lost);
    let mut lines = vec![
        format!("Attempts that failed, or were held, evicted or removed, took {lost_hours} core-hours."),
        waste_summary(&report),
    ];
    for task in &report.tasks {
        if task.wasted.cores.max(task.wasted.gpus) >= MIN_LISTED_HOURS {
            lines.push(task_line(task));
        }
    }
    let headline = if core_hours.used > 0.0 {
        format!("The week to {}: {} core-hours used", format_utc(week.end), whole_hours(core_hours.used))
    } else {
        String::new()
    };
    Ok(Item {
        key: digest_key(week.end),
        remember_until: week.end + 8 * DAY,
        found_at: context.now,
        event: Event::Digest,
        headline,
        lines,
        page: format!("/findings?since={}&until={}", week.start, week.end),
        task_id: None,
    })
}

#[derive(Default)]
struct CoreHours {
    used: f64,
    /// The part of `used` that went to attempts which failed, or were held, evicted or removed.
    lost: f64,
}

async fn core_hours(context: &QueryContext, attempts: Filter, week: Range<UnixSeconds>) -> Result<CoreHours> {
    let request = UsageRequest {
        filter: attempts,
        range: week,
        boundaries: Vec::new(),
        group_by: vec![Field::State],
        watermarks: context.watermarks.clone(),
    };
    let by_state = context.scoped(CallerScope::Visible).usage(request, PilotUsage::WithoutPayloadHours).await?;
    let mut hours = CoreHours::default();
    for bucket in by_state.iter() {
        hours.used += bucket.usage.core_seconds as f64 / 3600.0;
        if let [Some(state)] = bucket.key.as_slice()
            && state.text().is_some_and(|name| name.parse().is_ok_and(State::is_wasted))
        {
            hours.lost += bucket.usage.lost_core_seconds() as f64 / 3600.0;
        }
    }
    Ok(hours)
}

fn waste_summary(report: &WasteReport) -> String {
    let examined_part = if report.totals.examined < report.attempts {
        format!("the largest {} of ", count(report.totals.examined))
    } else {
        String::new()
    };
    format!(
        "In {examined_part}the {} that ended, the rules find {} core-hours and {} GPU-hours wasted.",
        counted(report.attempts, "attempt"),
        whole_hours(report.totals.wasted.cores),
        whole_hours(report.totals.wasted.gpus)
    )
}

/// Returns a line with a task's waste, its main finding and the advice for that finding.
fn task_line(task: &TaskWaste) -> String {
    let main_finding = &task.findings[0];
    let wasted = if task.wasted.gpus >= MIN_LISTED_HOURS {
        format!("{} GPU-hours", whole_hours(task.wasted.gpus))
    } else {
        format!("{} core-hours", whole_hours(task.wasted.cores))
    };
    let advice = main_finding.worst.advice.as_deref().unwrap_or_default();
    format!("- {} of {}: {wasted}, {}. {advice}", task.task, task.user, main_finding.tag)
}

fn whole_hours(hours: f64) -> String {
    count(hours.round() as u64)
}
