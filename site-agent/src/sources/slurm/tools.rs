//! Runs Slurm's command-line tools.

use std::io;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::process::{ChildStdout, Command};

use gridscope_runtime::format::count;
use gridscope_runtime::text;
use gridscope_schema::UnixSeconds;

use super::field_limit::FieldLimiter;
use super::record::Row;
use super::settings::SlurmSettings;
use super::table::TableReader;
use crate::sources::commands;
use crate::sources::commands::CommandError;

const QUEUE_COLUMNS: &str = "JobArrayID JobID Cluster UserName Account Partition QOS PriorityLong State Reason SubmitTime StartTime EndTime \
    TimeUsed TimeLimit ResizeTime NumNodes NumCPUs tres-alloc tres-per-node MinMemory mem-per-tres NodeList exit_code Dependency WorkDir StdOut StdErr \
    BatchFlag Command Comment Name";
const PENDING_COLUMNS: &str =
    "JobArrayID JobID UserName Account Partition QOS PriorityLong State Reason SubmitTime TimeLimit tres-alloc";
const NODE_COLUMNS: &str = "NodeList Partition StateLong CPUsState Memory AllocMem Gres GresUsed Reason";
const ACCOUNTING_COLUMNS: &str = "JobID,JobIDRaw,Cluster,User,UID,Account,Partition,QOS,State,ExitCode,Submit,Start,End,ElapsedRaw,\
    Suspended,TimelimitRaw,NNodes,NCPUS,NodeList,ReqTRES,AllocTRES,TotalCPU,MaxRSS,TRESUsageInTot,ConsumedEnergyRaw,WorkDir,JobName";
/// The columns that only some releases of `sacct` have: `SubmitLine` came with 21.08, and the files with 24.05.
const OPTIONAL_ACCOUNTING_COLUMNS: [&str; 4] = ["Comment", "SubmitLine", "StdOut", "StdErr"];
const ENDED_STATES: &str = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO";
/// Environment variables with these prefixes would make a tool select other jobs or other columns.
const OPTION_VARIABLE_PREFIXES: [&str; 6] = ["SQUEUE_", "SACCT_", "SINFO_", "SCONTROL_", "SPRIO_", "SSHARE_"];

// The limits on output that is kept in memory.
const MAX_TABLE_ROWS: usize = 500_000;
const MAX_TABLE_MIB: u64 = 512;
const MAX_TEXT_MIB: u64 = 64;

/// Returns a new column separator of random control characters.
///
/// Slurm escapes nothing, and a user can put any character into a job's name. But no user can guess a random separator.
fn random_separator() -> String {
    (0..6).map(|_| char::from(fastrand::u8(0x0e..0x1a))).chain(['\x1f']).collect()
}

/// Returns the `--Format` option of `squeue` or `sinfo` for a space-separated list of columns.
fn format_option(columns: &str, separator: &str) -> String {
    let fields: Vec<String> = columns.split_whitespace().map(|name| format!("{name}:{separator}")).collect();
    format!("--Format={}", fields.join(","))
}

/// Runs a tool in an environment that fixes its output format, and passes its standard output to `read`.
pub fn run<T>(
    program: &'static str,
    arguments: &[&str],
    settings: &SlurmSettings,
    read: impl FnOnce(&mut ChildStdout) -> T,
) -> Result<T, CommandError> {
    let mut command = Command::new(program);
    command.args(arguments).envs([("SLURM_TIME_FORMAT", "%s"), ("TZ", "UTC"), ("SLURM_BITSTR_LEN", "0")]);
    for (name, _) in std::env::vars_os() {
        if OPTION_VARIABLE_PREFIXES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    commands::run_command(program, command, settings.command_timeout(), read)
}

/// Runs a tool, and fails if it prints more than `max_mib`, or if `read` returns [`io::ErrorKind::FileTooLarge`].
///
/// A program whose output is not read to the end dies of SIGPIPE, so the exceeded limit is reported and not that death.
fn run_with_limit<T>(
    program: &'static str,
    arguments: &[&str],
    settings: &SlurmSettings,
    max_mib: u64,
    read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> Result<T, CommandError> {
    let mut exceeded_limit = None;
    let command_result = run(program, arguments, settings, |output| {
        let mut output = output.take((max_mib << 20) + 1);
        let read_result = read(&mut output);
        if output.limit() == 0 {
            exceeded_limit = Some(format!("it printed more than {max_mib} MiB"));
        } else if let Err(error) = &read_result
            && error.kind() == io::ErrorKind::FileTooLarge
        {
            exceeded_limit = Some(error.to_string());
        }
        read_result
    });
    if let Some(problem) = exceeded_limit {
        return Err(CommandError::Failed(program, problem));
    }
    command_result?.map_err(|error| CommandError::Failed(program, error.to_string()))
}

/// Runs a tool that prints a table, and returns the table's rows.
fn read_table(
    program: &'static str,
    arguments: &[&str],
    separator: &str,
    settings: &SlurmSettings,
) -> Result<Vec<Row>, CommandError> {
    run_with_limit(program, arguments, settings, MAX_TABLE_MIB, |output| {
        let mut table = TableReader::new(BufReader::new(FieldLimiter::new(output, separator)));
        let mut rows = Vec::new();
        while let Some(row) = table.next_row()? {
            if rows.len() == MAX_TABLE_ROWS {
                let problem = format!("it printed more than {} rows", count(MAX_TABLE_ROWS as u64));
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
            }
            rows.push(row);
        }
        if table.has_header() { Ok(rows) } else { Err(io::Error::other("it printed no table")) }
    })
}

/// Runs a tool and returns its output as text. Output that cannot be read counts as empty.
pub fn read_text(program: &'static str, arguments: &[&str], settings: &SlurmSettings) -> Result<String, CommandError> {
    run_with_limit(program, arguments, settings, MAX_TEXT_MIB, |output| {
        let mut bytes = Vec::new();
        if output.read_to_end(&mut bytes).is_err() {
            bytes.clear();
        }
        Ok(text::decode(&bytes).into_owned())
    })
}

/// Returns the queue, including the jobs that ended in the last few minutes. With `user`, only that user's jobs.
pub fn squeue(user: Option<&str>, settings: &SlurmSettings) -> Result<Vec<Row>, CommandError> {
    let separator = random_separator();
    let format = format_option(QUEUE_COLUMNS, &separator);
    let user_option = user.map(|user| format!("--user={user}"));
    let mut arguments = vec!["--all", "--local", "--noconvert", "--states=all", &format];
    if let Some(user_option) = &user_option {
        arguments.push(user_option);
    }
    read_table("squeue", &arguments, &separator, settings)
}

/// Returns everyone's pending jobs, with only the columns that their standing in the queue needs.
pub fn pending_jobs(settings: &SlurmSettings) -> Result<Vec<Row>, CommandError> {
    let separator = random_separator();
    let format = format_option(PENDING_COLUMNS, &separator);
    read_table("squeue", &["--all", "--local", "--noconvert", "--states=PENDING", &format], &separator, settings)
}

/// Returns one row for each node and partition.
pub fn sinfo(settings: &SlurmSettings) -> Result<Vec<Row>, CommandError> {
    let separator = random_separator();
    read_table("sinfo", &["--all", "--local", "--Node", &format_option(NODE_COLUMNS, &separator)], &separator, settings)
}

/// Returns the optional columns that this host's `sacct` has. `sacct` refuses a query for a column that it lacks.
pub fn optional_accounting_columns(settings: &SlurmSettings) -> Result<Vec<&'static str>, CommandError> {
    let names = read_text("sacct", &["--helpformat"], settings)?;
    let is_listed = |column: &&str| names.split_whitespace().any(|name| name == *column);
    Ok(OPTIONAL_ACCOUNTING_COLUMNS.into_iter().filter(is_listed).collect())
}

/// Queries the attempts that ended within `window`, and passes the table to `read`. With `user`, only that user's jobs.
pub fn sacct<T>(
    window: &Range<UnixSeconds>,
    user: Option<&str>,
    optional_columns: &[&str],
    settings: &SlurmSettings,
    read: impl FnOnce(&mut dyn Read) -> T,
) -> Result<T, CommandError> {
    let columns = [&[ACCOUNTING_COLUMNS], optional_columns].concat().join(",");
    let separator = random_separator();
    let user_option = user.map_or("--allusers".into(), |user| format!("--user={user}"));
    let delimiter_option = format!("--delimiter={separator}");
    // Without `--state`, `sacct` would leave out the jobs that were cancelled while held.
    let state_option = format!("--state={ENDED_STATES}");
    let arguments = [
        &user_option,
        "--local",
        "--duplicates",
        "--noconvert",
        "--parsable",
        &delimiter_option,
        &state_option,
        "-S",
        &format_utc(window.start),
        "-E",
        &format_utc(window.end),
        "-o",
        &columns,
    ];
    run("sacct", &arguments, settings, |output| read(&mut FieldLimiter::new(output, &separator)))
}

fn format_utc(at: UnixSeconds) -> String {
    jiff::Timestamp::from_second(at).unwrap_or_default().strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

/// Whether slurmdbd refused a query because of its `MaxQueryTimeRange`.
pub fn is_range_too_wide(error: &CommandError) -> bool {
    matches!(error, CommandError::Failed(_, message) if message.contains("Too wide of a date range"))
}

pub fn scontrol_show(entity: &str, settings: &SlurmSettings) -> Result<String, CommandError> {
    read_text("scontrol", &["show", entity], settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_output_fails_at_its_limit() {
        let settings = SlurmSettings::default();
        let endless = read_table("sh", &["-c", "echo 'JobID|State'; yes '1|PENDING'"], "|", &settings);
        assert_eq!(endless.err().unwrap().to_string(), "sh failed: it printed more than 500,000 rows");
        let endless = run_with_limit("yes", &[], &settings, 1, |output| io::read_to_string(output));
        assert_eq!(endless.unwrap_err().to_string(), "yes failed: it printed more than 1 MiB");
    }
}
