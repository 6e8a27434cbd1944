//! The HTTP client with which the authenticator reaches issuers and the OpenID Connect provider.

use async_trait::async_trait;
use gridscope_auth::{HttpClient, HttpError, HttpMethod, HttpRequest};
use gridscope_transport::client;
use gridscope_transport::client::{Client, ClientCredential, RequestFailure, Trust, Url};

/// Trusts the grid's and the system's CAs, and presents no credential of its own.
pub struct IssuerClient;

#[async_trait]
impl HttpClient for IssuerClient {
    fn parse_url(&self, text: &str) -> anyhow::Result<Url> {
        client::parse_url(text)
    }

    fn check_url(&self, url: &Url) -> anyhow::Result<()> {
        if url.scheme() != "https" {
            client::loopback_addresses(url)?;
        }
        Ok(())
    }

    async fn send(&self, request: HttpRequest) -> Result<Vec<u8>, HttpError> {
        // Creating a client reads the CAs from disk, so each request uses the current CAs.
        let client =
            tokio::task::block_in_place(|| Client::new(&request.url, &Trust::KnownCas, ClientCredential::Anonymous));
        let client = client.map_err(|error| HttpError { status: None, message: format!("{error:#}") })?;
        let builder = match request.method {
            HttpMethod::Get => client.get(),
            HttpMethod::PostForm { headers, body } => client.post_form(&[]).headers(headers).body(body),
        };
        client.send(builder, request.timeout, request.max_response_bytes).await.map_err(to_http_error)
    }
}

fn to_http_error(failure: RequestFailure) -> HttpError {
    match failure {
        RequestFailure::Refused(refusal) => HttpError {
            status: Some(refusal.status),
            message: format!("the response has the status {}", refusal.status),
        },
        RequestFailure::Unreachable(message) | RequestFailure::Untrusted(message) => {
            HttpError { status: None, message }
        }
    }
}
