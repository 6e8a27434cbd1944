//! The list of agents, what node agents and the gateway drop, damaged series, and wrong clocks.

use std::process::Command;

use gridscope_schema::series::{Chunk, HostSamples, NodeList, NodeState, Part, TimeSeriesKey};
use gridscope_schema::wire;
use gridscope_schema::wire::{AgentInfo, NODE_SOURCE, Record};
use serde_json::{Value, json};

use crate::support::agent::{Site, finished};
use crate::support::gateway::Gateway;
use crate::support::http::Request;
use crate::support::node::lines;
use crate::support::*;

const DAY: i64 = 86_400;

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn compile(bench: &Bench, source: &str, option: &str) -> String {
    let library = bench.path(&format!("library{option}.so"));
    stdout(
        command("cc")
            .args(["-shared", "-fPIC", option, "-o", &library])
            .arg(repository().join(source))
            .output()
            .unwrap(),
    );
    library
}

fn with_clock(bench: &Bench, mut program: Command, days_ahead: i64) -> Command {
    if days_ahead != 0 {
        program.env("LD_PRELOAD", compile(bench, "tests/clock/offset.c", &format!("-DOFFSET_DAYS={days_ahead}")));
    }
    program
}

fn serve(bench: &Bench, days_ahead: i64) -> Gateway {
    Gateway::spawn(bench, with_clock(bench, bench.command(&["serve"]), days_ahead))
}

#[track_caller]
fn post(gateway: &Gateway, token: &str, report: AgentInfo, records: Vec<Record>) {
    let records = Vec::from_iter([Record::Agent(report)].iter().chain(&records).map(Record::encode));
    let answer = Request::new("POST /ingest", Some(token), wire::pack(&records)).send(&gateway.url);
    assert_eq!(answer.json()["refused"], json!([]), "{}", answer.body);
}

fn node_report(id: &str, host: &str) -> AgentInfo {
    AgentInfo { id: id.into(), host: host.into(), source: NODE_SOURCE.into(), sent: now(), ..AgentInfo::default() }
}

/// `scontrol -d show job` of a job that ran for ten minutes on `n1`.
fn slurm_job(id: u32, start: i64, gpus: &str) -> String {
    let time = |at| jiff::Timestamp::from_second(at).unwrap().strftime("%Y-%m-%dT%H:%M:%S").to_string();
    format!(
        "JobId={id} JobName=x UserId=ada(1) GroupId=ada(1) Account=p JobState=COMPLETED ExitCode=0:0 RunTime=00:10:00 \
         SubmitTime={0} StartTime={0} EndTime={1} NodeList=n1 AllocTRES=cpu=1,node=1,gres/gpu=1 \
         Nodes=n1 CPU_IDs=0 Mem=100 GRES=gpu:1(IDX:{gpus}) MinCPUsNode=1\n",
        time(start),
        time(start + 600)
    )
}

fn mean_of(bench: &Bench, job: &str, metric: &str) -> Value {
    let footprint = pick(&bench.json(&["job", job]), "footprint/metrics attempts/0/footprint/metrics");
    let mut metrics = footprint.as_array().unwrap().iter().filter_map(Value::as_array).flatten();
    metrics.find(|summary| summary["metric"] == metric).map(|summary| summary["mean"].clone()).unwrap_or_default()
}

#[test]
fn a_diskless_node_is_one_healthy_agent_and_does_not_choose_its_origins_naming() {
    let bench = Bench::new();
    let gateway = serve(&bench, 0);
    let site = Site::of(&bench, "a", &gateway.url);
    let mut listed = Vec::new();
    for _ in 0..2 {
        std::fs::remove_dir_all(site.files.path("state")).unwrap();
        stdout(site.node_agent("").arg("--once").output().unwrap());
        listed.push(pick(&bench.json(&["agents"]), "state id"));
    }
    assert!(listed[0] == listed[1] && pick(&listed[0], "0") == json!([["ok"]]), "{listed:?}");
    for boot in 0..20 {
        post(&gateway, &site.token, node_report(&boot.to_string(), &format!("n{}", boot % 2)), Vec::new());
    }
    assert_eq!(bench.json(&["agents"]).as_array().unwrap().len(), 3);

    let schedd = Site::of(&bench, "a", &gateway.url);
    schedd.configure(&format!("[privacy]\npseudonym_key_file = '{}'", schedd.files.write("key", "k".repeat(32))));
    schedd.append("history", &finished(1..2));
    stdout(schedd.once(&[]));
}

#[test]
fn a_retired_agent_leaves_the_list_and_a_wrong_clock_deletes_none() {
    let bench = Bench::new();
    let token = bench.token("agent --origin a");
    post(&serve(&bench, -40), &token, node_report("1", "retired"), Vec::new());
    post(&serve(&bench, -30), &token, node_report("2", "away"), Vec::new());
    post(&serve(&bench, 30), &token, node_report("3", "dead"), Vec::new());
    assert_eq!(serve(&bench, 100).ask("{ agents { host } }")["agents"], json!([]));
    let agents = serve(&bench, 0).ask("{ agents { host state } }");
    assert_eq!(pick(&agents["agents"], "host state"), json!([["away", "silent"], ["dead", "silent"]]));
}

#[test]
fn readings_and_agents_recover_from_a_clock_that_was_wrong_once() {
    for (agent_days, gateway_days) in [(30, 0), (-30, 0), (0, 30), (0, -30), (30, 30), (-30, -30)] {
        let bench = Bench::new();
        let mut site = Site::of(&bench, "a", "");
        let mut report = |load: u32, agent_days, gateway_days| {
            let gateway = serve(&bench, gateway_days);
            site.url.clone_from(&gateway.url);
            let agent = site.node_agent(&format!("commands = [['echo', 'load value={load}']]"));
            (with_clock(&bench, agent, agent_days).arg("--once").output().unwrap(), gateway)
        };
        report(1, agent_days, gateway_days);
        let (output, gateway) = report(2, 0, 0);
        stdout(output);
        let found =
            gateway.ask("{ agents { state droppedSamples } nodes { lastSample latest { value } series { mean } } }");
        let dropped = if (agent_days, gateway_days) == (30, 0) { 2 } else { 0 };
        let case = format!("agent {agent_days}, gateway {gateway_days}: {found}");
        assert_eq!(
            pick(&found, "agents/0/state agents/0/droppedSamples nodes/0/latest/0/value"),
            json!(["ok", dropped, 2.0]),
            "{case}"
        );
        let last: jiff::Timestamp = found["nodes"][0]["lastSample"].as_str().unwrap().parse().unwrap();
        assert!(last.as_second().abs_diff(now()) < 600, "{case}");
        // Readings that were rightly dated are kept, whatever the gateway's clock said.
        let has_first = found["nodes"][0]["series"][0]["mean"]
            .as_array()
            .unwrap()
            .iter()
            .any(|mean| mean.as_f64().is_some_and(|mean| mean < 2.0));
        assert_eq!(has_first, agent_days == 0, "{case}");
    }
}

#[test]
fn a_node_list_and_a_footprint_from_a_clock_that_was_ahead_are_replaced() {
    let bench = Bench::new();
    let start = now() - 7200;
    bench.import(&slurm_job(1, start, "0"));
    let mut site = Site::of(&bench, "local", "");
    for (days, state, first, mean) in [(30, "drained", 60, 1.0), (0, "idle", 120, 2.0)] {
        let gateway = serve(&bench, days);
        let nodes = vec![NodeState { name: "n1".into(), state: state.into(), ..NodeState::default() }];
        let list = NodeList { at: now() + days * DAY, nodes, ..NodeList::default() };
        post(&gateway, &site.token, AgentInfo { id: "1".into(), ..AgentInfo::default() }, vec![Record::NodeList(list)]);
        site.url.clone_from(&gateway.url);
        site.send_lines(&lines("load", "n1", start + first, [2.0 * mean - 1.0]), "");
        assert_eq!(pick(&bench.json(&["nodes", "n1"]), "state"), json!([[state]]));
        assert_eq!(mean_of(&bench, "1", "load"), mean);
    }
}

#[test]
fn series_past_a_limit_are_counted_by_the_agent_and_by_the_gateway() {
    let bench = Bench::new();
    let gateway = serve(&bench, 0);
    let site = Site::of(&bench, "a", &gateway.url);
    let at = now() / 3600 * 3600 - 3600;
    for devices in [0..3000, 3000..6000] {
        let mut chunk = Chunk::default();
        for device in devices {
            chunk.add(TimeSeriesKey::new("fan", Part::Device, device), at, Some(1.0));
        }
        let sample = HostSamples { host: "n1".into(), at, chunk, ..HostSamples::default() };
        post(&gateway, &site.token, node_report("1", "n1"), vec![Record::Sample(sample)]);
    }
    assert_eq!(bench.json(&["nodes", "n1"])[0]["droppedReadings"], 1000);
    assert_mentions(&gateway.http("GET /metrics", None, "").1, &["gridscope_dropped_readings_total 1000"]);

    let flood: String = (0..5010).map(|device| lines("fan", &format!("n2,device={device}"), at, [1.0])).collect();
    site.send_lines(&flood, "");
    assert_mentions(
        &bench.run(&["nodes"]),
        &["n1: the gateway has dropped 1,000 readings", "n2: dropped 20 readings past the limits"],
    );
}

#[test]
fn samples_that_cannot_be_spooled_are_delivered_or_counted_across_a_restart() {
    let bench = Bench::new();
    let gateway = serve(&bench, 0);
    let site = Site::of(&bench, "a", &gateway.url);
    let run = |token: &str| {
        let mut agent = site.node_agent("commands = [['echo', 'load value=1']]");
        let settings = std::fs::read_to_string(site.files.path("state/agent.toml")).unwrap();
        site.files.write("state/agent.toml", settings.replace("keep_free_mib = 1", "keep_free_mib = 4000000000"));
        agent.arg("--once").env("BEARER_TOKEN", token).output().unwrap()
    };
    assert_eq!(run("refused").status.code(), Some(1));
    assert_mentions(&text(&run(&site.token).stderr), &["sent=2"]);
    assert_eq!(bench.json(&["agents"])[0]["droppedSamples"], 2);
}

#[test]
fn a_damaged_series_value_of_any_kind_stops_neither_ingest_nor_footprints() {
    for kind in ["hour", "host", "run", "due"] {
        let bench = Bench::embedded();
        let start = now() / 3600 * 3600 - 7200;
        bench.import(&(slurm_job(1, start, "0") + &slurm_job(2, start + 1200, "0") + &slurm_job(3, start + 3600, "0")));
        let mut site = Site::of(&bench, "local", "");
        let mut send = |at| {
            let gateway = serve(&bench, 0);
            site.url.clone_from(&gateway.url);
            site.send_lines(&lines("load", "n1", at, [4.0]), "");
            gateway
        };
        send(start + 60).terminate();
        let database = rusqlite::Connection::open(bench.path("data/store.sqlite")).unwrap();
        let damage = match kind {
            "due" => "INSERT INTO series (key, value) VALUES (?1 || char(9) || 'jobs' || char(9), x'01ff')",
            _ => {
                "UPDATE series SET value = x'01ff' WHERE key LIKE ?1 || char(9) || '%' AND (?1 = 'run' OR key LIKE '%n1%')"
            }
        };
        assert_eq!(database.execute(damage, [kind]).unwrap(), 1, "{kind}");
        drop(database);

        drop(send(start + 3660));
        let gateway = send(start + 1260);
        assert_eq!(["1", "2", "3"].map(|job| mean_of(&bench, job, "load")), [4.0; 3], "{kind}");
        assert_eq!(gateway.http("GET /healthz", None, "").0, 200);
        assert_mentions(&text(&bench.try_run(&["check"]).stderr), &[kind]);
    }
}

#[test]
fn slurms_jobs_on_a_mig_node_get_their_gpus_and_instances() {
    let bench = Bench::new();
    let gateway = serve(&bench, 0);
    let site = Site::of(&bench, "local", &gateway.url);
    let sample = |option: &str| {
        let library = compile(&bench, "tests/nvml/fake.c", option);
        let settings = format!("name = 'n1'\nroot = '{}'\nnvml_library = '{library}'", site.files.path("schedd"));
        // With no Slurm on the path, the present release's order applies.
        stdout(site.node_agent_with(&["gpus"], &settings).arg("--once").env("PATH", "").output().unwrap());
    };
    sample("-DNO_DRIVER");
    assert_eq!(gateway.ask("{ nodes { notes } }")["nodes"], json!([]));

    sample("-DMIG_NODE");
    let start = now() - 599;
    bench.import(&["0", "1", "2"].map(|gpu| slurm_job(10 + gpu.parse::<u32>().unwrap(), start, gpu)).concat());
    let gib = f64::from(1 << 30);
    let memory_gib = |job| (mean_of(&bench, job, "gpu_memory").as_f64().unwrap() / gib * 1000.0).round() / 1000.0;
    assert_eq!(["10", "11", "12"].map(memory_gib), [60.0, 5.0, 7.0]);
    assert_eq!(["10", "11"].map(|job| mean_of(&bench, job, "gpu_used")), [json!(87.0), Value::Null]);
}
