//! Finds the schedd's files, and says what is wrong with them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::history;
use crate::sources::checks::{Check, Health};
use crate::sources::commands;
use crate::sources::commands::CommandError;
use crate::sources::settings::HtcondorSettings;

#[derive(Clone, Debug)]
pub struct Paths {
    pub queue_log: PathBuf,
    /// `None` where the schedd keeps none.
    pub history: Option<PathBuf>,
    pub epochs: Option<PathBuf>,
    /// Exists while the schedd runs.
    pub address_file: Option<PathBuf>,
    /// Whether HTCondor's tools answer for this schedd.
    pub has_tools: bool,
}

impl HtcondorSettings {
    pub fn command_timeout(&self) -> Duration {
        Duration::from_secs(self.command_timeout_seconds.max(1).into())
    }
}

pub fn paths(settings: &HtcondorSettings) -> Result<Paths, CommandError> {
    let lookup = |name: &str| {
        commands::first_line("condor_config_val", &["-subsystem", "SCHEDD", name], settings.command_timeout())
    };
    let configured_spool = lookup("SPOOL").map(PathBuf::from);
    let spool = match (&settings.spool, configured_spool) {
        (Some(spool), configured) if configured.as_ref().ok() != Some(spool) => {
            let (history, epochs) = (Some(spool.join("history")), Some(spool.join("epoch_history")));
            return Ok(Paths {
                queue_log: spool.join("job_queue.log"),
                history,
                epochs,
                address_file: None,
                has_tools: false,
            });
        }
        (_, configured) => configured?,
    };
    // The tool fails for a name that is not set.
    let optional = |name| match lookup(name) {
        Ok(path) => Ok(Some(PathBuf::from(path)).filter(|path| path.is_absolute())),
        Err(CommandError::Failed(..)) => Ok(None),
        Err(error) => Err(error),
    };
    Ok(Paths {
        queue_log: optional("JOB_QUEUE_LOG")?.unwrap_or_else(|| spool.join("job_queue.log")),
        history: optional("HISTORY")?,
        epochs: optional("JOB_EPOCH_HISTORY")?,
        address_file: optional("SCHEDD_ADDRESS_FILE")?,
        has_tools: true,
    })
}

/// Tries every source once.
pub fn examine(settings: &HtcondorSettings) -> Vec<Check> {
    let paths = match paths(settings) {
        Ok(paths) => paths,
        Err(error) => {
            let fix = "run this on an HTCondor submit host, with condor_config_val on PATH and CONDOR_CONFIG set if the \
                       pool needs it; or set `spool` under [htcondor]; or load saved files with `gridscope import`";
            return vec![Check::bad("HTCondor", Health::Broken, error, fix)];
        }
    };
    let ask = |program, arguments: &[&str]| commands::first_line(program, arguments, settings.command_timeout());
    let mut checks = Vec::new();
    let mut can_poll = false;
    if paths.has_tools {
        let version =
            ask("condor_version", &[]).ok().and_then(|line| Some(format!("version {}", line.split(' ').nth(1)?)));
        checks.push(Check::good("HTCondor", version.unwrap_or_else(|| "version unknown".into())));
        let queue = ask("condor_q", &["-allusers", "-limit", "1", "-af", "ClusterId"]);
        can_poll = queue.is_ok();
        checks.push(match queue {
            Ok(_) => Check::good("schedd", "answers condor_q"),
            Err(error) => {
                Check::bad("schedd", Health::Broken, error, "start the schedd, or allow this account READ access to it")
            }
        });
        let fix =
            "without slots there is no capacity, and no reason for idle jobs: check COLLECTOR_HOST and READ access";
        checks.push(match ask("condor_status", &["-limit", "1", "-af", "Name"]) {
            Ok(name) if name.is_empty() => Check::good("slots", "the collector answers, and has none now"),
            Ok(_) => Check::good("slots", "the collector answers condor_status"),
            Err(error) => Check::bad("slots", Health::Limited, error, fix),
        });
    }
    checks.push(examine_queue_log(&paths.queue_log, can_poll, settings));
    checks.push(examine_history(
        "history",
        paths.history.as_deref(),
        "HISTORY = $(SPOOL)/history",
        "jobs that end while gridscope is not running are lost",
    ));
    checks.push(examine_history(
        "epoch history",
        paths.epochs.as_deref(),
        "JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history",
        "earlier runs that the queue log no longer has are estimated",
    ));
    checks
}

fn examine_queue_log(path: &Path, can_poll: bool, settings: &HtcondorSettings) -> Check {
    let Err(error) = File::open(path) else { return Check::good("queue log", path.display()) };
    let (health, meanwhile) = match can_poll {
        true => (
            Health::Limited,
            format!("condor_q is polled every {} s instead, which misses short states", settings.queue_poll_seconds),
        ),
        false => (Health::Broken, "queued jobs cannot be seen".into()),
    };
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => "run gridscope as the account that owns the file, usually `condor`",
        _ => "run gridscope on the schedd's host, or set `spool` under [htcondor]",
    };
    Check::bad("queue log", health, format!("{}: {error}; {meanwhile}", path.display()), fix)
}

fn examine_history(subject: &'static str, path: Option<&Path>, setting: &str, loss: &str) -> Check {
    let Some(path) = path else {
        return Check::bad(
            subject,
            Health::Limited,
            format!("not kept, so {loss}"),
            format!("set `{setting}` and run condor_reconfig"),
        );
    };
    let older = history::rotated(path).map_or(0, |files| files.len());
    match File::open(path) {
        Ok(_) => Check::good(subject, format!("{}, and {older} rotated", path.display())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Check::good(subject, format!("{}, not written yet", path.display()))
        }
        Err(error) => Check::bad(
            subject,
            Health::Limited,
            format!("{}: {error}, so {loss}", path.display()),
            "let this account read the file and its folder",
        ),
    }
}
