//! The tables, and the migrations between their formats. SQLite's `user_version` holds the format.

/// The format of release 0.1.0, which is the oldest that can be migrated.
pub const OLDEST_FORMAT: i64 = 3;
/// The database's current format. It also rises when the format of documents does, so a document of an unknown format
/// must be damaged.
pub const FORMAT: i64 = OLDEST_FORMAT + MIGRATIONS.len() as i64;

/// The tables in [`OLDEST_FORMAT`].
///
/// In `jobs`, a changed document gets the next `sequence` number, which is how the indexer finds the change. The
/// document's first sequence number stays as its `number`. A change therefore touches only pages with jobs of about the
/// same age, and no page of the index of ids.
///
/// `supplier` holds a [`crate::export::provenance_key`], and `shelves` holds all [`crate::RecordTable`]s.
const CREATE_TABLES: &str = "
    CREATE TABLE identity (id TEXT NOT NULL) STRICT;
    INSERT INTO identity VALUES (lower(hex(randomblob(16))));
    CREATE TABLE jobs (number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, sequence INTEGER NOT NULL,
        document BLOB NOT NULL) STRICT;
    CREATE TABLE heartbeats (origin TEXT, supplier TEXT, scheduler TEXT, value BLOB NOT NULL,
        PRIMARY KEY (origin, supplier, scheduler)) STRICT;
    CREATE TABLE analyses (origin TEXT, scheduler TEXT, supplier TEXT, value BLOB NOT NULL,
        PRIMARY KEY (origin, scheduler, supplier)) STRICT;
    CREATE TABLE capacity (step INTEGER, origin TEXT, site TEXT, supplier TEXT, at INTEGER NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (step, origin, site, supplier)) STRICT, WITHOUT ROWID;
    CREATE TABLE shelves (shelf TEXT, key TEXT, json TEXT NOT NULL, PRIMARY KEY (shelf, key)) STRICT;
    CREATE TABLE series (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;
    CREATE INDEX jobs_by_sequence ON jobs (sequence);
";

/// The statements that take the tables from each format to the next, starting at [`OLDEST_FORMAT`].
const MIGRATIONS: [&str; 2] = [
    // Format 4 changes the documents, and no table.
    "",
    "CREATE TABLE IF NOT EXISTS summaries (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;",
];

/// Returns the transaction that takes a database from `format` to [`FORMAT`]. A new database has format 0.
pub fn upgrade_script(format: i64) -> String {
    let statements = if format < OLDEST_FORMAT {
        format!("{CREATE_TABLES}{}", MIGRATIONS.concat())
    } else {
        MIGRATIONS[(format - OLDEST_FORMAT) as usize..].concat()
    };
    format!("BEGIN; {statements} PRAGMA user_version = {FORMAT}; COMMIT;")
}
