//! Projects' budgets: what is used, what is left, and when it will run out.
//!
//! An origin's budgets are stored with the settings of the site that has the origin's name. They are thus renamed,
//! backed up and restored with those settings, and that site's admins manage them.

use std::collections::BTreeSet;
use std::ops::Range;

use gridscope_insight::budgets;
use gridscope_runtime::clock::Rfc3339;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_store::query::{Filter, UsageRequest, UsageTotals};
use gridscope_store::records::Records;
use gridscope_store::{StoreError, group_type};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::known_names::{in_projects, resolve_origin};
use crate::query::{CallerScope, QueryContext, ScopedQueries};
use crate::sites::settings::{self, SiteSettings};

const MAX_BUDGETS_PER_ORIGIN: usize = 2000;
const MAX_HOURS: f64 = 1e12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(clippy::enum_variant_names, reason = "these are the units' names")]
pub enum BudgetUnit {
    CoreHours,
    GpuHours,
    BillingHours,
}

impl BudgetUnit {
    pub fn name(self) -> &'static str {
        match self {
            BudgetUnit::CoreHours => "core-hours",
            BudgetUnit::GpuHours => "GPU-hours",
            BudgetUnit::BillingHours => "billing-hours",
        }
    }

    fn hours_in(self, usage: UsageTotals) -> f64 {
        let seconds = match self {
            BudgetUnit::CoreHours => usage.core_seconds,
            BudgetUnit::GpuHours => usage.gpu_seconds,
            BudgetUnit::BillingHours => usage.billing_seconds,
        };
        seconds as f64 / 3600.0
    }
}

/// What a project or an accounting group may use in a period.
#[derive(Clone, Serialize, Deserialize)]
pub struct Budget {
    pub project: String,
    pub unit: BudgetUnit,
    pub amount: f64,
    pub since: Rfc3339,
    pub until: Option<Rfc3339>,
}

impl Budget {
    fn period(&self) -> Range<UnixSeconds> {
        self.since.0..self.until.map_or(i64::MAX, |until| until.0)
    }

    /// Whether the two budgets cannot both hold: they are of one project and unit, and their periods overlap.
    pub(crate) fn is_replaced_by(&self, other: &Budget) -> bool {
        let (own, others) = (self.period(), other.period());
        self.project == other.project && self.unit == other.unit && own.start < others.end && others.start < own.end
    }

    fn check(&self) -> Result<()> {
        if !(1..=200).contains(&self.project.len()) {
            return Err("a project's name has 1 to 200 characters".into());
        }
        if !(self.amount > 0.0 && self.amount <= MAX_HOURS) {
            return Err("a budget is above 0, and at most a trillion hours".into());
        }
        if self.period().is_empty() {
            return Err("a budget's `until` must be after its `since`".into());
        }
        Ok(())
    }
}

pub struct BudgetStatus {
    pub origin: String,
    pub budget: Budget,
    pub used: f64,
    /// The core-hours that a budget in billing units leaves out, because their billing units are unknown.
    pub unbilled_core_hours: f64,
    pub used_per_day: Option<f64>,
    pub runs_out_at: Option<UnixSeconds>,
}

impl BudgetStatus {
    /// Returns what is left, which is negative for an overdrawn budget.
    pub fn left(&self) -> f64 {
        self.budget.amount - self.used
    }
}

/// Returns the budgets of all origins, sorted by origin, project and start.
pub(crate) async fn all(context: &QueryContext) -> Result<Vec<(String, Budget)>> {
    let sites = settings::all(context.records()).await?;
    let of_origin = |(origin, settings): (String, SiteSettings)| {
        settings.budgets.into_iter().map(move |budget| (origin.clone(), budget))
    };
    Ok(sites.into_iter().flat_map(of_origin).collect())
}

group_type! {
    struct Membership<'a> {
        by { origin: &'a str = Origin, project: Option<&'a str> = Project, group: Option<&'a str> = Group }
    }
}

/// Returns the origin and the name of each project and accounting group that has any of these jobs.
pub(crate) async fn projects_with_jobs(
    queries: &ScopedQueries<'_>,
    jobs: Filter,
) -> Result<BTreeSet<(String, String)>> {
    let mut projects = BTreeSet::new();
    for Membership { origin, project, group, .. } in
        queries.aggregate(Membership::query(jobs.and(Filter::in_usage_tables()))).await?.iter()
    {
        projects.extend([project, group].into_iter().flatten().map(|name| (origin.to_owned(), name.to_owned())));
    }
    Ok(projects)
}

/// Adds up a project's usage. The totals count everyone's jobs, and name no person.
pub(crate) async fn status(context: &QueryContext, origin: String, budget: Budget) -> Result<BudgetStatus> {
    let period = budget.period();
    let window_start = budgets::rate_window_start(&period, context.now);
    let request = UsageRequest {
        filter: Filter::is(Field::Origin, origin.as_str()).and(in_projects(std::slice::from_ref(&budget.project))),
        range: period.clone(),
        boundaries: vec![window_start],
        group_by: Vec::new(),
        watermarks: context.watermarks.clone(),
    };
    let mut total = UsageTotals::default();
    let mut in_window = UsageTotals::default();
    for bucket in context.all_users().usage(request).await?.iter() {
        total += bucket.usage;
        if bucket.interval > 0 {
            in_window += bucket.usage;
        }
    }
    let used = budget.unit.hours_in(total);
    let used_per_day = budgets::daily_rate(&period, context.now, budget.unit.hours_in(in_window));
    let unbilled_core_seconds =
        if budget.unit == BudgetUnit::BillingHours { total.core_seconds - total.billed_core_seconds } else { 0 };
    Ok(BudgetStatus {
        runs_out_at: used_per_day
            .and_then(|rate| budgets::runs_out_at(&period, context.now, budget.amount - used, rate)),
        unbilled_core_hours: unbilled_core_seconds as f64 / 3600.0,
        origin,
        budget,
        used,
        used_per_day,
    })
}

/// Returns the budgets of the projects that the caller leads or has jobs in, and of the origins whose totals the
/// caller may see. A budget whose period is over is listed only `with_ended`.
pub async fn list(
    context: &QueryContext,
    projects: Option<Vec<String>>,
    with_ended: bool,
) -> Result<Vec<BudgetStatus>> {
    context.require_reader()?;
    let mut budgets = all(context).await?;
    budgets.retain(|(_, budget)| projects.as_ref().is_none_or(|projects| projects.contains(&budget.project)));
    budgets.retain(|(_, budget)| with_ended || budget.period().end > context.now);
    if budgets.is_empty() {
        return Ok(Vec::new());
    }
    let mut own_projects = projects_with_jobs(&context.scoped(CallerScope::Own), Filter::EVERYTHING).await?;
    own_projects.extend(context.identity.led_projects());
    let mut statuses = Vec::new();
    for (origin, budget) in budgets {
        if context.identity.may_see_totals_of(&origin)
            || own_projects.contains(&(origin.clone(), budget.project.clone()))
        {
            statuses.push(status(context, origin, budget).await?);
        }
    }
    Ok(statuses)
}

/// Returns the origin whose budgets the caller means, if the caller may change them.
async fn editable_origin(context: &QueryContext, given: Option<String>, project: &str) -> Result<String> {
    if given.is_some() || !context.identity.may_edit_any_site() {
        context.require_site_admin(given.as_deref())?;
    }
    let origin =
        resolve_origin(context, given, in_projects(&[project.into()]), &format!("the project {project}")).await?;
    let origin = context.renames().await?.current(&origin).to_owned();
    context.require_site_admin(Some(&origin))?;
    Ok(origin)
}

/// Stores a budget, in place of the project's budgets in the same unit whose periods overlap with the new one.
pub async fn set(context: &QueryContext, origin: Option<String>, budget: Budget) -> Result<BudgetStatus> {
    let origin = editable_origin(context, origin, &budget.project).await?;
    budget.check()?;
    let add = |stored: Option<SiteSettings>| {
        let mut settings = stored.unwrap_or_default();
        settings.budgets.retain(|other| !other.is_replaced_by(&budget));
        if settings.budgets.len() >= MAX_BUDGETS_PER_ORIGIN {
            return Err(StoreError::Refused(format!(
                "an origin has at most {MAX_BUDGETS_PER_ORIGIN} budgets: remove ended ones"
            )));
        }
        settings.budgets.push(budget.clone());
        settings.budgets.sort_by(|a, b| (&a.project, a.since).cmp(&(&b.project, b.since)));
        Ok(Some(settings))
    };
    Records::new(context.records()).update(&origin, add).await?;
    tracing::info!(origin, project = budget.project, by = context.identity.subject, "set a budget");
    status(context, origin, budget).await
}

/// Removes all of a project's budgets, and returns whether it had any.
pub async fn remove(context: &QueryContext, origin: Option<String>, project: &str) -> Result<bool> {
    let origin = editable_origin(context, origin, project).await?;
    let had_any =
        settings::of_site(context.records(), &origin).await?.budgets.iter().any(|budget| budget.project == project);
    let without = |stored: Option<SiteSettings>| {
        Ok(stored.map(|mut settings| {
            settings.budgets.retain(|budget| budget.project != project);
            settings
        }))
    };
    Records::new(context.records()).update(&origin, without).await?;
    tracing::info!(origin, project, by = context.identity.subject, "removed a project's budgets");
    Ok(had_any)
}
