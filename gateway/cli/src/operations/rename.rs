//! `gridscope rename`

use std::process::ExitCode;

use clap::Args;
use gridscope_service::maintenance::{Operation, RenameRequest};

use super::store_options::StoreOptions;
use super::tally::{SummaryRow, Tally};
use crate::client::Client;

#[derive(Args)]
pub struct Arguments {
    /// The current name of the origin or site. If an origin and a site both have this name, both are renamed.
    old: String,
    /// The new name.
    new: String,
    /// Allow a new name that is already in use, and merge the two. A merge cannot be undone.
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    store: StoreOptions,
}

pub fn run(Arguments { old, new, merge, store }: &Arguments) -> anyhow::Result<ExitCode> {
    let mut client = Client::for_folder(store.existing_folder()?);
    let request = RenameRequest { old: old.clone(), new: new.clone(), may_merge: *merge };
    let tally = Tally::run(&mut client, &Operation::Rename(Some(request)))?;
    let rows =
        [SummaryRow { name: "jobs", label: "jobs" }, SummaryRow { name: "tokens", label: "tokens and invitations" }];
    tally.print_summary(store.output.format, &format!("{old} is now {new}. Changed:"), &rows)
}
