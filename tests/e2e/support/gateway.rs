//! A running gateway.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::Bench;
use super::http::Request;

/// Killed when dropped.
pub struct Gateway {
    pub process: Child,
    pub url: String,
    pub admin_token: String,
    log: String,
}

impl Gateway {
    pub fn start(bench: &Bench, arguments: &[&str]) -> Gateway {
        Gateway::spawn(bench, bench.command(arguments))
    }

    pub fn spawn(bench: &Bench, mut command: Command) -> Gateway {
        let log = bench.path("gateway.log");
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let mut process =
            command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).stderr(file).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut value =
            || lines.next().and_then(|line| Some(line.ok()?.split_once(": ")?.1.to_owned())).unwrap_or_default();
        let gateway = Gateway { url: value(), admin_token: value(), process, log };
        assert!(!gateway.admin_token.is_empty(), "{}", gateway.log());
        gateway
    }

    /// The simulated grid, once all of it is loaded, and the truth about it.
    pub fn demo(bench: &Bench, options: &[&str]) -> (Gateway, Value) {
        let gateway = Gateway::start(bench, &[&["up", "--demo"], options].concat());
        super::eventually_equal(
            || gateway.ask("{ freshness { complete } }")["freshness"]["complete"].take(),
            json!(true),
        );
        (gateway, serde_json::from_slice(&std::fs::read(bench.path("data/simulation.json")).unwrap()).unwrap())
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// The status and the body.
    pub fn http(&self, request_line: &str, token: Option<&str>, body: &str) -> (u16, String) {
        let response = Request::new(request_line, token, body).send(&self.url);
        (response.status, response.body)
    }

    pub fn ask_as(&self, token: &str, query: &str) -> Value {
        serde_json::from_str(&self.http("POST /graphql", Some(token), &json!({ "query": query }).to_string()).1)
            .unwrap()
    }

    /// One search under `/es`, in the way that Grafana sends it.
    pub fn search_as(&self, token: &str, index: &str, search: &Value) -> Value {
        let header = json!({ "search_type": "query_then_fetch", "ignore_unavailable": true, "index": format!("gridscope-{index}") });
        let line = "POST /es/_msearch?max_concurrent_shard_requests=5";
        let mut answer = Request::new(line, Some(token), format!("{header}\n{search}\n")).send(&self.url).json();
        answer.pointer_mut("/responses/0").map(Value::take).unwrap_or(answer)
    }

    /// Stops the gateway as a service manager would. Dropping it kills it.
    pub fn terminate(mut self) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process), rustix::process::Signal::TERM)
            .unwrap();
        assert!(self.process.wait().unwrap().success());
    }

    pub fn search(&self, index: &str, search: &Value) -> Value {
        self.search_as(&self.admin_token, index, search)
    }

    #[track_caller]
    pub fn ask(&self, query: &str) -> Value {
        let mut answer = self.ask_as(&self.admin_token, query);
        assert!(answer["errors"].is_null(), "{answer}");
        answer["data"].take()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
