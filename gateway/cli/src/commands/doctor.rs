//! `gridscope doctor`

use std::process::ExitCode;

use clap::Args;
use gridscope_agent::sources::checks::{Check, Health, exit_status};
use gridscope_agent::sources::htcondor::discover;
use gridscope_agent::sources::slurm;
use gridscope_runtime::format::{counted, duration};
use gridscope_server::data_folder::{DEFAULT_NAME, DataFolder};
use gridscope_server::settings::{Settings, SettingsFile};
use serde_json::{Value, json};

use crate::client::Client;
use crate::options::Target;
use crate::output;
use crate::output::{Format, Output, Rows, cell};
use crate::queries::gateway_health::SchedulerFreshness;
use crate::queries::{GatewayHealth, gateway_health, unsigned};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: SettingsFile,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

/// Runs and prints all checks. The exit status is a failure if any check finds something broken.
pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let folder = DataFolder::given_or_default(arguments.target.data.as_deref(), DEFAULT_NAME)?;
    let (settings, settings_check) = check_settings(&arguments.settings, &folder);
    let mut checks = vec![settings_check];
    checks.extend(check_schedulers(&settings));
    checks.extend(check_gateway(&arguments.target, folder));

    if arguments.output.format == Format::Table {
        for check in &checks {
            output::print(&check.render())?;
        }
    } else {
        Rows::new(arguments.output.format, &[], "").print_all(checks.iter().map(to_json).collect())?;
    }
    Ok(exit_status(&checks))
}

/// Loads the settings. If the file is broken, returns the default settings, so that the other checks can still run.
fn check_settings(file: &SettingsFile, folder: &DataFolder) -> (Settings, Check) {
    match file.load(Some(&folder.0)) {
        Ok(settings) => {
            let source = file.path(Some(&folder.0)).map_or("the defaults".into(), |path| path.display().to_string());
            (settings, Check::good("settings", source))
        }
        Err(error) => {
            (Settings::default(), Check::bad("settings", Health::Broken, format!("{error:#}"), "correct the file"))
        }
    }
}

/// Checks each scheduler that is set up on this host. If neither is, checks HTCondor, and also Slurm if it is
/// installed.
fn check_schedulers(settings: &Settings) -> Vec<Check> {
    let has_slurm = slurm::discover::is_configured();
    let has_schedd = discover::paths(&settings.htcondor).is_ok();
    let mut checks = Vec::new();
    if has_schedd || !has_slurm {
        checks.extend(discover::examine(&settings.htcondor));
    }
    if has_slurm || (!has_schedd && slurm::discover::is_installed()) {
        checks.extend(slurm::discover::run_checks(&settings.slurm));
    }
    checks
}

/// Checks the gateway, and each scheduler that the gateway knows.
fn check_gateway(target: &Target, folder: DataFolder) -> Vec<Check> {
    let has_no_folder = target.data.is_some() && !folder.has_store().unwrap_or(true);
    let query = || -> anyhow::Result<_> {
        let Some(client) = (if has_no_folder { None } else { Client::for_gateway(target)? }) else { return Ok(None) };
        let mut client = client.without_source_note();
        let response = client.query::<GatewayHealth>(gateway_health::Variables)?;
        Ok(Some((client.describe_source(), response.data)))
    };
    let (location, gateway) = match query() {
        Ok(Some(answer)) => answer,
        Ok(None) => {
            return vec![Check::good(
                "gateway",
                format!("none yet; `gridscope up` starts one in {}", folder.0.display()),
            )];
        }
        Err(error) => {
            let fix = "check --data or --url, and that the gateway runs";
            return vec![Check::bad("gateway", Health::Broken, format!("{error:#}"), fix)];
        }
    };
    let jobs = counted(unsigned(gateway.jobs.total_count), "job");
    let rebuilding = if gateway.freshness.complete { "" } else { "; rebuilding its index" };
    let mut checks = vec![Check::good("gateway", format!("{location}; {jobs}{rebuilding}"))];
    checks.extend(gateway.freshness.sources.iter().map(check_freshness));
    checks
}

fn check_freshness(source: &SchedulerFreshness) -> Check {
    let name = format!("{} ({})", cell::text(&source.scheduler), cell::text(&source.origin));
    if !source.live {
        return Check::good("import", format!("{name}, up to {}", cell::time(source.as_of)));
    }
    let last_read = match source.lag_seconds {
        Some(lag) => format!("{name}, read {} ago", duration(lag)),
        None => format!("{name}, not read in full yet"),
    };
    let mut problems: Vec<String> = source.problems.iter().map(cell::text).collect();
    if source.skipped > 0 {
        problems.push(format!("skipped {}", counted(unsigned(source.skipped), "damaged record")));
    }
    if !source.stale && problems.is_empty() {
        return Check::good("agent", last_read);
    }
    let fix = if source.stale {
        "its unfinished jobs are stale until `gridscope up` can read it again"
    } else {
        "the gateway's log has the files and lines"
    };
    problems.insert(0, last_read);
    Check::bad("agent", Health::Limited, problems.join("; "), fix)
}

fn to_json(check: &Check) -> Value {
    json!({ "subject": check.subject, "health": <&str>::from(check.health), "found": check.detail, "fix": check.fix })
}
