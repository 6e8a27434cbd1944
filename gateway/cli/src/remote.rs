//! One request to a gateway in another process.

use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use gridscope_agent::credentials::{self, Credential};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Uri, header};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::output::cell;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);

/// A gateway at an address, with the caller's credential for it.
pub struct Remote {
    uri: Uri,
    credential: Credential,
    tls: Option<TlsConnector>,
}

impl Remote {
    pub fn new(url: &str) -> anyhow::Result<Remote> {
        let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let is_web = |uri: &Uri| uri.host().is_some() && matches!(uri.scheme_str(), Some("http" | "https"));
        let uri: Uri =
            full.parse().ok().filter(is_web).with_context(|| format!("{url:?} is not an http(s) address"))?;
        let is_tls = uri.scheme_str() == Some("https");
        let Some(credential) =
            credentials::find()?.filter(|credential| is_tls || matches!(credential, Credential::Token(_)))
        else {
            let or_proxy = if is_tls { "run voms-proxy-init, or " } else { "" };
            bail!("{or_proxy}set BEARER_TOKEN to a token for {url}; its admin makes one with `gridscope token`");
        };
        let tls = is_tls
            .then(|| credentials::tls_config(&credential))
            .transpose()?
            .map(|config| std::sync::Arc::new(config).into());
        Ok(Remote { uri, credential, tls })
    }

    pub async fn ask(&self, body: Vec<u8>) -> anyhow::Result<Value> {
        let Remote { uri, credential, tls } = self;
        let host = uri.host().unwrap_or_default();
        let authority = format!("{host}:{}", uri.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 }));
        let addresses: Vec<_> = authority.to_socket_addrs().with_context(|| format!("cannot find {uri}"))?.collect();
        if tls.is_none() && addresses.iter().any(|address| !address.ip().is_loopback()) {
            bail!("{uri} is not on loopback, and plain HTTP would expose the token: use https");
        }
        let path = format!("{}/graphql", uri.path().trim_end_matches('/').trim_end_matches("/graphql"));
        let mut request = hyper::Request::post(path).header(header::HOST, authority);
        if let Credential::Token(token) = credential {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let exchange = async {
            let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&addresses[..])).await??;
            let Some(tls) = tls else { return post(stream, request, body).await };
            let handshake = tls.connect(host.trim_matches(['[', ']']).to_owned().try_into()?, stream);
            let stream = tokio::time::timeout(CONNECT_TIMEOUT, handshake).await?;
            post(stream.context("TLS failed (is its CA in X509_CERT_DIR?)")?, request, body).await
        };
        exchange.await.map_err(|error| anyhow!("cannot reach the gateway at {uri}: {error:#}"))?
    }
}

/// The outer error is the connection's, and the inner one the gateway's.
pub async fn post(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: hyper::http::request::Builder,
    body: Vec<u8>,
) -> anyhow::Result<anyhow::Result<Value>> {
    let exchange = async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request.body(Full::new(Bytes::from(body)))?).await?;
        anyhow::Ok((response.status(), response.into_body().collect().await?.to_bytes()))
    };
    let (status, body) =
        tokio::time::timeout(ANSWER_TIMEOUT, exchange).await.context("no answer within 5 minutes")??;
    Ok(match serde_json::from_slice::<Value>(&body) {
        Ok(answer) if status.is_success() => Ok(answer),
        Ok(answer) if answer["errors"].is_array() => Err(anyhow!("{}", cell::text(&answer["errors"][0]["message"]))),
        _ => Err(anyhow!("the answer ({status}) is not a gridscope gateway's")),
    })
}
