//! `[retention]` and `expire`.

use serde_json::{Value, json};

use crate::support::ad::{history, listing};
use crate::support::archive::by_node;
use crate::support::gateway::Gateway;
use crate::support::*;

fn keep(bench: &Bench, settings: &str) {
    bench.write("data/gridscope.toml", format!("[retention]\n{settings}"));
}

fn ids(bench: &Bench) -> Vec<String> {
    let mut ids = Vec::from_iter(
        bench.attempts().as_array().unwrap().iter().map(|it| it["schedulerId"].as_str().unwrap().to_owned()),
    );
    ids.sort();
    ids
}

#[test]
fn expired_jobs_leave_their_exact_usage_and_no_replay_brings_them_back() {
    let bench = Bench::new();
    // Two years back, as the recordings have dates of their own.
    let earlier = |path: String| {
        let text = std::fs::read_to_string(path)
            .unwrap()
            .replace("2026-12-", "2024-12-")
            .replace("17981", "17351")
            .replace("17986", "17356");
        bench.write(&format!("old/{}", fastrand::u64(..)), text)
    };
    let history =
        ["history", "history.20261225T050123"].map(|name| earlier(capture(VERSIONS[0], &format!("spool/{name}"))));
    let sacct = earlier(format!("{}/tests/slurm/captures/final/sacct-ended.txt", repository().display()));
    let import = || bench.json(&["import", &history[0], &history[1], &sacct]);
    import();
    let archived = json!({ "flops_any": by_node("GFLOP/s", [json!([1, 2])]) });
    bench.import_archived(77_001, 1, 120, archived.clone(), json!({}));
    let (usage, attempts) = (bench.usage(), bench.attempts());
    let hourly = || {
        let sum = json!({ "size": 0, "aggs": { "all": { "sum": { "field": "core_hours" } } } });
        Gateway::start(&bench, &["serve"]).search("usage", &sum)["aggregations"]["all"]["value"].take()
    };
    let in_grafana = hourly();
    assert!(usage.as_array().unwrap().len() > 10 && in_grafana.as_f64() > Some(0.1), "{in_grafana}");
    bench.run(&["backup", &bench.path("before.gz")]);

    assert_mentions(&text(&bench.try_run(&["expire"]).stderr), &["nothing expires", "[retention]"]);
    keep(&bench, "job_days = 30");
    let planned = bench.json(&["expire", "--dry-run"]);
    assert_eq!(bench.attempts(), attempts);
    assert_eq!(bench.json(&["expire"]), planned);
    let left = bench.attempts();
    assert!(planned["jobs"].as_u64() > Some(50), "{planned}");
    assert_eq!(bench.json(&["jobs"]).as_array().unwrap().len(), planned["sparedJobs"]);
    assert_mentions(&text(&bench.try_run(&["jobs"]).stderr), &["have expired, and are not among these"]);
    assert_eq!(text(&bench.try_run(&["jobs", "--since", "7d"]).stderr).matches("expired").count(), 0);

    assert_eq!(import()["newJobs"], 0);
    bench.import_archived(77_001, 1, 120, archived, json!({}));
    assert_eq!(bench.json(&["restore", &bench.path("before.gz")])["newJobs"], 0);
    assert_eq!((bench.attempts(), bench.usage(), hourly()), (left.clone(), usage.clone(), in_grafana));
    assert_eq!(pick(&bench.json(&["check"]), "series reindexedJobs"), json!([0, 0]));

    // A copy keeps the usage, and the refusal too.
    let copy = Bench::new();
    bench.run(&["backup", &bench.path("after.gz")]);
    ["before.gz", "after.gz", "before.gz"].iter().for_each(|name| _ = copy.run(&["restore", &bench.path(name)]));
    assert_eq!((copy.attempts(), copy.usage()), (left, usage));
}

#[test]
fn nothing_is_cut_from_an_active_job_or_a_task_that_goes_on() {
    let sibling = |cluster, days| Ad::ended_days_ago(cluster, days).set("ProcId", 1).submitted(ad::T - 400 * 86_400);
    let nightly = |cluster, days| Ad::ended_days_ago(cluster, days).text("JobBatchName", "nightly");
    let bench = Bench::with(&[
        Ad::ended_days_ago(1, 40),
        Ad::ended_days_ago(2, 20),
        nightly(3, 40),
        nightly(4, 1),
        Ad::ended_days_ago(5, 40).submitted(ad::T - 400 * 86_400),
        sibling(5, 2),
        Ad::ended_days_ago(6, 40).set("JobCurrentStartDate", 5),
    ]);
    bench.import(&listing(&[Ad::running(7), Ad::idle(8)]));
    keep(&bench, "job_days = 30");
    // The gateway does it by itself.
    let gateway = Gateway::start(&bench, &["serve"]);
    eventually_equal(|| json!(ids(&bench)), json!(["2.0", "4.0", "5.0", "5.1", "6.0", "7.0", "8.0"]));
    assert!(gateway.ask("{ freshness { expiredBefore } }")["freshness"]["expiredBefore"].is_string());
    assert_eq!(pick(&bench.json(&["expire", "--dry-run"]), "jobs sparedJobs"), json!([0, 4]));
}

#[test]
fn usage_lasts_while_any_supplier_does_and_a_dead_schedulers_jobs_lose_their_names() {
    let stale = Ad::running(2).submitted(ad::T - 900 * 86_400).set("JobCurrentStartDate", ad::T - 899 * 86_400);
    let stale = stale.set("EnteredCurrentStatus", ad::T - 899 * 86_400).set("ServerTime", ad::T - 898 * 86_400);
    let (bench, ended) = (Bench::new(), history(&[Ad::ended_days_ago(1, 40).text("GlobalJobId", "other#1.0#1")]));
    let first = bench.json(&["import", &bench.write("first", &ended)])["id"].take();
    bench.import(&listing(&[stale]));
    let total = || pick(&bench.json(&["usage", "--by", "origin"]), "coreSeconds");
    assert_eq!(total(), json!([[90_000.0]]));
    keep(&bench, "job_days = 30\nidentity_days = 2000\npreset = 'identities-18-months'");
    assert_eq!(pick(&bench.json(&["expire"]), "jobs identities sparedJobs"), json!([2, 1, 0]));
    bench.run(&["import", &bench.write("second", &ended)]);
    bench.run(&["import", "--withdraw", first.as_str().unwrap()]);
    assert_eq!(total(), json!([[90_000.0]]));
    assert_mentions(
        &text(&bench.try_run(&["usage", "--host", "node1"]).stderr),
        &["no longer known by task or machine"],
    );
}

#[test]
fn names_go_after_18_months_and_usage_only_when_told() {
    let job = |cluster, days, user| Ad::ended_days_ago(cluster, days).text("Owner", user).text("AcctGroup", "physics");
    let bench = Bench::with(&[job(1, 900, "oldest"), job(2, 550, "older"), job(3, 540, "recent")]);
    let by = |keys: &str| {
        let mut rows = pick(&bench.json(&["usage", "--by", keys]), &format!("{keys} coreSeconds cpuEfficiency"));
        rows.as_array_mut().unwrap().sort_by_key(Value::to_string);
        rows
    };
    keep(&bench, "preset = 'identities-18-months'");
    assert_eq!(pick(&bench.json(&["expire"]), "jobs identities usage"), json!([2, 2, 0]));
    assert_eq!(by("user"), json!([["(anonymous)", 7200.0, 0.5], ["recent", 3600.0, 0.5]]));
    assert_eq!(by("group"), json!([["physics", 10_800.0, 0.5]]));
    assert!(!bench.run(&["export"]).contains("\"older\""));
    let report = Gateway::start(&bench, &["serve"]).ask("{ usage { activeUsers } }");
    assert_eq!(report["usage"]["activeUsers"], 1);

    keep(&bench, "usage_days = 800");
    assert_eq!(pick(&bench.json(&["expire"]), "jobs identities usage"), json!([0, 0, 1]));
    bench.import(&history(&[job(1, 900, "oldest")]));
    assert_eq!((by("group"), ids(&bench)), (json!([["physics", 7200.0, 0.5]]), vec!["3.0".into()]));

    assert_mentions(&text(&bench.try_run(&["usage"]).stderr), &["have expired with their usage"]);

    // Withdrawing the import takes what is left of its jobs too.
    bench.run(&["import", "--withdraw", bench.json(&["import", "--list"])[0]["id"].as_str().unwrap()]);
    assert_eq!(by("group"), json!([]));
}
