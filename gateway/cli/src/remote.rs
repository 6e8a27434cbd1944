//! Asks a gateway at an address.

use std::time::Duration;

use anyhow::{Context, bail};
use gridscope_transport::client::{Client, Failure, StatusCode, Url, parse_url};
use gridscope_transport::credentials;
use gridscope_transport::credentials::Credential;
use gridscope_transport::pin::Pin;
use serde_json::Value;

use crate::locked_key;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
const ANSWER_BYTES: usize = 1 << 30;
/// How often a gateway may ask for a pause before the command gives up.
const MAX_PAUSES: u32 = 5;

pub struct Remote {
    pub url: Url,
    pin: Option<Pin>,
    /// The credentials that have not been tried, the next one last.
    untried: Vec<Credential>,
    client: Option<Client>,
}

impl Remote {
    pub fn new(url: &str, pin: Option<Pin>) -> anyhow::Result<Remote> {
        let url = parse_url(url)?;
        let is_tls = url.scheme() == "https";
        let mut untried = credentials::for_person(is_tls)?;
        if untried.is_empty() {
            let or_proxy = if is_tls {
                "run voms-proxy-init or htgettoken, or "
            } else {
                "for a proxy, give an https:// address; or "
            };
            bail!("{or_proxy}set BEARER_TOKEN to a token for {url}; its admin makes one with `gridscope token`");
        }
        untried.reverse();
        Ok(Remote { url, pin, untried, client: None })
    }

    /// A person can have an old proxy and a good token, or the reverse, so a refused one gives way to the next.
    pub async fn ask(&mut self, body: Vec<u8>) -> anyhow::Result<Value> {
        let (mut refusals, mut pauses) = (Vec::new(), 0);
        loop {
            let Some(client) = &self.client else {
                // Nobody wants to be asked for a pass phrase because their proxy has run out.
                let next = self.untried.pop().filter(|next| refusals.is_empty() || !next.is_locked());
                let Some(credential) = next else { bail!("{}", refusals.join("; and ")) };
                match locked_key::proof(&credential) {
                    Ok(proof) => self.client = Some(Client::new(&self.url, self.pin, proof)?),
                    Err(error) => refusals.push(format!("{error:#}")),
                }
                continue;
            };
            let request = client.post("graphql").header("content-type", "application/json").body(body.clone());
            match client.send(request, ANSWER_TIMEOUT, ANSWER_BYTES).await {
                Ok(answer) => {
                    return serde_json::from_slice(&answer).ok().context("the answer is not a gridscope gateway's");
                }
                Err(Failure::Refused(refusal)) if refusal.status == StatusCode::UNAUTHORIZED => {
                    refusals.push(refusal.message);
                    self.client = None;
                }
                Err(Failure::Refused(refusal))
                    if refusal.status == StatusCode::TOO_MANY_REQUESTS && pauses < MAX_PAUSES =>
                {
                    pauses += 1;
                    tokio::time::sleep(
                        refusal.retry_after.unwrap_or_default().clamp(Duration::from_secs(1), Duration::from_secs(10)),
                    )
                    .await;
                }
                Err(failure) => return Err(failure.into()),
            }
        }
    }
}
