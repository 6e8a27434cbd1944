//! CRAB and WMAgent, as their own source writes the ads.

use serde_json::{Value, json};

use crate::support::*;

fn only_task(bench: &Bench) -> Value {
    let mut tasks = bench.json(&["status"]);
    assert_eq!(tasks.as_array().unwrap().len(), 1, "{tasks}");
    tasks[0].take()
}

fn of_case(name: &str) -> (Bench, Value) {
    let bench = Bench::of_cases(&[&format!("htcondor/{name}")]);
    let task = only_task(&bench);
    (bench, task)
}

#[test]
fn a_tasks_helper_is_never_work() {
    let (bench, task) = of_case("crab-helper.ads");
    assert_eq!(pick(&task, "state size"), json!(["succeeded", 2]));
    assert_eq!(pick(&bench.attempts(), "job"), json!([["1"], ["2"]]));
}

#[test]
fn a_dag_that_crab_holds_has_failed_and_its_jobs_have_both_logs() {
    let (bench, task) = of_case("crab-failed.ads");
    assert_eq!(task["state"], "failed");
    let why = bench.run(&["why", task["task"].as_str().unwrap()]);
    assert!(!why.contains("condor_release"), "{why}");
    assert_mentions(&why, &["job_out.", "postjob."]);
    assert_eq!(bench.json(&["holds"]), json!([]));
}

#[test]
fn a_job_that_is_killed_while_it_awaits_its_transfer_is_cancelled() {
    let (_, task) = of_case("crab-killed.ads");
    assert_eq!(pick(&task, "state lastRetry/transferring"), json!(["cancelled", 0]));
}

#[test]
fn a_post_job_status_without_quotes_counts() {
    let (bench, task) = of_case("crab-stageout.ads");
    assert_eq!(task["state"], "failed");
    assert_eq!(pick(&bench.json(&["jobs", "--state", "failed"]), "exitCode"), json!([[60323]]));
}

#[test]
fn the_dags_of_automatic_splitting_are_managers() {
    let (_, task) = of_case("crab-subdags.ads");
    assert!(task["state"] == "pending" || task["state"] == "running", "{task}");
    assert_eq!(task["unsubmitted"], 197);
}

#[test]
fn tail_jobs_make_good_a_failed_main_job() {
    assert_eq!(of_case("crab-auto.ads").1["state"], "succeeded");
}

#[test]
fn a_task_whose_probes_all_crash_has_failed() {
    let probe =
        |number| Ad::completed(number, 100, 65).crab(&format!("0-{number}"), 0, "FAILED").set("JobExitCode", 8001);
    let bench = Bench::with(&[probe(1), probe(2)]);
    assert_eq!(only_task(&bench)["state"], "failed");
    assert_eq!(pick(&bench.json(&["why", "2605"])["causes"], "code attempts"), json!([[8001, 2]]));
}

#[test]
fn the_people_behind_crabtw_are_told_apart_by_default() {
    let users = Bench::of_cases(&["htcondor/crab-site.ads.gz"]).json(&["usage", "--by", "user"]);
    assert_eq!(users.as_array().unwrap().len(), 6, "{users}");
}
