//! What is wrong with the stored data as a whole. Every answer's freshness has it.

use std::sync::Arc;
use std::time::Duration;

use gridscope_runtime::format::counted;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Aggregation, Filter};
use gridscope_store::scope::Scope;
use gridscope_store::{RecordTable, Result, StoreError};

use crate::Gateway;

/// How long one look at the store serves.
pub const LIFE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Warnings {
    /// The stored values that have been found damaged since the last check.
    pub damaged_records: usize,
    pub duplicates: Vec<Duplicates>,
}

/// The jobs of one scheduler that `origin` reports, and that count under another origin.
pub struct Duplicates {
    pub origin: String,
    pub scheduler: String,
    counted_under: String,
    jobs: u64,
}

impl Duplicates {
    pub fn text(&self) -> String {
        let Duplicates { origin, counted_under, jobs, .. } = self;
        format!(
            "{} of {origin} count under {counted_under}, which reports them too. If the two are one site, \
             `gridscope rename {counted_under} {origin} --merge` makes them one",
            counted(*jobs, "job")
        )
    }
}

impl Gateway {
    pub(crate) async fn warnings(&self) -> Result<Arc<Warnings>> {
        let read = async {
            let key = [Field::Origin, Field::Scheduler, Field::DuplicateOf];
            let request = Aggregation::new(Filter::in_table(Table::Duplicates), &key, &[]);
            let groups = self.store.aggregate(&Scope::everything(), request).await?;
            let duplicates = groups.iter().map(|group| {
                let [origin, scheduler, counted_under] =
                    [0, 1, 2].map(|part| group.text(part).unwrap_or_default().into());
                Duplicates { origin, scheduler, counted_under, jobs: group.count }
            });
            // A job that had expired before its origin was renamed, and has been sent again.
            let renames = self.renames().await?;
            let duplicates = duplicates.filter(|found| renames.current(&found.counted_under) != found.origin);
            let damaged_records = self.store.list(RecordTable::Damage).await?.len();
            Ok(Arc::new(Warnings { damaged_records, duplicates: duplicates.collect() }))
        };
        self.warnings.try_get_with((), read).await.map_err(|error| StoreError::clone(&error))
    }
}
