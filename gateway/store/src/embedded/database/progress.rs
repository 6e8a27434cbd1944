//! Named counters, which say how far some work has come.

use rusqlite::{Connection, OptionalExtension, params};

use crate::error::Result;

/// Returns a counter, or 0 if it has never been set.
pub fn get(connection: &Connection, name: &str) -> Result<i64> {
    let mut statement = connection.prepare_cached("SELECT value FROM progress WHERE name = ?")?;
    Ok(statement.query_row([name], |row| row.get(0)).optional()?.unwrap_or(0))
}

pub fn set(connection: &Connection, name: &str, value: i64) -> Result<()> {
    connection.prepare_cached("REPLACE INTO progress VALUES (?, ?)")?.execute(params![name, value])?;
    Ok(())
}
