//! Which jobs are one task, and what a scheduler's id selects.

use serde_json::{Value, json};

use crate::support::ad::{T, history};
use crate::support::*;

const HEADER: &str = "JobID|User|State|ExitCode|Submit|Start|End|Elapsed|NCPUS|NodeList|JobName|SubmitLine|Reason\n";

/// Returns the `sacct` row of a job that ran for 20 seconds.
fn row(id: &str, user: &str, name: &str, exit_code: u32) -> String {
    let state = if exit_code == 0 { "COMPLETED" } else { "FAILED" };
    let node = id.replace('_', "").parse::<u32>().unwrap() % 8;
    let times = "2026-03-02T08:00:00|2026-03-02T09:00:00|2026-03-02T09:00:20|00:00:20";
    format!("{id}|{user}|{state}|{exit_code}:0|{times}|1|n0{node}|{name}|sbatch job.sh|None\n")
}

fn of_rows(rows: impl IntoIterator<Item = String>) -> Bench {
    let bench = Bench::new();
    bench.run(&["import", &bench.write("sacct", format!("{HEADER}{}", String::from_iter(rows))), "--tz", "UTC"]);
    bench
}

/// Returns the task's name and state, and the numbers of its jobs that succeeded and failed.
fn summary(bench: &Bench, name: &str) -> Value {
    pick(&bench.json(&["status", name]), "task state lastRetry/succeeded lastRetry/failed")
}

fn starting_at(ad: Ad, start: i64) -> Ad {
    let ad = ad.submitted(start - 10).set("JobCurrentStartDate", start);
    ad.set("CompletionDate", start + 60).set("EnteredCurrentStatus", start + 60)
}

#[test]
fn one_persons_slurm_jobs_of_one_name_are_one_task_and_an_id_selects_its_part() {
    let single_jobs = (400..430).map(|id| row(&id.to_string(), "ann", "sim", u32::from(id < 410)));
    let array = (0..4).map(|index| row(&format!("500_{index}"), "ann", "sim", u32::from(index == 2)));
    let bench = of_rows(single_jobs.chain(array).chain([row("600", "ben", "other", 0)]));
    assert_eq!(bench.json(&["status"]).as_array().unwrap().len(), 2);
    assert_eq!(summary(&bench, "sim"), json!(["sim", "failed", 23, 11]));
    assert_eq!(summary(&bench, "500"), json!(["sim", "failed", 3, 1]));
    assert_eq!(summary(&bench, "500_1"), json!(["sim", "succeeded", 1, 0]));
    assert_eq!(summary(&bench, "401"), json!(["sim", "failed", 0, 1]));
    assert_eq!(pick(&bench.json(&["why", "500"])["causes"], "jobs examples/0/schedulerId"), json!([[1, "500_2"]]));
    assert_eq!(bench.json(&["job", "500_2"])["state"], "failed");
}

#[test]
fn the_id_of_a_resubmitted_array_finds_all_its_jobs() {
    let bench = Bench::new();
    bench.import(
        "JobID|JobIDRaw|User|State|ExitCode|Submit|Start|ElapsedRaw|JobName|Comment\n\
         5_2|6|ann|FAILED|1:0|1780000000|1780000010|10|fit|\n5_3|5|ann|FAILED|1:0|1780000000|1780000010|10|fit|\n\
         8_2|9|ann|COMPLETED|0:0|1780000100|1780000110|10|fit|gridscope-retry-of=5\n\
         8_3|8|ann|COMPLETED|0:0|1780000100|1780000110|10|fit|gridscope-retry-of=5\n",
    );
    assert_eq!(["5", "8"].map(|id| summary(&bench, id)), [0; 2].map(|_| json!(["fit", "succeeded", 2, 0])));
}

#[test]
fn a_third_of_many_jobs_failing_is_evidence() {
    let bench = of_rows((0..300).map(|index| row(&format!("500_{index}"), "ann", "sim", u32::from(index % 3 == 0))));
    assert_eq!(pick(&bench.json(&["why", "sim"])["causes"], "jobs blame"), json!([[100, "code"]]));
}

#[test]
fn a_job_that_can_never_start_names_the_job_that_failed() {
    let waiting = "11|ann|PENDING|0:0|2026-03-02T08:00:00|Unknown|Unknown|00:00:00|1|None assigned|merge|\
                   sbatch --dependency=afterok:10 merge.sh|DependencyNeverSatisfied\n";
    let bench = of_rows([row("10", "ann", "prepare", 3), waiting.into()]);
    assert_mentions(&bench.run(&["why", "merge"]), &["It depends on job 10 (prepare), which did not succeed"]);
    let related = |task| pick(&bench.json(&["status", task])["dependencies"], "schedulerId task prerequisite");
    assert_eq!(
        (related("merge"), related("prepare")),
        (json!([["10", "prepare", true]]), json!([["11", "merge", false]]))
    );
}

#[test]
fn a_batch_name_gives_every_submission_and_a_cluster_id_only_its_own() {
    let submission = |cluster, exit_code, start| {
        (0..2).map(move |process| {
            starting_at(Ad::completed(cluster, 60, exit_code).set("ProcId", process), start).text("JobBatchName", "fit")
        })
    };
    let bench = Bench::with(&Vec::from_iter(submission(1, 1, T).chain(submission(2, 0, T + 1000))));
    assert_eq!(summary(&bench, "2"), json!(["fit", "succeeded", 2, 0]));
    assert_eq!(summary(&bench, "1.1"), json!(["fit", "failed", 0, 1]));
    assert_eq!(bench.json(&["why", "2"])["causes"], json!([]));
    let submissions = bench.json(&["status", "fit"])["submissions"]["nodes"].take();
    assert_eq!(pick(&submissions, "name lastRetry/succeeded lastRetry/failed"), json!([["2", 2, 0], ["1", 0, 2]]));
    assert_mentions(&bench.run(&["why", "fit"]), &["A later submission, 2, has succeeded"]);
    assert!(!bench.run(&["why", "fit", "--script"]).contains("|| failed=1"));
}

fn dagman(cluster: u32, start: i64, failed_nodes: u32) -> Ad {
    let ad = starting_at(Ad::completed(cluster, 60, failed_nodes.into()), start).set("JobUniverse", 7);
    ad.text("Cmd", "/usr/bin/condor_dagman")
        .text("Iwd", "/home/alice/run")
        .text("JobBatchName", &format!("fit.dag+{cluster}"))
        .text("Arguments", "-p 0 -f -l . -Lockfile fit.dag.lock -AutoRescue 1 -DoRescueFrom 0 -Dag fit.dag")
        .text("UserLog", "/home/alice/run/fit.dag.dagman.log")
        .set("DAG_NodesTotal", 3)
        .set("DAG_NodesDone", 3 - failed_nodes)
        .set("DAG_NodesFailed", failed_nodes)
}

fn node(cluster: u32, dag: u32, name: &str, start: i64, exit_code: i64) -> Ad {
    starting_at(Ad::completed(cluster, 60, exit_code), start)
        .set("DAGManJobId", dag)
        .text("DAGNodeName", name)
        .text("JobBatchName", &format!("fit.dag+{dag}"))
        .text("DAGManNodesLog", "/home/alice/run/fit.dag.nodes.log")
}

fn failed_run() -> String {
    history(&[
        node(11, 10, "A", T + 20, 0),
        node(12, 10, "B", T + 20, 0),
        node(13, 10, "C", T + 30, 1),
        dagman(10, T, 1),
    ])
}

#[test]
fn a_rescue_run_continues_its_dag_in_any_order_until_it_is_withdrawn() {
    let rescue = history(&[node(21, 20, "C", T + 7300, 0), dagman(20, T + 7200, 0)]);
    for is_rescue_first in [false, true] {
        let bench = Bench::new();
        let mut files = [bench.write("failed", failed_run()), bench.write("rescue", &rescue)];
        if is_rescue_first {
            files.reverse();
        }
        for file in &files {
            bench.run(&["import", file]);
        }
        let counts =
            |bench: &Bench| pick(&bench.json(&["status", "fit.dag"]), "state lastRetry/succeeded allRetries/failed");
        assert_eq!(counts(&bench), json!(["succeeded", 3, 1]));
        assert_eq!(bench.json(&["status"]).as_array().unwrap().len(), 1);
        assert_eq!(bench.json(&["jobs", "--state", "failed"]), json!([]));
        assert!(!bench.run(&["why", "fit.dag", "--script"]).contains("|| failed=1"));

        bench.run(&["rename", "local", "lab"]);
        assert_eq!(counts(&bench), json!(["succeeded", 3, 1]));
        let imports = bench.json(&["import", "--list"]);
        let import = imports.as_array().unwrap().iter().find(|import| import.to_string().contains("rescue")).unwrap();
        bench.run(&["import", "--withdraw", import["id"].to_string().trim_matches('"')]);
        assert_eq!(counts(&bench), json!(["failed", 2, 1]));
        assert_eq!(pick(&bench.json(&["jobs", "--state", "failed"]), "job"), json!([["C"]]));
    }
}

#[test]
fn a_dag_that_is_run_afresh_is_a_new_task() {
    let nodes = [(21, "A"), (22, "B"), (23, "C")].map(|(cluster, name)| node(cluster, 20, name, T + 7300, 0));
    let bench = Bench::new();
    bench.import(&format!("{}{}{}", failed_run(), history(&nodes), history(&[dagman(20, T + 7200, 0)])));
    assert_eq!(pick(&bench.json(&["status"]), "state"), json!([["succeeded"], ["failed"]]));
}
