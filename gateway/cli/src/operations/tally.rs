//! Runs the steps of an operation, adds up their results, and prints a summary.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use gridscope_runtime::format::{count, counted};
use gridscope_service::maintenance::{Operation, StepCursor, StepOutcome};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Map, Value};

use crate::client::Client;
use crate::output;
use crate::output::{Format, Rows};

/// The exit status of a command that could not read some records, and did the rest of its work.
pub const EXIT_RECORDS_SKIPPED: u8 = 3;
/// Problems beyond this number are counted, but not printed.
const MAX_PRINTED_PROBLEMS: u64 = 1000;

/// One count in a command's summary.
pub(super) struct SummaryRow<'a> {
    /// The count's name in the steps' results, and in JSON and CSV output.
    pub name: &'a str,
    /// The words that follow the count in table output.
    pub label: &'a str,
}

/// The totals of an operation's steps so far. Notes and problems are printed as they are added.
pub struct Tally {
    counts: BTreeMap<String, u64>,
    problem_count: u64,
    printed_notes: BTreeSet<String>,
    spinner: ProgressBar,
}

impl Tally {
    pub(super) fn counts(&self) -> &BTreeMap<String, u64> {
        &self.counts
    }

    pub fn new() -> Tally {
        let style =
            ProgressStyle::with_template("{spinner} {elapsed}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let spinner = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Tally { counts: BTreeMap::new(), problem_count: 0, printed_notes: BTreeSet::new(), spinner }
    }

    /// Runs all steps of an operation, and returns their totals.
    pub(super) fn run(client: &mut Client, operation: &Operation) -> anyhow::Result<Tally> {
        Tally::run_with_output(client, operation, |_| Ok(()))
    }

    /// Like [`Tally::run`], and passes the lines that each step of an export produces to `write`.
    pub(super) fn run_with_output(
        client: &mut Client,
        operation: &Operation,
        mut write: impl FnMut(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<Tally> {
        let mut tally = Tally::new();
        let mut next = Some(StepCursor::default());
        while let Some(cursor) = next {
            let outcome = client.run_operation_step(operation, cursor)?;
            write(&outcome.lines)?;
            tally.add_step(&outcome, "");
            next = outcome.next;
        }
        tally.spinner.finish_and_clear();
        Ok(tally)
    }

    /// Returns the count with this name, which is 0 if no step has reported it.
    pub fn count(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or(0)
    }

    pub fn problem_count(&self) -> u64 {
        self.problem_count
    }

    pub(super) fn are_all_counts_zero(&self) -> bool {
        self.counts.values().all(|count| *count == 0)
    }

    pub(super) fn has_notes(&self) -> bool {
        !self.printed_notes.is_empty()
    }

    pub(super) fn add_count(&mut self, name: &str, amount: u64) {
        *self.counts.entry(name.into()).or_default() += amount;
    }

    /// Prints a note, unless the same note has been printed before.
    pub(super) fn add_note(&mut self, text: String) {
        if self.printed_notes.insert(text.clone()) {
            self.spinner.suspend(|| output::note(format!("note: {text}")));
        }
    }

    pub(super) fn add_problem(&mut self, problem: &str) {
        self.problem_count += 1;
        if self.problem_count <= MAX_PRINTED_PROBLEMS {
            self.spinner.suspend(|| output::note(problem));
        } else if self.problem_count == MAX_PRINTED_PROBLEMS + 1 {
            self.spinner.suspend(|| output::note("further problems are only counted"));
        }
    }

    /// Adds the result of one step. Each of the step's problems is printed after `problem_prefix`.
    pub(super) fn add_step(&mut self, outcome: &StepOutcome, problem_prefix: &str) {
        for (name, amount) in &outcome.counts {
            self.add_count(name, *amount);
        }
        for note in &outcome.notes {
            self.add_note(note.clone());
        }
        for problem in &outcome.problems {
            self.add_problem(&format!("{problem_prefix}{problem}"));
        }
        self.spinner.tick();
    }

    /// Prints the counts that `rows` name, and returns the command's exit status. Only a table has the heading.
    pub(super) fn print_summary(&self, format: Format, heading: &str, rows: &[SummaryRow]) -> anyhow::Result<ExitCode> {
        self.spinner.finish_and_clear();
        match format {
            Format::Json => output::print_json(&self.summary_object(rows))?,
            Format::Csv => Rows::new(Format::Csv, &[], "").print_all(vec![self.summary_object(rows)])?,
            Format::Table => output::print(&self.summary_table(heading, rows))?,
        }
        Ok(self.finish())
    }

    fn summary_object(&self, rows: &[SummaryRow]) -> Value {
        let mut object = Map::new();
        for row in rows {
            object.insert(row.name.into(), self.count(row.name).into());
        }
        object.insert("problems".into(), self.problem_count.into());
        object.into()
    }

    fn summary_table(&self, heading: &str, rows: &[SummaryRow]) -> String {
        let number_of = |row: &SummaryRow| count(self.count(row.name));
        let width = rows.iter().map(|row| number_of(row).len()).max().unwrap_or(0);
        let mut table = format!("{heading}\n");
        for row in rows {
            table += &format!("  {:>width$}  {}\n", number_of(row), row.label);
        }
        table
    }

    /// Returns the command's exit status, and prints the number of problems if there were any.
    pub(super) fn finish(&self) -> ExitCode {
        if self.problem_count == 0 {
            return ExitCode::SUCCESS;
        }
        output::note(format!("done, but for {} named above", counted(self.problem_count, "problem")));
        ExitCode::from(EXIT_RECORDS_SKIPPED)
    }
}
