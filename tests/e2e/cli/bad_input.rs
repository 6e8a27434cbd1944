//! Damaged and hostile input costs only itself.

use serde_json::json;

use crate::support::ad::history;
use crate::support::*;

/// Imports `content`, which has one thing wrong. Returns the scheduler ids stored, and the complaints.
fn import_damaged(content: impl AsRef<[u8]>) -> (serde_json::Value, String) {
    let bench = Bench::new();
    let output = bench.try_run(&["import", &bench.write("damaged", content)]);
    let complaints = text(&output.stderr);
    assert_eq!(output.status.code(), Some(3), "{complaints}");
    assert_mentions(&complaints, &["skipped 1 "]);
    (pick(&bench.attempts(), "schedulerId"), complaints)
}

#[test]
fn a_damaged_ad_is_named_and_the_rest_is_imported() {
    let whole = |cluster| history(&[Ad::completed(cluster, 60, 0)]);
    let second_ad = whole(1).lines().count() + 1;
    let nested = format!("A = {}1{}", "(".repeat(100_000), ")".repeat(100_000));
    for (middle, complaint) in [
        (format!("not an attribute\n{}", whole(2)), "not of the form Name = value"),
        (format!("Cmd = \"cut\n{}", whole(2)), "the value of Cmd is not an expression"),
        (
            history(&[Ad::completed(2, 60, 0).set("RequestMemory", "1 2 3")]),
            "the value of RequestMemory is not an expression",
        ),
        (history(&[Ad::completed(2, 60, 0).without("JobStatus")]), "the ad has no JobStatus"),
        (format!("{nested}\n{}", whole(2)), "nested more than 200 levels"),
        (format!("A = \"{}\"\n{}", "x".repeat(100 << 20), whole(2)), "over the limit of 8 MiB"),
    ] {
        let (stored, complaints) = import_damaged(whole(1) + &middle + &whole(3));
        assert_eq!(stored, json!([["1.0"], ["3.0"]]));
        assert_mentions(&complaints, &[&format!("damaged:{second_ad}: "), complaint]);
    }
}

#[test]
fn a_real_ad_cut_at_any_line_is_skipped_and_spoils_no_other() {
    let file = text(&std::fs::read(capture(VERSIONS[1], "spool/history.20261225T050044")).unwrap());
    let mut ads = vec![String::new()];
    for line in file.split_inclusive('\n') {
        ads.last_mut().unwrap().push_str(line);
        ads.extend(line.starts_with("***").then(String::new));
    }
    let clean = Bench::new();
    clean.import(&format!("{}{}", ads[0], ads[2]));
    let lines: Vec<&str> = ads[1].split_inclusive('\n').collect();
    for kept in (3..lines.len() - 4).step_by(9) {
        let cut = lines[..kept].concat();
        // With its banner after it, an ad that has lost only a few lines cannot be told from a whole one.
        let with_banner = (kept < lines.len() / 2).then(|| cut.clone() + lines[lines.len() - 1]);
        for middle in [cut.clone(), cut[..cut.len() - 2].into()].into_iter().chain(with_banner) {
            let bench = Bench::new();
            let output = bench.try_run(&["import", &bench.write("history", format!("{}{middle}{}", ads[0], ads[2]))]);
            assert!(
                output.status.code() == Some(3) && bench.attempts() == clean.attempts(),
                "{kept} lines kept: {output:?}"
            );
        }
    }
}

#[test]
fn a_file_that_ends_too_soon_keeps_what_is_whole() {
    let (first, second) = (Ad::completed(1, 60, 0), Ad::completed(2, 60, 0));
    let cut_history = history(std::slice::from_ref(&first)) + &second.to_string();
    let open_transaction =
        format!("107 1 CreationTimestamp 5\n{}{}", first.logged(), second.logged().trim_end_matches("106 \n"));
    for content in [cut_history, open_transaction] {
        assert_eq!(import_damaged(content).0, json!([["1.0"]]));
    }
}

#[test]
fn an_expression_that_exhausts_its_budget_costs_only_its_field() {
    let doubling = (1..=40).fold(Ad::completed(1, 60, 0).text("S0", "x"), |ad, n| {
        ad.set(&format!("S{n}"), format!("strcat(S{0}, S{0})", n - 1))
    });
    let bench = Bench::with(&[doubling.set("RequestMemory", "size(S40)")]);
    assert_eq!(pick(&bench.attempts(), "state requestedMemoryBytes wallSeconds"), json!([["succeeded", null, 60]]));
}

#[test]
fn absurd_counters_make_a_bounded_number_of_attempts() {
    let attempts = Bench::with(&[Ad::completed(1, 60, 0)
        .set("NumJobStarts", 1_000_000_000)
        .without("NumShadowStarts")
        .set("RemoteWallClockTime", 1060)])
    .attempts();
    let rows = attempts.as_array().unwrap();
    assert_eq!((rows.len(), &rows[100]["retry"]), (101, &json!(999_999_999)));
    assert_eq!(rows.iter().map(|row| row["wallSeconds"].as_i64().unwrap()).sum::<i64>(), 1060);
}

#[test]
fn a_transaction_of_a_million_jobs_takes_bounded_memory() {
    let mut log = String::from("107 1 CreationTimestamp 5\n105 \n101 01.-1 Job Machine\n");
    log += "103 01.-1 ClusterId 1\n103 01.-1 Owner \"alice\"\n103 01.-1 QDate 1780000000\n";
    for proc in 0..1_000_000 {
        log += &format!(
            "101 1.{proc} Job Machine\n103 1.{proc} ProcId {proc}\n103 1.{proc} JobStatus 1\n103 1.{proc} Args \"{proc:0200}\"\n"
        );
    }
    let bench = Bench::new();
    let path = bench.write("job_queue.log", log + "106 \n");
    let mut import = bench.command(&["import", &path]).stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut peak_kib = 0;
    while import.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", import.id())).unwrap_or_default();
        let own =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
        peak_kib = peak_kib.max(own.unwrap_or(0));
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    assert!((1..500 << 10).contains(&peak_kib), "{peak_kib} KiB");
    assert_eq!(bench.json(&["status", "1"])["lastRetry"]["pending"], 1_000_000);
}

#[test]
fn what_is_no_scheduler_file_is_refused_by_name() {
    let bench = Bench::new();
    for (path, complaint) in
        [(bench.write("notes.txt", "Dear diary\n"), "this is not a history"), (bench.path("absent"), "No such file")]
    {
        let output = bench.try_run(&["import", &path]);
        assert_eq!(output.status.code(), Some(1));
        assert_mentions(&text(&output.stderr), &[&path, complaint]);
    }
    let output = bench.try_run(&["import", "-", "--config", &bench.write("settings.toml", "[htcondor]\nsight = 'A'")]);
    assert_mentions(&text(&output.stderr), &["settings.toml:2:", "the nearest is `site`"]);
}

#[test]
fn a_cut_gzip_file_keeps_its_whole_ads_and_joined_files_keep_all() {
    let read = |name| std::fs::read(capture(VERSIONS[0], name)).unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut gzip, &read("spool/history")).unwrap();
    let gzip = gzip.finish().unwrap();
    assert!(import_damaged(&gzip[..gzip.len() * 9 / 10]).0.as_array().unwrap().len() > 10);

    let (joined, apart) = (Bench::new(), Bench::new());
    joined.run(&["import", &joined.write("both", [read("spool/history"), read("condor_q.long")].concat())]);
    apart.run(&["import", &capture(VERSIONS[0], "spool/history"), &capture(VERSIONS[0], "condor_q.long")]);
    assert_eq!(joined.attempts(), apart.attempts());
}

#[test]
fn the_other_files_of_a_spool_are_passed_over() {
    let bench = Bench::new();
    bench.write("spool/job_queue.log", format!("107 1 CreationTimestamp 5\n{}", Ad::idle(1).logged()));
    bench.write(
        "spool/Accountantnew.log",
        "107 1 CreationTimestamp 5\n101 Customer.alice * *\n103 Customer.alice Priority 0.5\n",
    );
    bench.write(
        "spool/7/0/cluster7.proc0.subproc0/history",
        history(&[Ad::completed(7, 60, 0).text("Owner", "forged")]),
    );
    bench.run(&["import", &bench.path("spool")]);
    assert_eq!(pick(&bench.attempts(), "user"), json!([["alice"]]));
}

#[test]
fn a_settings_file_that_is_not_utf8_is_refused_because_its_exclusions_would_not_match() {
    let bench = Bench::new();
    let settings = bench.write("latin1.toml", b"[slurm]\nexclude_users = ['j\xfcrgen']\n");
    let jobs = bench.write("sacct", "JobID|User|State\n1|jürgen|FAILED\n");
    let output = bench.try_run(&["import", &jobs, "--config", &settings]);
    assert!(!output.status.success());
    assert_mentions(&text(&output.stderr), &["latin1.toml: line 2 is not UTF-8"]);
}
