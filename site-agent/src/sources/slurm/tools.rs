//! The commands that Slurm is asked with.

use std::io;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::process::{ChildStdout, Command};

use gridscope_runtime::format::count;
use gridscope_schema::UnixSeconds;

use super::SlurmSettings;
use super::table::{Row, Table};
use crate::sources::commands;
use crate::sources::commands::CommandError;

const QUEUE_COLUMNS: &str = "JobArrayID JobID Cluster UserName Account Partition State Reason SubmitTime StartTime EndTime \
    TimeUsed TimeLimit NumNodes NumCPUs tres-alloc tres-per-node MinMemory mem-per-tres NodeList exit_code Dependency WorkDir StdOut StdErr Name";
const NODE_COLUMNS: &str = "NodeList Partition StateLong CPUsState Memory AllocMem Gres GresUsed Reason";
const ACCOUNTING_COLUMNS: &str = "JobID,JobIDRaw,Cluster,User,UID,Account,Partition,State,ExitCode,Submit,Start,End,ElapsedRaw,\
    Suspended,TimelimitRaw,NNodes,NCPUS,NodeList,ReqTRES,AllocTRES,TotalCPU,MaxRSS,TRESUsageInTot,ConsumedEnergyRaw,JobName";
const ENDED_STATES: &str = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO";
/// Of an answer that is kept in memory.
const MAX_ROWS: usize = 500_000;
const MAX_TABLE_MIB: u64 = 512;
const MAX_SHOWN_MIB: u64 = 64;

/// Nothing is escaped, and a user can put any character into a name. But nobody can put in one that is chosen now.
fn separator() -> String {
    (0..6).map(|_| char::from(fastrand::u8(0x0e..0x1a))).chain(['\x1f']).collect()
}

fn format(columns: &str) -> String {
    let separator = separator();
    format!(
        "--Format={}",
        Vec::from_iter(columns.split_whitespace().map(|name| format!("{name}:{separator}"))).join(",")
    )
}

pub fn run<T>(
    program: &'static str,
    arguments: &[&str],
    settings: &SlurmSettings,
    read: impl FnOnce(&mut ChildStdout) -> T,
) -> Result<T, CommandError> {
    let mut command = Command::new(program);
    command.args(arguments).envs([("SLURM_TIME_FORMAT", "%s"), ("TZ", "UTC"), ("SLURM_BITSTR_LEN", "0")]);
    // These would choose other jobs, or other columns.
    for (name, _) in std::env::vars_os() {
        if ["SQUEUE_", "SACCT_", "SINFO_", "SCONTROL_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    commands::run_prepared(program, command, settings.command_timeout(), read)
}

/// A program dies of not being read to its end, so an answer that is too large is the error that counts.
fn run_bounded<T>(
    (program, arguments): (&'static str, &[&str]),
    settings: &SlurmSettings,
    most_mib: u64,
    read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> Result<T, CommandError> {
    let mut excess = None;
    let result = run(program, arguments, settings, |output| {
        let mut output = output.take((most_mib << 20) + 1);
        let result = read(&mut output);
        excess = match &result {
            _ if output.limit() == 0 => Some(format!("it printed more than {most_mib} MiB")),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Some(error.to_string()),
            _ => None,
        };
        result
    });
    excess.map_or(Ok(()), |excess| Err(CommandError::Failed(program, excess)))?;
    result?.map_err(|error| CommandError::Failed(program, error.to_string()))
}

fn rows(program: &'static str, arguments: &[&str], settings: &SlurmSettings) -> Result<Vec<Row>, CommandError> {
    run_bounded((program, arguments), settings, MAX_TABLE_MIB, |output| {
        let mut table = Table::new(BufReader::new(output));
        let rows = std::iter::from_fn(|| table.next_row().transpose()).take(MAX_ROWS + 1);
        let rows = rows.collect::<io::Result<Vec<Row>>>()?;
        if rows.len() > MAX_ROWS {
            let problem = format!("it printed more than {} rows", count(MAX_ROWS as u64));
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
        }
        if table.has_header() { Ok(rows) } else { Err(io::Error::other("it printed no table")) }
    })
}

/// With the jobs that have ended in the last minutes. `user` is for one account's alone.
pub fn queue(user: Option<&str>, settings: &SlurmSettings) -> Result<Vec<Row>, CommandError> {
    let (format, user) = (format(QUEUE_COLUMNS), user.map(|user| format!("--user={user}")));
    rows(
        "squeue",
        &Vec::from_iter(
            ["--all", "--local", "--noconvert", "--states=all", &format].into_iter().chain(user.as_deref()),
        ),
        settings,
    )
}

pub fn nodes(settings: &SlurmSettings) -> Result<Vec<Row>, CommandError> {
    rows("sinfo", &["--all", "--local", "--Node", &format(NODE_COLUMNS)], settings)
}

/// The attempts that ended within `window`. Without `--state`, it would leave out those cancelled while held.
pub fn ended<T>(
    window: &Range<UnixSeconds>,
    user: Option<&str>,
    settings: &SlurmSettings,
    read: impl FnOnce(&mut ChildStdout) -> T,
) -> Result<T, CommandError> {
    let [from, to] = [window.start, window.end]
        .map(|at| jiff::Timestamp::from_second(at).unwrap_or_default().strftime("%Y-%m-%dT%H:%M:%S").to_string());
    let whose = user.map_or("--allusers".into(), |user| format!("--user={user}"));
    let (delimiter, states) = (format!("--delimiter={}", separator()), format!("--state={ENDED_STATES}"));
    let arguments = [
        &whose,
        "--local",
        "--duplicates",
        "--noconvert",
        "--parsable",
        &delimiter,
        &states,
        "-S",
        &from,
        "-E",
        &to,
        "-o",
        ACCOUNTING_COLUMNS,
    ];
    run("sacct", &arguments, settings, read)
}

/// Whether slurmdbd refused a query for its `MaxQueryTimeRange`.
pub fn is_too_wide(error: &CommandError) -> bool {
    matches!(error, CommandError::Failed(_, message) if message.contains("Too wide of a date range"))
}

pub fn text(program: &'static str, arguments: &[&str], settings: &SlurmSettings) -> Result<String, CommandError> {
    let read = |output: &mut dyn Read| Ok(io::read_to_string(output).unwrap_or_default());
    run_bounded((program, arguments), settings, MAX_SHOWN_MIB, read)
}

pub fn show(what: &str, settings: &SlurmSettings) -> Result<String, CommandError> {
    text("scontrol", &["show", what], settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_answer_fails_by_its_limit() {
        let settings = SlurmSettings::default();
        let endless = rows("sh", &["-c", "echo 'JobID|State'; yes '1|PENDING'"], &settings);
        assert_eq!(endless.err().unwrap().to_string(), "sh failed: it printed more than 500,000 rows");
        let endless = run_bounded(("yes", &[]), &settings, 1, |output| io::read_to_string(output));
        assert_eq!(endless.unwrap_err().to_string(), "yes failed: it printed more than 1 MiB");
    }
}
