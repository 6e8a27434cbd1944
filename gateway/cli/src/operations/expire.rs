//! `gridscope expire`

use std::process::ExitCode;

use clap::Args;
use gridscope_schema::UnixSeconds;
use gridscope_server::settings::SettingsFile;
use gridscope_service::maintenance::{Cutoffs, Operation};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::store_options::StoreOptions;
use super::tally::{SummaryRow, Tally};
use crate::client::Client;

#[derive(Args)]
pub struct Arguments {
    /// Show what would be deleted, and delete nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    settings: SettingsFile,
    #[command(flatten)]
    store: StoreOptions,
}

pub fn run(Arguments { dry_run, settings, store }: &Arguments) -> anyhow::Result<ExitCode> {
    let folder = store.existing_folder()?;
    let cutoffs = settings.load(Some(&folder.0))?.retention.cutoffs();
    if cutoffs == Cutoffs::default() {
        let settings_path = settings.config.clone().unwrap_or_else(|| folder.0.join("gridscope.toml"));
        anyhow::bail!(
            "nothing expires: set job_days, node_days, identity_days, usage_days or a preset under [retention] in {}",
            settings_path.display()
        );
    }
    let mut client = Client::for_folder(folder);
    let tally = Tally::run(&mut client, &Operation::Expire { cutoffs, is_dry_run: *dry_run })?;
    client.refresh()?;

    let rows = [
        SummaryRow { name: "nodeHours", label: &label_with_cutoff("hours of nodes' raw readings", cutoffs.nodes) },
        SummaryRow { name: "jobs", label: &label_with_cutoff("jobs, but for their usage,", cutoffs.jobs) },
        SummaryRow { name: "identities", label: &label_with_cutoff("attempts' names", cutoffs.identities) },
        SummaryRow { name: "usage", label: &label_with_cutoff("attempts' usage", cutoffs.usage) },
        SummaryRow {
            name: "sparedJobs",
            label: "old jobs are kept because they are unfinished, have implausible dates, or belong to an active task",
        },
    ];
    let heading = if *dry_run { "Would expire:" } else { "Expired:" };
    tally.print_summary(store.output.format, heading, &rows)
}

/// Appends a cutoff to a label, in local time, or else the remark that there is no limit.
fn label_with_cutoff(label: &str, cutoff: Option<UnixSeconds>) -> String {
    let Some(cutoff) = cutoff.and_then(|seconds| Timestamp::from_second(seconds).ok()) else {
        return format!("{}: no limit is set", label.trim_end_matches(','));
    };
    let local_time = cutoff.to_zoned_datetime(TimeZone::system());
    format!("{label} from before {}", local_time.strftime("%Y-%m-%d %H:%M"))
}
