//! An HTTP server that receives line protocol from external collectors, such as cc-metric-collector's `http` sink.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::routing::post;
use gridscope_runtime::clock;
use gridscope_transport::{Refusal, bearer_token, credentials, listener, read_body};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::line_protocol;
use super::naming::MetricMapping;
use super::probe::ProbeOutput;
use super::settings::NodeSettings;

const REQUEST_CONCURRENCY: usize = 2;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The parsed body of one request, on its way to the sampler.
pub struct Post {
    pub output: ProbeOutput,
    /// The sampler reports here whether it has delivered the values to its sink.
    pub is_delivered: oneshot::Sender<bool>,
}

struct Receiver {
    /// The hash of the token that requests must carry. Hashes are compared in constant time.
    token_hash: blake3::Hash,
    mapping: MetricMapping,
    posts: SyncSender<Post>,
    permits: Semaphore,
}

/// Starts the server on `runtime`, if `node.listen` is set. It runs until `stop` is cancelled.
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
    let token_file = settings.token_file.as_deref().context("node.listen needs node.token_file")?;
    let token = credentials::read_token(token_file)?;
    let receiver = Receiver {
        token_hash: blake3::hash(token.as_bytes()),
        mapping: settings.metrics.clone(),
        posts,
        permits: Semaphore::new(REQUEST_CONCURRENCY),
    };
    let socket = runtime.block_on(listener::bind(address))?;
    tracing::info!(address = %socket.local_addr()?, "taking line protocol");
    let routes = Router::new().fallback(post(handle_post)).with_state(Arc::new(receiver));
    runtime.spawn(listener::serve(socket, None, routes, stop));
    Ok(())
}

/// Handles a post to any path.
///
/// cc-metric-collector treats every status but 200 as a failure. A post with skipped lines therefore gets 200 too, with
/// the problem as the response's body.
async fn handle_post(State(receiver): State<Arc<Receiver>>, request: Request) -> Result<String, Refusal> {
    let token_hash = bearer_token(request.headers()).map(|token| blake3::hash(token.as_bytes()));
    if token_hash != Some(receiver.token_hash) {
        let message = "send what is in node.token_file as a bearer token";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "token", message));
    }
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "encoding", "send the lines uncompressed"));
    }
    let _permit = receiver.permits.acquire().await;
    let body = read_body(request.into_body(), line_protocol::MAX_INPUT_BYTES, BODY_TIMEOUT).await?;
    let mut output = ProbeOutput::default();
    let problem = line_protocol::add_lines(&body, &receiver.mapping, clock::now(), &mut output);
    if let Some(problem) = &problem {
        tracing::warn!("{problem}");
        output.notes.push(problem.clone());
    }
    let (reply_sender, reply) = oneshot::channel();
    let is_queued = receiver.posts.try_send(Post { output, is_delivered: reply_sender }).is_ok();
    if is_queued && reply.await == Ok(true) {
        Ok(problem.unwrap_or_default())
    } else {
        Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "busy", "the readings could not be kept").retry_after(5))
    }
}
