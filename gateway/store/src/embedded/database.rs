//! The SQLite file, which holds everything that cannot be computed again.

use std::ops::Range;
use std::path::Path;

use foldhash::HashMap;
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, Delivery, Heartbeat, MatchClass, QueueAnalysis};
use gridscope_schema::document::{Document, JobId, Provenance, decode, encode};
use gridscope_schema::facts::JobFacts;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior, params};
use serde::de::DeserializeOwned;

use crate::damage::Damage;
use crate::export::{Export, Part, RECORDS_AT_ONCE, supplier};
use crate::{
    CAPACITY_STEP_SECONDS, Edit, Receipt, RecordTable, Result, SchedulerStatus, Step, StoreError, damage, heartbeats,
};

pub const FILE: &str = "store.sqlite";
pub const RESTORE: &str = "With the gateway stopped, move store.sqlite* out of the folder, and run `gridscope restore`";
/// The version of the tables, kept in SQLite's `user_version`.
const FORMAT: i64 = STEPS.len() as i64;
/// The version of the values in `heartbeats`, `capacity` and `analyses`.
const VALUE_FORMAT: u8 = 1;

/// An agent is the supplier ''.
const TABLES: &str = "
    CREATE TABLE identity (id TEXT NOT NULL) STRICT;
    INSERT INTO identity VALUES (lower(hex(randomblob(16))));
    CREATE TABLE jobs (sequence INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, replaces INTEGER NOT NULL,
        document BLOB NOT NULL) STRICT;
    CREATE TABLE heartbeats (origin TEXT, supplier TEXT, scheduler TEXT, value BLOB NOT NULL,
        PRIMARY KEY (origin, supplier, scheduler)) STRICT;
    CREATE TABLE analyses (origin TEXT, scheduler TEXT, supplier TEXT, value BLOB NOT NULL,
        PRIMARY KEY (origin, scheduler, supplier)) STRICT;
    CREATE TABLE capacity (step INTEGER, origin TEXT, site TEXT, supplier TEXT, at INTEGER NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (step, origin, site, supplier)) STRICT, WITHOUT ROWID;
    CREATE TABLE shelves (shelf TEXT, key TEXT, json TEXT NOT NULL, PRIMARY KEY (shelf, key)) STRICT;
";

/// A changed document gets the next sequence number, and that is how the index finds it. Its first stays as its
/// `number`, so that a change touches only pages of jobs of about its age, and none of the index of ids.
const NUMBERED_JOBS: &str = "
    ALTER TABLE jobs RENAME COLUMN sequence TO number;
    ALTER TABLE jobs RENAME COLUMN replaces TO sequence;
    UPDATE jobs SET sequence = number;
    CREATE INDEX jobs_by_sequence ON jobs (sequence);
";

/// Each brings the tables from one version to the next.
/// The version also rises with a document's, so a document of an unknown version is a damaged one.
const STEPS: [&str; 4] =
    [TABLES, "CREATE TABLE series (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;", NUMBERED_JOBS, ""];

const FIND_SERIES: &str = "SELECT value FROM series WHERE key = ?";
/// These write one page, where REPLACE would move the row and so write three.
const SAVE_SERIES: &str = "INSERT INTO series VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value";
const SAVE_ON_SHELF: &str = "INSERT INTO shelves VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET json = excluded.json";
const FIND_DOCUMENT: &str = "SELECT document FROM jobs WHERE id = ?";

pub struct Database(Connection);

pub struct Change {
    pub sequence: i64,
    /// The sequence number of its first version.
    pub number: i64,
    pub id: JobId,
    pub document: Vec<u8>,
}

impl Database {
    /// `None` is a database in memory.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let name = path.unwrap_or(Path::new(":memory:"));
        let named = |error| failure(name, &error);
        let connection = Connection::open(name).map_err(named)?;
        let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(named)?;
        if format > FORMAT {
            return Err(StoreError::Refused(format!(
                "{} has format {format}, which needs a newer gridscope",
                name.display()
            )));
        }
        let settings = "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                        PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY;
                        PRAGMA secure_delete = FAST; PRAGMA wal_autocheckpoint = 3000;";
        connection.execute_batch(settings).map_err(named)?;
        if format < FORMAT {
            let steps = STEPS[format.max(0) as usize..].concat();
            connection
                .execute_batch(&format!("BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT;"))
                .map_err(named)?;
        }
        Ok(Database(connection))
    }

    /// Tells this database from any other, so that an index is never taken for its own by mistake.
    pub fn identity(&self) -> Result<String> {
        Ok(self.0.query_row("SELECT id FROM identity", [], |row| row.get(0))?)
    }

    /// Even a reader holds the write lock now and then, and SQLite waits for it only before a transaction has read.
    fn writing(&mut self) -> Result<Transaction<'_>> {
        Ok(self.0.transaction_with_behavior(TransactionBehavior::Immediate)?)
    }

    pub fn ingest(&mut self, Delivery { origin, import, batch }: Delivery) -> Result<Receipt> {
        let supplier = import.map(|import| import.id);
        let supplier_name = supplier.as_deref().unwrap_or_default();
        let transaction = self.writing()?;
        let receipt = merge_jobs(&transaction, &origin, &supplier, batch.jobs)?;
        for heartbeat in batch.heartbeats {
            save_heartbeat(&transaction, &origin, supplier_name, heartbeat)?;
        }
        for analysis in batch.analyses {
            let values = params![origin, analysis.scheduler, supplier_name, encode(VALUE_FORMAT, &analysis.classes)];
            transaction.execute("REPLACE INTO analyses VALUES (?, ?, ?, ?)", values)?;
        }
        for reading in batch.capacity {
            let site = reading.site_name(&origin).unwrap_or_default();
            transaction
                .prepare_cached(
                    "INSERT INTO capacity VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
                     SET at = excluded.at, value = excluded.value WHERE (excluded.at, excluded.value) > (at, value)",
                )?
                .execute(params![
                    reading.at / CAPACITY_STEP_SECONDS,
                    origin,
                    site,
                    supplier_name,
                    reading.at,
                    encode(VALUE_FORMAT, &reading)
                ])?;
        }
        transaction.commit()?;
        Ok(receipt)
    }

    /// A document with nothing left stays, empty, to tell the index.
    pub fn withdraw(&mut self, origin: &str, supplier: &Provenance) -> Result<u64> {
        let transaction = self.writing()?;
        let last = last_sequence(&transaction)?;
        let (mut done, mut sequence, mut touched) = (0, last, 0);
        loop {
            let changes = changes(&transaction, done, last, 1000)?;
            let Some(end) = changes.last() else { break };
            done = end.sequence;
            for change in changes {
                let Some(mut document) = read(&transaction, change.id, &change.document)? else { continue };
                let is_work = !document.is_manager();
                if document.origin == origin && document.withdraw(supplier) {
                    (sequence, touched) = (sequence + 1, touched + u64::from(is_work));
                    save_document(&transaction, sequence, change.id, true, &document.to_bytes())?;
                }
            }
        }
        for table in ["heartbeats", "analyses"].into_iter().chain(supplier.is_some().then_some("capacity")) {
            let names = [origin, supplier.as_deref().unwrap_or_default()];
            transaction.execute(&format!("DELETE FROM {table} WHERE origin = ? AND supplier = ?"), names)?;
        }
        transaction.commit()?;
        Ok(touched)
    }

    pub fn remove_reports(&mut self, name: &str) -> Result<()> {
        let transaction = self.writing()?;
        for rows in
            ["heartbeats WHERE origin = ?1", "analyses WHERE origin = ?1", "capacity WHERE ?1 IN (origin, site)"]
        {
            transaction.execute(&format!("DELETE FROM {rows}"), [name])?;
        }
        Ok(transaction.commit()?)
    }

    pub fn edit(&mut self, ids: &[JobId], edit: &Edit) -> Result<Receipt> {
        let transaction = self.writing()?;
        let (mut sequence, mut receipt) = (last_sequence(&transaction)?, Receipt::default());
        for &id in ids {
            let stored: Option<Vec<u8>> =
                transaction.prepare_cached(FIND_DOCUMENT)?.query_row([id.0], |row| row.get(0)).optional()?;
            let mut document = read_or_empty(&transaction, id, stored.as_deref())?;
            let was_empty = document.layers.entries().is_empty();
            if edit(id, &mut document) {
                sequence += 1;
                save_document(&transaction, sequence, id, stored.is_some(), &document.to_bytes())?;
                receipt += Receipt::of(was_empty, &document);
            }
        }
        transaction.commit()?;
        Ok(receipt)
    }

    /// What SQLite finds wrong with its pages and indexes.
    pub fn damage(&self) -> Vec<String> {
        let check = || -> rusqlite::Result<Vec<String>> {
            self.0.prepare("PRAGMA integrity_check(10)")?.query_map([], |row| row.get(0))?.collect()
        };
        let mut found = check().unwrap_or_else(|error| vec![error.to_string()]);
        found.retain(|line| line != "ok");
        found
    }

    /// Deletes the heartbeats, queue analyses and readings of capacity that cannot be read, and notes them.
    pub fn remove_damaged_reports(&self) -> Result<()> {
        self.remove_damaged::<heartbeats::Stored>("heartbeats", "a heartbeat")?;
        self.remove_damaged::<Vec<MatchClass>>("analyses", "an analysis of the queue")?;
        self.remove_damaged::<Capacity>("capacity", "a reading of capacity")
    }

    fn remove_damaged<T: DeserializeOwned>(&self, table: &str, what: &str) -> Result<()> {
        let mut damaged = Vec::new();
        let mut statement = self.0.prepare(&format!("SELECT origin, value FROM {table}"))?;
        for row in statement.query_map([], |row| <(String, Vec<u8>)>::try_from(row))? {
            let (origin, bytes) = row?;
            if decode::<T>(VALUE_FORMAT, &bytes).is_err() {
                damaged.push((origin, bytes));
            }
        }
        for (origin, bytes) in damaged {
            self.0.execute(&format!("DELETE FROM {table} WHERE value = ?"), [&bytes])?;
            self.value::<T>(what, &origin, bytes);
        }
        Ok(())
    }

    /// Writes the file anew, which leaves out its free pages, and empties the log.
    pub fn compact(&self) -> Result<()> {
        // The copy that this makes would otherwise be in memory.
        let compacted = self.0.execute_batch("PRAGMA temp_store = FILE; VACUUM;");
        self.0.execute_batch("PRAGMA temp_store = MEMORY;").and(compacted)?;
        let is_busy: bool = self.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if is_busy { Err(StoreError::Unavailable("a long read keeps its log in use".into())) } else { Ok(()) }
    }

    pub fn document(&self, id: JobId) -> Result<Option<Document>> {
        let stored: Option<Vec<u8>> =
            self.0.prepare_cached(FIND_DOCUMENT)?.query_row([id.0], |row| row.get(0)).optional()?;
        stored.map_or(Ok(None), |bytes| read(&self.0, id, &bytes))
    }

    pub fn note(&self, damage: &Damage) -> Result<()> {
        note(&self.0, damage)
    }

    /// Gives the free pages back to the disk. A file that 0.1.0 made keeps them, until it is compacted.
    pub fn shrink(&self) -> Result<()> {
        // The pragma frees one page for each row that is read of it.
        self.0.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<()>>()?;
        Ok(self.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }

    pub fn export(&mut self, part: Part, after: Option<&str>) -> Result<Export> {
        let mut export = Export::default();
        match part {
            Part::Jobs => {
                let mut statement = self.0.prepare("SELECT id, document FROM jobs WHERE id > ? ORDER BY id LIMIT ?")?;
                let mut rows = statement
                    .query(params![after.and_then(JobId::from_hex).unwrap_or_default().0, RECORDS_AT_ONCE as i64])?;
                while let Some(row) = rows.next()? {
                    export.add(JobId(row.get(0)?), &row.get::<_, Vec<u8>>(1)?);
                }
            }
            Part::Capacity => {
                let after: Option<(i64, String, String, String)> = after.and_then(|key| serde_json::from_str(key).ok());
                let (step, origin, site, name) =
                    after.unwrap_or((i64::MIN, String::new(), String::new(), String::new()));
                let mut statement = self.0.prepare(
                    "SELECT json_array(step, origin, site, supplier), origin, supplier, value FROM capacity
                     WHERE (step, origin, site, supplier) > (?, ?, ?, ?) ORDER BY step, origin, site, supplier LIMIT ?",
                )?;
                let mut rows = statement.query(params![step, origin, site, name, RECORDS_AT_ONCE as i64])?;
                while let Some(row) = rows.next()? {
                    let origin: String = row.get(1)?;
                    let reading = self.value::<Capacity>("a reading of capacity", &origin, row.get(3)?);
                    export.batch(&origin, supplier(row.get(2)?)).capacity.extend(reading);
                    export.next = row.get(0)?;
                }
            }
            Part::Reports => {
                for SchedulerStatus { origin, supplier, heartbeat, .. } in self.reports()?.0 {
                    export.batch(&origin, supplier).heartbeats.push(heartbeat);
                }
                let mut statement = self.0.prepare("SELECT origin, scheduler, supplier, value FROM analyses")?;
                let mut rows = statement.query([])?;
                while let Some(row) = rows.next()? {
                    let origin: String = row.get(0)?;
                    let Some(classes) = self.value("an analysis of the queue", &origin, row.get(3)?) else { continue };
                    let analysis = QueueAnalysis { scheduler: row.get(1)?, classes };
                    export.batch(&origin, supplier(row.get(2)?)).analyses.push(analysis);
                }
            }
        }
        Ok(export)
    }

    pub fn changes_after(&self, sequence: i64, limit: usize) -> Result<Vec<Change>> {
        changes(&self.0, sequence, i64::MAX, limit)
    }

    /// The heartbeats, and the sequence number up to which the documents must be indexed for them to hold.
    pub fn reports(&mut self) -> Result<(Vec<SchedulerStatus>, i64)> {
        let snapshot = self.0.transaction()?;
        let stored: Vec<(String, String, Vec<u8>)> = snapshot
            .prepare_cached("SELECT origin, supplier, value FROM heartbeats ORDER BY 1, 2, scheduler")?
            .query_map([], |row| row.try_into())?
            .collect::<rusqlite::Result<_>>()?;
        let last = last_sequence(&snapshot)?;
        drop(snapshot);
        let report = |(origin, name, value): (String, String, Vec<u8>)| {
            Some(self.value::<heartbeats::Stored>("a heartbeat", &origin, value)?.into_report(origin, supplier(name)))
        };
        Ok((stored.into_iter().filter_map(report).collect(), last))
    }

    pub fn capacity(&self, range: Range<UnixSeconds>, only_latest: bool) -> Result<Vec<(String, Capacity)>> {
        let groups = if only_latest { "origin, site" } else { "step, origin, site" };
        let mut statement = self.0.prepare_cached(&format!(
            "SELECT origin, value, max(at) FROM capacity WHERE step BETWEEN ?1 / ?3 AND ?2 / ?3 AND at >= ?1 AND at < ?2
             GROUP BY {groups} ORDER BY 3, origin, site"
        ))?;
        let mut rows = statement.query([range.start, range.end, CAPACITY_STEP_SECONDS])?;
        let mut readings = Vec::new();
        while let Some(row) = rows.next()? {
            let origin: String = row.get(0)?;
            readings.extend(self.value("a reading of capacity", &origin, row.get(1)?).map(|reading| (origin, reading)));
        }
        Ok(readings)
    }

    /// One of an origin's small values. `None` if it is damaged, which is then noted.
    fn value<T: DeserializeOwned>(&self, what: &str, origin: &str, bytes: Vec<u8>) -> Option<T> {
        let note = |problem| _ = self.note(&Damage::new(format!("{what} from {origin}"), problem, None));
        decode(VALUE_FORMAT, &bytes).map_err(note).ok()
    }

    pub fn match_classes(&self, origin: &str, scheduler: &str) -> Result<Vec<MatchClass>> {
        let mut statement = self.0.prepare_cached("SELECT value FROM analyses WHERE origin = ? AND scheduler = ?")?;
        let mut classes = Vec::new();
        for value in statement.query_map([origin, scheduler], |row| row.get::<_, Vec<u8>>(0))? {
            classes
                .extend(self.value::<Vec<MatchClass>>("an analysis of the queue", origin, value?).unwrap_or_default());
        }
        Ok(classes)
    }

    pub fn series_at(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.prepare_cached(FIND_SERIES)?.query_row([key], |row| row.get(0)).optional()?)
    }

    pub fn series_within(&self, keys: Range<String>, most: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let mut statement =
            self.0.prepare_cached("SELECT key, value FROM series WHERE key >= ? AND key < ? ORDER BY key LIMIT ?")?;
        statement
            .query_and_then(params![keys.start, keys.end, most as i64], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect()
    }

    pub fn change_series(&mut self, steps: &[Step]) -> Result<()> {
        let transaction = self.writing()?;
        for (key, change) in steps.iter().flat_map(|(keys, change)| keys.iter().map(move |key| (key, change))) {
            let stored: Option<Vec<u8>> =
                transaction.prepare_cached(FIND_SERIES)?.query_row([key], |row| row.get(0)).optional()?;
            let (changed, damage) = damage::apply(change, key, stored.as_deref())?;
            damage.iter().try_for_each(|damage| note(&transaction, damage))?;
            match changed {
                same if same == stored => 0,
                Some(value) => transaction.prepare_cached(SAVE_SERIES)?.execute(params![key, value])?,
                None => transaction.prepare_cached("DELETE FROM series WHERE key = ?")?.execute([key])?,
            };
        }
        Ok(transaction.commit()?)
    }

    pub fn put(&self, shelf: RecordTable, key: &str, json: Option<&str>) -> Result<()> {
        match json {
            Some(json) => self.0.prepare_cached(SAVE_ON_SHELF)?.execute([shelf.name(), key, json])?,
            None => self.0.execute("DELETE FROM shelves WHERE shelf = ? AND key = ?", [shelf.name(), key])?,
        };
        Ok(())
    }

    pub fn get(&self, shelf: RecordTable, key: &str) -> Result<Option<String>> {
        let mut statement = self.0.prepare_cached("SELECT json FROM shelves WHERE shelf = ? AND key = ?")?;
        Ok(statement.query_row([shelf.name(), key], |row| row.get(0)).optional()?)
    }

    pub fn list(&self, table: RecordTable, prefix: &str) -> Result<Vec<(String, String)>> {
        let sql = "SELECT key, json FROM shelves WHERE shelf = ? AND key >= ? AND key < ? ORDER BY key";
        let end = format!("{prefix}{}", char::MAX);
        let mut statement = self.0.prepare_cached(sql)?;
        statement.query_and_then([table.name(), prefix, &end], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }
}

fn failure(path: &Path, error: &rusqlite::Error) -> StoreError {
    let is_damaged = matches!(error.sqlite_error_code(), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt));
    let advice = if is_damaged { format!(". {RESTORE}") } else { String::new() };
    StoreError::Unavailable(format!("{}: {error}{advice}", path.display()))
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        failure(Path::new(FILE), &error)
    }
}

fn note(connection: &Connection, damage: &Damage) -> Result<()> {
    for (shelf, key, json) in damage.records() {
        connection.prepare_cached(SAVE_ON_SHELF)?.execute([shelf.name(), key, &json])?;
    }
    Ok(())
}

/// `None` if the document is damaged. It is then set aside.
fn read(connection: &Connection, id: JobId, bytes: &[u8]) -> Result<Option<Document>> {
    match Document::from_bytes(bytes) {
        Ok(document) => Ok(Some(document)),
        Err(problem) => note(connection, &Damage::new(damage::job(id), problem, Some(bytes))).map(|()| None),
    }
}

fn read_or_empty(connection: &Connection, id: JobId, stored: Option<&[u8]>) -> Result<Document> {
    Ok(stored.map(|bytes| read(connection, id, bytes)).transpose()?.flatten().unwrap_or_default())
}

fn last_sequence(connection: &Connection) -> Result<i64> {
    Ok(connection.prepare_cached("SELECT coalesce(max(sequence), 0) FROM jobs")?.query_row([], |row| row.get(0))?)
}

fn changes(connection: &Connection, after: i64, last: i64, limit: usize) -> Result<Vec<Change>> {
    let mut statement = connection
        .prepare_cached("SELECT sequence, number, id, document FROM jobs WHERE sequence > ? AND sequence <= ? ORDER BY sequence LIMIT ?")?;
    let read = |row: &rusqlite::Row| {
        Ok(Change { sequence: row.get(0)?, number: row.get(1)?, id: JobId(row.get(2)?), document: row.get(3)? })
    };
    statement.query_and_then([after, last, limit as i64], read)?.collect()
}

fn save_document(transaction: &Transaction, sequence: i64, id: JobId, replaces: bool, document: &[u8]) -> Result<()> {
    // With OR FAIL, SQLite keeps no copy of each page for undoing the one statement. An error undoes the whole batch.
    let statement = match replaces {
        true => "UPDATE OR FAIL jobs SET sequence = ?1, document = ?3 WHERE id = ?2",
        false => "INSERT OR FAIL INTO jobs VALUES (?1, ?2, ?1, ?3)",
    };
    transaction.prepare_cached(statement)?.execute(params![sequence, id.0, document])?;
    Ok(())
}

fn merge_jobs(transaction: &Transaction, origin: &str, supplier: &Provenance, jobs: Vec<JobFacts>) -> Result<Receipt> {
    // A task's jobs keep the order in which they came, as neighbours in a queue tend to change together.
    let mut firsts = HashMap::default();
    let placed = |(place, job): (usize, JobFacts)| {
        let id = JobId::new(origin, &job.key);
        (id, Some(job), *firsts.entry(id).or_insert(place))
    };
    let mut jobs = Vec::from_iter(jobs.into_iter().enumerate().map(placed));
    jobs.sort_by_key(|(id, _, first)| (id.0.first_chunk::<8>().copied(), *first));
    let mut find = transaction.prepare_cached(FIND_DOCUMENT)?;
    let mut sequence = last_sequence(transaction)?;
    let mut receipt = Receipt::default();
    for same_job in jobs.chunk_by_mut(|a, b| a.0 == b.0) {
        let id = same_job[0].0;
        let stored: Option<Vec<u8>> = find.query_row([id.0], |row| row.get(0)).optional()?;
        let mut document = read_or_empty(transaction, id, stored.as_deref())?;
        let is_new = document.layers.entries().is_empty();
        same_job
            .iter_mut()
            .filter_map(|(_, facts, _)| facts.take())
            .for_each(|facts| document.add(origin, supplier, facts));
        let merged = document.to_bytes();
        if stored.as_ref() != Some(&merged) {
            sequence += 1;
            save_document(transaction, sequence, id, stored.is_some(), &merged)?;
            receipt += Receipt::of(is_new, &document);
        }
    }
    Ok(receipt)
}

fn save_heartbeat(transaction: &Transaction, origin: &str, supplier: &str, heartbeat: Heartbeat) -> Result<()> {
    let key = "origin = ? AND supplier = ? AND scheduler = ?";
    let stored: Option<Vec<u8>> = transaction
        .query_row(
            &format!("SELECT value FROM heartbeats WHERE {key}"),
            [origin, supplier, &heartbeat.scheduler],
            |row| row.get(0),
        )
        .optional()?;
    let before: Option<heartbeats::Stored> = stored.and_then(|value| decode(VALUE_FORMAT, &value).ok());
    let scheduler = heartbeat.scheduler.clone();
    let heartbeat = heartbeats::Stored::following(before.as_ref(), heartbeat, clock::now());
    if supplier.is_empty() {
        // An agent reports under no name until it has learned its scheduler's.
        transaction.execute(&format!("DELETE FROM heartbeats WHERE {key}"), [origin, "", ""])?;
    }
    let values = params![origin, supplier, scheduler, encode(VALUE_FORMAT, &heartbeat)];
    transaction.execute("REPLACE INTO heartbeats VALUES (?, ?, ?, ?)", values)?;
    Ok(())
}
