//! A real Slurm cluster on loopback, of the newest release.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;

/// Stopped when dropped. Its folder has a copy of `gridscope` that every account can run.
pub struct Cluster(pub Bench);

impl Cluster {
    fn script(name: &str) -> Command {
        command(repository().join("tests/slurm").join(name))
    }

    pub fn start(settings: &[(&str, &str)]) -> Cluster {
        let cluster = Cluster(Bench::embedded());
        std::fs::copy(binary("gridscope"), cluster.0.path("gridscope")).unwrap();
        for name in ["", "gridscope"] {
            std::fs::set_permissions(cluster.0.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        let mut script = Cluster::script("start-cluster");
        stdout(script.arg(cluster.0.path("bed")).env("WAIT", "180").envs(settings.iter().copied()).output().unwrap());
        cluster
    }

    /// Runs one of the scripts in `tests/slurm` on this cluster.
    pub fn run_script(&self, name: &str) -> String {
        stdout(Cluster::script(name).arg(self.0.path("bed")).output().unwrap())
    }

    pub fn inside(&self, mut command: Command) -> Command {
        command.env("SLURM_CONF", self.0.path("bed/etc/slurm.conf"));
        command.env("PATH", format!("{}:/usr/sbin:/usr/bin:/bin", self.0.path("bed/bin")));
        command
    }

    pub fn as_user(&self, arguments: &[&str]) -> String {
        self.as_account("hpcada", arguments)
    }

    pub fn as_account(&self, account: &str, arguments: &[&str]) -> String {
        let mut command = self.inside(command("runuser"));
        let home = self.0.path(&format!("bed/home/{account}"));
        stdout(command.args(["-u", account, "--"]).args(arguments).current_dir(home).output().unwrap())
    }

    pub fn submit(&self, options: &str, script: &str) -> String {
        let arguments = ["sbatch", "--parsable", "--wrap", script].into_iter().chain(options.split(' '));
        self.as_user(&Vec::from_iter(arguments)).trim().into()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        _ = Cluster::script("start-cluster").args(["--stop", &self.0.path("bed")]).status();
    }
}
