//! The tables. SQLite's `user_version` holds their format.

/// The format of release 0.1.0, which is the oldest that can be upgraded.
pub const OLDEST_FORMAT: i64 = 3;
/// The database's current format. It also rises when the format of documents does, so a document of an unknown format
/// must be damaged.
pub const FORMAT: i64 = 6;

/// The settings that belong to the file. They take effect only before its first table is made.
pub const FILE_PRAGMAS: &str = "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL;";

/// In `jobs`, a changed document gets the next `sequence` number, which is how the indexer finds the change. The
/// document's first sequence number stays as its `number`. `job_ids` is the index of ids, up to the number in
/// `progress`. `supplier` holds a [`crate::export::provenance_key`].
const CREATE_TABLES: &str = "
    CREATE TABLE identity (id TEXT NOT NULL) STRICT;
    INSERT INTO identity VALUES (lower(hex(randomblob(16))));
    CREATE TABLE progress (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE jobs (number INTEGER PRIMARY KEY, id BLOB NOT NULL, sequence INTEGER NOT NULL,
        document BLOB NOT NULL) STRICT;
    CREATE INDEX jobs_by_sequence ON jobs (sequence);
    CREATE TABLE job_ids (id BLOB PRIMARY KEY, number INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE heartbeats (origin TEXT, supplier TEXT, scheduler TEXT, value BLOB NOT NULL,
        PRIMARY KEY (origin, supplier, scheduler)) STRICT;
    CREATE TABLE analyses (origin TEXT, scheduler TEXT, supplier TEXT, value BLOB NOT NULL,
        PRIMARY KEY (origin, scheduler, supplier)) STRICT;
    CREATE TABLE capacity (step INTEGER, origin TEXT, site TEXT, supplier TEXT, at INTEGER NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (step, origin, site, supplier)) STRICT, WITHOUT ROWID;
    CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;
    CREATE TABLE series (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;
    CREATE TABLE summaries (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;
";

/// The tables that have a [`super::recent::RecentChanges`], and the type of their keys.
const TABLES_WITH_CHANGES: [(&str, &str); 3] = [("jobs", "INTEGER"), ("records", "TEXT"), ("series", "TEXT")];

/// Returns the statements that make the tables of an empty database.
pub fn create_script() -> String {
    let mut script = CREATE_TABLES.to_owned();
    for (table, key_type) in TABLES_WITH_CHANGES {
        for half in 0..2 {
            script += &format!(
                "CREATE TABLE {table}_changes_{half} (position INTEGER PRIMARY KEY, key {key_type} NOT NULL, value BLOB) STRICT;"
            );
        }
    }
    script
}
