//! The recordings of two real pools.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::truth::Evidence;
use crate::support::{truth, *};

const CANARY: &str = "must-not-be-forwarded";

fn imported(version: &str, names: &[&str]) -> Bench {
    let bench = Bench::new();
    names.iter().for_each(|name| _ = bench.run(&["import", &capture(version, name)]));
    bench
}

#[test]
fn both_pools_agree_with_their_truth() {
    for version in VERSIONS {
        for sources in [
            &["spool"][..],
            &["spool/job_queue.log"],
            &["spool/epoch_history", "condor_history.long", "spool-compacted"],
            &[""],
        ] {
            let verdict =
                truth::compare(&imported(version, sources), &capture(version, "truth.json"), Evidence::Everything);
            assert_eq!(verdict, Ok(()), "{version} {sources:?}");
        }
    }
}

#[test]
fn the_last_ads_alone_give_every_attempt_in_each_syntax() {
    for version in VERSIONS {
        let benches = ["long", "new", "json", "xml"]
            .map(|syntax| imported(version, &["condor_history.long", &format!("condor_q.{syntax}")]));
        assert_eq!(
            truth::compare(&benches[0], &capture(version, "truth.json"), Evidence::LastAds),
            Ok(()),
            "{version}"
        );
        // The listings were taken a moment apart.
        let keys =
            "task job name user site host state retry exitCode signal holds reason requestedMemoryBytes started ended";
        benches.iter().for_each(|bench| assert_eq!(pick(&bench.attempts(), keys), pick(&benches[0].attempts(), keys)));
        let before = benches[0].attempts();
        benches[0].run(&["import", &capture(version, "condor_history.jsonl")]);
        assert_eq!(benches[0].attempts(), before);
    }
}

#[test]
fn a_jobs_attempts_add_up_to_the_schedds_own_wall_time() {
    for version in VERSIONS {
        let listing = command(binary("gridscope-agent"))
            .args(["ads", &capture(version, "condor_history.long"), "--constraint", "JobUniverse == 5"])
            .args(["--af", "strcat(ClusterId, \".\", ProcId)", "int(RemoteWallClockTime)"])
            .output();
        let totals = stdout(listing.unwrap());
        assert_eq!(totals.lines().count(), 31);
        for sources in [&["spool"][..], &["condor_history.long"], &["condor_history.long", "spool/epoch_history"]] {
            let attempts = imported(version, sources).attempts();
            for (id, total) in totals.lines().map(|line| line.split_once('\t').unwrap()) {
                let rows = attempts.as_array().unwrap().iter().filter(|row| row["schedulerId"] == id);
                assert_eq!(
                    rows.filter_map(|row| row["wallSeconds"].as_i64()).sum::<i64>().to_string(),
                    total,
                    "{version} {id} {sources:?}"
                );
            }
        }
    }
}

#[test]
fn neither_order_nor_repetition_changes_anything() {
    let mut names = [
        "spool/job_queue.log",
        "spool/epoch_history",
        "spool/history",
        "spool-compacted",
        "condor_q.json",
        "condor_history.long",
    ];
    let answers = |bench: &Bench| {
        [bench.attempts(), bench.json(&["holds", "--list"]), bench.json(&["usage"]), bench.json(&["status"])]
    };
    let expected = answers(&imported(VERSIONS[1], &names));
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..4 {
        random.shuffle(&mut names);
        let bench = imported(VERSIONS[1], &names);
        assert_mentions(&bench.run(&["import", &capture(VERSIONS[1], names[0])]), &["nothing new"]);
        assert_eq!(answers(&bench), expected, "{names:?}");
    }
}

#[test]
fn secrets_stay_out_of_the_data_folder_and_the_logs() {
    for version in VERSIONS {
        let bench = Bench::new();
        let settings = bench.write("settings.toml", "[htcondor]\nextra_attributes = ['*']");
        let import = bench
            .command(&["import", &capture(version, ""), "--config", &settings])
            .env("GRIDSCOPE_LOG", "trace")
            .output()
            .unwrap();
        assert!(import.status.success() && !text(&import.stderr).contains(CANARY));
        assert!(
            bench.stores("strings-running")
                && text(&std::fs::read(capture(version, "spool/job_queue.log")).unwrap()).contains(CANARY)
        );
        assert!(!bench.stores(CANARY));
        assert!(!bench.stores(".ledger"), "a job's arguments are stored");
        let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(bench.path("data").as_ref()), 0o700);
        assert!(bench.stored_files().iter().all(|file| mode(file) == 0o600));
    }
}

#[test]
fn an_expression_cannot_copy_a_secret() {
    let ad = Ad::idle(1).text("ClaimId", CANARY).text("Environment", CANARY).set("Copy", "Environment");
    let bench = Bench::with(&[ad
        .set("JobBatchName", "ClaimId")
        .set("JobDescription", "strcat(Copy)")
        .set("ProjectName", "string(MY)")]);
    assert_eq!(pick(&bench.attempts(), "task"), json!([["1"]]));
    assert!(!bench.stores(CANARY));
}

#[test]
fn gzip_windows_text_and_standard_input_read_like_the_plain_file() {
    for name in ["spool/history", "spool/job_queue.log", "condor_q.json"] {
        let plain = text(&std::fs::read(capture(VERSIONS[0], name)).unwrap());
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(plain.as_bytes()).unwrap();
        let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = imported(VERSIONS[0], &[name]).attempts();
        for content in [gzip.finish().unwrap(), windows.into_bytes(), utf16] {
            let (from_file, from_pipe) = (Bench::new(), Bench::new());
            let path = from_file.write("saved", content);
            from_file.run(&["import", &path]);
            stdout(from_pipe.command(&["import", "-"]).stdin(std::fs::File::open(&path).unwrap()).output().unwrap());
            assert!(from_file.attempts() == expected && from_pipe.attempts() == expected, "{name}");
        }
    }
}

#[test]
fn why_explains_each_kind_of_trouble() {
    for version in VERSIONS {
        let bench = Bench::of_capture(version);
        let first_cause = |subject: &str| -> Value { bench.json(&["why", subject])["causes"][0].take() };
        for (subject, expected) in [
            ("5.0", json!(["failure", "code", null, 1])),
            ("9.0", json!(["removal", "request", null, 1])),
            ("10.0", json!(["hold", "input", 13, 1])),
            ("14.0", json!(["hold", "request", 21, 1])),
            ("17.0", json!(["hold", "scheduler", 26, 1])),
            ("19.0", json!(["hold", "input", 13, 0])),
            ("26.0", json!(["waiting", "request", null, 1])),
            ("2612", json!(["failure", "unknown", 50115, 1])),
        ] {
            assert_eq!(pick(&first_cause(subject), "kind blame code currentJobs"), expected, "{version} {subject}");
        }
        assert_eq!(pick(&first_cause("20.0"), "kind currentJobs"), json!(["eviction", 0]));
        assert_eq!(
            pick(&first_cause(CRAB_TASK), "site host attempts"),
            json!(["T2_XX_Example", "pool.example.org", 3])
        );
        assert_eq!(
            first_cause("25.0")["matching"]["shortfalls"],
            json!([{ "resource": "memory", "requested": 2f64.powi(40), "largest": 2f64.powi(34) }])
        );
        assert_eq!(bench.json(&["why", "skim"])["causes"], json!([]));
        assert_mentions(
            &bench.run(&["why", "25.0"]),
            &["`TARGET.Memory >= RequestMemory` holds for 0 of 1 slot", "would match is 16 GiB"],
        );
        assert_mentions(
            &bench.run(&["why", "14.0"]),
            &["code 21/102", "more memory", "pool.example.org", "condor_release 14.0"],
        );
        assert_mentions(
            &bench.run(&["why", CRAB_TASK, "2"]),
            &["succeeded", "Exit code 8021", "Exit code 8028", "job_log"],
        );
        assert_eq!(pick(&bench.json(&["status", "27"]), "state size"), json!(["succeeded", 2]));
        assert_eq!(
            pick(&bench.json(&["sites"])[0], "site capacity/total/cpus capacity/claimed/cpus"),
            // On 23.9.6, a third slot was still being vacated.
            json!(["T2_XX_Example", 16, if version == VERSIONS[0] { 3 } else { 2 }])
        );
    }
}
