//! Passes the requests of listed agents on to the gateway, and its answers back.
//!
//! A relay stores nothing. Each agent keeps its own spool, so an acknowledgement still comes from the gateway alone.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use gridscope_schema::wire;
use gridscope_transport::client::Failure;
use gridscope_transport::pin::Pin;
use gridscope_transport::{Refusal, bearer_token, credentials, listener, pin, read_body};
use rustls::ServerConfig;
use rustls::sign::SingleCertAndKey;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::Shared;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// For each listed token, so that one agent cannot take the relay's memory from the others.
const REQUESTS_AT_ONCE: usize = 4;
const SHORTEST_TOKEN: usize = 20;

/// The `[relay]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RelaySettings {
    /// Where the other agents reach this one, over HTTPS.
    listen: SocketAddr,
    /// The agents whose requests are passed on.
    agents: Vec<Listed>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    /// Holds that agent's token, of 20 characters or more.
    token_file: PathBuf,
    /// The origin that it reports as. By default the relay's own; another needs `invite --relay-for`.
    origin: Option<String>,
}

struct Guest {
    /// Compared in constant time.
    token: blake3::Hash,
    origin: Option<String>,
    turns: Semaphore,
}

struct Relay {
    shared: Arc<Shared>,
    guests: Vec<Guest>,
}

/// Returns the serving, once the port is open.
pub async fn start(
    settings: &RelaySettings,
    state_folder: &Path,
    shared: Arc<Shared>,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let guest = |Listed { token_file, origin }: &Listed| {
        let token = credentials::read_token(token_file)?;
        anyhow::ensure!(
            token.len() >= SHORTEST_TOKEN,
            "the token in {} has fewer than {SHORTEST_TOKEN} characters",
            token_file.display()
        );
        Ok(Guest {
            token: blake3::hash(token.as_bytes()),
            origin: origin.clone(),
            turns: Semaphore::new(REQUESTS_AT_ONCE),
        })
    };
    let guests = settings.agents.iter().map(guest).collect::<anyhow::Result<_>>()?;
    let file = state_folder.join("relay.pem");
    pin::ensure_self_signed(&file)?;
    let key = pin::read_host_key(&file, &file)?;
    let port = listener::bind(settings.listen).await?;
    tracing::info!(address = %port.local_addr()?, pin = Pin::of(&key.cert[0]).map(|pin| pin.to_string()), "relaying");
    let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    let routes = Router::new().route("/ingest", post(pass_on)).with_state(Arc::new(Relay { shared, guests }));
    Ok(listener::serve(port, Some(tls.into()), routes, stop))
}

async fn pass_on(State(relay): State<Arc<Relay>>, request: Request) -> Result<impl IntoResponse, Refusal> {
    let shown = bearer_token(request.headers()).map(|token| blake3::hash(token.as_bytes()));
    let Some(guest) = relay.guests.iter().find(|guest| Some(guest.token) == shown) else {
        let address = request.extensions().get::<listener::Peer>().map(|peer| peer.address.to_string());
        tracing::info!(address, "refused to relay for an agent that is not listed");
        let message = "the relay does not list this token: add its file to relay.agents there";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "not-listed", message));
    };
    if request.headers().contains_key(wire::ORIGIN_HEADER) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "origin", "only the relay's own list can name an origin"));
    }
    let busy = |_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, "busy", "the relay is busy").retry_after(5);
    let _turn = tokio::time::timeout(BODY_TIMEOUT, guest.turns.acquire()).await.map_err(busy)?;
    let parcel = read_body(request.into_body(), wire::MAX_PACKED_BYTES, BODY_TIMEOUT).await?;
    match relay.shared.link.post(parcel.into(), guest.origin.as_deref()).await {
        Ok(answer) => {
            relay.shared.health.relayed_requests.inc();
            Ok(([(header::CONTENT_TYPE, "application/json")], answer))
        }
        Err(Failure::Refused(refusal)) => {
            Err(Refusal { message: format!("through the relay: {}", refusal.message), ..refusal })
        }
        Err(failure) => Err(Refusal::new(StatusCode::BAD_GATEWAY, "unreachable", format!("the relay {failure}"))),
    }
}
