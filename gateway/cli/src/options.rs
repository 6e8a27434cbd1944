//! The options that several commands share. The doc comments on fields are `--help` texts.

use std::path::PathBuf;

use clap::Args;
use gridscope_transport::client_file::TrustOptions;

use crate::queries::{JobFilter, any_of};
use crate::when;

/// The gateway to connect to.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Gateway")]
pub struct Target {
    /// Use this data folder, whether or not a gateway is running on it.
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The gateway's URL. By default the url in /etc/gridscope/client.toml. Your token, proxy or certificate is read from the usual locations of grid tools.
    #[arg(long, env = "GRIDSCOPE_URL")]
    pub url: Option<String>,
    #[command(flatten)]
    pub trust: TrustOptions,
}

/// Where to read jobs from: a gateway, or a scheduler directly.
#[derive(Args, Clone)]
#[command(next_help_heading = "Gateway")]
pub struct JobSource {
    #[command(flatten)]
    pub target: Target,
    /// Read your own jobs directly from this schedd, without a gateway.
    #[arg(long, value_name = "SCHEDD", conflicts_with = "data")]
    pub name: Option<String>,
    /// Read your own jobs directly from the pool with this collector, without a gateway.
    #[arg(long, value_name = "COLLECTOR", conflicts_with = "data")]
    pub pool: Option<String>,
    /// Read your own jobs directly from this host's schedulers, even if there is a gateway.
    #[arg(long, conflicts_with = "data")]
    pub direct: bool,
}

impl From<&Target> for JobSource {
    fn from(target: &Target) -> JobSource {
        JobSource { target: target.clone(), name: None, pool: None, direct: false }
    }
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
    /// The start of the time range, such as 24h, 7d, yesterday, 2026-12-01 or "2026-12-01 14:00". By default there is
    /// no limit.
    #[arg(long, value_name = "TIME", value_parser = when::parse_past)]
    pub since: Option<i64>,
    /// The end of the time range, which is not included.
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
    /// Only this task. A unique prefix of its name is enough.
    #[arg(long)]
    pub task: Option<String>,
    /// Only this account's jobs.
    #[arg(long)]
    pub user: Vec<String>,
    /// Only jobs that ran at this site.
    #[arg(long)]
    pub site: Vec<String>,
    /// Only jobs that ran on this machine.
    #[arg(long)]
    pub host: Vec<String>,
    /// Only jobs that this origin reported.
    #[arg(long)]
    pub origin: Vec<String>,
    #[command(flatten)]
    pub kinds: JobKinds,
    #[command(flatten)]
    pub time_range: TimeRange,
}

/// The filters by what a job is called and charged to.
#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct JobKinds {
    /// Only jobs with this name, or in HTCondor this batch name. * stands for any text, and ? for any character.
    #[arg(long, value_name = "PATTERN")]
    job_name: Vec<String>,
    /// Only this project's jobs. In Slurm, a project is an account.
    #[arg(long, visible_alias = "account")]
    project: Vec<String>,
    /// Only jobs in this partition.
    #[arg(long, value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs with this quality of service.
    #[arg(long, value_delimiter = ',')]
    qos: Vec<String>,
    /// Only jobs that ran this application, as `usage --by application` names it.
    #[arg(long)]
    application: Vec<String>,
}

impl JobKinds {
    pub fn add_to(&self, filter: &mut JobFilter) {
        filter.job_name = any_of(&self.job_name);
        filter.project = any_of(&self.project);
        filter.partition = any_of(&self.partition);
        filter.qos = any_of(&self.qos);
        filter.application = any_of(&self.application);
    }
}

/// Where to find jobs' error files, if they are not at the paths on record.
#[derive(Args, Clone)]
#[command(next_help_heading = None::<&str>)]
pub struct LogFolder {
    /// Read the jobs' error files from this folder: at the paths on record if those lie in the folder, and otherwise by the
    /// job's id in a file's name.
    #[arg(long, value_name = "DIR")]
    pub logs: Option<PathBuf>,
}
