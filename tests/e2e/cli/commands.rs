//! The command line.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::support::ad::{T, history};
use crate::support::gateway::Gateway;
use crate::support::*;

#[test]
fn a_task_is_named_by_a_unique_start_and_a_number_is_never_one() {
    let named = |cluster, name| Ad::completed(cluster, 60, 0).text("JobBatchName", name);
    let bench =
        Bench::with(&[named(1, "skim"), named(3, "skim-2025"), named(4, "skim-2026"), Ad::completed(27, 60, 0)]);
    for (name, found) in
        [("skim", "skim"), ("skim-2026", "skim-2026"), ("4", "skim-2026"), ("m-2025", "skim-2025"), ("27", "27")]
    {
        assert_eq!(bench.json(&["status", name])["task"], found);
    }
    assert_mentions(&text(&bench.try_run(&["status", "skim-"]).stderr), &["2 tasks match", "skim-2025", "skim-2026"]);
    assert_mentions(&text(&bench.try_run(&["why", "2"]).stderr), &["no task or job matches"]);
    assert_eq!(bench.json(&["jobs", "--task", "2"]), json!([]));
    assert_eq!(pick(&bench.json(&["jobs", "--task", "skim"]), "schedulerId"), json!([["1.0"]]));
}

#[test]
fn holds_and_usage_keep_to_their_time_range() {
    let held = Ad::idle(2)
        .set("JobStatus", 5)
        .set("HoldReasonCode", 13)
        .set("NumHolds", 1)
        .set("EnteredCurrentStatus", T + 7200);
    let bench = Bench::with(&[Ad::completed(1, 7200, 0).set("RequestCpus", 2), held.text("Owner", "bob")]);
    let hourly = bench.json(&["usage", "--per", "hour"]);
    assert_eq!(pick(&hourly, "coreSeconds"), json!([[2.0 * 1990.0], [7200.0], [2.0 * 1610.0]]));
    assert_eq!(
        bench.json(&["usage", "--since", "2026-05-28 21:00", "--until", "2026-05-28T21:30:00Z"])[0]["coreSeconds"],
        3600.0
    );
    assert_eq!(bench.json(&["holds", "--until", "2026-05-28 22:00"]), json!([]));
    assert_eq!(
        pick(&bench.json(&["holds", "--by", "user,code", "--since", "2026-06-01"]), "user code subcode active"),
        json!([["bob", 13, 0, 1]])
    );
}

#[test]
fn users_text_stays_text() {
    let bench = Bench::new();
    let mut ads = history(&[Ad::completed(1, 60, 1).text("JobBatchName", "=cmd()\x1b[2J Z?rich")]).into_bytes();
    *ads.iter_mut().find(|byte| **byte == b'?').unwrap() = 0xfc;
    bench.run(&["import", &bench.write("history", ads)]);
    assert_eq!(bench.attempts()[0]["task"], "=cmd()\x1b[2J Z\u{fffd}rich");
    for arguments in [
        &["jobs"][..],
        &["status"],
        &["status", "1"],
        &["why", "1.0"],
        &["usage", "--by", "task"],
        &["jobs", "--format", "csv"],
    ] {
        let shown = bench.run(arguments);
        assert!(shown.contains("Z\u{fffd}rich") && !shown.contains('\x1b'), "{shown}");
    }
    let csv = bench.run(&["jobs", "--format", "csv"]);
    assert!(csv.starts_with("task,job,schedulerId,") && csv.contains("\n'=cmd()"), "{csv}");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_others_can_ask_meanwhile() {
    let bench = Bench::with(&(1..6000).map(|cluster| Ad::completed(cluster, 60, 0)).collect::<Vec<_>>());
    assert_eq!(bench.attempts().as_array().unwrap().len(), 5999);
    let mut ads = command(binary("gridscope-agent"));
    ads.args(["ads", &bench.path("ads"), "--af", "MY"]);
    for mut command in [bench.command(&["jobs", "--format", "json"]), bench.command(&["status", "--watch=1"]), ads] {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut pipe = BufReader::new(process.stdout.take().unwrap());
        pipe.read_line(&mut String::new()).unwrap();
        assert_eq!(bench.json(&["status", "77"])["size"], 1);
        drop(pipe);
        let output = process.wait_with_output().unwrap();
        assert!(output.status.success() && !text(&output.stderr).contains("pipe"), "{output:?}");
    }
}

#[test]
fn commands_reach_a_running_gateway_by_its_folder_or_its_address() {
    let bench = Bench::new();
    let mut gateway = Gateway::start(&bench, &["serve"]);
    bench.run(&["import", &capture(VERSIONS[0], "spool"), "--origin", "lab"]);
    assert_eq!(gateway.ask("{ jobs { totalCount } }")["jobs"]["totalCount"], 38);
    let token = bench.run(&["token", "--role", "user", "--origin", "lab", "--user", "bob"]);
    let by_url = command(binary("gridscope"))
        .args(["jobs", "--format", "json"])
        .env("GRIDSCOPE_URL", &gateway.url)
        .env("BEARER_TOKEN", token)
        .output();
    assert_eq!(stdout(by_url.unwrap()), bench.run(&["jobs", "--user", "bob", "--format", "json"]));
    assert_mentions(&text(&bench.try_run(&["serve"]).stderr), &["is in use by a gateway"]);

    rustix::process::kill_process(rustix::process::Pid::from_child(&gateway.process), rustix::process::Signal::TERM)
        .unwrap();
    assert!(gateway.process.wait().unwrap().success());
    assert_mentions(&text(&bench.try_run(&["up", "--demo"]).stderr), &["holds real jobs"]);
}

#[test]
fn withdrawing_an_import_takes_back_only_what_it_supplied() {
    let bench = Bench::with(&[Ad::running(1)]);
    let mistake =
        bench.json(&["import", &bench.write("mistake", history(&[Ad::completed(1, 60, 0), Ad::completed(2, 60, 0)]))]);
    assert_eq!(pick(&bench.attempts(), "state"), json!([["succeeded"], ["succeeded"]]));
    bench.run(&["import", "--withdraw", mistake["id"].as_str().unwrap()]);
    assert_eq!(pick(&bench.attempts(), "state"), json!([["running"]]));
    assert_eq!(pick(&bench.json(&["import", "--list"]), "label"), json!([[bench.path("ads")]]));
}

#[test]
fn an_import_and_its_withdrawal_both_leave_a_dags_manager_out_of_their_count() {
    let (bench, history) = (Bench::new(), ["history", "history.20261225T050123"]);
    let history = history.map(|name| capture(VERSIONS[0], &format!("spool/{name}")));
    let import = bench.json(&["import", &history[0], &history[1]]);
    assert_mentions(&bench.run(&["export"]), &["\"Manager\""]);
    let said = bench.run(&["import", "--withdraw", import["id"].as_str().unwrap()]);
    assert_mentions(&said, &[&format!(" {} jobs", import["newJobs"])]);
}

#[test]
fn without_htcondor_each_command_says_what_to_do() {
    let bench = Bench::embedded();
    for (mut command, advice) in [
        (bench.command(&["doctor"]), "fix: run this on an HTCondor submit host"),
        (bench.command(&["up"]), "`up --demo` needs none"),
        (bench.command(&["status"]), "not a gridscope data folder"),
    ] {
        let output = command.env("PATH", "/nonexistent").output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_mentions(&(text(&output.stdout) + &text(&output.stderr)), &[advice]);
    }
    assert!(!std::path::Path::new(&bench.path("data")).exists());
    assert_mentions(
        &stdout(command(binary("gridscope")).args(["completions", "bash"]).output().unwrap()),
        &["--all-retries"],
    );
}

#[test]
fn commands_find_the_running_demo_without_being_told_while_there_is_no_real_store() {
    let bench = Bench::embedded();
    let plain = |arguments: &[&str]| {
        let mut command = command(binary("gridscope"));
        command.args(arguments).env("XDG_STATE_HOME", bench.path("state"));
        command
    };
    let gateway = Gateway::spawn(&bench, plain(&["up", "--demo", "--scale", "0.05"]));
    let status = plain(&["status", "merge_ntuples"]).output().unwrap();
    assert_mentions(&text(&status.stderr), &["these jobs are simulated"]);
    assert_mentions(&stdout(status), &["60 jobs"]);
    let known_to_the_demo = || {
        let token = stdout(plain(&["token", "--role", "user", "--user", "bob"]).output().unwrap());
        gateway.ask_as(token.trim(), "{ me { user roles } }")["data"]["me"].take()
    };
    assert_eq!(known_to_the_demo(), serde_json::json!({ "user": "bob", "roles": ["user"] }));

    let history = bench.write("history", crate::support::agent::finished(0..3));
    stdout(plain(&["import", &history, "--data", &bench.path("state/gridscope")]).output().unwrap());
    assert!(known_to_the_demo().is_null());
}
