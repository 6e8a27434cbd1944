//! A site: a schedd's folder that the test writes, and an agent on it.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Output};

use super::ad::history;
use super::{Ad, Bench, binary, command, eventually};

pub const QUEUE_HEADER: &str = "107 1 CreationTimestamp 1780000000\n";

pub fn finished(clusters: std::ops::Range<u32>) -> String {
    history(&clusters.map(|cluster| Ad::completed(cluster, 60, 0)).collect::<Vec<_>>())
}

/// The same records from a schedd of another name, whose jobs are other jobs.
pub fn on_schedd(name: &str, records: &str) -> String {
    records.replace("\"schedd#", &format!("\"{name}#"))
}

/// Its agent is killed when it is dropped.
pub struct Site {
    pub files: Bench,
    pub url: String,
    pub token: String,
    pub process: Option<Child>,
}

impl Site {
    pub fn new(url: &str, token: &str) -> Site {
        let files = Bench::embedded();
        files.write("schedd/job_queue.log", QUEUE_HEADER);
        let site = Site { files, url: url.into(), token: token.trim().into(), process: None };
        site.configure("");
        site
    }

    /// With a token for `origin` from the gateway on `bench`.
    pub fn of(bench: &Bench, origin: &str, url: &str) -> Site {
        Site::new(url, &bench.run(&["token", "--role", "agent", "--origin", origin]))
    }

    /// Beginning within `[spool]`. The tests' own disk may be nearly full.
    pub fn configure(&self, settings: &str) {
        self.files.write("state/agent.toml", format!("[spool]\nkeep_free_mib = 1\n{settings}"));
    }

    pub fn append(&self, name: &str, content: &str) {
        let path = self.files.path(&format!("schedd/{name}"));
        File::options().create(true).append(true).open(path).unwrap().write_all(content.as_bytes()).unwrap();
    }

    pub fn command(&self, action: &str, options: &[&str]) -> Command {
        let mut agent = command(binary("gridscope-agent"));
        agent.args([action, "--htcondor-spool", &self.files.path("schedd"), "--state", &self.files.path("state")]);
        agent.args(options).env("GRIDSCOPE_URL", &self.url).env("BEARER_TOKEN", &self.token);
        agent
    }

    pub fn once(&self, options: &[&str]) -> Output {
        self.command("run", options).arg("--once").output().unwrap()
    }

    pub fn start(&mut self, options: &[&str]) {
        self.spawn(self.command("run", options));
    }

    pub fn spawn(&mut self, mut command: Command) {
        self.kill();
        let log = File::options().create(true).append(true).open(self.files.path("agent.log")).unwrap();
        self.process = Some(command.stderr(log).spawn().unwrap());
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.files.path("agent.log")).unwrap()
    }

    /// The last line of the log that has `words`, once there is one.
    #[track_caller]
    pub fn logged(&self, words: &str) -> String {
        eventually(|| self.log().lines().rfind(|line| line.contains(words)).map(String::from).ok_or_else(|| self.log()))
    }

    /// The value of `name=` in that line.
    #[track_caller]
    pub fn logged_value(&self, words: &str, name: &str) -> String {
        let line = self.logged(words);
        line.split(' ').find_map(|part| part.strip_prefix(&format!("{name}="))).unwrap().trim_matches('"').into()
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        let files = std::fs::read_dir(self.files.path("state/spool")).into_iter().flatten().flatten();
        let mut segments: Vec<_> =
            files.map(|file| file.path()).filter(|path| path.extension().is_some_and(|it| it == "parcel")).collect();
        segments.sort();
        segments
    }

    /// Returns once the spool holds this many job records.
    #[track_caller]
    pub fn await_spooled(&self, records: u64) {
        let count = |path: &PathBuf| path.file_stem()?.to_str()?.rsplit('-').next()?.parse::<u64>().ok();
        eventually(|| {
            Some(self.segments().iter().filter_map(count).sum::<u64>())
                .filter(|n| *n >= records)
                .ok_or_else(|| self.log())
        });
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.kill();
    }
}
