//! Finds the schedd's files, and checks for `gridscope doctor` that the files and HTCondor's tools are usable.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::history;
use crate::sources::checks::{Check, Health};
use crate::sources::commands;
use crate::sources::commands::CommandError;
use crate::sources::settings::HtcondorSettings;

/// The locations of a schedd's files.
#[derive(Clone, Debug)]
pub struct Paths {
    pub queue_log: PathBuf,
    /// The history file, or `None` if the schedd keeps no history.
    pub history: Option<PathBuf>,
    /// The epoch file, or `None` if the schedd keeps no epochs.
    pub epochs: Option<PathBuf>,
    /// A file that exists only while the schedd runs.
    pub address_file: Option<PathBuf>,
    /// Whether HTCondor's tools on this host talk to this schedd.
    pub has_tools: bool,
}

impl Paths {
    /// Returns the usual file names in a spool folder that HTCondor's configuration does not name.
    fn in_folder(spool: &Path) -> Paths {
        Paths {
            queue_log: spool.join("job_queue.log"),
            history: Some(spool.join("history")),
            epochs: Some(spool.join("epoch_history")),
            address_file: None,
            has_tools: false,
        }
    }
}

/// Finds the schedd's files with `condor_config_val`, unless the settings name a different spool folder.
pub fn paths(settings: &HtcondorSettings) -> Result<Paths, CommandError> {
    let configured_spool = config_value("SPOOL", settings).map(PathBuf::from);
    if let Some(spool) = &settings.spool
        && configured_spool.as_ref().ok() != Some(spool)
    {
        return Ok(Paths::in_folder(spool));
    }
    let spool = configured_spool?;
    Ok(Paths {
        queue_log: config_path("JOB_QUEUE_LOG", settings)?.unwrap_or_else(|| spool.join("job_queue.log")),
        history: config_path("HISTORY", settings)?,
        epochs: config_path("JOB_EPOCH_HISTORY", settings)?,
        address_file: config_path("SCHEDD_ADDRESS_FILE", settings)?,
        has_tools: true,
    })
}

fn config_value(name: &str, settings: &HtcondorSettings) -> Result<String, CommandError> {
    commands::first_line("condor_config_val", &["-subsystem", "SCHEDD", name], settings.command_timeout())
}

/// Returns the path in one of the schedd's configuration variables, or `None` if the variable is not an absolute path.
fn config_path(name: &str, settings: &HtcondorSettings) -> Result<Option<PathBuf>, CommandError> {
    match config_value(name, settings) {
        Ok(value) => Ok(Some(PathBuf::from(value)).filter(|path| path.is_absolute())),
        // `condor_config_val` fails for a variable that is not set.
        Err(CommandError::Failed(..)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Tries every source once, and returns the results.
pub fn examine(settings: &HtcondorSettings) -> Vec<Check> {
    let paths = match paths(settings) {
        Ok(paths) => paths,
        Err(error) => {
            let fix = "run this on an HTCondor submit host, with condor_config_val on PATH and CONDOR_CONFIG set if the \
                       pool needs it; or set `spool` under [htcondor]; or load saved files with `gridscope import`";
            return vec![Check::bad("HTCondor", Health::Broken, error, fix)];
        }
    };
    let mut checks = Vec::new();
    let mut can_poll = false;
    if paths.has_tools {
        checks.push(check_version(settings));
        let schedd = check_schedd(settings);
        can_poll = schedd.health == Health::Good;
        checks.push(schedd);
        checks.push(check_slots(settings));
    }
    checks.push(check_queue_log(&paths.queue_log, can_poll, settings));
    checks.push(check_history(
        "history",
        paths.history.as_deref(),
        "HISTORY = $(SPOOL)/history",
        "jobs that end while gridscope is not running are lost",
    ));
    checks.push(check_history(
        "epoch history",
        paths.epochs.as_deref(),
        "JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history",
        "earlier runs that the queue log no longer has are estimated",
    ));
    checks
}

fn check_version(settings: &HtcondorSettings) -> Check {
    let line = commands::first_line("condor_version", &[], settings.command_timeout()).unwrap_or_default();
    match line.split(' ').nth(1) {
        Some(version) => Check::good("HTCondor", format!("version {version}")),
        None => Check::good("HTCondor", "version unknown"),
    }
}

fn check_schedd(settings: &HtcondorSettings) -> Check {
    let arguments = ["-allusers", "-limit", "1", "-af", "ClusterId"];
    let fix = "start the schedd, or allow this account READ access to it";
    match commands::first_line("condor_q", &arguments, settings.command_timeout()) {
        Ok(_) => Check::good("schedd", "answers condor_q"),
        Err(error) => Check::bad("schedd", Health::Broken, error, fix),
    }
}

fn check_slots(settings: &HtcondorSettings) -> Check {
    let fix = "without slots there is no capacity, and no reason for idle jobs: check COLLECTOR_HOST and READ access";
    match commands::first_line("condor_status", &["-limit", "1", "-af", "Name"], settings.command_timeout()) {
        Ok(name) if name.is_empty() => Check::good("slots", "the collector answers, and has none now"),
        Ok(_) => Check::good("slots", "the collector answers condor_status"),
        Err(error) => Check::bad("slots", Health::Limited, error, fix),
    }
}

fn check_queue_log(path: &Path, can_poll: bool, settings: &HtcondorSettings) -> Check {
    let Err(error) = File::open(path) else { return Check::good("queue log", path.display()) };
    let health = if can_poll { Health::Limited } else { Health::Broken };
    let consequence = if can_poll {
        format!("condor_q is polled every {} s instead, which misses short states", settings.queue_poll_seconds)
    } else {
        "queued jobs cannot be seen".into()
    };
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => "run gridscope as the account that owns the file, usually `condor`",
        _ => "run gridscope on the schedd's host, or set `spool` under [htcondor]",
    };
    Check::bad("queue log", health, format!("{}: {error}; {consequence}", path.display()), fix)
}

/// Checks a history or epoch file. `config_line` turns the file on, and `consequence` says what is lost without the
/// file.
fn check_history(subject: &'static str, path: Option<&Path>, config_line: &str, consequence: &str) -> Check {
    let Some(path) = path else {
        let fix = format!("set `{config_line}` and run condor_reconfig");
        return Check::bad(subject, Health::Limited, format!("not kept, so {consequence}"), fix);
    };
    let rotated_count = history::rotated_files(path).map_or(0, |files| files.len());
    match File::open(path) {
        Ok(_) => Check::good(subject, format!("{}, and {rotated_count} rotated", path.display())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Check::good(subject, format!("{}, not written yet", path.display()))
        }
        Err(error) => {
            let fix = "let this account read the file and its folder";
            Check::bad(subject, Health::Limited, format!("{}: {error}, so {consequence}", path.display()), fix)
        }
    }
}
