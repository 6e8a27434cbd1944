//! What the HTCondor and Slurm monitors share: their interface, checkpoint files and problem reports.

use std::collections::BTreeMap;
use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sources::collector::Sink;
use crate::sources::htcondor::discover::Paths;
use crate::sources::settings::HtcondorSettings;
use crate::sources::slurm::SlurmSettings;
use crate::sources::{htcondor, slurm};

const HTCONDOR_CHECKPOINT_FILE: &str = "htcondor-checkpoint.json";
const SLURM_CHECKPOINT_FILE: &str = "slurm-checkpoint.json";

/// The names of the files that record how far each scheduler has been read.
pub const CHECKPOINT_FILES: [&str; 2] = [HTCONDOR_CHECKPOINT_FILE, SLURM_CHECKPOINT_FILE];

/// The time to wait between two passes of a monitor.
pub const PASS_INTERVAL: Duration = Duration::from_millis(500);

/// Follows one scheduler, and delivers its jobs to a sink.
///
/// Only the sink causes errors. After an error, drop the monitor and create a new one.
pub trait SchedulerMonitor {
    /// Reads and delivers what is new. Returns whether there is older history left to read.
    fn pass(&mut self) -> anyhow::Result<bool>;

    /// Delivers every queued job, changed or not, ahead of anything else.
    fn report_queue(&mut self) -> anyhow::Result<()>;

    /// Returns whether no background query, such as for the slots to match idle jobs against, is running or still
    /// needed.
    fn has_all_responses(&self) -> bool;

    /// Delivers the records that [`Self::pass`] delays to reduce the gateway's load. Returns why a source of jobs could
    /// not be read, or `None` if all could be read.
    fn finish(self: Box<Self>) -> anyhow::Result<Option<String>>;
}

/// A scheduler, with all that is needed to monitor it.
#[derive(Clone)]
pub enum Scheduler {
    Htcondor(Box<Paths>, Box<HtcondorSettings>),
    Slurm(SlurmSettings),
}

impl Scheduler {
    pub fn checkpoint_file(&self) -> &'static str {
        match self {
            Scheduler::Htcondor(..) => HTCONDOR_CHECKPOINT_FILE,
            Scheduler::Slurm(_) => SLURM_CHECKPOINT_FILE,
        }
    }

    /// Describes where the jobs are read from, for messages.
    pub fn describe_source(&self) -> String {
        match self {
            Scheduler::Htcondor(paths, _) => paths.queue_log.parent().unwrap_or(&paths.queue_log).display().to_string(),
            Scheduler::Slurm(_) => "squeue and sacct".into(),
        }
    }

    /// Creates a monitor for this scheduler. `sink` must return only once a batch is durable.
    ///
    /// `state` is the folder for the checkpoint file and the spool's checkpoint epoch. Without it no checkpoint is
    /// kept.
    pub fn monitor<'a>(
        &'a self,
        state: Option<(&Path, u64)>,
        sink: &'a mut dyn Sink,
    ) -> Box<dyn SchedulerMonitor + 'a> {
        let checkpoint_file =
            state.map(|(folder, epoch)| CheckpointFile { path: folder.join(self.checkpoint_file()), epoch });
        match self {
            Scheduler::Htcondor(paths, settings) => {
                Box::new(htcondor::monitor::Monitor::new(Paths::clone(paths), checkpoint_file, settings, sink))
            }
            Scheduler::Slurm(settings) => Box::new(slurm::monitor::Monitor::new(checkpoint_file, settings, sink)),
        }
    }
}

/// The file in which a monitor keeps its checkpoint.
pub struct CheckpointFile {
    pub path: PathBuf,
    /// The spool's checkpoint epoch. A checkpoint that was saved in another epoch is ignored.
    pub epoch: u64,
}

/// Reads a checkpoint, or returns `None` if the file is missing or damaged.
///
/// A lost checkpoint loses no data: the sources are read again, and repeated facts change nothing.
pub(crate) fn load_checkpoint<T: DeserializeOwned>(file: &CheckpointFile) -> Option<T> {
    match read_json(&file.path) {
        Ok(checkpoint) => Some(checkpoint),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => {
            let path = file.path.display();
            tracing::warn!(file = %path, %error, "the checkpoint is damaged; reading the scheduler's records again");
            None
        }
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}

/// Replaces a checkpoint file atomically. All the records that the checkpoint covers must already be durable.
pub(crate) fn save_checkpoint(path: &Path, checkpoint: &impl Serialize) -> io::Result<()> {
    let temporary_path = path.with_extension("unfinished");
    let mut file = std::fs::File::create(&temporary_path)?;
    file.write_all(&serde_json::to_vec(checkpoint)?)?;
    file.sync_data()?;
    std::fs::rename(temporary_path, path)
}

/// The current problem of each source that has one, by the source's name.
#[derive(Default)]
pub(crate) struct Problems(BTreeMap<&'static str, String>);

impl Problems {
    /// Sets or clears a source's problem, and logs any change. Returns whether there was a change.
    pub fn set(&mut self, source: &'static str, problem: Option<String>) -> bool {
        if self.0.get(source) == problem.as_ref() {
            return false;
        }
        if let Some(problem) = problem {
            tracing::warn!(source, "{problem}");
            self.0.insert(source, problem);
        } else {
            self.0.remove(source);
            tracing::info!(source, "working again");
        }
        true
    }

    pub fn has(&self, source: &str) -> bool {
        self.0.contains_key(source)
    }

    pub fn all(&self) -> Vec<String> {
        self.0.values().cloned().collect()
    }

    /// Returns the problems of the selected sources in one line, or `None` if those sources have no problems.
    pub fn summary(&self, is_selected: impl Fn(&str) -> bool) -> Option<String> {
        let selected = self.0.iter().filter(|(source, _)| is_selected(source));
        let problems: Vec<&str> = selected.map(|(_, problem)| problem.as_str()).collect();
        (!problems.is_empty()).then(|| problems.join("; "))
    }
}
