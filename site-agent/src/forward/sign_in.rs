//! Passes the GraphQL requests of this host's accounts on to the gateway, each in the name that the kernel gives.
//!
//! Only a request's body is passed on. The gateway decides whether this agent may vouch for accounts, and makes each a
//! plain user at the agent's own origin.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router};
use clap::Args;
use gridscope_runtime::{settings, signals};
use gridscope_transport::client::RequestFailure;
use gridscope_transport::sign_in_socket::{LocalPeer, SignInSocket};
use gridscope_transport::{Refusal, read_body};
use tokio_util::sync::CancellationToken;

use super::gateway_client::{GatewayArguments, GatewayClient};
use super::privacy::Privacy;
use crate::settings::AgentSettings;

const MAX_QUERY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    gateway: GatewayArguments,
    /// The settings file. It is needed only if the site uses pseudonyms.
    #[arg(long, value_name = "FILE", env = "GRIDSCOPE_AGENT_CONFIG")]
    config: Option<PathBuf>,
}

/// Runs `gridscope-agent sign-in` until a signal stops it.
pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let settings: AgentSettings = arguments.config.as_deref().map(settings::load).transpose()?.unwrap_or_default();
    let privacy = Privacy::new(&settings.privacy)?;
    let gateway = arguments.gateway.client()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let shutdown = signals::shutdown()?;
        let socket = SignInSocket::bind()?;
        tokio::select! {
            () = serve(socket, gateway, privacy, CancellationToken::new()) => {}
            () = shutdown => {}
        }
        Ok(())
    })
}

struct Voucher {
    gateway: GatewayClient,
    privacy: Privacy,
}

pub(super) async fn serve(socket: SignInSocket, gateway: GatewayClient, privacy: Privacy, stop: CancellationToken) {
    tracing::info!(socket = %socket.path.display(), "signing this host's accounts in, if the invitation allows it");
    let routes = Router::new().route("/graphql", post(forward_request));
    socket.serve(routes.with_state(Arc::new(Voucher { gateway, privacy })), stop).await;
}

async fn forward_request(
    State(voucher): State<Arc<Voucher>>,
    Extension(peer): Extension<LocalPeer>,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let account = voucher.privacy.reported_account(&peer.account().await?);
    let body = read_body(body, MAX_QUERY_BYTES, BODY_TIMEOUT).await?;
    match voucher.gateway.post_graphql(body.into(), Some(&account)).await {
        Ok(response) => Ok(([(header::CONTENT_TYPE, "application/json")], response)),
        Err(RequestFailure::Refused(refusal)) if refusal.status == StatusCode::UNAUTHORIZED => {
            Err(Refusal { message: format!("the agent's credential is refused: {}", refusal.message), ..refusal })
        }
        Err(RequestFailure::Refused(refusal)) => Err(refusal),
        Err(failure) => Err(Refusal::new(StatusCode::BAD_GATEWAY, "unreachable", format!("the agent {failure}"))),
    }
}
