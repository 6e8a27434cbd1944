//! The reasons why a period report's totals may be incomplete.

use gridscope_report::description::TimeFormatter;
use gridscope_runtime::format::counted;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::field::Field;
use gridscope_store::query::Filter;
use gridscope_store::scope::Scope;

use super::selection::Period;
use crate::Result;
use crate::jobs::Retries;
use crate::usage::UsageReport;
use crate::usage::coverage::{SchedulerExtents, SchedulerRows};

impl Period<'_> {
    /// Counts the attempts that ran, but lack the cores or the times from which hours are computed.
    pub(super) async fn attempts_without_hours(&self) -> Result<u64> {
        let lacks_cores = Filter::Exists(Field::RunStart).and(Filter::Exists(Field::Cpus).negated());
        let lacks_times =
            Filter::in_states([State::Succeeded]).and(Filter::Between(Field::RunStart, 1, i64::MAX).negated());
        Ok(self
            .queries()
            .count(self.filter.attempts(Retries::All).and(Filter::Any(vec![lacks_cores, lacks_times])))
            .await?)
    }

    pub(super) async fn warnings(&self, usage: &UsageReport, attempts_without_hours: u64) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if self.is_limited_by_scope() {
            let author = if self.hidden_names.is_some() { "its author".into() } else { self.context.identity.author() };
            warnings.push(format!("It counts only the jobs that {author} may see."));
        }
        if self.has_untitled_filters() {
            warnings.push("Further filters apply, beside those in the title.".into());
        }
        warnings.extend(self.silent_schedulers().await?);
        warnings.extend(self.partial_coverage().await?);
        warnings.extend(self.expiry());
        if attempts_without_hours > 0 {
            let attempts = counted(attempts_without_hours, "attempt");
            warnings.push(format!("The hours are too low: the cores or the times of {attempts} are unknown."));
        }
        if usage.implausible_attempts > 0 {
            let attempts = counted(usage.implausible_attempts, "attempt");
            warnings.push(format!("It includes {attempts} whose dates or times cannot be right."));
        }
        if usage.rows.is_empty() {
            warnings.push("No matching job has recorded core time in this period.".into());
        }
        Ok(warnings)
    }

    /// Whether the filter can match jobs that the caller may not see.
    fn is_limited_by_scope(&self) -> bool {
        let identity = &self.context.identity;
        let administers = |site: &String| identity.may_see_origin(site, &[]);
        let leads = |project: &String| identity.grants.iter().any(|(grant, _)| grant.projects.contains(project));
        let is_of_own_sites = self.filter.site.as_ref().is_some_and(|sites| sites.iter().all(administers));
        let is_of_own_projects = self.filter.project.as_ref().is_some_and(|projects| projects.iter().all(leads));
        *self.queries().scope() != Scope::everything() && !is_of_own_sites && !is_of_own_projects
    }

    async fn silent_schedulers(&self) -> Result<Vec<String>> {
        let unfinished = self.filter.selection().and(Filter::Exists(Field::Until).negated());
        let schedulers = self.queries().aggregate(SchedulerRows::query(unfinished)).await?;
        let mut warnings = Vec::new();
        for SchedulerRows { origin, scheduler, .. } in schedulers.iter() {
            if let Some(last_reported) = self.context.last_reported(origin, scheduler)
                && (last_reported < self.range.end || self.filter.until.is_none())
                && self.context.is_stale(origin, scheduler)
            {
                let at = TimeFormatter(self.zone.clone()).format(last_reported);
                warnings
                    .push(format!("No data from {origin} since {at}, so its unfinished jobs count only until then."));
            }
        }
        Ok(warnings)
    }

    async fn partial_coverage(&self) -> Result<Option<String>> {
        if self.filter.since.is_none() {
            return Ok(None);
        }
        let extents = SchedulerExtents::fetch(&self.queries().anonymous(), self.filter.selection()).await?;
        let coverage = extents.coverage(&self.range);
        let Some(share) = coverage.share else { return Ok(None) };
        let percent = if share < 0.01 { "Under 1".into() } else { (share * 100.0).floor().to_string() };
        let origins = coverage.partial.join(", ");
        Ok((!coverage.partial.is_empty())
            .then(|| format!("{percent} % of the period has data. Known for only a part of it: {origins}.")))
    }

    fn expiry(&self) -> Vec<String> {
        let warning = |before: Option<UnixSeconds>, consequence: &str| {
            let before = before.filter(|before| self.filter.since.is_none_or(|since| since < *before))?;
            Some(format!(
                "Jobs that ended before {} {consequence}",
                TimeFormatter(self.zone.clone()).format_with(before, "%Y-%m-%d")
            ))
        };
        let deletions = &self.context.deletions;
        let mut warnings = Vec::new();
        if deletions.usage_expired_before < deletions.jobs_expired_before {
            let consequence = "have expired. Only their hours are left, and not by task or machine.";
            warnings.extend(warning(deletions.jobs_expired_before, consequence));
        }
        warnings.extend(warning(
            deletions.usage_expired_before,
            "have expired with their hours, so the totals are too low.",
        ));
        warnings
    }
}
