//! Runs other programs, each with a time-out.

use std::io;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use gridscope_runtime::text;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use wait_timeout::ChildExt;

/// The lock that lets [`run`] start only one program at a time.
static RUN_LOCK: Mutex<()> = Mutex::new(());
/// How much of a program's standard error goes into an error message.
const MAX_STDERR_BYTES: u64 = 400;
/// How much of a program's output [`first_line`] reads.
const MAX_FIRST_LINE_BYTES: u64 = 64 << 10;

/// Why a program gave no usable output. Each variant starts with the program's name.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("{0} is not installed, or not on PATH")]
    Missing(&'static str),
    #[error("{0} gave no answer within {1} s")]
    TimedOut(&'static str, u64),
    #[error("{0} failed: {1}")]
    Failed(&'static str, String),
}

pub fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// Runs a program as [`run_command`] does, but only one at a time, so that HTCondor's tools cannot overload the
/// schedd.
pub fn run<T>(
    program: &'static str,
    arguments: &[&str],
    timeout: Duration,
    read: impl FnOnce(&mut ChildStdout) -> T,
) -> Result<T, CommandError> {
    let _guard = RUN_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = Command::new(program);
    command.args(arguments);
    run_command(program, command, timeout, read)
}

/// Runs a program, and returns the first line that it prints.
pub fn first_line(program: &'static str, arguments: &[&str], timeout: Duration) -> Result<String, CommandError> {
    let read = |stdout: &mut ChildStdout| io::read_to_string(stdout.take(MAX_FIRST_LINE_BYTES)).unwrap_or_default();
    let output = run(program, arguments, timeout, read)?;
    Ok(output.lines().next().unwrap_or_default().trim().into())
}

/// Runs a program, and returns the first `max_bytes` that it prints. Returns `None` if the program fails.
pub fn output(program: &'static str, arguments: &[&str], timeout: Duration, max_bytes: u64) -> Option<Vec<u8>> {
    let read = |stdout: &mut ChildStdout| {
        let mut bytes = Vec::new();
        stdout.take(max_bytes).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    run(program, arguments, timeout, read).ok().flatten()
}

/// Runs `command`, and streams its standard output to `read`. `program` is its name in error messages.
///
/// `read` has seen the complete output only if the result is `Ok`.
pub fn run_command<T>(
    program: &'static str,
    mut command: Command,
    timeout: Duration,
    read: impl FnOnce(&mut ChildStdout) -> T,
) -> Result<T, CommandError> {
    let command_error = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => CommandError::Missing(program),
        _ => CommandError::Failed(program, error.to_string()),
    };
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(command_error)?;
    let (Some(mut stdout), Some(mut stderr)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(CommandError::Failed(program, "it has no output".into()));
    };
    // Nothing is sent on this channel. The reader of each pipe holds a sender, and drops it when it is done.
    let (stdout_in_use, pipes_in_use) = mpsc::channel();
    let stderr_in_use = stdout_in_use.clone();
    std::thread::scope(|scope| {
        let watchdog = scope.spawn(move || wait_or_kill(child, timeout, &pipes_in_use));
        let stderr_reader = scope.spawn(move || {
            let message = read_error_message(&mut stderr);
            drop(stderr_in_use);
            message
        });
        let output = read(&mut stdout);
        drop(stdout);
        drop(stdout_in_use);

        let Some(status) = watchdog.join().unwrap_or(Ok(None)).map_err(command_error)? else {
            return Err(CommandError::TimedOut(program, timeout.as_secs()));
        };
        if status.success() {
            return Ok(output);
        }
        let message = stderr_reader.join().ok().filter(|message| !message.is_empty());
        Err(CommandError::Failed(program, message.unwrap_or_else(|| status.to_string())))
    })
}

/// Waits for a child and returns its exit status, or kills the child after `timeout` and returns `None`.
///
/// The whole process group is killed, because sites wrap scheduler tools in scripts, whose children can outlive the
/// script and keep the pipes open. A process that has left the group is not killed, and the caller waits for it.
/// `pipes_in_use` disconnects once both pipes have been read.
fn wait_or_kill(mut child: Child, timeout: Duration, pipes_in_use: &Receiver<()>) -> io::Result<Option<ExitStatus>> {
    let started = Instant::now();
    let group = Pid::from_child(&child);
    let has_open_pipe = pipes_in_use.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout);
    if let Some(status) = child.wait_timeout(timeout.saturating_sub(started.elapsed()))? {
        let group_holds_pipe = has_open_pipe && test_kill_process_group(group).is_ok();
        if !group_holds_pipe {
            return Ok(Some(status));
        }
    }
    kill_process_group(group, Signal::KILL)?;
    child.wait()?;
    Ok(None)
}

/// Returns the start of a program's standard error as one line. The rest is drained, so that the program never blocks.
fn read_error_message(stderr: &mut ChildStderr) -> String {
    let mut start = Vec::new();
    if stderr.by_ref().take(MAX_STDERR_BYTES).read_to_end(&mut start).is_ok() {
        _ = io::copy(stderr, &mut io::sink());
    }
    text::decode(&start).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_out_covers_a_wrappers_child_but_not_a_slow_reader() {
        let timeout = Duration::from_secs(1);
        let read = |output: &mut ChildStdout| io::read_to_string(output).unwrap();
        let result = run("sh", &["-c", "sleep 600 & echo a"], timeout, read);
        assert!(matches!(result, Err(CommandError::TimedOut("sh", 1))), "{result:?}");

        let read_slowly = |output: &mut ChildStdout| {
            std::thread::sleep(timeout + timeout / 2);
            read(output)
        };
        assert_eq!(run("sh", &["-c", "echo a"], timeout, read_slowly).unwrap(), "a\n");
    }
}
