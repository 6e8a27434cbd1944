//! A real HTCondor pool on loopback, running the reference workload under `gridscope up` and under an agent.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::pool::Pool;
use crate::support::truth::Evidence;
use crate::support::{truth, *};

#[test]
#[ignore = "needs root and HTCondor's daemons: run tests/run --all"]
fn a_live_pool_is_followed_through_a_kill() {
    let pool = Pool::start("");
    let bench = Bench::new();
    bench.write("data/gridscope.toml", "[node]\nname = 'pool.example.org'\ninterval_seconds = 1");
    let up = || Gateway::spawn(&bench, pool.inside(bench.command(&["up"])));
    let first = up();
    let far = Bench::new();
    let far_gateway = Gateway::start(&far, &["serve"]);
    let mut site = agent::Site::of(&far, "local", &far_gateway.url);
    let run_agent = |site: &agent::Site| {
        let mut run =
            pool.program_as_account("gridscope-agent", "condor", &["run", "--gateway", &site.url, "--state", "agent"]);
        run.env("BEARER_TOKEN", &site.token);
        run
    };
    site.spawn(run_agent(&site));
    let mut workload = pool.inside(command(Pool::script("run-workload")));
    let mut workload = workload.args([pool.bench.path("pool"), bench.path("capture")]).spawn().unwrap();
    let ended = || bench.json(&["jobs", "--state", "succeeded,failed"]).as_array().unwrap().len();
    eventually(|| if ended() >= 4 { Ok(()) } else { Err("no job has ended".into()) });
    drop(first);
    site.kill();
    let history_bytes = || std::fs::metadata(pool.bench.path("pool/spool/history")).map_or(0, |file| file.len());
    let at_kill = history_bytes();
    eventually(
        || if history_bytes() != at_kill { Ok(()) } else { Err("nothing ended while gridscope was away".into()) },
    );
    let gateway = up();
    site.spawn(run_agent(&site));
    assert!(workload.wait().unwrap().success());

    let truth_path = bench.path("capture/truth.json");
    eventually(|| truth::compare(&bench, &truth_path, Evidence::Everything));
    let cause = |job| pick(&bench.json(&["why", job])["causes"][0], "blame matching/shortfalls/0/largest");
    eventually_equal(|| cause("25.0"), json!(["request", 2f64.powi(34)]));
    assert_eq!(bench.json(&["sites"])[0]["capacity"]["total"]["cpus"], 16);
    eventually(|| {
        let mut job =
            gateway.ask("{ job(id: \"25.0\") { attempts { user queue { priority places { waitingJobs } } } } }");
        let attempt = job["job"]["attempts"][0].take();
        let priorities = stdout(
            pool.inside(command("condor_userprio")).args(["-allusers", "-af", "Name", "Priority"]).output().unwrap(),
        );
        let own = priorities.lines().find(|line| line.starts_with(&format!("{}@", attempt["user"].as_str().unwrap())));
        let expected = own.and_then(|line| line.split(' ').nth(1)?.parse::<f64>().ok());
        let agrees =
            attempt["queue"]["priority"].as_f64().zip(expected).is_some_and(|(a, b)| (a / b - 1.0).abs() < 0.05);
        agrees.then_some(()).ok_or_else(|| format!("{attempt} against {priorities}"))
    });
    let measured = gateway.ask("{ attempts(filter: {wallSeconds: {min: 3}}) { nodes { series(choice: {metrics: \"cpu_used\"}) { host shared } } } }");
    assert!(
        pick(&measured["attempts"]["nodes"], "series/0/host").as_array().unwrap().contains(&json!(["pool"])),
        "{measured}"
    );
    assert!(!bench.stores("must-not-be-forwarded") && !gateway.log().contains("must-not-be-forwarded"));
    assert!(!gateway.log().contains("WARN"), "{}", gateway.log());
    let doctor = stdout(pool.inside(bench.command(&["doctor"])).output().unwrap());
    assert!(doctor.lines().filter(|line| !line.starts_with(' ')).all(|line| line.starts_with("ok")), "{doctor}");

    eventually(|| truth::compare(&far, &truth_path, Evidence::Everything));
    assert!(!site.log().contains("WARN"), "{}", site.log());
    site.kill();
    // One pass to a new gateway also has the slots, and the reasons of idle jobs.
    let new = Bench::new();
    let new_gateway = Gateway::start(&new, &["serve"]);
    stdout(run_agent(&agent::Site::of(&new, "local", &new_gateway.url)).arg("--once").output().unwrap());
    truth::compare(&new, &truth_path, Evidence::Everything).unwrap();
    assert_eq!(new.json(&["why", "25.0"])["causes"][0]["blame"], "request");

    with_no_gateway_a_physicist_sees_the_same(&pool, &bench);
    without_the_queue_log_an_ordinary_account_sees_the_same(&pool, &bench);
}

#[test]
#[ignore = "needs root and HTCondor's daemons: run tests/run --all"]
fn the_job_router_checkpoints_crab_stages_and_a_schedds_outage_are_followed_live() {
    let pool = Pool::start("");
    let bench = Bench::new();
    let _gateway = Gateway::spawn(&bench, pool.inside(bench.command(&["up"])));
    let mut workload = pool.inside(command(Pool::script("run-endings")));
    stdout(workload.args([pool.bench.path("pool"), bench.path("capture")]).output().unwrap());
    eventually(|| endings::compare(&bench));
}

fn with_no_gateway_a_physicist_sees_the_same(pool: &Pool, monitored: &Bench) {
    let ask = |arguments: &[&str]| -> Value {
        serde_json::from_str(&stdout(
            pool.as_account("alice", &[arguments, &["--format", "json"]].concat()).output().unwrap(),
        ))
        .unwrap()
    };
    let keys = "task state size lastRetry allRetries";
    assert_eq!(pick(&ask(&["status"]), keys), pick(&monitored.json(&["status", "--user", "alice"]), keys));
    assert_eq!(pick(&ask(&["status", "2612", "--name", "pool.example.org"]), "size allRetries/total"), json!([6, 11]));
    for subject in ["14.0", "21.0", "25.0", CRAB_TASK] {
        let keys = "blame meaning attempts";
        assert_eq!(
            pick(&ask(&["why", subject])["causes"], keys),
            pick(&monitored.json(&["why", subject])["causes"], keys)
        );
    }
}

fn without_the_queue_log_an_ordinary_account_sees_the_same(pool: &Pool, monitored: &Bench) {
    let data = pool.bench.path("data");
    let gateway = Gateway::spawn(&pool.bench, pool.as_account("bob", &["up", "--data", &data]));
    eventually(|| truth::compare(&pool.bench, &monitored.path("capture/truth.json"), Evidence::Everything));
    assert_mentions(&gateway.log(), &["Permission denied", "polling condor_q instead"]);
    assert_mentions(
        &stdout(pool.as_account("bob", &["doctor", "--data", &data]).output().unwrap()),
        &["limited queue log", "fix: run gridscope as"],
    );
}

#[test]
#[ignore = "needs root, HTCondor's daemons and Dask: run tests/run --all"]
fn a_dask_workflow_is_one_task_that_wastes_nothing() {
    let pool = Pool::start("");
    let tools = std::env::var("GRIDSCOPE_TEST_WORKFLOWS").expect("tests/run --all sets it");
    let bench = Bench::new();
    let gateway = Gateway::spawn(&bench, pool.inside(bench.command(&["up"])));
    let script = pool.bench.path("run-dask");
    std::fs::copy(repository().join("tests/workflows/run-dask"), &script).unwrap();
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();
    stdout(pool.program_as_account("run-dask", "alice", &[&tools, "htcondor"]).output().unwrap());

    let tasks = || pick(&gateway.ask("{ tasks { nodes { name state size } } }")["tasks"]["nodes"], "name state size");
    eventually_equal(tasks, json!([["dask-worker", "succeeded", 2]]));
    let usage = bench.json(&["usage"]);
    assert!(usage[0]["coreSeconds"].as_f64() > Some(0.0), "{usage}");
    assert_eq!(usage[0]["wastedCoreSeconds"], 0.0);
}

#[test]
#[ignore = "needs root and HTCondor's daemons: run tests/run --all"]
fn planted_faults_are_named_and_fixed_by_following_the_advice() {
    let pool = Pool::start(include_str!("../../remedies/pool.config"));
    remedies::follow_advice(&pool.bench, "htcondor", "alice", || pool.inside(command("/usr/sbin/runuser")));
}
