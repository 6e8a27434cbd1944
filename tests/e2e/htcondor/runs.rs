//! Attempts, times and outcomes from ads whose counters need care.

use serde_json::{Value, json};

use crate::support::ad::{T, listing};
use crate::support::*;

fn attempts(ads: &[Ad], keys: &str) -> Value {
    let bench = Bench::new();
    bench.import(&listing(ads));
    pick(&bench.attempts(), keys)
}

#[test]
fn a_restart_of_the_schedd_neither_loses_nor_doubles_wall_time() {
    let reconnected = |ad: Ad| ad.set("JobStartDate", T + 10).set("NumShadowStarts", 2).set("NumJobMatches", 1);
    let after_crash =
        reconnected(Ad::completed(1, 156, 0)).set("RemoteWallClockTime", 1).set("LastRemoteWallClockTime", 1);
    let after_shutdown =
        reconnected(Ad::completed(2, 71, 0)).set("RemoteWallClockTime", 59).set("LastRemoteWallClockTime", 20);
    let still_running = reconnected(Ad::running(3)).set("RemoteWallClockTime", 390).set("ServerTime", T + 550);
    assert_eq!(attempts(&[after_crash, after_shutdown, still_running], "wallSeconds"), json!([[156], [71], [540]]));
}

#[test]
fn starts_from_a_checkpoint_are_no_attempts_and_old_versions_count_launches() {
    let twice = |cluster| Ad::completed(cluster, 60, 0).set("NumShadowStarts", 2).set("RemoteWallClockTime", 100);
    let ads = [
        twice(1).set("NumJobStarts", 9),
        twice(2).without("NumJobStarts"),
        Ad::completed(3, 60, 0).set("NumJobStarts", 9),
    ];
    assert_eq!(
        attempts(&ads, "job wallSeconds"),
        json!([["1.0", 40], ["1.0", 60], ["2.0", 40], ["2.0", 60], ["3.0", 60]])
    );
}

#[test]
fn an_old_ad_that_was_held_for_days_ends_its_run_at_the_last_contact() {
    let ad = Ad::removed(1, 400_000)
        .without("LastRemoteWallClockTime")
        .set("RemoteWallClockTime", 9000)
        .set("LastJobStatus", 5);
    let ad = ad.set("NumJobStarts", 2).set("NumShadowStarts", 2).set("LastJobLeaseRenewal", T + 1010);
    assert_eq!(attempts(&[ad], "state wallSeconds"), json!([["evicted", 8000], ["cancelled", 1000]]));
}

#[test]
fn success_is_the_jobs_own_code_and_needs_some_code() {
    let ads = [
        Ad::completed(1, 60, 3).set("JobSuccessExitCode", 3),
        Ad::completed(2, 60, 0).without("ExitCode").set("IsNoopJob", true),
        Ad::completed(3, 60, 0).without("ExitCode"),
    ];
    assert_eq!(attempts(&ads, "state exitCode"), json!([["succeeded", 3], ["succeeded", 0], ["failed", null]]));
}

#[test]
fn a_run_keeps_the_cores_and_memory_that_it_had() {
    let ads = [
        Ad::completed(1, 60, 0).set("JobUniverse", 11).set("MaxHosts", 8).set("RequestCpus", 4),
        Ad::completed(2, 60, 0).set("RequestCpus", "OriginalCpus").set("OriginalCpus", 4).set("MachineAttrCpus0", 8),
        Ad::completed(3, 60, 0)
            .set("RequestMemory", "MemoryUsage * 2")
            .set("MemoryUsage", 900)
            .set("MemoryProvisioned", 1000),
        Ad::running(4).set("ServerTime", T + 20),
        Ad::completed(4, 60, 0).set("RequestMemory", 4000),
    ];
    let memory = 1000.0 * 1_048_576.0;
    assert_eq!(
        attempts(&ads, "cpus requestedMemoryBytes"),
        json!([[32, memory], [4, memory], [1, memory], [1, memory]])
    );
}

#[test]
fn a_hold_that_only_its_runs_epoch_shows_is_kept() {
    let run = |number: i64| {
        let ad = Ad::running(1)
            .set("NumJobStarts", number)
            .set("NumShadowStarts", number)
            .set("JobCurrentStartDate", T + 100 * number);
        ad.set("RemoteWallClockTime", 50 * (number - 1))
            .set("LastVacateTime", T + 100 * number + 50)
            .set("HoldReasonCode", 3)
    };
    let epoch = |number| run(number).set("EpochWriteDate", T + 100 * number + 50);
    let held =
        run(3).without("RemoteHost").set("JobStatus", 5).set("LastJobStatus", 2).set("EnteredCurrentStatus", T + 350);
    let held = held.set("RemoteWallClockTime", 150).set("NumHolds", 6).set("LastHoldReasonCode", 3);
    let found = attempts(&[epoch(1), epoch(2), epoch(3), held], "state holds/0/code holds/1");
    assert_eq!(found, json!([["evicted", 3, null], ["evicted", 3, null], ["held", 3, null]]));
}

#[test]
fn a_running_job_that_gets_nowhere_says_so() {
    let bench = Bench::with(&[
        Ad::running(1).set("NumJobStarts", 0).set("NumShadowStarts", 26),
        Ad::running(2).set("JobStatus", 7),
    ]);
    assert_mentions(&bench.run(&["why", "1.0"]), &["25 launches have ended before the program started"]);
    assert_mentions(&bench.run(&["why", "2.0"]), &["running", "suspended", "condor_continue 2.0"]);
}

#[test]
fn a_job_that_is_blocked_on_common_files_is_pending() {
    let found = attempts(&[Ad::idle(1).set("JobStatus", 9)], "state reason");
    assert_eq!(found, json!([["pending", "it waits for its common input files to be transferred"]]));
}

#[test]
fn a_launch_that_is_counted_before_the_status_changes_does_not_outrank_the_running_job() {
    let in_one_second = |ad: Ad| ad.set("EnteredCurrentStatus", T).set("JobCurrentStartDate", T);
    let running = in_one_second(Ad::running(1)).set("ShadowBday", T);
    let launched = in_one_second(Ad::idle(1)).set("NumShadowStarts", 1).set("ShadowBday", T);
    let idle_again = launched.clone().without("ShadowBday").set("LastJobStatus", 2);
    assert_eq!(
        attempts(&[launched.clone(), running.clone()], "state started"),
        attempts(std::slice::from_ref(&running), "state started")
    );
    assert_eq!(
        attempts(&[launched, running, idle_again], "state").as_array().unwrap().last(),
        Some(&json!(["pending"]))
    );
}
