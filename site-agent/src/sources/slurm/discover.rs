//! Detects Slurm on this host, and checks which of its sources can be read.

use std::io;
use std::io::Read;
use std::time::Duration;

use gridscope_runtime::clock;

use super::cluster::{Configuration, NO_ACCOUNTING_WARNING};
use super::settings::SlurmSettings;
use super::tools;
use crate::sources::checks::{Check, Health};
use crate::sources::commands;

/// The longest time that a check waits for a command, as a person is waiting for the result.
const MAX_CHECK_TIMEOUT_SECONDS: u32 = 30;

pub fn is_installed() -> bool {
    commands::is_on_path("squeue")
}

/// Whether Slurm's tools are installed and configured for a cluster. The controller may still be down.
pub fn is_configured() -> bool {
    is_installed() && !lacks_configuration()
}

fn lacks_configuration() -> bool {
    let Err(error) = commands::run("squeue", &["--version"], Duration::from_secs(10), |output| discard_output(output))
    else {
        return false;
    };
    let message = error.to_string();
    message.contains("configuration source") || message.contains("slurm.conf")
}

fn discard_output(output: &mut dyn Read) -> io::Result<u64> {
    io::copy(output, &mut io::sink())
}

/// Tries each source once, and returns the results for `gridscope doctor`.
pub fn run_checks(settings: &SlurmSettings) -> Vec<Check> {
    let command_timeout_seconds = settings.command_timeout_seconds.min(MAX_CHECK_TIMEOUT_SECONDS);
    let settings = &SlurmSettings { command_timeout_seconds, ..settings.clone() };
    let configuration = match Configuration::from_controller(settings) {
        Ok(configuration) => configuration,
        Err(error) => return vec![Check::bad("Slurm", Health::Broken, error, "start slurmctld, or set SLURM_CONF")],
    };
    let version = configuration.get("SLURM_VERSION");
    let cluster = configuration.get("ClusterName");
    let mut checks = vec![Check::good("Slurm", format!("version {version}, cluster {cluster}"))];
    if let Some(problem) = configuration.hidden_jobs_warning(settings) {
        let fix = "run `sacctmgr modify user NAME set adminlevel=operator`";
        checks.push(Check::bad("access", Health::Limited, problem, fix));
    }
    checks.push(check_queue(settings));
    checks.push(check_accounting(&configuration, settings));
    checks
}

fn check_queue(settings: &SlurmSettings) -> Check {
    match tools::squeue(None, settings) {
        Ok(_) => Check::good("queue", "answers squeue"),
        Err(error) => Check::bad("queue", Health::Broken, error, "check that `squeue` works for this account"),
    }
}

fn check_accounting(configuration: &Configuration, settings: &SlurmSettings) -> Check {
    let now = clock::now();
    let result = tools::sacct(&(now - 60..now), None, &[], settings, discard_output);
    if !configuration.has_accounting() {
        let fix = "run slurmdbd, and set AccountingStorageType";
        return Check::bad("accounting", Health::Limited, NO_ACCOUNTING_WARNING, fix);
    }
    if let Err(error) = result {
        return Check::bad("accounting", Health::Broken, error, "start slurmdbd; nothing is lost meanwhile");
    }
    let has_gpus = configuration.get("GresTypes").contains("gpu");
    if has_gpus && !configuration.get("AccountingStorageTRES").contains("gres/gpu") {
        let problem = "it does not count GPUs, so jobs that end while no agent runs show none";
        return Check::bad("accounting", Health::Limited, problem, "add gres/gpu to AccountingStorageTRES");
    }
    Check::good("accounting", "answers sacct")
}
