//! The `gridscope-agent` command line.

use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context as _;
use clap::{Args, CommandFactory, Parser, Subcommand};
use classad::{Ad, Context, EvalError, Expr, Next, Reader, Value};
use gridscope_agent::forward::{doctor, preview, run, sign_in};
use gridscope_agent::sources::checks;
use gridscope_agent::sources::files::input;
use gridscope_runtime::log;

/// The exit status when some of the input was skipped.
const EXIT_SKIPPED: u8 = 3;
/// The size below which a file without ClassAds counts as empty. For a larger file without ClassAds, `ads` fails.
const EMPTY_FILE_LIMIT_BYTES: u64 = 128;

/// The gridscope site agent, which sends job records and node metrics to a gateway.
#[derive(Parser)]
#[command(name = "gridscope-agent", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Send the jobs of this host's schedd or Slurm cluster, or this node's metrics, to a gateway.
    Run(Box<run::Arguments>),
    /// Check the scheduler, the gateway, the credential and the clock, and say how to fix what is wrong.
    Doctor(Box<doctor::Arguments>),
    /// Sign this host's accounts in at the gateway, and read nothing. For a login host on which no other agent runs.
    SignIn(Box<sign_in::Arguments>),
    /// Print the records that `run` would send, one JSON object per line, without sending them.
    Preview(preview::Arguments),
    /// Evaluate expressions for each ClassAd in a file, and print the values like `condor_history -af:t`, in file
    /// order.
    Ads(AdsArguments),
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder.
    Man { folder: PathBuf },
}

#[derive(Args)]
struct AdsArguments {
    /// A file of ClassAds in any syntax, plain or gzipped. Use - for standard input.
    file: PathBuf,
    /// Print only the ads for which this expression is true.
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    constraint: Option<Expr>,
    /// The expressions to evaluate. Their values are printed with tabs between them. If an expression starts with a
    /// minus sign, put it in parentheses.
    #[arg(long, value_name = "EXPR", num_args = 1.., required = true, allow_negative_numbers = true)]
    af: Vec<Expr>,
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // Submit hosts are shared, so only the agent's own account may read the files that it writes.
    rustix::process::umask(rustix::fs::Mode::from_bits_truncate(0o077));
    log::start(if matches!(command, Command::Run(_) | Command::Preview(_) | Command::SignIn(_)) {
        "info"
    } else {
        "warn"
    });
    match execute(command) {
        Ok(status) => status,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            if log::is_json() {
                tracing::error!("{error:#}");
            } else {
                _ = writeln!(io::stderr(), "gridscope-agent: {error:#}");
            }
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(arguments) => run::run(&arguments).map(exit_status),
        Command::Doctor(arguments) => {
            let checks = doctor::run(&arguments)?;
            io::stdout().write_all(String::from_iter(checks.iter().map(checks::Check::render)).as_bytes())?;
            Ok(checks::exit_status(&checks))
        }
        Command::SignIn(arguments) => sign_in::run(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Preview(arguments) => preview::run(&arguments).map(exit_status),
        Command::Ads(arguments) => print_ads(&arguments).map(exit_status),
        Command::Man { folder } => {
            write_man_pages(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gridscope-agent", &mut script);
            io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn exit_status(is_complete: bool) -> ExitCode {
    if is_complete { ExitCode::SUCCESS } else { ExitCode::from(EXIT_SKIPPED) }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn write_man_pages(folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Cli::command(), folder)
}

/// Runs the `ads` command. Returns false if an ad was skipped.
fn print_ads(arguments: &AdsArguments) -> anyhow::Result<bool> {
    let file = arguments.file.display();
    let cannot_read = || format!("cannot read {file}");
    let text = input::open(&arguments.file).and_then(input::decoded).with_context(cannot_read)?;
    let mut reader = Reader::new(text);
    let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut ad = Ad::default();
    let mut row = Vec::new();
    let mut has_ads = false;
    let mut has_skipped = false;
    let mut skip = |line, problem: String| {
        _ = writeln!(io::stderr(), "{file}:{line}: skipped: {problem}");
        has_skipped = true;
    };
    loop {
        match reader.read(&mut ad).with_context(cannot_read)? {
            Next::End => break,
            Next::Damaged(damage) => skip(damage.line, damage.problem),
            Next::Ad => match format_row(&ad, arguments, &mut row) {
                Ok(()) => {
                    has_ads = true;
                    out.write_all(&row)?;
                }
                Err(error) => skip(reader.ad_line(), error.to_string()),
            },
        }
    }
    out.flush()?;
    let bytes_read = reader.position().0;
    anyhow::ensure!(has_ads || has_skipped || bytes_read < EMPTY_FILE_LIMIT_BYTES, "{file} holds no ClassAds");
    Ok(!has_skipped)
}

/// Replaces `row` with the output line for one ad, or empties it if the ad does not meet the constraint.
///
/// An expression that exhausts its evaluation budget counts as undefined.
fn format_row(ad: &Ad, arguments: &AdsArguments, row: &mut Vec<u8>) -> Result<(), EvalError> {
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
    for (column, expr) in arguments.af.iter().enumerate() {
        evaluate(expr)?.write_to(row);
        let is_last = column + 1 == arguments.af.len();
        row.push(if is_last { b'\n' } else { b'\t' });
    }
    Ok(())
}
