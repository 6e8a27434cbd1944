//! Running the scripts in `tests/remedies` on a real scheduler.

use std::process::Command;

use super::{Bench, command, repository, stdout, text};

/// Checks the resubmission functions, and then follows the advice for each planted fault.
///
/// `bench` has a copy of `gridscope`. `runuser` returns that command with the scheduler's environment.
pub fn follow_advice(bench: &Bench, scheduler: &str, account: &str, runuser: impl Fn() -> Command) {
    // The checkout may be where ordinary accounts cannot reach it.
    let mut copy = command("cp");
    copy.current_dir(repository()).args(["-R", "tests/remedies", "gateway/insight/scripts", &bench.path("")]);
    stdout(copy.output().unwrap());
    for (script, argument) in [("check-resubmit", "scripts"), ("follow-advice", "gridscope")] {
        let folder = bench.path(script);
        stdout(command("install").args(["-d", "-o", account, &folder]).output().unwrap());
        let program = bench.path(&format!("remedies/{script}"));
        let arguments = ["-u", account, "--", &program, scheduler, &bench.path(argument)];
        let output = runuser().args(arguments).current_dir(folder).output().unwrap();
        println!("{}", text(&output.stdout));
        assert!(output.status.success(), "{script}: {}", text(&output.stderr));
    }
}
