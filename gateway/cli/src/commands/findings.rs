//! `gridscope findings`, and `gridscope rules`.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, Subcommand};
use gridscope_insight::rules::{BUILT_IN_TEXT, File, Rules};
use gridscope_runtime::format::{count, counted, quantity};
use gridscope_server::library::rules_text;
use serde_json::{Value, json};

use crate::arguments::{Filters, Source, Target, any_of};
use crate::client::{Client, Need};
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell, table, wrapped};

const QUERY: &str = "query($filter: JobFilter!, $rule: [String!], $trial: RuleFile, $most: Int!, $first: Int!) {
    findings(filter: $filter, rule: $rule, trial: $trial, most: $most, first: $first) {
        attempts examined coreHours wastedCoreHours wastedGpuHours taskCount
        tasks { task taskId user origin attempts wastedCoreHours wastedGpuHours
            findings { rule tag fault attempts wastedCoreHours wastedGpuHours job jobId retry message advice } }
        rules { rule tag flagged passed exempt notJudged reason } } }";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    output: Output,
    /// Only this rule, by its name or its tag.
    #[arg(long)]
    rule: Vec<String>,
    /// How many tasks to list, up to 500.
    #[arg(long, default_value_t = 15, value_name = "N", value_parser = clap::value_parser!(u32).range(..=500))]
    limit: u32,
    /// How many attempts to look at, up to 200,000: the running ones, then the largest.
    #[arg(long, default_value_t = 20_000, value_name = "N")]
    most: u32,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    source: Source,
}

#[derive(Subcommand)]
pub enum RulesCommand {
    /// List a gateway's rules, and say which of its files it has refused.
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        target: Target,
    },
    /// Print the built-in rules, to copy from.
    Show,
    /// Check files of rules and overrides, as a gateway would.
    Check {
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Show what a file's rules and overrides would have flagged. It changes nothing.
    Test {
        file: PathBuf,
        #[command(flatten)]
        question: Box<Arguments>,
    },
}

pub fn rules(command: &RulesCommand) -> anyhow::Result<()> {
    let read = |path: &PathBuf| File::parse(&path.display().to_string(), &rules_text(path)?);
    match command {
        RulesCommand::Show => Ok(output::print(BUILT_IN_TEXT)?),
        RulesCommand::Check { files } => {
            let (good, bad): (Vec<_>, Vec<_>) = files.iter().map(read).partition(Result::is_ok);
            anyhow::ensure!(bad.is_empty(), "{}", Vec::from_iter(bad.into_iter().filter_map(Result::err)).join("\n"));
            let good = Vec::from_iter(good.into_iter().flatten());
            Rules::with(&good).map_err(|problem| anyhow!(problem))?;
            let said =
                |(path, file): (&PathBuf, &File)| format!("{}: {}, no mistake\n", path.display(), file.outline());
            Ok(output::print(&String::from_iter(files.iter().zip(&good).map(said)))?)
        }
        RulesCommand::Test { file, question } => {
            read(file).map_err(|problem| anyhow!(problem))?;
            ask(
                question,
                json!({ "name": file.display().to_string(), "text": rules_text(file).map_err(|it| anyhow!(it))? }),
            )
        }
        RulesCommand::List { output, target } => {
            let query = "{ rulebook { problems rules { name tag fault source parameters { name value } } } }";
            let book = Client::for_records(target)?.query(query, json!({}))?["rulebook"].take();
            let parameters = |all: &Value| {
                Vec::from_iter(
                    cell::items(all)
                        .iter()
                        .map(|it| format!("{}={}", cell::text(&it["name"]), it["value"].as_f64().unwrap_or(0.0))),
                )
                .join(" ")
            };
            let columns = [
                Column::text("RULE", "/name", cell::text),
                Column::text("TAG", "/tag", cell::text),
                Column::text("FROM", "/source", cell::text),
                Column::text("PARAMETERS", "/parameters", parameters),
            ];
            Rows::new(output.format, &columns, "").print_all(cell::items(&book["rules"]).to_vec())?;
            cell::items(&book["problems"])
                .iter()
                .for_each(|problem| output::note(format!("refused: {}", cell::text(problem))));
            Ok(())
        }
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    ask(arguments, Value::Null)
}

fn ask(arguments: &Arguments, trial: Value) -> anyhow::Result<()> {
    let mut client = Client::for_reading(&arguments.source, Need::Records)?;
    let (filter, rule) = (arguments.filters.resolve(&mut client)?, any_of(&arguments.rule));
    let variables =
        json!({ "filter": filter, "rule": rule, "trial": trial, "most": arguments.most, "first": arguments.limit });
    let found = client.query(QUERY, variables)?["findings"].take();
    match arguments.output.format {
        Format::Json => output::print_json(&found)?,
        Format::Csv => {
            let flat = |task: &Value, finding: &Value| {
                let about = ["task", "taskId", "user", "origin"].map(|key| (key.to_owned(), task[key].clone()));
                Value::from_iter(about.into_iter().chain(finding.as_object().cloned().unwrap_or_default()))
            };
            let rows = cell::items(&found["tasks"])
                .iter()
                .flat_map(|task| cell::items(&task["findings"]).iter().map(|it| flat(task, it)));
            Rows::new(Format::Csv, &[], "no rule flags anything").print_all(rows.collect())?
        }
        Format::Table => output::print(&render(&found))?,
    }
    client.note_expiry(arguments.filters.times.since);
    client.note_freshness(false);
    Ok(())
}

/// `12 core-hours and 3 GPU-hours`. `None` if it is next to nothing.
pub fn waste(of: &Value) -> Option<String> {
    let amount = |(key, unit): (&str, &str)| match of[key].as_f64().filter(|hours| *hours >= 0.005)? {
        hours @ 100.0.. => Some(format!("{} {unit}", count(hours.round() as u64))),
        hours => Some(quantity(hours, unit)),
    };
    let parts = Vec::from_iter(
        [("wastedCoreHours", "core-hours"), ("wastedGpuHours", "GPU-hours")].into_iter().filter_map(amount),
    );
    (!parts.is_empty()).then(|| parts.join(" and "))
}

/// One task's findings.
pub fn render_task(task: &Value) -> String {
    let (faults, traits): (Vec<&Value>, Vec<&Value>) =
        cell::items(&task["findings"]).iter().partition(|it| it["fault"] == true);
    let (mut out, attempts) = (String::new(), |it: &Value| counted(it["attempts"].as_u64().unwrap_or(0), "attempt"));
    for it in faults {
        let (lost, job) = (waste(it).map(|waste| format!(", {waste}")).unwrap_or_default(), cell::text(&it["job"]));
        let text = format!(
            "{} in {}{lost}. Job {job}: {} {}",
            cell::text(&it["tag"]),
            attempts(it),
            cell::text(&it["message"]),
            cell::or_blank(&it["advice"])
        );
        out += &wrapped("  - ", text.trim_end());
    }
    let traits = Vec::from_iter(traits.iter().map(|it| format!("{} in {}", cell::text(&it["tag"]), attempts(it))));
    out.extend((!traits.is_empty()).then(|| wrapped("  - ", &traits.join("; "))));
    out
}

fn render(found: &Value) -> String {
    let number = |key: &str| found[key].as_u64().unwrap_or(0);
    if number("attempts") == 0 {
        return "No attempt that matches has run.\n".into();
    }
    let part = if number("examined") < number("attempts") {
        format!("the largest {} of ", count(number("examined")))
    } else {
        String::new()
    };
    let wasted = waste(found).map_or("no waste".into(), |waste| format!("{waste} wasted"));
    let mut out =
        wrapped("", &format!("In {part}{}, the rules find {wasted}.", counted(number("attempts"), "attempt")));
    let tasks = cell::items(&found["tasks"]);
    for task in tasks {
        let wasted = waste(task).map(|waste| format!(": {waste}")).unwrap_or_default();
        out +=
            &format!("\n{} of {}{wasted}\n{}", cell::text(&task["task"]), cell::text(&task["user"]), render_task(task));
    }
    let more = number("taskCount") - tasks.len() as u64;
    out.extend((more > 0).then(|| format!("\n{} left out; --limit shows more.\n", counted(more, "task"))));
    let columns = [
        Column::text("RULE", "/rule", cell::text),
        Column::number("FLAGGED", "/flagged", cell::count),
        Column::number("PASSED", "/passed", cell::count),
        Column::number("EXEMPT", "/exempt", cell::count),
        Column::number("NOT JUDGED", "/notJudged", cell::count),
        Column::text("MOSTLY BECAUSE", "/reason", cell::or_blank).optional(),
    ];
    format!("{out}\n{}", table(&columns, cell::items(&found["rules"])))
}
