//! The report of what a task, a project or a site used in a period.

mod charts;
mod columns;
mod monthly;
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

use self::columns::{hours, wasted_percent};
use self::selection::Period;
use super::blank;
use crate::diagnosis::why;
use crate::jobs::JobFilter;
use crate::jobs::groups::check_field_count;
use crate::query::QueryContext;
use crate::usage::{UsageReport, UsageRow};
use crate::{Error, Result, tasks, usage};

const MAX_FAILURE_KINDS: usize = 15;

/// The fields that get a table of their own, unless it would have only one row.
const BREAKDOWNS: [Field; 7] =
    [Field::Site, Field::Vo, Field::Project, Field::Group, Field::Partition, Field::Qos, Field::Application];

/// What a period report is about, and what it shows.
pub struct PeriodRequest {
    pub filter: JobFilter,
    pub time_zone: String,
    /// The fields by which each month's usage is divided.
    pub by: Vec<Field>,
    /// Whether the report may name people.
    pub with_names: bool,
}

group_type! {
    struct EndedAttempts<'a> {
        metrics {
            succeeded: u64 = Sum(Succeeded),
            failed: u64 = Sum(Failed),
        }
    }
}

group_type! {
    struct FailureKind<'a> {
        by { exit_code: Option<i64> = ExitCode, signal: Option<i64> = Signal, meaning: Option<&'a str> = ExitMeaning }
    }
}

fn percent(value: f64) -> String {
    format::quantity(value, "%")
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
    let usage = &by_user.total;
    let left_out = |what: &str, core_seconds: i128| match core_seconds {
        0 => format!("{what} for all core-hours"),
        _ => format!("not {what} for {} core-hours", format_amount(hours(core_seconds))),
    };
    if let Some(seconds) = usage.billing_seconds() {
        tiles.push(Tile::new(
            "Billing-hours",
            Some(format_amount(seconds / 3600.0)),
            left_out("known", usage.unbilled_core_seconds()),
        ));
    }
    if let Some(joules) = usage.energy_joules() {
        tiles.push(Tile::new(
            "Energy",
            Some(format::quantity(joules / 3600.0, "Wh")),
            left_out("measured", usage.unmetered_core_seconds()),
        ));
    }
    if let Some(grams) = usage.co2_grams() {
        let detail = match usage.joules_without_factor().filter(|joules| *joules > 0.0) {
            Some(joules) => format!("without {} that has no CO2 factor", format::quantity(joules / 3600.0, "Wh")),
            None => "from the measured energy".into(),
        };
        tiles.push(Tile::new("CO2", Some(format!("{} kg", format_amount(grams / 1000.0))), detail));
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

fn usage_table(table: TableBuilder<'_, UsageRow>) -> Table {
    columns::with_billing(columns::with_usage(table, |row| &row.usage), |row| &row.usage).omit_if_empty().finish()
}

/// Returns the sections with the usage by single fields, and then the section with the energy by site and project.
async fn breakdown_sections(period: &Period<'_>) -> Result<Vec<Section>> {
    let mut sections = Vec::new();
    let mut energy_tables = Vec::new();
    for field in BREAKDOWNS {
        let rows = period.usage(&[field], None).await?.rows;
        let heading = columns::heading(field).unwrap_or_default();
        let title = format!("By {}", columns::in_sentence(heading));
        let table = || Table::builder(&title, &rows).text(heading, |row| period.shown_value(&row.key, field));
        if rows.len() > 1 {
            sections.push(Section::with_tables(&title, [usage_table(table())]));
        }
        if matches!(field, Field::Site | Field::Project) && rows.iter().any(|row| row.usage.energy_joules().is_some()) {
            energy_tables.push(columns::with_energy(table(), |row| &row.usage).finish());
        }
    }
    sections.push(Section::with_tables("Energy", energy_tables));
    Ok(sections)
}

fn check_request(request: &PeriodRequest) -> Result<()> {
    if request.by.iter().any(|field| columns::heading(*field).is_none()) {
        let names = columns::KEYS.map(|(_, heading)| columns::in_sentence(heading)).join(", ");
        return Err(format!("a report divides usage only by: {names}").into());
    }
    check_field_count(&request.by)?;
    let JobFilter { user, task, task_id, .. } = &request.filter;
    if !request.with_names
        && (request.by.contains(&Field::User) || user.is_some() || task.is_some() || task_id.is_some())
    {
        return Err("a report without names cannot be by user, nor of one user or task".into());
    }
    Ok(())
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
pub async fn report(context: &QueryContext, request: PeriodRequest) -> Result<Report> {
    check_request(&request)?;
    let PeriodRequest { filter, time_zone, by, with_names } = request;
    let mut period = Period::new(context, filter, usage::time_zone(&time_zone)?).await?;
    let mut report = blank(context, Some(time_zone))?;
    let clock = report.time_formatter();
    let by_user = period.usage(&[Field::User, Field::Origin], None).await?;
    let attempts_without_hours = period.attempts_without_hours().await?;
    if !with_names {
        period.hidden_names = Some(by_user.rows.iter().filter_map(|row| row.key.user.clone()).collect());
    }

    report.title = period.title().await?;
    report.subtitle = Some(subtitle(&period, &clock, !by_user.rows.is_empty()));
    report.live = period.filter.until.is_none_or(|until| until > context.now);
    report.warnings.extend(period.warnings(&by_user, attempts_without_hours).await?);
    let coverage = by_user.coverage(context).await?.share;
    report.add_facts([(
        "Coverage",
        Some(
            coverage.map_or("unknown".into(), |share| format!("{} % of the period has data", (100.0 * share).floor())),
        ),
    )]);
    report.tiles = tiles(&period, &by_user).await?;
    if attempts_without_hours > 0 {
        for tile in report.tiles.iter_mut().filter(|tile| tile.label.ends_with("hours") && tile.value == "0") {
            tile.value = UNKNOWN.into();
        }
    }

    report.add_sections(causes_of_only_task(&period).await?);
    report.add_sections([Section { charts: period.charts().await?, ..Section::new("Over time") }]);
    let site_work = period.site_work().await?;
    report.add_sections([monthly::pledge_section(&site_work, &clock)]);
    report.add_sections(breakdown_sections(&period).await?);
    let (by_month, export) = period.monthly_section(&by, &site_work, &clock).await?;
    report.export = Some(export);
    report.add_sections([failures_section(&period).await?, by_month]);
    if with_names {
        let users = Table::builder("By user", &by_user.rows)
            .text("User", |row| row.key.user.clone())
            .text("Origin", |row| row.key.origin.clone());
        report.add_sections([Section::with_tables("By user", [usage_table(users)])]);
    }
    Ok(report)
}
