//! `gridscope up` on a spool that the test writes as a schedd would, and on stand-ins for HTCondor's tools.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::ad::{T, listing};
use crate::support::agent::{QUEUE_HEADER, finished};
use crate::support::gateway::Gateway;
use crate::support::*;

fn spool() -> Bench {
    let bench = Bench::new();
    bench.write("data/gridscope.toml", format!("[htcondor]\nspool = '{}'", bench.path("spool")));
    bench.write("spool/job_queue.log", QUEUE_HEADER);
    bench
}

fn append(bench: &Bench, name: &str, content: &str) {
    let mut file =
        std::fs::File::options().create(true).append(true).open(bench.path(&format!("spool/{name}"))).unwrap();
    file.write_all(content.as_bytes()).unwrap();
}

fn rename(bench: &Bench, from: &str, to: &str) {
    std::fs::rename(bench.path(&format!("spool/{from}")), bench.path(&format!("spool/{to}"))).unwrap();
}

fn count(bench: &Bench) -> Value {
    bench.attempts().as_array().unwrap().len().into()
}

#[test]
fn half_written_records_are_waited_for() {
    let bench = spool();
    let (transaction, ad) = (Ad::running(2).logged(), finished(4..5));
    append(&bench, "job_queue.log", &(Ad::idle(1).logged() + &transaction[..transaction.len() - 1]));
    append(&bench, "history", &(finished(3..4) + &ad[..ad.len() / 2]));
    let gateway = Gateway::start(&bench, &["up"]);
    eventually_equal(|| pick(&bench.attempts(), "job"), json!([["1.0"], ["3.0"]]));
    append(&bench, "job_queue.log", "\n");
    append(&bench, "history", &ad[ad.len() / 2..]);
    eventually_equal(
        || pick(&bench.attempts(), "state stale"),
        json!([["pending", false], ["running", false], ["succeeded", false], ["succeeded", false]]),
    );
    assert!(!gateway.log().contains("skipped"), "{}", gateway.log());
}

#[test]
fn an_abandoned_transaction_is_never_applied_and_an_edit_is() {
    let bench = spool();
    let _gateway = Gateway::start(&bench, &["up"]);
    append(
        &bench,
        "job_queue.log",
        &format!("{}105 \n103 1.0 JobStatus 3\n{}", Ad::idle(1).logged(), Ad::idle(2).logged()),
    );
    eventually_equal(|| pick(&bench.attempts(), "state"), json!([["pending"], ["pending"]]));
    // Each edit lies apart from the others, and most are replaced by a later one.
    let edits: String =
        (1..=400).rev().map(|mib| format!("103 1.0 RequestMemory {mib}\n103 2.0 JobPrio {mib}\n")).collect();
    append(&bench, "job_queue.log", &edits);
    eventually_equal(
        || pick(&bench.attempts(), "user requestedMemoryBytes"),
        json!([["alice", 1_048_576.0], ["alice", 1_048_576_000.0]]),
    );
}

#[test]
fn compaction_and_rotation_lose_nothing_whether_or_not_the_agent_runs() {
    let bench = spool();
    let mut gateway = Some(Gateway::start(&bench, &["up"]));
    for sequence in 1..=4 {
        let first = sequence * 10;
        if sequence == 3 {
            gateway = None;
        }
        // This job is in the old log alone.
        append(
            &bench,
            "job_queue.log",
            &format!("{}105 \n102 {first}.0\n106 \n", Ad::completed(first, 60, 0).logged()),
        );
        std::fs::hard_link(bench.path("spool/job_queue.log"), bench.path(&format!("spool/job_queue.log.{sequence}")))
            .unwrap();
        append(&bench, "snapshot", &format!("107 {} CreationTimestamp 1780000000\n", sequence + 1));
        rename(&bench, "snapshot", "job_queue.log");
        append(&bench, "history", &finished(first + 1..first + 3));
        rename(&bench, "history", &format!("history.2026052{sequence}T000000"));
        append(&bench, "history", &finished(first + 3..first + 4));
        if gateway.is_some() {
            eventually_equal(|| count(&bench), json!(4 * sequence));
        }
    }
    let _gateway = Gateway::start(&bench, &["up"]);
    eventually_equal(|| count(&bench), json!(16));
}

#[test]
fn f12_reading_again_after_a_kill_counts_nothing_twice() {
    let bench = spool();
    append(&bench, "history", &finished(1..2));
    let gateway = Gateway::start(&bench, &["up"]);
    let checkpoint =
        eventually(|| std::fs::read(bench.path("data/htcondor-checkpoint.json")).map_err(|error| error.to_string()));
    append(&bench, "history", &finished(2..101));
    eventually_equal(|| count(&bench), json!(100));
    drop(gateway);
    // As if the kill had come between the store's commit and the checkpoint.
    bench.write("data/htcondor-checkpoint.json", checkpoint);
    append(&bench, "job_queue.log", &Ad::idle(200).logged());
    let _gateway = Gateway::start(&bench, &["up"]);
    eventually_equal(|| count(&bench), json!(101));
    assert_eq!(bench.json(&["usage"])[0]["coreSeconds"], 6000.0);
}

#[test]
fn f13_a_damaged_checkpoint_is_named_and_stops_nothing() {
    let bench = spool();
    append(&bench, "history", &finished(1..11));
    let gateway = Gateway::start(&bench, &["up"]);
    eventually_equal(|| count(&bench), json!(10));
    drop(gateway);
    let checkpoint = bench.write("data/htcondor-checkpoint.json", "");
    append(&bench, "history", &finished(11..16));
    let gateway = Gateway::start(&bench, &["up"]);
    eventually_equal(|| count(&bench), json!(15));
    assert_mentions(&gateway.log(), &["WARN", &checkpoint]);
}

#[test]
fn f14_a_failing_or_hanging_condor_q_is_not_an_empty_queue() {
    let bench = Bench::new();
    let tool = |name: &str, body: &str| {
        let path = bench.write("bin/next", format!("#!/bin/sh\ncd {}\n{body}\n", bench.path("")));
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
        std::fs::rename(path, bench.path(&format!("bin/{name}"))).unwrap();
    };
    tool("condor_config_val", "[ \"$3\" = SPOOL ] && pwd");
    tool("condor_status", "");
    tool("condor_q", "exec sh answer");
    bench.write("answer", "cat queue");
    bench.write("queue", listing(&[1, 2, 3, 4].map(Ad::running)));
    bench.write("data/gridscope.toml", "[htcondor]\nqueue_poll_seconds = 1\ncommand_timeout_seconds = 1");
    let mut up = bench.command(&["up"]);
    up.env("PATH", format!("{}:/usr/bin:/bin", bench.path("bin")));
    let gateway = Gateway::spawn(&bench, up);
    let states = || pick(&bench.attempts(), "state");
    eventually_equal(states, json!(vec![["running"]; 4]));

    let source_once = |problem: &str| {
        eventually(|| {
            let source = gateway.ask("{ freshness { sources { asOf problems } } }")["freshness"]["sources"][0].take();
            if source["problems"].to_string().contains(problem) { Ok(source) } else { Err(source.to_string()) }
        })
    };
    bench.write("answer", "echo 'Failed to fetch ads' >&2; exit 1");
    let failing = source_once("condor_q failed: Failed to fetch ads");
    let hours = bench.json(&["usage"]);
    bench.write("answer", "sleep 600");
    assert_eq!(source_once("condor_q gave no answer within 1 s")["asOf"], failing["asOf"]);
    assert_eq!((states(), bench.json(&["usage"])), (json!(vec![["running"]; 4]), hours));
    assert_mentions(&text(&bench.try_run(&["status"]).stderr), &["condor_q gave no answer"]);

    bench.write(
        "queue",
        listing(&[Ad::running(1).set("JobStatus", 5).set("HoldReasonCode", 1).set("EnteredCurrentStatus", T + 50)]),
    );
    bench.write("answer", "cat queue");
    eventually_equal(|| states()[0].clone(), json!(["held"]));
}

#[test]
fn a_job_that_vanishes_while_the_agent_is_away_is_closed_until_its_record_turns_up() {
    let bench = spool();
    append(&bench, "job_queue.log", &[1, 2, 3].map(|cluster| Ad::running(cluster).logged()).concat());
    let gateway = Gateway::start(&bench, &["up"]);
    eventually_equal(|| count(&bench), json!(3));
    eventually(|| std::fs::read(bench.path("data/htcondor-checkpoint.json")).map_err(|error| error.to_string()));
    let as_of = || gateway.ask("{ freshness { sources { asOf } } }")["freshness"]["sources"][0]["asOf"].clone();
    let first = eventually(|| Some(as_of()).filter(|time| !time.is_null()).ok_or("no heartbeat".into()));
    eventually(|| (as_of() != first).then_some(()).ok_or("no second heartbeat".into()));
    drop(gateway);
    bench.write("spool/job_queue.log", format!("107 5 CreationTimestamp 1780000000\n{}", Ad::running(3).logged()));
    append(&bench, "history", &finished(2..3));
    let _gateway = Gateway::start(&bench, &["up"]);
    let states = || pick(&bench.attempts(), "state lost");
    eventually_equal(states, json!([["unknown", true], ["succeeded", false], ["running", false]]));
    assert!(bench.attempts()[0]["wallSeconds"].as_i64() > Some(0));
    assert_mentions(&bench.run(&["why", "1.0"]), &["unknown", "while no agent was watching"]);
    append(&bench, "job_queue.log", &Ad::running(1).logged());
    eventually_equal(|| states()[0].clone(), json!(["running", false]));
    bench.import(&finished(1..2));
    assert_eq!(states()[0], json!(["succeeded", false]));
}
