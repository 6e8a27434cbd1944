//! Sends requests to the gateway, with the agent's credential.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use gridscope_schema::wire;
use gridscope_transport::client::{Client, RequestBuilder, RequestFailure, Trust, Url};
use gridscope_transport::client_file::{Endpoint, TrustOptions};
use gridscope_transport::credentials::CredentialSource;
use gridscope_transport::sign_in_socket::ACCOUNT_HEADER;
use gridscope_transport::{client_file, credentials};
use parking_lot::Mutex;

/// The timeout for a whole request. It is longer than the gateway's own timeout for a request's body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(180);
const MAX_RESPONSE_BYTES: usize = 8 << 20;
const MAX_GRAPHQL_RESPONSE_BYTES: usize = 64 << 20;

/// The options that say where the gateway is, and which credential to present.
#[derive(Args)]
pub struct GatewayArguments {
    /// The URL of the gateway, or of a relay. By default the url in /etc/gridscope/client.toml.
    #[arg(long, value_name = "URL", env = "GRIDSCOPE_URL")]
    gateway: Option<String>,
    #[command(flatten)]
    trust: TrustOptions,
    /// The file with this agent's token. Otherwise BEARER_TOKEN, the X509 variables or the host certificate is used.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl GatewayArguments {
    pub fn endpoint(&self) -> anyhow::Result<Endpoint> {
        self.trust.endpoint(self.gateway.as_deref())?.with_context(|| {
            format!("no gateway is named: give --gateway URL, or set `url` in {}", client_file::path().display())
        })
    }

    /// Creates the client. Fails if there is no usable credential.
    pub fn client(&self) -> anyhow::Result<GatewayClient> {
        let Endpoint { url, trust } = self.endpoint()?;
        let gateway =
            GatewayClient { url, trust, token_file: self.token_file.clone(), cached_client: Mutex::default() };
        gateway.http_client()?;
        Ok(gateway)
    }
}

pub struct GatewayClient {
    /// The address of the gateway, or of a relay.
    pub url: Url,
    trust: Trust,
    token_file: Option<PathBuf>,
    /// The HTTP client. It is rebuilt after every failure, which picks up a renewed credential or CA.
    cached_client: Mutex<Option<Client>>,
}

impl GatewayClient {
    fn http_client(&self) -> anyhow::Result<Client> {
        let mut cached_client = self.cached_client.lock();
        if let Some(client) = &*cached_client {
            return Ok(client.clone());
        }
        let credential = match &self.token_file {
            Some(path) => CredentialSource::from_token_file(path)?,
            None => credentials::discover_for_agent(self.url.scheme() == "https")?,
        };
        let client = Client::new(&self.url, &self.trust, credential.load()?)?;
        *cached_client = Some(client.clone());
        Ok(client)
    }

    /// Posts packed records, and returns the response's body. A relay passes the `origin` on whose behalf it sends.
    pub async fn post(&self, body: Vec<u8>, origin: Option<&str>) -> Result<Vec<u8>, RequestFailure> {
        let build = |client: &Client| {
            let request = client.post("ingest").header("content-type", "application/octet-stream").body(body);
            origin.into_iter().fold(request, |request, origin| request.header(wire::ORIGIN_HEADER, origin))
        };
        self.send(build, MAX_RESPONSE_BYTES).await
    }

    /// Posts a GraphQL request, for an account of this host or else as the agent itself.
    pub async fn post_graphql(&self, body: Vec<u8>, account: Option<&str>) -> Result<Vec<u8>, RequestFailure> {
        let build = |client: &Client| {
            let request = client.post("graphql").header("content-type", "application/json").body(body);
            account.into_iter().fold(request, |request, account| request.header(ACCOUNT_HEADER, account.as_bytes()))
        };
        self.send(build, MAX_GRAPHQL_RESPONSE_BYTES).await
    }

    async fn send(
        &self,
        build: impl FnOnce(&Client) -> RequestBuilder,
        max_bytes: usize,
    ) -> Result<Vec<u8>, RequestFailure> {
        let client = self.http_client().map_err(|error| RequestFailure::Unreachable(format!("{error:#}")))?;
        let result = client.send(build(&client), REQUEST_TIMEOUT, max_bytes).await;
        if result.is_err() {
            *self.cached_client.lock() = None;
        }
        result
    }
}
