//! A real HTCondor pool on loopback.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;

/// Stopped when dropped.
pub struct Pool {
    pub bench: Bench,
    pub daemons: String,
}

impl Pool {
    pub fn start(settings: &str) -> Pool {
        let pool = Pool {
            bench: Bench::embedded(),
            daemons: std::env::var("GRIDSCOPE_TEST_CONDOR").expect("tests/run --all sets it"),
        };
        let open_to_all =
            |path: &str, mode| std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).unwrap();
        open_to_all(&pool.bench.path(""), 0o1777);
        // The checkout may be where ordinary accounts cannot reach it.
        for program in ["gridscope", "gridscope-agent"] {
            std::fs::copy(binary(program), pool.bench.path(program)).unwrap();
            open_to_all(&pool.bench.path(program), 0o755);
        }
        pool.bench.write("pool/config.d/test", settings);
        stdout(command(Pool::script("start-pool")).args([&pool.daemons, &pool.bench.path("pool")]).output().unwrap());
        pool
    }

    pub fn script(name: &str) -> std::path::PathBuf {
        repository().join("tests/htcondor").join(name)
    }

    pub fn inside(&self, mut command: Command) -> Command {
        command
            .env("CONDOR_CONFIG", self.bench.path("pool/condor_config"))
            .env("PATH", format!("{}/bin:/usr/bin:/bin", self.daemons));
        command
    }

    pub fn as_account(&self, account: &str, arguments: &[&str]) -> Command {
        self.program_as_account("gridscope", account, arguments)
    }

    pub fn program_as_account(&self, program: &str, account: &str, arguments: &[&str]) -> Command {
        let mut command = self.inside(command("setpriv"));
        command
            .args(["--reuid", account, "--regid", account, "--clear-groups", &self.bench.path(program)])
            .args(arguments);
        command.current_dir(self.bench.path(""));
        command
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        _ = command(Pool::script("start-pool")).args(["--stop", &self.bench.path("pool")]).status();
    }
}
