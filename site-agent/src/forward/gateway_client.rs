//! Posts requests to the gateway's `/ingest` route, with the agent's credential.

use std::path::PathBuf;
use std::time::Duration;

use gridscope_schema::wire;
use gridscope_transport::client::{Client, RequestFailure, Url};
use gridscope_transport::credentials;
use gridscope_transport::credentials::CredentialSource;
use gridscope_transport::pin::Pin;
use parking_lot::Mutex;

/// The timeout for a whole request. It is longer than the gateway's own timeout for a request's body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(180);
const MAX_RESPONSE_BYTES: usize = 8 << 20;

pub struct GatewayClient {
    /// The address of the gateway, or of a relay.
    pub url: Url,
    pin: Option<Pin>,
    token_file: Option<PathBuf>,
    /// The HTTP client. It is rebuilt after every failure, which picks up a renewed credential or CA.
    cached_client: Mutex<Option<Client>>,
}

impl GatewayClient {
    /// Creates the client. Fails if there is no usable credential.
    pub fn new(url: Url, pin: Option<Pin>, token_file: Option<PathBuf>) -> anyhow::Result<GatewayClient> {
        let gateway = GatewayClient { url, pin, token_file, cached_client: Mutex::default() };
        gateway.http_client()?;
        Ok(gateway)
    }

    fn http_client(&self) -> anyhow::Result<Client> {
        let mut cached_client = self.cached_client.lock();
        if let Some(client) = &*cached_client {
            return Ok(client.clone());
        }
        let credential = match &self.token_file {
            Some(path) => CredentialSource::from_token_file(path)?,
            None => credentials::discover_for_agent(self.url.scheme() == "https")?,
        };
        let client = Client::new(&self.url, self.pin, credential.load()?)?;
        *cached_client = Some(client.clone());
        Ok(client)
    }

    /// Posts packed records, and returns the response's body. A relay passes the `origin` on whose behalf it sends.
    pub async fn post(&self, body: Vec<u8>, origin: Option<&str>) -> Result<Vec<u8>, RequestFailure> {
        let client = self.http_client().map_err(|error| RequestFailure::Unreachable(format!("{error:#}")))?;
        let mut request = client.post("ingest").header("content-type", "application/octet-stream").body(body);
        if let Some(origin) = origin {
            request = request.header(wire::ORIGIN_HEADER, origin);
        }
        let result = client.send(request, REQUEST_TIMEOUT, MAX_RESPONSE_BYTES).await;
        if result.is_err() {
            *self.cached_client.lock() = None;
        }
        result
    }
}
