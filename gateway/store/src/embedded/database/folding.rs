//! Folds the recent changes and the newest ids into their tables, in short steps.

use super::connection::Database;
use super::job_ids::IdCursor;
use super::recent::Backlog;
use crate::error::Result;

const DOCUMENT_BATCH_SIZE: usize = 2000;
const VALUE_BATCH_SIZE: usize = 1000;
const ID_BATCH_SIZE: usize = 20_000;

/// One thing to fold, and how far the fold has come.
#[derive(Clone)]
pub enum Fold {
    Ids(Option<IdCursor>),
    Documents(Option<i64>),
    Series(Option<String>),
    Records(Option<String>),
}

impl Fold {
    /// The start of each fold.
    pub const ALL: [Fold; 4] = [Fold::Ids(None), Fold::Documents(None), Fold::Series(None), Fold::Records(None)];

    /// Returns the backlog from which a fold is due at once. This bounds the memory of each connection.
    pub fn max_rows(&self) -> usize {
        match self {
            Fold::Ids(_) | Fold::Documents(_) => 1_000_000,
            Fold::Series(_) | Fold::Records(_) => 250_000,
        }
    }
}

impl Database {
    pub fn backlog(&mut self, fold: &Fold) -> Result<Backlog> {
        match fold {
            Fold::Ids(_) => self.documents.ids.backlog(&self.connection),
            Fold::Documents(_) => self.documents.changes.backlog(&self.connection),
            Fold::Series(_) => self.series.changes.backlog(&self.connection),
            Fold::Records(_) => self.records.changes.backlog(&self.connection),
        }
    }

    /// Runs one step of a fold, and returns the next step. Other writes may come between the steps, but no other fold.
    pub fn fold_step(&mut self, fold: Fold) -> Result<Option<Fold>> {
        let connection = &self.connection;
        Ok(match fold {
            Fold::Ids(cursor) => {
                self.documents.ids.fold(connection, cursor, ID_BATCH_SIZE)?.map(|cursor| Fold::Ids(Some(cursor)))
            }
            Fold::Documents(after) => {
                self.documents.fold(connection, after, DOCUMENT_BATCH_SIZE)?.map(|last| Fold::Documents(Some(last)))
            }
            Fold::Series(after) => {
                self.series.fold(connection, after, VALUE_BATCH_SIZE)?.map(|last| Fold::Series(Some(last)))
            }
            Fold::Records(after) => {
                self.records.fold(connection, after, VALUE_BATCH_SIZE)?.map(|last| Fold::Records(Some(last)))
            }
        })
    }
}
