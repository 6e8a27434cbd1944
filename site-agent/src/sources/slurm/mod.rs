//! Slurm: from its tools' output to facts.
//!
//! [`table`], [`json`], [`scontrol`] and [`jobcomp`] each produce a [`record`] for a row. An [`Intake`] gives every
//! allocation its steps, and turns it into [`facts`]. [`monitor`] keeps asking the [`tools`].

mod accounting;
mod cluster;
mod details;
pub mod discover;
mod facts;
mod header;
mod intake;
mod jobcomp;
mod json;
pub mod monitor;
mod nodes;
mod placeholders;
mod record;
mod repeats;
mod scontrol;
mod scripts;
mod splitting;
mod table;
mod times;
mod tools;
mod values;

use std::time::Duration;

use serde::Deserialize;

pub(crate) use self::facts::job_key;
pub(crate) use self::header::{Header, lacks_ids};
pub(crate) use self::intake::{Format, Intake};
pub(crate) use self::record::{Column, Record, Tool};

/// The `[slurm]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SlurmSettings {
    /// The name of the cluster's machines. Without it they go by the origin's name.
    pub site: Option<String>,
    /// Between two polls. A slow controller is asked less often: at most a tenth of the time.
    pub poll_seconds: u32,
    /// How far back accounting is read at the first start. Older records can be imported.
    pub history_days: u32,
    /// When to give up on one of Slurm's tools.
    pub command_timeout_seconds: u32,
    /// Whether jobs' batch scripts leave the site, and are kept from an imported archive. The account must be an
    /// operator. A job that is never seen running has none.
    pub scripts: bool,
    /// The jobs of these users are left out.
    pub exclude_users: Vec<String>,
    /// The jobs of these accounts are left out.
    pub exclude_accounts: Vec<String>,
    /// The jobs in these partitions are left out.
    pub exclude_partitions: Vec<String>,
    /// Facts read under a higher one replace those read under a lower one.
    #[serde(skip)]
    pub revision: i64,
}

impl Default for SlurmSettings {
    fn default() -> Self {
        SlurmSettings {
            site: None,
            poll_seconds: 30,
            history_days: 30,
            command_timeout_seconds: 300,
            scripts: false,
            exclude_users: Vec::new(),
            exclude_accounts: Vec::new(),
            exclude_partitions: Vec::new(),
            revision: 0,
        }
    }
}

impl SlurmSettings {
    fn command_timeout(&self) -> Duration {
        Duration::from_secs(self.command_timeout_seconds.max(1).into())
    }

    /// Of the settings that keep jobs back. 0 where none does.
    pub fn exclusions_digest(&self) -> u64 {
        let lists = [&self.exclude_users, &self.exclude_accounts, &self.exclude_partitions];
        if lists.iter().all(|list| list.is_empty()) {
            0
        } else {
            gridscope_schema::document::digest(&[&format!("{lists:?}")])
        }
    }

    /// Of the settings that decide what a record's facts are.
    pub fn digest(&self) -> u64 {
        self.exclusions_digest() ^ self.site.as_ref().map_or(0, |site| gridscope_schema::document::digest(&[site]))
    }

    fn own_site(&self) -> gridscope_schema::facts::Site {
        self.site.clone().map_or(gridscope_schema::facts::Site::Local, gridscope_schema::facts::Site::Own)
    }
}
