//! The commands that work on a whole store, a step at a time.

pub mod removing;
pub mod renaming;
pub mod restoring;
pub mod saving;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use gridscope_runtime::format::{count, counted};
use gridscope_server::data_folder::{DEFAULT, DataFolder};
use gridscope_service::maintenance::{Cursor, Operation, Outcome};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value};

use crate::client::Client;
use crate::output;
use crate::output::{Format, Output, Rows, note};

/// The exit status when some records could not be read, and the rest was done.
pub const SKIPPED: u8 = 3;
const NAMED_PROBLEMS: u64 = 1000;
/// The members that the command itself adds: on the first line, on a backup's files, and on the last line.
const HEADER: &str = "gridscope";
const FILE: &str = "file";
const END: &str = "end";

#[derive(Args)]
pub struct Place {
    /// The data folder, whether or not a gateway is running on it. By default ~/.local/state/gridscope.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

fn existing(data: Option<&PathBuf>) -> anyhow::Result<DataFolder> {
    let folder = DataFolder::or_default(data.map(PathBuf::as_path), DEFAULT)?;
    folder.check_has_store().map(|()| folder)
}

/// The steps so far. Their notes and problems are printed as they come.
pub struct Tally {
    counts: BTreeMap<String, u64>,
    pub problems: u64,
    noted: BTreeSet<String>,
    bar: ProgressBar,
}

impl Tally {
    pub fn new() -> Tally {
        let style =
            ProgressStyle::with_template("{spinner} {elapsed}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
        Tally { counts: BTreeMap::new(), problems: 0, noted: BTreeSet::new(), bar }
    }

    pub fn get(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or(0)
    }

    fn say(&mut self, text: String) {
        if self.noted.insert(text.clone()) {
            self.bar.suspend(|| note(format!("note: {text}")));
        }
    }

    fn problem(&mut self, problem: &str) {
        self.problems += 1;
        match self.problems {
            ..=NAMED_PROBLEMS => self.bar.suspend(|| note(problem)),
            number if number == NAMED_PROBLEMS + 1 => self.bar.suspend(|| note("further problems are only counted")),
            _ => {}
        }
    }

    /// `place` begins each problem.
    fn add(&mut self, outcome: &Outcome, place: &str) {
        outcome.counts.iter().for_each(|(name, more)| *self.counts.entry(name.clone()).or_default() += more);
        outcome.notes.iter().for_each(|text| self.say(text.clone()));
        outcome.problems.iter().for_each(|problem| self.problem(&format!("{place}{problem}")));
        self.bar.tick();
    }

    /// Takes all the steps. `write` is given an export's lines.
    fn of(
        client: &mut Client,
        operation: &Operation,
        write: &mut dyn FnMut(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<Tally> {
        let (mut tally, mut next) = (Tally::new(), Some(Cursor::default()));
        while let Some(cursor) = next {
            let outcome = client.run_operation_step(operation, cursor)?;
            write(&outcome.lines)?;
            tally.add(&outcome, "");
            next = outcome.next;
        }
        tally.bar.finish_and_clear();
        Ok(tally)
    }

    /// Each row is a count's name in JSON, and its words for people.
    fn print(&self, format: Format, heading: &str, rows: &[(&str, String)]) -> anyhow::Result<ExitCode> {
        self.bar.finish_and_clear();
        let counts = rows.iter().map(|(name, _)| (*name, self.get(name))).chain([("problems", self.problems)]);
        let result = Value::from(Map::from_iter(counts.map(|(name, count)| (name.into(), count.into()))));
        match format {
            Format::Json => output::print_json(&result)?,
            Format::Csv => Rows::new(Format::Csv, &[], "").print_all(vec![result])?,
            Format::Table => {
                let width = rows.iter().map(|(name, _)| count(self.get(name)).len()).max().unwrap_or(0);
                let lines = rows.iter().map(|(name, words)| format!("  {:>width$}  {words}\n", count(self.get(name))));
                output::print(&format!("{heading}\n{}", String::from_iter(lines)))?;
            }
        }
        Ok(self.status())
    }

    fn status(&self) -> ExitCode {
        if self.problems == 0 {
            return ExitCode::SUCCESS;
        }
        note(format!("done, but for {} named above", counted(self.problems, "problem")));
        ExitCode::from(SKIPPED)
    }
}

pub fn check(Place { data, output }: &Place) -> anyhow::Result<ExitCode> {
    let tally = Tally::of(&mut Client::for_folder(existing(data.as_ref())?), &Operation::Check, &mut |_| Ok(()))?;
    let heading = match (tally.problems, tally.noted.len()) {
        (0, 0) => "The store is sound. Checked:",
        (0, _) => "The store is sound now. Checked:",
        _ => {
            "The damaged records are removed, and the rest is sound. `gridscope restore`, `gridscope-agent run --resend` or \
              an import brings back what they have. Checked:"
        }
    };
    let rows = [
        ("jobs", "jobs"),
        ("reindexedJobs", "of them indexed again"),
        ("duplicateJobs", "of them now counted once"),
        ("series", "pieces of series"),
    ];
    tally.print(output.format, heading, &rows.map(|(name, words)| (name, words.into())))
}
