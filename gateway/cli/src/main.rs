//! The `gridscope` binary: the gateway, and the commands that query it.

mod arguments;
mod client;
mod commands;
mod job_errors;
mod locked_key;
mod operations;
mod options;
mod output;
mod own_jobs;
mod queries;
mod remote;
mod web;

use std::io;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches};
use gridscope_runtime::{log, when};

use self::arguments::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command =
        Cli::from_arg_matches(&arguments::command().get_matches()).unwrap_or_else(|error| error.exit()).command;
    // Submit hosts are shared, so only the owner may access the files that are created.
    rustix::process::umask(rustix::fs::Mode::from_bits_truncate(0o077));
    let is_server = matches!(command, Command::Up(_) | Command::Serve(_));
    log::start(if is_server { "info,tantivy=warn" } else { "warn" });
    run(command).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        if log::is_json() {
            tracing::error!("{error:#}")
        } else {
            output::note(format!("gridscope: {error:#}"))
        }
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    // The pool uses its idle threads in turn, and each keeps memory of its own. A burst must not leave hundreds behind.
    let blocking_threads = 16 + 8 * std::thread::available_parallelism().map_or(1, usize::from);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().max_blocking_threads(blocking_threads).enable_all().build()?;
    let _inside = runtime.enter();
    match command {
        Command::Import(arguments) => return commands::import::run(&arguments),
        Command::Doctor(arguments) => return commands::doctor::run(&arguments),
        Command::Diagnose(arguments) => return commands::diagnose::run(&arguments),
        Command::Export(arguments) => return operations::export::run(&arguments),
        Command::Backup(arguments) => return operations::backup::run(&arguments),
        Command::Restore(arguments) => return operations::restore::run(&arguments),
        Command::Expire(arguments) => return operations::expire::run(&arguments),
        Command::Erase(arguments) => return operations::erase::run(&arguments),
        Command::Rename(arguments) => return operations::rename::run(&arguments),
        Command::Check(arguments) => return operations::check::run(&arguments),
        Command::Wait(arguments) => return commands::wait::run(&arguments),
        Command::Queue(arguments) => commands::queue::run(&arguments),
        Command::Budgets(arguments) => commands::budgets::run(&arguments),
        Command::Train(arguments) => commands::train::run(&arguments),
        Command::Findings(arguments) => commands::findings::run(&arguments),
        Command::Rules(command) => commands::findings::rules(&command),
        Command::Incidents(arguments) => commands::incidents::run(&arguments),
        Command::Notify(arguments) => commands::notify::run(&arguments),
        Command::Up(arguments) => gridscope_server::serve::up(&arguments, web::asset),
        Command::Serve(arguments) => gridscope_server::serve::serve(&arguments, web::asset),
        Command::Token(arguments) => commands::token::run(&arguments),
        Command::Invite(arguments) => commands::invite::run(&arguments),
        Command::Agents(arguments) => commands::agents::run(&arguments),
        Command::Migrate(arguments) => commands::migrate::run(&arguments),
        Command::Grafana(arguments) => commands::grafana::run(&arguments),
        Command::Indexes => commands::indexes::run(),
        Command::Open(arguments) => commands::open::run(&arguments),
        Command::Jobs(arguments) => commands::jobs::run(&arguments),
        Command::Job(arguments) => commands::job::run(&arguments),
        Command::Logs(arguments) => commands::logs::run(&arguments),
        Command::Report(arguments) => commands::report::run(&arguments),
        Command::Nodes(arguments) => commands::nodes::run(&arguments),
        Command::Metrics => commands::nodes::print_metrics(),
        Command::Status(arguments) => commands::status::run(&arguments),
        Command::Why(arguments) => commands::why::run(&arguments),
        Command::Holds(arguments) => commands::holds::run(&arguments),
        Command::Sites(arguments) => commands::sites::run(&arguments),
        Command::Usage(arguments) => commands::usage::run(&arguments),
        Command::Whoami(arguments) => commands::whoami::run(&arguments),
        Command::Schema => Ok(io::stdout().write_all(gridscope_graphql::schema_text().as_bytes())?),
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .with_context(|| format!("cannot write to {}", folder.display())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gridscope", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}
