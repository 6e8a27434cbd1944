//! Jobs' batch scripts, for a site that lets them leave. The controller has one only while it knows the job.

use std::collections::{HashMap, HashSet};
use std::io;
use std::io::Read;
use std::process::ChildStdout;

use super::facts::JobId;
use super::record::{Column, Record};
use super::{SlurmSettings, tools};
use crate::sources::commands::CommandError;

pub const SCRIPT_BYTES: usize = 32 << 10;
/// Each is a call to the controller. The others wait for the next poll.
const MAX_PER_POLL: usize = 20;
/// In Slurm's errors for a controller that may answer later.
const UNANSWERED: [&str; 3] = ["Unable to contact", "timed out", "Zero Bytes"];

#[derive(Default)]
pub struct Scripts {
    /// The running jobs that have been asked about, by raw id and start.
    asked: HashSet<(String, String)>,
}

fn fetch(raw_id: &str, settings: &SlurmSettings) -> Result<String, CommandError> {
    let read = |output: &mut ChildStdout| {
        let mut start = Vec::new();
        _ = output.by_ref().take(SCRIPT_BYTES as u64 + 1).read_to_end(&mut start);
        _ = io::copy(output, &mut io::sink());
        String::from_utf8_lossy(&start).into_owned()
    };
    tools::run("scontrol", &["write", "batch_script", raw_id, "-"], settings, read)
}

impl Scripts {
    /// Gives the jobs that have just started their scripts. Returns what keeps it from that.
    pub fn add_to<'a>(
        &mut self,
        queue: impl Iterator<Item = &'a mut Record>,
        settings: &SlurmSettings,
    ) -> Option<String> {
        let (mut asked, mut by_task, mut problem) = (HashSet::new(), HashMap::<String, String>::new(), None);
        let mut is_away = false;
        for record in queue.filter(|record| record.get(Column::State) == Some("RUNNING")) {
            let Some((raw_id, start)) = record.get(Column::RawId).zip(record.get(Column::Start)) else { continue };
            let Ok(task) = JobId::parse(record.id().unwrap_or_default()).map(|id| id.task.to_owned()) else { continue };
            let name = (raw_id.to_owned(), start.to_owned());
            if !self.asked.contains(&name) {
                if !by_task.contains_key(&task) {
                    if is_away || by_task.len() == MAX_PER_POLL {
                        continue;
                    }
                    let script = fetch(&name.0, settings);
                    let error = script.as_ref().err().map(ToString::to_string).unwrap_or_default();
                    is_away = matches!(script, Err(CommandError::TimedOut(..)))
                        || UNANSWERED.iter().any(|words| error.contains(words));
                    if is_away {
                        problem = Some(format!("{error}, so jobs' scripts are late"));
                        continue;
                    }
                    // An interactive job has none, which is no problem.
                    if error.contains("denied") {
                        problem = Some(format!("{error}: only a Slurm operator may read others' scripts"));
                    }
                    by_task.insert(task.clone(), script.unwrap_or_default());
                }
                record.set(Column::Script, &by_task[&task]);
            }
            asked.insert(name);
        }
        self.asked = asked;
        problem
    }
}
