//! `gridscope-agent preview`: what `run` would send, printed instead.

use std::io;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gridscope_schema::batch::Batch;
use gridscope_schema::wire::Record;

use crate::forward::privacy::Privacy;
use crate::forward::source::{Source, SourceArguments};
use crate::sources::collector::{Sink, Skipped};
use crate::sources::node::Sampler;

#[derive(Args)]
pub struct Arguments {
    /// The agent's folder, for its agent.toml. Nothing in it is changed.
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArguments,
}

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
        Ok(batch.into_records().try_for_each(|record| self.print(&record))?)
    }

    fn skipped(&mut self, skipped: Skipped) {
        self.has_skipped = true;
        _ = writeln!(io::stderr(), "skipped {}", skipped.to_string().escape_debug());
    }
}

/// Returns whether every record could be read.
pub fn run(arguments: &Arguments) -> anyhow::Result<bool> {
    let source = Source::new(&arguments.source, &arguments.source.settings(arguments.state.as_deref())?)?;
    _ = match arguments.source.settings_file(arguments.state.as_deref()) {
        Some(path) => writeln!(io::stderr(), "Under the settings in {}. Nothing is sent.", path.display()),
        None => {
            writeln!(io::stderr(), "Under the default settings; --state or --config names others. Nothing is sent.")
        }
    };
    let mut printer =
        Printer { out: io::BufWriter::new(io::stdout().lock()), privacy: &source.privacy, has_skipped: false };
    printer.print(&Record::Agent(source.introduction()))?;
    let mut unread = None;
    if let Some(scheduler) = &source.scheduler {
        let mut monitor = scheduler.watch(None, &mut printer);
        while monitor.pass()? || !monitor.is_settled() {
            std::thread::sleep(Duration::from_millis(10));
        }
        unread = monitor.finish()?;
    }
    if let Some(node) = &source.node {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Sampler::start(node, runtime.handle(), false)?.sample_once(&mut printer)?;
    }
    printer.out.flush()?;
    unread.map_or(Ok(!printer.has_skipped), |problem| Err(anyhow::Error::msg(problem)))
}
