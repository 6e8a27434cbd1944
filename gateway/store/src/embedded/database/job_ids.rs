//! Finds a document's number by its id.
//!
//! Ids are random, so each new job would rewrite a page of their index. The newest ids are therefore read from `jobs`
//! into memory, and added to `job_ids` many at a time and in order.

use std::collections::BTreeMap;
use std::ops::Bound;

use gridscope_schema::document::JobId;
use rusqlite::{Connection, OptionalExtension, params};

use super::progress;
use super::recent::Backlog;
use crate::error::Result;

/// The counter with the number up to which `job_ids` has every document.
pub const INDEXED_THROUGH: &str = "job_ids";

#[derive(Default)]
pub struct JobIds {
    /// The numbers of the documents after `indexed_through`.
    newest: BTreeMap<JobId, i64>,
    indexed_through: i64,
    /// The highest number that has been read from `jobs`.
    last_number: i64,
    /// Whether `newest` has been updated in the current transaction.
    is_current: bool,
}

/// How far a fold of ids has come.
#[derive(Clone, Copy)]
pub struct IdCursor {
    /// The highest number when the fold began.
    through: i64,
    last_id: JobId,
}

impl JobIds {
    /// Must be called at the start of each transaction, because another connection may have written.
    pub fn mark_outdated(&mut self) {
        self.is_current = false;
    }

    fn catch_up(&mut self, connection: &Connection) -> Result<()> {
        if self.is_current {
            return Ok(());
        }
        self.forget_through(progress::get(connection, INDEXED_THROUGH)?);
        let mut statement =
            connection.prepare_cached("SELECT id, number FROM jobs WHERE number > ? ORDER BY number")?;
        let mut rows = statement.query([self.last_number])?;
        while let Some(row) = rows.next()? {
            self.add(JobId(row.get(0)?), row.get(1)?);
        }
        self.is_current = true;
        Ok(())
    }

    fn forget_through(&mut self, indexed_through: i64) {
        if indexed_through > self.indexed_through {
            self.newest.retain(|_, number| *number > indexed_through);
            self.indexed_through = indexed_through;
            self.last_number = self.last_number.max(indexed_through);
        }
    }

    /// Notes a document that has just been added to `jobs`, after [`JobIds::find`] did not find its id.
    pub fn add(&mut self, id: JobId, number: i64) {
        self.newest.insert(id, number);
        self.last_number = number;
    }

    pub fn find(&mut self, connection: &Connection, id: JobId) -> Result<Option<i64>> {
        self.catch_up(connection)?;
        if let Some(number) = self.newest.get(&id) {
            return Ok(Some(*number));
        }
        let mut statement = connection.prepare_cached("SELECT number FROM job_ids WHERE id = ?")?;
        Ok(statement.query_row([id.0], |row| row.get(0)).optional()?)
    }

    /// Returns the first `limit` ids after `after` with their numbers, in order.
    pub fn list(&mut self, connection: &Connection, after: JobId, limit: usize) -> Result<Vec<(JobId, i64)>> {
        self.catch_up(connection)?;
        let newest = self.newest.range((Bound::Excluded(after), Bound::Unbounded)).take(limit);
        let mut numbers: BTreeMap<JobId, i64> = newest.map(|(id, number)| (*id, *number)).collect();
        let mut statement =
            connection.prepare_cached("SELECT id, number FROM job_ids WHERE id > ? ORDER BY id LIMIT ?")?;
        let mut rows = statement.query(params![after.0, limit as i64])?;
        while let Some(row) = rows.next()? {
            numbers.insert(JobId(row.get(0)?), row.get(1)?);
        }
        Ok(numbers.into_iter().take(limit).collect())
    }

    pub fn backlog(&mut self, connection: &Connection) -> Result<Backlog> {
        self.catch_up(connection)?;
        Ok(Backlog { rows: self.newest.len(), is_empty: self.newest.is_empty() })
    }

    /// Adds the next ids to `job_ids`. Returns `None` once it has all that were there at the first step.
    pub fn fold(
        &mut self,
        connection: &Connection,
        cursor: Option<IdCursor>,
        limit: usize,
    ) -> Result<Option<IdCursor>> {
        self.catch_up(connection)?;
        let through = cursor.map_or(self.last_number, |cursor| cursor.through);
        let start = cursor.map_or(Bound::Unbounded, |cursor| Bound::Excluded(cursor.last_id));
        let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO job_ids VALUES (?, ?)")?;
        let mut next = None;
        for (id, number) in self.newest.range((start, Bound::Unbounded)).take(limit) {
            insert.execute(params![id.0, number])?;
            next = Some(IdCursor { through, last_id: *id });
        }
        if next.is_none() {
            progress::set(connection, INDEXED_THROUGH, through)?;
            self.forget_through(through);
        }
        Ok(next)
    }
}
