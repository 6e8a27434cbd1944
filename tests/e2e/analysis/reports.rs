//! Reports of jobs and of periods, as descriptions, CSV and PDF.

use serde_json::{Value, json};

use crate::support::archive::{START, by_node, metric};
use crate::support::gateway::Gateway;
use crate::support::report::{PARTS, column, part};
use crate::support::*;

fn report(gateway: &Gateway, id: u32, choice: &str) -> Value {
    gateway.ask(&format!("{{ jobReport(id: \"{id}\", choice: {{{choice}}}) {{ {PARTS} }} }}"))["jobReport"].take()
}

#[test]
fn lines_are_by_job_node_or_core_and_a_sum_interpolates_one_missing_sample() {
    let bench = Bench::new();
    let data = json!({
        "mem_bw": by_node("B/s", [json!([1, null, 3, 4]), json!([10, 20, 30, 40])]),
        "cpu_user": metric("hwthread", "%", [(1, Some(0), json!([90, 90, 90, 90])), (1, Some(1), json!([10, 10, 10, 30]))]),
        "rapl_power": by_node("W", [json!([100, 100, 100, 100]), json!([300, 300, 300, 300])]),
    });
    bench.import_archived(1, 2, 240, data, json!({ "walltime": 600 }));
    let gateway = Gateway::start(&bench, &["serve"]);
    let lines =
        |title: &str, choice: &str| pick(&part(&report(&gateway, 1, choice), "charts", title)["lines"], "label values");
    for (choice, expected) in [
        ("", json!([["e001", [1.0, null, 3.0, 4.0]], ["e002", [10.0, 20.0, 30.0, 40.0]]])),
        ("by: job", json!([["sum", [11.0, 22.0, 33.0, 44.0]]])),
        ("by: job, combine: mean", json!([["mean", [5.5, 20.0, 16.5, 22.0]]])),
        ("by: job, combine: max", json!([["greatest", [10.0, 20.0, 30.0, 40.0]]])),
        ("by: job, combine: max, points: 2", json!([["greatest", [20.0, 40.0]]])),
        ("by: core, hosts: \"e[002-009]\", points: 2", json!([["e002", [15.0, 35.0]]])),
        (&format!("hosts: \"e002\", points: 2, since: {}", START + 120), json!([["e002", [30.0, 40.0]]])),
    ] {
        assert_eq!(lines("Memory bandwidth", choice), expected, "{choice}");
    }
    for (choice, last) in [("", 60.0), ("combine: sum", 60.0), ("combine: max", 90.0), ("by: core", 90.0)] {
        assert_eq!(lines("CPU in programs", choice)[0][1][3], last, "{choice}");
    }
    assert_eq!(lines("CPU in programs", "by: core")[1][0], "e001 core 1");
    assert_eq!(
        part(&report(&gateway, 1, "points: 1"), "charts", "Memory bandwidth")["lines"][1]["high"],
        json!([40.0])
    );

    let whole = report(&gateway, 1, "statistic: max");
    assert_eq!(column(&whole, "Greatest by node", "Memory bandwidth", "numbers"), json!([4.0, 40.0]));
    assert_eq!(column(&whole, "Not measured", "Category", "texts"), json!(["I/O", "Interconnect", "Temperature"]));
    assert_mentions(&part(&whole, "charts", "CPU in programs").to_string(), &["read on 1 of 2 nodes"]);
    assert_eq!(
        pick(&whole["tiles"], "label value"),
        json!([
            ["Wall time", "4 min"],
            ["Busy cores", "–"],
            ["Peak memory", "–"],
            ["Core-hours", "0.53"],
            ["Energy", "26.7 Wh"]
        ])
    );
    let csv = bench.run(&[
        "report",
        "1",
        "--metric",
        "memory_bandwidth",
        "--host",
        "e001",
        "--format",
        "csv",
        "--output",
        "-",
    ]);
    assert_eq!(
        Vec::from_iter(csv.lines().skip(1).take(2)),
        [
            "memory_bandwidth,Memory bandwidth,e001,B/s,2023-11-14T22:13:20Z,2023-11-14T22:14:20Z,1,1,1",
            "memory_bandwidth,Memory bandwidth,e001,B/s,2023-11-14T22:14:20Z,2023-11-14T22:15:20Z,,,"
        ]
    );
    for (arguments, problem) in [
        ("7", "there is no job \"7\""),
        ("1 --retry 3", "no retry 3"),
        ("1 --until 2019-01", "outside the run"),
        ("1 --metric lod --host e[001-004]", "no samples of lod. note: The job did not run on e[003-004]"),
    ] {
        let arguments = Vec::from_iter(["report", "--output", "-"].into_iter().chain(arguments.split(' ')));
        assert_mentions(&text(&bench.try_run(&arguments).stderr), &[problem]);
    }
}

#[test]
fn a_zoom_onto_an_outage_leaves_it_a_gap() {
    let (bench, start) = (Bench::new(), jiff::Timestamp::now().as_second() - 7200);
    bench.import(&format!(
        "JobID|User|State|Submit|Start|End|NCPUS|NodeList\n1|ada|COMPLETED|{start}|{start}|{}|1|n1\n",
        start + 3600
    ));
    let gateway = Gateway::start(&bench, &["serve"]);
    let readings = [60, 900].map(|first| node::lines("load", "n1", start + first, [2.0; 10]));
    agent::Site::of(&bench, "local", &gateway.url).send_lines(&readings.concat(), "");
    let zoomed = report(&gateway, 1, &format!("since: {}, until: {}", start + 590, start + 910));
    assert_eq!(part(&zoomed, "charts", "Load")["lines"][0]["values"], json!([2.0, null, null, null, null, 2.0]));

    let of_node = |seconds: i64| {
        let choice = format!("since: {}, until: {}", start + 3600 - seconds, start + 3600);
        gateway
            .ask_as(&gateway.admin_token, &format!("{{ nodeReport(node: \"n1\", choice: {{{choice}}}) {{ title }} }}"))
    };
    assert_eq!(of_node(31 * 86_400)["data"]["nodeReport"]["title"], "Node n1");
    assert_mentions(&of_node(31 * 86_400 + 1).to_string(), &["at most 31 days"]);
}

#[test]
fn what_a_limit_leaves_out_is_said() {
    let bench = Bench::new();
    let data = (0..201).map(|number| (format!("own_{number}"), by_node("", [json!([1, 2, 3])]))).collect();
    bench.import_archived(1, 1, 180, Value::Object(data), Value::Null);
    let data = json!({ "cpu_used": by_node("%", (0..129).map(|_| json!([50, 50, 50]))) });
    bench.import_archived(2, 129, 180, data, Value::Null);
    let gateway = Gateway::start(&bench, &["serve"]);
    assert_mentions(&report(&gateway, 1, "")["warnings"].to_string(), &["Only 200 charts are shown"]);
    let judged = gateway.ask("{ attempts(filter: {job: [\"2\"]}, first: 1) { nodes { anomalies { nodes } } } }");
    assert_eq!(judged["attempts"]["nodes"][0]["anomalies"]["nodes"], 128);
}

#[test]
fn a_large_job_has_bands_phases_and_its_odd_node_whether_or_not_its_overview_is_used() {
    let bench = Bench::new();
    let used = |node: usize| {
        (0..60).map(|minute| if node == 77 { 1 } else { node / 4 + if minute < 20 { 10 } else { 60 } }).collect()
    };
    bench.import_archived(1, 101, 3600, json!({ "cpu_used": by_node("%", (1..=101).map(used)) }), Value::Null);
    let gateway = Gateway::start(&bench, &["serve"]);
    let kept = report(&gateway, 1, "");
    assert_eq!(kept, report(&gateway, 1, "points: 240"));
    let chart = part(&kept, "charts", "CPU use");
    assert_eq!(
        pick(
            &chart,
            "kind lines/0/low/30 lines/0/high/30 lines/1/low/30 lines/2/values/30 lines/1/high/30 heat/39/label heat/40"
        ),
        json!(["bands", 1.0, 85.0, 66.0, 72.0, 78.0, "e077", null])
    );
    assert_eq!(kept["changes"], json!([(START + 1200) as f64]));
    assert_mentions(
        &kept["sections"].to_string(),
        &["busiest node was at 68.3 %", "e101, and the idlest e077, at 1 %"],
    );

    let level = || column(&report(&gateway, 1, ""), "Footprint", "Mean", "levels")[0].take();
    assert_eq!(level(), "caution");
    let set = |thresholds: &str| {
        gateway.ask_as(
            &gateway.admin_token,
            &format!("mutation {{ describeSite(site: \"local\", thresholds: [{thresholds}]) }}"),
        )
    };
    set(
        "{metric: \"cpu_used\", caution: 50, alert: 20}, {metric: \"cpu_used\", caution: 99, alert: 98, partition: \"other\"}",
    );
    assert_eq!(level(), "good");
    set("{metric: \"cpu_used\", caution: 20, alert: 50}");
    assert_eq!(level(), "alert");
    assert_mentions(&set("{metric: \"cpu_used\", caution: 20, alert: 500}").to_string(), &["values that it can have"]);
}

#[test]
fn a_periods_report_splits_a_job_between_its_months_and_keeps_to_its_readers_scope() {
    // 2026-06-30 22:00 UTC, for four hours.
    let run =
        |id, user: &str, outcome: &str| format!("{id}|{user}|p-{user}|{outcome}|1782856800|1782856800|1782871200|10\n");
    let bench = Bench::new();
    bench.import(
        &[
            "JobID|User|Account|State|ExitCode|Submit|Start|End|NCPUS\n",
            &run(1, "ada", "COMPLETED|0:0"),
            &run(2, "ben", "FAILED|3:0"),
        ]
        .concat(),
    );
    let monthly = |zone| {
        stdout(
            bench
                .command(&["report", "--site", "local", "--format", "csv", "--output", "-"])
                .env("TZ", zone)
                .output()
                .unwrap(),
        )
    };
    assert!(
        monthly("UTC")
            .starts_with("Month,Site,VO,Core-hours,GPU-hours,Wasted core-hours,\"Wasted, %\",\"CPU efficiency, %\",")
    );
    let rows = |zone| {
        Vec::from_iter(monthly(zone).lines().skip(1).map(|line| Vec::from_iter(line.split(',').take(8)).join(",")))
    };
    assert_eq!(rows("UTC"), ["2026-06,local,,40,0,20,50,", "2026-07,local,,40,0,20,50,"]);
    assert_eq!(rows("Europe/Zurich"), ["2026-07,local,,80,0,40,50,"]);

    let gateway = Gateway::start(&bench, &["serve"]);
    for (role, filter, users, codes, is_partial) in [
        ("support", "", json!(["ada", "ben"]), json!(["3"]), false),
        ("manager", "", json!(["ada", "ben"]), Value::Null, false),
        ("manager", "task: \"2\"", Value::Null, Value::Null, true),
        ("manager", "site: \"local\", task: \"2\"", Value::Null, Value::Null, true),
        ("lead --project p-ben", "project: \"p-ben\"", json!(["ben"]), json!(["3"]), false),
        ("lead --project p-ben", "project: \"p-ada\"", Value::Null, Value::Null, true),
        ("user --user ada", "", json!(["ada"]), Value::Null, true),
    ] {
        let query = format!("{{ periodReport(filter: {{{filter}}}) {{ {PARTS} }} }}");
        let report = gateway.ask_as(&bench.token(role), &query)["data"]["periodReport"].take();
        let seen = (column(&report, "By user", "User", "texts"), column(&report, "Failures", "Exit code", "texts"));
        assert_eq!(
            (seen, report["warnings"].to_string().contains("counts only")),
            ((users, codes), is_partial),
            "{role} {filter}"
        );
    }
}

#[test]
fn hours_that_are_unknown_are_not_reported_as_zero() {
    let bench = Bench::new();
    bench.import_archived(1, 1, 600, json!({}), json!({ "numHwthreads": null }));
    let report =
        Gateway::start(&bench, &["serve"]).ask("{ periodReport { warnings tiles { value } } }")["periodReport"].take();
    assert_eq!(
        pick(&report, "warnings/0 tiles/0/value"),
        json!(["The hours are too low: the cores or the times of 1 attempt are unknown.", "–"])
    );
}

#[test]
#[ignore = "needs poppler: run tests/run --all"]
fn pdfs_have_text_that_can_be_selected_and_no_pictures() {
    let (bench, name) = (Bench::new(), "Расчёт_течения_δοκιμή_大規模計算_".repeat(8));
    bench.write("data/gridscope.toml", "[slurm]\nscripts = true");
    let script = json!({ "metaData": { "jobName": name, "jobScript": "#!/bin/sh\n\tsrun ./fit (1) \\" } });
    bench.import_archived(1, 1, 600, json!({ "cpu_load": by_node("", [json!([1, 2, null, 4, 5, 6])]) }), script);
    bench.import_archived(2, 1, 10, json!({ "cpu_load": by_node("", [json!([3])]) }), Value::Null);
    bench.import_archived(3, 2, 7200, json!({}), json!({ "jobState": "timeout" }));
    let file = bench.path("report.pdf");
    let words = |subject: &str| {
        bench.run(&["report", subject, "--output", &file]);
        assert_eq!(stdout(command("pdfimages").args(["-list", &file]).output().unwrap()).lines().count(), 2);
        stdout(command("pdftotext").args(["-layout", &file, "-"]).output().unwrap())
    };
    let long = words("1");
    assert!(long.split_whitespace().collect::<String>().contains(&name), "{long}");
    assert_mentions(&long, &["Load 1 3.6 6", "srun ./fit (1) \\", "Page 1 of"]);
    assert_mentions(&words("2"), &["Job 2", "10 s", "Load 3 3 3"]);
    assert_mentions(&words("3"), &["time limit", "CPU, load and memory the node agent"]);
    assert_mentions(&words("--project=p"), &["Project p", "2 succeeded, 1 failed", "2023-11 local"]);
}
