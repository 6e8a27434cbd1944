//! Turns text in any supported format into facts and attempts, for unit tests.

use std::collections::BTreeMap;

use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Batch;
use gridscope_schema::derive;
use gridscope_schema::document::Document;
use gridscope_schema::facts::{JobFacts, JobKey};
use jiff::tz::TimeZone;

use super::collector::{Sink, SkippedRecord};
use super::files;
use super::files::{ImportSettings, InputFile};

#[derive(Default)]
pub struct JobSink {
    pub jobs: Vec<JobFacts>,
}

impl Sink for JobSink {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()> {
        self.jobs.extend(batch.jobs);
        Ok(())
    }

    fn report_skipped(&mut self, skipped: SkippedRecord) {
        panic!("{skipped}");
    }
}

/// Returns one of the recordings of real workflow tools.
pub fn recording(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../tests/workflows/recordings/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Imports each text as a file of its own, in order.
pub fn import(texts: &[&str]) -> Vec<JobFacts> {
    let settings = ImportSettings {
        htcondor: &Default::default(),
        slurm: &Default::default(),
        node: &Default::default(),
        time_zone: Some(TimeZone::UTC),
        columns: &[],
        single_task: None,
    };
    let mut sink = JobSink::default();
    for text in texts {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        let inputs: Vec<InputFile> = files::find(&[file.path().to_owned()]).unwrap();
        files::read(&inputs, &settings, &mut sink, &|_| {}).unwrap();
    }
    sink.jobs
}

/// Merges the facts as a gateway does, and returns all attempts in the order of their jobs' keys.
pub fn attempts(jobs: Vec<JobFacts>) -> Vec<Attempt> {
    let mut documents: BTreeMap<JobKey, Document> = BTreeMap::new();
    for job in jobs {
        documents.entry(job.key.clone()).or_default().add("site", &None, job);
    }
    documents.values().flat_map(derive::attempts).collect()
}
