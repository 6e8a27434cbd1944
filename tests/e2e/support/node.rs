//! Readings of made-up nodes, sent by a real agent.

use std::process::Command;

use super::agent::Site;
use super::{binary, command, stdout};

const BUILT_IN: &str =
    "cpu memory load network infiniband disks lustre gpfs nfs power temperature jobs kernel_log gpus";

/// A line of `name` for each minute from `first` on. `tags` follow the host.
pub fn lines(name: &str, tags: &str, first: i64, values: impl IntoIterator<Item = f64>) -> String {
    (first..)
        .step_by(60)
        .zip(values)
        .map(|(at, value)| format!("{name},hostname={tags} value={value} {at}\n"))
        .collect()
}

impl Site {
    /// With none of its own collectors, and with these further settings under `[node]`.
    pub fn node_agent(&self, settings: &str) -> Command {
        self.node_agent_with(&[], settings)
    }

    /// With only these of its own collectors.
    pub fn node_agent_with(&self, collectors: &[&str], settings: &str) -> Command {
        let skipped = Vec::from_iter(BUILT_IN.split_whitespace().filter(|name| !collectors.contains(name)));
        self.configure(&format!("[node]\nskip = {skipped:?}\n{settings}"));
        let mut agent = command(binary("gridscope-agent"));
        agent.args(["run", "--node", "--state", &self.files.path("state")]);
        agent.env("GRIDSCOPE_URL", &self.url).env("BEARER_TOKEN", &self.token);
        agent
    }

    /// Returns once they are in the footprints.
    pub fn send_lines(&self, lines: &str, settings: &str) {
        let settings = format!("commands = [['cat', '{}']]\n{settings}", self.files.write("lines", lines));
        stdout(self.node_agent(&settings).arg("--once").output().unwrap());
    }
}
