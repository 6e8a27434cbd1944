//! The HTTP client for one node of the cluster, with its credential and CAs.

use std::error::Error;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use elasticsearch::Elasticsearch;
use elasticsearch::auth::Credentials;
use elasticsearch::cert::{Certificate, CertificateValidation};
use elasticsearch::http::headers::{CONTENT_TYPE, HeaderMap, HeaderValue};
use elasticsearch::http::transport::{SingleNodeConnectionPool, TransportBuilder};
use elasticsearch::http::{Method, Url};
use gridscope_runtime::text;
use gridscope_store::{Result, StoreError};
use parking_lot::Mutex;
use serde_json::Value;

use crate::settings::Settings;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// For this long after a failed request, a node is tried after the other nodes.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(60);
/// While a request is waiting, its node is pinged at this interval, if there is another node to switch to.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// One node of the cluster. Each node has its own client, because the `elasticsearch` crate's pool would keep sending
/// requests to a dead node.
pub struct Node {
    pub url: Url,
    client: Elasticsearch,
    /// When the last request failed, or `None` if it succeeded.
    failed_at: Mutex<Option<Instant>>,
}

/// An HTTP response, with any status.
pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Response {
    /// Returns the body as JSON, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// Why a request got no response.
pub struct TransportError {
    pub cause: String,
    /// Whether the request used up all of [`REQUEST_TIMEOUT`].
    pub is_timeout: bool,
}

impl From<elasticsearch::Error> for TransportError {
    fn from(error: elasticsearch::Error) -> Self {
        TransportError { cause: root_cause(&error), is_timeout: error.is_timeout() }
    }
}

impl Node {
    pub fn new(url: &Url, settings: &Settings) -> Result<Node> {
        let pool = SingleNodeConnectionPool::new(url.clone());
        let mut builder =
            TransportBuilder::new(pool).timeout(REQUEST_TIMEOUT).disable_proxy().enable_meta_header(false);
        if let Some(credentials) = read_credentials(settings)? {
            if url.scheme() == "http" && !url.host_str().is_some_and(is_loopback) {
                return Err(StoreError::Refused(format!("{url} would be sent the credential in the clear: use https")));
            }
            builder = builder.auth(credentials);
        }
        if let Some(path) = &settings.ca_file {
            builder = builder.cert_validation(CertificateValidation::Full(read_authorities(path)?));
        }
        let transport =
            builder.build().map_err(|error| StoreError::Refused(format!("{url}: {}", root_cause(&error))))?;
        Ok(Node { url: url.clone(), client: Elasticsearch::new(transport), failed_at: Mutex::default() })
    }

    pub fn has_failed_recently(&self) -> bool {
        self.failed_at.lock().is_some_and(|time| time.elapsed() < FAILURE_COOLDOWN)
    }

    /// Sends one request. With `can_fail_over`, the request also fails as soon as the node stops responding to pings.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&[u8]>,
        can_fail_over: bool,
    ) -> std::result::Result<Response, TransportError> {
        let result = tokio::select! {
            result = self.send_and_read(method, path, body) => result,
            () = self.await_failed_ping(), if can_fail_over => {
                Err(TransportError { cause: "it does not answer".into(), is_timeout: false })
            }
        };
        *self.failed_at.lock() = result.is_err().then(Instant::now);
        result
    }

    async fn send_and_read(
        &self,
        method: Method,
        path: &str,
        body: Option<&[u8]>,
    ) -> std::result::Result<Response, TransportError> {
        let mut headers = HeaderMap::new();
        if path.starts_with("_bulk") {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"));
        }
        let response = self.client.send(method, path, headers, None::<&()>, body, None).await?;
        Ok(Response { status: response.status_code().as_u16(), body: response.bytes().await?.into() })
    }

    /// Returns once a ping has failed. Pings distinguish a node that hangs from a node that is busy with a long search.
    async fn await_failed_ping(&self) {
        loop {
            tokio::time::sleep(PING_INTERVAL).await;
            let ping =
                self.client.send(Method::Head, "", HeaderMap::new(), None::<&()>, None::<()>, Some(PING_TIMEOUT));
            if ping.await.is_err() {
                return;
            }
        }
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn read_credentials(settings: &Settings) -> Result<Option<Credentials>> {
    match (&settings.user, &settings.password_file, &settings.api_key_file) {
        (None, None, None) => Ok(None),
        (Some(user), Some(path), None) if !user.is_empty() => {
            Ok(Some(Credentials::Basic(user.clone(), read_password(path)?)))
        }
        (None, None, Some(path)) => Ok(Some(Credentials::EncodedApiKey(read_api_key(path)?))),
        _ => Err(StoreError::Refused("set store.user with store.password_file, or else store.api_key_file".into())),
    }
}

fn read_password(path: &Path) -> Result<String> {
    let password = read_setting_file("password_file", path)?;
    if password.is_empty() || password.contains('\n') {
        let problem = format!("store.password_file: {} must hold the password alone", path.display());
        return Err(StoreError::Refused(problem));
    }
    Ok(password)
}

/// Returns the API key in its encoded form. The file may also hold `ID:KEY`.
fn read_api_key(path: &Path) -> Result<String> {
    let content = read_setting_file("api_key_file", path)?;
    let key = content.trim();
    if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(StoreError::Refused(format!("store.api_key_file: {} must hold the key alone", path.display())));
    }
    Ok(if key.contains(':') { STANDARD.encode(key) } else { key.into() })
}

fn read_authorities(path: &Path) -> Result<Certificate> {
    let pem = read_setting_file("ca_file", path)?;
    Certificate::from_pem(pem.as_bytes())
        .map_err(|error| StoreError::Refused(format!("store.ca_file: {}: {error}", path.display())))
}

/// Reads the file that the setting `key` names, without its final line breaks.
fn read_setting_file(key: &str, path: &Path) -> Result<String> {
    let content = text::read_file(path)
        .map_err(|error| StoreError::Refused(format!("store.{key}: cannot read {}: {error}", path.display())))?;
    Ok(content.trim_end_matches(['\r', '\n']).into())
}

/// Returns the message of an error's innermost source, which says what really happened.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let mut innermost = error;
    while let Some(source) = innermost.source() {
        innermost = source;
    }
    let cause = innermost.to_string();
    if cause.contains("UnknownIssuer") { format!("{cause} (set store.ca_file to its CA)") } else { cause }
}
