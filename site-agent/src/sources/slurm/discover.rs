//! Finding Slurm on this host, and saying what of it can be read.

use std::time::Duration;

use gridscope_runtime::clock;

use super::cluster::{Configuration, NO_ACCOUNTING};
use super::{SlurmSettings, tools};
use crate::sources::checks::{Check, Health};
use crate::sources::commands;

pub fn is_installed() -> bool {
    commands::is_on_path("squeue")
}

/// As against tools that are installed with no cluster to ask. A controller that is away for now does not count.
pub fn is_set_up() -> bool {
    let lacks_settings = || {
        let answer = commands::run("squeue", &["--version"], Duration::from_secs(10), |output| {
            std::io::copy(output, &mut std::io::sink())
        });
        answer.is_err_and(|error| {
            ["configuration source", "slurm.conf"].iter().any(|words| error.to_string().contains(words))
        })
    };
    is_installed() && !lacks_settings()
}

/// Tries every source once.
pub fn examine(settings: &SlurmSettings) -> Vec<Check> {
    let settings =
        &SlurmSettings { command_timeout_seconds: settings.command_timeout_seconds.min(30), ..settings.clone() };
    let configuration = match Configuration::of_controller(settings) {
        Ok(configuration) => configuration,
        Err(error) => return vec![Check::bad("Slurm", Health::Broken, error, "start slurmctld, or set SLURM_CONF")],
    };
    let [cluster, version, tres, gres] =
        ["ClusterName", "SLURM_VERSION", "AccountingStorageTRES", "GresTypes"].map(|name| configuration.get(name));
    let mut checks = vec![Check::good("Slurm", format!("version {version}, cluster {cluster}"))];
    if let Some(problem) = configuration.hidden_jobs(settings) {
        let fix = "run `sacctmgr modify user NAME set adminlevel=operator`";
        checks.push(Check::bad("access", Health::Limited, problem, fix));
    }
    checks.push(match tools::queue(None, settings) {
        Ok(_) => Check::good("queue", "answers squeue"),
        Err(error) => Check::bad("queue", Health::Broken, error, "check that `squeue` works for this account"),
    });
    let now = clock::now();
    checks.push(
        match tools::ended(&(now - 60..now), None, settings, |output| std::io::copy(output, &mut std::io::sink())) {
            _ if !configuration.has_accounting() => {
                Check::bad("accounting", Health::Limited, NO_ACCOUNTING, "run slurmdbd, and set AccountingStorageType")
            }
            Ok(_) if gres.contains("gpu") && !tres.contains("gres/gpu") => Check::bad(
                "accounting",
                Health::Limited,
                "it does not count GPUs, so jobs that end while no agent runs show none",
                "add gres/gpu to AccountingStorageTRES",
            ),
            Ok(_) => Check::good("accounting", "answers sacct"),
            Err(error) => Check::bad("accounting", Health::Broken, error, "start slurmdbd; nothing is lost meanwhile"),
        },
    );
    checks
}
