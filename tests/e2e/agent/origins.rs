//! One scheduler's jobs count once, whichever origins report them.

use serde_json::{Value, json};

use crate::support::ad::T;
use crate::support::agent::{Site, finished};
use crate::support::gateway::Gateway;
use crate::support::{ad, *};

/// Each origin's jobs and core-seconds.
fn by_origin(gateway: &Gateway) -> Value {
    let answer = gateway.ask(
        "{ groups(by: [origin]) { key { origin } count } usage(by: [origin]) { rows { key { origin } coreSeconds } } }",
    );
    let row = |group: &Value| {
        let used = answer["usage"]["rows"].as_array().unwrap().iter().find(|row| row["key"] == group["key"]);
        (
            group["key"]["origin"].as_str().unwrap().to_owned(),
            json!([group["count"], used.map(|row| &row["coreSeconds"])]),
        )
    };
    answer["groups"].as_array().unwrap().iter().map(row).collect()
}

fn report(bench: &Bench, gateway: &Gateway, origin: &str, history: &str) -> Site {
    let site = Site::of(bench, origin, &gateway.url);
    site.append("history", history);
    stdout(site.once(&[]));
    site
}

#[test]
fn an_agent_under_a_new_invitation_adds_only_its_new_jobs_and_changes_none_of_the_old() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    report(&bench, &gateway, "old", &finished(1..11));
    let altered = ad::history(&Vec::from_iter((1..11).map(|cluster| Ad::completed(cluster, 9000, 1))));
    report(&bench, &gateway, "new", &(altered + &finished(11..14)));
    assert_eq!(by_origin(&gateway), json!({ "old": [10, 600.0], "new": [3, 180.0] }));
    assert_mentions(
        &text(&bench.try_run(&["jobs"]).stderr),
        &["10 jobs of new count under old", "gridscope rename old new --merge"],
    );

    bench.run(&["agents", "--withdraw", "old"]);
    assert_eq!(by_origin(&gateway), json!({ "new": [13, 90_180.0] }));
}

#[test]
fn an_import_of_an_agents_scheduler_joins_the_agents_origin() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    report(&bench, &gateway, "site", &finished(5..11));
    bench.import(&finished(1..11));
    assert_eq!(by_origin(&gateway), json!({ "site": [10, 600.0] }));
    bench.run(&["import", &bench.write("again", finished(1..12)), "--origin", "other"]);
    assert_eq!(by_origin(&gateway), json!({ "site": [10, 600.0], "other": [1, 60.0] }));
}

#[test]
fn a_job_that_was_running_when_its_first_origin_fell_silent_ends_under_the_second() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let ads = [Ad::running(1), Ad::completed(2, 60, 0)].map(|ad| ad.set("ServerTime", T + 100));
    bench.import(&ad::listing(&ads));
    report(&bench, &gateway, "site", &ad::history(&[Ad::completed(1, 500, 0), Ad::completed(2, 60, 0)]));
    assert_eq!(by_origin(&gateway), json!({ "local": [1, 60.0], "site": [1, 500.0] }));

    // The first origin's own agent has the last word.
    report(&bench, &gateway, "local", &ad::history(&[Ad::completed(1, 400, 0)]));
    assert_eq!(by_origin(&gateway), json!({ "local": [2, 460.0] }));
}

#[test]
fn clusters_of_one_name_stay_apart_and_a_nameless_copy_of_one_counts_once() {
    let bench = Bench::new();
    let import = |origin: &str, cluster: Option<&str>, submitted: i64| {
        let (column, value) = cluster.map_or(("", String::new()), |name| ("|Cluster", format!("|{name}")));
        let table = format!(
            "JobID|User|State|Submit|Start|ElapsedRaw|NCPUS{column}\n7|ada|COMPLETED|{submitted}|{submitted}|60|1{value}\n"
        );
        bench.json(&["import", &bench.write(origin, table), "--origin", origin])
    };
    let first = import("north", Some("cluster"), T);
    import("south", Some("cluster"), T + 1);
    assert_eq!(import("copy", None, T)["newJobs"], 0);
    let gateway = Gateway::start(&bench, &["serve"]);
    assert_eq!(by_origin(&gateway), json!({ "north": [1, 60.0], "south": [1, 60.0] }));

    bench.run(&["import", "--withdraw", first["id"].as_str().unwrap()]);
    assert_eq!(by_origin(&gateway), json!({ "copy": [1, 60.0], "south": [1, 60.0] }));
}

#[test]
fn check_finds_jobs_that_two_origins_had_before_they_were_compared() {
    let (bench, other) = (Bench::new(), Bench::embedded());
    other.import(&finished(1..11));
    other.run(&["export", "--output", &other.path("export.jsonl")]);
    let gateway = Gateway::start(&bench, &["serve"]);
    report(&bench, &gateway, "site", &finished(1..6));
    bench.run(&["import", &other.path("export.jsonl")]);
    bench.run(&["check"]);
    assert_eq!(by_origin(&gateway), json!({ "site": [5, 300.0], "local": [5, 300.0] }));
}
