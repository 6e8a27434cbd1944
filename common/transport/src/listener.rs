//! Serves HTTP, with or without TLS, so that slow and idle clients cannot keep others out.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's headers, and so also for an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const HEADER_BYTES: usize = 64 << 10;
/// For the client to take an answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the rest of a refused request is taken, so that its sender gets to read the refusal.
const LINGER: Duration = Duration::from_secs(5);
/// Below the usual limit of 1,024 open files.
const MAX_CONNECTIONS: usize = 800;

/// Who is at the other end. Every request has this among its extensions.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    /// The client has proved that it has the first one's key, and no more than that.
    pub chain: Option<Arc<[CertificateDer<'static>]>>,
}

pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let addresses = text.to_socket_addrs().map_err(|error| format!("{error}; write it like 127.0.0.1:8470"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".into())
}

pub async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

struct Connection {
    address: IpAddr,
    /// `None` while a request is being answered.
    idle_since: Mutex<Option<Instant>>,
    close: CancellationToken,
}

/// Serves until `stop`, and then until the requests in flight are answered.
pub async fn serve(listener: TcpListener, tls: Option<Arc<ServerConfig>>, routes: Router, stop: CancellationToken) {
    let (tasks, mut open) = (TaskTracker::new(), Vec::<Arc<Connection>>::new());
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let (stream, address) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        open.retain(|connection| !connection.close.is_cancelled());
        if open.len() >= MAX_CONNECTIONS && !make_room(&open) {
            continue;
        }
        let idle_since = Mutex::new(Some(Instant::now()));
        let connection = Arc::new(Connection { address: address.ip(), idle_since, close: CancellationToken::new() });
        open.push(connection.clone());
        let (tls, routes, stop) = (tls.clone(), routes.clone(), stop.clone());
        tasks.spawn(async move {
            let _closed = connection.close.clone().drop_guard();
            tokio::select! {
                () = connection.clone().run(stream, tls, routes, stop) => {}
                () = connection.close.cancelled() => {}
                () = connection.stalled() => {}
            }
        });
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

/// Closes the longest idle connection of the address that has the most idle ones.
fn make_room(open: &[Arc<Connection>]) -> bool {
    let idle: Vec<_> = open.iter().filter_map(|it| Some((it, (*it.idle_since.lock())?))).collect();
    let mut counts = HashMap::<IpAddr, usize>::new();
    idle.iter().for_each(|(connection, _)| *counts.entry(connection.address).or_default() += 1);
    let chosen = idle.iter().max_by_key(|(connection, since)| (counts[&connection.address], std::cmp::Reverse(since)));
    chosen.map(|(connection, _)| connection.close.cancel()).is_some()
}

impl Connection {
    async fn stalled(&self) {
        while self.idle_since.lock().is_none_or(|since| since.elapsed() < ANSWER_TIMEOUT) {
            tokio::time::sleep(HEADER_TIMEOUT).await;
        }
    }

    async fn run(
        self: Arc<Self>,
        stream: TcpStream,
        tls: Option<Arc<ServerConfig>>,
        routes: Router,
        stop: CancellationToken,
    ) {
        _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.answer(stream, None, routes, stop).await };
        let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls).accept(stream));
        if let Some(Ok(Ok(stream))) = stop.run_until_cancelled(handshake).await {
            let chain = stream.get_ref().1.peer_certificates().map(Arc::from);
            self.answer(stream, chain, routes, stop).await;
        }
    }

    async fn answer(
        self: Arc<Self>,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        chain: Option<Arc<[CertificateDer<'static>]>>,
        routes: Router,
        stop: CancellationToken,
    ) {
        let (peer, routes) = (Peer { address: self.address, chain }, TowerToHyperService::new(routes));
        let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer.clone());
            *self.idle_since.lock() = None;
            let (answering, connection) = (routes.call(request), self.clone());
            async move {
                let response = answering.await;
                *connection.idle_since.lock() = Some(Instant::now());
                response
            }
        });
        {
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(HEADER_BYTES);
            let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(&mut stream), service));
            if stop.run_until_cancelled(&mut serving).await.is_none() {
                serving.as_mut().graceful_shutdown();
                _ = serving.await;
                return;
            }
        }
        // Closing with unread input resets the connection, which can destroy the answer on its way.
        let drain = async {
            _ = stream.shutdown().await;
            tokio::io::copy(&mut stream.take(64 << 20), &mut tokio::io::sink()).await
        };
        stop.run_until_cancelled(tokio::time::timeout(LINGER, drain)).await;
    }
}
