//! Errors in Elasticsearch's format.

use std::fmt::Display;

use gridscope_store::StoreError;
use http::StatusCode;
use serde_json::{Value, json};

/// A reason can quote the request, which can be of any length.
const MAX_REASON_CHARACTERS: usize = 1000;

/// An error response of the search API.
#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    /// Elasticsearch's name for the type of error, such as `illegal_argument_exception`.
    kind: &'static str,
    reason: String,
}

pub type Result<T> = std::result::Result<T, Problem>;

impl Problem {
    /// Creates an error. A very long reason is truncated.
    pub fn new(status: StatusCode, kind: &'static str, reason: impl AsRef<str>) -> Problem {
        Problem { status, kind, reason: reason.as_ref().chars().take(MAX_REASON_CHARACTERS).collect() }
    }

    /// Creates the error for a request that is malformed or exceeds a limit.
    pub(crate) fn invalid(reason: impl AsRef<str>) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, "illegal_argument_exception", reason)
    }

    /// Creates the error for a feature that gridscope does not implement.
    pub(crate) fn unsupported(feature: impl Display) -> Problem {
        let reason = format!("gridscope does not support {feature}");
        Problem::new(StatusCode::BAD_REQUEST, "unsupported_operation_exception", reason)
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

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Problem {
        match error {
            StoreError::Refused(reason) => Problem::invalid(reason),
            StoreError::Unavailable(_) | StoreError::Damaged(_) => {
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable_shards_exception", error.to_string())
            }
        }
    }
}
