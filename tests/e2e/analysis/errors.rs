//! `why` and `logs` with the jobs' error files.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::ad::{T, history};
use crate::support::*;

const MOUNT_FAILURE: &str = "FATAL:   container creation failed: mount /cvmfs->/cvmfs error: while mounting /cvmfs: \
                             transport endpoint is not connected\n";

fn julia_error(length: u32) -> String {
    format!(
        "WARNING: error bars are approximate\nERROR: LoadError: DimensionMismatch: lengths {length} and 41 differ\n\
         Stacktrace:\n [1] residuals(y::Vector{{Float64}})\n   @ Main /srv/fit.jl:88\nwrapper: done, 0 upload errors\n"
    )
}

fn own_account() -> String {
    stdout(command("id").arg("-un").output().unwrap()).trim().into()
}

/// Returns a job of the cluster 7 that ran for a minute.
fn job(process: u32, exit_code: i64, host: &str) -> Ad {
    let ad = Ad::completed(7, 60, exit_code).set("ProcId", process).submitted(T);
    ad.text("LastRemoteHost", &format!("slot1@{host}")).text("MachineAttrGLIDEIN_Site0", "north")
}

fn write_at(bench: &Bench, name: &str, content: impl AsRef<[u8]>, modified: i64) -> String {
    let path = bench.write(name, content);
    File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(modified as u64)).unwrap();
    path
}

#[test]
fn failures_with_one_exit_code_are_grouped_by_their_errors() {
    let bench = Bench::new();
    let mut ads = Vec::new();
    for process in 0..60 {
        let (exit_code, host, text) = match process {
            0..20 => (1, format!("wn{}", process % 5), julia_error(process)),
            20..23 => (1, "wn12".into(), MOUNT_FAILURE.into()),
            _ => (0, format!("wn{}", process % 5), String::new()),
        };
        bench.write(&format!("results/fit.7.{process}.err"), text);
        ads.push(job(process, exit_code, &host));
    }
    bench.import(&history(&ads));
    let without_files = faults(&bench.json(&["why", "7"]));
    assert!(without_files.as_array().unwrap().iter().all(|cause| cause["error"].is_null()));

    let arguments = ["why", "7", "--logs", &bench.path("results")];
    let causes = faults(&bench.json(&arguments));
    assert_eq!(pick(&causes, "jobs blame errorLocation"), json!([[20, "code", "fit.jl:88"], [3, "node", null]]));
    assert_eq!(causes[1]["host"], "wn12");
    assert_mentions(
        &bench.run(&arguments),
        &["20 jobs: ERROR: LoadError: DimensionMismatch", "(in fit.jl:88)", "3 jobs: FATAL:", "all on wn12"],
    );
    assert!(!bench.stores("DimensionMismatch"));

    // Running the same code again cannot help.
    let script = bench.run(&[&arguments[..], &["--script"]].concat());
    let commands = Vec::from_iter(script.lines().filter(|line| line.ends_with("|| failed=1")));
    assert_eq!(commands.len(), 1, "{script}");
    assert_mentions(commands[0], &["condor_resubmit", "wn12", "7.20 7.21 7.22"]);
    assert!(!commands[0].contains("7.19"));
}

#[test]
fn the_callers_own_files_are_read_with_no_option_and_only_for_the_run_that_wrote_them() {
    let bench = Bench::new();
    let own = |ad: Ad, file: &str| ad.text("Owner", &own_account()).text("Err", file);
    let later = |ad: Ad| {
        let ad = ad.submitted(T + 1000).set("JobCurrentStartDate", T + 1010);
        ad.set("CompletionDate", T + 1070).set("EnteredCurrentStatus", T + 1070)
    };
    let kept = write_at(&bench, "kept.err", "ValueError: kept\n", T + 70);
    let overwritten = write_at(&bench, "overwritten.err", "ValueError: of the later job\n", T + 1070);
    let left_over = write_at(&bench, "left-over.err", "ValueError: of last week\n", T - 600_000);
    bench.import(&history(&[
        own(Ad::completed(1, 60, 1), &kept),
        own(Ad::completed(2, 60, 1), &overwritten),
        own(later(Ad::completed(3, 60, 1)), &overwritten),
        own(Ad::completed(4, 60, 1), &left_over),
        Ad::completed(5, 60, 1).text("Owner", "somebody-else").text("Err", &kept),
    ]));
    let errors = ["1", "2", "3", "4", "5"].map(|task| bench.json(&["why", task])["causes"][0]["error"].take());
    assert_eq!(json!(errors), json!(["ValueError: kept", null, "ValueError: of the later job", null, null]));
    assert_mentions(&bench.run(&["status", "1"]), &["1 job: ValueError: kept"]);
    assert_mentions(&bench.run(&["job", "1.0"]), &["Error: ValueError: kept", &kept]);
}

#[test]
fn strange_files_cost_little_and_their_text_stays_text() {
    let bench = Bench::new();
    let names = ["missing", "empty", "binary", "huge", "endless", "escapes", "pipe"];
    let path = |name: &str| bench.path(&format!("{name}.err"));
    write_at(&bench, "empty.err", "", T + 70);
    write_at(&bench, "binary.err", Vec::from_iter((0..=255u8).cycle().take(1 << 20)), T + 70);
    write_at(&bench, "endless.err", "x".repeat(20 << 20), T + 70);
    write_at(&bench, "escapes.err", "\x1b]0;title\x07\x1b[31mValueError: \x1b[2Jred\x1b[0m\n", T + 70);
    let mut huge = File::options().create(true).append(true).open(path("huge")).unwrap();
    huge.set_len(10 << 30).unwrap();
    std::io::Write::write_all(&mut huge, b"\nKeyError: 'last'\n").unwrap();
    huge.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(T as u64 + 70)).unwrap();
    stdout(command("mkfifo").arg(path("pipe")).output().unwrap());
    let ads = names
        .iter()
        .zip(0..)
        .map(|(name, process)| job(process, 1, "wn1").text("Owner", &own_account()).text("Err", &path(name)));
    bench.import(&history(&Vec::from_iter(ads)));

    let mut causes = pick(&faults(&bench.json(&["why", "7"])), "error jobs");
    causes.as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(causes, json!([["KeyError: 'last'", 1], ["ValueError: red", 1], [null, 5]]));
    for (name, process) in names.iter().zip(0..) {
        let output = bench.try_run(&["logs", &format!("7.{process}")]);
        assert_eq!(output.status.success(), !["missing", "pipe"].contains(name), "{name}");
        assert!(output.stdout.len() < 200_000 && !output.stdout.contains(&0x1b), "{name}");
    }
    assert_mentions(&bench.run(&["logs", "7.3"]), &["huge.err (stderr)", "KeyError: 'last'"]);
}

#[test]
fn a_script_quotes_paths_and_runs_nothing_that_a_name_holds() {
    let bench = Bench::new();
    let folder = bench.path("it's $(touch hacked) `touch hacked`");
    let reason = format!(
        "Transfer output files failure at access point ap while receiving files from execution point slot1@wn1. \
         Details: writing to file {folder}/result: (errno 2) No such file or directory"
    );
    let held = Ad::running(7).set("JobStatus", 5).set("HoldReasonCode", 12).set("HoldReasonSubCode", 2);
    bench.import(&history(&[held.text("HoldReason", &reason).text("JobBatchName", "x; touch hacked")]));
    let script = bench.write("fix.sh", bench.run(&["why", "7", "--script"]));
    let line = format!("condor_release() {{ echo \"released $*\"; }}; . '{script}'");
    let printed = stdout(command("sh").args(["-c", &line]).current_dir(bench.path("")).output().unwrap());
    assert_eq!(printed, "released 7.0\n");
    assert!(!std::fs::exists(bench.path("hacked")).unwrap());
}

#[test]
fn an_event_log_is_explained_with_no_scheduler_and_nothing_stored() {
    let folder = Bench::embedded();
    let logs = repository().join("tests/htcondor/event-logs");
    let run = |arguments: &[&str]| -> Value {
        let mut command = command(binary("gridscope"));
        command.env("HOME", folder.path("")).env("XDG_STATE_HOME", folder.path("state")).current_dir(&logs);
        serde_json::from_str(&stdout(command.args(arguments).args(["--format", "json"]).output().unwrap())).unwrap()
    };
    assert_eq!(run(&["status", "jobs/fails.log"])["state"], "failed");
    assert_eq!(pick(&run(&["why", "jobs/no-input.log"])["causes"][0], "kind blame code"), json!(["hold", "input", 13]));
    let causes = faults(&run(&["why", "dag-before-rescue/fit.dag.dagman.out"])).to_string();
    assert_mentions(&causes, &["POST script", "post-fails", "PRE script"]);
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 0);
}

#[test]
fn a_resubmission_that_fails_in_the_same_way_is_one_cause_with_its_first_try() {
    let bench = Bench::new();
    let file = write_at(&bench, "fit.err", "ValueError: again\n", T + 1070);
    let own = |ad: Ad| ad.text("Owner", &own_account()).text("Err", &file);
    let retry = Ad::completed(2, 60, 1).submitted(T + 1000).set("JobCurrentStartDate", T + 1010);
    let retry = retry.set("CompletionDate", T + 1070).set("EnteredCurrentStatus", T + 1070);
    bench.import(&history(&[own(Ad::completed(1, 60, 1)), own(retry.text("GridscopeRetryOf", "1.0"))]));
    let causes = faults(&bench.json(&["why", "1"]));
    assert_eq!(
        pick(&causes, "error attempts jobs currentJobs examples/0/schedulerId"),
        json!([["ValueError: again", 2, 1, 1, "2.0"]])
    );
}

#[test]
fn a_failed_step_of_a_job_that_succeeded_shows_its_error() {
    let bench = Bench::new();
    write_at(&bench, "slurm-4.out", "ZeroDivisionError: division by zero\n", T + 60);
    bench.import(&format!(
        "JobID|User|State|ExitCode|Start|ElapsedRaw|NCPUS|WorkDir\n4|{}|COMPLETED|0:0|{T}|60|1|{}\n\
         4.batch||COMPLETED|0:0|{T}|60|1|\n4.0||FAILED|1:0|{T}|50|1|\n",
        own_account(),
        bench.path("")
    ));
    for id in ["4", "4.0", "4.batch"] {
        assert_eq!(pick(&faults(&bench.json(&["why", id])), "error"), json!([["ZeroDivisionError: division by zero"]]));
    }
}

#[test]
fn a_results_folder_gives_the_crash_behind_a_hold_and_no_false_memory_limit_and_names_its_damage() {
    let log = "000 (007.000.000) 2026-03-02 09:00:00 Job submitted from host: <10.0.0.1:9618?alias=ap.example.org>\n...\n\
        001 (007.000.000) 2026-03-02 09:00:10 Job executing on host: <10.0.0.2:9618>\n\tSlotName: slot1_1@wn1.example.org\n...\n\
        004 (007.000.000) 2026-03-02 09:00:20 Job was evicted.\n\t(0) CPU times\n\
        \tPartitionable Resources :    Usage  Request Allocated \n\
        \t   Cpus                 :                 1         1 \n\
        \t   Memory (MB)          :        3        1       256 \n...\n\
        012 (007.000.000) 2026-03-02 09:00:20 Job was held.\n\tTransfer output files failure at execution point \
        slot1_1@wn1.example.org while sending files to access point ap. Details: reading from file /scratch/fit.root: \
        (errno 2) No such file or directory\n\tCode 12 Subcode 2\n...\n";
    let folder = Bench::embedded();
    folder.write(
        "results/fit.7.0.err",
        "Traceback (most recent call last):\n  File \"fit.py\", line 3, in <module>\nKeyError: 'mass'\n",
    );
    let why = |log: &str| {
        folder.write("results/fit.log", log);
        command(binary("gridscope")).args(["why", &folder.path("results"), "--format", "json"]).output().unwrap()
    };
    let answer: Value = serde_json::from_str(&stdout(why(log))).unwrap();
    assert_eq!(pick(&answer["causes"], "kind error"), json!([["hold", "KeyError: 'mass'"]]));
    let zeroed = format!("{}{}{}", &log[..180], "\0".repeat(200), &log[380..]);
    assert_mentions(&text(&why(&zeroed).stderr), &["fit.log:3"]);
}

#[test]
fn a_removal_by_the_jobs_own_memory_rule_is_the_requests_fault_also_in_the_tasks_report() {
    let reason =
        "The job attribute PeriodicRemove expression 'ResidentSetSize > RequestMemory * 1024' evaluated to TRUE";
    let bench = Bench::with(&[Ad::removed(1, 60).text("RemoveReason", reason)]);
    assert_mentions(&bench.run(&["why", "1"]), &["Blame the request", "request_memory = 2048 MB"]);
    let query = "{ periodReport(filter: {task: [\"1\"]}) { sections { title observations { text } } } }";
    let report = gateway::Gateway::start(&bench, &["serve"]).ask(query).to_string();
    assert_mentions(&report, &["At a glance", "more memory than it requested"]);
}
