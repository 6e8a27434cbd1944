//! Advice that is safe to follow, and causes that are the real ones.

use serde_json::{Value, json};

use crate::support::ad::{T, listing};
use crate::support::*;

const SACCT_HEADER: &str = "JobID|User|State|ExitCode|Submit|Start|End|NodeList|NNodes|NCPUS|NTasks|ReqMem|TotalCPU|MaxRSS|TimelimitRaw|JobName\n";

/// A job of two hours on four cores, with its batch script and one more step. Each end is `STATE|EXIT_CODE`.
fn slurm_job(id: &str, job_end: &str, step_end: &str, step_memory: &str) -> String {
    let times = format!("{T}|{T}|{}", T + 7200);
    format!(
        "{id}|ann|{job_end}|{times}|n1|1|4||32Gn|07:50:00||180|work\n\
         {id}.batch||{job_end}|{times}|n1|1|4|1||00:00:01|10M||batch\n\
         {id}.0||{step_end}|{times}|n1|1|4|1||07:49:59|{step_memory}||solve\n"
    )
}

fn of_sacct(rows: &str) -> Bench {
    let bench = Bench::new();
    bench.import(&format!("{SACCT_HEADER}{rows}"));
    bench
}

/// All that the commands advise for the bench's only task.
fn all_advice(bench: &Bench, task: &str) -> String {
    [bench.run(&["why", task]), bench.run(&["status", task]), bench.json(&["findings"])["tasks"].to_string()].concat()
}

#[track_caller]
fn assert_lacks(text: &str, parts: &[&str]) {
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(!flat.contains(part), "{part:?} is in:\n{text}");
    }
}

fn remedy_lines(cause: &Value) -> Value {
    let remedies = cause["remedies"].as_array().unwrap();
    remedies.iter().flat_map(|remedy| remedy["lines"].as_array().unwrap().clone()).collect()
}

/// What a rule says of the bench's attempts: flagged, passed and not judged.
fn tally(bench: &Bench, rule: &str) -> Value {
    pick(&bench.json(&["findings", "--rule", rule])["rules"][0], "flagged passed notJudged")
}

#[test]
fn a_job_that_was_not_measured_whole_is_not_told_to_shrink() {
    for (file, task) in [("slurm/batch-only-multinode.sacct", "103"), ("slurm/concurrent-steps.sacct", "101")] {
        let bench = Bench::of_cases(&[file]);
        assert_lacks(&all_advice(&bench, task), &["--mem", "Ask for", "ask for"]);
        assert_eq!(bench.json(&["findings"])["wastedCoreHours"], 0.0, "{file}");
    }
    assert_mentions(&all_advice(&Bench::of_cases(&["slurm/serial-steps.sacct"]), "101"), &["#SBATCH --mem=17280M"]);
}

#[test]
fn a_thread_that_the_job_did_not_ask_for_is_neither_waste_nor_a_reason_for_advice() {
    let bench = Bench::of_cases(&["slurm/smt-one-core.sacct"]);
    assert_eq!(bench.json(&["why", "147"])["advice"], json!([]));
    assert_eq!(pick(&bench.json(&["findings"]), "wastedCoreHours tasks"), json!([0.0, []]));
    assert_eq!(tally(&bench, "low-cpu-load"), json!([0, 8, 0]));
}

#[test]
fn memory_that_may_be_page_cache_is_not_judged_to_be_at_its_limit() {
    let bench = Bench::of_cases(&["slurm/page-cache.sacct"]);
    assert_eq!(tally(&bench, "memory-at-limit"), json!([0, 0, 1]));
    assert_lacks(&all_advice(&bench, "11"), &["more memory", "--mem"]);
}

#[test]
fn memory_is_asked_for_with_the_option_that_the_job_used() {
    let bench = Bench::of_cases(&["slurm/mem-per-cpu.sacct"]);
    assert_eq!(remedy_lines(&bench.json(&["why", "9"])["causes"][0])[0], "#SBATCH --mem-per-cpu=2016M");
    assert_mentions(&bench.run(&["why", "9", "--script"]), &["slurm_resubmit --mem-per-cpu=2016M --"]);
    assert_lacks(&all_advice(&bench, "9"), &["--mem="]);
}

#[test]
fn a_step_that_ran_out_of_memory_is_the_cause_however_its_job_ended() {
    let bench = Bench::of_cases(&["slurm/oom-step-failed-job.sacct"]);
    let answer = bench.json(&["why", "112"]);
    assert_eq!(pick(&answer["causes"], "blame jobs code"), json!([["request", 6, 1]]));
    assert_eq!(pick(&answer["advice"], "resource line"), json!([["memory", "#SBATCH --mem=16384M"]]));

    for job_end in ["COMPLETED|0:0", "FAILED|137:0", "TIMEOUT|0:0", "CANCELLED|0:0"] {
        let bench = of_sacct(&slurm_job("7", job_end, "OUT_OF_MEMORY|0:125", "2G"));
        let advice = all_advice(&bench, "7");
        assert_mentions(&advice, &["Step 0 (solve) ran out of memory", "Ask for at least 64 GiB"]);
        assert_lacks(&advice, &["less memory"]);
    }
}

#[test]
fn a_step_that_runs_out_at_its_own_limit_asks_for_nothing_more_for_its_job() {
    for job_end in ["COMPLETED|0:0", "FAILED|1:0", "OUT_OF_MEMORY|0:125"] {
        let why = |step_memory: &str| {
            let bench = Bench::new();
            bench.import(&format!(
                "JobID|User|State|ExitCode|Start|ElapsedRaw|AllocTRES|MaxRSS\n4|ada|{job_end}|1780000000|3600|cpu=4,mem=64G,node=1|\n\
                 4.0||OUT_OF_MEMORY|0:125|1780000000|100|cpu=1,mem={step_memory},node=1|1020M\n"
            ));
            bench.run(&["why", "4"]) + &bench.run(&["status", "4"])
        };
        assert_mentions(&why("1G"), &["on the `srun` line"]);
        assert_lacks(&why("1G"), &["--mem="]);
        // With a quarter of the CPUs, it has a quarter of the job's memory.
        assert_mentions(&why("16G"), &["--mem="]);
    }
}

#[test]
fn why_takes_account_of_every_other_end_of_a_step() {
    for (step_end, blame, detail) in [
        ("NODE_FAIL|1:0", "node", "Step 0 (solve) lost a node."),
        ("TIMEOUT|0:15", "request", "Step 0 (solve) reached its time limit."),
        ("CANCELLED|0:11", "code", "Step 0 (solve) died of signal 11"),
    ] {
        for job_end in ["FAILED|1:0", "COMPLETED|0:0"] {
            let causes = of_sacct(&slurm_job("7", job_end, step_end, "30G")).json(&["why", "7"])["causes"].take();
            assert_eq!(pick(&causes, "blame"), json!([[blame]]), "{job_end}, {step_end}");
            assert_mentions(&causes[0]["details"].to_string(), &[detail]);
        }
    }
}

#[test]
fn a_slurm_job_gets_advice_for_slurm_and_no_certain_9_for_137() {
    let why = |code: u32| {
        let end = format!("FAILED|{code}:0");
        of_sacct(&slurm_job("7", &end, &end, "30G")).run(&["why", "7"])
    };
    assert_mentions(&why(127), &["was not found", "Load its module"]);
    assert_mentions(&why(9), &["Exit code 9 or 137", "SIGKILL", "Blame unknown"]);
    for code in [127, 132, 137] {
        assert_lacks(&why(code), &["transfer_input_files", "request_memory", "requirements ="]);
    }
}

#[test]
fn a_task_is_never_told_to_ask_for_both_more_and_less() {
    let small = (1..=9).map(|index| slurm_job(&format!("7_{index}"), "COMPLETED|0:0", "COMPLETED|0:0", "1G"));
    let small = String::from_iter(small);
    assert_mentions(&all_advice(&of_sacct(&small), "7"), &["--mem=1280M", "Ask for less memory"]);
    for end in ["OUT_OF_MEMORY|0:125", "FAILED|137:0"] {
        let bench = of_sacct(&(small.clone() + &slurm_job("7_10", end, end, "1G")));
        assert_lacks(&all_advice(&bench, "7"), &["--mem=1280M", "Ask for less"]);
    }
}

#[test]
fn a_job_that_was_removed_while_held_has_not_got_past_its_hold_and_cannot_be_released() {
    let bench = Bench::of_cases(&["htcondor/held-then-removed.history"]);
    let causes = bench.json(&["why", "1"])["causes"].take();
    let hold = causes.as_array().unwrap().iter().find(|cause| cause["kind"] == "hold").unwrap();
    assert_eq!(pick(hold, "blame jobs currentJobs"), json!(["request", 3, 3]));
    assert_eq!(remedy_lines(hold), json!(["request_memory = 4096 MB"]));
    assert_lacks(&bench.run(&["why", "1"]), &["got past", "condor_release", "condor_qedit"]);

    let never_ran = Ad::idle(2).set("JobStatus", 3).set("LastJobStatus", 5).set("EnteredCurrentStatus", T + 900);
    let never_ran = never_ran.set("NumHolds", 1).set("LastHoldReasonCode", 13).set("LastHoldReasonSubCode", 2);
    bench.import(&listing(&[never_ran]));
    let why = bench.run(&["why", "2"]);
    assert_mentions(&why, &["an input file does not exist"]);
    assert_lacks(&why, &["got past", "condor_release"]);
}

#[test]
fn the_idle_cores_of_a_lost_run_are_not_wasted_twice() {
    let job =
        |cluster, exit_code| Ad::completed(cluster, 3600, exit_code).set("RequestCpus", 4).set("RemoteUserCpu", 3600);
    let bench = Bench::with(&[job(1, 1), job(2, 0)]);
    let waste = |id| pick(&bench.json(&["why", id])["causes"], "kind wastedCoreHours");
    assert_eq!(waste("1.0"), json!([["failure", 4.0], ["usage", 0.0]]));
    assert_eq!(waste("2.0"), json!([["usage", 3.0]]));
}

#[test]
fn crab_is_asked_for_no_more_than_it_allows() {
    let bench = Bench::of_cases(&["htcondor/crab-memory.ads"]);
    let task = |name: &str| format!("261228_000000:someone_crab_{name}");
    let lines = |name| remedy_lines(&bench.json(&["why", &task(name)])["causes"][0]);
    let resubmit = |name, option: &str| format!("crab resubmit --task={} --jobids=2 {option}", task(name));
    assert_eq!(lines("mem2500"), json!(["config.JobType.maxMemoryMB = 3000", resubmit("mem2500", "--maxmemory=5000")]));
    assert_eq!(lines("mem4500"), json!([resubmit("mem4500", "--maxmemory=5000")]));
    assert_eq!(
        lines("time"),
        json!(["config.JobType.maxJobRuntimeMin = 2750", resubmit("time", "--maxjobruntime=2750")])
    );
    assert_mentions(&bench.run(&["why", &task("mem4500")]), &["use 4 cores", "smaller with `Data.unitsPerJob`"]);
}

#[test]
fn with_automatic_splitting_only_tail_jobs_are_resubmitted_and_no_time_limit_is_set() {
    let why = Bench::of_cases(&["htcondor/crab-auto.ads"]).run(&["why", "261228_000000:someone_crab_auto"]);
    assert_mentions(&why, &["Data.unitsPerJob"]);
    assert_lacks(&why, &["--jobids", "maxJobRuntimeMin", "--maxjobruntime", "DAGMan is not submitting"]);

    let failed = |cluster, id| {
        let ad = Ad::completed(cluster, 3600, 228).crab(id, 0, "FAILED").set("JobExitCode", 50660);
        ad.text("CRAB_SplitAlgo", "Automatic")
    };
    let why = Bench::with(&[failed(1, "0-1"), failed(2, "4"), failed(3, "1-2")]).run(&["why", "260528_000000:alice"]);
    assert_mentions(&why, &["--jobids=1-2 --maxmemory=2048", "Wasted 2 core-hours, in lost runs"]);
    assert_eq!(why.matches("Exit code 50660").count(), 1, "{why}");
}

#[test]
fn the_reason_for_a_removal_outranks_a_generic_exit_code() {
    let why = Bench::of_cases(&["htcondor/crab-memory-80001.history"]).json(&["why", "260302_080000:ann_crab_x"]);
    assert_eq!(
        pick(&why["causes"], "blame meaning"),
        json!([["request", "the job was removed for using too much memory"]])
    );
    assert_mentions(&remedy_lines(&why["causes"][0]).to_string(), &["maxMemoryMB = 3000", "--maxmemory=5000"]);
}

#[test]
fn exit_code_1_alone_does_not_blame_a_crab_tasks_code() {
    let why = Bench::of_cases(&["htcondor/crab-exit1.ads"]).json(&["why", "261228_000000:someone_crab_exit1"]);
    assert_eq!(pick(&faults(&why), "code blame"), json!([[1, "unknown"]]));
    assert_lacks(&why.to_string(), &["points to the program"]);
}

#[test]
fn the_hold_of_a_failed_crab_dag_is_no_cause() {
    let bench = Bench::of_cases(&["htcondor/crab-failed.ads"]);
    let task = bench.json(&["status"])[0]["task"].take();
    let why = bench.json(&["why", task.as_str().unwrap()]);
    assert_eq!(pick(&faults(&why), "kind"), json!([["failure"]]));
    assert_lacks(&why.to_string(), &["condor_release"]);
}

#[test]
fn a_wmagent_jobs_low_byte_gets_its_real_meaning_and_no_crab_command() {
    let bench = Bench::of_cases(&["htcondor/wmagent.ads"]);
    for (task, meaning, blame) in [
        ("req_50660", "too much memory (50660)", "request"),
        ("req_50664", "wall time limit (50664)", "request"),
        ("req_11003", "no CVMFS or CMS software area (11003)", "unknown"),
        ("req_60315", "could not be loaded (60315)", "unknown"),
        ("req_60307", "copied to storage (60307)", "unknown"),
        ("req_8001", "CMS exception", "code"),
    ] {
        let why = bench.json(&["why", task]);
        assert_mentions(why["causes"][0]["meaning"].as_str().unwrap(), &[meaning]);
        assert_eq!(why["causes"][0]["blame"], blame, "{task}");
        assert_lacks(&why.to_string(), &["crab ", "CRAB", "JobType.", "Site.", "Data."]);
    }
    let why = Bench::of_cases(&["htcondor/wmagent-site-147.ads.gz"]).json(&["why", "req_0"]);
    assert_eq!(pick(&why["causes"], "blame site"), json!([["site", "T2_XX_Bad"]]));
}
