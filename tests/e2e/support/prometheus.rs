//! Debian's Prometheus and Alertmanager.

use std::process::Stdio;

use serde_json::Value;

use super::*;

pub fn program(name: &str) -> String {
    format!("{}/usr/bin/{name}", std::env::var("GRIDSCOPE_TEST_PROMETHEUS").expect("tests/run --all sets it"))
}

pub struct Alertmanager {
    pub address: String,
    _process: Daemon,
    _files: Bench,
}

impl Alertmanager {
    pub fn start() -> Alertmanager {
        let (files, address) = (Bench::embedded(), format!("127.0.0.1:{}", free_port()));
        let settings = files.write("settings.yml", "route: {receiver: none}\nreceivers: [{name: none}]");
        let mut server = command(program("prometheus-alertmanager"));
        server.args(["--config.file", &settings, "--storage.path", &files.path("data")]);
        server.args(["--web.listen-address", &address, "--cluster.listen-address="]);
        Alertmanager { address, _process: Daemon(server.stderr(Stdio::null()).spawn().unwrap()), _files: files }
    }

    /// The values at `keys` of each firing alert, sorted.
    pub fn firing(&self, keys: &str) -> Value {
        let url = format!("http://{}/api/v2/alerts", self.address);
        let output = command("curl").args(["--silent", &url]).output().unwrap();
        let mut alerts: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap_or_default();
        // The tests' own disk may be nearly full.
        alerts.retain(|alert| alert["labels"]["kind"] != "disk");
        let mut alerts = pick(&alerts.into(), keys);
        alerts.as_array_mut().unwrap().sort_by_key(Value::to_string);
        alerts
    }
}
