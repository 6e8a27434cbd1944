//! The options that several commands share. The doc comments on fields are `--help` texts.

use std::path::PathBuf;

use clap::Args;

use crate::when;

/// The gateway to connect to.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Gateway")]
pub struct Target {
    /// A data folder, whether or not a gateway is running on it.
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// A gateway's address. The credential is your token, proxy or certificate, from where grid tools keep them.
    #[arg(long, env = "GRIDSCOPE_URL")]
    pub url: Option<String>,
    /// Know that gateway by this key, not by a CA.
    #[arg(long, value_name = "sha256//...", env = "GRIDSCOPE_PIN")]
    pub pin: Option<gridscope_transport::pin::Pin>,
}

/// Where to read jobs from: a gateway, or a scheduler directly.
#[derive(Args, Clone)]
#[command(next_help_heading = "Gateway")]
pub struct JobSource {
    #[command(flatten)]
    pub target: Target,
    /// Use no gateway: read my own jobs from this schedd.
    #[arg(long, value_name = "SCHEDD", conflicts_with = "data")]
    pub name: Option<String>,
    /// Use no gateway: read my own jobs from the pool with this collector.
    #[arg(long, value_name = "COLLECTOR", conflicts_with = "data")]
    pub pool: Option<String>,
}

impl JobSource {
    pub fn names_schedd_or_pool(&self) -> bool {
        self.name.is_some() || self.pool.is_some()
    }
}

/// A range of time, in Unix seconds.
#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct TimeRange {
    /// From this time: 24h, 7d, yesterday, 2026-12-01 or "2026-12-01 14:00". All time by default.
    #[arg(long, value_name = "TIME", value_parser = when::parse_past)]
    pub since: Option<i64>,
    /// Up to this time, which is not included.
    #[arg(long, value_name = "TIME", value_parser = when::parse_past)]
    pub until: Option<i64>,
}

impl TimeRange {
    pub fn check(&self) -> anyhow::Result<()> {
        if let (Some(since), Some(until)) = (self.since, self.until) {
            anyhow::ensure!(since <= until, "--since is after --until");
        }
        Ok(())
    }
}

/// The job filters. An option that holds a list can be given more than once.
#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only this task. A unique start of its name will do.
    #[arg(long)]
    pub task: Option<String>,
    /// Only this account's jobs.
    #[arg(long)]
    pub user: Vec<String>,
    /// Only what ran at this site.
    #[arg(long)]
    pub site: Vec<String>,
    /// Only what ran on this machine.
    #[arg(long)]
    pub host: Vec<String>,
    /// Only what this origin reported.
    #[arg(long)]
    pub origin: Vec<String>,
    #[command(flatten)]
    pub time_range: TimeRange,
}
