//! Running the binaries.

pub mod ad;
pub mod agent;
pub mod archive;
pub mod cluster;
mod compressed;
pub mod endings;
pub mod gateway;
pub mod http;
pub mod issuer;
pub mod manual;
pub mod node;
pub mod pool;
pub mod prometheus;
pub mod remedies;
pub mod report;
pub mod schedd;
pub mod slurm;
pub mod truth;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::ad::Ad;
use self::cluster::Indexes;

pub const VERSIONS: [&str; 2] = ["23.9.6", "25.14.1"];
pub const CRAB_TASK: &str = "261225_045500:alice_crab_DemoAnalysis";

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn capture(version: &str, name: &str) -> String {
    format!("{}/tests/htcondor/captures/{version}/{name}", repository().display())
}

/// A file in `tests/cases`, such as `slurm/reqmem-flag.sacct`.
pub fn case(name: &str) -> String {
    format!("{}/tests/cases/{name}", repository().display())
}

pub fn binary(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name)
}

/// A program that knows nothing of the caller's own gateways and settings.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let is_own = |name: &str| ["GRIDSCOPE_", "BEARER_TOKEN", "X509_USER_"].iter().any(|start| name.starts_with(start));
    for (name, _) in std::env::vars().filter(|(name, _)| is_own(name) || name.to_uppercase().ends_with("_PROXY")) {
        command.env_remove(name);
    }
    command.env("TZ", "UTC").env("XDG_STATE_HOME", "/nonexistent");
    // Not even root can make these paths.
    command.env("GRIDSCOPE_SIGN_IN_DIR", "/proc/none").env("GRIDSCOPE_CLIENT_CONFIG", "/proc/none");
    command
}

/// Runs one of the scripts in `dashboards/web/tests`, which drive Chromium. Returns what it prints.
#[track_caller]
pub fn in_browser(script: &str, given: Value) -> String {
    stdout(
        command("node")
            .envs(std::env::vars().filter(|(name, _)| name == "GRIDSCOPE_SCREENSHOTS"))
            .arg(repository().join("dashboards/web/tests").join(script))
            .arg(given.to_string())
            .output()
            .unwrap(),
    )
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

#[track_caller]
pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, text(&output.stderr));
    text(&output.stdout)
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(flat.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// The values at `keys` in each row. A key may be a path, such as `holds/0/code`.
pub fn pick(rows: &Value, keys: &str) -> Value {
    let cells = |row: &Value| {
        keys.split(' ').map(|key| row.pointer(&format!("/{key}")).cloned().unwrap_or_default()).collect::<Value>()
    };
    rows.as_array().map_or_else(|| cells(rows), |rows| rows.iter().map(cells).collect())
}

/// The causes in the answer of `why`, without those about the use of resources.
pub fn faults(why: &Value) -> Value {
    why["causes"].as_array().unwrap().iter().filter(|cause| cause["kind"] != "usage").cloned().collect()
}

/// Repeats `check` until it passes, and fails with its last complaint.
#[track_caller]
pub fn eventually<T>(mut check: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match check() {
            Ok(value) => return value,
            Err(complaint) => assert!(Instant::now() < deadline, "timed out: {complaint}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn eventually_equal(found: impl Fn() -> Value, expected: Value) {
    eventually(|| {
        Some(found())
            .filter(|found| *found != expected)
            .map_or(Ok(()), |found| Err(format!("{found} is not {expected}")))
    });
}

/// A process that is killed when it is dropped.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A port on loopback that was free a moment ago.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// No file can grow, as on a full disk.
pub fn limit_files(process: &Child, is_full: bool) {
    let limit = Rlimit { current: is_full.then_some(0), maximum: None };
    prlimit(Some(Pid::from_child(process)), Resource::Fsize, limit).unwrap();
}

/// A scratch folder with a data folder in it.
pub struct Bench {
    folder: TempDir,
    /// Where its store is in a cluster. The data folder is told so before the first command.
    pub cluster: Option<Arc<Indexes>>,
    is_told: OnceLock<()>,
}

impl Bench {
    /// On the engine that `GRIDSCOPE_TEST_ENGINE` names.
    pub fn new() -> Bench {
        match std::env::var("GRIDSCOPE_TEST_ENGINE").as_deref() {
            Ok("cluster") => Bench::on(&Indexes::new().into()),
            Ok("embedded") | Err(_) => Bench::embedded(),
            Ok(other) => panic!("there is no engine {other}"),
        }
    }

    /// For other files than a gateway's, and for tests of what only this engine has.
    pub fn embedded() -> Bench {
        Bench { folder: TempDir::new().unwrap(), cluster: None, is_told: OnceLock::new() }
    }

    pub fn on(indexes: &Arc<Indexes>) -> Bench {
        Bench { cluster: Some(indexes.clone()), ..Bench::embedded() }
    }

    fn tell_of_cluster(&self) {
        let Some(indexes) = &self.cluster else { return };
        let file = self.write("data/store.json", json!({ "format": 1, "url": indexes.address() }).to_string());
        for (path, mode) in [(self.path("data"), 0o700), (file, 0o600)] {
            std::fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
    }

    pub fn fill_stores_disk(&self, gateway: &Child, is_full: bool) {
        match &self.cluster {
            Some(indexes) => indexes.block_writes(is_full),
            None => limit_files(gateway, is_full),
        }
    }

    pub fn with(ads: &[Ad]) -> Bench {
        let bench = Bench::new();
        bench.import(&ad::history(ads));
        bench
    }

    pub fn of_capture(version: &str) -> Bench {
        let bench = Bench::new();
        bench.run(&["import", &capture(version, "spool"), &capture(version, "condor_status.long")]);
        bench
    }

    pub fn of_cases(names: &[&str]) -> Bench {
        let bench = Bench::new();
        for name in names {
            bench.run(&["import", &case(name), "--tz", "UTC"]);
        }
        bench
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.is_told.get_or_init(|| self.tell_of_cluster());
        let mut command = command(binary("gridscope"));
        command.args(arguments).args(["--data", &self.path("data")]);
        command
    }

    pub fn try_run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        stdout(self.try_run(arguments))
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--format", "json"]].concat())).unwrap()
    }

    #[track_caller]
    pub fn import(&self, content: &str) {
        self.run(&["import", &self.write("ads", content)]);
    }

    /// For a role, which may be followed by options.
    #[track_caller]
    pub fn token(&self, role: &str) -> String {
        self.run(&Vec::from_iter(["token", "--role"].into_iter().chain(role.split_whitespace()))).trim().into()
    }

    pub fn attempts(&self) -> Value {
        self.json(&["jobs", "--all-retries"])
    }

    /// By all that outlasts a job.
    pub fn usage(&self) -> Value {
        let mut rows = self.json(&["usage", "--by", "site,user,project,state,code", "--per", "month"]);
        rows.as_array_mut().unwrap().sort_by_key(Value::to_string);
        rows
    }

    /// Every file in the data folder.
    pub fn stored_files(&self) -> Vec<PathBuf> {
        let list = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
        let top = list(Path::new(&self.path("data")));
        top.iter()
            .filter(|path| path.is_dir())
            .flat_map(|folder| list(folder))
            .chain(top.clone())
            .filter(|path| path.is_file())
            .collect()
    }

    /// Whether the store has a word, also in compressed form.
    pub fn stores(&self, word: &str) -> bool {
        let files = self.stored_files().into_iter().map(|path| std::fs::read(path).unwrap_or_default());
        let mut contents = files.flat_map(compressed::with_frames).chain(compressed::documents(&self.path("data")));
        contents.any(|bytes| text(&bytes).contains(word))
            || self.cluster.as_ref().is_some_and(|indexes| indexes.content().contains(word))
    }
}
