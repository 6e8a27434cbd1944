//! Slurm's saved output: the recorded cluster, and tables as admins really save them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

pub fn recorded(name: &str) -> String {
    format!("{}/tests/slurm/captures/{name}", repository().display())
}

fn imported(names: &[&str]) -> Bench {
    let (bench, paths) = (Bench::new(), Vec::from_iter(names.iter().map(|name| recorded(name))));
    let output = bench.try_run(&[&["import"], &Vec::from_iter(paths.iter().map(String::as_str))[..]].concat());
    assert!(output.status.success(), "{}", text(&output.stderr));
    bench
}

fn of_table(table: &str) -> Bench {
    let bench = Bench::new();
    bench.import(table);
    bench
}

fn of_submission(all: &Value, id: &Value) -> Value {
    let is_of_id =
        |row: &&Value| row["schedulerId"].as_str().unwrap().split(['_', '+']).next() == Some(&id.to_string());
    all.as_array().unwrap().iter().filter(is_of_id).cloned().collect()
}

/// `exit_137` is what the source makes of that code.
fn assert_agrees_with_truth(bench: &Bench, truth_file: &str, exit_137: i64) {
    let truth: Value = serde_json::from_slice(&std::fs::read(recorded(truth_file)).unwrap()).unwrap();
    let (jobs, attempts) = (bench.json(&["jobs"]), bench.attempts());
    let submissions = truth.as_object().unwrap().values().find_map(Value::as_object).unwrap();
    assert_eq!(submissions.len(), 33);
    for (label, truth) in submissions {
        let (last, all) = (of_submission(&jobs, &truth["job_id"]), of_submission(&attempts, &truth["job_id"]));
        let states = match (label.as_str(), truth["final_outcome"].as_str().unwrap()) {
            ("array-mixed", _) => vec!["succeeded", "failed", "succeeded"],
            ("array-throttled", _) => [vec!["succeeded"; 2], vec!["cancelled"; 8]].concat(),
            ("array-held", _) => vec!["held"; 100],
            ("het", _) => vec!["succeeded"; 2],
            ("held", _) => vec!["held"],
            (_, "CANCELLED") => vec!["cancelled"],
            (_, outcome) if outcome.starts_with("PENDING") => vec!["pending"],
            (_, outcome) if outcome.starts_with("COMPLETED") => vec!["succeeded"],
            _ => vec!["failed"],
        };
        assert_eq!(
            pick(&last, "state user"),
            Value::from_iter(states.iter().map(|state| json!([state, truth["user"]]))),
            "{label}"
        );
        let runs = truth["runs_seen_by_script"].as_array().unwrap();
        let started = all.as_array().unwrap().iter().filter(|row| !row["started"].is_null());
        let hosts = BTreeSet::from_iter(started.clone().map(|row| row["host"].to_string()));
        assert_eq!(started.count(), runs.len() + usize::from(label == "het"), "{label}");
        assert!(runs.iter().all(|run| hosts.contains(&run["nodes"].to_string())), "{label}");
        if states.len() == 1 {
            let code = if label == "exit-137" { json!(exit_137) } else { truth["exit_code"].clone() };
            assert_eq!(pick(&last[0], "exitCode signal"), json!([code, truth["signal"]]), "{label}");
        }
        let name = truth["name"].as_str().unwrap();
        assert!(
            [json!(name), json!(name.replace('"', "`"))].contains(&last[0]["name"]),
            "{label}: {}",
            last[0]["name"]
        );
    }
    assert_eq!(jobs.as_array().unwrap().len(), 144);
}

#[test]
fn the_recorded_cluster_agrees_with_its_truth() {
    let bench = imported(&["final/sacct-ended.txt", "final/sacct-by-id.txt"]);
    assert_agrees_with_truth(&bench, "truth.json", 9);
    let row = |id: &str, keys| pick(&bench.json(&["job", id]), keys);
    assert_eq!(
        row("1005", "cpuSeconds memoryBytes requestedMemoryBytes project"),
        json!([3.04, 160145408.0, 314572800.0, "physics"])
    );
    assert_eq!(row("1029", "gpus cpus partition requestedWallSeconds"), json!([2, 2, "gpu", 1800]));
    assert_eq!(row("1028", "wallSeconds ended"), json!([2, "2026-12-25T05:05:14Z"]));
    assert_eq!(row("1010", "memoryBytes"), json!([null]));
    let blames = ["1001", "1002", "1010", "1009", "1011", "1003", "1032"]
        .map(|id| bench.json(&["why", id])["causes"][0]["blame"].take());
    assert_eq!(json!(blames), json!(["request", "node", "request", "code", "request", "scheduler", "input"]));
    assert_mentions(&bench.run(&["why", "1009"]), &["Step 1 (sh) exited with 7"]);
    assert_mentions(&bench.run(&["why", "1035"]), &["100 jobs", "scontrol release"]);
    assert_eq!(pick(&bench.json(&["holds"]), "count active"), json!([[101, 101]]));
}

#[test]
fn json_and_the_controllers_listings_tell_the_same_story() {
    let listings =
        ["squeue-recommended.txt", "squeue.json.gz", "scontrol-job.txt", "sacct-duplicates.json.gz", "sacct.txt"];
    let names = Vec::from_iter(["final", "busy"].iter().flat_map(|when| listings.map(|name| format!("{when}/{name}"))));
    let everything = imported(&Vec::from_iter(names.iter().map(String::as_str).chain(["final/sacct-ended.txt"])));
    assert_agrees_with_truth(&everything, "truth.json", 137);
    assert_eq!(
        pick(&everything.json(&["job", "1012"])["allocation"], "hosts cpus"),
        json!([["n01", 3], ["n02", 2], ["n03", 1]])
    );
    assert_eq!(everything.json(&["job", "1029"])["allocation"][0]["gpus"], json!([0, 1]));

    let keys = "schedulerId retry state user signal cpus gpus wallSeconds host started submitted memoryBytes";
    let [as_json, as_text] =
        ["final/sacct-duplicates.json.gz", "final/sacct-recommended.txt"].map(|name| imported(&[name]));
    assert_eq!(pick(&as_json.attempts(), keys), pick(&as_text.attempts(), keys));
    // This release's JSON says that every job exited with 0.
    assert_eq!(pick(&as_json.json(&["job", "1006"]), "state exitCode"), json!(["failed", null]));
    let keys = "schedulerId state user cpus gpus started";
    let [as_json, as_text, shown] = ["busy/squeue.json.gz", "busy/squeue-recommended.txt", "busy/scontrol-job.txt"]
        .map(|name| pick(&imported(&[name]).json(&["jobs", "--state", "running,pending,held"]), keys));
    assert_eq!(as_json, shown);
    assert_eq!(pick(&as_text, "0 1 2 3 5"), pick(&shown, "0 1 2 3 5"));
}

#[test]
fn the_newer_releases_recordings_agree_with_their_truth() {
    let listings = [
        "squeue-recommended.txt",
        "squeue.json.gz",
        "scontrol-job.txt",
        "sacct-duplicates.json.gz",
        "sacct-recommended.txt",
    ];
    for release in ["24.11", "26.05"] {
        let file = |name: &str| format!("../releases/{release}/{name}");
        let names = Vec::from_iter(
            ["final", "busy"].iter().flat_map(|when| listings.map(|name| file(&format!("{when}/{name}")))),
        );
        let ended = file("final/sacct-ended.txt");
        let everything = imported(&Vec::from_iter(names.iter().chain([&ended]).map(String::as_str)));
        assert_agrees_with_truth(&everything, &file("truth.json"), 137);
        assert!(!everything.run(&["why", "1011"]).contains("that succeeded took"), "its step was killed");

        let keys = "schedulerId retry state user signal cpus gpus wallSeconds host started submitted memoryBytes";
        let [as_json, as_text] =
            ["final/sacct-duplicates.json.gz", "final/sacct-recommended.txt"].map(|name| imported(&[&file(name)]));
        assert_eq!(pick(&as_json.attempts(), keys), pick(&as_text.attempts(), keys), "{release}");
        assert_eq!(
            pick(&as_json.json(&["job", "1006"]), "state exitCode qos billing"),
            json!(["failed", 3, "normal", 1])
        );
    }
}

#[test]
fn a_running_jobs_expected_end_gives_no_wall_time() {
    let job = imported(&["busy/squeue.json.gz"]).json(&["job", "1029"]);
    assert_eq!(job["state"], "running");
    assert_ne!(job["wallSeconds"], job["requestedWallSeconds"]);
}

#[test]
fn only_the_first_component_of_a_heterogeneous_job_has_output_files() {
    let listing = std::fs::read_to_string(recorded("../releases/26.05/final/scontrol-job.txt")).unwrap();
    let bench = of_table(&listing.replace("StdOut=/dev/null", "StdOut=/out"));
    let logs = ["1013+0", "1013+1"].map(|id| pick(&bench.json(&["job", id])["logs"], "location"));
    assert_eq!(logs, [json!([["/out"]]), json!([])]);
}

#[test]
fn lines_of_a_submit_line_are_no_keys() {
    let listing = std::fs::read_to_string(recorded("../releases/26.05/final/scontrol-job.txt")).unwrap();
    let bench = of_table(&listing.replace("\n   WorkDir=", "\nWorkDir=/scratch/x\n\nJobId=77\n   WorkDir="));
    assert_eq!(pick(&bench.json(&["job", "1021"]), "state workingFolder"), json!(["succeeded", null]));
}

#[test]
fn a_newer_releases_words_are_known() {
    let requeued = json!({
        "job_id": 77, "user": "ada", "cluster": "c", "nodes": "n1", "state": { "current": ["PENDING", "REQUEUED"] },
        "time": { "submission": 1_780_000_000, "start": 1_780_000_010, "end": 1_780_000_070, "elapsed": 60 },
    });
    let bench = of_table(&json!({ "jobs": [requeued] }).to_string());
    assert_eq!(pick(&bench.attempts()[0], "state wallSeconds"), json!(["evicted", 60]));
    let bench = of_table(
        "JobId=5 JobName=fit SLUID=s8FJKHD2X1RB00 UserId=ada(5) GroupId=g(5) JobState=EXPEDITING SubmitTime=1780000000\n",
    );
    assert_eq!(pick(&bench.attempts(), "state name"), json!([["pending", "fit"]]));
}

#[test]
fn ids_that_wrap_are_nine_jobs() {
    let bench = imported(&["id-wrap/sacct.txt", "id-wrap/sacct-duplicates.txt"]);
    assert_eq!(pick(&bench.attempts(), "retry"), json!(vec![[0]; 9]));
    assert_eq!(bench.json(&["jobs", "--user", "hpcben"]).as_array().unwrap().len(), 4);
}

const HEADER: &str = "JobID|User|State|ExitCode|Submit|Start|ElapsedRaw|AllocCPUS|TotalCPU\n";

#[test]
fn f1_a_requeue_is_a_further_attempt_in_any_order() {
    let rows = [
        "700|ada|REQUEUED|0:0|2026-06-01T09:00:00|2026-06-01T09:00:30|600|4|10:00\n",
        "700|ada|COMPLETED|0:0|2026-06-01T09:11:00|2026-06-01T09:12:00|900|4|30:00\n",
    ];
    for order in [[0, 1], [1, 0]] {
        let bench = Bench::new();
        order.iter().for_each(|which| bench.import(&format!("{HEADER}{}", rows[*which])));
        assert_eq!(
            pick(&bench.attempts(), "retry state wallSeconds last"),
            json!([[0, "evicted", 600, false], [1, "succeeded", 900, true]])
        );
        assert_eq!(bench.json(&["usage"])[0]["coreSeconds"], 6000.0);
    }
}

#[test]
fn f2_a_recycled_id_is_another_job() {
    for second in ["ada", "ben"] {
        let bench = of_table(&format!(
            "{HEADER}42|ada|COMPLETED|0:0|2025-03-01T09:00:00|2025-03-01T09:00:00|5|1|\n42|{second}|RUNNING|0:0|2026-06-01T09:00:00|2026-06-01T09:00:00|5|1|\n"
        ));
        let jobs = bench.json(&["jobs", "--sort", "submitted"]);
        assert_eq!(pick(&jobs, "retry state"), json!([[0, "succeeded"], [0, "running"]]));
        assert_ne!(jobs[0]["taskId"], jobs[1]["taskId"]);
    }
}

#[test]
fn f10_a_job_cancelled_with_no_cpus_has_no_efficiency() {
    let bench = of_table(&format!(
        "{HEADER}5|ada|CANCELLED by 1004|0:0|2026-06-01T09:00:00|2026-06-01T09:05:00|0|0|00:00:00\n"
    ));
    assert_eq!(
        pick(&bench.attempts(), "state started cpuEfficiency wallSeconds"),
        json!([["cancelled", null, null, null]])
    );
}

#[test]
fn f16_f17_a_name_may_hold_a_separator_or_a_new_line() {
    let rows = "JobID~State~WorkDir~JobName~\n1~COMPLETED~/a|b~fit|plot~\n2~COMPLETED~/w~a\n999~\n3~FAILED~\n4~COMPLETED~/w~plain~\n";
    let bench = Bench::new();
    let output = bench.try_run(&["import", &bench.write("saved", rows.replace('~', "\x1f"))]);
    assert_eq!(output.status.code(), Some(3));
    assert_mentions(&text(&output.stderr), &["saved:5: the row ends after", "skipped 1"]);
    assert_eq!(
        pick(&bench.attempts(), "schedulerId name"),
        json!([["2", "a\n999"], ["1", "fit|plot"], ["4", "plain"]])
    );

    // With pipes, `a|b|c` as a comment and as a name can be divided in several ways.
    let piped = imported(&["final/sacct-duplicates.txt"]);
    let names = ["1016", "1019", "1021"].map(|id| pick(&piped.json(&["job", id]), "name state"));
    assert_eq!(
        json!(names),
        json!([[null, "succeeded"], ["line one\nline two", "succeeded"], ["x JobState=FAILED y", "succeeded"]])
    );
}

#[test]
fn f18_a_time_without_a_zone_takes_the_one_given_or_else_a_warning() {
    let bench = Bench::new();
    let file =
        bench.write("saved", "JobID|State|Start|End|NCPUS\n1|COMPLETED|2026-10-25T01:30:00|2026-10-25T03:30:00|1\n");
    assert!(!text(&bench.try_run(&["import", &file, "--tz", "Europe/Berlin"]).stderr).contains("warning"));
    assert_eq!(
        pick(&bench.attempts(), "started wallSeconds submitted"),
        json!([["2026-10-24T23:30:00Z", 10_800, null]])
    );
    assert_mentions(
        &text(&Bench::new().try_run(&["import", &file]).stderr),
        &["warning: times without a zone", "--tz"],
    );
}

#[test]
fn f19_gpus_come_from_the_allocation() {
    let bench = of_table(
        "JOBID|STATE|NODES|TRES_PER_NODE|TRES_ALLOC|TIME\n1|RUNNING|2|N/A|cpu=8,node=2,gres/gpu=4,gres/gpu:h100=4|1:00\n",
    );
    assert_eq!(pick(&bench.attempts(), "gpus cpus nodes"), json!([[4, 8, 2]]));
}

#[test]
fn any_separator_order_and_dressing_reads_alike() {
    let rows = [
        ["State", "JobName", "JobID", "AllocTRES", "Start", "Elapsed", "NodeList", "User", "ExitCode", "MaxRSS"],
        [
            "FAILED",
            "fit, v2",
            "7_1",
            "cpu=8,mem=4G,node=2",
            "2026-06-01T09:00:00",
            "1-00:00:10",
            "n[1,3]",
            "ada",
            "2:0",
            "",
        ],
        ["FAILED", "batch", "7_1.batch", "cpu=4", "2026-06-01T09:00:00", "1-00:00:10", "n1", "", "2:0", "1.5G"],
    ];
    let joined = |separator: &str, end: &str| rows.map(|row| row.join(separator) + end).concat();
    let widths = [10, 10, 12, 20, 19, 10, 15, 9, 8, 10];
    let padded = |row: [String; 10]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:>width$} ")).collect::<String>() + "\n"
    };
    let [head, job, step] = rows.map(|row| padded(row.map(String::from)));
    let tables = [
        joined("|", "|\n"),
        joined(",", "\n"),
        joined("\t", "\r\n"),
        joined("^|^", "\n"),
        joined(" | ", "\n"),
        format!("\u{feff}Jobs of June\n$ sacct -P -o State,JobID\n\n{}", joined(";", "\n")),
        rows.map(|row| format!("\"{}\"\n", row.join("\",\""))).concat(),
        [rows[0], rows[2], rows[1]].map(|row| row.join("|") + "\n").concat(),
        joined("|", "\n").repeat(2),
        format!("{head}{}{job}{step}", padded(widths.map(|width| "-".repeat(width)))),
    ];
    for table in tables {
        let found =
            pick(&of_table(&table).attempts(), "schedulerId name state exitCode cpus wallSeconds host memoryBytes");
        assert_eq!(found, json!([["7_1", "fit, v2", "failed", 2, 8, 86_410, "n[1,3]", 1610612736.0]]), "{table}");
    }
}

#[test]
fn the_default_table_gives_what_it_has_and_invents_no_dates() {
    let bench = Bench::new();
    let table = "\
JobID           JobName  Partition    Account  AllocCPUS      State ExitCode 
------------ ---------- ---------- ---------- ---------- ---------- -------- 
1010                oom        cpu        bio          1 OUT_OF_ME+    0:125 
1010.batch        batch                   bio          1 OUT_OF_ME+    0:125 
1036_2       array-thr+        cpu    physics          4 CANCELLED+      0:0 
1036_2.exte+     extern               physics          4  COMPLETED      0:0 
1035_[0-297+ array-held        cpu    physics          1    PENDING      0:0 
";
    let output = bench.try_run(&["import", &bench.write("saved", table)]);
    assert_mentions(&text(&output.stderr), &["saved:7: the id \"1035_[0-297+\" is cut short"]);
    let found = pick(&bench.attempts(), "schedulerId state signal cpus submitted wallSeconds implausible");
    assert_eq!(
        found,
        json!([["1036_2", "cancelled", null, 4, null, null, false], ["1010", "failed", null, 1, null, null, false]])
    );
    assert_mentions(&bench.run(&["why", "1010"]), &["memory"]);
    assert!(!bench.run(&["status", "1010"]).contains("1970"));

    // Fuller output of the same jobs adds to them, and doubles none.
    bench.run(&["import", &recorded("final/sacct-ended.txt")]);
    assert_eq!(bench.attempts(), imported(&["final/sacct-ended.txt"]).attempts());
}

#[test]
fn a_fixed_table_keeps_its_longest_jobs_and_the_steps_of_long_ids() {
    let table = "\
JobID           JobName    Elapsed    CPUTime      State     MaxRSS 
------------ ---------- ---------- ---------- ---------- ---------- 
16325776_10         fit   08:00:00 10-16:00:00  COMPLETED            
16325776_10+      batch   08:00:00 10-16:00:00  COMPLETED         2G 
";
    assert_eq!(
        pick(&of_table(table).attempts(), "job state cpus memoryBytes"),
        json!([["16325776_10", "succeeded", 32, 2147483648.0]])
    );
}

#[test]
fn one_tasks_memory_does_not_pass_for_the_jobs() {
    let rows = "JobID|State|NTasks|MaxRSS|AveRSS\n1|COMPLETED|||\n1.batch|COMPLETED|1|5K|5K\n1.0|COMPLETED|128|4K|3K\n\
        2|COMPLETED|||\n2.batch|COMPLETED|1|5K|\n2.0|COMPLETED|128|4K|\n";
    assert_eq!(pick(&of_table(rows).attempts(), "memoryBytes"), json!([[393216.0], [null]]));
}

#[test]
fn files_with_other_columns_of_one_job_neither_double_nor_requeue_it() {
    let tables = [
        "JobID|State|NCPUS\n1|PENDING|2\n".repeat(2),
        "JobID|State|Start|End\n1|COMPLETED|1780000100|1780000700\n".into(),
        "JobID|State|Submit|Elapsed\n1|COMPLETED|1780000000|10:00\n".into(),
    ];
    let bench = Bench::new();
    for table in tables {
        bench.import(&table);
        assert_eq!(pick(&bench.attempts(), "job retry"), json!([["1", 0]]));
    }
    let requeued =
        of_table("JobID|State|Start|End\n1|NODE_FAIL|1780000000|1780000100\n1|COMPLETED|1780090000|1780090100\n");
    assert_eq!(pick(&requeued.attempts(), "retry state"), json!([[0, "failed"], [1, "succeeded"]]));
    let output = bench.try_run(&["import", &bench.write("saved", "User|State|Elapsed\nada|FAILED|10:00\n")]);
    assert_mentions(&text(&output.stderr), &["no column JobID"]);
}

#[test]
fn a_bad_row_is_named_and_loses_no_other() {
    let good = |id| format!("{id}|ada|COMPLETED|0:0|1780000000|1780000000|5|1|\n");
    for (bad, words) in [
        ("2|ada|COMPLETED|0:0|yesterday|1780000000|5|1|\n", "Submit: \"yesterday\" is not"),
        ("2|ada|COMPLETED|0:0|1780000000|1780000000|-5|1|\n", "is not a number"),
        ("2|ada||0:0|1780000000|1780000000|5|1|\n", "has no State"),
        ("2_[0-4000000000]|ada|PENDING|0:0|1780000000|Unknown|0|1|\n", "more than 100000"),
        ("sacct: error: slurmdbd is away\n", "no separator"),
        ("2|ada|COMP\n", "ends after 3 of 9"),
        (&format!("2|ada|COMPLETED|0:0|1780000000|1780000000|5|1|{}\n", "a|".repeat(101)), "100 separators"),
        (&format!("2|{}\n", "a".repeat(2 << 20)), "longer than 1 MiB"),
    ] {
        let bench = Bench::new();
        let output = bench.try_run(&["import", &bench.write("saved", format!("{HEADER}{}{bad}{}", good(1), good(3)))]);
        assert_mentions(&text(&output.stderr), &["saved:3: ", words]);
        assert_eq!((output.status.code(), pick(&bench.attempts(), "job")), (Some(3), json!([["1"], ["3"]])));
    }
}

#[test]
fn a_job_with_too_long_a_host_list_is_kept_without_it_and_named() {
    let (bench, hosts) = (Bench::new(), Vec::from_iter((0..2000).map(|n| format!("n{}", 2 * n))).join(","));
    let table = format!("JobID|User|State|Submit|NodeList\n1|ada|COMPLETED|1780000000|{hosts}\n");
    let output = bench.try_run(&["import", &bench.write("saved", table)]);
    assert_mentions(&text(&output.stderr), &["the hosts of job 1 are not kept", "8000 bytes"]);
    assert_eq!((output.status.code(), pick(&bench.attempts(), "job host")), (Some(0), json!([["1", null]])));
}

#[test]
fn a_table_that_stops_within_a_value_is_read_with_a_warning() {
    let (bench, table) = (Bench::new(), "JobID|User|State|Start|NCPUS|ElapsedRaw\n7|ada|COMPLETED|1780000000|8|864");
    let warnings = |table: &str| text(&bench.try_run(&["import", &bench.write("saved", table)]).stderr);
    assert_mentions(&warnings(table), &["saved:2: ", "may be cut off"]);
    assert!(!warnings(&format!("{table}\n")).contains("cut off"));
    assert_eq!(pick(&bench.attempts(), "job"), json!([["7"]]));
}

#[test]
fn a_compute_elements_three_jobs_are_one_pilot_under_its_vo() {
    let (bench, arrived) = (Bench::new(), Ad::completed(1, 3600, 0));
    let unrun = |ad: Ad| ad.set("NumShadowStarts", 0).text("x509UserProxyVOName", "cms");
    let routed = |cluster, id: &str| {
        let ad = unrun(Ad::completed(cluster, 3600, 0)).text("RoutedBy", "htcondor-ce").text("RoutedFromJobId", "1.0");
        ad.text("GridJobId", &format!("batch slurm ce_9619_ce#{cluster}.0#1 slurm/20260528/{id}"))
    };
    bench.import(&ad::history(&[unrun(arrived).text("RoutedToJobId", "2.0"), routed(2, "4711")]));
    assert_eq!(pick(&bench.attempts(), "job pilot vo"), json!([["4711", true, "cms"]]));
    let [user, at] = ["user", "submitted"].map(|key| bench.attempts()[0][key].as_str().unwrap().to_owned());
    let row = |id, user: &str| format!("{id}|{user}|COMPLETED|0:0|{at}|{at}|3600|8|\n");
    bench.import(&format!("{HEADER}{}", row(4711, &user)));
    assert_eq!(pick(&bench.attempts(), "schedulerId pilot vo cpus"), json!([["4711", true, "cms", 8]]));

    // The jobs inside it, as their own schedd reports them.
    let payload =
        Ad::completed(9, 3600, 0).text("MATCH_EXP_JOB_GLIDEIN_Site", "local").text("x509UserProxyVOName", "cms");
    let inside = bench.write("inside", ad::history(&[payload]));
    bench.run(&["import", &inside, "--origin", "submit"]);
    let gateway = gateway::Gateway::start(&bench, &["serve"]);
    let seconds = |filter| {
        gateway.ask(&format!("{{ usage(filter: {{{filter}}}) {{ total {{ coreSeconds }} }} }}"))["usage"]["total"]["coreSeconds"].take()
    };
    assert_eq!(["", "pilot: false", "pilot: true"].map(seconds), [3600.0, 3600.0, 8.0 * 3600.0]);

    // A local job beside the pilots is no payload, whatever the site is named.
    let named = Bench::new();
    named.write("data/gridscope.toml", "[htcondor]\nsite = 'T2'");
    let pilot = Ad::completed(1, 3600, 0).text("RoutedBy", "htcondor-ce").text("RoutedFromJobId", "1.0");
    named.import(&ad::history(&[pilot, Ad::completed(2, 3600, 0)].map(|ad| ad.text("x509UserProxyVOName", "cms"))));
    assert_eq!(pick(&named.json(&["usage", "--by", "site"]), "site coreSeconds"), json!([["T2", 7200.0]]));

    // An ad cannot claim another account's job.
    bench.import(&format!("{HEADER}{}", row(4712, "ben")));
    bench.import(&ad::history(&[routed(3, "4712")]));
    assert_eq!(pick(&bench.json(&["jobs", "--user", "ben"]), "pilot vo"), json!([[false, null]]));
}
