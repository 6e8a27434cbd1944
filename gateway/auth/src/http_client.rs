//! The interface through which issuers and the OpenID Connect provider are reached.
//!
//! The server implements it, so that this crate and the crates that use it depend on no HTTP implementation.

use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderMap, StatusCode};
use url::Url;

/// An HTTP client. It must verify servers' certificates, follow no redirects, and use plain HTTP only on loopback.
#[async_trait]
pub trait HttpClient: Send + Sync {
    /// Parses an HTTP or HTTPS URL.
    fn parse_url(&self, text: &str) -> anyhow::Result<Url>;

    /// Fails if the client would refuse to send a request to this URL. Nothing is sent.
    fn check_url(&self, url: &Url) -> anyhow::Result<()>;

    /// Sends a request, and returns the body of a response with a 2xx status.
    async fn send(&self, request: HttpRequest) -> Result<Vec<u8>, HttpError>;
}

pub struct HttpRequest {
    pub url: Url,
    pub method: HttpMethod,
    /// The limit on the time of the whole exchange.
    pub timeout: Duration,
    /// A response with a longer body is an error.
    pub max_response_bytes: usize,
}

pub enum HttpMethod {
    Get,
    /// A POST of a form that is already URL-encoded.
    PostForm {
        headers: HeaderMap,
        body: Vec<u8>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct HttpError {
    /// The response's status, or `None` if no complete response arrived.
    pub status: Option<StatusCode>,
    pub message: String,
}
