//! Upgrades the file of an earlier release, by copying it into a new file.
//!
//! The old file stays as it is until the new one replaces it by a rename. Each batch is a transaction, so after a kill
//! the copy goes on from its last row.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gridscope_runtime::format;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rusqlite::types::Value;
use rusqlite::{Connection, params};

use super::tables::{FILE_PRAGMAS, FORMAT, create_script};
use super::{job_ids, progress};
use crate::embedded::disk::Disk;
use crate::error::{Result, StoreError};

const PARTIAL_FILE_NAME: &str = "store.sqlite.upgrading";
/// The counter that tells which state of the old file is being copied.
const SOURCE_STAMP: &str = "upgrade";
const BATCH_ROWS: i64 = 20_000;
/// The room that the copy needs besides the size of the old file.
const SPARE_BYTES: u64 = 16 << 20;

/// A large table, which is copied in the order of its key.
struct LargeTable {
    name: &'static str,
    key: &'static str,
    /// A value that sorts before every key.
    before_first: Value,
    /// The old table, and its columns in the order of the new table.
    source: &'static str,
    columns: &'static str,
}

fn large_tables() -> [LargeTable; 3] {
    let table = |name, key, before_first, source, columns| LargeTable { name, key, before_first, source, columns };
    [
        table("jobs", "number", Value::Integer(0), "jobs", "number, id, sequence, document"),
        table("job_ids", "id", Value::Blob(Vec::new()), "jobs", "id, number"),
        table("series", "key", Value::Text(String::new()), "series", "key, value"),
    ]
}

const COPY_SMALL_TABLES: &str = "
    UPDATE identity SET id = (SELECT id FROM old.identity);
    INSERT INTO heartbeats SELECT * FROM old.heartbeats;
    INSERT INTO analyses SELECT * FROM old.analyses;
    INSERT INTO capacity SELECT * FROM old.capacity;
    INSERT INTO records SELECT shelf || char(9) || key, CAST(json AS BLOB) FROM old.shelves;
";

/// Replaces the file at `path`, which nothing may have open, with a file of the current format.
pub fn run(path: &Path) -> Result<()> {
    let partial_path = path.with_file_name(PARTIAL_FILE_NAME);
    let folder = path.parent().unwrap_or(Path::new("."));
    check_disk_space(folder, path, &partial_path)?;
    tracing::info!(file = %path.display(), "upgrading the store");

    let connection = open_partial_file(&partial_path, &path.metadata()?)?;
    if connection.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? != FORMAT {
        connection.execute("ATTACH ? AS old", [path.to_string_lossy()])?;
        copy_large_tables(&connection)?;
        connection.execute_batch(&format!("BEGIN; {COPY_SMALL_TABLES} PRAGMA main.user_version = {FORMAT};"))?;
        let last_number = connection.query_row("SELECT coalesce(max(number), 0) FROM jobs", [], |row| row.get(0))?;
        progress::set(&connection, job_ids::INDEXED_THROUGH, last_number)?;
        connection.execute_batch("COMMIT")?;
    }
    connection.close().map_err(|(_, error)| error)?;
    if path.with_extension("sqlite-wal").exists() {
        let problem = format!("{} cannot be upgraded while another program has it open", path.display());
        return Err(StoreError::Unavailable(problem));
    }
    fs::rename(&partial_path, path)?;
    Ok(fs::File::open(folder)?.sync_all()?)
}

fn check_disk_space(folder: &Path, path: &Path, partial_path: &Path) -> Result<()> {
    let old_bytes = path.metadata()?.len();
    let copied_bytes = partial_path.metadata().map_or(0, |metadata| metadata.len());
    let needed_bytes = (old_bytes + old_bytes / 8 + SPARE_BYTES).saturating_sub(copied_bytes);
    let free_bytes = Disk::new(folder).space()?.free_bytes;
    if free_bytes < needed_bytes {
        return Err(StoreError::Refused(format!(
            "upgrading {} needs {} on its disk, and {} are free. The store has not been changed: free some space, \
             and start again",
            path.display(),
            format::bytes(needed_bytes as f64),
            format::bytes(free_bytes as f64)
        )));
    }
    Ok(())
}

/// Opens the partial copy. Starts a new one if the earlier release has changed the old file since the copy began.
fn open_partial_file(partial_path: &Path, old_file: &fs::Metadata) -> Result<Connection> {
    let stamp = old_file.mtime().wrapping_mul(1_000_000_000).wrapping_add(old_file.mtime_nsec());
    if partial_path.exists() {
        let connection = Connection::open(partial_path)?;
        if progress::get(&connection, SOURCE_STAMP) == Ok(stamp) {
            return Ok(connection);
        }
        drop(connection);
        fs::remove_file(partial_path)?;
    }
    let connection = Connection::open(partial_path)?;
    fs::set_permissions(partial_path, old_file.permissions())?;
    connection.execute_batch(&format!("{FILE_PRAGMAS} BEGIN; {}", create_script()))?;
    progress::set(&connection, SOURCE_STAMP, stamp)?;
    connection.execute_batch("COMMIT")?;
    Ok(connection)
}

fn copy_large_tables(connection: &Connection) -> Result<()> {
    connection.execute_batch("PRAGMA cache_size = -65536")?;
    let count_rows = |table: &str| -> Result<u64> {
        Ok(connection.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))? as u64)
    };
    let style = ProgressStyle::with_template("upgrading the store {wide_bar} {percent} %, {eta} left");
    let bar = ProgressBar::new(0).with_style(style.expect("a valid template")).with_finish(ProgressFinish::AndClear);
    for table in large_tables() {
        bar.inc_length(count_rows(&format!("old.{}", table.source))?);
        bar.inc(count_rows(&format!("main.{}", table.name))?);
    }
    for LargeTable { name, key, before_first, source, columns } in large_tables() {
        let copy = format!(
            "INSERT INTO main.{name} SELECT {columns} FROM old.{source} WHERE {key} > ? ORDER BY {key} LIMIT ?"
        );
        let last_key = format!("SELECT coalesce(max({key}), ?) FROM main.{name}");
        loop {
            let after: Value = connection.query_row(&last_key, [&before_first], |row| row.get(0))?;
            match connection.execute(&copy, params![after, BATCH_ROWS])? {
                0 => break,
                rows => bar.inc(rows as u64),
            }
        }
    }
    Ok(())
}
