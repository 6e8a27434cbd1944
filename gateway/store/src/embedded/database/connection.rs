//! Opens the SQLite file, runs transactions on it, and checks and compacts it as a whole.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};

use super::documents::Documents;
use super::job_ids::JobIds;
use super::key_values::KeyValues;
use super::tables::{self, FILE_PRAGMAS, FORMAT, OLDEST_FORMAT};
use super::upgrade;
use crate::damage::Damage;
use crate::error::{Result, StoreError};

pub const FILE_NAME: &str = "store.sqlite";
pub const RESTORE_ADVICE: &str =
    "With the gateway stopped, move store.sqlite* out of the folder, and run `gridscope restore`";

const PRAGMAS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -32768;
    PRAGMA journal_size_limit = 67108864;
    PRAGMA temp_store = MEMORY;
    PRAGMA secure_delete = FAST;
    PRAGMA wal_autocheckpoint = 6000;
";
const CACHED_STATEMENTS: usize = 100;

/// One connection to the database. Its methods for data must be called within [`Database::read`] or [`Database::write`].
pub struct Database {
    pub(super) connection: Connection,
    pub(super) documents: Documents,
    pub(super) series: KeyValues,
    pub(super) records: KeyValues,
    /// The damaged values that have yet to be added to the list of them.
    pub(super) found_damage: Vec<Damage>,
}

/// A connection that several threads take turns to use.
pub type SharedDatabase = Arc<Mutex<Database>>;

impl Database {
    /// Opens or creates the database at `path`, or in memory if `path` is `None`. Upgrades the file of an earlier release.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let path = path.unwrap_or(Path::new(":memory:"));
        let with_path = |error| store_error(path, &error);
        let connection = Connection::open(path).map_err(with_path)?;
        let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(with_path)?;
        check_format(path, format)?;
        if (OLDEST_FORMAT..FORMAT).contains(&format) {
            drop(connection);
            upgrade::run(path)?;
            return Database::open(Some(path));
        }
        if format == 0 {
            let tables = tables::create_script();
            let script = format!("{FILE_PRAGMAS} {PRAGMAS} BEGIN; {tables} PRAGMA user_version = {FORMAT}; COMMIT;");
            connection.execute_batch(&script).map_err(with_path)?;
        }
        connection.execute_batch(PRAGMAS).map_err(with_path)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        Ok(Database {
            connection,
            documents: Documents::new(),
            series: KeyValues::new("series"),
            records: KeyValues::new("records"),
            found_damage: Vec::new(),
        })
    }

    pub fn into_shared(self) -> SharedDatabase {
        Arc::new(Mutex::new(self))
    }

    /// Returns the database's random id. The index records the id, so that it is never used with another database.
    pub fn identity(&self) -> Result<String> {
        Ok(self.connection.query_row("SELECT id FROM identity", [], |row| row.get(0))?)
    }

    /// Returns the number of rows that this connection has written.
    pub fn total_changes(&self) -> u64 {
        self.connection.total_changes()
    }

    /// Runs `work` on one state of the database.
    pub fn read<T>(&mut self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let output = self.transaction("BEGIN", work);
        if !self.found_damage.is_empty() {
            // A failure to write, as on a full disk, does not fail the read that found the damage.
            _ = self.write(|_| Ok(()));
        }
        output
    }

    /// Runs `work` in a transaction, which is durable if the result is `Ok`, and is undone otherwise.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        // Even a reader holds the write lock now and then, and SQLite waits for it only before a transaction's first read.
        let output = self.transaction("BEGIN IMMEDIATE", |database| {
            let output = work(database)?;
            for damage in std::mem::take(&mut database.found_damage) {
                for (table, key, json) in damage.records() {
                    database.put_record(table, key, Some(&json))?;
                }
            }
            Ok(output)
        });
        self.found_damage.clear();
        output
    }

    fn transaction<T>(&mut self, begin: &str, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        self.documents.ids.mark_outdated();
        self.documents.changes.mark_outdated();
        self.series.changes.mark_outdated();
        self.records.changes.mark_outdated();
        self.connection.prepare_cached(begin)?.execute([])?;
        let mut open = OpenTransaction { changes_before: self.total_changes(), database: self, is_committed: false };
        let output = work(open.database)?;
        open.database.connection.prepare_cached("COMMIT")?.execute([])?;
        open.is_committed = true;
        Ok(output)
    }

    /// Returns the problems that SQLite finds in its pages and indexes.
    pub fn check_integrity(&self) -> Vec<String> {
        let run_check = || -> rusqlite::Result<Vec<String>> {
            self.connection.prepare("PRAGMA integrity_check(10)")?.query_map([], |row| row.get(0))?.collect()
        };
        let mut problems = run_check().unwrap_or_else(|error| vec![error.to_string()]);
        problems.retain(|line| line != "ok");
        problems
    }

    /// Rewrites the file without its free pages, and empties the write-ahead log.
    pub fn compact(&self) -> Result<()> {
        // VACUUM makes a temporary copy of the database, which must not be in memory.
        let vacuum_result = self.connection.execute_batch("PRAGMA temp_store = FILE; VACUUM;");
        self.connection.execute_batch("PRAGMA temp_store = MEMORY;")?;
        vacuum_result?;
        let is_busy: bool = self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if is_busy {
            return Err(StoreError::Unavailable("a long read keeps its log in use".into()));
        }
        Ok(())
    }

    /// Returns the free pages to the file system.
    pub fn shrink(&self) -> Result<()> {
        // The pragma frees one page for each row that is read from its result.
        for row in self.connection.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))? {
            row?;
        }
        Ok(self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }
}

/// Rolls back unless it is committed, also after a panic.
struct OpenTransaction<'a> {
    database: &'a mut Database,
    changes_before: u64,
    is_committed: bool,
}

impl Drop for OpenTransaction<'_> {
    fn drop(&mut self) {
        if self.is_committed {
            return;
        }
        let database = &mut *self.database;
        // After some errors, SQLite has rolled back by itself.
        _ = database.connection.execute_batch("ROLLBACK");
        if database.total_changes() != self.changes_before {
            database.documents.ids = JobIds::default();
            database.documents.changes.forget();
            database.series.changes.forget();
            database.records.changes.forget();
        }
    }
}

fn check_format(path: &Path, format: i64) -> Result<()> {
    let path = path.display();
    if format > FORMAT {
        return Err(StoreError::Refused(format!("{path} has format {format}, which needs a newer gridscope")));
    }
    if (1..OLDEST_FORMAT).contains(&format) {
        return Err(StoreError::Refused(format!(
            "{path} has format {format}, which is older than any release: open it with gridscope 0.1.0 first"
        )));
    }
    Ok(())
}

fn store_error(path: &Path, error: &rusqlite::Error) -> StoreError {
    let is_damaged = matches!(error.sqlite_error_code(), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt));
    let advice = if is_damaged { format!(". {RESTORE_ADVICE}") } else { String::new() };
    StoreError::Unavailable(format!("{}: {error}{advice}", path.display()))
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        store_error(Path::new(FILE_NAME), &error)
    }
}
