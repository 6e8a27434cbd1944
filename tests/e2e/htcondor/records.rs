//! HTCondor's records as production pools write them.

use serde_json::{Value, json};

use crate::support::ad::T;
use crate::support::agent::{Site, finished};
use crate::support::gateway::Gateway;
use crate::support::{ad, *};

fn total(bench: &Bench) -> Value {
    bench.json(&["usage", "--by", "origin"])[0].take()
}

#[test]
fn the_recorded_endings_have_their_right_results() {
    for version in VERSIONS {
        let bench = Bench::new();
        bench.run(&["import", &format!("{}/tests/htcondor/endings/{version}", repository().display())]);
        endings::compare(&bench).unwrap();
    }
}

#[test]
fn a_routed_job_and_its_source_count_once() {
    assert_eq!(total(&Bench::of_cases(&["htcondor/ce-routed.ads"]))["coreSeconds"], 80.0 * 3600.0);
}

#[test]
fn a_job_has_the_cores_that_its_slot_provided() {
    let bench = Bench::of_cases(&["htcondor/provisioned-cores.history"]);
    assert_eq!(bench.attempts()[0]["cpus"], 32);
    let total = total(&bench);
    assert_eq!(total["coreSeconds"], 64.0 * 3600.0);
    assert!(total["cpuEfficiency"].as_f64().unwrap() <= 1.0, "{total}");
}

#[test]
fn checkpointed_work_is_not_wasted() {
    let total = total(&Bench::of_cases(&["htcondor/self-checkpoint.history"]));
    assert!((0.001..0.02).contains(&total["wastedShare"].as_f64().unwrap()), "{total}");
}

#[test]
fn an_ad_from_an_event_log_has_unknown_cores_and_a_named_host() {
    let attempts = Bench::of_cases(&["htcondor/userlog-ads.history"]).attempts();
    assert_eq!(pick(&attempts, "cpus host"), json!([[null, "wn7.example.org"]]));
}

#[test]
fn ads_with_neither_an_owner_nor_a_date_are_jobs_of_an_unknown_user() {
    let bench = Bench::of_cases(&["htcondor/projection.json", "htcondor/projection.json"]);
    let expected = json!([["7.0", "(unknown)", "succeeded", false], ["7.1", "(unknown)", "failed", false]]);
    assert_eq!(pick(&bench.attempts(), "job user state implausible"), expected);
}

#[test]
fn a_dag_after_a_wiped_spool_is_a_task_of_its_own_in_either_order() {
    let dag = |submitted: i64, exit_code| {
        let manager = Ad::completed(1, 100, exit_code).set("JobUniverse", 7).text("Cmd", "/usr/bin/condor_dagman");
        let node = Ad::completed(2, 60, exit_code).set("DAGManJobId", 1).text("DAGNodeName", "A");
        let shifted = |ad: Ad| {
            let ad =
                ad.submitted(submitted).text("JobBatchName", "run.dag+1").set("JobCurrentStartDate", submitted + 10);
            ad.set("CompletionDate", submitted + 110).set("EnteredCurrentStatus", submitted + 110)
        };
        ad::history(&[node, manager].map(shifted))
    };
    let histories = [dag(T, 1), dag(T + 86_400, 0)];
    for order in [[0, 1], [1, 0]] {
        let bench = Bench::new();
        for place in order {
            bench.run(&["import", &bench.write(&place.to_string(), &histories[place])]);
        }
        let tasks = pick(&bench.json(&["status"]), "state size allRetries/total");
        assert_eq!(tasks, json!([["succeeded", 1, 1], ["failed", 1, 1]]), "{order:?}");
    }
}

#[test]
fn history_that_was_rotated_away_unread_is_counted() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = Site::of(&bench, "site", &gateway.url);
    site.append("history", &finished(1..3));
    stdout(site.once(&[]));
    site.files.write("schedd/history", finished(9..10));
    assert_mentions(&text(&site.once(&[]).stderr), &["jobs that ended since then may be lost"]);
    assert_eq!(
        pick(&gateway.ask("{ freshness { sources { skipped } } }")["freshness"]["sources"], "skipped"),
        json!([[1]])
    );
}
