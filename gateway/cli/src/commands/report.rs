//! `gridscope report`

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use serde_json::{Value, json};

use super::why::find_job;
use crate::arguments::{Filters, Source, any_of};
use crate::client::{Client, Need};
use crate::output;
use crate::output::cell;

#[derive(Args)]
pub struct Arguments {
    /// A job's scheduler id, such as 1015_3 or 12.0. Without one, the report is of all that the filters pick.
    #[arg(value_name = "ID")]
    subject: Option<String>,
    /// After a task's name in place of the id: one of its jobs, by CRAB id or DAG node.
    job: Option<String>,
    /// The file to write, or - for standard output. A name that ends in .csv gets a job's series, or else the usage by
    /// month, site and VO.
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// By default the file's ending decides.
    #[arg(long, value_parser = ["pdf", "csv"])]
    format: Option<String>,

    /// This attempt, from 0, and not the last that has started.
    #[arg(long, value_name = "N", requires = "subject", help_heading = "A job's charts")]
    retry: Option<u32>,
    /// What each line is of.
    #[arg(long, value_parser = ["job", "node", "socket", "core", "gpu"], requires = "subject", help_heading = "A job's charts")]
    by: Option<String>,
    /// How parts make one line.
    #[arg(long, value_parser = ["sum", "mean", "max"], requires = "subject", help_heading = "A job's charts")]
    combine: Option<String>,
    /// Only these, of those that `gridscope metrics` lists.
    #[arg(long, value_delimiter = ',', requires = "subject", help_heading = "A job's charts")]
    metric: Vec<String>,
    /// Only this project's jobs.
    #[arg(long, conflicts_with = "subject", help_heading = "Filters")]
    project: Vec<String>,
    /// Only this virtual organisation's jobs.
    #[arg(long, conflicts_with = "subject", help_heading = "Filters")]
    vo: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    source: Source,
}

/// For a job, `--host`, `--since` and `--until` choose what its charts show.
fn of_job(client: &mut Client, arguments: &Arguments, subject: &str, form: &str, zone: &str) -> anyhow::Result<Value> {
    let Arguments { filters, retry, by, combine, metric, .. } = arguments;
    let mut filter = filters.resolve(client)?;
    let [_, since, until] = ["host", "since", "until"].map(|key| filter[key].take());
    let id = find_job(client, subject, arguments.job.as_ref(), &filter)?.with_context(|| {
        format!(
            "there is no job {subject:?}; `gridscope jobs` lists them, and `gridscope report --task` reports on a task"
        )
    })?;
    let is_csv = form == "csv";
    let choice = json!({
        "retry": retry, "by": by, "combine": combine, "metrics": any_of(metric), "since": since, "until": until, "timeZone": zone,
        "hosts": (!filters.host.is_empty()).then(|| filters.host.join(",")), "everyLine": is_csv.then_some(true),
        "points": is_csv.then_some(5000),
    });
    let query = format!(
        "query($id: String!, $choice: ReportChoice!) {{ jobReport(id: $id, choice: $choice) {{ warnings {form} }} }}"
    );
    Ok(client.query(&query, json!({ "id": id, "choice": choice }))?["jobReport"].take())
}

fn of_period(client: &mut Client, arguments: &Arguments, form: &str, zone: &str) -> anyhow::Result<Value> {
    let mut filter = arguments.filters.resolve(client)?;
    (filter["project"], filter["vo"]) = (any_of(&arguments.project), any_of(&arguments.vo));
    let query = format!(
        "query($filter: JobFilter!, $zone: String!) {{ periodReport(filter: $filter, timeZone: $zone) {{ warnings {form} }} }}"
    );
    Ok(client.query(&query, json!({ "filter": filter, "zone": zone }))?["periodReport"].take())
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (path, own_zone) = (&arguments.output, jiff::tz::TimeZone::system());
    let is_named_csv = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("csv"));
    let form = arguments.format.as_deref().unwrap_or(if is_named_csv { "csv" } else { "pdf" });
    let (is_piped, zone) = (path.as_os_str() == "-", own_zone.iana_name().unwrap_or("UTC"));
    ensure!(
        !(is_piped && form == "pdf" && std::io::stdout().is_terminal()),
        "a PDF is not for a terminal: name a file"
    );
    let need = if arguments.subject.is_some() { Need::CurrentJobs } else { Need::Records };
    let mut client = Client::for_reading(&arguments.source, need)?;
    let report = match &arguments.subject {
        Some(subject) => of_job(&mut client, arguments, subject, form, zone)?,
        None => of_period(&mut client, arguments, form, zone)?,
    };
    let text = report[form].as_str().context("the gateway's answer has no report")?;
    if form == "csv" && text.lines().nth(1).is_none() {
        output::note("note: the CSV has only its header, as nothing was measured or used");
    }
    let bytes = if form == "pdf" { STANDARD.decode(text)? } else { text.into() };
    match is_piped {
        true => std::io::stdout().write_all(&bytes)?,
        false => std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))?,
    }
    cell::items(&report["warnings"]).iter().for_each(|warning| output::note(format!("note: {}", cell::text(warning))));
    client.note_freshness(false);
    Ok(())
}
