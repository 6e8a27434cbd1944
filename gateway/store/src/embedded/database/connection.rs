//! Opens the SQLite file, and checks and compacts it as a whole.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use super::tables::{self, FORMAT, OLDEST_FORMAT};
use crate::error::{Result, StoreError};

pub const FILE_NAME: &str = "store.sqlite";
pub const RESTORE_ADVICE: &str =
    "With the gateway stopped, move store.sqlite* out of the folder, and run `gridscope restore`";

const PRAGMAS: &str = "
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -32768;
    PRAGMA journal_size_limit = 67108864;
    PRAGMA temp_store = MEMORY;
    PRAGMA secure_delete = FAST;
    PRAGMA wal_autocheckpoint = 3000;
";

/// One connection to the database.
pub struct Database {
    pub(super) connection: Connection,
}

/// A connection that several threads take turns to use.
pub type SharedDatabase = Arc<Mutex<Database>>;

impl Database {
    /// Opens or creates the database at `path`, or in memory if `path` is `None`, and migrates its tables.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let path = path.unwrap_or(Path::new(":memory:"));
        let with_path = |error| store_error(path, &error);
        let connection = Connection::open(path).map_err(with_path)?;
        let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(with_path)?;
        check_format(path, format)?;
        connection.execute_batch(PRAGMAS).map_err(with_path)?;
        if format < FORMAT {
            connection.execute_batch(&tables::upgrade_script(format)).map_err(with_path)?;
        }
        Ok(Database { connection })
    }

    pub fn into_shared(self) -> SharedDatabase {
        Arc::new(Mutex::new(self))
    }

    /// Returns the database's random id. The index records the id, so that it is never used with another database.
    pub fn identity(&self) -> Result<String> {
        Ok(self.connection.query_row("SELECT id FROM identity", [], |row| row.get(0))?)
    }

    /// Starts a transaction that takes the write lock at once.
    ///
    /// Even a reader holds that lock now and then, and SQLite waits for it only before a transaction's first read.
    pub(super) fn write_transaction(&mut self) -> Result<Transaction<'_>> {
        Ok(self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?)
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

    /// Returns the free pages to the file system. A file that release 0.1.0 created keeps them until it is compacted.
    pub fn shrink(&self) -> Result<()> {
        // The pragma frees one page for each row that is read from its result.
        for row in self.connection.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))? {
            row?;
        }
        Ok(self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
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
