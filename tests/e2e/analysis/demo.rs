//! The simulated grid, against the truth that it records of itself.

use serde_json::{Value, json};

use crate::support::agent::{Site, finished};
use crate::support::gateway::Gateway;
use crate::support::*;

#[test]
fn the_gateways_answers_equal_the_simulations_own_records() {
    let bench = Bench::new();
    let (gateway, truth) = Gateway::demo(&bench, &["--scale", "0.3", "--seed", "7"]);
    let (week, at) = (&truth["week"], truth["moment"]["at"].as_i64().unwrap());
    let usage = gateway.ask(&format!(
        "{{ usage(by: site, filter: {{since: {}, until: {}}}) {{ activeUsers coverage {{ share }}
            total {{ coreSeconds failedCoreSeconds gpuSeconds }} rows {{ key {{ site }} coreSeconds }} }} }}",
        week["since"], week["until"]
    ))["usage"]
        .take();
    for figure in ["coreSeconds", "failedCoreSeconds", "gpuSeconds"] {
        assert_eq!(usage["total"][figure].as_f64(), week[figure].as_f64(), "{figure}");
    }
    assert_eq!(usage["activeUsers"], week["activeUsers"]);
    for row in usage["rows"].as_array().unwrap() {
        assert_eq!(
            row["coreSeconds"].as_f64(),
            week["coreSecondsBySite"][row["key"]["site"].as_str().unwrap()].as_f64()
        );
    }

    let moments = gateway.ask(&format!(
        "{{ timeline(since: {at}, until: {}) {{ running pending held }} attempts(filter: {{runningAt: {at}}}) {{ totalCount }} }}",
        at + 86_400
    ));
    assert_eq!(pick(&moments["timeline"][0], "running pending held"), pick(&truth["moment"], "running pending held"));
    assert_eq!(moments["attempts"]["totalCount"], truth["moment"]["running"]);

    let outage = &truth["storageOutage"];
    let health = gateway.ask(&format!(
        "{{ board(site: {}) {{ health(since: {}, until: {}) {{ verdict failed }} }} }}",
        outage["site"], outage["since"], outage["until"]
    ));
    assert_eq!(pick(&health["board"][0]["health"], "verdict failed"), json!(["bad", outage["failed"]]));
    let agents = gateway.ask("{ agents { origin state } }")["agents"].take();
    let silent: Vec<&Value> = agents
        .as_array()
        .unwrap()
        .iter()
        .filter(|agent| agent["state"] == "silent")
        .map(|agent| &agent["origin"])
        .collect();
    assert_eq!(silent, [&truth["silentAgent"]["origin"]]);
}

#[test]
fn another_programs_simulation_file_neither_marks_a_folder_as_the_demos_nor_is_overwritten() {
    let (bench, theirs) = (Bench::embedded(), r#"{"format": 1, "events": 1000}"#);
    std::fs::create_dir_all(bench.path("data")).unwrap();
    let file = bench.write("data/simulation.json", theirs);
    assert_mentions(&text(&bench.try_run(&["up", "--demo"]).stderr), &["not the demo's"]);
    bench.run(&["import", &bench.write("history", finished(0..3))]);
    assert_mentions(&text(&bench.try_run(&["up", "--demo"]).stderr), &["holds real jobs"]);
    assert_eq!(std::fs::read_to_string(file).unwrap(), theirs);
    assert_eq!(Gateway::start(&bench, &["serve"]).ask("{ jobs { totalCount } }")["jobs"]["totalCount"], 3);
}

#[test]
fn a_seed_gives_the_same_grid_again_and_it_stays_apart_from_real_data() {
    let bench = Bench::embedded();
    let start = |seed| Gateway::demo(&bench, &["--scale", "0.05", "--seed", seed]);
    let outline = |truth: &Value| pick(truth, "jobs week/coreSeconds blackHole/failed");
    let [first, other] = ["1", "2"].map(|seed| start(seed).1);
    let (gateway, again) = start("1");
    assert!(outline(&first) == outline(&again) && outline(&first) != outline(&other));
    // Nothing is left of the earlier ones.
    let submitted = gateway.ask(&format!(
        "{{ tasks(filter: {{task: \"merge_ntuples\", until: {}}}) {{ nodes {{ size }} }} }}",
        again["anchor"]
    ));
    assert_eq!(submitted["tasks"]["nodes"], json!([{ "size": 60 }]));

    assert_eq!(
        gateway.ask_as(&gateway.admin_token, "{ me { subject } }")["extensions"]["freshness"]["simulated"],
        true
    );
    let agent = Site::of(&bench, "real", &gateway.url).once(&[]);
    let import = bench.try_run(&["import", &bench.write("history", finished(0..1))]);
    drop(gateway);
    for refused in [agent, import, bench.try_run(&["up"])] {
        assert_mentions(&text(&refused.stderr), &["holds the demo's"]);
    }
}
