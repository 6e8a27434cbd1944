//! Projects' budgets.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_runtime::clock::Rfc3339;
use gridscope_service::budgets;

use crate::scalars::Time;

/// What a budget is counted in. All attempts count, whatever their outcome.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "budgets::BudgetUnit", rename_items = "camelCase")]
#[allow(clippy::enum_variant_names, reason = "these are the units' names")]
pub enum BudgetUnit {
    /// Claimed cores times hours.
    CoreHours,
    /// Claimed GPUs times hours.
    GpuHours,
    /// Slurm's billing units times hours.
    BillingHours,
}

/// What a project or an accounting group may use in a period. gridscope reports on a budget, and stops no job.
#[derive(InputObject)]
pub struct NewBudget {
    /// The project or the accounting group.
    project: String,
    /// The project's origin. By default the origin at which the project has jobs.
    pub origin: Option<String>,
    /// The unit of `amount`.
    unit: BudgetUnit,
    /// How much the project may use.
    amount: f64,
    /// The start of the period.
    since: Time,
    /// The end of the period, which is not included. By default the budget has no end.
    until: Option<Time>,
}

impl From<NewBudget> for budgets::Budget {
    fn from(NewBudget { project, unit, amount, since, until, .. }: NewBudget) -> Self {
        budgets::Budget {
            project,
            unit: unit.into(),
            amount,
            since: Rfc3339(since.0),
            until: until.map(|until| Rfc3339(until.0)),
        }
    }
}

/// A project's budget, and how much of it everyone's jobs have used.
#[derive(SimpleObject)]
pub struct Budget {
    /// The project or the accounting group.
    project: String,
    /// The project's origin.
    origin: String,
    /// The unit of `amount`, `used`, `left` and `usedPerDay`.
    unit: BudgetUnit,
    /// How much the project may use.
    amount: f64,
    /// The start of the period.
    since: Time,
    /// The end of the period, which is not included. Null if the budget has no end.
    until: Option<Time>,
    /// How much the project has used in the period, including its running jobs.
    used: f64,
    /// `amount` minus `used`. Negative if the budget is overdrawn.
    left: f64,
    /// The mean use in a day, over the last 14 days of the period. Null outside the period, and in its first hour.
    used_per_day: Option<f64>,
    /// When `left` will be used up at the rate of `usedPerDay`. Null if nothing is left, or if it lasts for the period.
    runs_out: Option<Time>,
    /// The core-hours that `used` leaves out because their billing units are unknown. 0 for the other units.
    unbilled_core_hours: f64,
}

impl From<budgets::BudgetStatus> for Budget {
    fn from(status: budgets::BudgetStatus) -> Self {
        let left = status.left();
        let budgets::BudgetStatus { origin, budget, used, unbilled_core_hours, used_per_day, runs_out_at } = status;
        Budget {
            project: budget.project,
            origin,
            unit: budget.unit.into(),
            amount: budget.amount,
            since: budget.since.into(),
            until: budget.until.map(Time::from),
            used,
            left,
            used_per_day,
            runs_out: runs_out_at.map(Time),
            unbilled_core_hours,
        }
    }
}
