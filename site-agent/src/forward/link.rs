//! The agent's way to its gateway.

use std::path::PathBuf;
use std::time::Duration;

use gridscope_schema::wire;
use gridscope_transport::client::{Client, Failure, Url};
use gridscope_transport::credentials;
use gridscope_transport::credentials::Credential;
use gridscope_transport::pin::Pin;
use parking_lot::Mutex;

/// Longer than the gateway waits for a body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(180);
const ANSWER_BYTES: usize = 8 << 20;

pub struct Link {
    pub url: Url,
    pin: Option<Pin>,
    token_file: Option<PathBuf>,
    /// Made anew after any failure, which is how a renewed credential or CA is taken up.
    client: Mutex<Option<Client>>,
}

impl Link {
    /// Fails if there is no usable credential.
    pub fn new(url: Url, pin: Option<Pin>, token_file: Option<PathBuf>) -> anyhow::Result<Link> {
        let link = Link { url, pin, token_file, client: Mutex::default() };
        link.client()?;
        Ok(link)
    }

    fn client(&self) -> anyhow::Result<Client> {
        let mut client = self.client.lock();
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        let credential = match &self.token_file {
            Some(path) => Credential::token_in(path)?,
            None => credentials::for_agent(self.url.scheme() == "https")?,
        };
        Ok(client.insert(Client::new(&self.url, self.pin, credential.proof()?)?).clone())
    }

    /// `origin` is whom a relay sends for. Returns the answer's body.
    pub async fn post(&self, parcel: Vec<u8>, origin: Option<&str>) -> Result<Vec<u8>, Failure> {
        let client = self.client().map_err(|error| Failure::Unreachable(format!("{error:#}")))?;
        let request = client.post("ingest").header("content-type", "application/octet-stream").body(parcel);
        let request = origin.iter().fold(request, |request, origin| request.header(wire::ORIGIN_HEADER, *origin));
        client.send(request, REQUEST_TIMEOUT, ANSWER_BYTES).await.inspect_err(|_| *self.client.lock() = None)
    }
}
