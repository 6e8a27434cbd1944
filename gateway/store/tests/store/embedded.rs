//! The embedded engine: the shared suite, and recovery from restarts and damaged files.

use std::fs;
use std::path::Path;

use gridscope_store::embedded::Embedded;
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::summaries::SummaryPass;
use gridscope_store::{JobQueries, JobStore, Store};
use tempfile::TempDir;

use crate::sample::{delivery, job, shifted};
use crate::suite::count;
use crate::summaries::MIN_BLOCK_ROWS;

fn open() -> (TempDir, Embedded) {
    let folder = TempDir::new().unwrap();
    let store = Embedded::open(folder.path()).unwrap().with_min_block_rows(MIN_BLOCK_ROWS);
    (folder, store)
}

crate::store_suite!(
    #[cfg(test)]
    open()
);

/// Opens the store, ingests ended jobs and closes it. Without `is_indexed`, it does not wait for the index.
async fn add_jobs(folder: &Path, jobs: std::ops::Range<u64>, is_indexed: bool) {
    let store = Embedded::open(folder).unwrap();
    store.ingest(delivery(None, jobs.map(|n| job(n, Some(60))))).await.unwrap();
    if is_indexed {
        store.refresh().await.unwrap();
    }
}

async fn count_after_reopening(folder: &Path) -> u64 {
    let store = Embedded::open(folder).unwrap();
    // Damage inside the stored rows shows only when they are read.
    _ = store.page(&Scope::everything(), PageRequest::first(Filter::EVERYTHING, &[], 1000)).await;
    store.refresh().await.unwrap();
    assert!(store.snapshot().await.unwrap().is_complete);
    let rows = store.page(&Scope::everything(), PageRequest::first(Filter::EVERYTHING, &[], 1000)).await.unwrap();
    assert_eq!(rows.rows.len() as u64, rows.total);
    count(&store).await
}

#[tokio::test]
async fn what_was_acknowledged_but_not_indexed_is_found_after_a_restart() {
    let folder = TempDir::new().unwrap();
    add_jobs(folder.path(), 0..50, true).await;
    add_jobs(folder.path(), 40..80, false).await;
    assert_eq!(count_after_reopening(folder.path()).await, 80);
}

/// Eight segments are merged. The last commit deleted rows in every segment except the largest.
#[tokio::test]
async fn a_merge_that_resumes_after_a_restart_keeps_no_replaced_row() {
    let folder = TempDir::new().unwrap();
    let change = async |jobs: Vec<_>| {
        let store = Embedded::open(folder.path()).unwrap();
        store.ingest(delivery(None, jobs)).await.unwrap();
        store.refresh().await.unwrap();
        store
    };
    let ending = |offset: u64| Vec::from_iter((1..7).map(|segment| job(1000 * segment + offset, Some(60))));
    for segment in 0..7 {
        change(Vec::from_iter((0..if segment == 0 { 900 } else { 300 }).map(|n| job(1000 * segment + n, None)))).await;
    }
    change(ending(0)).await;
    let store = change(ending(1)).await;
    let segments = || fs::read_to_string(folder.path().join("index/meta.json")).unwrap().matches("segment_id").count();
    for _ in (0..6000).take_while(|_| segments() > 2) {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    assert!(segments() <= 2);
    drop(store);
    assert_eq!(count(&Embedded::open(folder.path()).unwrap()).await, 900 + 6 * 300);
}

/// If a merge ends just after a failed commit, the merge saves the new rows under the last commit's sequence number.
#[tokio::test]
async fn rows_beyond_the_last_commit_are_not_doubled_after_a_restart() {
    let folder = TempDir::new().unwrap();
    add_jobs(folder.path(), 0..50, true).await;
    let path = folder.path().join("index/meta.json");
    let meta = fs::read_to_string(&path).unwrap();
    assert_eq!(meta.matches(" 50\"").count(), 1);
    fs::write(&path, meta.replace(" 50\"", " 30\"")).unwrap();
    assert_eq!(count_after_reopening(folder.path()).await, 50);
}

#[tokio::test]
async fn a_write_waits_for_a_lock_that_is_held_for_a_moment() {
    let (folder, store) = open();
    let other = rusqlite::Connection::open(folder.path().join("store.sqlite")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let holder = std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        other.execute_batch("COMMIT").unwrap();
    });
    assert_eq!(store.ingest(delivery(None, [job(1, None)])).await.unwrap().new_jobs, 1);
    holder.join().unwrap();
}

#[tokio::test]
async fn a_lost_or_damaged_index_is_rebuilt() {
    let folder = TempDir::new().unwrap();
    let index = folder.path().join("index");
    add_jobs(folder.path(), 0..300, true).await;
    let file = |ending: &str| {
        index
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .find(|path| path.to_string_lossy().ends_with(ending))
            .unwrap()
    };
    let scramble_rows = || {
        let mut bytes = fs::read(file(".store")).unwrap();
        bytes[20..2000].fill(0xff);
        fs::write(file(".store"), bytes)
    };
    let damages: [&dyn Fn() -> std::io::Result<()>; 5] = [
        &|| fs::remove_dir_all(&index),
        &|| fs::write(file("meta.json"), "{"),
        &|| fs::write(file(".fast"), ""),
        &|| fs::remove_file(file(".idx")),
        &scramble_rows,
    ];
    for damage in damages {
        damage().unwrap();
        assert_eq!(count_after_reopening(folder.path()).await, 300);
    }
}

#[tokio::test]
async fn an_index_that_is_lost_while_in_use_is_rebuilt() {
    let (folder, store) = open();
    for step in 1..4 {
        store.ingest(delivery(None, (0..10 * step).map(|n| job(n, Some(60))))).await.unwrap();
        store.refresh().await.unwrap();
        assert_eq!((count(&store).await, store.snapshot().await.unwrap().is_complete), (10 * step, true));
        fs::remove_dir_all(folder.path().join("index")).unwrap();
    }
}

#[tokio::test]
async fn a_rebuild_that_cannot_begin_is_an_error_and_is_tried_again() {
    let (folder, store) = open();
    let index = folder.path().join("index");
    store.ingest(delivery(None, (0..10).map(|n| job(n, Some(60))))).await.unwrap();
    store.refresh().await.unwrap();
    fs::remove_dir_all(&index).unwrap();
    fs::write(&index, "in the way").unwrap();
    assert!(store.verify().await.is_err());
    assert!(!store.snapshot().await.unwrap().is_complete);

    store.ingest(delivery(None, [job(10, Some(60))])).await.unwrap();
    fs::remove_file(&index).unwrap();
    store.refresh().await.unwrap();
    assert_eq!((count(&store).await, store.snapshot().await.unwrap().is_complete), (11, true));
}

#[tokio::test]
async fn an_index_that_is_ahead_of_a_restored_database_is_rebuilt() {
    let folder = TempDir::new().unwrap();
    let database = folder.path().join("store.sqlite");
    add_jobs(folder.path(), 0..10, true).await;
    let backup = fs::read(&database).unwrap();
    add_jobs(folder.path(), 10..30, true).await;
    fs::write(&database, backup).unwrap();
    assert_eq!(count_after_reopening(folder.path()).await, 10);
}

#[tokio::test]
async fn summaries_outlive_a_rebuild_and_a_damaged_summary_is_ignored_until_a_check_repairs_it() {
    let (folder, store) = open();
    store.ingest(delivery(None, (0..300).map(|n| shifted(job(n, Some(60)), -100_000_000)))).await.unwrap();
    store.refresh().await.unwrap();
    let blocks = store.update_summaries(SummaryPass::Complete).await.unwrap().blocks;
    drop(store);
    fs::remove_dir_all(folder.path().join("index")).unwrap();
    let database = rusqlite::Connection::open(folder.path().join("store.sqlite")).unwrap();
    let damage = "UPDATE summaries SET value = substr(value, 2) WHERE key LIKE '%/schedulers'";
    assert_eq!(database.execute(damage, []).unwrap() as u64, blocks);

    let store = Embedded::open(folder.path()).unwrap().with_min_block_rows(MIN_BLOCK_ROWS);
    store.refresh().await.unwrap();
    assert_eq!(store.update_summaries(SummaryPass::Complete).await.unwrap().computed_blocks, 0);
    assert_eq!(count(&store).await, 300);
    for repaired in [blocks, 0] {
        assert_eq!(store.update_summaries(SummaryPass::Check).await.unwrap().repaired_blocks, repaired);
    }

    store.withdraw("lab", &None).await.unwrap();
    store.scrub().await.unwrap();
    assert!(!database.prepare("SELECT 1 FROM summaries").unwrap().exists([]).unwrap());
}

fn set_database_format(folder: &Path, format: i64) {
    let database = rusqlite::Connection::open(folder.join("store.sqlite")).unwrap();
    database.pragma_update(None, "user_version", format).unwrap();
}

#[tokio::test]
async fn a_store_of_an_unsupported_format_is_refused_untouched() {
    let folder = TempDir::new().unwrap();
    let database = folder.path().join("store.sqlite");
    add_jobs(folder.path(), 0..10, true).await;
    for (format, message) in [(99, "needs a newer gridscope"), (2, "is older than any release")] {
        set_database_format(folder.path(), format);
        let before = fs::read(&database).unwrap();
        assert!(Embedded::open(folder.path()).err().unwrap().to_string().contains(message));
        assert_eq!(fs::read(&database).unwrap(), before);
    }
}
