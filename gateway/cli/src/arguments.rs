//! The command line: the commands, and the options that several share.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use serde_json::{Value, json};

use crate::{commands, operations, serve, when};

/// A job monitor: are my jobs running, why not, and where and how did they fail?
#[derive(Parser)]
#[command(name = "gridscope", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show my recent tasks, or one task in detail.
    Status(commands::status::Arguments),
    /// Explain why a job or a task failed, is held or is not running.
    Why(commands::why::Arguments),
    /// Open the dashboards in a browser, signed in as me.
    Open(commands::open::Arguments),
    /// List jobs.
    Jobs(commands::jobs::Arguments),
    /// Show how well one job has used its cores, memory and GPUs.
    Job(commands::job::Arguments),
    /// Write the report of a job, or of a task, a project or a site, as PDF or CSV. Times are local.
    Report(commands::report::Arguments),
    /// Show what the rules find: which tasks waste cores and GPUs, and what to change.
    Findings(commands::findings::Arguments),
    /// Show the trouble that several people share, or annotate or silence it.
    Incidents(commands::incidents::Arguments),
    /// Ask for mail when my tasks finish, fail or are held.
    Notify(commands::notify::Arguments),
    /// Look for memory leaks, memory eaters and contention in files of a node's readings.
    Diagnose(commands::diagnose::Arguments),
    /// Count holds by cause, site or user, released ones too.
    Holds(commands::holds::Arguments),
    /// Show each site's jobs, success rate and capacity.
    Sites(commands::sites::Arguments),
    /// Show each node's state and latest readings.
    Nodes(commands::nodes::Arguments),
    /// Show core-hours used and wasted.
    Usage(commands::usage::Arguments),
    /// Show who the gateway takes me for, my roles, and the rule behind each.
    Whoami(commands::whoami::Arguments),
    /// Monitor this host's scheduler: a gateway and an agent in one process.
    Up(serve::UpArguments),
    /// Run a gateway alone.
    Serve(serve::ServeArguments),
    /// Load saved scheduler files or an export, or withdraw an earlier import.
    Import(commands::import::Arguments),
    /// Let a site's agent report, and print the command that starts it.
    Invite(commands::invite::Arguments),
    /// Show each agent's version, lag, spool and problems.
    Agents(commands::agents::Arguments),
    /// Make, list or revoke tokens.
    Token(commands::token::Arguments),
    /// List, check and try the rules that judge jobs.
    #[command(subcommand)]
    Rules(commands::findings::RulesCommand),
    /// Train an anomaly model on labelled runs, and score it on unseen ones.
    Train(commands::train::Arguments),
    /// Write Grafana's dashboards and provisioning files.
    Grafana(commands::grafana::Arguments),
    /// Save the store, its tokens and the data folder's settings and keys in one file. A gateway may be running.
    Backup(operations::saving::BackupArguments),
    /// Merge a backup into a data folder, new or in use.
    Restore(operations::restoring::Arguments),
    /// Write the store as JSON Lines, which `import` reads back.
    Export(operations::saving::ExportArguments),
    /// Remove now what is older than the [retention] settings allow, or show what would go.
    Expire(operations::removing::ExpireArguments),
    /// Erase one person's data, and keep their usage without a name.
    Erase(operations::removing::EraseArguments),
    /// Rename an origin or a site, or merge it into another, with its history and its tokens.
    Rename(operations::renaming::Arguments),
    /// Read the whole store for damage, and rebuild what of the index is wrong.
    Check(operations::Place),
    /// Copy the store to a search cluster or back, and check the copy.
    Migrate(commands::migrate::Arguments),
    /// Show what gridscope finds on this host, what it cannot read, and the fix.
    Doctor(commands::doctor::Arguments),
    /// Print the GraphQL schema.
    Schema,
    /// Print the fields of the indexes that Grafana reads.
    Indexes,
    /// Print what can be measured on nodes.
    Metrics,
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder.
    Man { folder: PathBuf },
}

/// Which gateway to ask.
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

/// Whom to ask about jobs.
#[derive(Args, Clone)]
#[command(next_help_heading = "Gateway")]
pub struct Source {
    #[command(flatten)]
    pub target: Target,
    /// Use no gateway: read my own jobs from this schedd.
    #[arg(long, value_name = "SCHEDD", conflicts_with = "data")]
    pub name: Option<String>,
    /// Use no gateway: read my own jobs from the pool with this collector.
    #[arg(long, value_name = "COLLECTOR", conflicts_with = "data")]
    pub pool: Option<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct Times {
    /// From this time: 24h, 7d, yesterday, 2026-12-01 or "2026-12-01 14:00". All time by default.
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    pub since: Option<i64>,
    /// Up to this time, which is not included.
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    pub until: Option<i64>,
}

impl Times {
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.since.zip(self.until).is_none_or(|(since, until)| since <= until),
            "--since is after --until"
        );
        Ok(())
    }
}

/// Each list takes the option more than once.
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
    pub times: Times,
}

/// An option that was not given filters nothing.
pub fn any_of<T: serde::Serialize>(values: &[T]) -> Value {
    if values.is_empty() { Value::Null } else { json!(values) }
}

impl Filters {
    /// As a `JobFilter`.
    pub fn resolve(&self, client: &mut crate::client::Client) -> anyhow::Result<Value> {
        self.times.check()?;
        let mut filter = json!({ "user": any_of(&self.user), "origin": any_of(&self.origin) });
        if let Some(name) = &self.task {
            let (key, value) = task_filter(client, name, &filter)?;
            filter[key] = value;
        }
        filter["site"] = any_of(&self.site);
        filter["host"] = any_of(&self.host);
        filter["since"] = json!(self.times.since);
        filter["until"] = json!(self.times.until);
        Ok(filter)
    }
}

/// All the tasks of this very name if there are any, else the one that it is short for.
fn task_filter(
    client: &mut crate::client::Client,
    name: &str,
    within: &Value,
) -> anyhow::Result<(&'static str, Value)> {
    const NAMED: &str =
        "query($name: String!) { tasks(filter: {task: [$name]}, first: 100) { totalCount nodes { id name } } }";
    const FIND: &str = "query($name: String!, $filter: JobFilter!) { task(name: $name, filter: $filter) { id } }";
    let named = client.query(NAMED, json!({ "name": name }))?["tasks"].take();
    let tasks = crate::output::cell::items(&named["nodes"]);
    if tasks.is_empty() {
        let id = client.query(FIND, json!({ "name": name, "filter": within }))?["task"]["id"].take();
        if !id.is_null() {
            return Ok(("taskId", id));
        }
        crate::output::note(format!("no task matches {name:?}"));
    // A DAG's nodes may have batch names of their own, so its own name has to go by its id.
    } else if named["totalCount"] == tasks.len() && tasks.iter().all(|task| task["name"] == name) {
        return Ok(("taskId", tasks.iter().map(|task| task["id"].clone()).collect()));
    }
    Ok(("task", json!(name)))
}
