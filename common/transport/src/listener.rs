//! Serves HTTP, with or without TLS. Timeouts and a connection limit keep slow or idle clients from locking others out.

use std::cmp::Reverse;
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
/// The time that a client has to send a request's headers. This also limits how long a connection can be idle.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// The time that a client has to read a response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the rest of a refused request is read and discarded, so that the client gets to read the refusal.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DRAIN_BYTES: u64 = 64 << 20;
/// The limit on open connections, which is below the usual limit of 1,024 open files.
const MAX_CONNECTIONS: usize = 800;

/// The client of a connection. Every request has a `Peer` among its extensions.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    /// The client's certificate chain. The handshake proves only that the client has the first certificate's key: the
    /// chain has not been validated.
    pub chain: Option<Arc<[CertificateDer<'static>]>>,
}

/// Resolves `HOST:PORT` to an address to listen on. IPv4 is preferred.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let addresses = text.to_socket_addrs().map_err(|error| format!("{error}; write it like 127.0.0.1:8470"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".into())
}

pub async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Serves `routes` until `stop` is cancelled, and then waits for the requests in flight.
pub async fn serve(listener: TcpListener, tls: Option<Arc<ServerConfig>>, routes: Router, stop: CancellationToken) {
    let tasks = TaskTracker::new();
    let mut open_connections: Vec<Arc<Connection>> = Vec::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let (stream, address) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        open_connections.retain(|connection| !connection.close.is_cancelled());
        if open_connections.len() >= MAX_CONNECTIONS && !close_one_idle_connection(&open_connections) {
            continue;
        }
        let connection = Arc::new(Connection::new(address.ip()));
        open_connections.push(connection.clone());
        tasks.spawn(connection.run(stream, tls.clone(), routes.clone(), stop.clone()));
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

/// Closes the longest idle connection of the address that has the most idle connections. Returns false if no
/// connection is idle.
fn close_one_idle_connection(connections: &[Arc<Connection>]) -> bool {
    let mut idle_connections = Vec::new();
    let mut idle_count_by_address = HashMap::<IpAddr, usize>::new();
    for connection in connections {
        if let Some(idle_since) = *connection.idle_since.lock() {
            idle_connections.push((connection, idle_since));
            *idle_count_by_address.entry(connection.address).or_default() += 1;
        }
    }
    let chosen = idle_connections
        .into_iter()
        .max_by_key(|(connection, idle_since)| (idle_count_by_address[&connection.address], Reverse(*idle_since)));
    let Some((connection, _)) = chosen else { return false };
    connection.close.cancel();
    true
}

struct Connection {
    address: IpAddr,
    /// When the connection was accepted or its last handler returned. `None` while a handler is running.
    idle_since: Mutex<Option<Instant>>,
    /// Cancelling this token closes the connection. It is also cancelled when the connection ends by itself.
    close: CancellationToken,
}

impl Connection {
    fn new(address: IpAddr) -> Connection {
        Connection { address, idle_since: Mutex::new(Some(Instant::now())), close: CancellationToken::new() }
    }

    /// Serves the connection until it ends, stalls, or is closed to make room for another.
    async fn run(
        self: Arc<Self>,
        stream: TcpStream,
        tls: Option<Arc<ServerConfig>>,
        routes: Router,
        stop: CancellationToken,
    ) {
        let _mark_closed_on_exit = self.close.clone().drop_guard();
        tokio::select! {
            () = self.clone().handshake_and_serve(stream, tls, routes, stop) => {}
            () = self.close.cancelled() => {}
            () = self.wait_until_stalled() => {}
        }
    }

    /// Returns once no handler has run for [`RESPONSE_TIMEOUT`], as when the client does not read its response.
    async fn wait_until_stalled(&self) {
        while self.idle_since.lock().is_none_or(|since| since.elapsed() < RESPONSE_TIMEOUT) {
            tokio::time::sleep(HEADER_TIMEOUT).await;
        }
    }

    async fn handshake_and_serve(
        self: Arc<Self>,
        stream: TcpStream,
        tls: Option<Arc<ServerConfig>>,
        routes: Router,
        stop: CancellationToken,
    ) {
        _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.serve_http(stream, None, routes, stop).await };
        let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls).accept(stream));
        if let Some(Ok(Ok(stream))) = stop.run_until_cancelled(handshake).await {
            let (_, session) = stream.get_ref();
            let chain = session.peer_certificates().map(Arc::from);
            self.serve_http(stream, chain, routes, stop).await;
        }
    }

    async fn serve_http(
        self: Arc<Self>,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        chain: Option<Arc<[CertificateDer<'static>]>>,
        routes: Router,
        stop: CancellationToken,
    ) {
        let peer = Peer { address: self.address, chain };
        let routes = TowerToHyperService::new(routes);
        let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer.clone());
            *self.idle_since.lock() = None;
            let handler = routes.call(request);
            let connection = self.clone();
            async move {
                let response = handler.await;
                *connection.idle_since.lock() = Some(Instant::now());
                response
            }
        });
        {
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
            let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(&mut stream), service));
            if stop.run_until_cancelled(&mut serving).await.is_none() {
                serving.as_mut().graceful_shutdown();
                _ = serving.await;
                return;
            }
        }
        // Closing a socket with unread input resets the connection, and the client may then lose the response.
        let drain = async {
            _ = stream.shutdown().await;
            tokio::io::copy(&mut stream.take(MAX_DRAIN_BYTES), &mut tokio::io::sink()).await
        };
        stop.run_until_cancelled(tokio::time::timeout(DRAIN_TIMEOUT, drain)).await;
    }
}
