//! `gridscope budgets`

use anyhow::Context;
use clap::{ArgGroup, Args};

use crate::client::Client;
use crate::options::Target;
use crate::output::{Column, Output, Rows, cell};
use crate::queries::list_budgets::{Budget, BudgetUnit};
use crate::queries::{
    ListBudgets, RemoveBudgets, SetBudget, Time, any_of, enum_from_name, field, list_budgets, remove_budgets,
    set_budget,
};
use crate::{output, when};

#[derive(Args)]
#[command(group = ArgGroup::new("amount").requires("set"))]
pub struct Arguments {
    /// Show only this project's budgets.
    #[arg(long, visible_alias = "account", conflicts_with_all = ["set", "remove"])]
    project: Vec<String>,
    /// Also show the budgets whose period is over.
    #[arg(long)]
    ended: bool,
    /// Give this project or accounting group a budget, in place of any in the same unit and period. For admins.
    #[arg(long, value_name = "PROJECT", requires_all = ["amount", "since"], group = "change")]
    set: Option<String>,
    /// The budget, in core-hours.
    #[arg(long, value_name = "N", group = "amount")]
    core_hours: Option<f64>,
    /// The budget, in GPU-hours.
    #[arg(long, value_name = "N", group = "amount")]
    gpu_hours: Option<f64>,
    /// The budget, in Slurm's billing units times hours.
    #[arg(long, value_name = "N", group = "amount")]
    billing_hours: Option<f64>,
    /// The start of the budget's period, such as 2027-01-01.
    #[arg(long, value_name = "TIME", value_parser = when::parse_past, requires = "set")]
    since: Option<i64>,
    /// The end of the budget's period, which is not included. By default the budget has no end.
    #[arg(long, value_name = "TIME", value_parser = when::parse_future, requires = "set")]
    until: Option<i64>,
    /// Remove all budgets of this project. For admins.
    #[arg(long, value_name = "PROJECT", group = "change")]
    remove: Option<String>,
    /// The origin of the project to change. By default the origin at which the project has jobs.
    #[arg(long, requires = "change")]
    origin: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_gateway(&arguments.target)?
        .context("budgets are kept by a gateway, and none signs this account in: ask the admin whether the agent runs, or give --url URL")?;
    if let Some(project) = &arguments.remove {
        let variables = remove_budgets::Variables { project: project.clone(), origin: arguments.origin.clone() };
        anyhow::ensure!(client.query::<RemoveBudgets>(variables)?.data.remove_budgets, "{project} has no budget");
        return Ok(());
    }
    let mut projects = arguments.project.clone();
    if let Some(project) = &arguments.set {
        client.query::<SetBudget>(set_budget::Variables { budget: new_budget(project, arguments)? })?;
        projects.push(project.clone());
    }
    let ended = arguments.ended || arguments.set.is_some();
    let response = client.query::<ListBudgets>(list_budgets::Variables { project: any_of(&projects), ended })?;
    Rows::new(arguments.output.format, &columns(), "no project that you may see has a budget")
        .print_field(field!(response.budgets))?;
    for budget in response.data.budgets.iter().filter(|budget| budget.unbilled_core_hours > 0.0) {
        let (project, hours) = (cell::text(&budget.project), cell::amount(budget.unbilled_core_hours));
        output::note(format!("note: {project} has also used {hours} core-hours whose billing units are unknown"));
    }
    client.note_expired_usage(
        response.data.budgets.iter().map(|budget| budget.since.0.as_second()).min().or(Some(i64::MAX)),
        false,
    );
    client.note_freshness(false);
    Ok(())
}

fn new_budget(project: &str, arguments: &Arguments) -> anyhow::Result<set_budget::NewBudget> {
    let amounts = [
        ("coreHours", arguments.core_hours),
        ("gpuHours", arguments.gpu_hours),
        ("billingHours", arguments.billing_hours),
    ];
    let given = amounts.into_iter().find_map(|(unit, amount)| Some((unit, amount?)));
    let ((unit, amount), since) = given.zip(arguments.since).context("a budget needs an amount and --since")?;
    anyhow::ensure!(amount.is_finite(), "a budget is a number of hours");
    Ok(set_budget::NewBudget {
        project: project.into(),
        origin: arguments.origin.clone(),
        unit: enum_from_name(unit),
        amount,
        since: Time::from_seconds(since),
        until: arguments.until.map(Time::from_seconds),
    })
}

fn columns() -> Vec<Column<Budget>> {
    let unit = |budget: &Budget| match budget.unit {
        BudgetUnit::CoreHours => "core-hours".into(),
        BudgetUnit::GpuHours => "GPU-hours".into(),
        BudgetUnit::BillingHours => "billing-hours".into(),
        _ => cell::text(&budget.unit),
    };
    vec![
        Column::text("PROJECT", |budget: &Budget| cell::text(&budget.project)),
        Column::text("ORIGIN", |budget: &Budget| cell::text(&budget.origin)),
        Column::text("FROM", |budget: &Budget| cell::time(budget.since)),
        Column::text("UNTIL", |budget: &Budget| budget.until.map(cell::time).unwrap_or_default()).optional(),
        Column::text("UNIT", unit),
        Column::number("BUDGET", |budget: &Budget| cell::amount(budget.amount)),
        Column::number("USED", |budget: &Budget| cell::amount(budget.used)),
        Column::number("LEFT", |budget: &Budget| cell::amount(budget.left)),
        Column::number("PER DAY", |budget: &Budget| cell::or_unknown(budget.used_per_day, cell::amount)),
        Column::text("RUNS OUT", runs_out),
    ]
}

fn runs_out(budget: &Budget) -> String {
    match (budget.runs_out, budget.used_per_day) {
        _ if budget.left <= 0.0 => "used up".into(),
        (None, Some(_)) => "not at this rate".into(),
        (time, _) => cell::time(time),
    }
}
