//! Reads an input as `gridscope import` reads a file.

use std::io::Write;

use gridscope_agent::sources::collector::{Sink, SkippedRecord};
use gridscope_agent::sources::files;
use gridscope_agent::sources::files::ImportSettings;
use gridscope_agent::sources::node::NodeSettings;
use gridscope_agent::sources::settings::HtcondorSettings;
use gridscope_agent::sources::slurm::SlurmSettings;
use gridscope_schema::batch::Batch;
use gridscope_schema::facts::JobFacts;
use jiff::tz::TimeZone;

use crate::segments;

/// One short row of a Slurm array stands for up to 100,000 jobs, all alike.
const MAX_JOBS: usize = 100;
/// It has hours that are skipped, and hours that come twice.
const ZONE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

struct FirstJobs(Vec<JobFacts>);

impl Sink for FirstJobs {
    fn deliver(&mut self, mut batch: Batch) -> anyhow::Result<()> {
        batch.jobs.truncate(MAX_JOBS - self.0.len());
        segments::save_as_seeds(&batch);
        self.0.append(&mut batch.jobs);
        anyhow::ensure!(self.0.len() < MAX_JOBS, "that is enough jobs");
        Ok(())
    }

    fn report_skipped(&mut self, skipped: SkippedRecord) {
        assert!(!skipped.problem.is_empty(), "a record is left out without a reason");
    }
}

/// The first jobs in a file with this content.
pub fn jobs_in(content: &[u8]) -> Vec<JobFacts> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content).unwrap();
    let inputs = files::find(&[file.path().to_owned()]).unwrap();
    let htcondor = HtcondorSettings { extra_attributes: vec!["Request*".into()], ..HtcondorSettings::default() };
    let slurm = SlurmSettings::default();
    let node = NodeSettings::default();
    let time_zone = Some(TimeZone::posix(ZONE).unwrap());
    let settings =
        ImportSettings { htcondor: &htcondor, slurm: &slurm, node: &node, time_zone, columns: &[], single_task: None };
    let mut sink = FirstJobs(Vec::new());
    if let Err(error) = files::read(&inputs, &settings, &mut sink, &|_: u64| {}) {
        assert_eq!(sink.0.len(), MAX_JOBS, "only the sink may stop an import: {error:#}");
    }
    sink.0
}
