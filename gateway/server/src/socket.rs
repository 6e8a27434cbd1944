//! The client for a data folder's socket, and for a sign-in socket.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Context;
use gridscope_transport::Refusal;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Response, header};
use hyper_util::rt::TokioIo;
use serde_json::Value;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(300);
/// The routes that work on the whole store. They have no time-out, because their time grows with the store.
const ROUTES_WITHOUT_TIMEOUT: [&str; 2] = ["/operate", "/refresh"];

/// Sends one request. The outer error is a failure of the connection, and the inner error is the gateway's refusal.
pub async fn post(stream: UnixStream, path: &str, body: Vec<u8>) -> anyhow::Result<Result<Value, Refusal>> {
    let timeout = if ROUTES_WITHOUT_TIMEOUT.contains(&path) { Duration::MAX } else { RESPONSE_TIMEOUT };
    let response = tokio::time::timeout(timeout, send(stream, path, body)).await;
    let response = response.context("no answer within 5 minutes")??;
    Ok(parse_response(&response))
}

async fn send(stream: UnixStream, path: &str, body: Vec<u8>) -> anyhow::Result<Response<Bytes>> {
    stream.set_nonblocking(true)?;
    let stream = TokioIo::new(tokio::net::UnixStream::from_std(stream)?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = hyper::Request::post(path).header(header::HOST, "gridscope").body(Full::new(Bytes::from(body)))?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}

fn parse_response(response: &Response<Bytes>) -> Result<Value, Refusal> {
    match serde_json::from_slice(response.body()) {
        Ok(json) if response.status().is_success() => Ok(json),
        _ => Err(Refusal::from_response(response.status(), None, response.body())),
    }
}
