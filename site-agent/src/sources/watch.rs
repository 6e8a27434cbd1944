//! What the monitors of both schedulers share.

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

/// The files that say how far each scheduler has been read.
pub const CHECKPOINTS: [&str; 2] = ["htcondor-checkpoint.json", "slurm-checkpoint.json"];

/// The time to leave between passes.
pub const PASS_INTERVAL: Duration = Duration::from_millis(500);

/// After an error, which only the sink causes, start again with a new one.
pub trait Watch {
    /// Reads and delivers what is new. Returns whether older history is still to be read.
    fn pass(&mut self) -> anyhow::Result<bool>;

    /// Delivers every queued job, changed or not, ahead of anything else.
    fn report_queue(&mut self) -> anyhow::Result<()>;

    /// Whether no answer is awaited that the jobs need.
    fn is_settled(&self) -> bool;

    /// Delivers what the passes hold back to spare the gateway. Returns why a source of jobs is unread, if one is.
    fn finish(self: Box<Self>) -> anyhow::Result<Option<String>>;
}

#[derive(Clone)]
pub enum Scheduler {
    Htcondor(Box<Paths>, Box<HtcondorSettings>),
    Slurm(SlurmSettings),
}

impl Scheduler {
    pub fn checkpoint_file(&self) -> &'static str {
        match self {
            Scheduler::Htcondor(..) => CHECKPOINTS[0],
            Scheduler::Slurm(_) => CHECKPOINTS[1],
        }
    }

    /// What is read, for a person.
    pub fn source(&self) -> String {
        match self {
            Scheduler::Htcondor(paths, _) => paths.queue_log.parent().unwrap_or(&paths.queue_log).display().to_string(),
            Scheduler::Slurm(_) => "squeue and sacct".into(),
        }
    }

    /// With a state folder and the spool's round, it keeps a checkpoint. `sink` must return only once a batch is durable.
    pub fn watch<'a>(&'a self, state: Option<(&Path, u64)>, sink: &'a mut dyn Sink) -> Box<dyn Watch + 'a> {
        let place = state.map(|(folder, round)| Place { path: folder.join(self.checkpoint_file()), round });
        match self {
            Scheduler::Htcondor(paths, settings) => {
                Box::new(htcondor::monitor::Monitor::new(Paths::clone(paths), place, settings, sink))
            }
            Scheduler::Slurm(settings) => Box::new(slurm::monitor::Monitor::new(place, settings, sink)),
        }
    }
}

/// Where a checkpoint is kept. One from another round does not count.
pub struct Place {
    pub path: PathBuf,
    pub round: u64,
}

/// Losing it loses nothing: the sources are read again, and facts that repeat change nothing.
pub(crate) fn load_checkpoint<T: DeserializeOwned>(Place { path, .. }: &Place) -> Option<T> {
    match std::fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(file = %path.display(), %error, "the checkpoint is damaged; reading the scheduler's records again");
            None
        }
        other => other.ok(),
    }
}

/// Only once all that was read before is durable.
pub(crate) fn save_checkpoint(path: &Path, checkpoint: &impl Serialize) -> io::Result<()> {
    let unfinished = path.with_extension("unfinished");
    let mut file = std::fs::File::create(&unfinished)?;
    file.write_all(&serde_json::to_vec(checkpoint)?)?;
    file.sync_data()?;
    std::fs::rename(unfinished, path)
}

/// What keeps each source from being read.
#[derive(Default)]
pub(crate) struct Problems(BTreeMap<&'static str, String>);

impl Problems {
    /// Logs a source's problem when it appears or goes, and returns whether it did.
    pub fn note(&mut self, source: &'static str, problem: Option<String>) -> bool {
        match problem {
            Some(problem) if self.0.get(source) != Some(&problem) => {
                tracing::warn!(source, "{problem}");
                self.0.insert(source, problem);
            }
            None if self.0.remove(source).is_some() => tracing::info!(source, "working again"),
            _ => return false,
        }
        true
    }

    pub fn has(&self, source: &str) -> bool {
        self.0.contains_key(source)
    }

    pub fn all(&self) -> Vec<String> {
        self.0.values().cloned().collect()
    }

    /// Those of the sources that matter, in one line.
    pub fn about(&self, matters: impl Fn(&str) -> bool) -> Option<String> {
        let found: Vec<&str> = self.0.iter().filter(|(source, _)| matters(source)).map(|(_, it)| it.as_str()).collect();
        (!found.is_empty()).then(|| found.join("; "))
    }
}
