//! Compares a data folder with the `truth.json` of a run of the reference workload.

use serde_json::{Value, json};

use super::{Bench, CRAB_TASK, pick};

#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    Everything,
    /// Earlier runs show only in the counters, without their exit codes.
    LastAds,
}

pub fn compare(bench: &Bench, truth_path: &str, evidence: Evidence) -> Result<(), String> {
    let truth: Value = serde_json::from_slice(&std::fs::read(truth_path).unwrap()).unwrap();
    let (attempts, jobs) = (bench.attempts(), bench.json(&["jobs"]));
    let mut differences = Vec::new();
    let mut check = |what: String, found: Value, expected: Value| {
        if found != expected {
            differences.push(format!("{what}: {found}, not {expected}"));
        }
    };
    let mut expected_rows = 0;
    for (name, scenario) in truth.as_object().unwrap() {
        let of_scenario = |rows: &Value| {
            rows.as_array()
                .unwrap()
                .iter()
                .filter(|row| row["schedulerId"] == scenario["id"])
                .cloned()
                .collect::<Vec<_>>()
        };
        let rows = of_scenario(&attempts);
        let count = if name == "dagman" { 0 } else { scenario["attempts"].as_u64().unwrap().max(1) };
        expected_rows += count;
        check(format!("{name}: attempts"), rows.len().into(), count.into());
        let Some(last) = rows.last() else { continue };
        let crab = &scenario["crab"];
        let exit_code = if crab.is_null() { &scenario["exit_code"] } else { &crab["exit_code"] };
        let state = match scenario["final_state"].as_str().unwrap() {
            "Completed" if *exit_code == 0 => "succeeded",
            "Completed" => "failed",
            "Removed" => "cancelled",
            "Idle" => "pending",
            other => &other.to_lowercase(),
        };
        check(
            format!("{name}: outcome"),
            pick(last, "state exitCode signal user"),
            json!([state, exit_code, scenario["signal"], scenario["owner"]]),
        );
        let holds: Value = rows.iter().flat_map(|row| row["holds"].as_array().unwrap().clone()).collect();
        check(format!("{name}: holds"), pick(&holds, "code subcode"), pick(&scenario["holds"], "code subcode"));
        if crab.is_null() {
            check(
                format!("{name}: the job's holds"),
                of_scenario(&jobs).pop().unwrap_or_default()["holds"].take(),
                holds,
            );
            check(
                format!("{name}: retries"),
                pick(&rows.clone().into(), "retry"),
                (0..count).map(|retry| json!([retry])).collect(),
            );
        } else {
            check(format!("{name}: place"), pick(last, "task job retry last"), pick(crab, "task id retry last_retry"));
        }
        if crab.is_null() && scenario["attempts"] != 0 && evidence == Evidence::Everything {
            check(
                format!("{name}: runs"),
                pick(&rows.into(), "exitCode signal"),
                pick(&scenario["runs"], "exit_code signal"),
            );
        }
    }
    check("all attempts".into(), attempts.as_array().unwrap().len().into(), expected_rows.into());
    if differences.is_empty() {
        let task = pick(
            &bench.json(&["status", CRAB_TASK]),
            "state size allRetries/total lastRetry/succeeded lastRetry/failed",
        );
        differences.extend((task != json!(["failed", 6, 11, 4, 2])).then(|| format!("the CRAB task: {task}")));
    }
    if differences.is_empty() { Ok(()) } else { Err(differences.join("\n")) }
}
