//! HTTP error responses. Their bodies have the same JSON shape as GraphQL errors.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;
use serde_json::{Value, json};

/// The limit on the length of a message that is read from a response.
const MAX_MESSAGE_CHARS: usize = 2000;

/// An HTTP error response, as a server sends it or as a client received it.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// An error code from a short fixed list, for scripts, agents and logs. Empty if the response is not a gateway's.
    pub code: String,
    /// A message for a person, which says what is wrong and what to do.
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &str, message: impl ToString) -> Refusal {
        Refusal { status, code: code.into(), message: message.to_string(), retry_after: None }
    }

    /// Adds a `Retry-After` header.
    pub fn retry_after(self, seconds: u64) -> Refusal {
        Refusal { retry_after: Some(Duration::from_secs(seconds)), ..self }
    }

    /// Parses an error response. This is the inverse of [`IntoResponse::into_response`].
    pub fn from_response(status: StatusCode, retry_after: Option<Duration>, body: &[u8]) -> Refusal {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = &json["errors"][0];
        let message = match error["message"].as_str() {
            Some(message) => {
                message.chars().filter(|character| !character.is_control()).take(MAX_MESSAGE_CHARS).collect()
            }
            None => format!("the response ({status}) does not come from a gridscope gateway"),
        };
        let code = error["extensions"]["code"].as_str().unwrap_or_default();
        Refusal { status, code: code.into(), message, retry_after }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let errors = json!({ "errors": [{ "message": self.message, "extensions": { "code": self.code } }] });
        let mut response = (self.status, Json(errors)).into_response();
        if let Some(delay) = self.retry_after {
            response.headers_mut().insert(header::RETRY_AFTER, delay.as_secs().into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Reads a request's body. Refuses a body that is larger than `max_bytes`, or that takes longer than `timeout`.
pub async fn read_body(body: Body, max_bytes: usize, timeout: Duration) -> Result<Bytes, Refusal> {
    let too_large = || {
        let message = format!("the request's body is larger than {} KiB", max_bytes >> 10);
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message)
    };
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(timeout, Limited::new(body, max_bytes).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(Refusal::new(StatusCode::BAD_REQUEST, "cut-off", "the request's body is cut off")),
        Err(_) => {
            let message = format!("the request's body did not arrive within {} s", timeout.as_secs());
            Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "too-slow", message))
        }
    }
}
