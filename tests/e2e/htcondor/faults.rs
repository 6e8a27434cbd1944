//! Faults that users met in other monitors, each with its right result. F12 is in the store's suite, and F12 to F14
//! are in `following`.

use serde_json::json;

use crate::support::ad::{T, history, listing};
use crate::support::*;

#[test]
fn f1_a_requeue_keeps_the_first_run() {
    let first = Ad::removed(700, 600).set("RequestCpus", 4).set("JobStatus", 1).set("LastVacateTime", T + 610);
    let second = Ad::completed(700, 1560, 0).set("RequestCpus", 4).set("NumJobStarts", 2).set("NumShadowStarts", 2);
    let second =
        second.set("JobCurrentStartDate", T + 670).set("RemoteWallClockTime", 1500).set("LastRemoteWallClockTime", 900);
    let bench = Bench::new();
    bench.import(&listing(&[first]));
    assert_eq!(pick(&bench.attempts(), "retry state"), json!([[0, "evicted"], [1, "pending"]]));
    bench.import(&history(&[second]));
    assert_eq!(
        pick(&bench.attempts(), "retry state wallSeconds estimated"),
        json!([[0, "evicted", 600, false], [1, "succeeded", 900, false]])
    );
    assert_eq!(bench.json(&["usage"])[0]["coreSeconds"], 6000.0);
}

#[test]
fn f2_a_recycled_id_is_another_job() {
    for second_owner in ["bob", "alice"] {
        let bench = Bench::with(&[
            Ad::completed(42, 60, 0).submitted(1_740_787_200),
            Ad::running(42).text("Owner", second_owner),
        ]);
        assert_eq!(
            pick(&bench.json(&["jobs", "--sort", "submitted"]), "retry state"),
            json!([[0, "succeeded"], [0, "running"]])
        );
        assert_eq!(bench.json(&["status", "--all-users"]).as_array().unwrap().len(), 2);
    }
}

#[test]
fn f3_the_order_of_arrival_does_not_matter() {
    let records = [
        Ad::completed(3, 60, 0).crab("1", 2, "FINISHED"),
        Ad::completed(1, 60, 1).crab("1", 0, "COOLOFF"),
        Ad::running(3).crab("1", 2, "NOT RUN"),
        Ad::completed(2, 60, 1).crab("1", 1, "COOLOFF"),
    ];
    let bench = Bench::new();
    let orders =
        (0..256).map(|n| [n & 3, n >> 2 & 3, n >> 4 & 3, n >> 6]).filter(|order| (0..4).all(|n| order.contains(&n)));
    let orders: Vec<[usize; 4]> = orders.collect();
    // Each order is a task of its own, and each step a separate import.
    for step in 0..4 {
        let ads: Vec<Ad> = orders
            .iter()
            .map(|order| records[order[step]].clone().text("CRAB_ReqName", &format!("{order:?}")))
            .collect();
        bench.import(&listing(&ads));
    }
    let one = [json!([0, "failed", false]), json!([1, "failed", false]), json!([2, "succeeded", true])];
    assert_eq!(
        pick(&bench.attempts(), "retry state last"),
        one.iter().cycle().take(24 * 3).cloned().collect::<serde_json::Value>()
    );
}

#[test]
fn f4_a_step_that_no_poll_saw_is_not_missed() {
    let bench = Bench::new();
    bench.import(&listing(&[Ad::completed(1, 60, 1).crab("1", 0, "COOLOFF")]));
    assert_eq!(pick(&bench.attempts(), "retry state"), json!([[0, "retrying"]]));
    bench.import(&listing(&[Ad::completed(3, 60, 0).crab("1", 2, "TRANSFERRING")]));
    assert_eq!(pick(&bench.attempts(), "retry state"), json!([[0, "failed"], [2, "transferring"]]));
    bench.import(&history(&[Ad::completed(2, 60, 1).crab("1", 1, "COOLOFF")]));
    assert_eq!(pick(&bench.attempts(), "retry state"), json!([[0, "failed"], [1, "failed"], [2, "transferring"]]));
}

#[test]
fn f6_evicted_time_does_not_lower_efficiency() {
    let ad = Ad::completed(1, 1000, 0).set("RequestCpus", 2).set("NumJobStarts", 2).set("RemoteWallClockTime", 4000);
    let bench = Bench::with(&[ad.set("RemoteUserCpu", 1700).set("RemoteSysCpu", 100)]);
    assert_eq!(
        pick(&bench.attempts(), "state wallSeconds cpuSeconds cpuEfficiency estimated"),
        json!([["evicted", 3000, null, null, true], ["succeeded", 1000, 1800.0, 0.9, false]])
    );
    assert_eq!(pick(&bench.json(&["usage"]), "evictedCoreSeconds cpuEfficiency"), json!([[6000.0, 0.9]]));
}

#[test]
fn f7_waste_includes_removed_jobs() {
    let removed = Ad::removed(3, 5 * 3600).text("RemoveReason", "Removed due to memory use");
    let bench = Bench::with(&[Ad::completed(1, 3600, 0), Ad::completed(2, 7200, 1), removed]);
    assert_eq!(
        pick(&bench.json(&["usage"]), "coreSeconds wastedCoreSeconds wastedShare"),
        json!([[8.0 * 3600.0, 7.0 * 3600.0, 0.875]])
    );
}

#[test]
fn f8_efficiency_is_a_ratio_of_sums() {
    let bench = Bench::with(&[
        Ad::completed(1, 10, 0).set("RemoteUserCpu", 40),
        Ad::completed(2, 990, 0).set("RemoteUserCpu", 460),
    ]);
    assert_eq!(bench.json(&["sites"])[0]["usage"]["cpuEfficiency"], 0.5);
    assert_eq!(bench.attempts()[0]["cpuEfficiency"], 4.0);
}

#[test]
fn f9_a_task_that_has_not_run_has_unknown_figures() {
    let bench = Bench::new();
    bench.import(&listing(&[0, 1, 2].map(|proc| Ad::idle(1).set("ProcId", proc))));
    let task = bench.json(&["status", "1"]);
    assert_eq!(
        pick(&task, "lastRetry/pending resources/cpuEfficiency resources/wallSeconds/median"),
        json!([3, null, null])
    );
    assert_mentions(&bench.run(&["status", "1"]), &["pending 3", "CPU efficiency: unknown"]);
}

#[test]
fn f11_never_started_is_not_a_date() {
    let removed =
        |cluster| Ad::idle(cluster).set("JobStatus", 3).set("EnteredCurrentStatus", T).set("RemoteWallClockTime", 0.0);
    let bench =
        Bench::with(&[removed(1), removed(2).set("JobCurrentStartDate", 0), removed(3).set("JobCurrentStartDate", -1)]);
    assert_eq!(
        pick(&bench.attempts(), "state started wallSeconds cpuEfficiency"),
        json!(vec![json!(["cancelled", null, null, null]); 3])
    );
    assert_eq!(bench.json(&["usage"]), json!([]));
}

#[test]
fn attributes_without_a_value_take_no_extra_ones_place() {
    let bench = Bench::new();
    bench.write("data/gridscope.toml", "[htcondor]\nextra_attributes = ['X*']");
    let ad = (0..100).fold(Ad::completed(1, 60, 0), |ad, number| ad.set(&format!("X{number}"), "undefined"));
    bench.import(&history(&[ad.text("Xz", "the-last-extra")]));
    assert!(bench.stores("the-last-extra"));
}

#[test]
fn f15_extra_attributes_add_no_index_field() {
    let bench = Bench::new();
    bench.write("data/gridscope.toml", "[htcondor]\nextra_attributes = ['ChirpIO_*']");
    let ads: Vec<Ad> = (1..=2000).map(|n| Ad::completed(n, 60, 0).set(&format!("ChirpIO_{n}"), n)).collect();
    let index_fields = || {
        if let Some(indexes) = &bench.cluster {
            return indexes.ask("GET /PREFIX-v*/_field_caps?fields=*", "")["fields"].as_object().unwrap().len();
        }
        let meta: serde_json::Value =
            serde_json::from_slice(&std::fs::read(bench.path("data/index/meta.json")).unwrap()).unwrap();
        meta["schema"].as_array().unwrap().len()
    };
    bench.import(&history(&ads[..1]));
    let after_first = index_fields();
    bench.import(&history(&ads));
    let jobs = bench.attempts();
    assert_eq!((jobs.as_array().unwrap().len(), index_fields()), (2000, after_first));
    assert_eq!(jobs[1999]["attributes"], json!([{ "name": "ChirpIO_2000", "value": "2000" }]));
}
