//! The manual's examples, taken from its pages and run on recordings and the demo.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::manual::Reader;
use crate::support::*;

const RECORDED_JOBS: usize = 38;
const DEMO_IS_RUN: &str = "the README's test starts the demo";

/// Settings that make a recording this host's schedd.
fn recorded_schedd(version: &str) -> String {
    format!("[htcondor]\nspool = '{}'\n[node]\nenabled = false\n", capture(version, "spool"))
}

const FAILED_JOBS_LOG: &str = include_str!("../../htcondor/event-logs/jobs/fails.log");

fn quoted_capture(version: &str, name: &str) -> String {
    format!("'{}'", capture(version, name))
}

fn on_a_submit_host(page: &'static str) -> Reader {
    let mut reader = Reader::of(page);
    let settings = reader.files.write("settings.toml", recorded_schedd(VERSIONS[1]));
    reader.export("GRIDSCOPE_CONFIG", &settings);
    reader
}

fn await_recording(gateway: &Gateway) {
    let known = || {
        pick(
            &gateway.ask("{ jobs { totalCount } freshness { sources { stale } } }"),
            "jobs/totalCount freshness/sources/0/stale",
        )
    };
    eventually_equal(known, json!([RECORDED_JOBS, false]));
}

fn count(rows: &Value) -> usize {
    rows.as_array().unwrap().len()
}

/// Makes `ID` the id of the first that `list` prints.
fn choose_first(reader: &mut Reader, list: &str) {
    let rows = reader.json(list);
    reader.replace("ID", rows[0]["id"].as_str().unwrap());
}

fn is_pdf(reader: &Reader, name: &str) -> bool {
    std::fs::read(reader.files.path(name)).unwrap().starts_with(b"%PDF")
}

#[test]
fn the_readmes_examples_run() {
    let mut reader = Reader::of("README.md");
    reader.leave_out("tests/run", "it runs this test");
    reader.replace("cargo run --release --", "gridscope");
    reader.replace("target/release/", "");
    reader.leave_out("gridscope why matrix", "tutorials.rs runs it on a real cluster");
    let _demo = reader.start_gateway("cargo run*", &["--scale", "0.3"]);
    assert_mentions(&reader.run("target/release/gridscope why newCuts"), &["Higgs4l_newCuts", "8002"]);
    reader.files.write("results/job.log", FAILED_JOBS_LOG);
    assert_mentions(&reader.run("gridscope why results/"), &["Exit code"]);
    reader.finish();
}

#[test]
fn the_examples_of_a_ticket_run() {
    let mut reader = Reader::of("docs/tickets.md");
    let gateway = reader.start_gateway("gridscope up --demo", &["--scale", "0.3"]);
    eventually_equal(|| gateway.ask("{ freshness { complete } }")["freshness"]["complete"].take(), json!(true));
    // The demo's jobs depend on the hour at which it starts.
    reader.let_vary(&["merge_ntuples held", "Evidence", "Scheduler Error from"]);
    reader.run("gridscope status --user bob");
    reader.run("gridscope why merge_ntuples --user bob");
    reader.run("gridscope incidents");
    reader.run("gridscope why merge_ntuples --user bob --script > fix.sh");
    assert_mentions(&std::fs::read_to_string(reader.files.path("fix.sh")).unwrap(), &["condor_release"]);

    let held = reader.json("gridscope jobs --task merge_ntuples --state held");
    let id = held[0]["schedulerId"].as_str().unwrap();
    reader.replace("ID", id);
    reader.files.write(&format!("ticket/merge.{id}.err"), "the last line\n");
    reader.files.write("ticket/job.log", FAILED_JOBS_LOG);
    assert_mentions(&reader.run("gridscope logs ID *"), &["the last line"]);
    reader.run("gridscope *");
    assert!(is_pdf(&reader, "job.pdf"));
    reader.finish();
}

#[test]
fn the_examples_of_backfilling_run() {
    let mut reader = Reader::of("docs/backfilling.md");
    reader.replace("DIR", "data");
    reader.install("cat");
    reader.replace("/var/lib/condor/spool", &quoted_capture(VERSIONS[0], "spool"));
    reader.replace("condor_history -long", &format!("cat {}", quoted_capture(VERSIONS[1], "condor_history.long")));
    reader.let_vary(&["read 268 records from 4 files: 38 new jobs"]);
    let jobs_of =
        |reader: &Reader, origin| count(&reader.json(&format!("gridscope jobs --origin {origin} --data data")));

    reader.run("gridscope import /var/lib/condor/spool *");
    reader.run("gridscope rename lab *");
    assert_eq!(jobs_of(&reader, "T2_North"), RECORDED_JOBS);
    reader.run("condor_history -long | gridscope import *");
    assert_mentions(&reader.run("gridscope import --list *"), &["T2_North", "standard input"]);
    reader.run("gridscope rename schedd2 *");
    assert!(jobs_of(&reader, "T2_North") > RECORDED_JOBS);

    choose_first(&mut reader, "gridscope import --list --data data");
    reader.run("gridscope import --withdraw ID *");
    assert_eq!(count(&reader.json("gridscope import --list --data data")), 1);
    reader.finish();
}

/// The Rust files in a folder and below it, as one text in which no string literal is continued over lines.
fn source_text(path: &Path) -> String {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| source_text(&entry.unwrap().path())).collect();
    }
    if path.extension() != Some("rs".as_ref()) {
        return String::new();
    }
    std::fs::read_to_string(path).unwrap().split("\\\n").map(str::trim_start).collect()
}

#[test]
fn the_messages_that_troubleshooting_quotes_are_in_the_source() {
    let source = ["common", "gateway", "site-agent"].map(|folder| source_text(&repository().join(folder))).concat();
    let page = std::fs::read_to_string(repository().join("docs/troubleshooting.md")).unwrap();
    let messages = Vec::from_iter(page.lines().filter_map(|row| Some(row.strip_prefix("| `")?.split_once('`')?.0)));
    assert!(messages.len() > 30, "the page's tables have changed their form");
    let is_in_source = |message: &str| message.split('…').all(|part| source.contains(part.trim()));
    let missing = Vec::from_iter(messages.into_iter().filter(|message| !is_in_source(message)));
    assert!(missing.is_empty(), "{missing:#?}");
}

#[test]
fn a_physicists_examples_run() {
    let mut reader = on_a_submit_host("docs/jobs.md");
    reader.leave_out("gridscope up --demo", DEMO_IS_RUN);
    reader.leave_out("gridscope notify --mail ADDRESS", "it needs the mail server that notifications.rs runs it with");
    let gateway = reader.start_gateway("gridscope up", &[]);
    await_recording(&gateway);
    for (placeholder, value) in [("TASK", "DemoAnalysis"), ("JOB", "2"), ("ID", "12.0"), ("SITE", "T2_XX_Example")] {
        reader.replace(placeholder, value);
    }

    let mut watching = reader.lasting_example("gridscope status --watch").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watching.stdout.take().unwrap()).lines().map_while(Result::ok);
    let shows_tasks = lines.next().is_some_and(|line| line.contains("TASK"));
    _ = watching.kill();
    _ = watching.wait();
    assert!(shows_tasks);

    assert_mentions(&reader.run("gridscope status TASK"), &[CRAB_TASK]);
    assert_mentions(&reader.run("gridscope jobs *"), &["8021"]);
    reader.files.write("job.log", FAILED_JOBS_LOG);
    reader.files.write("results/job.log", FAILED_JOBS_LOG);
    reader.files.write("copied/fit.12.0.err", "the last line\n");
    assert_mentions(&reader.run_with("gridscope logs *", "--logs copied"), &["the last line"]);
    assert_mentions(&reader.run("gridscope open*"), &[&format!("{}/login#", gateway.url), "next=/tasks/"]);
    reader.run("gridscope *");
    assert!(is_pdf(&reader, "job.pdf"));
    reader.finish();
}

#[test]
fn a_site_admins_examples_run() {
    let mut reader = Reader::of("docs/site.md");
    reader.leave_out("cargo build *", "tests/run builds the agent");
    reader.leave_out("sudo install *", "it needs root, and changes the host");
    let gateway = Gateway::spawn(&reader.files, reader.lasting("gridscope serve --self-signed"));
    reader.replace("https://gateway.example.org:8470", &gateway.url);
    let invitation = reader.run("gridscope invite *").trim().replace("/var/lib/", "var/lib/");

    reader.replace("0.0.0.0:8471", "127.0.0.1:0");
    reader.replace("/etc/gridscope/", "");
    let relay = reader.toml("[relay]");
    let settings = |version: &str| recorded_schedd(version) + "[spool]\nkeep_free_mib = 1\n";
    reader.files.write("var/lib/gridscope-agent/agent.toml", settings(VERSIONS[1]) + &relay);
    reader.files.write("inner/agent.toml", settings(VERSIONS[0]));
    for name in ["inner.token", "tier3.token"] {
        reader.files.write(name, format!("{:032x}\n", fastrand::u128(..)));
    }
    let preview = reader.run_with("gridscope-agent preview", "--state var/lib/gridscope-agent");
    assert_mentions(&preview, &[CRAB_TASK]);

    let mut site = Site::new(&gateway.url, "");
    site.spawn(reader.lasting(&invitation));
    site.logged("the gateway accepts this agent");
    assert_mentions(&reader.run("gridscope agents"), &["T2_XX_Example"]);
    choose_first(&mut reader, "gridscope agents");

    reader.replace("submit.example.org:8471", &site.logged_value("relaying", "address"));
    reader.replace("sha256//…", &site.logged_value("relaying", "pin"));
    reader.replace("DIR", "inner");
    reader.run_with("gridscope-agent run --gateway *", "--once");
    assert_eq!(pick(&reader.json("gridscope agents"), "origin"), json!([["T2_XX_Example"], ["T2_XX_Example"]]));

    site.kill();
    let (credential, options) = invitation.split_once(" gridscope-agent run ").unwrap();
    reader.export("BEARER_TOKEN", credential.strip_prefix("BEARER_TOKEN=").unwrap());
    reader.run_with("gridscope-agent run --once", options);
    reader.run_with("gridscope-agent run --resend", &format!("{options} --once"));
    reader.run("gridscope agents --forget ID");
    assert_eq!(count(&reader.json("gridscope agents")), 1);
    reader.finish();
}

#[test]
fn an_operators_examples_run() {
    let mut reader = on_a_submit_host("docs/operating.md");
    reader.leave_out("gridscope up --demo", DEMO_IS_RUN);
    assert_mentions(&reader.run("gridscope doctor"), &["ok queue log"]);
    let gateway = reader.start_gateway("gridscope up --data *", &[]);
    await_recording(&gateway);
    assert_mentions(&reader.run("gridscope open"), &[&format!("{}/login#", gateway.url)]);

    reader.replace("DIR", "var/lib/gridscope");
    let token = reader.run("gridscope token --data DIR --role *");
    let as_holder = || gateway.ask_as(token.trim(), "{ me { user } }")["data"]["me"]["user"].take();
    assert_eq!(as_holder(), "alice");
    assert_mentions(&reader.run("gridscope token --data DIR --list"), &["alice"]);
    choose_first(&mut reader, "gridscope token --list");
    reader.run("gridscope token --data DIR --revoke ID");
    assert_eq!(as_holder(), Value::Null);
    reader.finish();
}

#[test]
fn the_examples_of_upkeep_run() {
    let mut reader = Reader::of("docs/upkeep.md");
    reader.enter(&format!("gridscope import {} --data data", quoted_capture(VERSIONS[1], "spool")));
    let jobs_in = |reader: &Reader, folder: &str| count(&reader.json(&format!("gridscope jobs --data {folder}")));

    for (saving, loading) in [("backup nightly.gz", "restore nightly.gz"), ("export --output", "import all.jsonl.gz")] {
        reader.run(&format!("gridscope {saving} *"));
        reader.run(&format!("gridscope {loading} *"));
        assert_eq!(jobs_in(&reader, "new-data"), RECORDED_JOBS);
        std::fs::remove_dir_all(reader.files.path("new-data")).unwrap();
    }
    reader.replace("FILE", "backup.gz");
    for example in ["backup FILE", "restore FILE", "export", "check", "jobs --format csv"] {
        reader.run_with(&format!("gridscope {example}"), "--data data");
    }
    reader.run("gridscope check *");

    reader.run_with("gridscope erase", "--user bob --data data");
    assert_mentions(&reader.run("gridscope erase *"), &["With --yes this would erase:", "Erased:"]);
    assert_eq!(count(&reader.json("gridscope jobs --user alice --data data")), 0);

    let retention = reader.toml("[retention]");
    reader.files.write("data/gridscope.toml", retention);
    assert_mentions(&reader.run("gridscope expire --dry-run *"), &["Would expire:"]);
    reader.replace("[--dry-run]", "");
    assert_mentions(&reader.run_with("gridscope expire [--dry-run]", "--data data"), &["Expired:"]);
    reader.finish();
}

#[test]
#[ignore = "needs curl: run tests/run --all"]
fn an_api_users_examples_run() {
    let mut reader = on_a_submit_host("docs/api.md");
    reader.leave_out("graphql\n*", "api.rs asks these queries");
    reader.leave_out("gridscope diagnose", "it needs the readings that anomalies.rs runs it on");
    let gateway = Gateway::spawn(&reader.files, reader.lasting("gridscope up"));
    await_recording(&gateway);
    reader.install("curl");
    reader.replace("http://127.0.0.1:8470", &gateway.url);
    let answer: Value = serde_json::from_str(&reader.run("export BEARER_TOKEN=*")).unwrap();
    assert!(answer["errors"].is_null(), "{answer}");
    assert_mentions(&answer["data"]["tasks"].to_string(), &[CRAB_TASK]);
    reader.finish();
}
