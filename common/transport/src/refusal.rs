//! HTTP errors, in the shape of GraphQL ones.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// One of a short fixed list, for scripts, agents and logs. Empty in an answer that is not a gateway's.
    pub code: String,
    /// What is wrong, and what to do.
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &str, message: impl ToString) -> Refusal {
        Refusal { status, code: code.into(), message: message.to_string(), retry_after: None }
    }

    pub fn retry_after(self, seconds: u64) -> Refusal {
        Refusal { retry_after: Some(Duration::from_secs(seconds)), ..self }
    }

    /// Reads what [`IntoResponse`] wrote.
    pub(crate) fn of_answer(status: StatusCode, retry_after: Option<Duration>, body: &[u8]) -> Refusal {
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = &answer["errors"][0];
        let message = match error["message"].as_str() {
            Some(message) => message.chars().filter(|c| !c.is_control()).take(2000).collect(),
            None => format!("the answer ({status}) is not a gridscope gateway's"),
        };
        Refusal { status, code: error["extensions"]["code"].as_str().unwrap_or_default().into(), message, retry_after }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let errors = json!({ "errors": [{ "message": self.message, "extensions": { "code": self.code } }] });
        let mut response = (self.status, Json(errors)).into_response();
        if let Some(wait) = self.retry_after {
            response.headers_mut().insert(header::RETRY_AFTER, wait.as_secs().into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Takes a request's body, if it is small and quick enough.
pub async fn read_body(body: Body, most_bytes: usize, time: Duration) -> Result<Bytes, Refusal> {
    let too_large = || {
        let message = format!("the request's body is larger than {} KiB", most_bytes >> 10);
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message)
    };
    if body.size_hint().lower() > most_bytes as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(time, Limited::new(body, most_bytes).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(Refusal::new(StatusCode::BAD_REQUEST, "cut-off", "the request's body is cut off")),
        Err(_) => {
            let message = format!("the request's body did not arrive within {} s", time.as_secs());
            Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "too-slow", message))
        }
    }
}
