//! `gridscope-agent`

use std::io;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use clap::{Args, CommandFactory, Parser, Subcommand};
use classad::{Ad, Context, EvalError, Expr, Next, Reader, Value};
use gridscope_agent::forward;
use gridscope_agent::forward::preview;
use gridscope_agent::sources::files::input;
use gridscope_runtime::log;

/// The exit status when some of the input was skipped.
const SKIPPED: u8 = 3;

/// gridscope's site agent.
#[derive(Parser)]
#[command(name = "gridscope-agent", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Report this host's schedd, its Slurm cluster, or the node itself to a gateway.
    Run(Box<forward::Arguments>),
    /// Print all that `run` would send, one JSON object a line, and send nothing.
    Preview(preview::Arguments),
    /// Print expressions for each ad of a file, as `condor_history -af:t` does, in file order.
    Ads(AdsArguments),
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder.
    Man { folder: PathBuf },
}

#[derive(Args)]
struct AdsArguments {
    /// ClassAds in any syntax, gzipped or not; - is standard input.
    file: PathBuf,
    /// Only the ads for which this is true.
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    constraint: Option<Expr>,
    /// The expressions to print, separated by tabs. Put one that begins with a minus in parentheses.
    #[arg(long, value_name = "EXPR", num_args = 1.., required = true, allow_negative_numbers = true)]
    af: Vec<Expr>,
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // Submit hosts are shared: whatever is stored is for its owner alone.
    rustix::process::umask(rustix::fs::Mode::from_bits_truncate(0o077));
    log::start(if matches!(command, Command::Run(_) | Command::Preview(_)) { "info" } else { "warn" });
    let status = |is_whole| if is_whole { ExitCode::SUCCESS } else { ExitCode::from(SKIPPED) };
    let result = match command {
        Command::Run(arguments) => forward::run(&arguments).map(status),
        Command::Preview(arguments) => preview::run(&arguments).map(status),
        Command::Ads(arguments) => print_ads(&arguments),
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .map(|()| ExitCode::SUCCESS)
            .with_context(|| format!("cannot write to {}", folder.display())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gridscope-agent", &mut script);
            io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
    };
    result.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        if log::is_json() {
            tracing::error!("{error:#}")
        } else {
            _ = writeln!(io::stderr(), "gridscope-agent: {error:#}")
        }
        ExitCode::FAILURE
    })
}

fn print_ads(arguments: &AdsArguments) -> anyhow::Result<ExitCode> {
    let file = arguments.file.display();
    let unreadable = || format!("cannot read {file}");
    let mut reader = Reader::new(input::open(&arguments.file).and_then(input::decoded).with_context(unreadable)?);
    let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let (mut ad, mut row, mut ads) = (Ad::default(), Vec::new(), 0u64);
    let mut status = ExitCode::SUCCESS;
    loop {
        let (line, problem) = match reader.read(&mut ad).with_context(unreadable)? {
            Next::End => break,
            Next::Damaged(damage) => (damage.line, damage.problem),
            Next::Ad => match write_row(&ad, arguments, &mut row) {
                Ok(()) => {
                    ads += 1;
                    out.write_all(&row)?;
                    continue;
                }
                Err(error) => (reader.ad_line(), error.to_string()),
            },
        };
        _ = writeln!(io::stderr(), "{file}:{line}: skipped: {problem}");
        status = ExitCode::from(SKIPPED);
    }
    out.flush()?;
    anyhow::ensure!(ads > 0 || status != ExitCode::SUCCESS || reader.position().0 < 128, "{file} holds no ClassAds");
    Ok(status)
}

/// Leaves `row` empty if the constraint does not hold. An expression that exhausts its budget is undefined.
fn write_row(ad: &Ad, arguments: &AdsArguments, row: &mut Vec<u8>) -> Result<(), EvalError> {
    let context = Context::new(ad);
    let evaluate = |expr| match context.evaluate(expr) {
        Err(EvalError::Budget) => Ok(Value::Undefined),
        other => other,
    };
    row.clear();
    if let Some(constraint) = &arguments.constraint
        && !evaluate(constraint)?.is_true()
    {
        return Ok(());
    }
    for (position, expr) in arguments.af.iter().enumerate() {
        evaluate(expr)?.write_to(row);
        row.push(if position + 1 < arguments.af.len() { b'\t' } else { b'\n' });
    }
    Ok(())
}
