//! The store's errors.

use gridscope_schema::document::FormatError;

use crate::query::MAX_GROUPS;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The same request may work later.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The request is invalid, and will fail again.
    #[error("{0}")]
    Refused(String),
    /// One stored value cannot be decoded.
    #[error("a stored record cannot be read: {0}")]
    Damaged(String),
}

pub type Result<T> = std::result::Result<T, StoreError>;

impl StoreError {
    pub fn too_many_groups() -> Self {
        StoreError::Refused(format!(
            "the answer would have more than {MAX_GROUPS} groups: narrow the filter or the grouping"
        ))
    }
}

impl From<FormatError> for StoreError {
    fn from(error: FormatError) -> Self {
        StoreError::Damaged(error.to_string())
    }
}

/// A cache shares the error of a failed load between all its waiters.
impl From<std::sync::Arc<StoreError>> for StoreError {
    fn from(error: std::sync::Arc<StoreError>) -> Self {
        StoreError::clone(&error)
    }
}

/// Runs blocking work on Tokio's blocking pool. A panic in the work becomes an error.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Unavailable(error.to_string()))?
}
