//! The gateway's own small records, including the list of damaged values.

use rusqlite::{Connection, OptionalExtension};

use super::connection::Database;
use crate::damage::Damage;
use crate::error::Result;
use crate::record_table::RecordTable;

/// Writes a record with an upsert, which writes one page. REPLACE would move the row, and write three pages.
const UPSERT_RECORD: &str = "INSERT INTO shelves VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET json = excluded.json";

impl Database {
    /// Writes a record, or deletes it if `json` is `None`.
    pub fn put_record(&self, table: RecordTable, key: &str, json: Option<&str>) -> Result<()> {
        match json {
            Some(json) => self.connection.prepare_cached(UPSERT_RECORD)?.execute([table.name(), key, json])?,
            None => self.connection.execute("DELETE FROM shelves WHERE shelf = ? AND key = ?", [table.name(), key])?,
        };
        Ok(())
    }

    pub fn get_record(&self, table: RecordTable, key: &str) -> Result<Option<String>> {
        let mut statement = self.connection.prepare_cached("SELECT json FROM shelves WHERE shelf = ? AND key = ?")?;
        Ok(statement.query_row([table.name(), key], |row| row.get(0)).optional()?)
    }

    /// Returns the key and the JSON of each record whose key starts with `prefix`, sorted by key.
    pub fn list_records(&self, table: RecordTable, prefix: &str) -> Result<Vec<(String, String)>> {
        let sql = "SELECT key, json FROM shelves WHERE shelf = ? AND key >= ? AND key < ? ORDER BY key";
        let end = format!("{prefix}{}", char::MAX);
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_and_then([table.name(), prefix, &end], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    pub fn report_damage(&self, damage: &Damage) -> Result<()> {
        report_damage(&self.connection, damage)
    }
}

/// Adds a value to the list of damaged values. `connection` may be an open transaction.
pub fn report_damage(connection: &Connection, damage: &Damage) -> Result<()> {
    for (table, key, json) in damage.records() {
        connection.prepare_cached(UPSERT_RECORD)?.execute([table.name(), key, &json])?;
    }
    Ok(())
}
