//! Requests to the cluster. Whatever goes wrong, short of a question that is too large, leaves the store unavailable:
//! the caller then keeps its records and comes back.

use std::error::Error;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use elasticsearch::Elasticsearch;
use elasticsearch::auth::Credentials;
use elasticsearch::cert::{Certificate, CertificateValidation};
use elasticsearch::http::headers::{CONTENT_TYPE, HeaderMap, HeaderValue};
use elasticsearch::http::transport::{SingleNodeConnectionPool, TransportBuilder};
use elasticsearch::http::{Method, Url};
use gridscope_store::{Result, StoreError};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Address, Settings};

const TIMEOUT: Duration = Duration::from_secs(60);
/// Tries of a request, or of an item in one, that the cluster is too busy for.
pub const TRIES: u32 = 4;
/// How long a node that has not answered is asked last.
const DISGRACE: Duration = Duration::from_secs(60);
/// A request that takes longer has its node asked whether it is alive, if there is another to turn to.
const SUSPICION: Duration = Duration::from_secs(2);
const PULSE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Connection {
    nodes: Vec<Node>,
    requests: AtomicUsize,
    address: Address,
}

/// The crate's own pool would give a dead node its turn like any other.
struct Node {
    url: Url,
    client: Elasticsearch,
    failed_at: Mutex<Option<Instant>>,
}

pub struct Reply {
    pub status: u16,
    body: Vec<u8>,
}

type Exchanged = std::result::Result<Reply, Failure>;

struct Failure {
    cause: String,
    /// The node has had all the time that a request gets.
    is_timeout: bool,
}

/// Jitter keeps gateways that were turned away together from coming back together.
pub async fn back_off(tries: u32) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(25..75) << tries.min(4))).await;
}

pub fn is_passing(status: u16) -> bool {
    matches!(status, 429 | 502..=504)
}

/// The deepest cause of an error as the cluster writes it.
pub fn reason(error: &Value) -> String {
    let deeper = [&error["caused_by"], &error["root_cause"][0]].into_iter().find(|cause| cause.is_object());
    let own = || match (error["type"].as_str(), error["reason"].as_str().or(error.as_str())) {
        (Some(kind), text) => format!("{kind}: {}", text.unwrap_or_default()),
        (None, text) => text.unwrap_or("it gives no reason").into(),
    };
    deeper.map_or_else(own, reason).chars().take(500).collect()
}

fn read(key: &str, path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| StoreError::Refused(format!("store.{key}: cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

fn credentials(settings: &Settings) -> Result<Option<Credentials>> {
    Ok(match (&settings.user, &settings.password_file, &settings.api_key_file) {
        (None, None, None) => None,
        (Some(user), Some(file), None) if !user.is_empty() => {
            let password = read("password_file", file)?;
            if password.is_empty() || password.contains('\n') {
                return Err(StoreError::Refused(format!(
                    "store.password_file: {} must hold the password alone",
                    file.display()
                )));
            }
            Some(Credentials::Basic(user.clone(), password))
        }
        (None, None, Some(file)) => {
            let text = read("api_key_file", file)?;
            let key = text.trim();
            if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(StoreError::Refused(format!(
                    "store.api_key_file: {} must hold the key alone",
                    file.display()
                )));
            }
            Some(Credentials::EncodedApiKey(if key.contains(':') { STANDARD.encode(key) } else { key.into() }))
        }
        _ => {
            return Err(StoreError::Refused(
                "set store.user with store.password_file, or else store.api_key_file".into(),
            ));
        }
    })
}

impl Node {
    fn new(url: &Url, settings: &Settings) -> Result<Node> {
        let pool = SingleNodeConnectionPool::new(url.clone());
        let mut transport = TransportBuilder::new(pool).timeout(TIMEOUT).disable_proxy().enable_meta_header(false);
        if let Some(credentials) = credentials(settings)? {
            let is_local = |host: &str| {
                host == "localhost"
                    || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
            };
            if url.scheme() == "http" && !url.host_str().is_some_and(is_local) {
                return Err(StoreError::Refused(format!("{url} would be sent the credential in the clear: use https")));
            }
            transport = transport.auth(credentials);
        }
        if let Some(path) = &settings.ca_file {
            let unusable = |error| StoreError::Refused(format!("store.ca_file: {}: {error}", path.display()));
            let authorities = Certificate::from_pem(read("ca_file", path)?.as_bytes()).map_err(unusable)?;
            transport = transport.cert_validation(CertificateValidation::Full(authorities));
        }
        let transport = transport.build().map_err(|error| StoreError::Refused(format!("{url}: {}", causes(&error))))?;
        Ok(Node { url: url.clone(), client: Elasticsearch::new(transport), failed_at: Mutex::default() })
    }

    /// Returns once the node no longer answers anything. A long search must not be taken for that.
    async fn falls_silent(&self) {
        loop {
            tokio::time::sleep(SUSPICION).await;
            let pulse =
                self.client.send(Method::Head, "", HeaderMap::new(), None::<&()>, None::<()>, Some(PULSE_TIMEOUT));
            if pulse.await.is_err() {
                return;
            }
        }
    }

    async fn exchange(&self, method: Method, path: &str, body: Option<&[u8]>, has_others: bool) -> Exchanged {
        let mut headers = HeaderMap::new();
        if path.starts_with("_bulk") {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"));
        }
        let exchange = async {
            let response = self.client.send(method, path, headers, None::<&()>, body, None).await?;
            Ok(Reply { status: response.status_code().as_u16(), body: response.bytes().await?.into() })
        };
        let result = tokio::select! {
            result = exchange => result.map_err(|error: elasticsearch::Error| Failure { cause: causes(&error), is_timeout: error.is_timeout() }),
            () = self.falls_silent(), if has_others => Err(Failure { cause: "it does not answer".into(), is_timeout: false }),
        };
        *self.failed_at.lock() = result.is_err().then(Instant::now);
        result
    }
}

impl Connection {
    pub fn new(address: &Address, settings: &Settings) -> Result<Connection> {
        let nodes = address.nodes.iter().map(|url| Node::new(url, settings)).collect::<Result<_>>()?;
        Ok(Connection { nodes, requests: 0.into(), address: address.clone() })
    }

    /// Gives any status, once it is no longer worth trying again.
    pub async fn send(&self, method: Method, path: &str, body: Option<&[u8]>) -> Result<Reply> {
        let mut order = Vec::from_iter(&self.nodes);
        order.rotate_left(self.requests.fetch_add(1, Relaxed) % self.nodes.len());
        order.sort_by_cached_key(|node| node.failed_at.lock().is_some_and(|at| at.elapsed() < DISGRACE));
        let mut tries = 0;
        loop {
            let node = order[tries % order.len()];
            let result = node.exchange(method, path, body, order.len() > 1).await;
            tries += 1;
            let may_pass = result.as_ref().map_or_else(|failure| !failure.is_timeout, |reply| is_passing(reply.status));
            let rounds = (tries / order.len()) as u32;
            if !may_pass || rounds >= TRIES {
                let which = if order.len() > 1 { format!("at {}, ", node.url) } else { String::new() };
                return result.map_err(|failure| self.unavailable(which + &failure.cause));
            }
            if tries % order.len() == 0 {
                back_off(rounds - 1).await;
            }
        }
    }

    pub async fn send_json(&self, method: Method, path: &str, body: &Value) -> Result<Reply> {
        self.send(method, path, (!body.is_null()).then(|| body.to_string()).as_ref().map(String::as_bytes)).await
    }

    /// For a request that has to succeed. Null is no body.
    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: &Value) -> Result<T> {
        self.accept(self.send_json(method, path, body).await?)
    }

    pub fn accept<T: DeserializeOwned>(&self, reply: Reply) -> Result<T> {
        if !(200..300).contains(&reply.status) {
            let hint = match reply.status {
                401 => " (check store.user and store.password_file, or store.api_key_file)",
                403 => " (its account needs more rights)",
                _ => "",
            };
            return Err(self.unavailable(format!(
                "it answers {}: {}{hint}",
                reply.status,
                reason(&reply.json()["error"])
            )));
        }
        serde_json::from_slice(&reply.body)
            .map_err(|error| self.unavailable(format!("the answer is not OpenSearch's or Elasticsearch's: {error}")))
    }

    pub fn unavailable(&self, problem: impl std::fmt::Display) -> StoreError {
        StoreError::Unavailable(format!("{}: {problem}", self.address))
    }
}

impl Reply {
    /// Null if it is none.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// The innermost cause is the one that says what happened.
fn causes(error: &(dyn Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string();
    if cause.contains("UnknownIssuer") { format!("{cause} (set store.ca_file to its CA)") } else { cause }
}
