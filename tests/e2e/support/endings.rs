//! The right results for the jobs of `tests/htcondor/run-endings`. They follow from what each job was told to do.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::{Bench, pick};

/// A task's name, its state, and its attempts' states.
const TASKS: [(&str, &str, &str); 15] = [
    ("261231_050000:alice_crab_Automatic", "succeeded", "succeeded failed succeeded failed failed succeeded"),
    ("261231_050001:alice_crab_FailedTail", "failed", "succeeded failed failed"),
    ("261231_050002:bob_crab_OverQuota", "failed", "succeeded failed"),
    ("261231_050003:bob_crab_Killed", "cancelled", "succeeded cancelled cancelled"),
    ("checkpoint-by-requeue", "succeeded", "succeeded succeeded succeeded"),
    ("checkpoint-evicted", "succeeded", "evicted succeeded"),
    ("checkpoint-held", "succeeded", "evicted succeeded"),
    ("checkpoint-in-place", "succeeded", "succeeded"),
    ("checkpoint-not-saved", "held", "held"),
    ("checkpoint-removed", "cancelled", "cancelled"),
    ("ends-in-outage", "succeeded", "succeeded"),
    ("lease-expires", "succeeded", "evicted succeeded"),
    ("outlasts-outage", "succeeded", "succeeded"),
    ("routed-by-ce", "succeeded", "succeeded"),
    ("routed-by-site", "succeeded", "succeeded"),
];

/// A task's name, its core-seconds, and the share of them that is wasted. Starting a job takes a moment.
const USAGE: [(&str, RangeInclusive<f64>, RangeInclusive<f64>); 9] = [
    ("checkpoint-by-requeue", 15.0..=30.0, 0.0..=0.0),
    ("checkpoint-in-place", 15.0..=30.0, 0.0..=0.0),
    // At most the one step of six that was not saved yet.
    ("checkpoint-evicted", 30.0..=50.0, 0.0..=0.17),
    ("checkpoint-held", 30.0..=50.0, 0.0..=0.17),
    ("checkpoint-removed", 10.0..=25.0, 1.0..=1.0),
    // It ran for 30 s, and the schedd returned after about 60.
    ("ends-in-outage", 5.0..=36.0, 0.0..=0.0),
    ("outlasts-outage", 90.0..=100.0, 0.0..=0.0),
    ("routed-by-ce", 8.0..=15.0, 0.0..=0.0),
    ("routed-by-site", 8.0..=15.0, 0.0..=0.0),
];

fn of_task(rows: &Value, task: &str) -> Value {
    rows.as_array().unwrap().iter().filter(|row| row["task"] == task).cloned().collect()
}

pub fn compare(bench: &Bench) -> Result<(), String> {
    let (tasks, attempts) = (bench.json(&["status"]), bench.attempts());
    if tasks.as_array().unwrap().len() != TASKS.len() {
        return Err(format!("the tasks are {}", pick(&tasks, "task")));
    }
    for (task, state, of_attempts) in TASKS {
        let found = json!([pick(&of_task(&tasks, task), "state"), pick(&of_task(&attempts, task), "state")]);
        if found != json!([[[state]], Vec::from_iter(of_attempts.split(' ').map(|state| [state]))]) {
            return Err(format!("{task} has {found}"));
        }
    }
    let usage = bench.json(&["usage", "--by", "task"]);
    for (task, seconds, wasted) in USAGE {
        let row = of_task(&usage, task)[0].take();
        let is_within =
            |range: RangeInclusive<f64>, key: &str| row[key].as_f64().is_some_and(|found| range.contains(&found));
        if !is_within(seconds, "coreSeconds") || !is_within(wasted, "wastedShare") {
            return Err(format!("{task} has {row}"));
        }
    }
    Ok(())
}
