//! The list of commands. The doc comments are the `--help` texts.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use gridscope_server::serve;

use crate::{commands, operations};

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
    /// Look for memory leaks, memory eaters and contention in files of a node's samples.
    Diagnose(commands::diagnose::Arguments),
    /// Count holds by cause, site or user, released ones too.
    Holds(commands::holds::Arguments),
    /// Show each site's jobs, success rate and capacity.
    Sites(commands::sites::Arguments),
    /// Show each node's state and latest samples.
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
    /// List, check and try the rules that evaluate jobs.
    #[command(subcommand)]
    Rules(commands::findings::RulesCommand),
    /// Train an anomaly model on labelled runs, and score it on unseen ones.
    Train(commands::train::Arguments),
    /// Write Grafana's dashboards and provisioning files.
    Grafana(commands::grafana::Arguments),
    /// Save the store, its tokens and the data folder's settings and keys in one file. A gateway may be running.
    Backup(operations::backup::Arguments),
    /// Merge a backup into a data folder, new or in use.
    Restore(operations::restore::Arguments),
    /// Write the store as JSON Lines, which `import` reads back.
    Export(operations::export::Arguments),
    /// Remove now what is older than the [retention] settings allow, or show what would go.
    Expire(operations::expire::Arguments),
    /// Erase one person's data, and keep their usage without a name.
    Erase(operations::erase::Arguments),
    /// Rename an origin or a site, or merge it into another, with its history and its tokens.
    Rename(operations::rename::Arguments),
    /// Read the whole store for damage, and rebuild what of the index is wrong.
    Check(operations::check::Arguments),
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
