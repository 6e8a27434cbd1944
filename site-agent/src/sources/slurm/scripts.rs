//! Fetches jobs' batch scripts, if the site allows that. The controller has a script only while it knows the job.

use std::collections::{HashMap, HashSet};
use std::io;
use std::io::Read;
use std::process::ChildStdout;

use gridscope_runtime::text;

use super::facts::MAX_SCRIPT_BYTES;
use super::record::{Column, Record, RunId};
use super::settings::SlurmSettings;
use super::tools;
use crate::sources::commands::CommandError;

/// The largest number of scripts that one poll fetches, each with a call to the controller. The rest have to wait.
const MAX_SCRIPTS_PER_POLL: usize = 20;
/// Parts of Slurm's error messages that mean that the controller may respond later.
const TRANSIENT_ERRORS: [&str; 3] = ["Unable to contact", "timed out", "Zero Bytes"];

/// Fetches the script of each run once.
#[derive(Default)]
pub struct ScriptFetcher {
    /// The running jobs whose scripts have been requested.
    finished_runs: HashSet<RunId>,
}

impl ScriptFetcher {
    /// Adds the script to each job that has just started. Returns the problem, if some script could not be fetched.
    pub fn add_scripts<'a>(
        &mut self,
        queue: impl Iterator<Item = &'a mut Record>,
        settings: &SlurmSettings,
    ) -> Option<String> {
        let mut poll = ScriptPoll::default();
        let mut finished_runs = HashSet::new();
        for record in queue.filter(|record| record.has_state("RUNNING")) {
            let Some(run) = record.run_id() else { continue };
            let Ok(id) = record.parse_id() else { continue };
            if !self.finished_runs.contains(&run) {
                let Some(script) = poll.script(id.task, &run.raw_id, settings) else { continue };
                record.set(Column::Script, script);
            }
            finished_runs.insert(run);
        }
        self.finished_runs = finished_runs;
        poll.problem
    }
}

/// The scripts that one poll has fetched.
#[derive(Default)]
struct ScriptPoll {
    /// The fetched scripts, by task. The jobs of one task share a script.
    script_by_task: HashMap<String, String>,
    is_controller_unavailable: bool,
    problem: Option<String>,
}

impl ScriptPoll {
    /// Returns the task's script, or an empty string if the job has none or access is denied. Returns `None` if the
    /// fetch is left to a later poll.
    fn script(&mut self, task: &str, raw_id: &str, settings: &SlurmSettings) -> Option<&str> {
        if !self.script_by_task.contains_key(task) {
            if self.is_controller_unavailable || self.script_by_task.len() == MAX_SCRIPTS_PER_POLL {
                return None;
            }
            let script = match fetch_script(raw_id, settings) {
                Ok(script) => script,
                Err(error) if is_transient(&error) => {
                    self.is_controller_unavailable = true;
                    self.problem = Some(format!("{error}, so jobs' scripts are late"));
                    return None;
                }
                Err(error) if error.to_string().contains("denied") => {
                    self.problem = Some(format!("{error}: only a Slurm operator may read others' scripts"));
                    String::new()
                }
                // An interactive job has no script, which is not a problem.
                Err(_) => String::new(),
            };
            self.script_by_task.insert(task.into(), script);
        }
        self.script_by_task.get(task).map(String::as_str)
    }
}

fn is_transient(error: &CommandError) -> bool {
    let message = error.to_string();
    matches!(error, CommandError::TimedOut(..)) || TRANSIENT_ERRORS.iter().any(|part| message.contains(part))
}

/// Returns the start of a job's script. It has one byte more than is kept, so that a longer script is marked as cut.
fn fetch_script(raw_id: &str, settings: &SlurmSettings) -> Result<String, CommandError> {
    let read = |output: &mut ChildStdout| {
        let mut start = Vec::new();
        _ = output.by_ref().take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut start);
        _ = io::copy(output, &mut io::sink());
        text::decode(&start).into_owned()
    };
    tools::run("scontrol", &["write", "batch_script", raw_id, "-"], settings, read)
}
