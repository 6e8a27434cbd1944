//! The gateway: takes deliveries into a store, and answers GraphQL about them.

mod graphql;
pub mod http;
mod metrics;
mod reads;
mod reconcile;
pub mod tls;
mod tokens;

use std::sync::Arc;

pub use async_graphql::{Request, Response, Variables};
use gridscope_auth::Identity;
pub use gridscope_auth::LOCAL_ORIGIN;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Delivery;
use gridscope_store::{Receipt, Shelf, Store, StoreError};
use serde::{Deserialize, Serialize};

pub use self::graphql::schema_text;
use self::metrics::Metrics;
use self::reads::{Caches, Reads};
pub use self::tokens::Tokens;

fn now() -> UnixSeconds {
    jiff::Timestamp::now().as_second()
}

/// An import, as it is stored under its id.
#[derive(Serialize, Deserialize)]
struct StoredImport {
    format: u32,
    origin: String,
    label: String,
    first_imported: UnixSeconds,
}

pub struct Gateway {
    store: Arc<dyn Store>,
    schema: graphql::Schema,
    caches: Caches,
    metrics: Metrics,
    pub tokens: Tokens,
}

impl Gateway {
    pub fn new(store: Arc<dyn Store>) -> Arc<Gateway> {
        let tokens = Tokens::new(store.clone());
        Arc::new(Gateway { store, schema: graphql::schema(), caches: Caches::new(), metrics: Metrics::new(), tokens })
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Returns once the delivery is durable.
    pub async fn ingest(&self, mut delivery: Delivery) -> Result<Receipt, StoreError> {
        check_origin(&delivery.origin).map_err(StoreError::Refused)?;
        // Recorded first, so that an import that is cut off can still be withdrawn.
        if let Some(import) = &delivery.import
            && self.store.get(Shelf::Imports, &import.id).await?.is_none()
        {
            let stored = StoredImport {
                format: 1,
                origin: delivery.origin.clone(),
                label: import.label.clone(),
                first_imported: now(),
            };
            self.store.put(Shelf::Imports, &import.id, serde_json::to_string(&stored).ok()).await?;
        }
        let records = delivery.batch.jobs.len() as u64;
        let (origin, censuses) = (delivery.origin.clone(), std::mem::take(&mut delivery.batch.censuses));
        let result = self.store.ingest(delivery).await;
        match result {
            Ok(_) => self.metrics.ingested_records.inc_by(records),
            Err(_) => self.metrics.failed_deliveries.inc(),
        };
        let receipt = result?;
        for census in censuses {
            reconcile::reconcile(self.store(), &origin, census).await?;
        }
        Ok(receipt)
    }

    /// Answers within the caller's scope, with the data's freshness under `extensions`.
    pub async fn execute(self: &Arc<Self>, identity: Identity, request: Request) -> Response {
        let began = std::time::Instant::now();
        let response = match self.store.view().await {
            Ok(view) => graphql::execute(Arc::new(Reads::new(self.clone(), identity, view)), request).await,
            Err(error) => Response::from_errors(vec![async_graphql::ServerError::new(error.to_string(), None)]),
        };
        self.metrics.query_seconds.observe(began.elapsed().as_secs_f64());
        self.metrics.failed_queries.inc_by(response.is_err().into());
        response
    }
}

pub fn check_origin(name: &str) -> Result<(), String> {
    let is_valid = (1..=100).contains(&name.len()) && !name.chars().any(|c| c.is_control() || c.is_whitespace());
    if is_valid {
        Ok(())
    } else {
        Err(format!("{name:?} cannot name an origin: use 1 to 100 characters and no spaces"))
    }
}
