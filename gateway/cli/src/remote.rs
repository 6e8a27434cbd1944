//! Sends GraphQL requests to a gateway at a URL.

use std::time::Duration;

use anyhow::{Context, bail};
use gridscope_transport::client::{Client, RequestFailure, StatusCode, Trust, Url};
use gridscope_transport::client_file::Endpoint;
use gridscope_transport::credentials;
use gridscope_transport::credentials::CredentialSource;
use serde_json::Value;

use crate::locked_key;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_RESPONSE_BYTES: usize = 1 << 30;
/// The number of times that a request is repeated after a 429 response.
const MAX_RATE_LIMIT_RETRIES: u32 = 5;
/// The bounds on the wait that a 429 response's `Retry-After` requests.
const MIN_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct Remote {
    pub url: Url,
    trust: Trust,
    /// The credentials that have not been tried yet. The last is tried next.
    untried_credentials: Vec<CredentialSource>,
    /// The HTTP client for the current credential.
    client: Option<Client>,
}

impl Remote {
    pub fn new(Endpoint { url, trust }: Endpoint) -> anyhow::Result<Remote> {
        let is_tls = url.scheme() == "https";
        let mut untried_credentials = credentials::discover_for_person(is_tls)?;
        if untried_credentials.is_empty() {
            let for_grid = if is_tls { "run voms-proxy-init or htgettoken" } else { "give an https:// address" };
            bail!(
                "set BEARER_TOKEN to a token for {url}; its admin makes one with `gridscope token`. On a login host, you may \
                 need neither a token nor --url or GRIDSCOPE_URL. To use a grid proxy, {for_grid}"
            );
        }
        untried_credentials.reverse();
        Ok(Remote { url, trust, untried_credentials, client: None })
    }

    /// Posts a GraphQL request and returns the response's body.
    ///
    /// If the gateway refuses a credential, the next credential is tried: a person can have an expired proxy and a
    /// valid token, or the reverse.
    pub async fn post(&mut self, body: Vec<u8>) -> anyhow::Result<Value> {
        let mut credential_errors = Vec::new();
        let mut rate_limit_retries = 0;
        loop {
            let Some(client) = &self.client else {
                self.load_next_credential(&mut credential_errors)?;
                continue;
            };
            let request = client.post("graphql").header("content-type", "application/json").body(body.clone());
            match client.send(request, RESPONSE_TIMEOUT, MAX_RESPONSE_BYTES).await {
                Ok(response) => {
                    return serde_json::from_slice(&response)
                        .ok()
                        .context("the response does not come from a gridscope gateway");
                }
                Err(RequestFailure::Refused(refusal)) if refusal.status == StatusCode::UNAUTHORIZED => {
                    credential_errors.push(refusal.message);
                    self.client = None;
                }
                Err(RequestFailure::Refused(refusal))
                    if refusal.status == StatusCode::TOO_MANY_REQUESTS
                        && rate_limit_retries < MAX_RATE_LIMIT_RETRIES =>
                {
                    rate_limit_retries += 1;
                    let wait = refusal.retry_after.unwrap_or_default().clamp(MIN_RETRY_AFTER, MAX_RETRY_AFTER);
                    tokio::time::sleep(wait).await;
                }
                Err(failure) => return Err(failure.into()),
            }
        }
    }

    /// Makes a client with the next credential, or adds the reason why it cannot be loaded to `errors`.
    /// Fails with all the `errors` if no credential is left.
    fn load_next_credential(&mut self, errors: &mut Vec<String>) -> anyhow::Result<()> {
        // A locked key is no fallback: nobody wants a prompt for a pass phrase because their proxy has expired.
        let next = self.untried_credentials.pop().filter(|credential| errors.is_empty() || !credential.is_locked());
        let Some(credential) = next else { bail!("{}", errors.join("; and ")) };
        match locked_key::unlock(&credential) {
            Ok(unlocked) => self.client = Some(Client::new(&self.url, &self.trust, unlocked)?),
            Err(error) => errors.push(format!("{error:#}")),
        }
        Ok(())
    }
}
