//! The HTTP client. HTTPS goes through `HTTPS_PROXY`. Plain HTTP goes only to loopback, and never through a proxy.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use reqwest::Response;
pub use reqwest::{RequestBuilder, StatusCode, Url};
use rustls::crypto::aws_lc_rs;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

use crate::pin::{Pin, PinVerifier, read_chain};
use crate::refusal::Refusal;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an idle connection is kept for reuse. This is shorter than the listener's idle timeout.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// A credential that has been loaded, and is ready to be presented to a server.
#[derive(Clone)]
pub enum ClientCredential {
    Anonymous,
    Token(String),
    Certificate(Arc<CertifiedKey>),
}

/// How a client recognises its server.
#[derive(Clone, Debug, Default)]
pub enum Trust {
    /// By the grid's CAs and the system's.
    #[default]
    KnownCas,
    /// By the CAs in this PEM file alone.
    CaFile(PathBuf),
    /// By its public key.
    Pin(Pin),
}

/// The reason why a request did not succeed.
#[derive(Debug)]
pub enum RequestFailure {
    /// No complete response arrived. The request may or may not have taken effect.
    Unreachable(String),
    /// The server's certificate is not trusted. The request was not sent.
    Untrusted(String),
    /// The server responded with a status other than 2xx.
    Refused(Refusal),
}

impl std::fmt::Display for RequestFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            RequestFailure::Unreachable(message) | RequestFailure::Untrusted(message) => f.write_str(message),
            RequestFailure::Refused(refusal) => f.write_str(&refusal.message),
        }
    }
}

impl std::error::Error for RequestFailure {}

/// Parses an HTTP or HTTPS URL. An address without a scheme is plain HTTP.
pub fn parse_url(text: &str) -> anyhow::Result<Url> {
    let with_scheme = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let is_http = |url: &Url| url.has_host() && matches!(url.scheme(), "http" | "https");
    with_scheme.parse().ok().filter(is_http).with_context(|| format!("{text:?} is not an http(s) address"))
}

/// Resolves the URL's host. Fails unless all of its addresses are loopback addresses.
pub fn loopback_addresses(url: &Url) -> anyhow::Result<Vec<SocketAddr>> {
    let addresses = url.socket_addrs(|| None).with_context(|| format!("cannot find {url}"))?;
    let is_loopback = addresses.iter().all(|address| address.ip().is_loopback());
    anyhow::ensure!(
        is_loopback,
        "{url} is not on loopback, and plain HTTP could be read or changed on the way: use https"
    );
    Ok(addresses)
}

/// Returns the folder in which grid tools look for CA certificates.
fn grid_ca_folder() -> PathBuf {
    if let Some(folder) = env::var_os("X509_CERT_DIR").filter(|value| !value.is_empty()) {
        return folder.into();
    }
    let in_home = env::home_dir().map(|home| home.join(".globus/certificates"));
    in_home.filter(|folder| folder.is_dir()).unwrap_or_else(|| "/etc/grid-security/certificates".into())
}

/// Loads the grid's CA certificates and the system's. A file that cannot be read is skipped.
fn known_cas() -> RootCertStore {
    let grid_files = grid_ca_folder().read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let grid_cas = grid_files
        .filter(|path| path.extension().is_some_and(|extension| ["0", "pem", "crt"].iter().any(|ca| extension == *ca)))
        .flat_map(|path| read_chain(&path).unwrap_or_default());
    let system_cas = rustls_native_certs::load_native_certs().certs;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(grid_cas.chain(system_cas));
    roots
}

/// Returns the TLS settings of a client that presents no certificate, for other protocols than HTTP.
pub fn anonymous_tls_config(trust: &Trust) -> anyhow::Result<ClientConfig> {
    tls_config(true, trust, &ClientCredential::Anonymous)
}

fn tls_config(is_tls: bool, trust: &Trust, credential: &ClientCredential) -> anyhow::Result<ClientConfig> {
    let provider = aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let builder = match trust {
        _ if !is_tls => builder.with_root_certificates(RootCertStore::empty()),
        Trust::KnownCas => builder.with_root_certificates(known_cas()),
        Trust::CaFile(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(read_chain(path)?);
            anyhow::ensure!(!roots.is_empty(), "{} holds no certificate of a CA", path.display());
            builder.with_root_certificates(roots)
        }
        Trust::Pin(pin) => {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(PinVerifier { pin: *pin, algorithms }))
        }
    };
    Ok(match credential {
        // `with_client_auth_cert` would parse the certificate, and reject a proxy certificate.
        ClientCredential::Certificate(key) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
        }
        ClientCredential::Anonymous | ClientCredential::Token(_) => builder.with_no_client_auth(),
    })
}

/// An HTTP client for one server, with one credential. It follows no redirects.
#[derive(Clone)]
pub struct Client {
    url: Url,
    http: reqwest::Client,
    token: Option<String>,
}

impl Client {
    pub fn new(url: &Url, trust: &Trust, credential: ClientCredential) -> anyhow::Result<Client> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("gridscope/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .no_gzip()
            .use_preconfigured_tls(tls_config(url.scheme() == "https", trust, &credential)?)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if url.scheme() != "https" {
            anyhow::ensure!(matches!(trust, Trust::KnownCas), "a pin or a CA file needs an https address, not {url}");
            let host = url.host_str().unwrap_or_default();
            builder = builder.no_proxy().resolve_to_addrs(host, &loopback_addresses(url)?);
        }
        let token = match credential {
            ClientCredential::Token(token) => Some(token),
            ClientCredential::Anonymous | ClientCredential::Certificate(_) => None,
        };
        if let Some(token) = &token {
            let is_printable = token.bytes().all(|byte| byte.is_ascii_graphic());
            anyhow::ensure!(is_printable, "the token has a space, a line break or another character that no token has");
        }
        Ok(Client { url: url.clone(), http: builder.build()?, token })
    }

    /// Builds a POST to `route` below the server's URL. A `/graphql` at the end of that URL is ignored.
    pub fn post(&self, route: &str) -> RequestBuilder {
        let base_path = self.url.path().trim_end_matches('/').trim_end_matches("/graphql");
        let mut url = self.url.clone();
        url.set_path(&format!("{base_path}/{route}"));
        self.with_token(self.http.post(url))
    }

    /// Builds a POST of a form to the server's URL itself.
    pub fn post_form(&self, fields: &[(&str, &str)]) -> RequestBuilder {
        self.with_token(self.http.post(self.url.clone()).form(fields))
    }

    /// Builds a POST of JSON to the server's URL itself.
    pub fn post_json(&self, body: &serde_json::Value) -> RequestBuilder {
        let request = self.http.post(self.url.clone()).header("content-type", "application/json");
        self.with_token(request.body(body.to_string()))
    }

    /// Builds a GET of the server's URL itself.
    pub fn get(&self) -> RequestBuilder {
        self.with_token(self.http.get(self.url.clone()))
    }

    fn with_token(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Sends a request, and returns the body of a successful response. A body larger than `max_bytes` is an error.
    pub async fn send(
        &self,
        request: RequestBuilder,
        timeout: Duration,
        max_bytes: usize,
    ) -> Result<Vec<u8>, RequestFailure> {
        let mut response = request.timeout(timeout).send().await.map_err(|error| self.classify(&error.into()))?;
        let body = read_response_body(&mut response, max_bytes).await.map_err(|error| self.classify(&error))?;
        if response.status().is_success() {
            return Ok(body);
        }
        let retry_after =
            response.headers().get("retry-after").and_then(|value| parse_retry_after(value.to_str().ok()?));
        Err(RequestFailure::Refused(Refusal::from_response(response.status(), retry_after, &body)))
    }

    /// Turns a connection or TLS error into a [`RequestFailure`], with advice for the common causes.
    fn classify(&self, error: &anyhow::Error) -> RequestFailure {
        let cause = error.root_cause().to_string();
        let explanation = if cause.contains("not the pinned one") {
            "its key is not the pinned one; ask its admin for the pin"
        } else if cause.contains("UnknownIssuer") {
            "its certificate is not trusted; give its CA with --ca-file, put its CA in X509_CERT_DIR, or give its pin"
        } else if cause.contains("InvalidContentType") {
            "it does not speak HTTPS"
        } else if cause.contains("invalid HTTP version") {
            "it does not speak plain HTTP; try https://"
        } else {
            &cause
        };
        let message = format!("cannot reach {}: {explanation}", self.url.as_str().trim_end_matches('/'));
        if cause.contains("invalid peer certificate") {
            RequestFailure::Untrusted(message)
        } else {
            RequestFailure::Unreachable(message)
        }
    }
}

async fn read_response_body(response: &mut Response, max_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > max_bytes {
            return Err(anyhow!("the answer is larger than {max_bytes} bytes"));
        }
    }
    Ok(body)
}

/// Parses a `Retry-After` header, which holds either seconds or a date.
fn parse_retry_after(value: &str) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(value).ok()?;
    date.duration_since(SystemTime::now()).ok()
}
