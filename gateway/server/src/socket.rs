//! One request over a data folder's socket.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header;
use hyper_util::rt::TokioIo;
use serde_json::Value;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);

/// The outer error is the connection's, and the inner one the gateway's.
pub async fn post(stream: UnixStream, path: &str, body: Vec<u8>) -> anyhow::Result<anyhow::Result<Value>> {
    let exchange = async {
        stream.set_nonblocking(true)?;
        let stream = TokioIo::new(tokio::net::UnixStream::from_std(stream)?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = hyper::Request::post(path).header(header::HOST, "gridscope");
        let response = sender.send_request(request.body(Full::new(Bytes::from(body)))?).await?;
        anyhow::Ok((response.status(), response.into_body().collect().await?.to_bytes()))
    };
    // Work on the whole store takes as long as that is large.
    let patience = if ["/operate", "/refresh"].contains(&path) { Duration::MAX } else { ANSWER_TIMEOUT };
    let (status, body) = tokio::time::timeout(patience, exchange).await.context("no answer within 5 minutes")??;
    Ok(match serde_json::from_slice::<Value>(&body) {
        Ok(answer) if status.is_success() => Ok(answer),
        Ok(answer) if answer["errors"].is_array() => Err(anyhow!(
            "{}",
            gridscope_runtime::text::for_terminal(answer["errors"][0]["message"].as_str().unwrap_or_default())
        )),
        _ => Err(anyhow!("the answer ({status}) is not a gridscope gateway's")),
    })
}
