//! The list of commands. The doc comments are the `--help` texts.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use gridscope_runtime::paragraph::wrapped;
use gridscope_server::serve;

use crate::{commands, operations};

/// The commands by who uses them, in the order of `--help`.
const GROUPS: [(&str, &str); 6] = [
    ("For people who run jobs", "status why logs job jobs queue wait holds findings open notify whoami"),
    ("For managers and project leads", "usage budgets report"),
    ("For site admins", "sites nodes incidents agents rules diagnose train"),
    ("To set up a gateway", "up serve doctor import invite token grafana"),
    ("To maintain a gateway", "backup restore export expire erase rename check migrate"),
    ("Reference", "schema indexes metrics completions man"),
];

/// Returns the command line's definition, with a `--help` that lists the commands in their groups.
pub fn command() -> clap::Command {
    let command = Cli::command();
    let mut list = String::new();
    for (heading, names) in GROUPS {
        list += &format!("{heading}:\n");
        for subcommand in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
            list += &wrapped(&format!("  {:<13}", subcommand.get_name()), &about);
        }
        list.push('\n');
    }
    command.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{list}Options:\n{{options}}\n\n`gridscope COMMAND --help` lists a command's options."
    ))
}

/// Monitor HTCondor and Slurm jobs: see whether they run, why they wait, and where and how they failed.
#[derive(Parser)]
#[command(name = "gridscope", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show your recent tasks, or one task in detail.
    Status(commands::status::Arguments),
    /// Explain why a job or a task failed, is held or is not running, and what to do about it.
    Why(commands::why::Arguments),
    /// Wait until a task has ended. The exit status is 0 if it succeeded, 4 if it ended otherwise, and 124 at the time-out.
    Wait(commands::wait::Arguments),
    /// Show waiting jobs with their place in the queue, their priority and what holds them back.
    Queue(commands::queue::Arguments),
    /// Show the end of a job's error and output files.
    Logs(commands::logs::Arguments),
    /// Open the dashboards in a browser, already signed in.
    Open(commands::open::Arguments),
    /// List jobs.
    Jobs(commands::jobs::Arguments),
    /// Show how well one job has used its cores, memory and GPUs.
    Job(commands::job::Arguments),
    /// Write a PDF or CSV report on a job, a task, a project or a site. Times are in the local time zone.
    Report(commands::report::Arguments),
    /// Show the tasks that the rules flag for wasting cores or GPUs, and what to change.
    Findings(commands::findings::Arguments),
    /// List incidents (problems that affect several users), or annotate or silence one.
    Incidents(commands::incidents::Arguments),
    /// Subscribe to mail about your tasks when they finish, fail or are held.
    Notify(commands::notify::Arguments),
    /// Detect memory leaks, memory eaters and contention in CSV files of node metrics.
    Diagnose(commands::diagnose::Arguments),
    /// Count holds by cause, site or user, including released holds.
    Holds(commands::holds::Arguments),
    /// Show each site's jobs, success rate and capacity.
    Sites(commands::sites::Arguments),
    /// Show each node's state and latest samples.
    Nodes(commands::nodes::Arguments),
    /// Show core-hours used and wasted.
    Usage(commands::usage::Arguments),
    /// Show how much of their budgets projects have used, or set a budget.
    Budgets(commands::budgets::Arguments),
    /// Show your identity at the gateway, your roles, and the rule that grants each role.
    Whoami(commands::whoami::Arguments),
    /// Monitor this host's scheduler by running a gateway and an agent in one process.
    Up(serve::UpArguments),
    /// Run a gateway without a local agent.
    Serve(serve::ServeArguments),
    /// Load saved scheduler files or an export, or withdraw an earlier import.
    Import(commands::import::Arguments),
    /// Create a credential for a site's agent, and print the command that starts the agent.
    Invite(commands::invite::Arguments),
    /// Show each agent's version, lag, spool and problems.
    Agents(commands::agents::Arguments),
    /// Create, list or revoke tokens.
    Token(commands::token::Arguments),
    /// List, check and test the rules that evaluate jobs.
    #[command(subcommand)]
    Rules(commands::findings::RulesCommand),
    /// Train an anomaly model on labelled runs, and score it by cross-validation.
    Train(commands::train::Arguments),
    /// Write Grafana's dashboards and provisioning files.
    Grafana(commands::grafana::Arguments),
    /// Back up the store, its tokens, and the data folder's settings and keys to one file. A gateway may be running.
    Backup(operations::backup::Arguments),
    /// Merge a backup into a new or existing data folder.
    Restore(operations::restore::Arguments),
    /// Export the store as JSON Lines, which `import` can load.
    Export(operations::export::Arguments),
    /// Delete the data that is older than the [retention] settings allow, or preview the deletion.
    Expire(operations::expire::Arguments),
    /// Erase one person's data. Their usage is kept, without their name.
    Erase(operations::erase::Arguments),
    /// Rename an origin or a site, or merge it into another. Its history and tokens move with it.
    Rename(operations::rename::Arguments),
    /// Check the whole store for damage, and rebuild the incorrect parts of the index.
    Check(operations::check::Arguments),
    /// Copy the store to or from a search cluster, and verify the copy.
    Migrate(commands::migrate::Arguments),
    /// Check this host's setup: what gridscope finds, what it cannot read, and how to fix that.
    Doctor(commands::doctor::Arguments),
    /// Print the GraphQL schema.
    Schema,
    /// Print the fields of the indexes that Grafana reads.
    Indexes,
    /// Print the metrics that can be collected on nodes.
    Metrics,
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder.
    Man { folder: PathBuf },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let mut grouped = Vec::from_iter(GROUPS.iter().flat_map(|(_, names)| names.split(' ')));
        let command = command();
        let mut declared = Vec::from_iter(command.get_subcommands().map(clap::Command::get_name));
        grouped.sort_unstable();
        declared.sort_unstable();
        assert_eq!(grouped, declared);
        command.clone().debug_assert();
    }
}
