//! The table of node metrics.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, Transaction, params};

use super::connection::Database;
use super::records::report_damage;
use crate::damage;
use crate::error::Result;
use crate::series::{Change, Step};

/// Writes a value with an upsert, which writes one page. REPLACE would move the row, and write three pages.
const UPSERT_VALUE: &str = "INSERT INTO series VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value";

impl Database {
    pub fn series_at(&self, key: &str) -> Result<Option<Vec<u8>>> {
        read_value(&self.connection, key)
    }

    pub fn series_within(&self, keys: Range<String>, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let sql = "SELECT key, value FROM series WHERE key >= ? AND key < ? ORDER BY key LIMIT ?";
        let parameters = params![keys.start, keys.end, limit as i64];
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_and_then(parameters, |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    /// Applies all steps in one transaction.
    pub fn change_series(&mut self, steps: &[Step]) -> Result<()> {
        let transaction = self.write_transaction()?;
        for (keys, change) in steps {
            for key in keys {
                change_value(&transaction, key, change)?;
            }
        }
        Ok(transaction.commit()?)
    }
}

fn read_value(connection: &Connection, key: &str) -> Result<Option<Vec<u8>>> {
    let mut statement = connection.prepare_cached("SELECT value FROM series WHERE key = ?")?;
    Ok(statement.query_row([key], |row| row.get(0)).optional()?)
}

fn change_value(transaction: &Transaction, key: &str, change: &Change) -> Result<()> {
    let old_value = read_value(transaction, key)?;
    let (new_value, damage) = damage::apply(change, key, old_value.as_deref())?;
    if let Some(damage) = damage {
        report_damage(transaction, &damage)?;
    }
    if new_value == old_value {
        return Ok(());
    }
    match new_value {
        Some(value) => transaction.prepare_cached(UPSERT_VALUE)?.execute(params![key, value])?,
        None => transaction.prepare_cached("DELETE FROM series WHERE key = ?")?.execute([key])?,
    };
    Ok(())
}
