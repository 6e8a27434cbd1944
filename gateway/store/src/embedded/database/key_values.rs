//! A table of values that is sorted by key, read together with its recent changes.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, params};

use super::recent::{Location, RecentChanges};
use crate::error::Result;

/// A value of this size fills pages of its own, so appending it first would only write it twice.
const LARGE_VALUE_BYTES: usize = 16 << 10;

pub struct KeyValues {
    pub changes: RecentChanges<String>,
    select: String,
    select_range: String,
    upsert: String,
    delete: String,
}

impl KeyValues {
    pub fn new(table: &'static str) -> KeyValues {
        KeyValues {
            changes: RecentChanges::new(table),
            select: format!("SELECT value FROM {table} WHERE key = ?"),
            select_range: format!("SELECT key, value FROM {table} WHERE key >= ? AND key < ? ORDER BY key"),
            // An upsert writes one page. REPLACE would move the row, and write three pages.
            upsert: format!("INSERT INTO {table} VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"),
            delete: format!("DELETE FROM {table} WHERE key = ?"),
        }
    }

    pub fn get(&mut self, connection: &Connection, key: &str) -> Result<Option<Vec<u8>>> {
        match self.changes.find(connection, key)? {
            Some(location) => self.changes.value_at(connection, location),
            None => Ok(connection.prepare_cached(&self.select)?.query_row([key], |row| row.get(0)).optional()?),
        }
    }

    /// Returns the first `limit` values in a range of keys.
    pub fn within(
        &mut self,
        connection: &Connection,
        keys: Range<String>,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut values = Vec::new();
        let mut statement = connection.prepare_cached(&self.select_range)?;
        let mut rows = statement.query([&keys.start, &keys.end])?;
        while values.len() < limit
            && let Some(row) = rows.next()?
        {
            let key: String = row.get(0)?;
            if self.changes.find(connection, &key)?.is_none() {
                values.push((key, row.get(1)?));
            }
        }

        // If the page is full, no later key can be among the first.
        let end = values.last().filter(|_| values.len() == limit).map_or(keys.end.clone(), |(key, _)| key.clone());
        let changed = self.changes.find_within(connection, keys.start.clone()..end)?;
        let present = changed.filter(|(_, location)| !location.is_deletion).take(limit);
        let present: Vec<(String, Location)> = present.map(|(key, location)| (key.clone(), *location)).collect();
        for (key, location) in present {
            values.extend(self.changes.value_at(connection, location)?.map(|value| (key, value)));
        }
        values.sort_by(|(key, _), (other_key, _)| key.cmp(other_key));
        values.truncate(limit);
        Ok(values)
    }

    /// Writes a value, or deletes the key if `value` is `None`.
    pub fn put(&mut self, connection: &Connection, key: &str, value: Option<&[u8]>) -> Result<()> {
        let is_small = value.is_some_and(|value| value.len() < LARGE_VALUE_BYTES);
        if is_small || self.changes.find(connection, key)?.is_some() {
            return self.changes.append(connection, None, key.into(), value);
        }
        self.put_in_place(connection, key, value)
    }

    fn put_in_place(&self, connection: &Connection, key: &str, value: Option<&[u8]>) -> Result<()> {
        match value {
            Some(value) => connection.prepare_cached(&self.upsert)?.execute(params![key, value])?,
            None => connection.prepare_cached(&self.delete)?.execute([key])?,
        };
        Ok(())
    }

    /// Folds in the next settled keys. Returns the last of them, or `None` once the turn has ended.
    pub fn fold(&mut self, connection: &Connection, after: Option<String>, limit: usize) -> Result<Option<String>> {
        let mut settled = self.changes.settled(connection, after, limit)?;
        if settled.is_empty() {
            self.changes.end_turn(connection)?;
        }
        for (key, location) in &settled {
            self.put_in_place(connection, key, self.changes.value_at(connection, *location)?.as_deref())?;
        }
        Ok(settled.pop().map(|(key, _)| key))
    }
}
