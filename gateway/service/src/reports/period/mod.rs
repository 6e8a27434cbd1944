//! The report of what a task, a project or a site used in a period.

mod charts;
mod selection;
mod warnings;

use std::cmp::Reverse;

use gridscope_report::description::{Report, Section, Tile, TimeFormatter, UNKNOWN};
use gridscope_report::job::causes_section;
use gridscope_report::table::{Table, TableBuilder, format_amount};
use gridscope_runtime::format;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::field::Field;
use gridscope_schema::tombstone::ANONYMOUS_USER;
use gridscope_store::group_type;
use gridscope_store::query::Filter;

use self::selection::Period;
use super::blank;
use crate::diagnosis::why;
use crate::jobs::JobFilter;
use crate::jobs::groups::GroupKey;
use crate::query::QueryContext;
use crate::usage::{Interval, Usage, UsageReport, UsageRow};
use crate::{Error, Result, tasks, usage};

const MAX_FAILURE_KINDS: usize = 15;

/// A table of usage by one field. It is left out if it would have only one row.
struct Breakdown {
    title: &'static str,
    column: &'static str,
    field: Field,
    name: fn(&GroupKey) -> Option<String>,
}

const BREAKDOWNS: [Breakdown; 4] = [
    Breakdown { title: "By site", column: "Site", field: Field::Site, name: |key| key.site.clone() },
    Breakdown { title: "By VO", column: "VO", field: Field::Vo, name: |key| key.vo.clone() },
    Breakdown { title: "By project", column: "Project", field: Field::Project, name: |key| key.project.clone() },
    Breakdown { title: "By group", column: "Group", field: Field::Group, name: |key| key.group.clone() },
];

group_type! {
    struct EndedAttempts<'a> {
        metrics {
            succeeded: u64 = Sum(Succeeded),
            failed: u64 = Sum(Failed),
            with_energy: u64 = Count(EnergyJoules),
            joules: f64 = Sum(EnergyJoules),
        }
    }
}

group_type! {
    struct FailureKind<'a> {
        by { exit_code: Option<i64> = ExitCode, signal: Option<i64> = Signal, meaning: Option<&'a str> = ExitMeaning }
    }
}

fn hours(seconds: i128) -> f64 {
    seconds as f64 / 3600.0
}

fn percent(value: f64) -> String {
    format::quantity(value, "%")
}

fn wasted_percent(usage: &Usage) -> Option<f64> {
    let core_seconds = usage.total().core_seconds;
    (core_seconds > 0).then(|| 100.0 * usage.wasted_core_seconds() as f64 / core_seconds as f64)
}

fn with_usage_columns(table: TableBuilder<'_, UsageRow>) -> Table {
    table
        .number("Core-hours", "", |row| Some(hours(row.usage.total().core_seconds)))
        .number("GPU-hours", "", |row| Some(hours(row.usage.total().gpu_seconds)))
        .number("Wasted core-hours", "", |row| Some(hours(row.usage.wasted_core_seconds())))
        .number("Wasted", "%", |row| wasted_percent(&row.usage))
        .number("CPU efficiency", "%", |row| Some(100.0 * row.usage.total().cpu_efficiency()?))
        .finish()
}

fn success_rate_tile(succeeded: u64, failed: u64) -> Tile {
    // A rate with any failure must not round to 100 %.
    let max_rate = if failed > 0 { 99.9 } else { 100.0 };
    let ended = succeeded + failed;
    let rate = (ended > 0).then(|| percent((100.0 * succeeded as f64 / ended as f64).min(max_rate)));
    Tile::new(
        "Success rate",
        rate,
        format!("attempts: {} succeeded, {} failed", format::count(succeeded), format::count(failed)),
    )
}

async fn tiles(period: &Period<'_>, by_user: &UsageReport) -> Result<Vec<Tile>> {
    let groups = period.queries().aggregate(EndedAttempts::query(period.ended_attempts().await?)).await?;
    let ended = groups.first();
    let total = by_user.total.total();
    let waste_note =
        wasted_percent(&by_user.total).map(|share| format!("{}: failed, evicted or removed", percent(share)));
    let active_users = by_user.rows.iter().filter(|row| row.key.user.as_deref() != Some(ANONYMOUS_USER)).count();
    let mut tiles = vec![
        Tile::new("Core-hours", Some(format_amount(hours(total.core_seconds))), "claimed"),
        Tile::new("GPU-hours", Some(format_amount(hours(total.gpu_seconds))), "claimed"),
        Tile::new(
            "Wasted core-hours",
            Some(format_amount(hours(by_user.total.wasted_core_seconds()))),
            waste_note.unwrap_or_default(),
        ),
        Tile::new(
            "CPU efficiency",
            total.cpu_efficiency().map(|share| percent(100.0 * share)),
            "of the attempts that have ended",
        ),
        success_rate_tile(ended.map_or(0, |ended| ended.succeeded), ended.map_or(0, |ended| ended.failed)),
        Tile::new("Active users", Some(format::count(active_users as u64)), "accounts"),
    ];
    if let Some(ended) = ended.filter(|ended| ended.with_energy > 0) {
        let note = format!(
            "known, at least in part, for {} of {} attempts",
            format::count(ended.with_energy),
            format::count(ended.count)
        );
        tiles.push(Tile::new("Energy", Some(format::quantity(ended.joules / 3600.0, "Wh")), note));
    }
    Ok(tiles)
}

/// Returns the section on failures. It is empty in a report of everyone's jobs for the role manager, because that role
/// may not see exit codes.
async fn failures_section(period: &Period<'_>) -> Result<Section> {
    let mut failed = period.ended_attempts().await?.and(Filter::in_states([State::Failed, State::Retrying]));
    if *period.queries().scope() != period.context.scope {
        failed = Filter::Any(Vec::new());
    }
    let groups = period.context.aggregate(FailureKind::query(failed)).await?;
    let mut kinds = groups.to_vec();
    kinds.sort_by_key(|kind| Reverse(kind.count));
    let code = |kind: &FailureKind| {
        kind.exit_code.map(|code| code.to_string()).or(kind.signal.map(|signal| format!("signal {signal}")))
    };
    let table = Table::builder("Failures", &kinds[..kinds.len().min(MAX_FAILURE_KINDS)])
        .text("Exit code", code)
        .text("Meaning", |kind| kind.meaning.map(String::from))
        .number("Attempts", "", |kind| Some(kind.count as f64));
    let note = (kinds.len() > MAX_FAILURE_KINDS)
        .then(|| format!("The {MAX_FAILURE_KINDS} commonest of {} kinds.", kinds.len()));
    Ok(Section { note, ..Section::with_tables("Failures", [table.finish()]) })
}

/// Returns the task's causes, if the report is of one task.
async fn causes_of_only_task(period: &Period<'_>) -> Result<Option<Section>> {
    let Period { context, filter, .. } = period;
    let Some([name]) = filter.task_id.as_deref().or(filter.task.as_deref()) else { return Ok(None) };
    // A name that several tasks have is refused, and the report then has all those tasks.
    let task = match tasks::find(context, name, filter).await {
        Ok(Some(task)) => task,
        Ok(None) | Err(Error::Refused(_)) => return Ok(None),
        Err(error) => return Err(error),
    };
    let why = why::of_task(context, &task.selection, &task.managers, &Default::default()).await?;
    Ok(Some(causes_section(&why.causes[..why.causes.len().min(MAX_FAILURE_KINDS)], &[])))
}

async fn monthly_section(period: &Period<'_>, clock: &TimeFormatter) -> Result<Section> {
    const TITLE: &str = "By month, site and VO";
    let rows = period.usage(&[Field::Site, Field::Vo], Some(Interval::Month)).await?.rows;
    let table = Table::builder(TITLE, &rows)
        .text("Month", |row| Some(clock.format_with(row.start?, "%Y-%m")))
        .text("Site", |row| row.key.site.clone())
        .text("VO", |row| row.key.vo.clone());
    Ok(Section {
        note: Some("A month counts only as far as it lies in the period.".into()),
        tables: vec![Table { is_export: true, ..with_usage_columns(table) }],
        ..Section::new(TITLE)
    })
}

/// Returns the subtitle, which shows the period. Without any usage, it shows the range as the caller gave it.
fn subtitle(period: &Period, clock: &TimeFormatter, has_usage: bool) -> String {
    let time = |at: UnixSeconds| clock.format_with(at, "%Y-%m-%d %H:%M");
    if has_usage {
        return format!("{} to {}", time(period.range.start), time(period.range.end));
    }
    let since = period.filter.since.map_or("The beginning".into(), time);
    format!("{since} to {}", period.filter.until.map_or("the end".into(), time))
}

/// Returns the report of the matching jobs between the filter's `since` and `until`.
pub async fn report(context: &QueryContext, filter: JobFilter, time_zone: String) -> Result<Report> {
    let period = Period::new(context, filter, usage::time_zone(&time_zone)?).await?;
    let mut report = blank(context, Some(time_zone))?;
    let clock = report.time_formatter();
    let by_user = period.usage(&[Field::User, Field::Origin], None).await?;
    let attempts_without_hours = period.attempts_without_hours().await?;

    report.title = period.title().await?;
    report.subtitle = Some(subtitle(&period, &clock, !by_user.rows.is_empty()));
    report.live = period.filter.until.is_none_or(|until| until > context.now);
    report.warnings.extend(period.warnings(&by_user, attempts_without_hours).await?);
    report.tiles = tiles(&period, &by_user).await?;
    if attempts_without_hours > 0 {
        for tile in report.tiles.iter_mut().filter(|tile| tile.label.ends_with("hours") && tile.value == "0") {
            tile.value = UNKNOWN.into();
        }
    }

    report.add_sections(causes_of_only_task(&period).await?);
    report.add_sections([Section { charts: period.charts().await?, ..Section::new("Over time") }]);
    for Breakdown { title, column, field, name } in BREAKDOWNS {
        let rows = period.usage(&[field], None).await?.rows;
        if rows.len() > 1 {
            let table = with_usage_columns(Table::builder(title, &rows).text(column, |row| name(&row.key)));
            report.add_sections([Section::with_tables(title, [table])]);
        }
    }
    let users = Table::builder("By user", &by_user.rows)
        .text("User", |row| row.key.user.clone())
        .text("Origin", |row| row.key.origin.clone());
    let users = Section::with_tables("By user", [with_usage_columns(users)]);
    report.add_sections([failures_section(&period).await?, monthly_section(&period, &clock).await?, users]);
    Ok(report)
}
