//! OpenSearch: a prefix on the node that the tests share, or a node of a test's own.

use std::net::TcpListener;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::process::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::Request;
use super::{command, repository, stdout, text};

/// The indexes of one store. They go when this is dropped.
pub struct Indexes {
    pub url: String,
    pub prefix: String,
    /// The cluster's other nodes.
    other_urls: Vec<String>,
}

impl Indexes {
    pub fn new() -> Indexes {
        Indexes::at(&std::env::var("GRIDSCOPE_TEST_CLUSTER").unwrap())
    }

    /// Simulated jobs go only under a prefix that says so.
    pub fn at(url: &str) -> Indexes {
        Indexes { url: url.into(), prefix: format!("demo{:016x}", fastrand::u64(..)), other_urls: Vec::new() }
    }

    pub fn on_all(nodes: &[Node]) -> Indexes {
        let mut indexes = Indexes::at(&nodes[0].url());
        indexes.other_urls = nodes[1..].iter().map(Node::url).collect();
        indexes
    }

    pub fn address(&self) -> String {
        self.through(&[std::slice::from_ref(&self.url), &self.other_urls].concat().join(","))
    }

    /// The store's address, by way of other hosts.
    pub fn through(&self, urls: &str) -> String {
        format!("{urls}?prefix={}", self.prefix)
    }

    /// `PREFIX` in the request line stands for the prefix.
    pub fn ask(&self, line: &str, body: impl ToString) -> Value {
        let request = Request::new(&line.replace("PREFIX", &self.prefix), None, body.to_string());
        request.with("content-type", "application/json").try_send(&self.url).map_or(Value::Null, |it| it.json())
    }

    /// As a cluster does when its disks are nearly full.
    pub fn block_writes(&self, is_blocked: bool) {
        let block = json!({ "index.blocks.read_only_allow_delete": is_blocked });
        assert_eq!(self.ask("PUT /PREFIX-v*/_settings", block)["acknowledged"], true);
    }

    /// In place of a snapshot and its restore. The store in use is called `data`.
    pub fn copy(&self, from: &str, to: &str) {
        let stem =
            |name| format!("{}-v{}", self.prefix, if name == "data" { "1-".into() } else { format!("_{name}_") });
        let (from, to) = (stem(from), stem(to));
        self.ask(&format!("DELETE /{to}*"), "");
        self.ask(&format!("POST /{from}*/_refresh"), "");
        self.ask(&format!("PUT /{from}*/_settings"), json!({ "index.blocks.write": true }));
        for name in self.ask(&format!("GET /{from}*"), "").as_object().unwrap().keys() {
            // A clone gets no aliases by itself.
            let copy = name.replace(&from, &to);
            let template = self.ask(&format!("POST /_index_template/_simulate_index/{copy}"), "");
            let aliases = template["template"]["aliases"].as_object().cloned().unwrap_or_default();
            let body = json!({ "aliases": aliases, "settings": { "index.auto_expand_replicas": "0-1" } });
            assert_eq!(self.ask(&format!("POST /{name}/_clone/{copy}"), body)["acknowledged"], true);
        }
        self.ask("PUT /PREFIX-v*/_settings", json!({ "index.blocks.write": false }));
    }

    /// All documents as text, with what they hold in base64 spelled out.
    pub fn content(&self) -> String {
        self.ask("POST /PREFIX-v*/_refresh", "");
        let all = json!({ "size": 10_000, "_source": true, "stored_fields": ["*"] });
        let hits = self.ask("POST /PREFIX-v*/_search", all)["hits"].take();
        assert!(hits["total"]["value"].as_u64().unwrap() < 10_000);
        let plain = hits.to_string();
        plain.split('"').filter_map(|part| STANDARD.decode(part).ok()).map(|bytes| text(&bytes)).collect::<String>()
            + &plain
    }
}

impl Drop for Indexes {
    fn drop(&mut self) {
        self.ask("DELETE /PREFIX-v*", "");
        self.ask("DELETE /_index_template/PREFIX-v*", "");
    }
}

/// Stopped when dropped.
pub struct Node {
    folder: TempDir,
    port: u16,
    /// The ports of all nodes of its cluster, or nothing for a single node.
    cluster_ports: String,
}

/// Returns ports that are free, as is the port after each. They are below those that the kernel hands out, so that nothing
/// takes them while a node is down.
fn free_ports(candidates: Range<u16>) -> impl Iterator<Item = u16> {
    candidates
        .step_by(2)
        .filter(|port| [*port, port + 1].iter().all(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()))
}

impl Node {
    fn stopped(port: u16, cluster_ports: String) -> Node {
        Node { folder: TempDir::new_in("/var/tmp").unwrap(), port, cluster_ports }
    }

    pub fn new() -> Node {
        let node = Node::stopped(free_ports(20_000..25_000).next().unwrap(), String::new());
        node.start();
        node
    }

    /// Starts a cluster of three nodes in three zones.
    pub fn three_zones() -> Vec<Node> {
        let ports = Vec::from_iter(free_ports(25_000..30_000).take(3));
        let cluster_ports = Vec::from_iter(ports.iter().map(u16::to_string)).join(" ");
        let nodes = Vec::from_iter(ports.into_iter().map(|port| Node::stopped(port, cluster_ports.clone())));
        std::thread::scope(|scope| nodes.iter().for_each(|node| drop(scope.spawn(|| node.start()))));
        nodes
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn script(&self, first: &str) -> std::process::Command {
        let mut script = command(repository().join("tests/opensearch/start-node"));
        script.arg(first).arg(self.folder.path()).env("CLUSTER_PORTS", &self.cluster_ports);
        script
    }

    pub fn start(&self) {
        stdout(self.script("--stop").output().unwrap());
        let installed = std::env::var("GRIDSCOPE_TEST_OPENSEARCH").unwrap();
        stdout(self.script(&installed).arg(self.port.to_string()).output().unwrap());
    }

    pub fn process(&self) -> Pid {
        let id = std::fs::read_to_string(self.folder.path().join("pid")).unwrap();
        Pid::from_raw(id.trim().parse().unwrap()).unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.script("--stop").output();
    }
}
