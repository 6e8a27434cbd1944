//! `gridscope doctor`

use std::process::ExitCode;

use clap::Args;
use gridscope_agent::sources::checks::{Check, Health};
use gridscope_agent::sources::htcondor::discover;
use gridscope_agent::sources::slurm;
use gridscope_runtime::format::{counted, duration};
use serde_json::{Value, json};

use crate::arguments::{Source, Target};
use crate::client::{Client, Need};
use crate::data_folder::{DEFAULT, DataFolder};
use crate::output;
use crate::output::{Format, Output, Rows, cell, wrapped};
use crate::settings::SettingsFile;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: SettingsFile,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

/// Fails if something is broken.
pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let folder = DataFolder::or_default(arguments.target.data.as_deref(), DEFAULT)?;
    let (settings, check) = match (arguments.settings.load(Some(&folder.0)), arguments.settings.path(Some(&folder.0))) {
        (Ok(settings), path) => {
            (settings, Check::good("settings", path.map_or("the defaults".into(), |path| path.display().to_string())))
        }
        (Err(error), _) => {
            (Default::default(), Check::bad("settings", Health::Broken, format!("{error:#}"), "correct the file"))
        }
    };
    let mut checks = vec![check];
    let (has_slurm, has_schedd) = (slurm::discover::is_set_up(), discover::paths(&settings.htcondor).is_ok());
    if !has_slurm || has_schedd {
        checks.extend(discover::examine(&settings.htcondor));
    }
    if has_slurm || !has_schedd && slurm::discover::is_installed() {
        checks.extend(slurm::discover::examine(&settings.slurm));
    }
    checks.extend(examine_gateway(&arguments.target, folder));

    let health = |check: &Check| match check.health {
        Health::Good => "ok",
        Health::Limited => "limited",
        Health::Broken => "broken",
    };
    if arguments.output.format == Format::Table {
        for check in &checks {
            output::print(&wrapped(&format!("{:<9}{:<15}", health(check), check.subject), &cell::safe(&check.found)))?;
            check.fix.iter().try_for_each(|fix| output::print(&wrapped(&format!("{:24}fix: ", ""), fix)))?;
        }
    } else {
        let row = |check: &Check| json!({ "subject": check.subject, "health": health(check), "found": check.found, "fix": check.fix });
        Rows::new(arguments.output.format, &[], "").print_all(checks.iter().map(row).collect())?;
    }
    Ok(if checks.iter().any(|check| check.health == Health::Broken) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn examine_gateway(target: &Target, folder: DataFolder) -> Vec<Check> {
    const QUERY: &str = "{ jobs(first: 0) { totalCount } freshness { complete sources { origin scheduler asOf lagSeconds live stale problems skipped } } }";
    let url = target.url.clone().filter(|_| target.data.is_none());
    let place = match &url {
        Some(url) => url.clone(),
        None if !folder.has_store().unwrap_or(true) => {
            return vec![Check::good(
                "gateway",
                format!("none yet; `gridscope up` starts one in {}", folder.0.display()),
            )];
        }
        None => format!("{}, {}", folder.0.display(), if folder.connect().is_ok() { "running" } else { "not running" }),
    };
    let source = Source {
        target: Target { data: url.is_none().then_some(folder.0), url, pin: target.pin },
        name: None,
        pool: None,
    };
    match Client::for_reading(&source, Need::Records).and_then(|mut client| client.query(QUERY, json!({}))) {
        Ok(answer) => {
            let jobs = counted(answer["jobs"]["totalCount"].as_u64().unwrap_or(0), "job");
            let rebuilding = if answer["freshness"]["complete"] == true { "" } else { "; rebuilding its index" };
            let sources = cell::items(&answer["freshness"]["sources"]).iter().map(examine_source);
            [Check::good("gateway", format!("{place}; {jobs}{rebuilding}"))].into_iter().chain(sources).collect()
        }
        Err(error) => vec![Check::bad(
            "gateway",
            Health::Broken,
            format!("{error:#}"),
            "check --data or --url, and that the gateway runs",
        )],
    }
}

fn examine_source(source: &Value) -> Check {
    let name = format!("{} ({})", cell::text(&source["scheduler"]), cell::text(&source["origin"]));
    if source["live"] == false {
        return Check::good("import", format!("{name}, up to {}", cell::time(&source["asOf"])));
    }
    let mut found = vec![
        source["lagSeconds"]
            .as_i64()
            .map_or(format!("{name}, not read in full yet"), |lag| format!("{name}, read {} ago", duration(lag))),
    ];
    found.extend(cell::items(&source["problems"]).iter().map(cell::text));
    found.extend(
        source["skipped"]
            .as_u64()
            .filter(|skipped| *skipped > 0)
            .map(|skipped| format!("skipped {}", counted(skipped, "damaged record"))),
    );
    match (source["stale"] == true, found.len()) {
        (false, 1) => Check::good("agent", &found[0]),
        (false, _) => {
            Check::bad("agent", Health::Limited, found.join("; "), "the gateway's log has the files and lines")
        }
        (true, _) => Check::bad(
            "agent",
            Health::Limited,
            found.join("; "),
            "its unfinished jobs are stale until `gridscope up` can read it again",
        ),
    }
}
