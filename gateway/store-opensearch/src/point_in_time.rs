//! Points in time, which let several searches see the same rows while jobs keep changing.

use std::sync::Arc;
use std::time::Instant;

use elasticsearch::http::Method;
use gridscope_store::Result;
use gridscope_store::summaries::HourChecksums;
use serde_json::{Value, json};

use crate::connection::Connection;

/// How long the cluster keeps a point in time after its last search, if no gateway closes it.
const KEEP_ALIVE: &str = "30s";
/// Requests with the same preference go to the same copy of each shard.
pub const PREFERENCE: &str = "gridscope";

/// The two products have the same feature under different names.
#[derive(Clone, Copy)]
enum Product {
    OpenSearch,
    Elasticsearch,
}

/// An open point in time. It is closed in the background when it is dropped.
pub struct PointInTime {
    connection: Arc<Connection>,
    product: Product,
    /// `None` once it has been closed.
    id: Option<String>,
    pub opened_at: Instant,
    /// The checksums of its rows. Only a shared point in time has them.
    pub checksums: Arc<HourChecksums>,
}

impl PointInTime {
    pub async fn open(connection: &Arc<Connection>, alias: &str) -> Result<PointInTime> {
        let options = format!("keep_alive={KEEP_ALIVE}&preference={PREFERENCE}");
        let path = format!("{alias}/_search/point_in_time?{options}&allow_partial_pit_creation=false");
        let response = connection.send(Method::Post, &path, None).await?;
        let (product, mut body) = if matches!(response.status, 400 | 405) {
            let path = format!("{alias}/_pit?{options}");
            (Product::Elasticsearch, connection.call::<Value>(Method::Post, &path, &Value::Null).await?)
        } else {
            (Product::OpenSearch, connection.parse_success(response)?)
        };
        let id_member = match product {
            Product::OpenSearch => "pit_id",
            Product::Elasticsearch => "id",
        };
        let Value::String(id) = body[id_member].take() else {
            return Err(connection.unavailable("it has opened no point in time"));
        };
        let connection = connection.clone();
        Ok(PointInTime { connection, product, id: Some(id), opened_at: Instant::now(), checksums: Arc::default() })
    }

    pub async fn search(&self, mut body: Value) -> Result<Value> {
        body["pit"] = json!({ "id": self.id, "keep_alive": KEEP_ALIVE });
        self.connection.search_at("_search", "a point in time", &body).await
    }

    /// Closes the point in time before returning. A command may exit before a task in the background has run.
    pub async fn close(mut self) {
        if let Some(id) = self.id.take() {
            close(self.connection.clone(), self.product, id).await;
        }
    }
}

/// A failure is ignored, because the cluster closes the point in time after [`KEEP_ALIVE`].
async fn close(connection: Arc<Connection>, product: Product, id: String) {
    let (path, body) = match product {
        Product::OpenSearch => ("_search/point_in_time", json!({ "pit_id": [id] })),
        Product::Elasticsearch => ("_pit", json!({ "id": id })),
    };
    _ = connection.call::<Value>(Method::Delete, path, &body).await;
}

impl Drop for PointInTime {
    fn drop(&mut self) {
        if let Some(id) = self.id.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(close(self.connection.clone(), self.product, id));
        }
    }
}
