//! The table of summaries. Unlike the other tables, it can be computed again.

use rusqlite::{OptionalExtension, params};

use super::connection::Database;
use crate::error::Result;

impl Database {
    pub fn has_summaries(&self) -> Result<bool> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM summaries")?.exists([])?)
    }

    pub fn summary_keys(&self) -> Result<Vec<String>> {
        let mut statement = self.connection.prepare_cached("SELECT key FROM summaries")?;
        statement.query_and_then([], |row| Ok(row.get(0)?))?.collect()
    }

    pub fn summary(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let mut statement = self.connection.prepare_cached("SELECT value FROM summaries WHERE key = ?")?;
        Ok(statement.query_row([key], |row| row.get(0)).optional()?)
    }

    /// Stores each value, or deletes the key if the value is `None`.
    pub fn write_summaries(&mut self, values: &[(String, Option<Vec<u8>>)]) -> Result<()> {
        for (key, value) in values {
            match value {
                Some(value) => self.connection.execute("REPLACE INTO summaries VALUES (?, ?)", params![key, value])?,
                None => self.connection.prepare_cached("DELETE FROM summaries WHERE key = ?")?.execute([key])?,
            };
        }
        Ok(())
    }
}
