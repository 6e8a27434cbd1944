//! Forwards the requests of the agents in `relay.agents` to the gateway, and returns the gateway's responses.
//!
//! A relay stores nothing. Each agent keeps its own spool, and only the gateway acknowledges records.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use gridscope_schema::wire;
use gridscope_transport::client::RequestFailure;
use gridscope_transport::pin::Pin;
use gridscope_transport::{Refusal, bearer_token, credentials, listener, pin, read_body};
use rustls::ServerConfig;
use rustls::sign::SingleCertAndKey;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::agent::Agent;
use crate::settings::{RelaySettings, RelayedAgentSettings};

/// How long a request may wait for a permit.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(60);
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// The limit on concurrent requests for each token, which keeps one agent from using up the relay's memory.
const REQUEST_CONCURRENCY: usize = 4;
const MIN_TOKEN_BYTES: usize = 20;

struct Relay {
    /// The agent that the relay runs in.
    agent: Arc<Agent>,
    relayed_agents: Vec<RelayedAgent>,
}

struct RelayedAgent {
    /// The hash of the agent's token. Hashes are compared in constant time.
    token_hash: blake3::Hash,
    origin: Option<String>,
    permits: Semaphore,
}

impl RelayedAgent {
    fn new(settings: &RelayedAgentSettings) -> anyhow::Result<RelayedAgent> {
        let token = credentials::read_token(&settings.token_file)?;
        anyhow::ensure!(
            token.len() >= MIN_TOKEN_BYTES,
            "the token in {} has fewer than {MIN_TOKEN_BYTES} characters",
            settings.token_file.display()
        );
        Ok(RelayedAgent {
            token_hash: blake3::hash(token.as_bytes()),
            origin: settings.origin.clone(),
            permits: Semaphore::new(REQUEST_CONCURRENCY),
        })
    }
}

/// Opens the relay's port, and spawns a task that serves it until `stop` is cancelled.
///
/// The relay's self-signed certificate is kept in the state folder, so that its pin stays the same across restarts.
pub async fn start(
    settings: &RelaySettings,
    state_folder: &Path,
    agent: Arc<Agent>,
    stop: CancellationToken,
) -> anyhow::Result<JoinHandle<()>> {
    let relayed_agents = settings.agents.iter().map(RelayedAgent::new).collect::<anyhow::Result<_>>()?;
    let pem_file = state_folder.join("relay.pem");
    pin::ensure_self_signed(&pem_file)?;
    let key = pin::read_host_key(&pem_file, &pem_file)?;
    let socket = listener::bind(settings.listen).await?;
    tracing::info!(address = %socket.local_addr()?, pin = Pin::from_certificate(&key.cert[0]).map(|pin| pin.to_string()), "relaying");
    let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    let relay = Arc::new(Relay { agent, relayed_agents });
    let routes = Router::new().route("/ingest", post(forward_request)).with_state(relay);
    Ok(tokio::spawn(listener::serve(socket, Some(tls.into()), routes, stop)))
}

impl Relay {
    /// Finds the agent whose token the request carries.
    fn authenticate(&self, request: &Request) -> Result<&RelayedAgent, Refusal> {
        let token_hash = bearer_token(request.headers()).map(|token| blake3::hash(token.as_bytes()));
        if let Some(caller) = self.relayed_agents.iter().find(|agent| Some(agent.token_hash) == token_hash) {
            return Ok(caller);
        }
        let address = request.extensions().get::<listener::Peer>().map(|peer| peer.address.to_string());
        tracing::info!(address, "refused to relay for an agent that is not listed");
        let message = "the relay does not list this token: add its file to relay.agents there";
        Err(Refusal::new(StatusCode::UNAUTHORIZED, "not-listed", message))
    }
}

async fn forward_request(State(relay): State<Arc<Relay>>, request: Request) -> Result<impl IntoResponse, Refusal> {
    let caller = relay.authenticate(&request)?;
    if request.headers().contains_key(wire::ORIGIN_HEADER) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "origin", "only the relay's own list can name an origin"));
    }
    let Ok(_permit) = tokio::time::timeout(PERMIT_TIMEOUT, caller.permits.acquire()).await else {
        return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "busy", "the relay is busy").retry_after(5));
    };
    let body = read_body(request.into_body(), wire::MAX_PACKED_BYTES, BODY_TIMEOUT).await?;
    match relay.agent.gateway.post(body.into(), caller.origin.as_deref()).await {
        Ok(response) => {
            relay.agent.health.relayed_requests.inc();
            Ok(([(header::CONTENT_TYPE, "application/json")], response))
        }
        Err(RequestFailure::Refused(refusal)) => {
            Err(Refusal { message: format!("through the relay: {}", refusal.message), ..refusal })
        }
        Err(failure) => Err(Refusal::new(StatusCode::BAD_GATEWAY, "unreachable", format!("the relay {failure}"))),
    }
}
