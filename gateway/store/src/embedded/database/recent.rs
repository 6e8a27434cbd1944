//! The recent changes of one table, which are appended in order and folded into the table later.
//!
//! A change in place rewrites a whole page, and running jobs and nodes change every few minutes. Their changes are
//! therefore appended to one of two tables, `NAME_changes_0` and `NAME_changes_1`, which take turns. At the end of a
//! turn, the keys that did not change during it are folded in from the other table, and that table is emptied. A key
//! that keeps changing is never folded, and emptying a table rewrites none of its pages.
//!
//! The two tables have no index. Each connection keeps its own in memory, and updates it from the appended rows.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use rusqlite::types::FromSql;
use rusqlite::{Connection, ToSql, params};

use super::progress;
use crate::error::Result;

/// The row that holds a key's latest change.
#[derive(Clone, Copy)]
pub struct Location {
    turn: i64,
    pub position: i64,
    /// Whether the change is a deletion, which has no value.
    pub is_deletion: bool,
}

/// The statements for one of the two tables.
struct Statements {
    list: String,
    read: String,
    append: String,
    clear: String,
}

pub struct RecentChanges<K> {
    /// The name of the main table, and of the counter of turns.
    name: &'static str,
    statements: [Statements; 2],
    locations: BTreeMap<K, Location>,
    turn: i64,
    /// The last position in the current turn's table that `locations` includes.
    last_position: i64,
    /// The number of rows in the current turn's table.
    row_count: usize,
    /// Whether `locations` has been updated in the current transaction.
    is_current: bool,
}

impl<K: Ord + Clone + FromSql + ToSql> RecentChanges<K> {
    pub fn new(name: &'static str) -> Self {
        let statements = [0, 1].map(|half| {
            let table = format!("{name}_changes_{half}");
            Statements {
                list: format!("SELECT position, key, value IS NULL FROM {table} WHERE position > ? ORDER BY position"),
                read: format!("SELECT value FROM {table} WHERE position = ?"),
                // With OR FAIL, SQLite does not copy each page in order to undo the single statement.
                append: format!("INSERT OR FAIL INTO {table} VALUES (?, ?, ?)"),
                clear: format!("DELETE FROM {table}"),
            }
        });
        let locations = BTreeMap::new();
        RecentChanges { name, statements, locations, turn: -1, last_position: 0, row_count: 0, is_current: false }
    }

    /// Must be called at the start of each transaction, because another connection may have written.
    pub fn mark_outdated(&mut self) {
        self.is_current = false;
    }

    /// Must be called after a write has been rolled back.
    pub fn forget(&mut self) {
        *self = RecentChanges::new(self.name);
    }

    fn statements(&self, turn: i64) -> &Statements {
        &self.statements[turn.rem_euclid(2) as usize]
    }

    fn catch_up(&mut self, connection: &Connection) -> Result<()> {
        if self.is_current {
            return Ok(());
        }
        let turn = progress::get(connection, self.name)?;
        if turn > self.turn + 1 {
            self.forget();
            self.turn = turn - 1;
        }
        if turn > self.turn {
            self.read_new_rows(connection)?;
            self.start_next_turn();
        }
        self.read_new_rows(connection)?;
        self.is_current = true;
        Ok(())
    }

    fn read_new_rows(&mut self, connection: &Connection) -> Result<()> {
        let mut statement = connection.prepare_cached(&self.statements(self.turn).list)?;
        let mut rows = statement.query([self.last_position])?;
        while let Some(row) = rows.next()? {
            self.note_row(row.get(1)?, row.get(0)?, row.get(2)?);
        }
        Ok(())
    }

    fn note_row(&mut self, key: K, position: i64, is_deletion: bool) {
        self.locations.insert(key, Location { turn: self.turn, position, is_deletion });
        self.last_position = position;
        self.row_count += 1;
    }

    fn start_next_turn(&mut self) {
        self.locations.retain(|_, location| location.turn == self.turn);
        self.turn += 1;
        self.last_position = 0;
        self.row_count = 0;
    }

    /// Returns where a key's latest change is, or `None` if the main table has the key's current value.
    pub fn find<Q: Ord + ?Sized>(&mut self, connection: &Connection, key: &Q) -> Result<Option<Location>>
    where
        K: Borrow<Q>,
    {
        self.catch_up(connection)?;
        Ok(self.locations.get(key).copied())
    }

    /// Returns the changed keys in a range, in order.
    pub fn find_within(
        &mut self,
        connection: &Connection,
        keys: impl RangeBounds<K>,
    ) -> Result<impl Iterator<Item = (&K, &Location)>> {
        self.catch_up(connection)?;
        Ok(self.locations.range(keys))
    }

    pub fn value_at(&self, connection: &Connection, location: Location) -> Result<Option<Vec<u8>>> {
        let mut statement = connection.prepare_cached(&self.statements(location.turn).read)?;
        Ok(statement.query_row([location.position], |row| row.get(0))?)
    }

    /// Appends a change. Positions must rise, and `None` takes the next.
    pub fn append(
        &mut self,
        connection: &Connection,
        position: Option<i64>,
        key: K,
        value: Option<&[u8]>,
    ) -> Result<()> {
        self.catch_up(connection)?;
        let position = position.unwrap_or(self.last_position + 1);
        connection.prepare_cached(&self.statements(self.turn).append)?.execute(params![position, key, value])?;
        self.note_row(key, position, value.is_none());
        Ok(())
    }

    pub fn backlog(&mut self, connection: &Connection) -> Result<Backlog> {
        self.catch_up(connection)?;
        Ok(Backlog { rows: self.row_count, is_empty: self.locations.is_empty() })
    }

    /// Returns the next keys after `after` that have not changed in the current turn.
    pub fn settled(&mut self, connection: &Connection, after: Option<K>, limit: usize) -> Result<Vec<(K, Location)>> {
        self.catch_up(connection)?;
        let keys = self.locations.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let settled = keys.filter(|(_, location)| location.turn < self.turn);
        Ok(settled.take(limit).map(|(key, location)| (key.clone(), *location)).collect())
    }

    /// Empties the previous turn's table, and appends to it from now on. All [`Self::settled`] keys must be folded in.
    pub fn end_turn(&mut self, connection: &Connection) -> Result<()> {
        self.catch_up(connection)?;
        connection.execute(&self.statements(self.turn + 1).clear, [])?;
        progress::set(connection, self.name, self.turn + 1)?;
        self.start_next_turn();
        Ok(())
    }
}

/// How much is waiting to be folded in.
#[derive(Clone, Copy)]
pub struct Backlog {
    /// The number of rows that have been added since the last fold.
    pub rows: usize,
    pub is_empty: bool,
}
