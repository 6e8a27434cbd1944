//! Errors in Elasticsearch's format.

use std::fmt::Display;

use gridscope_store::StoreError;
use http::StatusCode;
use serde_json::{Value, json};

/// The maximum length of an error's reason. A reason can quote the request, which can be of any length.
const MAX_REASON_CHARACTERS: usize = 1000;

/// An error response of the search API.
#[derive(Debug)]
pub struct EsError {
    pub status: StatusCode,
    /// Elasticsearch's name for the type of error, such as `illegal_argument_exception`.
    kind: &'static str,
    reason: String,
}

pub type Result<T> = std::result::Result<T, EsError>;

impl EsError {
    /// Creates an error. A very long reason is truncated.
    pub fn new(status: StatusCode, kind: &'static str, reason: impl AsRef<str>) -> EsError {
        EsError { status, kind, reason: reason.as_ref().chars().take(MAX_REASON_CHARACTERS).collect() }
    }

    /// Creates the error for a request that is malformed or exceeds a limit.
    pub(crate) fn invalid(reason: impl AsRef<str>) -> EsError {
        EsError::new(StatusCode::BAD_REQUEST, "illegal_argument_exception", reason)
    }

    /// Creates the error for a feature that gridscope does not implement.
    pub(crate) fn unsupported(feature: impl Display) -> EsError {
        let reason = format!("gridscope does not support {feature}");
        EsError::new(StatusCode::BAD_REQUEST, "unsupported_operation_exception", reason)
    }

    /// Returns the body of the error response.
    pub fn to_json(&self) -> Value {
        let cause = json!({ "type": self.kind, "reason": self.reason });
        json!({
            "error": { "root_cause": [cause], "type": self.kind, "reason": self.reason },
            "status": self.status.as_u16(),
        })
    }
}

impl From<StoreError> for EsError {
    fn from(error: StoreError) -> EsError {
        match error {
            StoreError::Refused(reason) => EsError::invalid(reason),
            StoreError::Unavailable(_) | StoreError::Damaged(_) => {
                EsError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable_shards_exception", error.to_string())
            }
        }
    }
}
