//! A period report's usage by month, which is also its CSV, and the sites' delivered and pledged work.

use gridscope_report::description::{Section, TimeFormatter};
use gridscope_report::table::{Table, TableBuilder};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;

use super::columns::{self, hours};
use super::selection::Period;
use crate::Result;
use crate::jobs::JobFilter;
use crate::jobs::groups::GroupKey;
use crate::sites::pledges::{self, SiteWork};
use crate::usage::coverage::SchedulerExtents;
use crate::usage::{Interval, Intervals, Usage, UsageRow};

/// One group's usage in the part of a month that lies in the period.
struct MonthRow {
    start: UnixSeconds,
    end: UnixSeconds,
    key: GroupKey,
    usage: Usage,
    coverage: Option<f64>,
    /// The site's work in the month. Only the site's first row has it, so that a column's sum is right.
    delivered_hs23_hours: Option<f64>,
    pledged_hs23_hours: Option<f64>,
}

impl MonthRow {
    fn without_usage(start: UnixSeconds, end: UnixSeconds, key: GroupKey) -> MonthRow {
        MonthRow {
            start,
            end,
            key,
            usage: Usage::default(),
            coverage: None,
            delivered_hs23_hours: None,
            pledged_hs23_hours: None,
        }
    }
}

impl Period<'_> {
    fn months(&self) -> Result<Intervals> {
        Intervals::new(self.range.clone(), Interval::Month, self.zone.clone())
    }

    /// Returns each site's work in each month. A pledge is for a whole site, so a report on less has none.
    pub(super) async fn site_work(&self) -> Result<Vec<SiteWork>> {
        let other_filters = JobFilter { site: None, since: None, until: None, ..self.filter.clone() };
        if other_filters != JobFilter::default() || !self.context.identity.may_read() {
            return Ok(Vec::new());
        }
        let mut work = pledges::delivered(self.context, &self.months()?).await?;
        work.retain(|work| self.filter.site.as_ref().is_none_or(|sites| sites.contains(&work.site)));
        Ok(work)
    }

    async fn month_rows(&self, by: &[Field], site_work: &[SiteWork]) -> Result<Vec<MonthRow>> {
        let to_row = |UsageRow { start, end, key, usage }| MonthRow {
            usage,
            ..MonthRow::without_usage(start.unwrap_or(self.range.start), end.unwrap_or(self.range.end), key)
        };
        let mut rows = Vec::from_iter(self.usage(by, Some(Interval::Month)).await?.rows.into_iter().map(to_row));
        for SiteWork { site, start, end, work, .. } in site_work.iter().filter(|_| by.contains(&Field::Site)) {
            let first_row = rows.iter().position(|row| row.start == *start && row.key.site.as_ref() == Some(site));
            let index = first_row.unwrap_or_else(|| {
                rows.push(MonthRow::without_usage(
                    *start,
                    *end,
                    GroupKey { site: Some(site.clone()), ..GroupKey::default() },
                ));
                rows.len() - 1
            });
            rows[index].delivered_hs23_hours = Some(work.delivered_hs23_hours);
            rows[index].pledged_hs23_hours = work.pledged_hs23_hours;
        }
        rows.sort_by_key(|row| row.start);
        let extents = SchedulerExtents::fetch(&self.queries().anonymous(), self.filter.selection()).await?;
        for row in &mut rows {
            row.coverage = extents.coverage(&(row.start..row.end)).share;
        }
        Ok(rows)
    }

    /// Returns the section with the usage by month and by the fields `by`.
    pub(super) async fn monthly_section(
        &self,
        by: &[Field],
        site_work: &[SiteWork],
        clock: &TimeFormatter,
    ) -> Result<(Section, Table)> {
        let rows = self.month_rows(by, site_work).await?;
        let mut names = vec!["month".to_owned()];
        names.extend(by.iter().filter_map(|field| columns::heading(*field)).map(columns::in_sentence));
        let title = match &names[..] {
            [first @ .., last] if !first.is_empty() => format!("By {} and {last}", first.join(", ")),
            _ => "By month".into(),
        };
        let shown = self.month_table(&title, &rows, by, clock).omit_if_empty().finish();
        let export = with_export_columns(self.month_table(&title, &rows, by, clock), self).finish();
        let note = Some("A month counts only as far as it lies in the period.".into());
        Ok((Section { note, tables: vec![shown], ..Section::new(&title) }, export))
    }

    fn month_table<'a>(
        &self,
        title: &str,
        rows: &'a [MonthRow],
        by: &[Field],
        clock: &TimeFormatter,
    ) -> TableBuilder<'a, MonthRow> {
        let mut table = Table::builder(title, rows).text("Month", |row| Some(clock.format_with(row.start, "%Y-%m")));
        for &field in by {
            table = table.text(columns::heading(field).unwrap_or_default(), |row| self.shown_value(&row.key, field));
        }
        columns::with_billing(columns::with_usage(table, |row| &row.usage), |row| &row.usage)
    }
}

/// Adds the columns that only the CSV has. It has them even if they are empty, so that every month's file is alike.
fn with_export_columns<'a>(table: TableBuilder<'a, MonthRow>, period: &Period) -> TableBuilder<'a, MonthRow> {
    let time =
        |at| Some(clock::timestamp(at).display_with_offset(period.zone.to_offset(clock::timestamp(at))).to_string());
    let table = table.number("Core-hours without billing", "", |row| Some(hours(row.usage.unbilled_core_seconds())));
    columns::with_energy(table, |row| &row.usage)
        .number("Delivered HS23-hours", "", |row| row.delivered_hs23_hours)
        .number("Pledged HS23-hours", "", |row| row.pledged_hs23_hours)
        .text("From", |row| time(row.start))
        .text("To", |row| time(row.end))
        .number("Coverage", "%", |row| Some(100.0 * row.coverage?))
}

pub(super) fn pledge_section(site_work: &[SiteWork], clock: &TimeFormatter) -> Section {
    const TITLE: &str = "Delivered against pledged";
    let table = Table::builder(TITLE, site_work)
        .text("Month", |row| Some(clock.format_with(row.start, "%Y-%m")))
        .text("Site", |row| Some(row.site.clone()))
        .number("Delivered HS23-hours", "", |row| Some(row.work.delivered_hs23_hours))
        .number("Pledged HS23-hours", "", |row| row.work.pledged_hs23_hours)
        .number("Of the pledge", "%", |row| Some(100.0 * row.work.delivered_hs23_hours / row.work.pledged_hs23_hours?))
        .number("Coverage", "%", |row| Some(100.0 * row.coverage.share?));
    Section::with_tables(TITLE, [table.finish()])
}
