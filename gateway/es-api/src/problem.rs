//! Errors, in the shape of Elasticsearch's.

use gridscope_store::StoreError;
use http::StatusCode;
use serde_json::{Value, json};

#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    kind: &'static str,
    reason: String,
}

pub type Result<T> = std::result::Result<T, Problem>;

impl Problem {
    /// A reason may quote the request, at any length.
    pub fn new(status: StatusCode, kind: &'static str, reason: impl AsRef<str>) -> Problem {
        Problem { status, kind, reason: reason.as_ref().chars().take(1000).collect() }
    }

    /// Elasticsearch would refuse it too.
    pub fn wrong(reason: impl AsRef<str>) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, "illegal_argument_exception", reason)
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Problem {
        Problem::new(
            StatusCode::BAD_REQUEST,
            "unsupported_operation_exception",
            format!("gridscope does not support {what}"),
        )
    }

    pub fn to_json(&self) -> Value {
        let cause = json!({ "type": self.kind, "reason": self.reason });
        json!({ "error": { "root_cause": [cause], "type": self.kind, "reason": self.reason }, "status": self.status.as_u16() })
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Problem {
        match error {
            StoreError::Refused(reason) => Problem::wrong(reason),
            StoreError::Unavailable(_) | StoreError::Damaged(_) => {
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable_shards_exception", error.to_string())
            }
        }
    }
}
