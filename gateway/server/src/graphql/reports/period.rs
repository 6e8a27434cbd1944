//! What a task, a project or a site used over a period.

use std::collections::BTreeMap;
use std::ops::Range;

use async_graphql::Result;
use gridscope_report::description::{Chart, ChartKind, Clock, Line, Report, Section, Tile, UNKNOWN};
use gridscope_report::table::{Builder, Table, amount};
use gridscope_runtime::format;
use gridscope_schema::attempt::State;
use gridscope_schema::field::Field;
use gridscope_schema::{UnixSeconds, field};
use gridscope_store::query::{Aggregation, Filter, Metric, PageRequest, UsageTotals};
use gridscope_store::scope::Scope;

use super::blank;
use crate::graphql::coverage::Sources;
use crate::graphql::filter::{JobFilter, ended_within, state_filter};
use crate::graphql::groups::GroupKey;
use crate::graphql::query::totals_scope;
use crate::graphql::scalars::{Retries, Time};
use crate::graphql::usage;
use crate::graphql::usage::{Interval, Usage, UsageReport, UsageRow};
use crate::reads::QueryContext;

const DAY: i64 = 86_400;
const MAX_CAUSES: usize = 15;
/// A label, a colour, and the states whose time it is.
const OUTCOMES: [(&str, &str, &[State]); 6] = [
    ("succeeded", "succeeded", &[State::Succeeded]),
    ("failed", "failed", &[State::Failed, State::Retrying]),
    ("evicted or held", "evicted", &[State::Evicted, State::Held]),
    ("cancelled", "cancelled", &[State::Cancelled]),
    ("outcome unknown", "other", &[State::Unknown]),
    ("unfinished", "running", &[State::Pending, State::Running, State::Transferring]),
];

type Seconds = fn(UsageTotals) -> i128;
type Name = fn(&GroupKey) -> Option<String>;

fn hours(seconds: i128) -> f64 {
    seconds as f64 / 3600.0
}

fn all(usage: &Usage) -> UsageTotals {
    usage.sum(|_| true)
}

fn wasted_percent(usage: &Usage) -> Option<f64> {
    (all(usage).core_seconds > 0).then(|| 100.0 * usage.wasted() as f64 / all(usage).core_seconds as f64)
}

fn with_figures(table: Builder<'_, UsageRow>) -> Table {
    table
        .number("Core-hours", "", |row| Some(hours(all(&row.usage).core_seconds)))
        .number("GPU-hours", "", |row| Some(hours(all(&row.usage).gpu_seconds)))
        .number("Wasted core-hours", "", |row| Some(hours(row.usage.wasted())))
        .number("Wasted", "%", |row| wasted_percent(&row.usage))
        .number("CPU efficiency", "%", |row| Some(100.0 * all(&row.usage).cpu_efficiency()?))
        .done()
}

fn is_named(row: &&usage::UsageRow) -> bool {
    row.key.user.as_deref() != Some(gridscope_schema::remains::ANONYMOUS_USER)
}

struct Period<'a> {
    reads: &'a QueryContext,
    scope: Scope,
    /// As it was given.
    filter: JobFilter,
    /// Where the filter has no end, that of its jobs.
    range: Range<UnixSeconds>,
    zone: jiff::tz::TimeZone,
}

impl Period<'_> {
    async fn usage(&self, fields: &[Field], interval: Option<Interval>) -> Result<UsageReport> {
        let filter =
            JobFilter { since: Some(Time(self.range.start)), until: Some(Time(self.range.end)), ..self.filter.clone() };
        usage::usage(self.reads, &self.scope, &filter, fields, interval.map(|interval| (interval, self.zone.clone())))
            .await
    }

    /// The attempts that ended in it, without CRAB's probes.
    async fn ended(&self) -> Result<Filter> {
        let rows = self.filter.selection().and(self.filter.level(self.reads).await?);
        let within = ended_within(self.filter.since, self.filter.until).and(Filter::is(Field::Role, "probe").negated());
        Ok(rows.and(Filter::in_table(field::Table::Attempts)).and(within))
    }

    async fn title(&self) -> Result<String> {
        let JobFilter { task, task_id, project, group, vo, site, host, partition, user, origin, tag, .. } =
            &self.filter;
        let mut task = task.clone();
        if let Some([_]) = task_id.as_deref() {
            let rows = self.reads.page(PageRequest::first(self.filter.selection(), &[], 1)).await?.rows;
            task = Some(rows.into_iter().map(|row| row.attempt.description.task).collect());
        }
        let parts = [
            ("Task", &task),
            ("Project", project),
            ("Group", group),
            ("VO", vo),
            ("Site", site),
            ("Machine", host),
            ("Partition", partition),
            ("User", user),
            ("Origin", origin),
            ("Tag", tag),
        ];
        let named = Vec::from_iter(
            parts.iter().filter_map(|(kind, names)| Some(format!("{kind} {}", names.as_ref()?.join(", ")))),
        );
        Ok(if named.is_empty() { "Usage report".into() } else { named.join("; ") })
    }

    /// How many attempts ran, and lack the cores or the times that would give them hours.
    async fn uncounted(&self) -> Result<u64> {
        let lacks_cores = Filter::Known(Field::RunStart).and(Filter::Known(Field::Cpus).negated());
        let lacks_times = state_filter([State::Succeeded]).and(Filter::Between(Field::RunStart, 1, i64::MAX).negated());
        let rows = self.filter.attempts(Retries::All).and(Filter::Any(vec![lacks_cores, lacks_times]));
        Ok(self
            .reads
            .aggregate_within(&self.scope, Aggregation::new(rows, &[], &[]))
            .await?
            .iter()
            .map(|all| all.count)
            .sum())
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let (identity, filter, mut warnings) = (&self.reads.identity, &self.filter, Vec::new());
        let has_sites =
            filter.site.as_ref().is_some_and(|sites| sites.iter().all(|site| identity.looks_after(site, &[])));
        let leads = |name: &String| identity.grants.iter().any(|(grant, _)| grant.projects.contains(name));
        let has_projects = filter.project.as_ref().is_some_and(|names| names.iter().all(leads));
        if self.scope != Scope::everything() && !has_sites && !has_projects {
            warnings.push(format!("It counts only the jobs that {} may see.", identity.author()));
        }
        let titled = JobFilter { since: filter.since, until: filter.until, ..JobFilter::default() };
        let (task, task_id, project, group, vo, site, host, partition, user, origin, tag) = Default::default();
        if (JobFilter { task, task_id, project, group, vo, site, host, partition, user, origin, tag, ..filter.clone() })
            != titled
        {
            warnings.push("Further filters apply, beside those in the title.".into());
        }
        let unfinished = filter.selection().and(Filter::Known(Field::Until).negated());
        let request = Aggregation::new(unfinished, &[Field::Origin, Field::Scheduler], &[]);
        for source in self.reads.aggregate_within(&self.scope, request).await?.iter() {
            let names: (String, String) = [0, 1].map(|part| source.text(part).unwrap_or_default().to_owned()).into();
            let heard = self.reads.clocks.get(&names).filter(|at| **at < self.range.end || filter.until.is_none());
            if let Some(at) = heard.filter(|_| self.reads.is_stale(&names.0, &names.1)) {
                let at = Clock(self.zone.clone()).time(*at);
                warnings.push(format!(
                    "{} has not been heard from since {at}, so its unfinished jobs count only until then.",
                    names.0
                ));
            }
        }
        let coverage = Sources::behind(self.reads, &self.scope, filter.selection()).await?.coverage(&self.range);
        if let Some(share) = coverage.share.filter(|_| filter.since.is_some() && !coverage.partial.is_empty()) {
            let (share, partial) = (
                if share < 0.01 { "Under 1".into() } else { (share * 100.0).floor().to_string() },
                coverage.partial.join(", "),
            );
            warnings.push(format!("{share} % of the period has data. Known for only a part of it: {partial}."));
        }
        Ok(warnings)
    }

    async fn tiles(&self, by_user: &UsageReport) -> Result<Vec<Tile>> {
        let metrics = [
            Metric::Sum(Field::Succeeded),
            Metric::Sum(Field::Failed),
            Metric::Count(Field::EnergyJoules),
            Metric::Sum(Field::EnergyJoules),
        ];
        let ended =
            self.reads.aggregate_within(&self.scope, Aggregation::new(self.ended().await?, &[], &metrics)).await?;
        let [succeeded, failed, measured, joules] =
            [0, 1, 2, 3].map(|part| ended.first().and_then(|it| it.metrics[part]).unwrap_or(0.0));
        let (total, count, percent) =
            (all(&by_user.total), |number: f64| format::count(number as u64), |value| format::quantity(value, "%"));
        let wasted =
            wasted_percent(&by_user.total).map(|share| format!("{}: failed, evicted or removed", percent(share)));
        let mut tiles = vec![
            Tile::new("Core-hours", Some(amount(hours(total.core_seconds))), "claimed"),
            Tile::new("GPU-hours", Some(amount(hours(total.gpu_seconds))), "claimed"),
            Tile::new("Wasted core-hours", Some(amount(hours(by_user.total.wasted()))), wasted.unwrap_or_default()),
            Tile::new(
                "CPU efficiency",
                total.cpu_efficiency().map(|share| percent(100.0 * share)),
                "of the attempts that have ended",
            ),
            Tile::new(
                "Success rate",
                (succeeded + failed > 0.0).then(|| {
                    percent((100.0 * succeeded / (succeeded + failed)).min(if failed > 0.0 { 99.9 } else { 100.0 }))
                }),
                format!("attempts: {} succeeded, {} failed", count(succeeded), count(failed)),
            ),
            Tile::new("Active users", Some(count(by_user.rows.iter().filter(is_named).count() as f64)), "accounts"),
        ];
        let of = format!(
            "known, at least in part, for {} of {} attempts",
            count(measured),
            format::count(ended.first().map_or(0, |it| it.count))
        );
        tiles.extend((measured > 0.0).then(|| Tile::new("Energy", Some(format::quantity(joules / 3600.0, "Wh")), of)));
        Ok(tiles)
    }

    async fn charts(&self) -> Result<Vec<Chart>> {
        let steps = [
            (4 * 3600, Interval::Minute, "minute"),
            (10 * DAY, Interval::Hour, "hour"),
            (200 * DAY, Interval::Day, "day"),
            (1500 * DAY, Interval::Week, "week"),
        ];
        let step = steps.into_iter().find(|(longest, ..)| self.range.end - self.range.start <= *longest);
        let (_, interval, name) = step.unwrap_or((0, Interval::Month, "month"));
        let rows = self.usage(&[], Some(interval)).await?.rows;
        let by_start = BTreeMap::from_iter(rows.iter().filter_map(|row| Some((row.start?.0, &row.usage))));
        let edges =
            [vec![self.range.start], interval.boundaries(&self.range, self.zone.clone())?, vec![self.range.end]]
                .concat();
        let chart = |(title, seconds, checkpointed): (&str, Seconds, Seconds)| {
            let line = |label: &str, colour: &str, used: &dyn Fn(&Usage) -> i128| {
                let mean = |ends: &[UnixSeconds]| {
                    Some(by_start.get(&ends[0]).map_or(0, |usage| used(usage)) as f64 / (ends[1] - ends[0]) as f64)
                };
                let values = edges.windows(2).map(mean).collect();
                Line { label: label.into(), colour: Some(colour.into()), values, ..Line::default() }
            };
            let mut lines = Vec::from_iter(OUTCOMES.iter().map(|(label, colour, states)| {
                line(label, colour, &|usage| {
                    let totals = usage.sum(|state| states.contains(&state));
                    seconds(totals) - checkpointed(totals)
                })
            }));
            lines.push(line("saved by checkpoints", "transferring", &|usage| checkpointed(all(usage))));
            lines.retain(|line| line.values.0.iter().any(|value| *value > 0.0));
            let (note, edges) =
                (format!("the mean of each {name}, by outcome"), edges.iter().map(|at| Some(*at as f64)).collect());
            (!lines.is_empty()).then(|| Chart {
                title: title.into(),
                note,
                kind: ChartKind::Bars,
                edges,
                lines,
                ..Chart::default()
            })
        };
        let both: [(&str, Seconds, Seconds); 2] = [
            ("Claimed cores", |totals| totals.core_seconds, |totals| totals.checkpointed_core_seconds),
            ("Claimed GPUs", |totals| totals.gpu_seconds, |totals| totals.checkpointed_gpu_seconds),
        ];
        Ok(both.into_iter().filter_map(chart).collect())
    }

    /// Exit codes are finer than a manager's totals may be.
    async fn failures(&self) -> Result<Section> {
        let failed = self.ended().await?.and(state_filter([State::Failed, State::Retrying]));
        let request = Aggregation::new(failed, &[Field::ExitCode, Field::Signal, Field::ExitMeaning], &[]);
        let found =
            if self.scope == self.reads.scope { self.reads.aggregate(request).await? } else { Default::default() };
        let mut causes = Vec::from_iter(found.iter());
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
        let table = Table::of("Failures", &causes[..causes.len().min(MAX_CAUSES)])
            .text("Exit code", |it| {
                it.number(0).map(|code| code.to_string()).or(it.number(1).map(|it| format!("signal {it}")))
            })
            .text("Meaning", |cause| cause.text(2).map(String::from))
            .number("Attempts", "", |cause| Some(cause.count as f64));
        let note =
            (causes.len() > MAX_CAUSES).then(|| format!("The {MAX_CAUSES} commonest of {} kinds.", causes.len()));
        Ok(Section { note, ..Section::of_tables("Failures", [table.done()]) })
    }
}

pub async fn report(reads: &QueryContext, filter: JobFilter, time_zone: String) -> Result<Report> {
    let (zone, scope) =
        (usage::time_zone(&time_zone)?, totals_scope(reads, &filter, &[]).unwrap_or(reads.scope.clone()));
    if filter.since.zip(filter.until).is_some_and(|(since, until)| since.0 >= until.0) {
        return Err("`since` must be before `until`".into());
    }
    let (first, last) = usage::extent(reads, &scope, &filter).await?;
    let end =
        filter.until.map_or(if filter.since.is_some() { reads.now } else { last }, |until| until.0.min(reads.now));
    let start = filter.since.map_or(first.min(end - 1), |since| since.0);
    let period = Period { reads, scope, filter, range: start..end.max(start + 1), zone };

    let mut report = blank(reads, Some(time_zone))?;
    let (clock, by_user) = (report.clock(), period.usage(&[Field::User, Field::Origin], None).await?);
    (report.title, report.live) = (period.title().await?, period.filter.until.is_none_or(|until| until.0 > reads.now));
    report.subtitle =
        Some([period.range.start, period.range.end].map(|at| clock.write(at, "%Y-%m-%d %H:%M")).join(" to "));
    if by_user.rows.is_empty() {
        let write = |at: Option<Time>, open: &str| at.map_or(open.into(), |at| clock.write(at.0, "%Y-%m-%d %H:%M"));
        report.subtitle = Some(format!(
            "{} to {}",
            write(period.filter.since, "The beginning"),
            write(period.filter.until, "the end")
        ));
    }
    report.warnings.extend(period.warnings().await?);
    let expired = [
        (reads.forgotten.jobs, "have expired. Only their hours are left, and not by task or machine."),
        (reads.forgotten.usage, "have expired with their hours, so the totals are too low."),
    ];
    for (before, fate) in expired.into_iter().skip(usize::from(reads.forgotten.usage >= reads.forgotten.jobs)) {
        let before = before.filter(|before| period.filter.since.is_none_or(|since| since.0 < *before));
        report
            .warnings
            .extend(before.map(|at| format!("Jobs that ended before {} {fate}", clock.write(at, "%Y-%m-%d"))));
    }
    let uncounted = period.uncounted().await?;
    let lacking = format!(
        "The hours are too low: the cores or the times of {} are unknown.",
        format::counted(uncounted, "attempt")
    );
    report.warnings.extend((uncounted > 0).then_some(lacking));
    let implausible = format::counted(by_user.implausible_attempts, "attempt");
    report.warnings.extend(
        (by_user.implausible_attempts > 0)
            .then(|| format!("It includes {implausible} whose dates or times cannot be right.")),
    );
    report.warnings.extend(
        by_user
            .rows
            .is_empty()
            .then(|| "Nothing that matches is known to have used any core time in this period.".into()),
    );
    report.tiles = period.tiles(&by_user).await?;
    for tile in
        report.tiles.iter_mut().filter(|tile| uncounted > 0 && tile.label.ends_with("hours") && tile.value == "0")
    {
        tile.value = UNKNOWN.into();
    }
    report.add_sections([Section { charts: period.charts().await?, ..Section::new("Over time") }]);
    let groupings: [(&str, &str, Field, Name); 4] = [
        ("By site", "Site", Field::Site, |key| key.site.clone()),
        ("By VO", "VO", Field::Vo, |key| key.vo.clone()),
        ("By project", "Project", Field::Project, |key| key.project.clone()),
        ("By group", "Group", Field::Group, |key| key.group.clone()),
    ];
    for (title, label, field, name) in groupings {
        let rows = period.usage(&[field], None).await?.rows;
        let table = with_figures(Table::of(title, &rows).text(label, |row| name(&row.key)));
        report.add_sections((rows.len() > 1).then(|| Section::of_tables(title, [table])));
    }
    let users = Table::of("By user", &by_user.rows)
        .text("User", |row| row.key.user.clone())
        .text("Origin", |row| row.key.origin.clone());
    let months = period.usage(&[Field::Site, Field::Vo], Some(Interval::Month)).await?.rows;
    let monthly = Table::of("By month, site and VO", &months)
        .text("Month", |row| Some(clock.write(row.start?.0, "%Y-%m")))
        .text("Site", |row| row.key.site.clone())
        .text("VO", |row| row.key.vo.clone());
    let monthly = Section {
        note: Some("A month counts only as far as it lies in the period.".into()),
        tables: vec![Table { is_export: true, ..with_figures(monthly) }],
        ..Section::new("By month, site and VO")
    };
    report.add_sections([period.failures().await?, monthly, Section::of_tables("By user", [with_figures(users)])]);
    Ok(report)
}
