//! The upgrade of a database with the tables of release 0.1.0, through kills and on a full disk. `releases` opens the
//! files that the release itself wrote, which are too small to interrupt.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use super::damage::SmallDisk;
use crate::support::ad::T;
use crate::support::*;

const TO_OLD_TABLES: &str = "
    ALTER TABLE jobs RENAME TO new_jobs;
    CREATE TABLE jobs (number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, sequence INTEGER NOT NULL, document BLOB NOT NULL);
    INSERT INTO jobs SELECT * FROM new_jobs;
    CREATE TABLE shelves AS SELECT substr(key, 1, instr(key, char(9)) - 1) AS shelf,
        substr(key, instr(key, char(9)) + 1) AS key, CAST(value AS TEXT) AS json FROM records;
    DROP TABLE new_jobs; DROP TABLE job_ids; DROP TABLE records; DROP TABLE progress;
    PRAGMA user_version = 3;
";

fn write_old_store(bench: &Bench, jobs: u32) -> String {
    let rows = String::from_iter((1..=jobs).map(|id| format!("{id}|ada|COMPLETED|{T}|60|1\n")));
    bench.import(&format!("JobID|User|State|Start|ElapsedRaw|NCPUS\n{rows}"));
    let path = bench.path("data/store.sqlite");
    rusqlite::Connection::open(&path).unwrap().execute_batch(TO_OLD_TABLES).unwrap();
    std::fs::remove_dir_all(bench.path("data/index")).unwrap();
    path
}

/// Returns the number of jobs in a partial copy, which has a table for them once it has begun.
fn copied_jobs(partial: &str) -> Option<u32> {
    let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE;
    let database = rusqlite::Connection::open_with_flags(partial, flags).ok()?;
    database.query_row("SELECT count(*) FROM jobs", [], |row| row.get(0)).ok()
}

#[test]
fn an_upgrade_that_is_killed_again_and_again_goes_on_and_loses_nothing() {
    let bench = Bench::embedded();
    let path = write_old_store(&bench, 45_000);
    let (old_bytes, partial) = (std::fs::read(&path).unwrap(), format!("{path}.upgrading"));
    let mut progress = Vec::new();
    // Each run is killed a little later after the copy has begun, until one gets through.
    for delay in (0..).map(|run| Duration::from_millis(10 + 10 * run * run)) {
        let mut process = bench.command(&["usage"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !Path::new(&partial).exists() && process.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(delay);
        _ = process.kill();
        process.wait().unwrap();
        if !Path::new(&partial).exists() {
            break;
        }
        assert!(std::fs::read(&path).unwrap() == old_bytes);
        progress.push(copied_jobs(&partial));
    }
    assert!(progress.is_sorted() && !progress.is_empty(), "{progress:?}");
    assert_eq!(pick(&bench.json(&["check"]), "jobs problems"), json!([45_000, 0]));
    assert_eq!(bench.json(&["usage"])[0]["coreSeconds"], 45_000.0 * 60.0);
    // The ids have been copied too.
    bench.import(&format!("JobID|User|State|Start|ElapsedRaw|NCPUS\n7|ada|COMPLETED|{T}|60|1\n"));
    assert_eq!(bench.json(&["check"])["jobs"], 45_000);
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn on_a_real_full_disk_an_upgrade_is_refused_before_it_changes_anything() {
    let bench = Bench::embedded();
    let _disk = SmallDisk::mount(&bench);
    let path = write_old_store(&bench, 2000);
    let old_bytes = std::fs::read(&path).unwrap();
    let filler = bench.write("data/filler", vec![1; 44 << 20]);
    assert_mentions(&text(&bench.try_run(&["usage"]).stderr), &["store.sqlite needs", "has not been changed"]);
    assert!(std::fs::read(&path).unwrap() == old_bytes);

    std::fs::remove_file(filler).unwrap();
    assert_eq!(bench.json(&["check"])["jobs"], 2000);
}
