//! One query's access to an index.
//!
//! A query that takes one search reads the index as it is. A query that takes several first pins a point in time, so
//! that an attempt which changes meanwhile counts exactly once.

use std::sync::Arc;
use std::time::Duration;

use gridscope_schema::field::Field;
use gridscope_store::query::Filter;
use gridscope_store::{Result, StoreError};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::engine::Engine;
use crate::filter::to_query;
use crate::point_in_time::PointInTime;

/// How long a shared point in time is given to new queries while no row changes. The cluster keeps it for longer.
pub const MAX_SHARED_AGE: Duration = Duration::from_secs(20);

pub struct Reader<'a> {
    pub engine: &'a Engine,
    alias: &'a str,
    pinned: OnceCell<Arc<PointInTime>>,
}

impl Engine {
    /// Runs a query on the rows.
    pub async fn read<'a, T, Query>(&'a self, query: impl Fn(Arc<Reader<'a>>) -> Query) -> Result<T>
    where
        Query: Future<Output = Result<T>>,
    {
        self.read_index(&self.layout.rows, query).await
    }

    /// Runs a query. A point in time is lost with any node that has a part of it, and the query then starts again.
    pub async fn read_index<'a, T, Query>(
        &'a self,
        alias: &'a str,
        query: impl Fn(Arc<Reader<'a>>) -> Query,
    ) -> Result<T>
    where
        Query: Future<Output = Result<T>>,
    {
        let mut may_retry = true;
        loop {
            let reader = Arc::new(Reader { engine: self, alias, pinned: OnceCell::new() });
            let result = query(reader.clone()).await;
            let Some(pinned) = Arc::into_inner(reader).and_then(|reader| reader.pinned.into_inner()) else {
                return result;
            };
            if matches!(result, Err(StoreError::Unavailable(_))) {
                self.shared_point.lock().await.take_if(|shared| Arc::ptr_eq(&shared.point, &pinned));
                if std::mem::take(&mut may_retry) {
                    continue;
                }
            } else if let Some(own) = Arc::into_inner(pinned) {
                own.close().await;
            }
            return result;
        }
    }
}

impl Reader<'_> {
    pub fn is_pinned(&self) -> bool {
        self.pinned.initialized()
    }

    /// Makes all later searches see the same rows.
    pub async fn pin(&self) -> Result<()> {
        let connection = &self.engine.connection;
        self.pinned.get_or_try_init(async || PointInTime::open(connection, self.alias).await.map(Arc::new)).await?;
        Ok(())
    }

    /// Like [`Reader::pin`], with a point in time that has checksums.
    pub async fn pin_shared(&self) -> Result<&PointInTime> {
        Ok(self.pinned.get_or_try_init(|| self.engine.shared_point()).await?)
    }

    /// Runs a search. `body` must have a query.
    pub async fn search(&self, body: &Value) -> Result<Value> {
        let Some(point) = self.pinned.get() else { return self.engine.connection.search(self.alias, body).await };
        let mut body = body.clone();
        // A point in time need not apply the filter of the alias, which hides the rows that jobs no longer have.
        if self.alias == self.engine.layout.rows {
            let is_row = to_query(&Filter::Exists(Field::Table));
            body["query"] = json!({ "bool": { "filter": [body["query"].take(), is_row] } });
        }
        point.search(body).await
    }
}
