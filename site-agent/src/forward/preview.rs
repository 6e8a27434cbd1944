//! `gridscope-agent preview`: prints the records that `run` would send.

use std::io;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gridscope_schema::batch::Batch;
use gridscope_schema::wire::Record;

use super::configured_sources::{ConfiguredSources, SourceArguments};
use super::errors::ErrorSink;
use super::privacy::Privacy;
use crate::sources::collector::{Sink, SkippedRecord};
use crate::sources::node::Sampler;
use crate::sources::watch::Scheduler;

#[derive(Args)]
pub struct Arguments {
    /// The agent's state folder, from which agent.toml is read. Nothing in the folder is changed.
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArguments,
}

/// A sink that applies the privacy settings, and prints each record as one line of JSON.
struct Printer<'a> {
    out: io::BufWriter<io::StdoutLock<'static>>,
    privacy: &'a Privacy,
    has_skipped: bool,
}

impl Printer<'_> {
    fn print(&mut self, record: &Record) -> io::Result<()> {
        serde_json::to_writer(&mut self.out, record)?;
        self.out.write_all(b"\n")
    }
}

impl Sink for Printer<'_> {
    fn deliver(&mut self, mut batch: Batch) -> anyhow::Result<()> {
        self.privacy.apply(&mut batch);
        for record in batch.into_records() {
            self.print(&record)?;
        }
        Ok(())
    }

    fn report_skipped(&mut self, skipped: SkippedRecord) {
        self.has_skipped = true;
        _ = writeln!(io::stderr(), "skipped {}", skipped.to_string().escape_debug());
    }
}

/// Prints the records of all sources. Returns false if a record was skipped.
pub fn run(arguments: &Arguments) -> anyhow::Result<bool> {
    let state_folder = arguments.state.as_deref();
    let settings = arguments.source.load_settings(state_folder)?;
    let sources = ConfiguredSources::new(&arguments.source, &settings)?;
    let notice = match arguments.source.settings_file(state_folder) {
        Some(path) => format!("Under the settings in {}. Nothing is sent.", path.display()),
        None => "Under the default settings; --state or --config names others. Nothing is sent.".into(),
    };
    _ = writeln!(io::stderr(), "{notice}");

    let out = io::BufWriter::new(io::stdout().lock());
    let mut printer = Printer { out, privacy: &sources.privacy, has_skipped: false };
    printer.print(&Record::Agent(sources.base_report()))?;
    let source_problem = match &sources.scheduler {
        Some(scheduler) => {
            print_scheduler_records(scheduler, &mut ErrorSink::single_pass(&mut printer, sources.errors.as_ref()))?
        }
        None => None,
    };
    if let Some(node) = &sources.node {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Sampler::start(node, runtime.handle(), false)?.sample_once(&mut printer)?;
    }
    printer.out.flush()?;
    match source_problem {
        Some(problem) => anyhow::bail!(problem),
        None => Ok(!printer.has_skipped),
    }
}

/// Reads all of a scheduler's records, without a checkpoint. Returns why a source of jobs could not be read, if any.
fn print_scheduler_records(scheduler: &Scheduler, printer: &mut dyn Sink) -> anyhow::Result<Option<String>> {
    let mut monitor = scheduler.monitor(None, printer);
    loop {
        let has_backlog = monitor.pass()?;
        if !has_backlog && monitor.has_all_responses() {
            return monitor.finish();
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
