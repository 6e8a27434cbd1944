//! Forms, uploads and reports in real browsers, and the main paths on a phone and in Firefox. The steps are in
//! `dashboards/web/tests`.

use serde_json::{Value, json};

use crate::analysis::anomalies::{ldms, leak};
use crate::support::ad::history;
use crate::support::archive::{START, by_node, metric};
use crate::support::gateway::Gateway;
use crate::support::*;

const MINUTES: usize = 1440;

/// Imports job 1, whose 32 nodes take turns to miss a sample, and job 2, which was measured by thread.
///
/// Each node does 176 GFLOP/s, but for one sample of 413.
fn import_measured_jobs(bench: &Bench) {
    let samples_of = |node: usize| {
        let sample = |minute: usize| match (node, minute) {
            (5, 700) => Some(413.0),
            _ if minute % 16 == node % 16 => None,
            _ => Some(176.0),
        };
        (0..MINUTES).map(sample).collect::<Value>()
    };
    let of_nodes = by_node("GFLOP/s", (0..32).map(samples_of));
    bench.import_archived(1, 32, 60 * MINUTES as i64, json!({ "flops_any": of_nodes }), Value::Null);
    let of_threads = metric("hwthread", "GFLOP/s", (0..32).map(|thread| (1, Some(thread), json!(vec![5.5; 60]))));
    bench.import_archived(2, 1, 3600, json!({ "flops_any": of_threads }), json!({ "numHwthreads": 32 }));
}

/// Starts a gateway with the measured jobs and five tasks of similar names, and returns what the scripts are given.
fn start(bench: &Bench) -> (Gateway, Value) {
    import_measured_jobs(bench);
    let task = |number: u32| {
        let name = format!("Higgs4l_Run3_systematics_with_the_new_calibration_v{number}");
        Ad::completed(10 + number, 60, 1).text("JobBatchName", &name).text("MATCH_GLIDEIN_CMSSite", "T2_Test")
    };
    bench.import(&history(&Vec::from_iter((1..=5).map(task))));
    let csv = bench.write("leak.csv", ldms(1, leak(200..450)));
    let gateway = Gateway::start(bench, &["serve"]);
    let given = json!({ "url": gateway.url, "token": gateway.admin_token, "start": START, "csv": csv });
    (gateway, given)
}

#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn input_is_neither_lost_nor_doubled_and_reports_show_what_was_chosen() {
    let bench = Bench::new();
    let (_gateway, given) = start(&bench);
    for script in ["forms.mjs", "report-choices.mjs"] {
        in_browser(script, given.clone());
    }
}

#[test]
#[ignore = "needs Chromium and Firefox: run tests/run --all"]
fn the_main_paths_work_by_touch_on_a_phone_and_in_firefox() {
    let bench = Bench::new();
    let (_gateway, given) = start(&bench);
    for script in ["phone.mjs", "firefox.mjs"] {
        in_browser(script, given.clone());
    }
}

#[test]
fn diagnose_says_that_a_workbook_is_no_csv_file() {
    let bench = Bench::new();
    let workbook = bench.write("run.xlsx", b"PK\x03\x04\x14\0\x06\0");
    let output = command(binary("gridscope")).args(["diagnose", &workbook]).output().unwrap();
    assert!(!output.status.success());
    assert_mentions(&text(&output.stderr), &["run.xlsx", "this is a workbook", "save the sheet as CSV"]);
}
