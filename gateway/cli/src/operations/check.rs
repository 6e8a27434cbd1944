//! `gridscope check`

use std::process::ExitCode;

use clap::Args;
use gridscope_service::maintenance::Operation;

use super::store_options::StoreOptions;
use super::tally::{SummaryRow, Tally};
use crate::client::Client;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    store: StoreOptions,
}

pub fn run(Arguments { store }: &Arguments) -> anyhow::Result<ExitCode> {
    let tally = Tally::run(&mut Client::for_folder(store.existing_folder()?), &Operation::Check)?;
    let heading = if tally.problem_count() > 0 {
        "The damaged records have been removed, and the rest is intact. `gridscope restore`, `gridscope-agent run --resend` or \
         an import brings back what they have. Checked:"
    } else if tally.has_notes() {
        "The store is sound now. Checked:"
    } else {
        "The store is sound. Checked:"
    };
    let rows = [
        SummaryRow { name: "jobs", label: "jobs" },
        SummaryRow { name: "reindexedJobs", label: "of them indexed again" },
        SummaryRow { name: "duplicateJobs", label: "of them now counted once" },
        SummaryRow { name: "series", label: "pieces of series" },
    ];
    tally.print_summary(store.output.format, heading, &rows)
}
