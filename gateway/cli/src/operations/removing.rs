//! `gridscope expire` and `gridscope erase`

use std::process::ExitCode;

use clap::Args;
use gridscope_auth::{LOCAL_ORIGIN, account_name};
use gridscope_server::settings::SettingsFile;
use gridscope_service::maintenance::{Cutoffs, Operation};

use super::{Place, Tally, existing};
use crate::client::Client;

#[derive(Args)]
pub struct ExpireArguments {
    /// Only show what would go.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    settings: SettingsFile,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("person").required(true).multiple(true).args(["user", "subject"]))]
pub struct EraseArguments {
    /// Their account.
    #[arg(long, value_name = "ACCOUNT")]
    user: Option<String>,
    /// That account's origin.
    #[arg(long, value_name = "NAME", default_value = LOCAL_ORIGIN, requires = "user")]
    origin: String,
    /// Their certificate's subject in slash form, or a token's ISSUER,SUBJECT. It counts at every origin, and may be repeated.
    #[arg(long)]
    subject: Vec<String>,
    /// Do it, which cannot be undone. Without this it only shows what would go.
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    place: Place,
}

pub fn expire(ExpireArguments { dry_run, settings, place }: &ExpireArguments) -> anyhow::Result<ExitCode> {
    let folder = existing(place.data.as_ref())?;
    let cutoffs = settings.load(Some(&folder.0))?.retention.cutoffs();
    anyhow::ensure!(
        cutoffs != Cutoffs::default(),
        "nothing expires: set job_days, node_days, identity_days, usage_days or a preset under [retention] in {}",
        settings.config.clone().unwrap_or_else(|| folder.0.join("gridscope.toml")).display()
    );
    let mut client = Client::for_folder(folder);
    let tally = Tally::of(&mut client, &Operation::Expire { cutoffs, is_dry_run: *dry_run }, &mut |_| Ok(()))?;
    client.refresh()?;
    let before = |what: &str, cutoff: Option<i64>| match cutoff.and_then(|at| jiff::Timestamp::from_second(at).ok()) {
        Some(at) => {
            format!(
                "{what} from before {}",
                at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M")
            )
        }
        None => format!("{what}: no limit is set"),
    };
    let rows = [
        ("nodeHours", before("hours of nodes' raw readings", cutoffs.nodes)),
        ("jobs", before("jobs, but for their usage,", cutoffs.jobs).replace(",:", ":")),
        ("identities", before("attempts' names", cutoffs.identities)),
        ("usage", before("attempts' usage", cutoffs.usage)),
        ("sparedJobs", "old jobs stay: unfinished, oddly dated, or in a task that goes on".into()),
    ];
    tally.print(place.output.format, if *dry_run { "Would expire:" } else { "Expired:" }, &rows)
}

pub fn erase(EraseArguments { user, origin, subject, yes, place }: &EraseArguments) -> anyhow::Result<ExitCode> {
    let is_in_other_form = |it: &&String| it.split([',', '/']).next().is_some_and(|first| first.contains('='));
    if let Some(other) = subject.iter().find(is_in_other_form) {
        anyhow::bail!("{other:?} is not in slash form: write it as /DC=org/DC=example/CN=NAME");
    }
    let names = user.iter().map(|user| account_name(origin, user)).chain(subject.clone()).collect();
    let mut client = Client::for_folder(existing(place.data.as_ref())?);
    let mut tally = Tally::of(&mut client, &Operation::Erase { names, is_dry_run: !yes }, &mut |_| Ok(()))?;
    if tally.counts.values().all(|count| *count == 0) {
        if let Some(user) = user {
            tally.say(format!("nothing is stored of {user} at {origin}; an account of another origin needs --origin"));
        }
        for subject in subject {
            tally.say(format!(
                "nothing is stored of {subject}; --user without --yes shows the subjects of an account's jobs"
            ));
        }
    }
    let rows = [
        ("jobs", "jobs, whose usage stays without a name"),
        ("unfinishedJobs", "of them unfinished, which count only up to now"),
        ("remarks", "tags and notes"),
        ("tokens", "tokens and invitations"),
        ("sessions", "sessions"),
        ("shareLinks", "share links"),
        ("subscriptions", "subscriptions"),
    ];
    let heading = if *yes { "Erased:" } else { "With --yes this would erase:" };
    tally.print(place.output.format, heading, &rows.map(|(name, words)| (name, words.into())))
}
