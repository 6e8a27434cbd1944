//! `diagnose` and `train`, on made-up runs. The scores on real ones need `GRIDSCOPE_TEST_ANOMALY`, and the real job
//! needs `GRIDSCOPE_TEST_ARCHIVE`.

use std::ops::Range;
use std::process::Output;

use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::*;

fn gridscope(arguments: &[&str]) -> Output {
    command(binary("gridscope")).args(arguments).args(["--format", "json"]).output().unwrap()
}

fn answer(arguments: &[&str]) -> Value {
    serde_json::from_str(&stdout(gridscope(arguments))).unwrap()
}

/// An idle node's LDMS columns for ten minutes, on top of which `mib` are in use at each second.
pub fn ldms(seed: u64, mib: impl Fn(i64) -> i64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut row = |at: i64| {
        let available = (60_000 - mib(at)) * 1024 + random.i64(0..2000);
        format!("{at},67108864,{available},{},{},{},{},1,{}\n", 3 * at, at, 796 * at, 200 * at, 50 * at)
    };
    let header = "time,meminfo.MemTotal,meminfo.MemAvailable,procstat.user,procstat.sys,procstat.idle,procstat.context_switches,\
                  procstat.procs_running,vmstat.pgfault\n";
    (0..600).fold(header.into(), |text: String, at| text + &row(at))
}

pub fn leak(time: Range<i64>) -> impl Fn(i64) -> i64 {
    move |at| if time.contains(&at) { 30 * (at - time.start) } else { 0 }
}

#[track_caller]
fn assert_span(file: &Value, anomaly: &str, time: Range<f64>, slack: f64) {
    let [span] = &file["spans"].as_array().unwrap()[..] else { panic!("{}", file["spans"]) };
    let misses = [("start", time.start), ("end", time.end)].map(|(key, at)| (span[key].as_f64().unwrap() - at).abs());
    assert!(span["anomaly"] == anomaly && misses[0].max(misses[1]) <= slack, "{span}");
}

#[test]
fn a_leak_and_a_memory_eater_are_timed_and_an_idle_nodes_cpus_are_not_judged() {
    let bench = Bench::embedded();
    let eater = |at: i64| if (100..520).contains(&at) && (at - 100) % 105 < 95 { 400 } else { 0 };
    let files =
        [("leak", ldms(1, leak(200..450))), ("eater", ldms(2, eater)), ("calm", ldms(3, |at| 100 * at.min(20)))];
    let [a, b, c] = files.each_ref().map(|(name, content)| bench.write(name, content));
    let found = answer(&["diagnose", &a, &b, &c]);
    assert_span(&found[0], "leak", 200.0..450.0, 15.0);
    assert_span(&found[1], "memeater", 100.0..510.0, 60.0);
    assert_eq!(
        pick(&found, "file verdict"),
        json!([[a, "anomalous"], [b, "anomalous"], [c, "healthy as far as judged"]])
    );
    assert_eq!(
        pick(&found[0]["anomalies"], "verdict"),
        json!([["found"], ["not found"], ["cannot judge"], ["cannot judge"]])
    );
    assert_mentions(&found[0]["anomalies"][0]["features"][0].to_string(), &["rise of memory", "MiB/s"]);

    let gateway = Gateway::start(&bench, &["serve"]);
    let upload = |token, body: &str| gateway.http("POST /diagnose", token, body);
    let uploaded: Value = serde_json::from_str(&upload(Some(&gateway.admin_token), &files[0].1).1).unwrap();
    assert_eq!((&uploaded["spans"], upload(None, &files[0].1).0), (&found[0]["spans"], 401));
    assert_mentions(&upload(Some(&gateway.admin_token), "time,wind\n1,2\n").1, &["memory_used", "wind"]);
}

#[test]
fn an_ordinary_file_reads_like_a_clean_one_and_a_bad_one_is_named_and_spoils_no_other() {
    let (bench, clean) = (Bench::embedded(), ldms(1, leak(200..450)));
    let spans = |content: String| answer(&["diagnose", &bench.write("file.csv", content)])[0]["spans"].take();
    let (header, rows) = clean.split_once('\n').unwrap();
    for variant in [
        format!("\u{feff}Node 7, second try\r\n\r\n{}", clean.replace('\n', "\r\n").replace(',', ";")),
        clean
            .replace(',', "\t")
            .replace("meminfo.", "")
            .replace("procstat.", "")
            .replace("vmstat.", "")
            .replace("time", "#Time"),
        format!("{header}\n{}\n", Vec::from_iter(rows.lines().rev()).join("\n")),
    ] {
        assert_eq!(spans(variant), spans(clean.clone()));
    }
    let minute = |at: i64| format!("2026-05-28 20:{at:02}:00;n1;{},5\n", (4000 + 600 * (at.clamp(10, 40) - 10)) << 20);
    let ours = answer(&[
        "diagnose",
        &bench.write("ours.csv", (0..60).fold("time;host;memory_used\n".to_owned(), |text, at| text + &minute(at))),
    ]);
    assert_span(&ours[0], "leak", 1_779_999_000.0..1_780_000_800.0, 90.0);

    let partial = bench
        .write("partial.csv", clean.replace("vmstat.pgfault", "pgfualt").replace("\n300,67108864,", "\n300,much,"));
    let (empty, other) =
        (bench.write("empty.csv", ""), bench.write("other.csv", "time,meminfo.MemTotal,colour\n1,2,red\n2,2,red\n"));
    let grouped = bench.write("grouped.csv", "time,memory_used,cpu_user\n1,\"1,234\",1\n2,\"1,234\",1\n");
    let wide = bench.write("wide.csv", format!("time,memory_used{}\n1,1\n", ",a".repeat(200_000)));
    let days = bench.write("days.csv", "time,memory_used\n46170.5,1\n46170.6,2\n46170.7,3\n");
    let output = gridscope(&["diagnose", &empty, &partial, &other, &grouped, &days, &wide]);
    assert_mentions(
        &text(&output.stderr),
        &[
            "empty.csv: it is empty",
            "partial.csv: cache and CPU contention cannot be checked, as columns are missing or empty: vmstat.pgfault",
            "partial.csv: unknown columns, which are not used: pgfualt",
            "partial.csv: line 302: meminfo.MemTotal: \"much\" is no number",
            "other.csv: columns are missing or empty: meminfo.MemAvailable;",
            "colour",
            "wide.csv: line 1: it is longer than 256 KiB",
            "grouped.csv: line 2: memory_used: \"1,234\" is 1.234 with decimal commas and 1234 with decimal points",
            "days.csv: the time 46170.5 may be a spreadsheet's count of days",
        ],
    );
    assert!(!output.status.success());
    assert_span(&serde_json::from_slice::<Value>(&output.stdout).unwrap()[0], "leak", 200.0..450.0, 15.0);
}

#[test]
fn a_sites_own_model_is_scored_on_unseen_runs_and_judges_only_what_it_has_learned() {
    let (bench, mut labels) = (Bench::embedded(), "file,anomaly,start,end\n".to_owned());
    for run in 0..10 {
        let time = 100 + 15 * run..300 + 20 * run;
        labels += &format!("run{run}.csv,leak,{},{}\n", time.start, time.end);
        bench.write(&format!("runs/run{run}.csv"), ldms(run as u64, leak(time)));
    }
    let (folder, model) = (bench.write("runs/labels.csv", &labels), bench.write("data/anomaly.model", ""));
    let scores = answer(&["train", &folder, "--output", &model]);
    assert_eq!(pick(&scores[0], "method classes/leak/f1 falseAlarms"), json!(["5-fold by run", 1.0, 0.0]));
    let unseen = ldms(99, leak(250..500));
    let found = answer(&["diagnose", "--model", &model, &bench.write("unseen.csv", &unseen)]);
    assert_span(&found[0], "leak", 250.0..500.0, 15.0);
    assert_eq!(found[0]["anomalies"][1]["reason"], "the model has not been trained for it");
    let gateway = Gateway::start(&bench, &["serve"]);
    assert_mentions(
        &gateway.http("POST /diagnose", Some(&gateway.admin_token), &unseen).1,
        &["this site's own, from 10 runs"],
    );

    bench.write("runs/labels.csv", labels + "run1.csv,drip,1,2\n");
    assert_mentions(&text(&gridscope(&["train", &folder]).stderr), &["labels.csv:12: \"drip\" is none of"]);
}

/// The job is 1404397 of the cluster emmy, from ClusterCockpit's test archive. Its memory is freed every 16 minutes.
#[test]
#[ignore = "needs ClusterCockpit's job archive, in the folder that GRIDSCOPE_TEST_ARCHIVE names"]
fn a_real_job_whose_memory_is_freed_in_cycles_has_no_leak() {
    let archive = std::env::var("GRIDSCOPE_TEST_ARCHIVE").expect("GRIDSCOPE_TEST_ARCHIVE names the archive's folder");
    let bench = Bench::new();
    bench.run(&["import", &archive]);
    let job = bench.json(&["job", "1404397"]);
    let verdicts = &job["anomalies"]["verdicts"];
    assert_eq!(pick(&verdicts[0], "anomaly share nodes"), json!(["leak", 0.0, 0]));
    assert_eq!(pick(&verdicts[1], "anomaly nodes"), json!(["memeater", 0]));
    let rule = job["findings"].as_array().unwrap().iter().find(|finding| finding["rule"] == "memory-leak").unwrap();
    assert_eq!(rule["outcome"], "passed");
}

#[test]
#[ignore = "needs the public runs, in the folder that GRIDSCOPE_TEST_ANOMALY names"]
fn the_default_model_is_what_its_command_builds_and_meets_its_scores() {
    let public = std::env::var("GRIDSCOPE_TEST_ANOMALY").expect("GRIDSCOPE_TEST_ANOMALY names the public runs' folder");
    let bench = Bench::embedded();
    let mut build = command(repository().join("tests/anomaly/build-model"));
    build.args([&public, &bench.path("model"), "--format", "json"]).env("GRIDSCOPE", binary("gridscope"));
    let scores: Vec<Value> = serde_json::from_str(&stdout(build.output().unwrap())).unwrap();
    assert!(
        std::fs::read(bench.path("model")).unwrap()
            == std::fs::read(repository().join("gateway/anomaly/default.model")).unwrap()
    );
    let own = Vec::from_iter(scores.iter().filter(|it| it["pace"] == "fine" && it["variants"] == false));
    let f1 = |scores: &Value, class: &str| scores["classes"][class]["f1"].as_f64().unwrap();
    assert_eq!((own.len(), &own[0]["windows"]), (3, &json!(2508)));
    assert!(
        [("healthy", 0.98), ("leak", 0.98), ("dcopy", 0.95), ("dial", 0.75)]
            .iter()
            .all(|(class, least)| f1(own[0], class) >= *least),
        "{}",
        own[0]
    );
    for (scores, most) in own.iter().zip([0.01, 0.05, 0.05]) {
        assert!(scores["falseAlarms"].as_f64().unwrap() <= most && f1(scores, "leak") >= 0.95, "{scores}");
    }
}
