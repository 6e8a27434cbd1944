//! `gridscope report`

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::{Args, ValueEnum};

use super::grouping::{By, CodeKind, Grouping};
use super::lookup;
use crate::client::{Client, Need};
use crate::options::{Filters, JobSource};
use crate::output::cell;
use crate::queries::{
    JobFilter, JobReportCsv, JobReportPdf, PeriodReportCsv, PeriodReportPdf, ReportChoice, any_of, enum_from_name,
    job_report_csv, job_report_pdf, period_report_csv, period_report_pdf,
};
use crate::{output, when};

/// The number of points in each series of a job's CSV.
const CSV_POINTS: i64 = 5000;
const CHART_LINES: [&str; 5] = ["job", "node", "socket", "core", "gpu"];

#[derive(Args)]
pub struct Arguments {
    /// A job's scheduler id, such as 1015_3 or 12.0. Without an id, the report covers all jobs that match the filters.
    #[arg(value_name = "ID")]
    subject: Option<String>,
    /// If the first argument is a task's name, the CRAB job id or DAG node name of one of its jobs.
    job: Option<String>,
    /// The file to write, or - for standard output. A .csv file gets the job's time series, or without a job id the
    /// usage by month and by the keys of --by.
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// The output format. By default it follows from the file's extension.
    #[arg(long, value_parser = ["pdf", "csv"])]
    format: Option<String>,

    /// The number of the attempt to report on, from 0. By default the last attempt that has started.
    #[arg(long, value_name = "N", requires = "subject", help_heading = "A job's charts")]
    retry: Option<u32>,
    /// For a period, the keys that divide each month's usage: site, vo, project, group, partition, qos, application, user or
    /// origin. By default site,vo. For a job, what each line of a chart stands for: job, node, socket, core or gpu.
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    by: Vec<String>,
    /// How several series are combined into one line.
    #[arg(long, value_parser = ["sum", "mean", "max"], requires = "subject", help_heading = "A job's charts")]
    combine: Option<String>,
    /// Show only these metrics. `gridscope metrics` lists their names.
    #[arg(long, value_delimiter = ',', requires = "subject", help_heading = "A job's charts")]
    metric: Vec<String>,
    /// Leave people's names out of a report on a period.
    #[arg(long, conflicts_with = "subject")]
    no_names: bool,
    /// Only this virtual organisation's jobs.
    #[arg(long, conflicts_with = "subject", help_heading = "Filters")]
    vo: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    source: JobSource,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileFormat {
    Pdf,
    Csv,
}

struct Report {
    /// The CSV, or the PDF in Base64.
    content: String,
    warnings: Vec<String>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let path = &arguments.output;
    let format = file_format(arguments);
    let writes_to_stdout = path.as_os_str() == "-";
    ensure!(
        !(writes_to_stdout && format == FileFormat::Pdf && std::io::stdout().is_terminal()),
        "a PDF cannot be written to a terminal: name a file"
    );
    let need = if arguments.subject.is_some() { Need::CurrentJobs } else { Need::StoredData };
    let mut client = Client::for_jobs(&arguments.source, need)?;
    let report = match &arguments.subject {
        Some(subject) => query_job_report(&mut client, arguments, subject, format)?,
        None => query_period_report(&mut client, arguments, format)?,
    };

    if format == FileFormat::Csv && report.content.lines().nth(1).is_none() {
        output::note("note: the CSV has only its header, as nothing was measured or used");
    }
    let bytes = match format {
        FileFormat::Pdf => STANDARD.decode(report.content)?,
        FileFormat::Csv => report.content.into_bytes(),
    };
    if writes_to_stdout {
        std::io::stdout().write_all(&bytes)?;
    } else {
        std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    }
    for warning in &report.warnings {
        output::note(format!("note: {}", cell::text(warning)));
    }
    client.note_freshness(false);
    Ok(())
}

fn file_format(arguments: &Arguments) -> FileFormat {
    let is_csv = match &arguments.format {
        Some(format) => format == "csv",
        None => arguments.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")),
    };
    if is_csv { FileFormat::Csv } else { FileFormat::Pdf }
}

fn query_job_report(
    client: &mut Client,
    arguments: &Arguments,
    subject: &str,
    format: FileFormat,
) -> anyhow::Result<Report> {
    let has_valid_lines =
        arguments.by.len() <= 1 && arguments.by.iter().all(|name| CHART_LINES.contains(&name.as_str()));
    ensure!(has_valid_lines, "--by: a job's charts are by one of {}", CHART_LINES.join(", "));
    // Here `--host`, `--since` and `--until` choose what the charts show, and play no part in finding the job.
    let filter = JobFilter { host: None, since: None, until: None, ..lookup::job_filter(client, &arguments.filters)? };
    let job = lookup::find_job(client, subject, arguments.job.as_deref(), &filter)?.with_context(|| {
        format!(
            "there is no job {subject:?}; `gridscope jobs` lists them, and `gridscope report --task` reports on a task"
        )
    })?;
    let id = job.job_id;
    let choice = chart_choice(arguments, format);
    let report = match format {
        FileFormat::Pdf => {
            let response = client.query::<JobReportPdf>(job_report_pdf::Variables { choice, id })?;
            response.data.job_report.map(|report| Report { content: report.pdf, warnings: report.warnings })
        }
        FileFormat::Csv => {
            let response = client.query::<JobReportCsv>(job_report_csv::Variables { choice, id })?;
            response.data.job_report.map(|report| Report { content: report.csv, warnings: report.warnings })
        }
    };
    report.context("the gateway's answer has no report")
}

fn chart_choice(arguments: &Arguments, format: FileFormat) -> ReportChoice {
    let Filters { host, time_range, .. } = &arguments.filters;
    let is_csv = format == FileFormat::Csv;
    ReportChoice {
        retry: arguments.retry.map(i64::from),
        by: arguments.by.first().map(|name| enum_from_name(name)),
        combine: arguments.combine.as_deref().map(enum_from_name),
        metrics: any_of(&arguments.metric),
        hosts: (!host.is_empty()).then(|| host.join(",")),
        since: time_range.since,
        until: time_range.until,
        time_zone: Some(when::local_zone_name()),
        every_line: is_csv.then_some(true),
        points: is_csv.then_some(CSV_POINTS),
        ..ReportChoice::default()
    }
}

fn query_period_report(client: &mut Client, arguments: &Arguments, format: FileFormat) -> anyhow::Result<Report> {
    let mut filter = lookup::job_filter(client, &arguments.filters)?;
    let parse_key = |name: &String| {
        By::from_str(name, true).map_err(|_| anyhow!("--by: a period's usage cannot be divided by {name:?}"))
    };
    let keys = arguments.by.iter().map(parse_key).collect::<anyhow::Result<Vec<By>>>()?;
    let keys = if keys.is_empty() { vec![By::Site, By::Vo] } else { keys };
    let by = Grouping { by: &keys, code_kind: CodeKind::Exit }.graphql_keys();
    let names = !arguments.no_names;
    filter.vo = any_of(&arguments.vo);
    let time_zone = when::local_zone_name();
    match format {
        FileFormat::Pdf => {
            let response =
                client.query::<PeriodReportPdf>(period_report_pdf::Variables { filter, time_zone, by, names })?;
            let report = response.data.period_report;
            Ok(Report { content: report.pdf, warnings: report.warnings })
        }
        FileFormat::Csv => {
            let response =
                client.query::<PeriodReportCsv>(period_report_csv::Variables { filter, time_zone, by, names })?;
            let report = response.data.period_report;
            Ok(Report { content: report.csv, warnings: report.warnings })
        }
    }
}
