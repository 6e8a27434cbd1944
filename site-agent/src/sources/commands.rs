//! Runs other programs, each with a time-out.

use std::io;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use wait_timeout::ChildExt;

static IN_FLIGHT: Mutex<()> = Mutex::new(());
const MESSAGE_BYTES: u64 = 400;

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
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

/// For HTCondor's tools, which run one at a time so that they cannot harm the schedd.
pub fn run<T>(
    program: &'static str,
    arguments: &[&str],
    timeout: Duration,
    read: impl FnOnce(&mut ChildStdout) -> T,
) -> Result<T, CommandError> {
    let _only_one = IN_FLIGHT.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = Command::new(program);
    command.args(arguments);
    run_prepared(program, command, timeout, read)
}

/// `None` if it had to be killed. That takes its whole group, as sites wrap these tools in scripts, whose children can
/// outlive them and keep the pipes open. One that has left the group is waited for. The senders of `pipes` are dropped as those are closed.
fn watch(mut child: Child, timeout: Duration, pipes: &Receiver<()>) -> io::Result<Option<ExitStatus>> {
    let (began, group) = (Instant::now(), Pid::from_child(&child));
    let is_open = pipes.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout);
    let status = child.wait_timeout(timeout.saturating_sub(began.elapsed()))?;
    if status.is_some() && !(is_open && test_kill_process_group(group).is_ok()) {
        return Ok(status);
    }
    kill_process_group(group, Signal::KILL)?;
    child.wait().map(|_| None)
}

/// Gives the output to `read` as it comes. That output is whole only if the result is `Ok`.
pub fn run_prepared<T>(
    program: &'static str,
    mut command: Command,
    timeout: Duration,
    read: impl FnOnce(&mut ChildStdout) -> T,
) -> Result<T, CommandError> {
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => CommandError::Missing(program),
        _ => CommandError::Failed(program, error.to_string()),
    };
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(failed)?;
    let (Some(mut stdout), Some(mut stderr)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(CommandError::Failed(program, "it has no output".into()));
    };
    let (reading, pipes) = mpsc::channel();
    std::thread::scope(|scope| {
        let watchdog = scope.spawn(move || watch(child, timeout, &pipes));
        let also_reading = reading.clone();
        let complaint = scope.spawn(move || {
            let _until_the_end = also_reading;
            let mut start = Vec::new();
            _ = stderr
                .by_ref()
                .take(MESSAGE_BYTES)
                .read_to_end(&mut start)
                .and_then(|_| io::copy(&mut stderr, &mut io::sink()));
            String::from_utf8_lossy(&start).split_whitespace().collect::<Vec<_>>().join(" ")
        });
        let output = read(&mut stdout);
        drop((stdout, reading));
        match watchdog.join().unwrap_or(Ok(None)).map_err(failed)? {
            Some(status) if status.success() => Ok(output),
            Some(status) => {
                let complaint = complaint.join().ok().filter(|text| !text.is_empty());
                Err(CommandError::Failed(program, complaint.unwrap_or_else(|| status.to_string())))
            }
            None => Err(CommandError::TimedOut(program, timeout.as_secs())),
        }
    })
}

/// The first line that a tool prints.
pub fn first_line(program: &'static str, arguments: &[&str], timeout: Duration) -> Result<String, CommandError> {
    let text =
        run(program, arguments, timeout, |output| io::read_to_string(output.take(64 << 10)).unwrap_or_default())?;
    Ok(text.lines().next().unwrap_or_default().trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrappers_child_has_the_same_time_out_and_a_program_that_has_ended_has_none() {
        let timeout = Duration::from_secs(1);
        let read = |output: &mut ChildStdout| io::read_to_string(output).unwrap();
        let held = run("sh", &["-c", "sleep 600 & echo a"], timeout, read);
        assert!(matches!(held, Err(CommandError::TimedOut("sh", 1))), "{held:?}");
        let slowly = |output: &mut ChildStdout| {
            std::thread::sleep(timeout + timeout / 2);
            read(output)
        };
        assert_eq!(run("sh", &["-c", "echo a"], timeout, slowly).unwrap(), "a\n");
    }
}
