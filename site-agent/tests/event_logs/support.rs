//! Imports files into documents in memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gridscope_agent::sources::collector::{Sink, SkippedRecord};
use gridscope_agent::sources::files::{self, ImportSettings, ImportSummary};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::{Batch, Heartbeat};
use gridscope_schema::derive;
use gridscope_schema::document::Document;
use gridscope_schema::facts::JobKey;
use jiff::tz::TimeZone;
use tempfile::TempDir;

pub const MEGABYTE: i64 = 1 << 20;

pub fn recording(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/htcondor/event-logs").join(name).canonicalize().unwrap()
}

pub fn recorded_text(name: &str) -> String {
    std::fs::read_to_string(recording(name)).unwrap()
}

pub fn at(time: &str) -> i64 {
    time.parse::<jiff::Timestamp>().unwrap().as_second()
}

pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }
}

/// The merged facts of any number of imports, and the reports of the last.
pub struct Store {
    pub documents: BTreeMap<JobKey, Document>,
    pub zone: Option<TimeZone>,
    pub single_task: Option<String>,
    pub summary: ImportSummary,
    pub skipped: Vec<SkippedRecord>,
    pub heartbeats: Vec<Heartbeat>,
}

impl Sink for Store {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()> {
        for job in batch.jobs {
            self.documents.entry(job.key.clone()).or_default().add("lab", &None, job);
        }
        self.heartbeats = batch.heartbeats;
        Ok(())
    }

    fn report_skipped(&mut self, record: SkippedRecord) {
        self.skipped.push(record);
    }
}

impl Store {
    pub fn new() -> Store {
        Store {
            documents: BTreeMap::new(),
            zone: Some(TimeZone::UTC),
            single_task: None,
            summary: ImportSummary::default(),
            skipped: Vec::new(),
            heartbeats: Vec::new(),
        }
    }

    /// Imports files that have no damage.
    #[track_caller]
    pub fn of(paths: &[PathBuf]) -> Store {
        let store = Store::new().import(paths);
        assert_eq!(store.skipped, []);
        store
    }

    pub fn of_text(text: impl AsRef<[u8]>) -> Store {
        Store::new().import(&[Folder::new().write("job.log", text)])
    }

    pub fn import(mut self, paths: &[PathBuf]) -> Store {
        let settings = ImportSettings {
            htcondor: &Default::default(),
            slurm: &Default::default(),
            node: &Default::default(),
            time_zone: self.zone.clone(),
            columns: &[],
            single_task: self.single_task.clone(),
        };
        self.skipped.clear();
        self.summary = files::read(&files::find(paths).unwrap(), &settings, &mut self, &|_| {}).unwrap();
        self
    }

    pub fn attempts(&self) -> Vec<Attempt> {
        self.documents.values().flat_map(derive::attempts).collect()
    }

    /// Returns the attempts without the paths of their logs.
    pub fn attempts_without_paths(&self) -> Vec<Attempt> {
        let mut attempts = self.attempts();
        for attempt in &mut attempts {
            attempt.description.logs.clear();
        }
        attempts
    }

    /// Returns the attempts of the job with this name.
    pub fn job(&self, name: &str) -> Vec<Attempt> {
        self.attempts().into_iter().filter(|attempt| attempt.description.job == name).collect()
    }
}

/// Describes attempts, such as `failed 3, evicted, failed 0 Post Code(2)`.
pub fn outcomes(attempts: &[Attempt]) -> String {
    let describe = |attempt: &Attempt| {
        let mut words = vec![<&str>::from(attempt.state).to_owned()];
        words.extend(attempt.exit_code.map(|code| code.to_string()));
        words.extend(attempt.signal.map(|signal| format!("signal {signal}")));
        words.extend(attempt.failed_script.map(|script| format!("{:?} {:?}", script.stage, script.exit)));
        words.extend(attempt.holds.iter().map(|hold| format!("hold {}", hold.cause.code.unwrap_or(-1))));
        words.join(" ")
    };
    attempts.iter().map(describe).collect::<Vec<_>>().join(", ")
}
