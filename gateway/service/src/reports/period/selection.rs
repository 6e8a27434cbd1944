//! The jobs and the time that a period report covers.

use std::collections::HashSet;
use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::Filter;
use jiff::tz::TimeZone;

use super::columns;
use crate::jobs::groups::GroupKey;
use crate::jobs::{JobFilter, ended_within};
use crate::query::{CallerScope, QueryContext, ScopedQueries};
use crate::usage::{Interval, UsageReport};
use crate::{Result, usage};

pub(super) struct Period<'a> {
    pub context: &'a QueryContext,
    pub scope: CallerScope,
    /// The filter as the caller gave it.
    pub filter: JobFilter,
    /// The filter's range. A missing `since` or `until` is replaced with the jobs' first or last time on a machine.
    pub range: Range<UnixSeconds>,
    pub zone: TimeZone,
    /// The accounts in the report, if the report must not name them.
    pub hidden_names: Option<HashSet<String>>,
}

impl<'a> Period<'a> {
    pub async fn new(context: &'a QueryContext, filter: JobFilter, zone: TimeZone) -> Result<Period<'a>> {
        if filter.since.zip(filter.until).is_some_and(|(since, until)| since >= until) {
            return Err("`since` must be before `until`".into());
        }
        // The role manager may not see everyone's totals for single tasks, jobs or machines. With such a filter, the
        // report covers the caller's own jobs.
        let scope = usage::totals_scope(context, &filter, &[]).unwrap_or(CallerScope::Visible);
        let extent = usage::extent(context, scope, &filter).await?;
        let end = match (filter.since, filter.until) {
            (_, Some(until)) => until.min(context.now),
            (Some(_), None) => context.now,
            (None, None) => extent.end,
        };
        let start = filter.since.unwrap_or(extent.start.min(end - 1));
        Ok(Period { context, scope, filter, range: start..end.max(start + 1), zone, hidden_names: None })
    }

    /// Returns a name as the report shows it. Without names, a project or a group that is named after a person is masked.
    fn shown_name(&self, name: &str) -> String {
        let is_personal = |accounts: &HashSet<String>| {
            accounts.contains(name) || name.split(['.', '_', '-']).any(|word| accounts.contains(word))
        };
        if self.hidden_names.as_ref().is_some_and(is_personal) { "(personal)".into() } else { name.into() }
    }

    pub fn shown_value(&self, key: &GroupKey, field: Field) -> Option<String> {
        let value = columns::value_of(key, field)?;
        Some(if matches!(field, Field::Project | Field::Group | Field::Qos) {
            self.shown_name(value)
        } else {
            value.into()
        })
    }

    pub fn queries(&self) -> ScopedQueries<'a> {
        self.context.scoped(self.scope)
    }

    pub async fn usage(&self, by: &[Field], interval: Option<Interval>) -> Result<UsageReport> {
        let filter = JobFilter { since: Some(self.range.start), until: Some(self.range.end), ..self.filter.clone() };
        usage::report_in(self.context, self.scope, &filter, by, interval.map(|interval| (interval, self.zone.clone())))
            .await
    }

    /// Selects the attempts that ended in the period, without CRAB's probes.
    pub async fn ended_attempts(&self) -> Result<Filter> {
        let rows = self.filter.selection().and(self.filter.without_covered_pilots(self.context).await?);
        let ended = ended_within(self.filter.since, self.filter.until).and(Filter::has_role(Role::Probe).negated());
        Ok(rows.and(Filter::in_table(Table::Attempts)).and(ended))
    }

    /// Returns a title that names the filter's main parts.
    pub async fn title(&self) -> Result<String> {
        let filter = &self.filter;
        let mut task = filter.task.clone();
        if let Some([_]) = filter.task_id.as_deref() {
            let attempt = self.context.first_attempt(filter.selection(), &[]).await?;
            task = Some(attempt.map(|attempt| attempt.description.task).into_iter().collect());
        }
        let parts = [
            ("Task", &task),
            ("Project", &filter.project),
            ("Group", &filter.group),
            ("VO", &filter.vo),
            ("Site", &filter.site),
            ("Machine", &filter.host),
            ("Partition", &filter.partition),
            ("QOS", &filter.qos),
            ("Application", &filter.application),
            ("User", &filter.user),
            ("Origin", &filter.origin),
            ("Tag", &filter.tag),
        ];
        let list = |names: &Vec<String>| Vec::from_iter(names.iter().map(|name| self.shown_name(name))).join(", ");
        let named =
            Vec::from_iter(parts.iter().filter_map(|(kind, names)| Some(format!("{kind} {}", list(names.as_ref()?)))));
        Ok(if named.is_empty() { "Usage report".into() } else { named.join("; ") })
    }

    /// Whether the filter has parts that neither the title nor the subtitle shows.
    pub fn has_untitled_filters(&self) -> bool {
        let untitled = JobFilter {
            task: None,
            task_id: None,
            project: None,
            group: None,
            vo: None,
            site: None,
            host: None,
            partition: None,
            qos: None,
            application: None,
            user: None,
            origin: None,
            tag: None,
            since: None,
            until: None,
            ..self.filter.clone()
        };
        untitled != JobFilter::default()
    }
}
