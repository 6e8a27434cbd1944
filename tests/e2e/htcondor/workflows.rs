//! Tasks, sites and people, from made-up ads of DAGs, CRAB, WMAgent and glidein pools.

use serde_json::json;

use crate::support::ad::{T, history, listing};
use crate::support::*;

fn dagman(total: u32, ready: u32) -> Ad {
    let ad =
        Ad::running(10).set("JobUniverse", 7).text("Cmd", "/usr/bin/condor_dagman").text("JobBatchName", "big.dag+10");
    ad.text("JobBatchId", "10.0").set("DAG_NodesTotal", total).set("DAG_NodesReady", ready)
}

fn node(ad: Ad, name: &str) -> Ad {
    ad.text("DAGNodeName", name).set("DAGManJobId", 10).text("JobBatchName", "big.dag+10").text("JobBatchId", "10.0")
}

#[test]
fn a_dag_has_its_full_size_from_the_start() {
    let bench = Bench::new();
    let progress =
        || pick(&bench.json(&["status", "big"]), "state size unsubmitted neverRun lastRetry/total allRetries/total");
    bench.import(&listing(&[dagman(5000, 5000)]));
    assert_eq!(progress(), json!(["pending", 5000, 5000, 0, 0, 0]));
    assert_eq!(bench.attempts(), json!([]));
    bench.import(&listing(&[
        node(Ad::completed(11, 60, 1), "A"),
        node(Ad::running(12), "A"),
        node(Ad::running(13), "B"),
    ]));
    assert_eq!(progress(), json!(["running", 5000, 4998, 0, 2, 3]));
    let removed = |ad: Ad| ad.set("JobStatus", 3).set("EnteredCurrentStatus", T + 99);
    bench.import(&history(&[dagman(5000, 4998), node(Ad::running(12), "A"), node(Ad::running(13), "B")].map(removed)));
    assert_eq!(progress(), json!(["cancelled", 5000, 0, 4998, 2, 3]));
}

#[test]
fn a_sub_dag_is_part_of_its_parents_task_and_is_not_work() {
    let inner = node(dagman(3, 2).set("ClusterId", 11).submitted(T), "Inner");
    let bench = Bench::new();
    bench.import(&listing(&[
        dagman(2, 0),
        inner,
        node(Ad::running(12), "A"),
        node(Ad::running(13), "A").set("DAGManJobId", 11),
    ]));
    assert_eq!(
        pick(&bench.json(&["status"]), "task size unsubmitted lastRetry/running"),
        json!([["big.dag+10", 4, 2, 2]])
    );
}

#[test]
fn a_finished_node_that_dagman_sweeps_away_has_succeeded() {
    let swept = node(Ad::completed(11, 60, 0), "A")
        .set("JobStatus", 3)
        .set("LastJobStatus", 4)
        .text("RemoveReason", "DAG Abort: DAG is exiting");
    assert_eq!(pick(&Bench::with(&[swept]).attempts(), "state exitCode"), json!([["succeeded", 0]]));
}

#[test]
fn crab_probes_are_not_failures_and_ids_sort_in_crab_order() {
    let finished = |cluster, id| Ad::completed(cluster, 60, 0).crab(id, 0, "FINISHED");
    let probe = Ad::removed(5, 900).crab("0-1", 0, "FAILED").set("JobExitCode", 50664);
    let old_style = finished(4, "").set("CRAB_Id", 9);
    let bench = Bench::with(&[finished(1, "1-2"), finished(2, "10"), finished(3, "2-1"), old_style, probe]);
    assert_eq!(pick(&bench.attempts(), "job"), json!([["0-1"], ["9"], ["10"], ["1-2"], ["2-1"]]));
    let task = bench.json(&["status", "2605"]);
    assert_eq!(pick(&task, "state lastRetry/failed lastRetry/probesCutOff byExitCode"), json!(["succeeded", 0, 1, []]));
    assert_eq!(bench.json(&["why", "2605"])["causes"], json!([]));
}

#[test]
fn a_failed_crab_job_links_to_its_logs() {
    let ad = Ad::completed(1, 60, 85)
        .crab("7", 2, "FAILED")
        .set("JobExitCode", 8021)
        .text("CRAB_WebDirURL", "https://schedd.example.org/t/");
    assert_mentions(
        &Bench::with(&[ad]).run(&["why", "1.0"]),
        &["Exit code 8021", "https://schedd.example.org/t/job_out.7.2.txt", "/t/postjob.7.2.txt"],
    );
}

#[test]
fn a_wmagent_retry_joins_its_job() {
    let production = |ad: Ad, retry: u32| {
        ad.text("WMAgent_RequestName", "reco").set("WMAgent_JobID", 77).set("CMS_JobRetryCount", retry)
    };
    let failed = production(Ad::completed(1, 60, 0), 0).set("Chirp_WMCore_cmsRun_ExitCode", 8028);
    let bench = Bench::with(&[production(Ad::completed(2, 60, 0), 1).set("Chirp_WMCore_cmsRun_ExitCode", -1), failed]);
    assert_eq!(
        pick(&bench.attempts(), "task retry state exitCode"),
        json!([["reco", 0, "failed", 8028], ["reco", 1, "succeeded", 0]])
    );
}

#[test]
fn only_a_service_account_can_name_someone_else() {
    let for_alice = |cluster, owner| {
        Ad::completed(cluster, 60, 0).crab("1", 0, "FINISHED").text("Owner", owner).text("CRAB_UserHN", "alice")
    };
    let bench = Bench::new();
    bench.write("data/gridscope.toml", "[htcondor]\nservice_accounts = ['crabtw']");
    bench.import(&history(&[for_alice(1, "crabtw"), for_alice(2, "mallory")]));
    assert_eq!(
        pick(&bench.json(&["jobs", "--sort", "user"]), "schedulerId user retry"),
        json!([["1.0", "alice", 0], ["2.0", "mallory", 0]])
    );
}

#[test]
fn a_glidein_job_has_its_site_or_none_and_new_settings_repair_it() {
    let ran = |cluster| Ad::completed(cluster, 60, 0);
    let ads = [
        ran(1)
            .text("MATCH_EXP_JOBGLIDEIN_CMSSite", "Unknown")
            .text("MachineAttrCMSProcessingSiteName0", "T1_US_FNAL_Disk"),
        ran(2).text("MATCH_EXP_JOBGLIDEIN_ResourceName", "SU-ITS"),
        ran(3).text("LastRemoteHost", "slot1@glidein_7@node.far.org"),
        ran(4),
        Ad::idle(5).text("JOBGLIDEIN_CMSSite", "$$(GLIDEIN_CMSSite:Unknown)"),
    ];
    let bench = Bench::with(&ads);
    assert_eq!(pick(&bench.attempts(), "site"), json!([["T1_US_FNAL"], ["SU-ITS"], [null], ["local"], [null]]));
    bench.write(
        "data/gridscope.toml",
        "[htcondor]\nsite = 'Home'\nsite_expression = 'regexp(\"far\", LastRemoteHost) ? \"Far\" : undefined'",
    );
    bench.import(&history(&ads));
    assert_eq!(pick(&bench.attempts(), "site"), json!([["T1_US_FNAL"], ["SU-ITS"], ["Far"], ["Home"], [null]]));
    std::fs::remove_file(bench.path("data/gridscope.toml")).unwrap();
    bench.import(&history(&ads));
    assert_eq!(pick(&bench.attempts(), "site")[3], json!(["local"]));
}

#[test]
fn an_old_ad_read_under_new_settings_does_not_undo_a_jobs_end() {
    let bench = Bench::with(&[Ad::completed(1, 60, 0)]);
    bench.write("data/gridscope.toml", "[htcondor]\nsite = 'Home'");
    bench.import(&listing(&[Ad::running(1)]));
    assert_eq!(pick(&bench.attempts(), "state wallSeconds site"), json!([["succeeded", 60, "Home"]]));
}

#[test]
fn a_date_that_cannot_be_right_is_marked_and_moves_no_clock() {
    let bench = Bench::new();
    bench.import(&listing(&[
        Ad::running(1).set("ServerTime", T + 110),
        Ad::idle(2).set("EnteredCurrentStatus", 99_999_999_999i64),
    ]));
    assert_eq!(
        pick(&bench.attempts(), "wallSeconds stale implausible"),
        json!([[100, true, false], [null, true, true]])
    );
}

#[test]
fn an_idle_job_is_told_what_it_waits_for() {
    let slot = |name: &str, free_cpus: u32, more: &str| {
        format!(
            "MyType = \"Machine\"\nName = \"{name}\"\nState = \"Unclaimed\"\nPartitionableSlot = true\nLastHeardFrom = {T}\nCpus = {free_cpus}\n\
             TotalSlotCpus = 8\nMemory = 4000\nRequirements = TARGET.Owner != \"bob\" && TARGET.RequestCpus <= MY.Cpus\n{more}\n\n"
        )
    };
    let wants = |cluster, requirements| Ad::idle(cluster).set("Requirements", requirements);
    let jobs = [
        wants(1, "TARGET.Memory >= RequestMemory"),
        wants(2, "true").set("RequestCpus", 6),
        wants(3, "true").set("RequestCpus", 64),
        wants(4, "TARGET.HasA && TARGET.HasB"),
        wants(5, "true").text("Owner", "bob"),
        wants(6, "Memory >= RequestMemory && Cpus >= RequestCpus").set("RequestCpus", 9).set("RequestMemory", 9000),
        wants(7, "TARGET.GPUs >= RequestGPUs").set("RequestGPUs", 1),
        wants(8, "time() >= DeferralTime").set("DeferralTime", T + 3000).set("EnteredCurrentStatus", T),
    ];
    let bench = Bench::new();
    bench.run(&[
        "import",
        &bench.write("queue", listing(&jobs)),
        &bench.write("slots", slot("a", 2, "HasA = true") + &slot("b", 0, "HasB = true")),
    ]);
    for (job, words) in [
        ("1.0", "2 of 2 slots could run it; 1 with room now"),
        ("2.0", "every slot that suits it is busy"),
        ("3.0", "the largest request that would match is 8 cores"),
        ("4.0", "no slot meets them all"),
        ("5.0", "refuse it by their own policy"),
        ("6.0", "more cores and memory than any suitable slot has"),
        ("7.0", "no suitable slot has one"),
        ("8.0", "It may start in 50 min"),
    ] {
        assert_mentions(&bench.run(&["why", job]), &[words]);
    }
}

#[test]
fn a_dag_is_one_task_before_it_names_itself_and_whatever_its_nodes_are_called() {
    let bench = Bench::new();
    let unnamed = dagman(0, 0).without("JobBatchName").without("JobBatchId").set("ServerTime", T + 10);
    bench.import(&listing(&[
        unnamed,
        dagman(2, 0).set("ServerTime", T + 20),
        node(Ad::running(11), "A").text("JobBatchName", "a"),
        node(Ad::running(12), "B"),
    ]));
    assert_eq!(pick(&bench.json(&["status"]), "task size"), json!([["big.dag+10", 2]]));
    assert_eq!(pick(&bench.json(&["jobs", "--task", "big.dag+10"]), "job"), json!([["A"], ["B"]]));
}

#[test]
fn dagman_has_the_last_word_on_its_task() {
    let finished = dagman(1, 0).set("JobStatus", 4).set("ExitCode", 0).set("DAG_NodesFailed", 0);
    let bench = Bench::with(&[finished, node(Ad::completed(11, 60, 1), "A")]);
    assert_mentions(
        &bench.run(&["status", "big"]),
        &["big.dag+10: succeeded", "DAGMan counts 0 nodes as failed, against 1 job failed or removed"],
    );
}

#[test]
fn a_node_of_a_retried_sub_dag_is_one_job() {
    let inner =
        |ad, dag: u32| node(ad, "Y").set("DAGManJobId", dag).text("DAGManNodesLog", "/home/inner.dag.nodes.log");
    let bench = Bench::with(&[inner(Ad::completed(12, 60, 1), 11), inner(Ad::completed(14, 60, 0), 13)]);
    assert_eq!(pick(&bench.attempts(), "retry state"), json!([[0, "failed"], [1, "succeeded"]]));
}

#[test]
fn equal_numbers_from_two_wmagents_or_a_stage_out_node_are_other_jobs() {
    let production = |schedd: &str| {
        let ad = Ad::completed(1, 60, 0)
            .text("GlobalJobId", &format!("{schedd}#1.0#{T}"))
            .text("WMAgent_AgentName", "WMAgent");
        ad.text("WMAgent_RequestName", "reco").set("WMAgent_JobID", 77)
    };
    let crab = |cluster| Ad::completed(cluster, 60, 0).crab("1", 0, "").without("CRAB_PostJobStatus");
    let bench = Bench::with(&[production("a"), production("b"), crab(2), crab(3).text("TaskType", "ASO")]);
    assert_eq!(pick(&bench.attempts(), "retry state"), json!(vec![json!([0, "succeeded"]); 4]));
}
