//! The pages for tasks, jobs and holds in real Chromium, and the checks of all counts and CSV files. The steps are in
//! `dashboards/web/tests`.

use serde_json::{Value, json};

use crate::support::ad::{T, history};
use crate::support::archive::by_node;
use crate::support::gateway::Gateway;
use crate::support::*;

const SLURM_HOLDS: &str = "JOBID|USER|STATE|REASON|SUBMIT_TIME|NAME
1|ada|PENDING|JobHeldAdmin|1798687969|a
2|ada|PENDING|JobHeldUser|1798687970|b
3|ada|PENDING|JobHeldUser|1798687971|b
4|ada|PENDING|launch failed requeued held|1798687968|c
";

fn import_as(bench: &Bench, origin: &str, content: &str) {
    bench.run(&["import", &bench.write(origin, content), "--origin", origin, "--tz", "UTC"]);
}

/// An event log of 1,502 jobs that were each held once. The four oldest holds are the longest.
fn many_holds() -> String {
    let mut log = String::new();
    for process in 0..1502 {
        let lasted = [50, 3 * 86_400, 900, 7200].get(process).copied().unwrap_or(9);
        let held = T + 1 + process as i64;
        let events = [
            ("000", T, "Job submitted from host: <127.0.0.1:9618>"),
            ("012", held, "Job was held.\n\tvia condor_hold (by user alice)\n\tCode 1 Subcode 0"),
            ("013", held + lasted, "Job was released.\n\tvia condor_release (by user alice)"),
        ];
        for (event, at, text) in events {
            let time = jiff::Timestamp::from_second(at).unwrap().strftime("%F %T");
            log += &format!("{event} (700.{process:03}.000) {time} {text}\n...\n");
        }
    }
    log
}

/// A CRAB task with two probes that were cut off, a job that failed, and a job that succeeded on its retry.
fn task_with_probes() -> String {
    let probe = |cluster, id| Ad::completed(cluster, 900, 50664).crab(id, 0, "FAILED").set("JobExitCode", 50664);
    let ads = [
        probe(801, "0-1"),
        probe(802, "0-2"),
        Ad::completed(803, 60, 8002).crab("1", 0, "FAILED"),
        Ad::completed(804, 60, 8021).crab("2", 0, "COOLOFF"),
        Ad::completed(805, 60, 0).submitted(T + 5).crab("2", 1, "FINISHED"),
    ];
    history(&ads.map(|ad| ad.text("CRAB_ReqName", "260528_000000:alice_crab_Higgs4l_newCuts")))
}

/// A task with five pending jobs, of which two ask for more memory than the recorded pool has.
fn waiting_jobs() -> String {
    let job = |(cluster, megabytes)| {
        let ad = Ad::idle(cluster).text("JobBatchName", "waiting").set("RequestMemory", megabytes);
        ad.set("Requirements", "TARGET.Memory >= RequestMemory")
    };
    ad::listing(&Vec::from_iter((901..).zip([1 << 20, 1 << 20, 100, 100, 100]).map(job)))
}

fn bench_with_all_cases() -> Bench {
    let bench = Bench::of_capture(VERSIONS[0]);
    import_as(&bench, "slurm", SLURM_HOLDS);
    import_as(&bench, "many", &many_holds());
    import_as(&bench, "probes", &task_with_probes());
    let exits = (601..).zip([0, 1, 8002, 8021]).map(|(cluster, code)| Ad::completed(cluster, 60, code));
    import_as(&bench, "codes", &history(&Vec::from_iter(exits)));
    let one_job_tasks = Vec::from_iter((1001..1060).map(|cluster| Ad::completed(cluster, 60, 0)));
    import_as(&bench, "tasks", &history(&one_job_tasks));
    let slots = capture(VERSIONS[0], "condor_status.long");
    bench.run(&["import", &bench.write("waiting", waiting_jobs()), &slots, "--origin", "waiting"]);
    for (id, gigabytes_a_minute) in [(7001, 0.1), (7002, 0.0)] {
        let memory = Value::from_iter((0..200).map(|minute| 2.0 + f64::from(minute) * gigabytes_a_minute));
        let more = json!({ "startTime": T + i64::from(id - 7001) * 86_400 });
        bench.import_archived(id, 1, 12_000, json!({ "mem_used": by_node("GB", [memory]) }), more);
    }
    bench
}

/// Checks the pages that need the simulated grid's sites and nodes. Another test has started that gateway.
pub fn check_counts_and_csv_files_of_demo(gateway: &Gateway, truth: &Value) {
    let job = |story: &str| truth["gpuCluster"]["jobs"][story]["id"].to_string().replace('"', "");
    let pages = [
        "/tasks/Higgs4l_newCuts",
        &format!("/jobs/{}", job("unbalanced")),
        &format!("/compare?job={}&job={}", job("throttled"), job("idleSms")),
        "/jobs?view=footprint&site=GPU_Zenith&range=24h",
        "/sites",
        "/sites/T2_Cobalt",
        "/nodes",
        "/nodes?view=status",
        "/usage",
        "/report?site=GPU_Zenith",
    ];
    for script in ["counts.mjs", "csv-files.mjs"] {
        in_browser(script, json!({ "url": gateway.url, "token": gateway.admin_token, "pages": pages, "isLive": true }));
    }
}

#[test]
fn slurm_holds_with_different_reasons_are_different_causes() {
    let bench = Bench::new();
    import_as(&bench, "slurm", SLURM_HOLDS);
    assert_eq!(pick(&bench.json(&["holds"]), "count"), json!([[2], [1], [1]]));
    assert_mentions(&bench.run(&["holds"]), &["by its owner", "by an administrator", "a node could not start it"]);
}

#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn lists_counts_and_csv_files_show_what_was_asked_for() {
    let bench = bench_with_all_cases();
    let gateway = Gateway::start(&bench, &["serve"]);
    let pages = [
        "/tasks?whose=all&origin=probes",
        "/tasks/Higgs4l_newCuts",
        "/tasks/waiting",
        &format!("/tasks/{CRAB_TASK}"),
        "/jobs/19.0",
        "/jobs?origin=local&retries=all",
        "/jobs?origin=waiting&state=pending",
        "/jobs?view=footprint&user=ada",
        "/holds?range=all",
        "/findings?range=all",
        "/sites/T2_XX_Example",
        "/usage?since=1779000000&until=1799000000",
        "/usage?since=1779000000&until=1799000000&origin=waiting&origin=slurm&origin=codes",
        "/users?range=all",
        "/projects?range=all",
    ];
    for script in ["lists.mjs", "counts.mjs", "csv-files.mjs"] {
        in_browser(script, json!({ "url": gateway.url, "token": gateway.admin_token, "pages": pages }));
    }
}
