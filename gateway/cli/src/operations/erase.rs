//! `gridscope erase`

use std::process::ExitCode;

use clap::Args;
use gridscope_auth::{LOCAL_ORIGIN, account_name};
use gridscope_service::maintenance::Operation;

use super::store_options::StoreOptions;
use super::tally::{SummaryRow, Tally};
use crate::client::Client;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("person").required(true).multiple(true).args(["user", "subject"]))]
pub struct Arguments {
    /// The account of the person to erase.
    #[arg(long, value_name = "ACCOUNT")]
    user: Option<String>,
    /// The origin of the account given by --user.
    #[arg(long, value_name = "NAME", default_value = LOCAL_ORIGIN, requires = "user")]
    origin: String,
    /// The person's certificate subject in slash form, or a token's ISSUER,SUBJECT. It applies at every origin. Can be
    /// given more than once.
    #[arg(long)]
    subject: Vec<String>,
    /// Erase the data, which cannot be undone. Without this option, the command only shows what would be erased.
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    store: StoreOptions,
}

pub fn run(Arguments { user, origin, subject: subjects, yes, store }: &Arguments) -> anyhow::Result<ExitCode> {
    if let Some(subject) = subjects.iter().find(|subject| lacks_leading_slash(subject)) {
        anyhow::bail!("{subject:?} is not in slash form: write it as /DC=org/DC=example/CN=NAME");
    }
    let account = user.as_ref().map(|user| account_name(origin, user));
    let names = account.into_iter().chain(subjects.iter().cloned()).collect();
    let mut client = Client::for_folder(store.existing_folder()?);
    let mut tally = Tally::run(&mut client, &Operation::Erase { names, is_dry_run: !yes })?;
    if tally.are_all_counts_zero() {
        if let Some(user) = user {
            tally.add_note(format!(
                "nothing is stored of {user} at {origin}; an account of another origin needs --origin"
            ));
        }
        for subject in subjects {
            tally.add_note(format!(
                "nothing is stored of {subject}; --user without --yes shows the subjects of an account's jobs"
            ));
        }
    }
    let rows = [
        SummaryRow { name: "jobs", label: "jobs, whose usage stays without a name" },
        SummaryRow { name: "unfinishedJobs", label: "of them unfinished, which count only up to now" },
        SummaryRow { name: "remarks", label: "tags and notes" },
        SummaryRow { name: "tokens", label: "tokens and invitations" },
        SummaryRow { name: "sessions", label: "sessions" },
        SummaryRow { name: "shareLinks", label: "share links" },
        SummaryRow { name: "subscriptions", label: "subscriptions" },
    ];
    let heading = if *yes { "Erased:" } else { "With --yes this would erase:" };
    tally.print_summary(store.output.format, heading, &rows)
}

/// Whether a subject is a certificate's but is not in slash form, such as `CN=Alice,DC=org`.
fn lacks_leading_slash(subject: &str) -> bool {
    subject.split([',', '/']).next().is_some_and(|first_part| first_part.contains('='))
}
