//! Three agents and their gateways under seeded faults. `GRIDSCOPE_TEST_SEED` tries other ones.

use std::collections::VecDeque;
use std::io::Write;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::agent::Site;
use crate::support::cluster::{Indexes, Node};
use crate::support::gateway::Gateway;
use crate::support::http::Request;
use crate::support::schedd::Schedd;
use crate::support::{http, *};

const ORIGINS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    KillAgent,
    KillAgentBeforeAcknowledgement,
    KillGateway,
    CutRequest,
    LoseAcknowledgement,
    DamageRequest,
    TearSpool,
    FillAgentsDisk,
    FillGatewaysDisk,
    KillGatewayInRequest,
    KillClusterInRequest,
}

/// What stands between one agent and the gateways, which it takes in turn.
#[derive(Default)]
struct Line {
    gateways: VecDeque<String>,
    /// For a kill within a request: the process, the gateway to ask, and how long after asking.
    victim: Option<(Pid, String, Duration)>,
    is_down: bool,
    /// Each befalls the next request that has jobs.
    faults: VecDeque<Fault>,
}

fn carry(line: &Mutex<Line>, mut request: Request) -> Option<http::Response> {
    let records = gridscope_schema::wire::unpack(&request.body).unwrap();
    let has_jobs = records.iter().any(|record| matches!(record.decode(), Ok(gridscope_schema::wire::Record::Job(_))));
    let (gateway, fault) = {
        let mut line = line.lock().unwrap();
        line.gateways.rotate_left(1);
        (Some(line.gateways[0].clone()).filter(|_| !line.is_down)?, line.faults.front().copied().filter(|_| has_jobs))
    };
    let middle = request.body.len() / 2;
    let answer = match fault {
        None => return request.try_send(&gateway),
        Some(Fault::CutRequest) => {
            let bytes = request.to_bytes();
            http::connect(&gateway)?.write_all(&bytes[..bytes.len() - middle]).ok().and(None)
        }
        Some(Fault::DamageRequest) => {
            request.body[middle] ^= 0x55;
            Some(request.try_send(&gateway)?)
        }
        Some(Fault::KillGatewayInRequest | Fault::KillClusterInRequest) => {
            let (process, gateway, delay) = line.lock().unwrap().victim.take()?;
            std::thread::scope(|scope| {
                let answer = scope.spawn(|| request.try_send(&gateway));
                std::thread::sleep(delay);
                kill_process(process, Signal::KILL).unwrap();
                answer.join().unwrap()
            })
        }
        Some(_) => request.try_send(&gateway).filter(|answer| answer.status == 200).map(|_| None)?,
    };
    line.lock().unwrap().faults.pop_front();
    answer
}

struct Grid {
    gateways: Vec<Gateway>,
    /// One for each gateway, all with the same store.
    benches: Vec<Bench>,
    node: Option<Node>,
    sites: Vec<Site>,
    lines: Vec<Arc<Mutex<Line>>>,
    schedds: [Schedd; 3],
    random: Rng,
}

impl Grid {
    fn start(benches: Vec<Bench>, node: Option<Node>) -> Grid {
        let seed = std::env::var("GRIDSCOPE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        let lines = Vec::from(ORIGINS.map(|_| Arc::<Mutex<Line>>::default()));
        let site = |(origin, line): (&str, Arc<Mutex<Line>>)| {
            Site::of(&benches[0], origin, &http::serve(move |request, _| carry(&line, request)))
        };
        let sites = ORIGINS.into_iter().zip(lines.clone()).map(site).collect();
        let gateways = benches.iter().map(|bench| Gateway::start(bench, &["serve"])).collect();
        let mut grid = Grid {
            gateways,
            benches,
            node,
            sites,
            lines,
            schedds: ORIGINS.map(Schedd::new),
            random: Rng::with_seed(seed),
        };
        grid.connect_lines();
        (0..3).for_each(|which| grid.restart_agent(which));
        grid
    }

    fn connect_lines(&self) {
        for line in &self.lines {
            line.lock().unwrap().gateways = self.gateways.iter().map(|gateway| gateway.url.clone()).collect();
        }
    }

    fn restart_gateway(&mut self, which: usize) {
        self.gateways.remove(which);
        self.gateways.insert(which, Gateway::start(&self.benches[which], &["serve"]));
        self.connect_lines();
    }

    /// Gives the agent work, and returns once its line has done the fault to a request.
    fn befall_request(&mut self, which: usize, fault: Fault) {
        let line = self.lines[which].clone();
        line.lock().unwrap().faults.push_back(fault);
        self.work(60);
        eventually(|| line.lock().unwrap().faults.is_empty().then_some(()).ok_or_else(|| self.sites[which].log()));
    }

    fn work(&mut self, new_jobs: u32) {
        self.schedds
            .iter_mut()
            .zip(&self.sites)
            .for_each(|(schedd, site)| schedd.work(site, &mut self.random, new_jobs));
    }

    /// Lets the fault fall at any point of the agents' passes.
    fn dawdle(&mut self) {
        std::thread::sleep(Duration::from_millis(self.random.u64(..600)));
    }

    fn restart_agent(&mut self, which: usize) {
        let starts = |site: &Site| {
            std::fs::read_to_string(site.files.path("agent.log")).unwrap_or_default().matches("/healthz").count()
        };
        let before = starts(&self.sites[which]);
        self.sites[which].start(&["--listen", "127.0.0.1:0"]);
        eventually(|| (starts(&self.sites[which]) > before).then_some(()).ok_or_else(|| self.sites[which].log()));
    }

    /// Returns once the fault has taken effect.
    fn suffer(&mut self, fault: Fault) {
        // Reading the sources again would repair other losses too, so only one agent is ever made to.
        let which = if fault == Fault::TearSpool { 0 } else { self.random.usize(..3) };
        let line = self.lines[which].clone();
        match fault {
            Fault::KillAgent | Fault::KillGateway => {
                self.work(60);
                self.dawdle();
                if fault == Fault::KillAgent { self.restart_agent(which) } else { self.restart_gateway(0) }
            }
            Fault::CutRequest
            | Fault::LoseAcknowledgement
            | Fault::DamageRequest
            | Fault::KillAgentBeforeAcknowledgement => {
                self.befall_request(which, fault);
                if fault == Fault::KillAgentBeforeAcknowledgement {
                    self.restart_agent(which);
                }
            }
            Fault::KillGatewayInRequest | Fault::KillClusterInRequest => {
                let asked = self.random.usize(..self.gateways.len());
                let node = self.node.as_ref().filter(|_| fault == Fault::KillClusterInRequest).map(Node::process);
                let Gateway { process, url, .. } = &self.gateways[asked];
                let delay = Duration::from_millis(self.random.u64(5..80));
                line.lock().unwrap().victim = Some((node.unwrap_or(Pid::from_child(process)), url.clone(), delay));
                self.befall_request(which, fault);
                if node.is_some() { self.node.iter().for_each(Node::start) } else { self.restart_gateway(asked) }
            }
            Fault::TearSpool => {
                line.lock().unwrap().is_down = true;
                self.work(60);
                let segment = eventually(|| {
                    self.sites[which].await_spooled(1);
                    self.dawdle();
                    self.sites[which].kill();
                    self.sites[which].segments().pop().ok_or_else(|| format!("{:?}", self.restart_agent(which)))
                });
                let mut bytes = std::fs::read(&segment).unwrap();
                let at = self.random.usize(..bytes.len());
                if self.random.bool() {
                    bytes.truncate(at)
                } else {
                    bytes[at..].fill(0xAA)
                }
                std::fs::write(&segment, bytes).unwrap();
                line.lock().unwrap().is_down = false;
                self.restart_agent(which);
                self.sites[which].logged(&segment.display().to_string());
            }
            Fault::FillAgentsDisk => {
                let address = self.sites[which].logged_value("/healthz", "address");
                limit_files(self.sites[which].process.as_ref().unwrap(), true);
                self.work(60);
                let health = || Request::new("GET /healthz", None, "").send(&address).body;
                eventually(|| health().contains("File too large").then_some(()).ok_or_else(health));
                limit_files(self.sites[which].process.as_ref().unwrap(), false);
                if self.random.bool() {
                    self.restart_agent(which);
                }
            }
            Fault::FillGatewaysDisk => {
                self.benches[0].fill_stores_disk(&self.gateways[0].process, true);
                self.work(60);
                eventually_equal(|| self.gateways[0].http("GET /healthz", None, "").0.into(), json!(503));
                self.benches[0].fill_stores_disk(&self.gateways[0].process, false);
            }
        }
    }

    fn await_truth(&mut self) {
        // Two steps end every job.
        (0..2).for_each(|_| self.work(0));
        let truth =
            ORIGINS.iter().zip(&self.schedds).map(|(origin, it)| json!([origin, it.submitted, it.wall_seconds as f64]));
        let stored = |gateway: &Gateway, origin: &str| {
            let query = format!(
                "{{ attempts(filter: {{origin: \"{origin}\"}}) {{ totalCount }} usage(filter: {{origin: \"{origin}\"}}) {{ total {{ coreSeconds }} }} }}"
            );
            let answer = gateway.ask_as(&gateway.admin_token, &query)["data"].take();
            json!([origin, answer["attempts"]["totalCount"], answer["usage"]["total"]["coreSeconds"]])
        };
        for gateway in &self.gateways {
            eventually_equal(|| ORIGINS.map(|origin| stored(gateway, origin)).into(), truth.clone().collect());
        }
    }

    fn suffer_all(&mut self, mut faults: Vec<Fault>) {
        self.random.shuffle(&mut faults);
        for fault in faults {
            println!("{fault:?}");
            self.suffer(fault);
        }
        self.await_truth();
    }

    /// The clean run is on the embedded engine.
    fn assert_equals_a_clean_run(mut self, faults: usize) {
        self.sites[1..].iter().for_each(|site| assert!(!site.log().contains("the sources"), "{}", site.log()));
        let clean = Bench::embedded();
        let gateway = Gateway::start(&clean, &["serve"]);
        for (origin, site) in ORIGINS.iter().zip(&mut self.sites) {
            site.kill();
            stdout(site.once(&[]));
            std::fs::remove_dir_all(site.files.path("state")).unwrap();
            (site.url, site.token) =
                (gateway.url.clone(), clean.run(&["token", "--role", "agent", "--origin", origin]).trim().into());
            stdout(site.once(&[]));
        }
        let (found, expected) = (self.benches[0].attempts(), clean.attempts());
        let (found, expected) = (found.as_array().unwrap(), expected.as_array().unwrap());
        assert_eq!((found.len(), expected.len()), (3 * faults * 60, 3 * faults * 60));
        found.iter().zip(expected).for_each(|(found, expected)| assert_eq!(found, expected));
    }
}

#[test]
fn after_54_faults_the_store_equals_a_clean_runs() {
    use Fault::*;
    let mut grid = Grid::start(vec![Bench::new()], None);
    let faults = [
        KillAgent,
        KillAgentBeforeAcknowledgement,
        KillGateway,
        CutRequest,
        LoseAcknowledgement,
        DamageRequest,
        TearSpool,
        FillAgentsDisk,
        FillGatewaysDisk,
    ];
    (0..3).for_each(|_| grid.suffer_all(faults.repeat(2)));
    grid.assert_equals_a_clean_run(54);
}

#[test]
#[ignore = "needs OpenSearch: run tests/run --all"]
fn two_gateways_on_one_cluster_lose_and_double_nothing_when_they_or_it_are_killed() {
    use Fault::*;
    let node = Node::new();
    let indexes = Arc::new(Indexes::at(&node.url()));
    let mut grid = Grid::start(vec![Bench::on(&indexes), Bench::on(&indexes)], Some(node));
    for _ in 0..2 {
        grid.suffer_all([&[KillGatewayInRequest; 6][..], &[KillClusterInRequest, LoseAcknowledgement]].concat());
    }
    // Grafana, reading the cluster itself, counts the same.
    assert_eq!(indexes.ask("GET /PREFIX-jobs/_count", "")["count"], 3 * 16 * 60);
    grid.assert_equals_a_clean_run(16);
}

#[test]
#[ignore = "needs OpenSearch: run tests/run --slow"]
fn two_gateways_lose_and_double_nothing_and_keep_answering_when_a_node_of_three_is_killed() {
    let nodes = Node::three_zones();
    let indexes = Arc::new(Indexes::on_all(&nodes));
    let mut grid = Grid::start(vec![Bench::on(&indexes), Bench::on(&indexes)], None);
    let await_all_copies = || {
        let health = indexes.ask("GET /_cluster/health?wait_for_status=green&wait_for_nodes=3&timeout=90s", "");
        assert_eq!(health["active_shards"], 3 * health["active_primary_shards"].as_u64().unwrap(), "{health}");
    };
    grid.suffer_all(vec![Fault::LoseAcknowledgement]);
    // The percentile takes a point in time.
    let page = "{ board { name running } tasks { nodes { name } } groups { wallSeconds { median } } usage { total { coreSeconds } } }";
    let is_finished = AtomicBool::new(false);
    let addresses =
        Vec::from_iter(grid.gateways.iter().map(|gateway| (gateway.url.clone(), gateway.admin_token.clone())));
    let browse = || {
        let mut responses = Vec::new();
        for (url, token) in addresses.iter().cycle().take_while(|_| !is_finished.load(Relaxed)) {
            responses
                .push(Request::new("POST /graphql", Some(token), json!({ "query": page }).to_string()).send(url).body);
            std::thread::sleep(Duration::from_millis(200));
        }
        responses
    };
    // Each node is killed in turn, so one of the victims is the cluster's manager.
    let kill_each_node = || {
        for node in &nodes {
            await_all_copies();
            let victim = (node.process(), grid.gateways[0].url.clone(), Duration::from_millis(30));
            grid.lines[0].lock().unwrap().victim = Some(victim);
            grid.befall_request(0, Fault::KillClusterInRequest);
            grid.await_truth();
            node.start();
        }
    };
    let responses = std::thread::scope(|scope| {
        let browser = scope.spawn(browse);
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(kill_each_node));
        is_finished.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        browser.join().unwrap()
    });
    let failures =
        Vec::from_iter(responses.iter().filter(|body| !body.starts_with("{\"data\":{") || body.contains("\"errors\"")));
    assert!(responses.len() > 20 && failures.is_empty(), "of {} responses: {failures:#?}", responses.len());
    grid.assert_equals_a_clean_run(4);
}
