//! `check` on damaged files, and kills in the middle of work on the whole store.

use std::process::Stdio;
use std::time::Instant;

use serde_json::json;

use crate::support::agent::finished;
use crate::support::gateway::Gateway;
use crate::support::*;

/// Changes the middle of a file, or the byte before the first place where it has `near`.
fn spoil(path: &std::path::Path, near: Option<&[u8]>) {
    let mut bytes = std::fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    match near {
        Some(near) => {
            let at = bytes.windows(near.len()).position(|window| window == near).unwrap();
            bytes[at - 1] = 0xc1;
        }
        None => bytes[middle..].iter_mut().take(20_000.min(middle / 2)).for_each(|byte| *byte ^= 0x55),
    }
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn check_rebuilds_a_damaged_index_and_names_damage_that_a_restore_then_mends() {
    let bench = Bench::embedded();
    bench.import(&(finished(1..3000) + &ad::history(&[Ad::completed(5000, 60, 0).text("Owner", "singular")])));
    bench.run(&["backup", &bench.path("backup.gz")]);
    let attempts = bench.attempts();
    assert_mentions(&bench.run(&["check"]), &["The store is sound.", "3,000 jobs"]);

    for kind in ["fast", "store", "term"] {
        let file = bench.stored_files().into_iter().filter(|path| path.extension().is_some_and(|it| it == kind));
        spoil(&file.max_by_key(|path| path.metadata().unwrap().len()).unwrap(), None);
        let output = bench.try_run(&["check"]);
        assert_mentions(&text(&output.stderr), &["has been built again"]);
        assert_mentions(&stdout(output), &["The store is sound now."]);
        assert_eq!(bench.attempts(), attempts);
    }

    // The length before the owner's name becomes a byte that MessagePack never uses.
    let database = std::path::PathBuf::from(bench.path("data/store.sqlite"));
    spoil(&database, Some(b"singular"));
    let output = bench.try_run(&["backup", &bench.path("backup.gz")]);
    assert_mentions(&text(&output.stdout), &["backup.gz.incomplete holds", "2,999 jobs"]);
    assert_eq!(output.status.code(), Some(3));
    let output = bench.try_run(&["check"]);
    assert_mentions(
        &(text(&output.stderr) + &text(&output.stdout)),
        &["is damaged", "gridscope restore", "2,999 jobs"],
    );
    assert_eq!(output.status.code(), Some(3));
    bench.run(&["restore", &bench.path("backup.gz")]);
    assert_eq!((bench.json(&["check"])["problems"].clone(), bench.attempts()), (json!(0), attempts));

    spoil(&database, None);
    let output = bench.try_run(&["check"]);
    assert_mentions(&text(&output.stderr), &["store.sqlite", "gridscope restore"]);
    assert_eq!(output.status.code(), Some(1));

    std::fs::write(&database, "").unwrap();
    let output = bench.try_run(&["backup", &bench.path("backup.gz")]);
    assert_mentions(&text(&output.stderr), &["store.sqlite has been emptied", "gridscope restore"]);
    assert_eq!(Bench::embedded().json(&["restore", &bench.path("backup.gz")])["jobs"], 3000);
}

#[test]
fn kills_during_ingest_backup_restore_and_expiry_lose_and_double_nothing() {
    let seed = std::env::var("GRIDSCOPE_TEST_SEED").map_or(9, |seed| seed.parse().unwrap());
    let (bench, clean, mut random) = (Bench::embedded(), Bench::embedded(), fastrand::Rng::with_seed(seed));
    let ads = Vec::from_iter((1..8000).map(|cluster| Ad::ended_days_ago(cluster, 15 + 30 * i64::from(cluster % 2))));
    let (ads, [backup, unfinished]) =
        (clean.write("ads", ad::history(&ads)), ["backup.gz", "next.gz"].map(|it| clean.path(it)));
    let settings = clean.write("retention.toml", "[retention]\njob_days = 30");
    let (import, expire) = (["import", &ads], ["expire", "--config", &settings]);

    // Each is first timed where nothing stops it, so that the kills fall within it.
    let steps: [(&[&str], &[&str]); 4] = [
        (&import, &import),
        (&["backup", &backup], &["backup", &unfinished]),
        (&expire, &expire),
        (&["restore", &backup], &["restore", &backup]),
    ];
    for (undisturbed, arguments) in steps {
        let began = Instant::now();
        clean.run(undisturbed);
        let length = began.elapsed();
        for _ in 0..3 {
            let gateway = Gateway::start(&bench, &["serve"]);
            let mut command = bench.command(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(length.mul_f64(random.f64()));
            // The command takes the folder over, and is killed a moment later.
            drop(gateway);
            std::thread::sleep(length.mul_f64(random.f64() / 8.0));
            _ = command.kill();
            _ = command.wait();
            if std::fs::exists(&unfinished).unwrap() {
                assert_eq!(Bench::embedded().json(&["restore", &unfinished])["jobs"], 7999);
                std::fs::remove_file(&unfinished).unwrap();
            }
        }
        bench.run(if arguments[0] == "backup" { &["check"] } else { arguments });
        assert_eq!(bench.usage(), clean.usage(), "{arguments:?}");
    }
    assert_eq!(pick(&bench.json(&["check"]), "jobs reindexedJobs problems"), json!([3999, 0, 0]));
    assert_eq!(bench.attempts(), clean.attempts());
}
