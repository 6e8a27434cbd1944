//! The dashboards in real Chromium. The steps are in `dashboards/web/tests`.

use serde_json::{Value, json};

use crate::support::ad::history;
use crate::support::agent::Site;
use crate::support::archive::by_node;
use crate::support::gateway::Gateway;
use crate::support::*;

#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn each_person_finds_the_simulated_grids_stories_and_its_true_numbers() {
    let bench = Bench::new();
    let (gateway, mut truth) = Gateway::demo(&bench, &[]);
    truth["taskEnds"].take();
    let tokens = json!({
        "admin": gateway.admin_token,
        "physicist": bench.token("user --user alice --origin grid-east"),
        "siteAdmin": bench.token(&format!("site-admin --site {}", truth["blackHole"]["site"].as_str().unwrap())),
        "member": bench.token("user --user veery1 --origin GPU_Zenith"),
        "manager": bench.token("manager"),
    });
    let csv = bench.write("leak.csv", crate::analysis::anomalies::ldms(1, crate::analysis::anomalies::leak(200..450)));
    let scripts = [
        "physicist.mjs",
        "site-admin.mjs",
        "manager.mjs",
        "accounting.mjs",
        "queue.mjs",
        "password.mjs",
        "reports.mjs",
        "diagnosis.mjs",
        "everywhere.mjs",
    ];
    for script in scripts {
        in_browser(script, json!({ "url": gateway.url, "tokens": tokens, "truth": truth, "csv": csv }));
    }
    super::tasks_browser::check_counts_and_csv_files_of_demo(&gateway, &truth);
}

#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn the_recorded_pools_pages_show_its_truth() {
    let bench = Bench::of_capture(VERSIONS[0]);
    let gateway = Gateway::start(&bench, &["serve"]);
    let truth: Value = serde_json::from_slice(&std::fs::read(capture(VERSIONS[0], "truth.json")).unwrap()).unwrap();
    in_browser(
        "recorded.mjs",
        json!({ "url": gateway.url, "link": bench.run(&["open", "--print", "2612"]).trim(), "truth": truth }),
    );
}

#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn an_empty_gateway_says_what_to_do_and_then_shows_hostile_names_live_and_as_text() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let mut site = Site::of(&bench, "a", &gateway.url);
    site.start(&[]);
    let markup = "<script>alert(1)</script><img src=x onerror=alert(2)>";
    let job = |cluster, name| {
        let ad = Ad::completed(cluster, 60, 1)
            .text("JobBatchName", name)
            .text("JobDescription", name)
            .text("MATCH_GLIDEIN_CMSSite", name);
        ad.set("NumHolds", 1)
            .set("LastHoldReasonCode", 13)
            .text("LastHoldReason", name)
            .text("Err", "javascript:alert(3)")
    };
    let given = json!({
        "url": gateway.url, "token": gateway.admin_token, "markup": markup,
        "file": site.files.path("schedd/history"), "history": history(&[job(1, markup), job(2, "=cmd()")]),
    });
    in_browser("hostile.mjs", given);
}

/// Also for each job of the ClusterCockpit archive at `GRIDSCOPE_TEST_ARCHIVE`.
#[test]
#[ignore = "needs Chromium: run tests/run --all"]
fn an_archived_jobs_report_has_the_figures_and_the_gaps_of_its_file() {
    let bench = Bench::new();
    let series = |node: u64| {
        let mut random = fastrand::Rng::with_seed(node);
        (0..400).map(|minute| (node != 3 && minute % 97 < 90).then(|| f64::from(random.u8(20..90)))).collect::<Value>()
    };
    let [load, bandwidth, flops] = ["", "GB/s", "GFLOP/s"].map(|unit| by_node(unit, (0..12).map(series)));
    let data = json!({ "cpu_load": load, "mem_bw": bandwidth, "flops_any": flops });
    let mut folders = vec![bench.import_archived(1, 12, 24_000, data, Value::Null)];
    match std::env::var("GRIDSCOPE_TEST_ARCHIVE") {
        Ok(archive) => {
            bench.run(&["import", &archive]);
            let found =
                stdout(command("find").args([&archive, "-name", "meta.json", "-printf", "%h\n"]).output().unwrap());
            folders.extend(found.lines().map(String::from));
        }
        Err(_) => println!("only a made-up job: GRIDSCOPE_TEST_ARCHIVE names no archive"),
    }
    let gateway = Gateway::start(&bench, &["serve"]);
    for folder in folders {
        in_browser("archived.mjs", json!({ "url": gateway.url, "token": gateway.admin_token, "folder": folder }));
    }
}
