//! `gridscope restore`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use gridscope_server::data_folder::{DEFAULT_NAME, DataFolder};

use super::backup_files::FileRestorer;
use super::export_reader::ExportReader;
use super::store_options::StoreOptions;
use super::tally::{SummaryRow, Tally};
use crate::client::Client;
use crate::queries::{CountJobs, count_jobs};

#[derive(Args)]
pub struct Arguments {
    /// The file that `gridscope backup` wrote, or - for standard input.
    file: PathBuf,
    /// Also restore tokens, invitations and subscriptions. In a new store, this brings back any that were revoked after
    /// the backup.
    #[arg(long)]
    with_tokens: bool,
    #[command(flatten)]
    store: StoreOptions,
}

pub fn run(Arguments { file, with_tokens, store }: &Arguments) -> anyhow::Result<ExitCode> {
    let backup = ExportReader::open(file)?;
    let made = backup.made().to_owned();
    let folder = DataFolder::given_or_default(store.data.as_deref(), DEFAULT_NAME)?;
    anyhow::ensure!(!folder.is_simulated(), "{} holds the demo's jobs: give another --data folder", folder.0.display());
    folder.create()?;
    let mut client = Client::for_folder(folder.clone());
    let mut tally = Tally::new();
    // This opens the store, so that a store that cannot be opened fails the command before any file is written.
    client.refresh()?;
    let store_has_jobs = client.query::<CountJobs>(count_jobs::Variables)?.data.jobs.total_count != 0;
    let files = FileRestorer { folder: &folder, store_has_jobs };
    backup.restore(&mut client, Some(&files), *with_tokens, &mut tally)?;

    if tally.count("tokensLeftOut") + tally.count("subscriptionsLeftOut") > 0 {
        tally.add_note(format!(
            "this store cannot know whether what was left out has been revoked since {made}. If you know, restore again \
             with --with-tokens, and revoke what was"
        ));
    }
    if tally.count("files") > 0 && client.has_server() {
        tally.add_note("restart the gateway, so that it reads the restored files".into());
    }
    let new_jobs_label = "of them new; this store has the others, or they have expired or been erased";
    let rows = [
        SummaryRow { name: "jobs", label: "jobs read" },
        SummaryRow { name: "newJobs", label: new_jobs_label },
        SummaryRow { name: "series", label: "pieces of series" },
        SummaryRow { name: "files", label: "files" },
        SummaryRow { name: "tokens", label: "tokens and invitations" },
        SummaryRow { name: "tokensLeftOut", label: "tokens and invitations left out" },
        SummaryRow { name: "subscriptions", label: "subscriptions" },
        SummaryRow { name: "subscriptionsLeftOut", label: "subscriptions left out" },
    ];
    tally.print_summary(store.output.format, &format!("Restored from {made}:"), &rows)
}
