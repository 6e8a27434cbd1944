//! One request's access to the rows of one commit, and to the summaries.

use std::sync::Arc;

use async_trait::async_trait;

use super::limits::Limits;
use super::searcher::RowSearcher;
use super::{Embedded, index};
use crate::error::{Result, StoreError, blocking};
use crate::query::{Aggregation, UsageBucket, UsageRequest};
use crate::summaries::{HourChecksums, Source};
use crate::table::GroupTable;

pub struct Reader<'a> {
    store: &'a Embedded,
    searcher: RowSearcher,
    generation: u64,
}

impl<'a> Reader<'a> {
    /// Returns a reader of the last commit.
    pub fn new(store: &'a Embedded) -> Self {
        let (searcher, generation) = store.indexer.searcher();
        Reader { store, searcher, generation }
    }

    /// Runs a search of the index on the blocking pool, once a permit is free. Dropping the future cancels the search.
    pub async fn search<T: Send + 'static>(
        &self,
        max_groups: usize,
        search: impl FnOnce(&RowSearcher) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.store.search_permits.clone().acquire_owned().await;
        let (limits, _cancel_on_drop) = Limits::new(max_groups);
        let searcher = self.searcher.clone().with_limits(limits);
        let result = blocking(move || {
            let _permit = permit;
            search(&searcher)
        })
        .await;
        match result {
            Err(StoreError::Unavailable(problem) | StoreError::Damaged(problem)) => self.handle_failure(problem).await,
            other => other,
        }
    }

    /// Starts a rebuild if the index is damaged. Always returns an error, which says whether the index is damaged.
    ///
    /// A search can also fail or panic because of a bug, so only a wrong checksum counts as damage.
    async fn handle_failure<T>(&self, problem: String) -> Result<T> {
        let _guard = self.store.checksum_lock.lock().await;
        let index = self.searcher.index().clone();
        let Some(damage) = blocking(move || Ok(index::find_damage(&index))).await? else {
            tracing::error!(problem, "a search has failed, although the index is whole");
            return Err(StoreError::Unavailable(format!("a search has failed: {problem}")));
        };
        self.store.indexer.rebuild(Some(self.generation), &damage);
        Err(StoreError::Unavailable("its index was damaged, and is being built again: ask again".into()))
    }
}

#[async_trait]
impl Source for Reader<'_> {
    async fn checksums(&self) -> Result<Arc<HourChecksums>> {
        self.search(0, RowSearcher::checksums).await
    }

    async fn scan_aggregate(&self, max_groups: usize, request: Aggregation) -> Result<GroupTable> {
        self.search(max_groups, move |searcher| searcher.aggregate(&request)).await
    }

    async fn scan_usage(&self, max_groups: usize, request: UsageRequest) -> Result<Vec<UsageBucket>> {
        self.search(max_groups, move |searcher| searcher.usage(&request)).await
    }

    async fn has_summaries(&self) -> Result<bool> {
        self.store.read(|database| database.has_summaries()).await
    }

    async fn summary_keys(&self) -> Result<Vec<String>> {
        self.store.read(|database| database.summary_keys()).await
    }

    async fn summaries_at(&self, keys: Vec<String>) -> Result<Vec<Option<Vec<u8>>>> {
        self.store.read(move |database| keys.iter().map(|key| database.summary(key)).collect()).await
    }

    async fn write_summaries(&self, values: Vec<(String, Option<Vec<u8>>)>) -> Result<()> {
        let is_adding = values.iter().any(|(_, value)| value.is_some());
        if is_adding && let Some(disk) = &self.store.disk {
            disk.ensure_reserve()?;
        }
        self.store.write(move |database| database.write_summaries(&values)).await
    }
}
