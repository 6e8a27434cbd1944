//! Takes what cc-metric-collector's `http` sink posts.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::routing::post;
use gridscope_runtime::clock;
use gridscope_transport::{Refusal, bearer_token, listener, read_body};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::naming::Naming;
use super::probe::Findings;
use super::{NodeSettings, lines};

/// Readings, and where to say whether they have been handed on.
pub type Post = (Findings, oneshot::Sender<bool>);

struct Receiver {
    /// Compared in constant time.
    token: blake3::Hash,
    naming: Naming,
    posts: SyncSender<Post>,
    turns: Semaphore,
}

pub fn start(
    settings: &NodeSettings,
    posts: SyncSender<Post>,
    runtime: &Handle,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let Some(address) = settings.listen else { return Ok(()) };
    anyhow::ensure!(
        address.ip().is_loopback(),
        "node.listen: {address} is not on loopback, and the token would travel in the clear"
    );
    let token = gridscope_transport::credentials::read_token(
        settings.token_file.as_deref().context("node.listen needs node.token_file")?,
    )?;
    let receiver = Receiver {
        token: blake3::hash(token.as_bytes()),
        naming: settings.metrics.clone(),
        posts,
        turns: Semaphore::new(2),
    };
    let port = runtime.block_on(listener::bind(address))?;
    tracing::info!(address = %port.local_addr()?, "taking line protocol");
    runtime.spawn(listener::serve(port, None, Router::new().fallback(post(take)).with_state(Arc::new(receiver)), stop));
    Ok(())
}

/// The collector takes any status but 200 for a failure, so a line that is skipped gets 200 too.
async fn take(State(receiver): State<Arc<Receiver>>, request: Request) -> Result<String, Refusal> {
    if bearer_token(request.headers()).map(|token| blake3::hash(token.as_bytes())) != Some(receiver.token) {
        return Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "token",
            "send what is in node.token_file as a bearer token",
        ));
    }
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "encoding", "send the lines uncompressed"));
    }
    let _turn = receiver.turns.acquire().await;
    let body = read_body(request.into_body(), lines::MAX_BYTES, Duration::from_secs(30)).await?;
    let (mut found, (answer, answered)) = (Findings::default(), oneshot::channel());
    let problem = lines::read(&body, &receiver.naming, clock::now(), &mut found);
    if let Some(problem) = &problem {
        tracing::warn!("{problem}");
        found.notes.push(problem.clone());
    }
    let is_kept = receiver.posts.try_send((found, answer)).is_ok() && answered.await == Ok(true);
    let busy =
        || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "busy", "the readings could not be kept").retry_after(5);
    is_kept.then(|| problem.unwrap_or_default()).ok_or_else(busy)
}
