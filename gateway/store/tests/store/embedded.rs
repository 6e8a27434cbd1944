use std::fs;
use std::path::Path;

use gridscope_schema::query::{Filter, PageRequest};
use gridscope_schema::scope::Scope;
use gridscope_store::Store;
use gridscope_store::embedded::Embedded;
use tempfile::TempDir;

use crate::sample::{delivery, job};
use crate::suite::count;

fn open() -> (TempDir, Embedded) {
    let folder = TempDir::new().unwrap();
    let store = Embedded::open(folder.path()).unwrap();
    (folder, store)
}

crate::store_suite!(
    #[cfg(test)]
    open()
);

async fn add(folder: &Path, jobs: std::ops::Range<u64>, is_indexed: bool) {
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
    assert!(store.view().await.unwrap().is_complete);
    let rows = store.page(&Scope::everything(), PageRequest::first(Filter::EVERYTHING, &[], 1000)).await.unwrap();
    assert_eq!(rows.rows.len() as u64, rows.total);
    count(&store).await
}

#[tokio::test]
async fn what_was_acknowledged_but_not_indexed_is_found_after_a_restart() {
    let folder = TempDir::new().unwrap();
    add(folder.path(), 0..50, true).await;
    add(folder.path(), 40..80, false).await;
    assert_eq!(count_after_reopening(folder.path()).await, 80);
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
    add(folder.path(), 0..300, true).await;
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
async fn an_index_that_is_ahead_of_a_restored_database_is_rebuilt() {
    let folder = TempDir::new().unwrap();
    let database = folder.path().join("store.sqlite");
    add(folder.path(), 0..10, true).await;
    let backup = fs::read(&database).unwrap();
    add(folder.path(), 10..30, true).await;
    fs::write(&database, backup).unwrap();
    assert_eq!(count_after_reopening(folder.path()).await, 10);
}

#[tokio::test]
async fn tables_of_the_second_format_are_brought_up_to_date() {
    let folder = TempDir::new().unwrap();
    add(folder.path(), 0..10, false).await;
    let back = "DROP INDEX jobs_by_sequence; UPDATE jobs SET sequence = 0; PRAGMA user_version = 2;
                ALTER TABLE jobs RENAME COLUMN sequence TO replaces; ALTER TABLE jobs RENAME COLUMN number TO sequence;";
    rusqlite::Connection::open(folder.path().join("store.sqlite")).unwrap().execute_batch(back).unwrap();
    fs::remove_dir_all(folder.path().join("index")).unwrap();
    add(folder.path(), 5..20, true).await;
    assert_eq!(count_after_reopening(folder.path()).await, 20);
}

#[tokio::test]
async fn a_store_of_a_newer_format_is_refused_untouched() {
    let folder = TempDir::new().unwrap();
    let database = folder.path().join("store.sqlite");
    add(folder.path(), 0..10, true).await;
    rusqlite::Connection::open(&database).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&database).unwrap();
    assert!(Embedded::open(folder.path()).err().unwrap().to_string().contains("needs a newer gridscope"));
    assert_eq!(fs::read(&database).unwrap(), before);
}
